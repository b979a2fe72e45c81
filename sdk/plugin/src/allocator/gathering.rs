//! Gathering room in placeholders for one request at a time, so that no two can each hold a part of what the other needs.
//!
//! Others that are passed meanwhile can be [promised a start](crate::Backfilling::note_passed) on other agents.
//!
//! Placeholders stand idle. So a request whose start can be dated has its turn without them: it is promised that start.
//!
//! A placeholder takes whatever is free on its agent, headroom included. So where a guarantee is unmet, a request
//! first *saves up*: the surplus is kept from others until it would pay for the task, or for the whole gang.

use std::collections::BTreeSet;

use apportion_abi::{AgentId, RequestId, ResourceId, RoleId};

use super::backlog::UNTIL_CHANGE;
use super::guarantees::{Earmark, Obstacle};
use super::promise::in_whole_devices;
use super::prospect::{Prospect, Stalls};
use crate::cluster::Room;
use crate::{Backlog, Cause, Changes, Cluster, Guarantees, Round, Slots, Waiter, Want};

/// How long a request may save up at first, and then stands back. It doubles each time.
const SAVING_MS: i64 = 300_000;
/// How long any task is awaited. Placeholders time out several times within it, which lets others through.
const PATIENCE_MS: i64 = 600_000;
/// Each search looks at every agent. So a round makes only this many, and a request one in each interval.
const MOST_SEARCHES: u32 = 4;
const SEARCH_INTERVAL_MS: i64 = 1000;
/// How many of those next in line are told whom they wait for.
const MOST_TOLD: usize = 64;
/// The `earned_at` of a request that has been passed, and of one that has yet to be.
const PASSED: i64 = i64::MIN;
const NOT_YET: i64 = i64::MAX;

/// Makes and keeps the placeholders of requests that have earned them, oldest first. It takes
/// [`Topics::TASKS`](crate::Topics::TASKS).
#[derive(Default)]
pub struct Gathering {
    gatherers: Slots<RequestId, Gatherer>,
    /// Those that may have the next turn, by serial.
    ready: BTreeSet<(u64, RequestId)>,
    /// The others that will, by time. Only some of them are worth a round of their own.
    alarms: BTreeSet<(i64, RequestId)>,
    naps: BTreeSet<(i64, RequestId)>,
    /// Those that no wait will help.
    hopeless: BTreeSet<RequestId>,
    turn: Option<(RequestId, Phase)>,
    /// Whether some that are ready may not know who has the turn.
    has_news: bool,
    searched_at: Option<i64>,
}

struct Gatherer {
    serial: u64,
    /// When it may gather, as far as fairness goes.
    earned_at: i64,
    /// Whether it goes on trying once it has earned that. If not, it must be passed again after each try.
    persists: bool,
    rests_until: i64,
    /// Its entry in the alarms or the naps.
    due_at: i64,
    stalls: Stalls,
    /// How often it has saved up in vain.
    failed_savings: u32,
    /// The reason that it was last given here.
    told: Option<Cause>,
}

enum Phase {
    Promised,
    Saving {
        until: i64,
    },
    /// With the agents of the placeholders that are not full.
    Holding {
        unfilled: Vec<AgentId>,
    },
}

/// A try has ended, and the next may come at this time.
struct StandBack {
    until: i64,
    /// If not, the next try waits for a round that comes for another reason.
    is_worth_a_round: bool,
}

impl StandBack {
    fn briefly(now: i64) -> Self {
        Self { until: now + SEARCH_INTERVAL_MS, is_worth_a_round: true }
    }

    fn quietly(until: i64) -> Self {
        Self { until, is_worth_a_round: false }
    }
}

impl Gathering {
    /// Starts a round.
    pub(super) fn catch_up(&mut self, cluster: &Cluster, changes: &Changes) {
        for &id in changes.requests.iter() {
            let Some(serial) = self.gatherers.get(id).map(|it| it.serial) else { continue };
            if cluster.requests().get(id).is_none_or(|request| request.serial != serial || request.waiting == 0) {
                self.forget(id);
            } else if self.hopeless.contains(&id) {
                self.gatherers[id].rests_until = 0;
                self.schedule(cluster, id, true);
            }
        }
        if changes.quota || changes.fleet || !changes.grown.is_empty() {
            for id in std::mem::take(&mut self.hopeless) {
                self.gatherers[id].rests_until = 0;
                self.schedule(cluster, id, true);
            }
        }
    }

