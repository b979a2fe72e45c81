//! The life of a task, from its launch until it has given back its resources.

mod adoption;
mod counts;
mod executors;
mod killing;
mod loss;
mod moves;
mod preemption;
mod table;
mod unreachable;
mod updates;

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AccountId, AgentId, TaskId};
use apportion_types::{Command, Resources, Role, TaskReason, TaskState};

pub(crate) use self::executors::task_id_of;
pub use self::executors::{ExecutorSpec, check_task_id, executor_id};
pub(crate) use self::killing::Kill;
pub(crate) use self::loss::Loss;
pub(crate) use self::moves::Moves;
use self::preemption::Preemption;
pub(crate) use self::table::{TaskNote, Tasks};
pub(crate) use self::unreachable::UnreachableTask;
pub use self::updates::TaskStatus;
pub(crate) use self::updates::{MAX_MESSAGE_BYTES, Unacknowledged};
use crate::frameworks::Frameworks;
use crate::ledger::{Bundle, Held};
use crate::requests::Origin;
use crate::tracking::{INFO, SAVED, SAVED_LATER, Tracked};
use crate::{AgentSpec, Cluster, Effect, GpuShare, GpuView, SubmittedJob, TaskUsage, Time};

/// What a framework on another API and its agent say to each other about a task. The core only passes it on.
pub type Payload = Option<Arc<[u8]>>;

/// What never changes about a task.
#[derive(Debug, Clone)]
pub struct Launch {
    /// Tells apart launches that share a task id.
    pub id: u64,
    pub framework: Arc<str>,
    pub task: Arc<str>,
    pub name: Arc<str>,
    pub kind: TaskKind,
    /// Who owns its job or its framework. It is empty if nobody does.
    pub owner: Arc<str>,
    pub role: Role,
    pub agent: Arc<AgentSpec>,
    pub resources: Resources,
    pub gpus: Vec<GpuShare>,
    pub command: Arc<Command>,
    pub payload: Payload,
    pub at: Time,
}

#[derive(Debug, Clone)]
pub enum TaskKind {
    /// A framework's own task. So is one that was adopted without its job.
    Framework,
    /// With its position among the job's tasks.
    Job(Arc<SubmittedJob>, u32),
    /// With the GPUs that its tasks see, if it hosts them.
    Executor(GpuView),
}

impl Launch {
    /// Its job and its position there, if it is a job's.
    pub fn job(&self) -> Option<(&Arc<SubmittedJob>, u32)> {
        if let TaskKind::Job(job, position) = &self.kind { Some((job, *position)) } else { None }
    }
}

#[derive(Debug, Clone)]
pub struct TaskInfo {
    pub launch: Arc<Launch>,
    pub state: TaskState,
    pub reason: Option<TaskReason>,
    pub message: String,
    pub exit_code: Option<i32>,
    /// What the agent's update carried, if an update is the occasion for this description.
    pub payload: Payload,
    pub ended_at: Option<Time>,
    pub healthy: Option<bool>,
    pub usage: Option<Arc<TaskUsage>>,
    /// Whether it has ended, and its job is to run it again.
    pub requeued: bool,
    /// Whether it is marked for preemption. A kill outlasts its master, and the mark does not.
    pub is_victim: bool,
}

#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) launch: Tracked<Arc<Launch>, SAVED>,
    pub(crate) account: AccountId,
    pub(crate) agent: AgentId,
    pub(crate) bundle: Tracked<Bundle, INFO>,
    pub(crate) origin: Tracked<Origin, { INFO | SAVED }>,
    pub(crate) state: Tracked<TaskState, SAVED_LATER>,
    /// What its health check has last found. Its agent tells only of a change.
    pub(crate) healthy: Tracked<Option<bool>, SAVED>,
    /// Set once its agent has been told to kill it.
    pub(crate) kill: Tracked<Option<Kill>, { INFO | SAVED }>,
    pub(crate) preemption: Tracked<Option<Box<Preemption>>, INFO>,
    /// Whether policies are not to know of it, so that it is never preempted.
    pub(crate) is_shielded: Tracked<bool, INFO>,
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
            healthy: status.healthy,
            usage: status.usage.clone(),
            requeued: false,
            is_victim: false,
        }
    }
}

