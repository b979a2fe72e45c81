//! Operators taking agents out of service, and putting them back.

use std::mem;
use std::sync::Arc;

use apportion_core::{AgentInfo, AgentState, Drain, Error};
use rustc_hash::FxHashSet;
use tracing::info;

use super::{Driver, Event};

#[derive(Debug, Clone)]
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
        self.cluster.check_not_mirror()?;
        let id = self.cluster.resolve_agent(agent)?;
        let before =
            self.cluster.view().agent(&id).ok_or_else(|| Error::NotFound(format!("there is no agent {id:?}")))?;
        let is_drain = matches!(change, Maintenance::Drain(_));
        match change {
            Maintenance::Deactivate => self.cluster.deactivate_agent(&id),
            Maintenance::Drain(drain) => self.cluster.drain_agent(&id, drain),
            Maintenance::Reactivate => self.cluster.reactivate_agent(&id),
            Maintenance::MarkGone => self.cluster.mark_agent_gone(&id),
        }?;
        // An agent that has stopped is remembered only for as long as it is out of service.
        let after =
            self.cluster.view().agent(&id).unwrap_or(AgentInfo { state: AgentState::Active, drain: None, ..before });
        let hostname = &after.spec.hostname;
        let reason = after.drain.as_ref().map(|drain| drain.reason.as_str()).filter(|reason| !reason.is_empty());
        info!(agent = id.as_ref(), hostname, reason, from = %before.state, state = %after.state, "agent changed by an operator");
        self.drains.note_state(&id, Some(after.state));
        self.record_agent(&id);
        if is_drain {
            self.events.push_back(Event::DrainStarted { agent: id });
        }
        Ok(after)
    }

    /// Drains all of these agents or none. With no round in between, no task moves from one of them to the next.
    pub fn drain_agents(&mut self, agents: &[String], drain: &Drain) -> Result<Vec<AgentInfo>, Error> {
        let ids = agents.iter().map(|agent| self.cluster.resolve_agent(agent)).collect::<Result<Vec<_>, _>>()?;
        if let Some(gone) = ids.iter().find(|id| !drain.mark_gone && self.agent_state(id) == Some(AgentState::Gone)) {
            return Err(Error::Conflict(format!("the agent {gone:?} has been marked gone")));
        }
        ids.iter().map(|id| self.maintain(id, Maintenance::Drain(drain.clone()))).collect()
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
