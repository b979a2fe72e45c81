//! The rules of proto2 that prost leaves out, and bounds on what input can cost.

use std::collections::HashMap;
use std::sync::LazyLock;

use apportion_types::Invalid;
use prost::encoding::decode_varint;
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};

use super::POOL;
use super::path::Path;
use super::wire::{Fields, Raw};

const MAX_DEPTH: usize = 32;

const MAX_LISTED_ITEMS: usize = 1 << 17;

/// A message of two bytes can take kilobytes once decoded, so a bound on the input's size is not enough. Beside their
/// text and data, an input's messages may take this much, and so much more for each byte of it, up to a maximum.
const BASE_ALLOWANCE: usize = 4 << 20;
const ALLOWANCE_PER_BYTE: usize = 64;
const MAX_ALLOWANCE: usize = 64 << 20;

/// About how large each message's struct is, by its full name.
static STRUCT_BYTES: LazyLock<HashMap<String, usize>> =
    LazyLock::new(|| POOL.all_messages().map(|it| (it.full_name().to_owned(), struct_bytes(&it))).collect());

fn struct_bytes(message: &MessageDescriptor) -> usize {
    let field_bytes = |field: FieldDescriptor| match field.kind() {
        _ if field.cardinality() == Cardinality::Repeated => size_of::<Vec<u8>>(),
        // One that holds its own kind has it in a box.
        Kind::Message(part) if part != *message => struct_bytes(&part),
        Kind::String | Kind::Bytes => size_of::<Vec<u8>>(),
        _ => size_of::<u64>(),
    };
    message.fields().map(field_bytes).sum()
}

/// Checks a message, and rewrites it without unknown fields and unknown enum values.
pub(super) fn screen(message: &MessageDescriptor, bytes: &[u8]) -> Result<Vec<u8>, Invalid> {
    let allowance = MAX_ALLOWANCE.min(BASE_ALLOWANCE + ALLOWANCE_PER_BYTE * bytes.len());
    Screen { depth: 0, listed_items: 0, memory: 0, allowance }.message(message, bytes, &Path::Root)
}

struct Screen {
    depth: usize,
    listed_items: usize,
    /// What reading the input takes, as far as it has been screened.
    memory: usize,
    allowance: usize,
}

impl Screen {
    fn charge(&mut self, bytes: usize, path: &Path<'_>) -> Result<(), Invalid> {
        self.memory += bytes;
        if self.memory > self.allowance {
            let most = self.allowance >> 20;
            return Err(path.error(format!("the message has so many parts that it would take more than {most} MiB")));
        }
        Ok(())
    }

    fn count_item(&mut self, path: &Path<'_>) -> Result<(), Invalid> {
        self.listed_items += 1;
        if self.listed_items > MAX_LISTED_ITEMS {
            return Err(path.error(format!("the lists hold more than {MAX_LISTED_ITEMS} items in all")));
        }
        Ok(())
    }

    fn message(&mut self, message: &MessageDescriptor, bytes: &[u8], path: &Path<'_>) -> Result<Vec<u8>, Invalid> {
        if self.depth == MAX_DEPTH {
            return Err(path.error(format!("messages are nested more than {MAX_DEPTH} deep")));
        }
        self.charge(Fields::memory_for(bytes), path)?;
        let fields = Fields::parse(bytes).ok_or_else(|| path.error("this is not well-formed protobuf"))?;
        let mut out = Vec::with_capacity(bytes.len());
        self.depth += 1;
        for field in message.fields() {
            let (path, before) = (Path::Field(path, field.name()), out.len());
            self.field(&field, &fields, &path, &mut out)?;
            if out.len() == before && field.cardinality() == Cardinality::Required {
                let is_there = fields.get(field.number()).next().is_some();
                return Err(path.error(if is_there { "the value is unknown" } else { "this field is required" }));
            }
        }
        self.depth -= 1;
        Ok(out)
    }

    fn field(
        &mut self,
        field: &FieldDescriptor,
        fields: &Fields<'_>,
        path: &Path<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Invalid> {
        let (number, is_repeated) = (field.number(), field.cardinality() == Cardinality::Repeated);
        let Kind::Message(message) = field.kind() else {
            return fields.get(number).try_for_each(|raw| self.scalar(field, raw, path, out));
        };
        let parts = fields.get(number).map(|raw| match raw {
            Raw::Bytes(bytes) => Ok(bytes),
            _ => Err(wrong_wire_type(path)),
        });
        if is_repeated {
            for (index, bytes) in parts.enumerate() {
                self.count_item(path)?;
                self.charge(STRUCT_BYTES[message.full_name()], path)?;
                Raw::Bytes(&self.message(&message, bytes?, &Path::Index(path, index))?).write(number, out);
            }
        } else {
            // A message may come in parts, which only together need to be complete.
            let parts: Vec<_> = parts.collect::<Result<_, _>>()?;
            let screened = match parts[..] {
                [] => return Ok(()),
                [whole] => self.message(&message, whole, path)?,
                _ => self.message(&message, &parts.concat(), path)?,
            };
            Raw::Bytes(&screened).write(number, out);
        }
        Ok(())
    }

    fn scalar(
        &mut self,
        field: &FieldDescriptor,
        raw: Raw<'_>,
        path: &Path<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Invalid> {
        if field.is_list() {
            self.count_item(path)?;
        }
        match (field.kind(), raw) {
            (Kind::String, Raw::Bytes(text)) if str::from_utf8(text).is_err() => {
                return Err(path.error("the text is not UTF-8"));
            }
            (Kind::String | Kind::Bytes, Raw::Bytes(_)) | (Kind::Double, Raw::Double(_)) => {
                raw.write(field.number(), out)
            }
            (Kind::String | Kind::Bytes | Kind::Double, _) => return Err(wrong_wire_type(path)),
            (Kind::Enum(values), Raw::Varint(value)) if values.get_value(value as i32).is_none() => {}
            (_, Raw::Varint(_)) => raw.write(field.number(), out),
            // A reader must take a packed list even where the field is not declared so.
            (_, Raw::Bytes(mut packed)) if field.is_list() => {
                while !packed.is_empty() {
                    let value = decode_varint(&mut packed).map_err(|_| path.error("the packed list is malformed"))?;
                    self.scalar(field, Raw::Varint(value), path, out)?;
                }
            }
            _ => return Err(wrong_wire_type(path)),
        }
        Ok(())
    }
}

fn wrong_wire_type(path: &Path<'_>) -> Invalid {
    path.error("the value has the wrong wire type")
}
