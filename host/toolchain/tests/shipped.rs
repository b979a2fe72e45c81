use std::fs;
use std::path::Path;

use apportion_toolchain::Shipped;

#[test]
fn the_checked_in_components_were_built_from_these_sources() {
    let shipped = Shipped::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")).unwrap();
    let stale = shipped.stale().unwrap();
    assert!(stale.is_empty(), "{stale:?} are stale; run `cargo build-plugins` and commit what it writes");
}

#[test]
fn a_change_to_a_source_or_to_the_component_makes_it_stale() {
    let root = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    let files = [
        "wit/a.wit",
        "sdk/abi/Cargo.toml",
        "sdk/abi/src/lib.rs",
        "sdk/plugin/Cargo.toml",
        "sdk/plugin/src/deep/er.rs",
        "plugins/p/Cargo.toml",
        "plugins/p/src/lib.rs",
        "plugins/built/p.wasm",
    ];
    files.iter().for_each(|file| write(file, "first"));
    let shipped = Shipped::at(root.path()).unwrap();
    for file in files {
        shipped.store("p", shipped.sources("p").unwrap(), b"component").unwrap();
        assert_eq!(shipped.stale().unwrap(), [""; 0]);
        write(file, "second");
        assert_eq!(shipped.stale().unwrap(), ["p"], "after a change to {file}");
    }

    let before_the_build = shipped.sources("p").unwrap();
    write("plugins/p/src/lib.rs", "third");
    shipped.store("p", before_the_build, b"component").unwrap();
    assert_eq!(shipped.stale().unwrap(), ["p"], "after a change during the build");
}
