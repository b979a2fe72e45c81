//! Keeping a guarantee in a form that its role can use.
//!
//! Crumbs on many agents may add up to what a role is short of, and run none of its tasks. So that is kept in
//! *pieces*, each as large as one agent allows. Other roles' tasks must leave every piece whole, though it may move.

use apportion_abi::{AgentId, Amounts, IdSet, RequestId, ResourceId, RoleId, UNIT};

use super::Guarantees;
use crate::cluster::Room;
use crate::{Budget, Cause, Changes, Cluster, Refusal, Round, Waiter};

/// Each piece costs every round a little. Of the rest, only the amounts and whole GPUs are kept.
const MOST_PIECES: usize = 64;
const MOST_FOR_A_ROLE: usize = 8;

#[derive(Default)]
pub(super) struct Pieces {
    all: Vec<Piece>,
    /// The most of each resource that an agent has.
    largest: Amounts,
    /// The agents that have been freed since the pieces were last laid out.
    freed: IdSet<AgentId>,
    is_outdated: bool,
}

struct Piece {
    role: RoleId,
    /// Its number among the role's pieces.
    nth: usize,
    agent: AgentId,
    size: Amounts,
    /// The size that it would have, if an agent had that much free.
    wanted: Amounts,
}

impl Pieces {
    pub(super) fn note(&mut self, cluster: &Cluster, changes: &Changes) {
        if changes.fleet || changes.quota {
            self.largest = Amounts::default();
            cluster.agents().iter().for_each(|(_, agent)| self.largest.merge(&agent.total().plain, i64::max));
        }
        self.all.retain(|it| cluster.roles().get(it.role).is_some() && cluster.agents().get(it.agent).is_some());
        self.freed.extend(changes.freed.iter().copied());
        self.is_outdated = true;
    }

    /// `room` on an agent, less the pieces there that `counts`.
    fn beside(&self, cluster: &Cluster, agent: AgentId, mut room: Room, counts: impl Fn(&Piece) -> bool) -> Room {
        for piece in self.all.iter().filter(|piece| piece.agent == agent && counts(piece)) {
            let size = room.largest_part(cluster, piece.role, &piece.size);
            room.take(cluster, piece.role, &size, 1);
        }
        room
    }

    /// The first of `agents` that has the most of `wanted` free beside the pieces that are there.
    fn best(
        &self,
        cluster: &Cluster,
        (role, nth): (RoleId, usize),
        wanted: &Amounts,
        agents: impl Iterator<Item = AgentId>,
    ) -> Option<Piece> {
        let fullness = |size: &Amounts| {
            let parts = wanted.iter().map(|(resource, wanted)| size[resource].min(wanted) as f64 / wanted as f64);
            parts.fold((1.0, 0.0), |(least, sum): (f64, f64), part| (least.min(part), sum + part))
        };
        let (mut best, mut most) = (None, (0.0, 0.0));
        for agent in agents {
            if cluster.agents().get(agent).is_none_or(|agent| fullness(&agent.free().plain) <= most) {
                continue;
            }
            let room = self.beside(cluster, agent, Room::of(cluster, agent), |_| true);
            let size = room.largest_part(cluster, role, wanted);
            if fullness(&size) > most {
                (most, best) = (fullness(&size), Some(Piece { role, nth, agent, size, wanted: wanted.clone() }));
            }
            if most.0 >= 1.0 {
                break;
            }
        }
        best
    }

    /// Cuts what a role lacks into sizes that an agent could hold, each with the same mix of resources.
    fn cut(&self, cluster: &Cluster, mut left: Amounts) -> impl Iterator<Item = Amounts> {
        left.merge(&self.largest, |left, largest| if largest > 0 { left } else { 0 });
        std::iter::from_fn(move || {
            let parts = left.iter().map(|(resource, left)| left as f64 / self.largest[resource] as f64);
            let parts = parts.fold(1.0, f64::max);
            let mut size: Amounts = left.iter().map(|(id, left)| (id, (left as f64 / parts).round() as i64)).collect();
            if let Some(gpus) = cluster.gpus().filter(|&gpus| left[gpus] > UNIT) {
                size[gpus] = UNIT.max(size[gpus] - size[gpus] % UNIT);
            }
            left -= &size;
            (!size.is_zero()).then_some(size)
        })
    }

