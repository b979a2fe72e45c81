use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::{Error, content_type};
use crate::Message;

/// The largest body that a call may have.
pub const MAX_CALL_BYTES: usize = 16 << 20;

/// Reads a call, checking in Mesos's order the method (405), `Content-Type` (400, 415) and the body
/// (413, 400). `Accept` is left to the caller, because only some calls have a reply.
pub async fn read_call<M: Message>(head: &Parts, body: Body) -> Result<M, Error> {
    if head.method != Method::POST {
        return Err(Error::method_not_allowed("POST"));
    }
    let encoding = content_type(&head.headers)?;
    Ok(encoding.decode(&read_body(body, MAX_CALL_BYTES).await?)?)
}

/// Reads a whole body: 413 as soon as it passes `limit` bytes.
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, Error> {
    match Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit} bytes")))
        }
        Err(error) => Err(Error::bad_request(format!("the body could not be read: {error}"))),
    }
}
