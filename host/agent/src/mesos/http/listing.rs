//! The task table as the endpoints see it at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_mesos::convert::{summarize_resources, write_task_state};
use apportion_mesos::v1::{TaskState, TaskStatus};
use serde_json::Value;

use crate::mesos::description::{Description, ExecutorName};
use crate::mesos::status::decode;
use crate::tasks::{Progress, Status, Task, TaskTable};

pub(super) struct Entry {
    pub(super) task: Arc<Task>,
    pub(super) progress: Progress,
    pub(super) description: Arc<Description>,
}

impl Entry {
    /// The tasks that have lately ended, oldest first, and then the rest.
    pub(super) fn all(tasks: &TaskTable) -> Vec<Self> {
        tasks.listing().iter().map(Self::of).collect()
    }

    pub(super) fn live(tasks: &TaskTable) -> Vec<Self> {
        tasks.all_live().iter().map(Self::of).filter(|entry| !entry.has_ended()).collect()
    }

    fn of(task: &Arc<Task>) -> Self {
        Self { task: task.clone(), progress: task.progress.borrow().clone(), description: Description::of(task) }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.progress.has_ended()
    }

    pub(super) fn mesos_state(&self) -> TaskState {
        self.progress.statuses.last().map_or(TaskState::TaskStaging, |status| mesos_status(status).state())
    }
}

pub(super) fn mesos_status(Status { state, time, mesos }: &Status) -> TaskStatus {
    let native =
        || TaskStatus { state: write_task_state(*state).into(), timestamp: Some(*time), ..TaskStatus::default() };
    decode(mesos.as_deref()).unwrap_or_else(native)
}

/// The entries of an executor and its tasks.
pub(super) struct Run<'a> {
    pub(super) entry: &'a Entry,
    pub(super) executor: &'a ExecutorName,
    /// The executor's own entry is among these.
    pub(super) members: Vec<&'a Entry>,
}

impl Run<'_> {
    pub(super) fn resources(&self) -> Value {
        summarize_resources(self.members.iter().filter(|it| !it.has_ended()).flat_map(|it| &it.task.resources))
    }
}

pub(super) fn runs(entries: &[Entry]) -> Vec<Run<'_>> {
    let mut members = BTreeMap::<_, Vec<&Entry>>::new();
    entries.iter().for_each(|entry| members.entry(&entry.description.run_id).or_default().push(entry));
    let executors = entries.iter().filter_map(|entry @ Entry { description, .. }| {
        Some(Run { entry, executor: description.executor.as_ref()?, members: members.remove(&description.run_id)? })
    });
    executors.collect()
}
