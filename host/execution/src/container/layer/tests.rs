use std::io::Write;
use std::os::unix::fs::MetadataExt;

use tar::{Builder, Header};
use tempfile::TempDir;

use super::*;

/// Each entry is `DIR/`, `LINK -> TARGET`, `LINK => ORIGINAL`, `DEVICE!` or a file, which holds its own path.
fn tar(entries: &[&str]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for entry in entries {
        let (kind, path, target) = match (entry.split_once(" -> "), entry.split_once(" => ")) {
            (Some((path, target)), _) => (EntryType::Symlink, path, target),
            (_, Some((path, target))) => (EntryType::Link, path, target),
            _ if entry.ends_with('/') => (EntryType::Directory, *entry, ""),
            _ if entry.ends_with('!') => (EntryType::Char, *entry, ""),
            _ => (EntryType::Regular, *entry, ""),
        };
        let (mut header, data) = (Header::new_gnu(), if kind.is_file() { path } else { "" });
        // The setters refuse the paths that are of interest here.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_size(data.len() as u64);
        header.set_mode(0o6755);
        header.set_mtime(1234);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// A directory with `root`, and beside it the file `outside/secret`.
fn scene() -> TempDir {
    let dir = TempDir::new().unwrap();
    ["root", "outside"].iter().try_for_each(|name| fs::create_dir(dir.path().join(name))).unwrap();
    fs::write(dir.path().join("outside/secret"), "kept").unwrap();
    dir
}

fn apply(dir: &TempDir, layer: &[u8]) -> io::Result<()> {
    apply_layer(&dir.path().join("root"), layer, |_| Ok(()))
}

/// All but the directories below `dir`.
fn files(dir: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.file_type().unwrap().is_dir() {
            true => found.extend(files(&entry.path()).iter().map(|inner| format!("{name}/{inner}"))),
            false => found.push(name),
        }
    }
    found.sort();
    found
}

#[test]
fn whiteouts_delete_what_lower_layers_have_wherever_they_stand() {
    let dir = scene();
    apply(&dir, &tar(&["./", "a/gone", "a/kept", "b/old", "b/c/old", "d/e/f", "g", "h/i", "j"])).unwrap();
    let upper =
        ["a/.wh.gone", "b/c/new", "b/.wh..wh..opq", "b/new", ".wh.d", "g/", "g/x", "h", "j", ".wh.j", "k/.wh.l"];
    apply(&dir, &tar(&upper)).unwrap();
    assert_eq!(files(&dir.path().join("root")), ["a/kept", "b/c/new", "b/new", "g/x", "h", "j"]);
}

#[test]
fn links_lead_into_the_image_and_never_out_of_it() {
    let dir = scene();
    apply(&dir, &tar(&["usr/lib/", "lib -> /usr/lib", "up -> ../../..", "lib/a", "up/b", "/c", "d => lib/a"])).unwrap();
    assert_eq!(files(&dir.path().join("root")), ["b", "c", "d", "lib", "up", "usr/lib/a"]);

    let absolute = format!("out -> {}/outside", dir.path().display());
    for link in [absolute.as_str(), "out -> ../outside"] {
        for entry in ["out/secret", "out/new", "out/.wh.secret", "out/.wh..wh..opq", "x => out/secret", "out/", "out"] {
            let _ = apply(&dir, &tar(&[link, entry]));
            assert_eq!(files(&dir.path().join("outside")), ["secret"], "{link}, {entry}");
            let secret = dir.path().join("outside/secret");
            assert_eq!((fs::read(&secret).unwrap(), secret.metadata().unwrap().nlink()), (b"kept".into(), 1));
        }
    }
    for entry in ["../outside/new", "x => ../outside/secret", ".wh...", "a/.wh.."] {
        assert!(apply(&dir, &tar(&[entry])).is_err(), "{entry}");
    }
    assert_eq!(files(&dir.path().join("outside")), ["secret"]);
}

#[test]
fn old_archives_mark_a_directory_only_with_a_slash() {
    let (dir, mut builder, mut header) = (scene(), Builder::new(Vec::new()), Header::new_old());
    header.set_mode(0o755);
    header.set_size(0);
    ["a/", "a/b"].iter().try_for_each(|path| builder.append_data(&mut header, path, io::empty())).unwrap();
    apply(&dir, &builder.into_inner().unwrap()).unwrap();
    assert_eq!(files(&dir.path().join("root")), ["a/b"]);
}

#[test]
fn nothing_in_a_layer_confers_rights() {
    let dir = scene();
    apply(&dir, &tar(&["su", "disk!"])).unwrap();
    assert_eq!(files(&dir.path().join("root")), ["su"]);
    let su = dir.path().join("root/su").metadata().unwrap();
    assert_eq!((su.mode() & 0o7777, su.mtime()), (0o755, 1234));
}

#[test]
fn a_layer_may_be_compressed_in_several_parts() {
    let layer = tar(&["a", "b"]);
    let gzip = |part: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(part).and_then(|()| encoder.finish()).unwrap()
    };
    let zstd = |part: &[u8]| zstd::encode_all(part, 1).unwrap();
    for compress in [gzip, zstd] as [fn(&[u8]) -> Vec<u8>; 2] {
        let dir = scene();
        apply(&dir, &layer.chunks(700).flat_map(compress).collect::<Vec<_>>()).unwrap();
        assert_eq!(files(&dir.path().join("root")), ["a", "b"]);
    }
}

#[test]
fn a_layer_that_is_cut_short_or_too_large_is_refused() {
    let dir = scene();
    assert!(apply(&dir, &tar(&["abc"])[..513]).unwrap_err().to_string().contains("ends in this file"));

    let mut builder = Builder::new(Vec::new());
    builder.append_data(&mut Header::new_gnu(), "x".repeat(2 << 20), io::empty()).unwrap();
    assert!(apply(&dir, &builder.into_inner().unwrap()).unwrap_err().to_string().contains("larger than 1 MiB"));

    let refused = apply_layer(&dir.path().join("root"), &tar(&["big"])[..], |_| Err(io::Error::other("no room")));
    assert!(refused.is_err() && !dir.path().join("root/big").exists());
}

#[test]
fn a_deep_path_pays_for_its_directories_and_an_overlong_one_is_refused() {
    let layer = |paths: &[String]| {
        let mut builder = Builder::new(Vec::new());
        for path in paths {
            let mut header = Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(0);
            builder.append_data(&mut header, path, io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    };
    let (dir, mut taken) = (scene(), 0);
    let (root, deep) = (dir.path().join("root"), layer(&["a/".repeat(2000) + "file", OPAQUE.into()]));
    let make_room = |bytes| {
        taken += bytes;
        Ok(())
    };
    apply_layer(&root, &deep[..], make_room).unwrap();
    crate::os::removal::delete_tree(&root.join("a")).unwrap();
    assert!(taken > 2000 * ENTRY_BYTES, "{taken}");

    let error = apply(&dir, &layer(&["a/".repeat(5000) + "file"])).unwrap_err().to_string();
    assert!(error.contains("longer than") && error.len() < 500, "{error}");
}
