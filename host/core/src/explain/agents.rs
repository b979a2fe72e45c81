//! Counting the agents by what keeps a waiter off each.

use std::collections::BTreeMap;

use apportion_abi::{AccountId, AgentId, RequestId, ResourceId};
use rustc_hash::FxHashMap;

use super::Finding;
use super::words::{counted, some_agents};
use crate::agents::{Agent, Duty};
use crate::filters::Refused;
use crate::frameworks::Frameworks;
use crate::selectors::Unmet;
use crate::{AgentState, Time, View};

#[derive(Clone, Copy)]
pub(super) enum Waiter {
    Request(RequestId),
    Open(AccountId),
}

/// The first thing in the way on an agent. Amounts are what one task needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle<'a> {
    Unmet(Unmet<'a>),
    TooSmall(ResourceId, i64),
    Reserved(ResourceId, i64),
    OutOfService,
    Away,
    Unhealthy,
    Declined,
    Held,
    Busy(ResourceId, i64),
    /// Enough is free, but on several GPUs.
    Scattered(ResourceId, i64),
    NotItsToHave,
    Full,
    None,
}

#[derive(Default)]
struct Survey<'a> {
    /// More than one task must start at once, so room for one may be of no use.
    is_gang: bool,
    agents: BTreeMap<Obstacle<'a>, Vec<AgentId>>,
    /// When the waiter's last filter on each agent ends.
    declined: FxHashMap<AgentId, Time>,
    /// A job declines nothing, but its retries avoid the agent where they failed.
    is_jobs: bool,
}

