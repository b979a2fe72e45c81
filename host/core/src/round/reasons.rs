//! Why somebody was not served, as the policies put it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{RequestId, ResourceId, RoleId, wire};
use apportion_types::{Quantity, Role};

use super::Decider;
use crate::requests::Owner;
use crate::{Blocker, Cluster, PolicyKind, Time};

const MAX_TEXT_CHARS: usize = 300;

/// A cause with its names looked up, so that it outlives the ids that it was given in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    Limit {
        role: Role,
        resource: Arc<str>,
    },
    Headroom {
        resource: Arc<str>,
    },
    NoRoom,
    Filtered,
    TooSmall,
    /// The id of the job or request that must be served first.
    Behind(Arc<str>),
    /// An offer has gone unused for this long, while others wait.
    Idle(Duration),
    /// This role is short of its guarantee.
    Guarantee {
        role: Role,
        resource: Arc<str>,
    },
    /// It has placeholders for which tasks are being preempted.
    Preempting,
    /// The master itself sees this and the next three, which no task's end can cure.
    NoAgents,
    /// One task asks for more than any agent has.
    TooLarge {
        resource: Arc<str>,
        largest: Quantity,
    },
    /// A gang asks for more than all agents have together.
    GangTooLarge {
        resource: Arc<str>,
        total: Quantity,
    },
    /// No agent passes these constraints.
    Unmatched(String),
    /// A job is not asking for its tasks.
    Blocked(Blocker),
    /// A policy's own words, with control characters escaped.
    Other(Arc<str>),
}

