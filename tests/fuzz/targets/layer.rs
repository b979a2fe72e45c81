//! An image's layer, whose checksums are made to fit: it changes nothing beside its root, and confers no rights.

#![no_main]

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::{fs, io};

use apportion_execution::container::apply_layer;
use libfuzzer_sys::fuzz_target;

const ROOM_BYTES: u64 = 1 << 20;
const SETUID_OR_SETGID: u32 = 0o6000;

fuzz_target!(|bytes: &[u8]| {
    let dir = tempfile::tempdir().unwrap();
    let (root, neighbour) = (dir.path().join("root"), dir.path().join("neighbour"));
    fs::create_dir(&root).unwrap();
    fs::write(&neighbour, "untouched").unwrap();
    // A lower layer may have left ways out.
    symlink("..", root.join("up")).unwrap();
    symlink(&neighbour, root.join("out")).unwrap();

    let mut room = Some(ROOM_BYTES);
    let make_room = |bytes| {
        room = room.and_then(|room| room.checked_sub(bytes));
        room.map(drop).ok_or(io::ErrorKind::StorageFull.into())
    };
    let _ = apply_layer(&root, with_checksums(bytes).as_slice(), make_room);

    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
    assert_eq!(fs::read_to_string(&neighbour).unwrap(), "untouched");
    assert_eq!(neighbour.metadata().unwrap().nlink(), 1);
    assert_harmless(&root);
});

fn with_checksums(archive: &[u8]) -> Vec<u8> {
    let mut archive = archive.to_vec();
    for header in archive.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    archive
}

/// It stops where a path grows too long to name.
fn assert_harmless(dir: &Path) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let found = entry.metadata().unwrap();
        assert!(found.is_file() || found.is_dir() || found.is_symlink(), "{entry:?} is a special file");
        assert_eq!(found.mode() & SETUID_OR_SETGID, 0, "{entry:?}");
        if found.is_dir() {
            assert_harmless(&entry.path());
        }
    }
}
