//! The policy in force, and those that it could go back to.

use std::fmt;

use apportion_runtime::{Code, Plugin, Settings};
use serde::{Deserialize, Serialize};

use super::Aim;

/// How far a rollback can go. Each keeps its component in memory and in the store.
const EARLIER_KEPT: usize = 5;

/// All that it takes to load a policy again.
#[derive(Debug, Clone)]
pub(super) struct Version {
    pub(super) code: Code,
    pub(super) settings: Settings,
}

impl Version {
    pub(super) fn of(plugin: &Plugin) -> Self {
        Self { code: plugin.code().clone(), settings: plugin.settings().clone() }
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.code.digest() == other.code.digest() && self.settings == other.settings
    }
}

pub(super) struct Lineage {
    pub(super) in_force: Plugin,
    /// Oldest first.
    pub(super) earlier: Vec<Version>,
}

impl Lineage {
    pub(super) fn replace(&mut self, plugin: Plugin, aim: &Aim) {
        let former = Version::of(&self.in_force);
        self.in_force = plugin;
        match aim {
            Aim::Swap(_) => self.earlier.push(former),
            Aim::Rollback | Aim::Quarantine(_) => {
                // Those after the successor were tried first, and refused.
                let successor = Version::of(&self.in_force);
                self.earlier.truncate(self.earlier.iter().rposition(|version| *version == successor).unwrap_or(0));
                self.earlier.retain(|version| matches!(aim, Aim::Rollback) || *version != former);
            }
        }
        self.tidy();
    }

    /// Makes sure that going back leads to something else, and forgets the oldest.
    pub(super) fn tidy(&mut self) {
        let in_force = Version::of(&self.in_force);
        while self.earlier.pop_if(|version| *version == in_force).is_some() {}
        self.earlier.drain(..self.earlier.len().saturating_sub(EARLIER_KEPT));
    }

    pub(super) fn codes(&self) -> impl Iterator<Item = &Code> {
        self.earlier.iter().map(|version| &version.code).chain([self.in_force.code()])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Swap,
    Rollback,
    Quarantine,
    /// The config file named another policy than it had before.
    Config,
}

impl Action {
    pub(crate) const ALL: [Self; 4] = [Self::Swap, Self::Rollback, Self::Quarantine, Self::Config];
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A policy being put in force. This is also how it is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PolicyChange {
    pub(crate) at_ms: i64,
    pub(crate) kind: String,
    pub(crate) action: Action,
    pub(crate) by: String,
    pub(crate) name: String,
    pub(crate) digest: String,
    pub(crate) settings: String,
    pub(crate) detail: String,
}
