//! Writing a placer.

mod census;
mod groups;
mod lanes;
mod rankings;
mod scores;
mod shelf;
mod zones;

use std::cell::Cell;

use apportion_abi::facts::News;
use apportion_abi::{AgentId, RequestId, wire};
use serde::de::DeserializeOwned;

pub use self::census::{AgentSet, Census, Kind};
pub use self::groups::Vacancy;
pub use self::lanes::{LaneMap, Lanes};
pub use self::rankings::DependsOn;
use self::rankings::Rankings;
pub use self::scores::{Scores, Scoring};
pub use self::shelf::{Shelf, ShelfKey};
pub use self::zones::Zones;
use crate::cluster::{Bits, Taken};
use crate::export::Driver;
use crate::report::Notes;
use crate::{Cause, Changes, Cluster, Job, Setting, Shape, Topics, Waiter, settings};

/// Decides on which agent a task goes, and on which of its GPUs.
///
/// Write a [`filter`](Self::filter) and a [`score`](Self::score), or else [`place`](Self::place).
pub trait Placer: Sized {
    /// Read from the operator's settings.
    type Settings: DeserializeOwned;

    /// Describes the settings to operators.
    const SETTINGS: &'static [Setting] = &[];

    /// What it wants to know besides free resources and requests.
    const EXTRA_TOPICS: Topics = Topics::empty();

    /// What [`filter`](Self::filter) and [`score`](Self::score) look at. Unless that is anything at all, they are
    /// called only for agents that have changed, and [`place`](Self::place) is not called.
    const DEPENDS_ON: DependsOn = DependsOn::Anything;

    /// An error refuses the settings. `seed` is the only source of randomness that there is.
    fn new(settings: Self::Settings, seed: u64) -> Result<Self, String>;

    /// Takes what is worth keeping from the policy that ran until an operator changed the settings. `self` has
    /// just been made from the new ones, and its first call finds everything changed.
    #[allow(unused_variables, reason = "the names are documentation")]
    fn inherit(&mut self, former: Self) {}

    /// [`DEPENDS_ON`](Self::DEPENDS_ON), for a placer that knows it only once it has started. It must not change.
    #[inline]
    fn depends_on(&self) -> DependsOn {
        Self::DEPENDS_ON
    }

    /// Whether the task may go on an agent that it fits.
    #[allow(unused_variables, reason = "the names are documentation")]
    fn filter(&mut self, task: &Placing<'_>, agent: AgentId) -> bool {
        true
    }

    /// How good an agent that passed the filter is for the task. The highest wins, and among equals the first.
    #[allow(unused_variables, reason = "the names are documentation")]
    fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
        0.0
    }

    /// Chooses among the agents that the task [fits](Placing::fits). By default it filters and scores every one.
    fn place(&mut self, task: &Placing<'_>) -> Pick {
        let (mut best, mut has_room) = (None, false);
        for agent in task.candidates() {
            has_room = true;
            if self.filter(task, agent) {
                // NaN, as from dividing zero by zero, is the worst score.
                let score = self.score(task, agent).max(f64::NEG_INFINITY);
                if best.is_none_or(|(highest, _)| score > highest) {
                    best = Some((score, agent));
                }
            }
        }
        match best {
            None if has_room => Pick::filtered_out(),
            best => best.map(|(_, agent)| agent).into(),
        }
    }
}

/// A placer's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pick {
    /// This agent. A GPU share goes on its fullest device that has room.
    Agent(AgentId),
    /// This agent, and the GPUs whose bits are set.
    Devices(AgentId, u64),
    /// The task fits nowhere. Others of its shape may not be tried until resources are freed.
    NoRoom,
    /// It may fit, but is not to be placed now, for a reason that users get to read. The shipped
    /// allocators ask again when something has changed, or at the time given to [`Placing::wake_at`].
    Decline(String),
}

impl Pick {
    fn filtered_out() -> Self {
        Self::Decline("the placer's filter rules out every agent that has room".to_owned())
    }
}

