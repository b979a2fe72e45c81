//! Turns names into ids and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_abi::{Amounts, Id, IdSet, PoolId, ResourceId, RoleId, UNIT};
use apportion_types::{GPUS, Quantities, Quantity, Ranges, Resource, Resources, Value};
use rustc_hash::FxHashMap;

use super::{Bundle, GpuShare, Lot, MAX_GPUS, Roles, device_amounts};
use crate::Error;
use crate::arena::Arena;

/// Counters are dense arrays over resource names, so their number needs a bound.
const MAX_NAMES: usize = 1024;
/// Requests and quota cannot use up the names that agents will need.
const MAX_UNSUPPLIED_NAMES: usize = 256;
/// Whatever is held is part of a cluster total, so with totals below this no sum can overflow.
const MAX_TOTAL: i64 = i64::MAX / 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Scalar,
    Devices,
    Ranges,
    Set,
}

impl Form {
    fn of(resource: &Resource) -> Self {
        match resource.value {
            Value::Scalar(_) if resource.name == GPUS => Self::Devices,
            Value::Scalar(_) => Self::Scalar,
            Value::Ranges(_) => Self::Ranges,
            Value::Set(_) => Self::Set,
        }
    }

    pub(crate) fn is_items(self) -> bool {
        matches!(self, Self::Ranges | Self::Set)
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Scalar | Self::Devices => "a number",
            Self::Ranges => "ranges",
            Self::Set => "a set",
        }
    }
}

#[derive(Debug)]
pub(crate) struct ResourceEntry {
    pub(crate) name: Arc<str>,
    pub(crate) form: Form,
    /// On all agents together.
    pub(crate) total: i64,
    /// How many agents have each amount.
    agents_by_amount: BTreeMap<i64, u32>,
}

impl ResourceEntry {
    /// The most that any one agent has.
    pub(crate) fn largest(&self) -> i64 {
        self.agents_by_amount.last_key_value().map_or(0, |(&amount, _)| amount)
    }
}

#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) resource: ResourceId,
    pub(crate) reserved_for: Option<RoleId>,
    agents: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    resources: Vec<ResourceEntry>,
    resource_ids: FxHashMap<Arc<str>, ResourceId>,
    /// Ids whose name has been forgotten, and which can be given another.
    nameless: Vec<ResourceId>,
    pub(crate) pools: Arena<PoolId, Pool>,
    pool_ids: FxHashMap<(ResourceId, Option<RoleId>), PoolId>,
    set_items: Vec<Arc<str>>,
    set_item_numbers: FxHashMap<Arc<str>, u64>,
    pub(crate) changed_resources: IdSet<ResourceId>,
    pub(crate) changed_pools: IdSet<PoolId>,
}

