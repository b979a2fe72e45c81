//! `drf` and `pack` as their definitions read. They keep nothing, and work everything out afresh for
//! each decision.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use apportion_plugin::{
    AccountId, AgentId, Allocator, Amounts, Budget, Changes, Cluster, Lots, NoSettings, Pick, Placer, Placing,
    Reclaimer, Reclaiming, RequestId, ResourceId, ResourceKind, RoleId, Round,
};

pub(crate) struct PlainDrf<const LENDS: bool>;

impl<const LENDS: bool> Allocator for PlainDrf<LENDS> {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn allocate(&mut self, round: &mut Round<'_>, _: &Changes) {
        for only_owed in [true, false] {
            let mut agents: Vec<_> = round.agents().iter().map(|(id, _)| id).collect();
            agents.sort_by_key(|&id| (id < round.first_agent(), id));
            for &agent in &agents {
                loop {
                    let order = fair_order(round, None);
                    let Some(taker) =
                        order.iter().position(|&account| offer(round, account, agent, only_owed, LENDS).is_some())
                    else {
                        break;
                    };
                    if !order[..=taker].iter().any(|&account| place_one(round, account, only_owed, LENDS)) {
                        break;
                    }
                }
                for account in fair_order(round, None) {
                    if let Some(lots) = offer(round, account, agent, only_owed, LENDS) {
                        round.offer(account, agent, &lots);
                    }
                }
            }
            while fair_order(round, None).into_iter().any(|account| place_one(round, account, only_owed, LENDS)) {}
        }
    }
}

fn offer(cluster: &Cluster, account: AccountId, agent: AgentId, only_owed: bool, lends: bool) -> Option<Lots> {
    let (role, free) = (cluster[account].role, cluster[agent].free());
    if !cluster[account].is_open()
        || only_owed && !claimed(cluster, role).into_iter().any(|it| free.unreserved()[it] > 0)
    {
        return None;
    }
    let candidate = cluster.candidate(account, agent, &budget(cluster, role, lends && !only_owed));
    candidate.unfit.is_none().then_some(candidate.lots)
}

fn place_one(round: &mut Round<'_>, account: AccountId, only_owed: bool, lends: bool) -> bool {
    let role = round[account].role;
    let mut requests: Vec<RequestId> =
        round.requests().iter().filter(|(_, it)| it.account == account).map(|(id, _)| id).collect();
    if only_owed {
        let claimed = claimed(round, role);
        let is_guaranteed = |resource| round.path(role).any(|(_, it)| amount_in(&it.guarantee, resource) > Some(0));
        requests.retain(|&id| {
            let asked = round[round[id].shape].size.iter().map(|(resource, _)| resource);
            let (owed, others): (Vec<_>, Vec<_>) = asked.partition(|resource| claimed.contains(resource));
            owed.iter().any(|&it| Some(it) == round.gpus())
                || !owed.is_empty() && !others.into_iter().any(is_guaranteed)
        });
    }
    requests.sort_by_key(|&id| (Reverse(round[id].priority), round[id].serial));
    let Some(budget) = (!requests.is_empty()).then(|| budget(round, role, lends)) else { return false };
    requests.into_iter().any(|id| round.serve(id, &budget).is_ok())
}

fn children(cluster: &Cluster, parent: Option<RoleId>) -> impl Iterator<Item = RoleId> {
    cluster.roles().iter().filter(move |(_, role)| role.parent == parent).map(|(id, _)| id)
}

fn fair_order(cluster: &Cluster, parent: Option<RoleId>) -> Vec<AccountId> {
    let mut siblings = Vec::new();
    for id in children(cluster, parent) {
        let role = &cluster[id];
        siblings.push((
            share(cluster, &role.held, role.weight),
            role.grants,
            role.name.clone(),
            fair_order(cluster, Some(id)),
        ));
    }
    if let Some(id) = parent {
        let own = cluster.accounts().iter().filter(|(_, account)| account.role == id);
        let accounts = own.map(|(id, it)| (share(cluster, &it.held, 1.0), it.grants, it.framework.clone(), vec![id]));
        let role = &cluster[id];
        siblings.push((
            share(cluster, &role.own_held, 1.0),
            role.own_grants,
            format!("{}/.", role.name),
            poorest_first(accounts.collect()),
        ));
    }
    poorest_first(siblings)
}

