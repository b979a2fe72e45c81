//! Jobs: shaped demand with a command, whose tasks the master launches itself.

mod lookup;
mod progress;

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use apportion_abi::{AccountId, RequestId, TaskId};
use apportion_types::{Command, JobState, check_label};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::lookup::JobInfo;
use crate::arena::sorted;
use crate::cluster::Timer;
use crate::frameworks::Frameworks;
use crate::requests::{Needs, Origin, Owner};
use crate::volumes::NeededVolumes;
use crate::{Cluster, Demand, Error, RescindCause, Time};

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

    pub(crate) fn id(&self) -> &str {
        &self.submitted.id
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
}