impl Catalog {
    #[inline]
    pub(crate) fn resource(&self, id: ResourceId) -> &ResourceEntry {
        &self.resources[id.index()]
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = (ResourceId, &ResourceEntry)> {
        (0..).map(ResourceId).zip(&self.resources)
    }

    pub(crate) fn has_resource(&self, id: ResourceId) -> bool {
        id.index() < self.resources.len()
    }

    pub(crate) fn find_resource(&self, name: &str) -> Option<ResourceId> {
        self.resource_ids.get(name).copied()
    }

    pub(crate) fn find_pool(&self, resource: ResourceId, reserved_for: Option<RoleId>) -> Option<PoolId> {
        self.pool_ids.get(&(resource, reserved_for)).copied()
    }

    #[inline]
    pub(crate) fn is_reserved(&self, pool: PoolId) -> bool {
        self.pools[pool].reserved_for.is_some()
    }

    fn intern_resource(&mut self, name: &str) -> ResourceId {
        self.find_resource(name).unwrap_or_else(|| {
            let (id, name) =
                (self.nameless.pop().unwrap_or(ResourceId(self.resources.len() as u32)), Arc::<str>::from(name));
            let form = if &*name == GPUS { Form::Devices } else { Form::Scalar };
            let entry = ResourceEntry { name: name.clone(), form, total: 0, agents_by_amount: BTreeMap::new() };
            match self.resources.get_mut(id.index()) {
                Some(former) => *former = entry,
                None => self.resources.push(entry),
            }
            self.resource_ids.insert(name, id);
            self.changed_resources.insert(id);
            id
        })
    }

    /// Amounts by id, for resources that no agent need have yet.
    pub(crate) fn intern_amounts(&mut self, amounts: &Quantities) -> Result<Vec<(ResourceId, i64)>, Error> {
        let new_names: Vec<_> = amounts.iter().filter(|(name, _)| self.find_resource(name).is_none()).collect();
        if let Some((name, _)) = new_names.first() {
            let unsupplied = self.resource_ids.values().filter(|&&id| self.resource(id).total == 0).count();
            if new_names.len() + unsupplied > MAX_UNSUPPLIED_NAMES
                || new_names.len() + self.resource_ids.len() > MAX_NAMES
            {
                let limit = format!("the master keeps track of at most {MAX_UNSUPPLIED_NAMES} such names");
                return Err(Error::Conflict(format!("no agent has a resource called {name:?}, and {limit}")));
            }
        }
        Ok(amounts.iter().map(|(name, amount)| (self.intern_resource(name), amount.thousandths())).collect())
    }

    /// Makes room, so that names that were mistyped once do not count for ever. Policies keep the id of
    /// `gpus`, so it stays.
    pub(super) fn forget_names_except(&mut self, in_use: &IdSet<ResourceId>) {
        let is_idle = |id: ResourceId| !in_use.contains(id) && self.resources[id.index()].total == 0;
        self.nameless
            .extend(self.resource_ids.extract_if(|name, id| is_idle(*id) && &**name != GPUS).map(|(_, id)| id));
        self.nameless.sort_unstable_by(|a, b| b.cmp(a));
    }

    /// Checks that [`Catalog::add_total`] can take an agent's resources, in place of `replaced`.
    pub(crate) fn check_total(&self, total: &Resources, replaced: &Bundle) -> Result<(), Error> {
        let refuse = |cause: String| Err(Error::Invalid(format!("resources: {cause}")));
        let quantities = total.quantities();
        if quantities.iter().filter(|(name, _)| self.find_resource(name).is_none()).count() + self.resource_ids.len()
            > MAX_NAMES
        {
            return refuse(format!("the cluster would have more than {MAX_NAMES} resource names"));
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
            let Some(id) = self.find_resource(name) else { continue };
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

    /// Takes in an agent's resources, which have passed [`Catalog::check_total`].
    pub(crate) fn add_total(&mut self, total: &Resources, roles: &mut Roles) -> Bundle {
        let mut next_gpu_slot = 0;
        let mut add = |resource: &Resource| {
            let (id, form) = (self.intern_resource(&resource.name), Form::of(resource));
            let amount = resource.value.quantity().thousandths();
            let entry = &mut self.resources[id.index()];
            entry.total += amount;
            if std::mem::replace(&mut entry.form, form) != form {
                self.changed_resources.insert(id);
            }
            let reserved_for = resource.reserved_for.as_ref().map(|role| roles.reserve(role, id, amount));
            let items = match &resource.value {
                Value::Scalar(_) if form == Form::Devices => {
                    next_gpu_slot += amount as u64;
                    Some(Ranges::span(next_gpu_slot - amount as u64, amount as u64))
                }
                Value::Set(items) => {
                    items.iter().for_each(|item| self.intern_set_item(item));
                    self.items_of(&resource.value)
                }
                value => self.items_of(value),
            };
            Lot { pool: self.join_pool(id, reserved_for), resource: id, amount, items: items.map(Arc::new) }
        };
        let total = total.iter().map(&mut add).collect();
        self.count_agent(&total, 1);
        total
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

    /// Undoes [`Catalog::add_total`].
    pub(crate) fn remove_total(&mut self, total: &Bundle, roles: &mut Roles) {
        self.count_agent(total, -1);
        for lot in total.iter() {
            self.resources[lot.resource.index()].total -= lot.amount;
            let pool = &mut self.pools[lot.pool];
            let reserved_for = pool.reserved_for;
            pool.agents -= 1;
            if pool.agents == 0 {
                self.pools.remove(lot.pool);
                self.pool_ids.remove(&(lot.resource, reserved_for));
            }
            if let Some(role) = reserved_for {
                roles.unreserve(role, lot.resource, lot.amount);
            }
        }
    }

    fn join_pool(&mut self, resource: ResourceId, reserved_for: Option<RoleId>) -> PoolId {
        let id = *self.pool_ids.entry((resource, reserved_for)).or_insert_with(|| {
            let id = self.pools.insert(Pool { resource, reserved_for, agents: 0 });
            self.changed_pools.insert(id);
            id
        });
        self.pools[id].agents += 1;
        id
    }

    fn intern_set_item(&mut self, item: &str) {
        if !self.set_item_numbers.contains_key(item) {
            self.set_items.push(item.into());
            self.set_item_numbers
                .insert(self.set_items[self.set_items.len() - 1].clone(), self.set_items.len() as u64 - 1);
        }
    }

    /// The numbered items of ranges or a set. `None` for a scalar, or if no agent ever had some item.
    pub(crate) fn items_of(&self, value: &Value) -> Option<Ranges> {
        match value {
            Value::Scalar(_) => None,
            Value::Ranges(ranges) => Some(ranges.clone()),
            Value::Set(items) => {
                let numbers = items.iter().map(|item| self.set_item_numbers.get(item.as_str()).map(|&n| (n, n)));
                Ranges::new(numbers.collect::<Option<Vec<_>>>()?).ok()
            }
        }
    }

    /// Whether `value` is a way to ask for `resource`. A number always is.
    pub(crate) fn suits(&self, resource: ResourceId, value: &Value) -> bool {
        matches!(
            (self.resource(resource).form, value),
            (_, Value::Scalar(_)) | (Form::Ranges, Value::Ranges(_)) | (Form::Set, Value::Set(_))
        )
    }

    pub(crate) fn resources_of(&self, bundle: &Bundle, roles: &Roles) -> Resources {
        let mut resources = Resources::default();
        for lot in bundle.iter() {
            let entry = self.resource(lot.resource);
            let value = match (entry.form, lot.items.as_deref()) {
                (Form::Ranges, Some(items)) => Value::Ranges(items.clone()),
                (Form::Set, Some(items)) => {
                    let numbers = items.intervals().iter().flat_map(|&(begin, end)| begin..=end);
                    Value::Set(numbers.map(|number| self.set_items[number as usize].to_string()).collect())
                }
                _ => Value::Scalar(Quantity::from_thousandths(lot.amount)),
            };
            let reserved_for = self.pools[lot.pool].reserved_for.map(|role| roles[role].name.clone());
            let added = resources.add(Resource::new(&*entry.name, value).reserved(reserved_for));
            added.expect("a part of an agent's valid resources is valid");
        }
        resources
    }

    pub(crate) fn quantities_of(&self, amounts: impl IntoIterator<Item = (ResourceId, i64)>) -> Quantities {
        let named = |(id, amount)| (self.resource(id).name.to_string(), Quantity::from_thousandths(amount));
        amounts.into_iter().map(named).collect()
    }

    /// The GPUs in `bundle`, each with its pool.
    pub(crate) fn gpus_of<'a>(&'a self, bundle: &'a Bundle) -> impl Iterator<Item = (PoolId, GpuShare)> + 'a {
        let lots = bundle.iter().filter(|lot| self.resource(lot.resource).form == Form::Devices);
        let items = lots.filter_map(|lot| Some((lot.pool, lot.items.as_deref()?)));
        items.flat_map(|(pool, items)| device_amounts(items).into_iter().map(move |share| (pool, share)))
    }

    /// The amount that one numbered item of `resource` stands for.
    pub(crate) fn item_size(&self, resource: ResourceId) -> i64 {
        if self.resource(resource).form == Form::Devices { 1 } else { UNIT }
    }
}
