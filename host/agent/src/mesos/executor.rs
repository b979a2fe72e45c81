//! What the default executor and custom ones have in common, and how to reach one.

use std::sync::Arc;

use apportion_execution::KillOrder;
use apportion_mesos::v1::executor::Call;
use apportion_mesos::v1::{ExecutorInfo, FrameworkInfo};
use apportion_mesos::{Encoding, http};
use apportion_proto::v1::ExecutorMessage;
use apportion_types::{TaskState, printable};
use axum::response::Response;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::assignment::MesosTask;
use super::container::Container;
use super::description::Extension;
use super::status;
use crate::task_key::{TaskKey, TaskKind};
use crate::tasks::{Launcher, Task, TaskTable, Update};

/// What Mesos gives for the wait status of an executor that has none.
const NO_STATUS: i32 = -1;

/// Who makes a call of the Executor API.
pub(crate) enum ExecutorCaller {
    /// Has the token of the executor in this container.
    Container(String),
    /// Speaks for the executors that run as the Unix user with this id.
    User(u32),
    /// Speaks for any executor.
    Operator,
}

pub(super) type Inbox = UnboundedReceiver<Input>;

/// The default executor heeds only tasks, which have their own kill switches.
pub(super) enum Input {
    /// One task, a group, or none if they were refused.
    Tasks(Vec<MesosTask>),
    Kill(String, KillOrder),
    Message(Vec<u8>),
    Call {
        caller: ExecutorCaller,
        call: Box<Call>,
        encoding: Encoding,
        reply: oneshot::Sender<Result<Response, http::Error>>,
    },
}

impl Input {
    pub(super) fn turn_away(self) {
        if let Self::Tasks(tasks) = self {
            tasks.iter().for_each(|task| task.updates.send(status::executor_gone()));
        }
    }
}

pub(super) struct Executor {
    pub(super) task: Arc<Task>,
    pub(super) info: ExecutorInfo,
    pub(super) framework: FrameworkInfo,
    pub(super) container: Container,
    pub(super) launcher: Arc<Launcher>,
    /// Cancelled once every executor has been given the tasks and kills that an earlier agent left.
    pub(super) recovered: CancellationToken,
}

impl Executor {
    /// Waits for the first tasks. Starting any sooner, an executor could fail before there was a task to tell why.
    pub(super) async fn first_tasks(&self, inbox: &mut Inbox) -> Vec<MesosTask> {
        let mut orders = self.task.switch.orders();
        let first = async {
            while let Some(input) = inbox.recv().await {
                let Input::Tasks(tasks) = input else { continue };
                return tasks;
            }
            Vec::new()
        };
        tokio::select! {
            biased;
            first = timeout(self.container.agent.registration_timeout, first) => first.unwrap_or_default(),
            _ = orders.next() => Vec::new(),
        }
    }

    /// Whether it subscribed to an earlier agent.
    pub(super) fn had_subscribed(&self) -> bool {
        self.task.record.past().has_reached(TaskState::Running)
    }

    pub(super) async fn end(&self, mut inbox: Inbox, wait_status: Option<i32>, message: String) {
        inbox.close();
        while let Some(late) = inbox.recv().await {
            late.turn_away();
        }
        let state = match wait_status {
            _ if self.task.switch.is_pulled() => TaskState::Killed,
            Some(0) => TaskState::Finished,
            _ => TaskState::Failed,
        };
        self.task.report(Update { exit_code: Some(wait_status.unwrap_or(NO_STATUS)), ..Update::new(state, message) });
    }
}

/// The container of a live Mesos task or executor. A task's is its executor's.
pub(super) fn find(tasks: &TaskTable, framework_id: &str, kind: TaskKind, id: &str) -> Option<Container> {
    Extension::of(&*tasks.live(&TaskKey::new(framework_id, kind, id))?).map(|it| it.container.clone())
}

/// Passes on a kill to the task's executor, if it has one.
pub(crate) fn kill_in_executor(task: &Task, order: KillOrder) {
    if let Some(extension) = Extension::of(task).filter(|_| task.key().kind == TaskKind::Task) {
        extension.container.send(Input::Kill(task.key().id.clone(), order));
    }
}

pub(crate) fn message_executor(
    tasks: &TaskTable,
    ExecutorMessage { framework_id, executor_id, data }: ExecutorMessage,
) {
    if let Some(container) = find(tasks, &framework_id, TaskKind::Executor, &executor_id) {
        container.send(Input::Message(data));
    }
}

/// Answers a call of the Executor API. A stream is to be in `encoding`.
pub(super) async fn call_executor(
    tasks: &TaskTable,
    caller: ExecutorCaller,
    call: Call,
    encoding: Encoding,
) -> Result<Response, http::Error> {
    let (framework_id, executor_id) = (&call.framework_id.value, &call.executor_id.value);
    let shown = (printable(framework_id, 255), printable(executor_id, 255));
    let unknown = format!("executor_id: framework {:?} has no executor {:?} here", shown.0, shown.1);
    let unknown = || http::Error::bad_request(unknown.clone());
    let container = find(tasks, framework_id, TaskKind::Executor, executor_id).ok_or_else(unknown)?;
    let (reply, answer) = oneshot::channel();
    container.send(Input::Call { caller, call: Box::new(call), encoding, reply });
    answer.await.map_err(|_| unknown())?
}
