use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::name::check_word;
use crate::text::{for_each_entry, parse_amount, write_entries};
use crate::{Invalid, Quantity};

/// A plain amount for each of some resource names, as in a quota or the size of a task.
///
/// An explicit zero is kept, because a limit of zero differs from no limit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Quantities(BTreeMap<String, Quantity>);

impl Quantities {
    /// Sets the amount of `name`, replacing any earlier one.
    pub fn set(&mut self, name: &str, amount: Quantity) -> Result<(), Invalid> {
        check_word("resource name", name)?;
        self.0.insert(name.to_owned(), amount);
        Ok(())
    }

    /// The amount of `name`, if it is listed.
    pub fn get(&self, name: &str) -> Option<Quantity> {
        self.0.get(name).copied()
    }

    /// The amounts, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// Whether no name is listed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there is at least as much of everything as in `other`.
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(name, amount)| self.get(name).unwrap_or_default() >= amount)
    }
}

/// Sums amounts whose names are already known to be valid.
impl FromIterator<(String, Quantity)> for Quantities {
    fn from_iter<I: IntoIterator<Item = (String, Quantity)>>(amounts: I) -> Self {
        let mut sums = BTreeMap::<String, Quantity>::new();
        for (name, amount) in amounts {
            let sum = sums.entry(name).or_default();
            *sum = Quantity::from_thousandths(sum.thousandths().saturating_add(amount.thousandths()));
        }
        Self(sums)
    }
}

impl FromStr for Quantities {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut quantities = Self::default();
        for_each_entry(text, |name, amount| {
            if name.contains('(') {
                return Err(Invalid::new("only plain amounts are allowed here, with no reservation"));
            }
            if amount.starts_with(['[', '{']) {
                return Err(Invalid::new("only plain amounts are allowed here, with no ranges or sets"));
            }
            if quantities.get(name).is_some() {
                return Err(Invalid::new(format!("{name} is given twice")));
            }
            quantities.set(name, parse_amount(name, amount)?)
        })?;
        Ok(quantities)
    }
}

impl fmt::Display for Quantities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_entries(f, self.iter())
    }
}

serde_as_text!(Quantities);
