//! The score by which siblings are served, lowest first.
//!
//! One point is a doubling of usage. So size can tilt the shares of two roles by no more than a fixed ratio, and age,
//! which has no bound, outweighs anything in the end. Age counts only for one who holds little, so that a long queue
//! gains nothing by having been there for long.

use std::cell::RefCell;

use apportion_plugin::{Amounts, Cluster, History, Request, RoleId, Shares, Slots};
use rustc_hash::FxHashMap;

use crate::Settings;
use crate::order::Subject;

/// How much of a share is what is held right now. Without it, one role would get all that is free
/// before any of it showed in its history.
const PRESENT: f64 = 1.0 / 16.0;
/// Averages are kept in this many parts to the thousandth, since a short task leaves little trace.
const FINE: f64 = 1024.0;
/// Everybody counts as having had this share on top of their own, so that a trace of usage is little worse than none.
const LEAST_SHARE: f64 = 0.01;
/// The size factor rises from 0 to 1 as an estimate doubles this often from `SHORT_MS`, which is to about 42 hours.
const DOUBLINGS: f64 = 8.0;
const SHORT_MS: f64 = 600_000.0;
/// How long a task with no estimate is taken to run.
const UNKNOWN_RUN_MS: i64 = 3_600_000;
/// The wait at which the age factor is 1.
const FULL_AGE_MS: f64 = 48.0 * 3_600_000.0;
/// Usage fades with time alone, and all scores are worked out again this many times in a half-life.
const EPOCHS: i64 = 256;

/// What the first request below a node adds to its score.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Urgency {
    /// From 0 to 1.
    size: f64,
    age: f64,
    /// The share of the cluster that it needs.
    share: f64,
    priority: i32,
}

/// A float as a number that sorts as it does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Score(i64);

impl From<f64> for Score {
    fn from(score: f64) -> Self {
        let bits = score.to_bits().cast_signed();
        Self(if bits < 0 { bits ^ i64::MAX } else { bits })
    }
}

#[derive(Default)]
pub(crate) struct Scoring {
    settings: Settings,
    /// When the present epoch began.
    epoch: i64,
    shares: Shares,
    /// What each role has used less its children, as of the first time that it was needed in this epoch.
    own_past: RefCell<Slots<RoleId, Amounts>>,
    /// What each user has been granted in this round, which the host's history has yet to show.
    pub(crate) granted: FxHashMap<String, Amounts>,
}

impl Scoring {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Returns whether every score is out of date.
    pub(crate) fn catch_up(&mut self, cluster: &Cluster, now: i64, has_capacity_changed: bool) -> bool {
        let epoch = now - now.rem_euclid(self.settings.half_life.0 / EPOCHS);
        if has_capacity_changed {
            self.shares = Shares::new(cluster);
        }
        let is_new_epoch = std::mem::replace(&mut self.epoch, epoch) != epoch;
        if is_new_epoch {
            self.own_past.take();
        }
        is_new_epoch || has_capacity_changed
    }

    /// For open demand, which counts as work with no estimate that has just arrived.
    pub(crate) fn no_urgency() -> Urgency {
        Urgency { size: size_factor(None), ..Urgency::default() }
    }

    pub(crate) fn urgency(&self, cluster: &Cluster, request: &Request) -> Urgency {
        Urgency {
            size: size_factor(request.estimate),
            age: ((self.epoch - request.arrived_at) as f64 / FULL_AGE_MS).max(0.0).powi(2),
            share: self.shares.of(cluster, &cluster[request.shape].size, 1.0) * f64::from(request.tasks_at_once()),
            priority: request.priority,
        }
    }

    /// With the number of grants, which breaks ties. `name` is the user's, if it is one.
    pub(crate) fn rank(&self, cluster: &Cluster, subject: Subject, name: &str, urgency: Urgency) -> (Score, u64) {
        let of_user;
        let (past, held, weight, grants) = match subject {
            Subject::Role(id) => {
                (self.past(&cluster[id].history), &cluster[id].held, cluster[id].weight, cluster[id].grants)
            }
            Subject::Own(id) => (self.own_past(cluster, id), &cluster[id].own_held, 1.0, cluster[id].own_grants),
            // The host keeps history by role and by user, so the accounts of one role differ only in what they hold.
            Subject::Account(id) | Subject::Open(id) => {
                (Amounts::default(), &cluster[id].held, 1.0, cluster[id].grants)
            }
            Subject::User(_) => {
                let granted = self.granted.get(name).into_iter().flat_map(Amounts::iter);
                of_user = cluster.history_of(name).in_use().chain(granted).collect();
                (self.past(cluster.history_of(name)), &of_user, 1.0, 0)
            }
        };
        let (past, held) = (cluster.fold_revocable(&past), cluster.fold_revocable(held));
        let share = self.shares.by(|id| (1.0 - PRESENT) * past[id] as f64 / FINE + PRESENT * held[id] as f64, 1.0);
        let usage = ((LEAST_SHARE + share) / weight).log2();
        let age = if self.shares.of(cluster, &held, 1.0) < 2.0 * urgency.share { urgency.age } else { 0.0 };
        // A user can choose a priority, so it is no way ahead of other roles.
        let priority = if matches!(subject, Subject::User(_)) { f64::from(urgency.priority) } else { 0.0 };
        let weights = &self.settings;
        let score = usage + weights.size * urgency.size - weights.age * age - weights.priority * priority;
        (score.into(), grants)
    }

    fn past(&self, history: &History) -> Amounts {
        let averages = history.averages(self.settings.half_life.0, self.epoch);
        averages.map(|(id, amount)| (id, (amount * FINE) as i64)).collect()
    }

    fn own_past(&self, cluster: &Cluster, role: RoleId) -> Amounts {
        let work_out = || {
            let mut own = self.past(&cluster[role].history);
            let children = cluster.roles().iter().filter(|(_, child)| child.parent == Some(role));
            children.for_each(|(_, child)| own -= &self.past(&child.history));
            own
        };
        self.own_past.borrow_mut().slot(role).get_or_insert_with(work_out).clone()
    }

    /// For a role that has gone, whose id may be used again.
    pub(crate) fn forget(&mut self, role: RoleId) {
        self.own_past.get_mut().remove(role);
    }
}

fn size_factor(estimate: Option<i64>) -> f64 {
    ((1.0 + estimate.unwrap_or(UNKNOWN_RUN_MS) as f64 / SHORT_MS).log2() / DOUBLINGS).min(1.0)
}
