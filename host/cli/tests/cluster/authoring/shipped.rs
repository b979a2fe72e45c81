//! What needs no toolchain.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Project, assert_found, assert_passes, check, finish};
use crate::process::apportion;

fn json(line: &str) -> Value {
    serde_json::from_str(&finish(&mut apportion(line)).success()).unwrap()
}

#[test]
fn every_shipped_policy_is_listed_and_passes_the_check() {
    let list = json("plugin list --json");
    let plugins = list["plugins"].as_array().unwrap();
    let defaults: Vec<_> = plugins.iter().filter(|it| it["default"] == true).map(|it| &it["name"]).collect();
    assert_eq!((plugins.len(), json!(defaults)), (12, json!(["drf", "pack", "limits"])));
    plugins.iter().for_each(|plugin| assert_passes(plugin["name"].as_str().unwrap()));
}

#[test]
fn non_determinism_is_a_warning_unless_the_check_is_strict() {
    assert_found("random --strict", "nondeterminism", &["depend on its seed", "With another seed: place a task of"]);
    assert_found("random --strict", "nondeterminism", &["depend on earlier rounds", "Without the restart"]);
    let findings = check("pack")["findings"].to_string();
    assert!(!findings.contains("nondeterminism"), "{findings}");
}

#[test]
fn inspect_describes_a_file() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/built/spread.wasm");
    let exit = finish(apportion("plugin inspect --json").arg(file));
    let report: Value = serde_json::from_str(&exit.success()).unwrap();
    assert_eq!(report, json("plugin inspect spread --json"));
    assert_eq!(
        [&report["kind"], &report["wit_version"], &report["settings"][0]["name"]],
        ["placer", "1.1.0", "attribute"]
    );
    assert_eq!(report["size_bytes"], fs::metadata(file).unwrap().len());
    assert!(report["imports"].as_array().unwrap().contains(&json!("apportion:policy/host@1.1.0")), "{report}");
}

#[test]
fn mistakes_are_named_and_nothing_is_overwritten() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("notes.wasm"), "mine").unwrap();
    for (line, cause) in [
        ("new . --kind placer", "is not empty"),
        ("new notes.wasm --kind placer", "cannot use"),
        ("new x --kind placer --name A.b", "cannot be a name"),
        ("new x --kind allocator --lang js", "--lang js makes only placers"),
        ("build . -o notes.wasm", "holds no Cargo.toml, pyproject.toml or package.json"),
        ("build . -o nowhere/x.wasm", "a directory that exists"),
        ("check notes.wasm", "not a WebAssembly file"),
        ("inspect pakc", "no shipped policy has that name"),
        ("check spread --set atribute=rack", "unknown field `atribute`"),
        ("check spread --set attribute=a --set attribute=b", "is set twice"),
    ] {
        finish(apportion(&format!("plugin {line}")).current_dir(&dir)).assert_error(cause);
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(dir.path().join("notes.wasm")).unwrap(), "mine");
}

#[test]
fn a_toolchain_that_cannot_be_had_is_explained() {
    let empty = TempDir::new().unwrap();
    for (lang, has_cargo, advice) in [
        ("rust", false, "install Rust"),
        ("rust", true, "Run `rustup target add wasm32-unknown-unknown`"),
        ("python", false, "run `pipx install componentize-py=="),
        ("js", false, "run `npm install --global @bytecodealliance/jco@"),
    ] {
        let mut build = apportion("plugin build . -o built.wasm");
        build.env_clear().env("PATH", empty.path()).env("XDG_CACHE_HOME", empty.path());
        build.envs(has_cargo.then_some(("CARGO", "/bin/true")));
        Project::new("mine", "placer", lang).run(build).assert_error(advice);
    }
}