impl From<Option<AgentId>> for Pick {
    fn from(agent: Option<AgentId>) -> Self {
        agent.map_or(Self::NoRoom, Self::Agent)
    }
}

/// One task to place.
pub struct Placing<'a> {
    /// The cluster, with all earlier placements counted in.
    pub cluster: &'a Cluster,
    /// What is different since the last task, its placement included.
    pub changes: &'a Changes,
    /// The request that the task belongs to.
    pub request: RequestId,
    /// The time on the master's clock.
    pub now: i64,
    bounds: Option<&'a wire::Bounds>,
    /// The agents that `bounds` rules out. There may be thousands.
    avoided: &'a Bits,
    /// Set by a placer that has another choose among some agents.
    among: Option<&'a dyn Fn(AgentId) -> bool>,
    placed: &'a [Placed],
    wake_at: &'a Cell<Option<i64>>,
}

/// One of this round's placements.
struct Placed {
    request: RequestId,
    serial: u64,
    agent: AgentId,
    taken: Taken,
}

impl Placing<'_> {
    /// The task's job. It takes [`Topics::JOBS`].
    pub fn job(&self) -> &Job {
        self.cluster[self.request].job()
    }

    /// Where the members of the task's gang that came before it have gone, the latest first. A gang is always asked
    /// about as a whole, and is withdrawn if one member finds no place. Its size is in [`Job::count`].
    pub fn gang_so_far(&self) -> impl Iterator<Item = AgentId> + '_ {
        let is_member = |placed: &(RequestId, _)| self.cluster[self.request].gang && placed.0 == self.request;
        self.placed_so_far().take_while(is_member).map(|(_, agent)| agent)
    }

    /// This round's placements, the latest first. They are among the cluster's tasks only from the next round on.
    pub fn placed_so_far(&self) -> impl Iterator<Item = (RequestId, AgentId)> + '_ {
        self.placed.iter().rev().map(|placed| (placed.request, placed.agent))
    }

    /// Asks for a round by `time` even if nothing changes, as a placer must that declines until then.
    pub fn wake_at(&self, time: i64) {
        self.wake_at.set(Some(self.wake_at.get().map_or(time, |earlier| earlier.min(time))));
    }

    /// Has another placer choose among the agents that are `allowed`. One that keeps an index must be asked about
    /// every task, or it misses changes.
    pub fn among(&self, allowed: impl Fn(AgentId) -> bool, place: impl FnOnce(&Placing<'_>) -> Pick) -> Pick {
        let both = |agent| self.among.is_none_or(|among| among(agent)) && allowed(agent);
        match place(&Placing { among: Some(&both), ..*self }) {
            Pick::NoRoom if self.candidates().next().is_some() => Pick::filtered_out(),
            pick => pick,
        }
    }

    /// What the task needs.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.cluster[self.cluster[self.request].shape]
    }

    /// Whether the task may go on `agent`, as far as room, reservations, constraints and quota go.
    #[inline]
    pub fn fits(&self, agent: AgentId) -> bool {
        self.fits_on(agent, 0)
    }

    /// As [`Placing::fits`], using only the GPUs whose bits are set, or any if none is.
    #[inline]
    pub fn fits_on(&self, agent: AgentId, devices: u64) -> bool {
        let is_within = |bounds: &wire::Bounds, taken: &Taken| {
            bounds.unreserved.iter().all(|bound| taken.lots.plain[bound.resource.into()] <= bound.amount)
        };
        self.cluster.selects(self.shape().selector, agent)
            && !self.avoided.contains(agent)
            && (self.cluster.plan(self.request, agent, devices))
                .is_some_and(|taken| self.bounds.is_none_or(|b| is_within(b, &taken)))
            && self.among.is_none_or(|among| among(agent))
    }

    /// The agents that the task fits. It looks at every agent, so a placer for large clusters keeps an index.
    pub fn candidates(&self) -> impl Iterator<Item = AgentId> + '_ {
        self.cluster.agents().iter().map(|(id, _)| id).filter(|&id| self.fits(id))
    }
}

