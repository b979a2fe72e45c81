//! Checking a proposal against the ledger as it is now, and applying what passes.

use std::time::Duration;

use apportion_abi::{AccountId, AgentId, PoolId, RequestId, SelectorId};
use apportion_types::PORTS;

use super::PolicyKind::{Allocator, Placer};
use super::proposal::Grant;
use crate::ledger::{Bundle, Draw, Held, Pick, Tally};
use crate::requests::{Claimed, Owner};
use crate::tracking::AMOUNTS;
use crate::{Breach, Cluster, Effect, Fault, OfferInfo, OfferKey, Proposal, Rejection, Start};

/// Policies hear how their proposal went in the next round, which comes by then at the latest. It
/// does not come at once, because a policy that repeats a bad proposal would spin.
const FOLLOW_UP: Duration = Duration::from_secs(1);

/// How a round went.
#[derive(Debug, Default)]
pub struct Outcome {
    pub granted: usize,
    /// Whether any of those was an offer or a task, rather than a placeholder or its release.
    pub has_served: bool,
    pub rescinded: usize,
    pub rescinded_for_quota: Vec<OfferInfo>,
    /// How many tasks were marked for preemption.
    pub preempted: usize,
    /// How often the placer turned down full placeholders that it had agreed to when they were made.
    pub refused_starts: usize,
    /// How many grants and actions were dropped.
    pub rejected: usize,
    pub first_rejection: Option<Rejection>,
    /// Which of the proposal's grants that was about, unless it was about an action.
    pub first_rejected_grant: Option<usize>,
    /// Whether the cluster changed during the round, in which case a rejection is nobody's fault.
    pub stale: bool,
    pub faults: Vec<Fault>,
}

impl Outcome {
    pub(super) fn reject(&mut self, count: usize, rejection: Rejection) {
        self.rejected += count;
        self.first_rejection.get_or_insert(rejection);
    }
}

/// The offers of the commit that is under way.
struct NewOffers {
    keys: Vec<OfferKey>,
    /// Their serials are above this.
    after_serial: u64,
}

impl Cluster {
    /// Ends a round.
    pub fn commit(&mut self, proposal: Proposal) -> Outcome {
        let Proposal { actions, grants, moves, starts, vetoes, supposed, lots, reasons, wake_at, faults, .. } =
            proposal;
        let mut outcome = Outcome { stale: self.take_round_due(), faults, ..Outcome::default() };
        let has_actions = !actions.is_empty() || !moves.is_empty();
        let follow_up = (has_actions || !grants.is_empty()).then(|| self.now + FOLLOW_UP);

        if has_actions {
            self.reclaim(actions, &mut outcome);
            moves.into_iter().for_each(|relocation| self.relocate(relocation, &mut outcome));
            self.settle();
        }
        // The allocator did not know of any of this.
        let has_reclaimed = self.take_round_due();
        outcome.stale |= has_reclaimed && outcome.rejected == 0;
        let was_behind = outcome.stale || has_reclaimed;

        self.apply_grants(starts, &grants, &lots, &mut outcome);
        vetoes.into_iter().for_each(|veto| self.veto(veto, &mut outcome));
        for agent in supposed {
            if self.agents.get(agent).is_some() {
                self.agents.mark(agent, AMOUNTS);
            }
        }
        self.settle();
        if outcome.granted > 0 {
            self.general_reason = None;
        }
        reasons.into_iter().for_each(|reason| self.record_reason(reason));

        let wake_at = wake_at.into_iter().chain(follow_up).min();
        self.set_alarm(wake_at.filter(|&time| time > self.now));
        // Policies have foreseen what their own grants change.
        self.take_round_due();
        let have_placeholders_moved = std::mem::take(&mut self.feed.has_moved_placeholders);
        let has_taken_ports = std::mem::take(&mut self.feed.has_taken_ports);
        if was_behind || have_placeholders_moved || has_taken_ports || wake_at.is_some_and(|time| time <= self.now) {
            self.call_for_round();
        }
        outcome
    }

