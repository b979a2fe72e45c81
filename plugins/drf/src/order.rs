//! The fair order: a tree of roles and accounts, with siblings sorted poorest first.
//!
//! Below each role, its own accounts form one extra child called `.`, of weight 1, which competes with
//! the role's real children.

use apportion_plugin::{AccountId, Amounts, Changes, Cluster, FairTree, NodeId, RoleId, Shares, Slots, Turn};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Lane {
    Open,
    Shaped,
    /// Open demand with a claim under a guarantee.
    OpenOwed,
    ShapedOwed,
    /// A gang that waits, and has yet to be passed.
    Unpassed,
    /// A request that lacks something which anybody could take, and may have the first turn to have room kept.
    Blocked,
    /// One that lacks room under a limit.
    Limited,
    /// The same two, for a further turn.
    BlockedFurther,
    LimitedFurther,
}

impl Lane {
    /// The blocked and the limited requests that may have such a turn.
    pub(crate) fn wanting(turn: Turn) -> (Self, Self) {
        match turn {
            Turn::First => (Self::Blocked, Self::Limited),
            Turn::Further => (Self::BlockedFurther, Self::LimitedFurther),
        }
    }
}

type Tree = FairTree<Subject, Key, 9>;

#[derive(Debug, Clone, Copy)]
enum Subject {
    Role(RoleId),
    OwnAccounts(RoleId),
    Account(AccountId),
}

/// Siblings sort by share, then by number of grants.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The bits of a float that is never negative, which sort as the float does.
    share: u64,
    grants: u64,
}

#[derive(Default)]
pub(crate) struct FairOrder {
    tree: Tree,
    /// The node of each role, and that of its own accounts.
    roles: Slots<RoleId, (NodeId, NodeId)>,
    accounts: Slots<AccountId, NodeId>,
    ignored: Vec<String>,
    shares: Shares,
}

#[inline]
fn key_of(cluster: &Cluster, shares: &Shares, subject: Subject) -> Key {
    let (held, weight, grants): (&Amounts, _, _) = match subject {
        Subject::Role(id) => (&cluster[id].held, cluster[id].weight, cluster[id].grants),
        Subject::OwnAccounts(id) => (&cluster[id].own_held, 1.0, cluster[id].own_grants),
        Subject::Account(id) => (&cluster[id].held, 1.0, cluster[id].grants),
    };
    Key { share: shares.of(cluster, held, weight).to_bits(), grants }
}

impl FairOrder {
    pub(crate) fn new(ignored: Vec<String>) -> Self {
        Self { ignored, ..Self::default() }
    }

    pub(crate) fn catch_up(&mut self, cluster: &Cluster, changes: &Changes) {
        if changes.capacity {
            self.shares = Shares::ignoring(cluster, |resource| self.ignored.contains(&resource.name));
        }
        self.reshape(cluster, changes);

        if changes.capacity || (changes.roles.len() + changes.accounts.len()) * 8 > self.tree.size() {
            return self.tree.rekey_all(|subject| key_of(cluster, &self.shares, subject));
        }
        for &role in changes.roles.iter() {
            if let Some(&(node, own)) = self.roles.get(role) {
                self.refresh(cluster, node);
                self.refresh(cluster, own);
            }
        }
        for &account in changes.accounts.iter() {
            if let Some(&node) = self.accounts.get(account) {
                self.refresh(cluster, node);
            }
        }
    }

    /// Adds and removes nodes to match the cluster.
    fn reshape(&mut self, cluster: &Cluster, changes: &Changes) {
        for &id in changes.accounts.iter().filter(|&&id| cluster.accounts().get(id).is_none()) {
            self.accounts.remove(id).into_iter().for_each(|node| self.tree.detach(node));
        }
        for &id in changes.roles.iter().filter(|&&id| cluster.roles().get(id).is_none()) {
            if let Some((node, own)) = self.roles.remove(id) {
                self.tree.detach(own);
                self.tree.detach(node);
            }
        }
        for &id in changes.accounts.iter() {
            if let (Some(account), None) = (cluster.accounts().get(id), self.accounts.get(id)) {
                let (_, own) = self.ensure_role(cluster, account.role);
                *self.accounts.slot(id) = Some(self.attach(cluster, own, Subject::Account(id), &account.framework));
            }
        }
    }

    fn ensure_role(&mut self, cluster: &Cluster, id: RoleId) -> (NodeId, NodeId) {
        if let Some(&nodes) = self.roles.get(id) {
            return nodes;
        }
        let role = &cluster[id];
        let parent = role.parent.map_or(Tree::ROOT, |parent| self.ensure_role(cluster, parent).0);
        let node = self.attach(cluster, parent, Subject::Role(id), role.name.rsplit('/').next().unwrap_or_default());
        let own = self.attach(cluster, node, Subject::OwnAccounts(id), ".");
        *self.roles.slot(id).insert((node, own))
    }

    fn attach(&mut self, cluster: &Cluster, parent: NodeId, subject: Subject, name: &str) -> NodeId {
        self.tree.attach(parent, subject, name, |_, subject| key_of(cluster, &self.shares, subject))
    }

    #[inline]
    fn refresh(&mut self, cluster: &Cluster, node: NodeId) {
        self.tree.rekey(node, |subject| key_of(cluster, &self.shares, subject));
    }

    /// Moves an account and its roles after a grant.
    #[inline]
    pub(crate) fn rerank(&mut self, cluster: &Cluster, account: AccountId) {
        let mut next = Some(self.accounts[account]);
        while let Some(node) = next {
            self.refresh(cluster, node);
            next = self.tree.parent(node);
        }
    }

    /// Puts an account in a lane, or takes it out. It may have gone.
    #[inline]
    pub(crate) fn set(&mut self, account: AccountId, lane: Lane, listed: bool) {
        self.accounts.get(account).into_iter().for_each(|&node| self.tree.list(node, lane as usize, listed));
    }

    #[inline]
    pub(crate) fn is_empty(&self, lane: Lane) -> bool {
        self.tree.first_child(Tree::ROOT, lane as usize).is_none()
    }

    #[inline(always)]
    fn account_at(&self, node: NodeId) -> Option<AccountId> {
        if let Some(Subject::Account(account)) = self.tree.subject(node) { Some(account) } else { None }
    }

    /// The accounts in a lane, poorest first.
    #[inline]
    pub(crate) fn walk(&self, lane: Lane) -> impl Iterator<Item = AccountId> + '_ {
        self.tree.walk(lane as usize).map_while(|node| self.account_at(node))
    }

    /// The first account of [`FairOrder::walk`].
    #[inline]
    pub(crate) fn first(&self, lane: Lane) -> Option<AccountId> {
        self.account_at(self.tree.first(Tree::ROOT, lane as usize)?)
    }

    /// The first account of a role's subtree.
    pub(crate) fn first_within(&self, role: RoleId, lane: Lane) -> Option<AccountId> {
        self.account_at(self.tree.first(self.roles.get(role)?.0, lane as usize)?)
    }

    /// Whether `a` comes strictly before `b`.
    pub(crate) fn precedes(&self, a: AccountId, b: AccountId) -> bool {
        self.tree.precedes(self.accounts[a], self.accounts[b])
    }

    /// The accounts of a role's subtree.
    pub(crate) fn accounts_within(&self, role: RoleId) -> impl Iterator<Item = AccountId> {
        let leaves = self.roles.get(role).into_iter().flat_map(|&(node, _)| self.tree.leaves(node));
        leaves.filter_map(|node| self.account_at(node))
    }
}
