//! EASY backfilling, for an allocator that brings its own order.

use apportion_abi::{AgentId, RequestId, RoleId, UNIT};

use super::backlog::UNTIL_CHANGE;
use super::guarantees::{Earmark, Obstacle};
use super::promise::{Promise, in_whole_devices};
use super::prospect::Prospect;
use crate::{
    Agenda, Backlog, Cause, Changes, Cluster, Gathering, Guarantees, QueueId, Refusal, Request, Round, Topics, Waiter,
    Want,
};

/// How long a task with no date is awaited at least.
const PATIENCE_MS: i64 = 120_000;
/// Quota is kept for no more requests than this at a time.
const MOST_EARMARKS: usize = 32;
/// Searches that find nothing may look at about this many agents and tasks in each interval.
const MOST_VAIN_STEPS: usize = 50_000;
const VAIN_INTERVAL_MS: i64 = 250;

/// Serves queues in the order that they are given. The first request that finds no room is promised the earliest
/// start that run-time estimates allow, and the rest are served only where they cannot delay it. Quota is kept in the
/// same way for that request, and for any before it that lack quota.
///
/// A promise never moves later unless a task overruns, an agent goes, or another request comes first.
pub struct Backfilling<K> {
    /// What waits.
    pub backlog: Backlog<K>,
    /// An allocator that honours guarantees has this catch up.
    pub guarantees: Guarantees,
    /// For requests that have been passed. A promise cannot foresee the placer or a gang's rule, so in
    /// [`step`](Self::step) it is for those that these hold back.
    pub gathering: Gathering,
    first: Option<First>,
    former: Option<First>,
    /// The agents that have been freed since `former` was promised.
    freed: Vec<AgentId>,
    /// The agents on which placeholders wait for GPUs. One takes nothing of a device until that has enough free, so no
    /// other share may start there.
    closed: Vec<AgentId>,
    /// The earmarks of the last whole round that this one has not made again.
    former_earmarks: Vec<Earmark>,
    /// The scopes in which quota has been seen to in this round.
    earmarked: Vec<Option<RoleId>>,
    /// The first request of this round that lacks only consent.
    declined: Option<RequestId>,
    has_started_tasks: bool,
    /// Whether the request that has the turn to be promised a start has a date for it in this round.
    has_date: Option<bool>,
    /// The steps of the vain searches in the interval that ends at the time.
    vain_steps: (i64, usize),
}

struct First {
    id: RequestId,
    serial: u64,
    promise: Promise,
    /// Whether it knows its start.
    is_told: bool,
}

/// What came of a queue's turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// A task of this request, or its gang, has been placed.
    Served(RequestId),
    /// The queue has nothing more for this round.
    Done,
    /// The allocator must return. Another round follows at once.
    RoundOver,
}

impl<K> Default for Backfilling<K> {
    fn default() -> Self {
        let (backlog, guarantees, gathering, first, former, freed, closed) = Default::default();
        let (former_earmarks, earmarked, declined, has_started_tasks, has_date, vain_steps) = Default::default();
        Self {
            backlog,
            guarantees,
            gathering,
            first,
            former,
            freed,
            closed,
            former_earmarks,
            earmarked,
            declined,
            has_started_tasks,
            has_date,
            vain_steps,
        }
    }
}

impl<K: Copy + Ord> Backfilling<K> {
    /// What the allocator must ask for.
    pub const TOPICS: Topics = Topics::TASKS;

    /// Starts a round, and puts what was kept from open demand back on the agenda. `place` gives the queue and the key of a
    /// request that is new or has changed.
    pub fn begin(
        &mut self,
        round: &mut Round<'_>,
        changes: &Changes,
        agenda: &mut Agenda,
        place: impl FnMut(&Cluster, &Request) -> (QueueId, K),
    ) {
        self.former = self.first.take().or(self.former.take());
        if let Some(former) = &self.former {
            let kept = former.promise.spare.keys().copied().filter(|&agent| round.agents().get(agent).is_some());
            kept.clone().for_each(|agent| agenda.add(agent));
            self.backlog.reopen(kept);
            self.freed.extend_from_slice(&changes.freed);
        }
        let was_closed = std::mem::replace(&mut self.closed, awaiting_gpus(round));
        self.backlog.reopen(was_closed.into_iter().filter(|agent| self.closed.binary_search(agent).is_err()));
        let saver = self.gathering.saver();
        self.former_earmarks
            .extend(self.guarantees.earmarks().extract_if(.., |earmark| Some(earmark.request) != saver));
        for earmark in &mut self.former_earmarks {
            if earmark.scope.is_none_or(|role| changes.roles.contains(role))
                || changes.requests.contains(earmark.request)
            {
                earmark.expires_at = Some(round.now());
            }
        }
        self.earmarked.clear();
        (self.declined, self.has_started_tasks, self.has_date) = (None, false, None);
        self.gathering.catch_up(round, changes);
        self.backlog.catch_up(round, changes, &self.guarantees, place);
    }

