//! What an agent needs in order to carry on where the last one stopped, however that happened.
//!
//! ```text
//! WORK/journal/head
//! WORK/journal/launches/ID/launch     the launch, its updates and its kills, written by the agent
//!                          reports    what has become of its process, written by its supervisor
//!                          socket     where that supervisor listens
//! WORK/journal/set-aside/ID/          one that was damaged, or is another agent's
//! ```
//!
//! A launch is recorded before it starts, and an update before it is sent. The record goes when the
//! terminal update has been acknowledged.

mod head;
mod history;
mod log;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use apportion_proto::v1::Launch;
use apportion_proto::v1::agent_event::Registered;
use tracing::warn;

use self::head::{Head, HeadFile};
pub(crate) use self::log::{Format, Log, Unreadable};
pub(crate) use self::record::{Record, unrecorded};
use crate::error::unusable;
use crate::supervisor::Trace;
use crate::{Error, durable};

#[derive(Debug)]
pub(crate) struct Journal {
    launches: PathBuf,
    agent_id: String,
    head: Head,
    head_file: HeadFile,
    last_batch: u64,
}

/// A launch of an earlier agent's.
pub(crate) type Found = (Launch, Record);

impl Journal {
    /// Also returns the launches, in the order that they came. If any part is too new, nothing is changed.
    pub(crate) async fn open(work_dir: &Path, agent_id: &str) -> Result<(Self, Vec<Found>), Error> {
        let root = work_dir.join("journal");
        let (launches, head_file) = (root.join("launches"), HeadFile::within(&root));
        let head = head_file.load()?;
        let is_whole = launches.is_dir();
        let Survey { found, rejects, scraps } = if is_whole { survey(&launches, agent_id)? } else { Survey::default() };

        // The name changes first, so that no crash can leave the old one on a journal that lacks a launch.
        durable::create_dirs(&root).map_err(unusable(&root))?;
        let head = match head {
            Some(head) if is_whole && rejects.is_empty() => head,
            old => head_file.rename_journal(old.unwrap_or_default())?,
        };
        durable::create_dirs(&launches).map_err(unusable(&launches))?;
        for (dir, cause) in rejects {
            Trace::within(&dir).evict().await;
            let kept_at = root.join("set-aside").join(dir.file_name().unwrap_or_default());
            let moved = durable::create_dirs(&root.join("set-aside")).and_then(|()| durable::rename(&dir, &kept_at));
            moved.map_err(unusable(&dir))?;
            warn!(cause, ?kept_at, "set aside the record of a launch; its task is lost, and was killed if it ran");
        }
        scraps.iter().for_each(|scrap| drop(fs::remove_dir_all(scrap)));

        let last_batch = found.iter().map(|(_, record)| record.past().batch).max().unwrap_or(0);
        Ok((Self { launches, agent_id: agent_id.into(), head, head_file, last_batch }, tidy(found)))
    }

    /// It stays the same for as long as no record is lost.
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

    pub(crate) fn draft(&self, launch: &Launch) -> Record {
        Record::draft(&self.launches, &self.agent_id, launch)
    }

    /// Records launches that start together or not at all.
    pub(crate) fn write(&mut self, batch: &[(&Launch, &Record)]) -> io::Result<()> {
        self.last_batch += 1;
        let mut written = batch.iter().try_for_each(|(launch, record)| record.create(launch, self.last_batch));
        if batch.len() > 1 {
            written = written.and_then(|()| batch.iter().try_for_each(|(_, record)| record.mark_gathered()));
        }
        written.inspect_err(|_| batch.iter().for_each(|(_, record)| record.remove())).map_err(unrecorded)
    }
}

#[derive(Default)]
struct Survey {
    found: Vec<Found>,
    /// With what is wrong with each.
    rejects: Vec<(PathBuf, String)>,
    scraps: Vec<PathBuf>,
}

fn survey(launches: &Path, agent_id: &str) -> Result<Survey, Error> {
    let mut survey = Survey::default();
    for entry in fs::read_dir(launches).map_err(unusable(launches))? {
        let dir = entry.map_err(unusable(launches))?.path();
        if dir.extension().is_some_and(|extension| extension == record::SCRAP) {
            survey.scraps.push(dir);
        } else if dir.is_dir() {
            match Record::open(&dir) {
                Ok(found) if found.1.past().agent_id == agent_id => survey.found.push(found),
                Ok((_, record)) => survey.rejects.push((dir, format!("it is from {}", record.past().agent_id))),
                Err(damage @ Unreadable::Damaged { .. }) => survey.rejects.push((dir, damage.to_string())),
                Err(other) => return Err(other.into()),
            }
        }
    }
    Ok(survey)
}

/// Sorts the launches, and finishes removing those that a crash has kept.
fn tidy(mut found: Vec<Found>) -> Vec<Found> {
    found.sort_by_key(|(_, record)| record.past().batch);
    let pasts = || found.iter().map(|(_, record)| record.past());
    let gathered: BTreeSet<_> = pasts().filter(|past| past.is_gathered).map(|past| past.batch).collect();
    let newest: BTreeMap<_, _> = found.iter().map(|(_, record)| (record.key().clone(), record.past().batch)).collect();
    found.retain(|(launch, record)| {
        let past = record.past();
        let is_settled = past.state().is_terminal() && past.unacknowledged().next().is_none();
        let is_superseded = newest.get(record.key()) != Some(&past.batch);
        // None of the group has started, so the master may send all of it again.
        let is_half_recorded =
            !record.was_under_way() && crate::mesos::has_companions(launch) && !gathered.contains(&past.batch);
        let is_obsolete = is_settled || is_superseded || is_half_recorded;
        if is_obsolete {
            record.remove();
        }
        !is_obsolete
    });
    found
}

impl From<Unreadable> for Error {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Newer { path, version } => Self::NewerFormat { path, version },
            Unreadable::Damaged { path, cause } => Self::DamagedJournal { path, cause },
            Unreadable::Io { path, cause } => Self::WorkDir { path, cause },
        }
    }
}
