//! The jobs to run, whatever format they came in.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::Time;
use apportion_types::{Constraint, Quantities, Quantity, Role};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

pub(crate) const CPUS: &str = "cpus";
pub(crate) const MEM: &str = "mem";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Job {
    /// Where it is in its file.
    pub(crate) line: usize,
    pub(crate) name: String,
    /// Who submitted it. It is empty if that is not known.
    pub(crate) owner: Arc<str>,
    pub(crate) role: Role,
    pub(crate) labels: Arc<BTreeMap<String, String>>,
    pub(crate) shape: Arc<Shape>,
    pub(crate) priority: i32,
    pub(crate) estimate: Option<Duration>,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) submitted: Time,
    /// The run time of the longest task, and of any task that is not in `task_run_times`.
    pub(crate) run_time: Duration,
    /// By the task's index.
    pub(crate) task_run_times: BTreeMap<u32, Duration>,
    /// The lines of the jobs that have to end before it starts.
    pub(crate) after: Vec<usize>,
    /// When its tasks really ran, if the trace tells.
    pub(crate) stints: Vec<Stint>,
    /// Whether it fits the nodes only until their attributes change, so that it can miss its chance.
    pub(crate) may_expire: bool,
}

/// What a job needs of the nodes. Jobs that need the same share one, which keeps a long trace small.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    /// What each task needs. It has no zeros.
    pub(crate) size: Quantities,
    pub(crate) count: u32,
    pub(crate) gang: bool,
    /// Whether it is one task only because the trace does not say how many nodes it had.
    pub(crate) is_divisible: bool,
    pub(crate) constraints: Vec<Constraint>,
    pub(crate) together: Option<String>,
    pub(crate) apart: Option<String>,
    /// For a job that runs only so many of its tasks at once.
    pub(crate) max_running: Option<u32>,
}

/// A stretch of time for which some of a job's tasks really ran.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Stint {
    pub(crate) start: Time,
    pub(crate) length: Duration,
    /// Whether it is that of all the job's tasks, or of one.
    pub(crate) is_whole_job: bool,
    /// As in `node[1-4],other`. It is empty if they are not known.
    pub(crate) hosts: Box<str>,
}

impl Job {
    pub(crate) fn run_time_of(&self, task: u32) -> Duration {
        self.task_run_times.get(&task).copied().unwrap_or(self.run_time)
    }

    /// Says that all of its tasks really started at this time, and ran for its run time.
    pub(crate) fn started(mut self, start: Option<Time>, hosts: &str) -> Self {
        // Local time goes back by an hour once a year, and so a job can seem to start before it was submitted.
        let start = start.map(|start| start.max(self.submitted));
        let stint = start.map(|start| Stint { start, length: self.run_time, is_whole_job: true, hosts: hosts.into() });
        self.stints = stint.map_or_else(Vec::new, |stint| vec![stint]);
        self
    }

    /// In thousandths of a CPU, times seconds.
    pub(crate) fn cpu_time(&self) -> f64 {
        self.shape.amount(CPUS) * f64::from(self.shape.count) * self.run_time.as_secs_f64()
    }
}

impl Shape {
    /// One task that needs these amounts, of which any may be zero.
    pub(crate) fn of<'a>(amounts: impl IntoIterator<Item = (&'a str, Quantity)>) -> Self {
        let amounts = amounts.into_iter().filter(|&(_, amount)| amount > Quantity::ZERO);
        Self { size: amounts.map(|(name, amount)| (name.to_owned(), amount)).collect(), count: 1, ..Self::default() }
    }

    /// How many thousandths of a resource each task needs.
    pub(crate) fn amount(&self, resource: &str) -> f64 {
        self.size.get(resource).unwrap_or_default().thousandths() as f64
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.size.is_empty() || self.count == 0
    }

    /// How many of its tasks have to find room at one moment.
    pub(crate) fn tasks_at_once(&self) -> u32 {
        if self.gang { self.count } else { 1 }
    }
}

/// Why a row of a trace is not run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SkipCause {
    CommentedOut,
    CutOff,
    Repeated,
    UnknownEvent,
    NoSubmitTime,
    NoSize,
    NoRunTime,
    NeverStarted,
    EndsBeforeStart,
    Revocable,
    FitsNoNode,
    GangTooLarge,
    OverLimit,
}

