//! The waiting pods, and which of them may be in the wrong class.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ClassId;
use super::roster::Roster;
use crate::affinity::AntiAffinity;
use crate::collections::{Interner, Slot};
use crate::facts::Facts;
use crate::{Pod, Refusal, Uid};

pub(super) type Standing = Result<ClassId, Refusal>;

struct Waiter {
    standing: Standing,
    /// The standing as of the pod's own arrival or the last `take_reclassified`.
    known: Standing,
}

#[derive(Default)]
pub(super) struct Waiting {
    roster: Roster<Waiter>,
    /// The anti-affinity terms of all pods. Those of waiting pods repel nobody yet, but with them here a placement
    /// need not move pods to another class.
    terms: Interner<AntiAffinity, ()>,
    /// The pods whose standing must be worked out again.
    stale: BTreeSet<Slot>,
    /// The pods whose standing was worked out again since the last `take_reclassified`.
    revised: BTreeSet<Slot>,
}

impl Waiting {
    pub(super) fn insert(&mut self, pod: Arc<Pod>, standing: Standing) {
        self.roster.insert(pod, Waiter { known: standing.clone(), standing });
    }

    pub(super) fn remove(&mut self, slot: Slot) -> (Arc<Pod>, Standing) {
        self.stale.remove(&slot);
        self.revised.remove(&slot);
        let entry = self.roster.remove(slot);
        (entry.pod, entry.state.standing)
    }

    /// Replaces a pod with a version that looks like it.
    pub(super) fn replace(&mut self, slot: Slot, pod: Arc<Pod>) {
        self.roster[slot].pod = pod;
    }

    pub(super) fn find(&self, uid: &Uid) -> Option<Slot> {
        self.roster.find(uid)
    }

    pub(super) fn pod(&self, slot: Slot) -> &Arc<Pod> {
        &self.roster[slot].pod
    }

    pub(super) fn standing(&self, slot: Slot) -> &Standing {
        &self.roster[slot].state.standing
    }

    /// Takes note of the anti-affinity of a pod, waiting or placed, until [`Self::release_terms`].
    pub(super) fn acquire_terms(&mut self, pod: &Pod, facts: &Facts) {
        for term in &pod.needs.anti_affinity {
            self.terms.acquire(term, |slot| {
                self.roster.add_selector(slot, &term.pods);
                self.stale.extend(self.roster.selected_by(slot, facts));
            });
        }
    }

    pub(super) fn release_terms(&mut self, pod: &Pod, facts: &Facts) {
        for term in &pod.needs.anti_affinity {
            let slot = self.terms.find(term).expect("the pod holds its terms");
            if self.terms.release(slot).is_some() {
                self.stale.extend(self.roster.selected_by(slot, facts));
                self.roster.remove_selector(slot);
            }
        }
    }

    /// Returns the anti-affinity terms that match a pod.
    pub(super) fn terms_against(&self, pod: &Pod, facts: &Facts) -> impl Iterator<Item = &AntiAffinity> {
        self.roster.selecting(pod, facts).into_iter().map(|slot| self.terms.key(slot))
    }

    /// Has a pod's standing worked out again, if the pod is waiting.
    pub(super) fn doubt(&mut self, uid: &Uid) {
        self.stale.extend(self.roster.find(uid));
    }

    pub(super) fn doubt_namespace(&mut self, namespace: &str) {
        self.stale.extend(self.roster.in_namespace(namespace));
    }

    pub(super) fn pop_stale(&mut self) -> Option<Slot> {
        self.stale.pop_first()
    }

    /// Sets a pod's standing, and returns the one that it had.
    pub(super) fn revise(&mut self, slot: Slot, standing: Standing) -> Standing {
        self.revised.insert(slot);
        std::mem::replace(&mut self.roster[slot].state.standing, standing)
    }

    pub(super) fn take_reclassified(&mut self) -> Vec<Uid> {
        let mut reclassified = Vec::new();
        for slot in std::mem::take(&mut self.revised) {
            let entry = &mut self.roster[slot];
            if entry.state.known != entry.state.standing {
                entry.state.known = entry.state.standing.clone();
                reclassified.push(entry.pod.uid.clone());
            }
        }
        reclassified
    }
}
