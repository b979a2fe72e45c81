//! Deciding whether a request is let through.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use tokio::sync::watch;

use crate::principal::Principal;
use crate::principals::{Principals, Staleness};
use crate::refusal::Refusal;
use crate::secret::{Credentials, Digest};
use crate::{Caller, Kind, LocalUser, Right, browser};

/// What it takes for a request to be let through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// Nothing.
    Open,
    /// A caller with this right.
    Needs(Right),
    /// A token that the daemon itself has issued, and which it has looked for. From the same machine, such a
    /// request needs no TLS, since executors know none.
    Issued {
        /// Whether the request has it.
        is_presented: bool,
    },
}

/// The rule for gRPC's health checks and reflection, if the path is one of theirs.
pub fn standard_grpc_rule(path: &str) -> Option<Rule> {
    match path.strip_prefix("/grpc.")?.split_once('/')?.0 {
        "health.v1.Health" => Some(Rule::Open),
        "reflection.v1.ServerReflection" | "reflection.v1alpha.ServerReflection" => Some(Rule::Needs(Right::Connect)),
        _ => None,
    }
}

/// What is known of a connection's other end before any request.
pub(crate) struct Peer {
    is_on_this_machine: bool,
    pub(crate) user: Option<LocalUser>,
    /// Who the peer is to a daemon without principals.
    caller: Result<Caller, Refusal>,
}

/// On what grounds a request was let through.
pub(crate) enum Pass {
    /// There are no principals.
    Local(Caller),
    Open,
    Issued,
    Principal(Digest, Arc<Principal>),
}

impl Pass {
    pub(crate) fn caller(&self) -> Option<Caller> {
        match self {
            Self::Local(caller) => Some(caller.clone()),
            Self::Open | Self::Issued => None,
            Self::Principal(_, principal) => Some(Caller::known(principal.clone())),
        }
    }
}

impl Peer {
    /// Decides for a daemon without principals.
    fn check(&self, rule: Rule) -> Result<Pass, Refusal> {
        match (rule, self.caller.clone()) {
            (Rule::Open, Err(_)) => Ok(Pass::Open),
            (Rule::Issued { is_presented: true }, Err(_)) => Ok(Pass::Issued),
            (_, Err(refusal)) => Err(refusal),
            (Rule::Open | Rule::Issued { is_presented: true }, Ok(caller)) => Ok(Pass::Local(caller)),
            (Rule::Issued { is_presented: false }, Ok(_)) => Err(Refusal::NoIssuedToken),
            (Rule::Needs(right), Ok(caller)) => Ok(caller.require(right).map(|()| Pass::Local(caller))?),
        }
    }
}

pub(crate) struct Guard {
    pub(crate) principals: Option<watch::Receiver<Principals>>,
    /// Whether everybody is trusted where there are no principals.
    pub(crate) is_insecure: bool,
    /// For a listener on loopback, its other names.
    pub(crate) hosts: Option<Vec<String>>,
    pub(crate) rule: Box<dyn Fn(&Parts) -> Rule + Send + Sync>,
}

impl Guard {
    /// Must come first, since a socket has a user only until it is closed.
    pub(crate) async fn identify(&self, peer: SocketAddr, own: Option<SocketAddr>) -> Peer {
        let own = own.filter(|own| peer.ip().to_canonical().is_loopback() || peer.ip() == own.ip());
        let user = own.ok_or_else(|| io::Error::other("it is from another machine"));
        let user = user.and_then(|own| LocalUser::at(peer, own));
        let (is_on_this_machine, known) = (own.is_some(), user.as_ref().ok().copied());
        let caller = match user {
            _ if self.principals.is_some() => {
                return Peer { is_on_this_machine, user: known, caller: Err(Refusal::NoCredentials) };
            }
            Ok(user) if self.is_insecure => Ok(user.trusted().await),
            Err(_) if self.is_insecure => Ok(Caller::ANYBODY),
            Ok(user) => user.caller().await,
            Err(cause) => Err(cause),
        };
        let caller = caller.map_err(|cause| Refusal::UnknownUser(cause.to_string()));
        Peer { is_on_this_machine, user: known, caller }
    }

    /// `lacks_tls` is for a connection in plain text to a listener that has TLS.
    pub(crate) fn check(&self, head: &Parts, peer: &Peer, lacks_tls: bool) -> Result<Pass, Refusal> {
        let rule = (self.rule)(head);
        if lacks_tls && !(matches!(rule, Rule::Issued { .. }) && peer.is_on_this_machine) {
            return Err(Refusal::PlainText);
        }
        browser::check(head, self.hosts.as_deref())?;
        let Some(principals) = &self.principals else { return peer.check(rule) };
        let right = match rule {
            Rule::Open => return Ok(Pass::Open),
            Rule::Issued { is_presented: true } => return Ok(Pass::Issued),
            Rule::Issued { is_presented: false } => return Err(Refusal::NoIssuedToken),
            Rule::Needs(_) if !head.headers.contains_key(AUTHORIZATION) => return Err(Refusal::NoCredentials),
            Rule::Needs(right) => right,
        };
        let Credentials { name, digest } = Credentials::of(&head.headers).ok_or(Refusal::WrongCredentials)?;
        let principals = principals.borrow();
        let principal = principals.find(&digest).filter(|it| name.is_none_or(|name| name == it.name)).cloned();
        // Agents that were kept out would lose their tasks.
        let is_agent = principal.as_ref().is_some_and(|it| it.kind == Kind::Agent);
        if principals.staleness == Some(Staleness::Withheld) && !is_agent {
            return Err(Refusal::PrincipalsWithheld);
        }
        let principal = principal.ok_or(Refusal::WrongCredentials)?;
        Caller::known(principal.clone()).require(right)?;
        Ok(Pass::Principal(digest, principal))
    }
}
