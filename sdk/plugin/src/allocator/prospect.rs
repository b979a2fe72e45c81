//! What a waiting request may count on being freed.
//!
//! Room that is kept for a request is idle, and a task with no estimate may be a service that never ends. But a
//! request starves only through tasks that start after it has arrived. So beyond a short patience, a task with no date
//! is *awaited* only for as long as the request had waited when that task started. Each wave of tasks that passes
//! is awaited for longer, which bounds the wait, and a service is soon counted as *lasting*.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use apportion_abi::{AgentId, Amounts, RequestId, RoleId};
use rustc_hash::FxHashMap;

use crate::cluster::Room;
use crate::{Budget, Cluster, Fate, Seating, Task};

/// The host takes no more placeholders than this on one agent.
const MOST_PER_AGENT: u32 = 1024;
/// How long a request rests when lasting tasks are in its way: an eighth of its wait so far, and at least this. With
/// a ceiling, enough such requests could use up every chance that a later one has of being noticed.
const LEAST_REST_MS: i64 = 10_000;

/// How often a request's placeholders on each agent were still unfilled when its time ran out.
pub(super) type Stalls = FxHashMap<AgentId, u32>;

pub(super) struct Prospect<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) id: RequestId,
    pub(super) role: RoleId,
    pub(super) size: &'a Amounts,
    pub(super) now: i64,
    /// For a request that gives way to others: the agents that are kept for them. Their earmarks bind it too.
    pub(super) kept_for_others: Option<&'a dyn Fn(AgentId) -> bool>,
    arrived_at: i64,
    patience: i64,
}

impl<'a> Prospect<'a> {
    pub(super) fn new(cluster: &'a Cluster, id: RequestId, now: i64, patience: i64) -> Self {
        let request = &cluster[id];
        let (role, size, arrived_at) =
            (cluster[request.account].role, &cluster[request.shape].size, request.arrived_at);
        Self { cluster, id, role, size, now, kept_for_others: None, arrived_at, patience }
    }

    pub(super) fn may_use(&self, agent: AgentId) -> bool {
        self.cluster.is_host_for(self.id, agent) && !self.kept_for_others.is_some_and(|is_kept| is_kept(agent))
    }

    /// When a task that has no estimate, or has overrun it, stops being awaited.
    pub(super) fn awaited_until(&self, task: &Task) -> i64 {
        let since = task.launched_at.saturating_add(task.estimate.unwrap_or(0)).max(self.arrived_at);
        since.saturating_add(self.patience.max(since - self.arrived_at))
    }

    pub(super) fn awaits(&self, task: &Task) -> bool {
        // A task that is within its estimate is awaited too, since its patience begins only at the end of that.
        task.fate != Fate::Running || self.now < self.awaited_until(task)
    }

    /// When it is worth looking again, if lasting tasks are in the way.
    pub(super) fn rest_until(&self) -> i64 {
        self.now + ((self.now - self.arrived_at) / 8).max(LEAST_REST_MS)
    }

    /// What will be free on `agent` once all but its lasting tasks have gone.
    pub(super) fn room_in_the_end(&self, agent: AgentId) -> Room {
        let mut room = Room::when_empty(self.cluster, agent);
        let lasting = self.cluster.tasks_on(agent).filter(|task| !self.awaits(task));
        lasting.for_each(|task| room.count(self.cluster, task, -1));
        room
    }

    pub(super) fn seats(&self, room: &Room) -> u32 {
        room.seats(self.cluster, self.role, self.size, &Budget::default()).count
    }

