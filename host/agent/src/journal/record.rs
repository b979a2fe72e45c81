//! One launch's part of the journal.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use apportion_execution::StateDir;
use apportion_execution::os::trouble::trouble;
use apportion_proto::v1::agent_event::Kill;
use apportion_proto::v1::{Launch, TaskStatus};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::history::History;
use super::log::LaunchLog;
use super::spares::{Spares, remove_later};
use crate::task_key::TaskKey;

/// Changes are written at once, so they outlast the agent. [`Record::sync`] has them outlast the machine.
#[derive(Debug, Clone)]
pub(crate) struct Record(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    id: String,
    /// Where its supervisor's files are.
    dir: PathBuf,
    key: TaskKey,
    launch_id: u64,
    /// What earlier agents recorded.
    past: History,
    was_under_way: bool,
    writer: Mutex<Writer>,
}

#[derive(Debug, Default)]
struct Writer {
    /// A launch that could not be recorded has no log. All that it will do is report that.
    log: Option<Arc<LaunchLog>>,
    /// Where its directory goes in the end, unless an earlier agent, which may be of another version, has made that.
    spares: Option<Spares>,
    last_sequence: u64,
    sandbox: Option<PathBuf>,
    awaits_tasks: bool,
}

impl Record {
    /// Without a `log`, nothing is on the disk until [`Record::create`].
    pub(super) fn new(
        dir: PathBuf,
        launch: &Launch,
        past: History,
        log: Option<Arc<LaunchLog>>,
        was_under_way: bool,
    ) -> Self {
        let writer = Mutex::new(Writer {
            log,
            spares: None,
            last_sequence: past.last_sequence(),
            sandbox: past.sandbox.as_ref().map(PathBuf::from),
            awaits_tasks: past.awaits_tasks(),
        });
        let id = dir.file_name().unwrap_or_default().to_string_lossy().into();
        let (key, launch_id) = (TaskKey::of(launch), launch.launch_id);
        Self(Arc::new(Shared { id, dir, key, launch_id, past, was_under_way, writer }))
    }

    pub(super) fn create(&self, log: &Arc<LaunchLog>, spares: &Spares, launch: &Launch, batch: u64) -> io::Result<()> {
        let first = History { launch: Some(launch.clone()), batch, ..self.past().clone() };
        let created = spares.prepare(self.dir()).and_then(|()| log.begin(self.id(), &first));
        created.inspect_err(|_| drop(fs::remove_dir_all(self.dir())))?;
        let mut writer = self.0.writer.lock();
        (writer.log, writer.spares) = (Some(log.clone()), Some(spares.clone()));
        Ok(())
    }

    /// Unique to this launch, and its container's id.
    pub(crate) fn id(&self) -> &str {
        &self.0.id
    }

    pub(crate) fn key(&self) -> &TaskKey {
        &self.0.key
    }

    /// What earlier agents recorded, the launch aside.
    pub(crate) fn past(&self) -> &History {
        &self.0.past
    }

    /// Whether an earlier agent may have started it.
    pub(crate) fn was_under_way(&self) -> bool {
        self.0.was_under_way
    }

    /// Whether this is an executor, and a task that it had not begun may come again from the master.
    pub(crate) fn awaits_tasks(&self) -> bool {
        self.0.writer.lock().awaits_tasks
    }

    pub(crate) fn note_awaits_tasks(&self, awaits: bool) {
        let mut writer = self.0.writer.lock();
        if std::mem::replace(&mut writer.awaits_tasks, awaits) != awaits {
            writer.note(self.id(), &History { awaits_tasks: Some(awaits), ..History::default() });
        }
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.0.dir
    }

    pub(crate) fn state_dir(&self) -> StateDir {
        StateDir::new(&self.0.dir)
    }

    /// Makes a status the launch's next update, which must not be sent before the next sync.
    pub(crate) fn add_update(&self, status: TaskStatus, mesos_uuid: Option<Vec<u8>>) -> TaskStatus {
        let mut writer = self.0.writer.lock();
        writer.last_sequence += 1;
        let update = TaskStatus {
            framework_id: self.key().framework_id.clone(),
            task_id: self.key().wire_id(),
            agent_id: self.past().agent_id.clone(),
            sequence: writer.last_sequence,
            launch_id: self.0.launch_id,
            ..status
        };
        writer.note(
            self.id(),
            &History { updates: vec![update.clone()], uuids: Vec::from_iter(mesos_uuid), ..History::default() },
        );
        update
    }

    pub(crate) fn note_acknowledged(&self, sequence: u64) {
        self.0.writer.lock().note(self.id(), &History { acknowledged: sequence, ..History::default() });
    }

    pub(crate) fn note_kill(&self, kill: &Kill) {
        self.0.writer.lock().note(self.id(), &History { kills: vec![kill.clone()], ..History::default() });
    }

    pub(crate) fn note_sandbox(&self, sandbox: &Path) {
        let mut writer = self.0.writer.lock();
        writer.sandbox = Some(sandbox.into());
        writer.note(self.id(), &History { sandbox: Some(sandbox.display().to_string()), ..History::default() });
    }

    pub(crate) fn mark_gathered(&self) -> io::Result<()> {
        self.0.writer.lock().append(self.id(), &History { is_gathered: true, ..History::default() })
    }

    pub(crate) fn mark_begun(&self) -> io::Result<()> {
        self.0.writer.lock().append(self.id(), &History { has_begun: true, ..History::default() }).map_err(unrecorded)
    }

    /// Whether the launch is in the journal.
    pub(super) fn is_kept(&self) -> bool {
        self.0.writer.lock().log.is_some()
    }

    /// Whether something has yet to be written, as when the disk is full.
    pub(crate) fn is_behind(&self) -> bool {
        self.0.writer.lock().log.as_ref().is_some_and(|log| log.is_behind())
    }

    pub(crate) async fn sync(&self) -> io::Result<()> {
        let Some(log) = self.0.writer.lock().log.clone() else { return Ok(()) };
        log.commit().await.map_err(unrecorded)
    }

    /// Forgets the launch. Its sandbox starts to age from now.
    pub(crate) fn remove(&self) {
        let Writer { log: Some(log), sandbox, spares, .. } = std::mem::take(&mut *self.0.writer.lock()) else { return };
        // In a copy of a work directory, the path leads into the original.
        let is_own = |sandbox: &PathBuf| self.0.dir.ancestors().nth(3).is_some_and(|home| sandbox.starts_with(home));
        if let Some(sandbox) = sandbox.filter(is_own) {
            touch(&sandbox);
        }
        log.forget(self.id());
        match spares {
            Some(spares) => spares.add(self.0.dir.clone()),
            None => remove_later(vec![self.0.dir.clone()]),
        }
    }
}

impl Writer {
    fn append(&self, id: &str, change: &History) -> io::Result<()> {
        self.log.as_ref().map_or(Ok(()), |log| log.append(id, change))
    }

    /// If this cannot be written now, the next sync writes it or fails.
    fn note(&self, id: &str, change: &History) {
        let _ = self.append(id, change);
    }
}

/// Has a sandbox's age count from now.
fn touch(sandbox: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    // If this fails, the task has removed its own sandbox.
    let _ =
        utimensat(CWD, sandbox, &Timestamps { last_access: now, last_modification: now }, AtFlags::SYMLINK_NOFOLLOW);
}

pub(crate) fn unrecorded(error: io::Error) -> io::Error {
    trouble(format!("cannot record the launch in the agent's work directory: {error}"))
}
