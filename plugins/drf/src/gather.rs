//! Gathering room for one gang at a time, so that no two can each hold a part of what the other needs.
//!
//! A placeholder takes whatever is free on its agent, headroom included. So where a guarantee is
//! unmet, a gang first *saves up*: the surplus is kept from others until it would pay for the whole gang.

use apportion_plugin::{AgentId, Amounts, Cause, Changes, Cluster, Refusal, RequestId, ResourceId, RoleId, Round};

use crate::gangs::Gang;
use crate::guarantees::{Guarantees, Obstacle};
use crate::{Drf, seating};

/// How long a gang may save up at first, and then stands back. It doubles each time.
const SAVING_MS: i64 = 300_000;
/// Each search looks at every agent. So a round makes only this many, and a gang one in each interval.
const MOST_SEARCHES: u32 = 4;
const SEARCH_INTERVAL_MS: i64 = 1000;

#[derive(Default)]
pub(crate) struct Gathering {
    turn: Option<Turn>,
    /// When the passing of time may let a gang gather.
    next_look: Option<i64>,
}

struct Turn {
    id: RequestId,
    serial: u64,
    phase: Phase,
}

enum Phase {
    Saving {
        until: i64,
    },
    /// With the agents of the placeholders that are not full.
    Holding {
        unfilled: Vec<AgentId>,
    },
}

impl Drf {
    /// Runs after a round's grants, which is also when the host fills placeholders.
    pub(crate) fn gather(&mut self, round: &mut Round<'_>, changes: &Changes) {
        if self.gangs.waiting.is_empty() && self.gathering.turn.is_none() {
            return;
        }
        let was_saving = self.guarantees.stop_saving();
        if let Some(turn) = self.gathering.turn.take().or_else(|| self.adopt_turn(round)) {
            self.gathering.turn = self.go_on(round, changes, turn);
            self.gangs.has_news |= self.gathering.turn.is_none();
        }
        let is_time = self.gathering.next_look.is_some_and(|time| time <= round.now());
        if std::mem::take(&mut self.gangs.has_news) || is_time {
            self.look_at_gangs(round);
        }

        let mut saving_until = None;
        if let Some(Turn { id, phase: Phase::Saving { until }, .. }) = self.gathering.turn {
            self.guarantees.save_for(role_of(round, id), &need(round, id));
            saving_until = Some(until);
        }
        // What was being saved is on offer to others only from the next round.
        let resume_at = (was_saving && saving_until.is_none()).then_some(round.now());
        [self.gathering.next_look, saving_until, resume_at].into_iter().flatten().for_each(|time| round.wake_at(time));
    }

    /// The gang that has placeholders from before a restart, or from the reclaimer.
    fn adopt_turn(&self, cluster: &Cluster) -> Option<Turn> {
        let holders = cluster.requests_with_placeholders().map(|id| (cluster[id].serial, id));
        let (serial, id) = holders.filter(|(serial, _)| self.gangs.waiting.contains_key(serial)).min()?;
        Some(Turn { id, serial, phase: Phase::Holding { unfilled: Vec::new() } })
    }

    /// Returns the turn unless it is over.
    fn go_on(&mut self, round: &mut Round<'_>, changes: &Changes, turn: Turn) -> Option<Turn> {
        let Turn { id, serial, phase } = turn;
        // A job that is changed keeps its serial, but may have a new request.
        let gang = self.gangs.waiting.get_mut(&serial).filter(|gang| gang.id == id)?;
        let has_placeholders = round.placeholders_of(id).next().is_some();
        let phase = match phase {
            Phase::Saving { until } if !has_placeholders => self.save_up(round, id, until)?,
            Phase::Holding { unfilled } if !has_placeholders => {
                if round[id].may_hold_from > round.now() {
                    unfilled.into_iter().for_each(|agent| *gang.stalls.entry(agent).or_default() += 1);
                }
                // Placeholders that the host has turned down must not be proposed in every round.
                gang.rests_until = round.now() + SEARCH_INTERVAL_MS;
                return None;
            }
            _ if !may_keep_holding(round, id, &self.guarantees) => {
                round.release(id);
                gang.rests_until = round.now() + SEARCH_INTERVAL_MS;
                return None;
            }
            Phase::Holding { unfilled } if !unfilled.is_empty() && !changes.requests.contains(id) => {
                gang.explain(round, progress(round, id));
                Phase::Holding { unfilled }
            }
            _ => hold(round, gang)?,
        };
        Some(Turn { id, serial, phase })
    }

    /// Saves up until the gang can be paid for, and then places it or has it hold.
    fn save_up(&mut self, round: &mut Round<'_>, id: RequestId, until: i64) -> Option<Phase> {
        let (role, serial) = (role_of(round, id), round[id].serial);
        let gang = self.gangs.waiting.get_mut(&serial)?;
        match self.guarantees.obstacle(round, role, &need(round, id)) {
            Some(Obstacle::Surplus(resource)) if round.now() < until => Some(save(round, gang, resource, until)),
            Some(Obstacle::Surplus(resource) | Obstacle::Lasting(resource)) => {
                gang.rests_until = round.now() + saving_time(gang);
                gang.failed_savings += 1;
                gang.explain(round, Cause::Headroom(resource));
                None
            }
            None => match round.serve(id, &self.guarantees.budget(round, role)) {
                Ok(()) => {
                    self.note_served(round, id);
                    None
                }
                Err(Refusal::RoundOver | Refusal::Declined) => None,
                Err(_) => hold(round, gang),
            },
        }
    }

