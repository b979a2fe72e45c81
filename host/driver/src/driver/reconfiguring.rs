//! Taking up an edited config file while the cluster runs.

use std::collections::BTreeMap;

use apportion_core::{Config, Error, RoleSettings};
use apportion_types::Role;

use super::Driver;
use crate::policy::Watchdog;

impl Driver {
    /// Applies all of this or, if the roles' quotas do not fit those that operators have set, none. The roles must be
    /// valid by themselves.
    pub fn reconfigure(
        &mut self,
        config: Config,
        roles: BTreeMap<Role, RoleSettings>,
        watchdog: Watchdog,
    ) -> Result<(), Error> {
        let edited = self.cluster.edited_roles(&roles);
        if !edited.is_empty() {
            let quotas = edited.iter().map(|(role, settings)| (role.clone(), settings.quota.clone())).collect();
            drop(self.set_quotas(&quotas, true)?);
            let weights = Vec::from_iter(edited.into_iter().map(|(role, settings)| (role, settings.weight)));
            self.set_weights(&weights).map_err(|(_, error)| error)?;
        }
        self.rounds.manager.reconfigure(watchdog, config.preemptions_per_minute > 0);
        self.cluster.reconfigure(config, roles);
        Ok(())
    }
}
