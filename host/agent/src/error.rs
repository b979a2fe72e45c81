use std::io;
use std::path::{Path, PathBuf};

use apportion_execution::os::log::Unreadable;
use apportion_types::Invalid;

/// Why an agent could not start, or could not go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Options(#[from] Invalid),

    #[error(transparent)]
    Access(#[from] apportion_access::Error),

    #[error("cannot use {path:?}: {cause}")]
    WorkDir { path: PathBuf, cause: io::Error },

    #[error("another agent is using {path:?}; give each agent its own --work-dir")]
    WorkDirInUse { path: PathBuf },

    #[error(
        "{path:?} is a copy of {original:?}, whose agent or tasks are still at work; \
         remove agent.json from the copy to start it as a new agent"
    )]
    Copy { path: PathBuf, original: PathBuf },

    #[error(
        "{path:?} is a copy of another machine's work directory, whose tasks may still be running there; \
         remove agent.json to start it as a new agent, or agent.machine if that machine is down for good"
    )]
    OtherMachine { path: PathBuf },

    #[error("{path:?} is a copy of {original:?} that shares its files by hard links; use another --work-dir")]
    LinkedCopy { path: PathBuf, original: PathBuf },

    #[error("{path:?} is damaged: {cause}; remove it to start as a new agent")]
    DamagedIdentity { path: PathBuf, cause: String },

    #[error("{path:?} has format version {version}, which is too new; upgrade Apportion or use another --work-dir")]
    NewerFormat { path: PathBuf, version: u64 },

    #[error("{path:?} is damaged: {cause}; restore it, or remove it to forget every reservation, volume and disk")]
    DamagedState { path: PathBuf, cause: String },

    #[error(
        "the reservations, volumes and disks in {path:?} need {needed}, which the flags no longer give; \
         start with the earlier --resources and --storage-* flags and undo them, or remove the file to forget them all"
    )]
    StateDoesNotFit { path: PathBuf, needed: String },

    #[error("{path:?} is damaged: {cause}; restore it, or remove it to forget which masters are to be obeyed")]
    DamagedJournal { path: PathBuf, cause: String },

    #[error(
        "{task} is still running and holds {needed}, which the flags no longer give; \
         start with the earlier --resources until it has ended"
    )]
    TaskDoesNotFit { task: String, needed: String },

    #[error("the data of {resource} is not at {path:?}; put it back, or make an empty directory there to go without")]
    MissingData { resource: String, path: PathBuf },

    #[error("cannot detect this machine's resources: {0}; list them with --resources, and add --no-detect")]
    Detect(io::Error),

    #[error("the master at {master} refused this agent: {message}")]
    Refused { master: String, message: String },
}

pub(crate) fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::WorkDir { path: path.into(), cause }
}

impl From<Unreadable> for Error {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Newer { path, version } => Self::NewerFormat { path, version },
            Unreadable::Damaged { path, cause } => Self::DamagedJournal { path, cause },
            Unreadable::Io { path, cause } => Self::WorkDir { path, cause },
        }
    }
}
