use apportion_abi::{PoolId, ResourceId, RoleId};
use smallvec::SmallVec;

const UNRESERVED: u32 = u32::MAX;

/// An amount of one pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lot {
    /// The pool.
    pub pool: PoolId,
    /// The pool's resource.
    pub resource: ResourceId,
    /// The pool's reservation, copied here because nearly every use of a lot asks for it.
    owner: u32,
    /// In thousandths.
    pub amount: i64,
}

impl Lot {
    #[inline]
    pub(crate) fn new(id: PoolId, pool: &super::Pool, amount: i64) -> Self {
        Self { pool: id, resource: pool.resource, owner: pool.reserved_for.map_or(UNRESERVED, |role| role.0), amount }
    }

    /// The role whose subtree alone may use it, if it is reserved.
    #[inline]
    pub fn reserved_for(&self) -> Option<RoleId> {
        (self.owner != UNRESERVED).then_some(RoleId(self.owner))
    }

    /// Another amount of the same pool.
    #[inline]
    #[must_use]
    pub fn with_amount(self, amount: i64) -> Self {
        Self { amount, ..self }
    }
}

/// Resources on one agent, with at most one [`Lot`] for each pool.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lots(pub(crate) SmallVec<[Lot; 4]>);

impl Lots {
    /// The amount of `resource`, reserved or not.
    #[inline]
    pub fn amount_of(&self, resource: ResourceId) -> i64 {
        self.iter().map(|lot| if lot.resource == resource { lot.amount } else { 0 }).sum()
    }

    /// The unreserved amount of `resource`, which is what quota restricts.
    #[inline]
    pub fn unreserved(&self, resource: ResourceId) -> i64 {
        self.iter().find(|lot| lot.resource == resource && lot.owner == UNRESERVED).map_or(0, |lot| lot.amount)
    }

    /// The amount in `pool`.
    #[inline]
    pub fn amount_in(&self, pool: PoolId) -> i64 {
        self.iter().find(|lot| lot.pool == pool).map_or(0, |lot| lot.amount)
    }

    /// Whether there is at least as much of every pool as in `other`.
    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|lot| self.amount_in(lot.pool) >= lot.amount)
    }

    /// Adds a lot, whose amount may be negative. Lots stay in order of pool, as the host keeps them.
    #[inline]
    pub(crate) fn add(&mut self, lot: Lot) {
        let index = self.iter().take_while(|mine| mine.pool < lot.pool).count();
        let is_last = index == self.len();
        match self.0.get_mut(index).filter(|mine| mine.pool == lot.pool) {
            Some(mine) if mine.amount + lot.amount > 0 => mine.amount += lot.amount,
            Some(_) => drop(self.0.remove(index)),
            None if lot.amount <= 0 => {}
            None if is_last => self.0.push(lot),
            None => self.0.insert(index, lot),
        }
    }
}

impl std::ops::Deref for Lots {
    type Target = [Lot];

    #[inline]
    fn deref(&self) -> &[Lot] {
        &self.0
    }
}

impl FromIterator<Lot> for Lots {
    fn from_iter<T: IntoIterator<Item = Lot>>(lots: T) -> Self {
        let mut all = Self::default();
        lots.into_iter().for_each(|lot| all.add(lot));
        all
    }
}
