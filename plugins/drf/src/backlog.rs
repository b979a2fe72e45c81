//! The shaped demand that is waiting, and which of it is worth trying.
//!
//! The requests of one account that have the same shape form a *line*: if the first cannot be placed,
//! none can. A line that fails is set aside until whatever stopped it has changed.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use apportion_plugin::{
    AccountId, AgentId, Amounts, Cause, Changes, Cluster, Refusal, RequestId, Round, ShapeId, Slots, Waiter, Waitlist,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::guarantees::Guarantees;
use crate::watch::{Threshold, Watch};

/// With more freed agents than this, shapes are tested once against the best of them all.
const AGENTS_TESTED_SINGLY: usize = 16;

/// Any round may be one in which the placer has changed its mind, but it is asked again no more often than this.
const RETRY_DECLINED_MS: i64 = 1000;

/// A request's place in its account: by priority, then by arrival.
type Rank = (Reverse<i32>, u64);

type LineId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct LineKey {
    account: AccountId,
    shape: ShapeId,
    /// A gang, or a request that avoids agents or has been declined, can fail where others of its shape would not.
    alone: Option<RequestId>,
}

struct Line {
    key: LineKey,
    requests: BTreeSet<(Rank, RequestId)>,
    state: LineState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LineState {
    /// `plain` if it can use just what anybody can, and so stands or falls with its shape.
    Ready { plain: bool },
    /// It may also be on the waitlist, which needs no record.
    Aside { for_surplus: Option<Threshold> },
}

#[derive(Default)]
struct ShapeState {
    lines: u32,
    ready_plain_lines: usize,
    /// A plain line has found no room, and no agent has had enough freed since.
    is_stuck: bool,
    lacking_room: FxHashSet<LineId>,
    watched: Option<Threshold>,
}

#[derive(Default)]
pub(crate) struct Backlog {
    lines: Vec<Line>,
    vacant: Vec<LineId>,
    line_ids: FxHashMap<LineKey, LineId>,
    requests: Slots<RequestId, (LineId, Rank)>,
    /// Each account's ready lines, by their first request.
    ready: Slots<AccountId, BTreeSet<(Rank, LineId)>>,
    /// The ready lines whose shape is not known to be stuck. Those that are get set aside only when
    /// they come up, so a shape that keeps getting stuck and unstuck costs little.
    hopeful: usize,
    shapes: Slots<ShapeId, ShapeState>,
    for_room: Watch<ShapeId>,
    for_surplus: Watch<LineId>,
    for_quota: Waitlist<LineId>,
    /// Accounts that have had a line made ready.
    woken: Vec<AccountId>,
    woken_but_stuck: Vec<LineId>,
    /// Lines that were declined, and when they are all tried again.
    declined: FxHashSet<LineId>,
    retry_declined_at: i64,
}

impl Backlog {
    /// Returns the accounts that may have something new to try.
    pub(crate) fn catch_up(
        &mut self,
        round: &mut Round<'_>,
        changes: &Changes,
        guarantees: &Guarantees,
    ) -> Vec<AccountId> {
        let cluster: &Cluster = round;
        for &id in changes.requests.iter() {
            self.dequeue(id);
            if let Some(request) = cluster.requests().get(id).filter(|request| request.waiting > 0) {
                let line = self.enqueue(cluster, id, request.gang || !request.avoided.is_empty());
                // Trying a line again is cheap, and gives the newcomer a reason if it has to wait.
                self.wake(cluster, line);
            }
        }
        let mut lines = self.for_surplus.reached(|resource| guarantees.spare(cluster, resource));
        lines.extend(self.for_quota.release(changes));
        if round.now() >= self.retry_declined_at {
            lines.extend(self.declined.drain());
        }
        if changes.pools {
            lines.extend(self.line_ids.values());
        }
        lines.into_iter().for_each(|line| self.wake(cluster, line));

        if !self.for_room.is_empty() {
            let freed = || changes.freed.iter().filter(|&&agent| cluster.agents().get(agent).is_some());
            if changes.freed.len() <= AGENTS_TESTED_SINGLY {
                freed().for_each(|&agent| self.note_room(cluster, &room(cluster, agent), Some(agent)));
            } else {
                let mut most = Amounts::default();
                for &agent in freed() {
                    most.merge(&room(cluster, agent), i64::max);
                }
                self.note_room(cluster, &most, None);
            }
        }
        // A line that quota has let go of may not be tried at all, and its old reason must not stand.
        for id in self.woken_but_stuck.drain(..) {
            let LineKey { account, shape, .. } = self.lines[id].key;
            if self.shapes[shape].is_stuck {
                round.explain(Waiter::Line(account, shape), Cause::NoRoom);
            }
        }
        if !self.declined.is_empty() {
            round.wake_at(self.retry_declined_at);
        }
        std::mem::take(&mut self.woken)
    }

