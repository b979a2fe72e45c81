use std::fs::{self, File, TryLockError};
use std::path::Path;

use crate::Error;

const LOCK_FILE: &str = "master.lock";

/// A directory that no other master can use until this is dropped or the process ends.
#[derive(Debug)]
pub(crate) struct WorkDir {
    _lock: File,
}

impl WorkDir {
    pub(crate) fn lock(path: &Path) -> Result<Self, Error> {
        let unusable = |cause| Error::WorkDir { path: path.to_owned(), cause };
        fs::create_dir_all(path).map_err(unusable)?;
        let lock = File::options().create(true).append(true).open(path.join(LOCK_FILE)).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::WorkDirInUse { path: path.to_owned() }),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        }
    }
}
