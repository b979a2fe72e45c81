//! A job's tasks starting, ending and waiting again, and the states that this takes the job through.

use apportion_abi::{AgentId, RequestId, TaskId};
use apportion_types::{JobState, TaskState};

use super::{Job, Rerun};
use crate::cluster::Timer;
use crate::ledger::Bundle;
use crate::tasks::NewTask;
use crate::{Cluster, Effect, TaskStatus};

impl Job {
    fn rerun(&self, index: u32, waits_for_gang: bool) -> Option<Rerun> {
        Some(Rerun { requeues: self.requeues.get(&index).copied().unwrap_or(0), waits_for_gang })
    }

    fn count_failure(&mut self, exit_code: Option<i32>) {
        self.failed += 1;
        self.first_failure.get_or_insert(exit_code.filter(|&code| code != 0).unwrap_or(1));
    }

    pub(super) fn due_state(&self) -> JobState {
        match (self.live.is_empty(), self.request) {
            (false, _) => JobState::Running,
            (true, Some(_)) => JobState::Waiting,
            (true, None) if self.finished == self.submitted.demand.count => JobState::Completing,
            (true, None) if self.killed => JobState::Killed,
            (true, None) => JobState::Failed,
        }
    }
}

impl Cluster {
    /// Launches a job's next task on a bundle that is already booked as used.
    pub(crate) fn launch_job_task(&mut self, serial: u64, request: RequestId, agent: AgentId, bundle: Bundle) {
        let job = &mut self.jobs[serial];
        let index = job.reruns.pop().inspect(|&index| self.saving.rerun(serial, index, None)).unwrap_or_else(|| {
            job.next_index += 1;
            job.next_index - 1
        });
        let id = match job.requeues.get(&index) {
            Some(requeues) => format!("{}.{index}-{}", job.id(), requeues + 1),
            None => format!("{}.{index}", job.id()),
        };
        let (job, origin) = (job.submitted.clone(), job.origin);
        let task = self.launch(NewTask {
            account: self.requests[request].account,
            agent,
            bundle,
            shared: self.volumes_for_job(agent, &job.demand.role, &job.command),
            id: id.into(),
            name: job.name.clone(),
            command: job.command.clone(),
            payload: None,
            origin,
            job: Some((job, index)),
        });
        self.jobs[serial].live.insert(task);
        self.review_job(serial);
    }

    /// `rerun` is the task's index, if it was ended through no fault of its own.
    pub(crate) fn job_task_ended(&mut self, serial: u64, task: TaskId, status: &TaskStatus, rerun: Option<u32>) {
        let job = &mut self.jobs[serial];
        job.live.remove(&task);
        match rerun.filter(|_| !job.killed) {
            Some(index) => {
                job.evicted.push(index);
                self.saving.rerun(serial, index, job.rerun(index, true));
            }
            None if status.state == TaskState::Finished => job.finished += 1,
            None => job.count_failure(status.exit_code),
        }
        let is_evicting = |job: &Job| job.live.iter().any(|&task| self.tasks[task].evicted_for.is_some());
        let may_requeue = |job: &Job| !job.submitted.demand.gang || !is_evicting(job);
        if !job.evicted.is_empty() && may_requeue(job) {
            for index in std::mem::take(&mut job.evicted) {
                if !self.requeue(serial, index) {
                    self.jobs[serial].count_failure(None);
                    self.saving.rerun(serial, index, None);
                }
            }
        }
        self.review_job(serial);
    }

    /// Returns false if the task cannot run again.
    fn requeue(&mut self, serial: u64, index: u32) -> bool {
        let job = &self.jobs[serial];
        match (job.account.filter(|_| !job.killed), job.request) {
            (None, _) => return false,
            (_, Some(request)) => {
                self.requests[request].waiting += 1;
                self.feed.mark().waiting.insert(request);
            }
            (Some(account), None) => {
                if self.request_again(serial, account, 1).is_none() {
                    return false;
                }
            }
        }
        let job = &mut self.jobs[serial];
        job.reruns.push(index);
        *job.requeues.entry(index).or_default() += 1;
        job.requeued = job.requeued.saturating_add(1);
        self.saving.rerun(serial, index, job.rerun(index, false));
        true
    }

    /// Follows every change to a job, and moves it to the state that its tasks call for.
    pub(super) fn review_job(&mut self, serial: u64) {
        self.saving.progress(serial);
        let (job, completing_time) = (&mut self.jobs[serial], self.config.job_completing_time);
        let state = match job.due_state() {
            JobState::Completing if completing_time.is_zero() => JobState::Completed,
            state => state,
        };
        if job.state.has_ended() || job.state == state {
            return;
        }
        job.ended_at = state.has_ended().then_some(self.now);
        self.move_job(serial, state);
        if state == JobState::Completing {
            self.timers.insert((self.now + completing_time, Timer::Job(serial)));
        }
        if state.has_ended() {
            let job = &mut self.jobs[serial];
            job.reruns.iter().chain(&job.evicted).for_each(|&index| self.saving.rerun(serial, index, None));
            (job.live, job.reruns, job.evicted, job.requeues) = Default::default();
            self.jobs.ended.push_back(serial);
            self.trim_ended_jobs();
        }
    }

    pub(super) fn trim_ended_jobs(&mut self) {
        while self.jobs.ended.len() > self.config.ended_jobs_kept
            && let Some(oldest) = self.jobs.ended.pop_front()
        {
            self.complete_job(oldest);
            self.jobs.by_serial.remove(&oldest);
            self.saving.job(oldest);
        }
    }

    pub(crate) fn complete_job(&mut self, serial: u64) {
        let Job { state: JobState::Completing, ended_at, .. } = self.jobs[serial] else { return };
        self.cancel(ended_at.map(|ended_at| ended_at + self.config.job_completing_time), Timer::Job(serial));
        self.move_job(serial, JobState::Completed);
    }

    /// A job that ends lets go of its account and nothing else. Whatever holds resources is charged to the
    /// account itself and keeps it, so no order of events can leave a role charged.
    fn move_job(&mut self, serial: u64, state: JobState) {
        let job = &mut self.jobs[serial];
        job.state = state;
        self.saving.progress(serial);
        if let Some(account) = job.account.take_if(|_| state.has_ended() && state != JobState::Completing) {
            self.unpin_account(account);
        }
        self.effects.push(Effect::JobChanged(self.job_info(&self.jobs[serial])));
    }
}
