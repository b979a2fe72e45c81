use std::fmt::Display;

use crate::format::FORMAT;
use crate::store::MAX_KEY_BYTES;

/// Why a store could not be opened, read or changed. A `place` is a file, or a prefix in etcd.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    /// The disk or etcd failed, and may work again later.
    #[error("cannot use {place}: {cause}")]
    Unavailable { place: String, cause: String },

    /// The term is over, and no commit will succeed again.
    #[error("this master no longer leads: {cause}")]
    Deposed { cause: String },

    #[error("another process is using {place}; stop that master first")]
    InUse { place: String },

    #[error(
        "{place} is damaged, and has been left as it is: {cause}; \
         replace it from a backup with `apportion restore --force`"
    )]
    Damaged { place: String, cause: String },

    #[error(
        "{place} has format {found}, and this version of Apportion reads only up to format {FORMAT}; \
         it has been left as it is, for the newer version that wrote it"
    )]
    Newer { place: String, found: u64 },

    #[error("a key of {bytes} bytes cannot be stored: the limit is {MAX_KEY_BYTES}")]
    LongKey { bytes: usize },

    #[error("{0}")]
    Options(String),

    #[error("{place} holds no cluster; check --work-dir, or --etcd and --etcd-prefix")]
    Missing { place: String },

    #[error("{place} already holds a cluster; restore somewhere else, or replace it with --force")]
    NotEmpty { place: String },

    #[error("a master is leading on {place}; stop the masters, or depose it and replace its state with --force")]
    Led { place: String },

    #[error("{name} is not a usable backup: {cause}")]
    BadBackup { name: String, cause: &'static str },
}

impl Error {
    pub(crate) fn unavailable(place: &str, cause: impl Display) -> Self {
        Self::Unavailable { place: place.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn deposed(cause: &str) -> Self {
        Self::Deposed { cause: cause.to_owned() }
    }

    pub(crate) fn damaged(place: &str, cause: impl Display) -> Self {
        Self::Damaged { place: place.to_owned(), cause: cause.to_string() }
    }
}
