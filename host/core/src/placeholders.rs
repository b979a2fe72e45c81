//! Placeholders: room on an agent that gathers for a waiting task.
//!
//! A policy chooses the agent. From then on the placeholder takes what is freed there before anybody
//! else can, until it holds all that the task needs or its time is up.

use std::collections::BTreeSet;
use std::sync::Arc;

use apportion_abi::{AgentId, PlaceholderId, RequestId, ResourceId, RoleId};
use apportion_types::{Resources, Role};

use crate::cluster::Timer;
use crate::ledger::{Bundle, Draw, Held, Pick};
use crate::requests::{Claimed, Request};
use crate::tracking::{INFO, Tracked};
use crate::{AgentSpec, Breach, Cluster, Time};

const MAX_PER_AGENT: usize = 1024;
/// With more doublings than this a timeout would be decades.
const MAX_DOUBLINGS: u32 = 24;

#[derive(Debug)]
pub(crate) struct Placeholder {
    pub(crate) request: RequestId,
    pub(crate) agent: AgentId,
    pub(crate) bundle: Tracked<Bundle, INFO>,
    pub(crate) is_full: Tracked<bool, INFO>,
    /// Whether tasks may be preempted for it.
    pub(crate) preempts: bool,
}

#[derive(Debug, Clone)]
pub struct PlaceholderInfo {
    pub role: Role,
    pub agent: Arc<AgentSpec>,
    /// What it has gathered so far.
    pub resources: Resources,
    /// When it times out.
    pub until: Time,
}

/// A request's placeholders.
#[derive(Debug, Default)]
pub(crate) struct Holding {
    /// No more than it has tasks waiting.
    pub(crate) unfilled: BTreeSet<PlaceholderId>,
    /// Their tasks no longer count as waiting. They start once the placer has agreed.
    pub(crate) full: BTreeSet<PlaceholderId>,
    pub(crate) until: Option<Time>,
    /// In a row.
    timeouts: u32,
}

/// How filling an agent's placeholders went.
#[derive(Debug, Default)]
pub(crate) struct Filling {
    pub(crate) any_unfilled: bool,
    /// Whether a limit kept one from taking something.
    pub(crate) is_held_back: bool,
}

impl Request {
    pub(crate) fn full_placeholders(&self) -> u32 {
        self.holding.as_ref().map_or(0, |holding| holding.full.len() as u32)
    }

    pub(crate) fn placeholders(&self) -> Vec<PlaceholderId> {
        self.holding.iter().flat_map(|holding| holding.unfilled.iter().chain(&holding.full)).copied().collect()
    }
}

impl Cluster {
    /// Adds an empty placeholder that may take until `from` plus its timeout.
    pub(crate) fn hold(
        &mut self,
        id: RequestId,
        agent: AgentId,
        preempts: bool,
        from: Time,
    ) -> Result<PlaceholderId, Breach> {
        self.check_hold(id, agent)?;
        let (bundle, is_full) = (Bundle::default().into(), false.into());
        let placeholder = self.placeholders.insert(Placeholder { request: id, agent, bundle, is_full, preempts });
        let queue = &mut self.agents[agent].details.placeholders;
        let ahead = queue.iter().take_while(|&&other| !preempts || self.placeholders[other].preempts).count();
        queue.insert(ahead, placeholder);

        let holding = self.requests[id].holding.get_or_insert_default();
        holding.unfilled.insert(placeholder);
        let until = from + self.config.placeholder_timeout.saturating_mul(1 << holding.timeouts.min(MAX_DOUBLINGS));
        // A gang cannot buy time by adding placeholders, but each victim has its grace period.
        if holding.until.is_none_or(|former| preempts && former < until) {
            let former = holding.until.replace(until);
            self.cancel(former, Timer::Placeholders(id));
            self.timers.insert((until, Timer::Placeholders(id)));
        }
        self.feed.has_moved_placeholders = true;
        self.watch(agent);
        Ok(placeholder)
    }

