//! Divides nodes into domains, and counts pods in each.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::nodes::Nodes;
use crate::collections::{Bag, Interner, Slot};
use crate::node_choice::NodeChoice;
use crate::taints::Tolerations;
use crate::{Node, NodeId};

/// A way to divide nodes into domains. By default, each node is a domain of its own.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Topology {
    /// The label whose values are the domains.
    pub(super) key: Option<Arc<str>>,
    /// A node that lacks one of these labels is in no domain.
    pub(super) required_labels: Vec<Arc<str>>,
    /// A node that is not chosen is in no domain.
    pub(super) choice: Option<Arc<NodeChoice>>,
    /// A node with a taint that is not tolerated is in no domain.
    pub(super) tolerations: Option<Tolerations>,
}

impl Topology {
    pub(super) fn by(key: &Arc<str>) -> Self {
        Self { key: Some(key.clone()), ..Self::default() }
    }

    /// Returns a label for want of which a node is in no domain.
    pub(super) fn missing_label(&self, node: &Node) -> Option<&Arc<str>> {
        self.key.iter().chain(&self.required_labels).find(|label| !node.labels.contains_key(&***label))
    }

    fn domain_name<'a>(&self, node: &'a Node) -> Option<&'a str> {
        let is_included = self.missing_label(node).is_none()
            && self.choice.as_ref().is_none_or(|choice| choice.matches(node))
            && self.tolerations.as_ref().is_none_or(|it| node.taints.iter().all(|taint| it.cover(taint)));
        is_included.then(|| self.key.as_ref().map_or(&*node.name, |key| node.labels[&**key].as_str()))
    }
}

/// The domains of one [`Topology`].
#[derive(Default)]
pub(super) struct Domains {
    names: Interner<Arc<str>, ()>,
    by_node: Vec<Option<Slot>>,
}

impl Domains {
    pub(super) fn new(topology: &Topology, nodes: &Nodes) -> Self {
        let mut domains = Self::default();
        nodes.iter().for_each(|(id, node)| domains.update(topology, id, Some(node)));
        domains
    }

    /// Moves a node to the domain that it is in now. No pod on the node may be counted meanwhile.
    pub(super) fn update(&mut self, topology: &Topology, id: NodeId, node: Option<&Node>) {
        let name = node.and_then(|node| topology.domain_name(node));
        let domain = name.map(|name| self.names.acquire(&name.into(), |_| ()));
        let index = id.0 as usize;
        if index >= self.by_node.len() {
            self.by_node.resize(index + 1, None);
        }
        if let Some(before) = std::mem::replace(&mut self.by_node[index], domain) {
            self.names.release(before);
        }
    }

    pub(super) fn of(&self, node: NodeId) -> Option<Slot> {
        *self.by_node.get(node.0 as usize)?
    }

    pub(super) fn len(&self) -> usize {
        self.names.len()
    }
}

/// How many pods of some kind each domain holds.
#[derive(Default)]
pub(super) struct Tally {
    pods: Bag<Slot>,
    /// How many domains hold each number of pods above zero, so that the fewest is known without a search.
    histogram: BTreeMap<u32, u32>,
}

impl Tally {
    /// Changes the count of a domain, and returns whether it was empty before or is now.
    pub(super) fn add(&mut self, domain: Slot, by: i32) -> bool {
        let (before, after) = self.pods.add(domain, by);
        if let Some(domains) = self.histogram.get_mut(&before) {
            *domains -= 1;
            if *domains == 0 {
                self.histogram.remove(&before);
            }
        }
        if after > 0 {
            *self.histogram.entry(after).or_default() += 1;
        }
        before == 0 || after == 0
    }

    pub(super) fn get(&self, domain: Slot) -> u32 {
        self.pods.count(&domain)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    /// Returns the count of the emptiest domain.
    pub(super) fn fewest(&self, domains: &Domains) -> u32 {
        let fewest = self.histogram.keys().next().filter(|_| self.pods.len() == domains.len());
        fewest.copied().unwrap_or(0)
    }
}
