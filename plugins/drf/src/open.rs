//! Offering one agent to open demand.

use apportion_plugin::{AccountId, AgentId, Candidate, Cause, Cluster, Round, Waiter};
use smallvec::SmallVec;

use crate::order::Lane;
use crate::{Drf, Stage};

impl Drf {
    /// What an account would be offered in this stage, unless it has no part in it on this agent.
    #[inline(always)]
    fn candidate(&self, cluster: &Cluster, account: AccountId, agent: AgentId, stage: Stage) -> Option<Candidate> {
        let role = cluster[account].role;
        if stage == Stage::Guarantees
            && !self.shaped.guarantees.claims(role).overlaps(&cluster[agent].free().unreserved())
        {
            return None;
        }
        // An offer takes all that it may, so lending waits until everyone who is short has had a turn.
        let budget = self.shaped.guarantees.offer_budget(cluster, role, stage == Stage::Everyone);
        Some(cluster.candidate(account, agent, &budget))
    }

    /// Whether the agent would be offered to somebody who comes after the account `shaped`: one that is no poorer, or
    /// has had its turn.
    pub(crate) fn would_pass(&self, cluster: &Cluster, shaped: AccountId, agent: AgentId, stage: Stage) -> bool {
        let mut has_taker = false;
        for account in self.order.walk(stage.open()).take_while(|_| cluster.is_offerable(agent)) {
            let candidate = self.candidate(cluster, account, agent, stage).filter(|it| it.unfit.is_none());
            let Some(Candidate { lots, .. }) = candidate else { continue };
            if stage == Stage::Guarantees || !cluster.has_had_its_turn(account, agent, &lots) {
                return !self.order.precedes(account, shaped);
            }
            has_taker = true;
        }
        has_taker
    }

    /// Goes through the accounts in the order that they have at the start, for as long as anything is left.
    #[inline]
    pub(crate) fn offer(&mut self, round: &mut Round<'_>, agent: AgentId, stage: Stage) {
        if self.shaped.keeps(agent) || !self.is_worth_a_walk(round, agent, stage) {
            return;
        }
        if self.offer_in_order(round, agent, stage) && round.is_offerable(agent) {
            round.start_turns_again(agent);
            self.offer_in_order(round, agent, stage);
        }
    }

    /// Returns whether it passed over anybody for having had their turn.
    #[inline]
    fn offer_in_order(&mut self, round: &mut Round<'_>, agent: AgentId, stage: Stage) -> bool {
        let mut has_passed_over = false;
        let mut served = SmallVec::<[AccountId; 4]>::new();
        let mut leaving = SmallVec::<[(AccountId, Lane); 4]>::new();
        for account in self.order.walk(stage.open()) {
            let role = round[account].role;
            let Some(candidate) = self.candidate(round, account, agent, stage) else {
                leaving.extend((!self.shaped.guarantees.is_owed(role)).then_some((account, Lane::OpenOwed)));
                continue;
            };
            if candidate.cut.is_some() {
                self.agenda.note_cut(round, account);
                if self.shaped.guarantees.is_keeping_any() {
                    self.agenda.hold_back(agent);
                }
            }
            if candidate.unfit.is_some() {
                round.explain_unfit(account, agent, &candidate);
                if candidate.cut.is_some() && round.is_capped(account) {
                    leaving.extend([(account, Lane::Open), (account, Lane::OpenOwed)]);
                }
                continue;
            }
            if stage == Stage::Everyone && round.has_had_its_turn(account, agent, &candidate.lots) {
                has_passed_over = true;
                continue;
            }
            round.offer(account, agent, &candidate.lots);
            self.shaped.guarantees.recount(round, role);
            served.push(account);
            if !round.is_offerable(agent) {
                break;
            }
        }
        leaving.into_iter().for_each(|(account, lane)| self.order.set(account, lane, false));
        served.iter().for_each(|&account| self.note_grant(round, account, None));
        served.into_iter().for_each(|account| self.order.rerank(round, account));
        has_passed_over
    }

    /// Rules out, without asking each account, an agent that guarantees leave nothing of.
    #[inline]
    fn is_worth_a_walk(&mut self, round: &mut Round<'_>, agent: AgentId, stage: Stage) -> bool {
        if !round.is_offerable(agent) || !self.shaped.guarantees.is_keeping_any() {
            return round.is_offerable(agent) && stage == Stage::Everyone;
        }
        let (free, unreserved) = (round[agent].free(), round[agent].free().unreserved());
        if stage == Stage::Guarantees {
            return self.shaped.guarantees.required().overlaps(&unreserved);
        }
        // Whoever has a claim on what is here has had their turn in the first stage.
        let spare =
            unreserved.iter().map(|(id, amount)| (id, amount.min(self.shaped.guarantees.spare(round, id)))).collect();
        if round.meets_minimum(&spare) || !free.special.is_empty() {
            return true;
        }
        let kept = unreserved.iter().find(|&(resource, amount)| spare[resource] < amount);
        if let Some((kept, _)) = kept {
            round.explain(Waiter::Everyone, Cause::Headroom(kept));
        }
        self.agenda.hold_back(agent);
        false
    }
}
