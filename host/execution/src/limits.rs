//! What an isolation holds a workload's processes to, by whatever means it has.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::Dev;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::cgroup::AllowanceCgroup;
use crate::kill::{Cause, KillOrder};

pub(crate) const BYTES_PER_MIB: f64 = 1_048_576.0;
const MIN_MEMORY_MIB: f64 = 32.0;

/// The default is no limit at all.
#[derive(Default)]
pub struct Limits {
    pub share: Option<Share>,
    /// The character devices that it must not open. Only a workload with a share can be denied any.
    pub denied_devices: Vec<Dev>,
    pub time: Option<TimeLimit>,
}

impl Limits {
    /// The memory that its allowance comes to so far, if any is named.
    pub fn memory_mib(&self) -> Option<f64> {
        self.share.as_ref()?.allowance.terms().limit_mib(None)
    }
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

/// The memory and CPU of one workload or several: the most that its shares have come to together. It never falls,
/// because a process seldom gives memory back.
#[derive(Clone)]
pub struct Allowance(Arc<Pool>);

struct Pool {
    id: String,
    is_shared: bool,
    overhead_mib: f64,
    sums: Mutex<Sums>,
    cgroup: OnceLock<AllowanceCgroup>,
}

#[derive(Default)]
struct Sums {
    held: Claim,
    peak: Claim,
}

/// What one task holds.
#[derive(Clone, Copy, Default)]
pub struct Claim {
    /// Both 0 and infinity mean that it names no amount.
    pub memory_mib: f64,
    pub cpus: f64,
    /// Whether the memory is only lent.
    pub is_revocable: bool,
}

/// Raises an allowance for as long as it is held.
pub struct Share {
    pub(crate) allowance: Allowance,
    claim: Claim,
}

/// What an allowance comes to.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) memory_mib: Option<f64>,
    pub(crate) cpus: f64,
    pub(crate) is_revocable: bool,
}

impl Terms {
    /// `default_mib` applies if no memory is named.
    pub(crate) fn limit_mib(&self, default_mib: Option<f64>) -> Option<f64> {
        self.memory_mib.or(default_mib).map(|mib| mib.max(MIN_MEMORY_MIB))
    }
}

impl Allowance {
    /// For one workload. The id is a file name, which is unique and stays the same when the agent restarts.
    pub fn sole(id: &str, overhead_mib: f64) -> Self {
        Self::new(id, false, overhead_mib)
    }

    /// For several workloads, which are measured and killed together.
    pub fn shared(id: &str, overhead_mib: f64) -> Self {
        Self::new(id, true, overhead_mib)
    }

    fn new(id: &str, is_shared: bool, overhead_mib: f64) -> Self {
        Self(Arc::new(Pool { id: id.into(), is_shared, overhead_mib, sums: Mutex::default(), cgroup: OnceLock::new() }))
    }

    pub fn share(&self, claim: Claim) -> Share {
        {
            let Sums { held, peak } = &mut *self.0.sums.lock();
            (held.memory_mib, held.cpus) = (held.memory_mib + claim.memory_mib, held.cpus + claim.cpus);
            (peak.memory_mib, peak.cpus) = (peak.memory_mib.max(held.memory_mib), peak.cpus.max(held.cpus));
            peak.is_revocable |= claim.is_revocable;
        }
        // The cgroup is missing if its workload has just ended.
        if let Some(error) = self.apply().err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            warn!(%error, "cannot raise a limit");
        }
        Share { allowance: self.clone(), claim }
    }

    pub(crate) fn id(&self) -> &str {
        &self.0.id
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.0.is_shared
    }

    pub(crate) fn terms(&self) -> Terms {
        self.terms_at(self.0.sums.lock().peak)
    }

    fn terms_at(&self, Claim { memory_mib, cpus, is_revocable }: Claim) -> Terms {
        let is_named = memory_mib > 0.0 && memory_mib.is_finite();
        Terms { memory_mib: is_named.then_some(memory_mib + self.0.overhead_mib), cpus, is_revocable }
    }

    /// Gives the allowance a cgroup, unless it has one.
    pub(crate) fn bind(&self, cgroup: impl FnOnce() -> AllowanceCgroup) {
        self.0.cgroup.get_or_init(cgroup);
    }

    /// Writes the terms to the cgroup, if there is one.
    pub(crate) fn apply(&self) -> io::Result<()> {
        // The lock keeps earlier terms from being written after later ones.
        let sums = self.0.sums.lock();
        self.0.cgroup.get().map_or(Ok(()), |cgroup| cgroup.apply(self.terms_at(sums.peak)))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let held = &mut self.allowance.0.sums.lock().held;
        (held.memory_mib, held.cpus) = (held.memory_mib - self.claim.memory_mib, held.cpus - self.claim.cpus);
    }
}
