//! Looking for work that waits although it fits, which shows a policy that is not doing its job.

use apportion_abi::{AccountId, AgentId, RequestId};
use rustc_hash::FxHashSet;

use crate::ledger::{Bundle, Draw, Tally};
use crate::requests::Owner;
use crate::{Cause, Cluster};

/// How many pairs of a waiter and an agent one search tries, which keeps it to a few milliseconds.
const MAX_TRIES: usize = 50_000;

impl Cluster {
    /// Names something that could be served right now, and is not held back for somebody else's sake.
    /// In a large cluster it looks only at a sample.
    pub fn find_unserved(&self) -> Option<String> {
        let with_room = self.agents.iter().filter(|(_, agent)| *agent.is_active && !agent.free.is_empty());
        let agents: Vec<_> = with_room.map(|(id, _)| id).collect();
        let waiters = (MAX_TRIES / 2).checked_div(agents.len())?.max(1);
        let hostname = |agent: AgentId| &self.agents[agent].spec.hostname;

        let mut lines = FxHashSet::default();
        let requests = self.requests.iter().filter(|(_, it)| *it.waiting > 0 && (!it.origin.gang || *it.waiting == 1));
        let requests = requests.filter(|(_, it)| it.holding.is_none() && lines.insert((it.account, it.shape)));
        let requests = requests.filter(|&(id, _)| !self.why_waiting(id).is_some_and(|cause| is_for_others(&cause)));
        let shaped = requests.take(waiters).find_map(|(id, request)| {
            let agent = hostname(*agents.iter().find(|&&agent| self.has_room_for(id, agent))?);
            Some(match &request.owner {
                Owner::Trial(_) => return None,
                Owner::Job(job) => format!("a task of {} would fit on {agent}", self.jobs[*job].id()),
                Owner::Framework(name) => format!("a task of the request {name:?} would fit on {agent}"),
            })
        });
        shaped.or_else(|| {
            let open = self.accounts.iter().filter(|(_, account)| {
                let reasons = [&account.reason, &self.general_reason];
                *account.open && !reasons.into_iter().flatten().any(|reason| is_for_others(&reason.verdict.cause))
            });
            open.take(waiters).find_map(|(id, account)| {
                let agent = hostname(*agents.iter().find(|&&agent| self.has_offer_for(id, agent))?);
                Some(format!("{agent} could be offered to the framework {}", self.frameworks[account.framework].id))
            })
        })
    }

    fn has_room_for(&self, id: RequestId, agent: AgentId) -> bool {
        let request = &self.requests[id];
        let (draw, size) = (self.draw_for(self.accounts[request.account].role), &self.shapes.all[request.shape].size);
        self.check_place(id, agent).is_ok()
            && draw
                .size(&mut self.agents[agent].free.clone(), size)
                .is_ok_and(|it| self.is_allowed(request.account, &it))
    }

    /// What is free on an agent and could be offered to an account's open demand, if that is enough for an offer.
    pub(crate) fn offerable(&self, id: AccountId, agent: AgentId) -> Option<Bundle> {
        let (account, free) = (&self.accounts[id], &self.agents[agent].free);
        let draw = Draw { capabilities: *account.capabilities, ..self.draw_for(account.role) };
        let offer = free.filtered(|lot| draw.usable(free, lot.resource) == free.amount_of(lot.resource));
        self.meets_minimum_offer(&offer, Some(id)).then_some(offer)
    }

    /// Whether enough is free for an offer, whoever it may be for.
    pub(crate) fn has_enough_to_offer(&self, agent: AgentId) -> bool {
        self.meets_minimum_offer(&self.agents[agent].free, None)
    }

    fn has_offer_for(&self, id: AccountId, agent: AgentId) -> bool {
        self.check_agent(agent, *self.accounts[id].selector).is_ok()
            && self.offerable(id, agent).is_some_and(|it| !self.is_filtered(id, agent, &it) && self.is_allowed(id, &it))
    }

    fn is_allowed(&self, account: AccountId, bundle: &Bundle) -> bool {
        self.broken_limit(self.accounts[account].role, bundle, Tally::consumed).is_none()
    }
}

fn is_for_others(cause: &Cause) -> bool {
    matches!(cause, Cause::Headroom { .. } | Cause::Behind(_) | Cause::Guarantee { .. })
}
