//! Tasks' directories: `sandboxes/FRAMEWORK/TASK/RUN`, where runs count from 1. For a Mesos task that
//! is a link to a sandbox in Mesos's layout.

mod mounts;
mod sweeper;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use apportion_execution::os::confined::Dir;
use apportion_execution::os::trouble::trouble;
use apportion_execution::os::user::User;
use apportion_execution::{STDERR, STDOUT};
use parking_lot::{Mutex, RwLock};
use rustix::fs::{chown, fchown};
use uuid::Uuid;

pub(crate) use self::mounts::Mounts;
pub(crate) use self::sweeper::Sweeper;
use crate::task_key::{TaskKey, TaskKind};
use crate::work_dir::{MESOS_SANDBOXES, SANDBOXES, privacy, probe};

/// Where a launch's sandbox goes.
#[derive(Clone)]
pub(crate) enum Layout {
    /// The sandbox is the task's next run.
    Native,
    /// The two paths differ only for a task of the default executor.
    Mesos { sandbox: PathBuf, executor_sandbox: PathBuf },
}

/// The ids in every key given to this must have been checked. Its methods may block.
#[derive(Default)]
pub(crate) struct Sandboxes {
    root: PathBuf,
    /// Keeps empty directories from being removed just as a sandbox is made in them.
    tree_lock: RwLock<()>,
    /// The directories of frameworks in which no sandbox could be made, until one can.
    unsound: Mutex<BTreeSet<PathBuf>>,
}

impl Sandboxes {
    pub(crate) fn new(work_dir: &Path) -> Self {
        Self { root: work_dir.join(SANDBOXES), ..Self::default() }
    }

    pub(crate) fn create(
        &self,
        key: &TaskKey,
        layout: &Layout,
        mounts: &Mounts,
        owner: Option<&User>,
    ) -> io::Result<PathBuf> {
        let Layout::Mesos { sandbox, executor_sandbox } = layout else {
            return self.add_run(key, |run| create(run, mounts, owner));
        };
        let executors = executor_sandbox.ancestors().nth(3).unwrap_or(executor_sandbox);
        self.make_in(executors, || create_for_mesos(sandbox, executor_sandbox, mounts, owner))?;
        if key.kind == TaskKind::Task {
            self.link(key, sandbox)?;
        }
        Ok(sandbox.clone())
    }

    /// Has a task's next run stand for a sandbox in Mesos's layout.
    pub(crate) fn link(&self, key: &TaskKey, sandbox: &Path) -> io::Result<()> {
        self.add_run(key, |run| symlink(sandbox, run)).map(drop)
    }

    pub(crate) fn open_newest_run(&self, key: &TaskKey) -> io::Result<Dir> {
        let run = newest_run(&task_dir(&self.root, key))?.ok_or(io::ErrorKind::NotFound)?;
        open_run(&self.root, key, &run.to_string())
    }

    /// Checks each directory in which sandboxes are made, or the one in which it would itself be made.
    pub(crate) fn check_places(&self, check: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
        let _extending = self.tree_lock.read();
        let unsound = self.unsound.lock().clone();
        let places = [self.root.clone(), self.root.with_file_name(MESOS_SANDBOXES)];
        let existing: BTreeSet<_> = places.iter().chain(&unsound).map(|place| nearest_existing(place)).collect();
        existing.into_iter().try_for_each(check)
    }

    /// Call this when every place has been found sound again.
    pub(crate) fn forget_unsound(&self) {
        self.unsound.lock().clear();
    }

    /// Leaves out the runs, in either layout, that a launch has claimed. The runs must have been listed first.
    fn unclaimed(&self, mut runs: Vec<PathBuf>, claims: &BTreeMap<String, TaskKey>) -> Vec<PathBuf> {
        let claimed_tasks: BTreeSet<_> = claims.values().map(|key| task_dir(&self.root, key)).collect();
        let numbered = runs.iter().filter_map(|run| Some((run.parent()?, run_number(run.file_name()?)?)));
        let mut claimed_runs: Vec<_> = numbered.filter(|(task, _)| claimed_tasks.contains(*task)).collect();
        claimed_runs.sort_unstable();
        let newest: BTreeMap<_, _> = claimed_runs.into_iter().collect();
        let newest: BTreeSet<_> = newest.into_iter().map(|(task, number)| task.join(number.to_string())).collect();
        let is_claimed_container =
            |run: &Path| claims.contains_key(&*run.file_name().unwrap_or_default().to_string_lossy());
        runs.retain(|run| !newest.contains(run) && !is_claimed_container(run));
        runs
    }

