//! Holds each update back until it is on the disk. Updates that come during one sync share the next.

use std::future::pending;
use std::mem;
use std::pin::Pin;
use std::time::Duration;

use apportion_proto::v1::{ExecutorMessage, ImageDigest, TaskState, TaskStatus};
use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, sleep, sleep_until};
use tracing::{Instrument, warn};

use super::Record;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long an update waits for others. Those that go together share a sync here, and a round and a commit at the master.
const LINGER: Duration = Duration::from_millis(2);

pub(crate) enum Outgoing {
    Update {
        record: Record,
        status: TaskStatus,
        /// The launch is dropped for the machine's trouble.
        is_trouble: bool,
    },
    /// A message needs no sync, but must not overtake its executor's updates.
    Message(ExecutorMessage),
    ImagePulled(ImageDigest),
}

#[derive(Default)]
pub(crate) struct Outbox {
    waiting: Vec<Outgoing>,
    /// Ends when the oldest of those has waited long enough.
    linger: Option<Pin<Box<Sleep>>>,
    /// Gives what may go, and what may not.
    syncing: Option<JoinHandle<(Vec<Outgoing>, Vec<Outgoing>)>>,
    /// The updates whose records could not be synced, and when to try again.
    stalled: Option<(Vec<Outgoing>, Instant)>,
}

impl Outbox {
    pub(crate) fn push(&mut self, outgoing: Outgoing) {
        self.waiting.push(outgoing);
        self.linger.get_or_insert_with(|| Box::pin(sleep(LINGER)));
    }

    /// Whether there is anything that has not been tried yet.
    pub(crate) fn is_busy(&self) -> bool {
        self.syncing.is_some() || !self.waiting.is_empty()
    }

    /// Returns what may be sent now, in order. `expects_more` is whether any task could add an update. Safe to cancel.
    pub(crate) async fn next(&mut self, expects_more: bool) -> Vec<Outgoing> {
        if !self.is_busy() {
            match &self.stalled {
                Some((_, retry_at)) => sleep_until(*retry_at).await,
                None => pending().await,
            }
        }
        if let Some(linger) = self.linger.as_mut().filter(|_| expects_more && self.syncing.is_none()) {
            linger.await;
        }
        let syncing = self.syncing.get_or_insert_with(|| {
            self.linger = None;
            let mut batch = self.stalled.take().map(|(stalled, _)| stalled).unwrap_or_default();
            let retries = batch.len();
            batch.extend(mem::take(&mut self.waiting));
            tokio::spawn(sync(batch, retries).in_current_span())
        });
        let (ready, stalled) = syncing.await.unwrap_or_default();
        self.syncing = None;
        self.stalled = (!stalled.is_empty()).then(|| (stalled, Instant::now() + RETRY_INTERVAL));
        ready
    }
}

/// The first `retries` of the batch have been warned of already.
async fn sync(batch: Vec<Outgoing>, retries: usize) -> (Vec<Outgoing>, Vec<Outgoing>) {
    // All records share one log.
    let Some(record) = batch.iter().find_map(Outgoing::record_to_sync) else { return (batch, Vec::new()) };
    let Err(error) = record.sync().await else { return (batch, Vec::new()) };
    for record in batch.iter().skip(retries).filter_map(Outgoing::record_to_sync) {
        warn!(%error, "holding back the updates of {} until they can be recorded", record.key());
    }
    batch.into_iter().partition(|outgoing| outgoing.record_to_sync().is_none())
}

impl Outgoing {
    fn record_to_sync(&self) -> Option<&Record> {
        let Self::Update { record, status, .. } = self else { return None };
        // This must get out however bad the disk is. If it is lost, so is a launch that has never started.
        let is_refusal = status.state() == TaskState::Dropped && status.sequence == 1;
        Some(record).filter(|record| record.is_kept() && !is_refusal)
    }
}
