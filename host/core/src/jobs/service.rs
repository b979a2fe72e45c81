//! A service keeps its count of tasks.
//!
//! An unreachable task does not count, but may be running, so its stand-in has another index. Should it come back,
//! the service has a task too many, and the one with the highest index goes.

use std::cmp::Reverse;

use super::{Job, Stage};
use crate::{Cluster, Time};

impl Job {
    /// The tasks of a service that are in the books or are to run again.
    pub(super) fn replicas(&self) -> u32 {
        self.live.len() as u32 + self.reruns.waiting()
    }
}

impl Cluster {
    /// Brings a service back to its count. Any new tasks that it still needs are [fresh](Job::fresh).
    pub(super) fn balance_service(&mut self, serial: u64) {
        let job = &self.jobs[serial];
        if !job.spec.service || job.killed {
            return;
        }
        for position in Vec::from_iter(job.reruns.at(Stage::Stopped).take(job.fresh() as usize)) {
            self.jobs.set_stage(serial, position, Stage::Requeued);
        }
        if self.jobs[serial].replicas() > self.jobs[serial].spec.demand.count {
            self.shed_replicas(serial);
        }
    }

    /// Replicas that wait go before those that run.
    fn shed_replicas(&mut self, serial: u64) {
        let job = &self.jobs[serial];
        let mut staying = Vec::from_iter(job.live.iter().copied().filter(|&task| self.tasks[task].kill.is_none()));
        let surplus = (staying.len() + job.reruns.waiting() as usize).saturating_sub(job.spec.demand.count as usize);

        let retrying = job.reruns.retrying_from(Time::MIN).rev().map(|(_, position)| position);
        let waiting = Vec::from_iter(retrying.chain(job.reruns.at(Stage::Requeued).rev()).take(surplus));
        waiting.iter().for_each(|&position| self.jobs.set_stage(serial, position, Stage::Stopped));
        if surplus > waiting.len() {
            staying.sort_unstable_by_key(|&task| Reverse(self.tasks[task].launch.job().map(|(_, position)| position)));
            staying.into_iter().take(surplus - waiting.len()).for_each(|task| self.kill(task));
        }
    }
}
