//! Follows a replay, and sums it up.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_core::{Launch, Time};
use apportion_recording::RoleRules;
use apportion_types::Role;

use super::shares::Shares;
use super::timeline::Timeline;
use super::{Curve, Measured, Metric, Occupancy, add, mean, quantile, ratio};
use crate::compare::trace::Trace;
use crate::compare::workload::Job;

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
    waits_by_role: BTreeMap<Role, (usize, f64)>,
    slowdowns: f64,
    preemptions: f64,
    lost_work_s: f64,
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
    pub(crate) fn new(trace: &Trace) -> Self {
        let (jobs, occupancy) = (&trace.workload.jobs, Occupancy::new(trace));
        let start = jobs.iter().map(|job| job.submitted).min().unwrap_or_default();
        let earliest_end = jobs.iter().map(|job| job.submitted + job.run_time).max().unwrap_or_default();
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
            waits_by_role: BTreeMap::new(),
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

    pub(crate) fn job_submitted(&mut self, job: &Job) {
        self.count(job, job.demand.count.into(), 0.0);
    }

    pub(crate) fn task_started(&mut self, job: &Job, launch: &Launch) {
        self.occupancy.start(launch, &job.demand.size);
        self.count(job, 0.0, 1.0);
    }

    pub(crate) fn task_finished(&mut self, job: &Job, launch: &Launch) {
        self.occupancy.stop(launch, &job.demand.size);
        self.count(job, -1.0, -1.0);
    }

    /// It waits again, and starts from nothing.
    pub(crate) fn task_killed(&mut self, job: &Job, launch: &Launch, was_preempted: bool) {
        self.occupancy.stop(launch, &job.demand.size);
        self.count(job, 0.0, -1.0);
        self.preemptions += f64::from(was_preempted);
        self.lost_work_s += self.now.since(launch.at).as_secs_f64();
    }

    /// Tasks that had finished wait again.
    pub(crate) fn tasks_undone(&mut self, job: &Job, tasks: u32, work: Duration) {
        self.count(job, tasks.into(), 0.0);
        self.lost_work_s += work.as_secs_f64();
    }

    fn count(&mut self, Job { demand, .. }: &Job, in_all: f64, running: f64) {
        self.waiting_tasks += in_all - running;
        self.shares.count(&demand.role, &self.occupancy.amounts(&demand.size), in_all, running);
    }

    pub(crate) fn job_completed(&mut self, job: &Job) {
        let (wait, run_time) = (self.now.since(job.submitted + job.run_time).as_secs_f64(), job.run_time.as_secs_f64());
        self.waits_s.push(wait);
        self.slowdowns += ((wait + run_time) / run_time.max(SLOWDOWN_BOUND_S)).max(1.0);
        let (jobs, waits) = self.waits_by_role.entry(job.demand.role.clone()).or_default();
        (*jobs, *waits) = (*jobs + 1, *waits + wait);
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
        metrics.extend(self.occupancy.metrics_of(&self.held_over_time, &self.capacity_over_time));
        let curves = BTreeMap::from([
            (Curve::Utilisation, timeline.curve(|it| it.utilisation)),
            (Curve::WaitingTasks, timeline.curve(|it| it.waiting_tasks)),
            (Curve::Fairness, timeline.curve(|it| it.fairness)),
            (Curve::Fragmentation, timeline.curve(|it| it.fragmentation)),
        ]);
        Measured { metrics, curves, waits_by_role: self.waits_by_role }
    }
}