impl Cause {
    /// Whether it holds whatever the policies think.
    pub(crate) fn is_certain(&self) -> bool {
        use Cause::{Blocked, GangTooLarge, NoAgents, TooLarge, Unmatched};
        matches!(self, NoAgents | TooLarge { .. } | GangTooLarge { .. } | Unmatched(_) | Blocked(_))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limit { role, resource } => write!(f, "role {role} would be over its limit on {resource}"),
            Self::Headroom { resource } => write!(f, "what is free of {resource} is kept for other roles' guarantees"),
            Self::NoRoom => f.write_str("no suitable agent has enough free resources"),
            Self::Filtered => f.write_str("the framework has declined what is free"),
            Self::TooSmall => f.write_str("what is free is less than the minimum offer"),
            Self::Behind(first) => write!(f, "{first} must be served first"),
            Self::Idle(time) => write!(f, "it went unused for {} s while others were waiting", time.as_secs_f64()),
            Self::Guarantee { role, resource } => write!(f, "role {role} is short of its guarantee of {resource}"),
            Self::NoAgents => f.write_str("the cluster has no agents"),
            Self::TooLarge { resource, largest: Quantity::ZERO } => {
                write!(f, "no agent has a resource called {resource}")
            }
            Self::TooLarge { resource, largest } => write!(f, "no agent has more than {resource}:{largest}"),
            Self::GangTooLarge { resource, total } => {
                write!(f, "the gang needs more than the cluster's {resource}:{total}")
            }
            Self::Preempting => f.write_str("tasks are being preempted to make room for it"),
            Self::Unmatched(constraints) => write!(f, "no agent matches {constraints}"),
            Self::Blocked(blocker) => blocker.fmt(f),
            Self::Other(text) => f.write_str(text),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Reason {
    round: u64,
    /// Boxed, because every account and request has room for one and most have none.
    pub(crate) verdict: Box<Verdict>,
}

#[derive(Debug, Clone)]
pub(crate) struct Verdict {
    pub(crate) cause: Cause,
    pub(crate) by: Decider,
    pub(crate) at: Time,
}

impl Cluster {
    pub(crate) fn limit_cause(&self, role: RoleId, resource: ResourceId) -> Cause {
        Cause::Limit { role: self.roles[role].name.clone(), resource: self.catalog.resource(resource).name.clone() }
    }

    /// `None` if the cause refers to something that is not there.
    pub(crate) fn look_up(&self, cause: wire::Cause) -> Option<Cause> {
        let resource = |id| Some(ResourceId(id)).filter(|&id| self.catalog.has_resource(id));
        Some(match cause {
            wire::Cause::Limit(limit) => {
                self.roles.nodes.get(RoleId(limit.role))?;
                self.limit_cause(RoleId(limit.role), resource(limit.resource)?)
            }
            wire::Cause::Headroom(id) => {
                Cause::Headroom { resource: self.catalog.resource(resource(id)?).name.clone() }
            }
            wire::Cause::Guarantee(short) => Cause::Guarantee {
                role: self.roles.nodes.get(RoleId(short.role))?.name.clone(),
                resource: self.catalog.resource(resource(short.resource)?).name.clone(),
            },
            wire::Cause::Idle(millis) => Cause::Idle(Duration::from_millis(millis.try_into().ok()?)),
            wire::Cause::NoRoom => Cause::NoRoom,
            wire::Cause::Filtered => Cause::Filtered,
            wire::Cause::TooSmall => Cause::TooSmall,
            wire::Cause::Behind(request) => Cause::Behind(match &self.requests.get(RequestId(request))?.owner {
                Owner::Job(job) => self.jobs[*job].id().into(),
                Owner::Framework(name) => format!("the request {name:?}").into(),
                Owner::Trial(spec) => spec.name.as_ref().into(),
            }),
            wire::Cause::Other(text) => Cause::Other(apportion_types::printable(&text, MAX_TEXT_CHARS).into()),
        })
    }

    pub(super) fn record_reason(&mut self, (by, reason): (PolicyKind, wire::Reason)) {
        let round = self.serials.round;
        // A policy takes a reason back by giving one with no words.
        let cause = self.look_up(reason.cause).filter(|cause| !matches!(cause, Cause::Other(text) if text.is_empty()));
        let verdict = cause.map(|cause| Verdict { cause, by: self.deciders.of(by), at: self.now });
        let recorded = verdict.map(|verdict| Reason { round, verdict: Box::new(verdict) });
        let place = match reason.about {
            wire::Waiter::Request(id) if by == PolicyKind::Reclaimer => {
                self.requests.get_mut(id.into()).map(|request| &mut request.not_preempting)
            }
            wire::Waiter::Everyone if by == PolicyKind::Reclaimer => Some(&mut self.not_preempting),
            wire::Waiter::Line((account, shape)) => {
                let account =
                    self.accounts.get_mut(account.into()).filter(|_| self.shapes.all.get(shape.into()).is_some());
                match (account, recorded) {
                    (Some(account), Some(why)) => _ = account.line_reasons.insert(shape.into(), why),
                    (Some(account), None) => _ = account.line_reasons.remove(&shape.into()),
                    (None, _) => {}
                }
                return;
            }
            wire::Waiter::Request(id) => self.requests.get_mut(id.into()).map(|request| &mut request.reason),
            wire::Waiter::Shape(id) => self.shapes.all.get_mut(id.into()).map(|shape| &mut shape.reason),
            wire::Waiter::Account(id) => self.accounts.get_mut(id.into()).map(|account| &mut account.reason),
            wire::Waiter::Everyone => Some(&mut self.general_reason),
        };
        if let Some(place) = place {
            *place = recorded;
        }
    }

    /// What rules the request out on today's agents, else what the policies have said.
    pub(crate) fn why_waiting(&self, id: RequestId) -> Option<Cause> {
        let mut unfilled = self.requests[id].holding.iter().flat_map(|holding| &holding.unfilled);
        self.why_impossible(id)
            .or_else(|| unfilled.any(|&it| self.placeholders[it].preempts).then_some(Cause::Preempting))
            .or_else(|| self.verdict_on(id).map(|verdict| verdict.cause.clone()))
    }

    /// The newest reason that is about the request, else a more general one.
    pub(crate) fn verdict_on(&self, id: RequestId) -> Option<&Verdict> {
        let request = &self.requests[id];
        let shape = &self.shapes.all[request.shape];
        let line = self.accounts[request.account].line_reasons.get(&request.shape);
        let line = line.filter(|reason| reason.round > request.arrived_after_round);
        let reason =
            [shape.reason.as_ref(), line, request.reason.as_ref()].into_iter().flatten().max_by_key(|it| it.round);
        let reason = reason.or(self.accounts[request.account].reason.as_ref()).or(self.general_reason.as_ref());
        reason.map(|reason| &*reason.verdict)
    }

    /// Why the reclaimer in force takes nothing back for the request, if it has said.
    pub(crate) fn why_not_preempting(&self, id: RequestId) -> Option<&Verdict> {
        let reasons = [&self.requests[id].not_preempting, &self.not_preempting].into_iter().flatten();
        reasons.map(|reason| &*reason.verdict).find(|verdict| verdict.by.name == self.deciders.reclaimer)
    }

    pub(crate) fn why_impossible(&self, id: RequestId) -> Option<Cause> {
        let request = &self.requests[id];
        let shape = &self.shapes.all[request.shape];
        let together = if request.origin.gang { *request.waiting + request.full_placeholders() } else { 1 };
        if self.agents.len() == 0 {
            return Some(Cause::NoAgents);
        }
        let mut resources = shape.size.iter().map(|&(id, asked)| (self.catalog.resource(id), asked));
        if let Some((resource, _)) = resources.clone().find(|(resource, asked)| *asked > resource.largest()) {
            let largest = Quantity::from_thousandths(resource.largest());
            return Some(Cause::TooLarge { resource: resource.name.clone(), largest });
        }
        if let Some((resource, _)) = resources.find(|(it, asked)| asked.saturating_mul(together.into()) > it.total) {
            let total = Quantity::from_thousandths(resource.total);
            return Some(Cause::GangTooLarge { resource: resource.name.clone(), total });
        }
        self.selectors.unmatched(shape.selector).map(Cause::Unmatched)
    }
}
