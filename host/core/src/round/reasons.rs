//! Why somebody was not served, as the policies put it.

use std::fmt;
use std::sync::Arc;

use apportion_abi::{RequestId, ResourceId, RoleId, wire};
use apportion_types::Role;

use crate::Cluster;
use crate::requests::Owner;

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
    /// A policy's own words, with control characters escaped.
    Other(Arc<str>),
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
            Self::Other(text) => f.write_str(text),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Reason {
    round: u64,
    /// Boxed, because every account and request has room for one and most have none.
    cause: Box<Cause>,
}

impl Cluster {
    pub(crate) fn limit_cause(&self, role: RoleId, resource: ResourceId) -> Cause {
        Cause::Limit { role: self.roles[role].name.clone(), resource: self.catalog.resource(resource).name.clone() }
    }

    /// `None` if the cause refers to something that is not there.
    pub(super) fn look_up(&self, cause: wire::Cause) -> Option<Cause> {
        let resource = |id| Some(ResourceId(id)).filter(|&id| self.catalog.has_resource(id));
        Some(match cause {
            wire::Cause::Limit(limit) => {
                self.roles.nodes.get(RoleId(limit.role))?;
                self.limit_cause(RoleId(limit.role), resource(limit.resource)?)
            }
            wire::Cause::Headroom(id) => {
                Cause::Headroom { resource: self.catalog.resource(resource(id)?).name.clone() }
            }
            wire::Cause::NoRoom => Cause::NoRoom,
            wire::Cause::Filtered => Cause::Filtered,
            wire::Cause::TooSmall => Cause::TooSmall,
            wire::Cause::Behind(request) => Cause::Behind(match &self.requests.get(RequestId(request))?.owner {
                Owner::Job(job) => self.jobs[*job].id().into(),
                Owner::Framework(name) => format!("the request {name:?}").into(),
            }),
            wire::Cause::Other(text) => Cause::Other(apportion_types::printable(&text, MAX_TEXT_CHARS).into()),
        })
    }

    pub(super) fn record_reason(&mut self, reason: wire::Reason) {
        let round = self.serials.round;
        let recorded = self.look_up(reason.cause).map(|cause| Reason { round, cause: Box::new(cause) });
        let place = match reason.about {
            wire::Waiter::Request(id) => self.requests.get_mut(id.into()).map(|request| &mut request.reason),
            wire::Waiter::Shape(id) => self.shapes.all.get_mut(id.into()).map(|shape| &mut shape.reason),
            wire::Waiter::Account(id) => self.accounts.get_mut(id.into()).map(|account| &mut account.reason),
            wire::Waiter::Everyone => Some(&mut self.general_reason),
        };
        if let Some(place) = place {
            *place = recorded;
        }
    }

    /// The newer of the request's own reason and its shape's, or else a more general one.
    pub(crate) fn why_waiting(&self, id: RequestId) -> Option<Cause> {
        let request = &self.requests[id];
        let specific = [&self.shapes.all[request.shape].reason, &request.reason];
        let reason = specific.into_iter().flatten().max_by_key(|reason| reason.round);
        let reason = reason.or(self.accounts[request.account].reason.as_ref()).or(self.general_reason.as_ref());
        reason.map(|reason| Cause::clone(&reason.cause))
    }
}
