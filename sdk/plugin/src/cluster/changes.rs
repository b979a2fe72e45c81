use std::collections::BTreeSet;

use apportion_abi::{AccountId, AgentId, IdSet, RequestId, RoleId};

use super::Cluster;

/// What is different since the policy was last called, so that its work can follow change rather than
/// the size of the cluster. On the first call, everything is. Some of the ids may have been removed.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Changes {
    /// An agent has more or less of some resource in total.
    pub capacity: bool,
    /// Agents came or went, or differ in their attributes or in capacity that is not revocable.
    pub fleet: bool,
    /// A plain pool came or went, or a role has its first reservation or has lost its last.
    pub pools: bool,
    /// Some role's guarantee or limit is different.
    pub quota: bool,
    /// Agents that are different in any way.
    pub agents: IdSet<AgentId>,
    /// Agents that are new, have become active, have more of some pool in total, or admit work that they did not.
    pub grown: IdSet<AgentId>,
    /// Agents that have more of something free.
    pub freed: IdSet<AgentId>,
    /// Agents on which a filter has ended or covers less.
    pub unfiltered: IdSet<AgentId>,
    /// Roles that are different in any way.
    pub roles: IdSet<RoleId>,
    /// Roles whose quota may now allow more.
    pub loosened: IdSet<RoleId>,
    /// Accounts that are different in any way.
    pub accounts: IdSet<AccountId>,
    /// Accounts whose open demand is new, selects other agents or has other capabilities.
    pub opened: IdSet<AccountId>,
    /// Requests that came or went, or that differ in tasks waiting, placeholders or agents to avoid.
    pub requests: IdSet<RequestId>,
    /// Users whose past usage is different.
    pub users: BTreeSet<String>,
    /// How many of the last [`Cluster::endings`] are new.
    pub endings: usize,
    /// When the oldest of the new offers was made.
    pub offered_since: Option<i64>,
    /// Anything at all has happened. For a placer, its own last placement does not count.
    pub restated: bool,
    has_had_a_round: bool,
}

impl Changes {
    /// Makes whatever came before the first round read as one description of everything. A policy that is
    /// warmed for a swap hears of things that come and go before it has ever been called.
    #[inline]
    pub(crate) fn begin_round(&mut self, cluster: &Cluster) {
        if std::mem::replace(&mut self.has_had_a_round, true) {
            return;
        }
        for agents in [&mut self.agents, &mut self.grown, &mut self.freed, &mut self.unfiltered] {
            agents.retain(|id| cluster.agents().get(id).is_some());
            agents.sort();
        }
        for accounts in [&mut self.accounts, &mut self.opened] {
            accounts.retain(|id| cluster.accounts().get(id).is_some());
        }
        self.requests.retain(|id| cluster.requests().get(id).is_some());
        self.loosened.retain(|id| cluster.roles().get(id).is_some());

        self.roles.clear();
        self.roles.extend(roles_from_the_top(cluster));
    }

    /// Makes the next call read like a first one, for a policy that has been made anew.
    pub(crate) fn start_over(&mut self, cluster: &Cluster) {
        self.add_everything(cluster);
        self.endings = cluster.endings().len();
    }

    /// Counts all that exists as different. The ids of what has been removed stay.
    pub(crate) fn add_everything(&mut self, cluster: &Cluster) {
        (self.capacity, self.fleet, self.pools, self.quota, self.restated) = (true, true, true, true, true);
        for agents in [&mut self.agents, &mut self.grown, &mut self.freed, &mut self.unfiltered] {
            agents.extend(cluster.agents().iter().map(|(id, _)| id));
            agents.sort();
        }
        self.accounts.extend(cluster.accounts().iter().map(|(id, _)| id));
        self.opened.extend(cluster.accounts().iter().filter(|(_, account)| account.is_open()).map(|(id, _)| id));
        self.requests.extend(cluster.requests().iter().map(|(id, _)| id));
        self.users.extend(cluster.users.keys().cloned());
        self.offered_since = cluster.offers().iter().map(|(_, offer)| offer.made_at).min();

        let roles = roles_from_the_top(cluster);
        self.loosened.extend(roles.iter().copied());
        self.roles.retain(|id| cluster.roles().get(id).is_none());
        self.roles.extend(roles);
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.agents.clear();
        if std::mem::take(&mut self.restated) {
            (self.capacity, self.fleet, self.pools, self.quota) = (false, false, false, false);
            (self.offered_since, self.endings) = (None, 0);
            self.users.clear();
            self.grown.clear();
            self.freed.clear();
            self.unfiltered.clear();
            self.roles.clear();
            self.loosened.clear();
            self.accounts.clear();
            self.opened.clear();
            self.requests.clear();
        }
    }
}

fn roles_from_the_top(cluster: &Cluster) -> Vec<RoleId> {
    let mut roles: Vec<_> = cluster.roles().iter().map(|(id, _)| id).collect();
    roles.sort_by_key(|&id| cluster.path(id).count());
    roles
}
