//! The gauges of `/metrics`, which only the leader has. The driver takes a copy, and the caller writes it.

use apportion_core::AgentState::{Active, Deactivated, Drained, Draining, Gone, Unhealthy, Unreachable};
use apportion_core::{AgentProblem, Census, PolicyKind, RoleCensus, RoleInfo};
use apportion_metrics::{ResourceLabels, Scrape};
use apportion_store::Space;
use apportion_types::{Quantity, TaskState};

use crate::driver::Driver;
use crate::metrics::Metrics;
use crate::policy::PolicyStatus;
use crate::throttle::ThrottledReader;

const MAX_ROLES: usize = 250;
const MAX_PROBLEMS: usize = 100;

const LIVE_STATES: [TaskState; 5] =
    [TaskState::Staging, TaskState::Starting, TaskState::Running, TaskState::Killing, TaskState::Unreachable];

/// Answers a scrape. `leader` is given if this master leads, and `follows` if it knows of another that does.
pub async fn scrape(metrics: &Metrics, leader: Option<ThrottledReader>, follows: bool) -> Scrape {
    let state = if let Some(reader) = leader { reader.look(State::of).await.ok() } else { None };
    let mut scrape = metrics.scrape();
    scrape.gauge("master_leading", "1 if this master leads.").set(&[], state.is_some().into());
    scrape
        .gauge("master_knows_leader", "1 if this master leads, or knows which one does.")
        .set(&[], (state.is_some() || follows).into());
    state.inspect(|state| state.write(&mut scrape));
    scrape
}

struct State {
    census: Census,
    /// Each with whether it has taken over from one in quarantine.
    policies: Vec<(PolicyStatus, bool)>,
    is_stalled: bool,
    can_save: bool,
    space: Option<Space>,
}

impl State {
    fn of(driver: &Driver) -> Self {
        let manager = driver.policy_manager();
        let quarantines = PolicyKind::ALL.map(|kind| manager.quarantine(kind).is_some());
        Self {
            census: driver.cluster.view().census(MAX_ROLES),
            policies: driver.policies().into_iter().zip(quarantines).collect(),
            is_stalled: manager.is_stalled(),
            can_save: driver.store_failure().is_none(),
            space: driver.store_space(),
        }
    }

    fn write(&self, scrape: &mut Scrape) {
        scrape.gauge("store_writable", "0 while changes are refused.").set(&[], self.can_save.into());
        if let Some(Space { used_bytes, capacity_bytes }) = self.space {
            scrape.gauge("store_used_bytes", "What the store takes.").set(&[], used_bytes as f64);
            scrape.gauge("store_capacity_bytes", "What the store may grow to.").set(&[], capacity_bytes as f64);
        }
        self.write_policies(scrape);
        self.write_counts(scrape);

        let Census { summary, waiting, roles, .. } = &self.census;
        let resources = ResourceLabels::pick(scrape, &summary.total, waiting);
        scrape.gauge("resource_capacity", "What all agents have.").set_each("resource", resources.all(&summary.total));
        scrape.gauge("resource_waiting", "What waiting tasks ask for.").set_each("resource", resources.all(waiting));
        let allocated = scrape.gauge("resource_allocated", "What is not free.");
        for (state, amounts) in [("used", &summary.used), ("offered", &summary.offered), ("held", &summary.held)] {
            for (resource, amount) in resources.all(amounts) {
                allocated.set(&[("resource", &resource), ("state", &state)], amount);
            }
        }
        scrape.omitted("role", roles.matching - roles.items.len());
        roles.items.iter().for_each(|role| write_role(scrape, role, &resources));
    }

    fn write_policies(&self, scrape: &mut Scrape) {
        scrape.gauge("policy_stalled", "1 while work fits and nobody is served.").set(&[], self.is_stalled.into());
        for (PolicyStatus { plugin, costs, .. }, has_taken_over) in &self.policies {
            let (info, kind) = (plugin.info(), &plugin.info().kind);
            scrape.gauge("policy_info", "The policies in force.").set(
                &[("kind", kind), ("name", &info.name), ("version", &info.version), ("digest", &info.digest)],
                1.0,
            );
            scrape
                .gauge("policy_memory_bytes", "The size of a policy's memory.")
                .set(&[("kind", kind)], costs.memory_bytes as f64);
            scrape
                .gauge("policy_quarantined", "1 if the policy in force took over from one in quarantine.")
                .set(&[("kind", kind)], (*has_taken_over).into());
        }
    }

