//! Keeping track of what policies have not been told yet.

use apportion_abi::wire::{Change, Removal, Subject, Topics};
use apportion_abi::{
    AccountId, AgentId, FilterId, IdSet, OfferId, PlaceholderId, PoolId, RequestId, ResourceId, RoleId, SelectorId,
    ShapeId, TaskId,
};

use crate::cluster::Timer;
use crate::filters::items_in;
use crate::{Cluster, Time};

/// Enough for a round in which one job comes or goes.
const USUAL_CHANGES: usize = 16;

/// The things to describe, by the table that describes them. Ids of removed things do no harm.
#[derive(Debug, Default)]
pub(crate) struct Selection {
    pub(super) resources: IdSet<ResourceId>,
    pub(super) pools: IdSet<PoolId>,
    pub(super) roles: IdSet<RoleId>,
    pub(crate) agents: IdSet<AgentId>,
    pub(crate) selectors: IdSet<SelectorId>,
    pub(crate) accounts: IdSet<AccountId>,
    pub(crate) shapes: IdSet<ShapeId>,
    pub(crate) requests: IdSet<RequestId>,
    pub(crate) free: IdSet<AgentId>,
    pub(crate) account_usage: IdSet<AccountId>,
    pub(crate) role_usage: IdSet<RoleId>,
    pub(super) history: IdSet<RoleId>,
    pub(crate) waiting: IdSet<RequestId>,
    pub(crate) avoided: IdSet<RequestId>,
    pub(crate) filters: IdSet<FilterId>,
    pub(crate) offers: IdSet<OfferId>,
    pub(crate) tasks: IdSet<TaskId>,
    pub(crate) placeholders: IdSet<PlaceholderId>,
}

impl Selection {
    fn clear(&mut self) {
        self.resources.clear();
        self.pools.clear();
        self.roles.clear();
        self.agents.clear();
        self.selectors.clear();
        self.accounts.clear();
        self.shapes.clear();
        self.requests.clear();
        self.free.clear();
        self.account_usage.clear();
        self.role_usage.clear();
        self.history.clear();
        self.waiting.clear();
        self.avoided.clear();
        self.filters.clear();
        self.offers.clear();
        self.tasks.clear();
        self.placeholders.clear();
    }
}

#[derive(Debug, Default)]
pub(crate) struct Feed {
    changed: Selection,
    round_due: bool,
    has_moved_placeholders: bool,
    /// When a round is to run even if nothing changes.
    alarm: Option<Time>,
}

impl Feed {
    /// The place to note a change, which calls for a round.
    #[inline]
    pub(crate) fn mark(&mut self) -> &mut Selection {
        self.round_due = true;
        &mut self.changed
    }

    /// For removals and other changes that are noted where they happen.
    pub(crate) fn call_for_round(&mut self) {
        self.round_due = true;
    }

    pub(super) fn is_round_due(&self) -> bool {
        self.round_due
    }

    /// Whether anything has called for a round since the last time that this was asked.
    pub(super) fn take_round_due(&mut self) -> bool {
        std::mem::take(&mut self.round_due)
    }

    /// A placeholder has come or gone, which changes what is free in ways that policies cannot foresee.
    pub(crate) fn note_placeholder_moved(&mut self) {
        self.has_moved_placeholders = true;
    }

    pub(super) fn take_placeholders_moved(&mut self) -> bool {
        std::mem::take(&mut self.has_moved_placeholders)
    }
}

impl Cluster {
    pub(super) fn set_alarm(&mut self, alarm: Option<Time>) {
        let former = std::mem::replace(&mut self.feed.alarm, alarm);
        self.cancel(former, Timer::Round);
        self.timers.extend(alarm.map(|alarm| (alarm, Timer::Round)));
    }