#[doc(hidden)]
pub struct PlacerDriver<P> {
    policy: P,
    cluster: Cluster,
    changes: Changes,
    notes: Notes,
    placed: Vec<Placed>,
    rankings: Rankings,
}

impl<P: Placer> Driver for PlacerDriver<P> {
    const SETTINGS: &'static [Setting] = P::SETTINGS;
    const TOPICS: Topics = P::EXTRA_TOPICS.union(Topics::FREE).union(Topics::REQUESTS);

    fn new(settings: &str, seed: u64) -> Result<Self, String> {
        Ok(Self {
            policy: P::new(settings::parse(settings)?, seed)?,
            cluster: Cluster::with_topics(Self::TOPICS),
            changes: Changes::default(),
            notes: Notes::default(),
            placed: Vec::new(),
            rankings: Rankings::default(),
        })
    }

    fn update(&mut self, change: &wire::Change) {
        // A new round has begun. The placements that held come back as tasks and offers.
        if !matches!(change, wire::Change::Taken(_)) {
            self.placed
                .drain(..)
                .for_each(|Placed { serial, agent, .. }| self.cluster.count_sibling(serial, agent, -1));
        }
        self.cluster.update(change, &mut self.changes);
    }

    fn learn(&mut self, news: News) {
        self.cluster.learn(news, &mut self.changes);
    }

    fn tune(&mut self, settings: &str, seed: u64) -> Result<(), String> {
        let former = std::mem::replace(&mut self.policy, P::new(settings::parse(settings)?, seed)?);
        self.policy.inherit(former);
        self.rankings = Rankings::default();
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
impl<P: Placer> PlacerDriver<P> {
    #[inline]
    pub fn place(
        &mut self,
        now: i64,
        request: RequestId,
        bounds: Option<&wire::Bounds>,
    ) -> Result<wire::Placement, wire::Refusal> {
        // The id comes from the allocator, whose mistakes are not the placer's.
        let serial = self.cluster.requests().get(request).ok_or(wire::Refusal::Declined)?.serial;
        let (cluster, changes, placed, wake_at) = (&self.cluster, &self.changes, &self.placed, &Cell::new(None));
        let mut avoided = Bits::default();
        let known = bounds.iter().flat_map(|bounds| &bounds.avoid).map(|&id| AgentId(id));
        known.filter(|&id| cluster.agents().get(id).is_some()).for_each(|id| avoided.set(id, true));
        let task = Placing { cluster, changes, request, now, bounds, avoided: &avoided, among: None, placed, wake_at };
        let pick = match self.policy.depends_on() {
            DependsOn::Anything => self.policy.place(&task),
            _ => self.rankings.best(&task, &mut self.policy),
        };
        wake_at.get().into_iter().for_each(|time| self.notes.wake_by(time));
        self.changes.clear();
        let (agent, allowed) = match pick {
            Pick::Agent(agent) => (agent, 0),
            Pick::Devices(agent, devices) => (agent, devices),
            Pick::NoRoom => return Err(wire::Refusal::NoRoom),
            Pick::Decline(why) => {
                self.notes.explain(Waiter::Request(request), Cause::Other(why));
                return Err(wire::Refusal::Declined);
            }
        };
        let taken =
            self.cluster.plan(request, agent, allowed).expect("the placer picked a place that the task does not fit");
        let placement = wire::Placement { agent: agent.0, devices: taken.devices };
        self.cluster.take_task(agent, &taken, 1);
        self.cluster.count_sibling(serial, agent, 1);
        self.changes.agents.insert(agent);
        self.placed.push(Placed { request, serial, agent, taken });
        Ok(placement)
    }

    pub fn withdraw(&mut self, count: u32) {
        for Placed { serial, agent, taken, .. } in self.placed.drain(self.placed.len().saturating_sub(count as usize)..)
        {
            self.cluster.take_task(agent, &taken, -1);
            self.cluster.count_sibling(serial, agent, -1);
            self.changes.agents.insert(agent);
            self.changes.restated = true;
        }
    }
}
