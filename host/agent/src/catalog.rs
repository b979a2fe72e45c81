//! What the agent runs and has lately run, for its HTTP endpoints to show.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use apportion_mesos::convert::write_task_state;
use apportion_mesos::v1::{FrameworkInfo, TaskInfo, TaskState, TaskStatus};
use apportion_proto::v1::Launch;
use apportion_types::Resources;
use rustix::process::Pid;

use crate::tasks::{Change, TaskKey};

const MAX_ENDED: usize = 1000;
const MAX_STATUSES: usize = 16;

/// One launch. A native or command task is both a task and its own executor.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) key: TaskKey,
    pub(crate) name: String,
    pub(crate) role: String,
    pub(crate) resources: Resources,
    pub(crate) framework: FrameworkInfo,
    pub(crate) task: Option<TaskInfo>,
    pub(crate) executor: Option<ExecutorName>,
    /// An executor and its tasks have the same.
    pub(crate) container: String,
    pub(crate) statuses: Vec<TaskStatus>,
    /// How many of the updates that it has reported the master has yet to acknowledge.
    pub(crate) backlog: usize,
    pub(crate) has_ended: bool,
    pub(crate) sandbox: Option<PathBuf>,
    /// The directories of the volumes that it holds now.
    pub(crate) volumes: Vec<PathBuf>,
    pub(crate) supervisor: Option<Pid>,
}

#[derive(Clone)]
pub(crate) struct ExecutorName {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) source: String,
}

impl Entry {
    /// The entry of a launch that is its own executor.
    pub(crate) fn new(launch: &Launch, resources: &Resources, container: &str) -> Self {
        let id = &launch.task_id;
        Self {
            key: TaskKey::of(launch),
            name: launch.name.clone(),
            role: launch.role.clone(),
            resources: resources.clone(),
            framework: FrameworkInfo::default(),
            task: Some(TaskInfo::default()),
            executor: Some(ExecutorName {
                id: id.clone(),
                name: format!("Command Executor (Task: {id})"),
                source: id.clone(),
            }),
            container: container.into(),
            statuses: Vec::new(),
            backlog: 0,
            has_ended: false,
            sandbox: None,
            volumes: Vec::new(),
            supervisor: None,
        }
    }

    pub(crate) fn state(&self) -> TaskState {
        self.statuses.last().map_or(TaskState::TaskStaging, TaskStatus::state)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Counts {
    /// How many tasks have ever ended in each state.
    pub(crate) endings: BTreeMap<TaskState, u64>,
    /// How many tasks and executors have failed or been refused before they ran.
    pub(crate) launch_failures: u64,
    pub(crate) unacknowledged: usize,
}

#[derive(Default)]
struct Contents {
    live: BTreeMap<TaskKey, Arc<Entry>>,
    ended: VecDeque<Arc<Entry>>,
    counts: Counts,
    total: Resources,
    is_registered: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Catalog(Arc<Mutex<Contents>>);

impl Catalog {
    pub(crate) fn add(&self, entry: Entry) {
        self.lock().live.insert(entry.key.clone(), Arc::new(entry));
    }

    pub(crate) fn amend(&self, key: &TaskKey, amend: impl FnOnce(&mut Entry)) {
        if let Some(entry) = self.lock().live.get_mut(key) {
            amend(Arc::make_mut(entry));
        }
    }

    pub(crate) fn record(&self, key: &TaskKey, change: &Change) {
        let contents = &mut *self.lock();

        let status = match change.mesos.as_deref() {
            Some(status) => TaskStatus { data: None, message: None, ..status.clone() },
            None => {
                TaskStatus { state: write_task_state(change.state).into(), timestamp: Some(now()), ..<_>::default() }
            }
        };
        // A launch that is refused has no entry.
        let entry = contents.live.get_mut(key).map(Arc::make_mut);
        if change.state.is_terminal() {
            *contents.counts.endings.entry(status.state()).or_default() += u64::from(!key.is_executor());
            let has_failed =
                [TaskState::TaskFailed, TaskState::TaskError, TaskState::TaskDropped].contains(&status.state());
            let has_run = entry
                .as_ref()
                .is_some_and(|it| ![TaskState::TaskStaging, TaskState::TaskStarting].contains(&it.state()));
            contents.counts.launch_failures += u64::from(has_failed && !has_run);
        }
        let Some(entry) = entry else { return };
        if entry.state() == status.state() || entry.statuses.len() == MAX_STATUSES {
            entry.statuses.pop();
        }
        entry.statuses.push(status);
        if change.state.is_terminal() {
            (entry.has_ended, entry.supervisor, entry.volumes) = (true, None, Vec::new());

            contents.ended.extend(contents.live.remove(key));
            contents.ended.drain(..contents.ended.len().saturating_sub(MAX_ENDED));
        }
    }

    pub(crate) fn backlog(&self, key: &TaskKey) -> usize {
        self.lock().live.get(key).map_or(0, |entry| entry.backlog)
    }

    /// Those that have ended, oldest first, and then the rest.
    pub(crate) fn entries(&self) -> Vec<Arc<Entry>> {
        let contents = self.lock();
        contents.ended.iter().chain(contents.live.values()).cloned().collect()
    }

    pub(crate) fn counts(&self) -> Counts {
        self.lock().counts.clone()
    }

    pub(crate) fn set_standing(&self, total: &Resources, is_registered: bool, unacknowledged: usize) {
        let mut contents = self.lock();
        (contents.is_registered, contents.counts.unacknowledged) = (is_registered, unacknowledged);
        if contents.total != *total {
            contents.total = total.clone();
        }
    }

    pub(crate) fn total(&self) -> Resources {
        self.lock().total.clone()
    }

    pub(crate) fn is_registered(&self) -> bool {
        self.lock().is_registered
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The time as Mesos states it, in seconds.
pub(crate) fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
