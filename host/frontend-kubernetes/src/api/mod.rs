//! The connection to the API server.

mod lease;
mod watch;
mod writes;

use std::convert::Infallible;
use std::path::Path;
use std::pin::pin;
use std::{io, thread};

use apportion_driver::{Handle, Stopped, Unavailable};
use futures_util::StreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tracing::{info, warn};

use self::lease::Lease;
pub(crate) use self::writes::{Eviction, Report, Writer};
use crate::{Scheduler, Settings};

/// The most changes that the driver is handed at once, lists aside.
const MAX_BATCH: usize = 512;

/// Why the master cannot work with a Kubernetes cluster.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot use the kubeconfig {path:?}: {cause}")]
    Kubeconfig { path: std::path::PathBuf, cause: String },

    #[error("cannot find a Kubernetes cluster; run in a pod, or give --kubeconfig FILE ({0})")]
    NoCluster(String),

    #[error("cannot make a client for Kubernetes: {0}")]
    Client(String),

    #[error("cannot start the thread for Kubernetes: {0}")]
    Spawn(io::Error),

    #[error("the thread for Kubernetes has panicked")]
    Panicked,
}

/// How to reach a cluster's API server.
#[derive(Debug, Clone)]
pub struct Link {
    config: Config,
}

impl Link {
    /// Reads a kubeconfig, or else looks where kubectl and pods do. It does not connect yet.
    pub async fn new(kubeconfig: Option<&Path>) -> Result<Self, Error> {
        let mut config = match kubeconfig {
            Some(path) => {
                let read = async {
                    // This read has a bound. Only `read_from` resolves relative paths, but a pipe cannot be read twice.
                    let text = apportion_types::read_text_file(path)?;
                    let file = if path.is_file() { Kubeconfig::read_from(path) } else { Kubeconfig::from_yaml(&text) }?;
                    Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
                };
                let unusable = |cause: Box<dyn std::error::Error + Send + Sync>| Error::Kubeconfig {
                    path: path.to_owned(),
                    cause: causes(&*cause),
                };
                read.await.map_err(unusable)?
            }
            None => Config::infer().await.map_err(|cause| Error::NoCluster(cause.to_string()))?,
        };
        // Each caller retries in its own way, and an eviction's 429 is an answer.
        config.default_retry = false;
        let link = Self { config };
        link.client().map(|_| link)
    }

    fn client(&self) -> Result<Client, Error> {
        Client::try_from(self.config.clone()).map_err(|cause| Error::Client(causes(&cause)))
    }

    /// Serves the [`Scheduler`] of a driver until that has stopped. `identity` tells this master from others that
    /// compete for the Lease. Without one it only observes.
    pub async fn serve(&self, driver: Handle, settings: Settings, identity: Option<String>) -> Result<(), Error> {
        // One thread does it all, which spares each request several wake-ups and keeps lists off the master's port.
        let (link, (report, outcome)) = (self.clone(), oneshot::channel());
        let run = move || {
            let runtime = Builder::new_current_thread().enable_all().build().map_err(Error::Spawn);
            report.send(runtime.and_then(|runtime| runtime.block_on(link.serve_here(&driver, &settings, identity))))
        };
        thread::Builder::new().name("kubernetes".to_owned()).spawn(run).map_err(Error::Spawn)?;
        outcome.await.unwrap_or(Err(Error::Panicked))
    }

    async fn serve_here(&self, driver: &Handle, settings: &Settings, identity: Option<String>) -> Result<(), Error> {
        let client = self.client()?;
        info!(server = self.config.cluster_url.to_string(), "watching Kubernetes");
        let mut lease = identity.map(|identity| Lease::new(client.clone(), settings, identity));
        tokio::select! {
            () = driver.stopped() => {}
            Err(_) = take_turns(&client, driver, lease.as_mut()) => {}
        }
        if let Some(lease) = lease {
            lease.release().await;
        }
        Ok(())
    }
}

/// Follows the cluster, and schedules for as long as this master holds the Lease. It ends only with the driver.
async fn take_turns(client: &Client, driver: &Handle, lease: Option<&mut Lease>) -> Result<Infallible, Unavailable> {
    let Some(lease) = lease else { return follow(client, driver, None).await };
    loop {
        if !lease.try_to_hold().await {
            tokio::select! {
                () = lease.acquire() => {}
                stopped = follow(client, driver, None) => return stopped,
            }
        }
        info!("holding the Lease, and scheduling");
        // Bindings are not fenced, so the watches start afresh to see all that an earlier holder has bound.
        let (writer, writing) = writes::start(client.clone(), driver.clone());
        tokio::select! {
            biased;
            () = lease.keep() => warn!("the Lease is lost, and nothing is bound until it is back"),
            stopped = follow(client, driver, Some(writer)) => return stopped,
            () = writing => return Err(Stopped),
        }
        tell(driver, Scheduler::stand_down).await?;
    }
}

/// Passes on lists and changes. With a writer, the scheduler leads once every kind has been listed.
async fn follow(client: &Client, driver: &Handle, writer: Option<Writer>) -> Result<Infallible, Unavailable> {
    let (lists, changes) = watch::everything(client).await;
    tell(driver, move |scheduler, driver| {
        scheduler.apply(driver, lists);
        writer.into_iter().for_each(|writer| scheduler.lead(driver, writer));
    })
    .await?;
    let mut batches = pin!(changes.ready_chunks(MAX_BATCH));
    while let Some(batch) = batches.next().await {
        tell(driver, move |scheduler, driver| scheduler.apply(driver, batch)).await?;
    }
    unreachable!("watches start again for ever")
}

async fn tell(
    driver: &Handle,
    work: impl FnOnce(&mut Scheduler, &mut apportion_driver::Driver) + Send + 'static,
) -> Result<(), Unavailable> {
    driver.tell(|driver| driver.with(work)).await
}

/// An error with its root cause, which is where the client keeps "connection refused" and the like.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    match root.downcast_ref::<Box<kube::core::Status>>() {
        Some(status) => status.message.clone(),
        None if error.to_string().contains(&root.to_string()) => error.to_string(),
        None => format!("{error}: {root}"),
    }
}
