//! Describing what `wit/facts.wit` adds, to the policies that have asked for it.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::facts::{Ending, Job, News, Outcome};
use apportion_abi::wire::{Attribute, Change};
use apportion_abi::{ENDINGS_KEPT, Topics, Update};
use apportion_types::TaskState;
use rustc_hash::FxHashMap;

use super::feed::Scope;
use crate::requests::{Origin, Owner, Request};
use crate::time::millis;
use crate::tracking::INFO;
use crate::{Cluster, JobSpec, Launch, TaskInfo, Time};

/// A task that has ended, as cheap to note as can be: most policies never ask.
#[derive(Debug)]
pub(crate) struct Ended {
    launch: Arc<Launch>,
    state: TaskState,
    at: Time,
    measured: Option<Duration>,
}

/// What the requests and tasks of one [`Job`] share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Family {
    Job(u64),
    /// A framework's request, by its serial.
    Request(u64),
    /// A task of open demand, by its id in the picture.
    Task(u32),
}

#[derive(Default)]
struct Jobs {
    list: Vec<Job>,
    positions: FxHashMap<Family, usize>,
}

impl Jobs {
    fn entry(&mut self, family: Family, describe: impl FnOnce() -> Job) -> &mut Job {
        let position = *self.positions.entry(family).or_insert(self.list.len());
        self.list.extend((position == self.list.len()).then(describe));
        &mut self.list[position]
    }
}

impl Ended {
    fn of(task: &TaskInfo) -> Option<Self> {
        let (at, measured) = (task.ended_at?, task.usage.as_ref().map(|usage| usage.run_time));
        task.launch.executor_id().is_none().then(|| Self {
            launch: task.launch.clone(),
            state: task.state,
            at,
            measured,
        })
    }

    fn describe(&self) -> Ending {
        let (launch, job) = (&self.launch, self.launch.job().map(|(job, _)| job));
        Ending {
            user: launch.owner.to_string(),
            name: job.map_or(&launch.name, |job| &job.name).to_string(),
            role: launch.role.to_string(),
            estimate: job.and_then(|job| job.estimate()).map_or(0, millis),
            run_time: millis(self.measured.unwrap_or_else(|| self.at.since(launch.at))),
            ended_at: self.at.as_millis(),
            outcome: match self.state {
                TaskState::Finished => Outcome::Finished,
                TaskState::Failed | TaskState::Error => Outcome::Failed,
                TaskState::TimedOut => Outcome::TimedOut,
                _ => Outcome::Interrupted,
            },
        }
    }
}

fn of_job(id: &str, spec: &JobSpec) -> Job {
    let label = |(name, value): (&String, &String)| Attribute { name: name.clone(), value: value.clone() };
    Job {
        labels: spec.labels.iter().map(label).collect(),
        time_limit: spec.command.time_limit.map_or(0, millis),
        count: spec.demand.count,
        may_requeue: !spec.no_requeue,
        ..bare_job(id.to_owned(), &spec.owner, &spec.name, spec.demand.gang)
    }
}

fn bare_job(id: String, user: &str, name: &str, gang: bool) -> Job {
    let (labels, time_limit, count, may_requeue, requests, tasks) = Default::default();
    Job { id, user: user.into(), name: name.into(), labels, time_limit, count, gang, may_requeue, requests, tasks }
}

impl Cluster {
    pub(crate) fn note_ending(&mut self, task: &TaskInfo) {
        if self.feed.endings.len() == ENDINGS_KEPT {
            self.feed.endings.pop_front();
        }
        self.feed.endings.extend(Ended::of(task));
    }

