//! Where tasks are kept: live, unreachable or recently ended. Moving one between these notes it for the store.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use apportion_abi::TaskId;
use apportion_types::TaskState;

use super::counts::TaskCounts;
use super::{Task, UnreachableTask};
use crate::arena::Arena;
use crate::recent::{Recent, weight_of};
use crate::tracking::{INFO, SAVED, Unsaved};
use crate::{JOBS_FRAMEWORK, Launch, TaskInfo, TaskStatus};

type Live = Arena<TaskId, Task, { INFO | SAVED }>;

#[derive(Debug, Default)]
pub(crate) struct Tasks {
    pub(crate) live: Live,
    pub(crate) counts: TaskCounts,
    /// By framework, and then by task id.
    unreachable: BTreeMap<Arc<str>, BTreeMap<Arc<str>, UnreachableTask>>,
    /// Shared among the owners of jobs and the frameworks.
    ended: Recent<TaskInfo>,
    /// Tasks that are no longer live, by launch id and agent.
    pub(crate) unsaved: Unsaved<(u64, Arc<str>), TaskNote>,
}

#[derive(Debug)]
pub(crate) enum TaskNote {
    /// It is unreachable, or else its record is to go.
    Moved { framework: Arc<str>, task: Arc<str> },
    /// With the number of the update that said so.
    Ended(TaskInfo, u64),
}

impl Tasks {
    pub(super) fn insert(&mut self, task: Task) -> TaskId {
        self.counts.moved(&task.launch, None, Some(*task.state));
        self.live.insert(task)
    }

    pub(crate) fn set_state(&mut self, id: TaskId, state: TaskState) {
        let former = std::mem::replace(self.live.edit(id, |task| &mut task.state), state);
        self.counts.moved(&self.live[id].launch, Some(former), Some(state));
    }

    pub(super) fn remove(&mut self, id: TaskId) -> Task {
        let task = self.live.remove(id);
        self.counts.moved(&task.launch, Some(*task.state), None);
        if !task.stray {
            self.note_moved(&task.launch);
        }
        task
    }

    fn note_moved(&mut self, launch: &Launch) {
        let note = || TaskNote::Moved { framework: launch.framework.clone(), task: launch.task.clone() };
        self.unsaved.note_with(|| ((launch.id, launch.agent.id.clone()), note()));
    }

    pub(crate) fn unreachable(&self) -> impl Iterator<Item = &UnreachableTask> {
        self.unreachable.values().flat_map(BTreeMap::values)
    }

    pub(crate) fn find_unreachable(&self, framework: &str, id: &str) -> Option<&UnreachableTask> {
        self.unreachable.get(framework)?.get(id)
    }

    pub(super) fn insert_unreachable(&mut self, task: UnreachableTask) {
        self.note_moved(&task.launch);
        self.unreachable.entry(task.launch.framework.clone()).or_default().insert(task.launch.task.clone(), task);
    }

    pub(super) fn remove_unreachable(&mut self, launch: &Launch) -> Option<UnreachableTask> {
        let task = self.unreachable.get_mut(&launch.framework)?.remove(&launch.task)?;
        self.note_moved(launch);
        Some(task)
    }

    /// Moves the unreachable tasks of a framework that is being removed to the history.
    pub(crate) fn forget_unreachable(&mut self, framework: &str) {
        for task in self.unreachable.remove(framework).unwrap_or_default().into_values() {
            self.note_moved(&task.launch);
            self.push_ended(task.info(), None);
        }
    }

    pub(crate) fn ended(&self) -> &Recent<TaskInfo> {
        &self.ended
    }

    /// With `saved_as`, which is the number of its last update, the store keeps the task too: a job's for as long as
    /// the history does, and a framework's until [`Tasks::confirm_end`].
    pub(crate) fn push_ended(&mut self, task: TaskInfo, saved_as: Option<u64>) {
        if let Some(sequence) = saved_as {
            let key = || (task.launch.id, task.launch.agent.id.clone());
            self.unsaved.note_with(|| (key(), TaskNote::Ended(task.clone(), sequence)));
        }
        let launch = task.launch.clone();
        let (owner, sharers) = launch.job().map_or((&launch.framework, 1), |(job, _)| (&job.owner, job.demand.count));
        self.ended.push(owner, weight_of(&launch.command, sharers), task);
    }

    pub(super) fn confirm_end(&mut self, status: &TaskStatus) {
        if let Some(agent) = status.agent.as_ref().filter(|_| status.state.is_terminal()) {
            let note = || TaskNote::Moved { framework: status.framework.clone(), task: status.task.clone() };
            self.unsaved.note_with(|| ((status.launch_id, agent.clone()), note()));
        }
    }

    /// Restored tasks come agent by agent.
    pub(crate) fn sort_ended(&mut self) {
        let mut ended = Vec::from_iter(std::iter::from_fn(|| self.ended.pop_surplus(0)));
        ended.sort_by_key(|task| (task.ended_at, task.launch.id));
        ended.into_iter().for_each(|task| self.push_ended(task, None));
    }

    pub(crate) fn trim_ended(&mut self, kept: usize) {
        while let Some(oldest) = self.ended.pop_surplus(kept) {
            if *oldest.launch.framework == *JOBS_FRAMEWORK {
                self.note_moved(&oldest.launch);
            }
        }
    }
}

impl Deref for Tasks {
    type Target = Live;

    #[inline]
    fn deref(&self) -> &Live {
        &self.live
    }
}
