//! From JSON to protobuf. Required fields and bounds are checked afterwards, on the result.

use apportion_types::{Invalid, printable};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value};

use crate::codec::path::Path;
use crate::codec::wire::Raw;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

pub(super) fn message(message: &MessageDescriptor, value: &Value, path: &Path<'_>) -> Result<Vec<u8>, Invalid> {
    let mut out = Vec::new();
    for (name, value) in object(value, path)? {
        if let Some(descriptor) = message.get_field_by_name(name) {
            field(&descriptor, value, &Path::Field(path, name), &mut out)?;
        }
    }
    Ok(out)
}

fn field(field: &FieldDescriptor, value: &Value, path: &Path<'_>, out: &mut Vec<u8>) -> Result<(), Invalid> {
    match (field.kind(), value) {
        (_, Value::Null) => Ok(()),
        (Kind::Message(entry), _) if field.is_map() => {
            for (key, value) in object(value, path)?.iter().filter(|(_, value)| !value.is_null()) {
                let mut bytes = Vec::new();
                Raw::Bytes(key.as_bytes()).write(entry.map_entry_key_field().number(), &mut bytes);
                element(&entry.map_entry_value_field(), value, &Path::Field(path, key), &mut bytes)?;
                Raw::Bytes(&bytes).write(field.number(), out);
            }
            Ok(())
        }
        (_, Value::Array(items)) if field.is_list() => {
            let mut items = items.iter().enumerate().filter(|(_, item)| !item.is_null());
            items.try_for_each(|(index, item)| element(field, item, &Path::Index(path, index), out))
        }
        _ => element(field, value, path, out),
    }
}

fn element(field: &FieldDescriptor, value: &Value, path: &Path<'_>, out: &mut Vec<u8>) -> Result<(), Invalid> {
    let expected = |what| mismatch(what, value, path);
    let whole = |min: i128, max: i128| match integer(value) {
        // Truncation leaves the two's complement, which is how protobuf writes a negative number.
        Some(number) if (min..=max).contains(&number) => Ok(Raw::Varint(number as u64)),
        Some(_) => Err(path.error(format!("the number is not between {min} and {max}"))),
        None => Err(expected("an integer")),
    };
    let owned;
    let raw = match field.kind() {
        Kind::Message(descriptor) => {
            owned = message(&descriptor, value, path)?;
            Raw::Bytes(&owned)
        }
        Kind::String => Raw::Bytes(value.as_str().ok_or_else(|| expected("a string"))?.as_bytes()),
        Kind::Bytes => {
            owned = value.as_str().and_then(base64).ok_or_else(|| expected("base64"))?;
            Raw::Bytes(&owned)
        }
        Kind::Enum(values) => {
            let name = value.as_str().ok_or_else(|| expected("the name of a value"))?;
            match values.get_value_by_name(name) {
                Some(known) => Raw::Varint(known.number() as u64),
                None if field.cardinality() == Cardinality::Required => return Err(expected("a known value")),
                None => return Ok(()),
            }
        }
        Kind::Bool => Raw::Varint(boolean(value).ok_or_else(|| expected("true or false"))?.into()),
        Kind::Double => Raw::Double(double(value).ok_or_else(|| expected("a number"))?),
        Kind::Int32 => whole(i32::MIN.into(), i32::MAX.into())?,
        Kind::Int64 => whole(i64::MIN.into(), i64::MAX.into())?,
        Kind::Uint32 => whole(0, u32::MAX.into())?,
        Kind::Uint64 => whole(0, u64::MAX.into())?,
        other => return Err(path.error(format!("fields of type {other:?} have no mapping"))),
    };
    raw.write(field.number(), out);
    Ok(())
}

fn object<'a>(value: &'a Value, path: &Path<'_>) -> Result<&'a Map<String, Value>, Invalid> {
    value.as_object().ok_or_else(|| mismatch("an object", value, path))
}

fn boolean(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

fn double(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

fn integer(value: &Value) -> Option<i128> {
    let exact = match value {
        Value::Number(number) => number.as_i128(),
        _ => value.as_str()?.trim().parse().ok(),
    };
    exact.or_else(|| double(value).filter(|number| number.is_finite()).map(|number| number as i128))
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(String::from_iter(text.split_ascii_whitespace())).ok()
}

fn mismatch(expected: &str, found: &Value, path: &Path<'_>) -> Invalid {
    let found = match found {
        Value::Array(_) => "an array".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        _ => printable(&found.to_string(), 60),
    };
    path.error(format!("expected {expected}, not {found}"))
}
