//! Where every request arrives, whether or not this master leads.

use std::sync::Arc;

use apportion_access::{Right, Rule, is_grpc};
use apportion_driver::{Handle, Metrics, ThrottledReader};
use apportion_frontend_mesos::{self as mesos, libprocess};
use apportion_frontend_native::{self as native, Health, MAX_MESSAGE_CHARS};
use apportion_store::{Sighting, Store};
use apportion_types::printable;
use axum::Router;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::get;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

/// In the metadata of a follower's refusal.
const LEADER_KEY: &str = "apportion-leader";
const METRICS_PATH: &str = "/metrics";

/// What a request asks of its caller. Whatever no front end names is for operators alone.
pub(crate) fn rule(head: &Parts) -> Rule {
    let right = if head.uri.path() == METRICS_PATH { Right::Read } else { Right::Operate };
    native::rule(head).or_else(|| mesos::rule(head)).unwrap_or(Rule::Needs(right))
}

/// Passes requests to the routes of the present term, and between terms says who leads.
pub(crate) struct Dispatcher {
    role: watch::Sender<Role>,
    health: Health,
    has_led: CancellationToken,
    metrics: Arc<Metrics>,
}

#[derive(Clone)]
enum Role {
    Leader { routes: TowerToHyperService<Router>, store: Store, driver: Handle, scraper: ThrottledReader },
    Follower(Redirect),
}

/// What a master that does not lead tells those who ask.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Redirect {
    pub(crate) leader: Option<Arc<str>>,
    pub(crate) message: Arc<str>,
}

impl Dispatcher {
    /// A dispatcher with no term yet, and the routes for the listener.
    pub(crate) async fn new(metrics: Arc<Metrics>) -> (Self, Router) {
        let (router, health) = native::follower_routes();
        health.set_serving(false).await;
        let (role, current) = watch::channel(Role::Follower(Sighting::Vacant.into()));
        let (counted, seen) = (metrics.clone(), current.clone());
        let scrape = move || {
            let (leader, follows) = seen.borrow().for_scrape();
            async move { apportion_driver::scrape(&counted, leader, follows).await }
        };
        let router = router.route(METRICS_PATH, get(scrape));
        let refuser = libprocess::Refuser::default();
        let router = router.fallback(move |request: Request| {
            let role = current.borrow().clone();
            async move {
                match request.uri().path() {
                    path if libprocess::is_message(path) => refuser.refuse(path, request.headers()),
                    _ => role.answer(request).await,
                }
            }
        });
        (Self { role, health, has_led: CancellationToken::new(), metrics }, router)
    }

    pub(crate) async fn lead(&self, routes: Router, store: Store, driver: Handle) {
        self.metrics.terms.inc();
        let (routes, scraper) = (TowerToHyperService::new(routes), ThrottledReader::new(driver.clone()));
        self.role.send_replace(Role::Leader { routes, store, driver, scraper });
        self.health.set_serving(true).await;
        self.has_led.cancel();
    }

    /// That of the present term, if this master leads.
    pub(crate) fn driver(&self) -> Option<Handle> {
        if let Role::Leader { driver, .. } = &*self.role.borrow() { Some(driver.clone()) } else { None }
    }

    pub(crate) fn first_term(&self) -> impl Future<Output = ()> + use<> {
        self.has_led.clone().cancelled_owned()
    }

    pub(crate) async fn step_down(&self, redirect: Redirect) {
        self.health.set_serving(false).await;
        self.redirect(redirect);
    }

    /// Has callers sent elsewhere from now on. Returns whether the redirect is a new one.
    pub(crate) fn redirect(&self, redirect: Redirect) -> bool {
        !matches!(self.role.send_replace(Role::Follower(redirect.clone())), Role::Follower(old) if old == redirect)
    }

    /// Ends the streams that belong to no term.
    pub(crate) async fn close(self) {
        self.health.end_watches().await;
    }
}

impl Role {
    /// What reads the cluster if this master leads, and whether it knows of another that does.
    fn for_scrape(&self) -> (Option<ThrottledReader>, bool) {
        match self {
            Self::Leader { store, scraper, .. } => (store.check_term().ok().map(|()| scraper.clone()), false),
            Self::Follower(redirect) => (None, redirect.leader.is_some()),
        }
    }

    async fn answer(self, request: Request) -> Response {
        match self {
            // After a pause, a request can come before the news that the term is over.
            Self::Leader { routes, store, .. } => match store.check_term() {
                Ok(()) => routes.call(request).await.unwrap_or_else(|never| match never {}),
                Err(cause) => Redirect::nowhere(cause).answer(request),
            },
            Self::Follower(redirect) => redirect.answer(request),
        }
    }
}

impl Redirect {
    pub(crate) fn nowhere(message: impl ToString) -> Self {
        Self { leader: None, message: printable(&message.to_string(), MAX_MESSAGE_CHARS).into() }
    }

    fn answer(&self, request: Request) -> Response {
        let (head, _) = request.into_parts();
        if !is_grpc(&head) {
            return mesos::answer_as_follower(&head, self.leader.as_deref(), &self.message);
        }
        let mut status = Status::unavailable(&*self.message);
        if let Some(leader) = self.leader.as_ref().and_then(|leader| leader.parse().ok()) {
            status.metadata_mut().insert(LEADER_KEY, leader);
        }
        status.into_http()
    }
}

impl From<Sighting> for Redirect {
    fn from(sighting: Sighting) -> Self {
        match sighting {
            Sighting::Leader(leader) => Self {
                leader: Some(leader.as_str().into()),
                ..Self::nowhere(format_args!("this master follows the leader at {leader}"))
            },
            Sighting::Vacant => Self::nowhere("no master leads just now; try again in a few seconds"),
            Sighting::Unknown(cause) => Self::nowhere(format_args!(
                "no master can lead without etcd, so changes are refused while tasks keep running: {cause}"
            )),
        }
    }
}
