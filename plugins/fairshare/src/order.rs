//! Whoever wants something, in order down the role tree. Its leaves are each user's requests in an account, and each
//! account's open demand.

use apportion_plugin::{AccountId, Cluster, FairTree, NodeId, RoleId};
use rustc_hash::FxHashMap;

use crate::score::{Score, Scoring, Urgency};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Role(RoleId),
    /// A role's own accounts, which compete with its children as one more.
    Own(RoleId),
    Account(AccountId),
    User(AccountId),
    Open(AccountId),
}

/// Each is there twice: for leaves with a claim under a guarantee, which go first, and for the others.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Lane {
    /// It has a request that may be served or promised a start.
    Waiting,
    Awake,
    Eager,
    Open,
    /// It has a request that may have a further turn, and lacks something which anybody could take.
    Blocked,
    /// The same, but the request lacks room under a limit.
    Limited,
}

type Tree = FairTree<Subject, (Score, u64), 12>;

fn index(lane: Lane, is_owed: bool) -> usize {
    2 * lane as usize + usize::from(!is_owed)
}

#[derive(Default)]
pub(crate) struct Order {
    pub(crate) scoring: Scoring,
    tree: Tree,
    /// The nodes of all subjects but users.
    nodes: FxHashMap<Subject, NodeId>,
    users: FxHashMap<String, Vec<(AccountId, NodeId)>>,
    /// By node.
    details: Vec<Details>,
}

#[derive(Default)]
struct Details {
    /// A user's name.
    name: String,
    urgency: Urgency,
}

impl Order {
    pub(crate) fn new(scoring: Scoring) -> Self {
        Self { scoring, ..Self::default() }
    }

    pub(crate) fn subject(&self, node: NodeId) -> Option<Subject> {
        self.tree.subject(node)
    }

    pub(crate) fn node_of(&self, subject: Subject) -> Option<NodeId> {
        self.nodes.get(&subject).copied()
    }

    pub(crate) fn leaves_of_user(&self, user: &str) -> impl Iterator<Item = NodeId> {
        self.users.get(user).into_iter().flatten().map(|&(_, node)| node)
    }

    /// Those below a role, or all.
    pub(crate) fn leaves(&self, role: Option<RoleId>) -> impl Iterator<Item = NodeId> {
        let top = role.map_or(Some(Tree::ROOT), |role| self.node_of(Subject::Role(role)));
        top.into_iter().flat_map(|top| self.tree.leaves(top))
    }

    /// The node of a user's requests in an account, which is added if need be.
    pub(crate) fn user(&mut self, cluster: &Cluster, account: AccountId, user: &str) -> NodeId {
        if let Some(&(_, node)) = self.users.get(user).and_then(|nodes| nodes.iter().find(|it| it.0 == account)) {
            return node;
        }
        let parent = self.ensure(cluster, Subject::Account(account));
        let node = self.attach(cluster, parent, Subject::User(account), user);
        self.users.entry(user.to_owned()).or_default().push((account, node));
        node
    }

    /// The node of any subject but a user, which is added if need be.
    pub(crate) fn ensure(&mut self, cluster: &Cluster, subject: Subject) -> NodeId {
        if let Some(node) = self.node_of(subject) {
            return node;
        }
        let (parent, name) = match subject {
            Subject::Role(id) => {
                (cluster[id].parent.map(Subject::Role), cluster[id].name.rsplit('/').next().unwrap_or_default())
            }
            Subject::Own(id) => (Some(Subject::Role(id)), "."),
            Subject::Account(id) => (Some(Subject::Own(cluster[id].role)), cluster[id].framework.as_str()),
            Subject::User(id) | Subject::Open(id) => (Some(Subject::Account(id)), ""),
        };
        let parent = parent.map_or(Tree::ROOT, |parent| self.ensure(cluster, parent));
        let node = self.attach(cluster, parent, subject, name);
        self.nodes.insert(subject, node);
        node
    }

    fn attach(&mut self, cluster: &Cluster, parent: NodeId, subject: Subject, name: &str) -> NodeId {
        self.details.resize_with(self.tree.size() + 1, Details::default);
        // The new node's rank is put right once it is listed.
        let rank = |node: NodeId, subject| {
            self.scoring.rank(cluster, subject, &self.details[node].name, self.details[node].urgency)
        };
        let node = self.tree.attach(parent, subject, name, rank);
        name.clone_into(&mut self.details[node].name);
        node
    }

    /// Removes a leaf, and what is above only it. Returns the node that is left above them.
    pub(crate) fn remove(&mut self, leaf: NodeId) -> Option<NodeId> {
        let mut next = Some(leaf);
        while let Some(node) = next.filter(|&node| self.tree.is_leaf(node)) {
            match self.tree.subject(node)? {
                Subject::User(_) => {
                    let name = &self.details[node].name;
                    let nodes = self.users.get_mut(name)?;
                    nodes.retain(|it| it.1 != node);
                    nodes.is_empty().then(|| self.users.remove(name));
                }
                subject => _ = self.nodes.remove(&subject),
            }
            next = self.tree.parent(node);
            self.tree.detach(node);
        }
        next
    }

    pub(crate) fn list(&mut self, leaf: NodeId, lane: Lane, is_listed: bool, is_owed: bool) {
        [true, false]
            .into_iter()
            .for_each(|tier| self.tree.list(leaf, index(lane, tier), is_listed && tier == is_owed));
    }

    pub(crate) fn set_urgency(&mut self, leaf: NodeId, urgency: Urgency) {
        self.details[leaf].urgency = urgency;
    }

    /// Moves a node and those above it to where they belong now.
    pub(crate) fn rerank(&mut self, cluster: &Cluster, from: NodeId) {
        let mut next = Some(from);
        while let Some(node) = next {
            let first = self.first_by([Lane::Waiting, Lane::Open], |lane| self.tree.first_child(node, lane));
            first.into_iter().for_each(|(first, _)| self.details[node].urgency = self.details[first].urgency);
            let Details { name, urgency, .. } = &self.details[node];
            self.tree.rekey(node, |subject| self.scoring.rank(cluster, subject, name, *urgency));
            next = self.tree.parent(node);
        }
    }

    /// The first leaf in any of the lanes, and whether it is listed as having a claim.
    pub(crate) fn first(&self, lanes: impl IntoIterator<Item = Lane> + Clone) -> Option<(NodeId, bool)> {
        self.first_by(lanes, |lane| self.tree.first(Tree::ROOT, lane))
    }

    /// As [`first`](Self::first), below a role.
    pub(crate) fn first_within(&self, role: RoleId, lane: Lane) -> Option<(NodeId, bool)> {
        let top = self.node_of(Subject::Role(role))?;
        self.first_by([lane], |lane| self.tree.first(top, lane))
    }

    /// Whether one leaf comes strictly before another. Each is given with whether it has a claim.
    pub(crate) fn precedes(&self, (one, is_owed): (NodeId, bool), (other, other_is_owed): (NodeId, bool)) -> bool {
        if is_owed == other_is_owed { self.tree.precedes(one, other) } else { is_owed }
    }

    fn first_by(
        &self,
        lanes: impl IntoIterator<Item = Lane> + Clone,
        first_in: impl Fn(usize) -> Option<NodeId>,
    ) -> Option<(NodeId, bool)> {
        [true, false].into_iter().find_map(|is_owed| {
            let firsts = lanes.clone().into_iter().filter_map(|lane| first_in(index(lane, is_owed)));
            firsts
                .reduce(|one, other| if self.tree.precedes(other, one) { other } else { one })
                .map(|node| (node, is_owed))
        })
    }
}
