//! Tasks whose agent has been away for too long. They hold nothing in the books, but may well be running.

use std::sync::Arc;

use apportion_abi::TaskId;
use apportion_types::{TaskReason, TaskState};

use super::{Kill, Loss};
use crate::requests::Origin;
use crate::{Cluster, Effect, JOBS_FRAMEWORK, Launch, TaskInfo, TaskStatus, Time};

#[derive(Debug)]
pub(crate) struct UnreachableTask {
    pub(crate) launch: Arc<Launch>,
    pub(crate) origin: Origin,
    pub(crate) since: Time,
    /// Whether its agent had said that it has it.
    pub(crate) was_started: bool,
    /// The order to send if it comes back.
    pub(crate) kill: Option<Kill>,
}

impl UnreachableTask {
    fn status(&self) -> TaskStatus {
        let loss = Loss::new(TaskState::Unreachable, "its agent stayed away for too long");
        loss.because(TaskReason::AgentRemoved).status_of(&self.launch)
    }

    pub(crate) fn info(&self) -> TaskInfo {
        // A job waits for its task. A framework may not, so its task is listed among those that have ended.
        let ended_at = self.launch.job().is_none().then_some(self.since);
        TaskInfo { ended_at, ..TaskInfo::new(self.launch.clone(), &self.status()) }
    }
}

impl Cluster {
    /// Takes a task out of the books, and has its job or its framework wait for it. Returns it if they do.
    pub(crate) fn make_unreachable(&mut self, id: TaskId) -> Option<Arc<Launch>> {
        let has_listener = self.has_listener(id);
        let task = self.remove_task(id);
        let (launch, was_started) = (task.launch.clone(), *task.state != TaskState::Staging);
        let task = UnreachableTask { launch, origin: *task.origin, since: self.now, was_started, kill: *task.kill };
        self.effects.extend(has_listener.then(|| Effect::Status(task.status())));
        self.effects.push(Effect::TaskChanged(task.info()));
        let (launch, kill) = (task.launch.clone(), task.kill);
        self.insert_unreachable(task);
        launch.job().into_iter().for_each(|(job, _)| self.review_job(job.serial));
        if let Some(kill) = kill {
            self.kill_unreachable(&launch, kill);
        }
        self.tasks.find_unreachable(&launch.framework, &launch.task).map(|_| launch.clone())
    }

    pub(crate) fn insert_unreachable(&mut self, task: UnreachableTask) {
        if let Some((job, _)) = task.launch.job() {
            self.jobs[job.serial].unreachable.insert(task.launch.task.clone());
        }
        self.tasks.insert_unreachable(task);
    }

    /// `None` if the task has been given up, or its framework removed.
    pub(super) fn take_unreachable(&mut self, launch: &Launch) -> Option<UnreachableTask> {
        let task = self.tasks.remove_unreachable(launch)?;
        if let Some((job, _)) = launch.job() {
            self.jobs[job.serial].unreachable.remove(&launch.task);
        }
        Some(task)
    }

    /// Has a task killed if it comes back. A job waits for that only if it means to run the task again.
    pub(crate) fn kill_unreachable(&mut self, launch: &Launch, kill: Kill) {
        let Some(mut task) = self.take_unreachable(launch) else { return };
        let kill = task.kill.map_or(kill, |earlier| earlier.followed_by(kill));
        task.kill = Some(kill);
        if launch.job().is_some() && kill.evicted_for.is_none() {
            let why = "its agent is unreachable, and kills it if it comes back";
            self.end_unreachable(task, Loss::new(TaskState::Killed, why));
        } else {
            self.insert_unreachable(task);
        }
    }

    pub(crate) fn lose_unreachable(&mut self, launches: &[Arc<Launch>], loss: Loss) {
        for launch in launches {
            if let Some(task) = self.take_unreachable(launch) {
                self.end_unreachable(task, loss);
            }
        }
    }

    pub(super) fn end_unreachable(&mut self, task: UnreachableTask, loss: Loss) {
        let status = loss.status_of(&task.launch);
        let is_jobs = task.launch.job().is_some();
        self.usage.charge(&task.launch, task.since, None);
        let requeued = self.count_job_task(&task.launch, &status, task.kill, loss.is_dead, None);
        self.conclude_task(task.launch, &status, requeued, is_jobs);
        self.effects.extend((!is_jobs).then_some(Effect::Status(status)));
    }

    /// A job's unreachable tasks.
    pub(crate) fn unreachable_launches(&self, job: u64) -> Vec<Arc<Launch>> {
        let tasks = self.jobs[job].unreachable.iter().filter_map(|id| self.tasks.find_unreachable(JOBS_FRAMEWORK, id));
        tasks.map(|task| task.launch.clone()).collect()
    }
}
