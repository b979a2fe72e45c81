use std::ops::{Index, IndexMut};

use apportion_abi::{IdSet, ResourceId, RoleId};
use apportion_types::Role;
use rustc_hash::FxHashMap;

use super::Books;
use crate::arena::Arena;

#[derive(Debug)]
pub(crate) struct RoleNode {
    pub(crate) name: Role,
    pub(crate) parent: Option<RoleId>,
    /// 0 for a top-level role.
    pub(crate) depth: u32,
    pub(crate) weight: f64,
    pub(crate) guarantee: Vec<(ResourceId, i64)>,
    pub(crate) limit: Vec<(ResourceId, i64)>,
    /// For the whole subtree.
    pub(crate) books: Books,
    /// Grants to the subtree since it last had no account.
    pub(crate) grants: u64,
    /// Grants to the role's own accounts. While no descendant has an account it equals `grants`.
    pub(crate) own_grants: u64,
    accounts: u32,
    subtree_accounts: u32,
    children: u32,
}

impl RoleNode {
    fn is_needed(&self) -> bool {
        let has_settings = self.weight != 1.0 || !self.guarantee.is_empty() || !self.limit.is_empty();
        let has_reservations = self.books.column(|tally| tally.reserved).next().is_some();
        self.accounts > 0 || self.children > 0 || has_settings || has_reservations
    }
}

/// The role tree. A role exists while it has accounts, children, settings or reservations.
#[derive(Debug, Default)]
pub(crate) struct Roles {
    pub(crate) nodes: Arena<RoleId, RoleNode>,
    by_name: FxHashMap<Role, RoleId>,
    /// Roles that policies must be told about afresh.
    pub(crate) changed: IdSet<RoleId>,
}

impl Roles {
    pub(crate) fn find(&self, name: &Role) -> Option<RoleId> {
        self.by_name.get(name).copied()
    }

    /// Finds or makes a role. A caller that gives it no reason to exist must [`Roles::prune`] it.
    pub(crate) fn ensure(&mut self, name: &Role) -> RoleId {
        if let Some(id) = self.find(name) {
            return id;
        }
        let parent = name.parent().map(|parent| self.ensure(&parent));
        let depth = parent.map_or(0, |parent| {
            self[parent].children += 1;
            self[parent].depth + 1
        });
        let id = self.nodes.insert(RoleNode {
            name: name.clone(),
            parent,
            depth,
            weight: 1.0,
            guarantee: Vec::new(),
            limit: Vec::new(),
            books: Books::default(),
            grants: 0,
            own_grants: 0,
            accounts: 0,
            subtree_accounts: 0,
            children: 0,
        });
        self.by_name.insert(name.clone(), id);
        self.changed.insert(id);
        id
    }

    /// Removes a role, and then its ancestors, for as long as they are not needed.
    pub(crate) fn prune(&mut self, mut id: RoleId) {
        while !self[id].is_needed() {
            let role = self.nodes.remove(id);
            self.by_name.remove(&role.name);
            let Some(parent) = role.parent else { return };
            self[parent].children -= 1;
            id = parent;
        }
    }

    /// A role and then its ancestors.
    #[inline]
    pub(crate) fn path(&self, id: RoleId) -> impl Iterator<Item = (RoleId, &RoleNode)> {
        std::iter::successors(Some((id, &self[id])), |(_, role)| role.parent.map(|id| (id, &self[id])))
    }

    #[inline]
    pub(crate) fn for_path(&mut self, id: RoleId, mut change: impl FnMut(RoleId, &mut RoleNode)) {
        let mut next = Some(id);
        while let Some(id) = next {
            let role = &mut self.nodes[id];
            change(id, role);
            next = role.parent;
        }
    }

    /// Whether `role` may use what has this reservation.
    #[inline]
    pub(crate) fn may_use(&self, role: RoleId, reserved_for: Option<RoleId>) -> bool {
        reserved_for.is_none_or(|owner| self.path(role).any(|(id, _)| id == owner))
    }

    pub(super) fn reserve(&mut self, id: RoleId, resource: ResourceId, amount: i64) {
        self.change_path(id, |role| role.books.tally_mut(resource).reserved += amount);
    }

    pub(super) fn unreserve(&mut self, id: RoleId, resource: ResourceId, amount: i64) {
        self.change_path(id, |role| role.books.tally_mut(resource).reserved -= amount);
        self.prune(id);
    }

    pub(crate) fn join(&mut self, id: RoleId) {
        self[id].accounts += 1;
        self.for_path(id, |_, role| role.subtree_accounts += 1);
    }

    pub(crate) fn leave(&mut self, id: RoleId) {
        self[id].accounts -= 1;
        self.change_path(id, |role| {
            role.subtree_accounts -= 1;
            if role.subtree_accounts == 0 {
                role.grants = 0;
            }
            if role.accounts == 0 {
                role.own_grants = 0;
            } else if role.accounts == role.subtree_accounts {
                role.own_grants = role.grants;
            }
        });
        self.prune(id);
    }

    fn change_path(&mut self, id: RoleId, mut change: impl FnMut(&mut RoleNode)) {
        let mut changed = std::mem::take(&mut self.changed);
        self.for_path(id, |id, role| {
            change(role);
            changed.insert(id);
        });
        self.changed = changed;
    }
}

impl Index<RoleId> for Roles {
    type Output = RoleNode;

    #[inline]
    fn index(&self, id: RoleId) -> &RoleNode {
        &self.nodes[id]
    }
}

impl IndexMut<RoleId> for Roles {
    #[inline]
    fn index_mut(&mut self, id: RoleId) -> &mut RoleNode {
        &mut self.nodes[id]
    }
}
