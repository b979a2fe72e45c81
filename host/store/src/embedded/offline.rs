use std::path::{Path, PathBuf};

use super::directory::{Directory, FILE};
use crate::Error;
use crate::format::Snapshot;

/// The embedded store of a master that is not running. Its methods block.
#[derive(Debug, Clone, Copy)]
pub struct WorkDir<'a>(pub &'a Path);

impl WorkDir<'_> {
    /// Where the store is, or would be.
    pub fn file(self) -> PathBuf {
        self.0.join(FILE)
    }

    /// Reads everything, and writes nothing.
    pub fn snapshot(self) -> Result<Snapshot, Error> {
        Directory::lock(self.0)?.read()?.ok_or_else(|| Error::Missing { place: format!("{:?}", self.0) })
    }

    /// Makes the store hold the snapshot and nothing else, all at once, as a new generation.
    ///
    /// Unless forced, it refuses a store that holds anything. If forced, it returns where it has kept the old one.
    pub fn restore(self, mut snapshot: Snapshot, force: bool) -> Result<Option<PathBuf>, Error> {
        let directory = Directory::create(self.0)?;
        let occupied = match directory.read() {
            Ok(old) => {
                let old = old.unwrap_or_default();
                snapshot.epoch = snapshot.epoch.max(old.epoch);
                !old.contents.is_empty()
            }
            Err(Error::Damaged { .. } | Error::Newer { .. }) if force => true,
            Err(error) => return Err(error),
        };
        if occupied && !force {
            return Err(Error::NotEmpty { place: directory.place.clone() });
        }
        let kept = occupied.then(|| directory.keep_copy()).transpose()?;
        snapshot.begin_generation();
        directory.replace(&snapshot)?;
        Ok(kept)
    }
}
