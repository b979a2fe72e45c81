//! Operations whose framework is gone, or has not subscribed since the master started.
//!
//! An orphan keeps its input, so that nobody is offered it, but no role is charged for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use apportion_abi::AgentId;

use super::OperationKey;
use crate::Cluster;
use crate::frameworks::{FrameworkId, Presence};

/// The operations that are listed under `name`.
pub(super) fn listed(index: &BTreeSet<(Arc<str>, OperationKey)>, name: &str) -> Vec<OperationKey> {
    let from = index.range((name.into(), (AgentId(0), 0))..);
    from.take_while(|(other, _)| **other == *name).map(|&(_, key)| key).collect()
}

impl Cluster {
    /// Gives a new operation to its framework, or else lists it for that to claim.
    pub(super) fn find_owner(&mut self, key: OperationKey) {
        let Some(id) = self.record(key).apply.framework.clone() else { return };
        match self.frameworks.find(&id) {
            Some(framework) if self.frameworks[framework].presence != Presence::Removed => self.own(framework, key),
            None if !self.frameworks.is_retired(&id) => drop(self.unclaimed_operations.insert((id, key))),
            _ => {}
        }
    }

    fn own(&mut self, framework: FrameworkId, key: OperationKey) {
        let record = self.record_mut(key);
        record.owner = Some(framework);
        let id = record.apply.id.clone();
        self.frameworks[framework].operations.insert((id, key));
        self.charge_input(key, framework);
    }

    /// A framework has become known, by subscribing or through a task.
    pub(crate) fn claim_operations(&mut self, framework: FrameworkId) {
        let id = self.frameworks[framework].id.clone();
        for key in listed(&self.unclaimed_operations, &id) {
            self.unclaimed_operations.remove(&(id.clone(), key));
            self.own(framework, key);
        }
    }

    /// A framework is being removed.
    pub(crate) fn orphan_operations(&mut self, framework: FrameworkId) {
        for (_, key) in std::mem::take(&mut self.frameworks[framework].operations) {
            self.record_mut(key).owner = None;
            self.uncharge_input(key);
            self.forget_if_unwanted(key);
        }
    }

    pub(super) fn may_be_claimed(&self, key: OperationKey) -> bool {
        let framework = self.record(key).apply.framework.clone();
        self.agents[key.0].details.unclaimed_until.is_some()
            && framework.is_some_and(|framework| self.unclaimed_operations.contains(&(framework, key)))
    }

    /// The frameworks of an agent's operations have had their time to subscribe.
    pub(crate) fn stop_waiting_for_claims(&mut self, agent: AgentId) {
        self.agents[agent].details.unclaimed_until = None;
        for number in self.agents[agent].details.operations.keys().copied().collect::<Vec<_>>() {
            self.forget_if_unwanted((agent, number));
        }
    }
}