    fn apply_grants(&mut self, starts: Vec<Start>, grants: &[Grant], lots: &[(PoolId, i64)], outcome: &mut Outcome) {
        let mut new = NewOffers { keys: Vec::with_capacity(grants.len()), after_serial: self.serials.offer };
        for start in starts {
            match self.decide_move(start.request, true) {
                Some(victims) => outcome.preempted += victims,
                None => outcome.granted += self.start(start, &mut new.keys),
            }
        }
        outcome.has_served = outcome.granted > 0;
        let mut rest = grants;
        while !rest.is_empty() {
            let (together, later) = rest.split_at(self.indivisible_len(rest));
            let result = match together[0] {
                Grant::Open { account, agent, lots: ref range } => {
                    self.grant_open(account, agent, &lots[range.start as usize..range.end as usize], &mut new)
                }
                Grant::Shaped { request, .. } => self.grant_shaped(request, together, &mut new),
                Grant::Hold { request, agent } => {
                    self.hold(request, agent, false, self.now).map(drop).map_err(|it| it.by(Allocator))
                }
                Grant::Release { request } => {
                    self.release_proposed(request);
                    Ok(())
                }
            };
            match result {
                Ok(()) => {
                    outcome.granted += together.len();
                    outcome.has_served |= matches!(together[0], Grant::Open { .. } | Grant::Shaped { .. });
                }
                Err(rejection) => {
                    // Policies see only how many ports a filter covers, which an earlier grant may have changed.
                    if let (Breach::Declined, Grant::Open { agent, .. }) = (rejection.what, &together[0]) {
                        let agent = &self.agents[*agent];
                        outcome.stale |= agent.filters.are_outdated(&self.catalog, &agent.free);
                    }
                    outcome.stale |= self.feed.has_taken_ports;
                    together.iter().for_each(|grant| self.restate(grant));
                    if outcome.first_rejection.is_none() {
                        outcome.first_rejected_grant = Some(grants.len() - rest.len());
                    }
                    outcome.reject(together.len(), rejection);
                }
            }
            rest = later;
        }
        if !new.keys.is_empty() {
            self.effects.push(Effect::Offered(new.keys));
        }
    }

    /// How many grants from the front stand or fall together: a gang's placements, or just one.
    #[inline]
    fn indivisible_len(&self, grants: &[Grant]) -> usize {
        match grants[0] {
            Grant::Shaped { request: gang, .. }
                if self.requests.get(gang).is_some_and(|request| request.origin.gang) =>
            {
                grants
                    .iter()
                    .take_while(|grant| matches!(grant, Grant::Shaped { request, .. } if *request == gang))
                    .count()
            }
            _ => 1,
        }
    }

    #[inline]
    fn grant_open(
        &mut self,
        id: AccountId,
        agent: AgentId,
        lots: &[(PoolId, i64)],
        new: &mut NewOffers,
    ) -> Result<(), Rejection> {
        let account = self.accounts.get(id).filter(|account| *account.open);
        let account = account.ok_or(Breach::NoOpenDemand.by(Allocator))?;
        self.check_agent(agent, *account.selector).map_err(|it| it.by(Allocator))?;
        let draw = Draw { capabilities: *account.capabilities, ..Draw::new(&self.catalog, &self.roles, account.role) };
        let left = self.feed.has_taken_ports.then(|| self.without_taken_ports(agent, lots));
        let bundle = draw.lots(self.agents.free_mut(agent), left.as_deref().unwrap_or(lots));
        let bundle = bundle.map_err(|_| Breach::NotFree.by(Allocator))?;

        // An allocator may not have asked for accounts' own minimums. The front end declines what falls short of one.
        let verdict = if !self.meets_minimum_offer(&bundle, None) && !self.meets_minimum_offer(&bundle, Some(id)) {
            Err(Breach::BelowMinimumOffer.by(Allocator))
        } else if self.is_filtered(id, agent, &bundle) {
            Err(Breach::Declined.by(Allocator))
        } else {
            Ok(())
        };
        let bundle = self.charge(id, agent, bundle, Held::Offered, verdict)?;
        self.count_grant(id);

        let made_now =
            self.agents[agent].offers.iter().rev().take_while(|&&made| self.offers[made].serial > new.after_serial);
        match made_now.copied().find(|&made| self.offers[made].account == id && self.offers[made].request.is_none()) {
            Some(earlier) => self.offers[earlier].bundle.merge(bundle),
            None => new.keys.push(self.open_offer(id, agent, None, bundle)),
        }
        Ok(())
    }

    /// An offer does without the ports that gangs have been given since it was proposed.
    fn without_taken_ports(&self, agent: AgentId, lots: &[(PoolId, i64)]) -> Vec<(PoolId, i64)> {
        let (ports, free) = (self.catalog.find_resource(PORTS), &self.agents[agent].free);
        let left = |&(pool, amount): &(PoolId, i64)| match self.catalog.pools.get(pool) {
            Some(it) if Some(it.resource) == ports => free.lot(pool).map(|lot| (pool, amount.min(lot.amount))),
            _ => Some((pool, amount)),
        };
        lots.iter().filter_map(left).collect()
    }

    /// Goes by the master's minimum, unless an account is given that has its own.
    #[inline]
    pub(super) fn meets_minimum_offer(&self, bundle: &Bundle, account: Option<AccountId>) -> bool {
        let sizes = account.and_then(|id| self.accounts[id].minimum_offer.as_ref()).unwrap_or(&self.minimum_offer);
        let amount_of = |resource| -> i64 {
            bundle.iter().filter(|lot| self.catalog.base_of(lot.resource) == resource).map(|lot| lot.amount).sum()
        };
        let meets = |size: &Vec<_>| size.iter().all(|&(resource, least)| amount_of(resource) >= least);
        !bundle.is_empty() && (sizes.is_empty() || sizes.iter().any(meets))
    }

