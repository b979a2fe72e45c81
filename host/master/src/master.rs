use std::fmt;
use std::fs::File;
use std::future::pending;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use apportion_access::Listener;
use apportion_frontend_mesos::Location;
use apportion_store::Store;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::config::Reloader;
use crate::dispatch::{Dispatcher, rule};
use crate::election::{Candidate, Election};
use crate::leader::{Leader, TermConfig};
use crate::work_dir::WorkDir;
use crate::{Config, Error};

/// How long peers have to read the end of their streams once the master has stopped.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);

/// A master that holds its port and its work directory, and is ready to [`run`](Master::run).
pub struct Master {
    work_dir: WorkDir,
    listener: Listener,
    local_addr: SocketAddr,
    term_config: TermConfig,
    mode: Mode,
    reloader: Reloader,
}

enum Mode {
    Alone(Box<Leader>),
    Elected(Candidate),
}

impl Master {
    /// Locks the work directory, binds the port, compiles the policies and loads the embedded store. Port 0 picks a
    /// free one. With an `election`, the master keeps its state in etcd instead, and follows until it is elected.
    pub async fn start(
        listen: &str,
        work_dir: &Path,
        config: Config,
        election: Option<Election>,
    ) -> Result<Self, Error> {
        let locked = WorkDir::lock(work_dir)?;
        let listener = Listener::bind(listen, &config.access).await?;
        let local_addr = listener.local_addr();

        let location = Location::new(local_addr, listen, election.as_ref().and_then(|it| it.advertise.as_deref()));
        let candidate = election.map(|election| Candidate::new(&election, listen, local_addr, work_dir)).transpose()?;
        let term_config = TermConfig::new(config, location, work_dir.to_owned(), listener.principals_health()).await?;
        let mode = match candidate {
            Some(candidate) => Mode::Elected(candidate),
            None => {
                let (store, contents) = Store::open(work_dir).await?;
                Mode::Alone(Box::new(term_config.prepare(store, contents, None).await?))
            }
        };
        let reloader = Reloader {
            config: term_config.config.clone(),
            certificate: listener.certificate(),
            requests: Arc::default(),
        };
        Ok(Self { work_dir: locked, listener, local_addr, term_config, mode, reloader })
    }

    /// Has the master append its jobs, agents and quota to a file while it leads, for `apportion compare` to replay.
    pub fn record_to(&mut self, path: &Path) -> Result<(), Error> {
        self.term_config.record = Some(path.to_owned());
        match &mut self.mode {
            Mode::Alone(leader) => leader.record_to(path),
            Mode::Elected(_) => match File::options().create(true).append(true).open(path) {
                Ok(_) => Ok(()),
                Err(cause) => Err(Error::Record { path: path.to_owned(), cause }),
            },
        }
    }

    /// Each `notify_one` has the running master read its config file and its certificate again, and log how that went.
    pub fn reload_requests(&self) -> Arc<Notify> {
        self.reloader.requests.clone()
    }

    /// Where the master serves frameworks, agents and operators.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Serves until `shutdown` is cancelled. Stopping kills no task and removes no framework.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), Error> {
        let Self { work_dir: _locked, listener, local_addr, term_config, mode, reloader } = self;
        info!(address = %local_addr, version = env!("CARGO_PKG_VERSION"), "listening");

        let (dispatcher, router) = Dispatcher::new(term_config.metrics.clone()).await;
        // The server outlasts the driver, so the driver never takes the shutdown for peers leaving.
        let (mut server, stop_server) = (JoinSet::new(), CancellationToken::new());
        // A lone master has nobody to refer to, so its callers wait in the port's queue until it leads.
        let opened = matches!(mode, Mode::Alone(_)).then(|| dispatcher.first_term());
        let stopped = stop_server.clone().cancelled_owned();
        server.spawn(async move {
            if let Some(opened) = opened {
                opened.await;
            }
            listener.serve(router, rule, stopped).await;
        });
        let terms = async {
            match mode {
                Mode::Alone(leader) => leader.serve(&dispatcher, &shutdown, pending()).await,
                Mode::Elected(candidate) => candidate.run(&term_config, &dispatcher, &shutdown).await,
            }
        };
        let outcome = tokio::select! {
            outcome = terms => outcome,
            never = reloader.run(&dispatcher) => match never {},
        };
        dispatcher.close().await;
        stop_server.cancel();
        let _ = timeout(PARTING_TIMEOUT, server.join_next()).await;
        info!("stopped");
        outcome
    }
}

impl fmt::Debug for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Master").field("local_addr", &self.local_addr).finish_non_exhaustive()
    }
}