    /// What has changed since the last call, as far as it concerns `topics`.
    pub(super) fn take_changes(&mut self, topics: Option<Topics>) -> Vec<Change> {
        (self.feed.round_due, self.feed.has_moved_placeholders) = (false, false);
        self.gather_changes();
        let removed_roles = self.roles.nodes.recycle();
        self.update_history(&removed_roles);
        // Referrers come before what they refer to.
        let removals = [
            (Subject::Filter, self.filters.recycle()),
            (Subject::Offer, self.offers.recycle()),
            (Subject::Task, self.tasks.recycle()),
            (Subject::Placeholder, self.placeholders.recycle()),
            (Subject::Request, self.requests.recycle()),
            (Subject::Shape, self.shapes.all.recycle()),
            (Subject::Account, self.accounts.recycle()),
            (Subject::Selector, self.selectors.all.recycle()),
            (Subject::Agent, self.agents.recycle()),
            (Subject::Pool, self.catalog.pools.recycle()),
            (Subject::Role, removed_roles),
        ];
        let mut changes = Vec::with_capacity(USUAL_CHANGES);
        if let Some(topics) = topics {
            let removals = removals.into_iter().filter(|(_, ids)| !ids.is_empty());
            changes.extend(removals.map(|(subject, ids)| Change::Removed(Removal { subject, ids })));
            self.describe(&self.feed.changed, topics, &mut changes);
        }
        self.feed.changed.clear();
        changes
    }

    /// Completes the selection with what is noted elsewhere or follows from it.
    fn gather_changes(&mut self) {
        let changed = &mut self.feed.changed;
        std::mem::swap(&mut changed.resources, &mut self.catalog.changed_resources);
        std::mem::swap(&mut changed.pools, &mut self.catalog.changed_pools);
        std::mem::swap(&mut changed.roles, &mut self.roles.changed);
        changed.role_usage.extend(changed.roles.iter().copied());
        // In order of id, both the host and the policies walk their memory from front to back.
        changed.free.sort();

        // Policies see only how many ports a filter covers, and that depends on which ones are free.
        for &id in changed.free.iter() {
            let Some(agent) = self.agents.get_mut(id).filter(|agent| !agent.filters.is_empty()) else { continue };
            if agent.filters.are_outdated(&self.catalog, &agent.free) {
                agent.filters.described_against = items_in(&self.catalog, &agent.free).cloned().collect();
                changed.filters.extend(agent.filters.ids());
            }
        }
    }

    /// A round soon follows every change of usage, so this can stay off the ledger's hot paths.
    fn update_history(&mut self, removed_roles: &[u32]) {
        let Selection { roles, role_usage, history: changed, .. } = &mut self.feed.changed;
        removed_roles.iter().for_each(|&id| self.history.retire(id.into(), self.now));
        for (id, role) in self.roles.nodes.select(role_usage) {
            let is_back = roles.contains(id) && self.history.revive(id, role);
            if self.history.observe(id, role, self.now) || is_back {
                changed.insert(id);
            }
        }
    }

    /// Everything that concerns `topics`, for a policy that knows nothing. To follow on with later
    /// rounds' changes, take it straight after [`Cluster::begin_round`].
    pub fn snapshot(&self, topics: Topics) -> Vec<Change> {
        let mut all = Selection::default();
        all.resources.extend(self.catalog.resources().map(|(id, _)| id));
        all.pools.extend(self.catalog.pools.ids());
        all.selectors.extend(self.selectors.all.ids());
        all.shapes.extend(self.shapes.all.ids());
        all.filters.extend(self.filters.ids());
        all.offers.extend(self.offers.ids());
        all.tasks.extend(self.tasks.ids());
        all.placeholders.extend(self.placeholders.ids());
        for ids in [&mut all.roles, &mut all.role_usage, &mut all.history] {
            ids.extend(self.roles.nodes.ids());
        }
        [&mut all.agents, &mut all.free].into_iter().for_each(|ids| ids.extend(self.agents.ids()));
        [&mut all.accounts, &mut all.account_usage].into_iter().for_each(|ids| ids.extend(self.accounts.ids()));
        [&mut all.requests, &mut all.waiting].into_iter().for_each(|ids| ids.extend(self.requests.ids()));
        all.avoided.extend(self.requests.iter().filter(|(_, request)| !request.filters.is_empty()).map(|(id, _)| id));

        let mut changes = Vec::new();
        self.describe(&all, topics, &mut changes);
        // It refers to resources, and a policy needs it to make sense of what is free.
        let after_resources = changes.iter().take_while(|change| matches!(change, Change::Resources(_))).count();
        let minimum = self.minimum_offer.iter().map(|size| super::describe::amounts(size)).collect();
        changes.insert(after_resources, Change::MinimumOffer(minimum));
        changes
    }
}
