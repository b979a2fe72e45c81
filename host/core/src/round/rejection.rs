//! Why a part of a proposal is dropped.

use crate::PolicyKind;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the {by} proposed {what}")]
pub struct Rejection {
    pub by: PolicyKind,
    pub what: Breach,
}

/// What was proposed against the rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Breach {
    #[error("an offer to an account with no open demand")]
    NoOpenDemand,
    #[error("an amount that is not free, or not the role's to have")]
    NotFree,
    #[error("less than the minimum offer")]
    BelowMinimumOffer,
    #[error("what the framework has declined")]
    Declined,
    #[error("a grant past a limit")]
    PastLimit,
    #[error("a task that is not waiting")]
    NotWaiting,
    #[error("part of a gang")]
    PartOfGang,
    #[error("an agent or a GPU that has no room for the task")]
    NoRoom,
    #[error("an unknown agent")]
    UnknownAgent,
    #[error("an agent that is away or deactivated")]
    InactiveAgent,
    #[error("an agent that constraints rule out")]
    UnmatchedAgent,
    #[error("an agent that the framework has declined")]
    DeclinedAgent,
    #[error("agents that break the gang's rule to be together or apart")]
    AgainstRule,
    #[error("to move a task that cannot be requeued by itself")]
    ImmovableTask,
    #[error("to move a task to an agent that cannot take it now")]
    NoRoomToMove,
    #[error("a move that the placer has refused")]
    RefusedMove,
    #[error("a placeholder for a task that is not waiting")]
    NeedlessPlaceholder,
    #[error("a placeholder for a request whose last ones have just timed out")]
    EarlyPlaceholder,
    #[error("a placeholder on an agent that could never fill it")]
    HopelessPlaceholder,
    #[error("to rescind an unknown offer")]
    UnknownOffer,
    #[error("to kill a task that is not on that agent")]
    UnknownVictim,
    #[error("to kill a task, which the config does not allow (preemption.allow)")]
    NoConsent,
    #[error("to kill more tasks than the config allows in a minute (preemption.per_minute)")]
    TooManyVictims,
}

impl Rejection {
    /// Whether the config rules the proposal out. That is no race, so it counts even in a stale round.
    pub fn is_against_config(&self) -> bool {
        matches!(self.what, Breach::NoConsent | Breach::TooManyVictims)
    }
}

impl Breach {
    pub(super) const fn by(self, by: PolicyKind) -> Rejection {
        Rejection { by, what: self }
    }
}
