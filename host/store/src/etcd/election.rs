//! Whoever writes the leader's key while there is none leads, until its lease ends.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::lease::{Lease, Validity};
use super::{Etcd, Term, keys};
use crate::Error;
use crate::messages::etcd::{KeyValue, Transaction};
use crate::space::Gauge;

/// Asking costs etcd next to nothing and, unlike a watch, shows at once if a member has gone silent.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(300);

/// What a master that does not lead knows of who does.
#[derive(Debug, Clone)]
pub enum Sighting {
    /// The address that the leader advertises.
    Leader(String),
    /// An election or a restore is under way.
    Vacant,
    /// etcd does not answer, or refuses.
    Unknown(Error),
}

impl Etcd {
    /// Stands for election as `address` until it wins, and meanwhile reports who leads.
    pub async fn campaign(&self, address: &str, mut report: impl FnMut(Sighting)) -> Term {
        loop {
            let (sighting, pause) = match self.stand(address).await {
                Ok(Ok(term)) => return term,
                Ok(Err(sighting)) => (sighting, POLL_INTERVAL),
                Err(error) => (Sighting::Unknown(error), PAUSE_AFTER_FAILURE),
            };
            report(sighting);
            sleep(pause).await;
        }
    }

    async fn stand(&self, address: &str) -> Result<Result<Term, Sighting>, Error> {
        let Some(leader) = self.leader().await? else {
            return Ok(self.claim(address, 0).await?.ok_or(Sighting::Vacant));
        };
        // etcd extends every lease when it comes back, even that of a term which is over.
        if leader.lease == self.0.last_lease.load(Relaxed) {
            self.0.elections.revoke(leader.lease).await?;
        }
        Ok(Err(match String::from_utf8(leader.value) {
            // Our own address is that of an earlier life, and nobody must be sent round in a circle.
            Ok(other) if !other.is_empty() && other != address => Sighting::Leader(other),
            _ => Sighting::Vacant,
        }))
    }

    pub(super) async fn leader(&self) -> Result<Option<KeyValue>, Error> {
        Ok(self.0.elections.get(self.0.keys.leader()).await?.0)
    }

    /// Takes the leader's key if it was last written at `revision`, which is 0 if there is none.
    pub(super) async fn claim(&self, address: &str, revision: i64) -> Result<Option<Term>, Error> {
        let (client, keys) = (&self.0.elections, &self.0.keys);
        let asked = Instant::now();
        let granted = client.grant(self.0.lease_seconds).await?;
        self.0.last_lease.store(granted.id, Relaxed);
        let conditions = vec![keys::modified_at(keys.leader(), revision)];
        let then = vec![keys::put_leased(keys.leader(), address.into(), granted.id)];
        let reply = client.transact(Transaction { conditions, then, otherwise: Vec::new() }).await?;
        if !reply.succeeded {
            return Ok(None);
        }

        // etcd grants more than is asked for if its own elections take longer.
        let length = Duration::from_secs(granted.seconds.clamp(0, i32::MAX.into()).unsigned_abs());
        let lease = Lease { id: granted.id, length, fence: reply.header.unwrap_or_default().revision };
        let validity = Validity::until(asked + length);
        client.runtime().spawn(lease.keep(client.fork(length / 3).await, keys.clone(), validity.clone()));
        let (gauge, term) = (Gauge::default(), validity.clone());
        let (compacting, measuring) =
            (self.clone().keep_compacted(gauge.clone()), self.clone().watch_space(gauge.clone()));
        client.runtime().spawn(async move { term.guard(async { tokio::try_join!(compacting, measuring) }).await });
        Ok(Some(Term { etcd: self.clone(), lease, validity, gauge }))
    }
}