    /// Makes each piece as large as it can be. Only one that has shrunk or should grow looks at all agents.
    fn lay_out(&mut self, cluster: &Cluster, slacks: impl Iterator<Item = (RoleId, Amounts)>) {
        let mut plan = Vec::new();
        for (role, slack) in slacks.take(MOST_PIECES) {
            plan.extend(self.cut(cluster, slack).take(MOST_FOR_A_ROLE).enumerate().map(|(nth, it)| (role, nth, it)));
        }
        plan.sort_by_key(|&(_, nth, _)| nth);
        plan.truncate(MOST_PIECES);
        self.all.retain(|piece| plan.iter().any(|&(role, nth, _)| (role, nth) == (piece.role, piece.nth)));
        for (role, nth, wanted) in plan {
            let former = self.all.iter().position(|it| (it.role, it.nth) == (role, nth));
            let former = former.map(|index| self.all.remove(index));
            let nearby = former.iter().map(|piece| piece.agent).chain(self.freed.iter().copied());
            let is_settled = |piece: &Piece| {
                piece.size == wanted
                    || former.as_ref().is_some_and(|it| it.wanted.covers(&wanted) && piece.size.covers(&it.size))
            };
            let piece = self.best(cluster, (role, nth), &wanted, nearby).filter(is_settled);
            let everywhere = cluster.agents().iter().map(|(id, _)| id);
            let piece = piece.or_else(|| self.best(cluster, (role, nth), &wanted, everywhere));
            // An empty piece remembers that there was nothing to find.
            let nowhere = cluster.agents().iter().next();
            let nowhere = nowhere.map(|(agent, _)| Piece { role, nth, agent, size: Amounts::default(), wanted });
            self.all.extend(piece.or(nowhere));
        }
        self.freed.clear();
    }

    /// After a task of `taker` has gone on `agent`, moves the pieces that no longer fit there. If one has nowhere to
    /// go, returns a resource of it.
    fn make_way(&mut self, cluster: &Cluster, agent: AgentId, taker: RoleId) -> Option<ResourceId> {
        for index in 0..self.all.len() {
            let Piece { role, nth, agent: home, size, .. } = &self.all[index];
            if *home != agent || size.is_zero() || cluster.is_within(taker, *role) {
                continue;
            }
            let others =
                |piece: &Piece| (piece.role, piece.nth) != (*role, *nth) && !cluster.is_within(taker, piece.role);
            let room = self.beside(cluster, agent, Room::of(cluster, agent), others);
            let seats = room.seats(cluster, *role, size, &Budget::default());
            if seats.count == 0 {
                let elsewhere = cluster.agents().iter().map(|(id, _)| id).filter(|&id| id != agent);
                match self.best(cluster, (*role, *nth), size, elsewhere).filter(|moved| moved.size == *size) {
                    Some(moved) => self.all[index].agent = moved.agent,
                    None => return seats.scarcest,
                }
            }
        }
        None
    }
}

impl Guarantees {
    /// Whether a piece for another role than `role` is on `agent`.
    pub(in crate::allocator) fn has_piece_on(&self, cluster: &Cluster, agent: AgentId, role: RoleId) -> bool {
        let is_there =
            |piece: &Piece| piece.agent == agent && !piece.size.is_zero() && !cluster.is_within(role, piece.role);
        self.is_keeping_any() && self.pieces.all.iter().any(is_there)
    }

    /// After a grant to `taker`, cuts the pieces of its roles down to what those still lack. Laying them out again for
    /// each grant would cost too much.
    #[inline]
    pub(super) fn trim_pieces(&mut self, cluster: &Cluster, taker: RoleId) {
        if self.pieces.all.is_empty() {
            return;
        }
        for (role, _) in cluster.path(taker) {
            let mut left = self.needs[role].total.clone();
            left -= &self.needs[role].of_children;
            for piece in self.pieces.all.iter_mut().filter(|piece| piece.role == role) {
                piece.size.merge(&left, i64::min);
                left -= &piece.size;
            }
        }
    }

