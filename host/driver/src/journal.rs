//! Group commit: one batch is on its way to the store while the next one gathers.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use apportion_store::{self as store, Batch, Space, Store};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};
use tracing::{error, info};

use crate::error::Error;
use crate::gate::{Blocked, Gate, Turn};
use crate::metrics::Metrics;

/// A commit that takes longer than this, and a second for each `STALL_BYTES`, counts as failing until it ends.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const STALL_BYTES: usize = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Journal {
    gate: Gate,
    store: Store,
    /// Where commits run. The driver's own runtime has no thread to spare.
    runtime: tokio::runtime::Handle,
    gathered: Batch,
    in_flight: Option<InFlight>,
    failure: Option<Arc<str>>,
    /// No commit starts before this.
    retry_at: Option<Instant>,
    metrics: Arc<Metrics>,
}

struct InFlight {
    writes: Arc<Batch>,
    /// The last turn that needs nothing more than these writes.
    covers: Turn,
    stalls_at: Instant,
    commit: JoinHandle<Result<(), store::Error>>,
}

/// What the store has done.
#[derive(PartialEq, Eq)]
pub(crate) enum Progress {
    Other,
    /// It has taken a batch, after failing.
    Recovered,
}

impl Journal {
    /// Must be called on a runtime that outlasts the driver.
    pub(crate) fn new(store: Store, metrics: Arc<Metrics>) -> Self {
        let (gate, gathered, runtime) = (Gate::default(), Batch::default(), tokio::runtime::Handle::current());
        Self { gate, store, runtime, gathered, in_flight: None, failure: None, retry_at: None, metrics }
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.gate
    }

    pub(crate) fn space(&self) -> Option<Space> {
        self.store.space()
    }

    /// Why the store takes no writes, for as long as that lasts.
    pub(crate) fn failure(&self) -> Option<&Arc<str>> {
        self.failure.as_ref()
    }

    pub(crate) fn write(&mut self, key: String, value: Option<Vec<u8>>) {
        match value {
            Some(value) => self.gathered.put(key, value),
            None => self.gathered.delete(key),
        }
    }

    /// Whether [`end_turn`](Self::end_turn) would start a commit, given something to write.
    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.is_none() && self.retry_at.is_none()
    }

    /// Whether all that it has been given is durable.
    pub(crate) fn is_settled(&self) -> bool {
        self.in_flight.is_none() && self.gathered.is_empty()
    }

    /// Lets what was said in this turn through as soon as it may. `has_more` is whether the turn depends on
    /// writes that are not in the journal yet.
    pub(crate) fn end_turn(&mut self, has_more: bool) -> Result<(), Error> {
        self.store.check_term()?;
        let turn = self.gate.turn();
        if self.gathered.is_empty() && !has_more {
            match &mut self.in_flight {
                Some(in_flight) => in_flight.covers = turn,
                None => self.gate.open_through(turn),
            }
        } else if self.is_idle() && !has_more {
            let writes = Arc::new(std::mem::take(&mut self.gathered));
            let bytes: usize = writes.iter().filter_map(|(_, value)| value).map(<[u8]>::len).sum();
            let stalls_at = Instant::now() + STALL_TIMEOUT + Duration::from_secs((bytes / STALL_BYTES) as u64);
            let (store, batch, metrics) = (self.store.clone(), writes.clone(), self.metrics.clone());
            let commit = self.runtime.spawn(async move {
                let started = Instant::now();
                let outcome = store.commit(&batch).await;
                metrics.store_writes.record(started.elapsed());
                metrics.store_failures.inc_by(outcome.is_err().into());
                outcome
            });
            self.in_flight = Some(InFlight { writes, covers: turn, stalls_at, commit });
        }
        Ok(())
    }

    /// Waits until a commit ends or stalls, or it is time to try again. Safe to cancel.
    pub(crate) async fn progress(&mut self) -> Result<Progress, Error> {
        if let Some(retry_at) = self.retry_at {
            sleep_until(retry_at).await;
            self.retry_at = None;
            return Ok(Progress::Other);
        }
        let Some(in_flight) = &mut self.in_flight else { return pending().await };
        let outcome = tokio::select! {
            biased;
            outcome = &mut in_flight.commit => outcome.map_err(|_| Error::Panicked { thread: "store" })?,
            () = sleep_until(in_flight.stalls_at), if self.failure.is_none() => {
                self.fail(format!("a write has not ended after {} s", STALL_TIMEOUT.as_secs()));
                return Ok(Progress::Other);
            }
        };
        let InFlight { writes, covers, .. } = self.in_flight.take().expect("it was awaited just now");
        match outcome {
            Ok(()) => {
                self.store.check_term()?;
                self.gate.open_through(covers);
                if self.failure.take().is_some() {
                    info!("the store has recovered, and changes are accepted again");
                    self.gate.set_blocked(None);
                    return Ok(Progress::Recovered);
                }
            }
            Err(deposed @ store::Error::Deposed { .. }) => return Err(deposed.into()),
            Err(cause) => {
                let newer = std::mem::replace(&mut self.gathered, Arc::unwrap_or_clone(writes));
                self.gathered.append(newer);
                self.retry_at = Some(Instant::now() + RETRY_PAUSE);
                self.fail(cause.to_string());
            }
        }
        Ok(Progress::Other)
    }

    fn fail(&mut self, cause: String) {
        if self.failure.is_none() {
            error!(cause, "cannot save; changes are refused until the store recovers, and tasks keep running");
        }
        self.failure = Some(cause.into());
        self.gate.set_blocked(self.failure.clone().map(Blocked::StoreFailing));
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.gate.set_blocked(Some(Blocked::Closed));
    }
}
