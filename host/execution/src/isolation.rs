//! How a workload's processes are started, killed, measured and found again after a restart.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::kill::{Cause, KillOrder};
use crate::limits::{Limits, TimeLimit};
use crate::os::trouble::is_trouble;
use crate::os::user::User;
use crate::spec::ProcessSpec;

#[async_trait]
pub trait Isolation: Send + Sync {
    /// An instance that oversteps its `limits` is killed, with that cause. Without `recovery`, so is one that is dropped.
    async fn start(
        &self,
        spec: &ProcessSpec,
        limits: &Limits,
        recovery: Option<Recovery>,
    ) -> io::Result<Box<dyn Instance>>;

    /// Finds the instance that an earlier agent started, dead or alive. Its transitions begin again from the first.
    /// Returns nothing only if it has certainly never run, which it has if the caller says `has_run`.
    async fn recover(&self, state_dir: &Path, limits: &Limits, has_run: bool) -> Option<Box<dyn Instance>>;

    /// Runs a short command, such as a check's, and discards its output. Cancelling this kills it.
    async fn run_aside(&self, spec: ProcessSpec) -> io::Result<Ending> {
        run_to_end(self, spec, &Limits::default()).await
    }
}

pub(crate) async fn run_to_end(
    isolation: &(impl Isolation + ?Sized),
    spec: ProcessSpec,
    limits: &Limits,
) -> io::Result<Ending> {
    let mut instance = isolation.start(&ProcessSpec { discards_output: true, ..spec }, limits, None).await?;
    loop {
        if let Transition::Ended(ending) = instance.next().await {
            return Ok(ending);
        }
    }
}

/// How an instance outlives its agent.
#[derive(Serialize, Deserialize)]
pub struct Recovery {
    /// A directory that [`StateDir::prepare`](crate::StateDir::prepare) has made.
    pub state_dir: PathBuf,
    /// How long the instance waits for the next agent before it is killed.
    pub timeout: Duration,
}

/// The processes of one workload. To them, dropping this is the same as the agent's death.
#[async_trait]
pub trait Instance: Send + Sync {
    /// Safe to cancel.
    async fn next(&mut self) -> Transition;

    fn kill(&mut self, order: KillOrder);

    /// Replaces the one that it was started with.
    fn set_time_limit(&mut self, limit: TimeLimit);

    /// An instance that had ended when it was found has no gauge.
    fn gauge(&self) -> Option<Arc<dyn Gauge>>;

    /// The user that a recovered instance runs as.
    fn user(&self) -> Option<User>;

    /// The cgroup of an instance that has started, if it has one.
    fn cgroup(&self) -> Option<PathBuf>;
}

/// A step in an instance's life. Each comes at most once, in this order.
pub enum Transition {
    /// The program was started this long ago.
    Started(Duration),
    Killing(Cause),
    /// No process is left, and the output files are complete.
    Ended(Ending),
}

/// Supervisors store this for later agents, so its names must not change.
#[derive(Default, Serialize, Deserialize)]
pub struct Ending {
    pub exit_code: Option<i32>,
    /// The main process's status, as `wait` gives it.
    pub wait_status: Option<i32>,
    pub message: String,
    /// The machine has cost the task its result: its output could not be stored, or its supervisor did not live
    /// to tell how it ended.
    #[serde(default)]
    pub is_lost: bool,
    /// The task never started, and the machine is to blame.
    #[serde(default)]
    pub is_trouble: bool,
    /// The task never started, because its agent could not get its image. With `is_trouble`, a later attempt may.
    #[serde(skip)]
    pub lacks_image: bool,
    /// Set if the program was started, and its supervisor saw it end.
    #[serde(default)]
    pub measured: Option<Measured>,
}

/// What a workload's processes have taken together. It is stored with its [`Ending`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Measured {
    pub ended_at: SystemTime,
    pub run_time: Duration,
    pub cpu_time: Duration,
    pub peak_bytes: u64,
}

impl Ending {
    pub(crate) fn without_status(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    pub(crate) fn of_error(error: &io::Error) -> Self {
        Self { is_trouble: is_trouble(error), ..Self::without_status(error.to_string()) }
    }

    pub(crate) fn lost(message: String) -> Self {
        Self { is_lost: true, ..Self::without_status(message) }
    }
}

/// Measures an instance, from any task or thread.
#[async_trait]
pub trait Gauge: Send + Sync {
    /// A reading taken no earlier than `since`. Callers that pass the same time share the cost of one.
    async fn usage(&self, since: Instant) -> Option<Usage>;
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub processes: usize,
    /// Both times include the processes that have ended.
    pub user_time: Duration,
    pub system_time: Duration,
    pub resident_bytes: u64,
}

impl Usage {
    /// What some instances use together, from readings that may be up to half a second old.
    pub async fn total(gauges: &[Arc<dyn Gauge>]) -> Self {
        let (mut total, since) = (Self::default(), Self::recently());
        for gauge in gauges {
            let usage = gauge.usage(since).await.unwrap_or_default();
            total.processes += usage.processes;
            total.user_time += usage.user_time;
            total.system_time += usage.system_time;
            total.resident_bytes += usage.resident_bytes;
        }
        total
    }

    pub(crate) fn recently() -> Instant {
        Instant::now() - Duration::from_millis(500)
    }
}
