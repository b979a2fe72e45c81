use std::fmt;
use std::sync::Arc;

use tokio::sync::Mutex;
use tracing::debug;

use super::lease::{Lease, Validity, superseded};
use super::read::Loaded;
use super::write::Writer;
use super::{Etcd, PATIENCE, keys};
use crate::format::{Snapshot, epoch_after};
use crate::messages::etcd::Transaction;
use crate::space::Gauge;
use crate::store::Backend;
use crate::{Batch, Contents, Error, Store};

/// A won election. Its lease is renewed until this is dropped, or until renewing fails for too long.
pub struct Term {
    pub(super) etcd: Etcd,
    pub(super) lease: Lease,
    pub(super) validity: Validity,
    pub(super) gauge: Gauge,
}

impl Term {
    /// Reads the store and records this term's epoch in it. A store that is refused has not been written to.
    pub async fn open(&self) -> Result<(Store, Contents), Error> {
        self.begin(self.load().await?).await
    }

    /// Returns, with the cause, once the term is over.
    pub async fn ended(&self) -> Error {
        self.validity.ended().await
    }

    /// Ends the term, and lets the next begin without waiting for the lease to run out.
    pub async fn resign(self) {
        self.validity.end(Error::deposed("it has resigned"));
        if let Err(error) = self.etcd.0.elections.revoke(self.lease.id).await {
            debug!(cause = error.to_string(), "cannot give up the lease");
        }
    }

    pub(super) async fn load(&self) -> Result<Loaded, Error> {
        self.validity.guard(self.etcd.load()).await
    }

    pub(super) async fn begin(&self, Loaded { snapshot, split }: Loaded) -> Result<(Store, Contents), Error> {
        // Callers wait for commits, so a member that has gone silent is left sooner than for a read.
        let client = self.etcd.0.elections.fork(self.lease.length.min(PATIENCE)).await;
        let epoch = epoch_after(snapshot.epoch);
        let writer = Mutex::new(Writer::new(client, self.etcd.0.keys.clone(), self.lease.fence, epoch, split));
        let fenced = Fenced { etcd: self.etcd.clone(), validity: self.validity.clone(), writer };
        fenced.commit(&Batch::default()).await?;
        let (place, backend) = (self.etcd.to_string().into(), Backend::Etcd(Arc::new(fenced)));
        Ok((Store { epoch, place, backend, gauge: self.gauge.clone() }, snapshot.contents))
    }

    /// Deletes a store without reading it.
    pub(super) async fn erase(&self) -> Result<(), Error> {
        let keys = &self.etcd.0.keys;
        let conditions = vec![keys::modified_at(keys.leader(), self.lease.fence)];
        let then = vec![keys::delete(keys.head()), keys.data().clear(), keys.parts().clear(), keys.journal().clear()];
        let transaction = Transaction { conditions, then, otherwise: Vec::new() };
        let erased = self.etcd.patient_client().await.transact(transaction).await?.succeeded;
        if erased { Ok(()) } else { Err(superseded()) }
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.validity.end(Error::deposed("it has resigned"));
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Term").field("lease", &self.lease).finish_non_exhaustive()
    }
}

/// The backend of a [`Store`] in etcd.
pub(crate) struct Fenced {
    etcd: Etcd,
    validity: Validity,
    writer: Mutex<Writer>,
}

impl Fenced {
    pub(crate) async fn commit(&self, batch: &Batch) -> Result<(), Error> {
        self.validity.guard(async { self.writer.lock().await.commit(batch).await }).await
    }

    pub(crate) fn check_term(&self) -> Result<(), Error> {
        self.validity.check().map(drop)
    }

    pub(crate) async fn snapshot(&self) -> Result<Snapshot, Error> {
        Ok(self.etcd.load().await?.snapshot)
    }
}
