//! Frameworks arriving, going away and saying which roles they want offers in.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AccountId, AgentId, RequestId, RoleId, TaskId};
use apportion_types::{Constraint, Role, check_id, check_label};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::agents::UnreachableTask;
use crate::arena::{Arena, sorted};
use crate::cluster::Timer;
use crate::ledger::{REFINED, REVOCABLE};
use crate::operations::OperationKey;
use crate::selectors::Conditions;
use crate::tasks::Unacknowledged;
use crate::{AgentTest, Cluster, Effect, Error, RescindCause, Time};

/// The id of the built-in framework that runs jobs.
pub const JOBS_FRAMEWORK: &str = "jobs";

/// How many removed frameworks are remembered, so that their ids are refused and their tasks killed.
const RETIRED_IDS_KEPT: usize = 10_000;
const MAX_ROLES: usize = 10_000;

apportion_abi::ids!(pub(crate) FrameworkId);

/// What a framework says when it subscribes.
#[derive(Debug, Clone, Default)]
pub struct Subscription {
    /// The id of an earlier subscription to take over from, or `None` for a new framework.
    pub id: Option<String>,
    pub name: String,
    /// Empty means `*`.
    pub roles: Vec<Role>,
    /// Those of `roles` with no open demand.
    pub suppressed: Vec<Role>,
    /// How long tasks outlive the connection.
    pub failover: Duration,
    /// Whether open demand may be offered agents that have GPUs.
    pub gpu_aware: bool,
    /// Whether open demand may be offered revocable resources.
    pub revocable_aware: bool,
    /// Whether offers list shared volumes, and the framework may create and use them.
    pub shared_aware: bool,
    /// Keeps reservations that refine another out of its offers, for a framework that cannot read them.
    pub without_refinement: bool,
    /// Conditions on the agents offered to open demand.
    pub constraints: Vec<Constraint>,
    /// More of them, for some of its roles.
    pub tests: BTreeMap<Role, AgentTest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Connected,
    Away {
        until: Time,
    },
    /// It lingers only until its tasks have really ended.
    Removed,
}

#[derive(Debug)]
pub(crate) struct Framework {
    pub(crate) id: Arc<str>,
    pub(crate) name: String,
    pub(crate) presence: Presence,
    pub(crate) failover: Duration,
    pub(crate) accounts: FxHashMap<RoleId, AccountId>,
    pub(crate) requests: FxHashMap<Arc<str>, RequestId>,
    pub(crate) tasks: FxHashMap<Arc<str>, TaskId>,
    /// By agent and task id.
    pub(crate) executors: BTreeMap<(AgentId, Arc<str>), TaskId>,
    pub(crate) unacknowledged: BTreeMap<Arc<str>, Unacknowledged>,
    pub(crate) unreachable: BTreeMap<Arc<str>, UnreachableTask>,
    /// By id, which is empty for those that have none.
    pub(crate) operations: BTreeSet<(Arc<str>, OperationKey)>,
}

impl Framework {
    pub(crate) fn has_task_id(&self, id: &str) -> bool {
        self.tasks.contains_key(id) || self.unacknowledged.contains_key(id) || self.unreachable.contains_key(id)
    }
}

#[derive(Debug)]
pub(crate) struct Frameworks {
    pub(crate) all: Arena<FrameworkId, Framework>,
    by_id: FxHashMap<Arc<str>, FrameworkId>,
    /// With their places in the order of removal.
    retired: FxHashMap<Arc<str>, u64>,
    retired_order: VecDeque<Arc<str>>,
}

impl Frameworks {
    pub(crate) const JOBS: FrameworkId = FrameworkId(0);

    pub(crate) fn new() -> Self {
        let mut frameworks = Self {
            all: Arena::default(),
            by_id: FxHashMap::default(),
            retired: FxHashMap::default(),
            retired_order: VecDeque::new(),
        };
        frameworks.insert(JOBS_FRAMEWORK, Presence::Connected);
        frameworks
    }

    fn insert(&mut self, id: &str, presence: Presence) -> FrameworkId {
        let id = Arc::<str>::from(id);
        let framework = self.all.insert(Framework {
            id: id.clone(),
            name: String::new(),
            presence,
            failover: Duration::ZERO,
            accounts: FxHashMap::default(),
            requests: FxHashMap::default(),
            tasks: FxHashMap::default(),
            executors: BTreeMap::new(),
            unacknowledged: BTreeMap::new(),
            unreachable: BTreeMap::new(),
            operations: BTreeSet::new(),
        });
        self.by_id.insert(id, framework);
        framework
    }

