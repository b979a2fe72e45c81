//! An order that goes level by level, as down the role tree.

use std::cmp::Ordering;
use std::collections::VecDeque;

use smallvec::SmallVec;

/// A place in a [`FairTree`].
pub type NodeId = usize;

/// A tree of subjects `S` in which siblings are sorted by a key `K`, and then by name.
///
/// A leaf can be listed in several *lanes*, such as one for each kind of demand, and a walk along a lane meets only
/// those leaves. All of an earlier subtree comes before any of a later one.
pub struct FairTree<S, K, const LANES: usize> {
    nodes: Vec<Node<S, LANES>>,
    keys: Keys<K>,
    vacant: Vec<NodeId>,
}

struct Node<S, const LANES: usize> {
    /// `None` for the root, and for a node that is not in use.
    subject: Option<S>,
    parent: NodeId,
    /// Whether it has siblings.
    competes: bool,
    /// Whether it is in each of its parent's lanes.
    listed: [bool; LANES],
    /// A deque, because whoever is served mostly goes from the front to near the back.
    lanes: [VecDeque<NodeId>; LANES],
    children: Vec<NodeId>,
}

/// Kept apart from the nodes, so that a search touches little memory.
struct Keys<K> {
    /// Each with the first bytes of the name, within which most ties end.
    keys: Vec<(K, u64)>,
    names: Vec<String>,
}

impl<K: Copy + Ord> Keys<K> {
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

impl<S: Copy, K: Copy + Ord + Default, const LANES: usize> Default for FairTree<S, K, LANES> {
    fn default() -> Self {
        let mut tree =
            Self { nodes: Vec::new(), keys: Keys { keys: Vec::new(), names: Vec::new() }, vacant: Vec::new() };
        tree.grow();
        tree
    }
}

impl<S: Copy, K: Copy + Ord + Default, const LANES: usize> FairTree<S, K, LANES> {
    /// The node above all others.
    pub const ROOT: NodeId = 0;

    fn grow(&mut self) -> NodeId {
        let (listed, lanes) = ([false; LANES], std::array::from_fn(|_| VecDeque::new()));
        self.nodes.push(Node {
            subject: None,
            parent: Self::ROOT,
            competes: false,
            listed,
            lanes,
            children: Vec::new(),
        });
        self.keys.keys.push(Default::default());
        self.keys.names.push(String::new());
        self.nodes.len() - 1
    }

