//! Status updates on their way from an agent to a framework, and acknowledgements on the way back.
//!
//! An agent repeats an update until it is acknowledged, and the master acknowledges it only once the
//! framework has. So no update is lost, whichever of the connections breaks.

use std::sync::Arc;

use apportion_abi::AgentId;
use apportion_types::{TaskReason, TaskState};

use crate::frameworks::FrameworkId;
use crate::{Cluster, Effect, Error, Launch, Payload, TaskUsage, Time};

/// A longer message from an agent is cut to this, since ended tasks are remembered.
pub(crate) const MAX_MESSAGE_BYTES: usize = 2048;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskStatus {
    pub framework: Arc<str>,
    pub task: Arc<str>,
    /// `None` if the task never reached an agent.
    pub agent: Option<Arc<str>>,
    pub launch_id: u64,
    /// Counts the agent's updates from 1. It is 0 if the master made this one.
    pub sequence: u64,
    pub state: TaskState,
    pub reason: Option<TaskReason>,
    pub message: String,
    pub exit_code: Option<i32>,
    pub payload: Payload,
    /// What its health check has last found.
    pub healthy: Option<bool>,
    /// These two come with the end of a task that has run. The time is by the agent's clock.
    pub usage: Option<Arc<TaskUsage>>,
    pub ended_at: Option<Time>,
}

impl TaskStatus {
    /// A status that no agent has sent.
    pub fn from_master(framework: Arc<str>, task: Arc<str>, state: TaskState, message: String) -> Self {
        Self {
            framework,
            task,
            agent: None,
            launch_id: 0,
            sequence: 0,
            state,
            reason: None,
            message,
            exit_code: None,
            payload: None,
            healthy: None,
            usage: None,
            ended_at: None,
        }
    }

    /// A status of `launch` with no sequence number.
    pub fn of(launch: &Launch, state: TaskState, message: String) -> Self {
        Self {
            agent: Some(launch.agent.id.clone()),
            launch_id: launch.id,
            ..Self::from_master(launch.framework.clone(), launch.task.clone(), state, message)
        }
    }

    fn acknowledgement(&self) -> Option<Effect> {
        let (agent, framework, task) = (self.agent.clone()?, self.framework.clone(), self.task.clone());
        Some(Effect::Acknowledge { agent, framework, task, sequence: self.sequence })
    }
}

/// One task's updates that its framework has not confirmed, oldest first. It is never empty.
pub(crate) type Unacknowledged = Vec<TaskStatus>;

impl Cluster {
    /// Takes an update from the agent that `status` names. Repeats are harmless.
    pub fn update_task(&mut self, mut status: TaskStatus) -> Result<(), Error> {
        let agent = self.find_agent(status.agent.as_deref().unwrap_or_default())?;
        if status.sequence == 0 {
            return Err(Error::Invalid(format!("the update of {:?} has no sequence number", status.task)));
        }
        if matches!(status.state, TaskState::Staging | TaskState::Unreachable | TaskState::Gone) {
            return Err(Error::Invalid(format!("an agent cannot report {:?} as {}", status.task, status.state)));
        }
        status.message.truncate(status.message.floor_char_boundary(MAX_MESSAGE_BYTES));

        let live = self.agents[agent].tasks.get(&status.launch_id).copied().filter(|&id| {
            let launch = &self.tasks[id].launch;
            (&launch.framework, &launch.task) == (&status.framework, &status.task)
        });
        let Some(id) = live.filter(|&id| status.sequence > self.tasks[id].sequence) else {
            if self.may_acknowledge_repeat(&status) {
                self.effects.extend(status.acknowledgement());
            }
            self.repeat_successor(agent, &status);
            return Ok(());
        };

        if let Some((reason, message)) = self.tasks[id].fate().filter(|_| status.reason.is_none())
            && matches!(status.state, TaskState::Killing | TaskState::Killed)
        {
            (status.reason, status.message) = (Some(reason), message.to_owned());
        }
        let is_agents_trouble =
            status.state == TaskState::Dropped && status.reason != Some(TaskReason::ImageUnavailable);
        if is_agents_trouble && self.tasks[id].launch.job().is_some() && self.tasks[id].kill.is_none() {
            self.pause_after_drop(agent, &status.message);
        }
        if self.has_listener(id) {
            let framework = &mut self.frameworks[self.accounts[self.tasks[id].account].framework];
            framework.unacknowledged.entry(status.task.clone()).or_default().push(status.clone());
            self.effects.push(Effect::Status(status.clone()));
        } else {
            self.effects.extend(status.acknowledgement());
        }
        if status.state.is_terminal() {
            self.end_task(id, &status, true);
            self.repeat_successor(agent, &status);
        } else {
            self.tasks.live[id].sequence = status.sequence;
            self.tasks.set_state(id, status.state);
            if *self.tasks[id].healthy != status.healthy {
                *self.tasks.live.edit(id, |task| &mut task.healthy) = status.healthy;
            }
            self.effects.push(Effect::TaskChanged(self.tasks[id].info_with(&status)));
        }
        Ok(())
    }

