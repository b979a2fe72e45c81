//! Agents arriving, going away and coming back.

use std::sync::Arc;

use apportion_abi::{AgentId, OfferId, TaskId};
use apportion_types::{Attributes, GPUS, Resources, TaskState, check_id, check_label};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::arena::sorted;
use crate::cluster::Timer;
use crate::filters::AgentFilters;
use crate::ledger::Bundle;
use crate::{Cluster, Effect, Error, GpuShare, RescindCause, Time};

/// What an agent says about itself.
#[derive(Debug, Clone, Default)]
pub struct AgentSpec {
    pub id: Arc<str>,
    /// New each time the agent starts.
    pub incarnation: String,
    pub hostname: String,
    /// Where it serves its sandboxes.
    pub address: String,
    pub attributes: Attributes,
}

#[derive(Debug, Clone, Default)]
pub struct Registration {
    pub spec: AgentSpec,
    pub resources: Resources,
    pub tasks: Vec<KnownTask>,
}

/// A task that is alive on an agent, or has updates that are not yet acknowledged.
#[derive(Debug, Clone)]
pub struct KnownTask {
    pub launch_id: u64,
    pub framework: String,
    pub id: String,
    pub name: String,
    pub role: apportion_types::Role,
    pub resources: Resources,
    pub gpus: Vec<GpuShare>,
    pub state: TaskState,
}

#[derive(Debug)]
pub(crate) struct Agent {
    pub(crate) free: Bundle,
    pub(crate) offers: SmallVec<[OfferId; 4]>,
    pub(crate) filters: AgentFilters,
    /// When it will be given up, if it is away.
    pub(crate) away_until: Option<Time>,
    pub(crate) has_gpus: bool,
    /// By launch id.
    pub(crate) tasks: FxHashMap<u64, TaskId>,
    pub(crate) spec: Arc<AgentSpec>,
    /// Boxed, because rounds walk over agents and rarely look at it.
    pub(crate) total: Box<Bundle>,
}

impl Agent {
    #[inline]
    pub(crate) fn is_connected(&self) -> bool {
        self.away_until.is_none()
    }
}

impl Registration {
    fn check(&self) -> Result<(), Error> {
        check_id(&self.spec.id).map_err(|error| error.at("agent id"))?;
        check_label(&self.spec.hostname).map_err(|error| error.at("hostname"))?;
        check_label(&self.spec.address).map_err(|error| error.at("address"))?;
        let mut left = self.resources.clone();
        let mut launches = FxHashSet::default();
        for task in &self.tasks {
            let refuse = |cause: &str| Error::Invalid(format!("the task {:?} {cause}", task.id));
            check_id(&task.framework).map_err(|error| error.at("a task's framework id"))?;
            check_id(&task.id).map_err(|error| error.at("task id"))?;
            check_label(&task.name).map_err(|error| error.at("task name"))?;
            if !launches.insert(task.launch_id) {
                return Err(refuse("has the launch id of another"));
            }
            if task.resources.iter().filter_map(|entry| entry.reserved_for.as_ref()).any(|r| !task.role.is_within(r)) {
                return Err(refuse("uses another role's reservation"));
            }
            if !task.state.is_terminal() {
                left = left.checked_sub(&task.resources).ok_or_else(|| refuse("does not fit the agent's resources"))?;
            }
        }
        Ok(())
    }
}

impl Cluster {
    /// Adds an agent, or takes one back. Its tasks are squared with those that the master knows.
    pub fn register_agent(&mut self, registration: Registration) -> Result<(), Error> {
        registration.check()?;
        let Registration { spec, resources, tasks } = registration;
        let known = self.agents_by_id.get(&spec.id).copied();
        let replaced = known.map(|id| Bundle::clone(&self.agents[id].total)).unwrap_or_default();
        self.catalog.check_total(&resources, &replaced)?;

        let is_unchanged = |agent: &Agent| {
            (&agent.spec.hostname, &agent.spec.attributes) == (&spec.hostname, &spec.attributes)
                && self.catalog.resources_of(&agent.total, &self.roles) == resources
        };
        let id = match known {
            Some(id) if is_unchanged(&self.agents[id]) => {
                self.readmit_agent(id, spec, &tasks);
                id
            }
            Some(id) => {
                self.drop_agent(id, "its agent came back with other resources or attributes");
                self.insert_agent(spec, &resources)
            }
            None => self.insert_agent(spec, &resources),
        };
        for task in tasks {
            if !task.state.is_terminal() && !self.agents[id].tasks.contains_key(&task.launch_id) {
                self.adopt(id, task);
            }
        }
        Ok(())
    }

