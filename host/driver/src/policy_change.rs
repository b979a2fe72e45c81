//! The entries of the policies' history.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Swap,
    Rollback,
    Quarantine,
    /// The config file named another policy than it had before.
    Config,
    /// An operator changed settings of the policy in force.
    Set,
}

impl Action {
    pub const ALL: [Self; 5] = [Self::Swap, Self::Rollback, Self::Quarantine, Self::Config, Self::Set];
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A policy being put in force, or given other settings. This is also how it is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PolicyChange {
    pub at_ms: i64,
    pub kind: String,
    pub action: Action,
    pub by: String,
    pub name: String,
    pub digest: String,
    pub settings: String,
    pub detail: String,
}
