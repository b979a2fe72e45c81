/// Why a call was refused. A refused call has changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The call is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    /// It names something that is not there.
    #[error("{0}")]
    NotFound(String),
    /// The state of the cluster rules it out.
    #[error("{0}")]
    Conflict(String),
    /// The caller has no right to it. That is for whoever drives the cluster to find.
    #[error("{0}")]
    Denied(String),
}

impl From<apportion_types::Invalid> for Error {
    fn from(error: apportion_types::Invalid) -> Self {
        Self::Invalid(error.to_string())
    }
}