    /// Wakes the shapes that fit in `room`, which is that of `agent` if there is one.
    fn note_room(&mut self, cluster: &Cluster, room: &Amounts, agent: Option<AgentId>) {
        for id in self.for_room.reached(|resource| room[resource]) {
            let lacking = most_lacking(cluster, id, room).filter(|&(resource, amount)| amount > room[resource]);
            if lacking.is_none() && agent.is_some_and(|agent| !cluster.admits(id, agent)) {
                continue;
            }
            self.watch_for_room(id, lacking);
            if lacking.is_none() {
                let shape = &mut self.shapes[id];
                if std::mem::take(&mut shape.is_stuck) {
                    self.hopeful += shape.ready_plain_lines;
                }
                std::mem::take(&mut shape.lacking_room).into_iter().for_each(|line| self.wake(cluster, line));
            }
        }
    }

    fn watch_for_room(&mut self, id: ShapeId, threshold: Option<Threshold>) {
        if let Some(former) = std::mem::replace(&mut self.shapes[id].watched, threshold) {
            self.for_room.remove(former, id);
        }
        threshold.into_iter().for_each(|threshold| self.for_room.insert(threshold, id));
    }

    /// Returns the request's line, which is then on no list.
    fn enqueue(&mut self, cluster: &Cluster, id: RequestId, alone: bool) -> LineId {
        let (request, alone) = (&cluster[id], alone.then_some(id));
        let key = LineKey { account: request.account, shape: request.shape, alone };
        let line = *self.line_ids.entry(key).or_insert_with(|| {
            self.shapes.slot(key.shape).get_or_insert_default().lines += 1;
            let line = Line { key, requests: BTreeSet::new(), state: LineState::Aside { for_surplus: None } };
            let id = self.vacant.pop().unwrap_or(self.lines.len());
            if id == self.lines.len() {
                self.lines.push(line)
            } else {
                self.lines[id] = line
            }
            id
        });
        let rank = (Reverse(request.priority), request.serial);
        *self.requests.slot(id) = Some((line, rank));
        self.retire(line);
        self.lines[line].requests.insert((rank, id));
        line
    }

    fn dequeue(&mut self, id: RequestId) {
        let Some((line_id, rank)) = self.requests.remove(id) else { return };
        let line = &mut self.lines[line_id];
        if line.requests.len() > 1 {
            let was_first = line.first_rank() == rank;
            line.requests.remove(&(rank, id));
            if was_first && matches!(line.state, LineState::Ready { .. }) {
                let ready = &mut self.ready[line.key.account];
                ready.remove(&(rank, line_id));
                ready.insert((line.first_rank(), line_id));
            }
            return;
        }
        let key = line.key;
        self.retire(line_id);
        self.lines[line_id].requests.clear();
        self.line_ids.remove(&key);
        self.vacant.push(line_id);
        self.shapes[key.shape].lines -= 1;
        if self.shapes[key.shape].lines == 0 {
            self.watch_for_room(key.shape, None);
            self.shapes.remove(key.shape);
        }
    }

    /// Takes a line off every list, ready or not.
    fn retire(&mut self, id: LineId) {
        let line = &mut self.lines[id];
        let shape = &mut self.shapes[line.key.shape];
        match std::mem::replace(&mut line.state, LineState::Aside { for_surplus: None }) {
            LineState::Ready { plain } => {
                self.ready[line.key.account].remove(&(line.first_rank(), id));
                shape.ready_plain_lines -= usize::from(plain);
                self.hopeful -= usize::from(!(plain && shape.is_stuck));
            }
            LineState::Aside { for_surplus } => {
                shape.lacking_room.remove(&id);
                for_surplus.into_iter().for_each(|threshold| self.for_surplus.remove(threshold, id));
            }
        }
    }

