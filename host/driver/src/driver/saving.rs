//! Starting from what the store holds, and handing it what has changed.

use std::sync::Arc;
use std::time::Duration;

use apportion_core::{Cluster, RestoreError, Time};
use apportion_store::{Contents, Space, Store};
use tokio::time::timeout;
use tracing::info;

use super::{Driver, Event, FrontEnd, Rounds};
use crate::clock::Clock;
use crate::error::Error;
use crate::journal::Journal;
use crate::metrics::Metrics;
use crate::policy::PolicyManager;

/// How long a driver that is told to stop waits for its last writes.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);

/// The records whose keys start with `prefix`, in order, each with the rest of its key.
pub fn records_under<'a>(contents: &'a Contents, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    contents.range(prefix.to_owned()..).map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, &value[..])))
}

impl Driver {
    /// A driver for one term, which goes on from the `contents` that the store held at its start. `cluster` and
    /// `policies` must have been restored from the same. Commits will run on the caller's runtime.
    pub fn restore(
        mut cluster: Cluster,
        clock: Clock,
        store: Store,
        contents: &Contents,
        policies: PolicyManager,
        front_ends: Vec<Box<dyn FrontEnd>>,
        metrics: Arc<Metrics>,
    ) -> Result<Self, RestoreError> {
        let rounds = Rounds::new(policies);
        cluster.name_policies(rounds.manager.names());
        let (journal, front_ends) = (Journal::new(store, metrics.clone()), Some(front_ends));
        let (events, agents, watchers, operation_waiters, drains, recording) = Default::default();
        let mut driver = Self {
            cluster,
            metrics,
            front_ends,
            events,
            clock,
            journal,
            rounds,
            agents,
            watchers,
            operation_waiters,
            drains,
            recording,
        };
        driver.lend_front_ends(|all, driver| all.iter_mut().try_for_each(|it| it.restore(driver, contents)))?;
        for agent in driver.cluster.view().agents() {
            if driver.cluster.agent_spec(&agent.spec.id).is_some() {
                driver.events.push_back(Event::AgentRegistered(agent.spec.id.clone()));
                driver.drains.note_state(&agent.spec.id, Some(agent.state));
            }
        }
        driver.carry_out_effects();
        let restored = driver.cluster.view().summary();
        info!(restored.agents, restored.frameworks, restored.live_jobs, restored.live_tasks, "state restored");
        Ok(driver)
    }

    /// Saves a record, or with `None` deletes it, along with all else that this turn changes. No reply or event
    /// of this turn or a later one leaves before that is durable, and whoever hears of it in another way waits
    /// for [`Handle::saved`](super::Handle::saved).
    ///
    /// Each front end has a prefix of its own for its keys.
    pub fn save_record(&mut self, key: impl Into<String>, value: Option<Vec<u8>>) {
        self.journal.write(key.into(), value);
    }

    /// Why nothing can be saved, for as long as that lasts.
    pub fn store_failure(&self) -> Option<&str> {
        self.journal.failure().map(|cause| &**cause)
    }

    pub(crate) fn store_space(&self) -> Option<Space> {
        self.journal.space()
    }

    /// The last of the store is kept for running and killing the jobs that it has.
    pub(super) fn check_store_has_room(&self) -> Result<(), apportion_core::Error> {
        if self.store_space().is_some_and(Space::is_nearly_full) {
            let cause =
                "the master's store is nearly full; kill waiting jobs or let them run, and see `apportion status`";
            return Err(apportion_core::Error::Conflict(cause.into()));
        }
        Ok(())
    }

    /// Killing jobs would free little if the history kept their input files.
    pub(super) fn relieve_store(&mut self) {
        if self.store_space().is_some_and(Space::is_nearly_full) {
            self.cluster.forget_large_ended_jobs();
        }
    }

    /// When the cluster next has writes, unless the journal has yet to be ready for them.
    pub(super) fn save_deadline(&self) -> Option<Time> {
        self.cluster.next_save().filter(|_| self.journal.is_idle())
    }

    /// The cluster's writes stay with it while a commit is under way, where they cost the least.
    pub(super) fn end_turn(&mut self) -> Result<(), Error> {
        self.metrics.tasks_launched.inc_by(self.cluster.take_launch_count());
        self.rounds.manager.take_writes().into_iter().for_each(|(key, value)| self.journal.write(key, value));
        if self.journal.is_idle() {
            self.cluster.take_writes().into_iter().for_each(|(key, value)| self.journal.write(key, value));
        }
        self.journal.end_turn(self.cluster.next_save().is_some_and(|at| at <= self.cluster.now()))
    }

    /// Lets the last batch become durable, so that the replies which wait for it still go out.
    pub(super) async fn save_last_writes(&mut self) -> Result<(), Error> {
        let save = async {
            while !self.journal.is_settled() && self.journal.failure().is_none() {
                self.journal.progress().await?;
                self.end_turn()?;
            }
            Ok(())
        };
        timeout(PARTING_TIMEOUT, save).await.unwrap_or(Ok(()))
    }
}
