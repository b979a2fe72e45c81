//! An agent that keeps the promises of `agent.proto`, and its own books. It knows nothing of connections.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{AgentSpec, Apply, KnownOperation, KnownTask, Launch, Registration, Report, TaskStatus};
use apportion_types::{DiskKind, DiskSource, Operation, OperationState, Resource, Resources, TaskReason, TaskState};

use crate::counts::Seen;
use crate::stage::Stage;

/// A framework's id and a task's.
type TaskKey = (Arc<str>, Arc<str>);

/// From the master.
#[derive(Debug)]
pub(crate) enum Order {
    Launch(Arc<Launch>),
    Kill(TaskKey),
    Acknowledge(TaskKey, u64),
    Apply(Arc<Apply>),
    AcknowledgeOperation(u64),
}

/// Something that an agent has set in motion.
#[derive(Debug)]
pub(crate) enum Chore {
    EndTask(TaskKey, u64, TaskState),
    EndOperation(u64),
    Recover,
}

struct Task {
    launch: Arc<Launch>,
    state: TaskState,
    sequence: u64,
    unacknowledged: Vec<TaskStatus>,
}

#[derive(Default)]
pub(crate) struct Agent {
    pub(crate) spec: AgentSpec,
    /// Without what is revocable.
    pub(crate) total: Resources,
    pub(crate) estimate: Resources,
    tasks: BTreeMap<TaskKey, Task>,
    operations: BTreeMap<u64, KnownOperation>,
    last_operation: u64,
    version: u64,
    unreported: BTreeSet<u64>,
    /// Why it cannot start tasks.
    problem: Option<String>,
    has_news: bool,
    /// For whoever connects it to take.
    pub(crate) updates: Vec<TaskStatus>,
    pub(crate) chores: Vec<(Duration, Chore)>,
}

impl Agent {
    pub(crate) fn new(spec: AgentSpec, total: Resources) -> Self {
        Self { spec, total, ..Self::default() }
    }

    /// The total, the operations and the journal of tasks are on disk.
    pub(crate) fn restart(&mut self) {
        self.spec.incarnation.push('+');
        self.version = 0;
    }

    /// The machine restarts, and its tasks are forgotten.
    pub(crate) fn lose_journal(&mut self) {
        self.spec.boot.push('+');
        self.spec.journal.push('+');
        self.tasks.clear();
    }

    /// The machine goes down with its tasks, whose ends the next agent finds in the journal.
    pub(crate) fn reboot(&mut self, is_orderly: bool) {
        let live = self.tasks.iter().filter(|(_, task)| !task.state.is_terminal());
        for key in Vec::from_iter(live.map(|(key, _)| key.clone())) {
            let reason = is_orderly.then_some(TaskReason::AgentStopped);
            self.record_with(&key, if is_orderly { TaskState::Killed } else { TaskState::Lost }, reason);
        }
    }

    /// It drops every launch for a while.
    pub(crate) fn fall_sick(&mut self, time: Duration) {
        (self.problem, self.has_news) = (Some("its disk is full".to_owned()), true);
        self.chores.push((time, Chore::Recover));
    }

    pub(crate) fn is_sick(&self) -> bool {
        self.problem.is_some()
    }

    pub(crate) fn set_estimate(&mut self, estimate: Resources) {
        self.has_news |= estimate != self.estimate;
        self.estimate = estimate;
    }

    pub(crate) fn live_tasks(&self) -> impl Iterator<Item = &Launch> {
        self.tasks.values().filter(|task| !task.state.is_terminal()).map(|task| &*task.launch)
    }

    pub(crate) fn is_killing(&self, launch: u64) -> bool {
        self.tasks.values().any(|task| task.launch.id == launch && task.state == TaskState::Killing)
    }

    pub(crate) fn has_pending_operations(&self) -> bool {
        self.operations.values().any(|operation| operation.state == OperationState::Pending)
    }

    /// The tasks and operations that it may not forget yet.
    pub(crate) fn remembered(&self) -> Vec<String> {
        let tasks = self.tasks.values().map(|task| format!("task {} ({})", task.launch.task, task.state));
        tasks.chain(self.operations.keys().map(|number| format!("operation {number}"))).collect()
    }

