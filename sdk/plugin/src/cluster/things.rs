//! The things in a [`Cluster`](super::Cluster).

use std::sync::Arc;

use apportion_abi::wire::ResourceKind;
use apportion_abi::{AccountId, AgentId, Amounts, PoolId, RequestId, ResourceId, RoleId, SelectorId, ShapeId, UNIT};

use super::{History, Holding, Job, Lots, Refusals};

/// A resource name, such as `cpus`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Resource {
    /// Its name.
    pub name: String,
    /// How it can be divided.
    pub kind: ResourceKind,
    /// If this is spare capacity, such as `cpus[revocable]`, the resource that it is a part of.
    pub revocable_of: Option<ResourceId>,
}

/// A part of a resource that is all on the same terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pool {
    /// Its resource.
    pub resource: ResourceId,
    /// The role whose subtree alone may use it, if it is reserved.
    pub reserved_for: Option<RoleId>,
    /// Whether it is a volume or a provider's disk, on which no shape draws.
    pub named: bool,
    /// Whether it is offered whole or not at all.
    pub indivisible: bool,
    /// The capabilities that open demand must have to be offered it.
    pub(crate) needs: u32,
}

impl Pool {
    /// Whether it is neither reserved nor named. A resource has at most one such pool.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.reserved_for.is_none() & !self.named
    }
}

/// A node of the role tree.
#[derive(Debug, Default)]
pub struct Role {
    /// The full path, such as `eng/web`.
    pub name: String,
    /// `None` for a top-level role.
    pub parent: Option<RoleId>,
    /// Its weight among its siblings.
    pub weight: f64,
    /// What the subtree should be able to get.
    pub guarantee: Vec<(ResourceId, i64)>,
    /// What the subtree may consume. A resource that is not listed has no limit.
    pub limit: Vec<(ResourceId, i64)>,
    /// What is offered to the subtree or used by it.
    pub held: Amounts,
    /// The part of `held` that the role's own accounts hold.
    pub own_held: Amounts,
    /// What counts against quota: the subtree's reservations, and the unreserved part of `held`.
    pub consumed: Amounts,
    /// The part of `consumed` that is in offers. It takes the topic for tasks, and a placer is not told.
    pub offered: Amounts,
    /// How many grants the subtree has had.
    pub grants: u64,
    /// How many of those went to the role's own accounts.
    pub own_grants: u64,
    /// What the subtree has used in the past.
    pub history: History,
    pub(crate) reserved_pools: u32,
}

impl Role {
    /// Its guarantee of `resource`, which is 0 if it has none.
    #[inline]
    pub fn guarantee_of(&self, resource: ResourceId) -> i64 {
        self.guarantee.iter().find(|entry| entry.0 == resource).map_or(0, |entry| entry.1)
    }

    /// Its own limit on `resource`, if it has one.
    #[inline]
    pub fn limit_on(&self, resource: ResourceId) -> Option<i64> {
        self.limit.iter().find(|entry| entry.0 == resource).map(|entry| entry.1)
    }
}

/// One GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The pool that it belongs to.
    pub pool: PoolId,
    /// In thousandths, so [`UNIT`] if it is untouched.
    pub free: i64,
}

/// A machine.
#[derive(Debug, Default)]
pub struct Agent {
    pub(crate) free: Lots,
    pub(crate) devices: Vec<Device>,
    pub(crate) refusals: Refusals,
    /// Boxed, so that a walk over agents touches little memory.
    pub(crate) details: Box<AgentDetails>,
}

#[derive(Debug, Default)]
pub(crate) struct AgentDetails {
    pub(crate) hostname: String,
    pub(crate) attributes: Vec<(String, String)>,
    pub(crate) total: Lots,
    pub(crate) is_active: bool,
    pub(crate) holdings: Vec<Holding>,
    /// Its part of the cluster's count.
    pub(crate) untouched_gpus: i64,
}

impl Agent {
    /// What can be granted now.
    #[inline]
    pub fn free(&self) -> &Lots {
        &self.free
    }

    /// All that it has.
    pub fn total(&self) -> &Lots {
        &self.details.total
    }

    /// False while it is away or deactivated. It then has nothing free, and takes no placeholder.
    pub fn is_active(&self) -> bool {
        self.details.is_active
    }

    /// Its GPUs, in order.
    #[inline]
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The most `gpus` that one task could have here: all the untouched devices, or else a share of one.
    #[inline]
    pub fn largest_gpu_task(&self) -> i64 {
        let untouched = self.devices.iter().filter(|device| device.free == UNIT).count() as i64;
        (untouched * UNIT).max(self.devices.iter().map(|device| device.free).max().unwrap_or(0))
    }

