//! The master as a Kubernetes scheduler.
//!
//! The [`Scheduler`] lives on the driver's thread and does no I/O. It mirrors nodes and pods into the cluster, asks the
//! policies for room, and has the last word on each placement by the rules of [`apportion_kubernetes`]. The [`Link`]
//! has a thread of its own, on which it watches the API server, keeps the Lease and carries out the scheduler's writes.

mod api;
mod objects;
mod scheduler;
mod settings;
mod units;

use apportion_core::Mirrored;

pub use api::{Error, Link};
pub use scheduler::Scheduler;
pub use settings::Settings;

/// What the cluster of a master for Kubernetes must be configured to mirror.
pub const KUBERNETES: Mirrored = Mirrored {
    framework: "kubernetes",
    refusal: "this master schedules a Kubernetes cluster, and has no agents, jobs or frameworks of its own; \
              use kubectl for pods and nodes",
};