    pub(crate) fn find(&self, id: &str) -> Option<FrameworkId> {
        self.by_id.get(id).copied()
    }

    /// The framework on whose behalf a call is made.
    pub(crate) fn caller(&self, id: &str) -> Result<FrameworkId, Error> {
        self.find(id)
            .filter(|&found| found != Self::JOBS && self[found].presence == Presence::Connected)
            .ok_or_else(|| Error::NotFound(format!("no framework with the id {id:?} is subscribed")))
    }

    pub(crate) fn is_retired(&self, id: &str) -> bool {
        self.retired.contains_key(id)
    }

    pub(crate) fn order_of_removal(&self, id: &str) -> Option<u64> {
        self.retired.get(id).copied()
    }

    /// Returns the id that has to make way, if any does.
    fn retire(&mut self, id: Arc<str>) -> Option<Arc<str>> {
        let order = self.retired_order.back().and_then(|last| self.order_of_removal(last)).map_or(0, |last| last + 1);
        self.retired.insert(id.clone(), order);
        self.retired_order.push_back(id);
        let is_full = self.retired_order.len() > RETIRED_IDS_KEPT;
        self.retired_order.pop_front_if(|_| is_full).inspect(|oldest| _ = self.retired.remove(oldest))
    }

    /// They must come in order.
    pub(crate) fn restore_removed(&mut self, id: &str, order: u64) -> Result<(), Error> {
        if id == JOBS_FRAMEWORK || order > u64::MAX / 2 {
            return Err(Error::Invalid("it cannot have been removed".to_owned()));
        }
        self.retired.insert(id.into(), order);
        self.retired_order.push_back(id.into());
        Ok(())
    }

    pub(crate) fn prune(&mut self, id: FrameworkId) {
        if self[id].presence == Presence::Removed && self[id].accounts.is_empty() {
            self.by_id.remove(&self.all.remove(id).id);
            // Policies never see these ids, so there is nobody to tell first.
            self.all.recycle();
        }
    }
}

impl Index<FrameworkId> for Frameworks {
    type Output = Framework;

    fn index(&self, id: FrameworkId) -> &Framework {
        &self.all[id]
    }
}

impl IndexMut<FrameworkId> for Frameworks {
    fn index_mut(&mut self, id: FrameworkId) -> &mut Framework {
        &mut self.all[id]
    }
}

impl Subscription {
    /// Fills in the default role, checks the rest, and returns the conditions that hold in every role.
    fn prepare(&mut self) -> Result<Conditions, Error> {
        if self.roles.is_empty() {
            self.roles.push(Role::default());
        }
        self.check()?;
        Conditions::new(&self.constraints, self.gpu_aware)
    }

    fn check(&self) -> Result<(), Error> {
        check_label(&self.name).map_err(|error| error.at("name"))?;
        if let Some(id) = &self.id {
            check_id(id).map_err(|error| error.at("framework id"))?;
            if id == JOBS_FRAMEWORK {
                return Err(Error::Invalid(format!("the framework id {id:?} belongs to the master")));
            }
        }
        if self.roles.len() > MAX_ROLES {
            return Err(Error::Invalid(format!("a framework cannot have more than {MAX_ROLES} roles")));
        }
        let mut roles = FxHashSet::default();
        if let Some(role) = self.roles.iter().find(|&role| !roles.insert(role)) {
            return Err(Error::Invalid(format!("the role {role} is listed twice")));
        }
        match self.suppressed.iter().find(|role| !roles.contains(role)) {
            Some(role) => {
                Err(Error::Invalid(format!("the suppressed role {role} is not one of the framework's roles")))
            }
            None => Ok(()),
        }
    }
}

