use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Counts items. Those with a count of zero take no memory.
pub(crate) struct Bag<T>(FxHashMap<T, u32>);

impl<T> Default for Bag<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Eq + Hash> Bag<T> {
    /// Changes an item's count, and returns the counts before and after.
    pub(crate) fn add(&mut self, item: T, by: i32) -> (u32, u32) {
        let before = self.count(&item);
        let after = before.checked_add_signed(by).expect("only what was added is taken out");
        match after {
            0 => self.0.remove(&item),
            _ => self.0.insert(item, after),
        };
        (before, after)
    }

    pub(crate) fn count(&self, item: &T) -> u32 {
        self.0.get(item).copied().unwrap_or(0)
    }

    /// Returns the number of distinct items.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&T, u32)> {
        self.0.iter().map(|(item, count)| (item, *count))
    }
}
