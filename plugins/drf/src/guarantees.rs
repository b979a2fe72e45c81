//! How much must be kept free for guarantees, and who may draw on it.
//!
//! A role *needs* what it is short of its guarantee, or what its children need together if that is more.
//! The part that no child needs is the role's *slack*, which anybody in its subtree may take. So a role
//! has a *claim* on the slack of itself and its ancestors, and beyond that only on the surplus: what is
//! free after all top-level needs.

use apportion_plugin::{Amounts, Budget, Changes, Cluster, ResourceId, RoleId, Slots};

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

#[derive(Default)]
pub(crate) struct Guarantees {
    needs: Slots<RoleId, Need>,
    /// The needs of all top-level roles.
    required: Amounts,
    /// The resources that anybody has been guaranteed.
    resources: Vec<ResourceId>,
    /// Whether what guarantees need may be used by others meanwhile.
    lends: bool,
    /// Surplus that is kept for a gang.
    saved: Amounts,
}

/// Why a gang may not take this resource.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Obstacle {
    /// There is too little surplus, but there would be enough if others took none for a while.
    Surplus(ResourceId),
    /// Keeping the surplus for it would not help.
    Lasting(ResourceId),
}

impl Guarantees {
    pub(crate) fn new(lends: bool) -> Self {
        Self { lends, ..Self::default() }
    }

    /// Returns the roles that have slack in a resource in which they had none.
    pub(crate) fn catch_up(&mut self, cluster: &Cluster, changes: &Changes) -> Vec<RoleId> {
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
        newly_owed
    }

    /// Takes in a change of what `role` and its ancestors consume.
    #[inline]
    pub(crate) fn recount(&mut self, cluster: &Cluster, role: RoleId) {
        // Consuming more cannot raise a need, so with none there is nothing to lower.
        if self.is_keeping_any() {
            self.recount_noting(cluster, role, |_| {});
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
        std::iter::successors(Some(&self.needs[role]), |need| need.parent.map(|parent| &self.needs[parent]))
    }

    #[inline]
    pub(crate) fn is_keeping_any(&self) -> bool {
        !self.required.is_zero()
    }

    #[inline]
    pub(crate) fn required(&self) -> &Amounts {
        &self.required
    }

    #[inline]
    pub(crate) fn claims(&self, role: RoleId) -> Amounts {
        let mut claims = Amounts::default();
        for need in self.path(role) {
            claims += &need.total;
            claims -= &need.of_children;
        }
        claims
    }

    pub(crate) fn is_owed(&self, role: RoleId) -> bool {
        !self.claims(role).is_zero()
    }

    /// How much of `resource` anybody may have. It is unbounded if none is kept for guarantees.
    #[inline]
    pub(crate) fn spare(&self, cluster: &Cluster, resource: ResourceId) -> i64 {
        if self.lends { i64::MAX } else { self.spare_unlent(cluster, resource) }
    }

    #[inline]
    fn spare_unlent(&self, cluster: &Cluster, resource: ResourceId) -> i64 {
        match self.required[resource] {
            0 => i64::MAX,
            required => (cluster.unreserved_free()[resource] - required - self.saved[resource]).max(0),
        }
    }

    pub(crate) fn surplus(&self, cluster: &Cluster) -> Amounts {
        self.resources.iter().map(|&resource| (resource, self.spare(cluster, resource))).collect()
    }

    /// What `role` may take without breaking a limit or anybody else's guarantee.
    #[inline(always)]
    pub(crate) fn budget(&self, cluster: &Cluster, role: RoleId) -> Budget {
        self.budget_if(cluster, role, true)
    }

    /// As [`Guarantees::budget`], but with nothing lent unless `may_borrow`.
    #[inline(always)]
    pub(crate) fn budget_if(&self, cluster: &Cluster, role: RoleId, may_borrow: bool) -> Budget {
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
                budget.restrict(resource, claim + self.spare_unlent(cluster, resource));
            }
        }
        budget
    }

    /// What keeps a gang in `role` from taking `amounts` without harm to other roles' guarantees.
    pub(crate) fn obstacle(&self, cluster: &Cluster, role: RoleId, amounts: &Amounts) -> Option<Obstacle> {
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
            if self.required[resource] > claim && amounts[resource] - claim > self.spare(cluster, resource) {
                obstacle = Some(Obstacle::Surplus(resource));
            }
        }
        obstacle
    }

    /// Whether other roles' guarantees lack something of which `role` is about to take `amounts`, beyond
    /// its own guarantees.
    pub(crate) fn is_crowded_out_by(&self, cluster: &Cluster, role: RoleId, amounts: &Amounts) -> bool {
        let claims = self.claims(role);
        let is_lacking = |resource| self.required[resource] - claims[resource] > cluster.unreserved_free()[resource];
        let is_own = |resource| cluster.path(role).any(|(_, it)| it.guarantee_of(resource) > it.consumed[resource]);
        !self.lends && amounts.iter().any(|(resource, _)| is_lacking(resource) && !is_own(resource))
    }

    /// Keeps from everybody the surplus that `role` needs in order to take `amounts`.
    pub(crate) fn save_for(&mut self, role: RoleId, amounts: &Amounts) {
        self.saved = self.claims(role);
        self.saved.merge(amounts, |claim, amount| (amount - claim).max(0));
    }

    /// Returns whether anything was being saved.
    pub(crate) fn stop_saving(&mut self) -> bool {
        !std::mem::take(&mut self.saved).is_zero()
    }
}
