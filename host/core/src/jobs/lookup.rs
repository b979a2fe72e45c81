//! Finding jobs by id or name, and describing them.

use std::sync::Arc;

use apportion_types::{JobState, Role};

use super::{Failure, Job, SubmittedJob};
use crate::{Cause, Cluster, Error, MAX_COMPARED_NAMES, Time};

/// How many ids an error lists when a job's name is ambiguous.
const MAX_NAMESAKES_LISTED: usize = 10;

#[derive(Debug, Clone)]
pub struct JobInfo {
    pub job: Arc<SubmittedJob>,
    pub state: JobState,
    pub waiting: u32,
    /// The waiting tasks that have a full placeholder.
    pub held: u32,
    pub live: u32,
    /// The live tasks that are unreachable.
    pub unreachable: u32,
    pub finished: u32,
    /// Tasks that ended in any other way.
    pub failed: u32,
    /// The tasks in `failed` that were killed.
    pub killed: u32,
    pub first_failure: Option<Arc<Failure>>,
    /// Tasks that the cluster ended or could not start, and that went back to waiting.
    pub requeued: u32,
    /// How often a task went back to waiting after it had failed or been killed.
    pub retried: u32,
    /// Every attempt counts.
    pub launched: u32,
    /// Why the master has given it up, if it has.
    pub end_reason: Option<Arc<str>>,
    pub ended_at: Option<Time>,
    /// Once it has ended: 0, or the code of the first task that did not finish, which is never 0.
    pub exit_code: Option<i32>,
    pub waiting_for: Option<Cause>,
}

impl Cluster {
    /// The job with this id, else the newest live one with this name, else the newest with this name.
    pub fn job(&self, id_or_name: &str) -> Option<JobInfo> {
        self.job_for("", id_or_name)
    }

    /// Like [`Cluster::job`], but a name means one of `owner`'s jobs if any of them has it.
    pub fn job_for(&self, owner: &str, id_or_name: &str) -> Option<JobInfo> {
        self.find_job(owner, id_or_name).map(|job| self.job_info(job))
    }

    /// Like [`Cluster::job_for`], for a call that acts on the job: a name that several live jobs have is refused.
    pub fn one_job_for(&self, owner: &str, id_or_name: &str) -> Result<JobInfo, Error> {
        self.resolve_job(owner, id_or_name).map(|job| self.job_info(job))
    }

    pub(crate) fn job_id_prefix(&self) -> String {
        format!("job-{}-", self.config.instance)
    }

    pub(crate) fn job_with_id(&self, id: &str) -> Option<&Job> {
        self.jobs.get(&id.rsplit_once('-')?.1.parse().ok()?).filter(|job| job.id() == id)
    }

    /// The jobs that a name may mean, oldest first: `owner`'s, or everybody's if `owner` has none.
    fn namesakes(&self, owner: &str, name: &str) -> impl DoubleEndedIterator<Item = &Job> {
        let has_own = self.jobs.named(name).rev().any(|job| *job.spec.owner == *owner);
        self.jobs.named(name).filter(move |job| !has_own || *job.spec.owner == *owner)
    }

    fn find_job(&self, owner: &str, id_or_name: &str) -> Option<&Job> {
        self.job_with_id(id_or_name)
            .or_else(|| self.namesakes(owner, id_or_name).rfind(|job| !job.state.has_ended()))
            .or_else(|| self.namesakes(owner, id_or_name).next_back())
    }

    pub(super) fn resolve_job(&self, owner: &str, id_or_name: &str) -> Result<&Job, Error> {
        if let Some(job) = self.job_with_id(id_or_name) {
            return Ok(job);
        }
        let ids: Vec<_> = self.namesakes(owner, id_or_name).filter(|job| !job.state.has_ended()).map(Job::id).collect();
        let listed = match ids.len() {
            0 | 1 => return self.find_job(owner, id_or_name).ok_or_else(|| self.no_job(id_or_name)),
            2..=MAX_NAMESAKES_LISTED => ids.join(", "),
            count => format!("{} and {} more", ids[..MAX_NAMESAKES_LISTED].join(", "), count - MAX_NAMESAKES_LISTED),
        };
        Err(Error::Conflict(format!("{} live jobs are named {id_or_name:?}; give one's id: {listed}", ids.len())))
    }

    /// The error for what is neither a job's id nor its name.
    pub fn no_job(&self, id_or_name: &str) -> Error {
        let names = self.jobs.values().rev().map(|job| &*job.spec.name).take(MAX_COMPARED_NAMES);
        Error::NotFound(format!("there is no job {id_or_name:?}{}", apportion_typo::suggestion(id_or_name, names)))
    }

    /// If a role is new to the cluster and one slip away from another, that other.
    pub fn role_mistaken_for(&self, role: &Role) -> Option<&str> {
        let days = || self.usage.days.values().rev().flat_map(|rows| rows.keys()).filter_map(|(_, role)| role.as_ref());
        let configured = &self.config.job_rules.roles;
        if self.roles.find(role).is_some() || self.history.has_departed(role) || configured.contains_key(role) {
            return None;
        }
        let known = self.roles.nodes.values().map(|node| &node.name).chain(configured.keys()).chain(days());
        let mut known = known.map(Role::as_str).filter(|&name| name != "*").take(MAX_COMPARED_NAMES);
        known.find(|known| !role.is_default() && apportion_typo::is_one_slip(role.as_str(), known))
    }

    pub(crate) fn job_info(&self, job: &Job) -> JobInfo {
        let is_success = matches!(job.state, JobState::Completing | JobState::Completed);
        let failure_code = job.results.first_failure.as_ref().and_then(|it| it.exit_code).filter(|&code| code != 0);
        JobInfo {
            job: job.spec.clone(),
            state: job.state,
            waiting: job.unlaunched() + job.gang.as_ref().map_or(0, |gang| gang.parked),
            held: job.request.map_or(0, |request| self.requests[request].full_placeholders()),
            live: job.running(),
            unreachable: job.unreachable.len() as u32,
            finished: job.results.finished,
            failed: job.results.failed,
            killed: job.results.killed,
            first_failure: job.results.first_failure.clone(),
            requeued: job.requeued,
            retried: job.retried,
            launched: job.launched,
            end_reason: job.end_reason.clone(),
            ended_at: job.ended_at,
            exit_code: job.ended_at.map(|_| failure_code.unwrap_or((!is_success).into())),
            waiting_for: self.why_job_waits(job),
        }
    }
}
