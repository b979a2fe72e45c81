//! `apportion master`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use apportion_access::ServerOptions;
use apportion_client::DEFAULT_MASTER;
use apportion_master::{Config, Kubernetes, Master};
use apportion_types::check_id;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{debug, warn};

use crate::{etcd, logging, signals};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Where to serve frameworks, agents and operators; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_MASTER)]
    listen: String,

    /// The master's own directory, which holds the cluster's state unless that is in etcd
    #[arg(long, value_name = "DIR")]
    work_dir: PathBuf,

    /// The cluster that the store must hold. An empty store takes this id
    #[arg(long, value_name = "ID", value_parser = |id: &str| check_id(id).map(|()| id.to_owned()))]
    cluster_id: Option<String>,

    /// Take over the cluster's agents and running tasks, because the store that knew them is lost. Give it once
    #[arg(long, requires = "cluster_id")]
    adopt: bool,

    /// A TOML file that chooses policies, timeouts and roles' quotas. SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Append the cluster's jobs, agents, quota and policies to this file, for `apportion compare` to replay
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Schedule the pods of a Kubernetes cluster, in place of running agents
    #[arg(long, conflicts_with = "adopt")]
    kubernetes: bool,

    /// How to reach that cluster [default: as kubectl does, or as the pod that this runs in]
    #[arg(long, value_name = "FILE", requires = "kubernetes")]
    kubeconfig: Option<PathBuf>,

    /// Bind nothing, and only record that cluster's workload: to --record, or to recording.jsonl in the work directory
    #[arg(long, requires = "kubernetes")]
    observe: bool,

    #[command(flatten)]
    logging: logging::Options,

    #[command(flatten)]
    election: etcd::ElectionFlags,

    #[command(flatten)]
    access: ServerOptions,
}

pub(crate) async fn run(options: Options) -> Result<ExitCode> {
    options.logging.install();
    let shutdown = signals::shutdown_token()?;
    let on_hangup = signals::catch_hangup()?;
    let election = options.election.election(options.access.insecure);
    let config =
        options.config.as_deref().map(Config::load).transpose()?.unwrap_or_default().with_access(options.access);
    let config = config.with_cluster_id(options.cluster_id).with_adoption(options.adopt);
    let kubernetes = match options.kubernetes {
        true => Some(Kubernetes::new(options.kubeconfig.as_deref(), options.observe).await?),
        false => None,
    };
    let config = config.with_kubernetes(kubernetes);
    if options.adopt {
        warn!("adopting agents of an earlier store; leave --adopt out next time, or a wrong store will do so too");
    }
    allow_many_connections();
    // A store that has outgrown `ulimit -f` is then a full disk, and not the end of the process.
    let _not_fatal = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let starting = Master::start(&options.listen, &options.work_dir, config, election);
    if let Some(master) = shutdown.run_until_cancelled(starting).await {
        let mut master = master?;
        if let Some(path) = options.record.or_else(|| options.observe.then(|| options.work_dir.join("recording.jsonl")))
        {
            master.record_to(&path)?;
        }
        let reloads = master.reload_requests();
        on_hangup(move || reloads.notify_one());
        master.run(shutdown).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Each agent takes a file descriptor, and the usual soft limit is 1,024.
fn allow_many_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        debug!(%error, "cannot raise the limit on open files");
    }
}
