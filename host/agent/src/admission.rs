//! What each of the agent's routes and methods asks of its caller. One that is not named is for operators alone.

use std::path::Path;

use apportion_access::{
    Callback, Listener, Right, Rule, Signer, bearer_token, is_from_this_machine, standard_grpc_rule,
};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use crate::{Error, http};

const READ_OUTPUT: &str = "/apportion.v1.SandboxService/ReadOutput";
const EXECUTOR_KEY_FILE: &str = "executor.key";

#[derive(Debug)]
pub(crate) struct Admission {
    /// The master's way in.
    pub(crate) callback: Callback,
    /// There is none without principals.
    signer: Option<Signer>,
    trusts_local_executors: bool,
}

impl Admission {
    pub(crate) fn new(listener: &Listener, work_dir: &Path, trusts_local_executors: bool) -> Result<Self, Error> {
        let signer = listener.authenticates().then(|| Signer::open(&work_dir.join(EXECUTOR_KEY_FILE))).transpose()?;
        Ok(Self { callback: listener.callback(), signer, trusts_local_executors })
    }

    pub(crate) fn rule(&self, head: &Parts) -> Rule {
        let path = head.uri.path();
        if path == READ_OUTPUT && self.callback.is_presented(&head.headers) {
            return Rule::Issued { is_presented: true };
        }
        standard_grpc_rule(path).or_else(|| http::rule(head, self)).unwrap_or(Rule::Needs(Right::Operate))
    }

    /// Whether the caller is some executor. Which one is checked once the call has been read.
    pub(crate) fn executor_rule(&self, head: &Parts) -> Rule {
        let is_trusted =
            self.trusts_local_executors && !head.headers.contains_key(AUTHORIZATION) && is_from_this_machine(head);
        Rule::Issued { is_presented: is_trusted || self.container_of(&head.headers).is_some() }
    }

    /// The token for the executor in this container, if executors need one.
    pub(crate) fn executor_token(&self, container: &str) -> Option<String> {
        self.signer.as_ref().map(|signer| signer.issue(container))
    }

    /// The container whose token a request has.
    pub(crate) fn container_of<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        self.signer.as_ref()?.holder(bearer_token(headers)?)
    }
}
