//! Agents that have left the books: unreachable ones, gone ones, and those that stopped while out of service
//! or with attributes that an operator had changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_abi::AgentId;
use apportion_types::{OperationState, TaskReason, TaskState};
use rustc_hash::FxHashMap;

use super::{AgentSpec, AgentState, Duty};
use crate::arena::sorted;
use crate::cluster::Timer;
use crate::tasks::Loss;
use crate::tracking::Unsaved;
use crate::{Cluster, Effect, Error, Launch, RescindCause, Time};

/// Beyond this many, the one that left first is forgotten.
const ABSENTEES_KEPT: usize = 100_000;

const NEVER_CAME_BACK: Departure = Departure::Removed("its agent did not come back");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Departure {
    /// It has ended its tasks and left.
    Stopped,
    /// With the reason that frameworks' tasks are lost.
    Removed(&'static str),
    Unreachable,
    Gone,
}

#[derive(Debug)]
pub(crate) struct Absentee {
    pub(crate) spec: Arc<AgentSpec>,
    pub(crate) departure: Departure,
    pub(crate) duty: Duty,
    /// The tasks that were unreachable when it left. Some may have been given up since.
    pub(crate) tasks: Vec<Arc<Launch>>,
    /// The launch ids of all jobs' tasks that it had. Any that it brings back after they were given up are killed, even
    /// if their jobs have been forgotten.
    pub(crate) job_launches: Vec<u64>,
    /// When jobs stop waiting for those of `tasks` that are theirs.
    pub(crate) lost_at: Option<Time>,
}

#[derive(Debug, Default)]
pub(crate) struct Absentees {
    /// In order of departure.
    by_serial: BTreeMap<u64, Absentee>,
    serials: FxHashMap<Arc<str>, u64>,
    /// By id. An agent that leaves the books passes through here, whether it is kept or not.
    pub(crate) unsaved: Unsaved<Arc<str>>,
}

impl Departure {
    pub(crate) const REMOVED: Self = Self::Removed("its agent was removed");

    /// What becomes of the tasks that nobody waits for.
    fn loss(self) -> Loss {
        let loss = match self {
            Self::Stopped => Loss::dead("its agent has stopped"),
            Self::Removed(why) => Loss::new(TaskState::Lost, why),
            Self::Unreachable => Loss::new(TaskState::Lost, "its agent stayed away for too long"),
            Self::Gone => Loss::new(TaskState::Gone, "its agent was marked gone"),
        };
        loss.because(TaskReason::AgentRemoved)
    }
}

impl Absentee {
    fn state(&self) -> AgentState {
        match self.departure {
            Departure::Stopped | Departure::Removed(_) => self.duty.state(false),
            Departure::Unreachable => AgentState::Unreachable,
            Departure::Gone => AgentState::Gone,
        }
    }

    fn is_worth_keeping(&self) -> bool {
        self.state() != AgentState::Active || !self.spec.overrides.is_empty()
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
        let (id, serial) = self.serials.remove_entry(id)?;
        self.unsaved.note(&id);
        self.by_serial.remove(&serial)
    }

    fn insert(&mut self, absentee: Absentee) {
        self.unsaved.note(&absentee.spec.id);
        if absentee.is_worth_keeping() {
            let serial = self.by_serial.last_key_value().map_or(0, |(last, _)| last + 1);
            self.serials.insert(absentee.spec.id.clone(), serial);
            self.by_serial.insert(serial, absentee);
        }
    }

    /// The id of the one that has to make way, if there are too many.
    fn surplus(&self) -> Option<Arc<str>> {
        let oldest = self.by_serial.values().next().filter(|_| self.by_serial.len() > ABSENTEES_KEPT)?;
        Some(oldest.spec.id.clone())
    }

    pub(crate) fn set_deadline(&mut self, serial: u64, lost_at: Time) {
        self.by_serial.entry(serial).and_modify(|absentee| absentee.lost_at = Some(lost_at));
    }

    /// Whether a job's task was live on an agent that has been unreachable ever since.
    pub(crate) fn may_be_running(&self, launch: &Launch) -> bool {
        let agent = self.get(&launch.agent.id);
        agent.is_some_and(|agent| agent.departure == Departure::Unreachable && agent.job_launches.contains(&launch.id))
    }

    /// When jobs stop waiting for an agent.
    pub(crate) fn deadline(&self, id: &str) -> Option<Time> {
        self.get(id)?.lost_at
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

    /// Carries out an operator's order. An absentee that has nothing left to remember is then forgotten.
    pub(super) fn change<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Absentee) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.check_not_gone(id).map_err(|error| Error::Conflict(error.to_string()))?;
        let absentee = self.serials.get(id).and_then(|serial| self.by_serial.get_mut(serial));
        let absentee = absentee.ok_or_else(|| Error::NotFound(format!("there is no agent {id:?}")))?;
        let outcome = change(absentee)?;
        self.unsaved.note(&absentee.spec.id);
        if !absentee.is_worth_keeping() {
            self.remove(id);
        }
        Ok(outcome)
    }
}

