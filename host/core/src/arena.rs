use std::ops::{Index, IndexMut};

use apportion_abi::{Id, IdSet};

use crate::tracking::{ASPECT_COUNT, Aspects, FOR_POLICIES, INFO};

/// Storage that hands out small ids, and notes what changes. A new thing counts as changed in the aspects `NEW`.
///
/// An id is not used again until policies have been told of its removal, so a proposal that was made
/// before the removal can never land on a newcomer.
#[derive(Debug)]
pub(crate) struct Arena<I, T, const NEW: Aspects = INFO> {
    slots: Vec<Option<T>>,
    vacant: Vec<I>,
    retired: Vec<I>,
    /// One set for each aspect. Ids of removed things do no harm.
    changed: [IdSet<I>; ASPECT_COUNT],
    /// Whether something has changed that calls for a round.
    pub(crate) has_news: bool,
}

impl<I, T, const NEW: Aspects> Default for Arena<I, T, NEW> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            vacant: Vec::new(),
            retired: Vec::new(),
            changed: Default::default(),
            has_news: false,
        }
    }
}

impl<I: Id, T, const NEW: Aspects> Arena<I, T, NEW> {
    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> I {
        let id = self.vacant.pop().unwrap_or_else(|| {
            let id = u32::try_from(self.slots.len()).expect("memory runs out long before ids do");
            self.slots.push(None);
            id.into()
        });
        self.slots[id.index()] = Some(value);
        self.mark(id, NEW);
        id
    }

    /// Has a thing described or saved again. A change to a tracked field does this by itself.
    #[inline]
    pub(crate) fn mark(&mut self, id: I, aspects: Aspects) {
        self.has_news |= aspects & FOR_POLICIES != 0;
        for bit in (0..ASPECT_COUNT).filter(|bit| aspects >> bit & 1 == 1) {
            self.changed[bit].insert(id);
        }
    }

    /// The ids that have changed in one aspect.
    #[inline]
    pub(crate) fn changed(&self, aspect: Aspects) -> &IdSet<I> {
        &self.changed[aspect.trailing_zeros() as usize]
    }

    pub(crate) fn sort_changed(&mut self, aspect: Aspects) {
        self.changed[aspect.trailing_zeros() as usize].sort();
    }

    #[inline]
    pub(crate) fn forget_changes(&mut self, aspects: Aspects) {
        (0..ASPECT_COUNT).filter(|bit| aspects >> bit & 1 == 1).for_each(|bit| self.changed[bit].clear());
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: I) -> T {
        self.retired.push(id);
        self.has_news = true;
        self.slots[id.index()].take().expect("an id is removed once")
    }

    /// The ids removed since the last call, which may now be used again.
    pub(crate) fn recycle(&mut self) -> Vec<u32> {
        self.vacant.extend(self.retired.iter().rev());
        self.retired.drain(..).map(|id| id.index() as u32).collect()
    }

    #[inline]
    pub(crate) fn get(&self, id: I) -> Option<&T> {
        self.slots.get(id.index())?.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: I) -> Option<&mut T> {
        self.slots.get_mut(id.index())?.as_mut()
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len() - self.vacant.len() - self.retired.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        (0..).zip(&self.slots).filter_map(|(id, slot)| Some((I::from(id), slot.as_ref()?)))
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = I> {
        self.iter().map(|(id, _)| id)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }

    /// The entries of `ids` that still exist.
    #[inline]
    pub(crate) fn select<'a>(&'a self, ids: &'a [I]) -> impl Iterator<Item = (I, &'a T)> {
        ids.iter().filter_map(|&id| Some((id, self.get(id)?)))
    }
}

/// For ids that the core itself keeps. An id from outside goes through [`Arena::get`].
impl<I: Id, T, const NEW: Aspects> Index<I> for Arena<I, T, NEW> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        self.get(id).expect("the core keeps no dangling id")
    }
}

impl<I: Id, T, const NEW: Aspects> IndexMut<I> for Arena<I, T, NEW> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        self.get_mut(id).expect("the core keeps no dangling id")
    }
}

/// Ids in ascending order, so that effects never depend on the order of a hash table.
pub(crate) fn sorted<'a, I: Id + 'a>(ids: impl IntoIterator<Item = &'a I>) -> Vec<I> {
    let mut ids: Vec<I> = ids.into_iter().copied().collect();
    ids.sort_unstable();
    ids
}
