//! What a policy knows of the cluster.

use std::collections::BTreeMap;

use apportion_abi::Update;
use apportion_abi::headers::{self, Header};
use apportion_abi::wire::{self, Change, Rows, Subject};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Picture {
    pub resources: BTreeMap<u32, wire::ResourceInfo>,
    pub roles: BTreeMap<u32, wire::RoleInfo>,
    pub pools: BTreeMap<u32, wire::PoolInfo>,
    pub agents: BTreeMap<u32, wire::AgentInfo>,
    pub accounts: BTreeMap<u32, wire::AccountInfo>,
    pub requests: BTreeMap<u32, wire::RequestInfo>,
    pub history: BTreeMap<u32, wire::PastUsage>,
    shapes: BTreeMap<u32, wire::ShapeInfo>,
    /// The cells after the id, by table and id. A row of zeros is the same as none.
    rows: BTreeMap<(Table, u32), Vec<i64>>,
    /// By selector and agent.
    selected: BTreeMap<(u32, u32), bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Table {
    Totals,
    Free,
    Devices,
    AccountUsage,
    RoleUsage,
    Waiting,
    Avoided,
    Filters,
    Offers,
    Tasks,
    Placeholders,
}

impl Picture {
    pub fn apply(&mut self, updates: Vec<Update>) {
        for update in updates {
            let Update::Change(change) = update else { continue };
            match change {
                Change::Removed(removal) => removal.ids.iter().for_each(|&id| self.remove(removal.subject, id)),
                Change::Resources(list) => self.resources.extend(list.into_iter().map(|info| (info.id, info))),
                Change::Roles(list) => self.roles.extend(list.into_iter().map(|info| (info.id, info))),
                Change::Pools(list) => self.pools.extend(list.into_iter().map(|info| (info.id, info))),
                Change::Agents(list) => self.agents.extend(list.into_iter().map(|info| (info.id, info))),
                Change::Accounts(list) => self.accounts.extend(list.into_iter().map(|info| (info.id, info))),
                Change::Shapes(list) => self.shapes.extend(list.into_iter().map(|info| (info.id, info))),
                Change::Requests(list) => self.requests.extend(list.into_iter().map(|info| (info.id, info))),
                Change::History(list) => self.history.extend(list.into_iter().map(|past| (past.role, past))),
                Change::Selectors(rows) => self.select(&rows),
                Change::Totals(rows) => self.replace(Table::Totals, &rows),
                Change::Free(rows) => self.replace(Table::Free, &rows),
                Change::Devices(rows) => self.replace(Table::Devices, &rows),
                Change::AccountUsage(rows) => self.replace(Table::AccountUsage, &rows),
                Change::RoleUsage(rows) => self.replace(Table::RoleUsage, &rows),
                Change::Waiting(rows) => self.replace(Table::Waiting, &rows),
                Change::Avoided(rows) => self.replace(Table::Avoided, &rows),
                Change::Filters(rows) => self.replace(Table::Filters, &rows),
                Change::Offers(rows) => self.replace(Table::Offers, &rows),
                Change::Tasks(rows) => self.replace(Table::Tasks, &rows),
                Change::Placeholders(rows) => self.replace(Table::Placeholders, &rows),
                Change::MinimumOffer(_) | Change::Taken(_) | Change::Properties(_) => {}
            }
        }
    }

    /// The pools of which an agent has some free, with the amounts.
    pub fn free(&self, agent: u32) -> Vec<(u32, i64)> {
        let pairs = self.rows.get(&(Table::Free, agent)).map_or(&[][..], |cells| &cells[1..]);
        pairs.chunks(2).map(|pair| (pair[0] as u32, pair[1])).collect()
    }

    pub fn waiting(&self, request: u32) -> i64 {
        self.header::<headers::Waiting>(Table::Waiting, request).map_or(0, |it| it.waiting.into())
    }

    pub fn offers(&self) -> Vec<u32> {
        self.rows.keys().filter(|(table, _)| *table == Table::Offers).map(|&(_, id)| id).collect()
    }

    pub fn agent_of_task(&self, task: u32) -> u32 {
        self.header::<headers::Task>(Table::Tasks, task).unwrap().agent.0
    }

    /// In order of launch time, and then of id.
    pub fn tasks(&self) -> Vec<u32> {
        let tasks = self.rows.iter().filter(|((table, _), _)| *table == Table::Tasks);
        let mut tasks: Vec<_> =
            tasks.map(|(&(table, id), _)| (self.header::<headers::Task>(table, id).unwrap().launched_at, id)).collect();
        tasks.sort_unstable();
        tasks.into_iter().map(|(_, id)| id).collect()
    }

    fn header<H: Header>(&self, table: Table, id: u32) -> Option<H> {
        H::read(&[&[id.into()], &self.rows.get(&(table, id))?[..]].concat())
    }

    fn remove(&mut self, subject: Subject, id: u32) {
        match subject {
            Subject::Pool => _ = self.pools.remove(&id),
            Subject::Role => _ = (self.roles.remove(&id), self.history.remove(&id)),
            Subject::Account => _ = self.accounts.remove(&id),
            Subject::Shape => _ = self.shapes.remove(&id),
            Subject::Request => _ = self.requests.remove(&id),
            Subject::Selector => self.selected.retain(|&(selector, _), _| selector != id),
            Subject::Agent => {
                self.agents.remove(&id);
                self.selected.retain(|&(_, agent), _| agent != id);
            }
            Subject::Filter | Subject::Offer | Subject::Task | Subject::Placeholder => {}
        }
        self.rows.retain(|&(table, owner), _| (table.subject(), owner) != (subject, id));
    }

    fn replace(&mut self, table: Table, rows: &Rows) {
        let (width, mut rest) = (rows.width as usize, rows.cells.as_slice());
        while !rest.is_empty() {
            let (row, later) = rest.split_at(width + 1 + 2 * rest[width] as usize);
            let (key, cells) = ((table, row[0] as u32), &row[1..]);
            if cells.iter().all(|&cell| cell == 0) {
                self.rows.remove(&key);
            } else {
                self.rows.insert(key, cells.to_vec());
            }
            rest = later;
        }
    }

    fn select(&mut self, rows: &Rows) {
        for row in rows.iter::<1>() {
            for (word, bits) in row.pairs::<u32>() {
                for &agent in self.agents.keys().filter(|&&agent| agent / 64 == word) {
                    self.selected.insert((row.id(0), agent), bits >> (agent % 64) & 1 == 1);
                }
            }
        }
    }
}

impl Table {
    fn subject(self) -> Subject {
        match self {
            Self::Totals | Self::Free | Self::Devices => Subject::Agent,
            Self::AccountUsage => Subject::Account,
            Self::RoleUsage => Subject::Role,
            Self::Waiting | Self::Avoided => Subject::Request,
            Self::Filters => Subject::Filter,
            Self::Offers => Subject::Offer,
            Self::Tasks => Subject::Task,
            Self::Placeholders => Subject::Placeholder,
        }
    }
}
