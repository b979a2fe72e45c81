//! Serves shaped demand strictly in order of arrival: nothing passes the first request that has to wait.
//! When nothing waits, open demand gets what is left, in turns.

use std::collections::{BTreeMap, BTreeSet};

use apportion_plugin::{
    AccountId, Agenda, AgentId, Allocator, Cause, Changes, Cluster, NoSettings, Refusal, RequestId, Round, Slots,
    Waiter,
};

#[derive(Default)]
pub struct Fifo {
    /// By serial. An entry is dropped when it reaches the front with nothing waiting.
    queue: BTreeMap<u64, RequestId>,
    serials: Slots<RequestId, u64>,
    /// Open demand, by how often it has been served.
    turns: BTreeSet<(u64, AccountId)>,
    grants: Slots<AccountId, u64>,
    agenda: Agenda,
}

impl Allocator for Fifo {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self::default())
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        changes.requests.iter().for_each(|&request| self.requeue(round, request));
        changes.accounts.iter().for_each(|&account| self.take_turn(round, account));
        self.agenda.note(round, changes);

        while let Some((_, &first)) = self.queue.first_key_value() {
            let account = round[first].account;
            match round.serve(first, &round.budget(round[account].role)) {
                Ok(()) => self.take_turn(round, account),
                Err(Refusal::NothingWaits) => drop(self.queue.pop_first()),
                Err(_) => return round.explain(Waiter::Everyone, Cause::Behind(first)),
            }
        }

        self.agenda.rewind(round.first_agent());
        while let Some(agent) = self.agenda.next(round) {
            self.offer(round, agent);
        }
        self.agenda.finish();
    }
}

impl Fifo {
    fn requeue(&mut self, cluster: &Cluster, id: RequestId) {
        if let Some(serial) = self.serials.remove(id) {
            self.queue.remove(&serial);
        }
        if let Some(request) = cluster.requests().get(id) {
            self.queue.insert(request.serial, id);
            *self.serials.slot(id) = Some(request.serial);
        }
    }

    /// Moves an account to its place among the turns, or out of them if it has no open demand.
    fn take_turn(&mut self, cluster: &Cluster, id: AccountId) {
        if let Some(grants) = self.grants.remove(id) {
            self.turns.remove(&(grants, id));
        }
        if let Some(account) = cluster.accounts().get(id).filter(|account| account.is_open()) {
            self.turns.insert((account.grants, id));
            *self.grants.slot(id) = Some(account.grants);
        }
    }

    fn offer(&mut self, round: &mut Round<'_>, agent: AgentId) {
        let mut served = Vec::new();
        for &(_, account) in &self.turns {
            let candidate = round.candidate(account, agent, &round.budget(round[account].role));
            if candidate.cut.is_some() {
                self.agenda.note_cut(round, account);
            }
            if candidate.unfit.is_some() {
                round.explain_unfit(account, agent, &candidate);
                continue;
            }
            round.offer(account, agent, &candidate.lots);
            served.push(account);
            if !round.is_offerable(agent) {
                break;
            }
        }
        served.into_iter().for_each(|account| self.take_turn(round, account));
    }
}

apportion_plugin::allocator!(Fifo);
