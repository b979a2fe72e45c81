//! How full a store is. One that is quite full cannot even record a kill, so new work has to be refused before that.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Batch;

const WARNING_PERCENT: u64 = 60;
const REFUSAL_PERCENT: u64 = 80;
/// Until it has been measured, a write is taken to need this many times its own size.
const OVERHEAD: u64 = 2;

/// What a store takes, and what it may grow to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    /// In etcd, this includes history and other users' keys.
    pub used_bytes: u64,
    /// etcd's quota, or the embedded store's file and what is free on its disk.
    pub capacity_bytes: u64,
}

impl Space {
    /// Whether what is left should be kept for ending work, and not be given to new work.
    pub fn is_nearly_full(self) -> bool {
        self.percent() >= REFUSAL_PERCENT
    }

    pub(crate) fn is_filling(self) -> bool {
        self.percent() >= WARNING_PERCENT
    }

    fn percent(self) -> u64 {
        self.used_bytes.saturating_mul(100) / self.capacity_bytes.max(1)
    }
}

/// The last measurement of a store, and what has been written since. Clones share it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Gauge(Arc<Mutex<Readings>>);

#[derive(Debug, Default)]
struct Readings {
    measured: Option<Space>,
    /// The bytes of all commits, now and when that measurement began.
    written: u64,
    written_before: u64,
    /// Why the last attempt to measure has failed.
    failure: Option<String>,
    /// Why etcd's history is not being compacted, although nobody has said that something else sees to it.
    uncompacted: Option<String>,
}

impl Gauge {
    pub(crate) fn note_commit(&self, batch: &Batch) {
        let bytes: usize = batch.iter().map(|(key, value)| key.len() + value.map_or(0, <[u8]>::len)).sum();
        self.0.lock().written += bytes as u64;
    }

    /// Returns whether this is news.
    pub(crate) fn note_uncompacted(&self, cause: Option<String>) -> bool {
        std::mem::replace(&mut self.0.lock().uncompacted, cause.clone()) != cause
    }

    /// After a failure the size is unknown, since an old measurement could refuse work for ever.
    pub(crate) async fn measure(&self, measurement: impl Future<Output = Result<Space, String>>) {
        let written_before = self.0.lock().written;
        let outcome = measurement.await;
        let mut readings = self.0.lock();
        (readings.measured, readings.written_before) = (outcome.as_ref().ok().copied(), written_before);
        readings.failure = outcome.err();
    }

    pub(crate) fn space(&self) -> Option<Space> {
        let Readings { measured, written, written_before, .. } = *self.0.lock();
        measured.map(|space| Space { used_bytes: space.used_bytes + OVERHEAD * (written - written_before), ..space })
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let filling = self.space().filter(|space| space.is_filling()).map(|space| {
            let (percent, mib) = (space.percent().min(100), space.capacity_bytes >> 20);
            format!("{percent}% of its {mib} MiB are used, and new jobs are refused from {REFUSAL_PERCENT}%")
        });
        let readings = self.0.lock();
        let unknown = readings.failure.as_ref().map(|cause| format!("there is no telling how full it is: {cause}"));
        let full = readings.measured.filter(|space| space.percent() >= 100).map(|_| {
            "it is full, so it cannot even record a kill; see \"A store that fills up\" in the manual".to_owned()
        });
        [filling, full, unknown, readings.uncompacted.clone()].into_iter().flatten().collect()
    }
}
