//! Setting a quota, or trying one out. Either way the answer waits for the reclaimer.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{Fault, OfferInfo, PolicyKind, RoleInfo};

use tokio::sync::{Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::driver::{Driver, Handle, QuotaChange, Reclaimed, Stopped, Unavailable};

const RECLAIMER_TIMEOUT: Duration = Duration::from_secs(30);
/// Each dry run has a copy of the cluster, and an instance of the reclaimer with its own memory.
const MAX_DRY_RUNS: usize = 2;

#[derive(Clone)]
pub(crate) struct Quotas {
    driver: Handle,

    dry_runs: Arc<Semaphore>,
}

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
    #[error("nothing has changed, and the dry run took too long")]
    DryRunLate,
    #[error("nothing has changed, and in the dry run {0}")]
    DryRunFault(String),
}

impl Quotas {
    pub(crate) fn new(driver: Handle) -> Self {
        Self { driver, dry_runs: Arc::new(Semaphore::new(MAX_DRY_RUNS)) }
    }

    pub(crate) async fn set(&self, change: QuotaChange) -> Result<QuotaOutcome, QuotaError> {
        let role = change.role.clone();
        let rescinded = self.change(|driver| driver.set_quota(change)).await?;
        let role = self.driver.look(move |driver| driver.cluster().role(&role)).await?;
        Ok(QuotaOutcome { role, rescinded })
    }

    /// Returns the offers that the reclaimer takes back in the first round after `set`.
    pub(crate) async fn change(
        &self,
        set: impl FnOnce(&mut Driver) -> Result<oneshot::Receiver<Reclaimed>, apportion_core::Error> + Send + 'static,
    ) -> Result<Vec<OfferInfo>, QuotaError> {
        let reclaimed = self.driver.ask(set).await??;
        let reclaimed = timeout(RECLAIMER_TIMEOUT, reclaimed).await.map_err(|_| QuotaError::Late)?;
        reclaimed.map_err(|_| Stopped)?.map_err(QuotaError::Fault)
    }

    pub(crate) async fn dry_run(&self, change: QuotaChange) -> Result<QuotaOutcome, QuotaError> {
        timeout(RECLAIMER_TIMEOUT, self.preview(change)).await.map_err(|_| QuotaError::DryRunLate)?
    }

    async fn preview(&self, change: QuotaChange) -> Result<QuotaOutcome, QuotaError> {
        let turn = self.dry_runs.clone().acquire_owned().await.map_err(|_| Stopped)?;
        let look = move |driver: &mut Driver| {
            let reclaimer = driver.supervisor().in_force(PolicyKind::Reclaimer).clone();
            (driver.preview_quota(&change, reclaimer.topics()), reclaimer, driver.cluster().now())
        };
        let (preview, reclaimer, now) = self.driver.ask(look).await?;
        let mut preview = preview?;

        let snapshot = mem::take(&mut preview.snapshot);
        let proposal = spawn_blocking(move || {
            // Held here, because the work goes on even if the caller has given up.
            let _turn = turn;
            reclaimer.preview(snapshot, now).map_err(|fault| fault.to_string())
        });
        let proposal =
            proposal.await.unwrap_or_else(|error| Err(error.to_string())).map_err(QuotaError::DryRunFault)?;
        let describe = move |driver: &Driver| QuotaOutcome {
            rescinded: driver.cluster().previewed_rescinds(&preview, &proposal),
            role: preview.role,
        };
        Ok(self.driver.look(describe).await?)
    }
}
