//! Promises to further requests, so that one which waits long for its agents does not leave others to starve on theirs.
//!
//! A further promise gives way to the first and to placeholders, and holds nothing. So it cannot keep the first request
//! from starting, and no two requests can each hold a part of what the other needs.

use apportion_abi::RequestId;

use super::{Backfilling, PATIENCE_MS, Step, placeholders};
use crate::allocator::promise::Promise;
use crate::cluster::Room;
use crate::{Cluster, Round, Turn, Want};

/// Each of them adds a little to every round.
const MOST_FURTHER: usize = 15;
/// Requests are considered for a turn at one in this time, on average. So little of that falls on any one round.
const CONSIDER_MS: i64 = 40;
/// A search counts as a millisecond more for each of this many agents and tasks.
const STEPS_PER_MS: usize = 25;
/// How much unused time is made up for.
const MOST_SAVED_MS: i64 = 20_000;
/// How long a request that has room kept is deferred. The next in its line is overlooked no longer than this.
const KEPT_MS: i64 = 10_000;

/// A request that is promised a start in every round, until it starts or none can be promised.
pub(super) struct Further {
    pub(super) id: RequestId,
    pub(super) serial: u64,
    /// Whether this round has seen to it.
    pub(super) is_seen: bool,
}

impl<K: Copy + Ord> Backfilling<K> {
    /// Whether room is being kept for a first request, and could be for one more. While it could, an allocator follows each grant with
    /// [`note_passed`](Self::note_passed) for the requests that it has passed.
    #[inline]
    pub fn has_further_turn(&self, round: &Round<'_>) -> bool {
        let is_gathering = |id| self.gathering.saver().is_some() || round.placeholders_of(id).next().is_some();
        let is_keeping =
            |id| if self.gathering.promised().is_some() { self.has_date != Some(false) } else { is_gathering(id) };
        let has_first = self.has_promised() || self.gathering.holder().is_some_and(is_keeping);
        has_first && self.further.len() < MOST_FURTHER && self.considered_until <= round.now()
    }

    /// Gives a [further turn](Turn::Further) to a request that has been passed, if that could help it. Either way, the
    /// request and its line are not among those who want such a turn for a while.
    pub fn note_passed(&mut self, round: &mut Round<'_>, id: RequestId) {
        let (now, due_at) = (round.now(), round[id].arrived_at + PATIENCE_MS);
        self.considered_until = self.considered_until.max(now - MOST_SAVED_MS) + CONSIDER_MS;
        let until = if now < due_at {
            due_at
        } else if self.holders().any(|holder| holder == id) {
            now + KEPT_MS
        } else if self.waits_for_another(round, id) {
            deferred_until(round, id)
        } else {
            self.considered_until += (round.size() / STEPS_PER_MS) as i64;
            if self.fits_beside_the_others(round, id) {
                self.further.push(Further { id, serial: round[id].serial, is_seen: true });
                round.wake_at(now);
                now + KEPT_MS
            } else {
                deferred_until(round, id)
            }
        };
        self.backlog.defer(id, until);
    }

    #[inline]
    pub(super) fn keep_further(&mut self, round: &mut Round<'_>, is_owed: bool) -> Step {
        while let Some(index) = self.further.iter().position(|it| !it.is_seen && self.is_due(round, it.id, is_owed)) {
            let id = self.further[index].id;
            match self.serve_out_of_turn(round, id) {
                Step::Done => {}
                step => return step,
            }
            self.further[index].is_seen = true;
            let want = self.backlog.want_of(id).filter(|&want| want != Want::Consent);
            if want.is_none_or(|want| self.provide_for(round, id, want, Turn::Further).is_err()) {
                self.further.remove(index);
                self.backlog.defer(id, deferred_until(round, id));
            }
        }
        Step::Done
    }

    /// Starts a round. A request that has placeholders, or the first turn, needs no further one.
    pub(super) fn review_further(&mut self, cluster: &Cluster) {
        self.further.retain_mut(|Further { id, serial, is_seen }| {
            *is_seen = false;
            cluster.requests().get(*id).is_some_and(|request| request.serial == *serial && request.waiting > 0)
                && cluster.placeholders_of(*id).next().is_none()
                && self.gathering.holder() != Some(*id)
        });
    }

    /// Whether room is kept already for a rival: a request that could use this promise's agents, on agents that this
    /// request could use. Rivals take turns, as in one queue, unless the later could start sooner. Room that is kept for
    /// both would only be idle for longer.
    pub(super) fn is_behind_a_rival(&self, cluster: &Cluster, id: RequestId, promise: &Promise) -> bool {
        let gathered = placeholders(cluster).map(|it| (it.request, it.agent, None));
        self.promises.seats().chain(gathered).any(|(other, theirs, start)| {
            start.is_some() == promise.start.is_some()
                && start <= promise.start
                && cluster.is_host_for(id, theirs)
                && promise.spare.keys().any(|&ours| cluster.is_host_for(other, ours))
        })
    }

    /// The requests that have a turn of either kind.
    fn holders(&self) -> impl Iterator<Item = RequestId> {
        let first = self.promises.first().into_iter().chain(self.gathering.holder());
        first.chain(self.further.iter().map(|it| it.id))
    }

    /// Whether room is being kept for a request that needs just the same, or nothing that can be kept would help.
    fn waits_for_another(&self, cluster: &Cluster, id: RequestId) -> bool {
        let want = self.backlog.want_of(id);
        let kind = |id: RequestId| {
            let (request, role) = (&cluster[id], cluster[cluster[id].account].role);
            let reserver = cluster.has_reservations(role).then_some(role);
            (request.shape, request.tasks_at_once(), &request.avoided, reserver, self.backlog.want_of(id))
        };
        want == Some(Want::Consent)
            || cluster.placeholders_of(id).next().is_some()
            || self.holders().any(|holder| kind(holder) == kind(id))
    }

    /// Whether the agents that are kept for nobody could hold the request, if they were empty.
    fn fits_beside_the_others(&self, cluster: &Cluster, id: RequestId) -> bool {
        let is_left = |&agent: &_| !self.promises.will_keep(agent) && !self.held.contains(agent);
        let agents = cluster.hosts_for(id).filter(is_left);
        self.backlog.want_of(id) != Some(Want::Room)
            || cluster.seats_on(id, agents, |agent| Room::when_empty(cluster, agent)) == cluster.members(id)
    }
}

/// When a request that cannot have a further turn is looked at again. Those who have waited long come up seldom, so
/// that the ones after them are reached however many they are.
fn deferred_until(round: &Round<'_>, id: RequestId) -> i64 {
    round.now() + ((round.now() - round[id].arrived_at) / 4).max(PATIENCE_MS)
}
