//! A job's tasks starting, ending and waiting again, and the states that this takes the job through.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AgentId, RequestId};
use apportion_types::{JobState, TaskReason};
use smallvec::SmallVec;

use super::ending::Ending;
use super::{Attempts, Job, Rerun, Stage};
use crate::cluster::Timer;
use crate::ledger::Bundle;
use crate::tasks::{Kill, NewTask};
use crate::{Cluster, Effect, Launch, TaskKind, TaskStatus};

/// A service's task that has run this long was sound, so its back-off starts afresh.
const SOUND_RUN_TIME: Duration = Duration::from_secs(60);

impl Job {
    pub(super) fn due_state(&self) -> JobState {
        match () {
            () if self.running() > 0 => JobState::Running,
            () if self.unlaunched() > 0 || (self.spec.service && !self.killed) => JobState::Waiting,
            () if self.results.finished == self.spec.demand.count && !self.spec.service => JobState::Completing,
            () if self.killed && !self.has_failed_for_image() => JobState::Killed,
            () => JobState::Failed,
        }
    }

    /// Each attempt at an index has an id of its own.
    fn task_id(&self, position: u32) -> String {
        let of_task = self.reruns.get(position).map(|rerun| &rerun.attempts);
        let index = self.spec.index_at(position);
        match self.gang.as_ref().map(|gang| &gang.attempts).or(of_task).map_or(0, |attempts| attempts.ended) {
            0 => format!("{}.{index}", self.id()),
            earlier => format!("{}.{index}-{}", self.id(), u64::from(earlier) + 1),
        }
    }
}

impl Cluster {
    /// Launches a task of one of a job's requests, on a bundle that is already booked as used.
    pub(crate) fn launch_job_task(&mut self, serial: u64, request: RequestId, agent: AgentId, bundle: Bundle) {
        let job = &mut self.jobs[serial];
        let retry = job.retry_requests.iter().find(|&&(id, _)| id == request).map(|&(_, position)| position);
        let rerun = retry.or_else(|| job.reruns.at(Stage::Requeued).next());
        let position = rerun.unwrap_or(job.next_position);
        job.next_position += u32::from(rerun.is_none());
        job.launched = job.launched.saturating_add(1);
        let (id, origin, spec) = (job.task_id(position).into(), job.origin(), job.spec.clone());
        self.jobs.set_stage(serial, position, Stage::Launched);
        self.launch(NewTask {
            account: self.requests[request].account,
            agent,
            bundle,
            shared: self.volumes_for_job(agent, &spec.demand.role, &spec.command),
            id,
            name: spec.name.clone(),
            command: spec.command.clone(),
            payload: None,
            origin,
            kind: TaskKind::Job(spec, position),
        });
        self.update_state(serial);
        if retry.is_some() || !self.jobs[serial].spec.affinity.is_empty() {
            // Another task may have been waiting for its turn to ask.
            self.review_job_soon(serial);
        }
    }

    /// Counts the end of a task, if it is a job's, and returns whether it is to run again.
    /// [`Cluster::review_job`] must follow.
    pub(crate) fn count_job_task(
        &mut self,
        launch: &Launch,
        status: &TaskStatus,
        kill: Option<Kill>,
        is_dead: bool,
        moving_to: Option<Arc<str>>,
    ) -> bool {
        let Some((serial, position)) = launch.job().map(|(job, position)| (job.serial, position)) else { return false };
        let ending = Ending::of(status, kill, is_dead);
        self.review_image(serial, ending, status);
        if self.jobs[serial].gang.is_some() {
            return self.count_member(serial, ending, status);
        }
        // A service can do with another index in place of one that may still be running.
        let is_retired = self.jobs[serial].spec.service && !is_dead;
        let rerun = self.rerun_after(&self.jobs[serial], position, launch, ending, status.reason);
        let mut rerun = rerun.filter(|_| !is_retired);
        let (job, stage) = (&mut self.jobs[serial], rerun.as_ref().map(|rerun| rerun.stage));
        if let Some(rerun) = rerun.as_mut().filter(|_| stage == Some(Stage::Requeued) && moving_to.is_some()) {
            // Like a retry, it asks by itself and keeps off the agent where it was.
            rerun.stage = Stage::Retrying(self.now);
            (rerun.attempts.failed_on, rerun.attempts.moving_to) = (Some(launch.agent.id.clone()), moving_to);
        }
        match stage {
            Some(Stage::Requeued) => job.requeued = job.requeued.saturating_add(1),
            Some(Stage::Retrying(_)) => job.retried = job.retried.saturating_add(1),
            // A service has no results but those of its own end.
            _ if job.spec.service && !job.killed => {}
            _ => job.results.count(ending, status),
        }
        self.jobs.set_rerun(serial, position, rerun);
        matches!(stage, Some(Stage::Requeued | Stage::Retrying(_)))
    }

