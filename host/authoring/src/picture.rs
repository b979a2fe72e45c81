//! Putting proposals into words, from the snapshot of their round.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_abi::reclaiming::Action;
use apportion_abi::wire::{self, Change, Waiter};
use apportion_abi::{Update, facts};
use apportion_core::{Cause, Grant, Proposal};
use apportion_types::Quantity;

/// What each id of one sort is called.
#[derive(Default)]
struct Names(BTreeMap<u32, String>);

impl Names {
    fn of(&self, id: u32) -> String {
        self.0.get(&id).cloned().unwrap_or_else(|| format!("#{id} (unknown)"))
    }
}

#[derive(Default)]
pub(crate) struct Picture {
    resources: Names,
    roles: Names,
    pools: Names,
    agents: Names,
    accounts: Names,
    shapes: Names,
    requests: Names,
    free: Names,
    /// The name of each request's job.
    jobs: Names,
}

impl Picture {
    pub(crate) fn of(snapshot: &[Update]) -> Self {
        let mut picture = Self::default();
        for update in snapshot {
            match update {
                Update::Change(change) => picture.note(change),
                Update::Facts(news) => news.jobs.iter().for_each(|job| picture.note_job(job)),
                Update::Rule(_) | Update::Entangled(_) => {}
            }
        }
        picture
    }

    fn note_job(&mut self, job: &facts::Job) {
        let name = if job.name.is_empty() { &job.id } else { &job.name };
        for &request in &job.requests {
            self.requests.0.entry(request).and_modify(|text| text.extend([" of job ", name]));
            self.jobs.0.insert(request, name.clone());
        }
    }

    fn note(&mut self, change: &Change) {
        match change {
            Change::Resources(all) => self.resources.0.extend(all.iter().map(|it| (it.id, it.name.clone()))),
            Change::Roles(all) => self.roles.0.extend(all.iter().map(|it| (it.id, it.name.clone()))),
            Change::Agents(all) => self.agents.0.extend(all.iter().map(|it| (it.id, it.hostname.clone()))),
            Change::Pools(all) => self.pools.0.extend(all.iter().map(|it| {
                let owner = it.reserved_for.map(|role| format!("({})", self.roles.of(role))).unwrap_or_default();
                (it.id, self.resources.of(it.resource) + &owner)
            })),
            Change::Accounts(all) => {
                self.accounts.0.extend(
                    all.iter().map(|it| (it.id, format!("{} in role {}", it.framework, self.roles.of(it.role)))),
                );
            }
            Change::Shapes(all) => self.shapes.0.extend(all.iter().map(|wire::ShapeInfo { id, size, .. }| {
                (*id, amounts(&self.resources, size.iter().map(|it| (it.resource, it.amount))))
            })),
            Change::Requests(all) => self.requests.0.extend(all.iter().map(|it| {
                let what = if it.gang { "gang" } else { "request" };
                (it.id, format!("{what} {} ({} for {})", it.id, self.shapes.of(it.shape), self.accounts.of(it.account)))
            })),
            Change::Free(rows) => {
                self.free.0.extend(rows.iter::<1>().map(|row| (row.id::<u32>(0), amounts(&self.pools, row.pairs()))))
            }
            _ => {}
        }
    }

    pub(crate) fn grant(&self, proposal: &Proposal, grant: &Grant) -> String {
        match *grant {
            Grant::Open { account, agent, ref lots } => {
                let lots = amounts(&self.pools, proposal.lots(lots).iter().map(|&(pool, amount)| (pool.0, amount)));
                format!("offer {lots} on {} to {}", self.agents.of(agent.0), self.accounts.of(account.0))
            }
            Grant::Shaped { request, agent, devices } => {
                let gpus = if devices == 0 { String::new() } else { format!(", GPUs {devices:#b}") };
                format!("place a task of {} on {}{gpus}", self.requests.of(request.0), self.agents.of(agent.0))
            }
            Grant::Hold { request, agent } => {
                format!("hold room for {} on {}", self.requests.of(request.0), self.agents.of(agent.0))
            }
            Grant::Release { request } => format!("release {}", self.requests.of(request.0)),
        }
    }

