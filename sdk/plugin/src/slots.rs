use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use apportion_abi::Id;

/// A map from ids, kept as an array.
#[derive(Debug, Clone)]
pub struct Slots<I, T> {
    slots: Vec<Option<T>>,
    id: PhantomData<I>,
}

impl<I, T> Default for Slots<I, T> {
    fn default() -> Self {
        Self { slots: Vec::new(), id: PhantomData }
    }
}

impl<I: Id, T> Slots<I, T> {
    /// The value of `id`, if it has one.
    #[inline]
    pub fn get(&self, id: I) -> Option<&T> {
        self.slots.get(id.index())?.as_ref()
    }

    /// The value of `id`, if it has one.
    #[inline]
    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        self.slots.get_mut(id.index())?.as_mut()
    }

    /// The place for the value of `id`.
    #[inline]
    pub fn slot(&mut self, id: I) -> &mut Option<T> {
        if id.index() >= self.slots.len() {
            self.slots.resize_with(id.index() + 1, || None);
        }
        &mut self.slots[id.index()]
    }

    /// Takes out the value of `id`, if it has one.
    #[inline]
    pub fn remove(&mut self, id: I) -> Option<T> {
        self.slots.get_mut(id.index())?.take()
    }

    /// The entries, in order of id.
    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        (0..).zip(&self.slots).filter_map(|(id, slot)| Some((I::from(id), slot.as_ref()?)))
    }
}

impl<I: Id, T> Index<I> for Slots<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        self.get(id).expect("nothing has this id")
    }
}

impl<I: Id, T> IndexMut<I> for Slots<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        self.get_mut(id).expect("nothing has this id")
    }
}
