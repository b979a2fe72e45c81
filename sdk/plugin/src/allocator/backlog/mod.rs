//! The shaped demand that is waiting, and which of it is worth trying.
//!
//! An allocator sorts requests into *queues*, such as one for each account, and gives each a key in its queue.
//! Requests that are alike form a *line*: if the first cannot start, none can. A line that is refused goes on a
//! *shelf* for what it lacked, and is looked at again only when there may be enough of that. A queue with nothing
//! worth trying *sleeps*. So a round costs what has changed, however much is waiting.

mod classes;
mod lines;
mod openings;
mod queue;
mod shelf;
mod watch;

use std::collections::BTreeSet;
use std::ops::Bound;

use apportion_abi::{AgentId, Id, IdSet, RequestId, RoleId, ShapeId};
use rustc_hash::FxHashMap;

use self::classes::Classes;
use self::lines::{Line, LineKey};
use self::openings::Openings;
use self::queue::{Cursor, Label, Pause, Queue, State};
use self::shelf::{Need, Shelf};
use self::watch::Watch;
use super::promise::Promise;
use crate::{Cause, Changes, Cluster, Guarantees, Refusal, Request, Round, Slots, Waiter, Waitlist};

/// Any round may be one in which the placer has changed its mind, but it is asked again no more often than this.
const RETRY_DECLINED_MS: i64 = 1000;

/// With more eager queues than this, putting the others to sleep is quicker than stepping over them for each.
const FEW_EAGER: usize = 8;

/// A rest that lasts until agents grow or quota changes.
pub(crate) const UNTIL_CHANGE: i64 = i64::MAX;

/// An allocator's number for one of its queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u32);

impl From<u32> for QueueId {
    fn from(id: u32) -> Self {
        Self(id)
    }
}

impl Id for QueueId {
    #[inline]
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a request lacked when it was last tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Want {
    /// Room on agents.
    Room,
    /// Room under this role's limit.
    Limit(RoleId),
    /// Resources beyond those that are kept for guarantees.
    Surplus,
    /// There may be room, but it was declined or is kept in one piece for a guarantee.
    Consent,
}

impl Want {
    /// Whether any grant can take it. Room under a limit is taken only by those under that limit.
    pub fn is_common(self) -> bool {
        !matches!(self, Self::Limit(_))
    }
}

/// A turn to have room kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// That of the request which comes before all others.
    First,
    /// That of a request which has been passed while another has the first turn, and makes do with other agents.
    Further,
}

/// Which queues may have something worth trying.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hope {
    /// None.
    None,
    /// Only those that [are eager](Backlog::is_eager), which are few.
    Eager,
    /// Any that [is awake](Backlog::is_awake).
    Awake,
}

type LineId = u32;

/// The requests of one job may have the same key.
type Rank<K> = (K, RequestId);

/// Where a queue had got to.
pub(super) struct Bookmark<K>(QueueId, Cursor<Rank<K>>);

/// The waiting requests, in queues that are each in the order of a key `K`.
///
/// In a round, the queues that [are awake](Self::is_awake) give their [`next`](Self::next) requests to be served, for as
/// long as there [is hope](Self::hope).
pub struct Backlog<K> {
    lines: Vec<Option<Line<K>>>,
    vacant: Vec<LineId>,
    line_ids: FxHashMap<LineKey, LineId>,
    requests: Slots<RequestId, (LineId, K)>,
    queues: Slots<QueueId, Queue<Rank<K>>>,
    /// How many lines are on shelves, and how many queues are not asleep and how many eager.
    shelved: usize,
    awake: usize,
    eager: usize,
    touched: IdSet<QueueId>,

    classes: Classes,
    openings: Openings,
    /// Whether the openings may suit a queue that is awake.
    has_room: bool,
    /// The shapes that this round has found no room for at all.
    stuck: IdSet<ShapeId>,
    pass: u64,

    for_limit: Waitlist<(QueueId, RoleId)>,
    for_surplus: Watch<(QueueId, RoleId)>,
    /// Lines that are over budget in a role with reservations, which nearly any change may help.
    restless: Vec<LineId>,
    declined: Vec<LineId>,
    retry_declined_at: i64,
    pauses: BTreeSet<(i64, LineId)>,
}