    /// Notes that a request was refused, which is to gather from `earned_at` on, or once it is passed, until it starts.
    /// Returns whether it has yet to be passed.
    pub fn note_refused(&mut self, round: &mut Round<'_>, id: RequestId, earned_at: i64) -> bool {
        let gatherer = self.entry(round, id);
        // The refusal has replaced its reason.
        gatherer.told.clone().into_iter().for_each(|cause| round.explain(Waiter::Request(id), cause));
        let is_unpassed = gatherer.earned_at != PASSED;
        if !std::mem::replace(&mut gatherer.persists, true) || is_unpassed && gatherer.earned_at != earned_at {
            gatherer.earned_at = if is_unpassed { earned_at } else { PASSED };
            self.schedule(round, id, true);
        }
        is_unpassed
    }

    /// Notes that a request has been passed, and so may gather.
    pub fn note_passed(&mut self, cluster: &Cluster, id: RequestId) {
        if std::mem::replace(&mut self.entry(cluster, id).earned_at, PASSED) != PASSED {
            self.schedule(cluster, id, true);
        }
    }

    /// Notes that one of a request's tasks, or its gang, has been placed.
    #[inline]
    pub(super) fn note_served(&mut self, round: &mut Round<'_>, id: RequestId) {
        if self.gatherers.get(id).is_some() {
            // Its next task has not been passed.
            if round[id].waiting > 0 && round.placeholders_of(id).any(|(_, it)| !it.preempts) {
                round.release(id);
            }
            self.forget(id);
        }
    }

    /// Whether a request that was passed now would be the next to gather. Searches are paced through this too.
    #[inline]
    pub fn is_vacant(&self, now: i64) -> bool {
        let has_paused = self.searched_at.is_none_or(|at| now >= at + SEARCH_INTERVAL_MS / i64::from(MOST_SEARCHES));
        self.turn.is_none() && self.ready.is_empty() && has_paused
    }

    /// The request that has the turn.
    #[inline]
    pub(super) fn holder(&self) -> Option<RequestId> {
        self.turn.as_ref().map(|turn| turn.0).filter(|&id| self.gatherers.get(id).is_some())
    }

    /// The request whose turn it is to be promised a start.
    pub(super) fn promised(&self) -> Option<RequestId> {
        self.holder().filter(|_| matches!(self.turn, Some((_, Phase::Promised))))
    }

    /// The request that is saving up, whose earmark stands from round to round.
    pub(super) fn saver(&self) -> Option<RequestId> {
        self.turn.as_ref().filter(|(_, phase)| matches!(phase, Phase::Saving { .. })).map(|turn| turn.0)
    }

    fn entry(&mut self, cluster: &Cluster, id: RequestId) -> &mut Gatherer {
        self.gatherers.slot(id).get_or_insert_with(|| Gatherer {
            serial: cluster[id].serial,
            earned_at: NOT_YET,
            persists: false,
            rests_until: 0,
            due_at: 0,
            stalls: Stalls::default(),
            failed_savings: 0,
            told: None,
        })
    }

    fn unschedule(&mut self, id: RequestId) {
        let Gatherer { serial, due_at, .. } = self.gatherers[id];
        self.ready.remove(&(serial, id));
        self.alarms.remove(&(due_at, id));
        self.naps.remove(&(due_at, id));
        self.hopeless.remove(&id);
    }

    fn forget(&mut self, id: RequestId) {
        self.unschedule(id);
        self.gatherers.remove(id);
    }

    fn schedule(&mut self, cluster: &Cluster, id: RequestId, is_worth_a_round: bool) {
        self.unschedule(id);
        let gatherer = &mut self.gatherers[id];
        gatherer.due_at = gatherer.earned_at.max(gatherer.rests_until).max(cluster[id].may_hold_from);
        match gatherer.due_at {
            _ if gatherer.rests_until == UNTIL_CHANGE => _ = self.hopeless.insert(id),
            NOT_YET => {}
            // One that must be passed for each try is ready when it is, and finds out at its turn whether it is early.
            _ if !gatherer.persists => _ = self.ready.insert((gatherer.serial, id)),
            due_at if is_worth_a_round => _ = self.alarms.insert((due_at, id)),
            due_at => _ = self.naps.insert((due_at, id)),
        }
    }

