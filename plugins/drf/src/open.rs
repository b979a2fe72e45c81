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
        if stage == Stage::Guarantees && !self.guarantees.claims(role).overlaps(&cluster[agent].free().unreserved()) {
            return None;
        }
        // An offer takes all that it may, so lending waits until everyone who is short has had a turn.
        let budget = self.guarantees.budget_if(cluster, role, stage == Stage::Everyone);
        Some(cluster.candidate(account, agent, &budget))
    }

    pub(crate) fn first_taker(&self, cluster: &Cluster, agent: AgentId, stage: Stage) -> Option<AccountId> {
        let takes =
            |&account: &AccountId| self.candidate(cluster, account, agent, stage).is_some_and(|it| it.unfit.is_none());
        if cluster.is_offerable(agent) { self.order.walk(stage.open()).find(takes) } else { None }
    }

    /// Goes through the accounts in the order that they have at the start, for as long as anything is left.
    #[inline]
    pub(crate) fn offer(&mut self, round: &mut Round<'_>, agent: AgentId, stage: Stage) {
        if !self.is_worth_a_walk(round, agent, stage) {
            return;
        }
        let mut served = SmallVec::<[AccountId; 4]>::new();
        let mut leaving = SmallVec::<[(AccountId, Lane); 4]>::new();
        for account in self.order.walk(stage.open()) {
            let role = round[account].role;
            let Some(candidate) = self.candidate(round, account, agent, stage) else {
                leaving.extend((!self.guarantees.is_owed(role)).then_some((account, Lane::OpenOwed)));
                continue;
            };
            if candidate.cut.is_some() {
                self.agenda.note_cut(round, account);
                if self.guarantees.is_keeping_any() {
                    self.held_back.insert(agent);
                }
            }
            if candidate.unfit.is_some() {
                round.explain_unfit(account, agent, &candidate);
                if candidate.cut.is_some() && round.is_capped(account) {
                    leaving.extend([(account, Lane::Open), (account, Lane::OpenOwed)]);
                }
                continue;
            }
            round.offer(account, agent, &candidate.lots);
            self.guarantees.recount(round, role);
            served.push(account);
            if !round.is_offerable(agent) {
                break;
            }
        }
        leaving.into_iter().for_each(|(account, lane)| self.order.set(account, lane, false));
        served.iter().for_each(|&account| self.gangs.note_grant(account, &mut self.order));
        served.into_iter().for_each(|account| self.order.rerank(round, account));
    }

    /// Rules out, without asking each account, an agent that guarantees leave nothing of.
    #[inline]
    fn is_worth_a_walk(&mut self, round: &mut Round<'_>, agent: AgentId, stage: Stage) -> bool {
        if !round.is_offerable(agent) || !self.guarantees.is_keeping_any() {
            return round.is_offerable(agent) && stage == Stage::Everyone;
        }
        let (free, unreserved) = (round[agent].free(), round[agent].free().unreserved());
        if stage == Stage::Guarantees {
            return self.guarantees.required().overlaps(&unreserved);
        }
        // Whoever has a claim on what is here has had their turn in the first stage.
        let spare = unreserved.iter().map(|(id, amount)| (id, amount.min(self.guarantees.spare(round, id)))).collect();
        if round.meets_minimum(&spare) || !free.special.is_empty() {
            return true;
        }
        let kept = unreserved.iter().find(|&(resource, amount)| spare[resource] < amount);
        if let Some((kept, _)) = kept {
            round.explain(Waiter::Everyone, Cause::Headroom(kept));
        }
        self.held_back.insert(agent);
        false
    }
}
