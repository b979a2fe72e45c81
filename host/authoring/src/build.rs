//! `plugin build`

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use apportion_runtime::Code;
use apportion_terminal::output::{self, escape};
use clap::Args;
use serde_json::json;

use crate::provenance::Provenance;

#[derive(Debug, Args)]
pub struct Options {
    /// The project, with a Cargo.toml, a pyproject.toml or a package.json
    dir: PathBuf,

    /// Where to write the component
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub(crate) fn run(self) -> Result<()> {
        let file = self.output.to_string_lossy();
        // A build takes a while, so find this out first.
        let has_place = std::path::absolute(&self.output)?.parent().is_some_and(|dir| dir.is_dir());
        ensure!(has_place && !self.output.is_dir(), "cannot write {file:?}: give a file in a directory that exists");

        let mut component = apportion_toolchain::build_project(&self.dir)?;
        Provenance::of_project(&self.dir)?.append_to(&mut component);
        let code = Code::new(&file, component);
        fs::write(&self.output, code.bytes()).with_context(|| format!("cannot write {file:?}"))?;
        if self.json {
            return output::print_json(
                &json!({"file": file, "size_bytes": code.bytes().len(), "digest": code.digest()}),
            );
        }
        output::print(format_args!("Built {} ({} KiB)", escape(&file), code.bytes().len().div_ceil(1024)))
    }
}
