//! Writing an allocator.

mod agenda;
mod backfilling;
mod backlog;
mod budget;
mod gathering;
mod guarantees;
mod open;
mod promise;
mod prospect;
mod shaped;
mod tree;
mod turns;
mod waitlist;

use apportion_abi::facts::News;
use apportion_abi::wire::{self, Rows};
use apportion_abi::{AgentId, RequestId, headers};
use serde::de::DeserializeOwned;

pub use self::agenda::Agenda;
pub use self::backfilling::{Backfilling, Step};
pub use self::backlog::{Backlog, Hope, QueueId, Turn, Want};
pub use self::budget::Budget;
pub use self::gathering::Gathering;
pub use self::guarantees::Guarantees;
pub use self::open::{Candidate, Unfit};
pub use self::shaped::Refusal;
use self::shaped::SlowGangs;
pub use self::tree::{FairTree, NodeId};
pub use self::turns::Turns;
pub use self::waitlist::Waitlist;
use crate::export::Driver;
use crate::report::Notes;
use crate::{Cause, Changes, Cluster, Setting, Topics, Waiter, settings};

/// Decides who is served next, and how much.
pub trait Allocator: Sized {
    /// Read from the operator's settings.
    type Settings: DeserializeOwned;

    /// Describes the settings to operators.
    const SETTINGS: &'static [Setting] = &[];

    /// What it wants to know besides free resources, requests, usage and filters.
    const EXTRA_TOPICS: Topics = Topics::empty();

    /// An error refuses the settings. `seed` is the only source of randomness that there is.
    fn new(settings: Self::Settings, seed: u64) -> Result<Self, String>;

    /// Takes what is worth keeping from the policy that ran until an operator changed the settings. `self` has
    /// just been made from the new ones, and its first call finds everything changed.
    #[allow(unused_variables, reason = "the names are documentation")]
    fn inherit(&mut self, former: Self) {}

    /// Runs one round, calling [`Round::serve`] for shaped demand and [`Round::offer`] for open demand.
    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes);
}

/// The host's `grants` interface.
#[doc(hidden)]
pub trait Grants {
    fn offer(&mut self, offers: &Rows);

    fn place(&mut self, request: RequestId, bounds: Option<wire::Bounds>) -> Result<wire::Placement, wire::Refusal>;

    fn withdraw(&mut self, count: u32);

    fn hold(&mut self, request: RequestId, agent: AgentId);

    fn release(&mut self, request: RequestId);
}

/// One round of an [`Allocator`]. It dereferences to the [`Cluster`], in which each grant counts at once.
pub struct Round<'a> {
    cluster: &'a mut Cluster,
    host: &'a mut dyn Grants,
    notes: &'a mut Notes,
    /// Offers cross to the host in batches.
    unsent: &'a mut Rows,
    slow_gangs: &'a mut SlowGangs,
    now: i64,
}

impl Round<'_> {
    /// The time on the master's clock.
    pub fn now(&self) -> i64 {
        self.now
    }

    /// Records why somebody is not served, in place of any earlier reason.
    pub fn explain(&mut self, about: Waiter, cause: Cause) {
        self.notes.explain(about, cause);
    }

    /// Makes this round's reason for a request stand for all those of its account and shape.
    pub fn explain_line(&mut self, request: RequestId) {
        let line = Waiter::Line(self[request].account, self[request].shape);
        self.notes.widen(Waiter::Request(request), line);
    }

    /// Asks for a round by `time` even if nothing changes. It holds until the next round.
    pub fn wake_at(&mut self, time: i64) {
        self.notes.wake_by(time);
    }

    #[inline]
    fn send_offers(&mut self) {
        if !self.unsent.cells.is_empty() {
            self.host.offer(self.unsent);
            self.unsent.cells.clear();
        }
    }
}

impl std::ops::Deref for Round<'_> {
    type Target = Cluster;

    #[inline]
    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

#[doc(hidden)]
pub struct AllocatorDriver<A> {
    policy: A,
    cluster: Cluster,
    changes: Changes,
    notes: Notes,
    unsent: Rows,
    slow_gangs: SlowGangs,
}

impl<A: Allocator> Driver for AllocatorDriver<A> {
    const SETTINGS: &'static [Setting] = A::SETTINGS;
    const TOPICS: Topics = A::EXTRA_TOPICS
        .union(Topics::FREE)
        .union(Topics::REQUESTS)
        .union(Topics::WAITING)
        .union(Topics::USAGE)
        .union(Topics::FILTERS)
        .union(Topics::MINIMUMS)
        .union(Topics::AFFINITY);

    fn new(settings: &str, seed: u64) -> Result<Self, String> {
        Ok(Self {
            policy: A::new(settings::parse(settings)?, seed)?,
            cluster: Cluster::for_allocator(Self::TOPICS),
            changes: Changes::default(),
            notes: Notes::default(),
            unsent: Rows::of::<headers::Grant>(),
            slow_gangs: SlowGangs::default(),
        })
    }

    fn update(&mut self, change: &wire::Change) {
        self.cluster.update(change, &mut self.changes);
    }

    fn learn(&mut self, news: News) {
        self.cluster.learn(news, &mut self.changes);
    }

    fn tune(&mut self, settings: &str, seed: u64) -> Result<(), String> {
        let former = std::mem::replace(&mut self.policy, A::new(settings::parse(settings)?, seed)?);
        self.policy.inherit(former);
        self.changes.start_over(&self.cluster);
        Ok(())
    }

    fn reconsider(&mut self) {
        self.changes.add_everything(&self.cluster);
    }

    fn notes(&mut self) -> &mut Notes {
        &mut self.notes
    }
}

#[doc(hidden)]
impl<A: Allocator> AllocatorDriver<A> {
    pub fn allocate(&mut self, now: i64, host: &mut dyn Grants) {
        self.changes.begin_round(&self.cluster);
        self.slow_gangs.retain(|_, retry_at| *retry_at > now);
        let Self { cluster, notes, unsent, slow_gangs, .. } = self;
        let mut round = Round { cluster, host, notes, unsent, slow_gangs, now };
        self.policy.allocate(&mut round, &self.changes);
        round.send_offers();
        self.changes.clear();
    }
}
