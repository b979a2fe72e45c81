//! A bounded memory of things that have ended, which is shared fairly.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use apportion_types::Command;

/// A command of this size counts as one more entry, so that the bound on entries bounds memory too.
const BYTES_PER_ENTRY: usize = 256 << 10;

/// The owner who has the most here is the one to forget something, so nobody's flood washes out what others have.
#[derive(Debug)]
pub(crate) struct Recent<T> {
    shelves: BTreeMap<Arc<str>, Shelf<T>>,
    /// The last is the heaviest shelf, and of several such the one with the oldest entry.
    by_weight: BTreeSet<Rank>,
    len: usize,
    weight: usize,
    last_order: u64,
}

type Rank = (usize, Reverse<u64>, Arc<str>);

/// One owner's entries, oldest first. It is never empty.
#[derive(Debug)]
struct Shelf<T> {
    entries: VecDeque<Entry<T>>,
    weight: usize,
}

#[derive(Debug)]
struct Entry<T> {
    order: u64,
    weight: usize,
    item: T,
}

/// How many entries a thing counts as, if it is one of `sharers` that keep `command` in memory.
pub(crate) fn weight_of(command: &Command, sharers: u32) -> usize {
    1 + command.size() / BYTES_PER_ENTRY / sharers.max(1) as usize
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { shelves: BTreeMap::new(), by_weight: BTreeSet::new(), len: 0, weight: 0, last_order: 0 }
    }
}

impl<T> Recent<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Owner by owner, and oldest first for each.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.shelves.values().flat_map(|shelf| &shelf.entries).map(|entry| &entry.item)
    }

    pub(crate) fn push(&mut self, owner: &Arc<str>, weight: usize, item: T) {
        self.last_order += 1;
        let entry = Entry { order: self.last_order, weight, item };
        (self.len, self.weight) = (self.len + 1, self.weight + weight);
        self.edit(owner, |shelf| {
            shelf.weight += weight;
            shelf.entries.push_back(entry);
        });
    }

    /// Takes out the newest of an owner's entries that `is_it`.
    pub(crate) fn remove(&mut self, owner: &Arc<str>, is_it: impl Fn(&T) -> bool) -> Option<T> {
        let position = self.shelves.get(owner)?.entries.iter().rposition(|entry| is_it(&entry.item))?;
        self.take(owner, position)
    }

    /// Takes out an entry if there are more than `kept`. One that is too heavy by itself stays until the next comes.
    pub(crate) fn pop_surplus(&mut self, kept: usize) -> Option<T> {
        let (.., owner) = self.by_weight.last().filter(|_| self.weight > kept && self.len > kept.min(1))?.clone();
        self.take(&owner, 0)
    }

    fn take(&mut self, owner: &Arc<str>, position: usize) -> Option<T> {
        let entry = self.edit(owner, |shelf| shelf.entries.remove(position).inspect(|it| shelf.weight -= it.weight))?;
        (self.len, self.weight) = (self.len - 1, self.weight - entry.weight);
        Some(entry.item)
    }

    /// The one way to change a shelf, which keeps its rank right.
    fn edit<R>(&mut self, owner: &Arc<str>, change: impl FnOnce(&mut Shelf<T>) -> R) -> R {
        let rank = |shelf: &Shelf<T>| Some((shelf.weight, Reverse(shelf.entries.front()?.order), owner.clone()));
        let shelf = self.shelves.entry(owner.clone()).or_insert_with(|| Shelf { entries: VecDeque::new(), weight: 0 });
        if let Some(former) = rank(shelf) {
            self.by_weight.remove(&former);
        }
        let outcome = change(shelf);
        match rank(shelf) {
            Some(rank) => drop(self.by_weight.insert(rank)),
            None => drop(self.shelves.remove(owner)),
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heaviest_owner_forgets_first_and_then_the_oldest_entry_goes() {
        let mut recent = Recent::default();
        for (item, (owner, weight)) in [("z", 1), ("a", 1), ("b", 1), ("b", 1), ("c", 3)].into_iter().enumerate() {
            recent.push(&owner.into(), weight, item);
        }
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| recent.pop_surplus(0))), [4, 2, 0, 1, 3]);
    }
}
