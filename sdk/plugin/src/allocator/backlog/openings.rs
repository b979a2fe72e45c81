//! The agents on which work that had no room may have some now.

use apportion_abi::{AgentId, Amounts, IdSet, RequestId};

use super::shelf::Need;
use crate::Cluster;
use crate::allocator::promise::Promise;

/// With more agents than this, a group of lines is tested once against the best of them all.
const FEW: usize = 16;
/// With more agents than this, asking the placer is quicker than trying a request on each.
const MANY: usize = 256;

#[derive(Default)]
pub(super) struct Openings {
    agents: IdSet<AgentId>,
    /// The rest is as of the last look, so it may be too much and is never too little.
    rooms: Vec<(AgentId, Room)>,
    most: Room,
    /// All that is free, unless reservations add to it.
    in_all: Option<Room>,
    /// How many requests have been tried since the last look.
    tries: usize,
}

#[derive(Default)]
struct Room {
    for_short: Amounts,
    for_long: Amounts,
    /// What runs no longer than this is short, and may use promised room.
    window: i64,
}

impl Room {
    #[inline]
    fn part_for(&self, need: &Need) -> &Amounts {
        if need.estimate <= self.window { &self.for_short } else { &self.for_long }
    }
}

impl Openings {
    pub(super) fn add(&mut self, agents: impl IntoIterator<Item = AgentId>) {
        self.agents.extend(agents);
    }

    pub(super) fn clear(&mut self) {
        self.agents.clear();
        self.rooms.clear();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.agents.is_empty()
    }

    /// Counts a try, and says whether there have been enough to pay for another look.
    pub(super) fn is_outdated_by_try(&mut self) -> bool {
        self.tries += 1;
        !self.rooms.is_empty() && self.tries * FEW >= self.rooms.len()
    }

    pub(super) fn look<'a>(&mut self, cluster: &Cluster, promises: impl Iterator<Item = &'a Promise> + Clone) {
        self.agents.retain(|id| cluster.agents().get(id).is_some_and(|agent| !agent.free().is_empty()));
        (self.most, self.tries) = (Room::default(), 0);
        let mut unpromised = cluster.unreserved_free().clone();
        self.rooms.clear();
        for &id in self.agents.iter() {
            let mut for_short = cluster[id].free().amounts();
            let mut for_long = for_short.clone();
            let promised = promises.clone().find_map(|promise| Some((promise.spare.get(&id)?, promise.window)));
            let window = promised.map_or(0, |(_, window)| window);
            if let Some((spare, _)) = promised {
                for_long.merge(spare, i64::min);
                unpromised -= &for_short;
                unpromised += &for_long;
            }
            if let Some(gpus) = cluster.gpus() {
                for_short[gpus] = cluster[id].largest_gpu_task();
                for_long.merge(&for_short, i64::min);
            }
            self.most.for_short.merge(&for_short, i64::max);
            self.most.for_long.merge(&for_long, i64::max);
            self.most.window = self.most.window.max(window);
            self.rooms.push((id, Room { for_short, for_long, window }));
        }
        let in_all =
            Room { for_short: cluster.unreserved_free().clone(), for_long: unpromised, window: self.most.window };
        self.in_all = (!cluster.has_any_reservations()).then_some(in_all);
    }

    /// False if nothing that needs this much, or more, has room.
    #[inline]
    pub(super) fn may_fit(&self, need: &Need) -> bool {
        let fits = |room: &Room| room.part_for(need).covers(&need.each);
        let holds_all =
            |room: &Room| need.each.iter().all(|(id, each)| each.saturating_mul(need.tasks) <= room.part_for(need)[id]);
        !self.rooms.is_empty()
            && fits(&self.most)
            && (!(2..=FEW).contains(&self.rooms.len()) || self.rooms.iter().any(|(_, room)| fits(room)))
            && (need.tasks == 1 || self.in_all.as_ref().is_none_or(holds_all))
    }

    /// False if the request may use none of the agents that have room for one of its tasks.
    pub(super) fn may_take(&self, cluster: &Cluster, id: RequestId, need: &Need) -> bool {
        let takes =
            |(agent, room): &(AgentId, Room)| room.part_for(need).covers(&need.each) && cluster.may_go(id, *agent);
        self.rooms.len() > MANY || self.rooms.iter().any(takes)
    }
}
