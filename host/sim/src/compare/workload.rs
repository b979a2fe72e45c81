//! The jobs to run, whatever format they came in.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{Demand, Time};
use apportion_types::Array;
use serde::Serialize;

pub(crate) const CPUS: &str = "cpus";
pub(crate) const MEM: &str = "mem";

#[derive(Debug, Clone, Default)]
pub(crate) struct Job {
    /// Where it is in its file.
    pub(crate) line: usize,
    pub(crate) name: String,
    /// Who submitted it. It is empty if that is not known.
    pub(crate) owner: Arc<str>,
    pub(crate) submitted: Time,
    /// The run time of the longest task, and of any task that is not in `task_run_times`.
    pub(crate) run_time: Duration,
    /// By the task's index.
    pub(crate) task_run_times: BTreeMap<u32, Duration>,
    /// Its size has no zeros.
    pub(crate) demand: Demand,
    /// For a job that runs only so many of its tasks at once.
    pub(crate) array: Option<Array>,
    /// The lines of the jobs that have to end before it starts.
    pub(crate) after: Vec<usize>,
}

impl Job {
    pub(crate) fn run_time_of(&self, task: u32) -> Duration {
        self.task_run_times.get(&task).copied().unwrap_or(self.run_time)
    }

    /// How many thousandths of a resource each task needs.
    pub(crate) fn amount(&self, resource: &str) -> f64 {
        self.demand.size.get(resource).unwrap_or_default().thousandths() as f64
    }
}

/// Why a row of a trace is not run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SkipCause {
    CommentedOut,
    CutOff,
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
    pub(crate) first_line: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Workload {
    /// In the order of the file.
    pub(crate) jobs: Vec<Job>,
    skipped: BTreeMap<SkipCause, Skipped>,
}

impl Workload {
    pub(crate) fn add(&mut self, line: usize, row: Result<Job, SkipCause>) {
        match row {
            Ok(job) => self.jobs.push(job),
            Err(cause) => self.skip(line, cause),
        }
    }

    pub(crate) fn skip(&mut self, line: usize, cause: SkipCause) {
        self.skipped.entry(cause).or_insert(Skipped { cause, rows: 0, first_line: line }).rows += 1;
    }

    pub(crate) fn skipped(&self) -> impl Iterator<Item = Skipped> {
        self.skipped.values().copied()
    }

    pub(crate) fn has_rows(&self) -> bool {
        !self.jobs.is_empty() || !self.skipped.is_empty()
    }
}
