use std::collections::BTreeSet;

use apportion_plugin::{ResourceId, Slots};

/// Things that each wait for some amount of one resource.
///
/// Something that lacks several resources is filed under just one, and moved when that one turns up. So
/// what is far from fitting is never looked at, however much of it there is.
pub(crate) struct Watch<T>(Slots<ResourceId, BTreeSet<(i64, T)>>);

/// The resource and the amount that something waits for.
pub(crate) type Threshold = (ResourceId, i64);

impl<T> Default for Watch<T> {
    fn default() -> Self {
        Self(Slots::default())
    }
}

impl<T: Copy + Ord> Watch<T> {
    pub(crate) fn insert(&mut self, (resource, amount): Threshold, item: T) {
        self.0.slot(resource).get_or_insert_default().insert((amount, item));
    }

    pub(crate) fn remove(&mut self, (resource, amount): Threshold, item: T) {
        self.0[resource].remove(&(amount, item));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(|(_, waiting)| waiting.is_empty())
    }

    /// Those whose amount is now there.
    pub(crate) fn reached(&self, available: impl Fn(ResourceId) -> i64) -> Vec<T> {
        let mut reached = Vec::new();
        for (resource, waiting) in self.0.iter() {
            let available = available(resource);
            reached.extend(waiting.iter().take_while(|entry| entry.0 <= available).map(|entry| entry.1));
        }
        reached
    }
}
