use apportion_core::PolicyKind;

/// Why a policy could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the WebAssembly engine cannot start: {0}")]
    Engine(String),
    #[error("sandbox.{key} {cause}")]
    Limits { key: &'static str, cause: &'static str },
    #[error("the {kind} {origin:?} cannot be used: {cause}")]
    Refused { kind: PolicyKind, origin: String, cause: String },
}
