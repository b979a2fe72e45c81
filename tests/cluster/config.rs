use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::fixture::{Cluster, LINGER};
use crate::process::{Process, apportion};

/// How many of two agents get any of four tasks, with a copy of a shipped placer as a stranger's file.
fn agents_used_with(placer: &str) -> usize {
    let dir = TempDir::new().unwrap();
    let built = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../plugins/built/{placer}.wasm"));
    fs::copy(built, dir.path().join("mine.wasm")).unwrap();
    let cluster = Cluster::in_dir(dir, "[placer]\npolicy = 'mine.wasm'", &["cpus:4", "cpus:4"]);
    assert_eq!(cluster.json("status")["policies"][1]["name"], placer);

    cluster.run(&format!("run --detach --count 4 -- sh -c {LINGER}")).success();
    let tasks = cluster.wait_for_tasks(4, "running");
    cluster.audit();
    BTreeSet::from_iter(tasks.iter().map(|task| task["hostname"].as_str())).len()
}

#[test]
fn another_wasm_file_changes_what_the_same_binary_does() {
    assert_eq!(agents_used_with("pack"), 1);
    assert_eq!(agents_used_with("spread"), 2);
}

#[test]
fn a_bad_config_stops_the_master_and_names_the_place() {
    let dir = TempDir::new().unwrap();
    let start = || {
        let mut command = apportion("master --listen 127.0.0.1:0 --work-dir master --config my.toml");
        Process::spawn(command.current_dir(&dir)).wait()
    };
    start().assert_error("cannot read the config file \"my.toml\"");
    for (config, error) in [
        ("[offers]\ntimeout = '0s'", "my.toml:2: a timeout must be at least 1ms"),
        ("\n[sandbox]\nmemory_mib = 0", "my.toml:3: sandbox.memory_mib"),
        ("\n\n[allocator]\npolicy = 'best'", "my.toml:3: the allocator \"best\" cannot be used"),
        ("[allocator]\npolicy = 'missing.wasm'", "my.toml:1: the allocator \"missing.wasm\" cannot be used"),
        ("[allocator.settings]\ncolour = 'red'", "unknown field `colour`"),
    ] {
        fs::write(dir.path().join("my.toml"), config).unwrap();
        start().assert_error(error);
    }
}
