//! Embeds the SDKs and the templates, so that `plugin new` needs neither this checkout nor a registry's copy.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// From the root of the repository.
const EMBEDDED: [&str; 11] = [
    "Cargo.toml",
    "host/authoring/templates",
    "plugins",
    "sdk/abi/Cargo.toml",
    "sdk/abi/src",
    "sdk/plugin/Cargo.toml",
    "sdk/plugin/src",
    "sdk/python/apportion",
    "sdk/types/Cargo.toml",
    "sdk/types/src",
    "wit",
];

fn main() -> io::Result<()> {
    let directory = |variable| PathBuf::from(env::var_os(variable).expect("cargo sets it"));
    let (root, mut entries) = (directory("CARGO_MANIFEST_DIR").join("../.."), Vec::new());
    for path in EMBEDDED {
        println!("cargo::rerun-if-changed=../../{path}");
        list(&root, path, &mut entries)?;
    }
    entries.sort();
    fs::write(directory("OUT_DIR").join("embedded.rs"), format!("&[{}]", entries.concat()))
}

fn list(root: &Path, path: &str, entries: &mut Vec<String>) -> io::Result<()> {
    if !root.join(path).is_dir() {
        entries
            .push(format!("({path:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/../../\", {path:?}))),"));
        return Ok(());
    }
    for entry in fs::read_dir(root.join(path))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && !["__pycache__", "built"].contains(&name.as_str()) {
            list(root, &format!("{path}/{name}"), entries)?;
        }
    }
    Ok(())
}
