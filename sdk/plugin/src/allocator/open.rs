//! Serving open demand.

use apportion_abi::{AccountId, AgentId, ResourceId, UNIT};

use crate::{Agent, Budget, Cause, Cluster, Lot, Lots, ResourceKind, Round, Waiter};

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
    #[inline]
    pub fn candidate(&self, account: AccountId, agent: AgentId, budget: &Budget) -> Candidate {
        let mut candidate = Candidate { lots: Lots::default(), cut: None, unfit: Some(Unfit::Unwanted) };
        if !self[account].open.is_some_and(|selector| self.selects(selector, agent)) {
            return candidate;
        }
        let (role, agent) = (self[account].role, &self[agent]);
        for lot in agent.free.iter().filter(|lot| self.may_use(role, lot)) {
            let mut amount = self.offerable_amount(agent, lot);
            let bound = if lot.reserved_for().is_none() { budget.of(lot.resource) } else { i64::MAX };
            if bound < amount {
                amount = if self[lot.resource].kind == ResourceKind::Scalar { bound } else { bound - bound % UNIT };
                candidate.cut.get_or_insert(lot.resource);
            }
            if amount > 0 {
                candidate.lots.0.push(lot.with_amount(amount));
            }
        }
        let lots = &candidate.lots;
        candidate.unfit = if lots.is_empty() || !self.meets_minimum(|resource| lots.amount_of(resource)) {
            Some(Unfit::TooSmall)
        } else {
            let first = agent.filters.partition_point(|entry| entry.0 < account);
            let mut filters = agent.filters[first..].iter().take_while(|entry| entry.0 == account);
            filters.any(|&(_, filter)| self.filters[filter].refused.covers(lots)).then_some(Unfit::Filtered)
        };
        candidate
    }

    /// Of GPUs, only untouched devices are offered.
    #[inline]
    fn offerable_amount(&self, agent: &Agent, lot: &Lot) -> i64 {
        if Some(lot.resource) != self.gpus() {
            return lot.amount;
        }
        agent.devices.iter().filter(|device| device.pool == lot.pool && device.free == UNIT).count() as i64 * UNIT
    }

    /// Whether limits leave `account` too little for an offer on any agent.
    pub fn is_capped(&self, account: AccountId) -> bool {
        let role = self[account].role;
        let budget = self.budget(role);
        !self.meets_minimum(|resource| budget.of(resource)) && !self.has_reservations(role)
    }
}

impl Round<'_> {
    /// Offers `lots` on `agent` to an account's open demand. They are a [`Candidate`]'s, or less.
    #[inline]
    pub fn offer(&mut self, account: AccountId, agent: AgentId, lots: &Lots) {
        self.unsent.push([account.into(), agent.into()], lots.iter().map(|lot| (lot.pool, lot.amount)));
        self.cluster.take_offer(agent, lots);
        self.cluster.charge(account, lots, 1);
        self.notes.retract(Waiter::Account(account));
        if self.unsent.cells.len() >= BATCH_CELLS {
            self.send_offers();
        }
    }

    /// Records why `account` is not offered this candidate. If the budget is to blame but no limit
    /// is, the cause is taken to be headroom.
    pub fn explain_unfit(&mut self, account: AccountId, agent: AgentId, candidate: &Candidate) {
        let cause = match (candidate.unfit, candidate.cut) {
            (None | Some(Unfit::Unwanted), _) => return,
            (Some(Unfit::Filtered), _) => Cause::Filtered,
            (Some(Unfit::TooSmall), None) => Cause::TooSmall,
            (Some(Unfit::TooSmall), Some(resource)) => self
                .limit_against(self[account].role, resource, self[agent].free.unreserved(resource))
                .unwrap_or(Cause::Headroom(resource)),
        };
        self.explain(Waiter::Account(account), cause);
    }
}
