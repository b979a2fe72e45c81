//! Jobs: shaped demand with a command, whose tasks the master launches itself.
//!
//! Whatever happens to a job changes only its counts and flags. [`Cluster::review_job`] then works out from those what
//! it should be asking for and which state it is in, so holds, dependencies, caps and back-off need not know of
//! each other.

mod affinity;
mod control;
mod dependencies;
mod ending;
mod gang;
mod image;
mod lookup;
mod progress;
mod queueing;
mod rendezvous;
mod reruns;
mod rules;
mod service;
mod spec;
mod table;
mod variables;

use std::collections::BTreeSet;
use std::sync::Arc;

use apportion_abi::{AccountId, RequestId, TaskId};
use apportion_types::JobState;
use rustc_hash::FxHashSet;

pub use self::affinity::Affinity;
use self::affinity::Occupied;
pub use self::control::JobChange;
pub use self::dependencies::{Dependency, Expected};
pub use self::ending::Failure;
pub(crate) use self::ending::Results;
pub(crate) use self::gang::{Disruption, Gang};
pub use self::lookup::JobInfo;
pub use self::queueing::Blocker;
pub(crate) use self::rendezvous::Rendezvous;
use self::reruns::Reruns;
pub(crate) use self::reruns::{Attempts, Rerun, Stage};
pub use self::rules::{JobCaps, JobRules, RoleJobRules};
pub use self::spec::{JobSpec, SubmittedJob};
pub(crate) use self::table::{Jobs, RERUNS_PER_RECORD};
use crate::cluster::Timer;
use crate::frameworks::Frameworks;
use crate::requests::{Needs, Origin};
use crate::{Cluster, Error, Time};

#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) spec: Arc<SubmittedJob>,
    /// Pinned until the job is no longer completing.
    pub(crate) account: Option<AccountId>,
    /// Its place among arrivals, which it keeps however often it goes back to waiting.
    pub(crate) arrival: u64,
    pub(crate) state: JobState,
    pub(crate) ended_at: Option<Time>,
    /// It is to start nothing more. If nobody asked for that, `end_reason` says why.
    pub(crate) killed: bool,
    pub(crate) end_reason: Option<Arc<str>>,
    /// The outage that its last back-off is for, if it is for one. It is not saved.
    pub(crate) pull_trouble: Option<Arc<str>>,

    /// How many of its dependencies are on live jobs. Once that is 0, they no longer matter.
    pub(crate) awaiting: u32,
    /// What its requests were made for, if it has an affinity and running tasks.
    pub(crate) occupied: Option<Box<Occupied>>,
    pub(crate) dependents: BTreeSet<(u64, Expected)>,

    /// The lowest position that has never been launched.
    pub(crate) next_position: u32,
    pub(crate) reruns: Reruns,
    /// Present for a gang of several, which runs again as a whole and has no `reruns`.
    pub(crate) gang: Option<Box<Gang>>,
    /// For the tasks that may start now, those aside that have one of `retry_requests`.
    pub(crate) request: Option<RequestId>,
    /// Each with the position of its one task.
    pub(crate) retry_requests: Vec<(RequestId, u32)>,
    pub(crate) live: FxHashSet<TaskId>,
    /// The ids of its unreachable tasks.
    pub(crate) unreachable: BTreeSet<Arc<str>>,

    pub(crate) results: Results,
    pub(crate) launched: u32,
    pub(crate) requeued: u32,
    pub(crate) retried: u32,
}

impl Job {
    pub(crate) fn new(spec: SubmittedJob, arrival: u64) -> Self {
        Self {
            gang: (spec.demand.gang && spec.demand.count > 1).then(Box::default),
            spec: Arc::new(spec),
            account: None,
            arrival,
            state: JobState::Waiting,
            ended_at: None,
            killed: false,
            end_reason: None,
            pull_trouble: None,
            awaiting: 0,
            occupied: None,
            dependents: BTreeSet::new(),
            next_position: 0,
            reruns: Reruns::default(),
            request: None,
            retry_requests: Vec::new(),
            live: FxHashSet::default(),
            unreachable: BTreeSet::new(),
            results: Results::default(),
            launched: 0,
            requeued: 0,
            retried: 0,
        }
    }

    pub(crate) fn id(&self) -> &str {
        &self.spec.id
    }

    fn origin(&self) -> Origin {
        let (priority, estimate) = (self.spec.demand.priority, self.spec.estimate().unwrap_or_default());
        Origin { serial: self.arrival, priority, estimate, gang: self.spec.demand.gang }
    }

    /// How many of its tasks may be running.
    fn running(&self) -> u32 {
        (self.live.len() + self.unreachable.len()) as u32
    }

