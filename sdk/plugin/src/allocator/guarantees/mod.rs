//! How much must be kept free for guarantees, and who may draw on it.
//!
//! A role *needs* what it is short of its guarantee, or what its children need together if that is more.
//! The part that no child needs is the role's *slack*, which anybody in its subtree may take. So a role
//! has a *claim* on the slack of itself and its ancestors, and beyond that only on the surplus: what is
//! free after all top-level needs.

mod earmarks;
mod pieces;

use apportion_abi::{AgentId, Amounts, RequestId, ResourceId, RoleId, UNIT};

pub(super) use self::earmarks::Earmark;
use self::pieces::Pieces;
use crate::{Budget, Cause, Changes, Cluster, Refusal, Round, Slots, Waiter};

#[derive(Default)]
struct Need {
    parent: Option<RoleId>,
    total: Amounts,
    of_children: Amounts,
}

impl Need {
    #[inline]
    fn slack(&self, resource: ResourceId) -> i64 {
        self.total[resource] - self.of_children[resource]
    }
}

/// What each role may take without breaking a limit or another role's guarantee. Unless it
/// [catches up](Self::catch_up), it knows only of limits.
#[derive(Default)]
pub struct Guarantees {
    needs: Slots<RoleId, Need>,
    /// The needs of all top-level roles.
    required: Amounts,
    /// The resources that anybody has been guaranteed.
    resources: Vec<ResourceId>,
    /// Whether what guarantees need may be used by others meanwhile.
    lends: bool,
    pieces: Pieces,
    earmarks: Vec<Earmark>,
}

/// Why a request may not take this resource.
#[derive(Debug, Clone, Copy)]
pub(super) enum Obstacle {
    /// There is too little surplus, but there would be enough if others took none for a while.
    Surplus(ResourceId),
    /// Keeping the surplus for it would not help.
    Lasting(ResourceId),
}

impl Guarantees {
    /// If it `lends`, nothing is kept free but room under limits.
    pub fn new(lends: bool) -> Self {
        Self { lends, ..Self::default() }
    }

    /// Starts a round. Returns the roles whose subtrees have a claim on a resource on which they had none.
    pub fn catch_up(&mut self, cluster: &Cluster, changes: &Changes) -> Vec<RoleId> {
        for (id, role) in changes.roles.iter().filter_map(|&id| Some((id, cluster.roles().get(id)?))) {
            self.needs.slot(id).get_or_insert_default().parent = role.parent;
            for (resource, _) in &role.guarantee {
                if !self.resources.contains(resource) {
                    self.resources.push(*resource);
                }
            }
        }
        let mut newly_owed = Vec::new();
        for &role in changes.roles.iter().filter(|_| !self.resources.is_empty()).collect::<Vec<_>>() {
            self.recount_noting(cluster, role, |role| newly_owed.push(role));
        }
        if !self.lends && !self.resources.is_empty() {
            self.pieces.note(cluster, changes);
        }
        newly_owed
    }

    /// Takes in an offer to `role`.
    #[inline]
    pub fn recount(&mut self, cluster: &Cluster, role: RoleId) {
        // Consuming more cannot raise a need, so with none there is nothing to lower.
        if self.is_keeping_any() {
            self.recount_noting(cluster, role, |_| {});
            self.trim_pieces(cluster, role);
        }
    }

    fn recount_noting(&mut self, cluster: &Cluster, role: RoleId, mut newly_owed: impl FnMut(RoleId)) {
        for &resource in &self.resources {
            let (mut next, mut from_child) = (Some(role), 0);
            while let Some(id) = next {
                let short = cluster.roles().get(id).map_or(0, |role| {
                    let guarantee = role.guarantee.iter().find(|entry| entry.0 == resource);
                    guarantee.map_or(0, |&(_, amount)| amount - role.consumed[resource])
                });
                let need = &mut self.needs[id];
                let had_slack = need.slack(resource) > 0;
                need.of_children[resource] += from_child;
                from_child = short.max(need.of_children[resource]) - need.total[resource];
                need.total[resource] += from_child;
                if !had_slack && need.slack(resource) > 0 {
                    newly_owed(id);
                }
                next = need.parent;
            }
            self.required[resource] += from_child;
        }
    }

    #[inline]
    fn path(&self, role: RoleId) -> impl Iterator<Item = &Need> {
        std::iter::successors(self.needs.get(role), |need| need.parent.map(|parent| &self.needs[parent]))
    }

