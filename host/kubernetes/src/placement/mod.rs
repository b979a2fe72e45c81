//! Where each waiting pod may go, kept up to date as the cluster changes.
//!
//! The rules for a pod come down to a list of *filters*, and pods with the same list are a *class*. Filters are shared
//! between classes, and each keeps the set of nodes that pass it. A filter that depends on other pods follows a
//! *crowd*, which is the placed pods with some trait, and tallies it by domain. So placing a pod changes the tallies of
//! its own crowds, and nothing else.
//!
//! Tallies are changed at once, and objections are read from them. The sets of nodes wait for `take_changes`.

mod census;
mod claims;
mod classes;
mod filter;
mod nodes;
mod packing;
mod roster;
mod storage;
mod topology;
mod verdicts;
mod waiting;

use std::sync::Arc;

use census::Census;
pub use classes::ClassId;
use classes::Classes;
use filter::{Cluster, Filter};
use storage::User;
use waiting::{Standing, Waiting};

use crate::collections::Slot;
use crate::objection::Ground;
use crate::{Fact, FactKey, Node, NodeId, Objection, Pod, Refusal, Size, Uid};

/// What has changed for waiting pods since the last [`Placement::take_changes`].
#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    /// The waiting pods whose class or refusal has changed, other than by their own [`Placement::wait`].
    pub reclassified: Vec<Uid>,
    /// The classes whose allowed nodes have changed since the last call, or since they were made if that was later.
    pub classes: Vec<ClassId>,
}

/// All that the rules depend on. It may be told of things in any order, and of a pod before its node.
///
/// Call [`Self::take_changes`] after a batch of changes, before reading [`Self::class_of`] or [`Self::allowed`].
#[derive(Default)]
pub struct Placement {
    cluster: Cluster,
    census: Census,
    waiting: Waiting,
    classes: Classes,
}

impl Placement {
    /// Adds a node, or replaces the one of that name.
    pub fn set_node(&mut self, node: Node) -> NodeId {
        if self.find_node(&node.name).is_some_and(|id| self.node(id).looks_like(&node)) {
            return self.cluster.nodes.set(node);
        }
        let pods = self.census.on_node(&node.name);
        self.uncount(&pods);
        let id = self.cluster.nodes.set(node);
        self.classes.verdicts.update_node(id, &self.cluster);
        self.count(&pods);
        id
    }

    /// Removes a node. Its pods stay placed under its name, but are in no domain.
    pub fn remove_node(&mut self, name: &str) {
        let Some(id) = self.find_node(name) else { return };
        self.uncount(&self.census.on_node(name));
        self.cluster.nodes.remove(id);
        self.classes.verdicts.update_node(id, &self.cluster);
        self.classes.forget_node(id);
    }

    /// # Panics
    /// If the node has been removed.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.cluster.nodes[id]
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.cluster.nodes.find(name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.cluster.nodes.iter()
    }

    /// Adds a fact, or replaces the one with that key.
    pub fn set_fact(&mut self, fact: Fact) {
        self.change_fact(&fact.key(), Some(fact));
    }

    pub fn remove_fact(&mut self, key: &FactKey) {
        self.change_fact(key, None);
    }

    /// Counts a pod on a node, whether it is bound there or only assumed to be. It replaces a placed pod of that UID.
    pub fn place(&mut self, pod: Arc<Pod>, node: &Arc<str>) {
        let old = self.census.find(&pod.uid);
        if let Some(slot) =
            old.filter(|old| self.census.node_of(*old) == node && self.census.pod(*old).looks_like(&pod))
        {
            return self.census.replace(slot, pod);
        }
        // The new version's terms come first, so that those which it shares with the old one are kept.
        self.waiting.acquire_terms(&pod, &self.cluster.facts);
        if let Some(old) = old {
            self.remove_placed(old);
        }
        self.cluster.storage.add_pod(&pod, Some(node), &self.cluster.facts);
        let slot = self.census.insert(pod, node);
        self.count(&[slot]);
        self.settle();
    }

    /// Stops counting a pod, if it is placed.
    pub fn unplace(&mut self, uid: &Uid) {
        if let Some(slot) = self.census.find(uid) {
            self.remove_placed(slot);
            self.settle();
        }
    }

    /// Returns the sum of the pods that are placed on a node, which may be more than it has.
    pub fn used(&self, node: &str) -> &Size {
        self.census.used(node)
    }

    /// Seeks nodes for a pod. It replaces a waiting pod of that UID. A pod may be both waiting and placed.
    pub fn wait(&mut self, pod: Arc<Pod>) {
        let old = self.waiting.find(&pod.uid);
        if let Some(slot) = old.filter(|old| self.waiting.pod(*old).looks_like(&pod)) {
            return self.waiting.replace(slot, pod);
        }
        // The old version lets go of its terms and its class last, so that those which still apply are kept.
        self.waiting.acquire_terms(&pod, &self.cluster.facts);
        let old_standing = old.map(|old| self.remove_waiting(old));
        self.cluster.storage.add_pod(&pod, None, &self.cluster.facts);
        let standing = self.classify(&pod);
        self.waiting.insert(pod, standing);
        if let Some(standing) = old_standing {
            self.release(standing);
        }
    }

