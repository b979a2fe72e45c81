//! EASY backfilling, for an allocator that brings its own order.

mod further;
mod promises;

use apportion_abi::{AgentId, IdSet, RequestId, RoleId, UNIT};

use self::further::Further;
use self::promises::Promises;
use super::backlog::UNTIL_CHANGE;
use super::guarantees::{Earmark, Obstacle};
use super::promise::{Promise, in_whole_devices};
use super::prospect::Prospect;
use crate::{
    Agenda, Backlog, Cause, Changes, Cluster, Gathering, Guarantees, Placeholder, QueueId, Refusal, Request, Round,
    Topics, Turn, Waiter, Want,
};

/// How long a task with no date is awaited at least, and how long a request waits before it gets a further turn.
const PATIENCE_MS: i64 = 120_000;
/// How often a promise may be broken by work that it had held back, before it is kept whatever the order.
const MOST_OVERTAKINGS: u32 = 3;
/// Quota is kept for no more requests than this at a time.
const MOST_EARMARKS: usize = 32;
/// Searches that find nothing may look at about this many agents and tasks in each interval.
const MOST_VAIN_STEPS: usize = 50_000;
const VAIN_INTERVAL_MS: i64 = 250;

/// Serves queues in the order that they are given. The first request that finds no room is promised the earliest
/// start that run-time estimates allow, and the rest are served only where they cannot delay it. Quota is kept in the
/// same way for that request, and for any before it that lack quota. Later requests that
/// [have been passed](Self::note_passed) are promised a start too, on other agents.
///
/// The first promise never moves later unless a task overruns, an agent goes, or another request comes first.
pub struct Backfilling<K> {
    /// What waits.
    pub backlog: Backlog<K>,
    /// An allocator that honours guarantees has this catch up.
    pub guarantees: Guarantees,
    /// For requests that have been passed. A promise cannot foresee the placer or a gang's rule, so in
    /// [`step`](Self::step) it is for those that these hold back.
    pub gathering: Gathering,
    promises: Promises,
    /// In the order in which they got their turns.
    further: Vec<Further>,
    /// The agents that have placeholders.
    held: IdSet<AgentId>,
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
    /// No request is considered for a further turn before this time.
    considered_until: i64,
}

/// Keeping anything for a request would be of no use before this time.
struct Vain {
    until: i64,
}

/// What came of a queue's turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// A task of this request, or its gang, has been placed.
    Served(RequestId),
    /// A request has been promised a start. Those with [further turns](Backfilling::keep_promises) come next.
    Promised,
    /// The queue has nothing more for this round.
    Done,
    /// The allocator must return. Another round follows at once.
    RoundOver,
}

