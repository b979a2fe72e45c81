use std::io;
use std::path::PathBuf;

use apportion_core::RestoreError;

/// Why a master could not start, or could not go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot read the config file {path:?}: {cause}")]
    ReadConfig { path: PathBuf, cause: io::Error },

    #[error("{}:{line}: {cause}", path.display())]
    ConfigLine { path: PathBuf, line: usize, cause: String },

    /// A fault in the config that no single line is to blame for.
    #[error("{place}: {cause}")]
    Config { place: String, cause: String },

    #[error(transparent)]
    Access(#[from] apportion_access::Error),

    #[error("cannot use {path:?}: {cause}")]
    WorkDir { path: PathBuf, cause: io::Error },

    #[error("another master is using {path:?}; give each master its own --work-dir")]
    WorkDirInUse { path: PathBuf },

    #[error(transparent)]
    Store(#[from] apportion_store::Error),

    #[error("others cannot reach this master at {address:?}; say where they can with --advertise HOST:PORT")]
    Advertise { address: String },

    #[error(
        "etcd holds no cluster, but {file:?} does; move it with `apportion backup` and `apportion restore`, \
         or delete it to start afresh"
    )]
    NotMoved { file: PathBuf },

    #[error(
        "{place} belongs to {found}, which agents have joined, and not to {wanted}; check --cluster-id, or give that cluster an empty store"
    )]
    OtherCluster { place: String, found: String, wanted: String },

    #[error("cannot use the store: {0}; {way_out}", way_out = way_out(.0))]
    Restore(RestoreError),

    #[error("cannot record to {path:?}: {cause}")]
    Record { path: PathBuf, cause: io::Error },

    #[error(transparent)]
    Kubernetes(#[from] apportion_frontend_kubernetes::Error),

    #[error(transparent)]
    Driver(apportion_driver::Error),
}

impl From<apportion_driver::Error> for Error {
    fn from(error: apportion_driver::Error) -> Self {
        match error {
            apportion_driver::Error::Store(cause) => Self::Store(cause),
            other => Self::Driver(other),
        }
    }
}

// Not derived, since a report would then print the cause a second time as the source.
impl From<RestoreError> for Error {
    fn from(cause: RestoreError) -> Self {
        Self::Restore(cause)
    }
}

fn way_out(error: &RestoreError) -> &'static str {
    match error {
        RestoreError::Newer { .. } => "start the newer version that wrote it",
        RestoreError::NotAMirror { .. } => "give this master a work directory of its own",
        _ => "replace it from a backup with `apportion restore --force`",
    }
}
