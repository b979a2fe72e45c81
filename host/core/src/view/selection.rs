//! Choosing jobs and tasks by what they have in common.

use std::collections::BTreeMap;

use apportion_types::{JobState, Role, TaskState};

use super::{Cursor, Page, Paging};
use crate::tasks::{Task, UnreachableTask};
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
    fn admits(&self, owner: &str, role: &Role, labels: Option<&BTreeMap<String, String>>) -> bool {
        self.owner.as_ref().is_none_or(|wanted| wanted == owner)
            && self.role.as_ref().is_none_or(|wanted| role.is_within(wanted))
            && self.labels.iter().all(|(key, value)| labels.and_then(|labels| labels.get(key)) == Some(value))
    }

    fn admits_state(&self, state: &S) -> bool {
        self.states.is_empty() || self.states.contains(state)
    }
}

/// A task of any of the kinds that are listed.
#[derive(Clone, Copy)]
pub(super) enum AnyTask<'a> {
    Live(&'a Task),
    Unreachable(&'a UnreachableTask),
    Ended(&'a TaskInfo),
}

impl<'a> AnyTask<'a> {
    pub(super) fn launch(self) -> &'a Launch {
        match self {
            Self::Live(task) => &task.launch,
            Self::Unreachable(task) => &task.launch,
            Self::Ended(task) => &task.launch,
        }
    }

    pub(super) fn state(self) -> TaskState {
        match self {
            Self::Live(task) => *task.state,
            Self::Unreachable(_) => TaskState::Unreachable,
            Self::Ended(task) => task.state,
        }
    }

    pub(super) fn info(self) -> TaskInfo {
        match self {
            Self::Live(task) => task.info(),
            Self::Unreachable(task) => task.info(),
            Self::Ended(task) => task.clone(),
        }
    }
}

impl View<'_> {
    /// Like [`View::jobs`].
    pub fn select_jobs(&self, selection: &Selection<JobState>, paging: &Paging) -> Page<JobInfo> {
        let jobs = self.jobs.values().filter(|job| selection.admits_state(&job.state));
        let jobs = jobs.filter(|job| selection.admits(&job.spec.owner, &job.spec.demand.role, Some(&job.spec.labels)));
        paging.of(jobs.map(|job| (Cursor::new(job.spec.serial, ""), job)), |job| self.job_info(job))
    }

    /// Like [`View::tasks`]. A task has the labels of its job.
    pub fn select_tasks(
        &self,
        selection: &Selection<TaskState>,
        paging: &Paging,
        keep: impl Fn(&Launch) -> bool,
    ) -> Page<TaskInfo> {
        let admits =
            |it: &Launch| keep(it) && selection.admits(&it.owner, &it.role, it.job().map(|(job, _)| &job.labels));
        let tasks = self.all_tasks().filter(|task| admits(task.launch()) && selection.admits_state(&task.state()));
        // A launch's id is unique only on its agent.
        paging.of(tasks.map(|task| (Cursor::new(task.launch().id, &*task.launch().agent.id), task)), AnyTask::info)
    }

    /// How many tasks [`View::tasks`] would list.
    pub fn count_tasks(&self, keep: impl Fn(&Launch) -> bool) -> usize {
        self.all_tasks().filter(|task| keep(task.launch())).count()
    }

    pub(super) fn all_tasks(&self) -> impl Iterator<Item = AnyTask<'_>> {
        let (ended, live) = (self.tasks.ended().iter().map(AnyTask::Ended), self.tasks.values().map(AnyTask::Live));
        ended.chain(live).chain(self.tasks.unreachable().map(AnyTask::Unreachable))
    }
}