impl<K> Default for Backlog<K> {
    fn default() -> Self {
        let (lines, vacant, line_ids, requests, queues, shelved, awake, eager, touched) = Default::default();
        let (classes, openings, has_room, stuck, pass) = Default::default();
        let (for_limit, for_surplus, restless, declined, retry_declined_at, pauses) = Default::default();
        Self {
            lines,
            vacant,
            line_ids,
            requests,
            queues,
            shelved,
            awake,
            eager,
            touched,
            classes,
            openings,
            has_room,
            stuck,
            pass,
            for_limit,
            for_surplus,
            restless,
            declined,
            retry_declined_at,
            pauses,
        }
    }
}

impl<K: Copy + Ord> Backlog<K> {
    /// Starts a round. `place` gives the queue and the key of a request that is new or has changed.
    pub(super) fn catch_up(
        &mut self,
        round: &mut Round<'_>,
        changes: &Changes,
        guarantees: &Guarantees,
        mut place: impl FnMut(&Cluster, &Request) -> (QueueId, K),
    ) {
        self.stuck.clear();
        self.rewind();
        self.drop_changed(changes);
        changes.requests.iter().for_each(|&id| self.requeue(round, id, |request| place(round, request)));
        if self.shelved == 0 {
            self.has_room = false;
            return;
        }
        self.retry_lines(round, changes);
        let has_grown = changes.quota || changes.fleet || !changes.grown.is_empty();
        while let Some(&(_, line)) = self.pauses.first().filter(|pause| has_grown || pause.0 <= round.now()) {
            self.pauses.pop_first();
            self.refile(line, |line| line.pause = None);
        }
        let mut loosened = self.for_surplus.release(|resource| guarantees.level(round, resource));
        loosened.extend(self.for_limit.release(changes));
        loosened.into_iter().for_each(|it| self.loosen_queue(it));

        self.openings.add(changes.freed.iter().copied());
        self.has_room = !self.openings.is_empty();
        if self.has_room {
            self.openings.look(round, std::iter::empty());
            let sleeping = |id| self.queues.get(id).filter(|queue| queue.state == State::Asleep);
            let needs = |id, class| {
                sleeping(id)
                    .into_iter()
                    .flat_map(Queue::room_needs)
                    .filter_map(move |it| (it.0 == class).then_some(it.1))
            };
            self.classes.take_suited(&self.openings, needs).into_iter().for_each(|id| self.wake(id, State::Awake));
            self.has_room = self.awake > 0 && self.classes.may_fit_awake(&self.openings);
        }
    }

    /// The first step of a round, for an allocator that must know early which queues have emptied.
    pub fn drop_changed(&mut self, changes: &Changes) {
        changes.requests.iter().for_each(|&id| self.dequeue(id));
    }

    /// Gives a request another queue or key, and has it tried again.
    pub fn requeue(&mut self, cluster: &Cluster, id: RequestId, place: impl FnOnce(&Request) -> (QueueId, K)) {
        self.dequeue(id);
        if let Some(request) = cluster.requests().get(id).filter(|request| request.waiting > 0) {
            // Trying its line again is cheap, and gives the newcomer a reason if it has to wait.
            self.enqueue(cluster, id, place(request), request.gang || !request.avoided.is_empty());
        }
    }

    fn retry_lines(&mut self, round: &mut Round<'_>, changes: &Changes) {
        let mut lines = std::mem::take(&mut self.restless);
        if round.now() >= self.retry_declined_at {
            lines.append(&mut self.declined);
        } else if !self.declined.is_empty() {
            round.wake_at(self.retry_declined_at);
        }
        if changes.pools || changes.quota {
            let shelves = self.queues.iter().flat_map(|(_, queue)| &queue.shelves);
            let shelves = shelves.filter(|((label, _), _)| changes.pools || matches!(label, Label::Quota(..)));
            lines.extend(shelves.flat_map(|(_, shelf)| shelf.lines()));
        }
        lines.into_iter().for_each(|line| self.retry(line));
    }

    /// Has lines tried again that were held back under a role's limit, or with `None` for lack of surplus.
    pub(crate) fn loosen(&mut self, limit: Option<RoleId>) {
        let loosened = match limit {
            Some(role) => Vec::from_iter(self.for_limit.release_role(role)),
            None => self.for_surplus.release(|_| i64::MAX),
        };
        loosened.into_iter().for_each(|it| self.loosen_queue(it));
    }

