//! Keeps an agent from starting on a copy of a work directory whose original is still in use.
//!
//! The copy has the original's id and journal, and none of its supervisors. It would take their tasks for lost, kill
//! what it could find of them, and have the master run them again.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use apportion_execution::os::durable;
use sha2::{Digest, Sha256};
use tracing::warn;

use crate::Error;
use crate::work_dir::{IDENTITY_FILE, LOCK_FILE, MESOS_SANDBOXES, SANDBOXES};

/// Holds the path at which the directory was last used. It is not in `agent.json`, since that may be removed.
const HOME_FILE: &str = "agent.home";
/// Names the machine on which the directory was last used.
const MACHINE_FILE: &str = "agent.machine";
/// The firmware's id comes first, because a cloned image may keep its `machine-id`. Only root can read it.
const MACHINE_IDS: [&str; 2] = ["/sys/class/dmi/id/product_uuid", "/etc/machine-id"];

/// Must come before anything in the directory is changed. A copy of one that is at rest counts as a move.
pub(crate) fn check(work_dir: &Path) -> Result<(), Error> {
    check_machine(work_dir)?;
    check_home(work_dir)
}

/// On another machine the original is out of sight, so any launch on record may still be running there.
fn check_machine(work_dir: &Path) -> Result<(), Error> {
    let read = |source: &'static str| Some((source, fs::read(source).ok().filter(|id| !id.is_empty())?));
    let Some((source, id)) = MACHINE_IDS.into_iter().find_map(read) else { return Ok(()) };
    // Either id is meant to be kept private.
    let (file, machine) = (work_dir.join(MACHINE_FILE), format!("{source} {}\n", hex::encode(Sha256::digest(id))));
    let noted = fs::read_to_string(&file).unwrap_or_default();
    if noted == machine {
        return Ok(());
    }
    let has_launches = work_dir.join(IDENTITY_FILE).exists() && super::record_dirs(work_dir).next().is_some();
    if noted.starts_with(source) && has_launches {
        return Err(Error::OtherMachine { path: work_dir.into() });
    }
    note(&file, &machine);
    Ok(())
}

fn check_home(work_dir: &Path) -> Result<(), Error> {
    let home_file = work_dir.join(HOME_FILE);
    let noted = fs::read_to_string(&home_file).ok().and_then(|line| line.strip_suffix('\n').map(PathBuf::from));
    if noted.as_deref() == Some(work_dir) {
        return Ok(());
    }
    if let Some(original) = noted.or_else(|| home_of_sandboxes(work_dir)).filter(|it| !is_same_file(it, work_dir)) {
        let path = work_dir.to_owned();
        if is_same_file(&original.join(LOCK_FILE), &path.join(LOCK_FILE)) {
            return Err(Error::LinkedCopy { path, original });
        }
        let identity = |dir: &Path| fs::read(dir.join(IDENTITY_FILE)).ok();
        let has_same_id = identity(&path).is_some_and(|own| Some(own) == identity(&original));
        if !has_same_id {
            super::disown(&path, &original)?;
        } else if is_locked(&original) || !super::is_at_rest_as(&original, &path) {
            return Err(Error::Copy { path, original });
        }
    }
    note(&home_file, &format!("{}\n", work_dir.display()));
    Ok(())
}

/// A full disk must not keep an agent from its running tasks.
fn note(path: &Path, line: &str) {
    if let Err(error) = durable::write(path, line.as_bytes()) {
        warn!(?path, %error, "cannot note where the work directory is");
    }
}

/// A directory that has no note of its home still shows it in the paths of its tasks' sandboxes.
fn home_of_sandboxes(work_dir: &Path) -> Option<PathBuf> {
    super::sandboxes(work_dir).find_map(|sandbox| {
        let roots = sandbox.ancestors().filter(|dir| dir.ends_with(SANDBOXES) || dir.ends_with(MESOS_SANDBOXES));
        roots.filter_map(Path::parent).filter(|home| home.join(LOCK_FILE).exists()).last().map(Path::to_owned)
    })
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(one).is_some_and(|it| Some(it) == identity(other))
}

fn is_locked(work_dir: &Path) -> bool {
    // Closing is not enough to let go: a process that is being spawned shares the lock until it execs.
    let try_lock = |lock: File| lock.try_lock_shared().map(|()| lock.unlock());
    matches!(File::open(work_dir.join(LOCK_FILE)).map(try_lock), Ok(Err(TryLockError::WouldBlock)))
}
