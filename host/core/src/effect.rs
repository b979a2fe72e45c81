use std::sync::Arc;

use crate::{JobInfo, Launch, OfferInfo, OfferKey, RescindCause, TaskInfo, TaskStatus};

/// Something for the driver to do or pass on. Effects must be carried out in order.
#[derive(Debug)]
pub enum Effect {
    /// Send these to their frameworks. [`Cluster::offer`](crate::Cluster::offer) describes each,
    /// provided that nothing else has been done to the cluster since.
    Offered(Vec<OfferKey>),
    /// Tell the offer's framework.
    Rescinded { offer: Box<OfferInfo>, cause: RescindCause },
    /// Tell the task's framework.
    Status(TaskStatus),
    /// Tell every framework.
    AgentLost { agent: Arc<str> },
    /// Close the framework's stream.
    FrameworkRemoved { framework: Arc<str> },
    /// Tell the task's agent. If it is away, this comes again when it is back.
    Launch(Arc<Launch>),
    /// Tell the task's agent. If it is away, this comes again when it is back.
    Kill(Arc<Launch>),
    /// Tell the agent that it need not send this task's updates again, up to `sequence`.
    Acknowledge { agent: Arc<str>, framework: Arc<str>, task: Arc<str>, sequence: u64 },
    /// A task has been launched or has changed state.
    TaskChanged(TaskInfo),
    /// A job has changed state.
    JobChanged(JobInfo),
}
