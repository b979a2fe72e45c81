//! Which cluster a master leads, and which agents will obey it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use apportion_access::PrincipalsHealth;
use apportion_core::Error;
use apportion_driver::Unavailable;
use apportion_driver::outbox::Ending;
use apportion_proto::v1::agent_call::Register;
use apportion_store::{Identity, Store};
use apportion_types::printable;
use tracing::warn;

/// All agents of a cluster may be turned away, and each tries again every second.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const MAX_LOGGED_CHARS: usize = 500;
/// How long an agent counts as refused. It tries again far more often.
const REFUSAL_MEMORY: Duration = Duration::from_secs(60);
const MAX_REFUSED: usize = 100_000;

/// The master that leads, and its store.
#[derive(Clone)]
pub struct LeaderInfo {
    pub store: Store,
    pub identity: Identity,
    pub(crate) address: String,
    pub(crate) principals: PrincipalsHealth,
    pub(crate) refused: Arc<RefusedAgents>,
    last_warning: Arc<Mutex<Option<Instant>>>,
}

impl LeaderInfo {
    /// `address` is where others reach this master.
    pub fn new(store: Store, identity: Identity, address: String, principals: PrincipalsHealth) -> Self {
        Self { store, identity, address, principals, refused: Arc::default(), last_warning: Arc::default() }
    }

    /// Taking in an agent that will not obey would have this master count on launches and kills that never happen.
    pub(crate) fn check_agent(&self, agent: &Register) -> Result<(), Ending> {
        let (own, seen) = (self.store.epoch(), agent.highest_epoch);
        let outranked = Unavailable::Outranked { own, seen };
        let (cause, ending) = match self.store_mismatch(agent) {
            Some(cause) => (cause.clone(), Ending::Refused(Error::Conflict(cause))),
            None if seen > own => (outranked.to_string(), Ending::Unavailable(outranked)),
            None => {
                self.refused.remove(&agent.agent_id);
                return Ok(());
            }
        };
        self.refused.add(&agent.agent_id, Instant::now());
        let mut last = self.last_warning.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            *last = Some(Instant::now());
            let [hostname, cause] = [&agent.hostname, &cause].map(|text| printable(text, MAX_LOGGED_CHARS));
            let agents = self.refused.count(Instant::now());
            warn!(hostname, agents, cause, "an agent will not have this master, and keeps its tasks running");
        }
        Err(ending)
    }

    /// How this master's store differs from the one that the agent has obeyed, with the ways out.
    fn store_mismatch(&self, agent: &Register) -> Option<String> {
        let store = &self.identity;
        let (theirs, ours) = (&agent.cluster_id, &store.cluster_id);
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
        if (1..store.first_generation).contains(&agent.store_generation) {
            return Some(format!(
                "the master's store was begun empty after the agent had joined {ours}. {}",
                if_lost()
            ));
        }
        (agent.store_generation > store.generation).then(|| {
            format!(
                "the master's store is an outdated copy of {ours}: the agent has obeyed one that was restored or \
                 begun later. Start the master on that one. To go back to this copy, stop the master, take an \
                 `apportion backup` of its store and `apportion restore --force` that"
            )
        })
    }
}

/// The agents that have lately been turned away because they obey another store or leader.
#[derive(Default)]
pub(crate) struct RefusedAgents {
    /// By a hash of the id, which nobody has checked yet.
    last_tries: Mutex<HashMap<u64, Instant>>,
    hasher: RandomState,
}

impl RefusedAgents {
    fn add(&self, agent: &str, now: Instant) {
        let (key, mut last_tries) = (self.hasher.hash_one(agent), self.lock());
        if last_tries.len() < MAX_REFUSED || last_tries.contains_key(&key) {
            last_tries.insert(key, now);
        }
    }

    fn remove(&self, agent: &str) {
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
        let (refused, start) = (RefusedAgents::default(), Instant::now());
        ["gone", "joined", "trying", "trying"].into_iter().for_each(|agent| refused.add(agent, start));
        assert_eq!(refused.count(start), 3);
        refused.remove("joined");
        refused.add("trying", start + REFUSAL_MEMORY / 2);
        assert_eq!([start, start + REFUSAL_MEMORY].map(|now| refused.count(now)), [2, 1]);
    }
}
