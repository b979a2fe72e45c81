//! Operations on their way to agents, and their outcomes on the way back.

use std::sync::Arc;
use std::time::Duration;

use apportion_core::{Apply, Error, OfferInfo, OperationInfo, OperationStatus};
use apportion_types::{Operation, OperationState, printable};
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{debug, info};

use super::{AgentEvent, Driver};
use crate::error::Unavailable;

/// An operation can list thousands of entries.
const MAX_LOGGED_CHARS: usize = 1000;
/// How long an operator waits for an operation before it is reported as pending.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);

/// The operators who wait for operations to end, by agent and number.
pub(super) type Waiters = FxHashMap<(Arc<str>, u64), oneshot::Sender<OperationStatus>>;

/// An operator's operation that has been sent to its agent.
#[derive(Debug)]
pub struct Started {
    pub rescinded: Vec<OfferInfo>,
    pending: OperationStatus,
    /// Also answers if the agent leaves the books first.
    pub(super) ended: oneshot::Receiver<OperationStatus>,
}

impl Started {
    /// Waits for the operation to end, and gives its pending status if that takes too long. Only an operation that
    /// has finished is durable, since its agent keeps it and the master's store does not.
    pub async fn status(self) -> Result<OperationStatus, Unavailable> {
        timeout(OPERATION_TIMEOUT, self.ended).await.unwrap_or(Ok(self.pending)).map_err(|_| Unavailable::Stopped)
    }
}

impl Driver {
    /// `agent` is an id or a host name.
    pub fn operate(&mut self, agent: &str, operation: Operation, force: bool) -> Result<Started, Error> {
        let agent = self.cluster.resolve_agent(agent)?;
        let (number, rescinded) = self.cluster.operate(&agent, operation, force)?;
        let (reply, ended) = oneshot::channel();
        self.operation_waiters.insert((agent.clone(), number), reply);
        let (framework, id, message, converted) = Default::default();
        let (agent, state) = (Some(agent), OperationState::Pending);
        let pending = OperationStatus { framework, id, agent, state, message, converted, needs_acknowledgement: false };
        Ok(Started { rescinded, pending, ended })
    }

    pub(super) fn send_operation(&self, agent: &str, apply: Arc<Apply>) {
        info!(
            agent,
            number = apply.number,
            framework = apply.framework.as_deref(),
            id = id_of(&apply),
            operation = printable(&apply.operation.to_string(), MAX_LOGGED_CHARS),
            "operation started"
        );
        self.agents.send(agent, AgentEvent::Apply(apply));
    }

    pub(super) fn operation_ended(&mut self, OperationInfo { apply, agent, status, is_orphan, .. }: &OperationInfo) {
        info!(
            agent = agent.id.as_ref(),
            number = apply.number,
            framework = apply.framework.as_deref(),
            id = id_of(apply),
            state = %status.state,
            orphaned = is_orphan,
            detail = status.message,
            "operation ended"
        );
        if let Some(waiter) = self.operation_waiters.remove(&(agent.id.clone(), apply.number)) {
            let _ = waiter.send(status.clone());
        }
    }
}

pub(super) fn log_status(OperationStatus { framework, id, state, message, .. }: &OperationStatus) {
    debug!(framework = framework.as_deref(), id = id.as_ref(), %state, detail = message, "operation update");
}

fn id_of(apply: &Apply) -> Option<&str> {
    Some(&*apply.id).filter(|id| !id.is_empty())
}
