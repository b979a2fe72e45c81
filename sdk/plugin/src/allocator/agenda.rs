use apportion_abi::{AccountId, AgentId, Amounts, IdSet, RoleId};

use crate::{Budget, Changes, Cluster, Guarantees, Round, Waitlist};

/// The agents that are worth offering to open demand.
///
/// An agent that nobody took last time is left alone until something changes that might make somebody
/// take it. So a round costs what has changed, however many agents sit idle.
#[derive(Debug, Default)]
pub struct Agenda {
    agents: IdSet<AgentId>,
    /// Accounts that have yet to be tried on the agents that have not changed.
    fresh: IdSet<AccountId>,
    limited: Waitlist<AccountId>,
    /// Agents on which something free was kept from open demand for the sake of a guarantee.
    held_back: IdSet<AgentId>,
    /// What was spare of each guaranteed resource when the last round ended.
    last_surplus: Amounts,
    /// How far the current pass has got, in `agents` and in ids.
    cursor: (usize, u32),
    /// The pass runs from this agent to the last, and then from the start up to it.
    first: u32,
    has_wrapped: bool,
}

impl Agenda {
    /// Takes in a round's changes. Returns the accounts that may now want agents that have not changed.
    pub fn note(&mut self, cluster: &Cluster, changes: &Changes) -> &[AccountId] {
        self.agents.extend(changes.freed.iter().chain(changes.unfiltered.iter()).copied());
        self.fresh.extend(changes.opened.iter().copied().chain(self.limited.release(changes)));
        if changes.pools {
            self.fresh.extend(cluster.accounts().iter().map(|(id, _)| id));
        }
        self.fresh.retain(|id| cluster.accounts().get(id).is_some_and(|account| account.is_open()));
        &self.fresh
    }

    /// Puts an agent on the agenda for a reason of the allocator's own. Call it before a pass.
    pub fn add(&mut self, agent: AgentId) {
        self.agents.insert(agent);
    }

    /// Says that guarantees have cut what could be offered on `agent`.
    #[inline]
    pub fn hold_back(&mut self, agent: AgentId) {
        self.held_back.insert(agent);
    }

    /// Remembers what guarantees have left over after a round's grants.
    pub fn note_surplus(&mut self, cluster: &Cluster, guarantees: &Guarantees) {
        if !self.held_back.is_empty() {
            self.last_surplus = guarantees.surplus(cluster);
        }
    }

    /// Puts the agents that were held back on the agenda, if guarantees may allow more than they did.
    pub fn release_held_back(
        &mut self,
        cluster: &Cluster,
        changes: &Changes,
        guarantees: &Guarantees,
        newly_owed: &[RoleId],
    ) {
        let has_more = || !self.last_surplus.covers(&guarantees.surplus(cluster));
        if !self.held_back.is_empty() && (!changes.loosened.is_empty() || !newly_owed.is_empty() || has_more()) {
            self.agents.extend(std::iter::from_fn(|| self.held_back.pop()));
        }
    }

    /// Has all open demand tried on every agent again.
    pub(super) fn reopen(&mut self, cluster: &Cluster) {
        self.fresh.extend(cluster.accounts().iter().filter(|(_, account)| account.is_open()).map(|(id, _)| id));
    }

    /// Offers `account` all that it may have of `agent` and returns true, or records why not.
    #[inline]
    pub fn offer(&mut self, round: &mut Round<'_>, account: AccountId, agent: AgentId, budget: &Budget) -> bool {
        let candidate = round.candidate(account, agent, budget);
        if candidate.cut.is_some() {
            self.note_cut(round, account);
        }
        match candidate.unfit {
            Some(_) => round.explain_unfit(account, agent, &candidate),
            None => round.offer(account, agent, &candidate.lots),
        }
        candidate.unfit.is_none()
    }

    /// Says that quota has cut what `account` could be offered, so that it is tried on every agent
    /// again once that quota loosens.
    pub fn note_cut(&mut self, cluster: &Cluster, account: AccountId) {
        self.limited.add(cluster, cluster[account].role, account);
    }

    /// Starts a pass over the agenda, at `first`. A round may make several.
    pub fn rewind(&mut self, first: AgentId) {
        self.agents.sort();
        self.cursor = (self.agents.partition_point(|&agent| agent < first), first.0);
        (self.first, self.has_wrapped) = (first.0, false);
    }

    /// The next agent of this pass, going round in order of id.
    #[inline]
    pub fn next(&mut self, cluster: &Cluster) -> Option<AgentId> {
        loop {
            let listed = self.agents.get(self.cursor.0).copied();
            let any = if self.fresh.is_empty() { None } else { cluster.offerable.next(self.cursor.1) };
            let next = listed.zip(any).map(|(listed, any)| listed.min(any)).or(listed).or(any);
            let agent = match next {
                _ if self.has_wrapped => next.filter(|agent| agent.0 < self.first)?,
                Some(agent) => agent,
                None => {
                    (self.cursor, self.has_wrapped) = ((0, 0), true);
                    continue;
                }
            };
            self.cursor = (self.cursor.0 + usize::from(listed == Some(agent)), agent.0 + 1);
            if cluster.is_offerable(agent) && (listed == Some(agent) || self.suits_fresh_account(cluster, agent)) {
                return Some(agent);
            }
        }
    }

    fn suits_fresh_account(&mut self, cluster: &Cluster, agent: AgentId) -> bool {
        let mut any_capped = false;
        let suits = self.fresh.iter().any(|&account| {
            let role = cluster[account].role;
            let candidate = cluster.candidate(account, agent, &cluster.budget(role));
            if candidate.cut.is_some() {
                self.limited.add(cluster, role, account);
                any_capped |= cluster.is_capped(account);
            }
            candidate.unfit.is_none()
        });
        if any_capped {
            self.fresh.retain(|account| {
                let is_capped = cluster.is_capped(account);
                if is_capped {
                    self.limited.add(cluster, cluster[account].role, account);
                }
                !is_capped
            });
        }
        suits
    }

    /// Empties the agenda, once every agent on it has been offered to all who might take it.
    pub fn finish(&mut self) {
        self.agents.clear();
        self.fresh.clear();
    }
}