impl Task {
    /// Whether policies are told of it, and so may preempt it.
    pub(crate) fn is_exposed(&self) -> bool {
        !*self.is_shielded && self.launch.executor_id().is_none()
    }

    pub(crate) fn info(&self) -> TaskInfo {
        let (reason, message) = self.fate().unzip();
        let status = TaskStatus::of(&self.launch, *self.state, message.unwrap_or_default().to_owned());
        self.info_with(&TaskStatus { reason, healthy: *self.healthy, ..status })
    }

    pub(crate) fn info_with(&self, status: &TaskStatus) -> TaskInfo {
        TaskInfo { is_victim: self.preemption.is_some(), ..TaskInfo::new(self.launch.clone(), status) }
    }

    /// Why the cluster is ending it, if it is.
    pub(crate) fn fate(&self) -> Option<(TaskReason, &str)> {
        let reason = match *self.kill {
            Some(kill) => kill.evicted_for?,
            None => self.preemption.as_ref().map(|_| TaskReason::Preempted)?,
        };
        let message = match (reason, &*self.preemption) {
            (TaskReason::Preempted, Some(preemption)) => &preemption.message,
            // The rest was known only to an earlier master.
            (TaskReason::Preempted, None) => "preempted by the reclaimer",
            (TaskReason::AgentDraining, _) => "its agent is being drained",
            (TaskReason::GangStopped, _) => "its gang is being stopped, since another member cannot go on",
            _ => "its agent does not have the resources that it was given",
        };
        Some((reason, message))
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
    pub(crate) kind: TaskKind,
}

impl Cluster {
    pub(crate) fn launch(&mut self, new: NewTask) -> TaskId {
        // An adopted task may carry any number, including the next one.
        self.serials.launch += 1;
        while self.agents[new.agent].tasks.contains_key(&self.serials.launch) {
            self.serials.launch += 1;
        }
        let id = self.insert_task(new, self.serials.launch, TaskState::Staging, false, self.now);
        self.tasks.counts.launched(&self.tasks.live[id].launch);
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
            owner: self.owner_of_task(&new.kind, &self.frameworks[framework].id),
            kind: new.kind,
            role: self.roles[self.accounts[account].role].name.clone(),
            agent: self.agents[agent].spec.clone(),
            resources,
            gpus: self.catalog.gpus_of(&bundle).map(|(_, share)| share).collect(),
            command: new.command,
            payload: new.payload,
            at,
        });
        self.agents[agent].pass_ports(&launch.resources);
        self.user_history.count(&launch.owner, &bundle, 1);
        let task = Task {
            launch: launch.into(),
            account,
            agent,
            bundle: bundle.into(),
            origin: origin.into(),
            state: state.into(),
            healthy: None.into(),
            kill: None.into(),
            preemption: None.into(),
            is_shielded: false.into(),
            stray,
            sequence: 0,
        };
        self.effects.push(Effect::TaskChanged(task.info()));
        let id = self.tasks.insert(task);
        self.accounts[account].tasks += 1;
        self.agents[agent].tasks.insert(launch_id, id);
        let owner = &mut self.frameworks[framework];
        match &self.tasks[id].launch.kind {
            _ if stray => {}
            TaskKind::Executor(_) => drop(owner.executors.insert((agent, name), id)),
            TaskKind::Framework | TaskKind::Job(..) => drop(owner.tasks.insert(name, id)),
        }
        if let Some((job, _)) = self.tasks[id].launch.job() {
            self.jobs[job.serial].live.insert(id);
        }
        id
    }

    pub(crate) fn owner_of_task(&self, kind: &TaskKind, framework: &str) -> Arc<str> {
        match kind {
            TaskKind::Job(job, _) => job.owner.clone(),
            _ => self.owner_of(framework).map(Arc::from).unwrap_or_default(),
        }
    }

    /// `is_dead` is false if the task is only being given up, and may still be running.
    pub(crate) fn end_task(&mut self, id: TaskId, status: &TaskStatus, is_dead: bool) {
        let is_jobs = self.accounts[self.tasks[id].account].framework == Frameworks::JOBS;
        let awaits_confirmation = status.sequence > 0 && self.has_listener(id);
        let moving_to = self.tasks[id].moving_to().cloned();
        let task = self.remove_task(id);
        if is_jobs && task.stray {
            // The history has it already, from when it was given up.
            return self
                .effects
                .push(Effect::TaskChanged(TaskInfo { ended_at: Some(self.now), ..task.info_with(status) }));
        }
        self.usage.charge(&task.launch, self.end_time(&task.launch, status), status.usage.as_deref());
        let requeued = self.count_job_task(&task.launch, status, *task.kill, is_dead, moving_to);
        self.conclude_task(task.launch.into_inner(), status, requeued, is_jobs || awaits_confirmation);
    }

    /// The master may hear of an end long afterwards. It takes the agent's word, as far as its own clock allows.
    fn end_time(&self, launch: &Launch, status: &TaskStatus) -> Time {
        let earliest = launch.at + status.usage.as_ref().map_or(Duration::ZERO, |usage| usage.run_time);
        status.ended_at.map_or(self.now, |at| at.max(earliest).min(self.now))
    }

    /// The one way in which a task gives back its resources.
    fn remove_task(&mut self, id: TaskId) -> Task {
        self.unmark_victim(id);
        let mut task = self.tasks.remove(id);
        self.agents[task.agent].tasks.remove(&task.launch.id);
        if let Some((job, _)) = task.launch.job() {
            self.jobs[job.serial].live.remove(&id);
        }
        if !task.stray {
            let owner = &mut self.frameworks[self.accounts[task.account].framework];
            if owner.tasks.remove(&task.launch.task).is_none() {
                owner.executors.remove(&(task.agent, task.launch.task.clone()));
            }
        }
        self.user_history.count(&task.launch.owner, &task.bundle, -1);
        self.unbook(task.account, &task.bundle, Held::Used);
        self.free(task.agent, std::mem::take(&mut task.bundle).into_inner());
        self.accounts[task.account].tasks -= 1;
        self.prune_account(task.account);
        task
    }

    /// Enters a task that has left the books into the history, once its job has counted it.
    fn conclude_task(&mut self, launch: Arc<Launch>, status: &TaskStatus, requeued: bool, is_saved: bool) {
        let ended_at = Some(self.end_time(&launch, status));
        let info = TaskInfo { ended_at, requeued, ..TaskInfo::new(launch.clone(), status) };
        self.note_ending(&info);
        self.tasks.push_ended(info.clone(), is_saved.then_some(status.sequence));
        self.tasks.trim_ended(self.config.ended_tasks_kept);
        self.effects.push(Effect::TaskChanged(info));
        // The job comes after its task, since a watcher takes the end of the job for the last event.
        if let Some((job, _)) = launch.job() {
            self.review_job(job.serial);
        }
    }

    /// Whether a framework wants to hear about this task.
    pub(crate) fn has_listener(&self, id: TaskId) -> bool {
        let task = &self.tasks[id];
        let framework = self.accounts[task.account].framework;
        let is_removed = self.frameworks[framework].presence == crate::frameworks::Presence::Removed;
        !task.stray && framework != Frameworks::JOBS && !is_removed && task.launch.executor_id().is_none()
    }

    /// The newest task of a framework with this id, live or recently ended.
    pub fn task(&self, framework: &str, id: &str) -> Option<TaskInfo> {
        let owner = self.frameworks.find(framework).map(|framework| &self.frameworks[framework]);
        let live = owner.and_then(|owner| owner.tasks.get(id)).map(|&task| self.tasks[task].info());
        live.or_else(|| Some(self.tasks.find_unreachable(framework, id)?.info())).or_else(|| {
            let is_it = |task: &&TaskInfo| *task.launch.task == *id && *task.launch.framework == *framework;
            self.tasks.ended().iter().rev().find(is_it).cloned()
        })
    }
}
