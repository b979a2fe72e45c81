//! Taking agents' totals into the catalog, and out again.

use std::sync::Arc;

use apportion_abi::{Amounts, Id, PoolId, ResourceId};
use apportion_types::{GPUS, Quantity, Ranges, Resource, Resources, Terms, Value};

use super::catalog::{MAX_NAMES, Pool, name_of};
use super::devices::slots_of;
use super::{Bundle, Catalog, Form, Lot, MAX_GPUS, REFINED, REVOCABLE, Roles};
use crate::Error;

/// Whatever is held is part of a cluster total, so with totals below this no sum can overflow.
const MAX_TOTAL: i64 = i64::MAX / 4;

/// Some of an agent's GPUs, each with the terms that it should get if there is a choice. One that is
/// listed again has a second wish, and those that come first have their wishes first.
pub(crate) type Devices<'a> = &'a [(u32, Option<Terms>)];

impl Catalog {
    pub(super) fn lacks_room_for_names(&self, total: &Resources) -> bool {
        let is_new = |name: &str| self.find_resource(name).is_none();
        let new_names = total.quantities().iter().filter(|(name, _)| is_new(name)).count()
            + total.iter().filter(|entry| entry.terms.revocable && is_new(&name_of(entry))).count();
        new_names > 0 && new_names + self.resource_ids.len() > MAX_NAMES
    }

    /// Checks that the catalog can take an agent's resources, in place of `replaced`.
    pub(crate) fn check_total(&self, total: &Resources, replaced: &Bundle) -> Result<(), Error> {
        let refuse = |cause: String| Err(Error::Invalid(format!("resources: {cause}")));
        let quantities = total.quantities();
        if self.lacks_room_for_names(total) {
            return refuse(format!(
                "the cluster would have more than {MAX_NAMES} resource names; `mark-gone` frees those of an agent that has left"
            ));
        }
        if quantities.get(GPUS) > Some(Quantity::whole(MAX_GPUS)) {
            return refuse(format!("an agent can have at most {MAX_GPUS} GPUs"));
        }
        let mut merged = Resources::default();
        for resource in total {
            let (name, form) = (&resource.name, Form::of(resource));
            if name == GPUS && !(form == Form::Devices && resource.value.quantity().is_whole()) {
                return refuse(format!("gpus must be a whole number of devices, not {}", resource.value));
            }
            merged.add(Resource::new(name, resource.value.clone()))?;
            let Some(id) = self.find_resource(&name_of(resource)) else { continue };
            let (known, elsewhere) = (self.resource(id).form, self.resource(id).total - replaced.amount_of(id));
            if elsewhere > 0 && known != form {
                return refuse(format!("{name} is {} here but {} on other agents", form.noun(), known.noun()));
            }
            if elsewhere > MAX_TOTAL - Quantity::MAX.thousandths() {
                return refuse(format!("the cluster's total of {name} would be too large to count"));
            }
        }
        match merged.quantities().iter().find(|&(name, amount)| quantities.get(name) != Some(amount)) {
            Some((name, _)) => refuse(format!("the same item of {name} is listed under two reservations")),
            None => Ok(()),
        }
    }

    /// Whether what is held of `former` could be held of `total`: it has as many GPUs, and no resource
    /// has changed its form.
    pub(crate) fn can_succeed(&self, former: &Bundle, total: &Resources) -> bool {
        let had = |name: &str| self.find_resource(name).map(|id| (id, former.amount_of(id))).filter(|it| it.1 > 0);
        let gpus = total.quantities().get(GPUS).map(Quantity::thousandths);
        had(GPUS).map(|(_, amount)| amount) == gpus
            && total.iter().all(|it| had(&name_of(it)).is_none_or(|(id, _)| self.resource(id).form == Form::of(it)))
    }

