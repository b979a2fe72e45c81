//! The file as a whole: locking, checking and replacing it.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use redb::backends::{FileBackend, InMemoryBackend};
use redb::{Builder, Database, StorageBackend};

use super::tables;
use crate::Error;
use crate::format::{Snapshot, check_format, unix_ms};

pub(super) const FILE: &str = "state.redb";
/// The master reads only once, so the cache need hold no more than the pages above the leaves.
const CACHE_BYTES: usize = 16 << 20;

/// A directory whose store no other process can use until this is dropped.
pub(super) struct Directory {
    locked: File,
    file: PathBuf,
    pub(super) place: String,
}

impl Directory {
    pub(super) fn create(path: &Path) -> Result<Self, Error> {
        fs::create_dir_all(path).map_err(|cause| Error::unavailable(&format!("{path:?}"), cause))?;
        Self::lock(path)
    }

    pub(super) fn lock(path: &Path) -> Result<Self, Error> {
        let unusable = |cause| Error::unavailable(&format!("{path:?}"), cause);
        let locked = File::open(path).map_err(unusable)?;
        let file = path.join(FILE);
        let place = format!("the store {file:?}");
        match locked.try_lock() {
            Ok(()) => Ok(Self { locked, file, place }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse { place }),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        }
    }

    /// Checks and reads a copy in memory, because redb writes to whatever it opens or repairs.
    pub(super) fn read(&self) -> Result<Option<Snapshot>, Error> {
        match fs::read(&self.file) {
            Ok(bytes) if bytes.is_empty() => Err(Error::damaged(&self.place, "the file is empty")),
            Ok(bytes) => catch_unwind(AssertUnwindSafe(|| self.decode(bytes).map(Some)))
                .unwrap_or_else(|_| Err(Error::damaged(&self.place, "redb cannot make sense of it"))),
            Err(cause) if cause.kind() == ErrorKind::NotFound && !self.file.is_symlink() => Ok(None),
            Err(cause) => Err(self.unavailable(cause)),
        }
    }

    fn decode(&self, bytes: Vec<u8>) -> Result<Snapshot, Error> {
        let damaged = |cause: redb::Error| Error::damaged(&self.place, cause);
        let copy = InMemoryBackend::new();
        let copied = copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, &bytes));
        copied.map_err(|cause| self.unavailable(cause))?;
        drop(bytes);
        let opened = builder().set_check_integrity_on_open(true).create_with_backend(copy);
        let database = opened.map_err(|cause| damaged(cause.into()))?;
        check_format(tables::format(&database).map_err(damaged)?, &self.place)?;
        tables::read(&database).map_err(damaged)
    }

    pub(super) fn open(&self) -> Result<Database, Error> {
        builder().open(&self.file).map_err(|cause| self.unavailable(cause))
    }

    /// The file appears complete or not at all, so one that is incomplete is known to be damaged.
    pub(super) fn replace(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let draft = self.file.with_added_extension("new");
        let outcome = write_new(&draft, snapshot).and_then(|()| Ok(self.install(&draft)?));
        outcome.map_err(|cause| {
            let _ = fs::remove_file(&draft);
            self.unavailable(cause)
        })
    }

    fn install(&self, draft: &Path) -> io::Result<()> {
        fs::rename(draft, &self.file)?;
        self.locked.sync_all()
    }

    /// Gives the file a second name that nothing has yet, under which it survives being replaced.
    pub(super) fn keep_copy(&self) -> Result<PathBuf, Error> {
        let kept = self.file.with_added_extension(format!("replaced-{}", unix_ms(SystemTime::now())));
        fs::hard_link(&self.file, &kept).map_err(|cause| self.unavailable(cause))?;
        Ok(kept)
    }

    pub(super) fn unavailable(&self, cause: impl Display) -> Error {
        Error::unavailable(&self.place, cause)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough while a child that has just been forked has a copy of the descriptor.
        let _ = self.locked.unlock();
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn write_new(path: &Path, snapshot: &Snapshot) -> Result<(), redb::Error> {
    let _ = fs::remove_file(path);
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    let database = builder().create_with_backend(FileBackend::new(file))?;
    let entries = snapshot.contents.iter().map(|(key, value)| (key.as_str(), Some(value.as_slice())));
    tables::write(&database, snapshot.epoch, entries)?;
    Ok(database.close()?)
}
