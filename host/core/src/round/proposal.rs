use std::ops::Range;
use std::time::Duration;

use apportion_abi::moves::Relocation;
use apportion_abi::reclaiming::Action;
use apportion_abi::wire::{self, Rows};
use apportion_abi::{AccountId, AgentId, PoolId, RequestId, headers};

use crate::{Fault, PolicyKind, Start, Time, Veto};

#[derive(Debug, Clone)]
pub enum Grant {
    Open { account: AccountId, agent: AgentId, lots: Range<u32> },
    Shaped { request: RequestId, agent: AgentId, devices: u64 },
    Hold { request: RequestId, agent: AgentId },
    Release { request: RequestId },
}

/// What a policy took to come through a round.
#[derive(Debug, Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    pub memory_bytes: usize,
}

/// What the policies want done, in order. None of it is trusted.
#[derive(Debug, Clone, Default)]
pub struct Proposal {
    pub(crate) actions: Vec<Action>,
    pub(super) grants: Vec<Grant>,
    pub(super) moves: Vec<Relocation>,
    pub(super) starts: Vec<Start>,
    pub(super) vetoes: Vec<Veto>,
    /// The agents of which the placer has been told something other than the truth.
    pub(super) supposed: Vec<AgentId>,
    pub(super) lots: Vec<(PoolId, i64)>,
    pub(crate) reasons: Vec<(PolicyKind, wire::Reason)>,
    pub(super) wake_at: Option<Time>,
    pub(super) faults: Vec<Fault>,
    pub(super) costs: [Option<Cost>; 3],
}

impl Proposal {
    pub fn reclaim(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn relocate(&mut self, moves: impl IntoIterator<Item = Relocation>) {
        self.moves.extend(moves);
    }

    /// Says that the placer agrees to one of [`Ready::starts`](crate::Ready::starts).
    pub fn start(&mut self, start: Start) {
        self.starts.push(start);
    }

    pub fn veto(&mut self, veto: Veto) {
        self.vetoes.push(veto);
    }

    /// Has these agents described again in the next round.
    pub fn suppose(&mut self, agents: impl IntoIterator<Item = AgentId>) {
        self.supposed.extend(agents);
    }

    /// For leaving out or replacing what the placer does not agree to.
    pub fn parts_mut(&mut self) -> (&mut Vec<Action>, &mut Vec<Grant>) {
        (&mut self.actions, &mut self.grants)
    }

    pub fn hold(&mut self, request: RequestId, agent: AgentId) {
        self.grants.push(Grant::Hold { request, agent });
    }

    pub fn release(&mut self, request: RequestId) {
        self.grants.push(Grant::Release { request });
    }

    /// Adds offers to open demand, given as `[account, agent] (pool, amount)`.
    pub fn offer(&mut self, offers: &Rows) {
        for (headers::Grant { account, agent }, row) in offers.read() {
            let first = self.lots.len() as u32;
            self.lots.extend(row.pairs::<PoolId>());
            self.grants.push(Grant::Open { account, agent, lots: first..self.lots.len() as u32 });
        }
    }

    #[inline]
    pub fn place(&mut self, request: RequestId, placement: wire::Placement) {
        self.grants.push(Grant::Shaped { request, agent: AgentId(placement.agent), devices: placement.devices });
    }

    /// Takes back the latest `count` grants, provided that they are all placements.
    #[must_use]
    pub fn withdraw(&mut self, count: usize) -> bool {
        let are_placements =
            |&kept: &usize| self.grants[kept..].iter().all(|grant| matches!(grant, Grant::Shaped { .. }));
        let kept = self.grants.len().checked_sub(count).filter(are_placements);
        kept.inspect(|&kept| self.grants.truncate(kept)).is_some()
    }

    /// Drops all that needs both the allocator and the placer, for when one of them did not finish.
    pub fn abandon_grants(&mut self) {
        self.actions.retain(|action| !matches!(action, Action::Preempt(_)));
        self.starts.clear();
        self.grants.clear();
        self.lots.clear();
    }

    pub fn explain(&mut self, by: PolicyKind, reasons: impl IntoIterator<Item = wire::Reason>) {
        self.reasons.extend(reasons.into_iter().map(|reason| (by, reason)));
    }

    /// Asks for a round by `time`, even if nothing changes.
    pub fn wake_at(&mut self, time: Time) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn report(&mut self, fault: Fault) {
        self.faults.push(fault);
    }

    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    pub fn note_cost(&mut self, kind: PolicyKind, cost: Cost) {
        self.costs[kind as usize] = Some(cost);
    }

    /// `None` unless the policy of this kind has come through the round.
    pub fn cost(&self, kind: PolicyKind) -> Option<Cost> {
        self.costs[kind as usize]
    }

    pub fn reasons(&self) -> &[(PolicyKind, wire::Reason)] {
        &self.reasons
    }

    /// The earliest time that has been given to [`wake_at`](Self::wake_at).
    pub fn next_round(&self) -> Option<Time> {
        self.wake_at
    }

    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    pub fn moves(&self) -> &[Relocation] {
        &self.moves
    }

    pub fn supposed(&self) -> &[AgentId] {
        &self.supposed
    }

    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    /// The lots of one of the [`Grant::Open`]s.
    pub fn lots(&self, range: &Range<u32>) -> &[(PoolId, i64)] {
        &self.lots[range.start as usize..range.end as usize]
    }

    /// The number of grants and of the lots in them, for bounding its memory.
    pub fn size(&self) -> usize {
        self.grants.len() + self.lots.len()
    }
}
