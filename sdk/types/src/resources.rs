use std::collections::BTreeSet;

use crate::name::check_word;
use crate::{DISK, GPUS, Invalid, Quantities, Quantity, Ranges, Reservation, Role, Terms};

/// How much of a resource there is, or which items of it. There will be no other cases.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    /// An amount, as in `cpus:2.5`.
    Scalar(Quantity),
    /// Numbered items, as in `ports:[80-90]`.
    Ranges(Ranges),
    /// Named items, as in `zones:{a,b}`.
    Set(BTreeSet<String>),
}

impl Value {
    /// The amount, or the number of items.
    pub fn quantity(&self) -> Quantity {
        let items = match self {
            Self::Scalar(amount) => return *amount,
            Self::Ranges(ranges) => ranges.len(),
            Self::Set(items) => items.len() as u64,
        };
        Quantity::from_thousandths(i64::try_from(items).unwrap_or(i64::MAX).saturating_mul(1000))
    }

    fn type_name(&self) -> &'static str {
        match self {
            Self::Scalar(_) => "a number",
            Self::Ranges(_) => "ranges",
            Self::Set(_) => "a set",
        }
    }

    fn sum(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Scalar(a), Self::Scalar(b)) => a.checked_add(*b).map(Self::Scalar),
            (Self::Ranges(a), Self::Ranges(b)) => Some(Self::Ranges(a.union(b))),
            (Self::Set(a), Self::Set(b)) => Some(Self::Set(a | b)),
            _ => None,
        }
    }

    fn checked_sub(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Scalar(a), Self::Scalar(b)) if a >= b => Some(Self::Scalar(a.saturating_sub(*b))),
            (Self::Ranges(a), Self::Ranges(b)) if a.contains(b) => Some(Self::Ranges(a.difference(b))),
            (Self::Set(a), Self::Set(b)) if a.is_superset(b) => Some(Self::Set(a - b)),
            _ => None,
        }
    }
}

/// One entry of [`Resources`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resource {
    /// Any name. `mem` and `disk` are in mebibytes.
    pub name: String,
    /// Its reservations, and whatever else sets it apart.
    pub terms: Terms,
    /// How much, or which.
    pub value: Value,
}

impl Resource {
    /// An unreserved resource.
    pub fn new(name: impl Into<String>, value: Value) -> Self {
        Self { name: name.into(), terms: Terms::default(), value }
    }

    /// The same resource, statically reserved for `role` alone. No role, or `*`, makes it unreserved.
    #[must_use]
    pub fn reserved(mut self, role: Option<Role>) -> Self {
        self.terms.reservations = role.filter(|role| !role.is_default()).map(Reservation::fixed).into_iter().collect();
        self
    }

    /// The same resource on other terms.
    #[must_use]
    pub fn on(self, terms: Terms) -> Self {
        Self { terms, ..self }
    }

    /// The role whose subtree alone may use it, or `None` if it is unreserved.
    pub fn reserved_for(&self) -> Option<&Role> {
        self.terms.reserved_for()
    }

    fn key(&self) -> (&str, &Terms) {
        (&self.name, &self.terms)
    }

    fn check(&self) -> Result<(), Invalid> {
        check_word("resource name", &self.name)?;
        if let Value::Set(items) = &self.value {
            items.iter().try_for_each(|item| check_word("set item", item))?;
        }
        let is_scalar = matches!(self.value, Value::Scalar(_));
        if !self.terms.is_general() && (self.name != DISK || !is_scalar) {
            return Err(Invalid::new("only an amount of disk can be a volume or have a source"));
        }
        if self.terms.revocable && (self.name == GPUS || !is_scalar) {
            return Err(Invalid::new("GPUs, ranges and sets cannot be revocable"));
        }
        self.terms.check()
    }
}

/// A collection of resources, such as an agent's total or an offer.
///
/// Entries with the same name and terms are merged, empty ones vanish, and a name has one type.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resources(Vec<Resource>);

impl Resources {
    /// The most entries that a collection may have.
    pub const MAX_ENTRIES: usize = 4096;

    /// Adds one entry. On error the collection is unchanged.
    pub fn add(&mut self, mut resource: Resource) -> Result<(), Invalid> {
        resource.check()?;
        let name = &resource.name;
        let namesake = self.0.get(self.0.partition_point(|entry| &entry.name < name));
        if let Some(earlier) = namesake.filter(|entry| &entry.name == name) {
            let (was, is) = (earlier.value.type_name(), resource.value.type_name());
            if was != is {
                return Err(Invalid::new(format!("{name} is given both as {was} and as {is}")));
            }
        }
        let too_large = || Invalid::new(format!("{name} comes to more than the largest amount, 2^40"));
        let position = self.position(&resource);
        if let Ok(index) = position {
            if resource.terms.is_indivisible() {
                return Err(Invalid::new(format!("{resource} would be there twice")));
            }
            resource.value = self.0[index].value.sum(&resource.value).ok_or_else(too_large)?;
        }
        match (resource.value.quantity(), position) {
            (quantity, _) if quantity > Quantity::MAX => return Err(too_large()),
            (Quantity::ZERO, _) => {}
            (_, Ok(index)) => self.0[index] = resource,
            (_, Err(_)) if self.0.len() == Self::MAX_ENTRIES => {
                return Err(Invalid::new(format!("there are more than {} entries", Self::MAX_ENTRIES)));
            }
            (_, Err(index)) => self.0.insert(index, resource),
        }
        Ok(())
    }

    fn position(&self, resource: &Resource) -> Result<usize, usize> {
        self.0.binary_search_by(|entry| entry.key().cmp(&resource.key()))
    }

    /// The entries, by name and then by terms.
    pub fn iter(&self) -> std::slice::Iter<'_, Resource> {
        self.0.iter()
    }

    /// Whether there is nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// All of its ports, whatever their terms.
    pub fn ports(&self) -> Ranges {
        self.iter().fold(Ranges::default(), |ports, entry| match &entry.value {
            Value::Ranges(more) if entry.name == crate::PORTS => ports.union(more),
            _ => ports,
        })
    }

    /// The amount of each name, whatever its terms. Ranges and sets count their items.
    pub fn quantities(&self) -> Quantities {
        self.iter().map(|entry| (entry.name.clone(), entry.value.quantity())).collect()
    }

    /// The entries that pass `keep`.
    #[must_use]
    pub fn filtered(&self, keep: impl Fn(&Resource) -> bool) -> Self {
        Self(self.iter().filter(|entry| keep(entry)).cloned().collect())
    }

    /// What is left after taking `other`, unless some of it is missing. Terms must match, and
    /// what is indivisible must be taken whole.
    pub fn checked_sub(&self, other: &Self) -> Option<Self> {
        let mut left = self.clone();
        for taken in other {
            let entry = &mut left.0[self.position(taken).ok()?];
            if taken.terms.is_indivisible() && entry.value != taken.value {
                return None;
            }
            entry.value = entry.value.checked_sub(&taken.value)?;
        }
        left.0.retain(|entry| entry.value.quantity() > Quantity::ZERO);
        Some(left)
    }
}

impl<'a> IntoIterator for &'a Resources {
    type Item = &'a Resource;
    type IntoIter = std::slice::Iter<'a, Resource>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
