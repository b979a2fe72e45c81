use apportion_abi::{Amounts, PoolId, ResourceId, RoleId};

/// An amount of one reserved pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reservation {
    /// The pool.
    pub pool: PoolId,
    /// The pool's resource.
    pub resource: ResourceId,
    /// The role whose subtree alone may use it.
    pub role: RoleId,
    /// In thousandths.
    pub amount: i64,
}

/// Resources on one agent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lots {
    /// What anybody may use, and quota restricts.
    pub unreserved: Amounts,
    /// At most one entry for each pool, none of them empty.
    pub reserved: Vec<Reservation>,
}

impl Lots {
    /// Whether there is nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unreserved.is_zero() & self.reserved.is_empty()
    }

    /// The amount of `resource`, reserved or not.
    #[inline]
    pub fn amount_of(&self, resource: ResourceId) -> i64 {
        let reserved = self.reserved.iter().filter(|lot| lot.resource == resource);
        self.unreserved[resource] + reserved.map(|lot| lot.amount).sum::<i64>()
    }

    /// The amount of each resource, reserved or not.
    #[inline]
    pub fn amounts(&self) -> Amounts {
        let mut amounts = self.unreserved.clone();
        self.reserved.iter().for_each(|lot| amounts[lot.resource] += lot.amount);
        amounts
    }

    /// Whether there is at least as much of every pool as in `other`.
    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        let has =
            |lot: &Reservation| self.reserved.iter().any(|mine| mine.pool == lot.pool && mine.amount >= lot.amount);
        self.unreserved.covers(&other.unreserved) && other.reserved.iter().all(has)
    }

    /// Adds `other` with a `sign` of 1, or takes it away with -1.
    #[inline(always)]
    pub(crate) fn adjust(&mut self, other: &Self, sign: i64) {
        self.unreserved.merge(&other.unreserved, |mine, theirs| mine + sign * theirs);
        other.reserved.iter().for_each(|&lot| self.add_reserved(Reservation { amount: sign * lot.amount, ..lot }));
    }

    /// The amount may be negative. Entries stay in order of pool, so that equal lots compare equal.
    #[cold]
    pub(crate) fn add_reserved(&mut self, lot: Reservation) {
        match self.reserved.binary_search_by_key(&lot.pool, |mine| mine.pool) {
            Ok(index) => self.reserved[index].amount += lot.amount,
            Err(index) => self.reserved.insert(index, lot),
        }
        self.reserved.retain(|lot| lot.amount > 0);
    }
}
