use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

use crate::{Id, ResourceId};

/// An amount of every resource, in thousandths. One that was never set is zero.
#[derive(Debug, Clone, Default)]
pub struct Amounts(SmallVec<[i64; 6]>);

impl Amounts {
    /// The amounts that are not zero.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        (0..).map(ResourceId).zip(self.0.iter().copied()).filter(|&(_, amount)| amount != 0)
    }

    /// Whether every amount is zero.
    #[inline]
    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|&amount| amount == 0)
    }

    /// Whether there is at least as much of everything as in `other`.
    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(resource, amount)| self[resource] >= amount)
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        self.0.resize(len, 0);
    }
}

impl PartialEq for Amounts {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Index<ResourceId> for Amounts {
    type Output = i64;

    #[inline]
    fn index(&self, resource: ResourceId) -> &i64 {
        self.0.get(resource.index()).unwrap_or(&0)
    }
}

impl IndexMut<ResourceId> for Amounts {
    #[inline]
    fn index_mut(&mut self, resource: ResourceId) -> &mut i64 {
        if resource.index() >= self.0.len() {
            self.grow(resource.index() + 1);
        }
        &mut self.0[resource.index()]
    }
}

/// Adds each amount to what is there.
impl Extend<(ResourceId, i64)> for Amounts {
    #[inline]
    fn extend<T: IntoIterator<Item = (ResourceId, i64)>>(&mut self, amounts: T) {
        for (resource, amount) in amounts {
            let sum = &mut self[resource];
            *sum = sum.saturating_add(amount);
        }
    }
}

impl FromIterator<(ResourceId, i64)> for Amounts {
    #[inline]
    fn from_iter<T: IntoIterator<Item = (ResourceId, i64)>>(amounts: T) -> Self {
        let mut sums = Self::default();
        sums.extend(amounts);
        sums
    }
}
