use std::sync::Arc;

use apportion_abi::{PoolId, ResourceId};
use apportion_types::Ranges;
use smallvec::SmallVec;

/// Some of one pool on one agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Lot {
    pub(crate) pool: PoolId,
    pub(crate) resource: ResourceId,
    /// In thousandths, and more than zero.
    pub(crate) amount: i64,
    /// Which ones, unless the resource is a scalar. Ranges stand for themselves, and set items and
    /// GPUs are numbered, so that all three share one arithmetic.
    pub(crate) items: Option<Arc<Ranges>>,
}

/// Resources on one agent, with at most one lot for each pool, in order of pool.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Bundle(SmallVec<[Lot; 4]>);

impl Bundle {
    #[inline]
    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Lot> {
        self.0.iter()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn lot(&self, pool: PoolId) -> Option<&Lot> {
        self.iter().find(|lot| lot.pool == pool)
    }

    #[inline]
    pub(crate) fn amounts(&self) -> impl ExactSizeIterator<Item = (PoolId, i64)> {
        self.iter().map(|lot| (lot.pool, lot.amount))
    }

    /// The amount of `resource` in all pools together.
    #[inline]
    pub(crate) fn amount_of(&self, resource: ResourceId) -> i64 {
        self.iter().filter(|lot| lot.resource == resource).map(|lot| lot.amount).sum()
    }

    #[inline]
    pub(crate) fn add(&mut self, lot: Lot) {
        let index = self.iter().take_while(|mine| mine.pool < lot.pool).count();
        match self.0.get_mut(index) {
            Some(mine) if mine.pool == lot.pool => {
                mine.amount += lot.amount;
                if let Some((items, more)) = mine.items.as_mut().zip(lot.items) {
                    replace(items, items.union(&more));
                }
            }
            Some(_) => self.0.insert(index, lot),
            None => self.0.push(lot),
        }
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else {
            other.0.into_iter().for_each(|lot| self.add(lot));
        }
    }

    /// Takes out exactly `part`, the same items included, or else nothing.
    #[must_use]
    pub(crate) fn remove(&mut self, part: &Self) -> bool {
        let is_here = |lot: &Lot| {
            self.lot(lot.pool).is_some_and(|mine| {
                mine.amount >= lot.amount
                    && mine.items.as_ref().zip(lot.items.as_ref()).is_none_or(|(mine, items)| mine.contains(items))
            })
        };
        let has_all = part.iter().all(is_here);
        for lot in part.iter().filter(|_| has_all) {
            self.split_off(lot.pool, lot.amount, lot.items.as_deref().cloned());
        }
        has_all
    }

    pub(crate) fn filtered(&self, keep: impl Fn(&Lot) -> bool) -> Self {
        Self(self.iter().filter(|lot| keep(lot)).cloned().collect())
    }

    /// Splits off `amount` of `pool`, made up of `items`. Both must be here.
    #[inline]
    pub(super) fn split_off(&mut self, pool: PoolId, amount: i64, items: Option<Ranges>) -> Lot {
        let index = self.iter().position(|lot| lot.pool == pool).expect("the caller has seen the lot");
        let lot = &mut self.0[index];
        if lot.amount == amount {
            return self.0.remove(index);
        }
        lot.amount -= amount;
        if let Some((mine, taken)) = lot.items.as_mut().zip(items.as_ref()) {
            replace(mine, mine.difference(taken));
        }
        Lot { pool, resource: lot.resource, amount, items: items.map(Arc::new) }
    }
}

/// Keeps the allocation if nobody shares it.
fn replace(items: &mut Arc<Ranges>, new: Ranges) {
    match Arc::get_mut(items) {
        Some(items) => *items = new,
        None => *items = Arc::new(new),
    }
}

impl FromIterator<Lot> for Bundle {
    fn from_iter<T: IntoIterator<Item = Lot>>(lots: T) -> Self {
        let mut bundle = Self::default();
        lots.into_iter().for_each(|lot| bundle.add(lot));
        bundle
    }
}
