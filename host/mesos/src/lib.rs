//! The wire layer of the Mesos v1 HTTP APIs. It knows nothing of the cluster.
//!
//! ```
//! use apportion_mesos::v1::scheduler::{Call, call};
//! use apportion_mesos::{Encoding, json};
//!
//! let call: Call = Encoding::Json.decode(br#"{"type": "TEARDOWN", "framework_id": {"value": "f"}}"#)?;
//! assert_eq!(call.r#type(), call::Type::Teardown);
//! assert_eq!(json::to_value(&call)["framework_id"]["value"], "f");
//! # Ok::<(), apportion_types::Invalid>(())
//! ```

#![warn(missing_docs)]

mod codec;
pub mod convert;
pub mod http;
pub mod internal;
pub mod legacy;
pub mod secrets;
pub mod v1;

pub use codec::{Encoding, Message, json};

/// The release of Mesos whose APIs these are. Clients choose what to ask by it.
pub const MESOS_VERSION: &str = "1.11.0";