    /// Whether any guarantee is unmet.
    #[inline]
    pub fn is_keeping_any(&self) -> bool {
        !self.required.is_zero()
    }

    /// What all unmet guarantees need.
    #[inline]
    pub fn required(&self) -> &Amounts {
        &self.required
    }

    /// What `role` may take of that.
    #[inline]
    pub fn claims(&self, role: RoleId) -> Amounts {
        let mut claims = Amounts::default();
        for need in self.path(role) {
            claims += &need.total;
            claims -= &need.of_children;
        }
        claims
    }

    /// Whether `role` has any claim.
    pub fn is_owed(&self, role: RoleId) -> bool {
        self.is_keeping_any() && !self.claims(role).is_zero()
    }

    /// Whether a request asks for something on which its role has a claim, and for nothing of which it has reached its
    /// guarantee. Otherwise a guarantee of memory that small tasks never reach would put them first for every CPU.
    /// GPUs that are owed must not stay idle, so a claim on those is enough.
    #[inline]
    pub fn is_claimed_by(&self, cluster: &Cluster, id: RequestId) -> bool {
        let (role, size) = (cluster[cluster[id].account].role, &cluster[cluster[id].shape].size);
        let claims = self.claims(role);
        let is_reached =
            |(resource, _)| claims[resource] == 0 && cluster.path(role).any(|(_, it)| it.guarantee_of(resource) > 0);
        claims.overlaps(size)
            && (cluster.gpus().is_some_and(|gpus| claims[gpus] > 0 && size[gpus] > 0) || !size.iter().any(is_reached))
    }

    /// What is free of `resource` beyond all needs, which may be negative. It is unbounded if none is kept.
    #[inline]
    pub(super) fn level(&self, cluster: &Cluster, resource: ResourceId) -> i64 {
        if self.lends { i64::MAX } else { self.level_unlent(cluster, resource) }
    }

    #[inline]
    fn level_unlent(&self, cluster: &Cluster, resource: ResourceId) -> i64 {
        match self.required[resource] {
            0 => i64::MAX,
            required => cluster.unreserved_free()[resource] - required,
        }
    }

    /// How much of `resource` anybody may have. It is unbounded if none is kept for guarantees.
    #[inline]
    pub fn spare(&self, cluster: &Cluster, resource: ResourceId) -> i64 {
        match self.level(cluster, resource) {
            i64::MAX => i64::MAX,
            level => (level - self.earmarked(None, resource, i64::MAX)).max(0),
        }
    }

    /// What is [spare](Self::spare) of each resource that anybody is guaranteed.
    pub(super) fn surplus(&self, cluster: &Cluster) -> Amounts {
        self.resources.iter().map(|&resource| (resource, self.spare(cluster, resource))).collect()
    }

    /// What a task of `role` may take that is expected to run for `estimate`.
    #[inline(always)]
    pub(super) fn budget(&self, cluster: &Cluster, role: RoleId, estimate: i64) -> Budget {
        self.budget_if(cluster, role, estimate, true)
    }

    /// What the open demand of `role` may be offered, with nothing lent unless it `may_borrow`.
    #[inline(always)]
    pub fn offer_budget(&self, cluster: &Cluster, role: RoleId, may_borrow: bool) -> Budget {
        let mut budget = self.budget_if(cluster, role, i64::MAX, may_borrow);
        if let Some(gpus) = cluster.gpus().filter(|&gpus| self.required[gpus] > 0 && !(self.lends && may_borrow)) {
            let claim = self.claims(role)[gpus];
            budget.restrict(gpus, claim.max((cluster.untouched_gpus() - self.devices_kept_from(cluster, role)) * UNIT));
        }
        budget
    }

    #[inline(always)]
    fn budget_if(&self, cluster: &Cluster, role: RoleId, estimate: i64, may_borrow: bool) -> Budget {
        let mut budget = cluster.budget(role);
        for &resource in self.resources.iter().filter(|&&resource| self.required[resource] > 0) {
            let mut claim = 0;
            for (need, (_, role)) in self.path(role).zip(cluster.path(role)) {
                claim += need.slack(resource);
                // Room under a limit is shared with the guarantees below it, just as the cluster is.
                // It is never lent, because preemption makes room only on agents.
                if let Some(limit) = role.limit_on(resource) {
                    budget.restrict(resource, claim + (limit - role.consumed[resource] - need.total[resource]).max(0));
                }
            }
            if !(self.lends && may_borrow) {
                let spare = self.level_unlent(cluster, resource) - self.earmarked(None, resource, estimate);
                budget.restrict(resource, claim + spare.max(0));
            }
        }
        if !self.earmarks.is_empty() {
            self.restrict_under_limits(cluster, role, estimate, &mut budget);
        }
        budget
    }

