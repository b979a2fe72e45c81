use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

/// Why a listener or a principal could not be set up. None quotes a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: String, cause: io::Error },

    #[error(
        "{address} is beyond loopback, and without authentication whoever can connect is in control; give \
         --principals FILE (see `apportion principal add --help`), or --insecure if the network is trusted"
    )]
    Exposed { address: SocketAddr },

    #[error("cannot use the {what} {path:?}: {cause}")]
    File { what: &'static str, path: PathBuf, cause: String },

    #[error(transparent)]
    Client(#[from] apportion_client::Error),
}

impl Error {
    pub(crate) fn file(what: &'static str, path: &Path, cause: impl ToString) -> Self {
        Self::File { what, path: path.to_owned(), cause: cause.to_string() }
    }
}
