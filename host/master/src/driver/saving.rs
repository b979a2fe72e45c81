//! Starting from what the store holds, and handing it what has changed.

use std::sync::Arc;
use std::time::Duration;

use apportion_core::Time;
use apportion_store::{Contents, Store};
use tokio::time::timeout;
use tracing::info;

use super::journal::Journal;
use super::{Driver, Rounds};
use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::{Config, Error};

/// How long a driver that is told to stop waits for its last writes.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);

/// The records whose keys start with `prefix`, in order, each with the rest of its key.
pub(crate) fn records_under<'a>(contents: &'a Contents, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    contents.range(prefix.to_owned()..).map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, &value[..])))
}

impl Driver {
    /// A driver for one term, which goes on from what the store held at its start. Commits run on the
    /// caller's runtime.
    pub(crate) fn restore(
        config: &Config,
        clock: Clock,
        store: Store,
        contents: &Contents,
        rounds: Rounds,
        metrics: Arc<Metrics>,
    ) -> Result<Self, Error> {
        let instance = format!("{:06x}", fastrand::u32(..1 << 24));
        let journal = Journal::new(store, metrics.clone());
        let mut driver = Self::new(config.restore(instance, clock.now(), contents)?, clock, rounds, journal, metrics);
        driver.mesos_restore(contents)?;
        for agent in driver.cluster.agents() {
            if driver.cluster.agent_spec(&agent.spec.id).is_some() {
                driver.mesos_agent_registered(&agent.spec.id);
                driver.drains.note_state(&agent.spec.id, Some(agent.state));
            }
        }
        driver.carry_out_effects();
        let restored = driver.cluster.summary();
        info!(restored.agents, restored.frameworks, restored.live_jobs, restored.live_tasks, "state restored");
        Ok(driver)
    }

    /// Saves a record along with all else that this turn changes. No reply or event of this turn or a later
    /// one leaves before it is durable, and whoever hears of it in another way waits for
    /// [`Handle::saved`](super::Handle::saved).
    ///
    /// Each part of the master has a prefix of its own for its keys.
    pub(crate) fn put_record(&mut self, key: impl Into<String>, value: Vec<u8>) {
        self.journal.write(key.into(), Some(value));
    }

    /// Undoes [`put_record`](Self::put_record), as durably.
    pub(crate) fn delete_record(&mut self, key: impl Into<String>) {
        self.journal.write(key.into(), None);
    }

    /// Why nothing can be saved, for as long as that lasts.
    pub(crate) fn store_failure(&self) -> Option<&str> {
        self.journal.failure().map(|cause| &**cause)
    }

    /// When the cluster next has writes, unless the journal has yet to be ready for them.
    pub(super) fn save_deadline(&self) -> Option<Time> {
        self.cluster.next_save().filter(|_| self.journal.is_idle())
    }

    /// The cluster's writes stay with it while a commit is under way, where they cost the least.
    pub(super) fn end_turn(&mut self) -> Result<(), Error> {
        self.metrics.tasks_launched.inc_by(self.cluster.take_launch_count());
        self.rounds.supervisor.take_writes().into_iter().for_each(|(key, value)| self.journal.write(key, value));
        if self.journal.is_idle() {
            self.cluster.take_writes().into_iter().for_each(|(key, value)| self.journal.write(key, value));
        }
        self.journal.end_turn(self.cluster.next_save().is_some_and(|at| at <= self.cluster.now()))
    }

    /// Gives those who have been answered in memory the chance to hear so.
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
