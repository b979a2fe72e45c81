use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};

use super::Error;
use crate::Encoding;

/// In order of preference.
const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Protobuf];
const EITHER: &str = "application/json or application/x-protobuf";

/// The request's encoding: 400 if it states none, and 415 if it is another. A charset is ignored.
pub fn content_type(headers: &HeaderMap) -> Result<Encoding, Error> {
    let value = headers.get(CONTENT_TYPE).ok_or_else(|| Error::bad_request("the Content-Type header is missing"))?;
    let stated = value.to_str().unwrap_or_default();
    let encoding = ENCODINGS.into_iter().find(|encoding| names(stated, encoding.media_type()));
    encoding.ok_or_else(|| Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("Content-Type must be {EITHER}")))
}

/// The reply's encoding, which is JSON whenever `Accept` allows that: 406 if it allows neither.
pub fn accepted(headers: &HeaderMap) -> Result<Encoding, Error> {
    let lists = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let ranges: Vec<_> = lists.flat_map(|list| list.split(',')).filter(|range| !range.trim().is_empty()).collect();
    let is_allowed = |encoding: &Encoding| {
        let by_precedence = [encoding.media_type(), "application/*", "*/*"];
        let deciding = by_precedence.into_iter().find_map(|name| ranges.iter().find(|range| names(range, name)));
        deciding.map_or(ranges.is_empty(), |range| !has_zero_quality(range))
    };
    let encoding = ENCODINGS.into_iter().find(is_allowed);
    encoding.ok_or_else(|| Error::new(StatusCode::NOT_ACCEPTABLE, format!("Accept must allow {EITHER}")))
}

fn names(value: &str, media_type: &str) -> bool {
    value.split(';').next().is_some_and(|name| name.trim().eq_ignore_ascii_case(media_type))
}

fn has_zero_quality(range: &str) -> bool {
    range.split(';').filter_map(|parameter| parameter.trim().strip_prefix("q=")).any(|q| q.parse() == Ok(0.0_f32))
}
