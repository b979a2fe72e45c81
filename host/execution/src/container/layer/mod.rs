//! Lays one layer of an image over those before it.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::hash::BuildHasher;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{lchown, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use flate2::bufread::MultiGzDecoder;
use rustix::process::geteuid;
use tar::{Archive, Entry, EntryType};

use super::root::{Root, path_of};
use crate::os::trouble::failed_to;

/// Begins the name of an entry that deletes what the rest of the name stands for.
const WHITEOUT: &[u8] = b".wh.";
/// The name of an entry that deletes all that lower layers have in its directory.
const OPAQUE: &str = ".wh..wh..opq";
/// What an entry takes on the disk besides its data.
const ENTRY_BYTES: u64 = 4096;
/// What Linux allows.
const MAX_PATH_BYTES: usize = 4095;
/// The `tar` crate reads an entry's long names and attributes into memory, however large they are.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Unpacks a tar archive, plain or compressed with gzip or zstd, into the root file system at `root`. Nothing that it
/// holds can write outside, and it gets no devices and no files that confer rights. `make_room` is told the bytes that
/// each entry is about to take, and may refuse.
pub fn apply_layer(
    root: &Path,
    mut layer: impl BufRead,
    mut make_room: impl FnMut(u64) -> io::Result<()>,
) -> io::Result<()> {
    let tar: Box<dyn Read> = match layer.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(layer)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(layer)?)
        }
        _ => Box::new(layer),
    };
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut layer = Layer { root: Root::open(root)?, own: Paths::default(), keeps_owners: geteuid().is_root() };
    for entry in Archive::new(Rationed { inner: tar, allowance: &allowance }).entries()? {
        let mut entry = entry?;
        let path = relative(&entry.path()?)?;
        // A path's directories are made whether or not they have entries.
        make_room(entry.size().saturating_add(ENTRY_BYTES * (1 + layer.own.insert_parents(&path))))?;
        allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        layer.apply(&path, &mut entry).map_err(|error| failed_to(format_args!("write {path:?}"))(error))?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

struct Layer {
    root: Root,
    /// The paths that this layer has so far, with their directories. Its own whiteouts spare them.
    own: Paths,
    keeps_owners: bool,
}

impl Layer {
    fn apply(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(_) if name == OPAQUE => self.hide_in(parent),
            Some(b"" | b"." | b"..") => Err(io::Error::other("this whiteout names no file")),
            Some(hidden) => self.hide(&parent.join(OsStr::from_bytes(hidden))),
            None => {
                self.own.insert(path);
                self.create(path, entry)
            }
        }
    }

    fn create(&self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let header = entry.header().clone();
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let place = self.root.place(path)?;
        // Old archives mark a directory only with a slash.
        let is_old_dir = header.entry_type().is_file() && entry.path_bytes().ends_with(b"/");
        let kind = if is_old_dir { EntryType::Directory } else { header.entry_type() };
        // An owner who is not root has to be able to go on unpacking, and to read the result.
        match kind {
            EntryType::Directory => place.create_dir(header.mode()? & 0o1777 | 0o700)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = place.create_file(header.mode()? & 0o777 | 0o400)?;
                if io::copy(entry, &mut file)? < entry.size() {
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the archive ends in this file"));
                }
                // Python, for one, tells by this whether its compiled files are fresh.
                let modified = header.mtime().ok().and_then(|time| UNIX_EPOCH.checked_add(Duration::from_secs(time)));
                file.set_modified(modified.unwrap_or(UNIX_EPOCH))?;
            }
            EntryType::Symlink => place.clear().and_then(|()| symlink(target, place.path()))?,
            EntryType::Link => {
                let target = relative(&target)?;
                let original = self.root.existing_place(&target)?;
                return place.clear().and_then(|()| fs::hard_link(original.path(), place.path()));
            }
            EntryType::Char | EntryType::Block | EntryType::Fifo => return place.clear(),
            _ => return Ok(()),
        }
        let id = |id: io::Result<u64>| id.ok()?.try_into().ok();
        if self.keeps_owners { lchown(place.path(), id(header.uid()), id(header.gid())) } else { Ok(()) }
    }

    /// Deletes what lower layers have at a path.
    fn hide(&self, path: &Path) -> io::Result<()> {
        match self.root.existing_place(path) {
            Ok(place) if !self.own.contains(path) => place.clear(),
            Ok(place) if place.is_dir() => self.hide_in(path),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    fn hide_in(&self, dir: &Path) -> io::Result<()> {
        let entries = fs::read_dir(path_of(&self.root.create_dirs(dir)?))?;
        let names: Vec<_> = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        names.into_iter().try_for_each(|name| self.hide(&dir.join(name)))
    }
}

/// A set of paths. It keeps only their keyed hashes, since a small archive can name gigabytes of paths.
#[derive(Default)]
struct Paths(HashSet<u64>);

impl Paths {
    fn insert(&mut self, path: &Path) -> bool {
        self.0.insert(self.0.hasher().hash_one(path))
    }

    /// Returns how many of the directories above `path` are new.
    fn insert_parents(&mut self, path: &Path) -> u64 {
        path.ancestors().skip(1).take_while(|parent| self.insert(parent)).count() as u64
    }

    fn contains(&self, path: &Path) -> bool {
        self.0.contains(&self.0.hasher().hash_one(path))
    }
}

fn relative(path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return Err(io::Error::other(format!("a path is longer than {MAX_PATH_BYTES} bytes")));
    }
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other(format!("{path:?} has `..` in it, which may lead outside the image")));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// Fails once more has been read than is allowed.
struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry's header is larger than 1 MiB"))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests;