    pub(super) fn serve_beside_pieces(
        &mut self,
        round: &mut Round<'_>,
        id: RequestId,
        budget: &Budget,
        avoid: &[AgentId],
    ) -> Result<(), Refusal> {
        let role = round[round[id].account].role;
        if round.shortage(id, round[id].tasks_at_once(), budget).is_some() && !round.has_reservations(role) {
            return round.serve(id, budget);
        }
        if std::mem::take(&mut self.pieces.is_outdated) {
            let slacks = self.needs.iter().filter(|(_, need)| need.total != need.of_children).map(|(role, need)| {
                (role, need.total.iter().map(|(resource, _)| (resource, need.slack(resource))).collect())
            });
            self.pieces.lay_out(round, slacks);
        }
        let result = match self.serve_unless_kept(round, id, budget, avoid, true) {
            Err(Refusal::Kept(_)) if self.must_give_way(round, id) => {
                self.serve_unless_kept(round, id, budget, avoid, false)
            }
            result => result,
        };
        if let Err(Refusal::Kept(resource)) = result {
            round.explain(Waiter::Request(id), Cause::Headroom(resource));
        }
        result
    }

    /// The placer knows nothing of what is kept, so each place that breaks a rule is taken back and ruled out.
    fn serve_unless_kept(
        &mut self,
        round: &mut Round<'_>,
        id: RequestId,
        budget: &Budget,
        avoid: &[AgentId],
        minds_pieces: bool,
    ) -> Result<(), Refusal> {
        let (role, size) = (round[round[id].account].role, round[round[id].shape].size.clone());
        let gpus = round.gpus().filter(|&gpus| size[gpus] > 0 && size[gpus] > self.claims(role)[gpus]);
        let least_untouched = gpus.map_or(0, |_| self.devices_kept_from(round, role).min(round.untouched_gpus()));
        let (mut avoid, mut kept) = (avoid.to_vec(), None);
        loop {
            let mut offending = None;
            let result = round.serve_checked(id, budget, &avoid, &mut |cluster, agent| {
                let broken = match () {
                    () if cluster.untouched_gpus() < least_untouched => gpus,
                    () if minds_pieces => self.pieces.make_way(cluster, agent, role),
                    () => None,
                };
                offending = broken.map(|resource| (agent, resource));
                broken.is_none()
            });
            let Some((agent, resource)) = offending else {
                return result.map_err(|it| kept.filter(|_| it != Refusal::RoundOver).map_or(it, Refusal::Kept));
            };
            avoid.push(agent);
            if kept.replace(resource).is_none() && gpus == Some(resource) && round.untouched_gpus() == least_untouched {
                // No other untouched device will do either, and there may be many.
                let has_gap =
                    |agent: &crate::Agent| agent.devices().iter().any(|it| (size[resource]..UNIT).contains(&it.free));
                let others = round.agents().iter().filter(|(_, it)| it.largest_gpu_task() >= UNIT && !has_gap(it));
                avoid.extend(others.map(|(id, _)| id).filter(|_| !round.has_reservations(role)));
            }
        }
    }

    /// Pieces give way to work that a guarantee covers, and to work for which waiting would never help.
    fn must_give_way(&self, cluster: &Cluster, id: RequestId) -> bool {
        let (role, need) = (cluster[cluster[id].account].role, cluster.need_of(id));
        let claims = self.claims(role);
        let is_covered = claims.overlaps(&need) && claims.iter().all(|(resource, claim)| need[resource] <= claim);
        let is_others = |piece: &Piece| !cluster.is_within(role, piece.role);
        let room = |agent| self.pieces.beside(cluster, agent, Room::when_empty(cluster, agent), is_others);
        is_covered || cluster.is_idle() || cluster.seats_in(id, room) < cluster.members(id)
    }
}
