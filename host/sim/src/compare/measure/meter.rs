//! Follows a replay, and sums it up.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_core::{Launch, Time};
use apportion_recording::RoleRules;

use super::shares::Shares;
use super::timeline::Timeline;
use super::{Curve, GroupedWaits, Measured, Metric, Occupancy, add, mean, quantile, ratio};
use crate::compare::arrivals::{Arrival, Arrivals};

/// A job counts as at least this long in its slowdown, so that the briefest ones do not swamp the mean.
const SLOWDOWN_BOUND_S: f64 = 10.0;

pub(crate) struct Meter {
    pub(crate) occupancy: Occupancy,
    shares: Shares,
    timeline: Timeline<Sample>,
    /// The first submission. What comes before it is not measured.
    start: Time,
    now: Time,
    held_over_time: Vec<f64>,
    capacity_over_time: Vec<f64>,
    waiting_tasks: f64,
    waits_s: Vec<f64>,
    waits: GroupedWaits,
    /// For each gang whose racks are known, how many it was in.
    gang_racks: Vec<f64>,
    slowdowns: f64,
    preemptions: f64,
    lost_work_s: f64,
}

/// A job that has been submitted.
pub(crate) struct Metered<'a> {
    pub(crate) arrival: Arrival<'a>,
    /// What each task needs, as [`Occupancy`] counts it.
    size: Vec<f64>,
}

/// A job that has run to its end.
pub(crate) struct Completion<'a> {
    pub(crate) arrival: Arrival<'a>,
    /// When the first of its tasks started for the last time.
    pub(crate) start: Time,
    pub(crate) end: Time,
}

impl Completion<'_> {
    pub(crate) fn wait_s(&self) -> f64 {
        self.end.since(self.arrival.at + self.arrival.job.run_time).as_secs_f64()
    }
}

#[derive(Clone, Copy)]
struct Sample {
    utilisation: f64,
    waiting_tasks: f64,
    fairness: f64,
    fragmentation: f64,
    owed: f64,
    unmet: f64,
}

impl Meter {
    pub(crate) fn new(arrivals: &Arrivals<'_>) -> Self {
        let (jobs, occupancy) = (&arrivals.jobs, Occupancy::new(arrivals.trace));
        let start = jobs.first().map(|first| first.at).unwrap_or_default();
        let earliest_end = jobs.iter().map(|it| it.at + it.job.run_time).max().unwrap_or_default();
        Self {
            shares: Shares::default(),
            timeline: Timeline::new(start, earliest_end.since(start)),
            start,
            now: start,
            held_over_time: occupancy.held.clone(),
            capacity_over_time: occupancy.capacity.clone(),
            occupancy,
            waiting_tasks: 0.0,
            waits_s: Vec::new(),
            waits: GroupedWaits::default(),
            gang_racks: Vec::new(),
            slowdowns: 0.0,
            preemptions: 0.0,
            lost_work_s: 0.0,
        }
    }

    /// Must come before the events of `now`.
    pub(crate) fn advance(&mut self, now: Time) {
        let millis = now.since(self.now).as_millis() as f64;
        add(&mut self.held_over_time, &self.occupancy.held, millis);
        add(&mut self.capacity_over_time, &self.occupancy.capacity, millis);
        self.now = self.now.max(now);
        if self.timeline.has_sample_before(now) {
            let sample = self.sample();
            self.timeline.extend_to(now, sample);
        }
    }

    fn sample(&mut self) -> Sample {
        let (owed, unmet) = self.shares.owed_and_unmet(&self.occupancy.capacity);
        Sample {
            utilisation: self.occupancy.utilisation(),
            waiting_tasks: self.waiting_tasks,
            fairness: self.shares.fairness(&self.occupancy.capacity),
            fragmentation: self.occupancy.fragmentation(),
            owed,
            unmet,
        }
    }

    pub(crate) fn rules_set(&mut self, rules: &RoleRules) {
        self.shares.set_rules(&rules.role, rules.weight, self.occupancy.amounts(&rules.guarantee));
    }

