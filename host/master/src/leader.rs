//! One term as the leader. A master with an embedded store has one, which lasts until it stops.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use apportion_access::{PrincipalsHealth, is_grpc};
use apportion_core::RestoreError;
use apportion_driver::policy::{PolicyConfig, PolicyManager};
use apportion_driver::{Clock, Driver, Handle, Metrics};
use apportion_frontend_mesos::{self as mesos, Location, Mesos};
use apportion_frontend_native::{self as native, LeaderInfo, Native};
use apportion_store::{Contents, Identity, Store};
use axum::Router;
use axum::extract::Request;
use prost::Message;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tracing::info;
use uuid::Uuid;

use crate::dispatch::{Dispatcher, Redirect};
use crate::{Config, Error, kubernetes};

/// What every term starts from, beside the store. Its policies are compiled, so that a failover is quick.
#[derive(Clone)]
pub(crate) struct TermConfig {
    pub(crate) config: Arc<Mutex<Config>>,
    policies: PolicyConfig,
    location: Location,
    work_dir: PathBuf,
    principals: PrincipalsHealth,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) record: Option<PathBuf>,
}

/// A term whose state is loaded, and which is yet to serve.
pub(crate) struct Leader {
    driver: Driver,
    /// Holds reloads back until they can reach the driver.
    config: OwnedMutexGuard<Config>,
    info: LeaderInfo,
    location: Location,
    work_dir: PathBuf,
    /// The address that the other masters give out, if there are any.
    advertised: Option<Arc<str>>,
}

impl TermConfig {
    /// Finds all that is wrong with the config now, rather than after an election.
    pub(crate) async fn new(
        config: Config,
        location: Location,
        work_dir: PathBuf,
        principals: PrincipalsHealth,
    ) -> Result<Self, Error> {
        config.cluster(String::new(), Clock::start().now())?;
        let metrics = Arc::default();
        blocking(move || {
            let policies = config.policies(Some(&work_dir))?;
            Ok(Self {
                policies,
                config: Arc::new(config.into()),
                location,
                work_dir,
                principals,
                metrics,
                record: None,
            })
        })
        .await
    }

    pub(crate) async fn prepare(
        &self,
        store: Store,
        contents: Contents,
        advertised: Option<Arc<str>>,
    ) -> Result<Leader, Error> {
        let Self { config, policies, location, work_dir, principals, metrics, record } = self.clone();
        let config = config.lock_owned().await;
        blocking(move || {
            let clock = Clock::start();
            // Policies first, so that the time it takes to compile them counts against no agent.
            let policies = PolicyManager::restore(config.refresh(policies), metrics.clone(), &contents, clock.now())?;
            let cluster = config.restore(format!("{:06x}", fastrand::u32(..1 << 24)), clock.now(), &contents)?;
            let second = config.kubernetes().map(|(cluster, settings)| cluster.front_end(settings));
            let front_ends = vec![Box::<Native>::default(), second.unwrap_or_else(|| Box::<Mesos>::default())];
            let mut driver = Driver::restore(cluster, clock, store.clone(), &contents, policies, front_ends, metrics)?;
            let identity = settle_identity(&mut driver, &store, &contents, &config)?;
            let address = advertised.as_deref().map_or_else(|| location.address.to_string(), str::to_owned);
            let info = LeaderInfo::new(store, identity, address, principals);
            let mut leader = Leader { driver, config, info, location, work_dir, advertised };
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
        dispatcher: &Dispatcher,
        shutdown: &CancellationToken,
        deposed: impl Future<Output = apportion_store::Error>,
    ) -> Result<(), Error> {
        let Self { driver, config, info, location, work_dir, advertised } = self;
        let stop = shutdown.child_token();
        let _stop_when_dropped = stop.clone().drop_guard();
        let (handle, ended) = driver.spawn(stop.clone())?;
        let mirrored = config.kubernetes().map(|(cluster, settings)| (cluster.clone(), settings.clone()));
        let mesos = mirrored.is_none().then(|| mesos::Api::new(handle.clone(), location, advertised));
        dispatcher.lead(routes(&handle, info.clone(), mesos).await, info.store.clone(), handle.clone()).await;
        drop(config);
        info!(
            cluster = info.identity.cluster_id,
            epoch = info.store.epoch(),
            store = info.store.to_string(),
            "leading"
        );

        let scheduling = async {
            let Some((cluster, settings)) = mirrored else { return Ok(()) };
            cluster.serve(handle, settings, kubernetes::identity(&work_dir, &info.identity.cluster_id)).await
        };
        let mut ended = pin!(async { tokio::try_join!(async { Ok(ended.await?) }, scheduling).map(drop) });
        tokio::select! {
            outcome = &mut ended => {
                dispatcher.step_down(Redirect::nowhere("this master has stopped leading")).await;
                outcome
            }
            cause = deposed => {
                stop.cancel();
                dispatcher.step_down(Redirect::nowhere(&cause)).await;
                ended.await?;
                Err(cause.into())
            }
        }
    }
}

/// Mesos's paths take prefixes and suffixes that a router cannot express, so it gets whatever is left.
async fn routes(driver: &Handle, info: LeaderInfo, mesos: Option<mesos::Api>) -> Router {
    let rest = async move |request: Request| match request.into_parts() {
        (head, _) if is_grpc(&head) => tonic::Status::unimplemented("there is no such service").into_http(),
        (head, body) => match mesos {
            Some(mesos) => mesos.answer(head, body).await,
            // This still answers probes.
            None => mesos::answer_as_follower(&head, None, "a master for Kubernetes has no Mesos API"),
        },
    };
    native::routes(driver, info).await.fallback(rest).with_state(())
}

/// The store's identity. It is given one if it has none, or if another is wanted and no agent has joined.
fn settle_identity(
    driver: &mut Driver,
    store: &Store,
    contents: &Contents,
    config: &Config,
) -> Result<Identity, Error> {
    let stored = Identity::read(contents).map_err(|cause| RestoreError::damaged(Identity::KEY, cause))?;
    // The epoch follows the clock, so this outranks a store that was lost.
    let begun = |cluster_id| Identity { cluster_id, generation: store.epoch(), first_generation: store.epoch() };
    let mut identity = match (stored.clone(), config.cluster_id.clone()) {
        (Some(stored), wanted) if wanted.as_ref().is_none_or(|wanted| *wanted == stored.cluster_id) => stored,
        (Some(stored), Some(wanted)) if !driver.cluster.view().agents().is_empty() => {
            return Err(Error::OtherCluster { place: store.to_string(), found: stored.cluster_id, wanted });
        }
        (_, Some(wanted)) => begun(wanted),
        (_, None) => begun(format!("cluster-{:.12}", Uuid::new_v4().simple().to_string())),
    };
    if config.adopts {
        identity.first_generation = 0;
    }
    if stored.as_ref() != Some(&identity) {
        driver.save_record(Identity::KEY, Some(identity.encode_to_vec()));
    }
    Ok(identity)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    spawn_blocking(work).await.map_err(|_| apportion_driver::Error::Panicked { thread: "loader" })?
}
