use apportion_abi::{Amounts, PoolId, ResourceId};

use super::Pool;

/// An amount of a pool that is reserved or named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lot {
    /// The pool.
    pub pool: PoolId,
    /// What the pool is. A copy, since the pool may go before the lot is restated.
    pub terms: Pool,
    /// In thousandths.
    pub amount: i64,
}

/// Resources on one agent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lots {
    /// What is neither reserved nor named.
    pub plain: Amounts,
    /// Reservations, volumes and disks, in order of pool. None is empty.
    pub special: Vec<Lot>,
}

impl Lots {
    /// Whether there is nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.plain.is_zero() & self.special.is_empty()
    }

    /// The amount of `resource`, on any terms.
    #[inline]
    pub fn amount_of(&self, resource: ResourceId) -> i64 {
        let special = self.special.iter().filter(|lot| lot.terms.resource == resource);
        self.plain[resource] + special.map(|lot| lot.amount).sum::<i64>()
    }

    /// The amount of each resource, on any terms.
    #[inline]
    pub fn amounts(&self) -> Amounts {
        self.amounts_with(|_| true)
    }

    /// The part that quota restricts: what is plain, and named pools that are not reserved.
    #[inline]
    pub fn unreserved(&self) -> Amounts {
        self.amounts_with(|terms| terms.reserved_for.is_none())
    }

    #[inline(always)]
    pub(crate) fn amounts_with(&self, counts: impl Fn(&Pool) -> bool) -> Amounts {
        let mut amounts = self.plain.clone();
        self.special.iter().filter(|lot| counts(&lot.terms)).for_each(|lot| amounts[lot.terms.resource] += lot.amount);
        amounts
    }

    /// Whether there is at least as much of every pool as in `other`.
    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        self.plain.covers(&other.plain) && (other.special.is_empty() || self.covers_special(other))
    }

    #[cold]
    fn covers_special(&self, other: &Self) -> bool {
        other.special.iter().all(|lot| {
            self.special
                .iter()
                .any(|mine| (mine.pool, mine.terms) == (lot.pool, lot.terms) && mine.amount >= lot.amount)
        })
    }

    /// Adds `other` with a `sign` of 1, or takes it away with -1.
    #[inline(always)]
    pub(crate) fn adjust(&mut self, other: &Self, sign: i64) {
        self.plain.merge(&other.plain, |mine, theirs| mine + sign * theirs);
        other.special.iter().for_each(|lot| self.add_special(lot.pool, &lot.terms, sign * lot.amount));
    }

    /// Adds the unreserved part to `sum`, `sign` times.
    #[inline(always)]
    pub(crate) fn count_unreserved(&self, sum: &mut Amounts, sign: i64) {
        sum.merge(&self.plain, |sum, amount| sum + sign * amount);
        if !self.special.is_empty() {
            self.count_unreserved_special(sum, sign);
        }
    }

    #[cold]
    fn count_unreserved_special(&self, sum: &mut Amounts, sign: i64) {
        let unreserved = self.special.iter().filter(|lot| lot.terms.reserved_for.is_none());
        unreserved.for_each(|lot| sum[lot.terms.resource] += sign * lot.amount);
    }

    /// The amount may be negative. Entries stay in order of pool, so that equal lots compare equal.
    #[cold]
    pub(crate) fn add_special(&mut self, pool: PoolId, terms: &Pool, amount: i64) {
        match self.special.binary_search_by_key(&pool, |mine| mine.pool) {
            Ok(index) => self.special[index].amount += amount,
            Err(index) => self.special.insert(index, Lot { pool, terms: *terms, amount }),
        }
        self.special.retain(|lot| lot.amount > 0);
    }
}