    /// Until this is so, every queue that has a [first](Backlog::first) request needs its turn. From then on only
    /// those do that the [`Backlog`] has hope for.
    pub fn has_promised(&self) -> bool {
        self.first.is_some()
    }

    /// Whether `agent` is promised, and so must not be offered to open demand, which has no estimate.
    #[inline]
    pub fn keeps(&self, agent: AgentId) -> bool {
        self.first.as_ref().is_some_and(|first| first.promise.spare.contains_key(&agent))
    }

    /// Places one task or gang of a queue, after seeing to the requests before it that have to wait.
    pub fn step(&mut self, round: &mut Round<'_>, queue: QueueId) -> Step {
        let mut next = self.backlog.next(round, queue, &self.guarantees, |_| true);
        loop {
            let counts = |want| match want {
                Want::Room => self.vain_steps.1 < MOST_VAIN_STEPS || round.now() >= self.vain_steps.0,
                Want::Limit(role) => self.earmarked.len() < MOST_EARMARKS && !self.earmarked.contains(&Some(role)),
                Want::Surplus => self.earmarked.len() < MOST_EARMARKS && !self.earmarked.contains(&None),
                Want::Consent => self.declined.is_none(),
            };
            let rank = |id| (self.backlog.key_of(id), id);
            let blocked = self.first.is_none().then(|| self.backlog.first_blocked(queue, counts)).flatten();
            match (blocked.filter(|&(id, _)| next.is_none_or(|next| rank(id) < rank(next))), next) {
                (Some((id, Want::Consent)), _) => {
                    self.declined = Some(id);
                    continue;
                }
                // Tasks that start in this round are not in the picture until the next, and their ends matter.
                (Some(_), _) if self.has_started_tasks => {
                    round.wake_at(round.now());
                    return Step::RoundOver;
                }
                (Some((id, want)), _) => self.provide_for(round, id, want),
                (None, Some(id)) => match self.serve(round, id) {
                    Ok(()) => return Step::Served(id),
                    Err(Refusal::RoundOver) => return Step::RoundOver,
                    Err(Refusal::NoRoom) => erase_reasons(round, id),
                    Err(_) => {}
                },
                (None, None) => {
                    self.backlog.put_to_sleep(round, queue, &self.guarantees);
                    return Step::Done;
                }
            }
            next = self.backlog.next(round, queue, &self.guarantees, |_| true);
        }
    }

    /// For an allocator that does not [`step`](Self::step), and so promises a start only to the request that
    /// [has the turn](Gathering::promised). It serves that request, or keeps from the rest of the round what it waits for.
    pub fn keep_promise(&mut self, round: &mut Round<'_>) -> Step {
        let Some(id) = self.gathering.promised().filter(|_| self.has_date.is_none()) else { return Step::Done };
        if self.has_started_tasks {
            round.wake_at(round.now());
            return Step::RoundOver;
        }
        let result = self.serve(round, id);
        // It was tried out of turn.
        self.backlog.rewind();
        match (result, self.backlog.want_of(id)) {
            (Ok(()), _) => return Step::Served(id),
            (Err(Refusal::RoundOver), _) => return Step::RoundOver,
            (_, None | Some(Want::Consent)) => {}
            (_, Some(want)) => self.provide_for(round, id, want),
        }
        let earmarks = self.guarantees.earmarks().iter().filter(|earmark| earmark.request == id);
        let dates =
            Vec::from_iter(self.first.iter().map(|first| first.promise.start).chain(earmarks.map(|it| it.date)));
        if !*self.has_date.insert(dates.iter().any(Option::is_some)) {
            // This round may be the last for long, and what is kept in it must not stay so.
            round.wake_at(round.now());
        }
        Step::Done
    }

