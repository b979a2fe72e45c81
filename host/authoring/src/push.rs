//! `plugin push`

use anyhow::{Context, Result};
use apportion_registry::{Component, Reference, push_component};
use apportion_runtime::{Limits, Runtime};
use apportion_terminal::output;
use clap::Args;
use serde_json::json;

use crate::outline::Outline;

#[derive(Debug, Args)]
pub struct Options {
    /// The component
    file: String,

    /// Where to put it: oci://HOST/NAME:TAG
    reference: Reference,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub(crate) fn run(self) -> Result<()> {
        let Self { file, reference, json } = self;
        let runtime = Runtime::new(Limits::default())?;
        let code = runtime.find_any(&file)?;
        let kind = runtime.kind_of(&code)?;
        let Outline { imports, exports, provenance } = Outline::of(code.bytes())?;
        let component = Component {
            bytes: code.bytes(),
            imports: &imports,
            exports: &exports,
            authors: provenance.authors.as_deref(),
            licenses: provenance.licenses.as_deref(),
            source: provenance.source.as_deref(),
        };
        let pinned = push_component(&reference, &component).with_context(|| format!("cannot push to {reference}"))?;
        if json {
            return output::print_json(&json!({
                "reference": reference.to_string(),
                "pinned_reference": pinned.to_string(),
                "kind": kind.as_str(),
                "digest": code.digest(),
                "size_bytes": code.bytes().len(),
            }));
        }
        output::print(format_args!(
            "Pushed the {kind} to {reference}\n\nBy digest  {pinned}\nSHA-256    {}",
            code.digest()
        ))
    }
}
