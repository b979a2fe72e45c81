//! Tasks' directories: `sandboxes/FRAMEWORK/TASK/RUN`, where runs count from 1.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{Mode, OFlags};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::mounts::Mounts;
use crate::tasks::TaskKey;

pub(crate) const STDOUT: &str = "stdout";
pub(crate) const STDERR: &str = "stderr";

/// Every key given to this must have passed [`TaskKey::check`].
#[derive(Debug)]
pub(crate) struct Sandboxes {
    root: PathBuf,
    /// For each task that has not ended, whether its directory is there yet.
    live: Mutex<BTreeMap<TaskKey, watch::Receiver<bool>>>,
}

impl Sandboxes {
    pub(crate) fn new(work_dir: &Path) -> Self {
        Self { root: work_dir.join("sandboxes"), live: Mutex::default() }
    }

    /// Announces a new run, so that from now on readers wait for it instead of taking an older one.
    pub(crate) fn lease(self: &Arc<Self>, key: TaskKey) -> Lease {
        let (is_created, readers) = watch::channel(false);
        self.live().insert(key.clone(), readers);
        Lease { sandboxes: self.clone(), key, is_created }
    }

    /// Opens the output of a task's newest run.
    pub(crate) async fn open(&self, key: &TaskKey) -> io::Result<Run> {
        let mut lease = self.live().get(key).cloned();
        if let Some(lease) = &mut lease {
            // This fails if the run has ended without a directory, which the search below will show.
            let _ = lease.wait_for(|&is_created| is_created).await;
        }
        let (root, key) = (self.root.clone(), key.clone());
        spawn_blocking(move || {
            let run = newest_run(&task_dir(&root, &key))?.ok_or(io::ErrorKind::NotFound)?;
            let dir = open_beneath(&root, [&key.framework_id, &key.task_id, &run.to_string()])?;
            Ok(Run { stdout: open_regular(&dir, STDOUT), stderr: open_regular(&dir, STDERR), end: RunEnd(lease) })
        })
        .await?
    }

    fn live(&self) -> MutexGuard<'_, BTreeMap<TaskKey, watch::Receiver<bool>>> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Held for as long as a run may write output.
pub(crate) struct Lease {
    sandboxes: Arc<Sandboxes>,
    key: TaskKey,
    is_created: watch::Sender<bool>,
}

impl Lease {
    /// Makes the run's directory, with empty output files and its mounts.
    pub(crate) async fn create(&self, mounts: Mounts) -> io::Result<PathBuf> {
        let task_dir = task_dir(&self.sandboxes.root, &self.key);
        let sandbox = spawn_blocking(move || create_run(&task_dir, &mounts)).await??;
        self.is_created.send_replace(true);
        Ok(sandbox)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.sandboxes.live().remove(&self.key);
    }
}

/// A run as a reader sees it. The task may have removed or replaced either file.
pub(crate) struct Run {
    pub(crate) stdout: io::Result<File>,
    pub(crate) stderr: io::Result<File>,
    pub(crate) end: RunEnd,
}

pub(crate) struct RunEnd(Option<watch::Receiver<bool>>);

impl RunEnd {
    /// Returns once all of the run's output has been written.
    pub(crate) async fn wait(&mut self) {
        if let Some(lease) = &mut self.0 {
            while lease.changed().await.is_ok() {}
        }
    }
}

fn task_dir(root: &Path, key: &TaskKey) -> PathBuf {
    root.join(&key.framework_id).join(&key.task_id)
}

fn newest_run(task_dir: &Path) -> io::Result<Option<u64>> {
    Ok(fs::read_dir(task_dir)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).max())
}

fn create_run(task_dir: &Path, mounts: &Mounts) -> io::Result<PathBuf> {
    fs::create_dir_all(task_dir)?;
    let sandbox = task_dir.join(newest_run(task_dir)?.unwrap_or(0).saturating_add(1).to_string());
    fs::create_dir(&sandbox)?;
    File::create_new(sandbox.join(STDOUT))?;
    File::create_new(sandbox.join(STDERR))?;
    mounts.link_into(&sandbox)?;
    Ok(sandbox)
}

/// Descends from `root` without following any link that a task has put in a directory's place.
fn open_beneath(root: &Path, names: [&str; 3]) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let descend = |dir: OwnedFd, name| rustix::fs::openat(dir, name, flags | OFlags::NOFOLLOW, Mode::empty());
    Ok(names.into_iter().try_fold(rustix::fs::open(root, flags, Mode::empty())?, descend)?)
}

fn open_regular(dir: &OwnedFd, name: &str) -> io::Result<File> {
    // Without NONBLOCK, opening a FIFO would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(dir, name, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}
