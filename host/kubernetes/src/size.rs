//! Amounts of resources.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::quantity;

/// A list of resources as the API spells it.
pub(crate) type ResourceList = BTreeMap<String, Quantity>;

/// Nearly every size has these names, so they are not allocated.
const USUAL_NAMES: [&str; 5] = ["cpu", "memory", "pods", "ephemeral-storage", "nvidia.com/gpu"];

/// Exact amounts by Kubernetes resource name: `cpu` in thousandths, and the rest in whole units.
///
/// A sum may exceed an `i64`. It then reads as the nearest `i64`, and is exact again once enough is subtracted.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size {
    /// Sorted by name, with no zeros.
    amounts: Vec<(Cow<'static, str>, i128)>,
}

impl Size {
    pub(crate) const EMPTY: &Self = &Self { amounts: Vec::new() };

    /// Returns the amounts that are not zero, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.amounts.iter().map(|(name, amount)| (&**name, saturate(*amount)))
    }

    /// Returns the amount of a resource, which is zero if there is none.
    pub fn get(&self, name: &str) -> i64 {
        saturate(self.exact(name))
    }

    pub fn add(&mut self, other: &Self) {
        other.amounts.iter().for_each(|(name, amount)| self.change(name, *amount));
    }

    /// Subtracts `other`, which may leave amounts negative.
    pub fn subtract(&mut self, other: &Self) {
        other.amounts.iter().for_each(|(name, amount)| self.change(name, -amount));
    }

    /// Rounds amounts that are given in thousandths up to each resource's unit.
    pub(crate) fn from_thousandths<'a>(amounts: impl IntoIterator<Item = (&'a str, i128)>) -> Self {
        let in_units = |(name, amount)| (name, saturate(if name == "cpu" { amount } else { (amount + 999) / 1000 }));
        amounts.into_iter().map(in_units).collect()
    }

    /// Returns a resource of which this size needs more than `used` leaves of `total`.
    pub(crate) fn shortage(&self, total: &Self, used: &Self) -> Option<&str> {
        let lacking = self.amounts.iter().find(|(name, amount)| *amount > total.exact(name) - used.exact(name));
        lacking.map(|(name, _)| &**name)
    }

    fn exact(&self, name: &str) -> i128 {
        self.position(name).map_or(0, |index| self.amounts[index].1)
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.amounts.binary_search_by(|(other, _)| (**other).cmp(name))
    }

    fn change(&mut self, name: &str, by: i128) {
        match self.position(name) {
            Ok(index) if self.amounts[index].1 == -by => drop(self.amounts.remove(index)),
            Ok(index) => self.amounts[index].1 += by,
            Err(_) if by == 0 => {}
            Err(index) => {
                let usual = USUAL_NAMES.into_iter().find(|usual| *usual == name);
                self.amounts.insert(index, (usual.map_or_else(|| name.to_owned().into(), Cow::Borrowed), by));
            }
        }
    }
}

impl<'a> FromIterator<(&'a str, i64)> for Size {
    fn from_iter<I: IntoIterator<Item = (&'a str, i64)>>(amounts: I) -> Self {
        let mut size = Self::default();
        amounts.into_iter().for_each(|(name, amount)| size.change(name, amount.into()));
        size
    }
}

/// Returns the amounts of a list in thousandths.
pub(crate) fn thousandths(list: Option<&ResourceList>) -> impl Iterator<Item = (&str, i128)> {
    list.into_iter().flatten().map(|(name, amount)| (name.as_str(), quantity::thousandths(&amount.0)))
}

fn saturate(amount: i128) -> i64 {
    amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
