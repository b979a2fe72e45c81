//! What a policy says besides its decisions: reasons and log lines.

use apportion_abi::bindings::shared::apportion::policy::host;
use apportion_abi::{AccountId, RequestId, ResourceId, RoleId, ShapeId, wire};
use rustc_hash::FxHashMap;

/// Whom a reason is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Waiter {
    /// One request.
    Request(RequestId),
    /// Every request of this account that has this shape.
    Line(AccountId, ShapeId),
    /// Every request of this shape.
    Shape(ShapeId),
    /// An account's open demand, and its requests that have no reason of their own.
    Account(AccountId),
    /// Whoever has no reason of their own.
    Everyone,
}

/// Why somebody was not served, or an offer was taken back. Users get to read it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// This role's limit on this resource.
    Limit(RoleId, ResourceId),
    /// What is free of this resource is kept for other roles' guarantees.
    Headroom(ResourceId),
    /// No agent that may be used has enough free.
    NoRoom,
    /// The account has declined what is free.
    Filtered,
    /// What is free is less than the minimum offer.
    TooSmall,
    /// This request must be served first.
    Behind(RequestId),
    /// The offer has gone unused for this long, while others wait.
    Idle(i64),
    /// This role is short of its guarantee of this resource.
    Guarantee(RoleId, ResourceId),
    /// Anything else, in a short sentence.
    Other(String),
}

impl Cause {
    pub(crate) fn into_wire(self) -> wire::Cause {
        match self {
            Self::Limit(role, resource) => {
                wire::Cause::Limit(wire::RoleResource { role: role.0, resource: resource.0 })
            }
            Self::Headroom(resource) => wire::Cause::Headroom(resource.0),
            Self::NoRoom => wire::Cause::NoRoom,
            Self::Filtered => wire::Cause::Filtered,
            Self::TooSmall => wire::Cause::TooSmall,
            Self::Behind(request) => wire::Cause::Behind(request.0),
            Self::Idle(time) => wire::Cause::Idle(time),
            Self::Guarantee(role, resource) => {
                wire::Cause::Guarantee(wire::RoleResource { role: role.0, resource: resource.0 })
            }
            Self::Other(text) => wire::Cause::Other(text),
        }
    }
}

/// What a call has to tell the host besides its decisions.
#[derive(Debug, Default)]
#[doc(hidden)]
pub struct Notes {
    reasons: FxHashMap<Waiter, Cause>,
    pub wake_at: Option<i64>,
}

#[doc(hidden)]
impl Notes {
    pub(crate) fn explain(&mut self, about: Waiter, cause: Cause) {
        self.reasons.insert(about, cause);
    }

    pub(crate) fn widen(&mut self, from: Waiter, to: Waiter) {
        if let Some(cause) = self.reasons.remove(&from) {
            self.explain(to, cause);
        }
    }

    pub(crate) fn has(&self, about: Waiter) -> bool {
        self.reasons.contains_key(&about)
    }

    /// Takes back a reason of an earlier round, so that a more general one shows.
    pub(crate) fn erase(&mut self, about: Waiter) {
        self.explain(about, Cause::Other(String::new()));
    }

    /// Somebody has been served since a reason was given.
    #[inline]
    pub(crate) fn retract(&mut self, about: Waiter) {
        if !self.reasons.is_empty() {
            self.reasons.remove(&about);
        }
    }

    pub(crate) fn wake_by(&mut self, time: i64) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    #[inline]
    pub fn take_reasons(&mut self) -> Vec<wire::Reason> {
        if self.reasons.is_empty() {
            return Vec::new();
        }
        let about = |waiter| match waiter {
            Waiter::Request(id) => wire::Waiter::Request(id.0),
            Waiter::Line(account, shape) => wire::Waiter::Line((account.0, shape.0)),
            Waiter::Shape(id) => wire::Waiter::Shape(id.0),
            Waiter::Account(id) => wire::Waiter::Account(id.0),
            Waiter::Everyone => wire::Waiter::Everyone,
        };
        let reasons = std::mem::take(&mut self.reasons).into_iter();
        reasons.map(|(waiter, cause)| wire::Reason { about: about(waiter), cause: cause.into_wire() }).collect()
    }
}

/// How much a log line matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the usual levels")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// Writes to the master's log, or to standard error outside the sandbox.
pub fn log(level: Level, message: &str) {
    if cfg!(not(target_arch = "wasm32")) {
        return eprintln!("{level:?}: {message}");
    }
    let level = match level {
        Level::Debug => host::Level::Debug,
        Level::Info => host::Level::Info,
        Level::Warn => host::Level::Warn,
        Level::Error => host::Level::Error,
    };
    host::log(level, message);
}
