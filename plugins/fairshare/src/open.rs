//! Offering agents to open demand, one at each of its turns.

use std::collections::BTreeSet;

use apportion_plugin::{AccountId, AgentId, Round};
use rustc_hash::FxHashMap;

use crate::Fairshare;

/// How far one round's offers have got.
#[derive(Default)]
pub(crate) struct Offering {
    /// The agents that may yet be taken, each with its place on the agenda.
    agents: BTreeSet<(usize, AgentId)>,
    next_places: FxHashMap<AccountId, usize>,
    /// The agents that somebody was not offered for having had their turn.
    withheld: BTreeSet<AgentId>,
}

impl Offering {
    pub(crate) fn has_agents(&self) -> bool {
        !self.agents.is_empty()
    }
}

impl Fairshare {
    pub(crate) fn start_offering(&mut self, round: &Round<'_>) -> Offering {
        self.agenda.rewind(round.first_agent());
        Offering { agents: std::iter::from_fn(|| self.agenda.next(round)).enumerate().collect(), ..Offering::default() }
    }

    /// Offers the account the next agent that it would take, if there is one.
    pub(crate) fn offer(
        &mut self,
        round: &mut Round<'_>,
        account: AccountId,
        is_owed: bool,
        offering: &mut Offering,
    ) -> bool {
        let (role, next_place) = (round[account].role, offering.next_places.entry(account).or_default());
        // An offer takes all that it may, so lending waits until everyone who is short has had a turn.
        let budget = self.backfilling.guarantees.offer_budget(round, role, !is_owed);
        while let Some(&(place, agent)) = offering.agents.range((*next_place, AgentId(0))..).next() {
            *next_place = place + 1;
            if self.backfilling.keeps(agent) || !round.is_offerable(agent) {
                offering.agents.remove(&(place, agent));
                continue;
            }
            let candidate = round.candidate(account, agent, &budget);
            if candidate.cut.is_some() && self.backfilling.guarantees.is_keeping_any() {
                self.agenda.hold_back(agent);
            }
            if candidate.unfit.is_none() && round.has_had_its_turn(account, agent, &candidate.lots) {
                offering.withheld.insert(agent);
            } else if self.agenda.offer(round, account, agent, &budget) {
                self.backfilling.guarantees.recount(round, role);
                self.backfilling.note_passing(round);
                offering.agents.extract_if((place, agent)..=(place, agent), |_| !round.is_offerable(agent)).count();
                return true;
            } else if round.is_capped(account) {
                self.agenda.note_cut(round, account);
                break;
            }
        }
        false
    }

    pub(crate) fn finish_offering(&mut self, round: &mut Round<'_>, offering: Offering) {
        self.agenda.finish();
        self.agenda.note_surplus(round, &self.backfilling.guarantees);
        for agent in offering.withheld {
            if round.is_offerable(agent) && !self.backfilling.keeps(agent) {
                round.start_turns_again(agent);
                self.agenda.add(agent);
                round.wake_at(round.now());
            }
        }
    }
}
