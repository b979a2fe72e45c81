//! Write a policy for Apportion: implement [`Allocator`], [`Placer`] or [`Reclaimer`], and export it
//! with the macro of the same name.
//!
//! Each is handed a [`Cluster`] that is always current, with its own proposals already counted.
//! Amounts are in thousandths, so one CPU is [`UNIT`], and times are in milliseconds.
//!
//! ```
//! use apportion_plugin::testing::TestCluster;
//! use apportion_plugin::{AgentId, NoSettings, Placer, Placing};
//!
//! /// Puts each task where the most CPU is free.
//! struct Roomiest;
//!
//! impl Placer for Roomiest {
//!     type Settings = NoSettings;
//!
//!     fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
//!         Ok(Self)
//!     }
//!
//!     fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
//!         task.cluster.amount_named(task.cluster[agent].free(), "cpus") as f64
//!     }
//! }
//!
//! apportion_plugin::placer!(Roomiest);
//!
//! let mut cluster = TestCluster::default();
//! cluster.agent("small", "cpus:2");
//! cluster.agent("large", "cpus:8");
//! cluster.request("job", "web", "cpus:1");
//! assert_eq!(cluster.run_placer::<Roomiest>("{}").unwrap().placed("job"), ["large"]);
//! ```

#![warn(missing_docs)]

mod allocator;
mod cluster;
mod export;
#[cfg(any(test, all(target_arch = "wasm32", feature = "heap")))]
mod heap;
mod placer;
mod reclaimer;
mod report;
mod settings;
mod slots;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;

pub use allocator::{
    Agenda, Allocator, Backfilling, Backlog, Budget, Candidate, FairTree, Gathering, Guarantees, Hope, NodeId, QueueId,
    Refusal, Round, Step, Turn, Turns, Unfit, Waitlist, Want,
};
pub use apportion_abi::facts::{Ending, Outcome};
pub use apportion_abi::wire::ResourceKind;
pub use apportion_abi::{
    AccountId, AgentId, Amounts, Id, IdSet, OfferId, PlaceholderId, PoolId, RequestId, ResourceId, RoleId, ShapeId,
    TaskId, Topics, UNIT,
};
pub use cluster::{
    Account, Agent, Changes, Cluster, Device, Fate, History, Holding, Job, Load, Lot, Lots, Offer, Placeholder, Pool,
    Request, Resource, Role, Seating, Seats, Shape, Shares, Task,
};
/// Random numbers. Make one with `Rng::with_seed` from the seed that a policy is started with.
pub use fastrand::Rng;
pub use placer::{
    AgentSet, Census, DependsOn, Kind, LaneMap, Lanes, Pick, Placer, Placing, Scores, Scoring, Shelf, ShelfKey,
    Vacancy, Zones,
};
pub use reclaimer::{Forecast, IdleOffers, Pace, Reclaimer, Reclaiming, RoleSums};
pub use report::{Cause, Level, Waiter, log};
pub use settings::{NoSettings, Setting, Span};
pub use slots::Slots;

/// What the export macros and native harnesses are built on. It is not for policies, and may change.
#[doc(hidden)]
pub mod internal {
    pub use apportion_abi::{bindings, facts, moves, wire};

    pub use crate::allocator::{AllocatorDriver, Grants};
    pub use crate::export::{Component, Driver, Imports, Metadata, metadata};
    pub use crate::placer::PlacerDriver;
    pub use crate::reclaimer::ReclaimerDriver;
    pub use crate::report::Notes;
}
