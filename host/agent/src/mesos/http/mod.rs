//! The Executor API, and the HTTP endpoints of a Mesos agent.

mod executor;
mod files;
mod listing;
mod metrics;
mod published;
mod state;

use apportion_access::{Caller, Right, Rule};
use apportion_mesos::http::{AGENT_PREFIX, Error, json_reply, route};
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use self::listing::Entry;
use super::{AgentConfig, ExecutorCaller};
use crate::tasks::TaskTable;

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Executor,
    Health,
    Version,
    State,
    Flags,
    Metrics,
    Statistics,
    Browse,
    Read,
    Download,
    Debug,
}

const ROUTES: [(&str, Route); 17] = [
    ("/api/v1/executor", Route::Executor),
    ("/health", Route::Health),
    ("/version", Route::Version),
    ("/state", Route::State),
    ("/state.json", Route::State),
    ("/flags", Route::Flags),
    ("/metrics/snapshot", Route::Metrics),
    ("/monitor/statistics", Route::Statistics),
    ("/monitor/statistics.json", Route::Statistics),
    ("/files/browse", Route::Browse),
    ("/files/browse.json", Route::Browse),
    ("/files/read", Route::Read),
    ("/files/read.json", Route::Read),
    ("/files/download", Route::Download),
    ("/files/download.json", Route::Download),
    ("/files/debug", Route::Debug),
    ("/files/debug.json", Route::Debug),
];

/// The rule for a request's caller, if the request is for one of these routes.
pub(crate) fn rule(head: &Parts, for_executors: impl FnOnce() -> Rule) -> Option<Rule> {
    Some(match route(head.uri.path(), AGENT_PREFIX, &ROUTES)? {
        Route::Executor => for_executors(),
        Route::Health | Route::Version => Rule::Open,
        Route::State | Route::Flags | Route::Metrics | Route::Statistics => Rule::Needs(Right::Read),
        Route::Browse | Route::Read | Route::Download | Route::Debug => Rule::Needs(Right::Run),
    })
}

pub(crate) async fn answer(
    agent: &AgentConfig,
    tasks: &TaskTable,
    executor_caller: impl FnOnce(&Parts) -> Option<ExecutorCaller>,
    (head, body): (Parts, Body),
) -> Result<Response, Error> {
    let route = route(head.uri.path(), AGENT_PREFIX, &ROUTES);
    let route = *route.ok_or_else(|| Error::new(StatusCode::NOT_FOUND, "the agent has no such endpoint"))?;
    if route != Route::Executor && ![Method::GET, Method::HEAD].contains(&head.method) {
        return Err(Error::method_not_allowed("GET"));
    }
    let query = files::Query(head.uri.query().unwrap_or_default());
    let caller = Caller::of(&head.extensions);
    let published = || {
        let mut entries = Entry::all(tasks);
        entries.retain(|entry| caller.speaks_for(entry.description.framework.principal()));
        published::Published { work_dir: agent.work_dir.clone(), entries }
    };
    Ok(json_reply(&match route {
        Route::Executor => return executor::answer(executor_caller(&head), tasks, &head, body).await,
        Route::Health => return Ok(StatusCode::OK.into_response()),
        Route::Download => return files::download(published(), query).await,
        Route::Version => state::version(),
        Route::State => state::state(agent, tasks, &caller),
        Route::Flags => json!({ "flags": agent.flags() }),
        Route::Metrics => metrics::snapshot(agent, tasks),
        Route::Statistics => metrics::statistics(tasks).await,
        Route::Browse => files::browse(published(), query).await?,
        Route::Read => files::read(published(), query).await?,
        Route::Debug => json!(published().paths()),
    }))
}
