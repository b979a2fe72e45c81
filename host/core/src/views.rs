//! Descriptions of the cluster for people.

use std::sync::Arc;

use apportion_abi::{Amounts, RoleId};
use apportion_types::{Quantities, Resources, Role};
use rustc_hash::FxHashMap;

use crate::agents::Agent;
use crate::frameworks::{Framework, Frameworks, Presence};
use crate::ledger::{Books, Bundle, Tally};
use crate::{AgentSpec, Cluster, Quota};

#[derive(Debug, Clone)]
pub struct Summary {
    pub agents: usize,
    pub frameworks: usize,
    pub offers: usize,
    pub live_jobs: usize,
    pub live_tasks: usize,
    pub waiting_tasks: u64,
    pub total: Quantities,
    pub used: Quantities,
    pub offered: Quantities,
    pub rounds: u64,
}

#[derive(Debug, Clone)]
pub struct AgentInfo {
    pub spec: Arc<AgentSpec>,
    pub connected: bool,
    pub total: Resources,
    pub used: Resources,
    pub offered: Resources,
    pub free: Resources,
    pub live_tasks: usize,
}

/// The amounts cover the role's whole subtree.
#[derive(Debug, Clone)]
pub struct RoleInfo {
    pub name: Role,
    pub weight: f64,
    pub quota: Quota,
    pub used: Quantities,
    pub offered: Quantities,
    pub reserved: Quantities,
    /// The largest fraction of any resource, ranges and sets aside, that is used or offered.
    pub share: f64,
    pub waiting_tasks: u64,
}

#[derive(Debug, Clone)]
pub struct FrameworkInfo {
    pub id: Arc<str>,
    pub name: String,
    pub connected: bool,
    pub roles: Vec<Role>,
    pub suppressed: Vec<Role>,
    pub used: Quantities,
    pub offered: Quantities,
    pub live_tasks: usize,
}

impl Cluster {
    pub fn summary(&self) -> Summary {
        let top_level = || self.roles.nodes.values().filter(|role| role.parent.is_none()).map(|role| &role.books);
        let totals = self.catalog.resources().map(|(id, resource)| (id, resource.total));
        Summary {
            agents: self.agents.len(),
            frameworks: self.listed_frameworks().count(),
            offers: self.offers.len(),
            live_jobs: self.jobs.live(),
            live_tasks: self.tasks.len(),
            waiting_tasks: self.requests.values().map(|request| u64::from(request.waiting)).sum(),
            total: self.catalog.quantities_of(totals.filter(|&(_, total)| total > 0)),
            used: self.sum_of(top_level(), Tally::used),
            offered: self.sum_of(top_level(), Tally::offered),
            rounds: self.serials.round,
        }
    }

