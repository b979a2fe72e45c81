//! What this front end keeps on the driver's thread, and how events keep that up to date.

use std::sync::Arc;

use apportion_core::{AgentInfo, AgentSpec, AgentState, Effect, OfferInfo, RestoreError, TaskInfo, Time};
use apportion_driver::{Driver, Event, FrontEnd};
use apportion_store::Contents;
use rustc_hash::FxHashMap;

use crate::describe;
use crate::frameworks::{Frameworks, Origin, native_info};
use crate::history::Histories;
use crate::maintenance::Maintenance;
use crate::sessions::Sessions;
use crate::snapshot::{Agent, AgentRecord, FrameworkState, Snapshot, Statuses, Task, Unsorted};
use crate::subscribers::{Change, Subscribers};

/// This front end's name in the log and in events.
pub(crate) const API: &str = "mesos";

#[derive(Default)]
pub struct Mesos {
    /// The id of this term.
    pub(crate) master_id: String,
    /// There is a record for each agent in the books.
    pub(crate) agents: FxHashMap<Arc<str>, AgentRecord>,
    pub(crate) frameworks: Frameworks,
    pub(crate) histories: Histories,
    pub(crate) maintenance: Maintenance,
    pub(crate) sessions: Sessions,
    pub(crate) subscribers: Subscribers,
}

impl FrontEnd for Mesos {
    fn restore(&mut self, driver: &mut Driver, contents: &Contents) -> Result<(), RestoreError> {
        self.master_id = uuid::Uuid::new_v4().to_string();
        self.frameworks.restore(driver, contents)?;
        self.histories.restore(contents)?;
        self.maintenance.restore(contents)
    }

    fn observe(&mut self, driver: &mut Driver, event: &Event) {
        match event {
            Event::Effect(Effect::TaskChanged(task)) => self.task_changed(driver, task),
            Event::Effect(Effect::AgentLost { agent, .. }) => self.agent_lost(driver, agent),
            Event::Effect(Effect::FrameworkRemoved { framework }) => {
                self.frameworks.complete(driver, framework);
                self.sessions.close(framework);
                self.maintenance.forget_framework(framework);
                self.subscribers.framework_removed(framework);
            }
            Event::Effect(effect) => self.sessions.pass_on(&driver.cluster, &self.histories, effect),
            Event::AgentRegistered(agent) => self.agent_registered(driver, agent),
            Event::DrainStarted { agent } => {
                self.agents.entry(agent.clone()).and_modify(|it| it.drain_began = Some(driver.cluster.now()));
            }
            Event::Subscribed { framework, subscription, api } => {
                self.sessions.supersede(framework);
                if *api != API {
                    let info = native_info(framework, subscription);
                    self.frameworks.subscribed(driver, framework, info, Origin::Native, subscription.id.is_some());
                    self.session_changed(driver, framework);
                }
            }
            Event::Disconnected { framework } => self.session_changed(driver, framework),
            Event::Message { agent, message } => self.sessions.pass_on_message(agent, message),
        }
    }

    fn take_offers(&mut self, driver: &mut Driver, offers: &mut Vec<OfferInfo>) {
        self.sessions.take_offers(&mut driver.cluster, offers, |agent| self.maintenance.unavailability(agent));
    }

    fn objection_to(&self, agent: &AgentSpec) -> Option<String> {
        self.maintenance.machine_down(agent)
    }

    fn deadline(&self) -> Option<Time> {
        self.sessions.next_deadline().into_iter().chain(self.maintenance.next_deadline()).min()
    }

    fn tick(&mut self, driver: &mut Driver) {
        self.sessions.repeat_unacknowledged(&driver.cluster);
        self.maintenance.send_inverse_offers(&driver.cluster, &self.sessions, &self.master_id);
    }
}

impl Mesos {
    /// A framework has a new session, on any front end, or has lost the one that it had.
    pub(crate) fn session_changed(&mut self, driver: &Driver, framework: &Arc<str>) {
        self.maintenance.forget_offers_to(framework);
        self.subscribers.framework_changed(driver, framework, &self.frameworks);
    }

    fn task_changed(&mut self, driver: &mut Driver, task: &TaskInfo) {
        let id = &task.launch.framework;
        let is_new = task.launch.payload.is_some() && self.histories.record(driver, task);
        // If its record is lost, a framework is first heard of through its tasks.
        if is_new
            && self.frameworks.get(id).is_none()
            && driver.cluster.view().framework(id).is_some()
            && let Some(launch) = describe::payload(&task.launch)
        {
            self.frameworks.recover_from_task(&mut driver.cluster, id.clone(), launch.framework_info);
        }
        match task.launch.executor_id() {
            Some(executor) => self.sessions.executor_changed(task, executor),
            None => self.subscribers.task_changed(driver, task, &self.frameworks, &self.histories),
        }
    }

    fn agent_registered(&mut self, driver: &mut Driver, id: &Arc<str>) {
        let now = driver.cluster.now();
        if let Some(record) = self.agents.get_mut(id) {
            record.reregistered_at = Some(now);
        } else {
            let drain_began = driver.cluster.drain_of(id).map(|_| now);
            let record = AgentRecord { registered_at: now, reregistered_at: None, drain_began };
            self.agents.insert(id.clone(), record);
            if !self.subscribers.is_empty()
                && let Some(info) = driver.cluster.view().agent(id)
            {
                self.subscribers.publish(Change::AgentAdded(Agent { info, record }));
            }
        }
        self.maintenance.apply_to(driver, &self.sessions, id);
    }

    fn agent_lost(&mut self, driver: &mut Driver, id: &Arc<str>) {
        self.sessions.agent_lost(id);
        self.agents.remove(id);
        self.maintenance.withdraw_notice(&self.sessions, id);
        self.subscribers.publish(Change::AgentRemoved(id.clone()));
        // An agent that comes back with other GPUs is removed and added in one step.
        if driver.cluster.agent_spec(id).is_some() {
            self.agent_registered(driver, id);
        }
    }

    /// Pairs each agent with its record, and leaves out agents that have left the books.
    fn with_records(&self, agents: Vec<AgentInfo>) -> Vec<Agent> {
        agents.into_iter().filter_map(|info| Some(Agent { record: *self.agents.get(&info.spec.id)?, info })).collect()
    }
}

pub(crate) fn list_agents(driver: &Driver) -> Vec<Agent> {
    driver.front_end::<Mesos>().with_records(driver.cluster.view().agents())
}

pub(crate) fn take_snapshot(driver: &Driver, statuses: Statuses) -> Unsorted {
    let (mesos, agents) = (driver.front_end::<Mesos>(), driver.cluster.view().agents());
    let completed = mesos.frameworks.completed.iter().map(|framework| (framework.clone(), false));
    let frameworks = mesos.frameworks.listed(driver).chain(completed).map(|(known, connected)| {
        let framework = FrameworkState::new(known, connected);
        FrameworkState { inverse_offers: mesos.maintenance.inverse_offers_to(framework.id()), ..framework }
    });
    let task = |info| {
        let statuses = if statuses == Statuses::Included { mesos.histories.statuses(&info) } else { Vec::new() };
        Task { info, statuses }
    };
    let unreachable_agents = agents.iter().filter(|agent| agent.state == AgentState::Unreachable).count();
    Unsorted {
        snapshot: Snapshot { agents: mesos.with_records(agents), unreachable_agents, frameworks: frameworks.collect() },
        tasks: driver.cluster.view().tasks(|_| true).into_iter().map(task).collect(),
        offers: driver.cluster.view().offers(),
    }
}