    fn wake(&mut self, cluster: &Cluster, id: LineId) {
        if self.lines[id].requests.is_empty() {
            return;
        }
        self.retire(id);
        let line = &mut self.lines[id];
        let LineKey { account, shape, alone } = line.key;
        let plain = alone.is_none() && !cluster.has_reservations(cluster[account].role);
        line.state = LineState::Ready { plain };
        self.ready.slot(account).get_or_insert_default().insert((line.first_rank(), id));
        self.shapes[shape].ready_plain_lines += usize::from(plain);
        if plain && self.shapes[shape].is_stuck {
            self.woken_but_stuck.push(id);
        } else {
            self.hopeful += 1;
        }
        if self.woken.last() != Some(&account) {
            self.woken.push(account);
        }
    }

    #[inline]
    pub(crate) fn has_hope(&self) -> bool {
        self.hopeful > 0
    }

    pub(crate) fn is_ready(&self, account: AccountId) -> bool {
        self.ready.get(account).is_some_and(|lines| !lines.is_empty())
    }

    /// The account's first request that is worth trying, among those whose shape is `eligible`.
    #[inline]
    pub(crate) fn next(&mut self, account: AccountId, eligible: impl Fn(ShapeId) -> bool) -> Option<RequestId> {
        loop {
            let &(_, id) = self.ready.get(account)?.iter().find(|&&(_, id)| eligible(self.lines[id].key.shape))?;
            let line = &self.lines[id];
            let shape = line.key.shape;
            if line.state != (LineState::Ready { plain: true }) || !self.shapes[shape].is_stuck {
                return line.requests.first().map(|&(_, request)| request);
            }
            self.retire(id);
            self.shapes[shape].lacking_room.insert(id);
        }
    }

    #[inline]
    pub(crate) fn note_served(&mut self, cluster: &Cluster, request: RequestId) {
        if cluster[request].waiting == 0 {
            self.dequeue(request);
        }
    }

    /// Sets the line of `request` aside until the cause of its refusal may have passed.
    pub(crate) fn set_aside(
        &mut self,
        round: &mut Round<'_>,
        request: RequestId,
        refusal: Refusal,
        guarantees: &Guarantees,
    ) {
        if refusal == Refusal::Declined {
            self.dequeue(request);
            let line = self.enqueue(round, request, true);
            if self.declined.is_empty() {
                self.retry_declined_at = round.now() + RETRY_DECLINED_MS;
            }
            self.declined.insert(line);
        }
        let (id, _) = self.requests[request];
        let Line { key: LineKey { account, shape, alone }, state, .. } = self.lines[id];
        self.retire(id);
        if alone.is_none() {
            round.explain_line(request);
        }

        if let Refusal::OverBudget(resource) | Refusal::NoReservedRoom(resource) = refusal {
            let role = round[account].role;
            self.for_quota.add(round, role, id);
            let tasks = if round[request].gang { round[request].waiting } else { 1 };
            let unclaimed =
                round[shape].size[resource].saturating_mul(tasks.into()) - guarantees.claims(role)[resource];
            let spare = guarantees.spare(round, resource);
            if unclaimed > spare {
                // With reservations, a little more surplus may be enough.
                let threshold = (resource, if round.has_reservations(role) { spare + 1 } else { unclaimed });
                self.for_surplus.insert(threshold, id);
                self.lines[id].state = LineState::Aside { for_surplus: Some(threshold) };
            }
            if matches!(refusal, Refusal::OverBudget(_)) {
                return;
            }
        }

        self.shapes[shape].lacking_room.insert(id);
        if self.shapes[shape].watched.is_none() {
            self.watch_for_room(shape, most_lacking(round, shape, round.total()));
        }
        if refusal == Refusal::NoRoom && state == (LineState::Ready { plain: true }) {
            self.shapes[shape].is_stuck = true;
            self.hopeful -= self.shapes[shape].ready_plain_lines;
            round.explain(Waiter::Shape(shape), Cause::NoRoom);
        }
    }
}

impl Line {
    fn first_rank(&self) -> Rank {
        self.requests.first().expect("a line that is in use has a request").0
    }
}

/// The most of each resource that one task could have on `agent`, whoever it is reserved for.
fn room(cluster: &Cluster, agent: AgentId) -> Amounts {
    let mut room = cluster[agent].free().amounts();
    if let Some(gpus) = cluster.gpus() {
        room[gpus] = cluster[agent].largest_gpu_task();
    }
    room
}

/// The need of `shape` that is largest next to what is `available`.
fn most_lacking(cluster: &Cluster, shape: ShapeId, available: &Amounts) -> Option<Threshold> {
    let pressure = |&(resource, amount): &Threshold| {
        (amount > available[resource], (amount as f64 / available[resource] as f64).to_bits())
    };
    cluster[shape].size.iter().max_by_key(pressure)
}
