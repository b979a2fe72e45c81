//! `plugin update`
//!
//! A project records the digest of each file of the SDK that was written into it. That tells a file that may be
//! replaced or deleted from one that its author has edited or added.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use apportion_terminal::output::{self, escape};
use clap::Args;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::provenance::{read_json, read_toml};
use crate::sdk::{self, File};

/// In the format of `sha256sum`.
const RECORD: &str = ".apportion-sdk";

#[derive(Debug, Args)]
pub struct Options {
    /// The project, as `plugin new` started it
    dir: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The paths are relative to the project.
#[derive(Debug, Default, Serialize)]
struct Update {
    written: Vec<String>,
    removed: Vec<String>,
    /// The written and removed files that may have held the author's work.
    saved: Vec<String>,
    /// The directory that now has them.
    saved_in: Option<String>,
}

/// The files of an SDK, and the record of them.
pub(crate) fn with_record(mut files: Vec<File>) -> Vec<File> {
    let record = files.iter().map(|(path, text)| format!("{}  {path}\n", digest(text.as_bytes()))).collect();
    files.push((RECORD.to_owned(), record));
    files
}

impl Options {
    pub(crate) fn run(self) -> Result<()> {
        let (home, files) = sdk_of(&self.dir)?;
        let update = update(&self.dir, home, files)?;
        if self.json {
            return output::print_json(&update);
        }
        let (written, removed) = (update.written.len(), update.removed.len());
        if written + removed == 0 {
            return output::print(format_args!("The SDK in {home}/ is up to date."));
        }
        output::print(format_args!("Updated the SDK in {home}/. Files written: {written}, removed: {removed}."))?;
        let Some(saved_in) = update.saved_in else { return Ok(()) };
        let saved: String = update.saved.iter().map(|path| format!("\n  {}", escape(path))).collect();
        output::print(format_args!("These may have had edits of yours, so they are kept in {saved_in}/:{saved}"))
    }
}

/// The directory in which the project has its SDK, and the files that belong there.
fn sdk_of(dir: &Path) -> Result<(&'static str, Vec<File>)> {
    let manifest = |name| read_toml(&dir.join(name)).map(Option::unwrap_or_default);
    if manifest("Cargo.toml")?["dependencies"]["apportion-plugin"]["path"] == "sdk/plugin" {
        Ok(("sdk", sdk::rust()?))
    } else if manifest("pyproject.toml")?["tool"]["apportion"].is_object() {
        Ok(("apportion", sdk::python()))
    } else if read_json(&dir.join("package.json"))?.is_some_and(|it| it["apportion"].is_object()) {
        Ok(("wit", sdk::javascript()))
    } else {
        bail!("{dir:?} is not a project with a copy of the SDK, as `apportion plugin new` starts one")
    }
}

fn update(dir: &Path, home: &str, files: Vec<File>) -> Result<Update> {
    let record = String::from_utf8_lossy(&read(dir, RECORD)?.unwrap_or_default()).into_owned();
    let recorded: BTreeMap<_, _> =
        record.lines().filter_map(|line| line.split_once("  ")).map(|(a, b)| (b, a)).collect();
    let wanted: BTreeMap<_, _> = files.iter().map(|(path, text)| (path.as_str(), text.as_bytes())).collect();

    // Everything is read before anything is changed, so that a refusal leaves the project as it was.
    let mut update = Update::default();
    let twins: Vec<_> = wanted.keys().filter_map(|path| other_form_of_module(path)).collect();
    let is_at_home = |path: &&str| {
        Path::new(path).starts_with(home) && Path::new(path).components().all(|it| matches!(it, Component::Normal(_)))
    };
    let mut paths: Vec<_> = recorded.keys().copied().filter(is_at_home).collect();
    paths.extend(wanted.keys().copied().chain(twins.iter().map(String::as_str)));
    paths.sort_unstable();
    paths.dedup();
    for path in paths {
        let (found, wanted) = (read(dir, path)?, wanted.get(path).copied());
        if found.as_deref() == wanted {
            continue;
        }
        if wanted.is_some() { &mut update.written } else { &mut update.removed }.push(path.to_owned());
        if found.is_some_and(|found| recorded.get(path) != Some(&digest(&found).as_str())) {
            update.saved.push(path.to_owned());
        }
    }

    if !update.saved.is_empty() {
        let mut names = (1..).map(|number| format!("{home}.saved-{number}"));
        let saved_in = names.find(|name| dir.join(name).symlink_metadata().is_err()).unwrap_or_default();
        for path in &update.saved {
            write(&dir.join(&saved_in).join(path), &read(dir, path)?.unwrap_or_default())?;
        }
        update.saved_in = Some(saved_in);
    }
    for path in &update.removed {
        fs::remove_file(dir.join(path)).with_context(|| format!("cannot remove {path:?}"))?;
    }
    for (path, text) in with_record(files) {
        if update.written.contains(&path) || (path == RECORD && text != record) {
            write(&dir.join(path), text.as_bytes())?;
        }
    }
    Ok(update)
}

/// `a.rs` for `a/mod.rs`, and the reverse. Rust refuses to have both, so an unrecorded one cannot be left in place.
fn other_form_of_module(path: &str) -> Option<String> {
    let as_file = path.strip_suffix("/mod.rs").map(|module| format!("{module}.rs"));
    as_file.or_else(|| Some(format!("{}/mod.rs", path.strip_suffix(".rs")?)))
}

/// `None` if there is no such file. A link is refused, since what it leads to is not the project's copy.
fn read(dir: &Path, path: &str) -> Result<Option<Vec<u8>>> {
    for part in Path::new(path).ancestors().filter(|part| !part.as_os_str().is_empty()) {
        ensure!(!dir.join(part).is_symlink(), "{part:?} is a symbolic link, and only a copy of the SDK is updated");
    }
    match fs::read(dir.join(path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {path:?}")),
    }
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes));
    written.with_context(|| format!("cannot write {path:?}"))
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
