//! From protobuf to JSON, with no tree in between.

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor, Value};
use serde::ser::{Error, Serialize, SerializeMap, Serializer};

use crate::codec::wire::{Fields, Raw};

/// Their default would contradict the fields that have replaced them.
const SILENT_DEFAULTS: [&str; 2] = ["mesos.v1.FrameworkInfo.role", "mesos.v1.Resource.role"];

/// A message that prost has encoded.
pub(super) struct Object<'a>(pub(super) &'a MessageDescriptor, pub(super) &'a [u8]);

/// All occurrences of a field, or its default if there are none.
struct Field<'a>(&'a FieldDescriptor, &'a Fields<'a>);

struct Element<'a>(&'a Kind, Raw<'a>);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = parse(Raw::Bytes(self.1))?;
        let mut object = serializer.serialize_map(None)?;
        for field in self.0.fields() {
            if fields.get(field.number()).next().is_some() || is_written_when_unset(&field) {
                object.serialize_entry(field.name(), &Field(&field, &fields))?;
            }
        }
        object.end()
    }
}

fn is_written_when_unset(field: &FieldDescriptor) -> bool {
    let has_default = field.field_descriptor_proto().default_value.is_some();
    // A required field is absent only from a map's value that is all defaults, since prost omits that.
    (has_default && !SILENT_DEFAULTS.contains(&field.full_name())) || field.cardinality() == Cardinality::Required
}

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(field, fields) = self;
        let (kind, mut found) = (field.kind(), fields.get(field.number()));
        match &kind {
            Kind::Message(entry) if entry.is_map_entry() => {
                let (key, value) = (entry.map_entry_key_field(), entry.map_entry_value_field());
                let mut map = serializer.serialize_map(None)?;
                for raw in found {
                    let pair = parse(raw)?;
                    map.serialize_entry(&Field(&key, &pair), &Field(&value, &pair))?;
                }
                map.end()
            }
            _ if field.is_list() => serializer.collect_seq(found.map(|raw| Element(&kind, raw))),
            _ => match found.next() {
                Some(raw) => Element(&kind, raw).serialize(serializer),
                None => Element(&kind, as_raw(&field.default_value())).serialize(serializer),
            },
        }
    }
}

impl Serialize for Element<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.1) {
            (Kind::Message(message), Raw::Bytes(bytes)) => Object(message, bytes).serialize(serializer),
            (Kind::String, Raw::Bytes(text)) => serializer.serialize_str(str::from_utf8(text).map_err(Error::custom)?),
            (_, Raw::Bytes(bytes)) => serializer.collect_str(&Base64Display::new(bytes, &STANDARD)),
            (Kind::Enum(values), Raw::Varint(number)) => {
                values.get_value(number as i32).as_ref().map(|value| value.name()).serialize(serializer)
            }
            (Kind::Bool, Raw::Varint(number)) => serializer.serialize_bool(number != 0),
            (Kind::Int32 | Kind::Int64, Raw::Varint(number)) => serializer.serialize_i64(number as i64),
            (_, Raw::Varint(number)) => serializer.serialize_u64(number),
            (_, Raw::Double(f64::INFINITY)) => serializer.serialize_str("Infinity"),
            (_, Raw::Double(f64::NEG_INFINITY)) => serializer.serialize_str("-Infinity"),
            (_, Raw::Double(number)) if number.is_nan() => serializer.serialize_str("NaN"),
            (_, Raw::Double(number)) => serializer.serialize_f64(number),
            (_, Raw::Other) => serializer.serialize_none(),
        }
    }
}

fn parse<E: Error>(raw: Raw<'_>) -> Result<Fields<'_>, E> {
    let fields = if let Raw::Bytes(bytes) = raw { Fields::parse(bytes) } else { None };
    fields.ok_or_else(|| E::custom("malformed protobuf"))
}

fn as_raw(default: &Value) -> Raw<'_> {
    match *default {
        Value::Bool(flag) => Raw::Varint(flag.into()),
        Value::I32(number) | Value::EnumNumber(number) => Raw::Varint(number as u64),
        Value::I64(number) => Raw::Varint(number as u64),
        Value::U32(number) => Raw::Varint(number.into()),
        Value::U64(number) => Raw::Varint(number),
        Value::F64(number) => Raw::Double(number),
        Value::String(ref text) => Raw::Bytes(text.as_bytes()),
        _ => Raw::Bytes(&[]),
    }
}
