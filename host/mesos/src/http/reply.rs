use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use tokio_stream::{Stream, StreamExt};

use crate::{Encoding, Message, json};

/// Status 200 with one unframed message.
pub fn reply(encoding: Encoding, message: &impl Message) -> Response {
    ok(encoding, encoding.encode(message).into())
}

/// Status 200 with a legacy endpoint's JSON.
pub fn json_reply(value: &serde_json::Value) -> Response {
    ok(Encoding::Json, json::to_ascii(value).into())
}

/// One RecordIO record: the payload's size, a line feed and the payload.
pub fn record(encoding: Encoding, message: &impl Message) -> Bytes {
    let payload = encoding.encode(message);
    [format!("{}\n", payload.len()).as_bytes(), &payload].concat().into()
}

/// Status 200 with a body that lasts as long as `records`, which is dropped when the client goes.
///
/// Each item is one [`record`] and becomes one chunk, which real clients depend on. Items come encoded
/// so that a sender can bound its queue in bytes, and encode once for many subscribers.
pub fn stream(encoding: Encoding, records: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    ok(encoding, Body::from_stream(records.map(Ok::<_, Infallible>)))
}

fn ok(encoding: Encoding, body: Body) -> Response {
    ([(CONTENT_TYPE, encoding.media_type())], body).into_response()
}
