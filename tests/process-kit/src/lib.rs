//! The real binary, a real etcd and a real registry, as processes on loopback.
//!
//! Tests that run the binary belong to `host/cli`, since cargo builds a binary only for its own crate's tests.

pub mod etcd;
pub mod fixture;
pub mod http;
pub mod images;
pub mod process;
pub mod registry;
