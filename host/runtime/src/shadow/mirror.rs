//! The last that the host has said of each thing. It names what a decision is about, and puts right what
//! a candidate has assumed, all without troubling the thread that keeps the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use apportion_abi::wire::{self, Change, Removal, Rows, Subject};
use apportion_abi::{AgentId, headers};

use super::decisions::Decision;

#[derive(Default)]
pub(super) struct Mirror {
    pub(super) resources: BTreeMap<u32, String>,
    /// Each one's resource.
    pub(super) pools: BTreeMap<u32, u32>,
    pub(super) roles: BTreeMap<u32, wire::RoleInfo>,
    pub(super) hostnames: BTreeMap<u32, String>,
    pub(super) accounts: BTreeMap<u32, wire::AccountInfo>,
    pub(super) shapes: BTreeMap<u32, Vec<wire::Amount>>,
    pub(super) requests: BTreeMap<u32, wire::RequestInfo>,
    pub(super) offers: Table,
    pub(super) tasks: Table,
    free: Table,
    devices: Table,
    account_usage: Table,
    role_usage: Table,
    waiting: Table,
}

/// Rows by the id in their first cell.
#[derive(Default)]
pub(super) struct Table {
    width: u32,
    rows: BTreeMap<u32, Box<[i64]>>,
}

impl Table {
    fn note(&mut self, rows: &Rows) {
        self.width = rows.width;
        self.rows.extend(rows.slices().map(|row| (row[0] as u32, row.into())));
    }

    pub(super) fn select(&self, ids: impl IntoIterator<Item = u32>) -> Rows {
        let cells = ids.into_iter().filter_map(|id| self.rows.get(&id)).flatten().copied().collect();
        Rows { width: self.width, cells }
    }
}

impl Mirror {
    pub(super) fn note(&mut self, change: &Change) {
        match change {
            Change::Removed(Removal { subject, ids }) => ids.iter().for_each(|id| self.remove(*subject, id)),
            Change::Resources(list) => self.resources.extend(list.iter().map(|it| (it.id, it.name.clone()))),
            Change::Pools(list) => self.pools.extend(list.iter().map(|it| (it.id, it.resource))),
            Change::Roles(list) => self.roles.extend(list.iter().map(|it| (it.id, it.clone()))),
            Change::Agents(list) => self.hostnames.extend(list.iter().map(|it| (it.id, it.hostname.clone()))),
            Change::Accounts(list) => list.iter().for_each(|account| self.set_account(account)),
            Change::Shapes(list) => self.shapes.extend(list.iter().map(|it| (it.id, it.size.clone()))),
            Change::Requests(list) => self.requests.extend(list.iter().map(|it| (it.id, *it))),
            Change::Offers(rows) => self.offers.note(rows),
            Change::Tasks(rows) => self.tasks.note(rows),
            Change::Free(rows) => self.free.note(rows),
            Change::Devices(rows) => self.devices.note(rows),
            Change::AccountUsage(rows) => self.account_usage.note(rows),
            Change::RoleUsage(rows) => self.role_usage.note(rows),
            Change::Waiting(rows) => self.waiting.note(rows),
            _ => {}
        }
    }

    fn set_account(&mut self, account: &wire::AccountInfo) {
        // The host says nothing of a new account's usage, which is none.
        if self.accounts.insert(account.id, account.clone()).is_none() {
            let mut rows = Rows::of::<headers::AccountUsage>();
            rows.add(headers::AccountUsage { account: account.id.into(), grants: 0 }, [(0, 0); 0]);
            self.account_usage.note(&rows);
        }
    }

    fn remove(&mut self, subject: Subject, id: &u32) {
        match subject {
            Subject::Pool => drop(self.pools.remove(id)),
            Subject::Role => drop((self.roles.remove(id), self.role_usage.rows.remove(id))),
            Subject::Agent => {
                drop((self.hostnames.remove(id), self.free.rows.remove(id), self.devices.rows.remove(id)))
            }
            Subject::Account => drop((self.accounts.remove(id), self.account_usage.rows.remove(id))),
            Subject::Shape => drop(self.shapes.remove(id)),
            Subject::Request => drop((self.requests.remove(id), self.waiting.rows.remove(id))),
            Subject::Offer => drop(self.offers.rows.remove(id)),
            Subject::Task => drop(self.tasks.rows.remove(id)),
            Subject::Selector | Subject::Filter | Subject::Placeholder => {}
        }
    }

    /// Describes again what these grants touch, as the host does for a grant that it drops, and the `supposed` agents.
    pub(super) fn restate<'a>(
        &self,
        decisions: impl Iterator<Item = &'a Decision>,
        supposed: &[AgentId],
    ) -> Vec<Change> {
        let (mut agents, mut accounts, mut requests) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        agents.extend(supposed.iter().map(|agent| agent.0));
        for decision in decisions {
            match *decision {
                Decision::Offer { account, agent, .. } => drop((accounts.insert(account), agents.insert(agent))),
                Decision::Place { request, agent, .. } => drop((requests.insert(request), agents.insert(agent))),
                _ => {}
            }
        }
        accounts.extend(requests.iter().filter_map(|id| self.requests.get(id)).map(|request| request.account));
        let own_roles = accounts.iter().filter_map(|id| self.accounts.get(id)).map(|account| account.role);
        let path = |role| successors(Some(role), |role| self.roles.get(role)?.parent);
        let roles: BTreeSet<_> = own_roles.flat_map(path).collect();

        let restate = |table: &Table, ids: &BTreeSet<u32>, change: fn(Rows) -> Change| {
            Some(table.select(ids.iter().copied())).filter(|rows| !rows.cells.is_empty()).map(change)
        };
        let changes = [
            restate(&self.free, &agents, Change::Free),
            restate(&self.devices, &agents, Change::Devices),
            restate(&self.account_usage, &accounts, Change::AccountUsage),
            restate(&self.role_usage, &roles, Change::RoleUsage),
            restate(&self.waiting, &requests, Change::Waiting),
        ];
        changes.into_iter().flatten().collect()
    }
}