    fn add_run(&self, key: &TaskKey, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<PathBuf> {
        self.make_in(&self.root.join(&key.framework_id), || {
            let task_dir = task_dir(&self.root, key);
            let last = match fs::create_dir(&task_dir) {
                Ok(()) => None,
                Err(_) => fs::create_dir_all(&task_dir).and_then(|()| newest_run(&task_dir))?,
            };
            let run = task_dir.join(last.unwrap_or(0).saturating_add(1).to_string());
            make(&run).map(|()| run)
        })
    }

    /// Makes a sandbox somewhere below `shared`, which all of a framework's tasks need. A failure is the machine's
    /// trouble if nothing else can be made there either.
    fn make_in<T>(&self, shared: &Path, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _extending = self.tree_lock.read();
        make().map_err(|error| match probe(nearest_existing(shared)) {
            Ok(()) => error,
            Err(_) => {
                self.unsound.lock().insert(shared.into());
                trouble(error)
            }
        })
    }
}

fn task_dir(root: &Path, key: &TaskKey) -> PathBuf {
    root.join(&key.framework_id).join(key.wire_id())
}

fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(path)
}

fn newest_run(task_dir: &Path) -> io::Result<Option<u64>> {
    Ok(fs::read_dir(task_dir)?.filter_map(|entry| run_number(&entry.ok()?.file_name())).max())
}

fn run_number(name: &OsStr) -> Option<u64> {
    name.to_str()?.parse().ok()
}

/// Makes a sandbox that only its owner can enter, with empty output files and its mounts.
fn create(sandbox: &Path, mounts: &Mounts, owner: Option<&User>) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(sandbox)?;
    let output = |name| File::options().write(true).create_new(true).mode(0o600).open(sandbox.join(name));
    let outputs = [output(STDOUT)?, output(STDERR)?];
    mounts.link_into(sandbox, owner)?;
    if let Some(owner) = owner {
        let (uid, gid) = (Some(owner.uid()), Some(owner.gid()));
        outputs.iter().try_for_each(|file| fchown(file, uid, gid))?;
        chown(sandbox, uid, gid)?;
    }
    Ok(())
}

fn create_for_mesos(sandbox: &Path, executor_sandbox: &Path, mounts: &Mounts, owner: Option<&User>) -> io::Result<()> {
    let parent = sandbox.parent().unwrap_or(sandbox);
    fs::create_dir_all(parent)?;
    let spare = || parent.join(format!(".{}", Uuid::new_v4()));
    // An executor can be given a task id a second time, and a crash can leave a sandbox half made.
    if sandbox.symlink_metadata().is_ok() {
        fs::rename(sandbox, spare())?;
    }
    create(sandbox, mounts, owner)?;
    if sandbox == executor_sandbox {
        let spare = spare();
        symlink(sandbox, &spare)?;
        fs::rename(spare, parent.join("latest"))?;
    } else if owner.is_some() {
        privacy::open_passage(executor_sandbox)?;
    }
    Ok(())
}

/// Follows no link that a task has put in a directory's place, and a run's own only to a Mesos sandbox.
fn open_run(root: &Path, key: &TaskKey, run: &str) -> io::Result<Dir> {
    let runs = Dir::open(root)?.descend(&Path::new(&key.framework_id).join(key.wire_id()))?;
    let mesos_root = root.with_file_name(MESOS_SANDBOXES);
    match runs.link_target(run).as_deref().and_then(|target| target.strip_prefix(&mesos_root).ok()) {
        Some(sandbox) => Dir::open(&mesos_root)?.descend(sandbox),
        None => runs.descend(Path::new(run)),
    }
}