    /// Gives resources their ids. They must become part of a total at once, through [`Catalog::add_total`].
    pub(crate) fn intern(&mut self, resources: &Resources, devices: Devices<'_>, roles: &mut Roles) -> Bundle {
        let mut gpus = share_out_devices(resources, devices).into_iter();
        let lot = |entry: &Resource| {
            let (id, form) = (self.intern_resource(&name_of(entry)), Form::of(entry));
            if std::mem::replace(&mut self.resources[id.index()].form, form) != form {
                self.changed_resources.insert(id);
            }
            if let Value::Set(items) = &entry.value {
                items.iter().for_each(|item| self.set_items.intern(item));
            }
            let items = if form == Form::Devices { gpus.next() } else { self.items_of(&entry.value) };
            let (pool, amount) = (self.intern_pool(id, &entry.terms, roles), entry.value.quantity().thousandths());
            Lot { pool, resource: id, amount, items: items.map(Arc::new) }
        };
        resources.iter().map(lot).collect()
    }

    fn intern_pool(&mut self, resource: ResourceId, terms: &Terms, roles: &mut Roles) -> PoolId {
        *self.pool_ids.entry((resource, terms.clone())).or_insert_with(|| {
            let reserved_for = terms.reserved_for().map(|role| roles.ensure(role));
            let needs = (REVOCABLE * u32::from(terms.revocable)) | (REFINED * u32::from(terms.reservations.len() > 1));
            self.pools.insert(Pool { resource, reserved_for, needs, terms: terms.clone(), agents: 0 })
        })
    }

    pub(crate) fn add_total(&mut self, total: &Bundle, roles: &mut Roles) {
        self.count_agent(total, 1);
        for lot in total.iter() {
            self.resources[lot.resource.index()].total += lot.amount;
            self.set_items_in(lot).into_iter().for_each(|items| self.set_items.hold(items));
            let pool = &mut self.pools[lot.pool];
            pool.agents += 1;
            pool.reserved_for.into_iter().for_each(|role| roles.reserve(role, lot.resource, lot.amount));
        }
    }

    /// Undoes [`Catalog::add_total`].
    pub(crate) fn remove_total(&mut self, total: &Bundle, roles: &mut Roles) {
        self.count_agent(total, -1);
        for lot in total.iter() {
            self.resources[lot.resource.index()].total -= lot.amount;
            self.set_items_in(lot).into_iter().for_each(|items| self.set_items.release(items));
            let pool = &mut self.pools[lot.pool];
            let reserved_for = pool.reserved_for;
            pool.agents -= 1;
            if pool.agents == 0 {
                self.pool_ids.remove(&(lot.resource, self.pools.remove(lot.pool).terms));
            }
            reserved_for.into_iter().for_each(|role| roles.unreserve(role, lot.resource, lot.amount));
        }
    }

    fn set_items_in<'a>(&self, lot: &'a Lot) -> Option<&'a Ranges> {
        lot.items.as_deref().filter(|_| self.resource(lot.resource).form == Form::Set)
    }

    fn count_agent(&mut self, total: &Bundle, more: i32) {
        for (resource, amount) in total.iter().map(|lot| (lot.resource, lot.amount)).collect::<Amounts>().iter() {
            let counts = &mut self.resources[resource.index()].agents_by_amount;
            match counts.remove(&amount).unwrap_or(0).saturating_add_signed(more) {
                0 => {}
                agents => _ = counts.insert(amount, agents),
            }
        }
    }
}

/// The devices of each entry of GPUs, in order. Agents report only how many are on which terms.
fn share_out_devices(resources: &Resources, devices: Devices<'_>) -> Vec<Ranges> {
    let entries = resources.iter().filter(|entry| entry.name == GPUS);
    let mut shares: Vec<_> =
        entries.map(|it| (&it.terms, it.value.quantity().thousandths() as u64, Ranges::default())).collect();
    let mut given = 0u64;
    let wishes = devices.iter().filter(|(_, wish)| wish.is_some()).map(|(device, wish)| (*device, wish.as_ref()));
    for (device, wish) in wishes.chain(devices.iter().map(|&(device, _)| (device, None))) {
        let mut open = shares.iter_mut().filter(|(_, wanted, items)| items.len() < *wanted);
        if given >> device & 1 == 0
            && let Some((.., items)) = open.find(|(terms, ..)| wish.is_none_or(|wish| wish == *terms))
        {
            *items = items.union(&slots_of(device));
            given |= 1 << device;
        }
    }
    shares.into_iter().map(|(.., items)| items).collect()
}
