//! Taking what a task or an offer needs out of a bundle.

use apportion_abi::{PoolId, ResourceId, RoleId, UNIT};
use apportion_types::{Quantity, Ranges, Resource, Resources, Value};
use smallvec::SmallVec;

use super::devices::{pick_share, pick_whole};
use super::{Bundle, Catalog, Form, Lot, Roles};

/// Where an amount that names no reservation comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DrawOrder {
    /// The role's reservations, the deepest role's first, and then unreserved resources.
    #[default]
    ReservedFirst,
    /// Unreserved resources, as in Mesos, and reservations only for what those lack.
    UnreservedFirst,
}

/// The terms on which a role draws. Each method takes all that it is asked for, or nothing.
pub(crate) struct Draw<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) roles: &'a Roles,
    pub(crate) role: RoleId,
    pub(crate) order: DrawOrder,
    /// The GPUs that may be taken, or 0 for any.
    pub(crate) devices: u64,
}

impl Draw<'_> {
    /// Takes exact amounts of pools. The error is the first pool that falls short.
    #[inline]
    pub(crate) fn lots(&self, source: &mut Bundle, lots: &[(PoolId, i64)]) -> Result<Bundle, PoolId> {
        // Most offers are all that an agent has free, which needs no arithmetic.
        let is_plain = |lot: &Lot| self.catalog.resource(lot.resource).form != Form::Devices && self.may_use(lot.pool);
        if source.amounts().eq(lots.iter().copied()) && source.iter().all(is_plain) {
            return Ok(std::mem::take(source));
        }
        all_or_nothing(source, |source, taken| {
            lots.iter().try_for_each(|&(pool, amount)| {
                let lot = source.lot(pool).filter(|_| amount > 0 && self.may_use(pool)).ok_or(pool)?;
                let is_whole = lot.items.is_none() || amount % UNIT == 0;
                (is_whole && self.take(source, pool, amount, taken) == amount).then_some(()).ok_or(pool)
            })
        })
    }

    /// Takes a task's size. The error is the first resource that falls short.
    #[inline]
    pub(crate) fn size(&self, source: &mut Bundle, size: &[(ResourceId, i64)]) -> Result<Bundle, ResourceId> {
        all_or_nothing(source, |source, taken| {
            size.iter().try_for_each(|&(resource, amount)| {
                let pools = self.pools(source, resource);
                self.take_amount(source, &pools, amount, taken).then_some(()).ok_or(resource)
            })
        })
    }

    /// Takes resources as a user wrote them. The error says what falls short.
    pub(crate) fn resources(&self, source: &mut Bundle, wanted: &Resources) -> Result<Bundle, String> {
        // Claims on a reservation go first, so that a flexible claim cannot take what they need.
        let (claims, flexible) = wanted.iter().partition::<Vec<_>, _>(|entry| entry.reserved_for.is_some());
        all_or_nothing(source, |source, taken| {
            claims.into_iter().chain(flexible).try_for_each(|entry| {
                let before = source.clone();
                self.take_entry(source, entry, taken).ok_or_else(|| self.shortfall(&before, entry))
            })
        })
    }

    fn take_entry(&self, source: &mut Bundle, entry: &Resource, taken: &mut Bundle) -> Option<()> {
        let resource = self.catalog.find_resource(&entry.name).filter(|&id| self.catalog.suits(id, &entry.value))?;
        let mut pools = self.pools(source, resource);
        if let Some(role) = &entry.reserved_for {
            let claimed = self.catalog.find_pool(resource, Some(self.roles.find(role)?))?;
            pools.retain(|pool| *pool == claimed);
        }
        match &entry.value {
            Value::Scalar(amount) => self.take_amount(source, &pools, amount.thousandths(), taken),
            value => take_items(source, &pools, &self.catalog.items_of(value)?, taken),
        }
        .then_some(())
    }

    fn shortfall(&self, source: &Bundle, entry: &Resource) -> String {
        let available = |reserved: bool| {
            let lots = source.iter().filter(|lot| {
                *self.catalog.resource(lot.resource).name == *entry.name
                    && self.may_use(lot.pool)
                    && self.catalog.is_reserved(lot.pool) == reserved
            });
            let resources = self.catalog.resources_of(&lots.cloned().collect(), self.roles);
            if resources.is_empty() { Quantity::ZERO.to_string() } else { resources.to_string() }
        };
        let claim = entry.reserved_for.as_ref().map(|role| format!("({role})")).unwrap_or_default();
        let (name, asked, reserved, unreserved) = (&entry.name, &entry.value, available(true), available(false));
        format!("asked for {name}{claim}:{asked}; reserved available {reserved}, unreserved available {unreserved}")
    }

    #[inline]
    fn may_use(&self, pool: PoolId) -> bool {
        self.roles.may_use(self.role, self.catalog.pools[pool].reserved_for)
    }

    /// The pools of `resource` in `source` that the role may use, in the order to draw on them.
    #[inline]
    fn pools(&self, source: &Bundle, resource: ResourceId) -> SmallVec<[PoolId; 4]> {
        let usable = source.iter().filter(|lot| lot.resource == resource && self.may_use(lot.pool));
        let mut pools: SmallVec<[_; 4]> = usable.map(|lot| lot.pool).collect();
        pools.sort_unstable_by_key(|&pool| match (self.catalog.pools[pool].reserved_for, self.order) {
            (Some(role), _) => -i64::from(self.roles[role].depth),
            (None, DrawOrder::ReservedFirst) => i64::MAX,
            (None, DrawOrder::UnreservedFirst) => i64::MIN,
        });
        pools
    }

    #[inline]
    fn take_amount(&self, source: &mut Bundle, pools: &[PoolId], mut amount: i64, taken: &mut Bundle) -> bool {
        pools.iter().any(|&pool| {
            amount -= self.take(source, pool, amount, taken);
            amount <= 0
        })
    }

    /// Moves as much as it can of `amount` from one pool, and returns how much that was.
    #[inline]
    fn take(&self, source: &mut Bundle, pool: PoolId, amount: i64, taken: &mut Bundle) -> i64 {
        let Some(lot) = source.lot(pool) else { return 0 };
        let items = lot.items.as_deref().map(|items| match self.catalog.resource(lot.resource).form {
            Form::Devices if amount < UNIT => pick_share(items, amount, self.devices),
            Form::Devices => pick_whole(items, amount / UNIT, self.devices),
            _ => items.lowest(amount.unsigned_abs().div_ceil(UNIT as u64)),
        });
        let moved = match &items {
            Some(items) => items.len() as i64 * self.catalog.item_size(lot.resource),
            None => amount.min(lot.amount),
        };
        if moved > 0 {
            taken.add(source.split_off(pool, moved, items));
        }
        moved
    }
}

fn take_items(source: &mut Bundle, pools: &[PoolId], wanted: &Ranges, taken: &mut Bundle) -> bool {
    let mut found = 0;
    for &pool in pools {
        let here = source.lot(pool).and_then(|lot| lot.items.as_deref()).map(|items| items.intersection(wanted));
        if let Some(here) = here.filter(|here| !here.is_empty()) {
            found += here.len();
            taken.add(source.split_off(pool, here.len() as i64 * UNIT, Some(here)));
        }
    }
    found == wanted.len()
}

#[inline]
fn all_or_nothing<E>(
    source: &mut Bundle,
    take: impl FnOnce(&mut Bundle, &mut Bundle) -> Result<(), E>,
) -> Result<Bundle, E> {
    let mut taken = Bundle::default();
    match take(source, &mut taken) {
        Ok(()) => Ok(taken),
        Err(error) => {
            source.merge(taken);
            Err(error)
        }
    }
}
