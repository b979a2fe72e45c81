//! What an isolation holds a workload's processes to, by whatever means it has.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::kill::{Cause, KillOrder};

const MIN_MEMORY_MIB: f64 = 32.0;

/// The default is no limit at all.
#[derive(Default)]
pub struct Limits {
    pub memory: Option<MemoryShare>,
    pub time: Option<TimeLimit>,
}

/// It counts from the program's start, and holds while there is no agent. Supervisors are sent this, so its names
/// must not change.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TimeLimit {
    pub time_limit: Duration,
    /// Whether the workload gets SIGTERM and its grace period when its time is up.
    pub has_grace: bool,
}

impl TimeLimit {
    pub(crate) fn order(self) -> KillOrder {
        if self.has_grace { KillOrder::new(Cause::Deadline) } else { KillOrder::at_once(Cause::Deadline) }
    }
}

/// A limit on one workload or several: the most that its shares have come to together, plus an overhead. It never
/// falls, because a process seldom gives memory back.
#[derive(Clone)]
pub struct MemoryLimit(Arc<Mutex<Pool>>);

struct Pool {
    overhead_mib: f64,
    shares_mib: f64,
    peak_mib: f64,
}

/// Raises a limit for as long as it is held.
pub struct MemoryShare {
    pub(crate) limit: MemoryLimit,
    mib: f64,
}

impl MemoryLimit {
    pub fn with_overhead(overhead_mib: f64) -> Self {
        Self(Arc::new(Mutex::new(Pool { overhead_mib, shares_mib: 0.0, peak_mib: 0.0 })))
    }

    /// The amount may be infinite.
    pub fn share(&self, mib: f64) -> MemoryShare {
        let mut pool = self.0.lock();
        pool.shares_mib += mib;
        pool.peak_mib = pool.peak_mib.max(pool.shares_mib);
        MemoryShare { limit: self.clone(), mib }
    }

    /// Workloads whose limits have one id are measured and killed together.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// There is no limit until a share has asked for some memory.
    pub(crate) fn mib(&self) -> Option<f64> {
        let pool = self.0.lock();
        (pool.peak_mib > 0.0).then(|| MIN_MEMORY_MIB.max(pool.peak_mib + pool.overhead_mib))
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.limit.0.lock().shares_mib -= self.mib;
    }
}
