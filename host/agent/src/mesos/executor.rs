//! What the default executor and custom ones have in common.

use apportion_mesos::v1::{ExecutorInfo, FrameworkInfo};
use apportion_types::{Invalid, Resources, TaskState};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::assignment::Equipment;
use super::container::Container;
use crate::live::KillSwitch;
use crate::reporter::Reporter;
use crate::revocable::Lenders;
use crate::tasks::Change;

/// What Mesos gives for the wait status of an executor that has none.
const NO_STATUS: i32 = -1;

pub(super) struct Executor {
    pub(super) info: ExecutorInfo,
    pub(super) framework: FrameworkInfo,
    pub(super) resources: Resources,
    /// An error here is reported through the executor's first tasks, which the framework is watching.
    pub(super) equipment: Result<Equipment, Invalid>,
    pub(super) container: Container,
    pub(super) switch: KillSwitch,
    pub(super) reporter: Reporter,
    pub(super) lenders: Lenders,
    /// Cancelled once every executor has been given the tasks and kills that an earlier agent left.
    pub(super) recovered: CancellationToken,
}

impl Executor {
    /// Waits for the first thing in the inbox. Starting any sooner, an executor could fail before there
    /// was a task to tell why.
    pub(super) async fn first<T>(&self, inbox: &mut UnboundedReceiver<T>) -> Option<T> {
        let mut orders = self.switch.orders();
        tokio::select! {
            biased;
            first = timeout(self.container.host.registration_timeout, inbox.recv()) => first.ok().flatten(),
            _ = orders.next() => None,
        }
    }

    /// Whether it subscribed to an earlier agent.
    pub(super) fn had_subscribed(&self) -> bool {
        self.reporter.record.past().has_reached(TaskState::Running)
    }

    pub(super) fn end(self, wait_status: Option<i32>, message: String) {
        let state = match wait_status {
            _ if self.switch.is_pulled() => TaskState::Killed,
            Some(0) => TaskState::Finished,
            _ => TaskState::Failed,
        };
        self.reporter
            .change(Change { exit_code: Some(wait_status.unwrap_or(NO_STATUS)), ..Change::new(state, message) });
    }
}
