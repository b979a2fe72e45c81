//! The promises of a round, which are made again in each from those of the last.

use apportion_abi::{AgentId, Amounts, IdSet, RequestId};

use crate::allocator::promise::Promise;
use crate::allocator::prospect::Prospect;
use crate::{Cause, Changes, Cluster, Round, Turn, Waiter};

struct Entry {
    id: RequestId,
    serial: u64,
    turn: Turn,
    promise: Promise,
    /// Whether the request's reason gives this start.
    is_told: bool,
    made_at: i64,
    /// How often work that it held back has gone first after all.
    overtakings: u32,
}

impl Entry {
    fn agents(&self) -> impl Iterator<Item = AgentId> {
        self.promise.spare.keys().copied()
    }
}

#[derive(Default)]
pub(super) struct Promises {
    current: Vec<Entry>,
    /// The agents of the current promises.
    agents: IdSet<AgentId>,
    /// The promises of earlier rounds that this one has not made again.
    former: Vec<Entry>,
    /// The agents that have been freed since the last whole round.
    freed: IdSet<AgentId>,
    /// The agents of further promises that may hold back less than they did.
    loosened: Vec<AgentId>,
}

impl Promises {
    /// Starts a round. Returns the promised agents on which work that was held back is worth another try. The first
    /// promise goes with the order, which may have changed, but further ones stand until they are loosened.
    pub(super) fn begin(&mut self, cluster: &Cluster, changes: &Changes) -> Vec<AgentId> {
        self.former.append(&mut self.current);
        self.agents.clear();
        if !self.former.is_empty() {
            self.freed.extend(changes.freed.iter().copied());
        }
        let doubtful = self.former.iter().filter(|former| former.turn == Turn::First || changes.quota);
        let agents = doubtful.flat_map(Entry::agents).chain(self.loosened.drain(..));
        agents.filter(|&agent| cluster.agents().get(agent).is_some()).collect()
    }

