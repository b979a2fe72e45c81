//! The fair order: a tree of roles and accounts, with siblings sorted poorest first.
//!
//! Below each role, its own accounts form one extra child called `.`, of weight 1, which competes with
//! the role's real children. Each node keeps its children in several lanes, one for each kind of demand,
//! so that a walk meets only accounts that have that kind.

use std::cmp::Ordering;
use std::collections::VecDeque;

use apportion_plugin::{AccountId, Amounts, Changes, Cluster, ResourceId, ResourceKind, RoleId, Slots};
use smallvec::SmallVec;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Lane {
    Open,
    Shaped,
    /// Open demand with a claim under a guarantee.
    OpenOwed,
    ShapedOwed,
    /// A gang that waits, and has yet to be passed.
    Unpassed,
}

const LANES: usize = 5;

type NodeId = usize;

const ROOT: NodeId = 0;

#[derive(Debug, Clone, Copy, Default)]
enum Subject {
    #[default]
    Root,
    Role(RoleId),
    OwnAccounts(RoleId),
    Account(AccountId),
}

/// Siblings sort by share, then by number of grants, then by name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The bits of a float that is never negative, which sort as the float does.
    share: u64,
    grants: u64,
    /// Most ties end within the first bytes of the name.
    name_prefix: u64,
}

#[derive(Default)]
struct Node {
    subject: Subject,
    parent: NodeId,
    /// Whether it has siblings. The key of an only child is not kept up to date.
    competes: bool,
    /// Whether it is in each of its parent's lanes.
    listed: [bool; LANES],
    /// A deque, because whoever is served mostly goes from the front to near the back.
    lanes: [VecDeque<NodeId>; LANES],
    children: Vec<NodeId>,
}

/// Kept apart from the nodes, so that a search touches little memory.
#[derive(Default)]
struct Keys {
    keys: Vec<Key>,
    names: Vec<String>,
}

impl Keys {
    #[inline(always)]
    fn compare(&self, a: NodeId, b: NodeId) -> Ordering {
        self.keys[a].cmp(&self.keys[b]).then_with(|| self.compare_names(a, b))
    }

    #[inline(never)]
    fn compare_names(&self, a: NodeId, b: NodeId) -> Ordering {
        self.names[a].cmp(&self.names[b]).then(a.cmp(&b))
    }

    #[inline]
    fn insert(&self, lane: &mut VecDeque<NodeId>, node: NodeId) {
        if lane.back().is_none_or(|&last| self.compare(last, node).is_lt()) {
            lane.push_back(node);
        } else {
            lane.insert(lane.partition_point(|&other| self.compare(other, node).is_lt()), node);
        }
    }

    #[inline]
    fn remove(&self, lane: &mut VecDeque<NodeId>, node: NodeId) {
        if lane.front() == Some(&node) {
            lane.pop_front();
        } else {
            lane.remove(lane.partition_point(|&other| self.compare(other, node).is_lt()));
        }
    }
}

pub(crate) struct FairOrder {
    nodes: Vec<Node>,
    keys: Keys,
    vacant: Vec<NodeId>,
    /// The node of each role, and that of its own accounts.
    roles: Slots<RoleId, (NodeId, NodeId)>,
    accounts: Slots<AccountId, NodeId>,
    ignored: Vec<String>,
    /// The resources that count towards a share.
    totals: Vec<(ResourceId, f64)>,
}

impl Default for FairOrder {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl FairOrder {
    pub(crate) fn new(ignored: Vec<String>) -> Self {
        Self {
            nodes: vec![Node::default()],
            keys: Keys { keys: vec![Key::default()], names: vec![String::new()] },
            vacant: Vec::new(),
            roles: Slots::default(),
            accounts: Slots::default(),
            ignored,
            totals: Vec::new(),
        }
    }

