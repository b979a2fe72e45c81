//! Does all that `limits` does, and kills tasks when work waits that a guarantee covers.
//!
//! It cannot loop. Work preempts only while it is within a guarantee, and a victim's roles are left with
//! too little unused guarantee of something that it needs, so the victim has no such claim to come back with. Each of the
//! other grounds runs one way too: to a higher priority, to an earlier arrival, or to a role that stays the poorer.
//! [`evictions`] ends any circle that they form together.

mod claim;
mod evictions;
mod floors;
mod grounds;
mod loans;
mod plan;
mod scene;
mod victims;

use std::cmp::Reverse;

use apportion_plugin::{IdleOffers, Pace, Reclaimer, Reclaiming, RequestId, Setting, Span, Topics, Waiter};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;

use crate::claim::{Claim, Declined};
use crate::evictions::Evictions;
use crate::grounds::Enabled;
use crate::plan::Plan;
use crate::scene::Scene;

/// One round takes on no more requests once it has looked at about this many agents and holdings.
const MOST_STEPS: usize = 100_000;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    idle: IdleOffers,
    grace: Span,
    priority: bool,
    share: bool,
    overrun: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { idle: IdleOffers::default(), grace: Span(30_000), priority: false, share: false, overrun: false }
    }
}

pub struct Preempt {
    idle: IdleOffers,
    grace: i64,
    enabled: Enabled,
    /// The requests that have tasks waiting, and may have a ground to preempt.
    waiting: FxHashMap<RequestId, Tries>,
    evictions: Evictions,
    pace: Pace,
    has_begun: bool,
}

/// Plans that may have come to nothing. The host can turn down the killing and yet carry out the
/// rescinds and releases that went with it, so those must not be repeated every second.
#[derive(Default, Clone, Copy)]
struct Tries {
    count: u32,
    next_at: i64,
    /// What the request was last told.
    declined: Option<Declined>,
}

impl Tries {
    fn tell(&mut self, round: &mut Reclaiming<'_>, id: RequestId, declined: Option<Declined>) {
        if std::mem::replace(&mut self.declined, declined) != declined {
            round.explain(Waiter::Request(id), declined.map_or("", Declined::words));
        }
    }

    /// A gang's pause grows longer, because each try may undo what the allocator has gathered for it.
    fn and_one_more(self, now: i64, is_gang: bool) -> Self {
        Self {
            count: self.count + 1,
            next_at: now + (1000 << self.count.min(if is_gang { 10 } else { 4 })),
            declined: None,
        }
    }
}

impl Reclaimer for Preempt {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[
        IdleOffers::SETTING,
        Setting { name: "grace", default: "\"30s\"", description: "How long a task runs on once it is marked." },
        Setting {
            name: "priority",
            default: "false",
            description: "Whether urgent work displaces work of a lower priority in its role.",
        },
        Setting {
            name: "share",
            default: "false",
            description: "Whether a role that is far below its weighted share takes from one far above.",
        },
        Setting {
            name: "overrun",
            default: "false",
            description: "Whether a task that passed on an estimate and outran it gives way.",
        },
    ];

    const EXTRA_TOPICS: Topics = Topics::TASKS.union(Topics::JOBS);

    fn new(
        Settings { idle, grace: Span(grace), priority, share, overrun }: Settings,
        _seed: u64,
    ) -> Result<Self, String> {
        Ok(Self {
            idle,
            grace,
            enabled: Enabled { priority, share, overrun },
            waiting: FxHashMap::default(),
            evictions: Evictions::default(),
            pace: Pace::default(),
            has_begun: false,
        })
    }

    fn inherit(&mut self, former: Self) {
        (self.waiting, self.evictions) = (former.waiting, former.evictions);
    }

    fn reclaim(&mut self, round: &mut Reclaiming<'_>) {
        round.rescind_for_quota();
        self.idle.reclaim(round);

        self.catch_up(round);
        // This is not paced, because a victim's time may be up before the next sweep.
        if round.changes.restated && round.cluster.doomed_tasks().next().is_some() {
            self.evictions.note(round.cluster);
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
    fn catch_up(&mut self, round: &mut Reclaiming<'_>) {
        let (cluster, changes) = (round.cluster, round.changes);
        changes.requests.iter().for_each(|&id| self.review(round, id));
        if changes.quota {
            cluster.requests().iter().for_each(|(id, _)| self.review(round, id));
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            round.explain(
                Waiter::Everyone,
                "it kills only for work that a guarantee covers, unless its settings say more",
            );
        }
        if changes.restated {
            self.pace.poke();
        }
    }

    fn review(&mut self, round: &mut Reclaiming<'_>, id: RequestId) {
        let cluster = round.cluster;
        let has_ground = |account| {
            self.enabled.any() || cluster.path(cluster.accounts()[account].role).any(|it| !it.1.guarantee.is_empty())
        };
        let former =
            match cluster.requests().get(id).filter(|request| request.waiting > 0 && has_ground(request.account)) {
                Some(request) if request.gang => return self.waiting.entry(id).or_default().declined = None,
                Some(_) => self.waiting.insert(id, Tries::default()),
                None => self.waiting.remove(&id),
            };
        if former.is_some_and(|tries| tries.declined.is_some()) && cluster.requests().get(id).is_some() {
            round.explain(Waiter::Request(id), "");
        }
    }

    /// Makes room for the waiting requests, from the one at `start`. Returns where it ran out of steps.
    fn sweep(&mut self, round: &mut Reclaiming<'_>, start: usize) -> Option<usize> {
        let cluster = round.cluster;
        let mut requests: Vec<_> = self.waiting.keys().copied().collect();
        requests.sort_unstable_by_key(|&id| (Reverse(cluster[id].priority), cluster[id].serial));
        let mut scene = Scene::new(cluster);
        scene.survey = self.enabled.survey(cluster, round.now);
        scene.survey.next_overrun.into_iter().for_each(|time| self.pace.poke_at(time));
        let mut hopeless = FxHashSet::default();
        for (index, id) in requests.into_iter().enumerate().skip(start) {
            if scene.steps.get() > MOST_STEPS {
                return Some(index);
            }
            let (request, tries) = (&cluster[id], self.waiting.entry(id).or_default());
            let is_worn = self.evictions.are_too_many(request);
            // An earlier request of the same kind has all the grounds that this one has.
            let kind = (!request.gang && request.avoided.is_empty() && !is_worn).then_some((
                request.account,
                request.shape,
                request.priority,
            ));
            let not_before = request.may_hold_from.max(tries.next_at);
            let declined = match Claim::all_of(&scene, id, is_worn) {
                Ok(claims) if claims.is_empty() => None,
                Err(declined) => Some(declined),
                Ok(_) if round.now < not_before => {
                    self.pace.poke_at(not_before);
                    continue;
                }
                Ok(_) if kind.is_some_and(|kind| hopeless.contains(&kind)) => Some(Declined::NoVictims),
                Ok(claims) => {
                    let Some(plan) = Plan::for_any(&mut scene, &claims) else {
                        hopeless.extend(kind);
                        tries.tell(round, id, Some(Declined::NoVictims));
                        continue;
                    };
                    if plan.propose(&mut scene, round, round.now + self.grace) {
                        *tries = tries.and_one_more(round.now, request.gang);
                        self.pace.poke_at(tries.next_at);
                    } else {
                        tries.tell(round, id, None);
                    }
                    continue;
                }
            };
            tries.tell(round, id, declined);
            *tries = Tries { declined, ..Tries::default() };
        }
        None
    }
}

#[cfg(feature = "component")]
apportion_plugin::reclaimer!(Preempt);
