//! Reads what an earlier agent has left in the journal, and sorts out what can be used.

use std::path::{Path, PathBuf};

use apportion_execution::StateDir;
use apportion_execution::os::boot_id;
use apportion_execution::os::log::{Format, Log, Unreadable};
use apportion_execution::os::removal::children;
use apportion_types::TaskState;

use super::LAUNCHES;
use super::history::History;
use super::log::{self, Histories, LaunchLog};
use crate::work_dir::SCRAP;

/// In the first version of the journal, each launch's directory had this log of its history.
pub(super) const OWN_LOG: &str = "launch";
const OWN_FORMAT: Format = Format { magic: "apportion-launch", version: 1 };

#[derive(Default)]
pub(super) struct Scan {
    /// The log to go on with, if there is a sound one.
    pub(super) log: Option<Log>,
    pub(super) histories: Histories,
    /// The directories of the launches that cannot be used, with what is wrong with each.
    pub(super) rejects: Vec<(PathBuf, String)>,
    /// The directories of launches that were never recorded, or have been forgotten.
    pub(super) scraps: Vec<PathBuf>,
}

impl Scan {
    /// It changes nothing. A journal `is_old` if it has the first version.
    pub(super) fn read(root: &Path, is_old: bool) -> Result<Self, Unreadable> {
        let (path, launches, mut scan) = (root.join(log::FILE), root.join(LAUNCHES), Self::default());
        let mut damage = None;
        if is_old {
            let dirs = children(&launches).filter(|dir| dir.is_dir() && dir.extension().is_none_or(|it| it != SCRAP));
            scan.histories = dirs.map(|dir| Ok((id_of(&dir), read_own_log(&dir)?))).collect::<Result<_, _>>()?;
        } else {
            match LaunchLog::read(&path) {
                Ok((histories, log)) => (scan.histories, scan.log) = (histories, Some(log)),
                Err(error @ Unreadable::Damaged { .. }) => damage = Some(error.to_string()),
                Err(error) => return Err(error),
            }
        }
        for dir in children(&launches).filter(|dir| dir.is_dir() && !scan.histories.contains_key(&id_of(dir))) {
            let unlisted = || StateDir::new(&dir).is_in_use().then(|| "the log does not have it".into());
            match damage.clone().or_else(unlisted) {
                Some(cause) => scan.rejects.push((dir, cause)),
                None => scan.scraps.push(dir),
            }
        }
        Ok(scan)
    }

    /// Rejects the launches that are damaged or another agent's. It changes nothing.
    pub(super) fn check(&mut self, launches: &Path, agent_id: &str) -> Result<(), Unreadable> {
        for (id, history) in std::mem::take(&mut self.histories) {
            let dir = launches.join(&id);
            let cause = match StateDir::new(&dir).exists() {
                Err(error @ (Unreadable::Newer { .. } | Unreadable::Io { .. })) => return Err(error),
                _ if history.launch.is_none() => "its history is damaged".into(),
                _ if history.agent_id != agent_id => format!("it is from {}", history.agent_id),
                // No supervisor's file need have outlasted a power cut.
                Err(damage) if !is_from_another_boot(&history) => damage.to_string(),
                _ => {
                    self.histories.insert(id, history);
                    continue;
                }
            };
            self.rejects.push((dir, cause));
        }
        Ok(())
    }
}

/// Whether a launch may have started, as any from before the machine restarted may have.
/// This makes up for what a power cut has taken of its directory.
pub(super) fn was_under_way(dir: &Path, history: &History) -> bool {
    let state_dir = StateDir::new(dir);
    if is_from_another_boot(history) {
        // If this fails, the task is lost all the same, only with another message.
        let _ = state_dir.recall(&history.boot_id);
        return true;
    }
    history.has_begun || history.state() != TaskState::Staging || state_dir.exists().unwrap_or(true)
}

fn is_from_another_boot(history: &History) -> bool {
    !history.is_from_first_release() && history.boot_id != boot_id()
}

pub(super) fn id_of(dir: &Path) -> String {
    dir.file_name().unwrap_or_default().to_string_lossy().into()
}

fn read_own_log(dir: &Path) -> Result<History, Unreadable> {
    match OWN_FORMAT.read(&dir.join(OWN_LOG)) {
        Ok((changes, _)) => Ok(History::of(&changes).unwrap_or_default()),
        Err(Unreadable::Damaged { .. }) => Ok(History::default()),
        Err(error) => Err(error),
    }
}