    fn loosen_queue(&mut self, (id, role): (QueueId, RoleId)) {
        let Some(queue) = self.queues.get_mut(id) else { return };
        if queue.over_budget(role).next().is_some() {
            queue.loosened.extend((!queue.loosened.contains(&role)).then_some(role));
            self.wake(id, State::Eager);
        }
    }

    fn wake(&mut self, id: QueueId, state: State) {
        self.touched.insert(id);
        if self.queues[id].state == State::Asleep {
            self.queues[id].room_needs().for_each(|(class, need)| self.classes.add(class, need, None));
        }
        self.set_state(id, state.max(self.queues[id].state));
    }

    fn set_state(&mut self, id: QueueId, state: State) {
        let former = std::mem::replace(&mut self.queues[id].state, state);
        self.awake = self.awake + usize::from(state != State::Asleep) - usize::from(former != State::Asleep);
        self.eager = self.eager + usize::from(state == State::Eager) - usize::from(former == State::Eager);
        if self.awake == 0 && former != State::Asleep {
            self.classes.forget_awake();
        }
    }

    /// Takes out a queue that has woken, or may have another [first](Self::first) or [blocked](Self::first_blocked) request.
    #[inline]
    pub fn pop_touched(&mut self) -> Option<QueueId> {
        self.touched.pop()
    }

    /// Whether the queue has any request.
    pub fn has_waiting(&self, id: QueueId) -> bool {
        self.queues.get(id).is_some()
    }

    /// Whether the queue may have something worth trying.
    pub fn is_awake(&self, id: QueueId) -> bool {
        self.queues.get(id).is_some_and(|queue| queue.state != State::Asleep)
    }

    /// Whether the queue may have something worth trying even where no room was freed.
    pub fn is_eager(&self, id: QueueId) -> bool {
        self.queues.get(id).is_some_and(|queue| queue.state == State::Eager)
    }

    /// Which queues are worth a turn. The others may be left awake for the next round.
    #[inline]
    pub fn hope(&self) -> Hope {
        match self.eager {
            _ if self.has_room => Hope::Awake,
            0 => Hope::None,
            1..=FEW_EAGER => Hope::Eager,
            _ => Hope::Awake,
        }
    }

    /// Starts another pass over the queues, in which requests that were not `eligible` come up again.
    pub fn rewind(&mut self) {
        self.pass += 1;
    }

    /// For the queue of a request that is about to be tried out of turn.
    pub(super) fn bookmark(&self, id: RequestId) -> Bookmark<K> {
        let queue = self.line(self.requests[id].0).key.queue;
        Bookmark(queue, self.queues[queue].cursor)
    }

    pub(super) fn go_back_to(&mut self, Bookmark(id, cursor): Bookmark<K>) {
        self.queues.get_mut(id).into_iter().for_each(|queue| queue.cursor = cursor);
    }

    /// False if the request does not wait, or lacked room and none has been freed that it could use.
    pub(super) fn is_worth_trying(&self, cluster: &Cluster, id: RequestId) -> bool {
        let has_opening = |need| self.openings.may_fit(&need) && self.openings.may_take(cluster, id, &need);
        self.requests.get(id).is_some()
            && (self.want_of(id) != Some(Want::Room) || self.has_room && has_opening(Need::of(cluster, id)))
    }

    /// The first request of a queue that is worth trying, among those that are `eligible`.
    #[inline]
    pub fn next(
        &mut self,
        cluster: &Cluster,
        id: QueueId,
        guarantees: &Guarantees,
        eligible: impl Fn(RequestId) -> bool,
    ) -> Option<RequestId> {
        let queue = self.queues.get_mut(id).filter(|queue| queue.state != State::Asleep)?;
        let from = if queue.cursor.0 == self.pass { queue.cursor.1 } else { Bound::Unbounded };
        let mut best = queue.untried.keys().copied().find(|rank| eligible(rank.1));
        if self.has_room {
            let is_wanted = |(_, id), need: &Need| eligible(id) && self.openings.may_take(cluster, id, need);
            for (_, shelf) in queue.shelves.iter_mut().take_while(|it| matches!(it.0.0, Label::Room(_))) {
                best = shelf.find((from, best), |need| self.openings.may_fit(need), is_wanted).or(best);
            }
        }
        for index in 0..queue.loosened.len() {
            let role = queue.loosened[index];
            for (resource, limit, shelf) in queue.over_budget(role) {
                // A line whose limit has room again is tried even in vain, so that it is known what else it lacks.
                let room = |need: &Need| match limit.map(|id| &cluster[id]) {
                    Some(role) => role.limit_on(resource).map_or(i64::MAX, |limit| limit - role.consumed[resource]),
                    None => guarantees.budget(cluster, role, need.estimate).of(resource),
                };
                let is_within = |need: &Need| need.each[resource].saturating_mul(need.tasks) <= room(need);
                best = shelf.find((from, best), is_within, |(_, id), _| eligible(id)).or(best);
            }
        }
        best.map(|(_, id)| id)
    }

