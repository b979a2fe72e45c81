//! Counting how many tasks would fit in resources that are not what is free today.

use std::cmp::Reverse;

use apportion_abi::{AgentId, Amounts, PoolId, ResourceId, RoleId, UNIT};

use super::{Cluster, Device, Lots};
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
        let devices = self[agent].devices.iter().map(|&device| Device { free: UNIT, ..device }).collect();
        Room { lots: self[agent].total().clone(), devices }.seats(self, role, size, &Budget::default()).count
    }
}

impl Room {
    /// What is sure to be free on `agent` once `leaving` is. `staying` is all or some of the rest.
    pub(crate) fn after<'a>(
        cluster: &Cluster,
        agent: AgentId,
        leaving: impl Iterator<Item = &'a Lots>,
        staying: impl Iterator<Item = &'a Lots> + Clone,
    ) -> Self {
        let mut room = Self { lots: cluster[agent].free.clone(), devices: cluster[agent].devices.clone() };
        let mut shares: Vec<(PoolId, i64)> = Vec::new();
        for lots in leaving {
            room.lots.adjust(lots, 1);
            for (pool, amount) in gpus_in(cluster, lots) {
                let taken = room.devices.iter_mut().filter(|device| device.pool == pool && device.free == 0);
                taken.take((amount / UNIT) as usize).for_each(|device| device.free = UNIT);
                match shares.iter_mut().find(|entry| entry.0 == pool) {
                    Some(entry) => entry.1 += amount % UNIT,
                    None => shares.push((pool, amount % UNIT)),
                }
            }
        }
        for (pool, returned) in shares.into_iter().filter(|entry| entry.1 > 0) {
            let staying = staying.clone().flat_map(|lots| gpus_in(cluster, lots)).filter(|entry| entry.0 == pool);
            room.return_shares(pool, returned, &staying.map(|entry| entry.1).collect::<Vec<_>>());
        }
        room
    }

    /// It does not look at which device a share is on, so it counts only on what holds however
    /// the shares are spread: N that stay touch at most N devices, and one of those is no fuller
    /// than their average.
    fn return_shares(&mut self, pool: PoolId, returned: i64, staying: &[i64]) {
        let mut shared: Vec<_> = self.devices.iter_mut().filter(|it| it.pool == pool && it.free < UNIT).collect();
        shared.sort_by_key(|device| Reverse(device.free));
        let held_whole: i64 = staying.iter().map(|amount| amount / UNIT).sum();
        shared.truncate(shared.len().saturating_sub(held_whole as usize));

        let used = shared.iter().map(|device| UNIT - device.free).sum::<i64>() - returned;
        let shares = staying.iter().map(|amount| amount % UNIT).filter(|&share| share > 0);
        let touched = if shares.clone().sum::<i64>() == used { shares.count().min(shared.len()) } else { shared.len() };
        let emptied = shared.len() - touched;
        shared[..emptied].iter_mut().for_each(|device| device.free = UNIT);
        if let Some(emptiest) = shared.get_mut(emptied) {
            emptiest.free = emptiest.free.max(UNIT - used / touched as i64);
        }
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