    pub(crate) fn job_submitted<'a>(&mut self, arrival: Arrival<'a>) -> Metered<'a> {
        let job = Metered { arrival, size: self.occupancy.amounts(&arrival.job.shape.size) };
        self.count(&job, arrival.job.shape.count.into(), 0.0);
        job
    }

    pub(crate) fn task_started(&mut self, job: &Metered<'_>, launch: &Launch) {
        self.occupancy.count(Some(launch), &job.size, 1.0);
        self.count(job, 0.0, 1.0);
    }

    pub(crate) fn task_finished(&mut self, job: &Metered<'_>, launch: &Launch) {
        self.occupancy.count(Some(launch), &job.size, -1.0);
        self.count(job, -1.0, -1.0);
    }

    /// It waits again, and starts from nothing.
    pub(crate) fn task_killed(&mut self, job: &Metered<'_>, launch: &Launch, was_preempted: bool) {
        self.occupancy.count(Some(launch), &job.size, -1.0);
        self.count(job, 0.0, -1.0);
        self.preemptions += f64::from(was_preempted);
        self.lost_work_s += self.now.since(launch.at).as_secs_f64();
    }

    /// Tasks that had finished wait again.
    pub(crate) fn tasks_undone(&mut self, job: &Metered<'_>, tasks: u32, work: Duration) {
        self.count(job, tasks.into(), 0.0);
        self.lost_work_s += work.as_secs_f64();
    }

    /// This many more tasks run, or fewer if it is negative, on nodes that are not known.
    pub(crate) fn run_somewhere(&mut self, job: &Metered<'_>, tasks: f64) {
        self.occupancy.count(None, &job.size, tasks);
        self.count(job, 0.0, tasks);
    }

    /// This many tasks that do not run no longer wait either.
    pub(crate) fn tasks_left(&mut self, job: &Metered<'_>, tasks: u32) {
        self.count(job, -f64::from(tasks), 0.0);
    }

    fn count(&mut self, job: &Metered<'_>, in_all: f64, running: f64) {
        self.waiting_tasks += in_all - running;
        self.shares.count(&job.arrival.job.role, &job.size, in_all, running);
    }

    /// `racks` is 0 unless the job is a gang and its racks are known.
    pub(crate) fn job_completed(&mut self, completion: &Completion<'_>, racks: usize) {
        let (job, wait) = (completion.arrival.job, completion.wait_s());
        let run_time = job.run_time.as_secs_f64();
        self.waits_s.push(wait);
        self.slowdowns += ((wait + run_time) / run_time.max(SLOWDOWN_BOUND_S)).max(1.0);
        self.waits.add(job, wait);
        self.gang_racks.extend((racks > 0).then_some(racks as f64));
    }

    pub(crate) fn summarise(mut self) -> Measured {
        self.waits_s.sort_unstable_by(f64::total_cmp);
        let (jobs, timeline) = (self.waits_s.len() as f64, &self.timeline);
        let (owed, unmet) = (mean(timeline.values(|it| it.owed)), mean(timeline.values(|it| it.unmet)));
        let mut metrics = BTreeMap::from([
            (Metric::JobsCompleted, jobs),
            (Metric::MeanWait, ratio(self.waits_s.iter().sum(), jobs)),
            (Metric::MedianWait, quantile(&self.waits_s, 0.5)),
            (Metric::P99Wait, quantile(&self.waits_s, 0.99)),
            (Metric::MaxWait, quantile(&self.waits_s, 1.0)),
            (Metric::Slowdown, ratio(self.slowdowns, jobs)),
            (Metric::Fairness, 100.0 - mean(timeline.values(|it| 100.0 - it.fairness))),
            (Metric::UnmetGuarantees, ratio(100.0 * unmet, owed)),
            (Metric::Fragmentation, mean(timeline.values(|it| it.fragmentation))),
            (Metric::Makespan, self.now.since(self.start).as_secs_f64()),
            (Metric::Preemptions, self.preemptions),
            (Metric::LostWork, self.lost_work_s),
        ]);
        metrics.extend((!self.gang_racks.is_empty()).then(|| (Metric::GangRacks, mean(self.gang_racks))));
        metrics.extend(self.occupancy.metrics_of(&self.held_over_time, &self.capacity_over_time));
        let curves = BTreeMap::from([
            (Curve::Utilisation, timeline.curve(|it| it.utilisation)),
            (Curve::WaitingTasks, timeline.curve(|it| it.waiting_tasks)),
            (Curve::Fairness, timeline.curve(|it| it.fairness)),
            (Curve::Fragmentation, timeline.curve(|it| it.fragmentation)),
        ]);
        Measured { metrics, curves, waits: self.waits }
    }
}
