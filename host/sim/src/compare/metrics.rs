//! What is measured in a replay.

use std::time::Duration;

use apportion_core::Time;
use apportion_types::GPUS;
use serde::Serialize;

use super::machine::Machine;
use super::workload::Job;

/// A job counts as at least this long in its slowdown, so that the briefest ones do not swamp the mean.
const SLOWDOWN_BOUND_S: f64 = 10.0;

/// `docs/simulation.md` defines each of these. What would be an average over nothing is 0.
#[derive(Debug, Default, Serialize)]
pub(super) struct Metrics {
    pub(super) jobs_completed: usize,
    pub(super) mean_wait_s: f64,
    pub(super) median_wait_s: f64,
    pub(super) p99_wait_s: f64,
    pub(super) mean_bounded_slowdown: f64,
    pub(super) cpu_utilisation_pct: f64,
    pub(super) gpu_allocation_pct: f64,
    pub(super) makespan_s: f64,
    pub(super) rounds: u64,
    pub(super) mean_decision_us: f64,
}

#[derive(Debug, Default)]
pub(super) struct Recorder {
    waits_s: Vec<f64>,
    slowdowns: f64,
    cpu_seconds: f64,
    gpu_seconds: f64,
    /// The first submission and the last end.
    span: Option<(Time, Time)>,
    rounds: u64,
    deciding: Duration,
}

impl Recorder {
    /// Records a job that has run to its end.
    pub(super) fn record_job(&mut self, job: &Job, started: Time) {
        let (wait, run_time) = (started.since(job.submitted).as_secs_f64(), job.run_time.as_secs_f64());
        self.waits_s.push(wait);
        self.slowdowns += ((wait + run_time) / run_time.max(SLOWDOWN_BOUND_S)).max(1.0);
        let usage = |resource| job.size.get(resource).unwrap_or_default().to_f64() * run_time;
        self.cpu_seconds += usage("cpus");
        self.gpu_seconds += usage(GPUS);
        let (first, last) = self.span.unwrap_or((job.submitted, started));
        self.span = Some((first.min(job.submitted), last.max(started + job.run_time)));
    }

    pub(super) fn record_round(&mut self, took: Duration) {
        self.rounds += 1;
        self.deciding += took;
    }

    pub(super) fn summarise(mut self, machine: &Machine) -> Metrics {
        self.waits_s.sort_unstable_by(f64::total_cmp);
        let jobs = self.waits_s.len();
        let makespan_s = self.span.map_or(0.0, |(first, last)| last.since(first).as_secs_f64());
        Metrics {
            jobs_completed: jobs,
            mean_wait_s: ratio(self.waits_s.iter().sum(), jobs as f64),
            median_wait_s: quantile(&self.waits_s, 0.5),
            p99_wait_s: quantile(&self.waits_s, 0.99),
            mean_bounded_slowdown: ratio(self.slowdowns, jobs as f64),
            cpu_utilisation_pct: ratio(100.0 * self.cpu_seconds, machine.total("cpus") * makespan_s),
            gpu_allocation_pct: ratio(100.0 * self.gpu_seconds, machine.total(GPUS) * makespan_s),
            makespan_s,
            rounds: self.rounds,
            mean_decision_us: ratio(self.deciding.as_secs_f64() * 1e6, self.rounds as f64),
        }
    }
}

impl Metrics {
    /// The first run's metrics, with the GPU allocation and decision time averaged over all runs.
    pub(super) fn mean(runs: Vec<Self>) -> Self {
        let mean = |metric: fn(&Self) -> f64| ratio(runs.iter().map(metric).sum(), runs.len() as f64);
        let (gpu_allocation_pct, mean_decision_us) = (mean(|it| it.gpu_allocation_pct), mean(|it| it.mean_decision_us));
        Self { gpu_allocation_pct, mean_decision_us, ..runs.into_iter().next().unwrap_or_default() }
    }
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Interpolates between the two nearest values.
fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return 0.0 };
    let rank = fraction * last as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
