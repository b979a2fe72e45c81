use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::clock::Clock;
use crate::driver::{Driver, Rounds};
use crate::policy::Supervisor;
use crate::quota::Quotas;
use crate::work_dir::WorkDir;
use crate::{Config, Error, server};

/// How long peers have to read the end of their streams once the master has stopped.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);

/// A master that holds its port and its work directory, and is ready to [`run`](Master::run).
pub struct Master {
    work_dir: WorkDir,
    listener: TcpListener,
    local_addr: SocketAddr,
    driver: Driver,
}

impl Master {
    /// Locks the work directory, binds the port and compiles the policies. Port 0 picks a free one.
    pub async fn start(listen: &str, work_dir: &Path, config: Config) -> Result<Self, Error> {
        let work_dir = WorkDir::lock(work_dir)?;
        let cannot_listen = |cause| Error::Listen { address: listen.to_owned(), cause };
        let listener = TcpListener::bind(listen).await.map_err(cannot_listen)?;
        let local_addr = listener.local_addr().map_err(cannot_listen)?;

        let clock = Clock::start();
        let instance = format!("{:06x}", fastrand::u32(..1 << 24));
        let (cluster, now) = (config.cluster(instance, clock.now())?, clock.now());
        let restore = move || {
            let supervisor = Supervisor::restore(config.policies()?, &Default::default(), now);
            supervisor.map_err(|cause| Error::Config { place: "the store".to_owned(), cause })
        };
        let supervisor = spawn_blocking(restore).await.map_err(|_| Error::Panicked { thread: "compiler" })??;
        let driver = Driver::new(cluster, clock, Rounds::new(supervisor));
        Ok(Self { work_dir, listener, local_addr, driver })
    }

    /// Has the master append its jobs, agents and quota to a file, for `apportion compare` to replay.
    pub fn record_to(&mut self, path: &Path) -> Result<(), Error> {
        self.driver.record_to(path).map_err(|cause| Error::Record { path: path.to_owned(), cause })
    }

    /// Where the master serves frameworks, agents and operators.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Serves until `shutdown` is cancelled. Stopping kills no task and removes no framework.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), Error> {
        let Self { work_dir: _locked, listener, local_addr, driver } = self;
        info!(address = %local_addr, version = env!("CARGO_PKG_VERSION"), "listening");
        if !local_addr.ip().to_canonical().is_loopback() {
            warn!(address = %local_addr, "there is no authentication: whoever can connect can run commands on agents");
        }

        let stop_driver = shutdown.child_token();
        let _stop_when_dropped = stop_driver.clone().drop_guard();
        let (handle, driver_ended) = driver.spawn(stop_driver)?;
        // The server follows the driver, so the driver never takes the shutdown for peers leaving.
        let mut server = pin!(server::serve(listener, handle.clone(), Quotas::new(handle)));
        let mut driver_ended = pin!(driver_ended);
        let outcome = tokio::select! {
            outcome = &mut driver_ended => timeout(PARTING_TIMEOUT, server).await.unwrap_or(Ok(())).and(outcome),
            served = &mut server => match served {
                Ok(()) => driver_ended.await,
                Err(error) => Err(error),
            },
        };
        info!("stopped");
        outcome
    }
}

impl fmt::Debug for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Master").field("local_addr", &self.local_addr).finish_non_exhaustive()
    }
}