    /// Places one task of a request, or its gang, where that cannot delay what has been promised.
    #[inline]
    pub fn serve(&mut self, round: &mut Round<'_>, id: RequestId) -> Result<(), Refusal> {
        let is_share = || round.gpus().is_some_and(|gpus| (1..UNIT).contains(&round[round[id].shape].size[gpus]));
        let avoid = if !self.closed.is_empty() && is_share() { self.closed.clone() } else { Vec::new() };
        let result = match self.first {
            None => self.backlog.try_request(round, id, &mut self.guarantees, &avoid),
            Some(_) => self.pass(round, id, avoid),
        };
        if result.is_ok() {
            self.has_started_tasks = true;
            self.gathering.note_served(round, id);
            self.note_passing(round);
        } else {
            self.former.iter_mut().filter(|former| former.id == id).for_each(|former| former.is_told = false);
        }
        self.backlog.note_try(round, self.first.as_ref().map(|first| &first.promise));
        result
    }

    fn pass(&mut self, round: &mut Round<'_>, id: RequestId, mut avoid: Vec<AgentId>) -> Result<(), Refusal> {
        let request = &round[id];
        let (size, count) = (&round[request.shape].size, i64::from(request.tasks_at_once()));
        let (each, measure) = (in_whole_devices(round, size), size.iter().next());
        let promise = self.first.as_mut().map(|first| &mut first.promise);
        let promise = promise.filter(|promise| request.estimate.is_none_or(|estimate| estimate > promise.window));

        let mut shared = Vec::new();
        for (&agent, spare) in promise.into_iter().flat_map(|promise| &mut promise.spare) {
            let free = round[agent].free();
            // The placer may put as much of a gang here as fits.
            let tasks = size.iter().map(|(resource, each)| free.amount_of(resource) / each).fold(count, i64::min);
            if !each.iter().all(|(resource, each)| each.saturating_mul(tasks) <= spare[resource]) {
                avoid.push(agent);
            } else if tasks > 0 {
                shared.push((agent, spare, free.amounts()));
            }
        }
        let result = self.backlog.try_request(round, id, &mut self.guarantees, &avoid);
        match (result, measure) {
            (Ok(()), Some((resource, amount))) => {
                for (agent, spare, was_free) in shared {
                    let tasks = (was_free[resource] - round[agent].free().amount_of(resource)) / amount;
                    spare.merge(&each, |spare, each| spare - each * tasks);
                }
            }
            (Err(Refusal::NoRoom), _) if self.first.as_ref().is_some_and(|first| first.id != id) => {
                erase_reasons(round, id)
            }
            _ => {}
        }
        result
    }

    /// Notes that something has been granted. An allocator calls it for offers.
    #[inline]
    pub fn note_passing(&mut self, round: &Round<'_>) {
        if let Some(id) = self.declined.filter(|&id| self.gathering.is_vacant(round.now()) && !round.is_too_slow(id)) {
            self.gathering.note_passed(round, id);
        }
    }

    /// Keeps what a request waits for from those after it, or has it rest if that would be of no use.
    fn provide_for(&mut self, round: &mut Round<'_>, id: RequestId, want: Want) {
        let prospect = Prospect::new(round, id, round.now(), PATIENCE_MS);
        let former = self.former.as_ref().filter(|former| (former.id, former.serial) == (id, round[id].serial));
        let renewed = former.filter(|_| want == Want::Room).and_then(|it| it.promise.renewed(&prospect, &self.freed));
        let is_known = renewed.is_some() || self.former_earmarks.iter().any(|earmark| earmark.request == id);
        if !is_known && !round.could_ever_start(id) {
            return self.rest(round, id, UNTIL_CHANGE);
        }
        let promise = renewed.or_else(|| (want == Want::Room).then(|| Promise::anywhere(&prospect))?);
        let earmarks = (want != Want::Room || promise.is_some()).then(|| self.plan_earmarks(&prospect)).flatten();
        let Some(earmarks) = earmarks else { return self.rest(round, id, prospect.rest_until()) };

        let start = promise.as_ref().map(|promise| promise.start);
        let is_told = former.is_some_and(|former| former.is_told && Some(former.promise.start) == start);
        earmarks.into_iter().for_each(|earmark| self.earmark(round, earmark, start.flatten()));
        // Its limit may have changed since it was refused, and it must not come up again in this round.
        self.earmarked.push(if let Want::Limit(role) = want { Some(role) } else { None });
        let Some(promise) = promise else { return };
        promise.expires_at.into_iter().for_each(|time| round.wake_at(time));
        if !is_told {
            round.explain(Waiter::Request(id), is_next(promise.start.map(|start| start - round[id].arrived_at)));
        }
        self.backlog.look(round, Some(&promise));
        self.freed.clear();
        self.first = Some(First { id, serial: round[id].serial, promise, is_told: true });
    }

    fn rest(&mut self, round: &Round<'_>, id: RequestId, until: i64) {
        if round.now() >= self.vain_steps.0 {
            self.vain_steps = (round.now() + VAIN_INTERVAL_MS, 0);
        }
        self.vain_steps.1 += round.size();
        self.backlog.rest(id, until);
    }

