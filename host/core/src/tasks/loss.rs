//! Tasks that end on the master's own word, because no agent is going to say how they ended.

use apportion_abi::TaskId;
use apportion_types::{TaskReason, TaskState};

use crate::{AgentSpec, Cluster, Effect, Launch, TaskStatus};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Loss {
    state: TaskState,
    reason: Option<TaskReason>,
    pub(crate) why: &'static str,
    /// Whether the task is known not to be running. Only then may its job run it again.
    pub(super) is_dead: bool,
}

impl Loss {
    /// The loss of a task that may still be running.
    pub(crate) fn new(state: TaskState, why: &'static str) -> Self {
        Self { state, reason: None, why, is_dead: false }
    }

    pub(crate) fn dead(why: &'static str) -> Self {
        Self { is_dead: true, ..Self::new(TaskState::Lost, why) }
    }

    pub(crate) fn because(self, reason: TaskReason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    /// The loss of a task that its agent did not list on its return. The agent was `former`, and is `present`.
    pub(crate) fn of_missing(launch: &Launch, was_started: bool, former: &AgentSpec, present: &AgentSpec) -> Self {
        let (why, may_have_forgotten) = ("its agent no longer knows it", present.may_have_forgotten(former));
        if may_have_forgotten && present.has_rebooted(former) {
            Self::dead(why)
        } else if may_have_forgotten || was_started || launch.job().is_none() {
            // It may be running without its record, or have finished under a master whose store has been replaced.
            Self::new(TaskState::Lost, why)
        } else {
            Self { state: TaskState::Dropped, ..Self::dead("it never reached its agent") }
        }
    }

    pub(super) fn status_of(self, launch: &Launch) -> TaskStatus {
        TaskStatus { reason: self.reason, ..TaskStatus::of(launch, self.state, self.why.to_owned()) }
    }
}

impl Cluster {
    pub(crate) fn lose_task(&mut self, id: TaskId, loss: Loss) {
        let status = loss.status_of(&self.tasks[id].launch);
        if self.has_listener(id) {
            self.effects.push(Effect::Status(status.clone()));
        }
        self.end_task(id, &status, loss.is_dead);
    }
}