    pub(crate) fn catch_up(&mut self, cluster: &Cluster, changes: &Changes) {
        if changes.capacity {
            let counts =
                |id: ResourceId| cluster[id].kind != ResourceKind::Items && !self.ignored.contains(&cluster[id].name);
            let total = cluster.fold_revocable(cluster.total());
            self.totals = total.iter().filter(|&(id, _)| counts(id)).map(|(id, total)| (id, total as f64)).collect();
        }
        self.reshape(cluster, changes);

        // Past some point, one sort is cheaper than moving each node.
        if changes.capacity || (changes.roles.len() + changes.accounts.len()) * 8 > self.nodes.len() {
            return self.sort_all(cluster);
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
            if let Some(node) = self.accounts.remove(id) {
                (0..LANES).for_each(|lane| self.set_listed(node, lane, false));
                self.detach(node);
            }
        }
        for &id in changes.roles.iter().filter(|&&id| cluster.roles().get(id).is_none()) {
            if let Some((node, own)) = self.roles.remove(id) {
                self.detach(own);
                self.detach(node);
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
        let parent = role.parent.map_or(ROOT, |parent| self.ensure_role(cluster, parent).0);
        let node = self.attach(cluster, parent, Subject::Role(id), role.name.rsplit('/').next().unwrap_or_default());
        let own = self.attach(cluster, node, Subject::OwnAccounts(id), ".");
        *self.roles.slot(id).insert((node, own))
    }

    fn attach(&mut self, cluster: &Cluster, parent: NodeId, subject: Subject, name: &str) -> NodeId {
        let node = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.keys.keys.push(Key::default());
            self.keys.names.push(String::new());
            self.nodes.len() - 1
        });
        self.nodes[node] = Node { subject, parent, ..Node::default() };
        let prefix = std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0));
        self.keys.keys[node].name_prefix = u64::from_be_bytes(prefix);
        name.clone_into(&mut self.keys.names[node]);
        self.nodes[parent].children.push(node);
        if let &[first, _, ..] = self.nodes[parent].children.as_slice() {
            for sibling in [first, node] {
                self.nodes[sibling].competes = true;
                self.refresh(cluster, sibling);
            }
        }
        node
    }

    fn detach(&mut self, node: NodeId) {
        let parent = std::mem::take(&mut self.nodes[node]).parent;
        self.nodes[parent].children.retain(|&child| child != node);
        if let &[only] = self.nodes[parent].children.as_slice() {
            self.nodes[only].competes = false;
        }
        self.vacant.push(node);
    }

    #[inline]
    fn current_key(&self, cluster: &Cluster, node: NodeId) -> Key {
        let (held, weight, grants): (&Amounts, _, _) = match self.nodes[node].subject {
            Subject::Root => return Key::default(),
            Subject::Role(id) => (&cluster[id].held, cluster[id].weight, cluster[id].grants),
            Subject::OwnAccounts(id) => (&cluster[id].own_held, 1.0, cluster[id].own_grants),
            Subject::Account(id) => (&cluster[id].held, 1.0, cluster[id].grants),
        };
        let held = cluster.fold_revocable(held);
        // One division rounds once, so shares that are equal as fractions come out equal.
        let shares = self.totals.iter().map(|&(resource, total)| (held[resource] as f64 / (total * weight)).to_bits());
        Key { share: shares.max().unwrap_or(0), grants, ..self.keys.keys[node] }
    }

    /// Moves a node to where its present share puts it.
    #[inline]
    fn refresh(&mut self, cluster: &Cluster, node: NodeId) {
        let Node { parent, competes: true, listed, .. } = self.nodes[node] else { return };
        let key = self.current_key(cluster, node);
        if key == self.keys.keys[node] {
            return;
        }
        let lanes = &mut self.nodes[parent].lanes;
        (0..LANES).filter(|&lane| listed[lane]).for_each(|lane| self.keys.remove(&mut lanes[lane], node));
        self.keys.keys[node] = key;
        (0..LANES).filter(|&lane| listed[lane]).for_each(|lane| self.keys.insert(&mut lanes[lane], node));
    }

    fn sort_all(&mut self, cluster: &Cluster) {
        for node in (0..self.nodes.len()).filter(|&node| self.nodes[node].competes) {
            self.keys.keys[node] = self.current_key(cluster, node);
        }
        for lane in self.nodes.iter_mut().filter(|node| node.children.len() > 1).flat_map(|node| &mut node.lanes) {
            lane.make_contiguous().sort_unstable_by(|&a, &b| self.keys.compare(a, b));
        }
    }

    /// Moves an account and its roles after a grant.
    #[inline]
    pub(crate) fn rerank(&mut self, cluster: &Cluster, account: AccountId) {
        let mut node = self.accounts[account];
        while node != ROOT {
            self.refresh(cluster, node);
            node = self.nodes[node].parent;
        }
    }

    /// Puts an account in a lane, or takes it out.
    #[inline]
    pub(crate) fn set(&mut self, account: AccountId, lane: Lane, listed: bool) {
        self.set_listed(self.accounts[account], lane as usize, listed);
    }

    fn set_listed(&mut self, mut node: NodeId, lane: usize, mut listed: bool) {
        while node != ROOT && std::mem::replace(&mut self.nodes[node].listed[lane], listed) != listed {
            let parent = self.nodes[node].parent;
            let siblings = &mut self.nodes[parent].lanes[lane];
            if listed {
                self.keys.insert(siblings, node)
            } else {
                self.keys.remove(siblings, node)
            }
            (node, listed) = (parent, !siblings.is_empty());
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self, lane: Lane) -> bool {
        self.nodes[ROOT].lanes[lane as usize].is_empty()
    }

    /// The accounts in a lane, poorest first: all of a poorer subtree comes before any of a richer one.
    #[inline]
    pub(crate) fn walk(&self, lane: Lane) -> impl Iterator<Item = AccountId> + '_ {
        Walk { nodes: &self.nodes, lane: lane as usize, last: None, positions: SmallVec::new() }
    }

    /// The first account of [`FairOrder::walk`].
    #[inline]
    pub(crate) fn first(&self, lane: Lane) -> Option<AccountId> {
        descend(&self.nodes, ROOT, lane as usize).map(|(_, account)| account)
    }

    /// Whether `a` comes strictly before `b`.
    pub(crate) fn precedes(&self, a: AccountId, b: AccountId) -> bool {
        let lineage = |account| {
            let nodes = std::iter::successors(Some(self.accounts[account]), |&node| Some(self.nodes[node].parent));
            nodes.take_while(|&node| node != ROOT).collect::<SmallVec<[NodeId; 8]>>().into_iter().rev()
        };
        lineage(a).zip(lineage(b)).find(|(a, b)| a != b).is_some_and(|(a, b)| self.keys.compare(a, b).is_lt())
    }

    /// Appends the accounts of a role's subtree.
    pub(crate) fn collect_accounts(&self, role: RoleId, accounts: &mut Vec<AccountId>) {
        let mut pending: SmallVec<[NodeId; 8]> = self.roles.get(role).map(|nodes| nodes.0).into_iter().collect();
        while let Some(node) = pending.pop() {
            match self.nodes[node].subject {
                Subject::Account(account) => accounts.push(account),
                _ => pending.extend_from_slice(&self.nodes[node].children),
            }
        }
    }
}

