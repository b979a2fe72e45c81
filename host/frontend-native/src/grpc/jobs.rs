//! Jobs and their tasks, from messages and to them.

use std::sync::Arc;
use std::time::Duration;

use apportion_access::Caller;
use apportion_core::{
    Affinity, Demand, Dependency, Error, Expected, JobChange, JobInfo, JobSpec, Selection, TaskInfo, TaskUsage, Time,
    UsageRow,
};
use apportion_driver::{Accepted, Killed, denied, settle_user};
use apportion_proto::convert::{
    read_command, read_job_state, read_role, read_seconds, read_task_state, write_job_state, write_quantities,
    write_resources, write_task_reason, write_task_state,
};
use apportion_proto::v1::{self, dependency::Outcome};
use apportion_types::{Array, Command, Invalid, JobState, Quantity, TaskState, printable};

use super::{read, write};

/// Short enough to be a valid name, however wide the characters.
const MAX_DEFAULT_NAME_CHARS: usize = 60;
const SECONDS_PER_HOUR: f64 = 3600.0;

pub(super) fn read_job(caller: &Caller, request: v1::SubmitJobRequest) -> Result<JobSpec, Error> {
    let v1::SubmitJobRequest {
        name,
        demand,
        command,
        no_requeue,
        labels,
        array,
        retries,
        after,
        service,
        on_hold,
        together,
        apart,
    } = request;
    let names_role = demand.as_ref().is_some_and(|demand| !demand.role.is_empty());
    let (mut demand, mut command) = (read::demand(demand)?, read_command(command)?);
    if !names_role {
        demand.role = caller.default_role();
    }
    caller.require_role(&demand.role).and_then(|()| settle_user(caller, &mut command)).map_err(denied)?;
    let array = read::non_empty(array).map(|text| text.parse::<Array>()).transpose().map_err(|it| it.at("array"))?;
    if let (Some(array), 0) = (&array, demand.count) {
        demand.count = array.count();
    }
    Ok(JobSpec {
        name: read::non_empty(name).unwrap_or_else(|| program_name(&command)).into(),
        owner: caller.owner().into(),
        labels,
        demand,
        affinity: Affinity { together: read::non_empty(together), apart: read::non_empty(apart) },
        command: Arc::new(command),
        array,
        after: read::each("after", after, read_dependency)?,
        retries,
        no_requeue,
        service,
        on_hold,
    })
}

fn program_name(command: &Command) -> String {
    let file = command.argv.first().and_then(|program| program.rsplit('/').find(|part| !part.is_empty()));
    file.unwrap_or("job").chars().filter(|c| !c.is_control()).take(MAX_DEFAULT_NAME_CHARS).collect()
}

fn read_dependency(v1::Dependency { job, outcome }: v1::Dependency) -> Result<Dependency, Invalid> {
    let expected = match Outcome::try_from(outcome) {
        Ok(Outcome::Completed) => Expected::Completed,
        Ok(Outcome::Any) => Expected::Any,
        Ok(Outcome::Failed) => Expected::Failed,
        Err(_) => return Err(Invalid::new(format!("{outcome} is not a known outcome"))),
    };
    Ok(Dependency { job, expected })
}

pub(super) fn read_change(request: &v1::UpdateJobRequest) -> Result<JobChange, Invalid> {
    let v1::UpdateJobRequest { on_hold, priority, time_limit_seconds, count, .. } = *request;
    let time_limit = time_limit_seconds.map(|seconds| read_seconds("time_limit_seconds", seconds)).transpose()?;
    Ok(JobChange { on_hold, priority, time_limit, count })
}

pub(super) fn read_job_filter(caller: &Caller, filter: Option<v1::Filter>) -> Result<Selection<JobState>, Invalid> {
    let mut selection = read_filter(caller, filter, read_job_state)?;
    if selection.states.contains(&JobState::Completed) {
        selection.states.push(JobState::Completing);
    }
    Ok(selection)
}

pub(super) fn read_task_filter(caller: &Caller, filter: Option<v1::Filter>) -> Result<Selection<TaskState>, Invalid> {
    read_filter(caller, filter, read_task_state)
}

fn read_filter<S: ToString + Copy>(
    caller: &Caller,
    filter: Option<v1::Filter>,
    state_numbered: fn(i32) -> Result<S, Invalid>,
) -> Result<Selection<S>, Invalid> {
    let v1::Filter { mine, owner, role, mut states, labels } = filter.unwrap_or_default();
    let owner = read::non_empty(owner);
    if mine && owner.is_some() {
        return Err(Invalid::new("a filter cannot name an owner as well as the caller"));
    }
    // The wire numbers its states from 1, with no gaps.
    let known = Vec::from_iter((1..).map_while(|number| state_numbered(number).ok()).map(|it| (it.to_string(), it)));
    let read_state = |name: &String| {
        known.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, state)| state).ok_or_else(|| {
            let names = Vec::from_iter(known.iter().map(|(name, _)| name.as_str())).join(", ");
            Invalid::new(format!("\"{}\" is no state; those are {names}", printable(name, 60)))
        })
    };
    states.sort_unstable();
    states.dedup();
    Ok(Selection {
        owner: owner.or_else(|| mine.then(|| caller.owner().to_owned())),
        role: read::non_empty(role).map(|role| read_role(&role)).transpose()?,
        states: states.iter().map(read_state).collect::<Result<_, _>>()?,
        labels,
    })
}

