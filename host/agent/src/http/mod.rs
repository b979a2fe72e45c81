//! The agent's HTTP/1.1 routes, which are Mesos's.

mod executor;
mod files;
mod metrics;
mod published;
mod state;

use std::sync::Arc;

use apportion_mesos::http::{AGENT_PREFIX, Error, json_reply, route};
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::catalog::Catalog;
use crate::host::Host;
use crate::mesos::Executors;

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

#[derive(Clone)]
pub(crate) struct Endpoints {
    pub(crate) host: Arc<Host>,
    pub(crate) catalog: Catalog,
    pub(crate) executors: Executors,
}

impl Endpoints {
    /// Answers whatever no gRPC service has taken.
    pub(crate) async fn answer(self, request: Request) -> Response {
        if request.headers().get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
            return tonic::Status::unimplemented("").into_http::<Body>();
        }
        self.dispatch(request).await.into_response()
    }

    async fn dispatch(self, request: Request) -> Result<Response, Error> {
        let Self { host, catalog, executors } = self;
        let (head, body) = request.into_parts();
        let route = route(head.uri.path(), AGENT_PREFIX, &ROUTES);
        let route = *route.ok_or_else(|| Error::new(StatusCode::NOT_FOUND, "the agent has no such endpoint"))?;
        if route != Route::Executor && ![Method::GET, Method::HEAD].contains(&head.method) {
            return Err(Error::method_not_allowed("GET"));
        }
        let query = files::Query(head.uri.query().unwrap_or_default());
        let published = || published::Published::new(&host.work_dir, catalog.entries());
        Ok(json_reply(&match route {
            Route::Executor => return executor::answer(&executors, &head, body).await,
            Route::Health => return Ok(StatusCode::OK.into_response()),
            Route::Download => return files::download(published(), query).await,
            Route::Version => state::version(),
            Route::State => state::state(&host, &catalog),
            Route::Flags => json!({ "flags": host.flags() }),
            Route::Metrics => metrics::snapshot(&host, &catalog),
            Route::Statistics => metrics::statistics(&host, &catalog).await,
            Route::Browse => files::browse(published(), query).await?,
            Route::Read => files::read(published(), query).await?,
            Route::Debug => json!(published().paths()),
        }))
    }
}