    fn check_hold(&self, id: RequestId, agent: AgentId) -> Result<(), Breach> {
        let request = self.requests.get(id).ok_or(Breach::NeedlessPlaceholder)?;
        if request.holding.as_ref().map_or(0, |it| it.unfilled.len()) >= *request.waiting as usize {
            return Err(Breach::NeedlessPlaceholder);
        }
        if self.now < *request.may_hold_from {
            return Err(Breach::EarlyPlaceholder);
        }
        self.check_place(id, agent)?;
        let (details, draw) = (&self.agents[agent].details, self.draw_for(self.accounts[request.account].role));
        let tasks = 1 + details.placeholders.iter().filter(|&&other| self.placeholders[other].request == id).count();
        let fits =
            |&(resource, each): &(_, i64)| each.saturating_mul(tasks as i64) <= draw.usable(&details.total, resource);
        if details.placeholders.len() >= MAX_PER_AGENT || !self.shapes.all[request.shape].size.iter().all(fits) {
            return Err(Breach::HopelessPlaceholder);
        }
        Ok(())
    }

    /// What a placeholder still needs.
    pub(crate) fn missing(&self, id: PlaceholderId) -> Vec<(ResourceId, i64)> {
        let Placeholder { request, bundle, .. } = &self.placeholders[id];
        let size = self.shapes.all[self.requests[*request].shape].size.iter();
        size.map(|&(resource, amount)| (resource, amount - bundle.amount_of(resource))).filter(|it| it.1 > 0).collect()
    }

    pub(crate) fn fill_placeholders(&mut self, agent: AgentId) -> Filling {
        let mut filling = Filling::default();
        for id in self.agents[agent].details.placeholders.clone() {
            if !*self.placeholders[id].is_full {
                filling.is_held_back |= self.top_up(id);
                if self.missing(id).is_empty() {
                    self.complete(id);
                } else {
                    filling.any_unfilled = true;
                }
            }
        }
        filling
    }

    /// Returns whether a limit is in its way.
    fn top_up(&mut self, id: PlaceholderId) -> bool {
        let Placeholder { request, agent, .. } = self.placeholders[id];
        let account = self.requests[request].account;
        let role = self.accounts[account].role;
        let mut is_held_back = false;
        for (resource, amount) in self.missing(id) {
            let room = self.room_under_limits(role, resource);
            is_held_back |= room < amount;
            let pick = Pick { devices: 0, next_port: self.agents[agent].details.next_port };
            let draw = Draw { pick, ..Draw::new(&self.catalog, &self.roles, role) };
            // On a copy, since most attempts take nothing, and those must not count as a change.
            let mut free = self.agents[agent].free.clone();
            let more = draw.up_to(&mut free, resource, amount, room);
            if !more.is_empty() {
                *self.agents.free_mut(agent) = free;
                self.book(account, &more, Held::Aside);
                self.placeholders.edit(id, |it| &mut it.bundle).merge(more);
            }
        }
        is_held_back
    }

    fn complete(&mut self, id: PlaceholderId) {
        *self.placeholders.edit(id, |it| &mut it.is_full) = true;
        let Placeholder { request: request_id, agent, preempts, .. } = self.placeholders[id];
        *self.requests.waiting_mut(request_id) -= 1;
        let holding = self.requests[request_id].holding.get_or_insert_default();
        holding.unfilled.remove(&id);
        holding.full.insert(id);
        self.feed.filled.insert(request_id);
        self.feed.has_moved_placeholders = true;
        if preempts {
            self.spare_needless_victims(agent);
        }
    }

    /// Gives the last members of a gang full placeholders, of bundles that are booked as held aside.
    pub(crate) fn complete_gang(&mut self, request: RequestId, claimed: Claimed) {
        for (agent, bundle) in claimed {
            let (bundle, is_full) = (bundle.into(), false.into());
            let id = self.placeholders.insert(Placeholder { request, agent, bundle, is_full, preempts: false });
            self.agents[agent].details.placeholders.push_back(id);
            self.complete(id);
        }
        self.drop_surplus_placeholders(request);
    }

    /// Ends some full placeholders of a request. Their tasks count as waiting, and their bundles are booked for them.
    pub(crate) fn claim_placeholders(&mut self, id: RequestId, full: impl Iterator<Item = PlaceholderId>) -> Claimed {
        self.requests[id].holding.get_or_insert_default().timeouts = 0;
        let (account, state) = (self.requests[id].account, self.requests[id].state_when_served());
        let claim = |placeholder| {
            let Placeholder { agent, bundle, .. } = self.remove_placeholder(placeholder);
            self.book(account, &bundle, state);
            (agent, bundle.into_inner())
        };
        full.map(claim).collect()
    }

