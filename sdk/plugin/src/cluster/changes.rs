use apportion_abi::{AccountId, AgentId, IdSet, RequestId, RoleId};

/// What is different since the policy was last called, so that its work can follow change rather than
/// the size of the cluster. On the first call, everything is. Some of the ids may have been removed.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Changes {
    /// Agents came or went, so the cluster's total is different.
    pub capacity: bool,
    /// Pools came or went, so who has reservations is different.
    pub pools: bool,
    /// Agents that came or went, or whose free resources are different.
    pub agents: IdSet<AgentId>,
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
    /// Accounts whose open demand is new, or selects other agents.
    pub opened: IdSet<AccountId>,
    /// Requests that came or went, or that have more or fewer tasks waiting or agents to avoid.
    pub requests: IdSet<RequestId>,
    /// For a placer: something has happened besides its own last placement.
    pub restated: bool,
}

impl Changes {
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.agents.clear();
        if std::mem::take(&mut self.restated) {
            (self.capacity, self.pools) = (false, false);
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
