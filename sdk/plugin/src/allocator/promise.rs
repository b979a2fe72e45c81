//! Working out when and where a request that has no room will have it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use apportion_abi::{AgentId, Amounts, RequestId, RoleId, UNIT};

use crate::{Budget, Cluster, Forecast, Holding};

/// When something with no estimate is expected to end.
const UNKNOWN: i64 = i64::MAX;

/// The earliest room for a request's next task, or for its whole gang, if tasks end by their estimates.
#[derive(Debug)]
pub(super) struct Promise {
    /// `None` if it waits for something that has no estimate or has overrun it.
    pub(super) start: Option<i64>,
    /// The agents that it will use, each with what will be left over there.
    pub(super) spare: BTreeMap<AgentId, Amounts>,
}

impl Promise {
    /// Gives nothing if the request would not fit even once every task and offer had gone.
    pub(super) fn of(cluster: &Cluster, id: RequestId, now: i64) -> Option<Self> {
        let request = &cluster[id];
        let needed = request.tasks_at_once();
        let (role, size) = (cluster[request.account].role, &cluster[request.shape].size);
        let devices = cluster.gpus().filter(|&gpus| size[gpus] > 0).map(|_| Forecast::new(cluster));
        let mut outlook = Outlook { cluster, role, size, devices, agents: BTreeMap::new() };
        let agents = cluster.agents().iter().map(|(agent, _)| agent).filter(|&agent| cluster.may_go(id, agent));
        let (mut seats, mut ends) = (0, Vec::new());
        for agent in agents.filter(|&agent| cluster[agent].total().amounts().covers(size)) {
            if cluster[agent].free().amounts().covers(size) {
                seats += outlook.recount(agent);
            }
            ends.extend(cluster.holdings_on(agent).iter().map(|&it| Reverse((expected_end(cluster, it, now), it))));
        }

        let (mut ends, mut start) = (BinaryHeap::from(ends), now);
        while seats < i64::from(needed) {
            let Reverse(((end, _), holding)) = ends.pop()?;
            seats += outlook.vacate(holding);
            start = end;
        }
        // Whatever else ends at that very moment leaves more to spare.
        while let Some(Reverse((_, holding))) = ends.pop().filter(|next| next.0.0.0 == start && start != UNKNOWN) {
            outlook.vacate(holding);
        }
        Some(Self { start: (now < start && start < UNKNOWN).then_some(start), spare: outlook.spare_beside(needed) })
    }
}

/// With when it began, so that among those with no estimate the oldest is expected to end first.
fn expected_end(cluster: &Cluster, holding: Holding, now: i64) -> (i64, i64) {
    match holding {
        Holding::Task(id) => {
            let task = &cluster[id];
            (task.estimate.map_or(UNKNOWN, |it| task.launched_at.saturating_add(it).max(now)), task.launched_at)
        }
        Holding::Offer(id) => (UNKNOWN, cluster[id].made_at),
        Holding::Placeholder(_) => (UNKNOWN, now),
    }
}

/// The room for tasks of one size, as holdings leave one by one.
struct Outlook<'a> {
    cluster: &'a Cluster,
    role: RoleId,
    size: &'a Amounts,
    /// Only for tasks with GPUs, since for any others the sums say it all.
    devices: Option<Forecast<'a>>,
    /// What the role could use, and for how many tasks that is enough.
    agents: BTreeMap<AgentId, (Amounts, u32)>,
}

impl Outlook<'_> {
    fn entry(&mut self, agent: AgentId) -> &mut (Amounts, u32) {
        self.agents.entry(agent).or_insert_with(|| (self.cluster.usable_by(self.role, self.cluster[agent].free()), 0))
    }

    /// Returns how many more tasks then fit.
    fn vacate(&mut self, holding: Holding) -> i64 {
        let (agent, freed) =
            (holding.agent(self.cluster), self.cluster.usable_by(self.role, holding.lots(self.cluster)));
        self.devices.iter_mut().for_each(|forecast| forecast.vacate(holding));
        let (size, usable) = (self.size, &mut self.entry(agent).0);
        *usable += &freed;
        if usable.covers(size) { self.recount(agent) } else { 0 }
    }

    fn recount(&mut self, agent: AgentId) -> i64 {
        let (size, on_devices) = (self.size, self.seats_on_devices(agent, self.size));
        let (usable, seats) = self.entry(agent);
        let by_sums = || size.iter().map(|(resource, each)| usable[resource] / each).fold(u32::MAX.into(), i64::min);
        let now = on_devices.unwrap_or_else(|| by_sums() as u32);
        i64::from(now) - i64::from(std::mem::replace(seats, now))
    }

    fn seats_on_devices(&self, agent: AgentId, size: &Amounts) -> Option<u32> {
        Some(self.devices.as_ref()?.seats(agent, &[], self.role, size, &Budget::default()).count)
    }

    /// Seats `count` tasks, and returns what is left on their agents. GPUs count as whole devices, since
    /// nobody knows on which one a share will land.
    fn spare_beside(&self, mut count: u32) -> BTreeMap<AgentId, Amounts> {
        let each = in_whole_devices(self.cluster, self.size);
        let mut spare = BTreeMap::new();
        for (&agent, (usable, seats)) in &self.agents {
            let (mut left, tasks) = (usable.clone(), count.min(*seats));
            if tasks == 0 {
                continue;
            }
            if let Some(gpus) = self.cluster.gpus() {
                let whole = self.seats_on_devices(agent, &Amounts::from_iter([(gpus, UNIT)]));
                left[gpus] = whole.map_or(i64::MAX, |whole| i64::from(whole) * UNIT);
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
