//! What is stored about one launch. No I/O.

use apportion_proto::convert::read_task_state;
use apportion_proto::v1::agent_event::Kill;
use apportion_proto::v1::{Launch, TaskStatus};
use apportion_types::TaskState;
use prost::Message;

/// An executor replays only the updates whose acknowledgements a crash has cut off.
const MAX_UUIDS: usize = 256;

/// Each change to a launch is one of these with only what is new, and they merge as protobuf messages do.
#[derive(Clone, Message)]
pub(crate) struct History {
    #[prost(string, tag = "1")]
    pub(crate) agent_id: String,
    #[prost(message, optional, tag = "2")]
    pub(crate) launch: Option<Launch>,
    /// Rises in the order that launches came. The tasks of a group have the same.
    #[prost(uint64, tag = "3")]
    pub(crate) batch: u64,
    /// Every task of its group has been recorded.
    #[prost(bool, tag = "4")]
    pub(crate) is_gathered: bool,
    /// Marks the start of what has no supervisor: a custom executor's task, or a default executor.
    #[prost(bool, tag = "5")]
    pub(crate) has_begun: bool,
    #[prost(string, optional, tag = "6")]
    pub(crate) sandbox: Option<String>,
    #[prost(message, repeated, tag = "7")]
    pub(crate) updates: Vec<TaskStatus>,
    /// The sequence number up to which the master has confirmed them.
    #[prost(uint64, tag = "8")]
    pub(crate) acknowledged: u64,
    /// The uuids of its latest Mesos updates, oldest first.
    #[prost(bytes = "vec", repeated, tag = "9")]
    pub(crate) uuids: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "10")]
    pub(crate) kills: Vec<Kill>,
    /// A task that this executor had not begun was forgotten, and may come again from the master.
    #[prost(bool, optional, tag = "11")]
    pub(crate) awaits_tasks: Option<bool>,
    /// The boot in which it came. Its supervisor's word that it has begun may not outlast that.
    #[prost(string, tag = "12")]
    pub(crate) boot_id: String,
}

impl History {
    /// Merges frames, and drops what no longer matters.
    pub(super) fn of(frames: &[Vec<u8>]) -> Result<Self, prost::DecodeError> {
        let mut history = Self::default();
        frames.iter().try_for_each(|frame| history.merge(frame.as_slice()))?;
        let newest = history.last_sequence();
        history.updates.retain(|update| update.sequence > history.acknowledged || update.sequence == newest);
        history.uuids.drain(..history.uuids.len().saturating_sub(MAX_UUIDS));
        // The first sets the grace period, and the latest has the master's last word on shortening it.
        if history.kills.len() > 2 {
            history.kills.drain(1..history.kills.len() - 1);
        }
        // Input files can be large, and a task that has been reported on will not be started again.
        if let Some(command) = history.launch.as_mut().and_then(|it| it.command.as_mut()).filter(|_| newest > 0) {
            command.inputs.clear();
        }
        Ok(history)
    }

    pub(crate) fn is_from_first_release(&self) -> bool {
        self.boot_id.is_empty()
    }

    pub(crate) fn state(&self) -> TaskState {
        self.updates.last().and_then(|update| read_task_state(update.state).ok()).unwrap_or(TaskState::Staging)
    }

    /// Whether an update has told of this step towards the end, or of a later one.
    pub(crate) fn has_reached(&self, step: TaskState) -> bool {
        let steps = [TaskState::Staging, TaskState::Starting, TaskState::Running, TaskState::Killing];
        !steps.iter().take_while(|&&earlier| earlier != step).any(|&earlier| earlier == self.state())
    }

    pub(crate) fn last_sequence(&self) -> u64 {
        self.updates.last().map_or(0, |update| update.sequence)
    }

    pub(crate) fn unacknowledged(&self) -> impl Iterator<Item = &TaskStatus> {
        self.updates.iter().filter(|update| update.sequence > self.acknowledged)
    }

    pub(crate) fn last_mesos_status(&self) -> Option<&[u8]> {
        self.updates.last()?.mesos.as_deref()
    }
}
