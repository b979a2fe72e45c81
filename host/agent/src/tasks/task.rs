//! One launch: what it holds, how far it has come, and how it reports that.

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use apportion_execution::os::trouble::trouble;
use apportion_execution::{Cause, Gauge, KillSwitch, Measured};
use apportion_proto::convert::{read_resources, write_task_state};
use apportion_proto::v1::{ExecutorMessage, ImageDigest, Launch, TaskReason, TaskStatus, TaskUsage};
use apportion_types::{Resources, TaskState};
use tokio::sync::{mpsc, watch};

use crate::journal::{Outgoing, Record};
use crate::link::Permit;
use crate::sandboxes::Mounts;
use crate::task_key::TaskKey;

const MAX_STATUSES: usize = 16;

/// A task's move to a new state.
pub(crate) struct Update {
    pub(crate) state: TaskState,
    pub(crate) message: String,
    pub(crate) exit_code: Option<i32>,
    /// The launch is dropped for the machine's trouble, which the message tells of.
    pub(crate) is_trouble: bool,
    pub(crate) lacks_image: bool,
    pub(crate) killed_for: Option<Cause>,
    pub(crate) healthy: Option<bool>,
    pub(crate) measured: Option<Measured>,
    /// For a Mesos task, the status that the other fields sum up.
    pub(crate) mesos: Option<MesosStatus>,
}

/// An encoded status, which only the `mesos` module reads.
pub(crate) struct MesosStatus {
    pub(crate) whole: Vec<u8>,
    /// The status without what may be large, to be kept for listings.
    pub(crate) brief: Vec<u8>,
    pub(crate) uuid: Vec<u8>,
}

impl Update {
    pub(crate) fn new(state: TaskState, message: impl Into<String>) -> Self {
        let (exit_code, is_trouble, lacks_image, killed_for, healthy, measured, mesos) = Default::default();
        Self {
            state,
            message: message.into(),
            exit_code,
            is_trouble,
            lacks_image,
            killed_for,
            healthy,
            measured,
            mesos,
        }
    }
}

/// What listings show of an update.
#[derive(Clone)]
pub(crate) struct Status {
    pub(crate) state: TaskState,
    pub(crate) time: f64,
    pub(crate) mesos: Option<Vec<u8>>,
}

#[derive(Clone, Default)]
pub(crate) struct Progress {
    /// The latest status in each state that the task has passed through.
    pub(crate) statuses: Vec<Status>,
    /// How many updates the master has yet to acknowledge, counting those that have not been sent.
    pub(crate) backlog: usize,
    /// The sandbox, once the task's output can be read there.
    pub(crate) sandbox: Option<PathBuf>,
    /// The directories of the volumes that it holds now.
    pub(crate) volumes: Vec<PathBuf>,
    /// Measures the task's own processes, while it has any.
    pub(crate) gauge: Option<Arc<dyn Gauge>>,
    pub(crate) takes_input: bool,
    pub(crate) has_terminal: bool,
    /// The agent has stopped, and leaves the task to the next.
    pub(crate) is_detached: bool,
}

impl Progress {
    pub(crate) fn state(&self) -> TaskState {
        self.statuses.last().map_or(TaskState::Staging, |status| status.state)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state().is_terminal()
    }

    /// Whether this agent may yet see the task do something.
    pub(crate) fn is_watched(&self) -> bool {
        !self.has_ended() && !self.is_detached
    }

    fn enter(&mut self, state: TaskState, mesos: Option<Vec<u8>>) {
        if self.state() == state || self.statuses.len() == MAX_STATUSES {
            self.statuses.pop();
        }
        self.statuses.push(Status { state, time: now(), mesos });
        if state.is_terminal() {
            (self.gauge, self.volumes, self.takes_input) = (None, Vec::new(), false);
        }
    }
}

pub(crate) struct Task {
    pub(crate) record: Record,
    /// The launch without what only starting it takes.
    pub(crate) summary: Launch,
    pub(crate) resources: Resources,
    pub(crate) switch: KillSwitch,
    /// The time limit that replaces the launch's. The master sends it again whenever the agent registers.
    pub(crate) new_time_limit: watch::Sender<Option<Duration>>,
    /// The digest that the master has told it to run.
    pub(crate) pinned_image: watch::Sender<Option<String>>,
    /// Whatever else the launch's protocol keeps about it.
    pub(crate) extension: OnceLock<Box<dyn Any + Send + Sync>>,
    pub(crate) progress: watch::Sender<Progress>,
    /// The permit of the session in which the launch came, unless an earlier agent recorded it.
    permit: Option<Permit>,
    /// Sending fails only once the agent has gone.
    dispatcher: mpsc::UnboundedSender<Outgoing>,
}

