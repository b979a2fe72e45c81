//! Task updates on their way to a scheduler.
//!
//! As in Mesos, a task's updates from its agent go one at a time, each until it is acknowledged. The core
//! holds the queue. Those that the master makes have no uuid and go once.

use apportion_core::{Cluster, Error, TaskStatus, Time};
use apportion_mesos::v1;
use apportion_mesos::v1::framework_info::capability::Type as Capability;
use apportion_mesos::v1::scheduler::event::{Type, Update};
use apportion_mesos::v1::scheduler::{Event, call};
use apportion_mesos::v1::task_status::Reason;
use apportion_types::{TaskReason, TaskState};

use super::{Retry, Session, event};
use crate::describe;
use crate::history::Histories;

/// An update from an agent, with the uuid that acknowledges it.
fn describe_queued(update: &TaskStatus, now: Time) -> v1::TaskStatus {
    let mut status = describe::status(update, now);
    status.uuid.get_or_insert_with(|| [update.launch_id, update.sequence].map(u64::to_be_bytes).concat());
    status
}

impl Session {
    /// Sends a status in the state that the framework understands.
    pub(crate) fn send_update(&self, mut status: v1::TaskStatus) {
        status.set_state(self.capabilities.task_state(status.state()));
        if status.state() == v1::TaskState::TaskLost && status.reason == Some(Reason::AgentRemovedByOperator.into()) {
            status.set_reason(Reason::AgentRemoved);
        }
        self.send(Event { update: Some(Update { status }), ..event(Type::Update) });
    }

    /// A task's unacknowledged updates that this framework understands. The others are acknowledged
    /// along with a later one.
    fn visible<'a>(&self, cluster: &'a Cluster, task: &str) -> impl Iterator<Item = &'a TaskStatus> + use<'a> {
        let knows_killing = self.capabilities.has(Capability::TaskKillingState);
        let queue = cluster.unacknowledged_of(&self.framework, task);
        queue.iter().filter(move |update| knows_killing || update.state != TaskState::Killing)
    }

    /// The update of this task that has been sent and is not yet acknowledged.
    pub(crate) fn update_in_flight<'a>(&self, cluster: &'a Cluster, task: &str) -> Option<&'a TaskStatus> {
        self.visible(cluster, task).next().filter(|_| self.updates.contains_key(task))
    }

    pub(super) fn pass_on_update(&mut self, cluster: &Cluster, histories: &Histories, update: &TaskStatus) {
        if update.sequence > 0 {
            return self.send_next_update(cluster, &update.task);
        }
        // Mesos has no word for a preemption that is only planned, or is called off.
        if matches!(update.reason, Some(TaskReason::Preempted | TaskReason::Spared)) && !update.state.is_terminal() {
            return;
        }
        // What the agent said before it was lost must not be heard after that news.
        if (update.state.is_terminal() || update.state == TaskState::Unreachable)
            && self.updates.remove(&update.task).is_some()
        {
            let unsent = self.visible(cluster, &update.task).skip(1);
            unsent.for_each(|update| self.send_update(describe_queued(update, cluster.now())));
        }
        self.send_update(histories.describe_own(update, cluster.now()));
    }

    /// Sends the first of a task's unacknowledged updates, unless that is in flight already.
    pub(crate) fn send_next_update(&mut self, cluster: &Cluster, task: &str) {
        if !self.updates.contains_key(task)
            && let Some(next) = self.visible(cluster, task).next()
        {
            self.updates.insert(next.task.clone(), Retry::starting(cluster.now()));
            self.send_update(describe_queued(next, cluster.now()));
        }
    }

    pub(crate) fn acknowledge_update(&mut self, cluster: &mut Cluster, call: &call::Acknowledge) -> Result<(), Error> {
        let (task, now) = (call.task_id.value.as_str(), cluster.now());
        let is_meant = |update: &&TaskStatus| describe_queued(update, now).uuid() == call.uuid;
        let Some(update) = cluster.unacknowledged_of(&self.framework, task).iter().find(is_meant) else {
            return Ok(());
        };
        cluster.acknowledge(&self.framework, task, update.sequence)?;
        // With no update in flight, the rest were all sent when the task was lost.
        if self.updates.remove(task).is_some() {
            self.send_next_update(cluster, task);
        }
        Ok(())
    }

    pub(super) fn repeat_updates(&mut self, cluster: &Cluster) {
        let due = self.updates.iter_mut().filter_map(|(task, retry)| retry.fire(cluster.now()).then(|| task.clone()));
        for task in due.collect::<Vec<_>>() {
            match self.visible(cluster, &task).next() {
                Some(update) => self.send_update(describe_queued(update, cluster.now())),
                None => drop(self.updates.remove(&task)),
            }
        }
    }
}
