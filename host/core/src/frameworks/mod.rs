//! Frameworks arriving, going away and saying which roles they want offers in.

mod registry;
mod subscription;

use std::sync::Arc;

use apportion_abi::AccountId;
use apportion_types::Role;
use rustc_hash::FxHashSet;

pub use self::registry::JOBS_FRAMEWORK;
pub(crate) use self::registry::{Framework, FrameworkId, Frameworks, Presence};
use self::subscription::MAX_ROLES;
pub use self::subscription::Subscription;
use crate::arena::sorted;
use crate::cluster::Timer;
use crate::ledger::{REFINED, REVOCABLE};
use crate::selectors::Conditions;
use crate::{Cluster, Effect, Error, RescindCause};

impl Cluster {
    /// Adds a framework, or hands an existing one to a new connection. Returns its id.
    pub fn subscribe(&mut self, subscription: Subscription) -> Result<Arc<str>, Error> {
        self.check_room_for_roles(&subscription)?;
        self.enlist(subscription)
    }

    /// A framework that comes back in the roles that it had is never refused.
    fn check_room_for_roles(&self, subscription: &Subscription) -> Result<(), Error> {
        let known = subscription.id.as_deref().and_then(|id| self.frameworks.find(id));
        let is_new = |role| known.and_then(|framework| self.find_account(framework, role)).is_none();
        let roles = &subscription.roles[..subscription.roles.len().min(MAX_ROLES)];
        if roles.iter().any(is_new) { self.check_footprint(roles, roles.len()) } else { Ok(()) }
    }

    fn enlist(&mut self, mut subscription: Subscription) -> Result<Arc<str>, Error> {
        self.check_not_mirror()?;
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
    pub(crate) fn await_framework(&mut self, subscription: Subscription) -> Result<(), Error> {
        let until = self.now + subscription.failover.max(self.config.unclaimed_task_timeout);
        let id = self.enlist(subscription)?;
        self.deactivate(self.frameworks.caller(&id)?, Presence::Away { until });
        Ok(())
    }

    /// The principal that a framework belongs to, or belonged to when it was removed.
    pub fn owner_of(&self, framework: &str) -> Option<&str> {
        self.frameworks.owner_of(framework)
    }

    /// Names the owner of a framework whose record has none, because that record is of format 1 or is lost.
    pub fn recover_owner(&mut self, framework: &str, owner: &str) {
        if let Some(id) = self.frameworks.find(framework).filter(|&id| self.frameworks[id].owner.is_none()) {
            *self.frameworks.all.edit(id, |it| &mut it.owner) = Some(owner.to_owned());
        }
    }

    /// Replaces what a connected framework said when it subscribed. It keeps its offers, filters and
    /// requests in the roles that it keeps.
    pub fn update_subscription(&mut self, mut subscription: Subscription) -> Result<(), Error> {
        let framework = self.frameworks.caller(subscription.id.as_deref().unwrap_or_default())?;
        self.check_room_for_roles(&subscription)?;
        let conditions = subscription.prepare()?;
        self.apply_subscription(framework, subscription, conditions);
        Ok(())
    }

    fn apply_subscription(&mut self, framework: FrameworkId, subscription: Subscription, mut conditions: Conditions) {
        *self.frameworks.all.edit(framework, |it| &mut it.name) = subscription.name;
        *self.frameworks.all.edit(framework, |it| &mut it.owner) = subscription.owner;
        *self.frameworks.all.edit(framework, |it| &mut it.failover) = subscription.failover;
        let former = self.unsubscribe_accounts(framework);
        let capabilities = (REVOCABLE * u32::from(subscription.revocable_aware))
            | (REFINED * u32::from(!subscription.without_refinement));
        let suppressed: FxHashSet<_> = subscription.suppressed.iter().collect();
        for role in &subscription.roles {
            conditions.test = subscription.tests.get(role).cloned();
            let (id, selector) = (self.ensure_account(framework, role), self.acquire_selector(&conditions));
            let account = &mut self.accounts[id];
            (account.subscribed, account.shared_aware) = (true, subscription.shared_aware);
            *self.accounts.edit(id, |account| &mut account.capabilities) = capabilities;
            self.selectors.release(std::mem::replace(self.accounts.edit(id, |it| &mut it.selector), selector));
            if !*self.accounts[id].open && !suppressed.contains(role) {
                self.clear_filters(id);
            }
            self.set_minimum_offer(id, subscription.minimums.get(role));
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
        let until = self.now + *self.frameworks[framework].failover;
        self.deactivate(framework, Presence::Away { until });
        self.advance(self.now);
        Ok(())
    }

    /// Removes the framework, connected or not. Its tasks are killed, and stay charged to it until they have ended.
    pub fn teardown(&mut self, id: &str) -> Result<(), Error> {
        self.check_not_mirror()?;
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
        self.tasks.forget_unreachable(&self.frameworks[id].id);
        self.acknowledge_all(id);
        for task in sorted(self.frameworks[id].tasks.values().chain(self.frameworks[id].executors.values())) {
            self.kill(task);
        }
        let framework = self.frameworks[id].id.clone();
        self.frameworks.retire(framework.clone());
        self.effects.push(Effect::FrameworkRemoved { framework });
        let accounts = self.unsubscribe_accounts(id);
        // With accounts, the framework goes when the last of them does.
        self.frameworks.prune(id);
        accounts.into_iter().for_each(|account| self.prune_account(account));
    }
}
