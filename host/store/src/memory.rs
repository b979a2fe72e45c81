use tokio::sync::watch;

use crate::format::{Snapshot, epoch_after};
use crate::space::Gauge;
use crate::store::Backend;
use crate::{Batch, Contents, Error, Store};

/// A store for tests, which can be made to stall or fail. Clones share it, and it outlives its terms.
#[derive(Debug, Clone, Default)]
pub struct Memory(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    stored: Snapshot,
    stalled: bool,
    failing: bool,
}

impl Memory {
    /// Begins a term, as a restart does.
    pub fn open(&self) -> (Store, Contents) {
        self.0.send_modify(|state| state.stored.epoch = epoch_after(state.stored.epoch));
        let Snapshot { epoch, contents } = self.snapshot();
        (
            Store { epoch, place: "memory".into(), backend: Backend::Memory(self.clone()), gauge: Gauge::default() },
            contents,
        )
    }

    /// What has been committed.
    pub fn snapshot(&self) -> Snapshot {
        self.0.borrow().stored.clone()
    }

    /// While this is set, commits wait.
    pub fn set_stalled(&self, stalled: bool) {
        self.0.send_modify(|state| state.stalled = stalled);
    }

    /// While this is set, commits fail as on a full disk.
    pub fn set_failing(&self, failing: bool) {
        self.0.send_modify(|state| state.failing = failing);
    }

    pub(crate) async fn commit(&self, batch: &Batch) -> Result<(), Error> {
        if self.0.subscribe().wait_for(|state| !state.stalled).await.is_ok_and(|state| state.failing) {
            return Err(Error::unavailable("the store in memory", "no space left on device"));
        }
        self.0.send_modify(|state| batch.apply_to(&mut state.stored.contents));
        Ok(())
    }
}
