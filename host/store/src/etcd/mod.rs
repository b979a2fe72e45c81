//! The store in etcd, and the election of the master that may write to it.

mod client;
mod compaction;
mod election;
mod keys;
mod lease;
mod options;
mod quota;
mod read;
mod term;
mod write;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use self::client::Client;
pub use self::compaction::Compaction;
pub use self::election::Sighting;
use self::keys::Keys;
pub use self::options::EtcdOptions;
use self::quota::Scraper;
use self::read::{Loaded, Reader};
pub(crate) use self::term::Fenced;
pub use self::term::Term;
use crate::format::Snapshot;
use crate::{Batch, Error};

const MIN_LEASE: Duration = Duration::from_secs(2);
const MAX_LEASE: Duration = Duration::from_hours(1);
/// A read has to finish before its revision is compacted.
const MIN_HISTORY: Duration = Duration::from_secs(1);
/// How long a member has to answer a request that may be large, before the next is tried.
const PATIENCE: Duration = Duration::from_secs(10);

/// One cluster's place in an etcd.
#[derive(Clone)]
pub struct Etcd(Arc<Shared>);

struct Shared {
    /// For small requests, which are quick to move on to another member.
    elections: Client,
    scraper: Scraper,
    keys: Keys,
    lease_seconds: i64,
    compaction: Compaction,
    history: Duration,
    last_lease: AtomicI64,
}

impl Etcd {
    /// Checks the options and reads the files that they name. It connects only when it is used.
    pub fn new(options: &EtcdOptions) -> Result<Self, Error> {
        if !(MIN_LEASE..=MAX_LEASE).contains(&options.lease) {
            return Err(Error::Options("--etcd-lease must be between 2s and 1h".to_owned()));
        }
        if options.history < MIN_HISTORY {
            return Err(Error::Options("--etcd-history must be at least 1s".to_owned()));
        }
        Ok(Self(Arc::new(Shared {
            elections: Client::new(options, (options.lease / 3).min(PATIENCE))?,
            scraper: Scraper::new(options)?,
            keys: Keys::new(&options.prefix)?,
            lease_seconds: options.lease.as_secs_f64().ceil() as i64,
            compaction: options.compaction,
            history: options.history,
            last_lease: AtomicI64::new(-1),
        })))
    }

    /// Reads everything, as it is between two commits, whether or not a master leads.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let snapshot = self.load().await?.snapshot;
        if snapshot.epoch == 0 { Err(Error::Missing { place: self.to_string() }) } else { Ok(snapshot) }
    }

    /// Makes the store hold the snapshot and nothing else, in one commit, as a new generation.
    ///
    /// Unless forced, it refuses a store that holds anything or has a leader. If forced, it deposes the leader,
    /// and the next one starts from the snapshot.
    pub async fn restore(&self, snapshot: Snapshot, force: bool) -> Result<(), Error> {
        let led = || Error::Led { place: self.to_string() };
        let revision = match self.leader().await? {
            Some(leader) if force => leader.mod_revision,
            Some(_) => return Err(led()),
            None => 0,
        };
        let term = self.claim("", revision).await?.ok_or_else(led)?;
        let outcome = self.replace(&term, snapshot, force).await;
        term.resign().await;
        outcome
    }

    async fn replace(&self, term: &Term, mut snapshot: Snapshot, force: bool) -> Result<(), Error> {
        let mut old = match term.load().await {
            Err(Error::Damaged { .. } | Error::Newer { .. }) if force => {
                term.erase().await?;
                term.load().await?
            }
            loaded => loaded?,
        };
        if !force && !old.snapshot.contents.is_empty() {
            return Err(Error::NotEmpty { place: self.to_string() });
        }
        snapshot.epoch = snapshot.epoch.max(old.snapshot.epoch);
        snapshot.begin_generation();
        old.snapshot.epoch = snapshot.epoch;
        let (store, old) = term.begin(old).await?;
        let puts = snapshot.contents.into_iter().map(|(key, value)| (key, Some(value)));
        let mut batch: Batch = old.into_keys().map(|key| (key, None)).collect();
        batch.append(puts.collect());
        store.commit(&batch).await
    }

    async fn load(&self) -> Result<Loaded, Error> {
        Reader::begin(&self.patient_client().await, &self.0.keys).await?.load().await
    }

    async fn patient_client(&self) -> Client {
        self.0.elections.fork(PATIENCE).await
    }
}

impl fmt::Display for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.elections.place())
    }
}

impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Etcd").field(&self.0.elections.place()).finish()
    }
}
