//! Saving what a master has sent, such as a backup, where only this user can read it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// Whether `path` is vacant, an empty file such as `mktemp` makes, or an earlier file that starts with `magic`.
pub fn is_replaceable(path: &Path, magic: &[u8]) -> bool {
    let Ok(found) = fs::symlink_metadata(path) else { return true };
    let mut start = Vec::new();
    let read = |file: File| file.take(magic.len() as u64).read_to_end(&mut start);
    found.is_file() && File::open(path).and_then(read).is_ok() && magic.starts_with(&start)
}

/// After a crash, the file is either the earlier one or all of the new one.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft = NamedTempFile::new_in(directory)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(directory)?.sync_all()
}