    pub(crate) fn action(&self, action: &Action) -> String {
        match action {
            Action::Rescind(rescind) => format!("rescind offer {}", rescind.offer),
            Action::Preempt(it) => {
                format!(
                    "preempt tasks {:?} on {} for {}",
                    it.victims,
                    self.agents.of(it.agent),
                    self.requests.of(it.request)
                )
            }
            Action::Release(request) => format!("release {}", self.requests.of(*request)),
        }
    }

    pub(crate) fn hostname(&self, agent: u32) -> String {
        self.agents.of(agent)
    }

    pub(crate) fn job_of(&self, request: u32) -> Option<String> {
        self.jobs.0.get(&request).cloned()
    }

    pub(crate) fn waiter(&self, waiter: &Waiter) -> String {
        match *waiter {
            Waiter::Request(request) => self.requests.of(request),
            Waiter::Line((account, shape)) => {
                format!("tasks of {} for {}", self.shapes.of(shape), self.accounts.of(account))
            }
            Waiter::Shape(shape) => format!("tasks of {}", self.shapes.of(shape)),
            Waiter::Account(account) => self.accounts.of(account),
            Waiter::Everyone => "everyone".to_owned(),
        }
    }

    /// In the words that `explain` uses.
    pub(crate) fn cause(&self, cause: &wire::Cause) -> String {
        let (role, resource) = (|id| self.roles.of(id).parse().ok(), |id| self.resources.of(id).into());
        let cause = match cause {
            wire::Cause::Limit(it) => role(it.role).map(|role| Cause::Limit { role, resource: resource(it.resource) }),
            wire::Cause::Guarantee(it) => {
                role(it.role).map(|role| Cause::Guarantee { role, resource: resource(it.resource) })
            }
            wire::Cause::Headroom(id) => Some(Cause::Headroom { resource: resource(*id) }),
            wire::Cause::NoRoom => Some(Cause::NoRoom),
            wire::Cause::Filtered => Some(Cause::Filtered),
            wire::Cause::TooSmall => Some(Cause::TooSmall),
            wire::Cause::Behind(request) => Some(Cause::Behind(self.requests.of(*request).into())),
            wire::Cause::Idle(millis) => Some(Cause::Idle(Duration::from_millis((*millis).max(0).unsigned_abs()))),
            wire::Cause::Other(text) => Some(Cause::Other(text.as_str().into())),
        };
        cause.map_or_else(|| "a cause that names an unknown role".to_owned(), |cause| cause.to_string())
    }

    /// What was free on a grant's agent, and up to `most` of the grants that the round had already made there.
    pub(crate) fn context(&self, proposal: &Proposal, index: usize, most: usize) -> Vec<String> {
        let agent_of = |grant: &Grant| match *grant {
            Grant::Open { agent, .. } | Grant::Shaped { agent, .. } | Grant::Hold { agent, .. } => Some(agent.0),
            Grant::Release { .. } => None,
        };
        let Some(agent) = agent_of(&proposal.grants()[index]).filter(|agent| self.free.0.contains_key(agent)) else {
            return Vec::new();
        };
        let free = format!("Free on {} when the round began: {}", self.agents.of(agent), self.free.of(agent));
        let earlier = proposal.grants()[..index].iter().filter(|grant| agent_of(grant) == Some(agent));
        let earlier = earlier.map(|grant| format!("Earlier in the round: {}", self.grant(proposal, grant)));
        [free].into_iter().chain(earlier.take(most)).collect()
    }
}

/// A policy's amounts may be anything at all.
fn amounts(names: &Names, amounts: impl Iterator<Item = (u32, i64)>) -> String {
    let one = |(id, amount)| match amount {
        0.. if amount <= Quantity::MAX.thousandths() => {
            format!("{}:{}", names.of(id), Quantity::from_thousandths(amount))
        }
        _ => format!("{}:{amount}/1000", names.of(id)),
    };
    let text = amounts.take(32).map(one).collect::<Vec<_>>().join(";");
    if text.is_empty() { "nothing".to_owned() } else { text }
}
