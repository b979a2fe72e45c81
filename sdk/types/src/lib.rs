//! Resources, roles and attributes as people write them, with exact arithmetic.
//!
//! They parse from and print as Mesos's text syntax, with additions for what that cannot say.
//!
//! ```
//! use apportion_types::Resources;
//!
//! let agent: Resources = "cpus:0.3;mem(web):512;ports:[80-81]".parse()?;
//! let left = agent.checked_sub(&"cpus:0.1;ports:[80-80]".parse()?).unwrap();
//! assert_eq!(left.to_string(), "cpus:0.2;mem(web):512;ports:[81-81]");
//! # Ok::<(), apportion_types::Invalid>(())
//! ```

#![warn(missing_docs)]

/// Reads and writes a type as its text form.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

mod array;
mod attribute;
mod command;
mod duration;
mod file;
mod name;
mod operation;
mod quantities;
mod quantity;
mod ranges;
mod resources;
mod role;
mod task;
mod terms;
mod text;

pub use array::Array;
pub use attribute::{Attributes, Constraint};
pub use command::{Command, HealthCheck, InputFile, Probe, TerminalSize, check_image};
pub use name::{check_id, check_label};
pub use operation::{Conversion, Operation, OperationState};
pub use quantities::Quantities;
pub use quantity::Quantity;
pub use ranges::Ranges;
pub use resources::{Resource, Resources, Value};
pub use role::Role;
pub use task::{JobState, TaskReason, TaskState};
pub use terms::{DiskKind, DiskSource, Reservation, Terms, Volume};

// What the crates of the host share. It is no part of the SDK, and may change.
#[doc(hidden)]
pub use crate::{
    duration::{deserialize_duration, parse_duration},
    file::{read_text, read_text_file},
    name::{EXECUTOR_PREFIX, is_policy_file, printable},
};

/// The resource that is counted in devices, each of which can be shared in thousandths.
pub const GPUS: &str = "gpus";

/// The resource that network ports are taken from.
pub const PORTS: &str = "ports";

/// The resource that volumes and disks are made of.
pub const DISK: &str = "disk";

/// A value that was refused. The message names the place and the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    /// An error with this cause.
    pub fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }

    /// Says where the error was found.
    #[must_use]
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}
