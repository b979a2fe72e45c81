use std::path::PathBuf;

use apportion_core::PolicyKind;
use apportion_types::printable;

/// Why a policy or a capture could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the WebAssembly engine cannot start: {0}")]
    Engine(String),
    #[error("sandbox.{key} {cause}")]
    Limits { key: &'static str, cause: &'static str },
    #[error("the {kind} {origin:?} cannot be used: {cause}")]
    Refused { kind: PolicyKind, origin: String, cause: String },
    #[error("{origin:?} cannot be used: {cause}")]
    NoPolicy { origin: String, cause: String },
    #[error("the policy cannot be profiled: {0}")]
    Profile(String),
    #[error("the capture {path:?} cannot be used: {cause}")]
    Capture { path: PathBuf, cause: String },
}

impl Error {
    /// `cause` may come from the component.
    pub fn refused(kind: PolicyKind, origin: &str, cause: &str) -> Self {
        Self::Refused { kind, origin: printable(origin, 300), cause: printable(cause, 1000) }
    }

    pub(crate) fn no_policy(origin: &str, cause: &str) -> Self {
        Self::NoPolicy { origin: printable(origin, 300), cause: printable(cause, 1000) }
    }
}
