use apportion_types::{OperationState, TaskReason, TaskState};

use crate::v1;
use crate::v1::task_status::Reason;

/// Our state for one that an executor reports. TASK_UNKNOWN has none.
pub fn read_task_state(state: v1::TaskState) -> Option<TaskState> {
    Some(match state {
        v1::TaskState::TaskStaging => TaskState::Staging,
        v1::TaskState::TaskStarting => TaskState::Starting,
        v1::TaskState::TaskRunning => TaskState::Running,
        v1::TaskState::TaskKilling => TaskState::Killing,
        v1::TaskState::TaskFinished => TaskState::Finished,
        v1::TaskState::TaskFailed => TaskState::Failed,
        v1::TaskState::TaskKilled => TaskState::Killed,
        v1::TaskState::TaskError => TaskState::Error,
        v1::TaskState::TaskDropped => TaskState::Dropped,
        v1::TaskState::TaskLost | v1::TaskState::TaskGone => TaskState::Lost,
        v1::TaskState::TaskUnreachable => TaskState::Unreachable,
        v1::TaskState::TaskGoneByOperator => TaskState::Gone,
        v1::TaskState::TaskUnknown => return None,
    })
}

/// The state as an operator sees it. For a framework, pass the result through
/// [`Capabilities::task_state`](super::Capabilities::task_state).
pub fn write_task_state(state: TaskState) -> v1::TaskState {
    match state {
        TaskState::Staging => v1::TaskState::TaskStaging,
        TaskState::Starting => v1::TaskState::TaskStarting,
        TaskState::Running => v1::TaskState::TaskRunning,
        TaskState::Killing => v1::TaskState::TaskKilling,
        TaskState::Finished => v1::TaskState::TaskFinished,
        TaskState::Failed | TaskState::TimedOut => v1::TaskState::TaskFailed,
        TaskState::Killed => v1::TaskState::TaskKilled,
        TaskState::Error => v1::TaskState::TaskError,
        TaskState::Dropped => v1::TaskState::TaskDropped,
        TaskState::Lost => v1::TaskState::TaskLost,
        TaskState::Unreachable => v1::TaskState::TaskUnreachable,
        TaskState::Gone => v1::TaskState::TaskGoneByOperator,
        _ => v1::TaskState::TaskUnknown,
    }
}

/// Mesos's reason, if it has one, for an update that is sent with `state`.
pub fn write_task_reason(reason: TaskReason, state: v1::TaskState) -> Option<Reason> {
    Some(match reason {
        TaskReason::InvalidOffer => Reason::InvalidOffers,
        TaskReason::Preempted => Reason::ContainerPreempted,
        TaskReason::AgentDraining => Reason::AgentDraining,
        TaskReason::AgentRemoved if state == v1::TaskState::TaskGoneByOperator => Reason::AgentRemovedByOperator,
        TaskReason::AgentRemoved => Reason::AgentRemoved,
        TaskReason::AgentReturned => Reason::AgentReregistered,
        TaskReason::Reconciliation => Reason::Reconciliation,
        _ => return None,
    })
}

/// An operation's state, which no capability changes.
pub fn write_operation_state(state: OperationState) -> v1::OperationState {
    match state {
        OperationState::Pending => v1::OperationState::OperationPending,
        OperationState::Finished => v1::OperationState::OperationFinished,
        OperationState::Failed => v1::OperationState::OperationFailed,
        OperationState::Error => v1::OperationState::OperationError,
        OperationState::Dropped => v1::OperationState::OperationDropped,
        OperationState::Gone => v1::OperationState::OperationGoneByOperator,
        OperationState::Unreachable => v1::OperationState::OperationUnreachable,
        _ => v1::OperationState::OperationUnknown,
    }
}
