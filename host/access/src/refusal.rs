//! Turning a request away, in the protocol that it came in.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use apportion_types::printable;
use axum::http::header::{CONNECTION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use tonic::{Code, Status};
use tracing::{debug, warn};

use crate::Denied;

const WARNING_INTERVAL: Duration = Duration::from_secs(1);
const MAX_LOGGED_PATH_CHARS: usize = 100;

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("there are {0} connections already, which is the most allowed; try again, or raise --max-connections")]
    Crowded(usize),
    #[error("this port takes only TLS; put https:// before the address, or give --tls-ca")]
    PlainText,
    #[error(
        "this port is on loopback, and the request is addressed to another host; use localhost, or add the name with --allow-host"
    )]
    ForeignHost,
    #[error("requests from other sites' pages are refused")]
    CrossSite,
    #[error(
        "credentials are required: a token, from --token-file or APPORTION_TOKEN_FILE, or HTTP Basic with the principal's name and token"
    )]
    NoCredentials,
    #[error("the credentials are not valid")]
    WrongCredentials,
    #[error(
        "the daemon at this address has had no permission to read its principals file, and lets in only agents until it can; its log names the file"
    )]
    PrincipalsWithheld,
    #[error("this takes the token that was issued for it, as `Authorization: Bearer`")]
    NoIssuedToken,
    #[error(
        "cannot tell which Unix user this connection belongs to: {0}; connect from this machine, or start the daemon with --principals or --insecure"
    )]
    UnknownUser(String),
    #[error(transparent)]
    Denied(#[from] Denied),
}

impl Refusal {
    pub(crate) fn answer(&self, head: &Parts) -> Response {
        let (status, code) = match self {
            Self::Crowded(_) => (StatusCode::SERVICE_UNAVAILABLE, Code::ResourceExhausted),
            Self::PrincipalsWithheld => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
            Self::PlainText => (StatusCode::BAD_REQUEST, Code::FailedPrecondition),
            Self::ForeignHost | Self::CrossSite | Self::UnknownUser(_) | Self::Denied(_) => {
                (StatusCode::FORBIDDEN, Code::PermissionDenied)
            }
            Self::NoCredentials | Self::WrongCredentials | Self::NoIssuedToken => {
                (StatusCode::UNAUTHORIZED, Code::Unauthenticated)
            }
        };
        if is_grpc(head) {
            return Status::new(code, self.to_string()).into_http();
        }
        let header = match self {
            Self::NoIssuedToken => Some((WWW_AUTHENTICATE, r#"Bearer realm="apportion""#)),
            Self::NoCredentials | Self::WrongCredentials => Some((WWW_AUTHENTICATE, r#"Basic realm="apportion""#)),
            Self::Crowded(_) if head.version < Version::HTTP_2 => Some((CONNECTION, "close")),
            _ => None,
        };
        (status, header.map(|(name, value)| [(name, HeaderValue::from_static(value))]), self.to_string())
            .into_response()
    }
}

/// Whether a request expects its answer in gRPC.
pub fn is_grpc(head: &Parts) -> bool {
    head.headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Tells of refusals, without letting strangers fill the log.
#[derive(Default)]
pub(crate) struct RefusalLog(Mutex<Option<(Instant, u64)>>);

impl RefusalLog {
    pub(crate) fn note(&self, peer: SocketAddr, path: &str, cause: &dyn Display) {
        let (path, cause) = (printable(path, MAX_LOGGED_PATH_CHARS), cause.to_string());
        let mut last = self.0.lock();
        match &mut *last {
            Some((at, unlogged)) if at.elapsed() < WARNING_INTERVAL => {
                *unlogged += 1;
                debug!(%peer, path, cause, "access refused");
            }
            _ => {
                let since_last = last.replace((Instant::now(), 0)).map_or(0, |(_, unlogged)| unlogged);
                warn!(%peer, path, cause, since_last, "access refused");
            }
        }
    }
}
