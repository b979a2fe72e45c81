use std::fmt;

/// Where a task is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// Sent to its agent, which has not started it yet.
    Staging,
    /// Its executor has it, and is about to start it.
    Starting,
    /// Its process has started.
    Running,
    /// It has been told to stop and is within its grace period.
    Killing,
    /// It exited with code 0.
    Finished,
    /// It exited with another code, died of a signal or could not be started.
    Failed,
    /// It was stopped on request.
    Killed,
    /// The launch was invalid, and trying it again will not help.
    Error,
    /// It was never started, because its offer was no longer good or its agent could not start it.
    Dropped,
    /// It died with its machine, or its agent was given up or no longer knows it.
    Lost,
    /// Its agent has been away for too long. It no longer counts against its role, but may be running,
    /// and is reported again if the agent comes back.
    Unreachable,
    /// An operator has said that its agent is gone for good.
    Gone,
    /// It was killed for passing its command's time limit.
    TimedOut,
}

impl TaskState {
    /// Whether the task has ended for good.
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Staging | Self::Starting | Self::Running | Self::Killing | Self::Unreachable)
    }
}

/// Why a task has its state, where a program may want to act on that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskReason {
    /// An offer that it was launched on was not outstanding, or the offers did not go together.
    InvalidOffer,
    /// It would have taken a role past its limit.
    OverLimit,
    /// It is about to be killed, or has been, to make room for another.
    Preempted,
    /// It was to be preempted, and no longer is.
    Spared,
    /// Its agent is being drained.
    AgentDraining,
    /// Its agent is unreachable, gone or removed.
    AgentRemoved,
    /// Its agent is back after being unreachable.
    AgentReturned,
    /// The framework has asked for its state.
    Reconciliation,
    /// Its agent or its machine has stopped, and has ended it.
    AgentStopped,
    /// Another member of its gang has failed or has been interrupted.
    GangStopped,
    /// Its agent could not get its container image.
    ImageUnavailable,
}

/// Where a job is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// None of its tasks is running, and some are still to start.
    Waiting,
    /// Some of its tasks hold resources, or are unreachable.
    Running,
    /// Every task finished a moment ago. The job still keeps its role in the tree.
    Completing,
    /// Every task finished.
    Completed,
    /// Every task ended, and some did not finish.
    Failed,
    /// It was killed, or one of its dependencies can never be met, and every task has ended.
    Killed,
}

impl JobState {
    /// Whether all of the job's tasks have ended, so that its outcome is known.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut => f.pad("timed_out"),
            _ => f.pad(&format!("{self:?}").to_lowercase()),
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