    fn sum_of<'a>(&self, books: impl IntoIterator<Item = &'a Books>, counter: fn(Tally) -> i64) -> Quantities {
        let sum: Amounts = books.into_iter().flat_map(|books| books.column(counter)).collect();
        self.catalog.quantities_of(sum.iter())
    }

    /// The agents, by host name.
    pub fn agents(&self) -> Vec<AgentInfo> {
        let mut agents: Vec<_> = self.agents.values().map(|agent| self.agent_info(agent)).collect();
        agents.sort_by(|a, b| (&a.spec.hostname, &a.spec.id).cmp(&(&b.spec.hostname, &b.spec.id)));
        agents
    }

    /// What the agent with this id last said about itself.
    pub fn agent_spec(&self, id: &str) -> Option<&Arc<AgentSpec>> {
        self.agents_by_id.get(id).map(|&id| &self.agents[id].spec)
    }

    fn agent_info(&self, agent: &Agent) -> AgentInfo {
        let describe = |bundle: &Bundle| self.catalog.resources_of(bundle, &self.roles);
        let used = agent.tasks.values().flat_map(|&task| self.tasks[task].bundle.iter());
        let offered = agent.offers.iter().flat_map(|&offer| self.offers[offer].bundle.iter());
        AgentInfo {
            spec: agent.spec.clone(),
            connected: agent.is_connected(),
            total: describe(&agent.total),
            used: describe(&used.cloned().collect()),
            offered: describe(&offered.cloned().collect()),
            free: describe(&agent.free),
            live_tasks: agent.tasks.len(),
        }
    }

    /// The roles, each followed by its descendants.
    pub fn roles(&self) -> Vec<RoleInfo> {
        let waiting = self.waiting_by_role();
        let mut roles: Vec<_> = self.roles.nodes.ids().map(|id| self.role_info(id, &waiting)).collect();
        roles.sort_by(|a, b| a.name.as_str().split('/').cmp(b.name.as_str().split('/')));
        roles
    }

    /// Describes any role. One that the cluster does not know has the defaults.
    pub fn role(&self, name: &Role) -> RoleInfo {
        match self.roles.find(name) {
            Some(id) => self.role_info(id, &self.waiting_by_role()),
            None => RoleInfo {
                name: name.clone(),
                weight: 1.0,
                quota: Quota::default(),
                used: Quantities::default(),
                offered: Quantities::default(),
                reserved: Quantities::default(),
                share: 0.0,
                waiting_tasks: 0,
            },
        }
    }

    fn waiting_by_role(&self) -> FxHashMap<RoleId, u64> {
        let mut waiting = FxHashMap::default();
        for request in self.requests.values() {
            for (role, _) in self.roles.path(self.accounts[request.account].role) {
                *waiting.entry(role).or_default() += u64::from(request.waiting);
            }
        }
        waiting
    }

    fn role_info(&self, id: RoleId, waiting: &FxHashMap<RoleId, u64>) -> RoleInfo {
        let role = &self.roles[id];
        let held = role.books.column(Tally::total_held).map(|(id, held)| (self.catalog.resource(id), held));
        let shares = held.filter(|(resource, _)| !resource.form.is_items());
        RoleInfo {
            name: role.name.clone(),
            weight: role.weight,
            quota: self.quota(&role.name),
            used: self.sum_of([&role.books], Tally::used),
            offered: self.sum_of([&role.books], Tally::offered),
            reserved: self.sum_of([&role.books], |tally| tally.reserved),
            share: shares.map(|(resource, held)| held as f64 / resource.total as f64).fold(0.0, f64::max),
            waiting_tasks: waiting.get(&id).copied().unwrap_or(0),
        }
    }

    fn listed_frameworks(&self) -> impl Iterator<Item = &Framework> {
        let all = self.frameworks.all.iter();
        all.filter(|(id, framework)| *id != Frameworks::JOBS && framework.presence != Presence::Removed)
            .map(|(_, framework)| framework)
    }

    /// The frameworks that are connected or may come back, by id.
    pub fn frameworks(&self) -> Vec<FrameworkInfo> {
        let mut frameworks: Vec<_> = self.listed_frameworks().map(|framework| self.framework_info(framework)).collect();
        frameworks.sort_by(|a, b| a.id.cmp(&b.id));
        frameworks
    }

    fn framework_info(&self, framework: &Framework) -> FrameworkInfo {
        let mut accounts: Vec<_> = framework.accounts.values().map(|&account| &self.accounts[account]).collect();
        accounts.sort_by_key(|account| &self.roles[account.role].name);
        let connected = framework.presence == Presence::Connected;
        let roles = |only_suppressed: bool| {
            let listed = accounts.iter().filter(|a| a.subscribed && (!only_suppressed || connected && !a.open));
            listed.map(|account| self.roles[account.role].name.clone()).collect()
        };
        FrameworkInfo {
            id: framework.id.clone(),
            name: framework.name.clone(),
            connected,
            roles: roles(false),
            suppressed: roles(true),
            used: self.sum_of(accounts.iter().map(|account| &account.books), Tally::used),
            offered: self.sum_of(accounts.iter().map(|account| &account.books), Tally::offered),
            live_tasks: framework.tasks.len(),
        }
    }
}
