//! Tasks' directories: `sandboxes/FRAMEWORK/TASK/RUN`, where runs count from 1. For a Mesos task that
//! is a link to a sandbox in Mesos's layout.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{chown, fchown};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::confined::Dir;
use crate::mounts::Mounts;
use crate::tasks::TaskKey;
use crate::user::User;

pub(crate) const STDOUT: &str = "stdout";
pub(crate) const STDERR: &str = "stderr";
/// The directory, in the work directory, of the sandboxes in Mesos's layout.
pub(crate) const MESOS_SANDBOXES: &str = "slaves";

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
            let dir = open_run(&root, &key, &run.to_string())?;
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
    /// Makes the run's directory.
    pub(crate) async fn create(&self, mounts: Mounts) -> io::Result<PathBuf> {
        self.add_run(move |run| create(run, &mounts, None)).await
    }

    /// Has the run stand for a sandbox that is elsewhere.
    pub(crate) async fn link_to(&self, sandbox: PathBuf) -> io::Result<()> {
        self.add_run(move |run| symlink(sandbox, run)).await.map(drop)
    }

    async fn add_run(&self, make: impl FnOnce(&Path) -> io::Result<()> + Send + 'static) -> io::Result<PathBuf> {
        let task_dir = task_dir(&self.sandboxes.root, &self.key);
        let run = spawn_blocking(move || {
            fs::create_dir_all(&task_dir)?;
            let run = task_dir.join(newest_run(&task_dir)?.unwrap_or(0).saturating_add(1).to_string());
            make(&run).map(|()| run)
        });
        let run = run.await??;
        self.is_created.send_replace(true);
        Ok(run)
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

/// Makes a sandbox, with empty output files and its mounts.
pub(crate) fn create(sandbox: &Path, mounts: &Mounts, owner: Option<&User>) -> io::Result<()> {
    fs::create_dir(sandbox)?;
    let outputs = [File::create_new(sandbox.join(STDOUT))?, File::create_new(sandbox.join(STDERR))?];
    mounts.link_into(sandbox, owner)?;
    if let Some(owner) = owner {
        let (uid, gid) = (Some(owner.uid()), Some(owner.gid()));
        outputs.iter().try_for_each(|file| fchown(file, uid, gid))?;
        fs::set_permissions(sandbox, Permissions::from_mode(0o750))?;
        chown(sandbox, uid, gid)?;
    }
    Ok(())
}

/// Follows no link that a task has put in a directory's place, and a run's own only to a Mesos sandbox.
fn open_run(root: &Path, key: &TaskKey, run: &str) -> io::Result<Dir> {
    let runs = Dir::open(root)?.descend(&Path::new(&key.framework_id).join(&key.task_id))?;
    let mesos_root = root.with_file_name(MESOS_SANDBOXES);
    match runs.link_target(run).as_deref().and_then(|target| target.strip_prefix(&mesos_root).ok()) {
        Some(sandbox) => Dir::open(&mesos_root)?.descend(sandbox),
        None => runs.descend(Path::new(run)),
    }
}

fn open_regular(dir: &Dir, name: &str) -> io::Result<File> {
    let file = dir.open_entry(name)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}
