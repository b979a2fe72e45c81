//! Counting proposals into the picture, by the same rules as the host will apply.

use std::cmp::Reverse;

use apportion_abi::{AccountId, AgentId, Amounts, PoolId, RequestId, ResourceId, RoleId, UNIT};

use super::{Agent, Cluster, Device, Lots, Pool};

/// What one task takes from an agent.
#[derive(Debug, Clone, Default)]
pub(crate) struct Taken {
    pub(crate) lots: Lots,
    /// Bit N stands for GPU N.
    pub(crate) devices: u64,
    per_device: i64,
}

impl Cluster {
    /// Works out what a task of `request` would take, if it fits. It may use the GPUs in `allowed`, or
    /// any if that is 0.
    #[inline]
    pub(crate) fn plan(&self, request: RequestId, agent: AgentId, allowed: u64) -> Option<Taken> {
        let (request, agent) = (&self[request], self.agents.get(agent)?);
        let mut taken = Taken::default();
        taken.lots.plain = self[request.shape].size.clone();
        let gpus = self.gpus.map_or(0, |gpus| taken.lots.plain[gpus]);
        if !agent.free.special.is_empty() {
            self.plan_reserved(&agent.free, self[request.account].role, self.gpus, &mut taken.lots);
        }
        if gpus > 0 {
            self.plan_devices(agent, self[request.account].role, gpus, allowed, &mut taken)?;
        }
        agent.free.plain.covers(&taken.lots.plain).then_some(taken)
    }

    /// Higher for the pools that a task draws on first, or `None` if `role` may not use the pool.
    #[inline]
    pub(crate) fn precedence(&self, role: RoleId, pool: PoolId) -> Option<usize> {
        let Pool { reserved_for, named: false, .. } = self[pool] else { return None };
        reserved_for.map_or(Some(0), |owner| self.is_within(role, owner).then(|| self.path(owner).count()))
    }

    /// Moves as much as it can of `lots`, one resource aside, over to the role's reservations in `room`.
    #[cold]
    pub(crate) fn plan_reserved(&self, room: &Lots, role: RoleId, aside: Option<ResourceId>, lots: &mut Lots) {
        for (owner, _) in self.path(role) {
            for lot in &room.special {
                let Pool { resource, reserved_for, named, .. } = lot.terms;
                if reserved_for == Some(owner) && !named && Some(resource) != aside {
                    let amount = lot.amount.min(lots.plain[resource]);
                    lots.plain[resource] -= amount;
                    lots.add_special(lot.pool, &lot.terms, amount);
                }
            }
        }
    }

    /// Within a pool, a share goes on the fullest device that has room, and whole devices are the lowest
    /// untouched ones.
    #[inline]
    pub(crate) fn pick_device(&self, devices: &[Device], role: RoleId, amount: i64, allowed: u64) -> Option<usize> {
        let with_room =
            devices.iter().enumerate().filter(|&(index, it)| it.free >= amount && allowed >> index & 1 == 1);
        let usable = with_room
            .filter_map(|(index, it)| Some((Reverse(self.precedence(role, it.pool)?), it.pool, it.free, index)));
        usable.min().map(|(.., index)| index)
    }

    fn plan_devices(&self, agent: &Agent, role: RoleId, amount: i64, allowed: u64, taken: &mut Taken) -> Option<()> {
        let (count, each) = if amount < UNIT { (1, amount) } else { (amount / UNIT, UNIT) };
        let allowed = if allowed == 0 { u64::MAX } else { allowed };
        taken.lots.plain[self.gpus?] = 0;
        for _ in 0..count {
            let index = self.pick_device(&agent.devices, role, each, allowed & !taken.devices)?;
            taken.devices |= 1 << index;
            self.add_lot(&mut taken.lots, agent.devices[index].pool, each);
        }
        taken.per_device = each;
        Some(())
    }

    /// Takes a task off an agent with a `sign` of 1, or puts it back with -1.
    #[inline(always)]
    pub(crate) fn take_task(&mut self, id: AgentId, taken: &Taken, sign: i64) {
        let mut devices = taken.devices;
        while devices != 0 {
            self.agents[id].devices[devices.trailing_zeros() as usize].free -= sign * taken.per_device;
            devices &= devices - 1;
        }
        if taken.devices != 0 {
            self.recount_untouched_gpus(id);
        }
        self.take_lots(id, &taken.lots, sign);
    }

    #[inline]
    pub(crate) fn take_offer(&mut self, id: AgentId, lots: &Lots) {
        if !self.agents[id].devices.is_empty() {
            self.take_whole_devices(id, lots);
        }
        self.take_lots(id, lots, 1);
    }

    fn take_whole_devices(&mut self, id: AgentId, lots: &Lots) {
        let gpus: Vec<_> = self.by_pool(lots).filter(|&(pool, _)| Some(self[pool].resource) == self.gpus).collect();
        for (pool, amount) in gpus {
            let untouched = self.agents[id].devices.iter_mut().filter(|it| it.pool == pool && it.free == UNIT);
            untouched.take((amount / UNIT) as usize).for_each(|device| device.free = 0);
        }
        self.recount_untouched_gpus(id);
    }

    pub(super) fn recount_untouched_gpus(&mut self, id: AgentId) {
        let is_unreserved = |pool| self.pools.get(pool).is_some_and(|pool| pool.reserved_for.is_none());
        let untouched =
            self.agents[id].devices.iter().filter(|it| it.free == UNIT && is_unreserved(it.pool)).count() as i64;
        self.untouched_gpus += untouched - std::mem::replace(&mut self.agents[id].details.untouched_gpus, untouched);
    }

    #[inline(always)]
    fn take_lots(&mut self, id: AgentId, lots: &Lots, sign: i64) {
        lots.count_unreserved(&mut self.unreserved_free, -sign);
        self.agents[id].free.adjust(lots, -sign);
        self.review_offerable(id);
    }

    /// Counts a grant to an account and its roles with a `sign` of 1, or takes it back with -1.
    #[inline(always)]
    pub(crate) fn charge(&mut self, id: AccountId, lots: &Lots, sign: i64) {
        let add = |sum: &mut Amounts, amounts: &Amounts| sum.merge(amounts, |sum, amount| sum + sign * amount);
        let (account, amounts) = (&mut self.accounts[id], lots.amounts());
        account.grants = account.grants.wrapping_add_signed(sign);
        self.grants = self.grants.wrapping_add_signed(sign);
        add(&mut account.held, &amounts);
        let mut role = &mut self.roles[account.role];
        role.own_grants = role.own_grants.wrapping_add_signed(sign);
        add(&mut role.own_held, &amounts);
        loop {
            role.grants = role.grants.wrapping_add_signed(sign);
            add(&mut role.held, &amounts);
            lots.count_unreserved(&mut role.consumed, sign);
            let Some(parent) = role.parent else { break };
            role = &mut self.roles[parent];
        }
    }

    pub(crate) fn start_turns_again(&mut self, agent: AgentId) {
        self.agents[agent].refusals.start_turns_again();
    }

    #[inline]
    pub(crate) fn count_placed(&mut self, request: RequestId, tasks: u32) {
        self.requests[request].waiting -= tasks;
    }
}
