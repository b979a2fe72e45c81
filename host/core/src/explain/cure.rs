//! The one command that would start a waiting request.
//!
//! It changes other people's quota or agents, so it is advised only where the books show that it is enough: nothing
//! else is in the way, and what it frees would not go to others who wait.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use apportion_abi::{AgentId, RequestId, ResourceId, RoleId};
use apportion_types::Role;

use super::finding::Commands;
use super::{Finding, MAX_LISTED, ServingOrder};
use crate::agents::Duty;
use crate::requests::Request;
use crate::{Cause, PolicyKind, View};

/// With more other requests than this that could take the room, or more tasks to find room for, nothing is advised.
const MAX_RIVALS: usize = 32;
const MAX_SEATS: u64 = 10_000;

/// The codes of the findings whose remedies a cure carries out.
const CURED: [&str; 3] = ["limit_use", "kept_for", "agents_out_of_service"];

impl View<'_> {
    pub(super) fn add_cure(
        &self,
        findings: &mut [Finding],
        id: RequestId,
        cause: Option<&Cause>,
        order: &ServingOrder,
    ) {
        let mut cured =
            Vec::from_iter(findings.iter_mut().filter(|it| CURED.contains(&it.code) && it.remedy.is_some()));
        let command = (!cured.is_empty()).then(|| self.cure(id, cause, order)).flatten().and_then(Commands::line);
        cured.iter_mut().for_each(|finding| finding.command.clone_from(&command));
    }

    fn cure(&self, id: RequestId, cause: Option<&Cause>, order: &ServingOrder) -> Option<Commands> {
        let (role, is_by_placer) =
            (self.role_of(&self.requests[id]), self.verdict_on(id).is_some_and(|it| it.by.kind == PolicyKind::Placer));
        if is_by_placer || self.gang_rule(id).is_some() {
            return None;
        }
        let (mut cure, raised) = self.raise_limits(role, id)?;
        // What is kept for a guarantee is a rival too, unless the cure lowers it.
        let owed = self.owed_roles(role, id);
        let lowers = raised.is_empty() && matches!(cause, Some(Cause::Headroom { .. } | Cause::Guarantee { .. }));
        if lowers {
            cure = self.lower_guarantees(cure, &owed)?;
        }
        let kept = owed.values().filter(|_| !lowers).map(|short| self.seats_taken(id, short));
        let mut seats = kept.fold(u64::from(at_once(&self.requests[id])), u64::saturating_add);
        for (count, (other, rival)) in self.rivals(id, &raised, order).enumerate() {
            // One that has no room may be promised ours.
            let has_room = count < MAX_RIVALS && self.reactivations(other, at_once(rival).into())?.is_empty();
            let is_blocking = matches!(order, ServingOrder::Arrival) && self.is_limited_elsewhere(rival, &raised);
            (has_room && !is_blocking).then_some(())?;
            seats = seats
                .saturating_add(self.seats_taken(id, self.task_size(rival)).saturating_mul((*rival.waiting).into()));
        }
        let agents = self.reactivations(id, seats)?;
        let mut open = self.accounts.values().filter(|account| *account.open);
        let is_raised_for = |role| self.roles.path(role).any(|(id, _)| raised.contains(&id));
        if open.any(|account| lowers || !agents.is_empty() || is_raised_for(account.role)) {
            return None;
        }
        Some(agents.into_iter().fold(cure, |cure, agent| cure.then_on(&["reactivate"], &self.agents[agent].spec.id)))
    }

    fn role_of(&self, request: &Request) -> RoleId {
        self.accounts[request.account].role
    }

    fn task_size(&self, request: &Request) -> &[(ResourceId, i64)] {
        &self.shapes.all[request.shape].size
    }

    fn need_of(&self, request: &Request, resource: ResourceId) -> i64 {
        self.task_size(request).iter().find(|it| it.0 == resource).map_or(0, |it| it.1)
    }

    /// Raises each limit that is too low for all that waits or is owed under it, from the top down. Gives nothing if
    /// an amount is out of range.
    fn raise_limits(&self, role: RoleId, id: RequestId) -> Option<(Commands, Vec<RoleId>)> {
        let (mut cure, mut raised) = (Commands::default(), Vec::new());
        for (limited, node) in Vec::from_iter(self.roles.path(role)).into_iter().rev() {
            let under = |it: &&Request| self.roles.may_use(self.role_of(it), Some(limited));
            let enough = |&(resource, limit): &(ResourceId, i64)| {
                if self.need_of(&self.requests[id], resource) == 0 {
                    return Some((resource, limit));
                }
                let owed = self.owed_within(node, resource, &Vec::from_iter(self.owed_to_others(role, resource)));
                let mut needs = self
                    .requests
                    .values()
                    .filter(under)
                    .map(|it| self.need_of(it, resource).checked_mul((*it.waiting).into()));
                let all = needs.try_fold(node.books.tally(resource).consumed().checked_add(owed)?, |sum, need| {
                    sum.checked_add(need?)
                })?;
                Some((resource, limit.max(all)))
            };
            // `quota set` replaces a limit whole, so every resource is named.
            let limit = node.settings.limit.iter().map(enough).collect::<Option<Vec<_>>>()?;
            if !limit.iter().eq(node.settings.limit.iter()) {
                let limit = self.catalog.quantities_of(limit).to_string();
                cure = cure.then(&["quota", "set", node.name.as_str(), "--limit", &limit]);
                raised.push(limited);
            }
        }
        Some((cure, raised))
    }

    /// What other roles are short of, among the resources that the request needs.
    fn owed_roles(&self, role: RoleId, id: RequestId) -> BTreeMap<&Role, Vec<(ResourceId, i64)>> {
        let mut owed = BTreeMap::<_, Vec<_>>::new();
        for &(resource, _) in self.task_size(&self.requests[id]) {
            self.owed_to_others(role, resource)
                .for_each(|(short, it)| owed.entry(&it.name).or_default().push((resource, short)));
        }
        owed
    }

    fn lower_guarantees(&self, cure: Commands, owed: &BTreeMap<&Role, Vec<(ResourceId, i64)>>) -> Option<Commands> {
        // A guarantee cannot go below those within it, so they go first.
        let mut roles =
            Vec::from_iter(self.roles.nodes.values().filter_map(|node| Some((node, owed.get(&node.name)?))));
        roles.sort_unstable_by_key(|(node, _)| Reverse(&node.name));
        (roles.len() <= MAX_LISTED).then(|| {
            roles.into_iter().fold(cure, |cure, (node, short)| {
                let short_of = |resource| short.iter().find(|it| it.0 == resource).map_or(0, |it| it.1);
                let lowered =
                    node.settings.guarantee.iter().map(|&(resource, former)| (resource, former - short_of(resource)));
                cure.then(&[
                    "quota",
                    "set",
                    node.name.as_str(),
                    "--guarantee",
                    &self.catalog.quantities_of(lowered).to_string(),
                ])
            })
        })
    }

    /// The other requests that could take room, or hold this one back by waiting for some.
    fn rivals<'a>(
        &'a self,
        id: RequestId,
        raised: &'a [RoleId],
        order: &'a ServingOrder,
    ) -> impl Iterator<Item = (RequestId, &'a Request)> {
        let others = self
            .requests
            .iter()
            .filter(move |&(other, it)| other != id && *it.waiting > 0 && self.why_impossible(other).is_none());
        others.filter(move |(_, it)| matches!(order, ServingOrder::Arrival) || !self.is_limited_elsewhere(it, raised))
    }

    fn is_limited_elsewhere(&self, request: &Request, raised: &[RoleId]) -> bool {
        self.roles.path(self.role_of(request)).filter(|(id, _)| !raised.contains(id)).any(|(_, node)| {
            let need = |resource| self.need_of(request, resource).saturating_mul(at_once(request).into());
            node.settings.limit.iter().any(|&(it, limit)| need(it) > (limit - node.books.tally(it).consumed()).max(0))
        })
    }

    /// For how many of the request's tasks something of this size may take the room.
    fn seats_taken(&self, id: RequestId, size: &[(ResourceId, i64)]) -> u64 {
        let own = |resource| self.need_of(&self.requests[id], resource).unsigned_abs();
        size.iter()
            .filter(|it| own(it.0) > 0)
            .map(|&(resource, amount)| amount.unsigned_abs().div_ceil(own(resource)))
            .max()
            .unwrap_or(0)
    }

    /// The agents that must be put back in service for there to be room for this many of the request's tasks.
    fn reactivations(&self, id: RequestId, mut seats: u64) -> Option<Vec<AgentId>> {
        let request = &self.requests[id];
        let (draw, shape) = (self.draw_for(self.role_of(request)), &self.shapes.all[request.shape]);
        let active = self.agents.ids().filter(|&agent| self.check_place(id, agent).is_ok());
        let out_of_service = self.agents.iter().filter(|&(id, agent)| {
            let is_sound = agent.is_connected() && agent.details.problem.is_none();
            is_sound && !matches!(*agent.details.duty, Duty::Active) && self.selectors.admits(shape.selector, id)
        });
        let mut reactivated = Vec::new();
        for agent in active.chain(out_of_service.map(|(id, _)| id)).take_while(move |_| seats <= MAX_SEATS) {
            let mut free = self.agents[agent].free.clone();
            let here = (0..seats).take_while(|_| draw.size(&mut free, &shape.size).is_ok()).count() as u64;
            reactivated.extend((here > 0 && !*self.agents[agent].is_active).then_some(agent));
            seats -= here;
            if seats == 0 {
                return (reactivated.len() <= MAX_LISTED).then_some(reactivated);
            }
        }
        None
    }
}

fn at_once(request: &Request) -> u32 {
    if request.origin.gang { *request.waiting } else { 1 }
}
