//! Counts for monitoring. Taking them looks at no task, and describes only so many roles.

use apportion_abi::{RoleId, ShapeId};
use apportion_types::{Quantities, TaskState};
use rustc_hash::FxHashMap;

use crate::frameworks::Presence;
use crate::ledger::{RoleNode, Tally};
use crate::{AgentState, Excerpt, RoleInfo, Summary, View};

#[derive(Debug, Clone)]
pub struct Census {
    pub summary: Summary,
    /// By state, and by whether they are connected.
    pub agents: FxHashMap<(AgentState, bool), usize>,
    pub connected_frameworks: usize,
    /// Tasks that have not ended. Executors are left out.
    pub tasks: FxHashMap<TaskState, usize>,
    /// What all waiting tasks ask for.
    pub waiting: Quantities,
    /// Roles with quota first, then from the top of the tree down, then by name.
    pub roles: Excerpt<RoleCensus>,
}

/// The amounts cover the role's whole subtree.
#[derive(Debug, Clone)]
pub struct RoleCensus {
    pub info: RoleInfo,
    /// What counts against its quota.
    pub consumed: Quantities,
    pub waiting: Quantities,
}

impl View<'_> {
    pub fn census(&self, max_roles: usize) -> Census {
        let present = self.agents.values().map(|agent| (agent.state(), agent.is_connected()));
        let mut agents = FxHashMap::default();
        for standing in present.chain(self.absentees.iter().map(|(_, state)| (state, false))) {
            *agents.entry(standing).or_default() += 1;
        }
        let mut tasks = self.tasks.counts.by_state.clone();
        tasks.insert(TaskState::Unreachable, self.tasks.unreachable().count());

        let mut lines = FxHashMap::<(RoleId, ShapeId), u64>::default();
        for request in self.requests.values() {
            *lines.entry((self.accounts[request.account].role, request.shape)).or_default() += request.unserved();
        }
        Census {
            summary: self.summary(),
            agents,
            connected_frameworks: self.listed_frameworks().filter(|it| it.presence == Presence::Connected).count(),
            tasks,
            waiting: self.size_of(lines.iter().map(|(&(_, shape), &count)| (shape, count))),
            roles: self.role_census(max_roles, &lines),
        }
    }

    fn role_census(&self, limit: usize, lines: &FxHashMap<(RoleId, ShapeId), u64>) -> Excerpt<RoleCensus> {
        let has_no_quota = |role: &RoleNode| role.settings.guarantee.is_empty() && role.settings.limit.is_empty();
        let ranked = self.roles.nodes.iter().map(|(id, role)| ((has_no_quota(role), role.depth, &role.name), id));
        let Excerpt { items: ids, matching } = Excerpt::keyed(ranked, 0..limit).describe(|id| id);

        let mut waiting: FxHashMap<_, _> = ids.iter().map(|&id| (id, Vec::new())).collect();
        for (&(role, shape), &count) in lines {
            for (id, _) in self.roles.path(role) {
                waiting.entry(id).and_modify(|lines| lines.push((shape, count)));
            }
        }
        let describe = |id| RoleCensus {
            info: self.role_info(id, waiting[&id].iter().map(|&(_, count)| count).sum()),
            consumed: self.sum_of([&*self.roles[id].books], Tally::consumed),
            waiting: self.size_of(waiting[&id].iter().copied()),
        };
        Excerpt { items: ids.into_iter().map(describe).collect(), matching }
    }

    /// Demand is not bounded by any total, so its sum may have to saturate.
    fn size_of(&self, tasks: impl Iterator<Item = (ShapeId, u64)>) -> Quantities {
        let mut sums = FxHashMap::<_, i64>::default();
        for (shape, count) in tasks.filter(|&(_, count)| count > 0) {
            for &(resource, amount) in &self.shapes.all[shape].size {
                let sum = sums.entry(resource).or_default();
                *sum = sum.saturating_add(amount.saturating_mul(count as i64));
            }
        }
        self.catalog.quantities_of(sums)
    }
}
