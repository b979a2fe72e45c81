//! Which of a job's tasks may start now, and the requests that ask for them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AgentId, RequestId};

use super::{Attempts, Dependency, Job, JobSpec};
use crate::cluster::Timer;
use crate::filters::Refused;
use crate::requests::{Needs, Origin, Owner};
use crate::volumes::NeededVolumes;
use crate::{Cause, Cluster, Demand, Error, RescindCause, Time};

/// How many of a job's retries ask at once. Each has a request of its own.
const MAX_RETRY_REQUESTS: u32 = 64;
/// How long a retry waits for another agent, before the one where it failed will do.
const AVOIDANCE: Duration = Duration::from_secs(60);

/// Why a job does not even ask for the tasks that it has waiting.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blocker {
    OnHold,
    /// The first that is not met yet.
    Dependency(Dependency),
    /// How long it is until the next retry.
    Backoff(Duration),
    /// Its array lets this many run at once.
    MaxRunning(u32),
    /// Its first task has yet to get the image.
    Image,
    /// An outage has kept an agent from pulling the image, and there is a back-off before the next attempt.
    ImageOutage(Arc<str>),
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OnHold => f.write_str("it is on hold"),
            Self::Dependency(Dependency { job, expected }) => write!(f, "it depends on {job}, which has to {expected}"),
            Self::Backoff(left) => {
                write!(f, "it backs off for {} s more before a retry", left.as_millis().div_ceil(1000))
            }
            Self::MaxRunning(max) => write!(f, "its array runs no more than {max} at once"),
            Self::Image => f.write_str("its first task is pulling the image"),
            Self::ImageOutage(cause) => write!(f, "it will try again after a pause: {cause}"),
        }
    }
}

impl Job {
    /// How many more of its tasks may start now.
    fn room(&self, now: Time) -> u32 {
        let is_backing_off = self.gang.as_ref().is_some_and(|gang| gang.retry_at > now);
        let is_blocked = self.killed || self.spec.on_hold || self.awaiting > 0 || is_backing_off;
        if is_blocked {
            0
        } else {
            let in_array = self.spec.max_running().saturating_sub(self.running());
            in_array.min(self.most_asked_at_once()).min(self.room_for_image(now))
        }
    }

    /// When a back-off that is under way next ends.
    pub(super) fn next_retry(&self, now: Time) -> Option<Time> {
        let of_gang = self.gang.as_ref().map(|gang| gang.retry_at).filter(|&at| at > now);
        of_gang.or_else(|| self.reruns.retrying_from(now + Duration::from_millis(1)).next().map(|(at, _)| at))
    }

    pub(crate) fn requests(&self) -> impl Iterator<Item = RequestId> {
        self.request.into_iter().chain(self.retry_requests.iter().map(|&(request, _)| request))
    }

    pub(crate) fn forget_request(&mut self, id: RequestId) {
        self.request.take_if(|request| *request == id);
        self.retry_requests.retain(|&(request, _)| request != id);
    }
}

impl Cluster {
    pub(super) fn needs_of_job(&mut self, job: &JobSpec, count: u32) -> Result<Needs, Error> {
        Demand::check_count(count)?;
        let mut needs = self.needs_of(&job.demand)?;
        needs.conditions.require(job.affinity.constraints()?);
        needs.conditions.volumes = NeededVolumes::of(&job.demand.role, &job.command);
        needs.conditions.needs_runtime = job.command.image.is_some();
        Ok(needs)
    }

    /// What [`Cluster::update_requests`] would do for a new job, without working out its needs again.
    pub(super) fn make_first_request(&mut self, serial: u64, needs: Needs) {
        let count = self.jobs[serial].room(self.now).min(self.jobs[serial].fresh());
        if count > 0 {
            self.jobs[serial].request = self.add_job_request(serial, count, Ok(needs));
        }
    }

    /// Has a job ask for just those tasks that may start now.
    pub(super) fn update_requests(&mut self, serial: u64) {
        self.review_affinity(serial);
        let job = &self.jobs[serial];
        let room = job.room(self.now);
        let due = job.reruns.retrying_from(Time::MIN).take_while(|&(at, _)| at <= self.now);
        let retries = Vec::from_iter(due.map(|(_, position)| position).take(room.min(MAX_RETRY_REQUESTS) as usize));
        let others = (room - retries.len() as u32).min(job.fresh() + job.reruns.requeued());
        self.timers.extend(job.next_retry(self.now).filter(|_| !job.killed).map(|at| (at, Timer::Review(serial))));

        for (request, _) in job.retry_requests.clone().into_iter().filter(|(_, it)| !retries.contains(it)) {
            self.cancel_request(request, &RescindCause::Withdrawn);
        }
        match self.jobs[serial].request {
            Some(request) => self.resize_request(request, others),
            None if others > 0 => {
                let failed_on = self.jobs[serial].gang.as_ref().and_then(|gang| gang.attempts.failed_on.clone());
                self.jobs[serial].request = self.request_tasks(serial, others, failed_on.as_deref());
            }
            None => {}
        }
        for position in retries {
            if self.jobs[serial].retry_requests.iter().all(|&(_, asked_for)| asked_for != position) {
                let Attempts { failed_on, moving_to, .. } = self.jobs[serial].reruns.attempts(position);
                let request = self.request_tasks(serial, 1, failed_on.as_deref());
                self.jobs[serial].retry_requests.extend(request.map(|request| (request, position)));
                if let Some((request, &to)) = request.zip(moving_to.and_then(|to| self.agents_by_id.get(&to))) {
                    // If the agent will no longer do, the task waits like any other.
                    let _ = self.hold(request, to, true, self.now);
                }
            }
        }
    }

