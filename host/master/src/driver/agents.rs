//! What agents say, and what they are told.

use std::sync::Arc;

use apportion_core::{AgentSpec, Launch, Registration, TaskStatus};
use apportion_types::Invalid;
use tracing::{info, warn};

use super::{Connection, Driver};
use crate::outbox::{Ending, Event, Outbox};

#[derive(Debug)]
pub(crate) enum AgentCall {
    Update(TaskStatus),
    Unregister,
}

#[derive(Debug)]
pub(crate) enum AgentEvent {
    Registered,
    Launch(Arc<Launch>),
    Kill(Arc<Launch>),
    Acknowledge { framework: Arc<str>, task: Arc<str>, sequence: u64 },
}

impl Event for AgentEvent {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Acknowledge { framework, task, .. } => framework.len() + task.len(),
            // A launch is shared with the cluster.
            Self::Registered | Self::Launch(_) | Self::Kill(_) => 0,
        }
    }
}

impl Driver {
    /// If the registration is refused, `outbox` says why.
    pub(crate) fn register(&mut self, registration: Registration, outbox: Outbox<AgentEvent>) -> Option<Connection> {
        let (spec, tasks) = (registration.spec.clone(), registration.tasks.len());
        if let Some(cause) = self.id_in_use(&spec) {
            // The refused agent tries again every second or two.
            if self.agents.contest(&spec.id) {
                warn!(agent = spec.id.as_ref(), cause, "registration refused");
            }
            outbox.close(Ending::IdInUse(cause));
            return None;
        }
        let resources = registration.resources.to_string();
        if let Err(error) = self.cluster.register_agent(registration) {
            warn!(cause = error.to_string(), "registration refused");
            outbox.close(Ending::Refused(error));
            return None;
        }
        let takeover = self.agents.contains(&spec.id);
        info!(agent = spec.id.as_ref(), hostname = spec.hostname, resources, tasks, takeover, "agent registered");
        // The launches and kills that the registration calls for follow on the new stream.
        outbox.send(AgentEvent::Registered);
        Some(self.agents.admit(spec.id, outbox))
    }

    /// Two machines with one id would otherwise evict each other, and lose their tasks, for ever.
    fn id_in_use(&self, new: &AgentSpec) -> Option<String> {
        let holder = self.cluster.agent_spec(&new.id)?;
        (holder.incarnation != new.incarnation && self.agents.is_listening(&new.id)).then(|| {
            format!(
                "{} at {} has the same agent id as {} at {}, which is connected; if its work directory is a copy, \
                 remove agent.json from it and restart that agent",
                new.hostname, new.address, holder.hostname, holder.address
            )
        })
    }

    pub(crate) fn connected_agents(&self) -> usize {
        self.agents.len()
    }

    /// A call that is invalid is logged and skipped, so that it costs the agent's other tasks nothing.
    pub(crate) fn agent_called(&mut self, connection: &Connection, call: Result<AgentCall, Invalid>) {
        if !self.agents.is_current(connection) {
            return;
        }
        let agent = &connection.peer;
        let outcome = match call {
            Ok(AgentCall::Update(status)) => self.cluster.update_task(status),
            Ok(AgentCall::Unregister) => {
                self.agents.close(agent, Ending::Done);
                self.cluster.remove_agent(agent)
            }
            Err(error) => Err(error.into()),
        };
        if let Err(error) = outcome {
            warn!(agent = agent.as_ref(), cause = error.to_string(), "call refused");
        }
    }

    pub(crate) fn agent_disconnected(&mut self, connection: &Connection, ending: Ending) {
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
}
