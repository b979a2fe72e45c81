//! Counting proposals into the picture, by the same rules as the host will apply.

use std::cmp::Reverse;

use apportion_abi::{AccountId, AgentId, RequestId, ResourceId, RoleId, UNIT};

use super::{Agent, Cluster, Lot, Lots};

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
        let role = self[request.account].role;
        let mut taken = Taken::default();
        for &(resource, amount) in &self[request.shape].size {
            if Some(resource) == self.gpus {
                self.plan_devices(agent, role, amount, allowed, &mut taken)?;
            } else {
                self.plan_amount(agent, role, resource, amount, &mut taken.lots)?;
            }
        }
        Some(taken)
    }

    /// Higher for the pools that a task draws on first.
    #[inline]
    fn precedence(&self, lot: &Lot) -> usize {
        lot.reserved_for().map_or(0, |role| self.path(role).count())
    }

    #[inline]
    fn plan_amount(
        &self,
        agent: &Agent,
        role: RoleId,
        resource: ResourceId,
        mut amount: i64,
        taken: &mut Lots,
    ) -> Option<()> {
        let mut below = usize::MAX;
        while amount > 0 {
            let usable = agent.free.iter().filter(|lot| lot.resource == resource && self.may_use(role, lot));
            let ranked = usable.map(|lot| (self.precedence(lot), lot));
            let (precedence, lot) = ranked.filter(|entry| entry.0 < below).max_by_key(|entry| entry.0)?;
            taken.add(lot.with_amount(amount.min(lot.amount)));
            amount -= lot.amount;
            below = precedence;
        }
        Some(())
    }

    /// A share goes on the fullest device that has room, and whole devices are the lowest untouched ones.
    fn plan_devices(&self, agent: &Agent, role: RoleId, amount: i64, allowed: u64, taken: &mut Taken) -> Option<()> {
        let (count, each) = if amount < UNIT { (1, amount) } else { (amount / UNIT, UNIT) };
        let allowed = if allowed == 0 { u64::MAX } else { allowed };
        for _ in 0..count {
            let with_room = (0..).zip(&agent.devices).filter(|&(index, device): &(u32, _)| {
                device.free >= each && (allowed & !taken.devices) >> index & 1 == 1
            });
            let lots =
                with_room.map(|(index, device)| (index, device.free, Lot::new(device.pool, &self[device.pool], each)));
            let usable = lots.filter(|(.., lot)| self.may_use(role, lot));
            let (index, _, lot) = usable.min_by_key(|(_, free, lot)| (Reverse(self.precedence(lot)), *free))?;
            taken.devices |= 1 << index;
            taken.lots.add(lot);
        }
        taken.per_device = each;
        Some(())
    }

    /// Takes a task off an agent with a `sign` of 1, or puts it back with -1.
    #[inline]
    pub(crate) fn take_task(&mut self, id: AgentId, taken: &Taken, sign: i64) {
        let mut devices = taken.devices;
        while devices != 0 {
            self.agents[id].devices[devices.trailing_zeros() as usize].free -= sign * taken.per_device;
            devices &= devices - 1;
        }
        self.take_lots(id, &taken.lots, sign);
    }

    #[inline]
    pub(crate) fn take_offer(&mut self, id: AgentId, lots: &Lots) {
        let devices = &mut self.agents[id].devices;
        for lot in lots.iter().filter(|lot| Some(lot.resource) == self.gpus) {
            let untouched = devices.iter_mut().filter(|device| device.pool == lot.pool && device.free == UNIT);
            untouched.take((lot.amount / UNIT) as usize).for_each(|device| device.free = 0);
        }
        self.take_lots(id, lots, 1);
    }

    #[inline]
    fn take_lots(&mut self, id: AgentId, lots: &Lots, sign: i64) {
        for lot in lots.iter().filter(|lot| lot.reserved_for().is_none()) {
            self.unreserved_free[lot.resource] -= sign * lot.amount;
        }
        let free = &mut self.agents[id].free;
        if sign > 0 && free == lots {
            free.0.clear();
        } else {
            lots.iter().for_each(|lot| free.add(lot.with_amount(-sign * lot.amount)));
        }
        self.review_offerable(id);
    }

    /// Counts a grant to an account and its roles with a `sign` of 1, or takes it back with -1.
    #[inline]
    pub(crate) fn charge(&mut self, id: AccountId, lots: &Lots, sign: i64) {
        let account = &mut self.accounts[id];
        account.grants = account.grants.wrapping_add_signed(sign);
        let own = &mut self.roles[account.role];
        own.own_grants = own.own_grants.wrapping_add_signed(sign);
        for lot in lots.iter() {
            account.held[lot.resource] += sign * lot.amount;
            own.own_held[lot.resource] += sign * lot.amount;
        }
        let mut next = Some(account.role);
        while let Some(id) = next {
            let role = &mut self.roles[id];
            role.grants = role.grants.wrapping_add_signed(sign);
            for lot in lots.iter() {
                role.held[lot.resource] += sign * lot.amount;
                if lot.reserved_for().is_none() {
                    role.consumed[lot.resource] += sign * lot.amount;
                }
            }
            next = role.parent;
        }
    }

    #[inline]
    pub(crate) fn count_placed(&mut self, request: RequestId, tasks: u32) {
        self.requests[request].waiting -= tasks;
    }
}
