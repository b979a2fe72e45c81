use std::sync::Arc;
use std::time::Duration;

use crate::{
    Apply, JobInfo, Launch, OfferEvent, OfferInfo, OfferKey, OperationInfo, OperationStatus, RescindCause, TaskInfo,
    TaskStatus,
};

/// Something for the driver to do or pass on. Effects must be carried out in order.
#[derive(Debug)]
pub enum Effect {
    /// Send these to their frameworks. [`Cluster::offer_as_made`](crate::Cluster::offer_as_made) describes each.
    Offered(Vec<OfferKey>),
    /// Tell the offer's framework.
    Rescinded { offer: Box<OfferInfo>, cause: RescindCause },
    /// A framework has accepted or declined an offer.
    Answered { offer: String, event: OfferEvent },
    /// A framework has answered offers that it does not hold.
    UnknownOffers { framework: Arc<str>, offers: Vec<String> },
    /// Tell the task's framework.
    Status(TaskStatus),
    /// Tell every framework. If the agent is gone, also tell it to stop, should it be connected.
    AgentLost { agent: Arc<str>, is_gone: bool },
    /// An agent has become unable to start tasks, has another problem than before, or has none any more.
    AgentHealthChanged { agent: Arc<str>, problem: Option<String>, is_stopping: bool },
    /// Close the framework's stream.
    FrameworkRemoved { framework: Arc<str> },
    /// Tell the task's agent. If it is away, this comes again when it is back.
    Launch(Arc<Launch>),
    /// Tell the task's agent. If it is away, this comes again when it is back.
    Kill { launch: Arc<Launch>, grace: Option<Duration>, max_grace: Option<Duration> },
    /// Tell the task's agent. If it is away, this comes again when it is back.
    TimeLimit { launch: Arc<Launch>, limit: Duration },
    /// Tell the agent that it need not send this task's updates again, up to `sequence`.
    Acknowledge { agent: Arc<str>, framework: Arc<str>, task: Arc<str>, sequence: u64 },
    /// Tell the agent. If this does not reach it, the operation is dropped when the agent is back.
    Apply { agent: Arc<str>, apply: Arc<Apply> },
    /// Tell the agent that it may forget this operation.
    AcknowledgeOperation { agent: Arc<str>, number: u64 },
    /// Tell the operation's framework.
    OperationStatus(OperationStatus),
    /// An operation has ended, or has left the books with its agent.
    OperationEnded(Box<OperationInfo>),
    /// A task has been launched, has changed state, or is to be preempted or no longer is.
    TaskChanged(TaskInfo),
    /// A job has changed state.
    JobChanged(JobInfo),
}
