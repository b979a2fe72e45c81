//! Those of a job's tasks that have ended at least once without being done. The others need no record.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::Time;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub(crate) struct Rerun {
    pub(crate) stage: Stage,
    pub(crate) attempts: Attempts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// It waits with the job's other tasks.
    Requeued,
    Launched,
    /// It runs again only if somebody retries the job, or its service needs another task.
    Stopped,
    /// It has failed, and from this time on waits by itself, so that it can be kept from the agent where it did.
    Retrying(Time),
}

/// What has become of the earlier attempts at one task, or at a gang.
#[derive(Debug, Clone, Default)]
pub(crate) struct Attempts {
    pub(crate) ended: u32,
    /// How many died with their machine, and how many failed. A retry of the job starts both afresh.
    pub(crate) crashes: u32,
    pub(crate) failures: u32,
    /// How many in a row could not get their image because of an outage. It only lengthens the back-off, and is not saved.
    pub(crate) outages: u32,
    /// The agent of the last one, if that failed.
    pub(crate) failed_on: Option<Arc<str>>,
    /// Where a reclaimer wants the next one. It is not saved, since placeholders are not.
    pub(crate) moving_to: Option<Arc<str>>,
}

/// By the tasks' positions. They change only through [`Jobs`](super::Jobs), which notes that for the store.
#[derive(Debug, Default)]
pub(crate) struct Reruns {
    by_position: BTreeMap<u32, Rerun>,
    by_stage: BTreeSet<(Stage, u32)>,
    requeued: u32,
    retrying: u32,
}

impl Attempts {
    /// The pause after the last failure or outage, which doubles with each.
    pub(super) fn backoff(&self) -> Duration {
        MAX_BACKOFF.min(FIRST_BACKOFF * 2u32.pow(self.failures.saturating_add(self.outages).clamp(1, 16) - 1))
    }

    /// For a job that somebody retries.
    pub(super) fn forgiven(&self) -> Self {
        Self { ended: self.ended, ..Self::default() }
    }
}

impl Reruns {
    pub(crate) fn get(&self, position: u32) -> Option<&Rerun> {
        self.by_position.get(&position)
    }

    pub(crate) fn range(&self, positions: RangeInclusive<u32>) -> impl Iterator<Item = (u32, &Rerun)> {
        self.by_position.range(positions).map(|(&position, rerun)| (position, rerun))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Rerun)> {
        self.range(0..=u32::MAX)
    }

    pub(super) fn attempts(&self, position: u32) -> Attempts {
        self.get(position).map(|rerun| rerun.attempts.clone()).unwrap_or_default()
    }

    /// The positions at a stage other than [`Stage::Retrying`], lowest first.
    pub(crate) fn at(&self, stage: Stage) -> impl DoubleEndedIterator<Item = u32> {
        self.by_stage.range((stage, 0)..=(stage, u32::MAX)).map(|&(_, position)| position)
    }

    /// The positions whose back-off ends at `from` or later, each with that time, earliest first.
    pub(super) fn retrying_from(&self, from: Time) -> impl DoubleEndedIterator<Item = (Time, u32)> {
        self.by_stage.range((Stage::Retrying(from), 0)..).filter_map(|&(stage, position)| match stage {
            Stage::Retrying(at) => Some((at, position)),
            _ => None,
        })
    }

    pub(super) fn requeued(&self) -> u32 {
        self.requeued
    }

    /// How many are requeued or retrying.
    pub(crate) fn waiting(&self) -> u32 {
        self.requeued + self.retrying
    }

    pub(super) fn set(&mut self, position: u32, rerun: Option<Rerun>) {
        if let Some(former) = self.by_position.remove(&position) {
            self.by_stage.remove(&(former.stage, position));
            self.counter(former.stage).into_iter().for_each(|count| *count -= 1);
        }
        if let Some(rerun) = rerun {
            self.by_stage.insert((rerun.stage, position));
            self.counter(rerun.stage).into_iter().for_each(|count| *count += 1);
            self.by_position.insert(position, rerun);
        }
    }

    fn counter(&mut self, stage: Stage) -> Option<&mut u32> {
        match stage {
            Stage::Requeued => Some(&mut self.requeued),
            Stage::Retrying(_) => Some(&mut self.retrying),
            Stage::Launched | Stage::Stopped => None,
        }
    }
}