impl Task {
    pub(crate) fn new(
        summary: Launch,
        record: Record,
        permit: Option<Permit>,
        dispatcher: mpsc::UnboundedSender<Outgoing>,
    ) -> Arc<Self> {
        let past = record.past();
        let mut progress = Progress { backlog: past.unacknowledged().count(), ..Progress::default() };
        if past.state() != TaskState::Staging {
            progress.enter(past.state(), past.last_mesos_status().map(Into::into));
        }
        Arc::new(Self {
            record,
            // A launch whose resources cannot be read is refused before it holds any.
            resources: read_resources(&summary.resources).unwrap_or_default(),
            summary,
            switch: KillSwitch::default(),
            new_time_limit: watch::Sender::default(),
            pinned_image: watch::Sender::default(),
            extension: OnceLock::new(),
            progress: watch::Sender::new(progress),
            permit,
            dispatcher,
        })
    }

    pub(crate) fn key(&self) -> &TaskKey {
        self.record.key()
    }

    /// Safe to cancel.
    pub(crate) async fn wait_until(&self, condition: impl FnMut(&Progress) -> bool) {
        let _ = self.progress.subscribe().wait_for(condition).await;
    }

    /// The last thing to check before the launch starts.
    pub(crate) fn check_permit(&self) -> io::Result<()> {
        if self.permit.as_ref().is_some_and(Permit::has_lapsed) {
            return Err(trouble("the agent was stalled, and the master may have given the launch up"));
        }
        Ok(())
    }

    /// Records the start of a launch that has no supervisor to do so.
    pub(crate) fn mark_begun(&self) -> io::Result<()> {
        self.check_permit().and_then(|()| self.record.mark_begun())
    }

    pub(crate) fn set_sandbox(&self, sandbox: &Path, mounts: &Mounts) {
        self.record.note_sandbox(sandbox);
        let places = (Some(sandbox.into()), mounts.volumes().map(Into::into).collect());
        self.progress.send_modify(|progress| (progress.sandbox, progress.volumes) = places);
    }

    /// Records an update, which the dispatcher sends once it is on the disk.
    pub(crate) fn report(&self, update: Update) {
        let Update { state, message, exit_code, is_trouble, lacks_image, killed_for, healthy, measured, mesos } =
            update;
        self.progress.send_modify(|progress| {
            progress.backlog += 1;
            progress.enter(state, mesos.as_ref().map(|status| status.brief.clone()));
        });
        // An executor that reports a kill does not know why it was ordered.
        let ordered = self.switch.standing().filter(|_| state == TaskState::Killed).map(|order| order.cause);
        let reason = match killed_for.or(ordered) {
            Some(cause) if cause.is_shutdown() => TaskReason::AgentStopped,
            _ if lacks_image => TaskReason::ImageUnavailable,
            _ => TaskReason::Unspecified,
        };
        let (mesos, uuid) = mesos.map(|status| (status.whole, status.uuid)).unzip();
        let status = TaskStatus {
            state: write_task_state(state),
            reason: reason.into(),
            message,
            exit_code,
            mesos,
            healthy,
            ended_at: measured.map(|measured| seconds_at(measured.ended_at)),
            usage: measured.map(|Measured { run_time, cpu_time, peak_bytes, .. }| TaskUsage {
                run_seconds: run_time.as_secs_f64(),
                cpu_seconds: cpu_time.as_secs_f64(),
                peak_mem: peak_bytes as f64 / f64::from(1 << 20),
            }),
            ..TaskStatus::default()
        };
        let status = self.record.add_update(status, uuid);
        let _ = self.dispatcher.send(Outgoing::Update { record: self.record.clone(), status, is_trouble });
    }

    /// Reports a step towards the end, unless an earlier agent has.
    pub(crate) fn advance(&self, update: Update) {
        if !self.record.past().has_reached(update.state) {
            self.report(update);
        }
    }

    /// Tells the master which digest has been pulled. Nothing is sent while there is no master.
    pub(crate) fn report_image(&self, digest: String) {
        let Launch { framework_id, task_id, launch_id, .. } = self.summary.clone();
        let _ = self.dispatcher.send(Outgoing::ImagePulled(ImageDigest { framework_id, task_id, launch_id, digest }));
    }

    /// Passes on an executor's message to its framework.
    pub(crate) fn send_message(&self, data: Vec<u8>) {
        let TaskKey { framework_id, id: executor_id, .. } = self.key().clone();
        let _ = self.dispatcher.send(Outgoing::Message(ExecutorMessage { framework_id, executor_id, data }));
    }
}

/// The time in seconds since the Unix epoch.
pub(crate) fn now() -> f64 {
    seconds_at(SystemTime::now())
}

fn seconds_at(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
