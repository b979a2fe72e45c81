//! Quota that is kept for a request which waits, so that a stream of smaller ones cannot use it up for ever.

use apportion_abi::{Amounts, RequestId, ResourceId, RoleId};

use super::Guarantees;
use crate::allocator::prospect::Prospect;
use crate::{Budget, Cluster, Task};

/// A part of the room under one limit, or of the surplus.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::allocator) struct Earmark {
    pub(in crate::allocator) request: RequestId,
    /// The role whose limit it is, or `None` for the surplus.
    pub(in crate::allocator) scope: Option<RoleId>,
    pub(in crate::allocator) amounts: Amounts,
    /// When the request will have its quota. `None` if it waits for something that has no date.
    pub(in crate::allocator) date: Option<i64>,
    /// What runs no longer than this is not held back.
    pub(in crate::allocator) window: i64,
    /// When time alone makes it worth working out again.
    pub(in crate::allocator) expires_at: Option<i64>,
}

impl Guarantees {
    #[inline]
    pub(super) fn earmarked(&self, scope: Option<RoleId>, resource: ResourceId, estimate: i64) -> i64 {
        let binding = self.earmarks.iter().filter(|it| it.scope == scope && estimate > it.window);
        binding.fold(0, |sum, earmark| earmark.amounts[resource].saturating_add(sum))
    }

    pub(super) fn restrict_under_limits(&self, cluster: &Cluster, role: RoleId, estimate: i64, budget: &mut Budget) {
        for (id, role) in cluster.path(role) {
            for &(resource, limit) in &role.limit {
                let room = limit - role.consumed[resource];
                budget.restrict(resource, room.saturating_sub(self.earmarked(Some(id), resource, estimate)));
            }
        }
    }

    /// A request for which `resource` is kept under a limit that binds `role`.
    pub(super) fn earmarked_under_limit(
        &self,
        cluster: &Cluster,
        role: RoleId,
        resource: ResourceId,
    ) -> Option<RequestId> {
        let binds =
            |it: &&Earmark| it.amounts[resource] > 0 && it.scope.is_some_and(|scope| cluster.is_within(role, scope));
        self.earmarks.iter().find(binds).map(|earmark| earmark.request)
    }

    pub(in crate::allocator) fn earmarks(&mut self) -> &mut Vec<Earmark> {
        &mut self.earmarks
    }

    /// The limits that bind `role`, and the surplus if any is kept.
    pub(in crate::allocator) fn scopes(&self, cluster: &Cluster, role: RoleId) -> Vec<Option<RoleId>> {
        let limits = cluster.path(role).filter(|(_, role)| !role.limit.is_empty()).map(|(id, _)| Some(id));
        limits.chain((!self.lends && self.is_keeping_any()).then_some(None)).collect()
    }

    /// What must be kept of a scope so that the request has its quota as soon as the tasks that it awaits have ended.
    /// Gives nothing if lasting tasks leave too little.
    pub(in crate::allocator) fn plan_earmark(&self, prospect: &Prospect<'_>, scope: Option<RoleId>) -> Option<Earmark> {
        let Prospect { cluster, id, role, now, .. } = *prospect;
        let (need, claims) = (cluster.need_of(id), self.claims(role));
        // For each resource: what the request needs of the scope, what is there, and what would be with no tasks at all.
        let figures = need.iter().filter_map(|(resource, need)| match scope {
            Some(scope) => {
                cluster[scope].limit_on(resource).map(|it| (resource, need, it - cluster[scope].consumed[resource], it))
            }
            None => Some(self.level(cluster, resource))
                .filter(|&level| level < i64::MAX && need > claims[resource])
                .map(|level| {
                    (resource, need - claims[resource], level, cluster.total()[resource] - self.required[resource])
                }),
        });
        let (mut amounts, mut there, mut at_most) = <(Amounts, Amounts, Amounts)>::default();
        for (resource, need, now, most) in figures {
            let estimate = cluster[id].estimate.unwrap_or(i64::MAX);
            let kept = prospect.kept_for_others.map_or(0, |_| self.earmarked(scope, resource, estimate));
            (amounts[resource], there[resource], at_most[resource]) =
                (need, now.saturating_sub(kept), most.saturating_sub(kept));
        }
        let wanted = amounts.clone();
        let is_enough = |there: &Amounts| wanted.iter().all(|(resource, need)| need <= there[resource]);

        let is_in_scope = |task: &&Task| scope.is_none_or(|scope| cluster.is_within(cluster[task.account].role, scope));
        let (mut tasks, mut date, mut lapses_at) = (cluster.tasks_by_end().filter(is_in_scope), None, None::<i64>);
        while !is_enough(&there) {
            let Some(task) = tasks.next() else {
                // Offers and placeholders hold the rest.
                date = None;
                is_enough(&at_most).then_some(())?;
                break;
            };
            let held = task.lots.unreserved();
            if !prospect.awaits(task) {
                at_most -= &held;
            } else if held.overlaps(&wanted) {
                there += &held;
                amounts.merge(&held, |kept, held| (kept - held).max(0));
                date = task.expected_end().filter(|&end| end > now);
                let until = date.is_none().then(|| prospect.awaited_until(task)).filter(|&until| until > now);
                lapses_at = lapses_at.into_iter().chain(until).min();
            }
        }
        let (window, expires_at) = (date.map_or(0, |date| date - now), date.or(lapses_at));
        Some(Earmark { request: id, scope, amounts, date, window, expires_at })
    }
}
