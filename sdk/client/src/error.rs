use apportion_types::Invalid;

/// Why the client could not talk to the master.
///
/// A call that the master finds invalid is not one of these: it arrives as
/// [`Event::Refused`](crate::Event::Refused).
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not an address.
    #[error("{0:?} is not a master's address; expected HOST, HOST:PORT or https://HOST:PORT")]
    Address(String),
    /// The token or the TLS settings cannot be used, the master will not take them, or the master is on loopback
    /// and is run by a Unix user who is not trusted.
    #[error("{0}")]
    Credentials(String),
    /// Masters answer, and none of them leads. Trying again may help.
    #[error("no master is the leader at present ({0})")]
    NoLeader(String),
    /// No connection could be made. Trying again may help.
    #[error("no master answers at {address}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// The address, as `HOST:PORT`, or several with commas between.
        address: String,
        /// What went wrong.
        cause: String,
    },
    /// The master will not take this subscription. Trying again will not help.
    #[error("the master rejected the subscription: {0}")]
    Rejected(String),
    /// The session has ended. [`Framework::reconnect`](crate::Framework::reconnect) starts another.
    #[error("disconnected from the master: {0}")]
    Disconnected(String),
    /// The master sent something that this client cannot read.
    #[error("the master sent an invalid event: {0}")]
    Protocol(Invalid),
}

/// The innermost cause. The layers around it say only such things as "transport error".
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