impl fmt::Display for SkipCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CommentedOut => "it starts with #, which marks a comment",
            Self::CutOff => "the line is cut off",
            Self::Repeated => "a later row is about the same run of the same job",
            Self::UnknownEvent => "this release does not know the event",
            Self::NoSubmitTime => "no submit time is given",
            Self::NoSize => "no size is given",
            Self::NoRunTime => "no run time is given",
            Self::NeverStarted => "the job never started, so its run time is unknown",
            Self::EndsBeforeStart => "the job ends before it starts",
            Self::Revocable => "the job needs revocable resources, which are not recorded",
            Self::FitsNoNode => "the job fits no node",
            Self::GangTooLarge => "the nodes cannot hold the whole gang",
            Self::OverLimit => "the job is larger than its role's limit",
        })
    }
}

/// The rows that were skipped for one cause.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Skipped {
    pub(crate) cause: SkipCause,
    pub(crate) rows: usize,
    /// More than the rows if one of those is an array that still waits.
    #[serde(skip)]
    pub(crate) jobs: usize,
    pub(crate) first_line: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Workload {
    /// In the order of the file.
    pub(crate) jobs: Vec<Job>,
    /// Jobs that arrive before this are left over from a time of which the trace tells nothing else.
    pub(crate) opening: Time,
    skipped: BTreeMap<SkipCause, Skipped>,
    /// The [CPU time](Job::cpu_time) of the skipped rows, as far as it is known.
    skipped_cpu_time: f64,
    shapes: FxHashSet<Arc<Shape>>,
    labels: FxHashSet<Arc<BTreeMap<String, String>>>,
}

impl Workload {
    pub(crate) fn add(&mut self, line: usize, row: Result<Job, SkipCause>) {
        match row {
            Ok(job) => {
                let (shape, labels) = (shared(&mut self.shapes, job.shape), shared(&mut self.labels, job.labels));
                self.jobs.push(Job { shape, labels, ..job });
            }
            Err(cause) => self.skip(line, cause),
        }
    }

    pub(crate) fn skip(&mut self, line: usize, cause: SkipCause) {
        self.skip_several(line, cause, 1);
    }

    /// Skips a row that stands for this many jobs.
    pub(crate) fn skip_several(&mut self, line: usize, cause: SkipCause, jobs: usize) {
        let skipped = self.skipped.entry(cause).or_insert(Skipped { cause, rows: 0, jobs: 0, first_line: line });
        skipped.rows += 1;
        skipped.jobs += jobs;
        skipped.first_line = skipped.first_line.min(line);
    }

    /// Skips each job for which `obstacle` gives a cause.
    pub(crate) fn skip_jobs(&mut self, mut obstacle: impl FnMut(&mut Job) -> Option<SkipCause>) {
        let mut jobs = std::mem::take(&mut self.jobs);
        jobs.retain_mut(|job| {
            let Some(cause) = obstacle(job) else { return true };
            self.skip(job.line, cause);
            self.skipped_cpu_time += if cause == SkipCause::Repeated { 0.0 } else { job.cpu_time() };
            false
        });
        self.jobs = jobs;
    }

    /// Replaces the jobs' shapes. `change` sees each distinct one once, and gives nothing if it is to stay.
    pub(crate) fn reshape(&mut self, mut change: impl FnMut(&Shape) -> Option<Shape>) {
        let mut changed = FxHashMap::default();
        self.shapes.clear();
        for job in &mut self.jobs {
            let new = changed
                .entry(job.shape.clone())
                .or_insert_with_key(|old| shared(&mut self.shapes, change(old).map_or_else(|| old.clone(), Arc::new)));
            job.shape = new.clone();
        }
    }

    /// Each distinct shape with its number of jobs, in no particular order.
    pub(crate) fn shapes(&self) -> FxHashMap<&Shape, u64> {
        let mut counts = FxHashMap::default();
        self.jobs.iter().for_each(|job| *counts.entry(&*job.shape).or_default() += 1);
        counts
    }

    pub(crate) fn skipped(&self) -> impl Iterator<Item = Skipped> {
        self.skipped.values().copied()
    }

    /// The share of the jobs that was skipped, and the share of the CPU time.
    pub(crate) fn skipped_shares(&self) -> (f64, f64) {
        let jobs = self.skipped().filter(|it| it.cause != SkipCause::Repeated).map(|it| it.jobs as f64).sum();
        let share = |skipped: f64, kept: f64| if skipped > 0.0 { skipped / (skipped + kept) } else { 0.0 };
        (share(jobs, self.jobs.len() as f64), share(self.skipped_cpu_time, self.jobs.iter().map(Job::cpu_time).sum()))
    }

    pub(crate) fn has_rows(&self) -> bool {
        !self.jobs.is_empty() || !self.skipped.is_empty()
    }
}

/// The one in `known` that equals `value`, which is added if there is none.
fn shared<T: Eq + Hash>(known: &mut FxHashSet<Arc<T>>, value: Arc<T>) -> Arc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        known.insert(value.clone());
        value
    })
}
