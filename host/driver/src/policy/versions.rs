//! The policy in force, and those that it could go back to.

use apportion_runtime::{Code, Plugin, Settings};

use super::SwapGoal;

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

pub(super) struct Versions {
    pub(super) in_force: Plugin,
    /// Oldest first.
    pub(super) earlier: Vec<Version>,
}

impl Versions {
    pub(super) fn replace(&mut self, plugin: Plugin, goal: &SwapGoal) {
        let former = Version::of(&self.in_force);
        self.in_force = plugin;
        match goal {
            // It is the same policy, so what it could go back to stays as it is.
            SwapGoal::Set(_) => return,
            SwapGoal::Swap(_) => self.earlier.push(former),
            SwapGoal::Rollback | SwapGoal::Quarantine(_) => {
                // Those after the successor were tried first, and refused.
                let successor = Version::of(&self.in_force);
                self.earlier.truncate(self.earlier.iter().rposition(|version| *version == successor).unwrap_or(0));
                self.earlier.retain(|version| matches!(goal, SwapGoal::Rollback) || *version != former);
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
