//! Agents that have left the books: unreachable ones, gone ones, and those that stopped while out of service.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_abi::AgentId;
use apportion_types::{OperationState, TaskReason, TaskState};
use rustc_hash::FxHashMap;

use super::{AgentSpec, AgentState, Duty};
use crate::arena::sorted;
use crate::cluster::Timer;
use crate::requests::Origin;
use crate::{Cluster, Effect, Error, Launch, RescindCause};

/// Beyond this many, the one that left first is forgotten.
const ABSENTEES_KEPT: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Departure {
    /// With the reason that its tasks are lost.
    Removed(&'static str),
    Unreachable,
    Gone,
}

/// A framework's task on an unreachable agent.
#[derive(Debug)]
pub(crate) struct UnreachableTask {
    pub(crate) launch: Arc<Launch>,
    pub(crate) origin: Origin,
    /// Whether it is to be killed if it comes back.
    pub(crate) killed: bool,
}

#[derive(Debug)]
pub(crate) struct Absentee {
    pub(crate) spec: Arc<AgentSpec>,
    pub(crate) departure: Departure,
    pub(crate) duty: Duty,
    pub(crate) tasks: Vec<Arc<Launch>>,
}

#[derive(Debug, Default)]
pub(crate) struct Absentees {
    /// In order of departure.
    by_serial: BTreeMap<u64, Absentee>,
    serials: FxHashMap<Arc<str>, u64>,
}

impl Departure {
    pub(crate) const REMOVED: Self = Self::Removed("its agent was removed");

    fn fate_of_tasks(self) -> (TaskState, &'static str) {
        match self {
            Self::Removed(why) => (TaskState::Lost, why),
            Self::Unreachable => (TaskState::Unreachable, "its agent stayed away for too long"),
            Self::Gone => (TaskState::Gone, "its agent was marked gone"),
        }
    }
}

impl Absentee {
    fn state(&self) -> AgentState {
        match self.departure {
            Departure::Removed(_) => self.duty.state(false),
            Departure::Unreachable => AgentState::Unreachable,
            Departure::Gone => AgentState::Gone,
        }
    }

    fn is_worth_keeping(&self) -> bool {
        self.state() != AgentState::Active
    }
}

impl Absentees {
    fn get(&self, id: &str) -> Option<&Absentee> {
        self.entry(id).map(|(_, absentee)| absentee)
    }

    /// With its place in the order of departure.
    pub(crate) fn entry(&self, id: &str) -> Option<(u64, &Absentee)> {
        let serial = *self.serials.get(id)?;
        Some((serial, self.by_serial.get(&serial)?))
    }

    pub(crate) fn restore(&mut self, serial: u64, absentee: Absentee) -> Result<(), Error> {
        self.serials.insert(absentee.spec.id.clone(), serial);
        match self.by_serial.insert(serial, absentee) {
            None if serial <= u64::MAX / 2 => Ok(()),
            _ => Err(Error::Invalid("its place among departures is taken or out of range".to_owned())),
        }
    }

    fn remove(&mut self, id: &str) -> Option<Absentee> {
        self.by_serial.remove(&self.serials.remove(id)?)
    }

    /// Returns the one that has to make way, if any does.
    fn insert(&mut self, absentee: Absentee) -> Option<Absentee> {
        if absentee.is_worth_keeping() {
            let serial = self.by_serial.last_key_value().map_or(0, |(last, _)| last + 1);
            self.serials.insert(absentee.spec.id.clone(), serial);
            self.by_serial.insert(serial, absentee);
        }
        let oldest = self.by_serial.values().next().filter(|_| self.by_serial.len() > ABSENTEES_KEPT)?;
        self.remove(&oldest.spec.id.clone())
    }

    pub(crate) fn state(&self, id: &str) -> Option<AgentState> {
        self.get(id).map(Absentee::state)
    }

    pub(crate) fn spec(&self, id: &str) -> Option<&Arc<AgentSpec>> {
        self.get(id).map(|absentee| &absentee.spec)
    }

    pub(crate) fn specs(&self) -> impl Iterator<Item = &Arc<AgentSpec>> {
        self.iter().map(|(spec, _)| spec)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<AgentSpec>, AgentState)> {
        self.by_serial.values().map(|absentee| (&absentee.spec, absentee.state()))
    }

    pub(super) fn check_not_gone(&self, id: &str) -> Result<(), Error> {
        match self.state(id) {
            Some(AgentState::Gone) => Err(Error::Invalid(format!(
                "the agent {id:?} has been marked gone; to use the machine again, give it a new work directory"
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn change_duty(&mut self, id: &str, change: impl FnOnce(Duty) -> Duty) -> Result<(), Error> {
        self.check_not_gone(id).map_err(|error| Error::Conflict(error.to_string()))?;
        let mut absentee = self.remove(id).ok_or_else(|| Error::NotFound(format!("there is no agent {id:?}")))?;
        absentee.duty = change(absentee.duty);
        self.insert(absentee);
        Ok(())
    }

    /// The duty of an agent that is registering, and the tasks that were on it when it became unreachable.
    pub(super) fn take_back(&mut self, id: &str) -> (Duty, Vec<Arc<Launch>>) {
        self.remove(id).map(|absentee| (absentee.duty, absentee.tasks)).unwrap_or_default()
    }
}

impl Cluster {
    /// Removes an agent that has stopped. Any tasks that it still has are lost.
    pub fn remove_agent(&mut self, id: &str) -> Result<(), Error> {
        self.drop_agent(self.find_agent(id)?, Departure::REMOVED);
        Ok(())
    }

    /// Gives an agent up for good, whether it is there or not. Its id is refused from then on.
    pub fn mark_agent_gone(&mut self, id: &str) -> Result<(), Error> {
        match self.absentees.remove(id) {
            Some(mut absentee) => {
                self.give_up_tasks(&std::mem::take(&mut absentee.tasks), Departure::Gone);
                self.absentees.insert(Absentee { departure: Departure::Gone, ..absentee });
                self.saving.agent(id);
            }
            None => self.drop_agent(self.find_agent(id)?, Departure::Gone),
        }
        Ok(())
    }

    pub(crate) fn drop_agent(&mut self, id: AgentId, departure: Departure) {
        self.rescind_offers_on(id, &RescindCause::AgentGone);
        self.drop_placeholders_on(id);
        let (state, why) = departure.fate_of_tasks();
        let mut unreachable = Vec::new();
        for task_id in sorted(self.agents[id].tasks.values()) {
            // A job does not wait for an agent that may never come back.
            let is_awaited = state == TaskState::Unreachable && self.has_listener(task_id);
            if is_awaited {
                let task = &self.tasks[task_id];
                let (launch, origin, killed) = (task.launch.clone(), task.origin, task.killed);
                unreachable.push(launch.clone());
                let framework = &mut self.frameworks[self.accounts[task.account].framework];
                framework.unreachable.insert(launch.task.clone(), UnreachableTask { launch, origin, killed });
            }
            let state = if state == TaskState::Unreachable && !is_awaited { TaskState::Lost } else { state };
            self.lose_task(task_id, state, Some(TaskReason::AgentRemoved), why);
        }
        let is_gone = departure == Departure::Gone;
        self.abandon_operations_on(id, if is_gone { OperationState::Gone } else { OperationState::Unreachable }, why);
        self.drop_filters_on(id);

        let agent = self.agents.remove(id);
        self.cancel(agent.details.away_until, Timer::Agent(id));
        self.unsettled.remove(&id);
        self.agents_by_id.remove(&agent.spec.id);
        self.selectors.remove_agent(&agent);
        self.catalog.remove_total(&agent.details.total, &mut self.roles);
        self.feed.call_for_round();
        self.effects.push(Effect::AgentLost { agent: agent.spec.id.clone(), is_gone });
        self.saving.agent(&agent.spec.id);
        let absentee = Absentee { spec: agent.spec, departure, duty: agent.details.duty, tasks: unreachable };
        if let Some(forgotten) = self.absentees.insert(absentee) {
            self.saving.agent(&forgotten.spec.id);
            self.give_up_tasks(&forgotten.tasks, Departure::Removed("its agent never came back"));
        }
    }

    pub(super) fn drop_filters_on(&mut self, id: AgentId) {
        for filter in self.agents[id].filters.ids().collect::<Vec<_>>() {
            self.remove_filter(filter);
        }
    }

    fn give_up_tasks(&mut self, launches: &[Arc<Launch>], departure: Departure) {
        let (state, why) = departure.fate_of_tasks();
        for task in self.take_unreachable(launches) {
            self.end_unreachable(task.launch, state, why);
        }
    }
}
