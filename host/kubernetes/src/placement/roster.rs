//! Matches pods with selectors, from either side, without trying every pair.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::affinity::{Clause, PodSelector};
use crate::collections::{MultiMap, Slab, Slot};
use crate::facts::Facts;
use crate::labels::Test;
use crate::{LabelSelector, Pod, Uid, canonical};

/// Something about a pod by which it can be looked up.
#[derive(Hash)]
enum Feature<'a> {
    Label(&'a str, &'a str),
    LabelKey(&'a str),
    Namespace(&'a str),
    Any,
}

/// The hash of a [`Feature`]. A collision is harmless, since whatever is looked up is then matched in full.
type Digest = u64;

impl Feature<'_> {
    fn digest(self) -> Digest {
        FxBuildHasher.hash_one(self)
    }
}

fn features(pod: &Pod) -> impl Iterator<Item = Digest> {
    let labels = pod.labels.iter().flat_map(|(key, value)| [Feature::Label(key, value), Feature::LabelKey(key)]);
    labels.chain([Feature::Namespace(&pod.namespace), Feature::Any]).map(Feature::digest)
}

/// Returns lists of features, such that a pod which matches the clause has a feature from each list.
fn anchors(clause: &Clause) -> Vec<Vec<Digest>> {
    let Some(requirements) = clause.labels.requirements() else { return vec![Vec::new()] };
    let labels = requirements.iter().filter_map(|requirement| match &requirement.test {
        Test::In(values) => Some(values.iter().map(|value| Feature::Label(&requirement.key, value).digest()).collect()),
        Test::Exists => Some(vec![Feature::LabelKey(&requirement.key).digest()]),
        _ => None,
    });
    let namespaces = (clause.more_namespaces == LabelSelector::NOTHING)
        .then(|| clause.namespaces.iter().map(|name| Feature::Namespace(name).digest()).collect());
    labels.chain(namespaces).collect()
}

pub(super) struct Entry<T> {
    /// May be replaced only by a version that has the same labels.
    pub(super) pod: Arc<Pod>,
    pub(super) state: T,
}

/// A set of pods with some state for each, and the selectors that are applied to them.
pub(super) struct Roster<T> {
    entries: Slab<Entry<T>>,
    slots: FxHashMap<Uid, Slot>,
    pods_by_feature: MultiMap<Digest, Slot>,
    /// Each selector, by its owner's number for it, with the features that it is filed under.
    selectors: FxHashMap<Slot, (Arc<PodSelector>, Vec<Digest>)>,
    selectors_by_feature: MultiMap<Digest, Slot>,
}

impl<T> Default for Roster<T> {
    fn default() -> Self {
        Self {
            entries: Slab::default(),
            slots: FxHashMap::default(),
            pods_by_feature: MultiMap::default(),
            selectors: FxHashMap::default(),
            selectors_by_feature: MultiMap::default(),
        }
    }
}

impl<T> Roster<T> {
    pub(super) fn insert(&mut self, pod: Arc<Pod>, state: T) -> Slot {
        let slot = self.entries.next_slot();
        features(&pod).for_each(|feature| self.pods_by_feature.insert(feature, slot));
        self.slots.insert(pod.uid.clone(), slot);
        self.entries.insert(Entry { pod, state })
    }

    pub(super) fn remove(&mut self, slot: Slot) -> Entry<T> {
        let entry = self.entries.remove(slot);
        features(&entry.pod).for_each(|feature| self.pods_by_feature.remove(&feature, &slot));
        self.slots.remove(&entry.pod.uid);
        entry
    }

    pub(super) fn find(&self, uid: &Uid) -> Option<Slot> {
        self.slots.get(uid).copied()
    }

    pub(super) fn in_namespace(&self, namespace: &str) -> Vec<Slot> {
        let candidates = self.pods_by_feature.get(&Feature::Namespace(namespace).digest()).copied();
        candidates.filter(|slot| *self[*slot].pod.namespace == *namespace).collect()
    }

    /// Files a selector under its rarest features, so that few pods are tried against it in vain.
    pub(super) fn add_selector(&mut self, id: Slot, selector: &Arc<PodSelector>) {
        let load = |feature| self.pods_by_feature.count(feature) + self.selectors_by_feature.count(feature);
        let anchors: Vec<_> = selector.clauses.iter().flat_map(anchors).chain([vec![Feature::Any.digest()]]).collect();
        let rarest = anchors.iter().min_by_key(|anchor| anchor.iter().map(load).sum::<usize>());
        let anchor = rarest.cloned().unwrap_or_default();
        anchor.iter().for_each(|feature| self.selectors_by_feature.insert(*feature, id));
        self.selectors.insert(id, (selector.clone(), anchor));
    }

    pub(super) fn remove_selector(&mut self, id: Slot) {
        let (_, anchor) = self.selectors.remove(&id).expect("the selector was added");
        anchor.iter().for_each(|feature| self.selectors_by_feature.remove(feature, &id));
    }

    /// Returns the pods that a selector matches.
    pub(super) fn selected_by(&self, id: Slot, facts: &Facts) -> Vec<Slot> {
        let (selector, anchor) = &self.selectors[&id];
        let candidates = anchor.iter().flat_map(|feature| self.pods_by_feature.get(feature)).copied();
        canonical(candidates.filter(|slot| selector.matches(&self[*slot].pod, facts)))
    }

    /// Returns the selectors that match a pod.
    pub(super) fn selecting(&self, pod: &Pod, facts: &Facts) -> Vec<Slot> {
        if self.selectors_by_feature.is_empty() {
            return Vec::new();
        }
        let candidates = features(pod).flat_map(|feature| self.selectors_by_feature.get(&feature)).copied();
        canonical(candidates.filter(|id| self.selectors[id].0.matches(pod, facts)))
    }
}

impl<T> Index<Slot> for Roster<T> {
    type Output = Entry<T>;

    fn index(&self, slot: Slot) -> &Entry<T> {
        &self.entries[slot]
    }
}

impl<T> IndexMut<Slot> for Roster<T> {
    fn index_mut(&mut self, slot: Slot) -> &mut Entry<T> {
        &mut self.entries[slot]
    }
}
