//! Keeping a term alive, and knowing when it is not.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::client::Client;
use super::keys::Keys;
use crate::Error;

const RENEWALS_PER_LEASE: u32 = 6;

/// Until when etcd cannot have given the term to another, or why it is over. Clones share it.
#[derive(Debug, Clone)]
pub(super) struct Validity(Arc<watch::Sender<Result<Instant, Error>>>);

impl Validity {
    pub(super) fn until(deadline: Instant) -> Self {
        Self(Arc::new(watch::Sender::new(Ok(deadline))))
    }

    pub(super) fn check(&self) -> Result<Instant, Error> {
        let deadline = self.0.borrow().clone()?;
        if Instant::now() < deadline {
            return Ok(deadline);
        }
        Err(self.end(Error::deposed("it could not renew its lease in etcd in time")))
    }

    /// The first cause is the one that is kept.
    pub(super) fn end(&self, cause: Error) -> Error {
        self.update(Err(cause.clone()));
        cause
    }

    pub(super) async fn ended(&self) -> Error {
        let mut changes = self.0.subscribe();
        loop {
            match self.check() {
                Ok(deadline) => tokio::select! {
                    () = sleep_until(deadline) => {}
                    _ = changes.changed() => {}
                },
                Err(cause) => return cause,
            }
        }
    }

    /// Gives up on the work as soon as the term is over, and does not start it if it is.
    pub(super) async fn guard<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            biased;
            cause = self.ended() => Err(cause),
            outcome = work => outcome.map_err(|error| match error {
                Error::Deposed { .. } => self.end(error),
                error => error,
            }),
        }
    }

    fn update(&self, new: Result<Instant, Error>) {
        self.0.send_modify(|state| {
            if state.is_ok() {
                *state = new;
            }
        });
    }
}

/// A lease under which the leader's key has been written.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lease {
    pub(super) id: i64,
    pub(super) length: Duration,
    /// The revision at which the key was written.
    pub(super) fence: i64,
}

impl Lease {
    pub(super) async fn keep(self, client: Client, keys: Keys, validity: Validity) {
        loop {
            match validity.guard(self.renew(&client, &keys)).await {
                Ok(deadline) => validity.update(Ok(deadline)),
                Err(Error::Deposed { .. }) => return,
                Err(error) => warn!(cause = error.to_string(), "cannot renew the lease"),
            }
            sleep(self.length / RENEWALS_PER_LEASE).await;
        }
    }

    async fn renew(&self, client: &Client, keys: &Keys) -> Result<Instant, Error> {
        // etcd counts from when it hears, which is later.
        let asked = Instant::now();
        let alive = client.renew(self.id).await?.seconds > 0;
        // A renewal needs no quorum, but a read does. It also shows if a restore has taken the key.
        if alive && client.get(keys.leader()).await?.0.is_some_and(|entry| entry.mod_revision == self.fence) {
            Ok(asked + self.length)
        } else {
            Err(superseded())
        }
    }
}

pub(super) fn superseded() -> Error {
    Error::deposed("etcd no longer names it as the leader")
}
