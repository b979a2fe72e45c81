use apportion_abi::headers;
use apportion_abi::moves::Relocation;
use apportion_abi::reclaiming::{Action, Preemption};
use apportion_abi::wire::{self, Cause, Rows, Waiter};
use apportion_abi::{AgentId, Id, RequestId};
use apportion_types::Quantity;

use super::describe::Catalog;
use super::{TestCluster, position};
use crate::report::Notes;

/// What a policy proposed in one round, in the order in which it did. Asking about an unknown name panics.
#[derive(Debug)]
pub struct Decisions {
    cluster: TestCluster,
    catalog: Catalog,
    pub(super) offers: Rows,
    pub(super) placements: Vec<(RequestId, wire::Placement)>,
    pub(super) holds: Vec<(RequestId, AgentId)>,
    pub(super) actions: Vec<Action>,
    pub(super) moves: Vec<Relocation>,
    reasons: Vec<wire::Reason>,
    wake_at: Option<i64>,
}

impl Decisions {
    pub(super) fn new(cluster: &TestCluster, catalog: Catalog) -> Self {
        let (placements, holds, actions, moves, reasons) = Default::default();
        Self {
            cluster: cluster.clone(),
            catalog,
            offers: Rows::of::<headers::Grant>(),
            placements,
            holds,
            actions,
            moves,
            reasons,
            wake_at: None,
        }
    }

    pub(super) fn take_notes(&mut self, notes: &mut Notes) {
        self.reasons.extend(notes.take_reasons());
        self.wake_at = self.wake_at.into_iter().chain(notes.wake_at).min();
    }

    /// The agent of each task of `request` that was placed.
    #[track_caller]
    pub fn placed(&self, request: &str) -> Vec<&str> {
        self.placements_of(request).map(|placement| self.agent(placement.agent)).collect()
    }

    /// The GPUs of each task of `request` that was placed, with bit N for its agent's GPU N.
    #[track_caller]
    pub fn devices(&self, request: &str) -> Vec<u64> {
        self.placements_of(request).map(|placement| placement.devices).collect()
    }

    /// The agent of each placeholder that `request` was given, by an allocator or for a preemption.
    #[track_caller]
    pub fn held(&self, request: &str) -> Vec<&str> {
        let id = self.request(request);
        let preempting = self.preemptions().map(|it| (RequestId(it.request), AgentId(it.agent)));
        self.holds.iter().copied().chain(preempting).filter(|it| it.0 == id).map(|it| self.agent(it.1.0)).collect()
    }

    /// The offers to `framework`, each like `agent-1 cpus:4;mem(web):512`.
    #[track_caller]
    pub fn offered(&self, framework: &str) -> Vec<String> {
        let account = position("framework", framework, self.cluster.frameworks.iter().map(|it| &it.0));
        let lot = |(pool, amount): (u32, i64)| {
            let wire::PoolInfo { resource, reserved_for, .. } = self.catalog.pools[pool as usize];
            let owner = reserved_for.map(|role| format!("({})", self.role(role))).unwrap_or_default();
            format!("{}{owner}:{}", self.resource(resource), Quantity::from_thousandths(amount))
        };
        let offers = self.offers.read::<headers::Grant>().filter(|(header, _)| header.account.0 as usize == account);
        let offers = offers.map(|(header, row)| {
            let mut lots: Vec<_> = row.pairs().map(lot).collect();
            lots.sort();
            format!("{} {}", self.agent(header.agent.0), lots.join(";"))
        });
        offers.collect()
    }

    /// The offers that were rescinded.
    pub fn rescinded(&self) -> Vec<&str> {
        let offers =
            self.actions.iter().filter_map(|it| if let Action::Rescind(it) = it { Some(it.offer) } else { None });
        offers.map(|id| self.cluster.offers[id as usize].name.as_str()).collect()
    }

    /// The tasks that were marked for preemption.
    pub fn victims(&self) -> Vec<&str> {
        let tasks = self.preemptions().flat_map(|preemption| &preemption.victims);
        tasks.map(|&id| self.cluster.tasks[id as usize].held.name.as_str()).collect()
    }