    fn write_counts(&self, scrape: &mut Scrape) {
        let Census { summary, agents, connected_frameworks, tasks, .. } = &self.census;
        let family = scrape.gauge("agents", "The agents that the master knows.");
        let present =
            [Active, Unhealthy, Deactivated, Draining, Drained].into_iter().flat_map(|it| [(it, true), (it, false)]);
        for (state, connected) in present.chain([(Unreachable, false), (Gone, false)]) {
            let count = agents.get(&(state, connected)).map_or(0.0, |&count| count as f64);
            family.set(&[("state", &state), ("connected", &connected)], count);
        }
        for AgentProblem { agent, cause } in summary.problems.iter().take(MAX_PROBLEMS) {
            scrape
                .gauge("unhealthy_agent_info", "Why an unhealthy agent cannot start tasks.")
                .set(&[("agent", &agent.id), ("hostname", &agent.hostname), ("problem", cause)], 1.0);
        }
        let frameworks = [(true, *connected_frameworks), (false, summary.frameworks - connected_frameworks)];
        scrape
            .gauge("frameworks", "Frameworks that are connected or may come back.")
            .set_each("connected", frameworks.map(|(connected, count)| (connected, count as f64)));
        scrape
            .gauge("tasks", "Tasks that have been launched and have not ended.")
            .set_each("state", LIVE_STATES.map(|state| (state, tasks.get(&state).map_or(0.0, |&count| count as f64))));
        scrape.gauge("waiting_tasks", "Tasks of jobs and requests that wait.").set(&[], summary.waiting_tasks as f64);
        scrape.gauge("jobs", "Jobs that have not ended.").set(&[], summary.live_jobs as f64);
        scrape.gauge("offers", "Offers that await an answer.").set(&[], summary.offers as f64);
    }
}

fn write_role(scrape: &mut Scrape, RoleCensus { info, consumed, waiting }: &RoleCensus, resources: &ResourceLabels) {
    let RoleInfo { name: role, quota, .. } = info;
    for (name, help, value) in [
        ("role_weight", "A role's weight.", info.weight),
        ("role_share_ratio", "The largest fraction of any resource that a role has.", info.share),
        ("role_waiting_tasks", "A role's tasks that wait.", info.waiting_tasks as f64),
    ] {
        scrape.gauge(name, help).set(&[("role", role)], value);
    }
    let allocated = scrape.gauge("role_resource_allocated", "What a role has.");
    for (state, amounts) in [("used", &info.used), ("offered", &info.offered), ("held", &info.held)] {
        for (resource, amount) in resources.all(amounts) {
            allocated.set(&[("role", role), ("resource", &resource), ("state", &state)], amount);
        }
    }
    let mut write = |name, help, amounts: &mut dyn Iterator<Item = (&str, f64)>| {
        let family = scrape.gauge(name, help);
        amounts.for_each(|(resource, amount)| family.set(&[("role", role), ("resource", &resource)], amount));
    };
    write("role_resource_consumed", "What counts against a role's quota.", &mut resources.all(consumed));
    write("role_resource_waiting", "What a role's waiting tasks ask for.", &mut resources.all(waiting));
    write("role_resource_guarantee", "A role's guarantee.", &mut resources.listed(&quota.guarantee));
    write("role_resource_limit", "A role's limit.", &mut resources.listed(&quota.limit));
    let lack = |(name, amount): (&str, Quantity)| {
        (name.to_owned(), amount.saturating_sub(consumed.get(name).unwrap_or_default()))
    };
    let owed = quota.guarantee.iter().map(lack).collect();
    write("role_resource_owed", "What a role lacks of its guarantee.", &mut resources.listed(&owed));
}
