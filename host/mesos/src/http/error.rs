use std::fmt;

use apportion_types::Invalid;
use axum::http::header::ALLOW;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

/// A refusal, which is sent as plain text. An [`Invalid`] converts to one with status 400.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// The reply's status.
    pub status: StatusCode,
    /// The reply's body.
    pub message: String,
    allow: Option<&'static str>,
}

impl Error {
    /// A refusal with any status.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), allow: None }
    }

    /// Status 400.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Status 405, with the methods for its `Allow` header.
    pub fn method_not_allowed(allow: &'static str) -> Self {
        Self { allow: Some(allow), ..Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("the method must be {allow}")) }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::bad_request(invalid.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.status, self.message)
    }
}

impl std::error::Error for Error {}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let allow = self.allow.map(|methods| [(ALLOW, HeaderValue::from_static(methods))]);
        (self.status, allow, self.message).into_response()
    }
}