    /// Adds a node. If it has siblings, it gets its key from `key`, and so does one that was an only child.
    pub fn attach(&mut self, parent: NodeId, subject: S, name: &str, mut key: impl FnMut(NodeId, S) -> K) -> NodeId {
        let node = self.vacant.pop().unwrap_or_else(|| self.grow());
        (self.nodes[node].subject, self.nodes[node].parent) = (Some(subject), parent);
        let prefix = std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0));
        self.keys.keys[node] = (K::default(), u64::from_be_bytes(prefix));
        name.clone_into(&mut self.keys.names[node]);
        self.nodes[parent].children.push(node);
        if let &[first, _, ..] = self.nodes[parent].children.as_slice() {
            for sibling in [first, node] {
                if !std::mem::replace(&mut self.nodes[sibling].competes, true) {
                    self.rekey(sibling, |subject| key(sibling, subject));
                }
            }
        }
        node
    }

    /// Removes a node, which must have no children by the time that the tree is next used.
    pub fn detach(&mut self, node: NodeId) {
        (0..LANES).for_each(|lane| self.list(node, lane, false));
        let Node { parent, .. } = self.nodes[node];
        (self.nodes[node].subject, self.nodes[node].competes) = (None, false);
        self.nodes[parent].children.retain(|&child| child != node);
        if let &[only] = self.nodes[parent].children.as_slice() {
            self.nodes[only].competes = false;
        }
        self.vacant.push(node);
    }

    /// How many nodes there have been at most.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// What a node stands for, unless it is the root or is not in use.
    #[inline]
    pub fn subject(&self, node: NodeId) -> Option<S> {
        self.nodes[node].subject
    }

    /// `None` for a node at the top level.
    #[inline]
    pub fn parent(&self, node: NodeId) -> Option<NodeId> {
        Some(self.nodes[node].parent).filter(|&parent| parent != Self::ROOT)
    }

    /// The leaves at or below `node`, in no order.
    pub fn leaves(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let mut pending = SmallVec::<[NodeId; 8]>::from_slice(&[node]);
        let all = std::iter::from_fn(move || {
            pending.pop().inspect(|&it| pending.extend_from_slice(&self.nodes[it].children))
        });
        all.filter(|&it| self.is_leaf(it) && it != Self::ROOT)
    }

    /// Whether it has no children.
    #[inline]
    pub fn is_leaf(&self, node: NodeId) -> bool {
        self.nodes[node].children.is_empty()
    }

    /// Moves a node to where its present key puts it. An only child needs none, so `key` is not called for it.
    #[inline]
    pub fn rekey(&mut self, node: NodeId, key: impl FnOnce(S) -> K) {
        let Node { subject: Some(subject), parent, competes: true, listed, .. } = self.nodes[node] else { return };
        let key = key(subject);
        if key == self.keys.keys[node].0 {
            return;
        }
        let lanes = &mut self.nodes[parent].lanes;
        (0..LANES).filter(|&lane| listed[lane]).for_each(|lane| self.keys.remove(&mut lanes[lane], node));
        self.keys.keys[node].0 = key;
        (0..LANES).filter(|&lane| listed[lane]).for_each(|lane| self.keys.insert(&mut lanes[lane], node));
    }

    /// As [`rekey`](Self::rekey) for every node, which is quicker once many have changed.
    pub fn rekey_all(&mut self, key: impl Fn(S) -> K) {
        for (node, (slot, _)) in self.nodes.iter().zip(&mut self.keys.keys) {
            node.subject.filter(|_| node.competes).into_iter().for_each(|subject| *slot = key(subject));
        }
        for lane in self.nodes.iter_mut().filter(|node| node.children.len() > 1).flat_map(|node| &mut node.lanes) {
            lane.make_contiguous().sort_unstable_by(|&a, &b| self.keys.compare(a, b));
        }
    }

    /// Puts a leaf in a lane, or takes it out.
    #[inline]
    pub fn list(&mut self, mut node: NodeId, lane: usize, mut listed: bool) {
        while node != Self::ROOT && std::mem::replace(&mut self.nodes[node].listed[lane], listed) != listed {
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

    /// The first child of `node` that has a leaf in the lane.
    #[inline]
    pub fn first_child(&self, node: NodeId, lane: usize) -> Option<NodeId> {
        self.nodes[node].lanes[lane].front().copied()
    }

    /// The lane's first leaf below `node`.
    #[inline(always)]
    pub fn first(&self, node: NodeId, lane: usize) -> Option<NodeId> {
        self.first_child(node, lane).map(|child| self.descend(child, lane))
    }

    #[inline(always)]
    fn descend(&self, mut node: NodeId, lane: usize) -> NodeId {
        while let Some(child) = self.first_child(node, lane) {
            node = child;
        }
        node
    }

    /// The leaves in a lane, in order.
    #[inline]
    pub fn walk(&self, lane: usize) -> impl Iterator<Item = NodeId> {
        Walk { tree: self, lane, last: None, positions: SmallVec::new() }
    }

    /// Whether `a` comes strictly before `b`, and neither is above the other.
    pub fn precedes(&self, a: NodeId, b: NodeId) -> bool {
        let lineage = |node| {
            std::iter::successors(Some(node), |&it| self.parent(it))
                .collect::<SmallVec<[NodeId; 8]>>()
                .into_iter()
                .rev()
        };
        lineage(a).zip(lineage(b)).find(|(a, b)| a != b).is_some_and(|(a, b)| self.keys.compare(a, b).is_lt())
    }
}

struct Walk<'a, S, K, const LANES: usize> {
    tree: &'a FairTree<S, K, LANES>,
    lane: usize,
    last: Option<NodeId>,
    /// Where the last leaf and its ancestors stand in their lanes, for those that are not at the
    /// front, deepest last. Most walks end at their first leaf, and never need it.
    positions: SmallVec<[(NodeId, usize); 4]>,
}

impl<S: Copy, K: Copy + Ord + Default, const LANES: usize> Walk<'_, S, K, LANES> {
    /// The node that follows all of `node`'s subtree.
    fn after(&mut self, mut node: NodeId) -> Option<NodeId> {
        while node != FairTree::<S, K, LANES>::ROOT {
            let is_noted = self.positions.last().is_some_and(|entry| entry.0 == node);
            let position = if is_noted { self.positions.pop()?.1 } else { 0 };
            let parent = self.tree.nodes[node].parent;
            if let Some(&sibling) = self.tree.nodes[parent].lanes[self.lane].get(position + 1) {
                self.positions.push((sibling, position + 1));
                return Some(sibling);
            }
            node = parent;
        }
        None
    }
}

impl<S: Copy, K: Copy + Ord + Default, const LANES: usize> Iterator for Walk<'_, S, K, LANES> {
    type Item = NodeId;

    #[inline(always)]
    fn next(&mut self) -> Option<NodeId> {
        let from = match self.last {
            Some(last) => self.after(last)?,
            None => self.tree.first_child(FairTree::<S, K, LANES>::ROOT, self.lane)?,
        };
        self.last = Some(self.tree.descend(from, self.lane));
        self.last
    }
}
