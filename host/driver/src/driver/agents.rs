//! What agents say, and what they are told.

use std::sync::Arc;
use std::time::Duration;

use apportion_core::{AgentSpec, AgentState, Apply, Error, Launch, Load, Registration, Report, TaskStatus};
use apportion_types::{Invalid, printable};
use tracing::{info, warn};

use super::{Driver, Event, MAX_CAUSE_CHARS};
use crate::executors::{ExecutorMessage, decode_wait_status};
use crate::outbox::{Ending, Outbox, Queued};
use crate::peers::Connection;

#[derive(Debug)]
pub enum AgentCall {
    Message(ExecutorMessage),
    Update(TaskStatus),
    Report(Report),
    Load(Load),
    ImagePulled(ImageDigest),
    Unregister,
}

#[derive(Debug)]
pub enum AgentEvent {
    Registered,
    Dismiss { cause: String },
    Launch(Arc<Launch>),
    Kill { launch: Arc<Launch>, grace: Option<Duration>, max_grace: Option<Duration> },
    TimeLimit { launch: Arc<Launch>, limit: Duration },
    ImagePinned(ImageDigest),
    Acknowledge { framework: Arc<str>, task: Arc<str>, sequence: u64 },
    Apply(Arc<Apply>),
    AcknowledgeOperation { number: u64 },
    Message(ExecutorMessage),
}

/// The digest of one launch's container image.
#[derive(Debug)]
pub struct ImageDigest {
    pub framework: String,
    pub task: String,
    pub launch_id: u64,
    pub digest: String,
}

impl Queued for AgentEvent {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Acknowledge { framework, task, .. } => framework.len() + task.len(),
            Self::Dismiss { cause } => cause.len(),
            Self::ImagePinned(image) => image.framework.len() + image.task.len() + image.digest.len(),
            Self::Message(message) => message.executor.len() + message.data.len(),
            // Launches and operations are shared with the cluster.
            Self::Launch(_) | Self::Kill { .. } | Self::TimeLimit { .. } | Self::Apply(_) => 0,
            Self::Registered | Self::AcknowledgeOperation { .. } => 0,
        }
    }
}

impl Driver {
    /// If the registration is refused, `outbox` says why.
    pub fn register(&mut self, registration: Registration, outbox: Outbox<AgentEvent>) -> Option<Connection> {
        let (spec, tasks) = (registration.spec.clone(), registration.tasks.len());
        if let Some(cause) = self.id_in_use(&spec) {
            // The refused agent tries again every second or two.
            if self.agents.contest(&spec.id) {
                warn!(agent = spec.id.as_ref(), cause, "registration refused");
            }
            outbox.close(Ending::IdInUse(cause));
            return None;
        }
        let resources = registration.report.total.to_string();
        let was_unreachable = self.agent_state(&spec.id) == Some(AgentState::Unreachable);
        let objection = self.front_ends.iter().flatten().find_map(|it| it.objection_to(&spec));
        let is_dismissed = objection.is_some() || self.agent_state(&spec.id) == Some(AgentState::Gone);
        let admitted = objection.map_or(Ok(()), |cause| Err(Error::Invalid(cause)));
        if let Err(error) = admitted.and_then(|()| self.cluster.register_agent(registration)) {
            warn!(cause = error.to_string(), "registration refused");
            if is_dismissed {
                outbox.send(AgentEvent::Dismiss { cause: error.to_string() });
            }
            outbox.close(Ending::Refused(error));
            return None;
        }
        let state = self.agent_state(&spec.id);
        self.drains.note_state(&spec.id, state);
        self.record_agent(&spec.id);
        info!(
            agent = spec.id.as_ref(),
            hostname = spec.hostname,
            resources,
            tasks,
            state = state.map(display),
            was_unreachable,
            takeover = self.agents.contains(&spec.id),
            "agent registered"
        );
        self.events.push_back(Event::AgentRegistered(spec.id.clone()));
        // The launches and kills that the registration calls for follow on the new stream.
        outbox.send(AgentEvent::Registered);
        Some(self.agents.admit(spec.id, outbox))
    }

    pub fn is_agent_connected(&self, agent: &str) -> bool {
        self.agents.is_listening(agent)
    }

