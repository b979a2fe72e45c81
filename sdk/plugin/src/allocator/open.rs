//! Serving open demand.

use apportion_abi::{AccountId, AgentId, Amounts, ResourceId, UNIT, headers};

use crate::{Account, Budget, Cause, Cluster, Device, Lot, Lots, ResourceKind, Round, Waiter};

/// The most that an account could be offered on an agent.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Candidate {
    /// What would be offered.
    pub lots: Lots,
    /// A resource that the budget cut short, if it cut any.
    pub cut: Option<ResourceId>,
    /// Why the host would refuse the offer, if it would.
    pub unfit: Option<Unfit>,
}

/// Why a [`Candidate`] cannot be offered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unfit {
    /// The account has no open demand, or none for this agent.
    Unwanted,
    /// It is less than the minimum offer.
    TooSmall,
    /// The account has declined it.
    Filtered,
}

/// Offers are sent once there are this many cells, so that the batch stays in the processor's cache.
const BATCH_CELLS: usize = 4096;

impl Cluster {
    /// All that `account` may use of what is free on `agent`, with the unreserved part cut to `budget`.
    #[inline(always)]
    pub fn candidate(&self, account: AccountId, agent: AgentId, budget: &Budget) -> Candidate {
        let on = &self[agent];
        self.candidate_from(&on.free, &on.devices, account, agent, budget)
    }

    /// As [`Cluster::candidate`], supposing that `free` and `devices` were what is free on `agent`.
    #[inline(always)]
    pub(crate) fn candidate_from(
        &self,
        free: &Lots,
        devices: &[Device],
        account: AccountId,
        agent: AgentId,
        budget: &Budget,
    ) -> Candidate {
        let mut candidate = Candidate { lots: Lots::default(), cut: None, unfit: Some(Unfit::Unwanted) };
        if !self[account].open.is_some_and(|selector| self.selects(selector, agent)) {
            return candidate;
        }
        candidate.lots.plain = free.plain.clone();
        if !free.special.is_empty() | !devices.is_empty() | !self.gated.is_empty() {
            self.keep_usable(&self[account], free, devices, &mut candidate.lots);
        }
        for (resource, bound) in budget.iter() {
            if !candidate.lots.special.is_empty() {
                self.cut_named(&mut candidate, resource, bound);
            } else if bound < candidate.lots.plain[resource] {
                candidate.lots.plain[resource] = self.round_down(resource, bound);
                candidate.cut.get_or_insert(resource);
            }
        }
        candidate.unfit = if self.is_enough_for(account, &candidate.lots) {
            self[agent].refusals.block(account, &candidate.lots).then_some(Unfit::Filtered)
        } else {
            Some(Unfit::TooSmall)
        };
        candidate
    }

    #[inline]
    fn round_down(&self, resource: ResourceId, amount: i64) -> i64 {
        if self[resource].kind == ResourceKind::Scalar { amount } else { amount - amount % UNIT }
    }

    /// Adds the special lots that the account may use, and leaves out the GPUs that are partly taken
    /// and the pools for which it lacks a capability.
    fn keep_usable(&self, account: &Account, free: &Lots, devices: &[Device], lots: &mut Lots) {
        let is_capable = |needs: u32| needs & !account.capabilities == 0;
        lots.special.extend(free.special.iter().filter(|Lot { terms, .. }| {
            is_capable(terms.needs) && terms.reserved_for.is_none_or(|owner| self.is_within(account.role, owner))
        }));
        for device in devices.iter().filter(|device| (1..UNIT).contains(&device.free)) {
            self.add_lot(lots, device.pool, -device.free);
        }
        self.gated.iter().filter(|gate| !is_capable(gate.1)).for_each(|&(resource, _)| lots.plain[resource] = 0);
    }

    /// Applies a bound where there may be unreserved named lots. They draw on it first, so that it is
    /// the plain amount that gets cut, and an indivisible one that does not fit is left out.
    #[cold]
    fn cut_named(&self, candidate: &mut Candidate, resource: ResourceId, mut bound: i64) {
        let Candidate { lots, cut, .. } = candidate;
        let mut take = |amount: &mut i64, indivisible: bool| {
            if *amount > bound {
                *amount = if indivisible { 0 } else { self.round_down(resource, bound) };
                cut.get_or_insert(resource);
            }
            bound -= *amount;
        };
        for lot in lots.special.iter_mut().filter(|it| it.terms.resource == resource && it.terms.reserved_for.is_none())
        {
            take(&mut lot.amount, lot.terms.indivisible);
        }
        take(&mut lots.plain[resource], false);
        lots.special.retain(|lot| lot.amount > 0);
    }

    /// Whether `account` should let others have `lots` first: it has declined them, and though that filter has lapsed,
    /// the agent has been declined again and again. Without this, a few idle frameworks that come first could pass an
    /// agent among themselves for ever. It takes [`Topics::TASKS`](crate::Topics::TASKS), since a launch ends it.
    #[inline]
    pub fn has_had_its_turn(&self, account: AccountId, agent: AgentId, lots: &Lots) -> bool {
        self[agent].refusals.has_had_its_turn(account, lots)
    }

    /// Whether limits leave `account` too little for an offer on any agent.
    pub fn is_capped(&self, account: AccountId) -> bool {
        let Account { role, capabilities, .. } = self[account];
        let budget = self.budget(role);
        let mut allowed: Amounts = self.resources().iter().map(|(id, _)| (id, budget.of(id))).collect();
        self.gated.iter().filter(|gate| gate.1 & !capabilities != 0).for_each(|&(resource, _)| allowed[resource] = 0);
        !self.meets_minimum(&allowed) && !self.has_reservations(role)
    }
}

impl Round<'_> {
    /// Offers `lots` on `agent` to an account's open demand. They are a [`Candidate`]'s, or less.
    #[inline]
    pub fn offer(&mut self, account: AccountId, agent: AgentId, lots: &Lots) {
        self.unsent.add(headers::Grant { account, agent }, self.cluster.by_pool(lots));
        self.cluster.take_offer(agent, lots);
        self.cluster.charge(account, lots, 1);
        self.notes.retract(Waiter::Account(account));
        if self.unsent.cells.len() >= BATCH_CELLS {
            self.send_offers();
        }
    }

    /// For an agent that only those would take who [have had their turn](Cluster::has_had_its_turn).
    pub fn start_turns_again(&mut self, agent: AgentId) {
        self.cluster.start_turns_again(agent);
    }

    /// Records why `account` is not offered this candidate. If the budget is to blame but no limit
    /// is, the cause is taken to be headroom.
    pub fn explain_unfit(&mut self, account: AccountId, agent: AgentId, candidate: &Candidate) {
        let cause = match (candidate.unfit, candidate.cut) {
            (None | Some(Unfit::Unwanted), _) => return,
            (Some(Unfit::Filtered), _) => Cause::Filtered,
            (Some(Unfit::TooSmall), None) => Cause::TooSmall,
            (Some(Unfit::TooSmall), Some(resource)) => self
                .limit_against(self[account].role, resource, self[agent].free.unreserved()[resource])
                .unwrap_or(Cause::Headroom(resource)),
        };
        self.explain(Waiter::Account(account), cause);
    }
}