    /// Runs after a round's grants, which is also when the host fills placeholders.
    ///
    /// `has_date` says whether the request that [is promised](Self::promised) a start still has a date for it.
    pub(super) fn run<K: Copy + Ord>(
        &mut self,
        round: &mut Round<'_>,
        (changes, has_date): (&Changes, bool),
        guarantees: &mut Guarantees,
        backlog: &mut Backlog<K>,
    ) {
        let (now, mut searches) = (round.now(), 0);
        let saver = self.saver();
        guarantees.earmarks().retain(|earmark| Some(earmark.request) != saver || earmark.scope.is_some());
        if let Some((id, phase)) = self.turn.take().or_else(|| self.adopt_turn(round))
            && self.gatherers.get(id).is_some()
        {
            let outcome = match phase {
                Phase::Promised if has_date => Ok(phase),
                Phase::Promised => self.gatherers[id].begin(round, id, guarantees, false),
                _ => self.gatherers[id].go_on(round, id, phase, changes, guarantees),
            };
            self.settle(round, id, outcome, backlog);
        }
        for timers in [&mut self.alarms, &mut self.naps] {
            while let Some(&(_, id)) = timers.first().filter(|timer| timer.0 <= now) {
                timers.pop_first();
                self.has_news |= self.ready.insert((self.gatherers[id].serial, id));
            }
        }
        while let Some(&(_, id)) = self.ready.first().filter(|_| self.turn.is_none()) {
            if searches == MOST_SEARCHES {
                round.wake_at(now + SEARCH_INTERVAL_MS);
                break;
            }
            (searches, self.searched_at, self.has_news) = (searches + 1, Some(now), true);
            let outcome = self.gatherers[id].begin(round, id, guarantees, backlog.want_of(id) != Some(Want::Consent));
            self.settle(round, id, outcome, backlog);
        }
        self.alarms.first().into_iter().for_each(|&(time, _)| round.wake_at(time));
        self.follow_turn(round, saver, guarantees, backlog);
    }

    /// Does what follows from who has the turn. `saver` was saving up until this round.
    fn follow_turn<K: Copy + Ord>(
        &mut self,
        round: &mut Round<'_>,
        saver: Option<RequestId>,
        guarantees: &mut Guarantees,
        backlog: &mut Backlog<K>,
    ) {
        if let Some((id, _)) = self.turn.as_ref().filter(|_| std::mem::take(&mut self.has_news)) {
            let next = self.ready.iter().take(MOST_TOLD).map(|&(_, other)| other);
            next.for_each(|other| self.gatherers[other].explain(round, other, Cause::Behind(*id)));
        }
        let saving = self.turn.as_ref().and_then(|(id, phase)| match *phase {
            Phase::Saving { until } => Some((*id, until)),
            Phase::Promised | Phase::Holding { .. } => None,
        });
        if let Some((request, until)) = saving {
            let mut amounts = in_whole_devices(round, &round.need_of(request));
            amounts.merge(&guarantees.claims(role_of(round, request)), |need, claim| (need - claim).max(0));
            guarantees.earmarks().push(Earmark {
                request,
                scope: None,
                amounts,
                date: None,
                window: 0,
                expires_at: None,
            });
            round.wake_at(until);
        }
        if saver.is_some() && saver != saving.map(|(request, _)| request) {
            // What was being saved is on offer to others only from the next round.
            backlog.loosen(None);
            round.wake_at(round.now());
        }
    }

    fn settle<K: Copy + Ord>(
        &mut self,
        round: &mut Round<'_>,
        id: RequestId,
        outcome: Result<Phase, StandBack>,
        backlog: &mut Backlog<K>,
    ) {
        match outcome {
            Ok(phase) => {
                self.unschedule(id);
                self.turn = Some((id, phase));
            }
            Err(StandBack { until, is_worth_a_round }) => {
                let gatherer = &mut self.gatherers[id];
                gatherer.rests_until = until;
                gatherer.earned_at = if gatherer.persists { gatherer.earned_at } else { NOT_YET };
                backlog.rest(id, until.max(round[id].may_hold_from));
                self.schedule(round, id, is_worth_a_round);
            }
        }
    }

