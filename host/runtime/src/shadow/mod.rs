//! Running a candidate on the live policies' rounds, and comparing its answers with theirs.

mod decisions;
mod mirror;
mod report;

use std::collections::BTreeSet;

use apportion_abi::Update;
use apportion_core::{Cost, Fault, Policy, PolicyKind, Proposal, RoundInput};

use self::decisions::Decision;
use self::mirror::Mirror;
pub use self::report::{Difference, RoleEffect, ShadowReport};
use crate::{Plugin, Policies};

/// A candidate whose answers are never applied. It must be given a snapshot and then every round, with
/// all the topics of the candidate and of the live policies.
pub struct Shadow {
    kind: PolicyKind,
    policies: Policies,
    mirror: Mirror,
    /// What the last proposal touched, as it really was. The policies have assumed otherwise.
    corrections: Vec<Update>,
    /// What only the candidate proposed in the last round.
    unheeded: BTreeSet<Decision>,
}

impl Shadow {
    /// `plugins` are the live ones, with the candidate in the place of its `kind`.
    pub fn new(kind: PolicyKind, plugins: [Plugin; 3], seed: u64) -> Self {
        let policies = Policies::around(kind, plugins, seed);
        Self { kind, policies, mirror: Mirror::default(), corrections: Vec::new(), unheeded: BTreeSet::new() }
    }

    /// Runs the round in which the live policies proposed `live`. After a fault it is of no further use.
    pub fn compare(&mut self, mut input: RoundInput, live: &Proposal) -> Result<Comparison<'_>, Fault> {
        let now = input.now;
        input.all_changes().for_each(|change| self.mirror.note(change));
        input.changes.splice(0..0, self.corrections.drain(..));
        let proposal = self.policies.propose(input);
        proposal.faults().first().cloned().map_or(Ok(()), Err)?;

        let mut surplus = decisions::count(self.kind, &proposal);
        self.corrections =
            self.mirror.restate(surplus.keys(), proposal.supposed()).into_iter().map(Update::Change).collect();
        for (decision, count) in decisions::count(self.kind, live) {
            *surplus.entry(decision).or_default() -= count;
        }
        surplus.retain(|_, count| *count != 0);

        // What the candidate wants and never gets, it asks for in every round. That is one difference.
        let unheeded = surplus.iter().filter(|entry| *entry.1 > 0).map(|entry| entry.0.clone()).collect();
        let repeats = std::mem::replace(&mut self.unheeded, unheeded);
        if self.unheeded.len() == surplus.len() {
            surplus.retain(|decision, _| !repeats.contains(decision));
        }
        Ok(Comparison { now, cost: proposal.cost(self.kind), surplus, mirror: &self.mirror })
    }
}

/// How one round went, for a [`ShadowReport`] to add up.
pub struct Comparison<'a> {
    now: apportion_core::Time,
    /// What the candidate took.
    pub cost: Option<Cost>,
    /// How many more times the candidate made each decision than the live policy did.
    surplus: decisions::Counts,
    mirror: &'a Mirror,
}
