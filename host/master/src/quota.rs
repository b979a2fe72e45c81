//! Setting a quota. The answer waits for the reclaimer.

use std::time::Duration;

use apportion_core::{Fault, OfferInfo, RoleInfo};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::driver::{Driver, Handle, QuotaChange, Reclaimed, Stopped, Unavailable};

const RECLAIMER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct QuotaOutcome {
    pub(crate) role: RoleInfo,
    pub(crate) rescinded: Vec<OfferInfo>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum QuotaError {
    #[error(transparent)]
    Refused(#[from] apportion_core::Error),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("the quota is set, but the policies have yet to act on it")]
    Late,
    #[error("the quota is set, but {0}")]
    Fault(Fault),
}

impl Handle {
    pub(crate) async fn set_quota(&self, change: QuotaChange) -> Result<QuotaOutcome, QuotaError> {
        let role = change.role.clone();
        let rescinded = self.change_quotas(|driver| driver.set_quota(change)).await?;
        let role = self.look(move |driver| driver.cluster().role(&role)).await?;
        Ok(QuotaOutcome { role, rescinded })
    }

    /// Returns the offers that the reclaimer takes back in the first round after `set`.
    pub(crate) async fn change_quotas(
        &self,
        set: impl FnOnce(&mut Driver) -> Result<oneshot::Receiver<Reclaimed>, apportion_core::Error> + Send + 'static,
    ) -> Result<Vec<OfferInfo>, QuotaError> {
        let reclaimed = self.ask(set).await??;
        let reclaimed = timeout(RECLAIMER_TIMEOUT, reclaimed).await.map_err(|_| QuotaError::Late)?;
        reclaimed.map_err(|_| Stopped)?.map_err(QuotaError::Fault)
    }
}
