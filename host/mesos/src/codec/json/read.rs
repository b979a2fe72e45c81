//! From JSON to protobuf, with no tree in between, which could be a hundred times as large as the text.
//! Required fields and bounds are checked afterwards, on the result.

use std::cell::Cell;
use std::fmt;

use apportion_types::{Invalid, printable};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::not_json;
use crate::codec::path::Path;
use crate::codec::wire::Raw;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

pub(super) fn message<'de>(message: MessageDescriptor, json: impl Deserializer<'de>) -> Result<Vec<u8>, Invalid> {
    let (mut out, refusal) = (Vec::new(), Cell::new(None));
    let read =
        Reader { place: Place::Root(&message), path: &Path::Root, out: &mut out, refusal: &refusal }.deserialize(json);
    read.map(|()| out).map_err(|error| refusal.take().unwrap_or_else(|| not_json(error)))
}

/// What a JSON value stands for.
#[derive(Clone, Copy)]
enum Place<'a> {
    Root(&'a MessageDescriptor),
    /// All of a field, which may be a list or a map.
    Field(&'a FieldDescriptor),
    /// One item of a list.
    Item(&'a FieldDescriptor),
}

/// Reads one JSON value, and appends it to `out`.
struct Reader<'a> {
    place: Place<'a>,
    path: &'a Path<'a>,
    out: &'a mut Vec<u8>,
    /// Why reading has stopped, since the parser would add a line and a column to an error that passed through it.
    refusal: &'a Cell<Option<Invalid>>,
}

impl Reader<'_> {
    fn inner<'b>(&'b self, place: Place<'b>, path: &'b Path<'b>, out: &'b mut Vec<u8>) -> Reader<'b> {
        Reader { place, path, out, refusal: self.refusal }
    }

    /// Takes a scalar, or an empty stand-in for an array or object that has no business here.
    fn leaf<E: Error>(self, value: impl Into<Value>) -> Result<(), E> {
        let written = match (self.place, value.into()) {
            (Place::Root(_), value) => Err(mismatch("an object", &value, self.path)),
            (_, Value::Null) => Ok(()),
            (Place::Field(field) | Place::Item(field), value) => scalar(field, &value, self.path, self.out),
        };
        written.map_err(|refusal| {
            self.refusal.set(Some(refusal));
            E::custom("refused")
        })
    }

    fn members<'de, A: MapAccess<'de>>(&self, message: &MessageDescriptor, mut object: A) -> Result<Vec<u8>, A::Error> {
        let mut out = Vec::new();
        while let Some(name) = object.next_key::<String>()? {
            let path = Path::Field(self.path, &name);
            match message.get_field_by_name(&name) {
                Some(field) => object.next_value_seed(self.inner(Place::Field(&field), &path, &mut out))?,
                None => _ = object.next_value::<IgnoredAny>()?,
            }
        }
        Ok(out)
    }

    fn entries<'de, A: MapAccess<'de>>(
        self,
        number: u32,
        entry: &MessageDescriptor,
        mut object: A,
    ) -> Result<(), A::Error> {
        let (key_number, value_field) = (entry.map_entry_key_field().number(), entry.map_entry_value_field());
        while let Some(key) = object.next_key::<String>()? {
            let (path, mut pair) = (Path::Field(self.path, &key), Vec::new());
            object.next_value_seed(self.inner(Place::Item(&value_field), &path, &mut pair))?;
            // A key whose value is `null` is left out.
            if !pair.is_empty() {
                Raw::Bytes(key.as_bytes()).write(key_number, &mut pair);
                Raw::Bytes(&pair).write(number, self.out);
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<(), A::Error> {
        match self.place {
            Place::Root(message) => *self.out = self.members(message, object)?,
            Place::Field(field) | Place::Item(field) => match field.kind() {
                Kind::Message(entry) if field.is_map() => self.entries(field.number(), &entry, object)?,
                Kind::Message(message) => Raw::Bytes(&self.members(&message, object)?).write(field.number(), self.out),
                _ => self.leaf::<A::Error>(Map::new())?,
            },
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let field = match self.place {
            Place::Field(field) if field.is_list() => field,
            _ => return self.leaf(Value::Array(Vec::new())),
        };
        for index in 0.. {
            let path = Path::Index(self.path, index);
            let item = Reader { place: Place::Item(field), path: &path, out: self.out, refusal: self.refusal };
            if items.next_element_seed(item)?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.leaf(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.leaf(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.leaf(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.leaf(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.leaf(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.leaf(value)
    }
}

fn scalar(field: &FieldDescriptor, value: &Value, path: &Path<'_>, out: &mut Vec<u8>) -> Result<(), Invalid> {
    let expected = |what| mismatch(what, value, path);
    let whole = |min: i128, max: i128| match integer(value) {
        // Truncation leaves the two's complement, which is how protobuf writes a negative number.
        Some(number) if (min..=max).contains(&number) => Ok(Raw::Varint(number as u64)),
        Some(_) => Err(path.error(format!("the number is not between {min} and {max}"))),
        None => Err(expected("an integer")),
    };
    let owned;
    let raw = match field.kind() {
        Kind::Message(_) => return Err(expected("an object")),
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
