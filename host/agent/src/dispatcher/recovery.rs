//! Taking over the launches of an earlier agent.
//!
//! They take the same way as new ones, in the order that they first came. A launch that was under way starts no
//! process: it finds its supervisor, and hears all that has happened. A launch that had not begun is forgotten, and
//! the master sends it again if it still wants it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use apportion_execution::{Cause, KillOrder};
use apportion_proto::convert::read_resources;
use apportion_proto::v1::Launch;
use apportion_types::{Resources, TaskState};
use tracing::info;

use super::Dispatcher;
use super::launching::pass_on_kill;
use crate::Error;
use crate::journal::Found;
use crate::mesos::summary::summarize;
use crate::mesos::{self, Assignment};
use crate::resources::ledger::Ledger;
use crate::resources::storage::Storage;
use crate::tasks::Task;
use crate::work_dir::privacy;

/// Returns the launches to take over, in the order that they came.
pub(crate) fn prepare_recovery(found: Vec<Found>, ledger: &Ledger, storage: &Storage) -> Result<Vec<Found>, Error> {
    let found = tidy(found);
    check_fit(&found, ledger)?;
    close_storage(&found, ledger.total(), storage);
    Ok(found)
}

/// Sorts the launches, and removes those that are over or have not begun. The master may have given the latter up,
/// and sends them again if not.
fn tidy(mut found: Vec<Found>) -> Vec<Found> {
    found.sort_by_key(|(_, record)| record.past().batch);
    let batch = |(_, record): &Found| record.past().batch;
    let batches = found.chunk_by(|one, other| batch(one) == batch(other));
    let begun: BTreeSet<_> = batches.filter(|it| has_begun(it)).map(|it| batch(&it[0])).collect();
    let newest: BTreeMap<_, _> = found.iter().map(|it| (it.1.key().clone(), batch(it))).collect();
    let unbegun = found.iter().filter(|it| !begun.contains(&batch(it)));
    let waiting_executors: BTreeSet<_> = unbegun.filter_map(|(launch, _)| mesos::executor_of(launch)).collect();
    let waiting = found.iter().filter(|(_, record)| waiting_executors.contains(record.key()));
    waiting.for_each(|(_, record)| record.note_awaits_tasks(true));
    found.retain(|(_, record)| {
        let past = record.past();
        let is_settled = past.state().is_terminal() && past.unacknowledged().next().is_none();
        let is_superseded = newest.get(record.key()) != Some(&past.batch);
        let is_obsolete = is_settled || is_superseded || !begun.contains(&past.batch);
        if is_obsolete {
            record.remove();
        }
        !is_obsolete
    });
    found
}

/// A group has begun once any of its tasks has, which may since have ended and been forgotten.
fn has_begun(batch: &[Found]) -> bool {
    batch.iter().any(|(launch, record)| {
        record.was_under_way() || record.past().is_gathered && batch.len() < mesos::group_size(launch)
    })
}

/// Closes the volumes and disks that an earlier version left open. The tasks that it left running keep theirs.
fn close_storage(found: &[Found], total: &Resources, storage: &Storage) {
    let mut holders: BTreeMap<_, BTreeSet<u32>> = storage.data(total).map(|place| (place, BTreeSet::new())).collect();
    for (launch, record) in found {
        let Some(sandbox) = record.past().sandbox.as_deref().map(Path::new) else { continue };
        for place in read_resources(&launch.resources).iter().flatten().filter_map(|entry| storage.contents(entry)) {
            holders.entry(place).or_default().extend(privacy::users_of(sandbox));
        }
    }
    holders.iter().for_each(|(place, users)| privacy::close_or_warn(place, users));
}

/// Keeps a slip in the flags from costing running tasks their lives.
fn check_fit(found: &[Found], ledger: &Ledger) -> Result<(), Error> {
    let running = found.iter().filter(|(_, record)| record.state_dir().is_alive().unwrap_or(false));
    for (launch, record) in running {
        let resources: Resources = read_resources(&launch.resources).unwrap_or_default();
        let misfit = |_| Error::TaskDoesNotFit { task: record.key().to_string(), needed: resources.to_string() };
        ledger.check_capacity(&resources).map_err(misfit)?;
    }
    Ok(())
}

impl Dispatcher {
    /// Resumes the launches. Call this before the dispatcher serves anything.
    pub(crate) async fn recover(&mut self, found: Vec<Found>) {
        let with_task =
            |(launch, record): Found| (Task::new(summarize(&launch), record, None, self.task_sender.clone()), launch);
        let found: Vec<_> = found.into_iter().map(with_task).collect();
        found.iter().for_each(|(task, _)| self.tasks.insert(task));
        for batch in found.chunk_by(|(one, _), (other, _)| one.record.past().batch == other.record.past().batch) {
            self.resume(batch);
        }
        for (task, _) in found.iter().filter(|(task, _)| !task.record.past().state().is_terminal()) {
            if self.tasks.live(task.key()).is_some() {
                task.record.past().kills.iter().for_each(|kill| pass_on_kill(task, kill));
            } else {
                task.record.state_dir().evict().await;
            }
        }
        // The master would refuse an agent that lists a task as alive which it has no room for.
        while let Ok(outgoing) = self.from_tasks.try_recv() {
            self.on_outgoing(outgoing);
        }
        while self.outbox.is_busy() {
            let ready = self.outbox.next(false).await;
            self.send_out(ready);
        }
        self.mesos.recovered.cancel();
        if !found.is_empty() {
            info!(launches = found.len(), "took over from the last agent");
        }
    }

    fn resume(&mut self, batch: &[(Arc<Task>, Launch)]) {
        let mut assignments = Vec::new();
        for (task, launch) in batch.iter().filter(|(task, _)| !task.record.past().state().is_terminal()) {
            match Assignment::read(launch, task) {
                Some(Ok(assignment)) => assignments.push(assignment),
                _ => self.start_alone(launch.clone(), task.clone()),
            }
        }
        self.start_mesos(assignments);

        // The last agent may have died between one task's failure and killing the rest of its group.
        let mut states = batch.iter().map(|(task, _)| task.record.past().state());
        if states.any(|state| state.is_terminal() && state != TaskState::Finished) {
            batch.iter().for_each(|(task, _)| task.switch.pull(KillOrder::new(Cause::Group)));
        }
    }
}