    /// Stops seeking nodes for a pod, if it is waiting.
    pub fn stop_waiting(&mut self, uid: &Uid) {
        if let Some(slot) = self.waiting.find(uid) {
            let standing = self.remove_waiting(slot);
            self.release(standing);
        }
    }

    /// Returns the class of a waiting pod, or why no node would help it.
    ///
    /// # Panics
    /// If the pod is not waiting.
    pub fn class_of(&self, uid: &Uid) -> Result<ClassId, Refusal> {
        self.waiting.standing(self.waiting.find(uid).expect("the pod is waiting")).clone()
    }

    /// Returns the nodes that every rule but room allows to a class, in ascending order. A class that has lost its last
    /// pod has none.
    pub fn allowed(&self, class: ClassId) -> impl Iterator<Item = NodeId> {
        self.classes.allowed(class)
    }

    /// Brings every class up to date, and says what has changed.
    pub fn take_changes(&mut self) -> Changes {
        self.settle();
        Changes { reclassified: self.waiting.take_reclassified(), classes: self.classes.take_changed(&self.cluster) }
    }

    /// Says why a pod that is waiting and not placed must not be bound to a node, if it must not. The answer is right
    /// at any time, without [`Self::take_changes`]. Room is looked at last.
    ///
    /// # Panics
    /// If the pod is not waiting.
    pub fn objection(&self, uid: &Uid, node: NodeId) -> Option<Objection> {
        let slot = self.waiting.find(uid).expect("the pod is waiting");
        let ground = match (self.waiting.standing(slot), self.cluster.nodes.get(node)) {
            (Err(_), _) => Some(Ground::Refused),
            (_, None) => Some(Ground::NodeGone),
            (Ok(class), Some(found)) => self.classes.ground(*class, node, &self.cluster).or_else(|| {
                let resource = self.waiting.pod(slot).size.shortage(&found.allocatable, self.used(&found.name))?;
                Some(Ground::Room { resource: resource.to_owned() })
            }),
        };
        ground.map(Objection)
    }

    fn change_fact(&mut self, key: &FactKey, fact: Option<Fact>) {
        if self.cluster.facts.get(key) == fact.as_ref() {
            return;
        }
        let mut relabelled = Vec::new();
        if let FactKey::Namespace(name) = key {
            relabelled = self.census.in_namespace(name);
            self.waiting.doubt_namespace(name);
        }
        self.uncount(&relabelled);
        self.cluster.facts.set(key, fact);
        self.count(&relabelled);
        self.cluster.storage.update(key, &self.cluster.facts);
        if let FactKey::CsiNode(name) = key
            && let Some(node) = self.find_node(name)
        {
            self.classes.verdicts.update_node(node, &self.cluster);
        }
        self.settle();
    }

    fn remove_placed(&mut self, slot: Slot) {
        self.uncount(&[slot]);
        let pod = self.census.remove(slot);
        self.waiting.release_terms(&pod, &self.cluster.facts);
        self.cluster.storage.remove(&User::Placed(pod.uid.clone()), &self.cluster.facts);
    }

    /// Removes a waiting pod, and returns its standing for the caller to release.
    fn remove_waiting(&mut self, slot: Slot) -> Standing {
        let (pod, standing) = self.waiting.remove(slot);
        self.waiting.release_terms(&pod, &self.cluster.facts);
        self.cluster.storage.remove(&User::Waiting(pod.uid.clone()), &self.cluster.facts);
        standing
    }

    /// Counts placed pods in the domains of their nodes.
    fn count(&mut self, pods: &[Slot]) {
        pods.iter().for_each(|pod| self.count_on(*pod, self.find_node(self.census.node_of(*pod))));
    }

    fn uncount(&mut self, pods: &[Slot]) {
        pods.iter().for_each(|pod| self.count_on(*pod, None));
    }

    fn count_on(&mut self, pod: Slot, node: Option<NodeId>) {
        let verdicts = &mut self.classes.verdicts;
        self.census.count_on(pod, node, &self.cluster.facts, |filter, node, by| verdicts.count(filter, node, by));
    }

    /// Gives each waiting pod the class that it should have. That can be put off when pods start or stop waiting, which
    /// changes no other pod's verdict on any node.
    fn settle(&mut self) {
        for squeeze in std::mem::take(&mut self.cluster.storage.squeezes) {
            self.classes.verdicts.update_volumes(&squeeze, &self.cluster);
        }
        self.cluster.storage.doubted.drain(..).for_each(|uid| self.waiting.doubt(&uid));
        while let Some(slot) = self.waiting.pop_stale() {
            let standing = self.classify(&self.waiting.pod(slot).clone());
            let old = self.waiting.revise(slot, standing);
            self.release(old);
        }
    }

    /// Finds a waiting pod's class, and holds it until [`Self::release`].
    fn classify(&mut self, pod: &Pod) -> Standing {
        let facts = &self.cluster.facts;
        let mut filters = claims::filters(pod, &self.cluster)?;
        filters.extend(Filter::of_pod(pod, facts));
        filters.extend(self.waiting.terms_against(pod, facts).map(Filter::repelled_by));
        Ok(self.classes.acquire(filters, &mut self.census, &self.cluster))
    }

    fn release(&mut self, standing: Standing) {
        if let Ok(class) = standing {
            self.classes.release(class, &mut self.census);
        }
    }
}
