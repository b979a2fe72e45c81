//! Asking throwaway instances of the policies in force what they would do about a quota or a job.

use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use apportion_core::{DryRun, Fault, JobSpec, Policy, PolicyKind, Proposal};
use apportion_runtime::STACK_BYTES;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use crate::driver::{Driver, Handle, QuotaChange, Stopped, Unavailable};
use crate::quota::QuotaOutcome;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Each has a copy of the cluster, and instances of policies with their own memory.
const MAX_AT_ONCE: usize = 2;

pub(crate) struct DryRuns {
    driver: Handle,
    turns: Arc<Semaphore>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DryRunError {
    #[error(transparent)]
    Refused(#[from] apportion_core::Error),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("nothing has changed, and the dry run took too long")]
    Late,
    #[error("nothing has changed, and in the dry run {0}")]
    Fault(String),
}

impl DryRuns {
    pub(crate) fn new(driver: Handle) -> Self {
        Self { driver, turns: Arc::new(Semaphore::new(MAX_AT_ONCE)) }
    }

    pub(crate) async fn quota(&self, change: QuotaChange) -> Result<QuotaOutcome, DryRunError> {
        self.in_turn(|turn| async move {
            let look = move |driver: &mut Driver| {
                let reclaimer = driver.supervisor().in_force(PolicyKind::Reclaimer).clone();
                (driver.preview_quota(&change, reclaimer.topics()), reclaimer, driver.cluster().now())
            };
            let (preview, reclaimer, now) = self.driver.ask(look).await?;
            let mut preview = preview?;
            let snapshot = mem::take(&mut preview.snapshot);
            let proposal = decide(turn, move || reclaimer.preview(snapshot, now)).await?;
            let describe = move |driver: &Driver| QuotaOutcome {
                rescinded: driver.cluster().previewed_rescinds(&preview, &proposal),
                role: preview.role,
            };
            Ok(self.driver.look(describe).await?)
        })
        .await
    }

    pub(crate) async fn job(&self, spec: JobSpec) -> Result<DryRun, DryRunError> {
        self.in_turn(|turn| async move {
            let look = move |driver: &mut Driver| {
                let policies = driver.supervisor().policies();
                let topics = policies.wanted(driver.cluster().now()).snapshot.expect("new policies want a snapshot");
                (driver.preview_job(spec, topics), policies)
            };
            let (preview, policies) = self.driver.ask(look).await?;
            let mut preview = preview?;
            let (snapshot, now) = (mem::take(&mut preview.snapshot), preview.now);
            let proposal = decide(turn, move || policies.preview(snapshot, now)).await?;
            Ok(self.driver.ask(move |driver| driver.previewed_job(&preview, &proposal)).await??)
        })
        .await
    }

    async fn in_turn<T, F: Future<Output = Result<T, DryRunError>>>(
        &self,
        run: impl FnOnce(OwnedSemaphorePermit) -> F,
    ) -> Result<T, DryRunError> {
        let work = async {
            let turn = self.turns.clone().acquire_owned().await.map_err(|_| Stopped)?;
            run(turn).await
        };
        timeout(TIMEOUT, work).await.map_err(|_| DryRunError::Late)?
    }
}

async fn decide(
    turn: OwnedSemaphorePermit,
    preview: impl FnOnce() -> Result<Proposal, Fault> + Send + 'static,
) -> Result<Proposal, DryRunError> {
    let (reply, answer) = oneshot::channel();
    let work = move || {
        // Held here, because the work goes on even if the caller has given up.
        let _turn = turn;
        let _ = reply.send(preview());
    };
    // The runtime's own threads have too little stack for a placer on top of an allocator.
    let thread = thread::Builder::new().name("dry-run".to_owned()).stack_size(STACK_BYTES).spawn(work);
    thread.map_err(|error| DryRunError::Fault(format!("no thread could be started: {error}")))?;
    let proposal = answer.await.map_err(|_| DryRunError::Fault("its thread panicked".to_owned()))?;
    proposal.map_err(|fault| DryRunError::Fault(fault.to_string()))
}
