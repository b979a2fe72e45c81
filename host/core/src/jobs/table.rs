//! Where jobs are kept. Any change to one notes it for the store.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, Index, IndexMut};
use std::sync::Arc;

use super::reruns::{Rerun, Stage};
use super::rules::Load;
use super::{Job, SubmittedJob};
use crate::recent::{Recent, weight_of};
use crate::tracking::Unsaved;

/// The reruns of this many neighbouring positions share a record, so that a million failures are not a million keys.
pub(crate) const RERUNS_PER_RECORD: u32 = 256;
/// Even a full history of commands of this size takes only a few megabytes.
const SMALL_COMMAND_BYTES: usize = 4 << 10;

#[derive(Debug, Default)]
pub(crate) struct Jobs {
    by_serial: BTreeMap<u64, Job>,
    by_name: BTreeSet<(Arc<str>, u64)>,
    ended: Recent<u64>,
    pub(crate) load: Load,
    /// Jobs that have been submitted, edited or forgotten, or whose progress may have changed.
    pub(crate) unsaved: Unsaved<u64>,
    pub(crate) unsaved_progress: Unsaved<u64>,
    /// By job, and the first position of the record.
    pub(crate) unsaved_reruns: Unsaved<(u64, u32)>,
}

impl Jobs {
    pub(crate) fn live(&self) -> usize {
        self.by_serial.len() - self.ended.len()
    }

    /// Oldest first.
    pub(super) fn named(&self, name: &str) -> impl DoubleEndedIterator<Item = &Job> {
        let name = Arc::<str>::from(name);
        self.by_name.range((name.clone(), 0)..=(name, u64::MAX)).map(|&(_, serial)| &self[serial])
    }

    /// It counts as live until [`Jobs::retire`].
    pub(crate) fn insert(&mut self, job: Job) {
        let serial = job.spec.serial;
        self.unsaved.note(&serial);
        self.unsaved_progress.note(&serial);
        self.by_name.insert((job.spec.name.clone(), serial));
        self.load.add(&job.spec);
        self.by_serial.insert(serial, job);
    }

    /// Moves a job that has ended into the history.
    pub(super) fn retire(&mut self, serial: u64) {
        let spec = &self.by_serial[&serial].spec;
        self.load.remove(spec);
        self.ended.push(&spec.owner, weight_of(&spec.command, 1), serial);
    }

    /// Undoes [`Jobs::retire`].
    pub(super) fn revive(&mut self, serial: u64) {
        let spec = &self.by_serial[&serial].spec;
        self.load.add(spec);
        self.ended.remove(&spec.owner, |&ended| ended == serial);
    }

    /// A job that the history has no room for. [`Jobs::forget`] must follow.
    pub(super) fn pop_surplus(&mut self, kept: usize) -> Option<u64> {
        self.ended.pop_surplus(kept)
    }

    /// Takes the jobs with large commands out of the history. [`Jobs::forget`] must follow for each.
    pub(super) fn take_large_ended(&mut self) -> Vec<u64> {
        let is_large = |&serial: &u64| self[serial].spec.command.size() > SMALL_COMMAND_BYTES;
        let large = Vec::from_iter(self.ended.iter().copied().filter(is_large));
        for serial in &large {
            self.ended.remove(&self.by_serial[serial].spec.owner, |ended| ended == serial);
        }
        large
    }

    pub(super) fn forget(&mut self, serial: u64) {
        self.unsaved.note(&serial);
        self.unsaved_progress.note(&serial);
        self.note_all_reruns(serial);
        if let Some(job) = self.by_serial.remove(&serial) {
            self.by_name.remove(&(job.spec.name.clone(), serial));
        }
    }

    /// Gives what a job asks for to be changed. Its name, owner, role and the size of its command must stay.
    pub(super) fn edit_spec(&mut self, serial: u64) -> &mut SubmittedJob {
        self.unsaved.note(&serial);
        Arc::make_mut(&mut self[serial].spec)
    }

    pub(crate) fn set_rerun(&mut self, serial: u64, position: u32, rerun: Option<Rerun>) {
        if rerun.is_some() || self[serial].reruns.get(position).is_some() {
            self[serial].reruns.set(position, rerun);
            self.unsaved_reruns.note(&(serial, position - position % RERUNS_PER_RECORD));
        }
    }

    /// Does nothing to a task that has never ended.
    pub(super) fn set_stage(&mut self, serial: u64, position: u32, stage: Stage) {
        let rerun = self[serial].reruns.get(position).map(|rerun| Rerun { stage, ..rerun.clone() });
        self.set_rerun(serial, position, rerun);
    }

    pub(crate) fn note_all_reruns(&mut self, serial: u64) {
        for (position, _) in self.by_serial[&serial].reruns.iter() {
            self.unsaved_reruns.note(&(serial, position - position % RERUNS_PER_RECORD));
        }
    }
}

impl Deref for Jobs {
    type Target = BTreeMap<u64, Job>;

    fn deref(&self) -> &Self::Target {
        &self.by_serial
    }
}

impl Index<u64> for Jobs {
    type Output = Job;

    fn index(&self, serial: u64) -> &Job {
        &self.by_serial[&serial]
    }
}

impl IndexMut<u64> for Jobs {
    fn index_mut(&mut self, serial: u64) -> &mut Job {
        self.unsaved_progress.note(&serial);
        self.by_serial.get_mut(&serial).expect("a job outlives its requests and its tasks")
    }
}
