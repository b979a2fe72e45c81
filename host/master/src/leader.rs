//! One term as the leader. A master with an embedded store has one, which lasts until it stops.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use apportion_store::{Contents, Identity, Store};
use axum::Router;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::clock::Clock;
use crate::driver::{Driver, Handle, Rounds};
use crate::front::{Front, Referral};
use crate::identity::Refused;
use crate::mesos::Location;
use crate::metrics::Metrics;
use crate::policy::{Configured, Supervisor};
use crate::{Config, Error, grpc, mesos, web};

/// What every term starts from, beside the store. Its policies are compiled, so that a failover is quick.
#[derive(Clone)]
pub(crate) struct Recipe {
    config: Arc<Config>,
    policies: Configured,
    location: Location,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) record: Option<PathBuf>,
}

/// Who leads, and on what.
#[derive(Clone)]
pub(crate) struct Seat {
    pub(crate) store: Store,
    pub(crate) identity: Identity,
    pub(crate) refused: Arc<Refused>,
    pub(crate) location: Location,
    /// What the other masters give out, if there are any.
    pub(crate) advertised: Option<Arc<str>>,
}

/// A term whose state is loaded, and which is yet to serve.
pub(crate) struct Leader {
    driver: Driver,
    seat: Seat,
}

impl Recipe {
    /// Finds all that is wrong with the config now, rather than after an election.
    pub(crate) async fn new(config: Config, location: Location) -> Result<Self, Error> {
        config.cluster(String::new(), Clock::start().now())?;
        let metrics = Arc::default();
        blocking(move || {
            Ok(Self { policies: config.policies()?, config: Arc::new(config), location, metrics, record: None })
        })
        .await
    }

    pub(crate) async fn prepare(
        &self,
        store: Store,
        contents: Contents,
        advertised: Option<Arc<str>>,
    ) -> Result<Leader, Error> {
        let Self { config, policies, location, metrics, record } = self.clone();
        blocking(move || {
            let clock = Clock::start();
            let supervisor = Supervisor::restore(policies, metrics.clone(), &contents, clock.now())?;
            let mut driver =
                Driver::restore(&config, clock, store.clone(), &contents, Rounds::new(supervisor), metrics)?;
            let identity = driver.settle_identity(&store, &contents, &config)?;
            let mut leader =
                Leader { driver, seat: Seat { store, identity, refused: Arc::default(), location, advertised } };
            record.map_or(Ok(()), |path| leader.record_to(&path))?;
            Ok(leader)
        })
        .await
    }
}

impl Leader {
    pub(crate) fn record_to(&mut self, path: &Path) -> Result<(), Error> {
        self.driver.record_to(path).map_err(|cause| Error::Record { path: path.to_owned(), cause })
    }

    /// Serves until `shutdown` or `deposed`. Then the driver ends, and with it all state and every stream.
    pub(crate) async fn serve(
        self,
        front: &Front,
        shutdown: &CancellationToken,
        deposed: impl Future<Output = apportion_store::Error>,
    ) -> Result<(), Error> {
        let Self { driver, seat } = self;
        let stop = shutdown.child_token();
        let _stop_when_dropped = stop.clone().drop_guard();
        let (handle, ended) = driver.spawn(stop.clone())?;
        front.lead(routes(&handle, &seat).await, seat.store.clone(), handle).await;
        info!(
            cluster = seat.identity.cluster_id,
            epoch = seat.store.epoch(),
            store = seat.store.to_string(),
            "leading"
        );

        let mut ended = pin!(ended);
        tokio::select! {
            outcome = &mut ended => {
                front.step_down(Referral::nowhere("this master has stopped leading")).await;
                outcome
            }
            cause = deposed => {
                stop.cancel();
                front.step_down(Referral::nowhere(&cause)).await;
                ended.await.and(Err(cause.into()))
            }
        }
    }
}

impl Seat {
    pub(crate) fn address(&self) -> String {
        self.advertised.as_deref().map_or_else(|| self.location.address.to_string(), str::to_owned)
    }
}

async fn routes(driver: &Handle, seat: &Seat) -> Router {
    let services = grpc::services(driver, seat.clone()).await;
    let api =
        mesos::Api { driver: driver.clone(), location: seat.location.clone(), advertised: seat.advertised.clone() };
    services.merge(web::routes(driver, seat)).fallback(move |request| api.clone().answer(request)).with_state(())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    spawn_blocking(work).await.map_err(|_| Error::Panicked { thread: "loader" })?
}
