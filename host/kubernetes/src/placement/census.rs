//! The placed pods: what they use of each node, and how many there are of each kind that a rule asks about.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::roster::Roster;
use crate::affinity::{AntiAffinity, PodSelector};
use crate::collections::{Bag, Interner, Slot};
use crate::disks::Disk;
use crate::facts::Facts;
use crate::ports::HostPort;
use crate::{NodeId, Pod, Size, Uid};

/// What the members of a [`Crowd`] have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Trait {
    Port(HostPort),
    Disk(Disk),
    SelectedBy(Arc<PodSelector>),
    Repels(AntiAffinity),
}

/// Returns the traits that a pod has of itself, rather than by being selected.
fn own_traits(pod: &Pod) -> impl Iterator<Item = Trait> {
    let ports = pod.needs.ports.iter().flat_map(HostPort::uses).map(Trait::Port);
    let disks = pod.needs.disks.iter().cloned().map(Trait::Disk);
    ports.chain(disks).chain(pod.needs.anti_affinity.iter().cloned().map(Trait::Repels))
}

/// The placed pods that have some [`Trait`].
#[derive(Default)]
pub(super) struct Crowd {
    /// How many members each node has. Those on a node that does not exist are not counted.
    pub(super) members: Bag<NodeId>,
    /// The filters that must hear when `members` changes.
    pub(super) filters: BTreeSet<Slot>,
}

struct Placed {
    node: Arc<str>,
    /// Where the pod's crowds count it.
    counted_on: Option<NodeId>,
    /// The crowds of the pod's own traits, which it holds.
    own_crowds: Box<[Slot]>,
}

/// The pods placed under the name of a node, which need not exist.
#[derive(Default)]
struct Site {
    pods: BTreeSet<Slot>,
    used: Size,
}

#[derive(Default)]
pub(super) struct Census {
    roster: Roster<Placed>,
    sites: FxHashMap<Arc<str>, Site>,
    crowds: Interner<Trait, Crowd>,
}

impl Census {
    /// Adds a pod, which no crowd counts until [`Self::count_on`].
    pub(super) fn insert(&mut self, pod: Arc<Pod>, node: &Arc<str>) -> Slot {
        let own_crowds = own_traits(&pod).map(|it| self.crowds.acquire(&it, |_| Crowd::default())).collect();
        let site = self.sites.entry(node.clone()).or_default();
        site.used.add(&pod.size);
        let slot = self.roster.insert(pod, Placed { node: node.clone(), counted_on: None, own_crowds });
        site.pods.insert(slot);
        slot
    }

    /// Removes a pod that is no longer counted.
    pub(super) fn remove(&mut self, slot: Slot) -> Arc<Pod> {
        let entry = self.roster.remove(slot);
        entry.state.own_crowds.iter().for_each(|crowd| self.release(*crowd));
        let site = self.sites.get_mut(&entry.state.node).expect("a placed pod has a site");
        site.used.subtract(&entry.pod.size);
        site.pods.remove(&slot);
        if site.pods.is_empty() {
            self.sites.remove(&entry.state.node);
        }
        entry.pod
    }

    /// Replaces a pod with a version that looks like it.
    pub(super) fn replace(&mut self, slot: Slot, pod: Arc<Pod>) {
        let entry = &mut self.roster[slot];
        if entry.pod.size != pod.size {
            let site = self.sites.get_mut(&entry.state.node).expect("a placed pod has a site");
            site.used.subtract(&entry.pod.size);
            site.used.add(&pod.size);
        }
        entry.pod = pod;
    }

    /// Has a pod's crowds count it on a node, or on none, and tells `notify` of each change for each filter.
    ///
    /// Which selectors match the pod is worked out anew each time. So a pod must be counted on none while the labels
    /// of its namespace change.
    pub(super) fn count_on(
        &mut self,
        slot: Slot,
        node: Option<NodeId>,
        facts: &Facts,
        mut notify: impl FnMut(Slot, NodeId, i32),
    ) {
        let before = std::mem::replace(&mut self.roster[slot].state.counted_on, node);
        let changes = [before.map(|node| (node, -1)), node.map(|node| (node, 1))];
        let entry = &self.roster[slot];
        for crowd in self.roster.selecting(&entry.pod, facts).iter().chain(&entry.state.own_crowds) {
            let crowd = &mut self.crowds[*crowd];
            for (node, by) in changes.into_iter().flatten() {
                crowd.members.add(node, by);
                crowd.filters.iter().for_each(|filter| notify(*filter, node, by));
            }
        }
    }

    /// Has a filter follow the crowd of pods with some trait, until [`Self::unfollow`].
    pub(super) fn follow(&mut self, shared: &Trait, filter: Slot, facts: &Facts) -> (Slot, &Crowd) {
        let slot = self.crowds.acquire(shared, |slot| {
            let mut crowd = Crowd::default();
            if let Trait::SelectedBy(selector) = shared {
                self.roster.add_selector(slot, selector);
                let selected = self.roster.selected_by(slot, facts);
                for node in selected.into_iter().filter_map(|pod| self.roster[pod].state.counted_on) {
                    crowd.members.add(node, 1);
                }
            }
            crowd
        });
        self.crowds[slot].filters.insert(filter);
        (slot, &self.crowds[slot])
    }

    pub(super) fn unfollow(&mut self, crowd: Slot, filter: Slot) {
        self.crowds[crowd].filters.remove(&filter);
        self.release(crowd);
    }

    fn release(&mut self, crowd: Slot) {
        if let Some((Trait::SelectedBy(_), _)) = self.crowds.release(crowd) {
            self.roster.remove_selector(crowd);
        }
    }

    pub(super) fn find(&self, uid: &Uid) -> Option<Slot> {
        self.roster.find(uid)
    }

    pub(super) fn pod(&self, slot: Slot) -> &Pod {
        &self.roster[slot].pod
    }

    pub(super) fn node_of(&self, slot: Slot) -> &Arc<str> {
        &self.roster[slot].state.node
    }

    pub(super) fn on_node(&self, node: &str) -> Vec<Slot> {
        self.sites.get(node).map(|site| site.pods.iter().copied().collect()).unwrap_or_default()
    }

    pub(super) fn in_namespace(&self, namespace: &str) -> Vec<Slot> {
        self.roster.in_namespace(namespace)
    }

    pub(super) fn used(&self, node: &str) -> &Size {
        self.sites.get(node).map_or(Size::EMPTY, |site| &site.used)
    }
}
