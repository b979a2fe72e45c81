//! What each of the agent's routes and methods asks of its caller. One that is not named is for operators alone.

use std::path::Path;

use apportion_access::{Callback, Caller, Listener, LocalUser, Right, Rule, Signer, bearer_token, standard_grpc_rule};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use super::prometheus;
use crate::Error;
use crate::mesos::{self, ExecutorCaller};

const SANDBOX_SERVICE: &str = "/apportion.v1.SandboxService/";
const EXECUTOR_KEY_FILE: &str = "executor.key";

pub(crate) struct Admission {
    /// The master's way in.
    pub(crate) callback: Callback,
    /// Checks executors' tokens. There is none without principals.
    pub(crate) signer: Option<Signer>,
    trusts_local_executors: bool,
}

impl Admission {
    pub(crate) fn new(listener: &Listener, work_dir: &Path, trusts_local_executors: bool) -> Result<Self, Error> {
        let signer = listener.authenticates().then(|| Signer::open(&work_dir.join(EXECUTOR_KEY_FILE))).transpose()?;
        Ok(Self { callback: listener.callback(), signer, trusts_local_executors })
    }

    pub(crate) fn rule(&self, head: &Parts) -> Rule {
        let path = head.uri.path();
        if path.starts_with(SANDBOX_SERVICE) && self.callback.is_presented(&head.headers) {
            return Rule::Issued { is_presented: true };
        }
        let rule = standard_grpc_rule(path).or_else(|| mesos::http::rule(head, || self.executor_rule(head)));
        rule.unwrap_or(Rule::Needs(if path == prometheus::PATH { Right::Read } else { Right::Operate }))
    }

    /// Whether the caller may be some executor. Which one is checked once the call has been read.
    fn executor_rule(&self, head: &Parts) -> Rule {
        let goes_by_user = self.signer.is_none()
            || (self.trusts_local_executors
                && !head.headers.contains_key(AUTHORIZATION)
                && head.extensions.get::<LocalUser>().is_some());
        Rule::Issued { is_presented: goes_by_user || self.container_of(&head.headers).is_some() }
    }

    /// The executors for which the caller may speak.
    pub(crate) fn executor_caller(&self, head: &Parts) -> Option<ExecutorCaller> {
        if let Some(container) = self.container_of(&head.headers) {
            return Some(ExecutorCaller::Container(container.to_owned()));
        }
        let user = head.extensions.get::<LocalUser>();
        if Caller::of(&head.extensions).is_operator() || user.is_some_and(|user| user.controls_daemon()) {
            return Some(ExecutorCaller::Operator);
        }
        user.map(|user| ExecutorCaller::User(user.uid))
    }

    /// The container whose token a request has.
    fn container_of<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        self.signer.as_ref()?.holder(bearer_token(headers)?)
    }
}
