//! What runs in the mirrored system.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AccountId, AgentId, ResourceId, TaskId};
use apportion_types::{Quantities, Quantity, Role, TaskState};

use crate::ledger::{Bundle, Draw, Held};
use crate::requests::Origin;
use crate::tasks::{Kill, NewTask};
use crate::{Cluster, Effect, OfferEvent, RescindCause, TaskKind, TaskStatus, Time};

#[derive(Debug, Clone)]
pub struct MirroredTask {
    pub id: Arc<str>,
    /// Its place among arrivals. The members of a gang share one.
    pub arrival: u64,
    pub gang: bool,
    pub priority: i32,
    pub estimate: Option<Duration>,
    pub started_at: Time,
}

impl Cluster {
    pub fn has_offer(&self, offer: &str) -> bool {
        self.find_offer(offer).is_some()
    }

    /// Makes a task of an offer, if that is still outstanding.
    pub fn launch_mirrored(&mut self, offer: &str, task: MirroredTask) {
        let Some(id) = self.find_offer(offer) else { return };
        let offer = self.close_offer(id, OfferEvent::Accepted(1));
        self.accounts[offer.account].idle_declines = 0;
        let id = self.insert_mirrored(offer.account, offer.agent, offer.bundle, task);
        self.tasks.counts.launched(&self.tasks.live[id].launch);
        offer.request.into_iter().for_each(|request| self.count_launch(request));
    }

    /// Takes in a task that runs already, whatever its role's limit. Offers and placeholders make way for it.
    pub fn adopt_mirrored(&mut self, agent: AgentId, role: &Role, size: &Quantities, task: MirroredTask) {
        let known = |(name, amount): (&str, Quantity)| Some((self.catalog.find_resource(name)?, amount.thousandths()));
        let size = Vec::from_iter(size.iter().filter_map(known));
        if size.iter().any(|&(resource, amount)| self.unreserved_free(agent, resource) < amount) {
            self.rescind_offers_on(agent, &RescindCause::ResourcesChanged);
            self.drop_placeholders_on(agent);
        }
        let account = self.ensure_account(self.mirrored_framework(), role);
        let (draw, mut bundle) =
            (Draw::new(&self.catalog, &self.roles, self.accounts[account].role), Bundle::default());
        for (resource, amount) in size {
            bundle.merge(draw.up_to(self.agents.free_mut(agent), resource, amount, amount));
        }
        self.count_grant(account);
        self.insert_mirrored(account, agent, bundle, task);
    }

    fn unreserved_free(&self, agent: AgentId, resource: ResourceId) -> i64 {
        let lots = self.agents[agent].free.iter().filter(|lot| lot.resource == resource);
        lots.filter(|lot| !self.catalog.is_reserved(lot.pool)).map(|lot| lot.amount).sum()
    }

    fn insert_mirrored(&mut self, account: AccountId, agent: AgentId, bundle: Bundle, task: MirroredTask) -> TaskId {
        let MirroredTask { id, arrival, gang, priority, estimate, started_at } = task;
        let origin = Origin { serial: arrival, priority, estimate: estimate.unwrap_or_default(), gang };
        self.book(account, &bundle, Held::Used);
        let (name, kind, (shared, command, payload)) = (id.clone(), TaskKind::Framework, Default::default());
        let new = NewTask { account, agent, bundle, shared, id, name, command, payload, origin, kind };
        self.serials.launch += 1;
        self.insert_task(new, self.serials.launch, TaskState::Staging, false, started_at.min(self.now))
    }

    /// States how a task is doing. With [`TaskState::Killing`], reclaimers count on its room coming free.
    pub fn mirror_state(&mut self, task: &str, state: TaskState, message: &str) {
        let Some(id) = self.mirrored_task(task).filter(|&id| *self.tasks[id].state != state) else { return };
        let mut status = TaskStatus::of(&self.tasks[id].launch, state, message.to_owned());
        if let Some((reason, message)) = self.tasks[id].fate().filter(|_| state != TaskState::Finished) {
            (status.reason, status.message) = (Some(reason), message.to_owned());
        }
        if state.is_terminal() {
            return self.end_task(id, &status, true);
        }
        if state == TaskState::Killing && self.tasks[id].kill.is_none() {
            *self.tasks.live.edit(id, |task| &mut task.kill) = Some(Kill::default());
        }
        self.tasks.set_state(id, state);
        self.effects.push(Effect::TaskChanged(self.tasks[id].info_with(&status)));
    }

    /// Hides a task from policies, so that no reclaimer chooses it, or shows it again. A preemption that counts on
    /// the task is called off, and so is an order to kill it that has had no effect yet.
    pub fn shield_mirrored(&mut self, task: &str, is_shielded: bool) {
        let Some(id) = self.mirrored_task(task) else { return };
        if *self.tasks[id].is_shielded == is_shielded || *self.tasks[id].state == TaskState::Killing {
            return;
        }
        *self.tasks.live.edit(id, |task| &mut task.is_shielded) = is_shielded;
        if !is_shielded {
            return;
        }
        self.feed.shielded.push(id);
        *self.tasks.live.edit(id, |task| &mut task.kill) = None;
        if self.tasks[id].preemption.is_some() {
            self.recent_preemptions.pop_back();
            self.spare(id);
            for placeholder in self.agents[self.tasks[id].agent].details.placeholders.clone() {
                if self.placeholders.get(placeholder).is_some_and(|it| it.preempts && !*it.is_full) {
                    self.give_up_placeholder(placeholder);
                }
            }
        }
    }

    fn mirrored_task(&self, id: &str) -> Option<TaskId> {
        self.frameworks[self.mirrored_framework()].tasks.get(id).copied()
    }
}
