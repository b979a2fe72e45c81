//! Apportion's gRPC API: the generated messages, clients and servers.
//!
//! Messages and enums gain fields and cases as the API does. Build them with `..Default::default()`, and give
//! each `match` a wildcard arm.

// For the host and `apportion-client`. It is no part of the SDK, and may change.
#[doc(hidden)]
pub mod convert;

/// The package `apportion.v1`.
#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("apportion.v1");
}

/// The encoded descriptors of [`v1`], for server reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("descriptors");