    /// Drops the placeholders of tasks that have been placed elsewhere.
    pub(crate) fn drop_surplus_placeholders(&mut self, id: RequestId) {
        while let Request { holding: Some(holding), waiting, .. } = &self.requests[id]
            && holding.unfilled.len() > **waiting as usize
            && let Some(&last) = holding.unfilled.last()
        {
            self.drop_placeholder(last);
        }
    }

    /// The one way in which a placeholder ends. Its bundle is then charged to nobody.
    fn remove_placeholder(&mut self, id: PlaceholderId) -> Placeholder {
        let placeholder = self.placeholders.remove(id);
        self.agents[placeholder.agent].details.placeholders.retain(|&other| other != id);
        *self.requests.waiting_mut(placeholder.request) += u32::from(*placeholder.is_full);
        let request = &mut self.requests[placeholder.request];
        let (account, holding) = (request.account, request.holding.get_or_insert_default());
        holding.unfilled.remove(&id);
        holding.full.remove(&id);
        let is_last = holding.unfilled.is_empty() && holding.full.is_empty();
        let deadline = holding.until.take_if(|_| is_last);
        self.cancel(deadline, Timer::Placeholders(placeholder.request));
        self.unbook(account, &placeholder.bundle, Held::Aside);
        self.feed.has_moved_placeholders = true;
        placeholder
    }

    pub(crate) fn drop_placeholder(&mut self, id: PlaceholderId) {
        let Placeholder { agent, bundle, preempts, .. } = self.remove_placeholder(id);
        self.free(agent, bundle.into_inner());
        if preempts {
            self.spare_needless_victims(agent);
        }
    }

    pub(crate) fn release_placeholders(&mut self, request: RequestId) {
        self.requests[request].placeholders().into_iter().for_each(|id| self.drop_placeholder(id));
    }

    pub(crate) fn drop_placeholders_on(&mut self, agent: AgentId) {
        while let Some(&id) = self.agents[agent].details.placeholders.front() {
            self.give_up_placeholder(id);
        }
    }

    /// For an agent whose attributes have changed. The placer is asked about the rest before their tasks start.
    pub(crate) fn drop_unmatched_placeholders_on(&mut self, agent: AgentId) {
        for id in self.agents[agent].details.placeholders.clone() {
            let shape = self.placeholders.get(id).map(|it| &self.shapes.all[self.requests[it.request].shape]);
            if shape.is_some_and(|shape| !self.selectors.admits(shape.selector, agent)) {
                self.give_up_placeholder(id);
            }
        }
    }

    /// Drops a placeholder that cannot stay, and with it the rest of its gang's, which could never start without it.
    pub(crate) fn give_up_placeholder(&mut self, id: PlaceholderId) {
        match self.placeholders.get(id).map(|placeholder| placeholder.request) {
            Some(request) if self.requests[request].origin.gang => self.release_placeholders(request),
            Some(_) => self.drop_placeholder(id),
            None => {}
        }
    }

    /// Others get a turn, and the next attempt gets twice as long, so that it outlasts any task in the end.
    pub(crate) fn time_out_placeholders(&mut self, id: RequestId) {
        self.release_placeholders(id);
        let holding = self.requests[id].holding.get_or_insert_default();
        holding.timeouts = holding.timeouts.saturating_add(1);
        *self.requests.edit(id, |request| &mut request.may_hold_from) = self.now + self.config.placeholder_timeout;
    }

    /// Releases placeholders in a role's subtree for as long as no rescind could bring it within its limit.
    pub(crate) fn release_placeholders_over_limit(&mut self, role: RoleId) {
        for id in self.placeholders.ids().collect::<Vec<_>>() {
            let Some(Placeholder { request, bundle, .. }) = self.placeholders.get(id) else { continue };
            let (node, account) = (&self.roles[role], self.requests[*request].account);
            let adds_to_excess = |&(resource, limit): &(ResourceId, i64)| {
                node.books.tally(resource).committed() > limit
                    && bundle.iter().any(|lot| lot.resource == resource && !self.catalog.is_reserved(lot.pool))
            };
            if self.roles.may_use(self.accounts[account].role, Some(role))
                && node.settings.limit.iter().any(adds_to_excess)
            {
                self.give_up_placeholder(id);
            }
        }
    }
}
