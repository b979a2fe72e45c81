//! Lists of what the cluster has, whole or in pages.

use std::collections::BTreeSet;
use std::sync::Arc;

use apportion_abi::{AgentId, Amounts, RoleId};
use apportion_types::{Quantities, Resources, Role};
use rustc_hash::FxHashMap;

use super::selection::AnyTask;
use super::{Cursor, Page, Paging, Selection};
use crate::agents::Agent;
use crate::frameworks::{Framework, Frameworks, Presence};
use crate::ledger::{Books, Bundle, Tally};
use crate::placeholders::Placeholder;
use crate::requests::Request;
use crate::{
    AgentSpec, AgentState, Drain, JobInfo, Launch, Load, OfferInfo, OperationInfo, PlaceholderInfo, Quota, TaskInfo,
    View,
};

#[derive(Debug, Clone)]
pub struct Summary {
    pub agents: usize,
    /// These are not among `agents`.
    pub unreachable_agents: usize,
    /// One for each unhealthy agent, by host name.
    pub problems: Vec<AgentProblem>,
    pub frameworks: usize,
    pub offers: usize,
    pub live_jobs: usize,
    pub live_tasks: usize,
    pub waiting_tasks: u64,
    pub total: Quantities,
    pub used: Quantities,
    pub offered: Quantities,
    /// By placeholders and operations.
    pub held: Quantities,
    pub rounds: u64,
    /// How often a framework has answered, or a reclaimer named, an offer that was not outstanding.
    pub unknown_offers: u64,
}

/// Why an agent that is in service cannot start tasks.
#[derive(Debug, Clone)]
pub struct AgentProblem {
    pub agent: Arc<AgentSpec>,
    pub cause: String,
}

#[derive(Debug, Clone)]
pub struct AgentInfo {
    pub spec: Arc<AgentSpec>,
    pub state: AgentState,
    pub connected: bool,
    /// Why it cannot start tasks, if it cannot.
    pub problem: Option<String>,
    pub drain: Option<Drain>,
    pub load: Option<Load>,
    pub total: Resources,
    pub used: Resources,
    pub offered: Resources,
    /// By placeholders and operations.
    pub held: Resources,
    /// Shared volumes are always here.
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
    /// By placeholders and operations.
    pub held: Quantities,
    /// The part of `used` whose tasks are being preempted.
    pub preempting: Quantities,
    pub reserved: Quantities,
    /// The largest fraction of any resource, ranges and sets aside, that is used, offered or held.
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

impl AgentInfo {
    fn absent(spec: &Arc<AgentSpec>, state: AgentState, drain: Option<Drain>) -> Self {
        let [total, used, offered, held, free] = Default::default();
        Self {
            spec: spec.clone(),
            state,
            connected: false,
            problem: None,
            drain,
            load: None,
            total,
            used,
            offered,
            held,
            free,
            live_tasks: 0,
        }
    }
}

impl View<'_> {
    pub fn summary(&self) -> Summary {
        let top_level = || self.roles.nodes.values().filter(|role| role.parent.is_none()).map(|role| &*role.books);
        let totals = self.catalog.resources().map(|(id, resource)| (id, resource.total));
        // Those of operators and orphans are in no role's books.
        let operations = self.agents.values().flat_map(|agent| agent.details.operations.values()).map(|it| &it.input);
        let held = operations.chain(self.placeholders.values().map(|it| &*it.bundle)).flat_map(Bundle::iter);
        Summary {
            agents: self.agents.len(),
            unreachable_agents: self.absentees.iter().filter(|&(_, state)| state == AgentState::Unreachable).count(),
            problems: self.agent_problems(),
            held: self.catalog.quantities_of(held.map(|lot| (lot.resource, lot.amount))),
            unknown_offers: self.unknown_offers,
            frameworks: self.listed_frameworks().count(),
            offers: self.offers.len(),
            live_jobs: self.jobs.live(),
            live_tasks: self.tasks.len(),
            waiting_tasks: self.requests.values().map(Request::unserved).sum(),
            total: self.catalog.quantities_of(totals.filter(|&(_, total)| total > 0)),
            used: self.sum_of(top_level(), Tally::used),
            offered: self.sum_of(top_level(), Tally::offered),
            rounds: self.serials.round,
        }
    }

    fn agent_problems(&self) -> Vec<AgentProblem> {
        let problem_of = |agent: &Agent| {
            let problem = agent.details.problem.as_ref().filter(|_| agent.state() == AgentState::Unhealthy)?;
            Some(AgentProblem { agent: agent.spec.clone(), cause: problem.cause.clone() })
        };
        let mut problems: Vec<_> = self.agents.values().filter_map(problem_of).collect();
        problems.sort_by(|a, b| a.agent.hostname.cmp(&b.agent.hostname));
        problems
    }