    /// An agent for each of `count` more placeholders, or fewer if lasting tasks leave no room for them.
    ///
    /// The agents that are closest to having room come first, but after any that have stalled less often, and
    /// those that are `spared` come last.
    pub(super) fn choose(&self, count: u32, stalls: &Stalls, spared: impl Fn(AgentId) -> bool) -> Vec<AgentId> {
        let Self { cluster, id, role, size, .. } = *self;
        let mut held: FxHashMap<AgentId, u32> = FxHashMap::default();
        let mut seating = Seating::new(cluster, id);
        for (_, placeholder) in cluster.placeholders_of(id) {
            *held.entry(placeholder.agent).or_default() += 1;
            seating.add(placeholder.agent, 1);
        }
        let wanted = seating.count() + count;

        // The `nth` new placeholder on an agent, ranked by how many tasks' worth has yet to come free for it.
        let seat = |agent: AgentId, nth: u32| {
            let free = cluster.usable_by(role, cluster[agent].free());
            let lacking = size.iter().map(|(resource, each)| f64::from(nth) - free[resource] as f64 / each as f64);
            let lacking = lacking.fold(0.0, f64::max);
            let stalls = if lacking > 0.0 { stalls.get(&agent).copied().unwrap_or(0) } else { 0 };
            Reverse((spared(agent), stalls, lacking.to_bits(), agent, nth))
        };
        let hosts = cluster.hosts_for(id).filter(|&agent| held.is_empty() || seating.is_in_best_domain(agent));
        let mut seats: BinaryHeap<_> = hosts.map(|agent| seat(agent, 1)).collect();
        let mut chosen = Vec::new();
        while seating.count() < wanted
            && let Some(Reverse((.., agent, nth))) = seats.pop()
        {
            let most = self.seats(&self.room_in_the_end(agent)).min(MOST_PER_AGENT);
            if nth + held.get(&agent).copied().unwrap_or(0) <= most && seating.add(agent, 1) > 0 {
                chosen.push(agent);
                seats.push(seat(agent, nth + 1));
            }
        }
        chosen.retain(|&agent| seating.is_in_best_domain(agent));
        chosen
    }
}

impl Cluster {
    /// The agents that a task of the request may go on, and that are large enough by their sums.
    pub(super) fn hosts_for(&self, id: RequestId) -> impl Iterator<Item = AgentId> {
        self.agents().iter().map(|(agent, _)| agent).filter(move |&agent| self.is_host_for(id, agent))
    }

    pub(super) fn is_host_for(&self, id: RequestId, agent: AgentId) -> bool {
        self.may_go(id, agent) && self[agent].total().amounts().covers(&self[self[id].shape].size)
    }

    /// How many tasks start together, those with full placeholders included.
    pub(super) fn members(&self, id: RequestId) -> u32 {
        if self[id].gang {
            self[id].waiting + self.placeholders_of(id).filter(|(_, it)| it.is_full).count() as u32
        } else {
            1
        }
    }

    /// How many of the tasks that start together the agents could hold, if `room` were free on each.
    pub(super) fn seats_in(&self, id: RequestId, room: impl Fn(AgentId) -> Room) -> u32 {
        self.seats_on(id, self.hosts_for(id), room)
    }

    /// As [`seats_in`](Self::seats_in), on some of the request's hosts.
    pub(super) fn seats_on(
        &self,
        id: RequestId,
        agents: impl Iterator<Item = AgentId>,
        room: impl Fn(AgentId) -> Room,
    ) -> u32 {
        let (role, size, members) = (self[self[id].account].role, &self[self[id].shape].size, self.members(id));
        let mut seating = Seating::new(self, id);
        for agent in agents {
            seating.add(agent, room(agent).seats(self, role, size, &Budget::default()).count);
            if seating.count() >= members {
                return members;
            }
        }
        seating.count()
    }

    /// Whether limits would allow the tasks that start together, if their roles consumed nothing else.
    pub(super) fn is_within_limits(&self, id: RequestId) -> bool {
        let (role, size, members) = (self[self[id].account].role, &self[self[id].shape].size, self.members(id));
        let mut limits = self.path(role).flat_map(|(_, role)| &role.limit);
        limits.all(|&(resource, limit)| size[resource].saturating_mul(members.into()) <= limit)
    }

    /// Whether the request's next task, or its whole gang, could start if the active agents were empty.
    pub fn could_ever_start(&self, id: RequestId) -> bool {
        self.is_within_limits(id) && self.seats_in(id, |agent| Room::when_empty(self, agent)) == self.members(id)
    }

    /// What the tasks that start together still need.
    pub(super) fn need_of(&self, id: RequestId) -> Amounts {
        let (size, tasks) = (self[self[id].shape].size.iter(), self[id].tasks_at_once());
        size.map(|(resource, each)| (resource, each.saturating_mul(tasks.into()))).collect()
    }
}
