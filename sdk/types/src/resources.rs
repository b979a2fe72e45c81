use std::collections::BTreeSet;

use crate::name::check_word;
use crate::{Invalid, Quantities, Quantity, Ranges, Role};

/// How much of a resource there is, or which items of it.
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
    /// The role whose subtree alone may use it, or `None` if it is unreserved.
    pub reserved_for: Option<Role>,
    /// How much, or which.
    pub value: Value,
}

impl Resource {
    /// An unreserved resource.
    pub fn new(name: impl Into<String>, value: Value) -> Self {
        Self { name: name.into(), reserved_for: None, value }
    }

    /// The same resource, reserved for `role`. No role, or `*`, leaves it unreserved.
    #[must_use]
    pub fn reserved(self, role: Option<Role>) -> Self {
        Self { reserved_for: role.filter(|role| !role.is_default()), ..self }
    }

    fn key(&self) -> (&str, Option<&Role>) {
        (&self.name, self.reserved_for.as_ref())
    }
}

/// A collection of resources, such as an agent's total or an offer.
///
/// Entries with the same name and reservation are merged, empty ones vanish, and a name has one type.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resources(Vec<Resource>);

impl Resources {
    /// The most entries that a collection may have.
    pub const MAX_ENTRIES: usize = 4096;

    /// Adds one entry. On error the collection is unchanged.
    pub fn add(&mut self, mut resource: Resource) -> Result<(), Invalid> {
        check_word("resource name", &resource.name)?;
        if let Value::Set(items) = &resource.value {
            items.iter().try_for_each(|item| check_word("set item", item))?;
        }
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

    /// The entries, by name and then by reservation.
    pub fn iter(&self) -> std::slice::Iter<'_, Resource> {
        self.0.iter()
    }

    /// Whether there is nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The amount of each name, whatever its reservation. Ranges and sets count their items.
    pub fn quantities(&self) -> Quantities {
        self.iter().map(|entry| (entry.name.clone(), entry.value.quantity())).collect()
    }

    /// What is left after taking `other`, unless some of it is missing. Reservations must match.
    pub fn checked_sub(&self, other: &Self) -> Option<Self> {
        let mut left = self.clone();
        for taken in other {
            let entry = &mut left.0[self.position(taken).ok()?];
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