    /// `changes`, followed by the rules and facts that go with them.
    #[inline]
    pub(super) fn with_facts(&self, changes: Vec<Change>, scope: Scope, topics: Topics) -> Vec<Update> {
        let mut updates: Vec<_> = changes.into_iter().map(Update::Change).collect();
        if topics.contains(Topics::REQUESTS) {
            // A job's rule numbers the agents, so any change to those outdates it. A mirror has no jobs.
            let are_rules_current = self.agents.changed(INFO).is_empty() || self.config.mirrored.is_some();
            let requests = if are_rules_current { scope } else { Scope::All }.ids(&self.requests, INFO);
            updates.extend(
                self.requests
                    .select(&requests)
                    .filter_map(|(id, _)| self.gang_rule(id))
                    .map(|rule| Update::Rule(Box::new(rule))),
            );
            let entangled = self.requests.select(&requests).filter(|(_, request)| request.is_entangled);
            let entangled = Vec::from_iter(entangled.map(|(id, _)| id.0));
            updates.extend((!entangled.is_empty()).then_some(Update::Entangled(entangled)));
        }
        if topics.intersects(Topics::FACTS) {
            let news = self.news(scope, topics);
            updates.extend((!news.is_empty()).then(|| Update::Facts(Box::new(news))));
        }
        updates
    }

    fn news(&self, scope: Scope, topics: Topics) -> News {
        let asks = |topic| topics.contains(topic).then_some(());
        News {
            jobs: asks(Topics::JOBS).map(|()| self.describe_jobs(scope, topics)).unwrap_or_default(),
            users: asks(Topics::USERS).map(|()| self.user_history.describe(scope == Scope::All)).unwrap_or_default(),
            endings: asks(Topics::ENDINGS).map(|()| self.describe_endings(scope)).unwrap_or_default(),
        }
    }

    fn describe_jobs(&self, scope: Scope, topics: Topics) -> Vec<Job> {
        let mut jobs = Jobs::default();
        if topics.contains(Topics::REQUESTS) {
            for (id, request) in self.requests.select(&scope.ids(&self.requests, INFO)) {
                let family = match request.owner {
                    Owner::Job(serial) => Family::Job(serial),
                    Owner::Framework(_) | Owner::Trial(_) => Family::Request(request.origin.serial),
                };
                jobs.entry(family, || self.job_of_request(request)).requests.push(id.0);
            }
        }
        if topics.contains(Topics::TASKS) {
            for (id, task) in self.tasks.select(&scope.ids(&self.tasks.live, INFO)) {
                let (launch, Origin { serial, gang, .. }) = (&task.launch, *task.origin);
                let bare = |id| bare_job(id, &launch.owner, &launch.name, gang);
                let job = match launch.job() {
                    Some((job, _)) => jobs.entry(Family::Job(job.serial), || of_job(&job.id, job)),
                    None if serial > 0 => jobs.entry(Family::Request(serial), || bare(format!("request {serial}"))),
                    None => jobs.entry(Family::Task(id.0), || bare(format!("task {} {}", launch.agent.id, launch.id))),
                };
                job.tasks.push(id.0);
            }
        }
        jobs.list
    }

    fn job_of_request(&self, request: &Request) -> Job {
        let id = || format!("request {}", request.origin.serial);
        match &request.owner {
            Owner::Job(serial) => of_job(self.jobs[*serial].id(), &self.jobs[*serial].spec),
            Owner::Trial(spec) => of_job(&id(), spec),
            Owner::Framework(name) => {
                let user = self.owner_of(&self.frameworks[self.accounts[request.account].framework].id);
                let count = if request.origin.gang { request.unserved() as u32 + request.offered } else { 0 };
                Job { count, ..bare_job(id(), user.unwrap_or_default(), name, request.origin.gang) }
            }
        }
    }

    fn describe_endings(&self, scope: Scope) -> Vec<Ending> {
        if scope == Scope::Changed {
            return self.feed.endings.iter().map(Ended::describe).collect();
        }
        let mut all = Vec::from_iter(self.tasks.ended().iter().filter_map(Ended::of));
        all.sort_by_key(|ended| (ended.at, ended.launch.id));
        all[all.len().saturating_sub(ENDINGS_KEPT)..].iter().map(Ended::describe).collect()
    }
}
