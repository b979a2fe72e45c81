//! When the jobs of one replay arrive: as in the trace or in a resample of it, and at some load.

use std::time::Duration;

use apportion_core::Time;
use fastrand::Rng;

use super::trace::Trace;
use super::workload::Job;

/// With fewer blocks than this, resamples would be too much alike to show what chance can do.
const MIN_BLOCKS: u32 = 8;
/// Longest first. A long block keeps more of the rhythm of work, and of the queues that build up.
const BLOCKS: [(Duration, &str); 3] =
    [(Duration::from_hours(7 * 24), "weeks"), (Duration::from_hours(24), "days"), (Duration::from_hours(1), "hours")];

#[derive(Debug, Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub(crate) at: Time,
    pub(crate) job: &'a Job,
}

pub(crate) struct Arrivals<'a> {
    pub(crate) trace: &'a Trace,
    /// In order of time.
    pub(crate) jobs: Vec<Arrival<'a>>,
    load: f64,
}

/// How a trace is cut up to be resampled.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Blocks {
    /// The jobs before this stay where they are.
    start: Time,
    length: Duration,
    count: u32,
    /// What the blocks are, in the plural.
    pub(crate) name: &'static str,
}

impl<'a> Arrivals<'a> {
    pub(crate) fn of(trace: &'a Trace) -> Self {
        let mut jobs = Vec::from_iter(trace.workload.jobs.iter().map(|job| Arrival { at: job.submitted, job }));
        jobs.sort_by_key(|arrival| arrival.at);
        Self { trace, jobs, load: 1.0 }
    }

    /// Puts in the place of each block one that is drawn at random, so that some come twice and others never.
    pub(crate) fn resampled(self, Blocks { start, length, count, .. }: Blocks, seed: u64) -> Self {
        let start_of = |block: u32| start + length * block;
        let first_in = |block| self.jobs.partition_point(|arrival| arrival.at < start_of(block));
        let (mut rng, mut jobs) = (Rng::with_seed(seed), self.jobs[..first_in(0)].to_vec());
        for place in 0..count {
            let drawn = rng.u32(..count);
            let moved = |it: &Arrival<'a>| Arrival { at: start_of(place) + it.at.since(start_of(drawn)), ..*it };
            jobs.extend(self.jobs[first_in(drawn)..first_in(drawn + 1)].iter().map(moved));
        }
        Self { jobs, ..self }
    }

    /// Brings everything closer together in time. Run times stay as they are.
    pub(crate) fn at_load(mut self, load: f64) -> Self {
        self.load = load;
        self.jobs.iter_mut().for_each(|arrival| arrival.at = scaled(arrival.at, load));
        self
    }

    /// Changes to nodes or roles, each at the time that it has under this load.
    pub(crate) fn in_step<T>(&self, changes: Vec<(Time, T)>) -> Vec<(Time, T)> {
        changes.into_iter().map(|(at, change)| (scaled(at, self.load), change)).collect()
    }
}

fn scaled(at: Time, load: f64) -> Time {
    Time::from_millis((at.as_millis() as f64 / load).round() as i64)
}

impl Blocks {
    /// Gives nothing if the jobs all arrive at once.
    pub(crate) fn of(trace: &Trace) -> Option<Self> {
        let jobs = Arrivals::of(trace).jobs;
        // A trace may begin with a few stragglers, which would add many empty blocks.
        let start = jobs.get(jobs.len() / 100)?.at.max(trace.workload.opening);
        let span = Some(jobs.last()?.at.since(start)).filter(|span| !span.is_zero())?;
        let eighth = (Duration::from_millis(span.as_millis() as u64 / u64::from(MIN_BLOCKS) + 1), "eighths");
        let (length, name) = BLOCKS.into_iter().find(|&(length, _)| length * MIN_BLOCKS <= span).unwrap_or(eighth);
        Some(Self { start, length, count: (span.as_millis() / length.as_millis()) as u32 + 1, name })
    }
}
