mod agents;
mod http;
mod json;
mod mutation;
mod operations;
mod protobuf;
mod resources;
mod tasks;

use std::fmt::Debug;

use apportion_mesos::{Encoding, Message};
use apportion_types::{Invalid, Resources};
use serde_json::Value;

fn decode<M: Message>(value: Value) -> Result<M, Invalid> {
    Encoding::Json.decode(value.to_string().as_bytes())
}

fn message<M: Message>(value: Value) -> M {
    decode(value).unwrap()
}

fn all(text: &str) -> Resources {
    text.parse().unwrap()
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, Invalid>, start: &str) {
    let error = result.expect_err(start).to_string();
    assert!(error.starts_with(start), "{error:?} does not start with {start:?}");
}