fn poorest_first(mut siblings: Vec<(f64, u64, String, Vec<AccountId>)>) -> Vec<AccountId> {
    siblings.sort_by(|a, b| a.partial_cmp(b).unwrap());
    siblings.into_iter().flat_map(|sibling| sibling.3).collect()
}

fn share(cluster: &Cluster, held: &Amounts, weight: f64) -> f64 {
    let (total, held) = (cluster.fold_revocable(cluster.total()), cluster.fold_revocable(held));
    let counted = total.iter().filter(|&(resource, _)| cluster[resource].kind != ResourceKind::Items);
    counted.map(|(resource, total)| held[resource] as f64 / (total as f64 * weight)).fold(0.0, f64::max)
}

fn amount_in(amounts: &[(ResourceId, i64)], resource: ResourceId) -> Option<i64> {
    amounts.iter().find(|entry| entry.0 == resource).map(|entry| entry.1)
}

/// What must be kept for the guarantees of a role's subtree, or of the whole cluster, supposing that
/// `extra.0` took `extra.1` more.
fn need(cluster: &Cluster, role: Option<RoleId>, resource: ResourceId, extra: (RoleId, i64)) -> i64 {
    let below = children(cluster, role).map(|child| need(cluster, Some(child), resource, extra)).sum();
    let Some(id) = role else { return below };
    let consumed = cluster[id].consumed[resource] + if cluster.is_within(extra.0, id) { extra.1 } else { 0 };
    below.max(amount_in(&cluster[id].guarantee, resource).unwrap_or(0) - consumed)
}

/// How far `role` could bring down the need of `scope` by taking resources.
fn claim(cluster: &Cluster, role: RoleId, resource: ResourceId, scope: Option<RoleId>) -> i64 {
    need(cluster, scope, resource, (role, 0)) - need(cluster, scope, resource, (role, i64::MAX / 4))
}

fn guaranteed(cluster: &Cluster) -> BTreeSet<ResourceId> {
    cluster.roles().iter().flat_map(|(_, role)| &role.guarantee).map(|&(resource, _)| resource).collect()
}

fn claimed(cluster: &Cluster, role: RoleId) -> Vec<ResourceId> {
    guaranteed(cluster).into_iter().filter(|&resource| claim(cluster, role, resource, None) > 0).collect()
}

fn budget(cluster: &Cluster, role: RoleId, borrows: bool) -> Budget {
    let mut budget = cluster.budget(role);
    for resource in guaranteed(cluster) {
        let allowed = |scope, room: i64| {
            claim(cluster, role, resource, scope) + (room - need(cluster, scope, resource, (role, 0))).max(0)
        };
        if !borrows && need(cluster, None, resource, (role, 0)) > 0 {
            let free = cluster.agents().iter().map(|(_, agent)| agent.free().unreserved()[resource]).sum();
            budget.restrict(resource, allowed(None, free));
        }
        for (id, ancestor) in cluster.path(role) {
            if let Some(room) = amount_in(&ancestor.limit, resource).map(|limit| limit - ancestor.consumed[resource]) {
                budget.restrict(resource, allowed(Some(id), room));
            }
        }
    }
    budget
}

pub(crate) struct PlainPack;

impl Placer for PlainPack {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        let cluster = task.cluster;
        let counted = cluster.total().iter().filter(|&(resource, _)| cluster[resource].kind != ResourceKind::Items);
        let counted = counted.filter(|&(resource, _)| cluster[resource].revocable_of.is_none());
        let largest =
            |resource| cluster.agents().iter().map(|(_, agent)| agent.total().amount_of(resource)).max().unwrap_or(1);
        let weights: Vec<_> =
            counted.map(|(resource, _)| (resource, f64::from(1 << 20) / largest(resource) as f64)).collect();
        let rank = |&id: &AgentId| {
            let agent = &cluster[id];
            let free: u64 = weights
                .iter()
                .map(|&(resource, weight)| (agent.free().amount_of(resource) as f64 * weight) as u64)
                .sum();
            (agent.devices().iter().any(|device| device.free > 0), !agent.devices().is_empty(), free, id)
        };
        task.candidates().min_by_key(rank).into()
    }
}

pub(crate) struct NoReclaimer;

impl Reclaimer for NoReclaimer {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn reclaim(&mut self, _: &mut Reclaiming<'_>) {}
}
