//! The agent's one table of tasks. A task is in it from its launch until its end is acknowledged.
//!
//! The dispatcher changes it. Endpoints, the sweeper and the meter only read.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use apportion_proto::convert::{read_task_state, write_task_state};
use apportion_proto::v1::agent_call::KnownTask;
use apportion_proto::v1::{Launch, TaskStatus};
use apportion_types::TaskState::{self, Dropped, Error, Failed, Staging, Starting};
use apportion_types::{Invalid, Resources};
use parking_lot::Mutex;

use super::Task;
use crate::task_key::{TaskKey, TaskKind};

const MAX_ENDED: usize = 1000;

#[derive(Clone, Default)]
pub(crate) struct TaskTable(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    rows: BTreeMap<TaskKey, Row>,
    /// The latest tasks that have run, oldest first. They are only for listings.
    ended: VecDeque<Arc<Task>>,
    live: usize,
    counts: Counts,
}

struct Row {
    task: Arc<Task>,
    /// The launch has been accepted and has not ended, so it holds its resources.
    is_live: bool,
    /// The state in the latest update that is on the disk, which is all that the master may be told.
    state: TaskState,
    unacknowledged: Vec<TaskStatus>,
}

#[derive(Clone, Default)]
pub(crate) struct Counts {
    /// How many tasks have ever ended in each state.
    pub(crate) endings: HashMap<TaskState, u64>,
    /// How many tasks and executors have failed or been refused before they ran.
    pub(crate) launch_failures: u64,
    pub(crate) unacknowledged: usize,
}

impl TaskTable {
    /// Returns false if the task is known already and must not start again.
    pub(crate) fn is_new(&self, launch: &Launch) -> bool {
        // The master reuses an id only after acknowledging its end, so that message was lost.
        let is_superseded = |row: &Row| row.state.is_terminal() && row.task.summary.launch_id != launch.launch_id;
        self.0.lock().rows.get(&TaskKey::of(launch)).is_none_or(is_superseded)
    }

    /// Takes note of a launch that is new, or that an earlier agent recorded. It must come before its sandbox is made.
    pub(crate) fn insert(&self, task: &Arc<Task>) {
        let (past, mut table) = (task.record.past(), self.0.lock());
        let unacknowledged: Vec<_> = past.unacknowledged().cloned().collect();
        table.counts.unacknowledged += unacknowledged.len();
        let row = Row { task: task.clone(), is_live: false, state: past.state(), unacknowledged };
        if let Some(superseded) = table.rows.insert(task.key().clone(), row) {
            table.counts.unacknowledged -= superseded.unacknowledged.len();
            superseded.task.record.remove();
        }
    }

    pub(crate) fn mark_live(&self, key: &TaskKey) {
        let table = &mut *self.0.lock();
        if let Some(row) = table.rows.get_mut(key) {
            row.is_live = true;
            table.live += 1;
        }
    }

    /// Frees what a task held and counts its end, which it has reported.
    pub(crate) fn mark_ended(&self, key: &TaskKey) {
        let Table { rows, ended, live, counts } = &mut *self.0.lock();
        let Some(row) = rows.get_mut(key) else { return };
        if std::mem::take(&mut row.is_live) {
            *live -= 1;
            ended.push_back(row.task.clone());
            ended.drain(..ended.len().saturating_sub(MAX_ENDED));
        }
        let progress = row.task.progress.borrow();
        let Some((end, earlier)) = progress.statuses.split_last() else { return };
        *counts.endings.entry(end.state).or_default() += u64::from(key.kind == TaskKind::Task);
        let has_run = earlier.iter().any(|status| !matches!(status.state, Staging | Starting));
        counts.launch_failures += u64::from(matches!(end.state, Failed | Error | Dropped) && !has_run);
    }

    /// Keeps a copy of an update that is on the disk.
    pub(crate) fn publish(&self, key: &TaskKey, update: &TaskStatus) {
        let table = &mut *self.0.lock();
        if let Some(row) = table.rows.get_mut(key) {
            row.state = read_task_state(update.state).unwrap_or(row.state);
            row.unacknowledged.push(update.clone());
            table.counts.unacknowledged += 1;
        }
    }

    /// Drops the updates up to `sequence`, and the task itself with its terminal one.
    pub(crate) fn acknowledge(&self, key: &TaskKey, sequence: u64) {
        let table = &mut *self.0.lock();
        let Some(row) = table.rows.get_mut(key) else { return };
        let confirmed: Vec<_> = row.unacknowledged.extract_if(.., |update| update.sequence <= sequence).collect();
        table.counts.unacknowledged -= confirmed.len();
        row.task.progress.send_modify(|progress| progress.backlog -= confirmed.len());
        if row.state.is_terminal() && row.unacknowledged.is_empty() {
            row.task.record.remove();
            table.rows.remove(key);
        } else if let Some(last) = confirmed.last() {
            row.task.record.note_acknowledged(last.sequence);
        }
    }

    /// Tells whoever follows a task's output or feeds its input that this agent has stopped.
    pub(crate) fn detach(&self) {
        self.0.lock().rows.values().for_each(|row| row.task.progress.send_modify(|it| it.is_detached = true));
    }

    pub(crate) fn live(&self, key: &TaskKey) -> Option<Arc<Task>> {
        self.0.lock().rows.get(key).filter(|row| row.is_live).map(|row| row.task.clone())
    }

    pub(crate) fn all_live(&self) -> Vec<Arc<Task>> {
        self.0.lock().live().cloned().collect()
    }

    /// The tasks that have lately ended, oldest first, and then the live ones.
    pub(crate) fn listing(&self) -> Vec<Arc<Task>> {
        let table = self.0.lock();
        table.ended.iter().chain(table.live()).cloned().collect()
    }

    pub(crate) fn live_count(&self) -> usize {
        self.0.lock().live
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().rows.is_empty()
    }

    pub(crate) fn counts(&self) -> Counts {
        self.0.lock().counts.clone()
    }

    /// The launches whose sandboxes must be kept, by the id of their record.
    pub(crate) fn claims(&self) -> BTreeMap<String, TaskKey> {
        self.0.lock().rows.iter().map(|(key, row)| (row.task.record.id().into(), key.clone())).collect()
    }

    pub(crate) fn unacknowledged(&self) -> Vec<TaskStatus> {
        self.0.lock().rows.values().flat_map(|row| &row.unacknowledged).cloned().collect()
    }

    /// The launches that a registration lists. Executors come first, since the master checks later tasks against their
    /// descriptions, which must not be the ones that are cut short.
    pub(crate) fn known(&self) -> Vec<KnownTask> {
        let table = self.0.lock();
        let mut rows: Vec<_> = table.rows.values().collect();
        rows.sort_by_key(|row| row.task.key().kind != TaskKind::Executor);
        let known =
            |row: &Row| KnownTask { launch: Some(row.task.summary.clone()), state: write_task_state(row.state) };
        rows.into_iter().map(known).collect()
    }

    /// Checks that no task holds any volume or disk among these resources.
    pub(crate) fn check_unused(&self, resources: &Resources) -> Result<(), Invalid> {
        for entry in resources.iter().filter(|entry| entry.terms.is_indivisible()) {
            if let Some(holder) = self.0.lock().live().find(|task| task.resources.iter().any(|held| held == entry)) {
                return Err(Invalid::new(format!("{entry} is in use by {}", holder.key())));
            }
        }
        Ok(())
    }
}

impl Table {
    fn live(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.rows.values().filter(|row| row.is_live).map(|row| &row.task)
    }
}
