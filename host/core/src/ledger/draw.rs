//! Taking what a task or an offer needs out of a bundle.

use apportion_abi::{PoolId, ResourceId, RoleId, UNIT};
use apportion_types::{PORTS, Quantity, Ranges, Resource, Resources, Value};
use smallvec::SmallVec;

use super::catalog::name_of;
use super::devices::{pick_share, pick_whole};
use super::{Bundle, Catalog, Form, Lot, Roles};
use crate::Cluster;

/// How many resources an error lists.
const MAX_SHORTFALLS: usize = 8;

/// Where an amount that names no reservation comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DrawOrder {
    /// The role's reservations, the deepest role's first, and then unreserved resources.
    #[default]
    ReservedFirst,
    /// Unreserved resources, and reservations only for what those lack.
    UnreservedFirst,
    /// Unreserved resources alone, as in Mesos. An amount that names a reservation has to name it exactly.
    Exact,
}

/// Which items to take, where only their number is asked for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pick {
    /// The GPUs that may be taken, or 0 for any.
    pub(crate) devices: u64,
    /// Ports are taken from this one on, and then from the lowest.
    pub(crate) next_port: u64,
}

/// The terms on which a role draws. Each method takes all that it is asked for, or nothing.
pub(crate) struct Draw<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) roles: &'a Roles,
    pub(crate) role: RoleId,
    pub(crate) order: DrawOrder,
    pub(crate) pick: Pick,
    /// Pools that need any other capability are left alone.
    pub(crate) capabilities: u32,
}

impl Cluster {
    /// How a task of `role` usually draws.
    #[inline]
    pub(crate) fn draw_for(&self, role: RoleId) -> Draw<'_> {
        Draw::new(&self.catalog, &self.roles, role)
    }
}

impl<'a> Draw<'a> {
    #[inline]
    pub(crate) fn new(catalog: &'a Catalog, roles: &'a Roles, role: RoleId) -> Self {
        Self { catalog, roles, role, order: DrawOrder::ReservedFirst, pick: Pick::default(), capabilities: u32::MAX }
    }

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
                self.catalog.take_amount(source, &pools, amount, self.pick, taken).then_some(()).ok_or(resource)
            })
        })
    }

    /// Takes as much as it can of `amount`, and no more than `unreserved` of it from the unreserved pool.
    pub(crate) fn up_to(&self, source: &mut Bundle, resource: ResourceId, mut amount: i64, unreserved: i64) -> Bundle {
        let mut taken = Bundle::default();
        for pool in self.pools(source, resource) {
            let mut allowed = if self.catalog.is_reserved(pool) { amount } else { amount.min(unreserved) };
            if allowed < amount && self.catalog.resource(resource).form != Form::Scalar {
                allowed -= allowed % UNIT;
            }
            if allowed > 0 {
                amount -= self.take(source, pool, allowed, &mut taken);
            }
        }
        taken
    }

    /// The amount of `resource` in `source` that a task could draw on.
    pub(crate) fn usable(&self, source: &Bundle, resource: ResourceId) -> i64 {
        self.pools(source, resource).into_iter().filter_map(|pool| source.lot(pool)).map(|lot| lot.amount).sum()
    }

    /// Takes resources as a user wrote them, shared volumes aside. The error says all that falls short.
    pub(crate) fn resources(&self, source: &mut Bundle, wanted: &Resources) -> Result<Bundle, String> {
        let mut entries: Vec<_> = wanted.iter().filter(|entry| !entry.terms.is_shared()).collect();
        // The most exact claims go first, so that a flexible one cannot take what they need.
        entries.sort_by_key(|entry| Claim::of(entry));
        all_or_nothing(source, |source, taken| {
            let short = entries.into_iter().filter_map(|entry| {
                let before = source.clone();
                self.take_entry(source, entry, taken).is_none().then(|| self.shortfall(&before, entry))
            });
            let short: Vec<_> = short.collect();
            if short.is_empty() { Ok(()) } else { Err(short[..short.len().min(MAX_SHORTFALLS)].join(". It ")) }
        })
    }

    fn take_entry(&self, source: &mut Bundle, entry: &Resource, taken: &mut Bundle) -> Option<()> {
        let resource = self.catalog.find_resource(&name_of(entry))?;
        let exact = self.catalog.find_pool(entry).filter(|&pool| self.may_use(pool));
        let mut pools = self.pools(source, resource);
        match if self.order == DrawOrder::Exact { Claim::Exact } else { Claim::of(entry) } {
            Claim::Exact => pools = exact.into_iter().collect(),
            Claim::OnRole => {
                pools.retain(|pool| self.catalog.pools[*pool].terms.reserved_for() == entry.reserved_for());
                pools.sort_by_key(|&pool| Some(pool) != exact);
            }
            Claim::Flexible => {}
        }
        self.catalog.take_value(source, &pools, &entry.value, self.pick, taken).then_some(())
    }

    fn shortfall(&self, source: &Bundle, entry: &Resource) -> String {
        let available = |reserved: bool| {
            let resources = self.catalog.resources_of(&source.filtered(|lot| {
                *self.catalog.resource(lot.resource).name == *name_of(entry)
                    && self.may_use(lot.pool)
                    && self.catalog.is_reserved(lot.pool) == reserved
                    && self.catalog.pools[lot.pool].terms.is_general() == entry.terms.is_general()
            }));
            if resources.is_empty() { Quantity::ZERO.to_string() } else { resources.to_string() }
        };
        format!("asked for {entry}; reserved available {}, unreserved available {}", available(true), available(false))
    }

    #[inline]
    fn may_use(&self, pool: PoolId) -> bool {
        let pool = &self.catalog.pools[pool];
        pool.needs & !self.capabilities == 0 && self.roles.may_use(self.role, pool.reserved_for)
    }

    /// The pools of `resource` in `source` that the role may use without naming them, in the order to
    /// draw on them.
    #[inline]
    fn pools(&self, source: &Bundle, resource: ResourceId) -> SmallVec<[PoolId; 4]> {
        let is_usable = |&pool: &PoolId| self.may_use(pool) && self.catalog.pools[pool].terms.is_general();
        let pools = source.iter().filter(|lot| lot.resource == resource).map(|lot| lot.pool);
        let mut pools: SmallVec<[_; 4]> = pools.filter(is_usable).collect();
        pools.sort_unstable_by_key(|&pool| match (self.catalog.pools[pool].reserved_for, self.order) {
            (Some(role), _) => (-i64::from(self.roles[role].depth), pool),
            (None, DrawOrder::ReservedFirst) => (i64::MAX, pool),
            (None, DrawOrder::UnreservedFirst | DrawOrder::Exact) => (i64::MIN, pool),
        });
        pools
    }

    #[inline]
    fn take(&self, source: &mut Bundle, pool: PoolId, amount: i64, taken: &mut Bundle) -> i64 {
        self.catalog.take(source, pool, amount, self.pick, taken)
    }
}

