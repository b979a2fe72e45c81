//! Turns names into ids and back.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_abi::{Id, IdSet, PoolId, ResourceId, RoleId, UNIT};
use apportion_types::{GPUS, Quantities, Quantity, Ranges, Resource, Resources, Terms, Value};
use rustc_hash::FxHashMap;

use super::set_items::SetItems;
use super::{Bundle, GpuShare, device_amounts};
use crate::Error;
use crate::arena::Arena;

/// Counters are dense arrays over resource names, so their number needs a bound.
pub(super) const MAX_NAMES: usize = 1024;
/// Requests and quota cannot use up the names that agents will need.
const MAX_UNSUPPLIED_NAMES: usize = 256;

/// The capability that it takes to be offered revocable resources.
pub(crate) const REVOCABLE: u32 = 1;
/// The capability that it takes to be offered a reservation that refines another.
pub(crate) const REFINED: u32 = 2;

/// The revocable part of a resource is a resource of its own, so that quota and placers need not know of it.
const REVOCABLE_SUFFIX: &str = "[revocable]";

pub(crate) fn revocable_name(name: &str) -> String {
    format!("{name}{REVOCABLE_SUFFIX}")
}

pub(super) fn name_of(entry: &Resource) -> Cow<'_, str> {
    if entry.terms.revocable { revocable_name(&entry.name).into() } else { entry.name.as_str().into() }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Scalar,
    Devices,
    Ranges,
    Set,
}

impl Form {
    pub(super) fn of(resource: &Resource) -> Self {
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

    pub(super) fn noun(self) -> &'static str {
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
    pub(crate) revocable_of: Option<ResourceId>,
    /// On all agents together.
    pub(crate) total: i64,
    /// How many agents have each amount.
    pub(super) agents_by_amount: BTreeMap<i64, u32>,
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
    /// The capabilities that it takes to be offered it.
    pub(crate) needs: u32,
    pub(crate) terms: Terms,
    pub(super) agents: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    pub(super) resources: Vec<ResourceEntry>,
    pub(super) resource_ids: FxHashMap<Arc<str>, ResourceId>,
    /// Ids whose name has been forgotten, and which can be given another.
    nameless: Vec<ResourceId>,
    pub(crate) pools: Arena<PoolId, Pool>,
    pub(super) pool_ids: FxHashMap<(ResourceId, Terms), PoolId>,
    pub(super) set_items: SetItems,
    pub(crate) changed_resources: IdSet<ResourceId>,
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

    pub(crate) fn find_pool(&self, entry: &Resource) -> Option<PoolId> {
        self.pool_ids.get(&(self.find_resource(&name_of(entry))?, entry.terms.clone())).copied()
    }

    /// The resource itself, or the one that it is the revocable part of.
    #[inline]
    pub(crate) fn base_of(&self, id: ResourceId) -> ResourceId {
        self.resource(id).revocable_of.unwrap_or(id)
    }

    pub(crate) fn is_shared(&self, pool: PoolId) -> bool {
        self.pools[pool].terms.is_shared()
    }

    #[inline]
    pub(crate) fn is_reserved(&self, pool: PoolId) -> bool {
        self.pools[pool].reserved_for.is_some()
    }

    pub(super) fn intern_resource(&mut self, name: &str) -> ResourceId {
        self.find_resource(name).unwrap_or_else(|| {
            let revocable_of = name.strip_suffix(REVOCABLE_SUFFIX).map(|base| self.intern_resource(base));
            let (id, name) =
                (self.nameless.pop().unwrap_or(ResourceId(self.resources.len() as u32)), Arc::<str>::from(name));
            let form = if &*name == GPUS { Form::Devices } else { Form::Scalar };
            let entry =
                ResourceEntry { name: name.clone(), form, revocable_of, total: 0, agents_by_amount: BTreeMap::new() };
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

    /// Makes room, so that names that were mistyped once, or whose agents have left, do not count for ever.
    /// Policies keep the id of `gpus`, so it stays. Returns all ids that now have no name.
    pub(super) fn forget_names_except(&mut self, in_use: &IdSet<ResourceId>) -> IdSet<ResourceId> {
        let is_wanted = |id: ResourceId| in_use.contains(id) || self.resources[id.index()].total > 0;
        let wanted = self.resource_ids.values().filter(|&&id| is_wanted(id));
        let bases: Vec<_> = wanted.filter_map(|id| self.resources[id.index()].revocable_of).collect();
        let is_idle = |id: ResourceId| !is_wanted(id) && !bases.contains(&id);
        self.nameless
            .extend(self.resource_ids.extract_if(|name, id| is_idle(*id) && &**name != GPUS).map(|(_, id)| id));
        self.nameless.sort_unstable_by(|a, b| b.cmp(a));
        let mut nameless = IdSet::default();
        nameless.extend(self.nameless.iter().copied());
        nameless
    }

    /// The numbered items of ranges or a set. `None` for a scalar, or if no agent has some item.
    pub(crate) fn items_of(&self, value: &Value) -> Option<Ranges> {
        match value {
            Value::Scalar(_) => None,
            Value::Ranges(ranges) => Some(ranges.clone()),
            Value::Set(items) => {
                let numbers = items.iter().map(|item| self.set_items.number_of(item).map(|n| (n, n)));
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

    pub(crate) fn resources_of(&self, bundle: &Bundle) -> Resources {
        let mut resources = Resources::default();
        for lot in bundle.iter() {
            let entry = self.resource(lot.resource);
            let value = match (entry.form, lot.items.as_deref()) {
                (Form::Ranges, Some(items)) => Value::Ranges(items.clone()),
                (Form::Set, Some(items)) => Value::Set(self.set_items.names(items).map(str::to_owned).collect()),
                _ => Value::Scalar(Quantity::from_thousandths(lot.amount)),
            };
            let name = &*self.resource(self.base_of(lot.resource)).name;
            let added = resources.add(Resource::new(name, value).on(self.pools[lot.pool].terms.clone()));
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
