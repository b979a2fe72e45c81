//! The parts of the picture that the WIT's `facts` bring: jobs, users and tasks that have ended.

use std::sync::Arc;

use apportion_abi::ENDINGS_KEPT;
use apportion_abi::facts::{self, Ending, News, UserUsage};

use super::{Changes, Cluster, History, Request, Task};

static UNKNOWN_JOB: Job = Job {
    id: String::new(),
    user: String::new(),
    name: String::new(),
    labels: Vec::new(),
    time_limit: None,
    count: None,
    gang: false,
    may_requeue: false,
};

static NO_HISTORY: History = History { as_of: 0, averages: Vec::new() };

/// What requests and tasks belong to: a job, a framework's request, or one task of a framework.
#[derive(Debug)]
#[non_exhaustive]
pub struct Job {
    /// The same for all of its requests and tasks, and never used again.
    pub id: String,
    /// Who owns it. It is empty if nobody does.
    pub user: String,
    /// What its user calls it.
    pub name: String,
    /// Its labels' keys and values.
    pub labels: Vec<(String, String)>,
    /// How long each task may run.
    pub time_limit: Option<i64>,
    /// How many tasks it has in all, if the host knows.
    pub count: Option<u32>,
    /// Whether its tasks start together, and end together if one is killed.
    pub gang: bool,
    /// Whether the host runs a task again that a reclaimer has had killed.
    pub may_requeue: bool,
}

impl Job {
    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|label| label.0 == key).map(|label| label.1.as_str())
    }
}

impl Request {
    /// Its job, which is blank without [`Topics::JOBS`](crate::Topics::JOBS).
    pub fn job(&self) -> &Job {
        self.job.as_deref().unwrap_or(&UNKNOWN_JOB)
    }
}

impl Task {
    /// Its job, which is blank without [`Topics::JOBS`](crate::Topics::JOBS).
    pub fn job(&self) -> &Job {
        self.job.as_deref().unwrap_or(&UNKNOWN_JOB)
    }
}

impl Cluster {
    /// What a user's tasks have used, in all roles. It takes [`Topics::USERS`](crate::Topics::USERS).
    pub fn history_of(&self, user: &str) -> &History {
        self.users.get(user).unwrap_or(&NO_HISTORY)
    }

    /// The latest 1,000 tasks to end, oldest first. It takes [`Topics::ENDINGS`](crate::Topics::ENDINGS).
    pub fn endings(&self) -> impl DoubleEndedIterator<Item = &Ending> + ExactSizeIterator {
        self.endings.iter()
    }

    pub(crate) fn learn(&mut self, News { jobs, users, endings }: News, changes: &mut Changes) {
        changes.restated |= !users.is_empty() || !endings.is_empty();
        jobs.into_iter().for_each(|job| self.set_job(job));
        for UserUsage { user, as_of, averages } in users {
            changes.users.insert(user.clone());
            if averages.is_empty() {
                self.users.remove(&user);
            } else {
                self.users.insert(user, History { as_of, averages });
            }
        }
        changes.endings = (changes.endings + endings.len()).min(ENDINGS_KEPT);
        self.endings.extend(endings);
        self.endings.drain(..self.endings.len().saturating_sub(ENDINGS_KEPT));
    }

    fn set_job(&mut self, job: facts::Job) {
        let facts::Job { id, user, name, labels, time_limit, count, gang, may_requeue, requests, tasks } = job;
        let labels = labels.into_iter().map(|label| (label.name, label.value)).collect();
        let (time_limit, count) = ((time_limit > 0).then_some(time_limit), (count > 0).then_some(count));
        let job = Arc::new(Job { id, user, name, labels, time_limit, count, gang, may_requeue });
        for id in requests {
            self.requests.get_mut(id.into()).into_iter().for_each(|request| request.job = Some(job.clone()));
        }
        for id in tasks {
            self.tasks.get_mut(id.into()).into_iter().for_each(|task| task.job = Some(job.clone()));
        }
    }
}
