//! The variables that a task starts with.

use apportion_execution::os::user::User;
use apportion_execution::{ProcessSpec, Variables};
use apportion_proto::v1::Launch;
use apportion_types::{Invalid, Resources};
use rustix::fs::Dev;

use crate::resources::gpus::{CUDA_DEVICE_ORDER, CUDA_VISIBLE_DEVICES, Gpus};

const SANDBOX: &str = "APPORTION_SANDBOX";
const PORTS: &str = "APPORTION_PORTS";

/// What a task inherits besides `LC_*`. The rest of the agent's environment may hold secrets.
const INHERITED: [&str; 9] = ["HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// What Docker gives an image that sets none.
const IMAGE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Keeps the list within Linux's 128 KiB for one variable, even with numbers of twenty digits.
const MAX_LISTED_PORTS: usize = 4096;

pub(crate) struct Environment {
    agent_id: String,
    gpus: Gpus,
    device_order: Option<String>,
    inherited: Variables,
}

impl Environment {
    pub(crate) fn new(agent_id: String, gpus: Gpus) -> Self {
        let mut inherited: Variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .filter(|(name, _)| INHERITED.contains(&name.as_str()) || name.starts_with("LC_"))
            .collect();
        inherited.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        Self { agent_id, gpus, device_order: std::env::var(CUDA_DEVICE_ORDER).ok(), inherited }
    }

    /// The variables that a task has asked for, overridden by those that say who it is and what it has been given.
    pub(crate) fn for_task(
        &self,
        launch: &Launch,
        resources: &Resources,
        mut variables: Variables,
    ) -> Result<Variables, Invalid> {
        variables.remove(PORTS);
        // Under another order than the agent's, the task's indices would stand for other tasks' cards.
        variables.remove(CUDA_DEVICE_ORDER);
        variables.extend([
            ("APPORTION_AGENT_ID".into(), self.agent_id.clone()),
            ("APPORTION_FRAMEWORK_ID".into(), launch.framework_id.clone()),
            ("APPORTION_TASK_ID".into(), launch.task_id.clone()),
            (CUDA_VISIBLE_DEVICES.into(), self.gpus.visible_to(&launch.gpus)?),
        ]);
        variables.extend(self.device_order.clone().map(|order| (CUDA_DEVICE_ORDER.into(), order)));
        variables.extend(list_ports(resources).map(|ports| (PORTS.into(), ports)));
        Ok(variables)
    }

    /// The devices of the GPUs that [`for_task`](Self::for_task) has not given to a process.
    pub(super) fn denied_devices(&self, process: &ProcessSpec) -> Vec<Dev> {
        self.gpus.denied_to(process.program.env.get(CUDA_VISIBLE_DEVICES).map_or("", String::as_str))
    }

    /// Puts what every task inherits under a process's own variables, once its sandbox and user are known.
    pub(super) fn add_base(&self, process: &mut ProcessSpec) {
        let mut base = self.inherited.clone();
        base.extend(process.user.iter().flat_map(User::variables));
        put_under(process, base);
    }

    /// The same for a process in a container, which inherits from its image and not from the agent. The user's
    /// home directory is not there, so the sandbox stands in.
    pub(crate) fn add_base_of_image(process: &mut ProcessSpec, of_image: Variables) {
        let mut base: Variables = process.user.iter().flat_map(User::variables).collect();
        base.extend([("HOME".into(), process.sandbox.display().to_string()), ("PATH".into(), IMAGE_PATH.into())]);
        base.extend(of_image);
        put_under(process, base);
    }
}

fn put_under(ProcessSpec { program, sandbox, .. }: &mut ProcessSpec, base: Variables) {
    let own = std::mem::replace(&mut program.env, base);
    program.env.extend(own);
    program.env.insert(SANDBOX.into(), sandbox.display().to_string());
}

fn list_ports(resources: &Resources) -> Option<String> {
    let ports = resources.ports();
    let listed = ports.intervals().iter().flat_map(|&(begin, end)| begin..=end).take(MAX_LISTED_PORTS);
    (!ports.is_empty()).then(|| listed.map(|port| port.to_string()).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vast_range_of_ports_is_cut_short() {
        let ports = list_ports(&"ports:[1-1000000000000]".parse().unwrap()).unwrap();
        assert!(ports.starts_with("1,2,") && ports.ends_with(",4095,4096"), "{ports}");
    }
}
