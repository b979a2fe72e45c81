//! The life of a task, from its launch until it has given back its resources.

mod adoption;
mod executors;
mod preemption;
mod updates;

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AccountId, AgentId, TaskId};
use apportion_types::{Command, Resources, Role, TaskReason, TaskState};

pub(crate) use self::executors::task_id_of;
pub use self::executors::{EXECUTOR_PREFIX, ExecutorSpec};
use self::preemption::Preemption;
pub use self::updates::TaskStatus;
pub(crate) use self::updates::{MAX_MESSAGE_BYTES, Unacknowledged};
use crate::frameworks::Frameworks;
use crate::ledger::{Bundle, Held};
use crate::requests::Origin;
use crate::{AgentSpec, Cluster, Effect, Error, GpuShare, JOBS_FRAMEWORK, SubmittedJob, Time};

/// What a framework on another API and its agent say to each other about a task. The core only passes it on.
pub type Payload = Option<Arc<[u8]>>;

/// What never changes about a task.
#[derive(Debug)]
pub struct Launch {
    /// Tells apart launches that share a task id.
    pub id: u64,
    pub framework: Arc<str>,
    pub task: Arc<str>,
    pub name: Arc<str>,
    /// Its job and its index there, unless it is a framework's own.
    pub job: Option<(Arc<SubmittedJob>, u32)>,
    pub role: Role,
    pub agent: Arc<AgentSpec>,
    pub resources: Resources,
    pub gpus: Vec<GpuShare>,
    pub command: Arc<Command>,
    pub payload: Payload,
    pub at: Time,
}

#[derive(Debug, Clone)]
pub struct TaskInfo {
    pub launch: Arc<Launch>,
    pub state: TaskState,
    pub reason: Option<TaskReason>,
    pub message: String,
    pub exit_code: Option<i32>,
    /// That of the update which this follows, if it follows one.
    pub payload: Payload,
    pub ended_at: Option<Time>,
}

#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) launch: Arc<Launch>,
    pub(crate) account: AccountId,
    pub(crate) agent: AgentId,
    pub(crate) bundle: Bundle,
    pub(crate) origin: Origin,
    pub(crate) state: TaskState,
    /// Whether its agent has been told to kill it.
    pub(crate) killed: bool,
    /// Replaces its own grace period, if whoever killed it said so.
    pub(crate) grace: Option<Duration>,
    /// Why, if it was the master's idea. A job runs such a task again.
    pub(crate) evicted_for: Option<TaskReason>,
    pub(crate) preemption: Option<Box<Preemption>>,
    /// Nobody wants it any more. It is counted until it has ended, but its updates go nowhere.
    pub(crate) stray: bool,
    /// The number of the last update from its agent.
    sequence: u64,
}

impl TaskInfo {
    pub(crate) fn new(launch: Arc<Launch>, status: &TaskStatus) -> Self {
        let TaskStatus { state, reason, exit_code, .. } = *status;
        Self {
            launch,
            state,
            reason,
            message: status.message.clone(),
            exit_code,
            payload: status.payload.clone(),
            ended_at: None,
        }
    }
}

impl Task {
    pub(crate) fn info(&self) -> TaskInfo {
        let (reason, message) = self.fate().unzip();
        let (launch, message) = (self.launch.clone(), message.unwrap_or_default().to_owned());
        TaskInfo { launch, state: self.state, reason, message, exit_code: None, payload: None, ended_at: None }
    }

    fn info_with(&self, status: &TaskStatus) -> TaskInfo {
        TaskInfo::new(self.launch.clone(), status)
    }

    /// Why the master is ending it, if it is.
    fn fate(&self) -> Option<(TaskReason, &str)> {
        match (self.evicted_for, &self.preemption) {
            (Some(TaskReason::AgentDraining), _) => Some((TaskReason::AgentDraining, "its agent is being drained")),
            (_, Some(preemption)) if self.evicted_for.is_some() || !self.killed => {
                Some((TaskReason::Preempted, &preemption.message))
            }
            // The rest was known only to an earlier master.
            (Some(TaskReason::Preempted), None) => Some((TaskReason::Preempted, "preempted by the reclaimer")),
            _ => None,
        }
    }
}