    /// For a queue whose [`next`](Self::next) is nothing, with everything eligible.
    pub fn put_to_sleep(&mut self, cluster: &Cluster, id: QueueId, guarantees: &Guarantees) {
        let Some(queue) = self.queues.get_mut(id).filter(|queue| queue.state != State::Asleep) else { return };
        queue.room_needs().for_each(|(class, need)| self.classes.add(class, need, Some(id)));
        for role in std::mem::take(&mut queue.loosened) {
            for (resource, _, shelf) in queue.over_budget(role) {
                // No earmark binds an estimate of 0. One may be for this very line, which must not wait for as much again.
                let Need { each, tasks, .. } = &shelf.least;
                let lacking = each[resource].saturating_mul(*tasks) - guarantees.budget(cluster, role, 0).of(resource);
                self.for_limit.add(cluster, role, (id, role));
                let level = guarantees.level(cluster, resource);
                if level < i64::MAX {
                    self.for_surplus.insert(resource, level.saturating_add(lacking.max(1)), (id, role));
                }
            }
        }
        self.set_state(id, State::Asleep);
        self.has_room &= self.awake > 0;
    }

    /// As [`Guarantees::serve`]. A request that is refused is set aside, with its whole line, until that may change.
    #[inline]
    pub(super) fn try_request(
        &mut self,
        round: &mut Round<'_>,
        id: RequestId,
        guarantees: &mut Guarantees,
        avoid: &[AgentId],
    ) -> Result<(), Refusal> {
        let (line, key) = self.requests[id];
        let LineKey { queue, account, shape, alone, .. } = self.line(line).key;
        // Such a line can use just what anybody can, and so stands or falls with its shape.
        let is_plain = || alone.is_none() && !round.has_reservations(round[account].role);
        let is_stuck = self.stuck.contains(shape) && is_plain();
        let result = if is_stuck { Err(Refusal::NoRoom) } else { guarantees.serve(round, id, avoid) };
        match result {
            Err(Refusal::RoundOver) => {}
            Ok(()) if round[id].waiting > 0 => self.queues[queue].cursor = (self.pass, Bound::Included((key, id))),
            Ok(()) | Err(Refusal::NothingWaits) => {
                self.queues[queue].cursor = (self.pass, Bound::Excluded((key, id)));
                self.dequeue(id);
            }
            Err(refusal) => {
                let is_plain = alone.is_none() && !round.has_reservations(round[account].role);
                if refusal == Refusal::NoRoom && is_plain && avoid.is_empty() {
                    self.stuck.insert(shape);
                    round.notes.widen(Waiter::Request(id), Waiter::Shape(shape));
                } else if is_stuck {
                    round.explain(Waiter::Shape(shape), Cause::NoRoom);
                } else if alone.is_none() && refusal != Refusal::Declined {
                    round.explain_line(id);
                }
                self.set_aside(round, id, refusal);
                self.queues[queue].cursor = (self.pass, Bound::Excluded((key, id)));
            }
        }
        result
    }

