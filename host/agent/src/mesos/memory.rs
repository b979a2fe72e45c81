//! Notices a container that stays over its memory.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use apportion_mesos::v1::task_status::Reason;
use apportion_mesos::v1::{Resource, TaskInfo, TaskResourceLimitation, TaskState, TaskStatus, value};
use apportion_types::{Quantity, Resources};
use rustix::process::Pid;
use tokio::time::{Instant, sleep_until};

use super::status;
use crate::host::Host;
use crate::live::Cause;

const INTERVAL: Duration = Duration::from_secs(1);
/// How many readings in a row must be over.
const STRIKES: u32 = 3;
const BYTES_PER_MIB: f64 = 1_048_576.0;

/// What Mesos adds for a built-in executor, and the least that it gives any container.
pub(super) const OVERHEAD: Allowance = Allowance(32.0);

/// In MiB. It may be infinite.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance(f64);

impl Allowance {
    pub(super) fn of(resources: &Resources, task: Option<&TaskInfo>) -> Self {
        let limit = task.and_then(|task| task.limits.get("mem")).map(|limit| limit.value);
        Self(limit.or_else(|| resources.quantities().get("mem").map(Quantity::to_f64)).unwrap_or(0.0))
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    /// What has asked for no memory at all is not held to any.
    pub(super) fn is_enforced(self) -> bool {
        self.0 > 0.0
    }
}

pub(super) struct MemoryWatch {
    host: Arc<Host>,
    supervisor: Option<Pid>,
    limit: Allowance,
    strikes: u32,
    due: Instant,
}

impl MemoryWatch {
    pub(super) fn new(host: Arc<Host>, supervisor: Option<Pid>) -> Self {
        Self { host, supervisor, limit: Allowance::default(), strikes: 0, due: Instant::now() + INTERVAL }
    }

    /// As in Mesos the limit never falls, because a process seldom gives memory back.
    pub(super) fn allow(&mut self, limit: Allowance) {
        if limit.is_enforced() {
            self.limit = Allowance(self.limit.0.max(limit.0).max(OVERHEAD.0));
        }
    }

    /// Returns, at most once, why the container must be killed. Safe to cancel.
    pub(super) async fn exceeded(&mut self) -> Cause {
        let Some(supervisor) = self.supervisor.filter(|_| self.limit.is_enforced()) else { return pending().await };
        loop {
            sleep_until(self.due).await;
            let used = self.host.sampler.memory_over(supervisor, (self.limit.0 * BYTES_PER_MIB) as u64).await;
            self.due = Instant::now() + INTERVAL;
            self.strikes = if used.is_some() { self.strikes + 1 } else { 0 };
            if let Some(used) = used.filter(|_| self.strikes >= STRIKES) {
                self.supervisor = None;
                return Cause::Memory { limit_mib: self.limit.0, used_mib: (used as f64 / BYTES_PER_MIB).ceil() };
            }
        }
    }
}

/// The status for the tasks of a container that was killed for its memory, in MiB.
pub(super) fn limitation(limit: f64, used: f64) -> TaskStatus {
    let message = format!("Memory limit exceeded: Requested: {limit}MB Maximum Used: {used}MB");
    let memory = Resource {
        name: "mem".into(),
        r#type: value::Type::Scalar.into(),
        scalar: Some(value::Scalar { value: used }),
        ..Resource::default()
    };
    TaskStatus {
        limitation: Some(TaskResourceLimitation { resources: vec![memory] }),
        ..status::from_agent(TaskState::TaskFailed, Reason::ContainerLimitationMemory, message)
    }
}
