//! Serves shaped demand strictly in order of arrival: nothing passes the first request that has to wait, unless no
//! wait would help it. When nothing waits, open demand gets what is left, in turns.

use std::collections::BTreeSet;

use apportion_plugin::{
    AgentId, Allocator, Cause, Changes, Cluster, NoSettings, Refusal, RequestId, Round, Slots, Turns, Waiter,
};

/// A request's serial and its id.
type Entry = (u64, RequestId);

#[derive(Default)]
pub struct Fifo {
    /// An entry is dropped when it reaches the front with nothing waiting.
    queue: BTreeSet<Entry>,
    /// Requests that could not start on empty agents. They go back into the queue when agents or quota change.
    hopeless: BTreeSet<Entry>,
    /// Requests that the placer has declined although nothing was in use. They are tried first, but hold nobody back.
    unwanted: BTreeSet<Entry>,
    serials: Slots<RequestId, u64>,
    /// The last request that was found to be worth waiting for.
    awaited: Option<Entry>,
    turns: Turns,
}

impl Allocator for Fifo {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        changes.requests.iter().for_each(|&request| self.requeue(round, request));
        if changes.quota || changes.fleet || !changes.grown.is_empty() {
            self.queue.append(&mut self.hopeless);
        }
        // Any agent may have been taken out of service.
        self.awaited
            .take_if(|_| changes.quota || changes.fleet || changes.agents.iter().any(|&id| !is_active(round, id)));
        self.turns.note(round, changes);

        for entry in self.unwanted.clone() {
            match self.serve(round, entry.1) {
                Refusal::RoundOver => return,
                Refusal::NothingWaits => _ = self.unwanted.remove(&entry),
                _ => {}
            }
        }
        while let Some(&first @ (_, id)) = self.queue.first() {
            match self.serve(round, id) {
                Refusal::RoundOver => return,
                Refusal::NothingWaits => {}
                Refusal::Declined if round.is_idle() => _ = self.unwanted.insert(first),
                _ if self.awaited == Some(first) || round.could_ever_start(id) => {
                    self.awaited = Some(first);
                    return round.explain(Waiter::Everyone, Cause::Behind(id));
                }
                _ => _ = self.hopeless.insert(first),
            }
            self.queue.pop_first();
        }
        self.turns.offer(round, |_| false, Cluster::budget);
    }
}

impl Fifo {
    /// Places a request's tasks until one is refused.
    fn serve(&mut self, round: &mut Round<'_>, id: RequestId) -> Refusal {
        let account = round[id].account;
        loop {
            match round.serve(id, &round.budget(round[account].role)) {
                Ok(()) => self.turns.requeue(round, account),
                Err(refusal) => return refusal,
            }
        }
    }

    fn requeue(&mut self, cluster: &Cluster, id: RequestId) {
        if let Some(serial) = self.serials.remove(id) {
            [&mut self.queue, &mut self.hopeless, &mut self.unwanted]
                .into_iter()
                .for_each(|it| _ = it.remove(&(serial, id)));
            self.awaited.take_if(|awaited| awaited.1 == id);
        }
        if let Some(request) = cluster.requests().get(id) {
            self.queue.insert((request.serial, id));
            *self.serials.slot(id) = Some(request.serial);
        }
    }
}

fn is_active(cluster: &Cluster, id: AgentId) -> bool {
    cluster.agents().get(id).is_some_and(|agent| agent.is_active())
}

#[cfg(feature = "component")]
apportion_plugin::allocator!(Fifo);
