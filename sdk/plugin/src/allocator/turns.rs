use std::collections::BTreeSet;

use apportion_abi::{AccountId, AgentId, RoleId};

use crate::{Agenda, Budget, Changes, Cluster, Round, Slots};

/// Serves open demand in turns: each agent goes first to whoever has been served least often.
#[derive(Debug, Default)]
pub struct Turns {
    /// The agents that [`Turns::offer`] will go through.
    pub agenda: Agenda,
    order: BTreeSet<(u64, AccountId)>,
    grants: Slots<AccountId, u64>,
}

impl Turns {
    /// Takes in a round's changes.
    pub fn note(&mut self, cluster: &Cluster, changes: &Changes) {
        changes.accounts.iter().for_each(|&account| self.requeue(cluster, account));
        self.agenda.note(cluster, changes);
    }

    /// Moves an account to its place in the order, or out of it if it has no open demand.
    pub fn requeue(&mut self, cluster: &Cluster, id: AccountId) {
        if let Some(grants) = self.grants.remove(id) {
            self.order.remove(&(grants, id));
        }
        if let Some(account) = cluster.accounts().get(id).filter(|account| account.is_open()) {
            self.order.insert((account.grants, id));
            *self.grants.slot(id) = Some(account.grants);
        }
    }

    /// Offers the agents on the agenda, but for those that are `kept`, within each role's `budget`. Returns whether
    /// it made any offer.
    pub fn offer(
        &mut self,
        round: &mut Round<'_>,
        kept: impl Fn(AgentId) -> bool,
        budget: impl Fn(&Cluster, RoleId) -> Budget,
    ) -> bool {
        self.agenda.rewind(round.first_agent());
        let (mut served, mut has_offered) = (Vec::new(), false);
        while let Some(agent) = self.agenda.next(round) {
            if kept(agent) {
                continue;
            }
            for &(_, account) in &self.order {
                if self.agenda.offer(round, account, agent, &budget(round, round[account].role)) {
                    served.push(account);
                    if !round.is_offerable(agent) {
                        break;
                    }
                }
            }
            has_offered |= !served.is_empty();
            served.drain(..).for_each(|account| self.requeue(round, account));
        }
        self.agenda.finish();
        has_offered
    }
}
