//! Times whole rounds of any policy on generated clusters.
//!
//! A timed cycle is all that the daemon does between a change and the finished offers: describing the
//! changes, passing them to the policies, the policies' work, the checks and the commit.

mod command;
mod queue;
mod report;
mod rig;
mod workloads;

pub use command::BenchCommand;
pub use report::Report;
pub use rig::Cycle;
pub use workloads::{Bench, Size, Workload};
