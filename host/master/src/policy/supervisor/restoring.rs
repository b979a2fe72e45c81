//! Starting with the policies that were in force.

use std::collections::VecDeque;
use std::sync::Arc;

use apportion_core::{PolicyKind, RestoreError, Time};
use tracing::{info, warn};

use super::{Stall, Supervisor};
use crate::metrics::Metrics;
use crate::policy::lineage::{Lineage, Version};
use crate::policy::records::{Records, Saver, State};
use crate::policy::{Action, Configured};

impl Supervisor {
    /// A stored policy stays in force unless the config file has been edited to name another. This blocks.
    pub(crate) fn restore(
        configured: Configured,
        metrics: Arc<Metrics>,
        records: &Records,
        now: Time,
    ) -> Result<Self, RestoreError> {
        let state = State::read(records)?;
        let mut supervisor = Self {
            lineages: configured.plugins.clone().map(|in_force| Lineage { in_force, earlier: Vec::new() }),
            configured,
            healths: Default::default(),
            shadows: Default::default(),
            changes: state.changes.clone(),
            saver: Saver::new(records),
            is_saved: false,
            orders: VecDeque::new(),
            underway: None,
            followed: None,
            stall: Stall::default(),
            metrics,
        };
        for kind in PolicyKind::ALL {
            let is_reconfigured = state.is_reconfigured(supervisor.in_force(kind));
            supervisor.resume(kind, state.versions(kind, records)?, is_reconfigured, now);
            let plugin = supervisor.in_force(kind);
            info!(kind = %kind, name = plugin.info().name, digest = plugin.info().digest, "policy loaded");
            supervisor.lack_of_consent(plugin).inspect(|warning| warn!(reclaimer = plugin.info().name, "{warning}"));
        }
        Ok(supervisor)
    }

    /// The configured policy is in force when this is called.
    fn resume(&mut self, kind: PolicyKind, mut versions: Vec<Version>, is_reconfigured: bool, now: Time) {
        let (lineage, mut refusal) = (&mut self.lineages[kind as usize], None);
        let (configured, mut refused) = (Version::of(&lineage.in_force), Vec::new());
        while !is_reconfigured && let Some(version) = versions.pop_if(|version| *version != configured) {
            match self.configured.loader.load(kind, &version.code, &version.settings) {
                Ok(plugin) => {
                    lineage.in_force = plugin;
                    break;
                }
                Err(error) => {
                    refusal.get_or_insert(error.to_string());
                    refused.insert(0, version);
                }
            }
        }
        lineage.earlier = versions;
        lineage.tidy();
        // The cause may be a slip in the config. Once that is mended, a rollback brings them back.
        lineage.earlier.append(&mut refused);
        match refusal {
            Some(refusal) => self.log_change(kind, Action::Quarantine, "the master", refusal, now),
            None if is_reconfigured => self.log_change(kind, Action::Config, "the config file", String::new(), now),
            None => {}
        }
    }
}
