//! What every backend keeps beside the contents.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::{Contents, Error};

/// The newest format of stores and backups that this version reads, and the one that it writes.
pub(crate) const FORMAT: u64 = 2;

/// A store as it was at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The epoch of the last term that began.
    pub epoch: u64,
    /// The keys and values.
    pub contents: Contents,
}

pub(crate) fn check_format(found: u64, place: &str) -> Result<(), Error> {
    match found {
        0 => Err(Error::damaged(place, "it does not say which format it has")),
        1..=FORMAT => Ok(()),
        _ => Err(Error::Newer { place: place.to_owned(), found }),
    }
}

/// Following the clock keeps epochs rising even when a store is lost, or is restored from an old backup.
pub(crate) fn epoch_after(stored: u64) -> u64 {
    stored.saturating_add(1).max(unix_ms(SystemTime::now()))
}

pub(crate) fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}
