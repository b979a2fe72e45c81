//! What operators can ask about the policies, and of them.

use apportion_core::{Error, PolicyKind};
use apportion_runtime::Plugin;

use super::Driver;
use crate::policy::{Order, PolicyStatus, ShadowStatus, Supervisor};

impl Driver {
    pub(crate) fn supervisor(&self) -> &Supervisor {
        &self.rounds.supervisor
    }

    pub(crate) fn policies(&self) -> Vec<PolicyStatus> {
        PolicyKind::ALL.map(|kind| self.supervisor().status(kind, self.cluster.now())).into()
    }

    pub(crate) fn change_policy(&mut self, order: Order) {
        self.rounds.supervisor.order(order, &mut self.cluster);
    }

    pub(crate) fn start_shadow(&mut self, plugin: Plugin, by: &str) -> ShadowStatus {
        self.rounds.supervisor.start_shadow(plugin, by, &mut self.cluster)
    }

    pub(crate) fn stop_shadow(&mut self, kind: PolicyKind, by: &str) -> Result<ShadowStatus, Error> {
        self.rounds.supervisor.stop_shadow(kind, by)
    }

    pub(super) fn policies_changed(&mut self) {
        self.cluster.name_policies(self.rounds.supervisor.names());
    }
}
