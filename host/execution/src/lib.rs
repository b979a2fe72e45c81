//! Runs one workload to its end. It knows no protocol and no journal.
//!
//! A caller describes a [`Workload`], has an [`Isolation`] start it or find it again, and follows the [`Event`]s of its
//! [`Execution`], which is the one loop that sees to kills and checks. [`Limits`] on time and resources are the
//! isolation's to enforce.
//!
//! [`Supervisors`] is the isolation, with cgroups or without. It starts the current executable again to fork each workload's
//! supervisor, so a program that uses it must call [`supervise_if_asked`] before it does anything else.

mod cgroup;
mod checks;
pub mod container;
mod execution;
mod fetch;
mod isolation;
mod kill;
mod limits;
pub mod os;
mod spec;
mod supervisor;

pub use cgroup::{Cgroups, Delegated, Rules};
pub use checks::{Answer, Check, Finding, HealthCheck, Probe};
pub use execution::{Event, Execution, Outcome, Workload};
pub use fetch::Download;
pub use isolation::{Ending, Gauge, Instance, Isolation, Measured, Recovery, Transition, Usage};
pub use kill::{Cause, KillOrder, KillOrders, KillSwitch};
pub use limits::{Allowance, Claim, Limits, Share, TimeLimit};
pub use spec::{Input, ProcessSpec, Program, STDERR, STDOUT, Terminal, Variables};
pub use supervisor::{StateDir, Supervisors, stdin, supervise_if_asked};
