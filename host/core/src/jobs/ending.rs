//! What the end of a task means to its job.

use std::sync::Arc;

use apportion_types::{TaskReason, TaskState};

use crate::TaskStatus;
use crate::tasks::Kill;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Finished,
    /// Through its own fault.
    Failed,
    /// Somebody asked for its end.
    Killed,
    /// It was given up, and may still be running.
    Abandoned,
    /// Its agent could not start it.
    Unstarted,
    /// Its agent could not get its image for now, as when the registry is down.
    Unpulled,
    /// It was preempted or drained.
    Evicted,
    /// It died with its machine, or its agent ended it on stopping.
    Crashed,
    /// It was stopped because of another member of its gang.
    StoppedWithGang,
}

/// The first of a job's tasks that did not finish.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub task: Arc<str>,
    pub exit_code: Option<i32>,
    pub message: String,
}

/// How the tasks of a job have ended, those aside that are to run again.
#[derive(Debug, Default)]
pub(crate) struct Results {
    pub(crate) finished: u32,
    /// Tasks that ended in any other way.
    pub(crate) failed: u32,
    /// The tasks in `failed` that were killed.
    pub(crate) killed: u32,
    pub(crate) first_failure: Option<Arc<Failure>>,
}

impl Ending {
    pub(super) fn of(status: &TaskStatus, kill: Option<Kill>, is_dead: bool) -> Self {
        let evicted_for = kill.and_then(|kill| kill.evicted_for);
        let is_machines_doing = status.state == TaskState::Lost || status.reason == Some(TaskReason::AgentStopped);
        match status.state {
            TaskState::Finished => Self::Finished,
            TaskState::Failed | TaskState::Error | TaskState::TimedOut => Self::Failed,
            _ if kill.is_some() && evicted_for.is_none() => Self::Killed,
            _ if !is_dead => Self::Abandoned,
            _ if evicted_for == Some(TaskReason::GangStopped) => {
                if is_machines_doing {
                    Self::Crashed
                } else {
                    Self::StoppedWithGang
                }
            }
            TaskState::Dropped if status.reason == Some(TaskReason::ImageUnavailable) => Self::Unpulled,
            TaskState::Dropped => Self::Unstarted,
            _ if evicted_for.is_some() => Self::Evicted,
            _ => Self::Crashed,
        }
    }
}

impl Results {
    pub(super) fn count(&mut self, ending: Ending, status: &TaskStatus) {
        if ending == Ending::Finished {
            self.finished += 1;
            return;
        }
        self.failed += 1;
        self.killed += u32::from(matches!(ending, Ending::Killed | Ending::Evicted | Ending::StoppedWithGang));
        if self.first_failure.is_none() && ending != Ending::StoppedWithGang {
            let (task, exit_code, message) = (status.task.clone(), status.exit_code, status.message.clone());
            self.first_failure = Some(Arc::new(Failure { task, exit_code, message }));
        }
    }
}
