//! Keeping track of what policies have not been told yet.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};

use apportion_abi::wire::{Change, Removal, Subject};
use apportion_abi::{AgentId, Id, IdSet, RequestId, RoleId, TaskId, Topics, Update};

use super::facts::Ended;
use crate::arena::Arena;
use crate::cluster::Timer;
use crate::filters::items_in;
use crate::tracking::{AMOUNTS, Aspects, FOR_POLICIES, INFO};
use crate::{Cluster, Time};

/// Enough for a round in which one job comes or goes.
const USUAL_CHANGES: usize = 16;

/// Which things to describe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Changed,
    All,
}

impl Scope {
    #[inline]
    pub(super) fn ids<I: Id, T, const NEW: Aspects>(self, arena: &Arena<I, T, NEW>, aspect: Aspects) -> Cow<'_, [I]> {
        match self {
            Self::Changed => Cow::Borrowed(arena.changed(aspect)),
            Self::All => arena.ids().collect(),
        }
    }
}

/// What calls for a round, besides the changes that arenas note.
#[derive(Debug, Default)]
pub(crate) struct Feed {
    is_called_for: bool,
    /// A placeholder has come or gone, which changes what is free in ways that policies cannot foresee.
    pub(crate) has_moved_placeholders: bool,
    /// A gang has been given a port to meet on, which policies cannot foresee either.
    pub(crate) has_taken_ports: bool,
    /// The agents whose load is to be described.
    pub(crate) loads: IdSet<AgentId>,
    /// Every request that has a full placeholder, and perhaps some that have had one.
    pub(crate) filled: BTreeSet<RequestId>,
    /// The tasks that policies are to forget, although they still run.
    pub(crate) shielded: Vec<TaskId>,
    /// When a round is to run even if nothing changes.
    alarm: Option<Time>,
    /// The roles whose past usage is to be described.
    pub(super) history: IdSet<RoleId>,
    /// The latest tasks to end since the last round.
    pub(super) endings: VecDeque<Ended>,
}

/// What the feed needs of an arena, whatever it holds.
trait Source {
    fn has_news(&mut self) -> &mut bool;
    fn take_removals(&mut self) -> Vec<u32>;
    fn forget_described(&mut self);
}

impl<I: Id, T, const NEW: Aspects> Source for Arena<I, T, NEW> {
    fn has_news(&mut self) -> &mut bool {
        &mut self.has_news
    }

    fn take_removals(&mut self) -> Vec<u32> {
        self.recycle()
    }

    fn forget_described(&mut self) {
        self.forget_changes(FOR_POLICIES);
    }
}

impl Cluster {
    pub(super) fn set_alarm(&mut self, alarm: Option<Time>) {
        let former = std::mem::replace(&mut self.feed.alarm, alarm);
        self.cancel(former, Timer::Round);
        self.timers.extend(alarm.map(|alarm| (alarm, Timer::Round)));
    }

    /// Whether anything has happened that policies should act on.
    pub fn wants_round(&self) -> bool {
        let of_demand = self.accounts.has_news || self.requests.has_news || self.filters.has_news;
        let of_holdings = self.offers.has_news || self.tasks.live.has_news || self.placeholders.has_news;
        self.feed.is_called_for || self.agents.has_news || self.roles.nodes.has_news || of_demand || of_holdings
    }

    /// Has a round follow even if nothing changes.
    pub fn call_for_round(&mut self) {
        self.feed.is_called_for = true;
    }

    /// Whether anything has called for a round since the last time that this was asked.
    pub(super) fn take_round_due(&mut self) -> bool {
        let is_due = self.wants_round();
        self.feed.is_called_for = false;
        self.sources().into_iter().for_each(|(_, source)| *source.has_news() = false);
        is_due
    }

