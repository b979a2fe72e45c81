//! Weights and quota, which come both from operators' calls and from the config file.
//!
//! Whichever said something last is in force. So a setting of the file counts only if it differs from what the
//! file said when it was last read.

use std::collections::{BTreeMap, BTreeSet};

use apportion_types::{Invalid, Role};

use super::convert::{read_amounts, write_amounts};
use super::{RestoreError, Saving, records};
use crate::cluster::Timer;
use crate::{Cluster, Config, Error, Quota};

#[derive(Debug, Clone, PartialEq)]
pub struct RoleSettings {
    pub weight: f64,
    pub quota: Quota,
}

impl Default for RoleSettings {
    fn default() -> Self {
        Self { weight: 1.0, quota: Quota::default() }
    }
}

#[derive(Default)]
pub(super) struct SavedRole {
    in_force: RoleSettings,
    configured: RoleSettings,
}

impl RoleSettings {
    fn write(&self) -> records::RoleSettings {
        let (guarantee, limit) = (write_amounts(&self.quota.guarantee), write_amounts(&self.quota.limit));
        records::RoleSettings { weight: self.weight, guarantee, limit }
    }

    fn read(record: Option<records::RoleSettings>) -> Result<Self, Invalid> {
        let Some(records::RoleSettings { weight, guarantee, limit }) = record else { return Ok(Self::default()) };
        Ok(Self { weight, quota: Quota { guarantee: read_amounts(guarantee)?, limit: read_amounts(limit)? } })
    }
}

impl SavedRole {
    pub(super) fn read(record: records::Role) -> Result<Self, Invalid> {
        Ok(Self { in_force: RoleSettings::read(record.in_force)?, configured: RoleSettings::read(record.configured)? })
    }

    fn with_edits(self, file: RoleSettings) -> RoleSettings {
        fn latest<T: PartialEq>(in_force: T, configured: T, file: T) -> T {
            if file == configured { in_force } else { file }
        }
        let Self { in_force, configured } = self;
        let guarantee = latest(in_force.quota.guarantee, configured.quota.guarantee, file.quota.guarantee);
        let limit = latest(in_force.quota.limit, configured.quota.limit, file.quota.limit);
        RoleSettings {
            weight: latest(in_force.weight, configured.weight, file.weight),
            quota: Quota { guarantee, limit },
        }
    }
}

impl Cluster {
    fn role_settings(&self, role: &Role) -> RoleSettings {
        let weight = self.roles.find(role).map_or(1.0, |id| self.roles[id].settings.weight);
        RoleSettings { weight, quota: self.quota(role) }
    }

    /// The roles that `file` has edited since it was last read, each with the settings that it is to have.
    pub fn edited_roles(&self, file: &BTreeMap<Role, RoleSettings>) -> BTreeMap<Role, RoleSettings> {
        let Some(Saving { configured, .. }) = &self.saving else { return file.clone() };
        let edit = |role: &Role| {
            let [configured, file] = [configured, file].map(|all| all.get(role).cloned().unwrap_or_default());
            let saved = SavedRole { in_force: self.role_settings(role), configured };
            (saved.configured != file).then(|| (role.clone(), saved.with_edits(file)))
        };
        configured.keys().chain(file.keys()).filter_map(edit).collect()
    }

    /// Takes up an edited config file, whose [edits to roles](Self::edited_roles) the caller has applied. The instance,
    /// the minimum offer and the completing time stay as they are, and so do the deadlines of all but offers.
    pub fn reconfigure(&mut self, config: Config, file: BTreeMap<Role, RoleSettings>) {
        self.edited_roles(&file).keys().for_each(|role| self.roles.unsaved.note(role));
        if let Some(saving) = &mut self.saving {
            saving.configured = file;
        }
        let Config { instance, minimum_offer, job_completing_time, .. } = self.config.clone();
        self.config = Config { instance, minimum_offer, job_completing_time, ..config };
        // An offer's timer is found by the timeout, when the offer ends.
        self.timers.retain(|(_, timer)| !matches!(timer, Timer::Offer(_)));
        if let Some(timeout) = self.config.offer_timeout {
            self.timers.extend(self.offers.iter().map(|(id, offer)| (offer.made_at + timeout, Timer::Offer(id))));
        }
        self.call_for_round();
    }

    /// `None` if there is nothing to say about the role.
    pub(super) fn role_record(&self, role: &Role) -> Option<records::Role> {
        let in_force = self.role_settings(role);
        let configured = self.saving.as_ref().and_then(|saving| saving.configured.get(role));
        (configured.is_some() || in_force != RoleSettings::default()).then(|| records::Role {
            in_force: Some(in_force.write()),
            configured: configured.map(RoleSettings::write),
        })
    }

    /// Returns the roles that the file has edited.
    pub(super) fn restore_roles(
        &mut self,
        mut saved: BTreeMap<Role, SavedRole>,
        file: &BTreeMap<Role, RoleSettings>,
    ) -> Result<Vec<Role>, RestoreError> {
        let mut edited = Vec::new();
        for role in BTreeSet::from_iter(saved.keys().chain(file.keys()).cloned()) {
            let (saved, file) = (saved.remove(&role).unwrap_or_default(), file.get(&role).cloned().unwrap_or_default());
            if file == saved.configured {
                // These fitted together before, and checking each against all the others takes long.
                let RoleSettings { weight, quota } = saved.in_force;
                let set = self.set_weight(&role, weight).and_then(|()| self.put_quota(&role, &quota));
                set.map_err(|error| RestoreError::damaged(super::key::Key::Role(role.as_str()), error))?;
            } else {
                edited.push((role, saved.with_edits(file)));
            }
        }
        for (role, RoleSettings { weight, quota }) in &edited {
            let set = self.set_weight(role, *weight).and_then(|()| self.set_quota(role, quota, true));
            set.map_err(|cause: Error| RestoreError::Role { role: role.clone(), cause })?;
        }
        Ok(edited.into_iter().map(|(role, _)| role).collect())
    }
}