impl Cluster {
    /// Adds a framework, or hands an existing one to a new connection. Returns its id.
    pub fn subscribe(&mut self, mut subscription: Subscription) -> Result<Arc<str>, Error> {
        let conditions = subscription.prepare()?;
        let id = subscription.id.clone().unwrap_or_else(|| self.new_framework_id());
        let known = self.frameworks.find(&id);
        if self.frameworks.is_retired(&id)
            || known.is_some_and(|known| self.frameworks[known].presence == Presence::Removed)
        {
            return Err(Error::Conflict(format!("the framework {id:?} has been removed; subscribe without an id")));
        }

        let framework = known.unwrap_or_else(|| self.frameworks.insert(&id, Presence::Connected));
        self.deactivate(framework, Presence::Connected);
        self.apply_subscription(framework, subscription, conditions);
        self.claim_operations(framework);
        Ok(self.frameworks[framework].id.clone())
    }

    /// Brings back a framework that an earlier master knew. It is not to blame for being away, so it gets as
    /// long as one that is known only from its tasks, if that is longer than its own failover time.
    pub(crate) fn await_framework(
        &mut self,
        id: &str,
        name: String,
        roles: Vec<Role>,
        failover: Duration,
    ) -> Result<(), Error> {
        self.subscribe(Subscription { id: Some(id.into()), name, roles, failover, ..Subscription::default() })?;
        let until = self.now + failover.max(self.config.unclaimed_task_timeout);
        self.deactivate(self.frameworks.caller(id)?, Presence::Away { until });
        Ok(())
    }

    /// Replaces what a connected framework said when it subscribed. It keeps its offers, filters and
    /// requests in the roles that it keeps.
    pub fn update_subscription(&mut self, mut subscription: Subscription) -> Result<(), Error> {
        let framework = self.frameworks.caller(subscription.id.as_deref().unwrap_or_default())?;
        let conditions = subscription.prepare()?;
        self.apply_subscription(framework, subscription, conditions);
        Ok(())
    }

    fn apply_subscription(&mut self, framework: FrameworkId, subscription: Subscription, mut conditions: Conditions) {
        self.saving.framework(&self.frameworks[framework].id);
        self.frameworks[framework].name = subscription.name;
        self.frameworks[framework].failover = subscription.failover;
        let former = self.unsubscribe_accounts(framework);
        let capabilities = (REVOCABLE * u32::from(subscription.revocable_aware))
            | (REFINED * u32::from(!subscription.without_refinement));
        let suppressed: FxHashSet<_> = subscription.suppressed.iter().collect();
        for role in &subscription.roles {
            conditions.test = subscription.tests.get(role).cloned();
            let (id, selector) = (self.ensure_account(framework, role), self.acquire_selector(&conditions));
            let account = &mut self.accounts[id];
            (account.subscribed, account.capabilities) = (true, capabilities);
            account.shared_aware = subscription.shared_aware;
            self.selectors.release(std::mem::replace(&mut account.selector, selector));
            if !self.accounts[id].open && !suppressed.contains(role) {
                self.clear_filters(id);
            }
            self.set_open(id, !suppressed.contains(role));
        }
        for account in former {
            if !self.accounts[account].subscribed {
                self.leave_role(account);
            }
        }
    }

    /// Tasks and operations stay charged to the role until they end.
    fn leave_role(&mut self, id: AccountId) {
        self.accounts[id].pins += 1;
        let requests = self.frameworks[self.accounts[id].framework].requests.values();
        for request in sorted(requests.filter(|&&request| self.requests[request].account == id)) {
            self.cancel_request(request, &RescindCause::RoleDropped);
        }
        self.close_account(id, &RescindCause::RoleDropped);
        self.unpin_account(id);
    }

    fn close_account(&mut self, id: AccountId, cause: &RescindCause) {
        for offer in sorted(&self.accounts[id].offers) {
            self.rescind(offer, cause.clone());
        }
        self.clear_filters(id);
        self.set_open(id, false);
    }

    fn new_framework_id(&mut self) -> String {
        loop {
            self.serials.framework += 1;
            let id = format!("framework-{}-{}", self.config.instance, self.serials.framework);
            // A framework may have chosen this id for itself.
            if self.frameworks.find(&id).is_none() && !self.frameworks.is_retired(&id) {
                return id;
            }
        }
    }

    /// The framework's connection has closed. Its tasks carry on for its failover time.
    pub fn disconnect_framework(&mut self, id: &str) -> Result<(), Error> {
        let framework = self.frameworks.caller(id)?;
        let until = self.now + self.frameworks[framework].failover;
        self.deactivate(framework, Presence::Away { until });
        self.advance(self.now);
        Ok(())
    }

