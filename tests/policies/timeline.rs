//! Jobs that arrive and run for a time, played on a [`Rig`].

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use apportion_core::{Demand, JobSpec, Launch, Time};
use apportion_core_kit::{Rig, finished, named_job};

pub(crate) fn lasting(seconds: u64, demand: Demand) -> Demand {
    Demand { estimate: Some(Duration::from_secs(seconds)), ..demand }
}

/// All times are in seconds.
#[derive(Default)]
pub(crate) struct Timeline {
    arrivals: VecDeque<(u64, JobSpec)>,
    /// By name: when it arrives and how long each task runs.
    jobs: BTreeMap<String, (u64, u64)>,
    /// When each job's tasks have started, in order.
    pub(crate) starts: BTreeMap<String, Vec<u64>>,
    last_launch: u64,
}

fn seconds(time: Time) -> u64 {
    time.as_millis().unsigned_abs().div_ceil(1000)
}

impl Timeline {
    pub(crate) fn job(&mut self, name: &str, arrives: u64, runs: u64, demand: Demand) -> &mut Self {
        self.job_of("", name, arrives, runs, demand)
    }

    pub(crate) fn job_of(&mut self, user: &str, name: &str, arrives: u64, runs: u64, demand: Demand) -> &mut Self {
        let spec = JobSpec { owner: user.into(), ..named_job(name, demand) };
        self.arrivals.insert(self.arrivals.partition_point(|it| it.0 <= arrives), (arrives, spec));
        self.jobs.insert(name.to_owned(), (arrives, runs));
        self
    }

    /// How long the job's first task waited, if it has started.
    pub(crate) fn wait_of(&self, name: &str) -> Option<u64> {
        Some(self.starts.get(name)?[0] - self.jobs[name].0)
    }

    /// Goes on to the next moment at which anything happens, unless there is none by `end`.
    pub(crate) fn step(&mut self, rig: &mut Rig, end: u64) -> bool {
        let end_of = |launch: &Launch| seconds(launch.at) + self.jobs[&*launch.name].1;
        let live = rig.cluster.live_tasks(|_| true);
        let events = live.iter().map(|it| end_of(it)).chain(self.arrivals.front().map(|it| it.0));
        let Some(now) = events.chain(rig.cluster.next_deadline().map(seconds)).min().filter(|&now| now <= end) else {
            return false;
        };
        rig.cluster.advance(Time::from_millis(now as i64 * 1000));
        live.iter().filter(|it| end_of(it) <= now).for_each(|it| rig.cluster.update_task(finished(it)).unwrap());
        while let Some((_, spec)) = self.arrivals.pop_front_if(|it| it.0 <= now) {
            rig.submit_job(spec);
        }
        for launch in rig.wait(0).cluster.live_tasks(|launch| launch.id > self.last_launch) {
            self.last_launch = self.last_launch.max(launch.id);
            self.starts.entry(launch.name.to_string()).or_default().push(now);
        }
        true
    }

    pub(crate) fn play(&mut self, rig: &mut Rig, end: u64) -> &mut Self {
        while self.step(rig, end) {}
        self
    }
}