    /// The request that has the [first](Turn::First) promise.
    #[inline]
    pub(super) fn first(&self) -> Option<RequestId> {
        self.current.iter().find(|it| it.turn == Turn::First).map(|it| it.id)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    #[inline]
    pub(super) fn keeps(&self, agent: AgentId) -> bool {
        self.agents.contains(agent)
    }

    /// As [`keeps`](Self::keeps), or the agent is likely to be promised again later in this round.
    pub(super) fn will_keep(&self, agent: AgentId) -> bool {
        let is_due = |former: &&Entry| former.turn == Turn::Further || self.first().is_none();
        self.keeps(agent) || self.former.iter().filter(is_due).any(|former| former.promise.spare.contains_key(&agent))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Promise> + Clone {
        self.current.iter().map(|it| &it.promise)
    }

    /// Each promised agent, with the request that it is kept for and that one's start.
    pub(super) fn seats(&self) -> impl Iterator<Item = (RequestId, AgentId, Option<i64>)> {
        self.current.iter().flat_map(|it| it.agents().map(|agent| (it.id, agent, it.promise.start)))
    }

    pub(super) fn of(&self, id: RequestId) -> Option<&Promise> {
        self.current.iter().find(|it| it.id == id).map(|it| &it.promise)
    }

    /// The agents on which a task of the request could delay another's start, each with what will be left over there.
    pub(super) fn at_risk_from(
        &mut self,
        id: RequestId,
        estimate: Option<i64>,
    ) -> impl Iterator<Item = (AgentId, &mut Amounts)> {
        let others = self.current.iter_mut().filter(move |it| it.id != id).map(|it| &mut it.promise);
        let sooner = others.filter(move |promise| estimate.is_none_or(|estimate| estimate > promise.window));
        sooner.flat_map(|promise| &mut promise.spare).map(|(&agent, spare)| (agent, spare))
    }

    /// The request's former promise as it is now, if it can be kept.
    pub(super) fn renewed(&self, prospect: &Prospect<'_>) -> Option<Promise> {
        let request = (prospect.id, prospect.cluster[prospect.id].serial);
        self.former.iter().find(|it| (it.id, it.serial) == request)?.promise.renewed(prospect, &self.freed)
    }

    pub(super) fn add(&mut self, round: &Round<'_>, id: RequestId, turn: Turn, promise: Promise) {
        let (serial, made_at) = (round[id].serial, round.now());
        let mut entry = Entry { id, serial, turn, promise, is_told: false, made_at, overtakings: 0 };
        let former = self.former.extract_if(.., |former| former.id == id).last();
        let terms = |it: &Entry| (it.serial, it.turn, it.promise.start);
        let is_same = former.as_ref().is_some_and(|former| terms(former) == terms(&entry));
        if turn == Turn::First && former.as_ref().is_none_or(|former| former.turn != Turn::First) {
            // Further promises may be all that this request was refused for, and they do not bind it any more.
            self.loosen_former();
        }
        if let Some(former) = former {
            entry.is_told = former.is_told && is_same;
            entry.overtakings = if former.serial == serial { former.overtakings } else { 0 };
            if former.turn == Turn::Further && !(is_same && former.agents().eq(entry.agents())) {
                self.loosened.extend(former.agents());
            }
        }
        self.agents.extend(entry.agents());
        self.current.push(entry);
    }

    /// Notes that a task of the request has been placed, which may be before the first promise has been made again.
    #[inline]
    pub(super) fn note_served(&mut self, cluster: &Cluster, id: RequestId) {
        let Some(first) = self.former.iter_mut().find(|it| it.turn == Turn::First) else { return };
        let request = &cluster[id];
        if first.id == id {
            first.overtakings = 0;
        } else if request.arrived_at < first.made_at && request.estimate.is_none_or(|it| it > first.promise.window) {
            first.overtakings += 1;
        }
    }

    /// The request that has the first promise, if that has been overtaken so many `times`.
    pub(super) fn first_if_overtaken(&self, times: u32) -> Option<RequestId> {
        self.current.iter().find(|it| it.turn == Turn::First).filter(|it| it.overtakings >= times).map(|it| it.id)
    }

    fn loosen_former(&mut self) {
        self.loosened.extend(self.former.iter().filter(|it| it.turn == Turn::Further).flat_map(Entry::agents));
    }

    /// Notes that a refusal has replaced the request's reason.
    pub(super) fn note_refused(&mut self, id: RequestId) {
        self.current.iter_mut().chain(&mut self.former).filter(|it| it.id == id).for_each(|it| it.is_told = false);
    }

    /// Ends a whole round, and tells requests of the promises that they have gained and lost. Returns whether another
    /// round must follow, for work that was held back.
    pub(super) fn finish(&mut self, round: &mut Round<'_>) -> bool {
        self.freed.clear();
        self.loosen_former();
        for Entry { id, serial, .. } in self.former.drain(..) {
            let is_there = round.requests().get(id).is_some_and(|request| request.serial == serial);
            if is_there && !round.notes.has(Waiter::Request(id)) {
                round.notes.erase(Waiter::Request(id));
            }
        }
        for entry in self.current.iter_mut().filter(|it| !it.is_told) {
            let wait = entry.promise.start.map(|start| start - round[entry.id].arrived_at);
            round.explain(Waiter::Request(entry.id), reason(entry.turn, wait));
            entry.is_told = true;
        }
        !self.loosened.is_empty()
    }
}

fn reason(turn: Turn, wait: Option<i64>) -> Cause {
    let place = if turn == Turn::First { "it is next" } else { "it is next on other agents" };
    Cause::Other(match wait.map(|wait| wait.unsigned_abs().div_ceil(1000)) {
        Some(seconds) => format!("{place}, and should start within {seconds} s of its arrival"),
        None => format!("{place}, and waits for work that has no estimate or has overrun it"),
    })
}
