//! Taking launches on, and killing them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use apportion_execution::{Cause, KillOrder};
use apportion_proto::convert::read_seconds;
use apportion_proto::v1::agent_event::{Kill, SetTimeLimit};
use apportion_proto::v1::{ImageDigest, Launch};
use apportion_types::{Invalid, TaskState};
use tracing::{debug, warn};

use super::Dispatcher;
use crate::link::Permit;
use crate::mesos::summary::summarize;
use crate::mesos::{Assignment, kill_in_executor, status};
use crate::task_key::TaskKey;
use crate::tasks::{Task, Update, native};

impl Dispatcher {
    pub(super) fn launch(&mut self, launch: Launch, permit: Permit) {
        if !self.tasks.is_new(&launch) {
            return debug!(framework = ?launch.framework_id, task = ?launch.task_id, "ignoring a repeated launch");
        }
        let task = Task::new(summarize(&launch), self.journal.draft(&launch), Some(permit), self.task_sender.clone());
        if let Some(Ok(assignment)) = Assignment::read(&launch, &task) {
            let mut batch = self.groups.gather(assignment);
            return match self.admit_assignments(&mut batch) {
                Ok(()) => self.start_mesos(batch),
                Err(error) => self.mesos.refuse(&batch, &status::not_launched(error)),
            };
        }
        match self.admit(&[(&launch, &task)]) {
            Ok(()) => self.start_alone(launch, task),
            Err(error) => task.report(native::last_update(error.into())),
        }
    }

    /// If the agent has a problem or cannot record the launches, they are known all the same, but must not start.
    fn admit(&mut self, batch: &[(&Launch, &Arc<Task>)]) -> io::Result<()> {
        batch.iter().for_each(|(_, task)| self.tasks.insert(task));
        if !batch.is_empty() {
            self.health.admit(self.tasks.live_count())?;
        }
        self.journal.write(&batch.iter().map(|&(launch, task)| (launch, &task.record)).collect::<Vec<_>>())
    }

    fn admit_assignments(&mut self, batch: &mut Vec<Assignment>) -> io::Result<()> {
        batch.retain(|assignment| self.tasks.is_new(&assignment.launch));
        self.admit(&batch.iter().map(|it| (&it.launch, &it.task)).collect::<Vec<_>>())
    }

    /// Starts a native task, or ends a Mesos launch that cannot be read.
    pub(super) fn start_alone(&mut self, launch: Launch, task: Arc<Task>) {
        if let Some(Err(error)) = Assignment::read(&launch, &task) {
            return self.mesos.end_unreadable(&task, &error);
        }
        let plan = native::plan(&self.launcher, launch, &task).map_err(|error| (TaskState::Error, error));
        match plan.and_then(|plan| self.check_room(&task).map(|()| plan).map_err(|error| (TaskState::Dropped, error))) {
            Ok(plan) => {
                self.tasks.mark_live(task.key());
                self.background.spawn(native::run(self.launcher.clone(), task, plan));
            }
            Err((_, error)) if task.record.was_under_way() => {
                task.report(Update::new(TaskState::Lost, error.to_string()))
            }
            Err((state, error)) => task.report(Update::new(state, error.to_string())),
        }
    }

    pub(super) fn start_mesos(&mut self, batch: Vec<Assignment>) {
        match batch.iter().try_for_each(|assignment| self.check_room(&assignment.task)) {
            Ok(()) => self.mesos.start(batch, &mut self.background),
            Err(cause) => self.mesos.refuse(&batch, &status::no_room(&cause)),
        }
    }

    fn check_room(&self, Task { resources, record, .. }: &Task) -> Result<(), Invalid> {
        if record.was_under_way() {
            return self.ledger.check_capacity(resources);
        }
        if self.is_stopping {
            return Err(Invalid::new(Cause::AgentStopping.to_string()));
        }
        self.ledger.check_launch(resources)?;
        self.tasks.check_unused(&resources.filtered(|entry| !entry.terms.is_shared()))
    }

    pub(super) fn set_time_limit(&self, SetTimeLimit { framework_id, task_id, seconds }: &SetTimeLimit) {
        let limit = read_seconds("seconds", *seconds).inspect_err(|error| warn!(%error, "ignoring a time limit"));
        if let Some((task, limit)) = self.tasks.live(&TaskKey::from_wire(framework_id, task_id)).zip(limit.ok()) {
            task.new_time_limit.send_replace(Some(limit));
        }
    }

    pub(super) fn pin_image(&self, ImageDigest { framework_id, task_id, launch_id, digest }: ImageDigest) {
        let task = self.tasks.live(&TaskKey::from_wire(&framework_id, &task_id));
        if let Some(task) = task.filter(|task| task.summary.launch_id == launch_id) {
            task.pinned_image.send_replace(Some(digest));
        }
    }

    pub(super) fn kill(&mut self, kill: &Kill) {
        let key = TaskKey::from_wire(&kill.framework_id, &kill.task_id);
        if let Some(task) = self.tasks.live(&key) {
            task.record.note_kill(kill);
            pass_on_kill(&task, kill);
        }
        let mut unstarted = self.groups.abandon(&key);
        // They end unstarted whether or not they can be recorded.
        let _ = self.admit_assignments(&mut unstarted);
        self.mesos.refuse(&unstarted, &status::killed_during_launch());
    }
}

pub(super) fn pass_on_kill(task: &Task, kill: &Kill) {
    let read = |field, seconds: Option<f64>| {
        read_seconds(field, seconds?).inspect_err(|error| warn!(%error, "ignoring a kill's grace period")).ok()
    };
    let order = KillOrder {
        cause: Cause::Request,
        grace: read("grace_seconds", kill.grace_seconds),
        max_grace: read("max_grace_seconds", kill.max_grace_seconds).unwrap_or(Duration::MAX),
    };
    task.switch.pull(order);
    kill_in_executor(task, order);
}