    pub(crate) fn registration(&mut self) -> Registration {
        self.unreported = self.operations.keys().copied().collect();
        let known =
            |Task { launch, state, .. }: &Task| KnownTask { state: *state, ..apportion_core_kit::running(launch) };
        Registration { spec: self.spec.clone(), tasks: self.tasks.values().map(known).collect(), report: self.report() }
    }

    pub(crate) fn repeat_updates(&mut self) {
        self.updates = self.tasks.values().flat_map(|task| task.unacknowledged.clone()).collect();
    }

    pub(crate) fn report_if_changed(&mut self) -> Option<Report> {
        (self.has_news || !self.unreported.is_empty()).then(|| self.report())
    }

    fn report(&mut self) -> Report {
        self.version += 1;
        self.has_news = false;
        Report {
            version: self.version,
            is_stopping: false,
            total: self.total.convert(&Resources::default(), &self.estimate).unwrap(),
            last_operation: self.last_operation,
            problem: self.problem.clone(),
            operations: take(&mut self.unreported).iter().filter_map(|it| self.operations.get(it)).cloned().collect(),
        }
    }

    pub(crate) fn obey(&mut self, order: Order, stage: &mut Stage) {
        match order {
            Order::Launch(launch) => self.launch(launch, stage),
            Order::Kill(key) => {
                if let Some(task) = self.tasks.get(&key).filter(|task| task.state == TaskState::Running) {
                    let end = Chore::EndTask(key.clone(), task.launch.id, TaskState::Killed);
                    self.chores.push((stage.dice.millis(1..=5000), end));
                    self.record(&key, TaskState::Killing);
                }
            }
            Order::Acknowledge(key, sequence) => {
                let Some(task) = self.tasks.get_mut(&key) else { return };
                task.unacknowledged.retain(|update| update.sequence > sequence);
                if task.state.is_terminal() && task.unacknowledged.is_empty() {
                    self.tasks.remove(&key);
                }
            }
            Order::Apply(apply) => self.apply(apply, stage),
            Order::AcknowledgeOperation(number) => {
                self.operations.retain(|&other, operation| other != number || !operation.state.is_terminal());
            }
        }
    }

    pub(crate) fn finish(&mut self, chore: Chore, stage: &mut Stage) {
        match chore {
            Chore::EndTask(key, launch, state) => {
                if self.tasks.get(&key).is_some_and(|task| task.launch.id == launch && !task.state.is_terminal()) {
                    self.record(&key, state);
                }
            }
            Chore::EndOperation(number) => self.conclude(number, stage),
            Chore::Recover => self.has_news |= self.problem.take().is_some(),
        }
    }

    fn launch(&mut self, launch: Arc<Launch>, stage: &mut Stage) {
        let (key, id) = ((launch.framework.clone(), launch.task.clone()), launch.id);
        if self.tasks.get(&key).is_some_and(|known| !known.state.is_terminal() || known.launch.id == id) {
            return;
        }
        let name = if launch.job().is_some() { launch.task.to_string() } else { format!("{id} on {}", self.spec.id) };
        assert!(stage.started.insert(name), "{} has been started twice", launch.task);
        let firm = launch.resources.filtered(|entry| !entry.terms.revocable);
        let has_room = self.has_idle(&firm) && !self.is_in_use(&firm.filtered(|entry| !entry.terms.is_shared()));
        let may_start = has_room && !self.is_sick();
        stage.counts.note_if(self.is_sick(), Seen::LaunchesOnSickAgents);
        if let Some((job, index)) = launch.job().filter(|(job, _)| job.no_requeue && may_start) {
            let is_first = stage.started.insert(format!("{index} of {}", job.id));
            assert!(is_first, "{} has run again in spite of no_requeue", launch.task);
        }
        let is_long = &*launch.name != "stream" && stage.dice.percent(stage.faults.long_task);
        // Few jobs have retries, so theirs fail more often.
        let failing =
            stage.faults.failed_task * if launch.job().is_some_and(|(job, _)| job.retries > 0) { 4 } else { 1 };
        let task = Task { launch, state: TaskState::Staging, sequence: 0, unacknowledged: Vec::new() };
        self.tasks.insert(key.clone(), task);
        self.record(&key, if may_start { TaskState::Running } else { TaskState::Dropped });
        if may_start {
            let end = if stage.dice.percent(failing) { TaskState::Failed } else { TaskState::Finished };
            let time = stage.dice.millis(if is_long { 30_000..=200_000 } else { 1..=20_000 });
            let limit = self.tasks[&key].launch.command.time_limit.filter(|&limit| limit < time);
            let (time, end) = limit.map_or((time, end), |limit| (limit, TaskState::TimedOut));
            self.chores.push((time, Chore::EndTask(key, id, end)));
        }
    }

