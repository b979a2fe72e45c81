//! Changes to roles' quotas and weights.

use std::collections::BTreeMap;

use apportion_abi::wire::Topics;
use apportion_core::{Error, Quota, QuotaPreview, RoleInfo};
use apportion_types::{Quantities, Role};
use tokio::sync::oneshot;
use tracing::info;

use super::Driver;
use super::rounds::Reclaimed;

/// A part that is `None` stays as it is.
#[derive(Debug)]
pub(crate) struct QuotaChange {
    pub(crate) role: Role,
    pub(crate) guarantee: Option<Quantities>,
    pub(crate) limit: Option<Quantities>,
    pub(crate) force: bool,
}

impl Driver {
    /// The receiver gets its answer once a round that knows of the change has been committed.
    pub(crate) fn set_quota(&mut self, change: QuotaChange) -> Result<oneshot::Receiver<Reclaimed>, Error> {
        let quota = self.quota_after(&change);
        self.cluster.set_quota(&change.role, &quota, change.force)?;
        log_quota(&change.role, &quota, change.force);
        self.record_role(&change.role);
        Ok(self.rounds.await_next())
    }

    /// Like [`set_quota`](Self::set_quota), for all of these roles or none. There must be at least one.
    pub(crate) fn set_quotas(
        &mut self,
        quotas: &BTreeMap<Role, Quota>,
        force: bool,
    ) -> Result<oneshot::Receiver<Reclaimed>, Error> {
        let former = quotas.keys().map(|role| (role.clone(), self.cluster.quota(role))).collect();
        if let Err(error) = self.replace_quotas(quotas, force) {
            self.replace_quotas(&former, true)?;
            return Err(error);
        }
        quotas.iter().for_each(|(role, quota)| log_quota(role, quota, force));
        quotas.keys().for_each(|role| self.record_role(role));
        Ok(self.rounds.await_next())
    }

    /// Any part of a valid set of quotas is valid, so once the old ones are gone the order does not matter.
    fn replace_quotas(&mut self, quotas: &BTreeMap<Role, Quota>, force: bool) -> Result<(), Error> {
        quotas.keys().try_for_each(|role| self.cluster.set_quota(role, &Quota::default(), true))?;
        quotas.iter().try_for_each(|(role, quota)| self.cluster.set_quota(role, quota, force))
    }

    pub(crate) fn preview_quota(&mut self, change: &QuotaChange, topics: Topics) -> Result<QuotaPreview, Error> {
        self.cluster.preview_quota(&change.role, &self.quota_after(change), change.force, topics)
    }

    fn quota_after(&self, change: &QuotaChange) -> Quota {
        let former = self.cluster.quota(&change.role);
        Quota {
            guarantee: change.guarantee.clone().unwrap_or(former.guarantee),
            limit: change.limit.clone().unwrap_or(former.limit),
        }
    }

    pub(crate) fn set_weight(&mut self, role: &Role, weight: f64) -> Result<RoleInfo, Error> {
        self.cluster.set_weight(role, weight)?;
        info!(role = role.as_str(), weight, "weight set");
        self.record_role(role);
        Ok(self.cluster.role(role))
    }
}

fn log_quota(role: &Role, quota: &Quota, force: bool) {
    let (guarantee, limit) = (quota.guarantee.to_string(), quota.limit.to_string());
    info!(role = role.as_str(), guarantee, limit, force, "quota set");
}
