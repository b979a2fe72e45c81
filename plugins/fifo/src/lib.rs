//! Serves shaped demand strictly in order of arrival: nothing passes the first request that has to wait.
//! When nothing waits, open demand gets what is left, in turns.

use std::collections::BTreeMap;

use apportion_plugin::{
    Allocator, Cause, Changes, Cluster, NoSettings, Refusal, RequestId, Round, Slots, Turns, Waiter,
};

#[derive(Default)]
pub struct Fifo {
    /// By serial. An entry is dropped when it reaches the front with nothing waiting.
    queue: BTreeMap<u64, RequestId>,
    serials: Slots<RequestId, u64>,
    turns: Turns,
}

impl Allocator for Fifo {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        changes.requests.iter().for_each(|&request| self.requeue(round, request));
        self.turns.note(round, changes);

        while let Some((_, &first)) = self.queue.first_key_value() {
            let account = round[first].account;
            match round.serve(first, &round.budget(round[account].role)) {
                Ok(()) => self.turns.requeue(round, account),
                Err(Refusal::NothingWaits) => drop(self.queue.pop_first()),
                Err(_) => return round.explain(Waiter::Everyone, Cause::Behind(first)),
            }
        }
        self.turns.offer(round, |_| false, Cluster::budget);
    }
}

impl Fifo {
    fn requeue(&mut self, cluster: &Cluster, id: RequestId) {
        if let Some(serial) = self.serials.remove(id) {
            self.queue.remove(&serial);
        }
        if let Some(request) = cluster.requests().get(id) {
            self.queue.insert(request.serial, id);
            *self.serials.slot(id) = Some(request.serial);
        }
    }
}

#[cfg(feature = "component")]
apportion_plugin::allocator!(Fifo);
