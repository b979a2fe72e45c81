//! Working out when and where a request that has no room will have it.

use std::collections::BTreeMap;

use apportion_abi::{AgentId, Amounts, UNIT};
use rustc_hash::FxHashMap;

use super::prospect::Prospect;
use crate::cluster::Room;
use crate::{Budget, Cluster, Seating, Task};

/// The earliest room for a request's next task, or for its whole gang, if tasks end by their estimates.
#[derive(Debug)]
pub(super) struct Promise {
    /// `None` if it waits for something that has no estimate or has overrun it.
    pub(super) start: Option<i64>,
    /// How long it is until then, or 0.
    pub(super) window: i64,
    /// When time alone makes it worth working out again.
    pub(super) expires_at: Option<i64>,
    /// The agents that it will use, each with what will be left over there.
    pub(super) spare: BTreeMap<AgentId, Amounts>,
}

impl Promise {
    /// Gives nothing if lasting tasks leave too little room.
    pub(super) fn anywhere(prospect: &Prospect<'_>) -> Option<Self> {
        let cluster = prospect.cluster;
        let tasks = cluster.tasks_by_end().filter(|task| prospect.may_use(task.agent));
        Self::of(prospect, || cluster.agents().iter().map(|(agent, _)| agent).filter(|&it| prospect.may_use(it)), tasks)
    }

    /// The best that this promise's agents and those that were `freed` allow now, unless that is later than it was.
    pub(super) fn renewed(&self, prospect: &Prospect<'_>, freed: &[AgentId]) -> Option<Self> {
        let cluster = prospect.cluster;
        let agents = self.spare.keys().chain(freed.iter().filter(|agent| !self.spare.contains_key(agent))).copied();
        let agents = Vec::from_iter(agents.filter(|&it| cluster.agents().get(it).is_some() && prospect.may_use(it)));
        let mut tasks = Vec::from_iter(agents.iter().flat_map(|&agent| cluster.tasks_on(agent)));
        tasks.sort_by_key(|task| task.end_order());
        let renewed = Self::of(prospect, || agents.iter().copied(), tasks.into_iter())?;
        self.start.is_none_or(|former| renewed.start.is_some_and(|start| start <= former)).then_some(renewed)
    }

    /// `tasks` are those on `agents`, in the order in which they are expected to end.
    fn of<'a, I: Iterator<Item = AgentId>>(
        prospect: &Prospect<'a>,
        agents: impl Fn() -> I,
        tasks: impl Iterator<Item = &'a Task>,
    ) -> Option<Self> {
        let Prospect { cluster, id, size, now, .. } = *prospect;
        let needed = cluster[id].tasks_at_once();
        let mut outlook = Outlook { prospect, agents: FxHashMap::default(), seating: Seating::new(cluster, id) };
        if needed > 1 {
            let with_room = agents().filter(|&agent| cluster[agent].free().amounts().covers(size));
            with_room.for_each(|agent| outlook.change(agent, |_| {}));
        }
        let mut end = None;
        for task in tasks.filter(|task| prospect.awaits(task)) {
            // Whatever else ends at the very same moment leaves more to spare.
            if outlook.seating.count() >= needed && (end.is_none() || task.expected_end() != end) {
                break;
            }
            end = task.expected_end();
            outlook.change(task.agent, |room| room.count(cluster, task, 1));
        }
        // Offers and placeholders have no date either, but do not last.
        for agent in agents() {
            if outlook.seating.count() >= needed {
                break;
            }
            end = None;
            outlook.change(agent, |room| *room = prospect.room_in_the_end(agent));
        }
        if outlook.seating.count() < needed {
            return None;
        }

        let (start, spare) = (end.filter(|&end| end > now), outlook.spare_beside(needed));
        let undated = spare.keys().flat_map(|&agent| cluster.tasks_on(agent));
        let undated = undated.filter(|task| task.expected_end().is_none_or(|end| end <= now));
        let lapses = || undated.map(|task| prospect.awaited_until(task)).filter(|&until| until > now).min();
        Some(Self { start, window: start.map_or(0, |start| start - now), expires_at: start.or_else(lapses), spare })
    }
}

/// The room for a request's tasks, as others leave one by one.
struct Outlook<'a, 'b> {
    prospect: &'b Prospect<'a>,
    /// Each with the number of tasks that fit.
    agents: FxHashMap<AgentId, (Room, u32)>,
    seating: Seating<'a>,
}

impl Outlook<'_, '_> {
    fn change(&mut self, agent: AgentId, change: impl FnOnce(&mut Room)) {
        let Prospect { cluster, size, .. } = *self.prospect;
        let (room, seats) = self.agents.entry(agent).or_insert_with(|| (Room::of(cluster, agent), 0));
        change(room);
        let now = if room.lots.amounts().covers(size) { self.prospect.seats(room) } else { 0 };
        self.seating.add(agent, now.saturating_sub(std::mem::replace(seats, now)));
    }

    /// Seats `count` tasks, and returns what is left on their agents. GPUs count as whole devices, since
    /// nobody knows on which one a share will land.
    fn spare_beside(&self, mut count: u32) -> BTreeMap<AgentId, Amounts> {
        let Prospect { cluster, id, role, size, .. } = *self.prospect;
        let each = in_whole_devices(cluster, size);
        let seated = self.agents.iter().filter(|&(&agent, it)| it.1 > 0 && self.seating.is_in_best_domain(agent));
        let (mut seated, mut seating) = (Vec::from_iter(seated), Seating::new(cluster, id));
        // Agents that are busy anyway come first, which leaves those that are free now to others.
        seated.sort_unstable_by_key(|&(&agent, _)| (cluster[agent].free().amounts().covers(size), agent));
        let mut spare = BTreeMap::new();
        for (&agent, (room, seats)) in seated {
            let tasks = seating.add(agent, count.min(*seats));
            if tasks == 0 {
                continue;
            }
            let mut left = cluster.usable_by(role, &room.lots);
            if let Some(gpus) = cluster.gpus() {
                let whole = room.seats(cluster, role, &Amounts::from_iter([(gpus, UNIT)]), &Budget::default());
                left[gpus] = if size[gpus] > 0 { i64::from(whole.count) * UNIT } else { i64::MAX };
            }
            left.merge(&each, |left, each| (left - each * i64::from(tasks)).max(0));
            spare.insert(agent, left);
            count -= tasks;
        }
        spare
    }
}

pub(super) fn in_whole_devices(cluster: &Cluster, size: &Amounts) -> Amounts {
    let mut size = size.clone();
    if let Some(gpus) = cluster.gpus().filter(|&gpus| size[gpus] > 0) {
        size[gpus] = size[gpus].max(UNIT);
    }
    size
}
