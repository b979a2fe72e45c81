//! EASY backfilling, for an allocator that brings its own order.

use std::collections::BTreeSet;

use apportion_abi::{AgentId, Amounts, RequestId, ResourceId, RoleId};

use super::promise::{Promise, in_whole_devices};
use crate::{Agenda, Budget, Cause, Cluster, Refusal, Round, Topics, Waiter};

/// Serves requests in the order that they are given. The first that finds no room is promised the earliest
/// start that run-time estimates allow, and the rest are served only where they cannot delay it.
///
/// A promise is worked out afresh in each round. It never moves later unless a task overruns, an agent
/// goes, or another request comes first.
#[derive(Debug, Default)]
pub struct Backfilling {
    first: Option<(RequestId, Promise)>,
    /// Room under limits that is kept for requests that wait.
    claims: Vec<Claim>,
    /// The claims of the last round, to tell what they no longer hold back.
    former_claims: Vec<Claim>,
    /// The serial of the request that was last promised a start.
    promised_serial: u64,
    is_first_new: bool,
    /// What this round and the last have had to say of the promise. It stands, so it is not said twice.
    outlook: Option<Outlook>,
    former_outlook: Option<Outlook>,
    has_started_tasks: bool,
    /// The serials of the requests that this round and the last have given a reason other than the promise.
    set_apart: BTreeSet<u64>,
    formerly_set_apart: BTreeSet<u64>,
    /// The highest serial that has been seen so far, and by the end of the last whole round.
    newest: u64,
    former_newest: u64,
}

/// A request's serial, how many of its tasks wait, and when the next will start.
type Outlook = (u64, u32, Option<i64>);

#[derive(Debug, PartialEq)]
struct Claim {
    role: RoleId,
    resource: ResourceId,
    amount: i64,
    request: RequestId,
}

impl Backfilling {
    /// What the allocator must ask for.
    pub const TOPICS: Topics = Topics::TASKS.union(Topics::OFFERS);

    /// Starts a round, and puts what was kept from open demand in the last one back on the agenda.
    pub fn begin(&mut self, cluster: &Cluster, agenda: &mut Agenda) {
        let kept = self.first.take().into_iter().flat_map(|(_, promise)| promise.spare.into_keys());
        kept.filter(|&agent| cluster.agents().get(agent).is_some()).for_each(|agent| agenda.add(agent));
        self.former_claims.append(&mut self.claims);
        self.former_outlook = self.outlook.take();
        self.formerly_set_apart.append(&mut self.set_apart);
        self.has_started_tasks = false;
    }

    /// Ends a round that was not cut short. If room under a limit is no longer kept, it puts all open
    /// demand back on the agenda and returns true.
    pub fn finish(&mut self, cluster: &Cluster, agenda: &mut Agenda) -> bool {
        self.formerly_set_apart.clear();
        self.former_newest = self.newest;
        let has_dropped_claims = self.former_claims.drain(..).any(|claim| !self.claims.contains(&claim));
        if has_dropped_claims {
            agenda.reopen(cluster);
        }
        has_dropped_claims
    }

    /// Whether `agent` is promised, and so must not be offered to open demand, which has no estimate.
    pub fn keeps(&self, agent: AgentId) -> bool {
        self.first.as_ref().is_some_and(|(_, promise)| promise.spare.contains_key(&agent))
    }

    /// What limits allow `role`, less what earlier requests are waiting for.
    pub fn budget(&self, cluster: &Cluster, role: RoleId) -> Budget {
        let mut budget = cluster.budget(role);
        self.claims_on(cluster, role).for_each(|(claim, room)| budget.restrict(claim.resource, room));
        budget
    }