    /// Two machines with one id would otherwise evict each other, and lose their tasks, for ever.
    fn id_in_use(&self, new: &AgentSpec) -> Option<String> {
        let holder = self.cluster.agent_spec(&new.id)?;
        (holder.incarnation != new.incarnation && self.is_agent_connected(&new.id)).then(|| {
            format!(
                "{} at {} has the same agent id as {} at {}, which is connected; if its work directory is a copy, \
                 remove agent.json from it and restart that agent",
                new.hostname, new.address, holder.hostname, holder.address
            )
        })
    }

    /// A call that is invalid is logged and skipped, so that it costs the agent's other tasks nothing.
    pub fn agent_called(&mut self, connection: &Connection, call: Result<AgentCall, Invalid>) {
        if !self.agents.is_current(connection) {
            return;
        }
        let agent = &connection.peer;
        let outcome = match call {
            Ok(AgentCall::Update(status)) => self.cluster.update_task(decode_wait_status(status)),
            Ok(AgentCall::Report(report)) => self.cluster.report(agent, report),
            Ok(AgentCall::Load(load)) => self.cluster.report_load(agent, load),
            Ok(AgentCall::ImagePulled(image)) => self.pin_image(agent, image),
            Ok(AgentCall::Message(message)) => {
                self.events.push_back(Event::Message { agent: agent.clone(), message });
                Ok(())
            }
            Ok(AgentCall::Unregister) => {
                self.agents.close(agent, Ending::Done);
                self.cluster.remove_agent(agent)
            }
            Err(error) => Err(error.into()),
        };
        if let Err(error) = outcome {
            warn!(agent = agent.as_ref(), cause = printable(&error.to_string(), MAX_CAUSE_CHARS), "call refused");
        }
    }

    fn pin_image(&mut self, agent: &str, pulled: ImageDigest) -> Result<(), Error> {
        let digest = self.cluster.pin_image(agent, pulled.launch_id, pulled.digest)?;
        self.agents.send(agent, AgentEvent::ImagePinned(ImageDigest { digest, ..pulled }));
        Ok(())
    }

    /// The message is dropped unless the framework has that executor on that agent.
    pub fn message_executor(&self, agent: &str, message: ExecutorMessage) {
        let executors = self.cluster.executors(&message.framework, agent);
        if executors.iter().any(|launch| launch.executor_id() == Some(&message.executor)) {
            self.agents.send(agent, AgentEvent::Message(message));
        }
    }

    pub fn agent_disconnected(&mut self, connection: &Connection, ending: Ending) {
        if !self.agents.is_current(connection) {
            return;
        }
        let agent = &connection.peer;
        match self.agents.close(agent, ending) {
            Some(Ending::Overflowed) => warn!(agent = agent.as_ref(), "agent cut off, because it stopped reading"),
            _ => info!(agent = agent.as_ref(), "agent disconnected"),
        }
        self.cluster.disconnect_agent(agent).expect("an agent with a connection is registered");
    }

    /// Removes an agent, which kills its tasks and exits. Unlike one that is gone, it may come back.
    pub fn expel_agent(&mut self, agent: &str, cause: String) {
        self.dismiss(agent, cause);
        // This fails only if the agent has left already.
        let _ = self.cluster.expel_agent(agent);
    }

    /// Orders an agent to kill its tasks and exit. One that does not know the order does so on the refusal.
    fn dismiss(&mut self, agent: &str, cause: String) {
        self.agents.send(agent, AgentEvent::Dismiss { cause: cause.clone() });
        self.agents.close(agent, Ending::Refused(Error::Invalid(cause)));
    }

    /// The agent has left the books.
    pub(super) fn agent_lost(&mut self, agent: &Arc<str>, is_gone: bool) {
        let state = self.agent_state(agent);
        self.drains.note_state(agent, state);
        match state {
            Some(AgentState::Gone) => info!(agent = agent.as_ref(), "agent gone"),
            Some(AgentState::Unreachable) => warn!(agent = agent.as_ref(), "agent unreachable"),
            _ => info!(agent = agent.as_ref(), "agent removed"),
        }
        if is_gone {
            let cause = "this agent has been marked gone; to use the machine again, give it a new work directory";
            self.dismiss(agent, cause.to_owned());
        }
    }
}
