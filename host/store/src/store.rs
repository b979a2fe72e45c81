use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::embedded::Embedded;
use crate::etcd::Fenced;
use crate::format::Snapshot;
use crate::space::Gauge;
use crate::{Batch, Contents, Error, Memory, Space, WorkDir};

/// A key must fit in one request to etcd. The embedded store has the same limit, so that it can move there.
pub(crate) const MAX_KEY_BYTES: usize = 64 << 10;

/// The right to change a store, for one term of one master. Clones share it.
#[derive(Clone)]
pub struct Store {
    pub(crate) epoch: u64,
    pub(crate) place: Arc<str>,
    pub(crate) backend: Backend,
    pub(crate) gauge: Gauge,
}

#[derive(Clone)]
pub(crate) enum Backend {
    Embedded(Embedded),
    Etcd(Arc<Fenced>),
    Memory(Memory),
}

impl Store {
    /// Begins a term in the embedded store of a work directory, creating both if need be.
    ///
    /// No other process can use the store until the last clone is dropped. A store that is refused
    /// has not been written to.
    pub async fn open(work_dir: &Path) -> Result<(Self, Contents), Error> {
        let (embedded, Snapshot { epoch, contents }) = Embedded::open(work_dir).await?;
        let place = WorkDir(work_dir).file().display().to_string().into();
        let gauge = embedded.watch_space(work_dir).await;
        Ok((Self { epoch, place, backend: Backend::Embedded(embedded), gauge }, contents))
    }

    /// The number of this term, which is greater than that of any before it.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// `embedded`, `etcd` or `memory`. Its `Display` says where it is.
    pub fn kind(&self) -> &'static str {
        match self.backend {
            Backend::Embedded(_) => "embedded",
            Backend::Etcd(_) => "etcd",
            Backend::Memory(_) => "memory",
        }
    }

    /// How full it is, if that is known. It does no I/O, and errs on the full side after large writes.
    pub fn space(&self) -> Option<Space> {
        self.gauge.space()
    }

    /// What an operator should see to before the store fills up.
    pub fn warnings(&self) -> Vec<String> {
        self.gauge.warnings()
    }

    /// Makes all of the changes, which are durable once this returns `Ok`.
    ///
    /// After an error, or if the future is dropped, either all of them are made or none, and never after
    /// those of a later commit. So the batch can be committed again, with later changes appended.
    pub async fn commit(&self, batch: &Batch) -> Result<(), Error> {
        if let Some(bytes) = batch.iter().map(|(key, _)| key.len()).find(|&bytes| bytes > MAX_KEY_BYTES) {
            return Err(Error::LongKey { bytes });
        }
        let outcome = match &self.backend {
            Backend::Embedded(embedded) => embedded.commit(batch.clone()).await,
            Backend::Etcd(etcd) => etcd.commit(batch).await,
            Backend::Memory(memory) => memory.commit(batch).await,
        };
        outcome.inspect(|()| self.gauge.note_commit(batch))
    }

    /// Fails once the term is over by this machine's own clock, as after a long pause. It does no I/O, and is
    /// for asking just before acting as the leader.
    pub fn check_term(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Etcd(etcd) => etcd.check_term(),
            Backend::Embedded(_) | Backend::Memory(_) => Ok(()),
        }
    }

    /// Reads everything, as it is between two commits.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        match &self.backend {
            Backend::Embedded(embedded) => embedded.snapshot().await,
            Backend::Etcd(etcd) => etcd.snapshot().await,
            Backend::Memory(memory) => Ok(memory.snapshot()),
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("epoch", &self.epoch).finish_non_exhaustive()
    }
}
