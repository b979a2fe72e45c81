//! Jobs: shaped demand with a command, whose tasks the master launches itself.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use apportion_abi::{AccountId, AgentId, RequestId, TaskId};
use apportion_types::{Command, JobState, TaskState, check_label};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arena::sorted;
use crate::cluster::Timer;
use crate::frameworks::Frameworks;
use crate::ledger::Bundle;
use crate::requests::{Needs, Origin, Owner};
use crate::tasks::NewTask;
use crate::volumes::NeededVolumes;
use crate::{Cause, Cluster, Demand, Effect, Error, RescindCause, TaskStatus, Time};

/// How many ids an error lists when a job's name is ambiguous.
const MAX_NAMESAKES_LISTED: usize = 10;

#[derive(Debug, Clone, Default)]
pub struct JobSpec {
    pub name: String,
    pub demand: Demand,
    pub command: Arc<Command>,
}

/// What never changes about a job.
#[derive(Debug)]
pub struct SubmittedJob {
    pub id: String,
    /// Counts jobs from 1, in order of submission.
    pub serial: u64,
    pub name: Arc<str>,
    pub demand: Demand,
    pub command: Arc<Command>,
    pub at: Time,
}

#[derive(Debug, Clone)]
pub struct JobInfo {
    pub job: Arc<SubmittedJob>,
    pub state: JobState,
    pub waiting: u32,
    /// Those of `waiting` that have a full placeholder.
    pub held: u32,
    pub live: u32,
    pub finished: u32,
    /// Tasks that ended in any other way.
    pub failed: u32,
    /// Tasks that were preempted or drained, and went back to waiting.
    pub requeued: u32,
    pub ended_at: Option<Time>,
    /// Once it has ended: 0, or the code of the first task that did not finish, which is never 0.
    pub exit_code: Option<i32>,
    pub waiting_for: Option<Cause>,
}

#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) submitted: Arc<SubmittedJob>,
    /// Pinned until the job is no longer completing.
    pub(crate) account: Option<AccountId>,
    pub(crate) origin: Origin,
    /// The lowest index that has never been launched.
    pub(crate) next_index: u32,
    /// Indexes to launch again, and how often each has been requeued.
    pub(crate) reruns: Vec<u32>,
    pub(crate) requeues: FxHashMap<u32, u32>,
    /// Evicted members of a gang that wait for the others to end, so that they start again together.
    pub(crate) evicted: Vec<u32>,
    /// Present while tasks are waiting.
    pub(crate) request: Option<RequestId>,
    pub(crate) live: FxHashSet<TaskId>,
    pub(crate) state: JobState,
    pub(crate) finished: u32,
    pub(crate) failed: u32,
    pub(crate) requeued: u32,
    pub(crate) first_failure: Option<i32>,
    pub(crate) killed: bool,
    pub(crate) ended_at: Option<Time>,
}

/// An index that is to be launched again.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rerun {
    pub(crate) requeues: u32,
    pub(crate) waits_for_gang: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Jobs {
    pub(crate) by_serial: BTreeMap<u64, Job>,
    /// Oldest first.
    ended: VecDeque<u64>,
}

impl Jobs {
    pub(crate) fn live(&self) -> usize {
        self.by_serial.len() - self.ended.len()
    }

    /// Oldest first.
    fn named(&self, name: &str) -> impl DoubleEndedIterator<Item = &Job> {
        self.by_serial.values().filter(move |job| *job.submitted.name == *name)
    }
}

impl Index<u64> for Jobs {
    type Output = Job;

    fn index(&self, serial: u64) -> &Job {
        &self.by_serial[&serial]
    }
}

impl IndexMut<u64> for Jobs {
    fn index_mut(&mut self, serial: u64) -> &mut Job {
        self.by_serial.get_mut(&serial).expect("a job outlives its request and its tasks")
    }
}

impl Job {
    pub(crate) fn new(submitted: SubmittedJob, origin: Origin) -> Self {
        Self {
            submitted: Arc::new(submitted),
            account: None,
            origin,
            next_index: 0,
            reruns: Vec::new(),
            requeues: FxHashMap::default(),
            evicted: Vec::new(),
            request: None,
            live: FxHashSet::default(),
            state: JobState::Waiting,
            finished: 0,
            failed: 0,
            requeued: 0,
            first_failure: None,
            killed: false,
            ended_at: None,
        }
    }

