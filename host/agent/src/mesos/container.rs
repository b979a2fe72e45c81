//! One run of an executor, or of a task inside one: its id, its sandbox and its variables.
//!
//! ```text
//! WORK/slaves/AGENT/frameworks/FRAMEWORK/executors/EXECUTOR/runs/CONTAINER
//!     tasks/TASK       the sandbox of a task under the default executor
//! ```

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use apportion_execution::{Allowance, Variables};
use apportion_mesos::convert::{format_duration, read_duration, read_image};
use apportion_mesos::v1::network_info::{IpAddress, Protocol};
use apportion_mesos::v1::{ContainerId, ContainerStatus, NetworkInfo, executor_info};
use tokio::sync::mpsc::UnboundedSender;

use super::executor::Input;
use super::{AgentConfig, Assignment};
use crate::sandboxes::{Layout, Mounts};
use crate::tasks::Task;
use crate::work_dir::{MESOS_SANDBOXES, NESTED_SANDBOXES};

const DEFAULT_SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// What Mesos adds to a task's memory for its built-in executor.
pub(super) const COMMAND_OVERHEAD_MIB: f64 = 32.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExecutorKind {
    /// A command task's own.
    Command,
    Default,
    Custom,
}

#[derive(Clone)]
pub(super) struct Container {
    pub(super) agent: Arc<AgentConfig>,
    pub(super) id: ContainerId,
    pub(super) kind: ExecutorKind,
    pub(super) executor_id: String,
    pub(super) sandbox: PathBuf,
    /// The executor's sandbox is `sandbox` too, unless the container is nested.
    pub(super) executor_sandbox: PathBuf,
    pub(super) executor_mounts: Arc<Mounts>,
    pub(super) executor_has_image: bool,
    pub(super) shutdown_grace: Duration,
    /// What the executor and its tasks share.
    pub(super) allowance: Allowance,
    /// The way to the executor. A command task has no inbox.
    pub(super) inbox: Option<UnboundedSender<Input>>,
    framework_id: String,
    checkpoint: bool,
}

impl Container {
    /// The run of an assignment's executor.
    pub(super) fn new(agent: &Arc<AgentConfig>, assignment: &Assignment) -> Self {
        let (framework_id, executor_id) = (assignment.launch.framework_id.as_str(), assignment.executor_id());
        let id = assignment.task.record.id().to_owned();
        let mut sandbox = agent.work_dir.join(MESOS_SANDBOXES);
        sandbox.extend([agent.id.as_str(), "frameworks", framework_id, "executors", executor_id, "runs", &id]);
        let grace = assignment.executor.as_ref().and_then(|executor| executor.shutdown_grace_period.as_ref());
        let grace = grace.and_then(|grace| read_duration("shutdown_grace_period", grace).ok());
        let (kind, allowance) = match assignment.executor.as_ref().map(|executor| executor.r#type()) {
            None => (ExecutorKind::Command, Allowance::sole(&id, COMMAND_OVERHEAD_MIB)),
            Some(executor_info::Type::Default) => {
                (ExecutorKind::Default, Allowance::shared(&id, assignment.claim().memory_mib))
            }
            Some(_) => (ExecutorKind::Custom, Allowance::sole(&id, 0.0)),
        };
        let executors_container = assignment.executor.as_ref().and_then(|executor| executor.container.as_ref());
        Self {
            agent: agent.clone(),
            id: ContainerId { value: id, parent: None },
            kind,
            executor_id: executor_id.into(),
            executor_sandbox: sandbox.clone(),
            executor_mounts: Arc::default(),
            executor_has_image: executors_container.is_some_and(|it| matches!(read_image(it), Ok(Some(_)))),
            sandbox,
            shutdown_grace: grace.unwrap_or(DEFAULT_SHUTDOWN_GRACE),
            allowance,
            inbox: None,
            framework_id: framework_id.into(),
            checkpoint: assignment.framework.checkpoint(),
        }
    }

    /// Only the default executor gives each task a container of its own.
    pub(super) fn for_task(&self, task: &Task) -> Self {
        if self.kind != ExecutorKind::Default {
            return self.clone();
        }
        let id = ContainerId { value: task.record.id().into(), parent: Some(Box::new(self.id.clone())) };
        Self { id, sandbox: self.sandbox.join(NESTED_SANDBOXES).join(&task.key().id), ..self.clone() }
    }

    pub(super) fn layout(&self) -> Layout {
        Layout::Mesos { sandbox: self.sandbox.clone(), executor_sandbox: self.executor_sandbox.clone() }
    }

    /// Tasks that come too late for the executor are dropped.
    pub(super) fn send(&self, input: Input) {
        if let Some(Err(late)) = self.inbox.as_ref().map(|inbox| inbox.send(input)) {
            late.0.turn_away();
        }
    }

    pub(super) fn status(&self) -> ContainerStatus {
        let ip = self.agent.address.ip();
        let protocol = if ip.is_ipv4() { Protocol::IPv4 } else { Protocol::IPv6 };
        let address = IpAddress { protocol: Some(protocol.into()), ip_address: Some(ip.to_string()) };
        ContainerStatus {
            container_id: Some(self.id.clone()),
            network_infos: vec![NetworkInfo { ip_addresses: vec![address], ..NetworkInfo::default() }],
            ..ContainerStatus::default()
        }
    }

    pub(super) fn variables(&self) -> Variables {
        let sandbox = self.sandbox.display().to_string();
        let mut variables = vec![
            ("MESOS_FRAMEWORK_ID", self.framework_id.clone()),
            ("MESOS_EXECUTOR_ID", self.executor_id.clone()),
            ("MESOS_SLAVE_ID", self.agent.id.clone()),
            ("MESOS_AGENT_ENDPOINT", self.agent.address.to_string()),
            ("MESOS_SLAVE_PID", self.agent.pid()),
            ("MESOS_DIRECTORY", sandbox.clone()),
            ("MESOS_SANDBOX", sandbox),
            ("MESOS_CHECKPOINT", u8::from(self.checkpoint).to_string()),
            ("MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD", format_duration(self.shutdown_grace)),
            ("LIBPROCESS_PORT", "0".into()),
        ];
        if self.checkpoint {
            variables.push(("MESOS_RECOVERY_TIMEOUT", format_duration(self.agent.recovery_timeout)));
            variables.push(("MESOS_SUBSCRIPTION_BACKOFF_MAX", "2secs".into()));
        }
        variables.extend(std::env::var("LIBPROCESS_IP").map(|ip| ("LIBPROCESS_IP", ip)));
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}