    fn record(&mut self, key: &TaskKey, state: TaskState) {
        self.record_with(key, state, None);
    }

    fn record_with(&mut self, key: &TaskKey, state: TaskState, reason: Option<TaskReason>) {
        let task = self.tasks.get_mut(key).unwrap();
        (task.state, task.sequence) = (state, task.sequence + 1);
        let update =
            TaskStatus { sequence: task.sequence, reason, ..TaskStatus::of(&task.launch, state, String::new()) };
        task.unacknowledged.push(update.clone());
        self.updates.push(update);
    }

    /// Whether `wanted` is in the total, and is no pending operation's input.
    fn has_idle(&self, wanted: &Resources) -> bool {
        let mut pending = self.operations.values().filter(|operation| operation.state == OperationState::Pending);
        let without =
            |left: Resources, it: &KnownOperation| left.checked_sub(&it.apply.operation.conversion().unwrap().consumed);
        pending.try_fold(self.total.clone(), without).is_some_and(|idle| idle.checked_sub(wanted).is_some())
    }

    /// Whether a task has one of the volumes or disks in `wanted`.
    fn is_in_use(&self, wanted: &Resources) -> bool {
        let mut used = self.live_tasks().flat_map(|launch| &launch.resources).filter(|it| it.terms.is_indivisible());
        used.any(|used| wanted.iter().any(|entry| entry.terms == used.terms))
    }

    fn apply(&mut self, apply: Arc<Apply>, stage: &mut Stage) {
        let number = apply.number;
        assert!(number > self.last_operation, "the master has used the operation number {number} again");
        self.last_operation = number;
        let conversion = apply.operation.conversion().expect("the master sends only valid operations");
        let may_start = self.has_idle(&conversion.consumed) && !self.is_in_use(&conversion.consumed);
        let state = if may_start { OperationState::Pending } else { OperationState::Failed };
        let (message, converted) = Default::default();
        self.operations.insert(number, KnownOperation { apply, state, message, converted });
        self.unreported.insert(number);
        match conversion.produced {
            _ if !may_start => {}
            Some(_) => self.conclude(number, stage),
            None => self.chores.push((stage.dice.millis(1..=40_000), Chore::EndOperation(number))),
        }
    }

    fn conclude(&mut self, number: u64, stage: &mut Stage) {
        let known = self.operations.get_mut(&number).unwrap();
        let conversion = known.apply.operation.conversion().unwrap();
        let produced = conversion.produced.unwrap_or_else(|| provide(&known.apply));
        match self.total.convert(&conversion.consumed, &produced) {
            Ok(total) if !stage.dice.percent(stage.faults.failed_operation) => {
                (self.total, known.state, known.converted) = (total, OperationState::Finished, produced);
            }
            _ => known.state = OperationState::Failed,
        }
        self.unreported.insert(number);
    }
}

/// What the storage provider makes.
fn provide(apply: &Apply) -> Resources {
    let (mut disk, source): (Resource, _) = match &apply.operation {
        Operation::CreateDisk(raw, kind) => {
            let mut source = DiskSource::new(*kind);
            source.id = Some(format!("d{}", apply.number));
            (raw.clone(), source)
        }
        Operation::DestroyDisk(disk) => (disk.clone(), DiskSource::new(DiskKind::Raw)),
        other => panic!("{other} takes no time"),
    };
    disk.terms.source = Some(Box::new(source));
    let mut produced = Resources::default();
    produced.add(disk).unwrap();
    produced
}
