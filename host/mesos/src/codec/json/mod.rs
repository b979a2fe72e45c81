//! Mesos's own JSON mapping, which is not the canonical one of proto3.
//!
//! | | Written as | Also accepted |
//! |---|---|---|
//! | key | the field's name | unknown keys, which are skipped |
//! | integer | a number | a fraction, which is cut off; a number in a string |
//! | double | a number, `"Infinity"`, `"-Infinity"` or `"NaN"` | a number in a string |
//! | bool | `true`, `false` | the same in a string |
//! | bytes | padded base64 | no padding; white space |
//! | enum | its name | an unknown name, which is skipped unless the field is required |
//! | repeated | an array, unless it is empty | one bare element |
//! | unset | its declared default, if it has one and is not a `role` | `null` |

mod ascii;
mod read;
mod write;

use apportion_types::Invalid;
use serde::de::IgnoredAny;
use serde_json::Value;

pub use self::ascii::to_ascii;
use super::{Message, decode_protobuf, descriptor};

/// A message as a value, to be made part of a legacy endpoint's reply.
pub fn to_value<M: Message>(message: &M) -> Value {
    serde_json::to_value(write::Object(&descriptor::<M>(), &message.encode_to_vec())).expect(WELL_FORMED)
}

/// Reads a value as [`Encoding::decode`](crate::Encoding::decode) reads text.
pub fn from_value<M: Message>(value: &Value) -> Result<M, Invalid> {
    decode_protobuf(&read::message(descriptor::<M>(), value)?)
}

/// Whether the text is one JSON array and nothing else.
pub fn is_array(text: &str) -> bool {
    serde_json::from_str::<Vec<IgnoredAny>>(text).is_ok()
}

pub(super) fn to_vec<M: Message>(message: &M) -> Vec<u8> {
    ascii::serialize(&write::Object(&descriptor::<M>(), &message.encode_to_vec())).expect(WELL_FORMED)
}

pub(super) fn from_slice<M: Message>(text: &[u8]) -> Result<M, Invalid> {
    // Text that is no JSON at all is called that, whatever else is wrong before the place where it breaks off.
    serde_json::from_slice::<IgnoredAny>(text).map_err(not_json)?;
    decode_protobuf(&read::message(descriptor::<M>(), &mut serde_json::Deserializer::from_slice(text))?)
}

pub(crate) fn parse(text: &[u8]) -> Result<Value, Invalid> {
    serde_json::from_slice(text).map_err(not_json)
}

fn not_json(error: impl std::fmt::Display) -> Invalid {
    Invalid::new(format!("this is not JSON: {error}"))
}

const WELL_FORMED: &str = "prost writes well-formed protobuf";
