//! The spare capacity that an agent offers on top of what it has.

mod estimate;
mod meter;

use std::str::FromStr;

use apportion_types::{Invalid, Resource, Resources, Terms};

pub(crate) use self::meter::{Metered, measure};

pub(crate) const MAX_ENTRIES: usize = 64;

/// Where an agent's revocable resources come from. It parses from `measured`, or from amounts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Revocable {
    /// Always these plain amounts, such as `cpus:4`.
    Fixed(Resources),
    /// The `cpus` and `mem` that tasks have been given and are not using.
    Measured,
}

impl FromStr for Revocable {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text {
            "measured" => Ok(Self::Measured),
            _ if text.contains(':') => text.parse().map(Self::Fixed),
            _ => Err(Invalid::new("expected `measured`, or amounts such as 'cpus:4'")),
        }
    }
}

impl Revocable {
    /// What is revocable when an agent with this total starts.
    pub(crate) fn at_start(&self, total: &Resources) -> Result<Resources, Invalid> {
        let mut revocable = Resources::default();
        let Self::Fixed(amounts) = self else { return Ok(revocable) };
        if amounts.iter().len() > MAX_ENTRIES {
            return Err(Invalid::new(format!("there are more than {MAX_ENTRIES} entries")));
        }
        // The master will read the two as one collection.
        let mut together = total.clone();
        for amount in amounts {
            if amount.terms != Terms::default() {
                return Err(Invalid::new(format!("{amount} is not a plain amount, such as cpus:4")));
            }
            together.add(as_revocable(amount.clone()))?;
            revocable.add(as_revocable(amount.clone()))?;
        }
        Ok(revocable)
    }
}

fn as_revocable(mut resource: Resource) -> Resource {
    resource.terms.revocable = true;
    resource
}
