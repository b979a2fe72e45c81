//! Keeping track of operations.

use apportion_proto::v1::framework_call::reconcile_operations::Query;
use apportion_proto::{convert, v1};
use apportion_types::{Invalid, OperationState, Resources};

use crate::event::non_empty;

/// The state of one of the framework's operations.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperationUpdate {
    /// Which operation. Empty if it was given no id.
    pub operation_id: String,
    /// Its agent, or `None` if it never reached one.
    pub agent_id: Option<String>,
    /// Where it is in its life.
    pub state: OperationState,
    /// Details for people to read. May be empty.
    pub message: String,
    /// Once it has finished, what it produced.
    pub converted: Resources,
}

impl OperationUpdate {
    pub(crate) fn from_wire(status: v1::OperationStatus) -> Result<Self, Invalid> {
        Ok(Self {
            operation_id: status.operation_id,
            agent_id: non_empty(status.agent_id),
            state: convert::read_operation_state(status.state)?,
            message: status.message,
            converted: convert::read_resources(&status.converted)?,
        })
    }
}

/// An operation to ask about in [`Framework::reconcile_operations`](crate::Framework::reconcile_operations).
#[derive(Debug, Clone)]
#[must_use]
pub struct OperationQuery(Query);

impl OperationQuery {
    /// The operation with this id.
    pub fn new(operation_id: impl Into<String>) -> Self {
        Self(Query { operation_id: operation_id.into(), agent_id: String::new() })
    }

    /// Where it was applied. If the master does not know the operation, the answer then says whether
    /// that agent is unreachable or gone.
    pub fn agent(self, agent_id: impl Into<String>) -> Self {
        Self(Query { agent_id: agent_id.into(), ..self.0 })
    }

    pub(crate) fn to_wire(&self) -> Query {
        self.0.clone()
    }
}