/// How much an entry says about where it is to come from.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Exact,
    /// Any reservation of one role, as in `cpus(web)`.
    OnRole,
    Flexible,
}

impl Claim {
    fn of(entry: &Resource) -> Self {
        match entry.terms.reservations.as_slice() {
            [] if entry.terms.is_general() => Self::Flexible,
            [only] if entry.terms.is_general() && !only.dynamic => Self::OnRole,
            _ => Self::Exact,
        }
    }
}

impl Catalog {
    /// Takes `wanted` on exactly its terms, whoever it is reserved for, or else nothing.
    pub(crate) fn take_exactly(&self, source: &mut Bundle, wanted: &Resources) -> Option<Bundle> {
        let taken = all_or_nothing(source, |source, taken| {
            wanted.iter().try_for_each(|entry| {
                let pool = self.find_pool(entry).ok_or(())?;
                let names_items = !matches!(entry.value, Value::Scalar(_));
                let is_exact = names_items == self.resource(self.pools[pool].resource).form.is_items();
                (is_exact && self.take_value(source, &[pool], &entry.value, Pick::default(), taken))
                    .then_some(())
                    .ok_or(())
            })
        });
        taken.ok()
    }

    fn take_value(&self, source: &mut Bundle, pools: &[PoolId], value: &Value, pick: Pick, taken: &mut Bundle) -> bool {
        match value {
            Value::Scalar(amount) => self.take_amount(source, pools, amount.thousandths(), pick, taken),
            _ if pools.first().is_none_or(|&pool| !self.suits(self.pools[pool].resource, value)) => false,
            _ => self.items_of(value).is_some_and(|items| take_items(source, pools, &items, taken)),
        }
    }

    #[inline]
    fn take_amount(
        &self,
        source: &mut Bundle,
        pools: &[PoolId],
        mut amount: i64,
        pick: Pick,
        taken: &mut Bundle,
    ) -> bool {
        pools.iter().any(|&pool| {
            amount -= self.take(source, pool, amount, pick, taken);
            amount <= 0
        })
    }

    /// Moves as much as it can of `amount` from one pool, and returns how much that was.
    #[inline]
    fn take(&self, source: &mut Bundle, pool: PoolId, amount: i64, pick: Pick, taken: &mut Bundle) -> i64 {
        let Some(lot) = source.lot(pool) else { return 0 };
        let items = lot.items.as_deref().map(|items| match self.resource(lot.resource).form {
            Form::Devices if amount < UNIT => pick_share(items, amount, pick.devices),
            Form::Devices => pick_whole(items, amount / UNIT, pick.devices),
            _ => {
                let from = if *self.resource(lot.resource).name == *PORTS { pick.next_port } else { 0 };
                pick_from(items, amount.unsigned_abs().div_ceil(UNIT as u64), from)
            }
        });
        let moved = match &items {
            Some(items) => items.len() as i64 * self.item_size(lot.resource),
            None if amount != lot.amount && self.pools[pool].terms.is_indivisible() => 0,
            None => amount.min(lot.amount),
        };
        if moved > 0 {
            taken.add(source.split_off(pool, moved, items));
        }
        moved
    }
}

/// `count` of `items`, starting at `from` and wrapping around.
fn pick_from(items: &Ranges, count: u64, from: u64) -> Ranges {
    let ahead = items.difference(&Ranges::span(0, from)).lowest(count);
    if ahead.len() == count { ahead } else { ahead.union(&items.difference(&ahead).lowest(count - ahead.len())) }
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
