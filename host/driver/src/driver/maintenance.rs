//! Operators taking agents out of service, and putting them back.

use std::mem;
use std::sync::Arc;

use apportion_core::{AgentInfo, AgentState, Drain, Error};
use rustc_hash::FxHashSet;
use tracing::info;

use super::{Driver, Event};

#[derive(Debug, Clone, Copy)]
pub enum Maintenance {
    Deactivate,
    Drain(Drain),
    Reactivate,
    MarkGone,
}

/// The agents that are draining. The end of a drain has no effect of its own, so it is looked for.
#[derive(Default)]
pub(super) struct Drains {
    under_way: FxHashSet<Arc<str>>,
    /// The drains that may have ended since the last look.
    progressed: FxHashSet<Arc<str>>,
}

impl Drains {
    pub(super) fn note_state(&mut self, agent: &Arc<str>, state: Option<AgentState>) {
        if state == Some(AgentState::Draining) {
            self.under_way.insert(agent.clone());
        } else {
            self.under_way.remove(agent);
        }
    }

    pub(super) fn note_progress(&mut self, agent: &str) {
        self.progressed.extend(self.under_way.get(agent).cloned());
    }
}

impl Driver {
    /// `agent` is an id or a host name.
    pub fn maintain(&mut self, agent: &str, change: Maintenance) -> Result<AgentInfo, Error> {
        let id = self.cluster.resolve_agent(agent)?;
        let before =
            self.cluster.view().agent(&id).ok_or_else(|| Error::NotFound(format!("there is no agent {id:?}")))?;
        match change {
            Maintenance::Deactivate => self.cluster.deactivate_agent(&id),
            Maintenance::Drain(drain) => self.cluster.drain_agent(&id, drain),
            Maintenance::Reactivate => self.cluster.reactivate_agent(&id),
            Maintenance::MarkGone => self.cluster.mark_agent_gone(&id),
        }?;
        // An agent that has stopped is remembered only for as long as it is out of service.
        let after = self.cluster.view().agent(&id).unwrap_or(AgentInfo { state: AgentState::Active, ..before });
        let hostname = &after.spec.hostname;
        info!(agent = id.as_ref(), hostname, from = %before.state, state = %after.state, "agent changed by an operator");
        self.drains.note_state(&id, Some(after.state));
        self.record_agent(&id);
        if let Maintenance::Drain(drain) = change {
            self.events.push_back(Event::DrainStarted { agent: id, drain });
        }
        Ok(after)
    }

    pub(super) fn agent_state(&self, id: &str) -> Option<AgentState> {
        self.cluster.view().agent(id).map(|agent| agent.state)
    }

    pub(super) fn log_ended_drains(&mut self) {
        for agent in mem::take(&mut self.drains.progressed) {
            let state = self.agent_state(&agent);
            if state == Some(AgentState::Drained) {
                info!(agent = agent.as_ref(), "agent drained");
            }
            self.drains.note_state(&agent, state);
        }
    }
}