/// A task whose bundle is already booked as used.
pub(crate) struct NewTask {
    pub(crate) account: AccountId,
    pub(crate) agent: AgentId,
    pub(crate) bundle: Bundle,
    /// The shared volumes that it uses, which the agent has.
    pub(crate) shared: Resources,
    pub(crate) id: Arc<str>,
    pub(crate) name: Arc<str>,
    pub(crate) command: Arc<Command>,
    pub(crate) payload: Payload,
    pub(crate) origin: Origin,
    pub(crate) job: Option<(Arc<SubmittedJob>, u32)>,
}

impl Cluster {
    pub(crate) fn launch(&mut self, new: NewTask) -> TaskId {
        // An adopted task may carry any number, including the next one.
        self.serials.launch += 1;
        while self.agents[new.agent].tasks.contains_key(&self.serials.launch) {
            self.serials.launch += 1;
        }
        let id = self.insert_task(new, self.serials.launch, TaskState::Staging, false, self.now);
        self.task_counts.launched(&self.tasks[id].launch);
        self.effects.push(Effect::Launch(self.tasks[id].launch.clone()));
        id
    }

    pub(crate) fn insert_task(
        &mut self,
        new: NewTask,
        launch_id: u64,
        state: TaskState,
        stray: bool,
        at: Time,
    ) -> TaskId {
        let NewTask { account, agent, bundle, id: name, origin, .. } = new;
        let framework = self.accounts[account].framework;
        let mut resources = self.catalog.resources_of(&bundle);
        for volume in &new.shared {
            resources.add(volume.clone()).expect("a part of an agent's valid resources is valid");
        }
        let launch = Arc::new(Launch {
            id: launch_id,
            framework: self.frameworks[framework].id.clone(),
            task: name.clone(),
            name: new.name,
            job: new.job,
            role: self.roles[self.accounts[account].role].name.clone(),
            agent: self.agents[agent].spec.clone(),
            resources,
            gpus: self.catalog.gpus_of(&bundle).map(|(_, share)| share).collect(),
            command: new.command,
            payload: new.payload,
            at,
        });
        if !stray {
            self.saving.task(&launch);
        }
        let task = Task {
            launch,
            account,
            agent,
            bundle,
            origin,
            state,
            killed: false,
            grace: None,
            evicted_for: None,
            preemption: None,
            stray,
            sequence: 0,
        };
        self.effects.push(Effect::TaskChanged(task.info()));
        self.task_counts.moved(&task.launch, None, Some(state));
        let id = self.tasks.insert(task);
        self.accounts[account].tasks += 1;
        self.agents[agent].tasks.insert(launch_id, id);
        let owner = &mut self.frameworks[framework];
        match name.starts_with(EXECUTOR_PREFIX) {
            _ if stray => {}
            true => drop(owner.executors.insert((agent, name), id)),
            false => drop(owner.tasks.insert(name, id)),
        }
        self.feed.mark().tasks.insert(id);
        id
    }

    /// Starts to stop a task. Its resources come back when its agent says that it has ended. One that is
    /// unreachable is killed if it comes back.
    pub fn kill_task(&mut self, framework: &str, task: &str) -> Result<(), Error> {
        self.kill_task_with_grace(framework, task, None)
    }

    /// As [`Cluster::kill_task`], with a grace period in place of the task's own.
    pub fn kill_task_with_grace(&mut self, framework: &str, task: &str, grace: Option<Duration>) -> Result<(), Error> {
        let missing = || Error::NotFound(format!("the framework {framework:?} has no live task {task:?}"));
        let framework = self.frameworks.find(framework).ok_or_else(missing)?;
        match self.frameworks[framework].tasks.get(task) {
            Some(&id) => {
                self.tasks[id].grace = grace.or(self.tasks[id].grace);
                self.kill(id);
            }
            None => {
                let task = self.frameworks[framework].unreachable.get_mut(task).ok_or_else(missing)?;
                task.killed = true;
                self.saving.task(&task.launch);
            }
        }
        Ok(())
    }

    /// Kills a task that nobody wants any more.
    pub(crate) fn kill(&mut self, id: TaskId) {
        self.tasks[id].evicted_for = None;
        self.send_kill(id);
    }

    /// Kills a task that is in the way.
    pub(crate) fn evict(&mut self, id: TaskId, reason: TaskReason) {
        let task = &mut self.tasks[id];
        if !task.killed {
            task.evicted_for = Some(reason);
        }
        self.send_kill(id);
    }

