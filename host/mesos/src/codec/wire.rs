//! Protobuf's wire format, one level at a time.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field};

/// One occurrence of a field.
#[derive(Debug, Clone, Copy)]
pub(super) enum Raw<'a> {
    Varint(u64),
    Double(f64),
    Bytes(&'a [u8]),
    /// A wire type that none of Mesos's fields has.
    Other,
}

impl Raw<'_> {
    pub(super) fn write(self, number: u32, out: &mut Vec<u8>) {
        match self {
            Self::Varint(value) => prost::encoding::uint64::encode(number, &value, out),
            Self::Double(value) => prost::encoding::double::encode(number, &value, out),
            Self::Bytes(bytes) => {
                encode_key(number, WireType::LengthDelimited, out);
                encode_varint(bytes.len() as u64, out);
                out.extend_from_slice(bytes);
            }
            Self::Other => {}
        }
    }
}

/// Takes the first occurrence off `bytes`. `None` if it is malformed.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, Raw<'a>)> {
    let (number, wire_type) = decode_key(bytes).ok()?;
    let raw = match wire_type {
        WireType::Varint => Raw::Varint(decode_varint(bytes).ok()?),
        WireType::SixtyFourBit => Raw::Double(f64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
        WireType::LengthDelimited => {
            let len = usize::try_from(decode_varint(bytes).ok()?).ok()?;
            Raw::Bytes(bytes.split_off(..len)?)
        }
        _ => skip_field(wire_type, number, bytes, DecodeContext::default()).ok().map(|()| Raw::Other)?,
    };
    Some((number, raw))
}

/// The fields of one message.
pub(super) struct Fields<'a>(Vec<(u32, Raw<'a>)>);

impl<'a> Fields<'a> {
    /// `None` if the bytes are malformed.
    pub(super) fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            fields.push(next_field(&mut bytes)?);
        }
        Some(Self(fields))
    }

    /// How much memory [`Fields::parse`] would take for these bytes. Finding that out takes none.
    pub(super) fn memory_for(mut bytes: &[u8]) -> usize {
        std::iter::from_fn(|| next_field(&mut bytes)).count() * size_of::<(u32, Raw<'_>)>()
    }

    /// The occurrences of a field, in order.
    pub(super) fn get(&self, number: u32) -> impl Iterator<Item = Raw<'a>> {
        self.0.iter().filter(move |field| field.0 == number).map(|field| field.1)
    }
}
