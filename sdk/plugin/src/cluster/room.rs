//! Counting how many tasks would fit in resources that are not what is free today.

use apportion_abi::{AgentId, Amounts, PoolId, ResourceId, RoleId, UNIT};

use super::{Cluster, Device, Holding, Lots, Task};
use crate::Budget;

/// How many tasks of one size fit somewhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Seats {
    /// The number of tasks.
    pub count: u32,
    /// The resource that runs out first.
    pub scarcest: Option<ResourceId>,
}

/// Resources on one agent, with its GPUs one by one.
pub(crate) struct Room {
    pub(crate) lots: Lots,
    pub(crate) devices: Vec<Device>,
}

impl Cluster {
    /// The part of `lots` on which a task of `role` may draw.
    pub fn usable_by(&self, role: RoleId, lots: &Lots) -> Amounts {
        lots.amounts_with(|terms| !terms.named && terms.reserved_for.is_some_and(|owner| self.is_within(role, owner)))
    }

    /// How many tasks of `size` in `role` the agent could hold if nothing else were on it.
    pub fn seats_when_empty(&self, agent: AgentId, role: RoleId, size: &Amounts) -> u32 {
        Room::when_empty(self, agent).seats(self, role, size, &Budget::default()).count
    }
}

impl Room {
    /// What is free.
    pub(crate) fn of(cluster: &Cluster, agent: AgentId) -> Self {
        Self { lots: cluster[agent].free.clone(), devices: cluster[agent].devices.clone() }
    }

    pub(crate) fn when_empty(cluster: &Cluster, agent: AgentId) -> Self {
        let devices = cluster[agent].devices.iter().map(|&device| Device { free: UNIT, ..device }).collect();
        Self { lots: cluster[agent].total().clone(), devices }
    }

    /// Adds what a task holds with a `sign` of 1, or takes it away with -1.
    pub(crate) fn count(&mut self, cluster: &Cluster, task: &Task, sign: i64) {
        self.lots.adjust(&task.lots, sign);
        let each = cluster.gpus.map_or(0, |gpus| task.lots.amount_of(gpus)).min(UNIT);
        let own = self.devices.iter_mut().enumerate().filter(|(index, _)| task.devices >> index & 1 == 1);
        own.for_each(|(_, device)| device.free = (device.free + sign * each).clamp(0, UNIT));
    }

    /// What is sure to be free on `agent` once `leaving` is.
    pub(crate) fn after(cluster: &Cluster, agent: AgentId, leaving: impl Iterator<Item = Holding>) -> Self {
        let (mut room, mut others) = (Self::of(cluster, agent), Vec::new());
        for holding in leaving {
            if let Holding::Task(id) = holding {
                room.count(cluster, &cluster[id], 1);
            } else {
                room.lots.adjust(holding.lots(cluster), 1);
                others.extend(gpus_in(cluster, holding.lots(cluster)));
            }
        }
        if !others.is_empty() {
            room.return_unlocated(cluster, agent, &others);
        }
        room
    }

    /// Nobody is told which GPUs an offer or a placeholder has. They are those that no task accounts for, so a whole
    /// one is known at once, and shares only when all of them come back.
    fn return_unlocated(&mut self, cluster: &Cluster, agent: AgentId, returned: &[(PoolId, i64)]) {
        let mut unlocated = Self::of(cluster, agent);
        cluster.tasks_on(agent).for_each(|task| unlocated.count(cluster, task, 1));
        let mut missing = Vec::from_iter(unlocated.devices.iter().map(|device| UNIT - device.free));
        let is_everything = missing.iter().sum::<i64>() == returned.iter().map(|it| it.1).sum::<i64>();
        for &(pool, amount) in returned {
            let devices = self.devices.iter_mut().zip(&mut missing).filter(|(device, _)| device.pool == pool);
            let devices = devices.filter(|(_, missing)| is_everything || **missing == UNIT);
            let count = if is_everything { usize::MAX } else { (amount / UNIT) as usize };
            devices.take(count).for_each(|(device, missing)| device.free += std::mem::take(missing));
        }
    }

    /// As much of `wanted` as one task of `role` could have.
    pub(crate) fn largest_part(&self, cluster: &Cluster, role: RoleId, wanted: &Amounts) -> Amounts {
        let mut part = cluster.usable_by(role, &self.lots);
        if let Some(gpus) = cluster.gpus {
            let usable = self.devices.iter().filter(|device| cluster.precedence(role, device.pool).is_some());
            let untouched = usable.clone().filter(|device| device.free == UNIT).count() as i64;
            part[gpus] = usable.map(|device| device.free).fold(untouched * UNIT, i64::max);
        }
        part.merge(wanted, |there, wanted| there.clamp(0, wanted));
        part
    }

    pub(crate) fn seats(&self, cluster: &Cluster, role: RoleId, size: &Amounts, budget: &Budget) -> Seats {
        let usable = cluster.usable_by(role, &self.lots);
        let counts = size.iter().map(|(resource, each)| {
            let over_budget = self.lots.plain[resource].saturating_sub(budget.of(resource)).max(0);
            let mut count = (usable[resource] - over_budget) / each;
            if Some(resource) == cluster.gpus {
                let devices = self.devices.iter().filter(|device| cluster.precedence(role, device.pool).is_some());
                let pieces: i64 = devices.map(|device| device.free / each.min(UNIT)).sum();
                count = count.min(pieces / (each / UNIT).max(1));
            }
            (count.clamp(0, u32::MAX.into()) as u32, resource)
        });
        let least = counts.min();
        Seats { count: least.map_or(u32::MAX, |it| it.0), scarcest: least.map(|it| it.1) }
    }

    /// Takes out `count` tasks, as the host would draw them, and returns the unreserved part.
    pub(crate) fn take(&mut self, cluster: &Cluster, role: RoleId, size: &Amounts, count: u32) -> Amounts {
        let mut drawn = Lots::default();
        drawn.plain.merge(size, |_, each| each * i64::from(count));
        cluster.plan_reserved(&self.lots, role, cluster.gpus, &mut drawn);
        if let Some(gpus) = cluster.gpus.filter(|&gpus| size[gpus] > 0) {
            let each = size[gpus].min(UNIT);
            for _ in 0..std::mem::take(&mut drawn.plain[gpus]) / each {
                let Some(index) = cluster.pick_device(&self.devices, role, each, u64::MAX) else { break };
                self.devices[index].free -= each;
                cluster.add_lot(&mut drawn, self.devices[index].pool, each);
            }
        }
        self.lots.adjust(&drawn, -1);
        drawn.plain
    }
}

fn gpus_in<'a>(cluster: &'a Cluster, lots: &'a Lots) -> impl Iterator<Item = (PoolId, i64)> + 'a {
    let has_any = cluster.gpus.is_some_and(|gpus| lots.amount_of(gpus) > 0);
    let pools = has_any.then(|| cluster.by_pool(lots)).into_iter().flatten();
    pools.filter(|&(pool, _)| Some(cluster[pool].resource) == cluster.gpus)
}
