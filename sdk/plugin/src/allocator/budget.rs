use apportion_abi::{ResourceId, RoleId};
use smallvec::SmallVec;

use crate::{Cause, Cluster};

/// The most that a grant may take from unreserved resources. By default there is no bound.
#[derive(Debug, Clone, Default)]
pub struct Budget(SmallVec<[(ResourceId, i64); 4]>);

impl Budget {
    /// The bound on `resource`, which is `i64::MAX` if it has none.
    #[inline]
    pub fn of(&self, resource: ResourceId) -> i64 {
        self.0.iter().find(|entry| entry.0 == resource).map_or(i64::MAX, |entry| entry.1)
    }

    /// Allows no more than `amount` of `resource`. A negative amount allows none.
    #[inline]
    pub fn restrict(&mut self, resource: ResourceId, amount: i64) {
        let amount = amount.max(0);
        match self.0.iter_mut().find(|entry| entry.0 == resource) {
            Some(entry) => entry.1 = entry.1.min(amount),
            None => self.0.push((resource, amount)),
        }
    }

    /// The resources that have a bound.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        self.0.iter().copied()
    }
}

impl Cluster {
    /// What the limits of `role` and its ancestors still allow. The host refuses anything beyond it.
    #[inline]
    pub fn budget(&self, role: RoleId) -> Budget {
        let mut budget = Budget::default();
        for (_, role) in self.path(role) {
            role.limit.iter().for_each(|&(resource, limit)| budget.restrict(resource, limit - role.consumed[resource]));
        }
        budget
    }

    /// The tightest limit that keeps `role` from having `amount` more of `resource`, if one does.
    pub fn limit_against(&self, role: RoleId, resource: ResourceId, amount: i64) -> Option<Cause> {
        self.limit_short_of(role, resource, amount).map(|role| Cause::Limit(role, resource))
    }

    pub(super) fn limit_short_of(&self, role: RoleId, resource: ResourceId, amount: i64) -> Option<RoleId> {
        let rooms =
            self.path(role).filter_map(|(id, role)| Some((role.limit_on(resource)? - role.consumed[resource], id)));
        rooms.min().filter(|&(room, _)| room < amount).map(|(_, id)| id)
    }
}