    /// The tasks that were to be moved, each with the agent that it was to go to.
    pub fn moved(&self) -> Vec<(&str, &str)> {
        self.moves
            .iter()
            .map(|it| (self.cluster.tasks[it.task as usize].held.name.as_str(), self.agent(it.to)))
            .collect()
    }

    /// Why a request or a framework was not served, an offer was rescinded or a task was preempted.
    ///
    /// It is the policy's own sentence, or else the cause in the form `no room`, `filtered`, `too small`,
    /// `behind REQUEST`, `idle for N ms`, `headroom of RESOURCE`, `limit of ROLE on RESOURCE` or
    /// `guarantee of ROLE on RESOURCE`.
    #[track_caller]
    pub fn reason(&self, name: &str) -> Option<String> {
        let TestCluster { requests, frameworks, offers, tasks, .. } = &self.cluster;
        let cause = if let Some(index) = requests.iter().position(|request| request.name == name) {
            let role = self.catalog.roles.iter().position(|role| *role == requests[index].role)?;
            let (id, account) = (index as u32, (frameworks.len() + role) as u32);
            let waiters =
                [Waiter::Request(id), Waiter::Line((account, id)), Waiter::Shape(id), Waiter::Account(account)];
            self.first_reason(waiters).filter(|_| self.placed(name).len() < requests[index].count as usize)
        } else if let Some(index) = frameworks.iter().position(|framework| framework.0 == name) {
            self.first_reason([Waiter::Account(index as u32)])
        } else if let Some(index) = offers.iter().position(|offer| offer.name == name) {
            self.actions.iter().find_map(|action| match action {
                Action::Rescind(rescind) if rescind.offer as usize == index => Some(&rescind.cause),
                _ => None,
            })
        } else {
            let index = position("request, framework, offer or task", name, tasks.iter().map(|task| &task.held.name));
            self.preemptions().find(|it| it.victims.contains(&(index as u32))).map(|it| &it.cause)
        };
        cause.map(|cause| self.spell(cause))
    }

    /// The time by which the policy asked for another round.
    pub fn wake_at(&self) -> Option<i64> {
        self.wake_at
    }

    fn first_reason(&self, waiters: impl IntoIterator<Item = Waiter>) -> Option<&Cause> {
        let latest = |waiter| self.reasons.iter().rfind(|reason| reason.about == waiter);
        waiters.into_iter().chain([Waiter::Everyone]).find_map(latest).map(|reason| &reason.cause)
    }

    fn spell(&self, cause: &Cause) -> String {
        match cause {
            Cause::Limit(it) => format!("limit of {} on {}", self.role(it.role), self.resource(it.resource)),
            Cause::Guarantee(it) => format!("guarantee of {} on {}", self.role(it.role), self.resource(it.resource)),
            Cause::Headroom(resource) => format!("headroom of {}", self.resource(*resource)),
            Cause::NoRoom => "no room".to_owned(),
            Cause::Filtered => "filtered".to_owned(),
            Cause::TooSmall => "too small".to_owned(),
            Cause::Behind(request) => format!("behind {}", self.cluster.requests[RequestId(*request).index()].name),
            Cause::Idle(millis) => format!("idle for {millis} ms"),
            Cause::Other(text) => text.clone(),
        }
    }

    #[track_caller]
    fn placements_of(&self, request: &str) -> impl Iterator<Item = &wire::Placement> {
        let id = self.request(request);
        self.placements.iter().filter(move |placed| placed.0 == id).map(|placed| &placed.1)
    }

    fn preemptions(&self) -> impl Iterator<Item = &Preemption> {
        self.actions.iter().filter_map(|action| if let Action::Preempt(it) = action { Some(it) } else { None })
    }

    #[track_caller]
    fn request(&self, name: &str) -> RequestId {
        RequestId(position("request", name, self.cluster.requests.iter().map(|request| &request.name)) as u32)
    }

    fn agent(&self, id: u32) -> &str {
        &self.cluster.agents[id as usize].name
    }

    fn role(&self, id: u32) -> &str {
        self.catalog.roles[id as usize].as_str()
    }

    fn resource(&self, id: u32) -> &str {
        &self.catalog.resources[id as usize].name
    }
}
