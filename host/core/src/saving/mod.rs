//! What must outlast the master, as records under keys.
//!
//! A cluster made by [`Cluster::restore`] notes which of its things have changed, and encodes each only when
//! [`Cluster::take_writes`] is called, so a thing that changed ten times is one write. One made by
//! [`Cluster::new`] notes nothing.
//!
//! The writes of one call must be saved all together or not at all, and no effect may be passed on before
//! the writes that were due with it are durable. Then the records never know less than a peer does.

mod convert;
mod jobs;
mod key;
mod records;
mod restore;
mod roles;
mod write;

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_types::Role;

pub use self::key::RECORD_PREFIX;
pub use self::restore::RestoreError;
pub use self::roles::RoleSettings;
use crate::tracking::{Aspects, SAVED, SAVED_LATER};
use crate::{Cluster, Time};

/// What is promised to nobody is saved no more often than this: past usage, and that a task has got going.
const DEFERRAL: Duration = Duration::from_secs(1);

/// A key, and its new value or `None` to delete it.
pub type Write = (String, Option<Vec<u8>>);

/// What only a cluster that is saved has.
#[derive(Debug)]
pub(crate) struct Saving {
    /// What the config file says, for the next start to tell whether it has been edited.
    configured: BTreeMap<Role, RoleSettings>,
    /// A master writes the header even if nothing changes, which gives the store this version's format.
    is_header_due: bool,
    deferred_until: Time,
    /// The keys of records that a migration has replaced.
    obsolete: Vec<String>,
}

impl Cluster {
    /// From here on, changes are noted for the store.
    fn start_saving(&mut self, configured: BTreeMap<Role, RoleSettings>, obsolete: Vec<String>) {
        self.saving = Some(Saving { configured, is_header_due: true, deferred_until: self.now, obsolete });
        self.forget_saved(SAVED | SAVED_LATER);
        self.roles.unsaved.start();
        self.usage.unsaved.start();
        if self.config.mirrored.is_some() {
            return;
        }
        [&mut self.absentees.unsaved, &mut self.frameworks.unsaved].into_iter().for_each(|it| it.start());
        [&mut self.jobs.unsaved, &mut self.jobs.unsaved_progress].into_iter().for_each(|it| it.start());
        self.jobs.unsaved_reruns.start();
        self.tasks.unsaved.start();
    }

    fn forget_saved(&mut self, aspects: Aspects) {
        self.agents.forget_changes(aspects);
        self.frameworks.all.forget_changes(aspects);
        self.tasks.live.forget_changes(aspects);
    }

    fn has_unsaved(&self) -> bool {
        let Self { agents, absentees, frameworks, jobs, roles, tasks, .. } = self;
        let in_arenas = agents.changed(SAVED).len() + frameworks.all.changed(SAVED).len() + tasks.changed(SAVED).len();
        let by_key = [absentees.unsaved.is_empty(), frameworks.unsaved.is_empty(), roles.unsaved.is_empty()];
        let of_work = [jobs.unsaved_progress.is_empty(), tasks.unsaved.is_empty(), self.usage.unsaved.is_empty()];
        (in_arenas > 0 && self.config.mirrored.is_none()) || by_key.contains(&false) || of_work.contains(&false)
    }

    /// When [`Cluster::take_writes`] next has something to give. If that is now or earlier, the effects so far
    /// must wait until it is durable.
    pub fn next_save(&self) -> Option<Time> {
        let saving = self.saving.as_ref()?;
        let has_deferred = !self.tasks.changed(SAVED_LATER).is_empty()
            || self.history.has_unsaved()
            || self.user_history.has_unsaved();
        let is_due = saving.is_header_due || self.has_unsaved();
        is_due.then_some(self.now).or(has_deferred.then_some(saving.deferred_until))
    }

    /// What has changed since the last call. Of two writes to one key, the later one counts.
    pub fn take_writes(&mut self) -> Vec<Write> {
        let (now, mut writes) = (self.now, Vec::new());
        if self.config.mirrored.is_some() {
            // The mirrored system keeps its own machines and work.
            self.forget_saved(SAVED | SAVED_LATER);
        }
        let is_due = self.next_save().is_some_and(|at| at <= now);
        let Some(saving) = self.saving.as_mut().filter(|_| is_due) else { return writes };
        saving.is_header_due = false;
        writes.extend(saving.obsolete.drain(..).map(|key| (key, None)));
        if saving.deferred_until <= now {
            saving.deferred_until = now + DEFERRAL;
            self.write_usage(&mut writes);
            self.write_live_tasks(SAVED_LATER, &mut writes);
            self.forget_saved(SAVED_LATER);
        }
        self.write_unsaved(&mut writes);
        self.forget_saved(SAVED);
        writes
    }
}
