//! Operations on their way to agents, and their outcomes on the way back.

use std::sync::Arc;

use apportion_core::{Apply, Error, OfferInfo, OperationInfo, OperationStatus};
use apportion_types::{Operation, OperationState, Resources, printable};
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tracing::{debug, info};

use super::{AgentEvent, Driver, FrameworkEvent};

/// An operation can list thousands of entries.
const MAX_LOGGED_CHARS: usize = 1000;

/// The operators who wait for operations to end, by agent and number.
pub(super) type Waiters = FxHashMap<(Arc<str>, u64), oneshot::Sender<OperationStatus>>;

/// An operator's operation that has been sent to its agent.
#[derive(Debug)]
pub(crate) struct Started {
    pub(crate) pending: OperationStatus,
    pub(crate) rescinded: Vec<OfferInfo>,
    /// Also answers if the agent leaves the books first.
    pub(crate) ended: oneshot::Receiver<OperationStatus>,
}

impl Driver {
    /// `agent` is an id or a host name.
    pub(crate) fn operate(&mut self, agent: &str, operation: Operation, force: bool) -> Result<Started, Error> {
        let agent = self.cluster.resolve_agent(agent)?;
        let number = self.cluster.operate(&agent, operation, force)?;
        let (reply, ended) = oneshot::channel();
        self.operation_waiters.insert((agent.clone(), number), reply);
        let pending = OperationStatus { agent: Some(agent), ..status(OperationState::Pending) };
        Ok(Started { pending, rescinded: self.carry_out_listing_rescinds(|_| true), ended })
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

    pub(super) fn operation_ended(&mut self, OperationInfo { apply, agent, status, is_orphan, .. }: OperationInfo) {
        info!(
            agent = agent.id.as_ref(),
            number = apply.number,
            framework = apply.framework.as_deref(),
            id = id_of(&apply),
            state = %status.state,
            orphaned = is_orphan,
            detail = status.message,
            "operation ended"
        );
        if let Some(waiter) = self.operation_waiters.remove(&(agent.id.clone(), apply.number)) {
            let _ = waiter.send(status);
        }
    }

    /// Tells a framework that its operation could not even be read.
    pub(super) fn refuse_operation(&self, framework: Arc<str>, id: &str, message: String) {
        let error = status(OperationState::Error);
        self.report_operation(OperationStatus { framework: Some(framework), id: id.into(), message, ..error });
    }

    /// Tells an operation's framework.
    pub(super) fn report_operation(&self, status: OperationStatus) {
        let Some(framework) = status.framework.clone() else { return };
        debug!(
            framework = framework.as_ref(),
            id = status.id.as_ref(),
            state = %status.state,
            detail = status.message,
            "operation update"
        );
        self.frameworks.send(&framework, FrameworkEvent::OperationUpdate(status.into()));
    }
}

fn id_of(apply: &Apply) -> Option<&str> {
    Some(&*apply.id).filter(|id| !id.is_empty())
}

fn status(state: OperationState) -> OperationStatus {
    OperationStatus {
        framework: None,
        id: Arc::default(),
        agent: None,
        state,
        message: String::new(),
        converted: Resources::default(),
        needs_acknowledgement: false,
    }
}
