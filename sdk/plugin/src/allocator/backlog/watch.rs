use std::collections::{BTreeMap, BTreeSet};

use apportion_abi::ResourceId;

/// Things that wait for the level of a resource to reach some amount.
pub(super) struct Watch<T> {
    by_amount: BTreeMap<ResourceId, BTreeSet<(i64, T)>>,
    amounts: BTreeMap<(ResourceId, T), i64>,
}

impl<T> Default for Watch<T> {
    fn default() -> Self {
        Self { by_amount: BTreeMap::new(), amounts: BTreeMap::new() }
    }
}

impl<T: Copy + Ord> Watch<T> {
    /// If the item waits for this resource already, the lower amount stands.
    pub(super) fn insert(&mut self, resource: ResourceId, amount: i64, item: T) {
        let (waiting, lowest) =
            (self.by_amount.entry(resource).or_default(), self.amounts.entry((resource, item)).or_insert(amount));
        waiting.remove(&(*lowest, item));
        *lowest = amount.min(*lowest);
        waiting.insert((*lowest, item));
    }

    /// Takes out those whose amount has been reached.
    pub(super) fn release(&mut self, level: impl Fn(ResourceId) -> i64) -> Vec<T> {
        let mut reached = Vec::new();
        for (&resource, waiting) in &mut self.by_amount {
            let level = level(resource);
            while let Some(&(_, item)) = waiting.first().filter(|first| first.0 <= level) {
                waiting.pop_first();
                self.amounts.remove(&(resource, item));
                reached.push(item);
            }
        }
        reached
    }
}
