//! Writing a reclaimer.

mod forecast;
mod idle;
mod pace;
mod quota;

use apportion_abi::facts::News;
use apportion_abi::moves::Relocation;
use apportion_abi::reclaiming::{Action, Preemption, Rescind};
use apportion_abi::{AgentId, OfferId, RequestId, TaskId, wire};
use serde::de::DeserializeOwned;

pub use self::forecast::{Forecast, RoleSums};
pub use self::idle::IdleOffers;
pub use self::pace::Pace;
use crate::export::Driver;
use crate::report::Notes;
use crate::{Cause, Changes, Cluster, Setting, Topics, Waiter, settings};

/// Decides what is taken back.
pub trait Reclaimer: Sized {
    /// Read from the operator's settings.
    type Settings: DeserializeOwned;

    /// Describes the settings to operators.
    const SETTINGS: &'static [Setting] = &[];

    /// What it wants to know besides free resources, requests, usage, filters and offers.
    const EXTRA_TOPICS: Topics = Topics::empty();

    /// An error refuses the settings. `seed` is the only source of randomness that there is.
    fn new(settings: Self::Settings, seed: u64) -> Result<Self, String>;

    /// Takes what is worth keeping from the policy that ran until an operator changed the settings. `self` has
    /// just been made from the new ones, and its first call finds everything changed.
    #[allow(unused_variables, reason = "the names are documentation")]
    fn inherit(&mut self, former: Self) {}

    /// Runs at the start of each round. What it takes back is free in the next one.
    fn reclaim(&mut self, round: &mut Reclaiming<'_>);
}

/// One round of a [`Reclaimer`].
pub struct Reclaiming<'a> {
    /// The cluster. This round's actions are not counted in.
    pub cluster: &'a Cluster,
    /// What is different since the last round.
    pub changes: &'a Changes,
    /// The time on the master's clock.
    pub now: i64,
    notes: &'a mut Notes,
    actions: Vec<Action>,
    moves: Vec<Relocation>,
}

impl Reclaiming<'_> {
    /// Takes an offer back. Its framework is told the cause.
    pub fn rescind(&mut self, offer: OfferId, cause: Cause) {
        self.rescind_refusing(offer, cause, 0);
    }

    /// Takes an offer back, and has it count as declined for `refuse_for`.
    pub fn rescind_refusing(&mut self, offer: OfferId, cause: Cause, refuse_for: i64) {
        self.actions.push(Action::Rescind(Rescind { offer: offer.0, cause: cause.into_wire(), refuse_for }));
    }

    /// Gives one waiting task of `request` a placeholder on `agent`, and marks `victims` to be killed at
    /// `kill_at` if their room is still needed. Consecutive ones for a gang stand or fall together.
    pub fn preempt(
        &mut self,
        request: RequestId,
        agent: AgentId,
        victims: impl IntoIterator<Item = TaskId>,
        kill_at: i64,
        cause: Cause,
    ) {
        let (victims, cause) = (victims.into_iter().map(|task| task.0).collect(), cause.into_wire());
        self.actions.push(Action::Preempt(Preemption { request: request.0, agent: agent.0, victims, kill_at, cause }));
    }

    /// Has `task` killed at `kill_at` and run again on `to`, if that still has room for it then. Its job must
    /// [allow that](crate::Job::may_requeue) and be no gang. A move needs the same consent as a victim, and counts as one.
    pub fn relocate(&mut self, task: TaskId, to: AgentId, kill_at: i64, cause: Cause) {
        self.moves.push(Relocation { task: task.0, to: to.0, kill_at, cause: cause.into_wire() });
    }

    /// Frees the placeholders of `request`, and spares the tasks that were marked for them.
    pub fn release(&mut self, request: RequestId) {
        self.actions.push(Action::Release(request.0));
    }

    /// Records why nothing is taken back for a request, or for everyone who has no reason of their own. It is shown
    /// beside the allocator's reason. With no words, it takes back an earlier one.
    pub fn explain(&mut self, about: Waiter, why: &str) {
        self.notes.explain(about, Cause::Other(why.to_owned()));
    }

    /// Asks for a round by `time` even if nothing changes. It holds until the next round.
    pub fn wake_at(&mut self, time: i64) {
        self.notes.wake_by(time);
    }
}

#[doc(hidden)]
pub struct ReclaimerDriver<R> {
    policy: R,
    cluster: Cluster,
    changes: Changes,
    notes: Notes,
}

impl<R: Reclaimer> Driver for ReclaimerDriver<R> {
    const SETTINGS: &'static [Setting] = R::SETTINGS;
    const TOPICS: Topics = R::EXTRA_TOPICS
        .union(Topics::FREE)
        .union(Topics::REQUESTS)
        .union(Topics::WAITING)
        .union(Topics::USAGE)
        .union(Topics::FILTERS)
        .union(Topics::MINIMUMS)
        .union(Topics::AFFINITY)
        .union(Topics::OFFERS);

    fn new(settings: &str, seed: u64) -> Result<Self, String> {
        let (policy, cluster) = (R::new(settings::parse(settings)?, seed)?, Cluster::for_reclaimer(Self::TOPICS));
        Ok(Self { policy, cluster, changes: Changes::default(), notes: Notes::default() })
    }

    fn update(&mut self, change: &wire::Change) {
        self.cluster.update(change, &mut self.changes);
    }

    fn learn(&mut self, news: News) {
        self.cluster.learn(news, &mut self.changes);
    }

    fn tune(&mut self, settings: &str, seed: u64) -> Result<(), String> {
        let former = std::mem::replace(&mut self.policy, R::new(settings::parse(settings)?, seed)?);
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
impl<R: Reclaimer> ReclaimerDriver<R> {
    pub fn reclaim(&mut self, now: i64) -> (Vec<Action>, Vec<Relocation>) {
        self.changes.begin_round(&self.cluster);
        let (cluster, changes) = (&self.cluster, &self.changes);
        let mut round =
            Reclaiming { cluster, changes, now, notes: &mut self.notes, actions: Vec::new(), moves: Vec::new() };
        self.policy.reclaim(&mut round);
        let proposed = (round.actions, round.moves);
        self.changes.clear();
        proposed
    }
}
