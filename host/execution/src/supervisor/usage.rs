//! What supervisors' processes use, from one reading of `/proc` that all who ask at about one time share.

use std::fs;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::isolation::{Gauge, Usage};
use crate::os::processes::{Process, ProcessTable};

#[derive(Default)]
pub(super) struct Sampler(Mutex<Option<(Instant, Arc<ProcessTable>)>>);

impl Sampler {
    async fn table(&self, since: Instant) -> Arc<ProcessTable> {
        let mut latest = self.0.lock().await;
        if let Some((_, table)) = latest.as_ref().filter(|(at, _)| *at >= since) {
            return table.clone();
        }
        let table = Arc::new(spawn_blocking(ProcessTable::read).await.unwrap_or_default());
        *latest = Some((Instant::now(), table.clone()));
        table
    }
}

/// The CPU time of a process, and of the children that it has reaped.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Ticks {
    user: u64,
    system: u64,
}

impl Ticks {
    pub(super) fn of(process: &Process) -> Self {
        Self { user: process.cpu_ticks.saturating_sub(process.system_ticks), system: process.system_ticks }
    }
}

/// Measures the processes below a supervisor.
pub(super) struct TreeGauge {
    /// It is set once the supervisor has reported, with the CPU time that it had before this task.
    pub(super) supervisor: OnceLock<(Pid, Ticks)>,
    sampler: Arc<Sampler>,
}

impl TreeGauge {
    pub(super) fn new(sampler: Arc<Sampler>) -> Self {
        Self { supervisor: OnceLock::new(), sampler }
    }
}

#[async_trait]
impl Gauge for TreeGauge {
    async fn usage(&self, since: Instant) -> Option<Usage> {
        let (&(pid, spent), table) = (self.supervisor.get()?, self.sampler.table(since).await);
        let (supervisor, processes) = (table.get(pid)?, table.descendants(pid));
        // The supervisor has the CPU time of the processes that it has reaped.
        let time = |part: fn(Ticks) -> u64| {
            let ticks: u64 = processes.iter().copied().chain([supervisor]).map(Ticks::of).map(part).sum();
            Duration::from_secs_f64(ticks.saturating_sub(part(spent)) as f64 / clock_ticks_per_second() as f64)
        };
        Some(Usage {
            processes: processes.len(),
            user_time: time(|ticks| ticks.user),
            system_time: time(|ticks| ticks.system),
            resident_bytes: processes.iter().copied().map(resident_bytes).sum(),
        })
    }
}

pub(super) fn resident_bytes(process: &Process) -> u64 {
    process.resident_pages.saturating_mul(page_size() as u64)
}

/// A process's share of the memory that the kernel cannot take back. Pages that a fork has left in common
/// count once, and mapped files not at all.
pub(super) fn charged_bytes(process: &Process) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid.as_raw_pid())).unwrap_or_default();
    let kib = |name| {
        let line = rollup.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    let shares = kib("Pss_Anon:").zip(kib("Pss_Shmem:"));
    shares.map_or_else(|| resident_bytes(process), |(anonymous, shared)| (anonymous + shared) << 10)
}
