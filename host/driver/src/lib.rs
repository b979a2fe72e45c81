//! Runs an [`apportion_core::Cluster`] for one term of a master: its thread, its clock, its saving, its rounds and
//! its agents' sessions. It knows no protocol. Those are the business of each [`FrontEnd`].
//!
//! One thread owns the [`Driver`], and takes work from [`Handle`]s through a bounded queue. Another runs the
//! policies, so that a slow plugin holds up nothing but the next round. Front ends check requests and encode
//! events on the caller's runtime.
//!
//! Users' text is logged as string fields, never with `%`, so that either log format escapes it.

mod clock;
mod driver;
mod dry_run;
mod error;
mod executors;
mod gate;
mod gauges;
mod journal;
mod metrics;
pub mod outbox;
mod peers;
pub mod policy;
mod policy_change;
pub mod testing;
mod throttle;

pub use clock::Clock;
pub use driver::{
    Accepted, AgentCall, AgentEvent, Driver, Event, FrontEnd, Handle, ImageDigest, JobEvent, Killed, MAX_CAUSE_CHARS,
    Maintenance, QuotaChange, QuotaOutcome, Reclaimed, Started, Status, TaskList, check_roles, denied, records_under,
    settle_user,
};
pub use dry_run::DryRuns;
pub use error::Unavailable::Stopped;
pub use error::{Error, RequestError, Unavailable};
pub use executors::{ExecutorMessage, wait_status};
pub use gauges::scrape;
pub use metrics::Metrics;
pub use peers::{Connection, Peers};
pub use throttle::ThrottledReader;
