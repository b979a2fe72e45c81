//! Does all that `limits` does, and kills tasks when work waits that a guarantee covers.
//!
//! It cannot loop. Work preempts only while it is within a guarantee, and a victim's roles are left with
//! all of their guarantee of something that it needs, so the victim has no such claim to come back with.

mod claim;
mod floors;
mod plan;
mod scene;
mod victims;

use std::cmp::Reverse;

use apportion_plugin::{Cluster, IdleOffers, Pace, Reclaimer, Reclaiming, RequestId, Setting, Span, Topics};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;

use crate::claim::Claim;
use crate::plan::Plan;
use crate::scene::Scene;

/// One round takes on no more requests once it has looked at about this many agents and holdings.
const MOST_STEPS: usize = 100_000;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    idle: IdleOffers,
    grace: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self { idle: IdleOffers::default(), grace: Span(30_000) }
    }
}

pub struct Preempt {
    idle: IdleOffers,
    grace: i64,
    /// The requests that have tasks waiting in a role with a guarantee, or below one.
    waiting: FxHashMap<RequestId, Tries>,
    pace: Pace,
}

/// Plans that may have come to nothing. The host can turn down the killing and yet carry out the
/// rescinds and releases that went with it, so those must not be repeated every second.
#[derive(Default, Clone, Copy)]
struct Tries {
    count: u32,
    next_at: i64,
}

impl Tries {
    /// A gang's pause grows longer, because each try may undo what the allocator has gathered for it.
    fn and_one_more(self, now: i64, is_gang: bool) -> Self {
        Self { count: self.count + 1, next_at: now + (1000 << self.count.min(if is_gang { 10 } else { 4 })) }
    }
}

impl Reclaimer for Preempt {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[
        IdleOffers::SETTING,
        Setting { name: "grace", default: "\"30s\"", description: "How long a task runs on once it is marked." },
    ];

    const EXTRA_TOPICS: Topics = Topics::TASKS;

    fn new(Settings { idle, grace: Span(grace) }: Settings, _seed: u64) -> Result<Self, String> {
        Ok(Self { idle, grace, waiting: FxHashMap::default(), pace: Pace::default() })
    }

    fn inherit(&mut self, former: Self) {
        self.waiting = former.waiting;
    }

    fn reclaim(&mut self, round: &mut Reclaiming<'_>) {
        round.rescind_for_quota();
        self.idle.reclaim(round);

        self.catch_up(round);
        // This is not paced, because a victim's time may be up before the next sweep.
        if round.changes.restated && round.cluster.doomed_tasks().next().is_some() {
            Scene::new(round.cluster).unsound_requests().into_iter().for_each(|request| round.release(request));
        }
        if !self.waiting.is_empty()
            && let Some(start) = self.pace.start(round)
        {
            let resume_at = self.sweep(round, start);
            self.pace.stop(round, resume_at);
        }
    }
}

impl Preempt {
    fn catch_up(&mut self, round: &Reclaiming<'_>) {
        let cluster = round.cluster;
        round.changes.requests.iter().for_each(|&id| self.review(cluster, id));
        if round.changes.quota {
            cluster.requests().iter().for_each(|(id, _)| self.review(cluster, id));
        }
        if round.changes.restated {
            self.pace.poke();
        }
    }

    fn review(&mut self, cluster: &Cluster, id: RequestId) {
        let is_guaranteed =
            |account| cluster.path(cluster.accounts()[account].role).any(|it| !it.1.guarantee.is_empty());
        match cluster.requests().get(id).filter(|request| request.waiting > 0 && is_guaranteed(request.account)) {
            Some(request) if request.gang => _ = self.waiting.entry(id).or_default(),
            Some(_) => _ = self.waiting.insert(id, Tries::default()),
            None => _ = self.waiting.remove(&id),
        }
    }

    /// Makes room for the waiting requests, from the one at `start`. Returns where it ran out of steps.
    fn sweep(&mut self, round: &mut Reclaiming<'_>, start: usize) -> Option<usize> {
        let cluster = round.cluster;
        let mut requests: Vec<_> = self.waiting.keys().copied().collect();
        requests.sort_unstable_by_key(|&id| (Reverse(cluster[id].priority), cluster[id].serial));
        let mut scene = Scene::new(cluster);
        let mut hopeless = FxHashSet::default();
        for (index, id) in requests.into_iter().enumerate().skip(start) {
            let request = &cluster[id];
            if scene.steps > MOST_STEPS {
                return Some(index);
            }
            let claims = Claim::all_of(&scene, id);
            let tries = self.waiting.entry(id).or_default();
            let kind = (!request.gang && request.avoided.is_empty()).then_some((request.account, request.shape));
            if claims.is_empty() {
                *tries = Tries::default();
            } else if round.now < request.may_hold_from.max(tries.next_at) {
                self.pace.poke_at(request.may_hold_from.max(tries.next_at));
            } else if kind.is_none_or(|kind| !hopeless.contains(&kind)) {
                let Some(plan) = claims.iter().find_map(|claim| Plan::draw_up(&mut scene, claim)) else {
                    hopeless.extend(kind);
                    continue;
                };
                if plan.propose(&mut scene, round, round.now + self.grace) {
                    *tries = tries.and_one_more(round.now, request.gang);
                    self.pace.poke_at(tries.next_at);
                }
            }
        }
        None
    }
}

#[cfg(feature = "component")]
apportion_plugin::reclaimer!(Preempt);
