//! Turning away frameworks that use the `libmesos` driver, whose protocol the master does not speak.
//!
//! The driver posts each libprocess message to `/master/MESSAGE`, ignores the answer and tries again for ever. So
//! it is the master's log that tells the operator.

use std::sync::Arc;
use std::time::{Duration, Instant};

use apportion_mesos::http::Error;
use apportion_types::printable;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use tracing::warn;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const MAX_LOGGED_CHARS: usize = 100;

const REFUSAL: &str = "a client that uses the libmesos driver (libprocess messages, the v0 API) cannot connect, \
                       because this master serves only the Mesos v1 HTTP API, at /api/v1/scheduler";

/// Whether a request for this path is a libprocess message, such as `mesos.internal.RegisterFrameworkMessage`.
pub fn is_message(path: &str) -> bool {
    path.starts_with("/master/mesos.")
}

/// Answers libprocess messages, and warns of them now and then.
#[derive(Clone, Default)]
pub struct Refuser {
    last_warning: Arc<Mutex<Option<Instant>>>,
}

impl Refuser {
    pub fn refuse(&self, path: &str, headers: &HeaderMap) -> Response {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            *last = Some(Instant::now());
            let sender = headers.get("libprocess-from").and_then(|value| value.to_str().ok()).unwrap_or_default();
            let [from, path] = [sender, path].map(|text| printable(text, MAX_LOGGED_CHARS));
            warn!(from, path, "{REFUSAL}");
        }
        Error::new(StatusCode::NOT_IMPLEMENTED, REFUSAL).into_response()
    }
}
