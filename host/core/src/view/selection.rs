//! Choosing jobs and tasks by what they have in common.

use std::collections::BTreeMap;

use apportion_types::{JobState, Role, TaskState};

use crate::{JobInfo, Launch, TaskInfo, View};

/// Conditions on jobs or on tasks, all of which must hold. `S` is their kind of state.
#[derive(Debug, Clone)]
pub struct Selection<S> {
    pub owner: Option<String>,
    /// This role or one below it.
    pub role: Option<Role>,
    /// Any of these, unless there are none.
    pub states: Vec<S>,
    pub labels: BTreeMap<String, String>,
}

impl<S> Default for Selection<S> {
    fn default() -> Self {
        Self { owner: None, role: None, states: Vec::new(), labels: BTreeMap::new() }
    }
}

impl<S: PartialEq> Selection<S> {
    pub fn is_everything(&self) -> bool {
        self.owner.is_none() && self.role.is_none() && self.states.is_empty() && self.labels.is_empty()
    }

    fn admits(&self, owner: &str, role: &Role, labels: Option<&BTreeMap<String, String>>) -> bool {
        self.owner.as_ref().is_none_or(|wanted| wanted == owner)
            && self.role.as_ref().is_none_or(|wanted| role.is_within(wanted))
            && self.labels.iter().all(|(key, value)| labels.and_then(|labels| labels.get(key)) == Some(value))
    }

    fn admits_state(&self, state: &S) -> bool {
        self.states.is_empty() || self.states.contains(state)
    }
}

impl View<'_> {
    /// Like [`View::jobs`].
    pub fn select_jobs(&self, selection: &Selection<JobState>) -> Vec<JobInfo> {
        let jobs = self.jobs.values().filter(|job| selection.admits_state(&job.state));
        let jobs = jobs.filter(|job| selection.admits(&job.spec.owner, &job.spec.demand.role, Some(&job.spec.labels)));
        jobs.map(|job| self.job_info(job)).collect()
    }

    /// Like [`View::tasks`]. A task has the labels of its job.
    pub fn select_tasks(&self, selection: &Selection<TaskState>, keep: impl Fn(&Launch) -> bool) -> Vec<TaskInfo> {
        let admits = |it: &Launch| selection.admits(&it.owner, &it.role, it.job().map(|(job, _)| &job.labels));
        let mut tasks = self.tasks(|launch| keep(launch) && admits(launch));
        tasks.retain(|task| selection.admits_state(&task.state));
        tasks
    }
}
