use std::fmt;

use apportion_types::{Quantity, Resource};

/// Why [`Offer::draw`](crate::Offer::draw) could not take what was wanted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the offer falls short: {}", Vec::from_iter(.missing.iter().map(Missing::to_string)).join("; "))]
#[non_exhaustive]
pub struct Shortfall {
    /// Each wanted entry of which there is too little.
    pub missing: Vec<Missing>,
}

/// A wanted entry, and how much it could have drawn on. Ranges and sets count their items.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Missing {
    /// The entry as it was given.
    pub asked: Resource,
    /// What is available to it from reservations.
    pub reserved: Quantity,
    /// What is available to it unreserved.
    pub unreserved: Quantity,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { asked: Resource { name, terms, value, .. }, reserved, unreserved } = self;
        let whole = if terms.is_indivisible() { " (all or nothing)" } else { "" };
        write!(
            f,
            "{name}{terms}{whole}: asked {value}, reserved available {reserved}, unreserved available {unreserved}"
        )
    }
}