    fn rerun(&self, index: u32, waits_for_gang: bool) -> Option<Rerun> {
        Some(Rerun { requeues: self.requeues.get(&index).copied().unwrap_or(0), waits_for_gang })
    }

    pub(crate) fn id(&self) -> &str {
        &self.submitted.id
    }

    fn count_failure(&mut self, exit_code: Option<i32>) {
        self.failed += 1;
        self.first_failure.get_or_insert(exit_code.filter(|&code| code != 0).unwrap_or(1));
    }

    fn due_state(&self) -> JobState {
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
    /// Queues a job. The answer has a reason to wait only if the job cannot fit today's agents.
    pub fn submit_job(&mut self, spec: JobSpec) -> Result<JobInfo, Error> {
        let needs = self.check_job(&spec)?;
        self.serials.job += 1;
        let serial = self.serials.job;
        let account = self.ensure_account(Frameworks::JOBS, &spec.demand.role);
        self.accounts[account].pins += 1;
        let request = self.add_request(account, Owner::Job(serial), &spec.demand, needs, None);
        let id = format!("{}{serial}", self.job_id_prefix());
        let JobSpec { name, demand, command } = spec;
        let submitted = SubmittedJob { id, serial, name: name.into(), demand, command, at: self.now };
        let job = Job {
            account: Some(account),
            request: Some(request),
            ..Job::new(submitted, self.requests[request].origin)
        };
        self.saving.job(serial);
        let mut info = self.job_info(&job);
        // Any other reason is from a round that did not know of this job, which may well start at once.
        info.waiting_for.take_if(|why| !why.rules_out());
        self.jobs.by_serial.insert(serial, job);
        Ok(info)
    }

    pub(crate) fn check_job(&mut self, spec: &JobSpec) -> Result<Needs, Error> {
        check_label(&spec.name).map_err(|error| error.at("name"))?;
        spec.command.check()?;
        self.check_volumes_exist(&spec.demand.role, &spec.command)?;
        self.needs_of_job(&spec.demand, &spec.command)
    }

    /// Has the jobs that were restored, with their live tasks, go on from where they were.
    pub(crate) fn resume_jobs(&mut self) {
        let ended = self.jobs.by_serial.values().filter(|job| job.state.has_ended());
        let mut ended: Vec<_> = ended.map(|job| (job.ended_at, job.submitted.serial)).collect();
        ended.sort_unstable();
        self.jobs.ended = ended.into_iter().map(|(_, serial)| serial).collect();

        let is_active = |job: &&Job| !job.state.has_ended() || job.state == JobState::Completing;
        let active: Vec<_> = self.jobs.by_serial.values().filter(is_active).map(|job| job.submitted.clone()).collect();
        for submitted in &active {
            let (serial, account) = (submitted.serial, self.ensure_account(Frameworks::JOBS, &submitted.demand.role));
            self.accounts[account].pins += 1;
            let job = &mut self.jobs[serial];
            job.account = Some(account);
            let waiting = submitted.demand.count - job.next_index + job.reruns.len() as u32;
            if job.state == JobState::Completing {
                let until = job.ended_at.unwrap_or_default() + self.config.job_completing_time;
                self.timers.insert((until, Timer::Job(serial)));
            } else if waiting > 0 && !job.killed {
                // Should it fail, the job ends with what it has, as when a task cannot be requeued.
                if let Some(request) = self.request_again(serial, account, waiting) {
                    self.requests[request].arrived_at = submitted.at;
                }
            }
        }
        for submitted in active {
            if self.jobs.by_serial.get(&submitted.serial).is_some_and(|job| job.state != job.due_state()) {
                self.review_job(submitted.serial);
            }
        }
        self.trim_ended_jobs();
    }

    /// `None` if the cluster can no longer make sense of the job's demand.
    fn request_again(&mut self, serial: u64, account: AccountId, count: u32) -> Option<RequestId> {
        let (submitted, origin) = (self.jobs[serial].submitted.clone(), self.jobs[serial].origin);
        let demand = Demand { count, ..submitted.demand.clone() };
        let needs = self.needs_of_job(&demand, &submitted.command).ok()?;
        self.jobs[serial].request = Some(self.add_request(account, Owner::Job(serial), &demand, needs, Some(origin)));
        self.jobs[serial].request
    }

    fn needs_of_job(&mut self, demand: &Demand, command: &Command) -> Result<Needs, Error> {
        let mut needs = self.check_demand(demand)?;
        needs.conditions.volumes = NeededVolumes::of(&demand.role, command);
        Ok(needs)
    }

    /// Cancels a job's waiting tasks and starts to stop its live ones. Refuses a name that several live
    /// jobs have.
    pub fn kill_job(&mut self, id_or_name: &str) -> Result<(), Error> {
        let job =
            self.find_job(id_or_name).ok_or_else(|| Error::NotFound(format!("there is no job {id_or_name:?}")))?;
        if job.id() != id_or_name {
            self.check_unambiguous(id_or_name)?;
        }
        let serial = job.submitted.serial;
        self.jobs[serial].killed = true;
        if let Some(request) = self.jobs[serial].request {
            self.cancel_request(request, &RescindCause::Withdrawn);
        }
        for task in sorted(&self.jobs[serial].live) {
            self.kill(task);
        }
        self.review_job(serial);
        Ok(())
    }

    fn check_unambiguous(&self, name: &str) -> Result<(), Error> {
        let ids: Vec<_> = self.jobs.named(name).filter(|job| !job.state.has_ended()).map(Job::id).collect();
        let listed = match ids.len() {
            0 | 1 => return Ok(()),
            2..=MAX_NAMESAKES_LISTED => ids.join(", "),
            count => format!("{} and {} more", ids[..MAX_NAMESAKES_LISTED].join(", "), count - MAX_NAMESAKES_LISTED),
        };
        Err(Error::Conflict(format!("{} live jobs are named {name:?}; give one's id: {listed}", ids.len())))
    }

    /// The job with this id, else the newest live one with this name, else the newest with this name.
    pub fn job(&self, id_or_name: &str) -> Option<JobInfo> {
        self.find_job(id_or_name).map(|job| self.job_info(job))
    }

    /// Live jobs and the most recently ended ones, oldest first.
    pub fn jobs(&self) -> Vec<JobInfo> {
        self.jobs.by_serial.values().map(|job| self.job_info(job)).collect()
    }

    pub(crate) fn job_id_prefix(&self) -> String {
        format!("job-{}-", self.config.instance)
    }

    pub(crate) fn job_with_id(&self, id: &str) -> Option<&Job> {
        self.jobs.by_serial.get(&id.rsplit_once('-')?.1.parse().ok()?).filter(|job| job.id() == id)
    }

    fn find_job(&self, id_or_name: &str) -> Option<&Job> {
        self.job_with_id(id_or_name)
            .or_else(|| self.jobs.named(id_or_name).rfind(|job| !job.state.has_ended()))
            .or_else(|| self.jobs.named(id_or_name).next_back())
    }

    pub(crate) fn job_info(&self, job: &Job) -> JobInfo {
        let request = job.request.map(|request| &self.requests[request]);
        let held = request.map_or(0, |request| request.full_placeholders());
        let is_success = matches!(job.state, JobState::Completing | JobState::Completed);
        JobInfo {
            job: job.submitted.clone(),
            state: job.state,
            waiting: request.map_or(0, |request| request.waiting) + held,
            held,
            requeued: job.requeued,
            live: job.live.len() as u32,
            finished: job.finished,
            failed: job.failed,
            ended_at: job.ended_at,
            exit_code: job.ended_at.map(|_| job.first_failure.unwrap_or((!is_success).into())),
            waiting_for: job.request.and_then(|request| self.why_waiting(request)),
        }
    }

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
    fn review_job(&mut self, serial: u64) {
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

    fn trim_ended_jobs(&mut self) {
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
