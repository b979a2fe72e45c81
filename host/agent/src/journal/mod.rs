//! What an agent needs in order to carry on where the last one stopped, however that happened.
//!
//! ```text
//! WORK/journal/head
//! WORK/journal/log                    every launch, its updates and its kills, written by the agent
//! WORK/journal/launches/ID/reports    what has become of its process, written by its supervisor
//!                          socket     where that supervisor listens
//!                          growth     how much of a nearly full disk the task has taken, for other supervisors
//! WORK/journal/set-aside/ID/          one that was damaged, or is another agent's
//! ```
//!
//! A launch is recorded before it starts, and an update before it is sent. The record goes when the
//! terminal update has been acknowledged.

pub(crate) mod copies;
mod head;
mod history;
mod log;
mod outbox;
mod record;
mod scan;
mod spares;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use apportion_execution::StateDir;
use apportion_execution::os::removal::children;
use apportion_execution::os::{boot_id, durable};
use apportion_proto::v1::Launch;
use apportion_proto::v1::agent_event::Registered;
use tracing::warn;
use uuid::Uuid;

use self::head::{Head, HeadFile};
use self::history::History;
use self::log::LaunchLog;
pub(crate) use self::outbox::{Outbox, Outgoing};
pub(crate) use self::record::{Record, unrecorded};
use self::scan::Scan;
use self::spares::Spares;
use crate::Error;
use crate::error::unusable;

const ROOT: &str = "journal";
const LAUNCHES: &str = "launches";

#[derive(Debug)]
pub(crate) struct Journal {
    launches: PathBuf,
    log: Arc<LaunchLog>,
    agent_id: String,
    head: Head,
    head_file: HeadFile,
    last_batch: u64,
    spares: Spares,
}

/// A launch of an earlier agent's.
pub(crate) type Found = (Launch, Record);

impl Journal {
    /// Also returns the launches. If any part is too new, nothing is changed.
    pub(crate) async fn open(work_dir: &Path, agent_id: &str) -> Result<(Self, Vec<Found>), Error> {
        let root = work_dir.join(ROOT);
        let (launches, head_file) = (root.join(LAUNCHES), HeadFile::within(&root));
        let (path, stored) = (root.join(log::FILE), head_file.load()?);
        let is_old = stored.as_ref().map_or_else(|| !path.exists(), |(_, version)| *version == 1);
        let mut scan = Scan::read(&root, is_old)?;
        scan.check(&launches, agent_id)?;
        let Scan { log, histories, rejects, scraps } = scan;
        let is_whole = launches.is_dir() && (is_old || log.is_some()) && rejects.is_empty();

        // The name changes first, so that no crash can leave the old one on a journal that lacks a launch. The version
        // changes only once there is a log.
        durable::create_dirs(&root).map_err(unusable(&root))?;
        let create_log = || LaunchLog::create(&path, &histories).map_err(unusable(&path));
        let log = if is_old { Some(create_log()?) } else { log };
        let head = match stored {
            Some((head, _)) if is_whole && is_old => head_file.replace(head)?,
            Some((head, _)) if is_whole => head,
            old => head_file.rename_journal(old.unwrap_or_default().0)?,
        };
        durable::create_dirs(&launches).map_err(unusable(&launches))?;
        let log = log.map_or_else(|| set_aside(&root, &path).and_then(|_| create_log()), Ok)?;
        let log = LaunchLog::new(&path, log, histories.len() + rejects.len());
        for (dir, cause) in rejects {
            StateDir::new(&dir).evict().await;
            let kept_at = set_aside(&root, &dir)?;
            log.forget(&scan::id_of(&dir));
            warn!(cause, ?kept_at, "set aside the record of a launch; its task is lost, and was killed if it ran");
        }
        scraps.iter().for_each(|scrap| drop(fs::remove_dir_all(scrap)));
        // What the last agent wrote and did not sync is about to be sent. On a bad disk it has to go as it is.
        let _ = log.clone().commit().await;

        let last_batch = histories.values().map(|history| history.batch).max().unwrap_or(0);
        let found = histories.into_iter().filter_map(|(id, mut past)| {
            let (launch, dir) = (past.launch.take()?, launches.join(id));
            let _ = fs::remove_file(dir.join(scan::OWN_LOG));
            let was_under_way = scan::was_under_way(&dir, &past);
            let record = Record::new(dir, &launch, past, Some(log.clone()), was_under_way);
            Some((launch, record))
        });
        let found = found.collect();
        Ok((
            Self { launches, log, agent_id: agent_id.into(), head, head_file, last_batch, spares: Spares::default() },
            found,
        ))
    }

    /// The id stays the same for as long as no record is lost.
    pub(crate) fn id(&self) -> &str {
        &self.head.journal_id
    }

    /// The newest master that the agent has obeyed.
    pub(crate) fn last_master(&self) -> Registered {
        let Head { highest_epoch: epoch, cluster_id, store_generation, .. } = self.head.clone();
        Registered { epoch, cluster_id, store_generation }
    }

