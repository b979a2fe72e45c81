use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use apportion_proto::{convert, v1};
use serde::{Serialize, Serializer};
use serde_json::Number;

/// An amount for each resource name: an object in JSON, and resource text in a table.
#[derive(Debug, Default)]
pub(crate) struct Amounts(pub(crate) BTreeMap<String, f64>);

impl Amounts {
    /// The amounts in a list of resources, and the list as text, which keeps reservations and ranges.
    pub(crate) fn with_text(resources: &[v1::Resource]) -> Result<(Self, String)> {
        let resources = convert::read_resources(resources).context("the master sent invalid resources")?;
        Ok((Self(convert::write_quantities(&resources.quantities())), resources.to_string()))
    }

    pub(crate) fn get(&self, name: &str) -> f64 {
        self.0.get(name).copied().unwrap_or_default()
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A whole amount is written as 4, not 4.0.
        let number = |amount: f64| match amount as i64 {
            whole if whole as f64 == amount => Some(Number::from(whole)),
            _ => Number::from_f64(amount),
        };
        serializer.collect_map(self.0.iter().map(|(name, &amount)| (name, number(amount))))
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.0.iter().map(|(name, amount)| format!("{name}:{amount}")).collect();
        f.pad(&entries.join(";"))
    }
}