    #[inline]
    fn grant_shaped(&mut self, id: RequestId, placements: &[Grant], new: &mut NewOffers) -> Result<(), Rejection> {
        let request = self.requests.get(id).filter(|request| *request.waiting as usize >= placements.len());
        let request =
            request.filter(|it| !matches!(it.owner, Owner::Trial(_))).ok_or(Breach::NotWaiting.by(Allocator))?;
        if request.origin.gang && *request.waiting as usize > placements.len() {
            return Err(Breach::PartOfGang.by(Allocator));
        }
        // The placer has yet to see these members together with those that have placeholders.
        let joins_others = request.origin.gang && request.full_placeholders() > 0;
        let (account, state) = (request.account, if joins_others { Held::Aside } else { request.state_when_served() });
        let agent_of = |grant: &Grant| if let Grant::Shaped { agent, .. } = *grant { Some(agent) } else { None };
        if request.origin.gang && !self.keeps_rules(id, placements.iter().filter_map(agent_of)) {
            return Err(Breach::AgainstRule.by(Placer));
        }

        let mut claimed = Claimed::new();
        for placement in placements {
            let &Grant::Shaped { agent, devices, .. } = placement else { continue };
            match self.claim(id, agent, devices, state) {
                Ok(bundle) => claimed.push((agent, bundle)),
                Err(rejection) => {
                    for (agent, bundle) in claimed {
                        self.unbook(account, &bundle, state);
                        self.free(agent, bundle);
                    }
                    return Err(rejection);
                }
            }
        }

        if joins_others {
            self.complete_gang(id, claimed);
        } else {
            self.start_tasks(id, claimed, &mut new.keys);
        }
        Ok(())
    }

    /// Takes one task's worth of resources off an agent and charges them.
    #[inline]
    fn claim(&mut self, id: RequestId, agent: AgentId, devices: u64, state: Held) -> Result<Bundle, Rejection> {
        self.check_place(id, agent).map_err(|it| it.by(Placer))?;
        let request = &self.requests[id];
        let (account, shape) = (request.account, &self.shapes.all[request.shape]);
        let pick = Pick { devices, next_port: self.agents[agent].details.next_port };
        let draw = Draw { pick, ..Draw::new(&self.catalog, &self.roles, self.accounts[account].role) };
        let bundle = draw.size(self.agents.free_mut(agent), &shape.size);
        let bundle = bundle.map_err(|_| Breach::NoRoom.by(Placer))?;
        self.charge(account, agent, bundle, state, Ok(()))
    }

    /// Whether a task of the request may go on the agent, room aside.
    #[inline]
    pub(crate) fn check_place(&self, id: RequestId, agent: AgentId) -> Result<(), Breach> {
        let request = &self.requests[id];
        self.check_agent(agent, self.shapes.all[request.shape].selector)?;
        let is_declined = request.filters.iter().any(|&filter| self.filters[filter].agent == agent);
        if is_declined { Err(Breach::DeclinedAgent) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn check_agent(&self, id: AgentId, selector: Option<SelectorId>) -> Result<(), Breach> {
        match self.agents.get(id) {
            None => Err(Breach::UnknownAgent),
            Some(agent) if !*agent.is_active => Err(Breach::InactiveAgent),
            Some(_) if !self.selectors.admits(selector, id) => Err(Breach::UnmatchedAgent),
            Some(_) => Ok(()),
        }
    }

    /// Books a bundle that has been drawn from an agent, or puts it back if the verdict or a limit is against it.
    #[inline]
    fn charge(
        &mut self,
        account: AccountId,
        agent: AgentId,
        bundle: Bundle,
        state: Held,
        verdict: Result<(), Rejection>,
    ) -> Result<Bundle, Rejection> {
        let broken = self.broken_limit(self.accounts[account].role, &bundle, Tally::consumed);
        if let Err(rejection) = verdict.and(broken.map_or(Ok(()), |_| Err(Breach::PastLimit.by(Allocator)))) {
            self.free(agent, bundle);
            return Err(rejection);
        }
        self.book(account, &bundle, state);
        Ok(bundle)
    }

    /// Policies have assumed that this grant holds, so all that it touched must be described again. If
    /// its request or account has gone meanwhile, the removal has seen to that.
    fn restate(&mut self, grant: &Grant) {
        let (account, agent) = match *grant {
            Grant::Open { account, agent, .. } => (Some(account), agent),
            Grant::Shaped { request, agent, .. } => {
                let account = self.requests.get(request).map(|request| request.account);
                (account.inspect(|_| self.requests.mark(request, AMOUNTS)), agent)
            }
            Grant::Hold { .. } | Grant::Release { .. } => return,
        };
        if self.agents.get(agent).is_some() {
            self.agents.mark(agent, AMOUNTS);
        }
        if let Some(account) = account.filter(|&id| self.accounts.get(id).is_some()) {
            self.restate_usage(account);
        }
    }
}
