//! The copies of the SDKs that go into new projects.

use anyhow::{Context, Result};
use toml::{Table, Value};

/// A path and its text.
pub(crate) type File = (String, String);

static EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// `apportion-plugin` and what it needs, under `sdk/`.
const CRATES: [&str; 3] = ["abi", "plugin", "types"];

/// The embedded files whose paths start with `from`, with `to` in its place.
pub(crate) fn copy(from: &str, to: &str) -> Vec<File> {
    let copy = |(path, text): &(&str, &str)| Some((format!("{to}{}", path.strip_prefix(from)?), text.to_string()));
    EMBEDDED.iter().filter_map(copy).collect()
}

pub(crate) fn python() -> Vec<File> {
    [copy("sdk/python/apportion/", "apportion/"), copy("wit/", "apportion/wit/")].concat()
}

/// A scorer has no SDK but its interface.
pub(crate) fn javascript() -> Vec<File> {
    copy("wit/scoring.wit", "wit/scoring.wit")
}

/// The crates as they are, and the shipped policies as libraries, in a workspace of their own.
pub(crate) fn rust() -> Result<Vec<File>> {
    let mut files = CRATES.map(|name| copy(&format!("sdk/{name}/"), &format!("sdk/{name}/"))).concat();
    files.extend(copy("plugins/", "sdk/policies/"));
    files.push(("sdk/Cargo.toml".to_owned(), workspace(&files).context("the embedded manifests are damaged")?));
    files.extend(copy("wit/", "sdk/abi/wit/"));
    Ok(files)
}

/// Our own workspace's manifest, cut down to what these crates inherit.
fn workspace(crates: &[File]) -> Option<String> {
    let mut manifest: Table = copy("Cargo.toml", "").pop()?.1.parse().ok()?;
    manifest.retain(|key, _| key == "workspace");
    let workspace = manifest.get_mut("workspace")?.as_table_mut()?;
    workspace.remove("exclude");
    workspace.insert("members".to_owned(), [&CRATES[..], &["policies/*"]].concat().into());
    let dependencies = workspace.get_mut("dependencies")?.as_table_mut()?;
    dependencies.retain(|name, _| crates.iter().any(|(_, text)| text.contains(&format!("\n{name}.workspace"))));
    for (_, dependency) in dependencies.iter_mut() {
        if let Some(Value::String(path)) = dependency.get_mut("path") {
            *path = path.strip_prefix("sdk/")?.to_owned();
        }
    }
    Some(manifest.to_string())
}
