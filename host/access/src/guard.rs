//! Deciding whether a request is let through.

use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use tokio::sync::watch;
use tonic::transport::server::TcpConnectInfo;

use crate::principal::Principal;
use crate::principals::Principals;
use crate::refusal::Refusal;
use crate::secret::{Credentials, Digest};
use crate::{Caller, Right, browser};

/// What it takes for a request to be let through, where there are principals.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// Nothing.
    Open,
    /// A principal with this right.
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

/// Whether a request's connection has both of its ends on this machine.
pub fn is_from_this_machine(head: &Parts) -> bool {
    let ends = head.extensions.get::<TcpConnectInfo>().and_then(|ends| ends.remote_addr().zip(ends.local_addr()));
    ends.is_some_and(|(peer, own)| peer.ip().to_canonical().is_loopback() || peer.ip() == own.ip())
}

/// On what grounds a request was let through.
pub(crate) enum Pass {
    /// There are no principals.
    Anybody,
    Open,
    Issued,
    Principal(Digest, Arc<Principal>),
}

impl Pass {
    pub(crate) fn caller(&self) -> Option<Caller> {
        match self {
            Self::Anybody => Some(Caller::ANYBODY),
            Self::Open | Self::Issued => None,
            Self::Principal(_, principal) => Some(Caller::known(principal.clone())),
        }
    }
}

pub(crate) struct Guard {
    pub(crate) principals: Option<watch::Receiver<Principals>>,
    /// For a listener on loopback, its other names.
    pub(crate) hosts: Option<Vec<String>>,
    pub(crate) rule: Box<dyn Fn(&Parts) -> Rule + Send + Sync>,
}

impl Guard {
    /// `lacks_tls` is for a connection in plain text to a listener that has TLS.
    pub(crate) fn check(&self, head: &Parts, lacks_tls: bool) -> Result<Pass, Refusal> {
        let rule = (self.rule)(head);
        if lacks_tls && !(matches!(rule, Rule::Issued { .. }) && is_from_this_machine(head)) {
            return Err(Refusal::PlainText);
        }
        browser::check(head, self.hosts.as_deref())?;
        let Some(principals) = &self.principals else { return Ok(Pass::Anybody) };
        let right = match rule {
            Rule::Open => return Ok(Pass::Open),
            Rule::Issued { is_presented: true } => return Ok(Pass::Issued),
            Rule::Issued { is_presented: false } => return Err(Refusal::NoIssuedToken),
            Rule::Needs(_) if !head.headers.contains_key(AUTHORIZATION) => return Err(Refusal::NoCredentials),
            Rule::Needs(right) => right,
        };
        let Credentials { name, digest } = Credentials::of(&head.headers).ok_or(Refusal::WrongCredentials)?;
        let principal = principals.borrow().find(&digest).cloned();
        let principal =
            principal.filter(|it| name.is_none_or(|name| name == it.name)).ok_or(Refusal::WrongCredentials)?;
        Caller::known(principal.clone()).require(right)?;
        Ok(Pass::Principal(digest, principal))
    }
}