    /// As [`Round::serve`]. After [`Refusal::RoundOver`] the allocator must return.
    pub fn serve(&mut self, round: &mut Round<'_>, id: RequestId) -> Result<(), Refusal> {
        if round[id].waiting == 0 {
            return Err(Refusal::NothingWaits);
        }
        // Most of a long queue fits nowhere, which is quicker to see here than by asking the placer.
        let is_hopeless = !may_fit(round, id, round.unreserved_free());
        self.newest = self.newest.max(round[id].serial);
        if is_hopeless && self.first.is_some() {
            self.explain_lack_of_room(round, id);
            return Err(Refusal::NoRoom);
        }
        let budget = self.budget(round, round[round[id].account].role);
        let result = if self.first.is_some() {
            self.pass(round, id, &budget)
        } else if is_hopeless && round.shortage(id, round[id].tasks_at_once(), &budget).is_none() {
            round.explain(Waiter::Request(id), Cause::NoRoom);
            Err(Refusal::NoRoom)
        } else {
            round.serve(id, &budget)
        };
        if matches!(result, Err(refusal) if refusal != Refusal::NoRoom) {
            self.set_apart.insert(round[id].serial);
        }
        match result {
            Ok(()) => self.has_started_tasks = true,
            Err(Refusal::NoRoom) if self.first.is_none() => self.promise(round, id)?,
            Err(Refusal::OverBudget(resource) | Refusal::NoReservedRoom(resource)) => {
                self.wait_for_limit(round, id, resource);
            }
            Err(_) => {}
        }
        result
    }

    fn promise(&mut self, round: &mut Round<'_>, id: RequestId) -> Result<(), Refusal> {
        // Tasks that start in this round are not in the picture until the next, and their ends matter.
        if self.has_started_tasks {
            round.wake_at(round.now());
            return Err(Refusal::RoundOver);
        }
        let Some(promise) = Promise::of(round, id, round.now()) else { return Ok(()) };
        promise.start.into_iter().for_each(|start| round.wake_at(start));
        self.outlook = Some((round[id].serial, round[id].waiting, promise.start));
        if self.outlook == self.former_outlook {
            round.notes.retract(Waiter::Request(id));
        } else {
            round.explain(Waiter::Request(id), is_next(promise.start.map(|start| start - round[id].arrived_at)));
        }
        round.explain(Waiter::Everyone, Cause::Behind(id));
        self.claims.extend(needs_under_limits(round, id));
        self.is_first_new = std::mem::replace(&mut self.promised_serial, round[id].serial) != round[id].serial;
        self.first = Some((id, promise));
        Ok(())
    }

    /// Serves a request that comes after the promised one.
    fn pass(&mut self, round: &mut Round<'_>, id: RequestId, budget: &Budget) -> Result<(), Refusal> {
        let Some((first, promise)) = &mut self.first else { return Err(Refusal::NoRoom) };
        let (request, now) = (&round[id], round.now());
        let (size, count) = (&round[request.shape].size, i64::from(request.tasks_at_once()));
        let ends_in_time = request.estimate.zip(promise.start).is_some_and(|(runs, start)| runs <= start - now);

        let (mut room, mut avoid, mut shared) = (round.unreserved_free().clone(), Vec::new(), Vec::new());
        let each = in_whole_devices(round, size);
        for (&agent, spare) in promise.spare.iter_mut().filter(|_| !ends_in_time) {
            let free = round[agent].free();
            // The placer may put as much of a gang here as fits.
            let tasks = size.iter().map(|(resource, each)| free.amount_of(resource) / each).fold(count, i64::min);
            if each.iter().all(|(resource, each)| each.saturating_mul(tasks) <= spare[resource]) {
                shared.push((agent, spare, free.amounts()));
            } else {
                room -= &free.unreserved();
                avoid.push(agent);
            }
        }
        let may_fit = may_fit(round, id, &room);
        let measure = size.iter().next();
        let result = if may_fit { round.serve_avoiding(id, budget, &avoid) } else { Err(Refusal::NoRoom) };

        if let (Ok(()), Some((resource, amount))) = (result, measure) {
            for (agent, spare, was_free) in shared {
                let tasks = (was_free[resource] - round[agent].free().amount_of(resource)) / amount;
                spare.merge(&each, |spare, each| spare - each * tasks);
            }
        }
        if !may_fit {
            self.explain_lack_of_room(round, id);
        } else if result == Err(Refusal::NoRoom) {
            round.explain(Waiter::Request(id), Cause::Behind(*first));
        }
        result
    }