    /// Keeps the openings near enough to what is still free.
    #[inline]
    pub(super) fn note_try<'a>(&mut self, cluster: &Cluster, promises: impl Iterator<Item = &'a Promise> + Clone) {
        if self.has_room && self.openings.is_outdated_by_try() {
            self.look(cluster, promises);
        }
    }

    pub(super) fn look<'a>(&mut self, cluster: &Cluster, promises: impl Iterator<Item = &'a Promise> + Clone) {
        if self.has_room {
            self.openings.look(cluster, promises);
            self.has_room = self.classes.may_fit_awake(&self.openings);
        }
    }

    /// Has agents count as freed when the next round starts.
    pub(super) fn reopen(&mut self, agents: impl IntoIterator<Item = AgentId>) {
        self.openings.add(agents);
    }

    fn set_aside(&mut self, round: &Round<'_>, id: RequestId, refusal: Refusal) {
        let (mut line, key) = self.requests[id];
        let (LineKey { queue, account, alone, .. }, need) = (self.line(line).key, Need::of(round, id));
        if refusal == Refusal::Declined && alone.is_none() {
            self.dequeue(id);
            line = self.enqueue(round, id, (queue, key), true);
        }
        let label = match refusal {
            Refusal::NoRoom => Label::Room(self.classes.of(round, &need)),
            Refusal::OverBudget(resource) | Refusal::NoReservedRoom(resource) => {
                let (role, amount) = (round[account].role, need.each[resource].saturating_mul(need.tasks));
                let loosened = &mut self.queues[queue].loosened;
                loosened.extend((!loosened.contains(&role)).then_some(role));
                self.restless.extend(matches!(refusal, Refusal::NoReservedRoom(_)).then_some(line));
                Label::Quota(role, resource, round.limit_short_of(role, resource, amount))
            }
            _ => {
                if self.declined.is_empty() {
                    self.retry_declined_at = round.now() + RETRY_DECLINED_MS;
                }
                self.declined.push(line);
                Label::Placer
            }
        };
        self.take_out(line);
        self.put_on_shelf(line, label, need);
        if let Label::Quota(..) = label {
            // The queue has yet to say when it is to be woken for this line.
            self.wake(queue, State::Eager);
        }
    }

    /// Ends a round that was not cut short.
    pub(super) fn finish(&mut self) {
        self.openings.clear();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.line_ids.is_empty()
    }

    pub(super) fn want_of(&self, id: RequestId) -> Option<Want> {
        self.line(self.requests.get(id)?.0).label.map(Label::want)
    }

    /// A request's key, while it waits.
    pub fn key_of(&self, id: RequestId) -> Option<K> {
        self.requests.get(id).map(|&(_, key)| key)
    }

    /// The queue's first request, but for those that rest.
    pub fn first(&self, id: QueueId) -> Option<RequestId> {
        let untried = self.queues.get(id)?.untried.keys().next().copied();
        untried.into_iter().chain(self.blocked(id, Turn::First).map(|(rank, _)| rank)).min().map(|(_, id)| id)
    }

    /// The queue's first request that has been refused for want of something that `counts`, among those that may have
    /// such a `turn`. Those that *rest* may have none, because keeping anything for them is of no use for now.
    pub fn first_blocked(&self, id: QueueId, turn: Turn, counts: impl Fn(Want) -> bool) -> Option<(RequestId, Want)> {
        self.blocked(id, turn)
            .filter(|&(_, want)| counts(want))
            .min_by_key(|&(rank, _)| rank)
            .map(|((_, id), want)| (id, want))
    }

    /// What the queue's blocked requests lack, among those that may have such a `turn`.
    pub fn wants(&self, id: QueueId, turn: Turn) -> impl Iterator<Item = Want> {
        self.shelves_for(id, turn).map(|(want, _)| want)
    }

    fn blocked(&self, id: QueueId, turn: Turn) -> impl Iterator<Item = (Rank<K>, Want)> {
        self.shelves_for(id, turn).filter_map(|(want, shelf)| Some((shelf.first()?.0, want)))
    }

    fn shelves_for(&self, id: QueueId, turn: Turn) -> impl Iterator<Item = (Want, &Shelf<Rank<K>>)> {
        let shelves = self.queues.get(id).into_iter().flat_map(|queue| &queue.shelves);
        shelves
            .filter(move |((_, pause), _)| pause.is_none_or(|pause| pause.allows(turn)))
            .map(|((label, _), shelf)| (label.want(), shelf))
    }

    /// Has the line of a request rest. It is still tried whenever it might start.
    pub(super) fn rest(&mut self, id: RequestId, until: i64) {
        self.pause(id, Pause::Resting, until);
    }

    /// Keeps the line of a request from a further turn, unless it rests anyway.
    pub(super) fn defer(&mut self, id: RequestId, until: i64) {
        self.pause(id, Pause::Deferred, until);
    }

    fn pause(&mut self, id: RequestId, pause: Pause, until: i64) {
        let Some(&(line, _)) = self.requests.get(id) else { return };
        match self.line(line).pause {
            Some((former, _)) if former > pause => return,
            Some((_, former)) => _ = self.pauses.remove(&(former, line)),
            None => {}
        }
        self.pauses.insert((until, line));
        self.refile(line, |line| line.pause = Some((pause, until)));
    }
}
