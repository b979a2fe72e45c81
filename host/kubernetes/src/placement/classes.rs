//! Classes of waiting pods. A class is a set of filters, and allows the nodes that pass them all.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::census::Census;
use super::filter::{Cluster, Filter};
use super::verdicts::Verdicts;
use crate::NodeId;
use crate::collections::{Interner, NodeSet, Slot};
use crate::objection::Ground;

/// Names the waiting pods that are allowed on the same nodes for the same reasons, room aside. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(pub u64);

struct Class {
    id: ClassId,
    allowed: NodeSet,
}

#[derive(Default)]
pub(super) struct Classes {
    pub(super) verdicts: Verdicts,
    classes: Interner<Box<[Slot]>, Class>,
    slots: FxHashMap<ClassId, Slot>,
    next_id: u64,
    /// The classes whose nodes have changed since `take_changed`.
    changed: BTreeSet<ClassId>,
}

impl Classes {
    /// Holds the class that has these filters, until [`Self::release`].
    pub(super) fn acquire(&mut self, filters: Vec<Filter>, census: &mut Census, cluster: &Cluster) -> ClassId {
        let filters = crate::canonical(filters);
        let filters: Box<[Slot]> = filters.iter().map(|it| self.verdicts.acquire(it, census, cluster)).collect();
        let slot = self.classes.acquire(&filters, |slot| {
            let id = ClassId(self.next_id);
            self.next_id += 1;
            self.slots.insert(id, slot);
            self.verdicts.subscribe(slot, &filters, cluster);
            Class { id, allowed: self.verdicts.passing(&filters, cluster) }
        });
        filters.iter().for_each(|filter| self.verdicts.release(*filter, census));
        self.classes[slot].id
    }

    pub(super) fn release(&mut self, id: ClassId, census: &mut Census) {
        let slot = self.slots[&id];
        if let Some((filters, _)) = self.classes.release(slot) {
            self.verdicts.unsubscribe(slot, &filters, census);
            self.slots.remove(&id);
            self.changed.remove(&id);
        }
    }

    /// Takes a node out of every class at once, so that the change is seen even if another node gets its number.
    pub(super) fn forget_node(&mut self, node: NodeId) {
        for (_, _, class) in self.classes.iter_mut() {
            if class.allowed.set(node, false) {
                self.changed.insert(class.id);
            }
        }
    }

    /// Brings the nodes of every class up to date, and returns the classes for which they have changed.
    pub(super) fn take_changed(&mut self, cluster: &Cluster) -> Vec<ClassId> {
        for slot in self.verdicts.refresh(cluster) {
            let allowed = self.verdicts.passing(self.classes.key(slot), cluster);
            let class = &mut self.classes[slot];
            if allowed != class.allowed {
                class.allowed = allowed;
                self.changed.insert(class.id);
            }
        }
        std::mem::take(&mut self.changed).into_iter().collect()
    }

    pub(super) fn allowed(&self, id: ClassId) -> impl Iterator<Item = NodeId> {
        self.slots.get(&id).into_iter().flat_map(|slot| self.classes[*slot].allowed.iter())
    }

    /// Says why a node is not allowed to a class as things are now, if it is not.
    pub(super) fn ground(&self, id: ClassId, node: NodeId, cluster: &Cluster) -> Option<Ground> {
        self.classes.key(self.slots[&id]).iter().find_map(|filter| self.verdicts.ground(*filter, node, cluster))
    }
}
