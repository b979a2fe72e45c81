use apportion_proto::v1::framework_event::{self as wire, AgentLost, Refused, Rescinded, Subscribed};
use apportion_proto::{convert, v1};
use apportion_types::{Attributes, Invalid, Resources, Role, TaskReason, TaskState};

use crate::OperationUpdate;

/// Something that the master tells a framework. Events arrive in the order in which they happened.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The first event of each session. Offers, filters and requests from earlier ones are gone.
    #[non_exhaustive]
    Subscribed {
        /// The id under which another process can take over.
        framework_id: String,
    },
    /// Resources that the framework should accept or decline.
    Offers(Vec<Offer>),
    /// An offer was taken back. Tasks launched on it are dropped.
    #[non_exhaustive]
    Rescinded {
        /// Which offer.
        offer_id: String,
        /// Why, for people to read.
        reason: String,
    },
    /// The state of a task. The same update can arrive more than once.
    Update(Update),
    /// The state of an operation. The same update can arrive more than once.
    OperationUpdate(OperationUpdate),
    /// An agent has left the cluster.
    #[non_exhaustive]
    AgentLost {
        /// Which agent.
        agent_id: String,
    },
    /// A call was invalid, and changed nothing.
    #[non_exhaustive]
    Refused {
        /// The name of the call, such as `request`.
        call: String,
        /// What was wrong with it.
        message: String,
        /// The request, task or operation that the call named, if it named one.
        id: Option<String>,
    },
}

/// Resources on one agent, set aside for this framework in one role.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offer {
    /// The offer's id.
    pub id: String,
    /// The role that is charged.
    pub role: Role,
    /// The agent's id.
    pub agent_id: String,
    /// The agent's host name.
    pub hostname: String,
    /// The agent's attributes.
    pub attributes: Attributes,
    /// What is on offer.
    pub resources: Resources,
    /// The request that this answers, or `None` for an offer to open demand.
    pub request_id: Option<String>,
}

/// The state of one of the framework's tasks.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Update {
    /// Which task.
    pub task_id: String,
    /// Its agent, or `None` if it never reached one.
    pub agent_id: Option<String>,
    /// Where it is in its life.
    pub state: TaskState,
    /// Why, where a program may want to act on that. `None` also for a reason newer than this client.
    pub reason: Option<TaskReason>,
    /// Details for people to read. May be empty.
    pub message: String,
    /// Set once the process has ended. Death by signal N gives 128 + N.
    pub exit_code: Option<i32>,
}

impl Event {
    pub(crate) fn from_wire(event: wire::Event) -> Result<Self, Invalid> {
        Ok(match event {
            wire::Event::Subscribed(Subscribed { framework_id }) => Self::Subscribed { framework_id },
            wire::Event::Offers(wire::Offers { offers }) => {
                Self::Offers(offers.into_iter().map(Offer::from_wire).collect::<Result<_, _>>()?)
            }
            wire::Event::Rescinded(Rescinded { offer_id, reason }) => Self::Rescinded { offer_id, reason },
            wire::Event::Update(status) => Self::Update(Update::from_wire(status)?),
            wire::Event::OperationUpdate(status) => Self::OperationUpdate(OperationUpdate::from_wire(status)?),
            wire::Event::AgentLost(AgentLost { agent_id }) => Self::AgentLost { agent_id },
            wire::Event::Refused(Refused { call, message, id }) => Self::Refused { call, message, id: non_empty(id) },
        })
    }
}

impl Offer {
    fn from_wire(offer: v1::Offer) -> Result<Self, Invalid> {
        Ok(Self {
            id: offer.id,
            role: convert::read_role(&offer.role)?,
            agent_id: offer.agent_id,
            hostname: offer.hostname,
            attributes: convert::read_attributes(&offer.attributes)?,
            resources: convert::read_resources(&offer.resources)?,
            request_id: non_empty(offer.request_id),
        })
    }
}

impl Update {
    fn from_wire(status: v1::TaskStatus) -> Result<Self, Invalid> {
        Ok(Self {
            task_id: status.task_id,
            agent_id: non_empty(status.agent_id),
            state: convert::read_task_state(status.state)?,
            reason: convert::read_task_reason(status.reason).ok(),
            message: status.message,
            exit_code: status.exit_code,
        })
    }
}

/// The wire says "none" with an empty string.
pub(crate) fn non_empty(id: String) -> Option<String> {
    Some(id).filter(|id| !id.is_empty())
}
