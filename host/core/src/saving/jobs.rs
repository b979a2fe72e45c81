//! Jobs as records.

use super::convert::{write_amounts, write_case, write_command, write_duration};
use super::records::{self, DISRUPTIONS, EXPECTATIONS, JOB_STATES, STAGES};
use crate::jobs::{Attempts, Job, RERUNS_PER_RECORD, Rendezvous, Rerun, Stage};
use crate::{Dependency, JobSpec, Time};

pub(super) fn job_record(job: &Job) -> records::Job {
    let JobSpec { name, owner, labels, demand, affinity, command, array, after, retries, no_requeue, service, on_hold } =
        &job.spec.asked;
    let dependency =
        |it: &Dependency| records::Dependency { job: it.job.clone(), expected: write_case(EXPECTATIONS, it.expected) };
    let rendezvous =
        |Rendezvous { host, port, hosts, first_ranks }| records::Rendezvous { host, port, hosts, first_ranks };
    records::Job {
        id: job.spec.id.clone(),
        name: name.to_string(),
        submitted_at: job.spec.at.as_millis(),
        command: Some(write_command(command)),
        role: demand.role.to_string(),
        size: write_amounts(&demand.size),
        count: demand.count,
        priority: demand.priority,
        constraints: demand.constraints.iter().map(ToString::to_string).collect(),
        estimate: demand.estimate.map(write_duration),
        gang: demand.gang,
        revocable: demand.revocable.iter().cloned().collect(),
        request: job.arrival,
        no_requeue: *no_requeue,
        owner: owner.to_string(),
        labels: labels.clone(),
        array: array.as_ref().map(ToString::to_string),
        after: after.iter().map(dependency).collect(),
        retries: *retries,
        service: *service,
        on_hold: *on_hold,
        together: affinity.together.clone(),
        apart: affinity.apart.clone(),
        rendezvous: job.spec.rendezvous.as_deref().cloned().map(rendezvous),
        image_digest: job.spec.image_digest.clone(),
    }
}

pub(super) fn progress_record(job: &Job) -> records::Progress {
    let failure = job.results.first_failure.as_deref();
    records::Progress {
        state: write_case(JOB_STATES, job.state),
        next_position: job.next_position,
        finished: job.results.finished,
        failed: job.results.failed,
        killed: job.results.killed,
        launched: job.launched,
        requeued: job.requeued,
        retried: job.retried,
        failure_code: failure.and_then(|failure| failure.exit_code),
        failure_task: failure.map(|failure| failure.task.to_string()).unwrap_or_default(),
        failure_message: failure.map(|failure| failure.message.clone()).unwrap_or_default(),
        gang: job.gang.as_ref().map(|gang| records::Gang {
            disruption: gang.disruption.map(|disruption| write_case(DISRUPTIONS, disruption)),
            parked: gang.parked,
            attempts: Some(attempts_record(&gang.attempts)),
            retry_at: gang.retry_at.as_millis(),
        }),
        is_killed: job.killed,
        is_awaiting: job.awaiting > 0,
        end_reason: job.end_reason.as_deref().map(str::to_owned),
        ended_at: job.ended_at.map(Time::as_millis),
    }
}

/// `None` if none of the record's positions has a rerun.
pub(super) fn reruns_record(job: &Job, first: u32) -> Option<records::Reruns> {
    let record = |(position, Rerun { stage, attempts }): (u32, &Rerun)| {
        let (stage, retry_at) = match *stage {
            Stage::Retrying(at) => (0, Some(at.as_millis())),
            stage => (write_case(STAGES, stage), None),
        };
        records::Rerun { position, stage, retry_at, attempts: Some(attempts_record(attempts)) }
    };
    let tasks = Vec::from_iter(job.reruns.range(first..=first + (RERUNS_PER_RECORD - 1)).map(record));
    (!tasks.is_empty()).then_some(records::Reruns { tasks })
}

fn attempts_record(&Attempts { ended, crashes, failures, ref failed_on, .. }: &Attempts) -> records::Attempts {
    records::Attempts { ended, crashes, failures, failed_on: failed_on.as_deref().map(str::to_owned) }
}
