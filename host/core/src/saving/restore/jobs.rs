use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apportion_types::Invalid;

use super::RestoreError;
use crate::jobs::Job;
use crate::requests::Origin;
use crate::saving::convert::{read_amounts, read_case, read_command};
use crate::saving::key::Key;
use crate::saving::records::{self, JOB_STATES};
use crate::{Cluster, Demand, SubmittedJob, Time};

#[derive(Default)]
pub(super) struct SavedJob {
    pub(super) job: Option<records::Job>,
    pub(super) progress: Option<records::Progress>,
    pub(super) reruns: Vec<(u32, records::Rerun)>,
}

impl SavedJob {
    fn read(self, serial: u64) -> Result<Job, Invalid> {
        let (record, progress) = self.job.zip(self.progress).ok_or_else(|| Invalid::new("a part of it is missing"))?;
        let demand = Demand {
            role: record.role.parse()?,
            size: read_amounts(record.size)?,
            count: record.count,
            priority: record.priority,
            constraints: record.constraints.iter().map(|text| text.parse()).collect::<Result<_, _>>()?,
            estimate: record.estimate.map(Duration::from_millis),
            gang: record.gang,
            revocable: record.revocable.into_iter().collect(),
        };
        let accounted = u64::from(progress.finished) + u64::from(progress.failed) + self.reruns.len() as u64;
        if demand.count > Demand::MAX_COUNT || progress.next_index > demand.count || accounted > u64::from(demand.count)
        {
            return Err(Invalid::new("its counts of tasks do not add up"));
        }
        let estimate = demand.estimate.unwrap_or_default();
        let origin = Origin { serial: record.request, priority: demand.priority, estimate };
        let (command, at) = (Arc::new(read_command(record.command)), Time::from_millis(record.submitted_at));
        let submitted = SubmittedJob { id: record.id, serial, name: record.name.into(), demand, command, at };
        let mut job = Job {
            state: read_case(JOB_STATES, progress.state)?,
            next_index: progress.next_index,
            finished: progress.finished,
            failed: progress.failed,
            requeued: progress.requeued,
            first_failure: progress.first_failure,
            killed: progress.is_killed,
            ended_at: progress.ended_at.map(Time::from_millis),
            ..Job::new(submitted, origin)
        };
        for (index, records::Rerun { requeues, waits_for_gang }) in self.reruns {
            if waits_for_gang { &mut job.evicted } else { &mut job.reruns }.push(index);
            job.requeues.extend((requeues > 0).then_some((index, requeues)));
        }
        Ok(job)
    }
}

impl Cluster {
    /// They have no accounts or requests until [`Cluster::resume_jobs`].
    pub(super) fn restore_jobs(&mut self, saved: BTreeMap<u64, SavedJob>) -> Result<(), RestoreError> {
        for (serial, saved) in saved {
            let job = saved.read(serial).map_err(|cause| RestoreError::damaged(Key::Job(serial), cause))?;
            self.jobs.by_serial.insert(serial, job);
        }
        Ok(())
    }
}