    /// How many tasks it has yet to launch for the first time.
    fn fresh(&self) -> u32 {
        let spoken_for = if self.spec.service { self.replicas() } else { self.next_position };
        self.spec.demand.count.saturating_sub(spoken_for)
    }

    /// How many tasks it means to launch, now or later.
    pub(crate) fn unlaunched(&self) -> u32 {
        if self.killed { 0 } else { self.fresh() + self.reruns.waiting() }
    }
}

impl Cluster {
    /// Queues a job. The answer has a reason to wait only if the job is blocked, or cannot fit today's agents.
    pub fn submit_job(&mut self, spec: JobSpec) -> Result<JobInfo, Error> {
        let (asked, needs) = self.admit_job(spec)?;
        self.serials.job += 1;
        self.serials.request += 1;
        let serial = self.serials.job;
        let id = format!("job-{}-{serial}", self.config.instance);
        let spec = SubmittedJob { id, serial, at: self.now, asked, rendezvous: None, image_digest: None };
        self.jobs.insert(Job::new(spec, self.serials.request));
        self.pin_job(serial);
        self.await_dependencies(serial);
        self.make_first_request(serial, needs);

        let mut info = self.job_info(&self.jobs[serial]);
        // Any other reason is from a round that did not know of this job, which may well start at once.
        info.waiting_for.take_if(|why| !why.is_certain());
        if self.jobs[serial].killed {
            self.review_job(serial);
            info = self.jobs.get(&serial).map_or(info, |job| self.job_info(job));
        }
        Ok(info)
    }

    /// Checks a job, and fills in its role's time limit and the ids of the jobs that it names.
    pub(crate) fn admit_job(&mut self, mut spec: JobSpec) -> Result<(JobSpec, Needs), Error> {
        self.check_not_mirror()?;
        // A terminal cannot be attached to a second attempt.
        spec.no_requeue |= spec.command.terminal.is_some();
        spec.check()?;
        let rules = &self.config.job_rules;
        rules.check_priority(&spec, spec.demand.priority)?;
        rules.check_load(&self.jobs.load, &spec)?;
        self.check_footprint([&spec.demand.role], self.jobs.load.jobs_of(&spec.owner) + 1)?;
        rules.check_grace(&spec)?;
        if let Some(limit) = spec.command.time_limit {
            rules.check_time(&spec.demand.role, limit)?;
        } else if let Some(limit) = rules.default_time(&spec) {
            Arc::make_mut(&mut spec.command).time_limit = Some(limit);
        }
        spec.after = self.resolve_dependencies(&spec)?;
        self.check_volumes_exist(&spec.demand.role, &spec.command)?;
        let needs = self.needs_of_job(&spec, spec.demand.count)?;
        Ok((spec, needs))
    }

    fn pin_job(&mut self, serial: u64) {
        let role = self.jobs[serial].spec.demand.role.clone();
        let account = self.ensure_account(Frameworks::JOBS, &role);
        self.accounts[account].pins += 1;
        self.jobs[serial].account = Some(account);
    }

    /// Has the jobs that were restored, with their live tasks, go on from where they were.
    pub(crate) fn resume_jobs(&mut self) {
        let mut jobs = Vec::from_iter(self.jobs.values().map(|job| (job.ended_at, job.spec.serial, job.state)));
        jobs.sort_unstable_by_key(|&(ended_at, serial, _)| (ended_at, serial));
        for (ended_at, serial, state) in jobs {
            if state == JobState::Completing {
                self.pin_job(serial);
                let until = ended_at.unwrap_or_default() + self.config.job_completing_time;
                self.timers.insert((until, Timer::Completion(serial)));
            }
            if state.has_ended() {
                self.jobs.retire(serial);
                continue;
            }
            self.pin_job(serial);
            if (self.jobs[serial].awaiting > 0 || self.jobs[serial].launched == 0) && !self.jobs[serial].killed {
                self.await_dependencies(serial);
            }
            self.update_requests(serial);
            let Job { request, ref spec, .. } = self.jobs[serial];
            request.into_iter().for_each(|request| self.requests[request].arrived_at = spec.at);
        }
    }

    /// Moves the jobs that were resumed to the states that their tasks call for.
    pub(crate) fn review_resumed_jobs(&mut self) {
        let is_outdated = |job: &&Job| job.state != job.due_state() || !job.unreachable.is_empty();
        let outdated = self.jobs.values().filter(|job| !job.state.has_ended()).filter(is_outdated);
        Vec::from_iter(outdated.map(|job| job.spec.serial)).into_iter().for_each(|serial| self.review_job(serial));
        self.trim_ended_jobs();
    }
}
