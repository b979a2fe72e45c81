//! The tasks that the agent knows, and their updates until the master acknowledges them. No I/O.

use std::collections::BTreeMap;
use std::fmt;

use apportion_proto::convert::write_task_state;
use apportion_proto::v1::agent_call::KnownTask;
use apportion_proto::v1::{Launch, TaskStatus};
use apportion_types::{Invalid, TaskState, check_id};
use prost::Message;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskKey {
    pub(crate) framework_id: String,
    pub(crate) task_id: String,
}

impl TaskKey {
    pub(crate) fn of(launch: &Launch) -> Self {
        Self { framework_id: launch.framework_id.clone(), task_id: launch.task_id.clone() }
    }

    /// Checks that both ids are safe to use as file names.
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        check_id(&self.framework_id).map_err(|error| error.at("framework_id"))?;
        check_id(&self.task_id).map_err(|error| error.at("task_id"))
    }
}

impl fmt::Display for TaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {:?} of framework {:?}", self.task_id, self.framework_id)
    }
}

/// A task's move to a new state.
pub(crate) struct Change {
    pub(crate) state: TaskState,
    pub(crate) message: String,
    pub(crate) exit_code: Option<i32>,
    /// For a Mesos task, the status that the rest sums up.
    pub(crate) mesos: Option<Box<apportion_mesos::v1::TaskStatus>>,
}

impl Change {
    pub(crate) fn new(state: TaskState, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), exit_code: None, mesos: None }
    }
}

struct Task {
    /// Without its command, which may be large.
    launch: Launch,
    state: TaskState,
    last_sequence: u64,
    unacknowledged: Vec<TaskStatus>,
}

pub(crate) struct Tasks {
    agent_id: String,
    tasks: BTreeMap<TaskKey, Task>,
}

impl Tasks {
    pub(crate) fn new(agent_id: String) -> Self {
        Self { agent_id, tasks: BTreeMap::new() }
    }

    /// Takes note of a launch. Returns false if the task is known already and must not start again.
    pub(crate) fn admit(&mut self, launch: &Launch) -> bool {
        let key = TaskKey::of(launch);
        // The master reuses an id only after acknowledging its end, so that message was lost.
        let is_superseded = |known: &Task| known.state.is_terminal() && known.launch.launch_id != launch.launch_id;
        let is_new = self.tasks.get(&key).is_none_or(is_superseded);
        if is_new {
            let launch = Launch { command: None, ..launch.clone() };
            let task = Task { launch, state: TaskState::Staging, last_sequence: 0, unacknowledged: Vec::new() };
            self.tasks.insert(key, task);
        }
        is_new
    }

    /// Turns a change into the task's next update, and keeps a copy.
    pub(crate) fn record(&mut self, key: &TaskKey, change: Change) -> Option<TaskStatus> {
        let task = self.tasks.get_mut(key)?;
        task.state = change.state;
        task.last_sequence += 1;
        let update = TaskStatus {
            framework_id: key.framework_id.clone(),
            task_id: key.task_id.clone(),
            agent_id: self.agent_id.clone(),
            state: write_task_state(change.state),
            message: change.message,
            exit_code: change.exit_code,
            sequence: task.last_sequence,
            launch_id: task.launch.launch_id,
            mesos: change.mesos.map(|status| status.encode_to_vec()),
            ..TaskStatus::default()
        };
        task.unacknowledged.push(update.clone());
        Some(update)
    }

    /// Drops the updates up to `sequence`, and the task itself with its terminal one. Returns how many.
    pub(crate) fn acknowledge(&mut self, key: &TaskKey, sequence: u64) -> usize {
        let Some(task) = self.tasks.get_mut(key) else { return 0 };
        let count = task.unacknowledged.extract_if(.., |update| update.sequence <= sequence).count();
        if task.state.is_terminal() && task.unacknowledged.is_empty() {
            self.tasks.remove(key);
        }
        count
    }

    pub(crate) fn unacknowledged(&self) -> impl Iterator<Item = &TaskStatus> {
        self.tasks.values().flat_map(|task| &task.unacknowledged)
    }

    pub(crate) fn known(&self) -> Vec<KnownTask> {
        let known = |task: &Task| KnownTask { launch: Some(task.launch.clone()), state: write_task_state(task.state) };
        self.tasks.values().map(known).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }
}