    pub(crate) fn sum_of<'a>(
        &self,
        books: impl IntoIterator<Item = &'a Books>,
        counter: fn(Tally) -> i64,
    ) -> Quantities {
        let sum: Amounts = books.into_iter().flat_map(|books| books.column(counter)).collect();
        self.catalog.quantities_of(sum.iter())
    }

    /// The agents by host name, and then those that are out of the books.
    pub fn agents(&self) -> Vec<AgentInfo> {
        self.page_of_agents(&Paging::ALL).into_items()
    }

    pub fn page_of_agents(&self, paging: &Paging) -> Page<AgentInfo> {
        let present = self.agents.values().map(|agent| (0, &*agent.spec));
        let all = present.chain(self.absentees.specs().map(|spec| (1, spec)));
        let keyed = all.map(|(group, spec)| (Cursor::new(group, format!("{}\0{}", spec.hostname, spec.id)), spec));
        paging.of(keyed, |spec| self.agent(&spec.id).expect("it has just been listed"))
    }

    pub fn agent(&self, id: &str) -> Option<AgentInfo> {
        let absent =
            || Some(AgentInfo::absent(self.absentees.spec(id)?, self.absentees.state(id)?, self.drain_of(id).cloned()));
        self.agents_by_id.get(id).map(|&id| self.agent_info(id)).or_else(absent)
    }

    /// Live jobs and the most recently ended ones, oldest first.
    pub fn jobs(&self) -> Vec<JobInfo> {
        self.select_jobs(&Selection::default(), &Paging::ALL).into_items()
    }

    /// Live and unreachable tasks, and the most recently ended ones that pass `keep`, oldest first.
    pub fn tasks(&self, keep: impl Fn(&Launch) -> bool) -> Vec<TaskInfo> {
        let mut tasks: Vec<_> = self.all_tasks().filter(|task| keep(task.launch())).map(AnyTask::info).collect();
        tasks.sort_by_key(|task| task.launch.id);
        tasks
    }

    /// The outstanding offers, oldest first.
    pub fn offers(&self) -> Vec<OfferInfo> {
        self.page_of_offers(&Paging::ALL).into_items()
    }

    pub fn page_of_offers(&self, paging: &Paging) -> Page<OfferInfo> {
        paging.of(self.offers.iter().map(|(id, offer)| (Cursor::new(offer.serial, ""), id)), |id| self.offer_info(id))
    }

    /// The operations that are pending or not yet acknowledged, by agent and then in order.
    pub fn operations(&self) -> Vec<OperationInfo> {
        self.page_of_operations(&Paging::ALL).into_items()
    }

    pub fn page_of_operations(&self, paging: &Paging) -> Page<OperationInfo> {
        let agents = self.agents.iter();
        let keys = agents.flat_map(|(id, agent)| agent.details.operations.keys().map(move |&number| (id, number)));
        let keyed = keys.map(|(id, number)| (Cursor::new(id.0.into(), format!("{number:020}")), (id, number)));
        paging.of(keyed, |key| self.operation_info(key))
    }

    pub fn placeholders(&self) -> Vec<PlaceholderInfo> {
        let info = |placeholder: &Placeholder| {
            let request = &self.requests[placeholder.request];
            PlaceholderInfo {
                role: self.roles[self.accounts[request.account].role].name.clone(),
                agent: self.agents[placeholder.agent].spec.clone(),
                resources: self.catalog.resources_of(&placeholder.bundle),
                until: request.holding.as_ref().and_then(|it| it.until).expect("placeholders have a deadline"),
            }
        };
        self.placeholders.values().map(info).collect()
    }

    /// The frameworks that have tasks or offers on an agent.
    pub fn frameworks_on(&self, agent: &str) -> BTreeSet<Arc<str>> {
        let Some(agent) = self.agents_by_id.get(agent).map(|&id| &self.agents[id]) else { return BTreeSet::new() };
        let offers = agent.offers.iter().map(|&offer| self.offers[offer].account);
        let accounts = offers.chain(agent.tasks.values().map(|&task| self.tasks[task].account));
        accounts.map(|account| self.frameworks[self.accounts[account].framework].id.clone()).collect()
    }

    fn agent_info(&self, id: AgentId) -> AgentInfo {
        let agent = &self.agents[id];
        let sum = |bundles: &mut dyn Iterator<Item = &Bundle>| {
            self.catalog.resources_of(&bundles.flat_map(Bundle::iter).cloned().collect())
        };
        let placeholders = agent.details.placeholders.iter().map(|&it| &*self.placeholders[it].bundle);
        AgentInfo {
            spec: agent.spec.clone(),
            state: agent.state(),
            connected: agent.is_connected(),
            problem: agent.details.problem.as_ref().map(|problem| problem.cause.clone()),
            drain: agent.details.duty.drain().cloned(),
            load: agent.details.load,
            total: self.catalog.resources_of(&agent.details.total),
            used: sum(&mut agent.tasks.values().map(|&task| &*self.tasks[task].bundle)),
            offered: sum(&mut agent.offers.iter().map(|&offer| &self.offers[offer].bundle)),
            held: sum(&mut placeholders.chain(agent.details.operations.values().map(|it| &it.input))),
            free: sum(&mut [&agent.free, &self.shared_on(id)].into_iter()),
            live_tasks: agent.tasks.len(),
        }
    }

    /// The roles, each followed by its descendants.
    pub fn roles(&self) -> Vec<RoleInfo> {
        self.page_of_roles(&Paging::ALL).into_items()
    }

    pub fn page_of_roles(&self, paging: &Paging) -> Page<RoleInfo> {
        let waiting = self.waiting_by_role();
        // With the lowest of characters for the slash, `a/b` comes before `a-b`.
        let keyed =
            self.roles.nodes.iter().map(|(id, role)| (Cursor::new(0, role.name.as_str().replace('/', "\0")), id));
        paging.of(keyed, |id| self.role_info(id, waiting.get(&id).copied().unwrap_or(0)))
    }

    pub fn a_guaranteed_role(&self) -> Option<Role> {
        self.roles.nodes.values().filter(|role| !role.settings.guarantee.is_empty()).map(|role| role.name.clone()).min()
    }

    /// Describes any role. One that the cluster does not know has the defaults.
    pub fn role(&self, name: &Role) -> RoleInfo {
        match self.roles.find(name) {
            Some(id) => self.role_info(id, self.waiting_by_role().remove(&id).unwrap_or(0)),
            None => RoleInfo {
                name: name.clone(),
                weight: 1.0,
                quota: Quota::default(),
                used: Quantities::default(),
                offered: Quantities::default(),
                held: Quantities::default(),
                preempting: Quantities::default(),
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
                *waiting.entry(role).or_default() += request.unserved();
            }
        }
        waiting
    }

    /// The largest fraction of any resource, ranges, sets and those `ignored` aside, that a role's subtree has.
    pub(crate) fn share_of(&self, role: RoleId, ignored: &[String]) -> f64 {
        let role = &self.roles[role];
        let by_base = |(id, amount)| (self.catalog.base_of(id), amount);
        let held: Amounts = role.books.column(Tally::total_held).map(by_base).collect();
        let totals: Amounts = self.catalog.resources().map(|(id, resource)| by_base((id, resource.total))).collect();
        let counts = |id| {
            let resource = self.catalog.resource(id);
            !resource.form.is_items() && !ignored.iter().any(|name| **name == *resource.name)
        };
        held.iter().filter(|&(id, _)| counts(id)).map(|(id, held)| held as f64 / totals[id] as f64).fold(0.0, f64::max)
    }

    pub(crate) fn role_info(&self, id: RoleId, waiting_tasks: u64) -> RoleInfo {
        let role = &self.roles[id];
        RoleInfo {
            name: role.name.clone(),
            weight: role.settings.weight,
            quota: self.quota(&role.name),
            used: self.sum_of([&*role.books], Tally::used),
            offered: self.sum_of([&*role.books], Tally::offered),
            held: self.sum_of([&*role.books], Tally::aside),
            preempting: self.sum_of([&*role.books], |tally| tally.preempting),
            reserved: self.sum_of([&*role.books], |tally| tally.reserved),
            share: self.share_of(id, &[]),
            waiting_tasks,
        }
    }

    pub(crate) fn listed_frameworks(&self) -> impl Iterator<Item = &Framework> {
        let all = self.frameworks.all.iter();
        all.filter(|(id, framework)| *id != Frameworks::JOBS && framework.presence != Presence::Removed)
            .map(|(_, framework)| framework)
    }

    /// The framework with this id, if it is connected or may come back.
    pub fn framework(&self, id: &str) -> Option<FrameworkInfo> {
        let framework = &self.frameworks[self.frameworks.find(id).filter(|&found| found != Frameworks::JOBS)?];
        (framework.presence != Presence::Removed).then(|| self.framework_info(framework))
    }

    /// The frameworks that are connected or may come back, by id.
    pub fn frameworks(&self) -> Vec<FrameworkInfo> {
        self.page_of_frameworks(&Paging::ALL).into_items()
    }

    pub fn page_of_frameworks(&self, paging: &Paging) -> Page<FrameworkInfo> {
        let keyed = self.listed_frameworks().map(|framework| (Cursor::new(0, &*framework.id), framework));
        paging.of(keyed, |framework| self.framework_info(framework))
    }

    pub(crate) fn framework_info(&self, framework: &Framework) -> FrameworkInfo {
        let mut accounts: Vec<_> = framework.accounts.values().map(|&account| &self.accounts[account]).collect();
        accounts.sort_by_key(|account| &self.roles[account.role].name);
        let connected = framework.presence == Presence::Connected;
        let roles = |only_suppressed: bool| {
            let listed = accounts.iter().filter(|a| a.subscribed && (!only_suppressed || connected && !*a.open));
            listed.map(|account| self.roles[account.role].name.clone()).collect()
        };
        FrameworkInfo {
            id: framework.id.clone(),
            name: framework.name.clone(),
            connected,
            roles: roles(false),
            suppressed: roles(true),
            used: self.sum_of(accounts.iter().map(|account| &*account.books), Tally::used),
            offered: self.sum_of(accounts.iter().map(|account| &*account.books), Tally::offered),
            live_tasks: framework.tasks.len(),
        }
    }
}
