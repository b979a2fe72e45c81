//! The nodes that exist, by name and by number.

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::collections::{NodeSet, Slab};
use crate::{Node, NodeId};

#[derive(Default)]
pub(super) struct Nodes {
    nodes: Slab<Node>,
    ids: FxHashMap<Arc<str>, NodeId>,
    all: NodeSet,
}

impl Nodes {
    /// Adds a node, or replaces the one of that name.
    pub(super) fn set(&mut self, node: Node) -> NodeId {
        if let Some(id) = self.find(&node.name) {
            self.nodes[id.0] = node;
            return id;
        }
        let name = node.name.clone();
        let id = NodeId(self.nodes.insert(node));
        self.ids.insert(name, id);
        self.all.set(id, true);
        id
    }

    pub(super) fn remove(&mut self, id: NodeId) {
        self.ids.remove(&self.nodes.remove(id.0).name);
        self.all.set(id, false);
    }

    pub(super) fn find(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub(super) fn get(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.0)
    }

    pub(super) fn all(&self) -> &NodeSet {
        &self.all
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().map(|(slot, node)| (NodeId(slot), node))
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}