    /// The request that has placeholders from before a restart, or the gang that has some from the reclaimer.
    fn adopt_turn(&self, cluster: &Cluster) -> Option<(RequestId, Phase)> {
        let holders =
            cluster.requests_with_placeholders().filter(|&id| self.gatherers.get(id).is_some_and(|it| it.persists));
        holders.min_by_key(|&id| cluster[id].serial).map(|id| (id, Phase::Holding { unfilled: Vec::new() }))
    }
}

impl Gatherer {
    fn explain(&mut self, round: &mut Round<'_>, id: RequestId, cause: Cause) {
        if self.told.as_ref() != Some(&cause) {
            round.explain(Waiter::Request(id), cause.clone());
            self.told = Some(cause);
        }
    }

    /// Gives a reason that stands only until the request is next refused.
    fn explain_once(&mut self, round: &mut Round<'_>, id: RequestId, cause: Cause) {
        if self.told.take().is_some() {
            round.explain(Waiter::Request(id), cause);
        }
    }

    fn begin(
        &mut self,
        round: &mut Round<'_>,
        id: RequestId,
        guarantees: &Guarantees,
        may_be_promised: bool,
    ) -> Result<Phase, StandBack> {
        let now = round.now();
        let not_before = self.rests_until.max(round[id].may_hold_from);
        if not_before > now {
            return Err(StandBack { until: not_before, is_worth_a_round: true });
        } else if !round.is_within_limits(id) {
            return Err(StandBack::quietly(UNTIL_CHANGE));
        }
        self.check_size(round, id)?;
        let prospect = Prospect::new(round, id, now, PATIENCE_MS);
        let later = StandBack::quietly(prospect.rest_until());
        let obstacle = guarantees.obstacle(round, prospect.role, &round.need_of(id));
        if may_be_promised && !matches!(obstacle, Some(Obstacle::Lasting(_))) && may_have_date(round, id) {
            self.told = None;
            round.wake_at(now);
            return Ok(Phase::Promised);
        }
        let may_have_quota = |&scope: &Option<RoleId>| guarantees.plan_earmark(&prospect, scope).is_some();
        if let Some(Obstacle::Lasting(resource)) = obstacle {
            self.explain_once(round, id, Cause::Headroom(resource));
            return Err(later);
        } else if round.placeholders_of(id).next().is_some()
            || !guarantees.scopes(round, prospect.role).iter().all(may_have_quota)
        {
            self.explain_once(
                round,
                id,
                Cause::Other("the quota that it needs is used by tasks with no end in sight".into()),
            );
            return Err(later);
        }
        match obstacle {
            Some(Obstacle::Surplus(resource) | Obstacle::Lasting(resource)) => {
                self.search(round, id, round[id].tasks_at_once(), guarantees)?;
                Ok(self.save(round, id, resource, now + self.saving_time()))
            }
            None => self.hold(round, id, guarantees),
        }
    }

    fn go_on(
        &mut self,
        round: &mut Round<'_>,
        id: RequestId,
        phase: Phase,
        changes: &Changes,
        guarantees: &Guarantees,
    ) -> Result<Phase, StandBack> {
        let (now, role, has_placeholders) =
            (round.now(), role_of(round, id), round.placeholders_of(id).next().is_some());
        match phase {
            Phase::Saving { until } if !has_placeholders => {
                match guarantees.obstacle(round, role, &round.need_of(id)) {
                    Some(Obstacle::Surplus(resource)) if now < until => Ok(self.save(round, id, resource, until)),
                    Some(Obstacle::Surplus(resource) | Obstacle::Lasting(resource)) => {
                        let until = now + self.saving_time();
                        self.failed_savings += 1;
                        self.explain_once(round, id, Cause::Headroom(resource));
                        Err(StandBack { until, is_worth_a_round: true })
                    }
                    None => self.hold(round, id, guarantees),
                }
            }
            Phase::Holding { unfilled } if !has_placeholders => {
                if round[id].may_hold_from > now && round[id].gang {
                    self.explain(
                        round,
                        id,
                        Cause::Other("the gang did not gather in time, and will try again".to_owned()),
                    );
                }
                let stalled = unfilled.into_iter().filter(|_| round[id].may_hold_from > now);
                stalled.for_each(|agent| *self.stalls.entry(agent).or_default() += 1);
                // Placeholders that the host has turned down must not be proposed in every round.
                Err(StandBack::briefly(now))
            }
            _ if !round.is_within_limits(id)
                || guarantees.is_crowded_out_by(round, role, &round.need_of(id))
                || is_in_its_own_way(round, id, changes) =>
            {
                round.release(id);
                self.told = None;
                Err(StandBack::briefly(now))
            }
            Phase::Holding { unfilled } if !unfilled.is_empty() && !changes.requests.contains(id) => {
                round.explain(Waiter::Request(id), progress(round, id));
                Ok(Phase::Holding { unfilled })
            }
            _ => self.hold(round, id, guarantees),
        }
    }