    /// Its host name.
    pub fn hostname(&self) -> &str {
        &self.details.hostname
    }

    /// Its attributes' names and values.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.details.attributes.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The first attribute called `name`.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.details.attributes.iter().find(|attribute| attribute.0 == name).map(|attribute| attribute.1.as_str())
    }
}

/// One framework in one role.
#[derive(Debug)]
pub struct Account {
    /// Its role.
    pub role: RoleId,
    /// Its framework's id.
    pub framework: String,
    /// What is offered to it, used by it, or held by its placeholders and operations.
    pub held: Amounts,
    /// How many grants it has had.
    pub grants: u64,
    /// The selector of its open demand, if it has any.
    pub(crate) open: Option<Option<SelectorId>>,
    pub(crate) capabilities: u32,
}

impl Account {
    /// Whether it wants whatever can be had.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }
}

/// What one task needs.
#[derive(Debug)]
pub struct Shape {
    /// Its amounts.
    pub size: Amounts,
    pub(crate) selector: Option<SelectorId>,
}

/// Some tasks of one shape.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request {
    /// Who asks.
    pub account: AccountId,
    /// What each task needs.
    pub shape: ShapeId,
    /// How many tasks are still to be placed. One whose placeholder is full is not.
    pub waiting: u32,
    /// It gets no placeholder before this time, because its last ones timed out.
    pub may_hold_from: i64,
    /// Rises with each arrival, and is never used again.
    pub serial: u64,
    /// When it arrived.
    pub arrived_at: i64,
    /// Orders the requests of one account, highest first.
    pub priority: i32,
    /// How long each task is expected to run, if anybody knows.
    pub estimate: Option<i64>,
    /// Whether all the waiting tasks must be placed at once.
    pub gang: bool,
    /// Agents on which its tasks were declined, and may not go.
    pub avoided: Vec<AgentId>,
    pub(crate) affinity: Option<Box<super::seating::Affinity>>,
    pub(crate) job: Option<Arc<Job>>,
}

impl Request {
    /// How many tasks it is served at a time: one, or all of a gang, or none if none waits.
    #[inline]
    pub fn tasks_at_once(&self) -> u32 {
        if self.gang { self.waiting } else { self.waiting.min(1) }
    }
}

/// An outstanding offer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Offer {
    /// Whose it is.
    pub account: AccountId,
    /// Where it is.
    pub agent: AgentId,
    /// The serial of the request that it answers, or 0.
    pub serial: u64,
    /// When it was made.
    pub made_at: i64,
    /// What is in it.
    pub lots: Lots,
}

/// A task that holds resources.
#[derive(Debug)]
#[non_exhaustive]
pub struct Task {
    /// Whose it is.
    pub account: AccountId,
    /// Where it is.
    pub agent: AgentId,
    /// The serial of the request that it came from, or 0.
    pub serial: u64,
    /// When it was launched.
    pub launched_at: i64,
    /// Its request's priority.
    pub priority: i32,
    /// How long it is expected to run, if anybody knows.
    pub estimate: Option<i64>,
    /// Whether it is on its way out.
    pub fate: Fate,
    /// Bit N is set if it has all or part of its agent's GPU N.
    pub devices: u64,
    /// What it holds.
    pub lots: Lots,
    pub(crate) job: Option<Arc<Job>>,
}

impl Task {
    /// When its estimate runs out, if it has one.
    #[inline]
    pub fn expected_end(&self) -> Option<i64> {
        self.estimate.map(|estimate| self.launched_at.saturating_add(estimate))
    }

    /// Tasks with no estimate come last, and the oldest of those is expected to end first.
    pub(crate) fn end_order(&self) -> (i64, i64) {
        (self.expected_end().unwrap_or(i64::MAX), self.launched_at)
    }
}

/// What is to become of a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It runs until it ends.
    Running,
    /// It is to be preempted after its grace period, but may yet be spared.
    Marked,
    /// It is being killed.
    Dying,
}

/// Room that the host gathers on an agent for one task of a request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Placeholder {
    /// Whose it is.
    pub request: RequestId,
    /// Where it is.
    pub agent: AgentId,
    /// Whether it has all that the task needs.
    pub is_full: bool,
    /// Whether a reclaimer made it, in which case it fills before the others.
    pub preempts: bool,
    /// What it has so far.
    pub lots: Lots,
}
