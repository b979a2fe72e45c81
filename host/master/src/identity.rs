//! Which cluster a master leads, and which agents will have it.

use apportion_core::RestoreError;
use apportion_store::{Contents, Identity, Store};
use prost::Message;
use uuid::Uuid;

use crate::Error;
use crate::driver::Driver;

/// What an agent remembers of the masters that it has obeyed.
pub(crate) struct Allegiance<'a> {
    /// Empty if it has had none.
    pub(crate) cluster_id: &'a str,
    pub(crate) generation: u64,
}

impl Driver {
    /// The store's identity. It is given one if it has none, or if `wanted` is another and no agent has joined.
    pub(crate) fn settle_identity(
        &mut self,
        store: &Store,
        contents: &Contents,
        wanted: Option<&str>,
    ) -> Result<Identity, Error> {
        let stored = Identity::read(contents).map_err(|cause| RestoreError::damaged(Identity::KEY, cause))?;
        let cluster_id = match (stored, wanted) {
            (Some(stored), _) if wanted.is_none_or(|wanted| wanted == stored.cluster_id) => return Ok(stored),
            (Some(stored), Some(wanted)) if !self.cluster().agents().is_empty() => {
                let (place, found, wanted) = (store.to_string(), stored.cluster_id, wanted.to_owned());
                return Err(Error::OtherCluster { place, found, wanted });
            }
            (_, Some(wanted)) => wanted.to_owned(),
            (_, None) => format!("cluster-{:.12}", Uuid::new_v4().simple().to_string()),
        };
        // The epoch follows the clock, so this outranks a store that was lost.
        let identity = Identity { cluster_id, generation: store.epoch() };
        self.put_record(Identity::KEY, identity.encode_to_vec());
        Ok(identity)
    }
}

impl Allegiance<'_> {
    /// Why the agent must not be taken in by a master on this store, with the ways out.
    pub(crate) fn objection_to(&self, store: &Identity) -> Option<String> {
        let (theirs, ours) = (self.cluster_id, &store.cluster_id);
        if !theirs.is_empty() && theirs != ours {
            return Some(format!(
                "the agent belongs to {theirs}, and the master's store to {ours}. Check the master's --work-dir or \
                 --etcd. If the right store is lost, restore a backup, or start the master with --cluster-id {theirs} \
                 to adopt the running tasks. To move the agent instead, start it with --cluster-id {ours}"
            ));
        }
        (self.generation > store.generation).then(|| {
            format!(
                "the master's store is an outdated copy of {ours}: the agent has obeyed one that was restored or \
                 begun later. Start the master on that one. To go back to this copy, take an `apportion backup` of \
                 it and `apportion restore --force` that"
            )
        })
    }
}