    fn save(&mut self, round: &mut Round<'_>, id: RequestId, resource: ResourceId, until: i64) -> Phase {
        let (who, what) = (if round[id].gang { "the gang" } else { "it" }, &round[resource].name);
        let why = format!("{who} is saving up {what}, beside what is kept for guarantees");
        self.explain(round, id, Cause::Other(why));
        Phase::Saving { until }
    }

    fn saving_time(&self) -> i64 {
        SAVING_MS << self.failed_savings.min(10)
    }

    /// Gives each of the tasks that start together a placeholder, or else gives up those that they have.
    fn hold(&mut self, round: &mut Round<'_>, id: RequestId, guarantees: &Guarantees) -> Result<Phase, StandBack> {
        let mut unfilled =
            Vec::from_iter(round.placeholders_of(id).filter(|(_, it)| !it.is_full).map(|(_, it)| it.agent));
        let missing = round.members(id).saturating_sub(round.placeholders_of(id).count() as u32);
        if missing > 0 {
            let agents = self.search(round, id, missing, guarantees);
            if agents.is_err() && round.placeholders_of(id).next().is_some() {
                round.release(id);
            }
            for agent in agents? {
                round.hold(id, agent);
                unfilled.push(agent);
            }
        }
        self.told = Some(progress(round, id));
        round.explain(Waiter::Request(id), progress(round, id));
        Ok(Phase::Holding { unfilled })
    }

    /// Rules out a request that the agents could never hold.
    fn check_size(&mut self, round: &mut Round<'_>, id: RequestId) -> Result<(), StandBack> {
        let (seats, members) = (round.seats_in(id, |agent| Room::when_empty(round, agent)), round.members(id));
        if seats < members {
            let why =
                format!("the agents could hold only {seats} of the gang's {members} tasks, even if they were empty");
            round[id].gang.then(|| self.explain(round, id, Cause::Other(why)));
            return Err(StandBack::quietly(UNTIL_CHANGE));
        }
        Ok(())
    }

    /// Agents for `count` more placeholders.
    fn search(
        &mut self,
        round: &mut Round<'_>,
        id: RequestId,
        count: u32,
        guarantees: &Guarantees,
    ) -> Result<Vec<AgentId>, StandBack> {
        let prospect = Prospect::new(round, id, round.now(), PATIENCE_MS);
        let agents = prospect.choose(count, &self.stalls, |agent| guarantees.has_piece_on(round, agent, prospect.role));
        if agents.len() < count as usize {
            let later = StandBack::quietly(prospect.rest_until());
            self.explain_once(round, id, Cause::NoRoom);
            return Err(later);
        }
        Ok(agents)
    }
}

/// Whether a promise is worth trying. Only the next round can tell, since tasks that start in this one are not in the
/// picture yet.
fn may_have_date(cluster: &Cluster, id: RequestId) -> bool {
    cluster.placeholders_of(id).next().is_none()
        && cluster.tasks_by_end().next().is_none_or(|soonest| soonest.estimate.is_some())
}

/// Whether a request could start at once in room that has come free, if its placeholders did not use up its quota.
fn is_in_its_own_way(cluster: &Cluster, id: RequestId, changes: &Changes) -> bool {
    let (role, room) = (role_of(cluster, id), |agent| Room::of(cluster, agent));
    let is_short = |(resource, need)| cluster.limit_short_of(role, resource, need).is_some();
    !changes.freed.is_empty()
        && cluster.need_of(id).iter().any(is_short)
        && cluster.seats_in(id, room) >= cluster[id].tasks_at_once()
}

fn role_of(cluster: &Cluster, id: RequestId) -> RoleId {
    cluster[cluster[id].account].role
}

fn progress(cluster: &Cluster, id: RequestId) -> Cause {
    Cause::Other(match cluster[id].gang {
        true => format!("the gang is gathering room, and still lacks it for {} of its tasks", cluster[id].waiting),
        false => "it has been passed, and is gathering room for its next task".to_owned(),
    })
}
