//! What waits in the mirrored system. It is served by offers, as a framework's requests are.

use std::sync::Arc;

use apportion_abi::{AgentId, RequestId};
use apportion_types::{Quantities, Role};

use crate::ledger::Held;
use crate::requests::{Origin, Owner};
use crate::{Cause, Cluster, Demand, Error, Finding, RescindCause, ServingOrder, Time, View};

/// Names a set of agents that the front end works out by its system's rules, and changes as tasks come and go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Screen(pub u64);

#[derive(Debug, Clone)]
pub struct MirroredDemand {
    pub demand: Demand,
    pub screen: Screen,
    /// Its place among arrivals, from [`Cluster::next_arrival`]. Work that is asked for again keeps it.
    pub arrival: u64,
    pub arrived_at: Time,
    /// Whether placing it changes where other work may go. The round then ends, so that screens can follow.
    pub is_entangled: bool,
    /// Without this it gets no placeholders, and so nothing is preempted for it.
    pub may_hold: bool,
}

/// How a request is doing.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    pub cause: Option<Cause>,
    /// The agent of each of its placeholders.
    pub gathering_on: Vec<Arc<str>>,
    /// An agent on which tasks are being preempted for it.
    pub preempting_on: Option<Arc<str>>,
    /// Whether the reclaimer may kill for it, and has not said that it will not.
    pub may_yet_preempt: bool,
}

impl Cluster {
    /// Asks for an offer for each task. `allowed` is read only if no other request has the screen.
    pub fn mirror_demand(
        &mut self,
        id: Arc<str>,
        asked: MirroredDemand,
        allowed: impl Iterator<Item = AgentId>,
    ) -> Result<(), Error> {
        let MirroredDemand { demand, screen, arrival, arrived_at, is_entangled, may_hold } = asked;
        Demand::check_count(demand.count)?;
        let mut needs = self.needs_of(&demand)?;
        needs.conditions.screen = Some(screen);
        self.withdraw_mirrored(&id);
        let (framework, is_new) = (self.mirrored_framework(), self.selectors.of_screen(screen).is_none());

        let account = self.ensure_account(framework, &demand.role);
        let (priority, estimate) = (demand.priority, demand.estimate.unwrap_or_default());
        let origin = Origin { serial: arrival, priority, estimate, gang: demand.gang };
        let request = self.add_request(account, Owner::Framework(id.clone()), demand.count, needs, origin);
        self.frameworks[framework].requests.insert(id, request);
        (self.requests[request].arrived_at, self.requests[request].is_entangled) = (arrived_at, is_entangled);
        if !may_hold {
            *self.requests.edit(request, |it| &mut it.may_hold_from) = Time::NEVER;
        }
        if is_new {
            self.set_screen(screen, allowed);
        }
        Ok(())
    }

    /// Cancels what is left of a request, if anything is, and rescinds its offers.
    pub fn withdraw_mirrored(&mut self, id: &str) {
        if let Some(request) = self.mirrored_request(id) {
            self.cancel_request(request, &RescindCause::Withdrawn);
        }
    }

    /// Replaces the agents of a screen, if any request has it.
    pub fn set_screen(&mut self, screen: Screen, allowed: impl Iterator<Item = AgentId>) {
        let Some(selector) = self.selectors.of_screen(screen) else { return };
        if !self.selectors.replace_agents(selector, allowed) {
            return;
        }
        self.call_for_round();
        let agents = Vec::from_iter(self.placeholders.values().map(|placeholder| placeholder.agent));
        agents.into_iter().for_each(|agent| self.drop_unmatched_placeholders_on(agent));
    }

    fn mirrored_request(&self, id: &str) -> Option<RequestId> {
        self.frameworks[self.mirrored_framework()].requests.get(id).copied()
    }
}

impl View<'_> {
    /// Costs no walk over the agents, unlike an explanation.
    pub fn standing(&self, request: &str) -> Standing {
        let Some(id) = self.mirrored_request(request) else { return Standing::default() };
        let request = &self.requests[id];
        let held = request.placeholders().into_iter().map(|it| &self.placeholders[it]);
        let name_of = |agent: AgentId| self.agents[agent].spec.id.clone();
        Standing {
            cause: self.why_waiting(id),
            gathering_on: held.clone().map(|it| name_of(it.agent)).collect(),
            preempting_on: held.clone().find(|it| it.preempts).map(|it| name_of(it.agent)),
            may_yet_preempt: self.config.preemptions_per_minute > 0
                && *request.may_hold_from <= self.now
                && request.not_preempting.is_none(),
        }
    }

    pub fn is_preempting_on(&self, request: &str, agent: &str) -> bool {
        let held = self.mirrored_request(request).into_iter().flat_map(|id| self.requests[id].placeholders());
        held.map(|id| &self.placeholders[id]).any(|it| it.preempts && *self.agents[it.agent].spec.id == *agent)
    }

    pub fn explain_mirrored(&self, request: &str, order: &ServingOrder) -> Vec<Finding> {
        self.mirrored_request(request).map(|id| self.explain_request(id, order)).unwrap_or_default()
    }

    /// What the limits of a role and of its ancestors leave, once running tasks are counted.
    pub fn left_under_limits(&self, role: &Role) -> Vec<(Role, Quantities)> {
        let nearest = std::iter::successors(Some(role.clone()), Role::parent).find_map(|it| self.roles.find(&it));
        let limited = nearest.into_iter().flat_map(|id| self.roles.path(id)).map(|(_, node)| node);
        let left = limited.filter(|node| !node.settings.limit.is_empty()).map(|node| {
            let used = |resource| node.books.tally(resource).unreserved[Held::Used as usize];
            let left = node.settings.limit.iter().map(|&(resource, limit)| (resource, limit - used(resource)));
            (node.name.clone(), self.catalog.quantities_of(left))
        });
        left.collect()
    }
}
