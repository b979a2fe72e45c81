//! Builds Rust policies into components, and keeps the checked-in components of the shipped ones honest.

mod compiler;
mod shipped;

use std::io;
use std::path::{Path, PathBuf};

pub use compiler::Compiler;
pub use shipped::Shipped;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Command(String),
    #[error("{} cannot be made a component: {cause}", module.display())]
    Encode { module: PathBuf, cause: String },
}

/// Names the file that an I/O error is about.
fn about(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause }
}
