//! What people do to a job once it is submitted: change it, kill it and retry it.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::TaskId;
use apportion_types::JobState;

use super::{Job, JobInfo, JobSpec, Rerun, Results, Stage};
use crate::arena::sorted;
use crate::tasks::Kill;
use crate::{Cluster, Effect, Error, Launch};

/// What is `None` stays as it is.
#[derive(Debug, Clone, Copy, Default)]
pub struct JobChange {
    pub on_hold: Option<bool>,
    pub priority: Option<i32>,
    /// It holds for running tasks too.
    pub time_limit: Option<Duration>,
    /// Only for a service.
    pub count: Option<u32>,
}

impl Cluster {
    /// Changes a job that is live or could be retried. Like the other calls here, it refuses a name that several live jobs have.
    pub fn update_job(&mut self, id_or_name: &str, change: JobChange) -> Result<JobInfo, Error> {
        let job = self.resolve_job("", id_or_name)?;
        let (serial, former_origin) = (job.spec.serial, job.origin());
        let changed = self.changed_spec(job, change)?;
        self.jobs.edit_spec(serial).asked = changed;

        let origin = self.jobs[serial].origin();
        if origin != former_origin {
            self.withdraw_requests(serial);
        }
        for task in sorted(&self.jobs[serial].live) {
            if origin != former_origin {
                *self.tasks.live.edit(task, |task| &mut task.origin) = origin;
            }
            if change.time_limit.is_some() {
                self.send_time_limit(task);
            }
        }
        self.reviewed(serial)
    }

    fn changed_spec(&self, job: &Job, change: JobChange) -> Result<JobSpec, Error> {
        if matches!(job.state, JobState::Completing | JobState::Completed) {
            return Err(Error::Conflict(format!("job {} has completed", job.id())));
        }
        let (mut spec, rules) = (job.spec.asked.clone(), &self.config.job_rules);
        spec.on_hold = change.on_hold.unwrap_or(spec.on_hold);
        if let Some(priority) = change.priority {
            rules.check_priority(&spec, priority)?;
            spec.demand.priority = priority;
        }
        if let Some(limit) = change.time_limit {
            rules.check_time(&spec.demand.role, limit)?;
            Arc::make_mut(&mut spec.command).time_limit = Some(limit);
            spec.command.check()?;
        }
        if let Some(count) = change.count {
            if !spec.service {
                return Err(Error::Invalid(format!("job {} is no service, so its count cannot change", job.id())));
            }
            spec.demand.count = count;
            spec.check_service_count()?;
        }
        Ok(spec)
    }

    /// Tells a task's agent its job's time limit, unless that is known to be the one that it was launched with.
    pub(crate) fn send_time_limit(&mut self, id: TaskId) {
        let launch = &self.tasks[id].launch;
        let Some(command) = launch.job().map(|(job, _)| &self.jobs[job.serial].spec.command) else { return };
        let may_differ = !Arc::ptr_eq(command, &launch.command) || launch.id <= self.serials.inherited_launch;
        let limit = command.time_limit.filter(|_| may_differ);
        self.effects.extend(limit.map(|limit| Effect::TimeLimit { launch: Arc::clone(launch), limit }));
    }

    /// Cancels a job's waiting tasks and starts to stop its live ones.
    pub fn kill_job(&mut self, id_or_name: &str) -> Result<(), Error> {
        let job = self.resolve_job("", id_or_name)?;
        if job.state.has_ended() {
            return Ok(());
        }
        let (serial, unreachable) = (job.spec.serial, self.unreachable_launches(job.spec.serial));
        self.jobs[serial].killed = true;
        self.withdraw_requests(serial);
        sorted(&self.jobs[serial].live).into_iter().for_each(|task| self.kill(task));
        self.review_job(serial);
        // These end at once, and with the last of them the job may be forgotten.
        unreachable.iter().for_each(|launch| self.kill_unreachable(launch, Kill::default()));
        Ok(())
    }

