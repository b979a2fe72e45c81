use std::hash::Hash;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::{Slab, Slot};

/// Keeps one value for each distinct key, for as long as somebody holds it.
pub(crate) struct Interner<K, V> {
    slots: FxHashMap<K, Slot>,
    entries: Slab<Entry<K, V>>,
}

struct Entry<K, V> {
    key: K,
    value: V,
    holders: u32,
}

impl<K, V> Default for Interner<K, V> {
    fn default() -> Self {
        Self { slots: FxHashMap::default(), entries: Slab::default() }
    }
}

impl<K: Clone + Eq + Hash, V> Interner<K, V> {
    /// Holds the value of a key, after making it if nobody held it. Each call must be matched by a `release`.
    pub(crate) fn acquire(&mut self, key: &K, make: impl FnOnce(Slot) -> V) -> Slot {
        let slot = self.find(key).unwrap_or_else(|| {
            let value = make(self.entries.next_slot());
            let slot = self.entries.insert(Entry { key: key.clone(), value, holders: 0 });
            self.slots.insert(key.clone(), slot);
            slot
        });
        self.hold(slot);
        slot
    }

    /// Holds a value once more.
    pub(crate) fn hold(&mut self, slot: Slot) {
        self.entries[slot].holders += 1;
    }

    /// Lets go of a value, and returns it with its key if nobody else holds it.
    pub(crate) fn release(&mut self, slot: Slot) -> Option<(K, V)> {
        self.entries[slot].holders -= 1;
        if self.entries[slot].holders > 0 {
            return None;
        }
        let Entry { key, value, .. } = self.entries.remove(slot);
        self.slots.remove(&key);
        Some((key, value))
    }

    pub(crate) fn find(&self, key: &K) -> Option<Slot> {
        self.slots.get(key).copied()
    }

    pub(crate) fn key(&self, slot: Slot) -> &K {
        &self.entries[slot].key
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn slots(&self) -> Vec<Slot> {
        self.entries.iter().map(|(slot, _)| slot).collect()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Slot, &K, &mut V)> {
        self.entries.iter_mut().map(|(slot, entry)| (slot, &entry.key, &mut entry.value))
    }
}

impl<K, V> Index<Slot> for Interner<K, V> {
    type Output = V;

    fn index(&self, slot: Slot) -> &V {
        &self.entries[slot].value
    }
}

impl<K, V> IndexMut<Slot> for Interner<K, V> {
    fn index_mut(&mut self, slot: Slot) -> &mut V {
        &mut self.entries[slot].value
    }
}