    /// For a change that policies hear of only with a new request. [`Cluster::review_job`] must follow.
    pub(crate) fn withdraw_requests(&mut self, serial: u64) {
        for request in Vec::from_iter(self.jobs[serial].requests()) {
            self.cancel_request(request, &RescindCause::Withdrawn);
        }
    }

    fn request_tasks(&mut self, serial: u64, count: u32, failed_on: Option<&str>) -> Option<RequestId> {
        let spec = self.jobs[serial].spec.clone();
        let mut needs = self.needs_of_job(&spec, count);
        needs.iter_mut().for_each(|needs| needs.conditions.test = self.jobs[serial].affinity_test());
        let request = self.add_job_request(serial, count, needs)?;
        let agent = failed_on.and_then(|id| self.agents_by_id.get(id)).copied();
        if let Some(agent) = agent.filter(|&agent| self.could_do_without(request, agent)) {
            self.add_filter(self.requests[request].account, agent, Refused::Request(request), AVOIDANCE);
        }
        Some(request)
    }

    /// Gives the job up if the cluster can no longer make sense of its demand.
    fn add_job_request(&mut self, serial: u64, count: u32, needs: Result<Needs, Error>) -> Option<RequestId> {
        let needs = needs.map_err(|cause| self.give_up_job(serial, format!("it cannot be queued: {cause}"))).ok()?;
        let job = &self.jobs[serial];
        let (account, mut origin) = (job.account?, job.origin());
        // Policies take a serial to name one request.
        if job.requests().any(|other| self.requests[other].origin.serial == origin.serial) {
            origin = Origin { serial: self.next_arrival(), ..origin };
        }
        Some(self.add_request(account, Owner::Job(serial), count, needs, origin))
    }

    /// Whether the other agents would have room for the request if they were idle.
    fn could_do_without(&self, id: RequestId, avoided: AgentId) -> bool {
        let request = &self.requests[id];
        let (size, draw) = (&self.shapes.all[request.shape].size, self.draw_for(self.accounts[request.account].role));
        let others = self.agents.iter().filter(|&(agent, _)| agent != avoided && self.check_place(id, agent).is_ok());
        let mut missing = i64::from(*request.waiting);
        others.map(|(_, agent)| &agent.details.total).any(|total| {
            missing -= size.iter().map(|&(resource, each)| draw.usable(total, resource) / each).min().unwrap_or(0);
            missing <= 0
        })
    }

    /// Why a job's waiting tasks do not start.
    pub(super) fn why_job_waits(&self, job: &Job) -> Option<Cause> {
        match job.requests().next() {
            Some(request) => self.why_waiting(request),
            None => self.blocker_of(job).map(Cause::Blocked),
        }
    }

    /// For a job that has no request.
    fn blocker_of(&self, job: &Job) -> Option<Blocker> {
        if job.unlaunched() == 0 {
            return None;
        }
        let at_max = (job.running() >= job.spec.max_running()).then(|| Blocker::MaxRunning(job.spec.max_running()));
        let backoff = job.next_retry(self.now).map(|at| Blocker::Backoff(at.since(self.now)));
        let outage = job.pull_trouble.clone().filter(|_| backoff.is_some()).map(Blocker::ImageOutage);
        let image = (job.room_for_image(self.now) == 0 && backoff.is_none()).then_some(Blocker::Image);
        self.blocker_at_start(&job.spec, job.awaiting > 0).or(outage).or(image).or(at_max).or(backoff)
    }

    /// What keeps all of a job's tasks back.
    pub(crate) fn blocker_at_start(&self, job: &JobSpec, is_awaiting: bool) -> Option<Blocker> {
        let unmet = job.after.iter().filter(|_| is_awaiting).find(|it| self.is_met(it) != Some(true));
        job.on_hold.then_some(Blocker::OnHold).or_else(|| unmet.cloned().map(Blocker::Dependency))
    }
}
