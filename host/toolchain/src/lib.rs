//! Builds policies into components, and keeps the checked-in components of the shipped ones honest.

mod install;
mod javascript;
mod python;
mod rust;
mod shipped;

use std::io;
use std::path::{Path, PathBuf};

pub use rust::Compiler;
pub use shipped::{Shipped, Sources};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Project { path: PathBuf, cause: String },
    #[error("{0}")]
    Command(String),
    #[error("{} cannot be made a component: {cause}", module.display())]
    Encode { module: PathBuf, cause: String },
}

/// Builds the Rust, Python or JavaScript project in `dir`, and installs the toolchain for that if need be.
pub fn build_project(dir: &Path) -> Result<Vec<u8>, Error> {
    let dir = dir.canonicalize().map_err(about(dir))?;
    if dir.join("Cargo.toml").is_file() {
        Ok(Compiler::find_or_install()?.build(&dir, &["--release".into()], std::slice::from_ref(&dir))?.concat())
    } else if dir.join("pyproject.toml").is_file() {
        python::build(&dir)
    } else if dir.join("package.json").is_file() {
        javascript::build(&dir)
    } else {
        let cause = "it holds no Cargo.toml, pyproject.toml or package.json; `apportion plugin new` starts a project";
        Err(Error::Project { path: dir, cause: cause.into() })
    }
}

/// Names the file that an I/O error is about.
fn about(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause }
}