impl View<'_> {
    pub(super) fn agent_findings(&self, waiter: Waiter) -> Vec<Finding> {
        let account = match waiter {
            Waiter::Request(id) => self.requests[id].account,
            Waiter::Open(id) => id,
        };
        let is_gang =
            matches!(waiter, Waiter::Request(id) if self.requests[id].origin.gang && *self.requests[id].waiting > 1);
        let is_jobs = self.accounts[account].framework == Frameworks::JOBS;
        let mut survey =
            Survey { is_gang, is_jobs, declined: self.declined_agents(account, waiter), ..Survey::default() };
        let mut offers = Vec::new();
        for (id, agent) in self.agents.iter() {
            let obstacle = match waiter {
                Waiter::Request(request) => self.obstacle_to_task(request, id, survey.declined.contains_key(&id)),
                Waiter::Open(account) => self.obstacle_to_offer(account, id),
            };
            survey.agents.entry(obstacle).or_default().push(id);
            offers.extend(agent.offers.iter().copied().filter(|&offer| match obstacle {
                Obstacle::Busy(resource, _) => self.offers[offer].bundle.amount_of(resource) > 0,
                Obstacle::Full | Obstacle::NotItsToHave => self.offers[offer].account != account,
                _ => false,
            }));
        }
        let counts = survey.agents.iter().map(|(&it, agents)| self.obstacle_finding(it, agents, account, &survey));
        counts.chain(self.unreachable_finding()).chain(self.sitter_findings(&offers)).collect()
    }

    fn declined_agents(&self, account: AccountId, waiter: Waiter) -> FxHashMap<AgentId, Time> {
        let filters = self.accounts[account].filters.iter().map(|&id| &self.filters[id]);
        let mut declined = FxHashMap::<AgentId, Time>::default();
        for filter in filters {
            let applies = match (&filter.refused, waiter) {
                (Refused::Request(refused), Waiter::Request(id)) => *refused == id,
                (Refused::Resources(_), Waiter::Open(_)) => true,
                _ => false,
            };
            if applies {
                let until = declined.entry(filter.agent).or_default();
                *until = filter.until.max(*until);
            }
        }
        declined
    }

    /// What no wait would cure comes first, so that nobody is told to wait for an agent that would not do.
    fn obstacle_to_task(&self, request: RequestId, id: AgentId, is_declined: bool) -> Obstacle<'_> {
        let (agent, shape) = (&self.agents[id], &self.shapes.all[self.requests[request].shape]);
        let (total, draw) = (&agent.details.total, self.draw_for(self.accounts[self.requests[request].account].role));
        if let Some(unmet) = self.selectors.unmet(shape.selector, id, agent) {
            return Obstacle::Unmet(unmet);
        }
        let lacking = |bundle| shape.size.iter().copied().find(|&(it, each)| draw.usable(bundle, it) < each);
        let not_free = lacking(&agent.free);
        if let Some((resource, each)) = not_free.and_then(|_| lacking(total)) {
            let is_there = total.amount_of(resource) >= each;
            return if is_there { Obstacle::Reserved(resource, each) } else { Obstacle::TooSmall(resource, each) };
        }
        if let Some(obstacle) = absence(agent).or(is_declined.then_some(Obstacle::Declined)) {
            return obstacle;
        }
        if let Some((resource, each)) = not_free {
            let placeholders = agent.details.placeholders.iter().map(|&it| &self.placeholders[it]);
            let is_held = placeholders.filter(|it| it.request != request).any(|it| it.bundle.amount_of(resource) > 0);
            return if is_held { Obstacle::Held } else { Obstacle::Busy(resource, each) };
        }
        let short = agent.has_gpus.then(|| draw.size(&mut agent.free.clone(), &shape.size).err()).flatten();
        let short = shape.size.iter().find(|it| Some(it.0) == short);
        short.map_or(Obstacle::None, |&(resource, each)| Obstacle::Scattered(resource, each))
    }

    fn obstacle_to_offer(&self, account: AccountId, id: AgentId) -> Obstacle<'_> {
        let agent = &self.agents[id];
        let unmet = self.selectors.unmet(*self.accounts[account].selector, id, agent).map(Obstacle::Unmet);
        unmet.or_else(|| absence(agent)).unwrap_or_else(|| match self.offerable(account, id) {
            Some(offer) if self.is_filtered(account, id, &offer) => Obstacle::Declined,
            Some(_) => Obstacle::None,
            None if self.has_enough_to_offer(id) => Obstacle::NotItsToHave,
            None => Obstacle::Full,
        })
    }

    fn obstacle_finding(&self, obstacle: Obstacle, agents: &[AgentId], account: AccountId, survey: &Survey) -> Finding {
        let these = some_agents(agents.len(), self.agents.len());
        let on = |code, what: &str| Finding::new(code, format!("On {these}, {what}."));
        match obstacle {
            Obstacle::Unmet(Unmet::Constraint(it)) => on("agents_unmatched", &format!("the constraint {it} fails")),
            Obstacle::Unmet(Unmet::Test(failure)) => on("agents_unmatched", failure),
            Obstacle::Unmet(Unmet::Volumes) => on("agents_unmatched", "a shared volume that it needs is missing"),
            Obstacle::Unmet(Unmet::Runtime) => on("agents_without_runtime", "container images cannot be run").remedy(
                "Install crun or runc there, and restart the agent. If it has one, its log says what is wrong.",
            ),
            Obstacle::Unmet(Unmet::GpuAwareness) => {
                on("agents_with_gpus", "there are GPUs, and the framework has not said that it can use them")
                    .remedy("Have it subscribe as GPU-aware, which Mesos calls GPU_RESOURCES.")
            }
            Obstacle::TooSmall(resource, each) => {
                on("agents_too_small", &format!("there is less than {} in all", self.amount(resource, each)))
            }
            Obstacle::Reserved(resource, each) => {
                let (each, role) = (self.amount(resource, each), &self.roles[self.accounts[account].role].name);
                on("agents_reserved", &format!("reservations, volumes or disks leave role {role} less than {each}"))
                    .remedy("Run in a role that they are reserved for, or give some back with `apportion unreserve`.")
            }
            Obstacle::OutOfService => {
                on("agents_out_of_service", "an operator has stopped new work").remedy("Put an agent back in service.")
            }
            Obstacle::Away => {
                let until = agents.iter().filter_map(|&id| self.agents[id].details.away_until).max();
                let left = self.time_until(until.unwrap_or_default());
                let text = format!("The master is waiting for {these} to connect again, for up to {left} more.");
                Finding::new("agents_away", text).remedy(
                    "After a restart of the master, agents come back by themselves. Otherwise see that they run, and \
                     that `apportion status` counts none as refused.",
                )
            }
            Obstacle::Unhealthy => {
                let Agent { spec, details, .. } = &self.agents[agents[0]];
                let cause = details.problem.as_ref().map_or("", |problem| &problem.cause);
                on("agents_unhealthy", &format!("no task can be started ({}: {cause})", spec.hostname))
                    .remedy("Remove the cause, and the agent takes work again by itself.")
                    .command(&["agents"])
            }
            Obstacle::Declined => {
                let ends = agents.iter().filter_map(|id| Some((*survey.declined.get(id)?, *id)));
                let ((first, agent), (last, _)) =
                    ends.clone().min().zip(ends.max()).expect("an agent counts as declined only by a filter");
                let host = &self.agents[agent].spec.hostname;
                if survey.is_jobs {
                    let what = format!(
                        "it failed last time or the placer refused it, and it keeps away for {} more",
                        self.time_until(first)
                    );
                    return on("agents_avoided", &what);
                }
                let mut what = format!("the framework has a filter. That on {host} ends in {}", self.time_until(first));
                what.extend((agents.len() > 1).then(|| format!(", and the last in {}", self.time_until(last))));
                on("agents_declined", &what).remedy("Wait, or have the framework revive, which clears its filters.")
            }
            Obstacle::Held => on("agents_held", "what it needs is held for other waiting tasks"),
            Obstacle::Busy(resource, each) => {
                let draw = self.draw_for(self.accounts[account].role);
                let most = agents.iter().map(|&id| draw.usable(&self.agents[id].free, resource)).max().unwrap_or(0);
                let [each, most] = [each, most].map(|amount| self.amount(resource, amount));
                on("agents_busy", &format!("less than {each} is free (at most {most})"))
                    .remedy("Wait for something to be freed, ask for less, or add agents.")
            }
            Obstacle::Scattered(resource, each) => {
                on("agents_fragmented", &format!("{} is free, but not in one piece", self.amount(resource, each)))
            }
            Obstacle::NotItsToHave => on(
                "agents_reserved",
                "what is free is reserved for other roles, or of a kind that it cannot be offered",
            ),
            Obstacle::Full => on("agents_busy", "too little is free for an offer"),
            Obstacle::None if survey.is_gang => on("agents_with_room", "there is room for at least one of its tasks"),
            Obstacle::None => on("agents_with_room", "there is room for it"),
        }
    }

    fn unreachable_finding(&self) -> Option<Finding> {
        let count = self.absentees.iter().filter(|&(_, state)| state == AgentState::Unreachable).count();
        let text = format!("That leaves out {}.", counted(count, "unreachable agent"));
        (count > 0).then(|| Finding::new("agents_unreachable", text).remedy("Bring them back.").command(&["agents"]))
    }
}

fn absence(agent: &Agent) -> Option<Obstacle<'static>> {
    match *agent.details.duty {
        Duty::Active if !agent.is_connected() => Some(Obstacle::Away),
        Duty::Active => agent.details.problem.as_ref().map(|_| Obstacle::Unhealthy),
        _ => Some(Obstacle::OutOfService),
    }
}