    /// How many GPUs must stay untouched for other roles. Shares of several devices cannot run a task of a whole one.
    fn devices_kept_from(&self, cluster: &Cluster, role: RoleId) -> i64 {
        cluster.gpus().map_or(0, |gpus| (self.required[gpus] - self.claims(role)[gpus]) / UNIT)
    }

    /// As [`Round::serve_avoiding`], within the role's budget and clear of what is kept in one piece for others.
    #[inline]
    pub fn serve(&mut self, round: &mut Round<'_>, id: RequestId, avoid: &[AgentId]) -> Result<(), Refusal> {
        let (role, estimate) = (round[round[id].account].role, round[id].estimate.unwrap_or(i64::MAX));
        let budget = self.budget(round, role, estimate);
        let result = if self.lends || !self.is_keeping_any() {
            round.serve_avoiding(id, &budget, avoid)
        } else {
            self.serve_beside_pieces(round, id, &budget, avoid)
        };
        match result {
            Ok(()) => self.recount(round, role),
            Err(Refusal::OverBudget(resource)) if !self.earmarks.is_empty() => {
                let is_over_limit = round.limit_short_of(role, resource, round.need_of(id)[resource]).is_some();
                if let Some(first) = self.earmarked_under_limit(round, role, resource).filter(|_| !is_over_limit) {
                    round.explain(Waiter::Request(id), Cause::Behind(first));
                }
            }
            Err(_) => {}
        }
        result
    }

    /// What keeps `role` from taking `amounts` at once without harm to other roles' guarantees.
    pub(super) fn obstacle(&self, cluster: &Cluster, role: RoleId, amounts: &Amounts) -> Option<Obstacle> {
        let mut obstacle = None;
        for &resource in self.resources.iter().filter(|&&resource| amounts[resource] > 0) {
            let mut claim = 0;
            for (need, (_, role)) in self.path(role).zip(cluster.path(role)) {
                claim += need.slack(resource);
                let Some(limit) = role.limit_on(resource).filter(|_| need.total[resource] > claim) else { continue };
                if amounts[resource] > claim + (limit - role.consumed[resource] - need.total[resource]).max(0) {
                    return Some(Obstacle::Lasting(resource));
                }
            }
            if self.lends || amounts[resource] <= claim {
                continue;
            }
            let others = cluster.roles().iter().filter(|&(id, it)| it.parent.is_none() && !cluster.is_within(role, id));
            let guaranteed: i64 = others.map(|(_, other)| other.guarantee_of(resource)).sum();
            if amounts[resource] > cluster.total()[resource] - guaranteed.max(self.required[resource] - claim) {
                return Some(Obstacle::Lasting(resource));
            }
            let kept = if Some(resource) == cluster.gpus() { self.devices_kept_from(cluster, role) } else { 0 };
            let lacks_devices = kept > 0 && cluster.untouched_gpus() - kept < (amounts[resource] + UNIT - 1) / UNIT;
            let lacks_surplus =
                self.required[resource] > claim && amounts[resource] - claim > self.spare(cluster, resource);
            if lacks_devices || lacks_surplus {
                obstacle = Some(Obstacle::Surplus(resource));
            }
        }
        obstacle
    }

    /// Whether other roles' guarantees lack something of which `role` is about to take `amounts`, beyond
    /// its own guarantees.
    pub(super) fn is_crowded_out_by(&self, cluster: &Cluster, role: RoleId, amounts: &Amounts) -> bool {
        let claims = self.claims(role);
        let is_lacking = |resource| self.required[resource] - claims[resource] > cluster.unreserved_free()[resource];
        let is_own = |resource| cluster.path(role).any(|(_, it)| it.guarantee_of(resource) > it.consumed[resource]);
        !self.lends && amounts.iter().any(|(resource, _)| is_lacking(resource) && !is_own(resource))
    }
}
