//! The one current connection of each framework or agent.

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::outbox::{Ending, Event, Outbox};

/// Identifies one connection of a peer, so that what it says after it is superseded can be ignored.
#[derive(Debug, Clone)]
pub(crate) struct Connection {
    pub(crate) peer: Arc<str>,
    epoch: u64,
}

struct Peer<E> {
    epoch: u64,
    outbox: Outbox<E>,
    /// Whether another has been refused this id during this connection.
    contested: bool,
}

pub(super) struct Peers<E> {
    by_id: FxHashMap<Arc<str>, Peer<E>>,
    last_epoch: u64,
}

impl<E: Event> Peers<E> {
    pub(super) fn new() -> Self {
        Self { by_id: FxHashMap::default(), last_epoch: 0 }
    }

    /// Makes `outbox` the peer's stream, and ends any earlier one.
    pub(super) fn admit(&mut self, id: Arc<str>, outbox: Outbox<E>) -> Connection {
        self.close(&id, Ending::Superseded);
        self.last_epoch += 1;
        self.by_id.insert(id.clone(), Peer { epoch: self.last_epoch, outbox, contested: false });
        Connection { peer: id, epoch: self.last_epoch }
    }

    pub(super) fn contains(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// False as soon as the peer's stream has closed, which is before the driver is told.
    pub(super) fn is_listening(&self, id: &str) -> bool {
        self.by_id.get(id).is_some_and(|peer| peer.outbox.ending().is_none())
    }

    /// Notes that another wanted the peer's id. Returns whether that is news for this connection.
    pub(super) fn contest(&mut self, id: &str) -> bool {
        self.by_id.get_mut(id).is_some_and(|peer| !mem::replace(&mut peer.contested, true))
    }

    pub(super) fn is_current(&self, connection: &Connection) -> bool {
        self.by_id.get(&connection.peer).is_some_and(|peer| peer.epoch == connection.epoch)
    }

    /// Ends the peer's stream, if it has one. Returns the ending that the peer will see.
    pub(super) fn close(&mut self, id: &str, ending: Ending) -> Option<Ending> {
        let outbox = self.by_id.remove(id)?.outbox;
        outbox.close(ending);
        outbox.ending()
    }

    /// A peer that is away misses the event. The cluster repeats what matters when it is back.
    pub(super) fn send(&self, id: &str, event: E) {
        if let Some(peer) = self.by_id.get(id) {
            peer.outbox.send(event);
        }
    }

    pub(super) fn send_to_all(&self, event: impl Fn() -> E) {
        self.by_id.values().for_each(|peer| peer.outbox.send(event()));
    }
}