    /// Runs again the tasks that have ended without finishing, and any that a kill kept from starting.
    pub fn retry_job(&mut self, id_or_name: &str) -> Result<JobInfo, Error> {
        let job = self.resolve_job("", id_or_name)?;
        let (serial, stopped) = (job.spec.serial, Vec::from_iter(job.reruns.at(Stage::Stopped)));
        self.check_retry(job, stopped.len())
            .map_err(|cause| Error::Conflict(format!("cannot retry {}: {cause}", job.id())))?;

        if job.spec.command.stdin {
            // Whoever fed it has left.
            Arc::make_mut(&mut self.jobs.edit_spec(serial).asked.command).stdin = false;
        }
        if self.jobs[serial].state.has_ended() {
            self.jobs.revive(serial);
            self.pin_job(serial);
            self.block_dependents(serial);
        }
        for &position in &stopped {
            let attempts = self.jobs[serial].reruns.attempts(position).forgiven();
            self.jobs.set_rerun(serial, position, Some(Rerun { stage: Stage::Requeued, attempts }));
        }
        let job = &mut self.jobs[serial];
        (job.killed, job.end_reason) = (false, None);
        job.retried = job.retried.saturating_add(stopped.len() as u32);
        job.results =
            Results { finished: if job.spec.service { 0 } else { job.results.finished }, ..Results::default() };
        job.retry_gang();
        if job.awaiting > 0 {
            self.await_dependencies(serial);
        }
        self.update_state(serial);
        self.reviewed(serial)
    }

    fn check_retry(&self, job: &Job, stopped: usize) -> Result<(), Error> {
        if let Some(Launch { task, agent, .. }) = self.given_up_but_not_dead(job) {
            let host = &agent.hostname;
            let way_out = format!("wait for that agent to end it, or run `apportion mark-gone {}`", agent.id);
            return Err(Error::Conflict(format!("its task {task} may still be running on {host}; {way_out}")));
        }
        let is_live = !job.state.has_ended();
        let refusal = match job.state {
            JobState::Completing | JobState::Completed => "all of its tasks have finished",
            _ if is_live && job.killed => "it is still being killed",
            _ if is_live && (job.gang.is_some() || job.spec.service) => "it has not ended",
            _ if is_live && stopped == 0 => "none of its tasks has failed for good so far",
            _ if job.spec.command.terminal.is_some() => "it needs a terminal",
            _ if job.gang.is_none() && !job.spec.service && stopped < job.results.failed as usize => {
                "the master that ran it did not record which of its tasks failed"
            }
            _ if is_live => return Ok(()),
            _ => {
                self.config.job_rules.check_load(&self.jobs.load, &job.spec)?;
                return if job.awaiting > 0 { self.check_dependencies(&job.spec) } else { Ok(()) };
            }
        };
        Err(Error::Conflict(refusal.to_owned()))
    }

    /// An ended task of the job whose agent is unreachable, or has come back with it and is killing it.
    fn given_up_but_not_dead(&self, job: &Job) -> Option<&Launch> {
        let ended = self.tasks.ended().iter().map(|task| &*task.launch);
        ended.filter(|launch| launch.job().is_some_and(|(own, _)| own.serial == job.spec.serial)).find(|launch| {
            match self.agents_by_id.get(&launch.agent.id) {
                Some(&agent) => self.agents[agent].tasks.contains_key(&launch.id),
                None => self.absentees.may_be_running(launch),
            }
        })
    }

    fn reviewed(&mut self, serial: u64) -> Result<JobInfo, Error> {
        self.review_job(serial);
        let job = self.jobs.get(&serial).ok_or_else(|| Error::Conflict("the job has ended meanwhile".to_owned()))?;
        let mut info = self.job_info(job);
        info.waiting_for.take_if(|why| !why.is_certain());
        Ok(info)
    }
}
