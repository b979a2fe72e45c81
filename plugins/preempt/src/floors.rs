//! Keeping for every victim's roles all the work that their guarantees cover.

use apportion_plugin::{Cluster, Holding, ResourceId, Role, RoleId, RoleSums};

/// What roles are about to lose.
#[derive(Default)]
pub(crate) struct Floors {
    tasks: RoleSums,
    offers: RoleSums,
    placeholders: RoleSums,
}

impl Floors {
    /// Counts a holding as lost with a `sign` of 1, or no longer with -1.
    pub(crate) fn count(&mut self, cluster: &Cluster, holding: Holding, sign: i64) {
        let sums = match holding {
            Holding::Task(_) => &mut self.tasks,
            Holding::Offer(_) => &mut self.offers,
            Holding::Placeholder(_) => &mut self.placeholders,
        };
        sums.add(cluster, holding.role(cluster), &holding.lots(cluster).unreserved(), sign);
    }

    pub(crate) fn lost_by_tasks(&self, role: RoleId, resource: ResourceId) -> i64 {
        self.tasks.of(role, resource)
    }

    /// Whether the roles of `victim` can lose it, if `also_lost` is lost on top of what is counted. Of what the victim
    /// holds, each must keep a guarantee that it has reached, so that the victim has no claim to come back with. Unless
    /// that is of a resource which `is_wanted` from it, it must keep all that it has reached. Roles that it shares with
    /// `taker` lose nothing.
    ///
    /// A role may fall below a guarantee of what is wanted by less than the victim `has_borrowed` of it. The victim is then
    /// too large for what the role is short of, and so has no claim either.
    pub(crate) fn hold(
        &self,
        cluster: &Cluster,
        (victim, also_lost): (Holding, &[Holding]),
        taker: RoleId,
        is_wanted: impl Fn(ResourceId) -> bool,
        has_borrowed: impl Fn(RoleId, ResourceId) -> i64,
    ) -> bool {
        let can_lose = |id: RoleId, role: &Role| {
            let at_stake = || role.guarantee.iter().filter(|entry| victim.lots(cluster).amount_of(entry.0) > 0);
            let is_kept = |&(resource, least): &(_, i64)| self.left(cluster, id, resource, victim, also_lost) >= least;
            let straddles = |&(resource, least): &(_, i64)| {
                self.left(cluster, id, resource, victim, also_lost) + has_borrowed(id, resource) > least
            };
            let is_unreached = |&(resource, least): &(ResourceId, i64)| role.consumed[resource] < least;
            at_stake().all(|entry| is_kept(entry) || is_unreached(entry) && at_stake().any(is_kept))
                || at_stake().any(|entry| is_wanted(entry.0) && (is_kept(entry) || straddles(entry)))
        };
        let mut guaranteed = cluster.path(victim.role(cluster)).filter(|(_, role)| !role.guarantee.is_empty());
        guaranteed.all(|(id, role)| cluster.is_within(taker, id) || can_lose(id, role))
    }

    /// Offers and placeholders may be gone in a moment, so they make no task expendable.
    fn left(
        &self,
        cluster: &Cluster,
        role: RoleId,
        resource: ResourceId,
        victim: Holding,
        also_lost: &[Holding],
    ) -> i64 {
        let is_task = |holding: Holding| matches!(holding, Holding::Task(_));
        let offers = if is_task(victim) { cluster[role].offered[resource] } else { self.offers.of(role, resource) };
        let lost = also_lost.iter().filter(|&&it| is_task(it) || !is_task(victim));
        let lost = lost.filter(|it| cluster.is_within(it.role(cluster), role));
        let lost: i64 = lost.map(|it| it.lots(cluster).unreserved()[resource]).sum();
        let counted = self.tasks.of(role, resource) + self.placeholders.of(role, resource);
        cluster[role].consumed[resource] - offers - counted - lost
    }
}
