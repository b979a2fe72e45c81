use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apportion_types::{Array, Invalid};

use super::RestoreError;
use crate::jobs::{Attempts, Disruption, Gang, Job, Rendezvous, Rerun, Results, Stage};
use crate::saving::convert::{read_amounts, read_case, read_command};
use crate::saving::key::Key;
use crate::saving::records::{self, DISRUPTIONS, EXPECTATIONS, JOB_STATES, STAGES};
use crate::{Affinity, Cluster, Demand, Dependency, Failure, JobSpec, SubmittedJob, Time};

#[derive(Default)]
pub(super) struct SavedJob {
    pub(super) job: Option<records::Job>,
    pub(super) progress: Option<records::Progress>,
    pub(super) reruns: Vec<records::Rerun>,
}

impl SavedJob {
    /// Takes a record of format 1.
    pub(super) fn add_requeued(&mut self, position: u32, record: &records::Requeued) {
        let attempts = Some(records::Attempts { ended: record.requeues, ..Default::default() });
        self.reruns.push(records::Rerun { position, attempts, ..Default::default() });
    }
}

fn read_spec(serial: u64, record: records::Job) -> Result<SubmittedJob, Invalid> {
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
    let dependency =
        |it: records::Dependency| Ok(Dependency { expected: read_case(EXPECTATIONS, it.expected)?, job: it.job });
    let asked = JobSpec {
        name: record.name.into(),
        owner: record.owner.into(),
        labels: record.labels,
        demand,
        affinity: Affinity { together: record.together, apart: record.apart },
        command: Arc::new(read_command(record.command)),
        array: record.array.map(|text| text.parse::<Array>()).transpose()?,
        after: record.after.into_iter().map(dependency).collect::<Result<_, Invalid>>()?,
        retries: record.retries,
        no_requeue: record.no_requeue,
        service: record.service,
        on_hold: record.on_hold,
    };
    let rendezvous =
        |records::Rendezvous { host, port, hosts, first_ranks }| Rendezvous { host, port, hosts, first_ranks };
    let rendezvous = record.rendezvous.map(rendezvous).map(Box::new);
    let (at, image_digest) = (Time::from_millis(record.submitted_at), record.image_digest);
    Ok(SubmittedJob { id: record.id, serial, at, asked, rendezvous, image_digest })
}

fn read_attempts(record: Option<records::Attempts>) -> Attempts {
    let records::Attempts { ended, crashes, failures, failed_on } = record.unwrap_or_default();
    Attempts { ended, crashes, failures, failed_on: failed_on.map(Into::into), ..Attempts::default() }
}

fn read_job(spec: SubmittedJob, arrival: u64, progress: records::Progress) -> Result<Job, Invalid> {
    let has_failure = progress.failure_code.is_some() || !progress.failure_task.is_empty();
    let (task, exit_code, message) = (progress.failure_task.into(), progress.failure_code, progress.failure_message);
    let results = Results {
        finished: progress.finished,
        failed: progress.failed,
        killed: progress.killed.min(progress.failed),
        first_failure: has_failure.then(|| Arc::new(Failure { task, exit_code, message })),
    };
    let mut job = Job {
        state: read_case(JOB_STATES, progress.state)?,
        ended_at: progress.ended_at.map(Time::from_millis),
        killed: progress.is_killed,
        end_reason: progress.end_reason.map(Into::into),
        // They are counted when the job is resumed or retried.
        awaiting: progress.is_awaiting.into(),
        next_position: progress.next_position,
        results,
        launched: progress.launched,
        requeued: progress.requeued,
        retried: progress.retried,
        ..Job::new(spec, arrival)
    };
    if let Some((gang, records::Gang { disruption, parked, attempts, retry_at })) = job.gang.as_mut().zip(progress.gang)
    {
        let disruption = disruption.map(|it| read_case(DISRUPTIONS, it)).transpose()?;
        **gang = Gang { disruption, parked, attempts: read_attempts(attempts), retry_at: Time::from_millis(retry_at) };
    }
    Ok(job)
}

