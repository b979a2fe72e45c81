//! `plugin new`

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use apportion_core::PolicyKind;
use apportion_terminal::output::{self, escape};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use serde_json::json;

use crate::sdk::{self, File};
use crate::update::with_record;

const MAX_NAME_CHARS: usize = 64;

#[derive(Debug, Args)]
pub struct Options {
    /// The directory to create. It may exist if it is empty
    dir: PathBuf,

    /// The kind of policy
    #[arg(long, value_parser = kinds())]
    kind: PolicyKind,

    /// The language to write it in
    #[arg(long, default_value = "rust")]
    lang: Language,

    /// The policy's name [default: made from the directory's]
    #[arg(long)]
    name: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Language {
    Rust,
    Python,
    /// For placers only
    Js,
}

fn kinds() -> impl TypedValueParser<Value = PolicyKind> {
    PossibleValuesParser::new(PolicyKind::ALL.map(PolicyKind::as_str)).try_map(|kind| kind.parse::<PolicyKind>())
}

impl Options {
    pub(crate) fn run(self) -> Result<()> {
        let (dir, kind) = (self.dir.to_string_lossy(), self.kind.as_str());
        let name = match self.name {
            Some(name) => {
                let rule = "lowercase letters, digits, - and _, starting with a letter";
                ensure!(tidy(&name) == name, "{name:?} cannot be a name; use at most {MAX_NAME_CHARS} {rule}");
                name
            }
            None => tidy(&std::path::absolute(&self.dir)?.file_name().unwrap_or_default().to_string_lossy()),
        };
        let (lang, source, sdk) = match self.lang {
            Language::Rust => ("rust", "src/lib.rs", sdk::rust()?),
            Language::Python => ("python", "policy.py", sdk::python()),
            Language::Js => {
                ensure!(
                    self.kind == PolicyKind::Placer,
                    "--lang js makes only placers; write the {kind} in rust or python"
                );
                ("js", "policy.js", sdk::javascript())
            }
        };
        let is_vacant = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            entries => entries
                .with_context(|| format!("cannot use {dir:?}"))?
                .all(|it| it.is_ok_and(|it| it.file_name() == ".git")),
        };
        ensure!(is_vacant, "{dir:?} is not empty; give a new directory");
        for (path, text) in template(lang, kind, &name).into_iter().chain(with_record(sdk)) {
            let path = self.dir.join(path);
            write(&path, &text).with_context(|| format!("cannot write {path:?}"))?;
        }

        if self.json {
            return output::print_json(&json!({"dir": dir, "name": name, "kind": kind, "lang": lang}));
        }
        let dir = escape(&dir);
        output::print(format_args!(
            "Created the {kind} {name} in {dir}. Edit {source}, and then from that directory:\n\n  \
             apportion plugin build . -o {name}.wasm\n  apportion plugin check {name}.wasm\n  \
             apportion policy swap {kind} {name}.wasm"
        ))
    }
}

/// The files that a language's templates share, and those of one kind.
///
/// A manifest's name ends in `.in`, or `cargo install --git` would read it. `dot-` stands for a leading dot.
fn template(lang: &str, kind: &str, name: &str) -> Vec<File> {
    let part = |part| sdk::copy(&format!("host/authoring/templates/{lang}/{part}/"), "");
    let fill = |(path, text): File| {
        let path = path.trim_end_matches(".in").replace("dot-", ".");
        (path, text.replace("{{name}}", name).replace("{{kind}}", kind))
    };
    part("shared").into_iter().chain(part(kind)).map(fill).collect()
}

/// The nearest name that cargo, Python and npm all take for a package.
fn tidy(text: &str) -> String {
    let name = text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let name: String = name.chars().skip_while(|c| !c.is_ascii_alphabetic()).take(MAX_NAME_CHARS).collect();
    Some(name.trim_end_matches(['-', '_'])).filter(|name| !name.is_empty()).unwrap_or("policy").to_owned()
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_directory_yields_a_name() {
        let names = ["my_placer", "My \"Placer\" 2", ".tmpX1", "3d", "日本語", ""].map(super::tidy);
        assert_eq!(names, ["my_placer", "my--placer--2", "tmpx1", "d", "policy", "policy"]);
    }
}
