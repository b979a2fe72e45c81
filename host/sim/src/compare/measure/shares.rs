//! What each role holds, against what it wants and what it is due.

use std::collections::BTreeMap;

use apportion_types::Role;

use super::{add, ratio};

#[derive(Default)]
pub(super) struct Shares {
    /// The roles that have tasks, waiting or running.
    active: BTreeMap<Role, Tasks>,
    weights: BTreeMap<Role, f64>,
    guarantees: BTreeMap<Role, Vec<f64>>,
}

struct Tasks {
    held: Vec<f64>,
    /// By running and waiting tasks together.
    wanted: Vec<f64>,
}

impl Shares {
    pub(super) fn set_rules(&mut self, role: &Role, weight: f64, guarantee: Vec<f64>) {
        self.weights.insert(role.clone(), weight);
        self.guarantees.insert(role.clone(), guarantee);
        self.guarantees.retain(|_, guarantee| guarantee.iter().any(|&amount| amount > 0.0));
    }

    /// Changes how many tasks of one size a role has in all, and how many of them run.
    pub(super) fn count(&mut self, role: &Role, size: &[f64], in_all: f64, running: f64) {
        let none = || Tasks { held: vec![0.0; size.len()], wanted: vec![0.0; size.len()] };
        let tasks = self.active.entry(role.clone()).or_insert_with(none);
        add(&mut tasks.wanted, size, in_all);
        add(&mut tasks.held, size, running);
        if tasks.wanted.iter().all(|&amount| amount <= 0.0) {
            self.active.remove(role);
        }
    }

    /// The percentage of what roles hold that they would keep, were it divided by weighted max-min fairness.
    pub(super) fn fairness(&self, capacity: &[f64]) -> f64 {
        let dominant = |amounts: &[f64]| amounts.iter().zip(capacity).map(|(&a, &b)| ratio(a, b)).fold(0.0, f64::max);
        let weight = |role| self.weights.get(role).copied().unwrap_or(1.0);
        let claims = self.active.iter().map(|(role, it)| (dominant(&it.held), dominant(&it.wanted), weight(role)));
        let mut claims: Vec<_> = claims.collect();
        // The modest are served first, and what they leave goes to the rest.
        claims.sort_by(|(_, a, a_weight), (_, b, b_weight)| (a / a_weight).total_cmp(&(b / b_weight)));

        let total: f64 = claims.iter().map(|(held, _, _)| held).sum();
        let (mut left, mut weights, mut excess) = (total, claims.iter().map(|(_, _, weight)| weight).sum(), 0.0);
        for (held, wanted, weight) in claims {
            let fair = wanted.min(ratio(left * weight, f64::max(weights, weight)));
            excess += (held - fair).max(0.0);
            (left, weights) = (left - fair, weights - weight);
        }
        100.0 - ratio(100.0 * excess, total)
    }

    /// How much of their guarantees roles want, and how much of that they lack, in shares of the cluster.
    pub(super) fn owed_and_unmet(&self, capacity: &[f64]) -> (f64, f64) {
        let (mut owed, mut unmet) = (0.0, 0.0);
        for (role, guarantee) in &self.guarantees {
            let namesakes = self.active.range(role..).take_while(|(it, _)| it.as_str().starts_with(role.as_str()));
            let subtree = namesakes.filter(|(it, _)| it.is_within(role)).map(|(_, tasks)| tasks);
            for (resource, (guaranteed, &capacity)) in guarantee.iter().zip(capacity).enumerate() {
                let due = guaranteed.min(subtree.clone().map(|tasks| tasks.wanted[resource]).sum());
                let held: f64 = subtree.clone().map(|tasks| tasks.held[resource]).sum();
                owed += ratio(due, capacity);
                unmet += ratio((due - held).max(0.0), capacity);
            }
        }
        (owed, unmet)
    }
}
