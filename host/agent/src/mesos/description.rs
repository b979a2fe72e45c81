//! What the task table keeps of a Mesos launch, and how any task looks to Mesos's tools.

use std::sync::Arc;

use apportion_mesos::v1::{FrameworkInfo, TaskInfo};

use super::Assignment;
use super::container::Container;
use crate::tasks::Task;

/// A native or command task is both a task and its own executor.
pub(super) struct Description {
    pub(super) framework: FrameworkInfo,
    pub(super) task: Option<TaskInfo>,
    pub(super) executor: Option<ExecutorName>,
    /// The id of the executor's container, which its tasks have too.
    pub(super) run_id: String,
}

pub(super) struct ExecutorName {
    pub(super) name: String,
    pub(super) source: String,
}

impl Description {
    pub(super) fn of(task: &Task) -> Arc<Self> {
        Extension::of(task).map_or_else(|| Arc::new(Self::own_executor(task)), |it| it.description.clone())
    }

    fn own_executor(task: &Task) -> Self {
        let id = &task.key().id;
        Self {
            framework: FrameworkInfo::default(),
            task: Some(TaskInfo::default()),
            executor: Some(ExecutorName { name: format!("Command Executor (Task: {id})"), source: id.clone() }),
            run_id: task.record.id().into(),
        }
    }
}

/// The [`Task::extension`] of a Mesos launch that has been accepted.
pub(super) struct Extension {
    description: Arc<Description>,
    /// The container of the task's executor.
    pub(super) container: Container,
}

impl Extension {
    pub(super) fn of(task: &Task) -> Option<&Self> {
        task.extension.get()?.downcast_ref()
    }

    pub(super) fn attach(assignment: &Assignment, container: &Container) {
        let executor = match (&assignment.info, &assignment.executor) {
            (_, None) => Description::own_executor(&assignment.task).executor,
            (Some(_), Some(_)) => None,
            (None, Some(info)) => Some(ExecutorName { name: info.name().into(), source: info.source().into() }),
        };
        let task = assignment.info.clone().map(|info| TaskInfo { data: None, executor: None, ..info });
        let (framework, run_id) = (assignment.framework.clone(), container.id.value.clone());
        let description = Arc::new(Description { framework, task, executor, run_id });
        let _ = assignment.task.extension.set(Box::new(Self { description, container: container.clone() }));
    }
}