    /// One for each scope that an earlier request has none in. Gives nothing if no wait would get it its quota.
    fn plan_earmarks(&self, prospect: &Prospect<'_>) -> Option<Vec<Earmark>> {
        let Prospect { cluster, id, role, now, .. } = *prospect;
        if let Some(Obstacle::Lasting(_)) = self.guarantees.obstacle(cluster, role, &cluster.need_of(id)) {
            return None;
        }
        let plan = |scope| {
            let is_current =
                |it: &&Earmark| (it.request, it.scope) == (id, scope) && it.expires_at.is_none_or(|at| now < at);
            self.former_earmarks
                .iter()
                .find(is_current)
                .cloned()
                .or_else(|| self.guarantees.plan_earmark(prospect, scope))
        };
        self.guarantees
            .scopes(cluster, role)
            .into_iter()
            .filter(|scope| !self.earmarked.contains(scope))
            .map(plan)
            .collect()
    }

    /// `start` is when the request is promised room, if it is.
    fn earmark(&mut self, round: &mut Round<'_>, mut earmark: Earmark, start: Option<i64>) {
        earmark.date = earmark.date.max(start);
        earmark.window = earmark.date.map_or(0, |date| date - round.now());
        earmark.expires_at.into_iter().for_each(|time| round.wake_at(time));
        let formers = Vec::from_iter(self.former_earmarks.extract_if(.., |former| former.scope == earmark.scope));
        let is_no_looser = |former: &Earmark| {
            former.request == earmark.request && earmark.amounts.covers(&former.amounts) && earmark.date <= former.date
        };
        if !formers.iter().all(is_no_looser) {
            self.backlog.loosen(earmark.scope);
        }
        self.earmarked.push(earmark.scope);
        self.guarantees.earmarks().push(earmark);
    }

    /// Ends a round that was not cut short. If quota is no longer kept that was, it has all open demand tried again.
    pub fn finish(&mut self, round: &mut Round<'_>, changes: &Changes, agenda: &mut Agenda) {
        self.backlog.finish();
        self.freed.clear();
        let is_first = |former: &First| self.first.as_ref().is_some_and(|first| first.id == former.id);
        if let Some(First { id, serial, .. }) = self.former.take().filter(|former| !is_first(former))
            && round.requests().get(id).is_some_and(|request| request.serial == serial)
            && !round.notes.has(Waiter::Request(id))
        {
            round.notes.erase(Waiter::Request(id));
        }
        match &self.first {
            Some(first) => round.explain(Waiter::Everyone, Cause::Behind(first.id)),
            None if !self.backlog.is_empty() && !round.notes.has(Waiter::Everyone) => {
                round.explain(Waiter::Everyone, Cause::NoRoom)
            }
            None => {}
        }
        if !self.former_earmarks.is_empty() {
            self.former_earmarks.drain(..).for_each(|earmark| self.backlog.loosen(earmark.scope));
            agenda.reopen(round);
            round.wake_at(round.now());
        }
        self.gathering.run(round, (changes, self.has_date == Some(true)), &mut self.guarantees, &mut self.backlog);
    }
}

/// The agents that have a placeholder which still lacks GPUs, in order.
fn awaiting_gpus(cluster: &Cluster) -> Vec<AgentId> {
    let Some(gpus) = cluster.gpus() else { return Vec::new() };
    let placeholders = cluster.requests_with_placeholders().flat_map(|id| cluster.placeholders_of(id));
    let lacking =
        placeholders.filter(|(_, it)| it.lots.amount_of(gpus) < cluster[cluster[it.request].shape].size[gpus]);
    let mut agents = Vec::from_iter(lacking.map(|(_, it)| it.agent));
    agents.sort_unstable();
    agents.dedup();
    agents
}

/// Leaves a request that lacks room with the reason that everybody has, which follows whoever is first.
fn erase_reasons(round: &mut Round<'_>, id: RequestId) {
    let (account, shape) = (round[id].account, round[id].shape);
    round.notes.retract(Waiter::Shape(shape));
    [Waiter::Request(id), Waiter::Line(account, shape)].into_iter().for_each(|waiter| round.notes.erase(waiter));
}

fn is_next(wait: Option<i64>) -> Cause {
    Cause::Other(match wait.map(|wait| wait.unsigned_abs().div_ceil(1000)) {
        Some(seconds) => format!("it is next, and should start within {seconds} s of its arrival"),
        None => "it is next, and waits for work that has no estimate or has overrun it".to_owned(),
    })
}