    /// An agent ignores a launch for as long as it runs another with the same task id, as it may when the
    /// master has given that one up. So the launch is sent again once the other has ended.
    fn repeat_successor(&mut self, agent: AgentId, old: &TaskStatus) {
        let new = self.frameworks.find(&old.framework).and_then(|id| self.frameworks[id].tasks.get(&old.task));
        let Some(&id) = new.filter(|_| old.state.is_terminal()) else { return };
        let new = &self.tasks[id];
        if new.agent == agent && new.launch.id != old.launch_id && *new.state == TaskState::Staging {
            self.effects.push(Effect::Launch(new.launch.clone()));
            self.resend_kill(id);
        }
    }

    /// Not while the framework has yet to confirm it, nor if the agent would apply the
    /// acknowledgement to a newer launch with the same task id.
    fn may_acknowledge_repeat(&self, status: &TaskStatus) -> bool {
        let Some(framework) = self.frameworks.find(&status.framework).map(|id| &self.frameworks[id]) else {
            return true;
        };
        let mut pending = framework.unacknowledged.get(&status.task).into_iter().flatten();
        let newer = framework.tasks.get(&status.task).map(|&id| &self.tasks[id].launch);
        !pending.any(|sent| sent.launch_id == status.launch_id && sent.sequence <= status.sequence)
            && !newer.is_some_and(|new| new.id != status.launch_id && Some(&new.agent.id) == status.agent.as_ref())
    }

    /// The framework confirms a task's updates up to and including `sequence`.
    pub fn acknowledge(&mut self, framework: &str, task: &str, sequence: u64) -> Result<(), Error> {
        let framework = self.frameworks.caller(framework)?;
        let unacknowledged = &mut self.frameworks[framework].unacknowledged;
        let Some(pending) = unacknowledged.get_mut(task) else { return Ok(()) };
        let confirmed = pending.extract_if(.., |status| status.sequence <= sequence);
        // A task id may have ended more than once, and each end has a record of its own.
        let Some(confirmed) = confirmed.inspect(|status| self.tasks.confirm_end(status)).last() else {
            return Ok(());
        };
        if pending.is_empty() {
            unacknowledged.remove(task);
            self.acknowledge_last(framework, confirmed);
        } else {
            self.effects.extend(confirmed.acknowledgement());
        }
        Ok(())
    }

    /// If the master has given the task up since, it has passed on no later update, and has held back
    /// their acknowledgements only for the sake of this one.
    fn acknowledge_last(&mut self, framework: FrameworkId, mut last: TaskStatus) {
        if !last.state.is_terminal() && !self.frameworks[framework].tasks.contains_key(&last.task) {
            last.sequence = u64::MAX;
        }
        self.effects.extend(last.acknowledgement());
    }

    pub(crate) fn acknowledge_all(&mut self, framework: FrameworkId) {
        let unacknowledged = std::mem::take(&mut self.frameworks[framework].unacknowledged);
        unacknowledged.values().flatten().for_each(|status| self.tasks.confirm_end(status));
        unacknowledged
            .into_values()
            .filter_map(|mut pending| pending.pop())
            .for_each(|last| self.acknowledge_last(framework, last));
    }

    /// One task's updates that its framework has not confirmed, oldest first.
    pub fn unacknowledged_of(&self, framework: &str, task: &str) -> &[TaskStatus] {
        self.frameworks.find(framework).and_then(|id| self.frameworks[id].unacknowledged.get(task)).map_or(&[], |it| it)
    }

    /// The updates to send again when a framework comes back.
    pub fn unacknowledged(&self, framework: &str) -> impl Iterator<Item = &TaskStatus> {
        self.frameworks.find(framework).into_iter().flat_map(|id| self.frameworks[id].unacknowledged.values().flatten())
    }

    /// The status of each of `tasks` in order, or of all the framework's live tasks if there are none. The status
    /// of a task that is unknown names no agent.
    pub fn reconcile(&self, framework: &str, tasks: &[String]) -> Result<Vec<TaskStatus>, Error> {
        let framework = &self.frameworks[self.frameworks.caller(framework)?];
        let mut names: Vec<Arc<str>> = tasks.iter().map(|task| task.as_str().into()).collect();
        if names.is_empty() {
            let unreachable =
                self.tasks.unreachable().map(|task| &task.launch).filter(|it| it.framework == framework.id);
            names.extend(framework.tasks.keys().chain(unreachable.map(|launch| &launch.task)).cloned());
            names.sort_unstable();
        }
        let status_of = |name: Arc<str>| {
            if let Some(task) = framework.tasks.get(&name).map(|&id| &self.tasks[id]) {
                return TaskStatus::of(&task.launch, *task.state, String::new());
            }
            if let Some(task) = self.tasks.find_unreachable(&framework.id, &name) {
                return TaskStatus::of(&task.launch, TaskState::Unreachable, String::new());
            }
            match framework.unacknowledged.get(&name).and_then(|pending| pending.last()) {
                Some(last) if last.state.is_terminal() => TaskStatus { sequence: 0, ..last.clone() },
                _ => {
                    let message = "the master knows no such task".to_owned();
                    TaskStatus::from_master(framework.id.clone(), name, TaskState::Lost, message)
                }
            }
        };
        let statuses = names.into_iter().map(status_of);
        let reconciled = |status: TaskStatus| TaskStatus { reason: Some(TaskReason::Reconciliation), ..status };
        Ok(statuses.map(reconciled).collect())
    }
}
