//! Task updates on their way to a scheduler.
//!
//! As in Mesos, a task's updates from its agent go one at a time, each until it is acknowledged. The core
//! holds the queue. Those that the master makes have no uuid and go once.

use std::sync::Arc;

use apportion_core::{Error, TaskStatus, Time};
use apportion_mesos::v1;
use apportion_mesos::v1::framework_info::capability::Type as Capability;
use apportion_mesos::v1::scheduler::event::{Type, Update};
use apportion_mesos::v1::scheduler::{Event, call};
use apportion_mesos::v1::task_status::Reason;
use apportion_types::{TaskReason, TaskState};

use super::session::{Retry, Session, event};
use crate::driver::Driver;
use crate::mesos::describe;

/// An update from an agent, with the uuid that acknowledges it.
fn describe_queued(update: &TaskStatus, now: Time) -> v1::TaskStatus {
    let mut status = describe::status(update, now);
    status.uuid.get_or_insert_with(|| [update.launch_id, update.sequence].map(u64::to_be_bytes).concat());
    status
}

impl Session {
    /// Sends a status in the state that the framework understands.
    pub(super) fn send_update(&self, mut status: v1::TaskStatus) {
        status.set_state(self.capabilities.task_state(status.state()));
        if status.state() == v1::TaskState::TaskLost && status.reason == Some(Reason::AgentRemovedByOperator.into()) {
            status.set_reason(Reason::AgentRemoved);
        }
        self.send(Event { update: Some(Update { status }), ..event(Type::Update) });
    }

    /// Those of a task's unacknowledged updates that are for this framework. The others are acknowledged
    /// along with a later one.
    pub(super) fn visible<'a>(&self, queue: &'a [TaskStatus]) -> impl Iterator<Item = &'a TaskStatus> + use<'a> {
        let knows_killing = self.capabilities.has(Capability::TaskKillingState);
        queue.iter().filter(move |update| knows_killing || update.state != TaskState::Killing)
    }
}

impl Driver {
    pub(super) fn pass_on_update(&mut self, update: &TaskStatus) {
        if update.sequence > 0 {
            return self.send_next_update(&update.framework, &update.task);
        }
        // Mesos has no word for a preemption that is only planned, or is called off.
        if matches!(update.reason, Some(TaskReason::Preempted | TaskReason::Spared)) && !update.state.is_terminal() {
            return;
        }
        let status = self.describe_own(update);
        let Some(session) = self.mesos.sessions.open.get_mut(&update.framework) else { return };
        // What the agent said before it was lost must not be heard after that news.
        if (update.state.is_terminal() || update.state == TaskState::Unreachable)
            && session.updates.remove(&update.task).is_some()
        {
            let unsent = session.visible(self.cluster.unacknowledged_of(&update.framework, &update.task)).skip(1);
            unsent.for_each(|update| session.send_update(describe_queued(update, self.cluster.now())));
        }
        session.send_update(status);
    }

    /// An update that the master has made.
    pub(super) fn describe_own(&self, update: &TaskStatus) -> v1::TaskStatus {
        let executor_id = self.mesos.histories.get(update.launch_id).and_then(|history| history.executor.clone());
        let own = TaskStatus { sequence: 0, payload: None, ..update.clone() };
        v1::TaskStatus { executor_id, ..describe::status(&own, self.cluster.now()) }
    }

    /// Sends the first of a task's unacknowledged updates, unless it is on its way.
    pub(super) fn send_next_update(&mut self, framework: &str, task: &str) {
        let now = self.cluster.now();
        if let Some(session) = self.mesos.sessions.open.get_mut(framework)
            && !session.updates.contains_key(task)
            && let Some(next) = session.visible(self.cluster.unacknowledged_of(framework, task)).next()
        {
            session.updates.insert(next.task.clone(), Retry::starting(now));
            session.send_update(describe_queued(next, now));
        }
    }

    pub(super) fn acknowledge_update(&mut self, framework: &Arc<str>, call: &call::Acknowledge) -> Result<(), Error> {
        let (task, now) = (call.task_id.value.as_str(), self.cluster.now());
        let is_meant = |update: &&TaskStatus| describe_queued(update, now).uuid() == call.uuid;
        let Some(update) = self.cluster.unacknowledged_of(framework, task).iter().find(is_meant) else { return Ok(()) };
        self.cluster.acknowledge(framework, task, update.sequence)?;
        // With no update on its way, the rest were all sent when the task was lost.
        if self.mesos.sessions.open.get_mut(framework).and_then(|session| session.updates.remove(task)).is_some() {
            self.send_next_update(framework, task);
        }
        Ok(())
    }

    pub(super) fn repeat_updates(&mut self) {
        let now = self.cluster.now();
        for (framework, session) in &mut self.mesos.sessions.open {
            let due = session.updates.iter_mut().filter_map(|(task, retry)| retry.fire(now).then(|| task.clone()));
            for task in due.collect::<Vec<_>>() {
                match session.visible(self.cluster.unacknowledged_of(framework, &task)).next() {
                    Some(update) => session.send_update(describe_queued(update, now)),
                    None => drop(session.updates.remove(&task)),
                }
            }
        }
    }
}