/// A service has positions and results beyond its count.
fn adds_up(job: &Job) -> bool {
    let (count, parked) = (job.spec.demand.count, job.gang.as_ref().map_or(0, |gang| gang.parked));
    let accounted: u64 =
        [job.results.finished, job.results.failed, parked, job.reruns.waiting()].map(u64::from).iter().sum();
    let is_within_count = job.next_position <= count && accounted <= u64::from(count);
    count <= Demand::MAX_COUNT
        && job.spec.array.as_ref().is_none_or(|array| array.count() == count)
        && job.reruns.iter().all(|(position, _)| position < job.next_position)
        && (is_within_count || (job.spec.service && job.next_position < u32::MAX / 2))
}

impl Cluster {
    /// They have no accounts or requests until [`Cluster::resume_jobs`].
    pub(super) fn restore_jobs(&mut self, saved: BTreeMap<u64, SavedJob>) -> Result<(), RestoreError> {
        saved.into_iter().try_for_each(|(serial, saved)| {
            self.restore_job(serial, saved).map_err(|cause| RestoreError::damaged(Key::Job(serial), cause))
        })
    }

    fn restore_job(&mut self, serial: u64, saved: SavedJob) -> Result<(), Invalid> {
        let (record, progress) =
            saved.job.zip(saved.progress).ok_or_else(|| Invalid::new("a part of it is missing"))?;
        let arrival = record.request;
        self.jobs.insert(read_job(read_spec(serial, record)?, arrival, progress)?);
        for records::Rerun { position, stage, retry_at, attempts } in saved.reruns {
            let stage = retry_at.map_or(read_case(STAGES, stage), |at| Ok(Stage::Retrying(Time::from_millis(at))))?;
            self.jobs.set_rerun(serial, position, Some(Rerun { stage, attempts: read_attempts(attempts) }));
        }
        adds_up(&self.jobs[serial]).then_some(()).ok_or_else(|| Invalid::new("its counts of tasks do not add up"))
    }

    /// Brings the jobs of format 1 up to date.
    pub(super) fn migrate_jobs(&mut self) {
        let mut gangs = Vec::new();
        for serial in Vec::from_iter(self.jobs.keys().copied()) {
            let job = &mut self.jobs[serial];
            let (ended, live) = (job.results.finished + job.results.failed, job.live.len() + job.unreachable.len());
            job.launched = (ended + live as u32).saturating_add(job.requeued);
            gangs.extend((job.gang.is_some() && !job.state.has_ended()).then_some(serial));
            self.jobs.note_all_reruns(serial);
        }
        gangs.into_iter().for_each(|serial| self.migrate_gang(serial));
    }

    /// Format 1 requeued a gang's members one by one. A gang that it left in part now fails, or starts again as a whole.
    fn migrate_gang(&mut self, serial: u64) {
        let job = &self.jobs[serial];
        let (parked, positions) =
            (job.reruns.waiting(), Vec::from_iter(job.reruns.iter().map(|(position, _)| position)));
        let ended = job.reruns.iter().map(|(_, rerun)| rerun.attempts.ended).max().unwrap_or(0);
        let is_evicting = job.live.iter().any(|&task| self.tasks[task].kill.is_some_and(|it| it.evicted_for.is_some()));
        let interruption = (is_evicting || parked > 0).then_some(Disruption::Interrupted);
        let disruption = (job.results.failed > 0).then_some(Disruption::Final).or(interruption);

        positions.into_iter().for_each(|position| self.jobs.set_rerun(serial, position, None));
        let attempts = Attempts { ended, ..Attempts::default() };
        self.jobs[serial].gang = Some(Box::new(Gang { disruption, parked, attempts, ..Gang::default() }));
        if disruption.is_some() {
            self.stop_members(serial);
        }
        self.withdraw_requests(serial);
        self.review_job(serial);
    }
}