    /// Gives the turn, if it is free, to the oldest gang that may gather, and gives the others their reasons.
    fn look_at_gangs(&mut self, round: &mut Round<'_>) {
        let Gathering { turn, next_look } = &mut self.gathering;
        let (now, mut searches) = (round.now(), 0);
        *next_look = None;
        let mut look_by = |time: i64| *next_look = Some(next_look.map_or(time, |other| other.min(time)));
        for (&serial, gang) in &mut self.gangs.waiting {
            let id = gang.id;
            if round.placeholders_of(id).next().is_some() || turn.as_ref().is_some_and(|turn| turn.id == id) {
                continue;
            }
            if let Some(seats) = gang.room_for_only {
                gang.explain(round, too_large(round, id, seats));
                continue;
            }
            if round[id].may_hold_from > now {
                gang.explain(round, Cause::Other("the gang did not gather in time, and will try again".to_owned()));
            }
            let may_start_at = gang.earned_at.max(gang.rests_until).max(round[id].may_hold_from);
            if may_start_at > now {
                look_by(may_start_at);
                continue;
            }
            let obstacle = self.guarantees.obstacle(round, role_of(round, id), &need(round, id));
            if !is_within_limits(round, id) || matches!(obstacle, Some(Obstacle::Lasting(_))) {
                continue;
            }
            if let Some(turn) = turn {
                gang.explain(round, Cause::Behind(turn.id));
                continue;
            }
            if searches == MOST_SEARCHES {
                look_by(now + SEARCH_INTERVAL_MS);
                continue;
            }
            searches += 1;
            let phase = match obstacle {
                None => hold(round, gang),
                Some(Obstacle::Surplus(resource) | Obstacle::Lasting(resource)) => {
                    let until = now + saving_time(gang);
                    search(round, gang, round[id].waiting).map(|_| save(round, gang, resource, until))
                }
            };
            *turn = phase.map(|phase| Turn { id, serial, phase });
        }
    }
}

fn save(round: &mut Round<'_>, gang: &mut Gang, resource: ResourceId, until: i64) -> Phase {
    let why = format!("the gang is saving up {}, beside what is kept for guarantees", round[resource].name);
    gang.explain(round, Cause::Other(why));
    Phase::Saving { until }
}

/// Gives each waiting task a placeholder, or else gives up those that the gang has.
fn hold(round: &mut Round<'_>, gang: &mut Gang) -> Option<Phase> {
    let id = gang.id;
    let mut unfilled: Vec<_> =
        round.placeholders_of(id).filter(|(_, it)| !it.is_full).map(|(_, it)| it.agent).collect();
    let missing = round[id].waiting.saturating_sub(unfilled.len() as u32);
    if missing > 0 {
        let Some(agents) = search(round, gang, missing) else {
            if round.placeholders_of(id).next().is_some() {
                round.release(id);
            }
            return None;
        };
        agents.iter().for_each(|&agent| round.hold(id, agent));
        unfilled.extend(agents);
    }
    gang.explain(round, progress(round, id));
    Some(Phase::Holding { unfilled })
}

/// Agents for `count` more placeholders. If there are too few, the gang is left alone until they grow.
fn search(round: &mut Round<'_>, gang: &mut Gang, count: u32) -> Option<Vec<AgentId>> {
    let agents = seating::choose(round, gang.id, count, &gang.stalls);
    if agents.len() == count as usize {
        return Some(agents);
    }
    let seats = (agents.len() + round.placeholders_of(gang.id).count()) as u32;
    (gang.room_for_only, gang.rests_until) = (Some(seats), round.now() + SEARCH_INTERVAL_MS);
    gang.explain(round, too_large(round, gang.id, seats));
    None
}

fn may_keep_holding(cluster: &Cluster, id: RequestId, guarantees: &Guarantees) -> bool {
    is_within_limits(cluster, id) && !guarantees.is_crowded_out_by(cluster, role_of(cluster, id), &need(cluster, id))
}

/// Whether limits would allow the whole gang if its roles consumed nothing else.
fn is_within_limits(cluster: &Cluster, id: RequestId) -> bool {
    let size = &cluster[cluster[id].shape].size;
    let mut limits = cluster.path(role_of(cluster, id)).flat_map(|(_, role)| &role.limit);
    limits.all(|&(resource, limit)| size[resource].saturating_mul(members(cluster, id)) <= limit)
}

fn members(cluster: &Cluster, id: RequestId) -> i64 {
    i64::from(cluster[id].waiting) + cluster.placeholders_of(id).filter(|(_, it)| it.is_full).count() as i64
}

fn role_of(cluster: &Cluster, id: RequestId) -> RoleId {
    cluster[cluster[id].account].role
}

/// What the waiting tasks need together.
fn need(cluster: &Cluster, id: RequestId) -> Amounts {
    let size = cluster[cluster[id].shape].size.iter();
    size.map(|(resource, each)| (resource, each.saturating_mul(cluster[id].waiting.into()))).collect()
}

fn saving_time(gang: &Gang) -> i64 {
    SAVING_MS << gang.failed_savings.min(10)
}

fn progress(cluster: &Cluster, id: RequestId) -> Cause {
    Cause::Other(format!("the gang is gathering room, and still lacks it for {} of its tasks", cluster[id].waiting))
}

fn too_large(cluster: &Cluster, id: RequestId, seats: u32) -> Cause {
    let tasks = members(cluster, id);
    Cause::Other(format!("the agents could hold only {seats} of the gang's {tasks} tasks, even if they were empty"))
}