    pub(crate) fn send_kill(&mut self, id: TaskId) {
        let task = &mut self.tasks[id];
        task.killed = true;
        if !task.stray {
            self.saving.task(&task.launch);
        }
        let of_drain = self.agents[task.agent].details.duty.drain().and_then(|drain| drain.max_grace);
        // A victim must be gone before the placeholder that waits for it times out.
        let of_victim = (task.evicted_for == Some(TaskReason::Preempted)).then(|| self.config.placeholder_timeout / 2);
        let max_grace = of_drain.into_iter().chain(of_victim).min();
        self.effects.push(Effect::Kill { launch: task.launch.clone(), grace: task.grace, max_grace });
        self.feed.mark().tasks.insert(id);
    }

    /// Ends a task on the master's own word.
    pub(crate) fn lose_task(&mut self, id: TaskId, state: TaskState, reason: Option<TaskReason>, why: &str) {
        let status = TaskStatus { reason, ..TaskStatus::of(&self.tasks[id].launch, state, why.to_owned()) };
        if self.has_listener(id) {
            self.effects.push(Effect::Status(status.clone()));
        }
        self.end_task(id, &status);
    }

    /// The one way in which a task gives back its resources.
    fn end_task(&mut self, id: TaskId, status: &TaskStatus) {
        self.unmark_victim(id);
        let awaits_confirmation = status.sequence > 0 && self.has_listener(id);
        let task = self.tasks.remove(id);
        self.task_counts.moved(&task.launch, Some(task.state), None);
        let info = TaskInfo { ended_at: Some(self.now), ..task.info_with(status) };
        match self.accounts[task.account].framework == Frameworks::JOBS || awaits_confirmation {
            _ if task.stray => {}
            true => self.saving.task_ended(&info, status.sequence),
            false => self.saving.task(&task.launch),
        }
        self.agents[task.agent].tasks.remove(&task.launch.id);
        let owner = &mut self.frameworks[self.accounts[task.account].framework];
        if !task.stray && owner.tasks.remove(&task.launch.task).is_none() {
            owner.executors.remove(&(task.agent, task.launch.task.clone()));
        }
        self.unbook(task.account, &task.bundle, Held::Used);
        self.free(task.agent, task.bundle);
        self.accounts[task.account].tasks -= 1;
        self.prune_account(task.account);

        self.record_ended(info);
        if let Some((job, index)) = &task.launch.job {
            let was_cut_short = matches!(status.state, TaskState::Killed | TaskState::Lost | TaskState::Gone);
            let rerun = (task.evicted_for.is_some() && was_cut_short).then_some(*index);
            self.job_task_ended(job.serial, id, status, rerun);
        }
    }

    fn record_ended(&mut self, info: TaskInfo) {
        let info = TaskInfo { ended_at: Some(self.now), ..info };
        self.ended_tasks.push_back(info.clone());
        self.trim_ended_tasks();
        self.effects.push(Effect::TaskChanged(info));
    }

    pub(crate) fn trim_ended_tasks(&mut self) {
        while self.ended_tasks.len() > self.config.ended_tasks_kept
            && let Some(oldest) = self.ended_tasks.pop_front()
        {
            if *oldest.launch.framework == *JOBS_FRAMEWORK {
                self.saving.task(&oldest.launch);
            }
        }
    }

    /// Whether a framework wants to hear about this task.
    pub(crate) fn has_listener(&self, id: TaskId) -> bool {
        let task = &self.tasks[id];
        let framework = self.accounts[task.account].framework;
        let is_removed = self.frameworks[framework].presence == crate::frameworks::Presence::Removed;
        !task.stray && framework != Frameworks::JOBS && !is_removed && task.launch.executor_id().is_none()
    }

    /// Live tasks and the most recently ended ones that pass `keep`, oldest first.
    pub fn tasks(&self, keep: impl Fn(&Launch) -> bool) -> Vec<TaskInfo> {
        let ended = self.ended_tasks.iter().filter(|task| keep(&task.launch)).cloned();
        let live = self.tasks.values().filter(|task| keep(&task.launch)).map(Task::info);
        let mut tasks: Vec<_> = ended.chain(live).collect();
        tasks.sort_by_key(|task| task.launch.id);
        tasks
    }

    /// The newest task of a framework with this id, live or recently ended.
    pub fn task(&self, framework: &str, id: &str) -> Option<TaskInfo> {
        let live = self.frameworks.find(framework).and_then(|framework| self.frameworks[framework].tasks.get(id));
        live.map(|&task| self.tasks[task].info()).or_else(|| {
            let is_it = |task: &&TaskInfo| *task.launch.task == *id && *task.launch.framework == *framework;
            self.ended_tasks.iter().rev().find(is_it).cloned()
        })
    }
}
