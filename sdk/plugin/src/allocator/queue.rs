use std::collections::BTreeMap;

use apportion_abi::RequestId;

use crate::{Changes, Cluster, Request, Slots};

/// The requests, in the order of a key that is different for each.
#[derive(Debug)]
pub struct Queue<K> {
    order: BTreeMap<K, RequestId>,
    keys: Slots<RequestId, K>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self { order: BTreeMap::new(), keys: Slots::default() }
    }
}

impl<K: Copy + Ord> Queue<K> {
    /// Takes in a round's changes.
    pub fn note(&mut self, cluster: &Cluster, changes: &Changes, key: impl Fn(&Request) -> K) {
        for &id in changes.requests.iter() {
            if let Some(former) = self.keys.remove(id) {
                self.order.remove(&former);
            }
            if let Some(request) = cluster.requests().get(id) {
                self.order.insert(*self.keys.slot(id).insert(key(request)), id);
            }
        }
    }

    /// The requests in order. Some may have had their last task placed.
    pub fn iter(&self) -> impl Iterator<Item = (K, RequestId)> + '_ {
        self.order.iter().map(|(&key, &id)| (key, id))
    }
}
