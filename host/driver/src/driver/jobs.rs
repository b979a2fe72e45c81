//! Submitting and changing jobs, and keeping those who watch them informed.

use apportion_access::Caller;
use apportion_core::{Error, JobChange, JobInfo, JobSpec, Launch, TaskInfo};
use rustc_hash::FxHashMap;
use tracing::info;

use super::Driver;
use super::permissions::check_job;
use crate::outbox::{self, Ending, Events, Outbox, Queued};

#[derive(Debug)]
pub enum JobEvent {
    Job(Box<JobInfo>),
    Task(TaskInfo),
}

impl Queued for JobEvent {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Job(_) => size_of::<JobInfo>(),
            Self::Task(task) => task.message.len(),
        }
    }
}

/// A job that has been queued, and what its owner may not have meant.
#[derive(Debug)]
pub struct Accepted {
    pub job: JobInfo,
    pub warnings: Vec<String>,
}

struct Watcher {
    outbox: Outbox<JobEvent>,
    wants_tasks: bool,
}

/// The watchers of live jobs, by the job's serial.
#[derive(Default)]
pub(super) struct Watchers(FxHashMap<u64, Vec<Watcher>>);

impl Watchers {
    fn add(&mut self, job: u64, watcher: Watcher) {
        let watchers = self.0.entry(job).or_default();
        watchers.retain(|earlier| earlier.outbox.ending().is_none());
        watchers.push(watcher);
    }

    fn of(&self, job: u64) -> impl Iterator<Item = &Watcher> {
        self.0.get(&job).into_iter().flatten()
    }

    pub(super) fn task_changed(&self, task: &TaskInfo) {
        let watchers = task.launch.job().into_iter().flat_map(|(job, _)| self.of(job.serial));
        watchers.filter(|it| it.wants_tasks).for_each(|it| it.outbox.send(JobEvent::Task(task.clone())));
    }

    pub(super) fn job_changed(&mut self, job: &JobInfo) {
        self.of(job.job.serial).for_each(|watcher| watcher.outbox.send(JobEvent::Job(job.clone().into())));
        if job.state.has_ended() {
            self.0.remove(&job.job.serial).into_iter().flatten().for_each(|it| it.outbox.close(Ending::Done));
        }
    }
}

impl Driver {
    pub fn submit_job(&mut self, caller: &Caller, spec: JobSpec) -> Result<Accepted, Error> {
        self.check_store_has_room()?;
        let role = &spec.demand.role;
        let meant = self.cluster.role_mistaken_for(role);
        let warnings = Vec::from_iter(meant.map(|meant| format!("the role {role} is new; did you mean {meant}?")));
        let info = self.cluster.submit_job(spec)?;
        let job = &info.job;
        self.record_job(job);
        info!(
            job = job.id,
            name = job.name.as_ref(),
            role = job.demand.role.as_str(),
            tasks = job.demand.count,
            by = caller.name(),
            "job submitted"
        );
        Ok(Accepted { job: info, warnings })
    }

    pub fn update_job(&mut self, caller: &Caller, id_or_name: &str, change: JobChange) -> Result<JobInfo, Error> {
        let id = &self.job_of(caller, id_or_name)?.job.id.clone();
        let info = self.cluster.update_job(id, change)?;
        let JobChange { on_hold, priority, time_limit, count } = change;
        let time_limit_s = time_limit.map(|limit| limit.as_secs_f64());
        info!(job = info.job.id, on_hold, priority, time_limit_s, count, by = caller.name(), "job updated");
        Ok(info)
    }

    pub fn retry_job(&mut self, caller: &Caller, id_or_name: &str) -> Result<Accepted, Error> {
        let before = self.job_of(caller, id_or_name)?.job;
        let job = self.cluster.retry_job(&before.id)?;
        info!(job = job.job.id, by = caller.name(), "job retried");
        let warnings = [
            (before.command.stdin, "its task reads no standard input this time"),
            (before.on_hold, "it is on hold until it is released"),
        ];
        Ok(Accepted { job, warnings: warnings.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()).collect() })
    }

    /// A job that the caller may touch.
    pub(super) fn job_of(&self, caller: &Caller, id_or_name: &str) -> Result<JobInfo, Error> {
        let info = self.cluster.one_job_for(caller.owner(), id_or_name)?;
        check_job(caller, &info.job).map(|()| info)
    }

    /// The job and its tasks as they are, and then each change. The job comes last once it has ended.
    pub fn watch_job(&mut self, asker: &str, id_or_name: &str, wants_tasks: bool) -> Result<Events<JobEvent>, Error> {
        let job = self.cluster.job_for(asker, id_or_name).ok_or_else(|| self.cluster.no_job(id_or_name))?;
        // Spares a job that has yet to start the walk over every task.
        let tasks = if wants_tasks && job.launched > 0 { self.cluster.view().tasks(is_of(&job)) } else { Vec::new() };
        let tasks = tasks.into_iter().map(JobEvent::Task);
        let (serial, has_ended) = (job.job.serial, job.state.has_ended());
        let (outbox, events) = outbox::channel(self.journal.gate());
        if has_ended {
            tasks.chain([JobEvent::Job(job.into())]).for_each(|event| outbox.send(event));
            outbox.close(Ending::Done);
        } else {
            [JobEvent::Job(job.into())].into_iter().chain(tasks).for_each(|event| outbox.send(event));
            self.watchers.add(serial, Watcher { outbox, wants_tasks });
        }
        Ok(events)
    }
}

pub(super) fn is_of(job: &JobInfo) -> impl Fn(&Launch) -> bool {
    |launch| launch.job().is_some_and(|(own, _)| own.serial == job.job.serial)
}