impl<K> Default for Backfilling<K> {
    fn default() -> Self {
        let (backlog, guarantees, gathering, promises, further, held, closed) = Default::default();
        let (former_earmarks, earmarked, declined, has_started_tasks, has_date, vain_steps) = Default::default();
        Self {
            backlog,
            guarantees,
            gathering,
            promises,
            further,
            held,
            closed,
            former_earmarks,
            earmarked,
            declined,
            has_started_tasks,
            has_date,
            vain_steps,
            considered_until: i64::MIN,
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
        let were_promised = self.promises.begin(round, changes);
        were_promised.iter().for_each(|&agent| agenda.add(agent));
        self.backlog.reopen(were_promised);
        self.held.clear();
        self.held.extend(placeholders(round).map(|placeholder| placeholder.agent));
        let was_closed = std::mem::replace(&mut self.closed, awaiting_gpus(round));
        self.backlog.reopen(was_closed.into_iter().filter(|agent| self.closed.binary_search(agent).is_err()));
        let saver = self.gathering.saver();
        let is_saved = |earmark: &Earmark| Some(earmark.request) == saver && earmark.scope.is_none();
        self.former_earmarks.extend(self.guarantees.earmarks().extract_if(.., |earmark| !is_saved(earmark)));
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
        self.review_further(round);
        self.backlog.catch_up(round, changes, &self.guarantees, place);
    }

    /// Until this is so, every queue that has a [first](Backlog::first) request needs its turn. From then on only
    /// those do that the [`Backlog`] has hope for.
    pub fn has_promised(&self) -> bool {
        self.promises.first().is_some()
    }

    /// Whether `agent` is promised, and so must not be offered to open demand, which has no estimate.
    #[inline]
    pub fn keeps(&self, agent: AgentId) -> bool {
        self.promises.keeps(agent)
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
            let blocked =
                (!self.has_promised()).then(|| self.backlog.first_blocked(queue, Turn::First, counts)).flatten();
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
                (Some((id, want)), _) => {
                    self.put_first(round, id, want);
                    if self.has_promised() && !self.further.is_empty() {
                        return Step::Promised;
                    }
                }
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

    /// Sees to the request that has the turn to gather and is promised a start instead, and then to those with further
    /// turns. It serves one of them, or keeps from the rest of the round what each waits for. Call it until it is
    /// [done](Step::Done). While work that a guarantee covers `is_owed` a turn, it sees only to requests of that kind.
    #[inline]
    pub fn keep_promises(&mut self, round: &mut Round<'_>, is_owed: bool) -> Step {
        match self.keep_gatherers_promise(round, is_owed) {
            Step::Done => self.keep_further(round, is_owed),
            step => step,
        }
    }

    /// The first half of [`keep_promises`](Self::keep_promises). An allocator that [steps](Self::step) calls only this
    /// until it [has promised](Self::has_promised) a start, since further promises give way to that one.
    #[inline]
    pub fn keep_gatherers_promise(&mut self, round: &mut Round<'_>, is_owed: bool) -> Step {
        let is_due = |&id: &RequestId| self.has_date.is_none() && self.is_due(round, id, is_owed);
        let Some(id) = self.gathering.promised().filter(is_due) else { return Step::Done };
        match self.serve_out_of_turn(round, id) {
            Step::Done => {}
            step => return step,
        }
        if let Some(want) = self.backlog.want_of(id).filter(|&want| want != Want::Consent) {
            self.put_first(round, id, want);
        }
        let earmarks = self.guarantees.earmarks().iter().filter(|earmark| earmark.request == id);
        let start = self.promises.of(id).map(|promise| promise.start);
        let dates = Vec::from_iter(start.into_iter().chain(earmarks.map(|it| it.date)));
        if !*self.has_date.insert(dates.iter().any(Option::is_some)) {
            // This round may be the last for long, and what is kept in it must not stay so.
            round.wake_at(round.now());
        }
        Step::Done
    }

    /// A promise keeps nothing from a guarantee, unless it is for one.
    fn is_due(&self, cluster: &Cluster, id: RequestId, is_owed: bool) -> bool {
        !is_owed || self.guarantees.is_claimed_by(cluster, id)
    }

    /// Gives the turn to gather to the first request, if the work that it has held back has overtaken it time and again.
    /// That happens where the order goes by usage: those who wait for the room to come free soon have the lower share.
    /// The room would then stand idle, and yet never be enough.
    pub fn insist_if_overtaken(&mut self, cluster: &Cluster) {
        if let Some(id) = self.promises.first_if_overtaken(MOST_OVERTAKINGS) {
            self.gathering.note_passed(cluster, id);
        }
    }

    /// Serves a request that room is kept for, ahead of its queue. If this is [done](Step::Done), the request still waits.
    fn serve_out_of_turn(&mut self, round: &mut Round<'_>, id: RequestId) -> Step {
        if self.has_started_tasks {
            round.wake_at(round.now());
            return Step::RoundOver;
        } else if !self.backlog.is_worth_trying(round, id) {
            return Step::Done;
        }
        let bookmark = self.backlog.bookmark(id);
        let result = self.serve(round, id);
        self.backlog.go_back_to(bookmark);
        match result {
            Ok(()) => Step::Served(id),
            Err(Refusal::RoundOver) => Step::RoundOver,
            Err(_) => Step::Done,
        }
    }

    /// Places one task of a request, or its gang, where that cannot delay what has been promised.
    #[inline]
    pub fn serve(&mut self, round: &mut Round<'_>, id: RequestId) -> Result<(), Refusal> {
        let is_share = || round.gpus().is_some_and(|gpus| (1..UNIT).contains(&round[round[id].shape].size[gpus]));
        let avoid = if !self.closed.is_empty() && is_share() { self.closed.clone() } else { Vec::new() };
        let result = match self.promises.is_empty() {
            true => self.backlog.try_request(round, id, &mut self.guarantees, &avoid),
            false => self.pass(round, id, avoid),
        };
        if result.is_ok() {
            self.has_started_tasks = true;
            self.promises.note_served(round, id);
            self.further.retain(|further| further.id != id);
            self.gathering.note_served(round, id);
            self.note_passing(round);
        } else {
            self.promises.note_refused(id);
        }
        self.backlog.note_try(round, self.promises.all());
        result
    }

    fn pass(&mut self, round: &mut Round<'_>, id: RequestId, mut avoid: Vec<AgentId>) -> Result<(), Refusal> {
        let request = &round[id];
        let (size, count) = (&round[request.shape].size, i64::from(request.tasks_at_once()));
        let (each, measure) = (in_whole_devices(round, size), size.iter().next());
        let mut shared = Vec::new();
        for (agent, spare) in self.promises.at_risk_from(id, request.estimate) {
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
            (Err(Refusal::NoRoom), _) if self.promises.first().is_some_and(|first| first != id) => {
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

    /// Gives a request the first turn, or has it rest if that would be of no use.
    fn put_first(&mut self, round: &mut Round<'_>, id: RequestId, want: Want) {
        match self.provide_for(round, id, want, Turn::First) {
            Ok(()) => {
                self.further.retain(|further| further.id != id);
                // Its limit may have changed since it was refused, and it must not come up again in this round.
                self.earmarked.push(if let Want::Limit(role) = want { Some(role) } else { None });
            }
            Err(Vain { until }) => {
                if round.now() >= self.vain_steps.0 {
                    self.vain_steps = (round.now() + VAIN_INTERVAL_MS, 0);
                }
                self.vain_steps.1 += round.size();
                self.backlog.rest(id, until);
            }
        }
    }

    /// Keeps what a request waits for from the rest of the round.
    fn provide_for(&mut self, round: &mut Round<'_>, id: RequestId, want: Want, turn: Turn) -> Result<(), Vain> {
        let is_kept = |agent| self.promises.keeps(agent) || self.held.contains(agent);
        let mut prospect = Prospect::new(round, id, round.now(), PATIENCE_MS);
        prospect.kept_for_others = (turn == Turn::Further).then_some(&is_kept);
        let renewed = (want == Want::Room).then(|| self.promises.renewed(&prospect)).flatten();
        let is_known = renewed.is_some() || self.former_earmarks.iter().any(|earmark| earmark.request == id);
        if !is_known && !round.could_ever_start(id) {
            return Err(Vain { until: UNTIL_CHANGE });
        }
        let promise = renewed.or_else(|| (want == Want::Room).then(|| Promise::anywhere(&prospect))?);
        let promise = promise.filter(|promise| turn == Turn::First || !self.is_behind_a_rival(round, id, promise));
        let earmarks = (want != Want::Room || promise.is_some()).then(|| self.plan_earmarks(&prospect, turn)).flatten();

        for earmark in earmarks.ok_or(Vain { until: prospect.rest_until() })? {
            self.earmarked.extend((turn == Turn::First).then_some(earmark.scope));
            self.earmark(round, earmark, promise.as_ref().and_then(|promise| promise.start));
        }
        if let Some(promise) = promise {
            promise.expires_at.into_iter().for_each(|time| round.wake_at(time));
            self.promises.add(round, id, turn, promise);
            self.backlog.look(round, self.promises.all());
        }
        Ok(())
    }

    /// One for each scope that binds the request, though only one request in each has the first turn. Gives nothing if no
    /// wait would get it its quota.
    fn plan_earmarks(&self, prospect: &Prospect<'_>, turn: Turn) -> Option<Vec<Earmark>> {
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
            .filter(|scope| turn == Turn::Further || !self.earmarked.contains(scope))
            .map(plan)
            .collect()
    }

    /// `start` is when the request is promised room, if it is.
    fn earmark(&mut self, round: &mut Round<'_>, mut earmark: Earmark, start: Option<i64>) {
        earmark.date = earmark.date.max(start);
        earmark.window = earmark.date.map_or(0, |date| date - round.now());
        earmark.expires_at.into_iter().for_each(|time| round.wake_at(time));
        let is_yet_to_come = |id| id != earmark.request && self.further.iter().any(|further| further.id == id);
        let is_replaced = |former: &mut Earmark| former.scope == earmark.scope && !is_yet_to_come(former.request);
        let formers = Vec::from_iter(self.former_earmarks.extract_if(.., is_replaced));
        let is_no_looser = |former: &Earmark| {
            former.request == earmark.request && earmark.amounts.covers(&former.amounts) && earmark.date <= former.date
        };
        if !formers.iter().all(is_no_looser) {
            self.backlog.loosen(earmark.scope);
        }
        self.guarantees.earmarks().push(earmark);
    }

    /// Ends a round that was not cut short. If quota is no longer kept that was, it has all open demand tried again.
    pub fn finish(&mut self, round: &mut Round<'_>, changes: &Changes, agenda: &mut Agenda) {
        self.backlog.finish();
        if self.promises.finish(round) {
            round.wake_at(round.now());
        }
        match self.promises.first() {
            Some(first) => round.explain(Waiter::Everyone, Cause::Behind(first)),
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

fn placeholders(cluster: &Cluster) -> impl Iterator<Item = &Placeholder> {
    cluster.requests_with_placeholders().flat_map(|id| cluster.placeholders_of(id)).map(|(_, placeholder)| placeholder)
}

/// The agents that have a placeholder which still lacks GPUs, in order.
fn awaiting_gpus(cluster: &Cluster) -> Vec<AgentId> {
    let Some(gpus) = cluster.gpus() else { return Vec::new() };
    let lacking =
        placeholders(cluster).filter(|it| it.lots.amount_of(gpus) < cluster[cluster[it.request].shape].size[gpus]);
    let mut agents = Vec::from_iter(lacking.map(|it| it.agent));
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
