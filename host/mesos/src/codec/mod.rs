//! The two encodings of a message.
//!
//! Protobuf bytes are the hub. JSON is translated to and from them by descriptor, so the generated
//! types need only prost's code, and input in either encoding passes the same checks.

pub mod json;
mod path;
mod screen;
mod wire;

use std::sync::LazyLock;

use apportion_types::Invalid;
use prost_reflect::{DescriptorPool, MessageDescriptor};

/// Any message in [`v1`](crate::v1).
pub trait Message: prost::Name + Default {}

impl<M: prost::Name + Default> Message for M {}

/// How a message is written on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// Mesos's own mapping, described in [`json`].
    Json,
    /// Binary proto2.
    Protobuf,
}

impl Encoding {
    /// Its `Content-Type`.
    pub const fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/x-protobuf",
        }
    }

    /// Writes a message.
    pub fn encode(self, message: &impl Message) -> Vec<u8> {
        match self {
            Self::Json => json::to_vec(message),
            Self::Protobuf => message.encode_to_vec(),
        }
    }

    /// Reads untrusted input. The result has every required field and only known enum values, and an
    /// error names the field. Messages nest at most 32 deep, all lists together hold at most 131,072
    /// items, and the result takes memory in proportion to the input.
    pub fn decode<M: Message>(self, bytes: &[u8]) -> Result<M, Invalid> {
        match self {
            Self::Json => json::from_slice(bytes),
            Self::Protobuf => decode_protobuf(bytes),
        }
    }
}

fn decode_protobuf<M: Message>(bytes: &[u8]) -> Result<M, Invalid> {
    let screened = screen::screen(&descriptor::<M>(), bytes)?;
    M::decode(screened.as_slice()).map_err(|error| Invalid::new(error.to_string()))
}

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let descriptors = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    DescriptorPool::decode(descriptors.as_slice()).expect("the build wrote valid descriptors")
});

fn descriptor<M: Message>() -> MessageDescriptor {
    POOL.get_message_by_name(&M::full_name()).expect("only Mesos's messages are encoded")
}
