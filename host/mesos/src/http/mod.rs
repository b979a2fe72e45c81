//! Mesos's HTTP conventions, on axum.

mod call;
mod error;
mod negotiate;
mod reply;
mod route;

pub use call::{MAX_CALL_BYTES, read_body, read_call};
pub use error::Error;
pub use negotiate::{accepted, content_type};
pub use reply::{json_reply, record, reply, stream};
pub use route::{AGENT_PREFIX, MASTER_PREFIX, route};

/// The header that ties a scheduler's calls to its subscription.
pub const STREAM_ID: axum::http::HeaderName = axum::http::HeaderName::from_static("mesos-stream-id");
