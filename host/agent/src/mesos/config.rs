//! What Mesos's executors and tools are told about the agent.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use apportion_access::Signer;
use apportion_mesos::convert::{Form, format_duration, write_attributes, write_resources};
use apportion_mesos::http::AGENT_PREFIX;
use apportion_mesos::v1::{AgentId, AgentInfo};
use apportion_types::{Attributes, Resources};
use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::time::timeout;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct AgentConfig {
    pub(crate) id: String,
    pub(crate) hostname: String,
    /// An address that can be connected to, even if the agent listens on all.
    pub(crate) address: SocketAddr,
    pub(crate) master: String,
    pub(crate) work_dir: PathBuf,
    /// The resources as the flags give them.
    pub(crate) resources: Resources,
    pub(crate) attributes: Attributes,
    pub(crate) start_time: f64,
    pub(crate) registration_timeout: Duration,
    pub(crate) recovery_timeout: Duration,
    /// Issues executors' tokens. There is none without principals.
    pub(crate) signer: Option<Signer>,
    pub(crate) status: Mutex<AgentStatus>,
}

/// What the endpoints show of the agent that changes, besides the task table.
#[derive(Clone, Default)]
pub(crate) struct AgentStatus {
    pub(crate) total: Resources,
    pub(crate) is_registered: bool,
    /// How many tasks have ended as TASK_GONE. The task table counts them as lost.
    pub(crate) gone_tasks: u64,
}

impl AgentConfig {
    pub(crate) fn pid(&self) -> String {
        format!("{AGENT_PREFIX}@{}", self.address)
    }

    pub(crate) fn agent_id(&self) -> AgentId {
        AgentId { value: self.id.clone() }
    }

    /// The agent's flags, under Mesos's names.
    pub(crate) fn flags(&self) -> BTreeMap<&'static str, String> {
        BTreeMap::from([
            ("attributes", self.attributes.to_string()),
            ("executor_registration_timeout", format_duration(self.registration_timeout)),
            ("hostname", self.hostname.clone()),
            ("ip", self.address.ip().to_string()),
            ("master", self.master.clone()),
            ("port", self.address.port().to_string()),
            ("recovery_timeout", format_duration(self.recovery_timeout)),
            ("resources", self.resources.to_string()),
            ("work_dir", self.work_dir.display().to_string()),
        ])
    }

    pub(crate) fn info(&self, form: Form) -> AgentInfo {
        AgentInfo {
            id: Some(self.agent_id()),
            hostname: self.hostname.clone(),
            port: Some(self.address.port().into()),
            resources: write_resources(&self.resources, form, None),
            attributes: write_attributes(&self.attributes),
            domain: None,
        }
    }
}

/// Replaces an unspecified address with the one that leads to the master. Nothing is sent to find it.
pub(crate) async fn reachable(listening: SocketAddr, master: &str) -> SocketAddr {
    if !listening.ip().is_unspecified() {
        return listening;
    }
    let route = async {
        let socket = UdpSocket::bind((listening.ip(), 0)).await.ok()?;
        socket.connect(master).await.ok()?;
        Some(socket.local_addr().ok()?.ip().to_canonical())
    };
    let ip = timeout(RESOLVE_TIMEOUT, route).await.ok().flatten();
    SocketAddr::new(ip.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST)), listening.port())
}
