//! How often each job has been a victim.
//!
//! No ground loops by itself, but several can: a job that comes back on one may give its victim another. Every such
//! circle has a job in it that is preempted again and again, so such a job is left with only its guarantee to claim.

use apportion_plugin::{Cluster, Request, TaskId};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many times a job's tasks may each be preempted, on average.
const MOST_EACH: u32 = 2;
const LEAST_REMEMBERED: usize = 1024;

#[derive(Default)]
pub(crate) struct Evictions {
    by_serial: FxHashMap<u64, u32>,
    /// The doomed tasks that have been counted, each with its start, since ids are used again.
    counted: FxHashSet<(TaskId, i64)>,
    /// How many jobs were left when those that had ended were last forgotten.
    remembered: usize,
}

impl Evictions {
    pub(crate) fn note(&mut self, cluster: &Cluster) {
        let doomed = FxHashSet::from_iter(cluster.doomed_tasks().map(|id| (id, cluster[id].launched_at)));
        doomed
            .difference(&self.counted)
            .for_each(|&(id, _)| *self.by_serial.entry(cluster[id].serial).or_default() += 1);
        self.counted = doomed;
        if self.by_serial.len() > 2 * self.remembered.max(LEAST_REMEMBERED) {
            let waiting = cluster.requests().iter().map(|(_, request)| request.serial);
            let live = FxHashSet::from_iter(waiting.chain(cluster.tasks().iter().map(|(_, task)| task.serial)));
            self.by_serial.retain(|serial, _| live.contains(serial));
            self.remembered = self.by_serial.len();
        }
    }

    pub(crate) fn are_too_many(&self, request: &Request) -> bool {
        let most = MOST_EACH.saturating_mul(request.job().count.unwrap_or(1));
        self.by_serial.get(&request.serial).is_some_and(|&evictions| evictions > most)
    }
}