    /// Removes the framework, connected or not. Its tasks are killed, and stay charged to it until they have ended.
    pub fn teardown(&mut self, id: &str) -> Result<(), Error> {
        let is_there =
            |&found: &FrameworkId| found != Frameworks::JOBS && self.frameworks[found].presence != Presence::Removed;
        let found = self.frameworks.find(id).filter(is_there);
        self.remove_framework(found.ok_or_else(|| Error::NotFound(format!("there is no framework {id:?}")))?);
        Ok(())
    }

    /// Stops open demand in `roles`, or in all of the framework's roles if there are none.
    pub fn suppress(&mut self, framework: &str, roles: &[Role]) -> Result<(), Error> {
        self.subscribed_accounts(framework, roles)?.into_iter().for_each(|account| self.set_open(account, false));
        Ok(())
    }

    /// Resumes open demand and drops filters in `roles`, or in all roles if there are none.
    pub fn revive(&mut self, framework: &str, roles: &[Role]) -> Result<(), Error> {
        for account in self.subscribed_accounts(framework, roles)? {
            self.set_open(account, true);
            self.clear_filters(account);
        }
        Ok(())
    }

    fn subscribed_accounts(&self, framework: &str, roles: &[Role]) -> Result<Vec<AccountId>, Error> {
        let framework = self.frameworks.caller(framework)?;
        if roles.is_empty() {
            let all = self.frameworks[framework].accounts.values();
            return Ok(sorted(all.filter(|&&account| self.accounts[account].subscribed)));
        }
        roles.iter().map(|role| self.subscribed_account(framework, role)).collect()
    }

    pub(crate) fn subscribed_account(&self, framework: FrameworkId, role: &Role) -> Result<AccountId, Error> {
        self.find_account(framework, role)
            .filter(|&account| self.accounts[account].subscribed)
            .ok_or_else(|| Error::Invalid(format!("the framework is not subscribed to the role {role}")))
    }

    /// The framework of a task that an agent reports, which the master may never have heard of.
    pub(crate) fn framework_for_adoption(&mut self, id: &str) -> FrameworkId {
        self.frameworks.find(id).unwrap_or_else(|| {
            let framework = self.frameworks.insert(id, Presence::Removed);
            if !self.frameworks.is_retired(id) {
                self.deactivate(framework, Presence::Away { until: self.now + self.config.unclaimed_task_timeout });
                self.claim_operations(framework);
            }
            framework
        })
    }

    /// Takes away all that belongs to a connection, which is everything but tasks and operations.
    fn deactivate(&mut self, id: FrameworkId, presence: Presence) {
        if let Presence::Away { until } = std::mem::replace(&mut self.frameworks[id].presence, presence) {
            self.cancel(Some(until), Timer::Framework(id));
        }
        if let Presence::Away { until } = presence {
            self.timers.insert((until, Timer::Framework(id)));
        }
        for request in sorted(self.frameworks[id].requests.values()) {
            self.cancel_request(request, &RescindCause::FrameworkGone);
        }
        for account in sorted(self.frameworks[id].accounts.values()) {
            self.close_account(account, &RescindCause::FrameworkGone);
        }
    }

    fn unsubscribe_accounts(&mut self, id: FrameworkId) -> Vec<AccountId> {
        let accounts = sorted(self.frameworks[id].accounts.values());
        accounts.iter().for_each(|&account| self.accounts[account].subscribed = false);
        accounts
    }

    pub(crate) fn remove_framework(&mut self, id: FrameworkId) {
        // While it is not yet removed, so that it cannot go with the account of an operation.
        self.orphan_operations(id);
        self.deactivate(id, Presence::Removed);
        std::mem::take(&mut self.frameworks[id].unreachable).values().for_each(|task| self.saving.task(&task.launch));
        self.acknowledge_all(id);
        for task in sorted(self.frameworks[id].tasks.values().chain(self.frameworks[id].executors.values())) {
            self.kill(task);
        }
        let framework = self.frameworks[id].id.clone();
        self.saving.framework(&framework);
        self.frameworks.retire(framework.clone()).inspect(|forgotten| self.saving.framework(forgotten));
        self.effects.push(Effect::FrameworkRemoved { framework });
        let accounts = self.unsubscribe_accounts(id);
        // With accounts, the framework goes when the last of them does.
        self.frameworks.prune(id);
        accounts.into_iter().for_each(|account| self.prune_account(account));
    }
}
