use std::ops::{AddAssign, Index, IndexMut, SubAssign};

use crate::{Id, ResourceId};

/// The resources that most clusters have, and one more.
const HEAD: usize = 6;

/// An amount of every resource, in thousandths. One that was never set is zero.
///
/// The first few are a plain array, so that the usual operation is a few vector instructions with no
/// loop. Inside the sandbox every turn of a loop pays for a check of the deadline.
#[derive(Debug, Clone, Default)]
pub struct Amounts {
    head: [i64; HEAD],
    tail: Option<Box<[i64]>>,
}

impl Amounts {
    /// The amounts that are not zero.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        (0..self.len() as u32).map(|id| (ResourceId(id), self[ResourceId(id)])).filter(|&(_, amount)| amount != 0)
    }

    /// Whether every amount is zero.
    #[inline]
    pub fn is_zero(&self) -> bool {
        self.all(&Self::default(), |amount, _| amount == 0)
    }

    /// Whether there is at least as much of everything as in `other`.
    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        self.all(other, |mine, theirs| mine >= theirs)
    }

    /// Whether there is any resource of which both have some.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.all(other, |mine, theirs| (mine == 0) | (theirs == 0))
    }

    /// Sets each amount to what `combine` makes of it and of its counterpart in `other`.
    #[inline(always)]
    pub fn merge(&mut self, other: &Self, combine: impl Fn(i64, i64) -> i64) {
        self.head = std::array::from_fn(|index| combine(self.head[index], other.head[index]));
        if self.tail.is_some() | other.tail.is_some() {
            self.merge_tail(other, &combine);
        }
    }

    #[inline(always)]
    fn all(&self, other: &Self, holds: impl Fn(i64, i64) -> bool) -> bool {
        let in_head = (0..HEAD).fold(true, |all, index| all & holds(self.head[index], other.head[index]));
        in_head && (self.tail.is_none() & other.tail.is_none() || self.all_in_tail(other, &holds))
    }

    #[cold]
    fn merge_tail(&mut self, other: &Self, combine: &dyn Fn(i64, i64) -> i64) {
        self.tail_ids(other).rev().for_each(|id| self[id] = combine(self[id], other[id]));
    }

    #[cold]
    fn all_in_tail(&self, other: &Self, holds: &dyn Fn(i64, i64) -> bool) -> bool {
        self.tail_ids(other).all(|id| holds(self[id], other[id]))
    }

    fn tail_ids(&self, other: &Self) -> impl DoubleEndedIterator<Item = ResourceId> + use<> {
        (HEAD as u32..self.len().max(other.len()) as u32).map(ResourceId)
    }

    #[inline]
    fn len(&self) -> usize {
        HEAD + self.tail.as_ref().map_or(0, |tail| tail.len())
    }

    #[cold]
    fn tail_mut(&mut self, index: usize) -> &mut i64 {
        let mut tail = Vec::from(self.tail.take().unwrap_or_default());
        tail.resize(tail.len().max(index + 1), 0);
        &mut self.tail.insert(tail.into())[index]
    }
}

impl PartialEq for Amounts {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.all(other, |mine, theirs| mine == theirs)
    }
}

impl Eq for Amounts {}

impl AddAssign<&Self> for Amounts {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.merge(other, |mine, theirs| mine + theirs);
    }
}

impl SubAssign<&Self> for Amounts {
    #[inline]
    fn sub_assign(&mut self, other: &Self) {
        self.merge(other, |mine, theirs| mine - theirs);
    }
}

impl Index<ResourceId> for Amounts {
    type Output = i64;

    #[inline]
    fn index(&self, resource: ResourceId) -> &i64 {
        match resource.index().checked_sub(HEAD) {
            None => &self.head[resource.index()],
            Some(index) => self.tail.as_ref().and_then(|tail| tail.get(index)).unwrap_or(&0),
        }
    }
}

impl IndexMut<ResourceId> for Amounts {
    #[inline]
    fn index_mut(&mut self, resource: ResourceId) -> &mut i64 {
        match resource.index().checked_sub(HEAD) {
            None => &mut self.head[resource.index()],
            Some(index) => self.tail_mut(index),
        }
    }
}

/// Sums the amounts of each resource.
impl FromIterator<(ResourceId, i64)> for Amounts {
    #[inline]
    fn from_iter<T: IntoIterator<Item = (ResourceId, i64)>>(amounts: T) -> Self {
        let mut sums = Self::default();
        amounts.into_iter().for_each(|(resource, amount)| sums[resource] += amount);
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amounts<const N: usize>(entries: [(u32, i64); N]) -> Amounts {
        entries.into_iter().map(|(id, amount)| (ResourceId(id), amount)).collect()
    }

    #[test]
    fn resources_beyond_the_first_few_behave_like_the_others() {
        for id in [1, HEAD as u32 - 1, HEAD as u32, 40] {
            let (none, some) = (amounts([(0, 1)]), amounts([(0, 1), (id, 5)]));
            assert!(some.covers(&none) && !none.covers(&some) && some != none, "{id}");
            assert!(some.overlaps(&amounts([(id, 1)])) && !none.overlaps(&amounts([(id, 1)])), "{id}");

            let mut sum = none.clone();
            sum += &some;
            assert_eq!(sum.iter().collect::<Vec<_>>(), [(ResourceId(0), 2), (ResourceId(id), 5)]);
            sum -= &some;
            assert_eq!(sum, none);
            sum -= &none;
            assert!(sum.is_zero() && !amounts([(id, 5)]).is_zero(), "{id}");
        }
    }
}
