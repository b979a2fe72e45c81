//! What is kept up as things happen. None of it allocates, and no label comes from a user.

use std::time::Duration;

pub use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;

/// In seconds: from a round with nothing to do, to a write that counts as failing.
const BUCKETS: [f64; 19] = [
    1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0,
    10.0,
];

/// A counter for each of a few keys. All are served from the start, so that the first event shows as an increase.
#[derive(Debug)]
pub struct Counters<K>(Vec<(K, Counter)>);

impl<K: Copy + PartialEq> Counters<K> {
    /// All at zero.
    pub fn of(keys: impl IntoIterator<Item = K>) -> Self {
        Self(keys.into_iter().map(|key| (key, Counter::default())).collect())
    }

    /// Adds one, unless there is no such key.
    pub fn count(&self, key: K) {
        self.find(key).map(Counter::inc);
    }

    /// Zero if there is no such key.
    pub fn get(&self, key: K) -> u64 {
        self.find(key).map_or(0, Counter::get)
    }

    fn find(&self, key: K) -> Option<&Counter> {
        self.0.iter().find(|(own, _)| *own == key).map(|(_, counter)| counter)
    }

    /// Each key with its count.
    pub fn iter(&self) -> impl Iterator<Item = (K, u64)> {
        self.0.iter().map(|(key, counter)| (*key, counter.get()))
    }
}

/// A histogram of how long something takes. Clones share it.
#[derive(Debug, Clone)]
pub struct Timings(pub(crate) Histogram);

impl Default for Timings {
    fn default() -> Self {
        Self(Histogram::new(BUCKETS))
    }
}

impl Timings {
    /// Notes one occurrence.
    pub fn record(&self, time: Duration) {
        self.0.observe(time.as_secs_f64());
    }
}
