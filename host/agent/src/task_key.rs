//! What a launch is known by.

use std::fmt;

use apportion_proto::v1::Launch;
use apportion_types::{EXECUTOR_PREFIX, Invalid, check_id};

/// Tasks sort first, so that an executor's end is sent again after its tasks' ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TaskKind {
    Task,
    /// A Mesos framework's executor, which the master launches and kills as it does a task.
    Executor,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskKey {
    pub(crate) framework_id: String,
    pub(crate) kind: TaskKind,
    pub(crate) id: String,
}

impl TaskKey {
    pub(crate) fn new(framework_id: &str, kind: TaskKind, id: &str) -> Self {
        Self { framework_id: framework_id.into(), kind, id: id.into() }
    }

    pub(crate) fn of(launch: &Launch) -> Self {
        Self::from_wire(&launch.framework_id, &launch.task_id)
    }

    pub(crate) fn from_wire(framework_id: &str, task_id: &str) -> Self {
        match task_id.strip_prefix(EXECUTOR_PREFIX) {
            Some(id) => Self::new(framework_id, TaskKind::Executor, id),
            None => Self::new(framework_id, TaskKind::Task, task_id),
        }
    }

    pub(crate) fn wire_id(&self) -> String {
        match self.kind {
            TaskKind::Task => self.id.clone(),
            TaskKind::Executor => format!("{EXECUTOR_PREFIX}{}", self.id),
        }
    }

    /// Checks that both ids are safe to use as file names, which an executor's is not.
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        check_id(&self.framework_id).map_err(|error| error.at("framework_id"))?;
        check_id(&self.wire_id()).map_err(|error| error.at("task_id"))
    }
}

impl fmt::Display for TaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {:?} of framework {:?}", self.wire_id(), self.framework_id)
    }
}