    /// What is to become of a task that has ended. With `None`, it never runs again.
    fn rerun_after(
        &self,
        job: &Job,
        position: u32,
        launch: &Launch,
        ending: Ending,
        reason: Option<TaskReason>,
    ) -> Option<Rerun> {
        let (service, may_requeue) = (job.spec.service, !job.spec.no_requeue);
        let lacks_image = reason == Some(TaskReason::ImageUnavailable);
        let earlier = job.reruns.attempts(position);
        let mut attempts =
            Attempts { ended: earlier.ended.saturating_add(1), failed_on: None, moving_to: None, ..earlier };
        if ending != Ending::Unpulled {
            attempts.outages = 0;
        }
        let stage = match ending {
            Ending::Finished if !service => return None,
            _ if job.killed => Stage::Stopped,
            Ending::Unstarted => Stage::Requeued,
            Ending::Unpulled => {
                attempts.outages = attempts.outages.saturating_add(1);
                attempts.failed_on = Some(launch.agent.id.clone());
                Stage::Retrying(self.now + attempts.backoff())
            }
            Ending::Evicted if may_requeue => Stage::Requeued,
            Ending::Crashed if may_requeue && attempts.crashes < self.config.max_requeues => {
                attempts.crashes += 1;
                Stage::Requeued
            }
            // Another agent has had the image. One that cannot get it would otherwise fail the job's tasks one by one.
            Ending::Failed if lacks_image && !service && attempts.crashes < self.config.max_requeues => {
                attempts.crashes += 1;
                attempts.failed_on = Some(launch.agent.id.clone());
                Stage::Retrying(self.now + attempts.backoff())
            }
            Ending::Finished | Ending::Failed | Ending::Crashed if service || attempts.failures < job.spec.retries => {
                if service && self.now.since(launch.at) >= SOUND_RUN_TIME {
                    attempts = attempts.forgiven();
                }
                attempts.failures = attempts.failures.saturating_add(1);
                attempts.failed_on = (ending != Ending::Finished).then(|| launch.agent.id.clone());
                Stage::Retrying(self.now + attempts.backoff())
            }
            _ => Stage::Stopped,
        };
        Some(Rerun { stage, attempts })
    }

    /// Has a job start nothing more, for a reason of the master's. [`Cluster::review_job`] must follow.
    pub(super) fn give_up_job(&mut self, serial: u64, why: String) {
        let job = &mut self.jobs[serial];
        job.killed = true;
        job.end_reason.get_or_insert_with(|| why.into());
    }

    /// Has the job reviewed once the change to the books that is under way is over.
    pub(crate) fn review_job_soon(&mut self, serial: u64) {
        self.timers.insert((self.now, Timer::Review(serial)));
    }

    /// Follows every change to a job. It has the job ask for what may start, and moves it to the state that its tasks
    /// call for. If that is its end, the same goes for its dependents, and it may be forgotten.
    pub(crate) fn review_job(&mut self, serial: u64) {
        // A list and not recursion, since a chain of dependencies may be of any length.
        let mut unreviewed = SmallVec::<[u64; 1]>::from([serial]);
        while let Some(serial) = unreviewed.pop() {
            if self.jobs.get(&serial).is_none_or(|job| job.state.has_ended()) {
                continue;
            }
            self.settle_gang(serial);
            self.balance_service(serial);
            self.update_requests(serial);
            self.update_state(serial);
            if self.jobs[serial].state.has_ended() {
                self.withdraw_requests(serial);
                unreviewed.extend(self.release_dependents(serial));
                self.jobs[serial].live = Default::default();
                self.jobs.retire(serial);
                self.trim_ended_jobs();
            }
        }
    }

    pub(super) fn update_state(&mut self, serial: u64) {
        let (job, completing_time) = (&mut self.jobs[serial], self.config.job_completing_time);
        let state = match job.due_state() {
            JobState::Completing if completing_time.is_zero() => JobState::Completed,
            state => state,
        };
        if job.state == state {
            return;
        }
        job.ended_at = state.has_ended().then_some(self.now);
        self.move_job(serial, state);
        if state == JobState::Completing {
            self.timers.insert((self.now + completing_time, Timer::Completion(serial)));
        }
    }

    pub(super) fn trim_ended_jobs(&mut self) {
        while let Some(serial) = self.jobs.pop_surplus(self.config.ended_jobs_kept) {
            self.forget_job(serial);
        }
    }

    /// Forgets the ended jobs whose commands and input files take much room, for a store that is running out of it.
    pub fn forget_large_ended_jobs(&mut self) {
        for serial in self.jobs.take_large_ended() {
            self.forget_job(serial);
        }
    }

    fn forget_job(&mut self, serial: u64) {
        self.complete_job(serial);
        self.unlink_dependencies(serial);
        self.jobs.forget(serial);
    }

    pub(crate) fn complete_job(&mut self, serial: u64) {
        let Job { state: JobState::Completing, ended_at, .. } = self.jobs[serial] else { return };
        self.cancel(ended_at.map(|ended_at| ended_at + self.config.job_completing_time), Timer::Completion(serial));
        self.move_job(serial, JobState::Completed);
    }

    /// A job that ends lets go of its account and nothing else. Whatever holds resources is charged to the
    /// account itself and keeps it, so no order of events can leave a role charged.
    fn move_job(&mut self, serial: u64, state: JobState) {
        let job = &mut self.jobs[serial];
        job.state = state;
        if let Some(account) = job.account.take_if(|_| state.has_ended() && state != JobState::Completing) {
            self.unpin_account(account);
        }
        self.effects.push(Effect::JobChanged(self.job_info(&self.jobs[serial])));
    }
}