    /// For a request after the promised one. A reason stands until it is replaced, so most rounds need give none.
    fn explain_lack_of_room(&mut self, round: &mut Round<'_>, id: RequestId) {
        let Some((first, _)) = &self.first else { return };
        let serial = round[id].serial;
        if !self.is_first_new && serial <= self.former_newest && !self.formerly_set_apart.contains(&serial) {
            return;
        }
        let limit = needs_under_limits(round, id).find(|claim| claim.room_left(round) < 0);
        self.set_apart.extend(limit.is_some().then_some(serial));
        let cause = limit.map_or(Cause::Behind(*first), |limit| Cause::Limit(limit.role, limit.resource));
        round.explain(Waiter::Request(id), cause);
    }

    /// Keeps later requests under the same limits from taking what `id` waits for, if it can ever have it.
    fn wait_for_limit(&mut self, round: &mut Round<'_>, id: RequestId, resource: ResourceId) {
        let role = round[round[id].account].role;
        let needs: Vec<_> = needs_under_limits(round, id).collect();
        let limit = |claim: &Claim| round[claim.role].limit_on(claim.resource).unwrap_or(i64::MAX);
        if needs.iter().any(|claim| claim.amount > limit(claim)) {
            return;
        }
        let amount = needs.iter().find(|claim| claim.resource == resource).map_or(0, |claim| claim.amount);
        let earlier = self.claims_on(round, role).find(|&(claim, room)| claim.resource == resource && room < amount);
        match earlier.map(|(claim, _)| claim.request) {
            Some(earlier) => round.explain(Waiter::Request(id), Cause::Behind(earlier)),
            None => self.claims.extend(needs.into_iter().filter(|claim| claim.room_left(round) < 0)),
        }
    }

    /// The claims that bind `role`, each with the room that it leaves.
    fn claims_on(&self, cluster: &Cluster, role: RoleId) -> impl Iterator<Item = (&Claim, i64)> {
        let binding = self.claims.iter().filter(move |claim| cluster.is_within(role, claim.role));
        binding.map(|claim| (claim, claim.room_left(cluster)))
    }
}

impl Claim {
    fn room_left(&self, cluster: &Cluster) -> i64 {
        let role = &cluster[self.role];
        (role.limit_on(self.resource).unwrap_or(i64::MAX) - role.consumed[self.resource]).saturating_sub(self.amount)
    }
}

fn is_next(wait: Option<i64>) -> Cause {
    Cause::Other(match wait.map(|wait| wait.unsigned_abs().div_ceil(1000)) {
        Some(seconds) => format!("it is next, and should start within {seconds} s of its arrival"),
        None => "it is next, and waits for work that has no estimate or has overrun it".to_owned(),
    })
}

#[inline]
fn may_fit(cluster: &Cluster, id: RequestId, room: &Amounts) -> bool {
    let (request, count) = (&cluster[id], i64::from(cluster[id].tasks_at_once()));
    cluster[request.shape].size.iter().all(|(resource, each)| each.saturating_mul(count) <= room[resource])
        || cluster.has_reservations(cluster[request.account].role)
}

/// What the request's next start would take under each limit that applies to it.
fn needs_under_limits(cluster: &Cluster, request: RequestId) -> impl Iterator<Item = Claim> {
    let size: &Amounts = &cluster[cluster[request].shape].size;
    let count = i64::from(cluster[request].tasks_at_once());
    let limits = cluster.path(cluster[cluster[request].account].role);
    let limits = limits.flat_map(|(id, role)| role.limit.iter().map(move |&(resource, _)| (id, resource)));
    limits
        .map(move |(role, resource)| Claim { role, resource, amount: size[resource].saturating_mul(count), request })
        .filter(|claim| claim.amount > 0)
}