    /// Nothing is stored until a master of that cluster is accepted, so a mistyped id costs nothing.
    pub(crate) fn belong_to(&mut self, cluster_id: &str) {
        if self.head.cluster_id != cluster_id {
            self.head = Head { journal_id: self.id().into(), cluster_id: cluster_id.into(), ..Head::default() };
        }
    }

    /// Succeeds once it is certain that no earlier master, and none of another cluster, will be obeyed again.
    pub(crate) async fn accept_master(&mut self, master: Registered) -> io::Result<()> {
        let (Registered { epoch, cluster_id, store_generation }, last) = (master, self.last_master());
        let refuse = |cause| Err(io::Error::other(cause));
        if !last.cluster_id.is_empty() && cluster_id != last.cluster_id {
            return refuse(format!("it leads {cluster_id:?}, and this agent belongs to {:?}", last.cluster_id));
        }
        if store_generation < last.store_generation {
            return refuse("its store is an outdated copy".to_owned());
        }
        if epoch < last.epoch {
            return refuse(format!("its epoch is {epoch}, and a leader with {} has been seen", last.epoch));
        }
        let head = Head { journal_id: self.id().into(), highest_epoch: epoch, cluster_id, store_generation };
        if head != self.head {
            self.head_file.save(&head).await?;
            self.head = head;
        }
        Ok(())
    }

    pub(crate) fn records_dir(&self) -> &Path {
        &self.launches
    }

    /// Removes the directories that ended launches have left for new ones. Call it a few times a second.
    pub(crate) fn clear_spares(&self) {
        self.spares.clear();
    }

    pub(crate) fn draft(&self, launch: &Launch) -> Record {
        let past = History { agent_id: self.agent_id.clone(), boot_id: boot_id(), ..History::default() };
        Record::new(self.launches.join(Uuid::new_v4().to_string()), launch, past, None, false)
    }

    /// Records launches that start together or not at all.
    pub(crate) fn write(&mut self, batch: &[(&Launch, &Record)]) -> io::Result<()> {
        self.last_batch += 1;
        let mut written = batch
            .iter()
            .try_for_each(|(launch, record)| record.create(&self.log, &self.spares, launch, self.last_batch));
        if batch.len() > 1 {
            written = written.and_then(|()| batch.iter().try_for_each(|(_, record)| record.mark_gathered()));
        }
        written.inspect_err(|_| batch.iter().for_each(|(_, record)| record.remove())).map_err(unrecorded)
    }
}

/// The sandboxes that the launches in a work directory have recorded. It changes nothing.
fn sandboxes(work_dir: &Path) -> impl Iterator<Item = PathBuf> {
    let root = work_dir.join(ROOT);
    let scan = Scan::read(&root, !root.join(log::FILE).exists()).unwrap_or_default();
    scan.histories.into_values().filter_map(|history| history.sandbox.map(PathBuf::from))
}

/// Whether a work directory has no supervisor, and the very same records as `copy`. It changes neither.
fn is_at_rest_as(work_dir: &Path, copy: &Path) -> bool {
    let contents = |work_dir: &Path| -> BTreeMap<_, _> {
        let files = record_dirs(work_dir).flat_map(|dir| children(&dir)).filter(|path| path.is_file());
        let files = files.chain([work_dir.join(ROOT).join(log::FILE)]);
        files.map(|path| (path.strip_prefix(work_dir).ok().map(Path::to_owned), fs::read(&path).ok())).collect()
    };
    let is_supervised = |dir: PathBuf| StateDir::new(&dir).is_alive().unwrap_or(false);
    !record_dirs(work_dir).any(is_supervised) && contents(work_dir) == contents(copy)
}

/// Sets aside the records that were copied from `original`. Their processes are that agent's, and are left alone.
fn disown(work_dir: &Path, original: &Path) -> Result<(), Error> {
    let originals: BTreeSet<_> = record_dirs(original).map(|dir| dir.file_name().map(OsStr::to_owned)).collect();
    let mut copied = record_dirs(work_dir).filter(|dir| originals.contains(&dir.file_name().map(OsStr::to_owned)));
    copied.try_for_each(|dir| set_aside(&work_dir.join(ROOT), &dir).map(drop))
}

/// Returns where the record is now, if there was one.
fn set_aside(root: &Path, record: &Path) -> Result<Option<PathBuf>, Error> {
    if !record.exists() {
        return Ok(None);
    }
    let shelf = root.join("set-aside");
    let kept_at = shelf.join(record.file_name().unwrap_or_default());
    durable::create_dirs(&shelf).and_then(|()| durable::rename(record, &kept_at)).map_err(unusable(record))?;
    Ok(Some(kept_at))
}

fn record_dirs(work_dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    children(&work_dir.join(ROOT).join(LAUNCHES))
}
