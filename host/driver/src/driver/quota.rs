//! Changes to roles' quotas and weights.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_abi::Topics;
use apportion_core::{Error, OfferInfo, Quota, QuotaPreview, RoleInfo};
use apportion_types::{Quantities, Role};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::info;

use super::{Driver, Handle, Reclaimed};
use crate::error::RequestError;
use crate::error::Unavailable::Stopped;

const RECLAIMER_TIMEOUT: Duration = Duration::from_secs(30);

/// A change to a role's quota. A part that is `None` stays as it is.
#[derive(Debug)]
pub struct QuotaChange {
    pub role: Role,
    pub guarantee: Option<Quantities>,
    pub limit: Option<Quantities>,
    pub force: bool,
}

#[derive(Debug)]
pub struct QuotaOutcome {
    pub role: RoleInfo,
    pub rescinded: Vec<OfferInfo>,
}

impl Handle {
    /// Returns once the reclaimer has acted on the change.
    pub async fn set_quota(&self, change: QuotaChange) -> Result<QuotaOutcome, RequestError> {
        let role = change.role.clone();
        let rescinded = self.change_quotas(|driver| driver.set_quota(change)).await?;
        let role = self.look(move |driver| driver.cluster.view().role(&role)).await?;
        Ok(QuotaOutcome { role, rescinded })
    }

    /// Returns the offers that the reclaimer takes back in the first round after `set`.
    pub async fn change_quotas(
        &self,
        set: impl FnOnce(&mut Driver) -> Result<oneshot::Receiver<Reclaimed>, Error> + Send + 'static,
    ) -> Result<Vec<OfferInfo>, RequestError> {
        let late = RequestError::TimedOut("the quota is set, but the policies have yet to act on it");
        let reclaimed = timeout(RECLAIMER_TIMEOUT, self.request(set).await?).await.map_err(|_| late)?;
        let failed = |fault| RequestError::PolicyFailed(format!("the quota is set, but {fault}"));
        reclaimed.map_err(|_| Stopped)?.map_err(failed)
    }
}

impl Driver {
    /// The receiver gets its answer once a round that knows of the change has been committed.
    pub fn set_quota(&mut self, change: QuotaChange) -> Result<oneshot::Receiver<Reclaimed>, Error> {
        let quota = self.quota_after(&change);
        self.cluster.set_quota(&change.role, &quota, change.force)?;
        log_quota(&change.role, &quota, change.force);
        self.record_role(&change.role);
        Ok(self.rounds.await_next())
    }

    /// Like [`set_quota`](Self::set_quota), for all of these roles or none. There must be at least one.
    pub fn set_quotas(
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

    /// Sets all of these weights or none. An error comes with the index of the weight that is refused.
    pub fn set_weights(&mut self, weights: &[(Role, f64)]) -> Result<(), (usize, Error)> {
        let former = Vec::from_iter(weights.iter().map(|(role, _)| (role, self.cluster.view().role(role).weight)));
        for (index, (role, weight)) in weights.iter().enumerate() {
            if let Err(error) = self.cluster.set_weight(role, *weight) {
                // These cannot be refused, since they were in force.
                former[..index].iter().for_each(|&(role, weight)| _ = self.cluster.set_weight(role, weight));
                return Err((index, error));
            }
        }
        for (role, weight) in weights {
            info!(role = role.as_str(), weight, "weight set");
            self.record_role(role);
        }
        Ok(())
    }
}

fn log_quota(role: &Role, quota: &Quota, force: bool) {
    let (guarantee, limit) = (quota.guarantee.to_string(), quota.limit.to_string());
    info!(role = role.as_str(), guarantee, limit, force, "quota set");
}