    fn insert_agent(&mut self, spec: AgentSpec, resources: &Resources) -> AgentId {
        let total = self.catalog.add_total(resources, &mut self.roles);
        let id = self.agents.insert(Agent {
            free: total.clone(),
            offers: SmallVec::new(),
            filters: AgentFilters::default(),
            away_until: None,
            has_gpus: resources.iter().any(|resource| resource.name == GPUS),
            tasks: FxHashMap::default(),
            spec: Arc::new(spec),
            total: Box::new(total),
        });
        self.agents_by_id.insert(self.agents[id].spec.id.clone(), id);
        self.selectors.add_agent(id, &self.agents[id]);
        self.feed.mark().agents.insert(id);
        self.feed.mark().free.insert(id);
        id
    }

    fn readmit_agent(&mut self, id: AgentId, spec: AgentSpec, reported: &[KnownTask]) {
        self.rescind_offers_on(id);
        let agent = &mut self.agents[id];
        let restarted = agent.spec.incarnation != spec.incarnation;
        agent.spec = Arc::new(spec);
        let deadline = agent.away_until.take();
        self.cancel(deadline, Timer::Agent(id));
        self.feed.mark().free.insert(id);

        let launches: FxHashSet<_> = reported.iter().map(|task| task.launch_id).collect();
        for task in reported {
            self.settle_superseded(id, task);
        }
        for task_id in sorted(self.agents[id].tasks.values()) {
            let task = &self.tasks[task_id];
            if !launches.contains(&task.launch.id) {
                // After a restart the agent may have run it and forgotten, so it must not run again.
                if restarted || task.state != TaskState::Staging || task.killed {
                    self.lose_task(task_id, "its agent no longer knows it");
                    continue;
                }
                self.effects.push(Effect::Launch(task.launch.clone()));
            }
            if task.killed {
                self.effects.push(Effect::Kill(task.launch.clone()));
            }
        }
    }

    /// The agent's connection has closed. Its tasks are kept for [`Config::agent_timeout`](crate::Config).
    pub fn disconnect_agent(&mut self, id: &str) -> Result<(), Error> {
        let id = self.find_agent(id)?;
        if self.agents[id].is_connected() {
            let until = self.now + self.config.agent_timeout;
            self.agents[id].away_until = Some(until);
            self.timers.insert((until, Timer::Agent(id)));
            self.rescind_offers_on(id);
            self.feed.mark().free.insert(id);
        }
        Ok(())
    }

    /// Removes an agent at once. Any tasks that it still has are lost.
    pub fn remove_agent(&mut self, id: &str) -> Result<(), Error> {
        self.drop_agent(self.find_agent(id)?, "its agent was removed");
        Ok(())
    }

    pub(crate) fn find_agent(&self, id: &str) -> Result<AgentId, Error> {
        self.agents_by_id.get(id).copied().ok_or_else(|| Error::NotFound(format!("there is no agent {id:?}")))
    }

    fn rescind_offers_on(&mut self, id: AgentId) {
        for offer in sorted(&self.agents[id].offers) {
            self.rescind(offer, RescindCause::AgentGone);
        }
    }

    pub(crate) fn drop_agent(&mut self, id: AgentId, why: &str) {
        self.rescind_offers_on(id);
        for task in sorted(self.agents[id].tasks.values()) {
            self.lose_task(task, why);
        }
        for filter in self.agents[id].filters.ids().collect::<Vec<_>>() {
            self.remove_filter(filter);
        }
        let agent = self.agents.remove(id);
        self.cancel(agent.away_until, Timer::Agent(id));
        self.agents_by_id.remove(&agent.spec.id);
        self.selectors.remove_agent(&agent);
        self.catalog.remove_total(&agent.total, &mut self.roles);
        self.feed.call_for_round();
        self.effects.push(Effect::AgentLost { agent: agent.spec.id.clone() });
    }
}