impl Cluster {
    /// Removes an agent that has ended its tasks and stopped.
    pub fn remove_agent(&mut self, id: &str) -> Result<(), Error> {
        self.drop_agent(self.find_agent(id)?, Departure::Stopped);
        Ok(())
    }

    /// Removes an agent that has been told to stop. Frameworks' tasks are lost, and jobs wait to hear how theirs ended.
    pub fn expel_agent(&mut self, id: &str) -> Result<(), Error> {
        self.drop_agent(self.find_agent(id)?, Departure::REMOVED);
        Ok(())
    }

    /// Gives an agent up for good, whether it is there or not. Its id is refused from then on.
    pub fn mark_agent_gone(&mut self, id: &str) -> Result<(), Error> {
        match self.take_absentee(id) {
            Some(mut absentee) => {
                self.lose_unreachable(&std::mem::take(&mut absentee.tasks), Departure::Gone.loss());
                self.absentees.insert(Absentee { departure: Departure::Gone, ..absentee });
            }
            None => self.drop_agent(self.find_agent(id)?, Departure::Gone),
        }
        Ok(())
    }

    pub(crate) fn drop_agent(&mut self, id: AgentId, departure: Departure) {
        self.rescind_offers_on(id, &RescindCause::AgentGone);
        self.drop_placeholders_on(id);
        let (tasks, mut unreachable) = (sorted(self.agents[id].tasks.values()), Vec::new());
        let launches = tasks.iter().map(|&task| &self.tasks[task].launch);
        let job_launches = launches.filter(|launch| launch.job().is_some()).map(|launch| launch.id).collect();
        for task in tasks {
            let is_awaited = match departure {
                Departure::Stopped | Departure::Gone => false,
                _ if self.tasks[task].launch.job().is_some() => true,
                _ => departure == Departure::Unreachable && self.has_listener(task),
            };
            if is_awaited {
                unreachable.extend(self.make_unreachable(task));
            } else {
                self.lose_task(task, departure.loss());
            }
        }
        let is_gone = departure == Departure::Gone;
        let state = if is_gone { OperationState::Gone } else { OperationState::Unreachable };
        self.abandon_operations_on(id, state, departure.loss().why);
        self.drop_filters_on(id);

        let agent = self.agents.remove(id);
        self.selectors.remove_agent(id);
        self.cancel(agent.details.away_until, Timer::Agent(id));
        self.cancel(agent.details.problem.and_then(|problem| problem.until), Timer::Health(id));
        self.unsettled.remove(&id);
        self.agents_by_id.remove(&agent.spec.id);
        self.catalog.remove_total(&agent.details.total, &mut self.roles);
        self.effects.push(Effect::AgentLost { agent: agent.spec.id.clone(), is_gone });

        let (spec, duty) = (agent.spec.clone(), Duty::clone(&agent.details.duty));
        // One that somebody waits for is unreachable, however it left.
        let departure = if unreachable.is_empty() { departure } else { Departure::Unreachable };
        self.absentees.insert(Absentee { spec, departure, duty, tasks: unreachable, job_launches, lost_at: None });
        self.await_absentee(&agent.spec.id);
        if let Some(forgotten) = self.absentees.surplus().and_then(|oldest| self.take_absentee(&oldest)) {
            self.lose_unreachable(&forgotten.tasks, NEVER_CAME_BACK.loss());
        }
    }

    pub(super) fn drop_filters_on(&mut self, id: AgentId) {
        for filter in self.agents[id].filters.ids().collect::<Vec<_>>() {
            self.remove_filter(filter);
        }
    }

    /// Starts the time for which jobs wait for an absentee, if it has tasks of theirs.
    pub(crate) fn await_absentee(&mut self, id: &str) {
        let has_job_tasks = |absentee: &Absentee| absentee.tasks.iter().any(|launch| launch.job().is_some());
        if let Some((serial, _)) = self.absentees.entry(id).filter(|(_, absentee)| has_job_tasks(absentee)) {
            let lost_at = self.now + self.config.agent_lost_timeout;
            self.absentees.set_deadline(serial, lost_at);
            self.timers.insert((lost_at, Timer::Absentee(serial)));
        }
    }

    /// Jobs stop waiting. A framework decides for itself how long it waits, so its tasks stay unreachable.
    pub(crate) fn lose_tasks_of_absentee(&mut self, serial: u64) {
        let absentee = self.absentees.by_serial.get_mut(&serial).expect("its timer goes with an absentee");
        absentee.lost_at = None;
        let lost: Vec<_> = absentee.tasks.extract_if(.., |launch| launch.job().is_some()).collect();
        self.lose_unreachable(&lost, NEVER_CAME_BACK.loss());
    }

    /// Takes an agent off the list of absentees, if it is there.
    pub(super) fn take_absentee(&mut self, id: &str) -> Option<Absentee> {
        let serial = *self.absentees.serials.get(id)?;
        let mut absentee = self.absentees.remove(id)?;
        self.cancel(absentee.lost_at.take(), Timer::Absentee(serial));
        Some(absentee)
    }
}
