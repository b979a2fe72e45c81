//! Taking agents out of service, and putting them back.

use std::fmt;
use std::time::Duration;

use apportion_abi::AgentId;
use apportion_types::{OperationState, TaskReason, check_label};

use super::Agent;
use crate::arena::sorted;
use crate::{Cluster, Error, RescindCause};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Drain {
    /// Whether tasks are left to end by themselves, instead of being killed.
    pub lets_finish: bool,
    /// Shortens the tasks' own grace periods.
    pub max_grace: Option<Duration>,
    /// Whether to mark the agent gone once it is drained.
    pub mark_gone: bool,
    /// The operator's note on why. If it is empty, that of an earlier drain stays.
    pub reason: String,
}

/// What the operator wants of an agent. It outlasts the agent's connection and its restarts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Duty {
    #[default]
    Active,
    Deactivated,
    Draining(Drain),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum AgentState {
    Active,
    /// It is in service, but cannot start tasks, and is given none until it can.
    Unhealthy,
    /// It is given no new work.
    Deactivated,
    /// Deactivated, and its tasks are being killed or waited for.
    Draining,
    /// Deactivated, with no tasks or pending operations left.
    Drained,
    /// It has been away for too long, and is out of the books until it comes back.
    Unreachable,
    Gone,
}

impl fmt::Display for AgentState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Duty {
    pub(crate) fn drain(&self) -> Option<&Drain> {
        if let Self::Draining(drain) = self { Some(drain) } else { None }
    }

    pub(super) fn leaves_when_drained(&self) -> bool {
        self.drain().is_some_and(|drain| drain.mark_gone)
    }

    pub(super) fn state(&self, is_busy: bool) -> AgentState {
        match self {
            Self::Active => AgentState::Active,
            Self::Deactivated => AgentState::Deactivated,
            Self::Draining(_) if is_busy => AgentState::Draining,
            Self::Draining(_) => AgentState::Drained,
        }
    }
}

impl Agent {
    pub(crate) fn state(&self) -> AgentState {
        if *self.details.duty == Duty::Active && self.details.problem.is_some() {
            return AgentState::Unhealthy;
        }
        let mut operations = self.details.operations.values();
        self.details.duty.state(!self.tasks.is_empty() || operations.any(|it| it.state == OperationState::Pending))
    }
}

impl Cluster {
    /// Rescinds an agent's offers and gives it no new work. Its tasks carry on, and so does a drain.
    pub fn deactivate_agent(&mut self, id: &str) -> Result<(), Error> {
        self.change_duty(id, |duty| if *duty == Duty::Active { Duty::Deactivated } else { duty.clone() })
    }

    /// Deactivates an agent and, unless they may finish, kills its tasks. Those of jobs then wait to run again.
    pub fn drain_agent(&mut self, id: &str, mut drain: Drain) -> Result<(), Error> {
        check_label(&drain.reason).map_err(|error| error.at("reason"))?;
        // One that is out of the books has nothing left to wait for.
        if drain.mark_gone && self.absentees.state(id).is_some() {
            return self.mark_agent_gone(id);
        }
        self.change_duty(id, |former| {
            if let Some(former) = former.drain().filter(|_| drain.reason.is_empty()) {
                drain.reason.clone_from(&former.reason);
            }
            Duty::Draining(drain)
        })
    }

    /// Undoes a deactivation or a drain. Tasks that are being killed still end.
    pub fn reactivate_agent(&mut self, id: &str) -> Result<(), Error> {
        self.change_duty(id, |_| Duty::Active)
    }

    /// How an agent is being drained, or has been.
    pub fn drain_of(&self, id: &str) -> Option<&Drain> {
        match self.agents_by_id.get(id) {
            Some(&id) => self.agents[id].details.duty.drain(),
            None => self.absentees.entry(id)?.1.duty.drain(),
        }
    }

    fn change_duty(&mut self, name: &str, change: impl FnOnce(&Duty) -> Duty) -> Result<(), Error> {
        match self.agents_by_id.get(name) {
            Some(&id) => {
                let duty = self.agents.edit(id, |agent| &mut agent.details.duty);
                *duty = change(duty);
                self.review_duty(id);
            }
            None => self.absentees.change(name, |absentee| {
                absentee.duty = change(&absentee.duty);
                Ok(())
            })?,
        }
        Ok(())
    }

    /// Brings an agent and its tasks in line with its duty.
    pub(crate) fn review_duty(&mut self, id: AgentId) {
        self.review_activity(id);
        let Some(drain) = self.agents[id].details.duty.drain() else { return };
        if !drain.lets_finish {
            for task in sorted(self.agents[id].tasks.values()) {
                self.evict(task, TaskReason::AgentDraining);
            }
        }
        self.watch(id);
    }

    /// Decides whether an agent is given work, from its connection, its health and its duty.
    pub(super) fn review_activity(&mut self, id: AgentId) {
        let agent = &self.agents[id];
        let is_connected = agent.is_connected();
        let is_active = is_connected && *agent.details.duty == Duty::Active && agent.details.problem.is_none();
        if *agent.is_active != is_active {
            *self.agents.edit(id, |agent| &mut agent.is_active) = is_active;
        }
        if !is_active {
            let cause = if is_connected { RescindCause::AgentDeactivated } else { RescindCause::AgentGone };
            self.rescind_offers_on(id, &cause);
            self.drop_placeholders_on(id);
        }
    }

    /// Has an agent's offers made afresh, for when they are to carry other news of maintenance.
    pub fn renew_offers(&mut self, agent: &str) -> Result<(), Error> {
        self.rescind_offers_on(self.find_agent(agent)?, &RescindCause::Maintenance);
        Ok(())
    }

    pub(crate) fn rescind_offers_on(&mut self, id: AgentId, cause: &RescindCause) {
        for offer in sorted(&self.agents[id].offers) {
            self.rescind(offer, cause.clone());
        }
    }
}
