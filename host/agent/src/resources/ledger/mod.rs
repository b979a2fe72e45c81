//! The agent's total, and the operations that change it, kept across restarts.
//!
//! An operation is saved as pending before it touches the file system, and again when it has ended.
//! If the second write never comes, the next start tells the outcome from the file system. So only
//! the first write has to succeed.

mod file;
mod plan;
mod recovery;
mod state;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

use apportion_proto::v1::Apply;
use apportion_types::{Invalid, OperationState, Resources, printable};
use tracing::{debug, info, warn};

use self::file::StateFile;
use self::plan::Plan;
use self::state::LedgerState;
use crate::Error;
use crate::resources::storage::{Effect, Storage};

const MAX_LOGGED_CHARS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) state: LedgerState,
    file: StateFile,
    storage: Storage,
}

impl Ledger {
    pub(crate) fn open(work_dir: &Path, configured: Resources, storage: Storage) -> Result<Self, Error> {
        let file = StateFile::within(work_dir);
        let state = recovery::recover(&file, configured, &storage)?;
        storage.verify(&state.total)?;
        storage.clear_leftovers(&state.total);
        Ok(Self { state, file, storage })
    }

    /// Everything but what is revocable.
    pub(crate) fn total(&self) -> &Resources {
        &self.state.total
    }

    /// Checks that a task could have these. Revocable ones pass, since the estimate may just have fallen.
    pub(crate) fn check_launch(&self, resources: &Resources) -> Result<(), Invalid> {
        self.state.check_available(&resources.filtered(|entry| !entry.terms.revocable))
    }

    /// Checks that the agent is large enough for a task that has these already, as the master will.
    pub(crate) fn check_capacity(&self, resources: &Resources) -> Result<(), Invalid> {
        let firm = resources.filtered(|entry| !entry.terms.revocable);
        let fits = self.total().quantities().covers(&firm.quantities());
        if fits { Ok(()) } else { Err(Invalid::new(format!("the agent no longer has {firm}"))) }
    }

    /// Takes an operation to its end, unless it takes time. Then the caller is to perform the effect
    /// that this returns, and pass the outcome to [`Ledger::conclude`]. `check_unused` fails if a task holds any of its input.
    pub(crate) async fn apply(
        &mut self,
        apply: Apply,
        check_unused: impl Fn(&Resources) -> Result<(), Invalid>,
    ) -> Option<Effect> {
        let number = apply.number;
        if number <= self.state.last_operation {
            debug!(number, "ignoring an operation that came before");
            return None;
        }
        let plan = Plan::new(&apply);
        self.state.receive(apply);
        match plan {
            Ok(plan) => match self.begin(number, plan, check_unused).await {
                Ok(Some(effect)) if effect.takes_time() => return Some(effect),
                Ok(Some(effect)) => self.conclude(number, effect.perform().await).await,
                other => self.conclude(number, other.map(drop)).await,
            },
            Err(error) => {
                warn!(number, %error, "invalid operation");
                self.state.end(number, OperationState::Error, error.to_string());
                self.save_or_warn().await;
            }
        }
        None
    }

    async fn begin(
        &mut self,
        number: u64,
        plan: Plan,
        check_unused: impl Fn(&Resources) -> Result<(), Invalid>,
    ) -> io::Result<Option<Effect>> {
        info!(number, operation = %printable(&plan.operation.to_string(), MAX_LOGGED_CHARS), "applying");
        let effect = self.check(&plan, check_unused).map_err(io::Error::other)?;
        self.state.begin(number, plan);
        self.file.save(self.state.to_saved()).await?;
        Ok(effect)
    }

    fn check(
        &self,
        plan: &Plan,
        check_unused: impl Fn(&Resources) -> Result<(), Invalid>,
    ) -> Result<Option<Effect>, Invalid> {
        self.state.check_fit(plan)?;
        check_unused(&plan.consumed)?;
        match plan.effect(&self.storage)? {
            // It is not the agent's to delete, nor to hand to a task.
            Some(effect) if effect.creates() && effect.has_happened().unwrap_or(false) => {
                Err(Invalid::new(format!("{:?} is in the way; move or remove it", effect.path())))
            }
            effect => Ok(effect),
        }
    }

    pub(crate) async fn conclude(&mut self, number: u64, outcome: io::Result<()>) {
        match outcome.and_then(|()| self.state.finish(number).map_err(io::Error::other)) {
            Ok(()) => info!(number, "operation finished"),
            Err(error) => {
                warn!(number, %error, "operation failed");
                self.state.end(number, OperationState::Failed, error.to_string());
            }
        }
        self.save_or_warn().await;
    }

    pub(crate) async fn acknowledge(&mut self, number: u64) {
        if self.state.forget(number) {
            self.save_or_warn().await;
        }
    }

    async fn save_or_warn(&self) {
        if let Err(error) = self.file.save(self.state.to_saved()).await {
            warn!(%error, "operations will fail until the state can be saved");
        }
    }
}
