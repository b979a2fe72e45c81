use std::hash::Hash;

use apportion_abi::RoleId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Changes, Cluster};

/// Whatever quota has held back, kept until that quota may allow more.
#[derive(Debug)]
pub struct Waitlist<T>(FxHashMap<RoleId, FxHashSet<T>>);

impl<T> Default for Waitlist<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Copy + Eq + Hash> Waitlist<T> {
    /// Keeps `item` until the quota of `role` or an ancestor loosens.
    pub fn add(&mut self, cluster: &Cluster, role: RoleId, item: T) {
        for (role, _) in cluster.path(role) {
            self.0.entry(role).or_default().insert(item);
        }
    }

    /// Hands back what may now be allowed, in no order. An item may come again, or when it is no
    /// longer waiting.
    pub fn release(&mut self, changes: &Changes) -> impl Iterator<Item = T> {
        let roles = if self.0.is_empty() { &[][..] } else { &changes.loosened };
        roles.iter().filter_map(|role| self.0.remove(role)).flatten()
    }

    pub(super) fn release_role(&mut self, role: RoleId) -> impl Iterator<Item = T> {
        self.0.remove(&role).into_iter().flatten()
    }
}
