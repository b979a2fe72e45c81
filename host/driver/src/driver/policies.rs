//! What operators can ask about the policies, and of them.

use apportion_abi::Topics;
use apportion_core::{Error, PolicyKind};
use apportion_runtime::{Capture, Plugin};

use super::Driver;
use crate::policy::{PolicyManager, PolicyStatus, ShadowStatus, SwapRequest};

impl Driver {
    pub fn policy_manager(&self) -> &PolicyManager {
        &self.rounds.manager
    }

    pub fn policies(&self) -> Vec<PolicyStatus> {
        PolicyKind::ALL.map(|kind| self.policy_manager().status(kind, &self.cluster)).into()
    }

    /// Takes all that any policy could be told now. The rest of the work is left to the closure, for another thread.
    pub fn capture(&self) -> impl FnOnce() -> Capture + Send + use<> {
        let (now, snapshot) = (self.cluster.now(), self.cluster.snapshot(Topics::all()));
        let in_force = PolicyKind::ALL.map(|kind| self.policy_manager().in_force(kind).clone());
        move || Capture::new(now, snapshot, &in_force)
    }

    pub fn change_policy(&mut self, request: SwapRequest) {
        self.rounds.manager.request(request, &mut self.cluster);
    }

    pub fn start_shadow(&mut self, plugin: Plugin, by: &str) -> ShadowStatus {
        self.rounds.manager.start_shadow(plugin, by, &mut self.cluster)
    }

    pub fn stop_shadow(&mut self, kind: PolicyKind, by: &str) -> Result<ShadowStatus, Error> {
        self.rounds.manager.stop_shadow(kind, by)
    }
}
