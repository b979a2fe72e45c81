//! Mesos's status updates, and the native ones that carry them.

use std::io;
use std::sync::Arc;

use apportion_execution::{Cause, Ending, Outcome};
use apportion_mesos::convert::read_task_state;
use apportion_mesos::v1::task_status::{Reason, Source};
use apportion_mesos::v1::{
    ContainerStatus, ExecutorId, Resource, TaskId, TaskResourceLimitation, TaskState, TaskStatus, value,
};
use apportion_types::{Invalid, printable};
use prost::Message;
use rustix::process::Signal;
use uuid::Uuid;

use super::container::Container;
use crate::tasks::{MesosStatus, Task, Update, now};

/// The native update gets only the start of a message, since the Mesos status has all of it.
const MAX_SUMMARY_CHARS: usize = 1024;

/// A status that the agent sends in the name of a built-in executor.
pub(super) fn from_executor(state: TaskState) -> TaskStatus {
    TaskStatus { state: state.into(), source: Some(Source::Executor.into()), ..TaskStatus::default() }
}

pub(super) fn from_agent(state: TaskState, reason: Reason, message: impl Into<String>) -> TaskStatus {
    TaskStatus {
        state: state.into(),
        source: Some(Source::Agent.into()),
        reason: Some(reason.into()),
        message: Some(message.into()),
        ..TaskStatus::default()
    }
}

pub(super) fn launch_failed(cause: impl std::fmt::Display) -> TaskStatus {
    from_agent(TaskState::TaskFailed, Reason::ContainerLaunchFailed, format!("Failed to launch container: {cause}"))
}

/// The status of a launch that an error has cut short.
pub(crate) fn not_launched(error: io::Error) -> TaskStatus {
    let outcome = Outcome::from(error);
    of_container(&outcome).unwrap_or_else(|| launch_failed(outcome.ending.message))
}

/// The status for all the tasks of a container, if the machine or a limit on resources has ended it.
pub(super) fn of_container(Outcome { ending, killed_for, .. }: &Outcome) -> Option<TaskStatus> {
    Some(match *killed_for {
        // As in Mesos, a pull that fails for any reason is a failed launch.
        _ if ending.lacks_image => return None,
        _ if ending.is_trouble => from_agent(TaskState::TaskDropped, Reason::ContainerLaunchFailed, &ending.message),
        _ if ending.is_lost => lost(&ending.message),
        Some(cause @ Cause::Disk) => {
            from_agent(TaskState::TaskFailed, Reason::ContainerLimitationDisk, format!("{cause}; {}", ending.message))
        }
        Some(Cause::Memory { limit_mib, used_mib }) => out_of_memory(limit_mib, used_mib),
        _ => return None,
    })
}

fn out_of_memory(limit: f64, used: f64) -> TaskStatus {
    let message = format!("Memory limit exceeded: Requested: {limit}MB Maximum Used: {used}MB");
    let memory = Resource {
        name: "mem".into(),
        r#type: value::Type::Scalar.into(),
        scalar: Some(value::Scalar { value: used }),
        ..Resource::default()
    };
    TaskStatus {
        limitation: Some(TaskResourceLimitation { resources: vec![memory] }),
        ..from_agent(TaskState::TaskFailed, Reason::ContainerLimitationMemory, message)
    }
}

pub(crate) fn killed_during_launch() -> TaskStatus {
    from_agent(TaskState::TaskKilled, Reason::TaskKilledDuringLaunch, "Killed before delivery to the executor")
}

pub(crate) fn no_room(cause: &Invalid) -> TaskStatus {
    from_agent(TaskState::TaskDropped, Reason::ResourcesUnknown, cause.to_string())
}

pub(super) fn executor_gone() -> TaskStatus {
    from_agent(TaskState::TaskDropped, Reason::ExecutorTerminated, "Executor is terminating or has terminated")
}

/// The status of a task whose outcome the agent's absence has cost.
pub(super) fn lost(message: impl Into<String>) -> TaskStatus {
    from_agent(TaskState::TaskLost, Reason::AgentRestarted, message)
}