/// Figures that make no sense are left out, since refusing the update would lose the task's end.
pub(super) fn read_usage(usage: v1::TaskUsage) -> Option<TaskUsage> {
    Some(TaskUsage {
        run_time: read_seconds("run_seconds", usage.run_seconds).ok()?,
        cpu_time: Duration::try_from_secs_f64(usage.cpu_seconds).ok()?,
        peak_mem: Quantity::from_f64(usage.peak_mem).ok()?,
    })
}

pub(super) fn write_usage(usage: &TaskUsage) -> v1::TaskUsage {
    let (run_seconds, cpu_seconds) = (usage.run_time.as_secs_f64(), usage.cpu_time.as_secs_f64());
    v1::TaskUsage { run_seconds, cpu_seconds, peak_mem: usage.peak_mem.to_f64() }
}

pub(super) fn write_accepted(Accepted { job, warnings }: Accepted) -> v1::Job {
    v1::Job { warnings, ..write_job(job) }
}

pub(crate) fn write_job(info: JobInfo) -> v1::Job {
    let job = &info.job;
    v1::Job {
        id: job.id.clone(),
        name: job.name.as_ref().into(),
        owner: job.owner.as_ref().into(),
        labels: job.labels.clone(),
        state: write_job_state(info.state),
        demand: Some(write_demand(job)),
        argv: job.command.argv.clone(),
        image: job.command.image.clone().unwrap_or_default(),
        image_digest: job.image_digest.clone().unwrap_or_default(),
        array: job.array.as_ref().map(Array::to_string).unwrap_or_default(),
        after: job.after.iter().map(write_dependency).collect(),
        retries: job.retries,
        no_requeue: job.no_requeue,
        service: job.service,
        on_hold: job.on_hold,
        together: job.affinity.together.clone().unwrap_or_default(),
        apart: job.affinity.apart.clone().unwrap_or_default(),
        time_limit_seconds: job.command.time_limit.map(|limit| limit.as_secs_f64()),
        waiting_tasks: info.waiting,
        held_tasks: info.held,
        live_tasks: info.live,
        finished_tasks: info.finished,
        failed_tasks: info.failed,
        killed_tasks: info.killed,
        unreachable_tasks: info.unreachable,
        requeued_tasks: info.requeued,
        retried_tasks: info.retried,
        launched_tasks: info.launched,
        first_failure: info.first_failure.map(|failure| v1::job::Failure {
            task_id: failure.task.as_ref().into(),
            exit_code: failure.exit_code,
            message: failure.message.clone(),
        }),
        submitted_at: job.at.as_secs_f64(),
        ended_at: info.ended_at.map(Time::as_secs_f64),
        exit_code: info.exit_code,
        end_reason: info.end_reason.as_deref().unwrap_or_default().into(),
        waiting_reason: info.waiting_for.map(|cause| cause.to_string()).unwrap_or_default(),
        warnings: Vec::new(),
    }
}

fn write_dependency(Dependency { job, expected }: &Dependency) -> v1::Dependency {
    let outcome = match expected {
        Expected::Completed => Outcome::Completed,
        Expected::Any => Outcome::Any,
        Expected::Failed => Outcome::Failed,
    };
    v1::Dependency { job: job.clone(), outcome: outcome.into() }
}

fn write_demand(job: &JobSpec) -> v1::Demand {
    let Demand { role, size, count, priority, constraints, gang, revocable, .. } = &job.demand;
    v1::Demand {
        role: role.as_str().into(),
        size: write_quantities(size),
        count: *count,
        priority: *priority,
        constraints: write::texts(constraints),
        estimate_seconds: job.estimate().map(|estimate| estimate.as_secs_f64()),
        gang: *gang,
        revocable: revocable.iter().cloned().collect(),
    }
}

pub(crate) fn write_task(task: TaskInfo) -> v1::Task {
    let TaskInfo { launch, state, reason, message, exit_code, ended_at, requeued, healthy, usage, .. } = task;
    v1::Task {
        id: launch.task.as_ref().into(),
        name: launch.name.as_ref().into(),
        framework_id: launch.framework.as_ref().into(),
        job_id: launch.job().map(|(job, _)| job.id.clone()).unwrap_or_default(),
        index: launch.job().map(|(job, position)| job.index_at(position)),
        owner: launch.owner.as_ref().into(),
        role: launch.role.as_str().into(),
        agent_id: launch.agent.id.as_ref().into(),
        hostname: launch.agent.hostname.clone(),
        address: launch.agent.host().into(),
        resources: write_resources(&launch.resources),
        gpus: write::gpus(&launch.gpus),
        state: write_task_state(state),
        reason: reason.map(write_task_reason).unwrap_or_default(),
        message,
        exit_code,
        healthy,
        usage: usage.as_deref().map(write_usage),
        launched_at: launch.at.as_secs_f64(),
        ended_at: ended_at.map(Time::as_secs_f64),
        requeued,
    }
}

pub(super) fn write_killed(killed: Killed) -> v1::KillResponse {
    match killed {
        Killed::Job { id, already_ended } => v1::KillResponse { job_id: id, task_id: String::new(), already_ended },
        Killed::Task { id, already_ended } => {
            v1::KillResponse { job_id: String::new(), task_id: id.as_ref().into(), already_ended }
        }
    }
}

pub(super) fn write_usage_row(UsageRow { day, name, usage }: UsageRow) -> v1::get_usage_response::Row {
    v1::get_usage_response::Row {
        day: day.as_secs_f64(),
        name,
        hours: usage.seconds.into_iter().map(|(resource, seconds)| (resource, seconds / SECONDS_PER_HOUR)).collect(),
        ended_tasks: usage.ended_tasks,
        cpu_time_hours: usage.cpu_seconds / SECONDS_PER_HOUR,
    }
}
