use std::ops::{Index, IndexMut};

/// Where a value is in a [`Slab`].
pub(crate) type Slot = u32;

/// Keeps values under small numbers, which it uses again once they are free.
pub(crate) struct Slab<T> {
    values: Vec<Option<T>>,
    free: Vec<Slot>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { values: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slab<T> {
    /// Returns the slot that the next value will get.
    pub(crate) fn next_slot(&self) -> Slot {
        self.free.last().copied().unwrap_or(self.values.len() as Slot)
    }

    pub(crate) fn insert(&mut self, value: T) -> Slot {
        let slot = self.next_slot();
        match self.free.pop() {
            Some(_) => self.values[slot as usize] = Some(value),
            None => self.values.push(Some(value)),
        }
        slot
    }

    pub(crate) fn remove(&mut self, slot: Slot) -> T {
        self.free.push(slot);
        self.values[slot as usize].take().expect("the slot is in use")
    }

    pub(crate) fn get(&self, slot: Slot) -> Option<&T> {
        self.values.get(slot as usize)?.as_ref()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Slot, &T)> {
        (0..).zip(&self.values).filter_map(|(slot, value)| Some((slot, value.as_ref()?)))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Slot, &mut T)> {
        (0..).zip(&mut self.values).filter_map(|(slot, value)| Some((slot, value.as_mut()?)))
    }
}

impl<T> Index<Slot> for Slab<T> {
    type Output = T;

    fn index(&self, slot: Slot) -> &T {
        self.get(slot).expect("the slot is in use")
    }
}

impl<T> IndexMut<Slot> for Slab<T> {
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        self.values[slot as usize].as_mut().expect("the slot is in use")
    }
}