/// Sends the updates of one task.
pub(super) struct Updates {
    pub(super) task: Arc<Task>,
    pub(super) container: Container,
}

impl Updates {
    pub(super) fn send(&self, status: TaskStatus) {
        if status.state() == TaskState::TaskGone {
            self.container.agent.status.lock().gone_tasks += 1;
        }
        self.task.report(self.complete(status));
    }

    /// Adds what the agent knows of the task's container.
    pub(super) fn complete(&self, status: TaskStatus) -> Update {
        let ours = self.container.status();
        let container_status = match status.container_status.clone() {
            Some(given) if given.network_infos.is_empty() => {
                ContainerStatus { network_infos: ours.network_infos, ..given }
            }
            Some(given) => given,
            None => ours,
        };
        let container_id = container_status.container_id.clone().or_else(|| Some(self.container.id.clone()));
        let status = TaskStatus {
            executor_id: Some(ExecutorId { value: self.container.executor_id.clone() }),
            agent_id: Some(self.container.agent.agent_id()),
            container_status: Some(ContainerStatus { container_id, ..container_status }),
            ..status
        };
        carrying(&self.task, status)
    }
}

/// Completes a status, and sums it up.
pub(super) fn carrying(task: &Task, mut status: TaskStatus) -> Update {
    status.task_id = TaskId { value: task.key().wire_id() };
    let uuid = status.uuid.get_or_insert_with(|| Uuid::new_v4().into_bytes().into()).clone();
    status.timestamp.get_or_insert_with(now);
    let state = read_task_state(status.state()).unwrap_or(apportion_types::TaskState::Lost);
    let summary = Update::new(state, printable(status.message(), MAX_SUMMARY_CHARS));
    let is_trouble = (status.source(), status.state(), status.reason())
        == (Source::Agent, TaskState::TaskDropped, Reason::ContainerLaunchFailed);
    let (whole, brief) = (status.encode_to_vec(), TaskStatus { data: None, message: None, ..status }.encode_to_vec());
    Update { is_trouble, mesos: Some(MesosStatus { whole, brief, uuid }), ..summary }
}

pub(super) fn decode(stored: Option<&[u8]>) -> Option<TaskStatus> {
    TaskStatus::decode(stored?).ok()
}

/// `exited with status 3` or `terminated with signal Killed`, which frameworks parse.
pub(super) fn describe(ending: &Ending) -> String {
    match ending.wait_status.map(|raw| (raw & 0x7f, (raw >> 8) & 0xff)) {
        Some((0, code)) => format!("exited with status {code}"),
        Some((signal, _)) => format!("terminated with signal {}", signal_description(signal)),
        None => ending.message.clone(),
    }
}

/// Describes a signal in the words of glibc's `strsignal`.
fn signal_description(number: i32) -> String {
    let known = [
        (Signal::HUP, "Hangup"),
        (Signal::INT, "Interrupt"),
        (Signal::QUIT, "Quit"),
        (Signal::ILL, "Illegal instruction"),
        (Signal::TRAP, "Trace/breakpoint trap"),
        (Signal::ABORT, "Aborted"),
        (Signal::BUS, "Bus error"),
        (Signal::FPE, "Floating point exception"),
        (Signal::KILL, "Killed"),
        (Signal::USR1, "User defined signal 1"),
        (Signal::SEGV, "Segmentation fault"),
        (Signal::USR2, "User defined signal 2"),
        (Signal::PIPE, "Broken pipe"),
        (Signal::ALARM, "Alarm clock"),
        (Signal::TERM, "Terminated"),
        (Signal::XCPU, "CPU time limit exceeded"),
        (Signal::XFSZ, "File size limit exceeded"),
        (Signal::SYS, "Bad system call"),
    ];
    let found = known.into_iter().find(|(signal, _)| signal.as_raw() == number);
    found.map_or_else(|| format!("Unknown signal {number}"), |(_, description)| description.into())
}
