//! The jobs to replay, whatever format they came in.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use apportion_core::Time;
use apportion_types::{Constraint, Quantities, Role};
use serde::Serialize;

use super::machine::Machine;

/// A job of one task.
#[derive(Debug, PartialEq)]
pub(super) struct Job {
    /// Where it is in its file.
    pub(super) line: usize,
    pub(super) submitted: Time,
    pub(super) run_time: Duration,
    pub(super) estimate: Option<Duration>,
    pub(super) role: Role,
    pub(super) size: Quantities,
    pub(super) constraints: Vec<Constraint>,
}

/// Why a row of a trace is not replayed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SkipCause {
    NoSubmitTime,
    NoSize,
    NoRunTime,
    FitsNoNode,
}

impl fmt::Display for SkipCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSubmitTime => "no submit time is given",
            Self::NoSize => "no size is given",
            Self::NoRunTime => "no run time is given",
            Self::FitsNoNode => "the job fits no node",
        })
    }
}

/// The rows that were skipped for one cause.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Skipped {
    pub(super) cause: SkipCause,
    pub(super) rows: usize,
    pub(super) first_line: usize,
}

#[derive(Debug, Default)]
pub(super) struct Workload {
    /// In the order of the file.
    pub(super) jobs: Vec<Job>,
    skipped: BTreeMap<SkipCause, Skipped>,
}

impl Workload {
    pub(super) fn skip(&mut self, line: usize, cause: SkipCause) {
        self.skipped.entry(cause).or_insert(Skipped { cause, rows: 0, first_line: line }).rows += 1;
    }

    pub(super) fn skipped(&self) -> impl Iterator<Item = Skipped> {
        self.skipped.values().copied()
    }

    /// Skips the jobs that are too large even for an empty node, and so would block a strict queue for ever.
    pub(super) fn skip_misfits(&mut self, machine: &Machine) {
        let capacities: HashSet<_> = machine.groups.iter().map(|group| group.resources.quantities()).collect();
        let fits = |job: &Job| capacities.iter().any(|capacity| capacity.covers(&job.size));
        for misfit in self.jobs.extract_if(.., |job| !fits(job)).collect::<Vec<_>>() {
            self.skip(misfit.line, SkipCause::FitsNoNode);
        }
    }
}