/// The first account at or below `node`.
#[inline(always)]
fn descend(nodes: &[Node], mut node: NodeId, lane: usize) -> Option<(NodeId, AccountId)> {
    loop {
        if let Subject::Account(account) = nodes[node].subject {
            return Some((node, account));
        }
        node = *nodes[node].lanes[lane].front()?;
    }
}

struct Walk<'a> {
    nodes: &'a [Node],
    lane: usize,
    last: Option<NodeId>,
    /// Where the last account and its ancestors stand in their lanes, for those that are not at the
    /// front, deepest last. Most walks end at their first account, and never need it.
    positions: SmallVec<[(NodeId, usize); 4]>,
}

impl Walk<'_> {
    /// The node that follows all of `node`'s subtree.
    fn after(&mut self, mut node: NodeId) -> Option<NodeId> {
        while node != ROOT {
            let is_noted = self.positions.last().is_some_and(|entry| entry.0 == node);
            let position = if is_noted { self.positions.pop()?.1 } else { 0 };
            let parent = self.nodes[node].parent;
            if let Some(&sibling) = self.nodes[parent].lanes[self.lane].get(position + 1) {
                self.positions.push((sibling, position + 1));
                return Some(sibling);
            }
            node = parent;
        }
        None
    }
}

impl Iterator for Walk<'_> {
    type Item = AccountId;

    #[inline(always)]
    fn next(&mut self) -> Option<AccountId> {
        let from = self.last.map_or(Some(ROOT), |last| self.after(last))?;
        let (node, account) = descend(self.nodes, from, self.lane)?;
        self.last = Some(node);
        Some(account)
    }
}