    /// Referrers come before what they refer to.
    #[inline]
    fn sources(&mut self) -> [(Subject, &mut dyn Source); 11] {
        [
            (Subject::Filter, &mut self.filters),
            (Subject::Offer, &mut self.offers),
            (Subject::Task, &mut self.tasks.live),
            (Subject::Placeholder, &mut self.placeholders),
            (Subject::Request, &mut self.requests),
            (Subject::Shape, &mut self.shapes.all),
            (Subject::Account, &mut self.accounts),
            (Subject::Selector, &mut self.selectors.all),
            (Subject::Agent, &mut self.agents),
            (Subject::Pool, &mut self.catalog.pools),
            (Subject::Role, &mut self.roles.nodes),
        ]
    }

    /// What has changed since the last call, as far as it concerns `topics`.
    pub(super) fn take_changes(&mut self, topics: Option<Topics>) -> Vec<Update> {
        // In order of id, both the host and the policies walk their memory from front to back.
        self.agents.sort_changed(AMOUNTS);
        self.mark_outdated_filters();
        let mut removals = self.sources().map(|(subject, source)| (subject, source.take_removals()));
        let [_, _, (_, removed_tasks), ..] = &mut removals;
        removed_tasks.extend(self.feed.shielded.drain(..).map(|task| task.0));
        let [.., (_, removed_roles)] = &removals;
        self.update_history(removed_roles);
        self.user_history.observe(self.now);
        let mut updates = Vec::new();
        if let Some(topics) = topics {
            let mut changes = Vec::with_capacity(USUAL_CHANGES);
            let removals = removals.into_iter().filter(|(_, ids)| !ids.is_empty());
            changes.extend(removals.map(|(subject, ids)| Change::Removed(Removal { subject, ids })));
            self.describe(Scope::Changed, topics, &mut changes);
            updates = self.with_facts(changes, Scope::Changed, topics);
        }
        self.sources().into_iter().for_each(|(_, source)| source.forget_described());
        self.catalog.changed_resources.clear();
        self.feed.history.clear();
        self.user_history.forget_changes();
        self.feed.endings.clear();
        self.feed.loads.clear();
        (self.feed.has_moved_placeholders, self.feed.has_taken_ports) = (false, false);
        self.take_round_due();
        updates
    }

    /// Policies see only how many ports a filter covers, and that depends on which ones are free.
    fn mark_outdated_filters(&mut self) {
        let changed = self.agents.select(self.agents.changed(AMOUNTS));
        let outdated =
            changed.filter(|(_, it)| !it.filters.is_empty() && it.filters.are_outdated(&self.catalog, &it.free));
        for id in Vec::from_iter(outdated.map(|(id, _)| id)) {
            let agent = &mut self.agents[id];
            agent.filters.described_against = items_in(&self.catalog, &agent.free).cloned().collect();
            agent.filters.ids().for_each(|filter| self.filters.mark(filter, INFO));
        }
    }

    /// A round soon follows every change of usage, so this can stay off the ledger's hot paths.
    fn update_history(&mut self, removed_roles: &[u32]) {
        removed_roles.iter().for_each(|&id| self.history.retire(id.into(), self.now));
        for (id, role) in self.roles.nodes.select(self.roles.nodes.changed(AMOUNTS)) {
            let is_back = self.roles.nodes.changed(INFO).contains(id) && self.history.revive(id, role);
            if self.history.observe(id, role, self.now) || is_back {
                self.feed.history.insert(id);
            }
        }
    }

    /// Everything that concerns `topics`, for a policy that knows nothing. To follow on with later
    /// rounds' changes, take it straight after [`Cluster::begin_round`].
    pub fn snapshot(&self, topics: Topics) -> Vec<Update> {
        let mut changes = Vec::new();
        self.describe(Scope::All, topics, &mut changes);
        // It refers to resources, and a policy needs it to make sense of what is free.
        let after_resources = changes.iter().take_while(|change| matches!(change, Change::Resources(_))).count();
        let minimum = self.minimum_offer.iter().map(|size| super::describe::amounts(size)).collect();
        changes.insert(after_resources, Change::MinimumOffer(minimum));
        self.with_facts(changes, Scope::All, topics)
    }
}
