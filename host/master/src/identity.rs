//! Which cluster a master leads, and which agents will have it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use apportion_core::RestoreError;
use apportion_store::{Contents, Identity, Store};
use prost::Message;
use uuid::Uuid;

use crate::driver::Driver;
use crate::{Config, Error};

/// How long an agent counts as refused. It tries again far more often.
const REFUSAL_MEMORY: Duration = Duration::from_secs(60);
const MAX_REFUSED: usize = 100_000;

/// What an agent remembers of the masters that it has obeyed.
pub(crate) struct Allegiance<'a> {
    /// Empty if it has had none.
    pub(crate) cluster_id: &'a str,
    pub(crate) generation: u64,
}

impl Driver {
    /// The store's identity. It is given one if it has none, or if another is wanted and no agent has joined.
    pub(crate) fn settle_identity(
        &mut self,
        store: &Store,
        contents: &Contents,
        config: &Config,
    ) -> Result<Identity, Error> {
        let stored = Identity::read(contents).map_err(|cause| RestoreError::damaged(Identity::KEY, cause))?;
        // The epoch follows the clock, so this outranks a store that was lost.
        let begun = |cluster_id| Identity { cluster_id, generation: store.epoch(), first_generation: store.epoch() };
        let mut identity = match (stored.clone(), config.cluster_id.clone()) {
            (Some(stored), wanted) if wanted.as_ref().is_none_or(|wanted| *wanted == stored.cluster_id) => stored,
            (Some(stored), Some(wanted)) if !self.cluster().agents().is_empty() => {
                return Err(Error::OtherCluster { place: store.to_string(), found: stored.cluster_id, wanted });
            }
            (_, Some(wanted)) => begun(wanted),
            (_, None) => begun(format!("cluster-{:.12}", Uuid::new_v4().simple().to_string())),
        };
        if config.adopts {
            identity.first_generation = 0;
        }
        if stored.as_ref() != Some(&identity) {
            self.put_record(Identity::KEY, identity.encode_to_vec());
        }
        Ok(identity)
    }
}

impl Allegiance<'_> {
    /// Why the agent must not be taken in by a master on this store, with the ways out.
    pub(crate) fn objection_to(&self, store: &Identity) -> Option<String> {
        let (theirs, ours) = (self.cluster_id, &store.cluster_id);
        let if_lost = || {
            format!(
                "Check the master's --work-dir or --etcd. If the right store is lost, restore a backup, or restart the \
                 master with --cluster-id {theirs} --adopt to take over the running tasks"
            )
        };
        if !theirs.is_empty() && theirs != ours {
            return Some(format!(
                "the agent belongs to {theirs}, and the master's store to {ours}. {}. To move the agent instead, \
                 start it with --cluster-id {ours}",
                if_lost()
            ));
        }
        if (1..store.first_generation).contains(&self.generation) {
            return Some(format!(
                "the master's store was begun empty after the agent had joined {ours}. {}",
                if_lost()
            ));
        }
        (self.generation > store.generation).then(|| {
            format!(
                "the master's store is an outdated copy of {ours}: the agent has obeyed one that was restored or \
                 begun later. Start the master on that one. To go back to this copy, stop the master, take an \
                 `apportion backup` of its store and `apportion restore --force` that"
            )
        })
    }
}

/// The agents that have lately been turned away for their allegiance.
#[derive(Default)]
pub(crate) struct Refused {
    /// By a hash of the id, which nobody has checked yet.
    last_tries: Mutex<HashMap<u64, Instant>>,
    hasher: RandomState,
}

impl Refused {
    pub(crate) fn add(&self, agent: &str, now: Instant) {
        let (key, mut last_tries) = (self.hasher.hash_one(agent), self.lock());
        if last_tries.len() < MAX_REFUSED || last_tries.contains_key(&key) {
            last_tries.insert(key, now);
        }
    }

    pub(crate) fn remove(&self, agent: &str) {
        self.lock().remove(&self.hasher.hash_one(agent));
    }

    pub(crate) fn count(&self, now: Instant) -> usize {
        let mut last_tries = self.lock();
        last_tries.retain(|_, last| now.saturating_duration_since(*last) < REFUSAL_MEMORY);
        last_tries.len()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Instant>> {
        self.last_tries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_counts_once_until_it_joins_or_stops_trying() {
        let (refused, start) = (Refused::default(), Instant::now());
        ["gone", "joined", "trying", "trying"].into_iter().for_each(|agent| refused.add(agent, start));
        assert_eq!(refused.count(start), 3);
        refused.remove("joined");
        refused.add("trying", start + REFUSAL_MEMORY / 2);
        assert_eq!([start, start + REFUSAL_MEMORY].map(|now| refused.count(now)), [2, 1]);
    }
}
