//! The web page at `/`, and the routes under `/ui/` that feed it. They are for the page alone, and may change.

mod assets;
mod filter;
mod history;
mod output;
mod reports;

use apportion_access::{Caller, Parameters, Right, Rule};
use apportion_driver::{Driver, Handle, RequestError as Error, ThrottledReader};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::{Value, json};
use tonic::{Code, Status};

use self::history::History;
use crate::grpc::status::refusal;
use crate::leader::LeaderInfo;

const OUTPUT_PATH: &str = "/ui/output";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "no-referrer"),
    (CACHE_CONTROL, "no-store"),
];

#[derive(Clone)]
struct Page {
    driver: Handle,
    leader: LeaderInfo,
    history: History,
    reader: ThrottledReader,
}

/// The routes of one term. Use is sampled from now until the driver ends.
pub(crate) fn routes(driver: &Handle, leader: LeaderInfo) -> Router {
    let history = History::start(driver.clone());
    let page = Page { driver: driver.clone(), leader, history, reader: ThrottledReader::new(driver.clone()) };
    Router::new().route("/", get(answer)).route("/ui/{*rest}", get(answer)).with_state(page)
}

/// What a request takes, if it is for one of these routes.
pub(crate) fn rule(head: &Parts) -> Option<Rule> {
    match head.uri.path() {
        OUTPUT_PATH => Some(Rule::Needs(Right::Run)),
        path => (path == "/" || path.starts_with("/ui/")).then_some(Rule::Needs(Right::Read)),
    }
}

async fn answer(State(page): State<Page>, request: Request) -> Response {
    let (head, _) = request.into_parts();
    let (path, query) = (head.uri.path(), Parameters::of_query(&head));
    let response = match path.strip_prefix("/ui/data/") {
        Some(name) => page.report(name, query).await.map_err(refusal),
        None if path == OUTPUT_PATH => output::follow(&page.driver, Caller::of(&head.extensions), &query).await,
        None => assets::find(path).ok_or_else(|| Status::not_found("there is no such file")),
    };
    (HEADERS, response.map_err(in_http)).into_response()
}

fn in_http(refusal: Status) -> (StatusCode, String) {
    let code = match refusal.code() {
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    };
    (code, refusal.message().to_owned())
}

impl Page {
    async fn report(&self, name: &str, query: Parameters) -> Result<Response, Error> {
        let data: Value = match name {
            "overview" => reports::overview(self).await,
            "roles" => reports::roles(self, &query).await,
            "agents" => reports::agents(self, &query).await,
            "agent" => reports::agent(self, &query).await,
            "jobs" => reports::jobs(self, &query).await,
            "job" => reports::job(self, &query).await,
            "tasks" => reports::tasks(self, &query).await,
            "task" => reports::task(self, &query).await,
            "frameworks" => reports::frameworks(self, &query).await,
            "offers" => reports::offers(self, &query).await,
            "offer" => reports::offer(self, &query).await,
            "explanation" => reports::explanation(self, &query).await,
            "policies" => reports::policies(self).await,
            _ => Err(not_found("there is no such report")),
        }?;
        let state = |driver: &Driver| (driver.cluster.now(), driver.store_failure().map(str::to_owned));
        let (now, store_failure) = self.driver.look(state).await?;
        let mut reply = json!({ "now": now.as_secs_f64(), "store_failure": store_failure });
        reply["data"] = data;
        Ok(([(CONTENT_TYPE, "application/json")], reply.to_string()).into_response())
    }

    async fn look<T: Send + 'static>(&self, work: impl FnOnce(&Driver) -> T + Send + 'static) -> Result<T, Error> {
        Ok(self.reader.look(work).await?)
    }
}

fn not_found(message: impl Into<String>) -> Error {
    apportion_core::Error::NotFound(message.into()).into()
}
