//! A master and its agents in this process.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use apportion_access::ServerOptions;
use apportion_agent::{Agent, AgentOptions, Revocable};
use apportion_master::{Config, Master};
use apportion_proto::v1::ListAgentsRequest;
use apportion_types::{Quantity, Resources};
use tempfile::TempDir;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

/// A free port on the loopback interface.
pub(crate) const ANY_PORT: &str = "127.0.0.1:0";

/// Always the same, so that an agent started by hand joins each run, and no agent of a real cluster does.
const CLUSTER_ID: &str = "dev";

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct LocalCluster {
    address: SocketAddr,
    master: Daemons,
    agents: Daemons,
    agent_ids: Vec<String>,
    /// What protects the ports of the agents that are added from now on.
    pub(crate) agent_access: ServerOptions,
    work_dir: PathBuf,
    /// Removed once everything has stopped.
    temporary: Option<TempDir>,
}

/// What each agent has.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct AgentResources {
    /// What each agent offers, such as 'cpus:4;mem:4GiB;disk:10GiB', instead of the whole machine
    #[arg(long, value_name = "TEXT")]
    resources: Option<Resources>,

    /// Each also offers this much raw capacity, such as 10GiB, from which disks can be made
    #[arg(long, value_name = "SIZE", value_parser = Quantity::from_size)]
    storage_size: Option<Quantity>,

    /// Each also offers revocable resources: an amount such as 'cpus:4', or 'measured' for what tasks leave unused
    #[arg(long, value_name = "TEXT")]
    revocable: Option<Revocable>,
}

impl From<Resources> for AgentResources {
    fn from(resources: Resources) -> Self {
        Self { resources: Some(resources), ..Self::default() }
    }
}

/// Daemons that are stopped together.
#[derive(Default)]
struct Daemons {
    running: JoinSet<Result<()>>,
    shutdown: CancellationToken,
}

impl Daemons {
    async fn stop(&mut self) -> Result<()> {
        self.shutdown.cancel();
        let mut outcome = Ok(());
        while let Some(ended) = self.running.join_next().await {
            outcome = outcome.and(flatten(ended));
        }
        outcome
    }
}

fn flatten(ended: Result<Result<()>, JoinError>) -> Result<()> {
    ended?
}

impl LocalCluster {
    /// Starts the master. With no `work_dir`, everything is kept in a temporary one.
    pub(crate) async fn start(listen: &str, work_dir: Option<&Path>, config: Config) -> Result<Self> {
        let (work_dir, temporary) = match work_dir {
            Some(work_dir) => (work_dir.to_owned(), None),
            None => {
                let temporary = TempDir::with_prefix("apportion-").context("cannot make a temporary directory")?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        let config = config.with_cluster_id(Some(CLUSTER_ID.to_owned())).with_adoption(true);
        let started = Master::start(listen, &work_dir.join("master"), config, None).await?;
        let address = dialable(started.local_addr());
        let mut master = Daemons::default();
        let running = started.run(master.shutdown.clone());
        master.running.spawn(async { Ok(running.await?) });
        let (agents, agent_ids, agent_access) = Default::default();
        Ok(Self { address, master, agents, agent_ids, agent_access, work_dir, temporary })
    }

    /// The master's address, as clients should use it.
    pub(crate) fn address(&self) -> String {
        self.address.to_string()
    }

    /// Starts agents, and waits until they have registered.
    pub(crate) async fn add_agents(&mut self, count: u16, each_agent: &AgentResources) -> Result<()> {
        for _ in 0..count {
            let name = format!("agent-{}", self.agent_ids.len() + 1);
            let mut options = AgentOptions::new(self.work_dir.join(&name));
            (options.masters, options.listen) = (vec![self.address()], ANY_PORT.to_owned());
            (options.hostname, options.resources) = (Some(name), each_agent.resources.clone());
            (options.storage_size, options.revocable) = (each_agent.storage_size, each_agent.revocable.clone());
            options.access = self.agent_access.clone();
            // A directory that is kept may hold reservations of the usual ports, and would not open with others.
            options.sibling = if self.temporary.is_some() { self.agent_ids.len() } else { 0 };
            // Nothing restarts these agents, so their tasks must not outlive this process.
            options.recovery_timeout = Duration::ZERO;
            let agent = Agent::start(options).await?;
            self.agent_ids.push(agent.id().to_owned());
            let running = agent.run(self.agents.shutdown.clone());
            self.agents.running.spawn(async { Ok(running.await?) });
        }
        let (address, ids) = (self.address(), self.agent_ids.clone());
        tokio::select! {
            registered = until_registered(&address, &ids) => registered,
            error = self.failure() => Err(error),
        }
    }

    /// Returns if the master or an agent stops of its own accord.
    pub(crate) async fn failure(&mut self) -> anyhow::Error {
        let ended = tokio::select! {
            Some(ended) = self.master.running.join_next() => flatten(ended),
            Some(ended) = self.agents.running.join_next() => flatten(ended),
            else => Ok(()),
        };
        ended.err().unwrap_or_else(|| anyhow!("the cluster has stopped"))
    }

    /// Stops the agents first, so that the master is there to hear how their tasks ended.
    pub(crate) async fn stop(mut self) -> Result<()> {
        let stopped = self.agents.stop().await.and(self.master.stop().await);
        let removed = self.temporary.map_or(Ok(()), TempDir::close);
        stopped.and(removed.with_context(|| format!("cannot remove {:?}", self.work_dir)))
    }
}

async fn until_registered(address: &str, agent_ids: &[String]) -> Result<()> {
    let master = apportion_commands::Master::connect(address).await?;
    loop {
        let agents = master.answer(master.client().list_agents(ListAgentsRequest::default())).await?.agents;
        if agent_ids.iter().all(|id| agents.iter().any(|agent| agent.id == *id)) {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// A master that listens on every interface is called on loopback.
fn dialable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
