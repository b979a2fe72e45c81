//! Serving open demand.

use apportion_abi::{AccountId, AgentId, Amounts, ResourceId, UNIT};

use crate::{Agent, Budget, Cause, Cluster, Lots, ResourceKind, Round, Waiter};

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
        let mut candidate = Candidate { lots: Lots::default(), cut: None, unfit: Some(Unfit::Unwanted) };
        if !self[account].open.is_some_and(|selector| self.selects(selector, agent)) {
            return candidate;
        }
        let (agent, lots) = (&self[agent], &mut candidate.lots);
        lots.unreserved = agent.free.unreserved.clone();
        if !agent.free.reserved.is_empty() | !agent.devices.is_empty() {
            self.add_usable(account, agent, lots);
        }
        for (resource, bound) in budget.iter() {
            if bound < lots.unreserved[resource] {
                let is_divisible = self[resource].kind == ResourceKind::Scalar;
                lots.unreserved[resource] = if is_divisible { bound } else { bound - bound % UNIT };
                candidate.cut.get_or_insert(resource);
            }
        }
        candidate.unfit = if self.makes_an_offer(lots) {
            agent.refusals.block(account, lots).then_some(Unfit::Filtered)
        } else {
            Some(Unfit::TooSmall)
        };
        candidate
    }

    /// Adds the reservations that the account may use, and leaves out the GPUs that are partly taken.
    fn add_usable(&self, account: AccountId, agent: &Agent, lots: &mut Lots) {
        let role = self[account].role;
        lots.reserved.extend(agent.free.reserved.iter().filter(|lot| self.is_within(role, lot.role)));
        for device in agent.devices.iter().filter(|device| (1..UNIT).contains(&device.free)) {
            self.add_lot(lots, device.pool, -device.free);
        }
    }

    /// Whether limits leave `account` too little for an offer on any agent.
    pub fn is_capped(&self, account: AccountId) -> bool {
        let role = self[account].role;
        let budget = self.budget(role);
        let allowed: Amounts = self.resources().iter().map(|(resource, _)| (resource, budget.of(resource))).collect();
        !self.meets_minimum(&allowed) && !self.has_reservations(role)
    }
}

impl Round<'_> {
    /// Offers `lots` on `agent` to an account's open demand. They are a [`Candidate`]'s, or less.
    #[inline]
    pub fn offer(&mut self, account: AccountId, agent: AgentId, lots: &Lots) {
        self.unsent.push([account.into(), agent.into()], self.cluster.by_pool(lots));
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
                .limit_against(self[account].role, resource, self[agent].free.unreserved[resource])
                .unwrap_or(Cause::Headroom(resource)),
        };
        self.explain(Waiter::Account(account), cause);
    }
}
