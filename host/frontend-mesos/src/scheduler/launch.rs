//! Mesos's tasks and executors as the core's, with the checks that depend on where they are launched.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_access::Caller;
use apportion_core::{ExecutorSpec, Payload, TaskSpec};
use apportion_mesos::convert::{Claim, read_claim, read_resources};
use apportion_mesos::internal;
use apportion_mesos::v1::executor_info::Type;
use apportion_mesos::v1::resource::AllocationInfo;
use apportion_mesos::v1::{self, ExecutorInfo, TaskInfo};
use apportion_types::{Command, DISK, Invalid, Quantity, Resources, Role, check_id, printable};
use prost::Message;

use super::profile::label;
use super::runnable::{check_executor, check_sandbox_path, check_task, image_of, refuse};

/// Each task of a group carries the ids of all.
const MAX_GROUP_TASKS: usize = 256;
/// Leaves room for the rest of a launch in the largest message that an agent takes.
pub(super) const MAX_BYTES_FOR_AGENT: usize = 12 << 20;

/// What the launches of one ACCEPT have in common.
pub(super) struct LaunchContext {
    pub(super) caller: Caller,
    pub(super) framework: v1::FrameworkInfo,
    pub(super) agent: Arc<str>,
    pub(super) role: Role,
    /// What is offered, as the earlier operations have left it.
    pub(super) offered: Resources,
    /// The framework's executors on this agent, with those that earlier launches bring.
    pub(super) executors: Vec<ExecutorInfo>,
}

impl LaunchContext {
    pub(super) fn read_task(&mut self, mut task: TaskInfo) -> Result<TaskSpec, Invalid> {
        if task.command.is_some() == task.executor.is_some() {
            return Err(Invalid::new("a task must have either command or executor, and not both"));
        }
        let executor = task.executor.as_mut().map(|executor| match executor.r#type() {
            Type::Default => refuse("type", "it must be CUSTOM outside a task group"),
            _ => self.read_executor(executor),
        });
        let executor = executor.transpose().map_err(|error| error.at("executor"))?;
        let info = task.executor.clone();
        let spec = self.spec_of(task, executor, &[])?;
        self.executors.extend(info.filter(|info| self.executor(&info.executor_id).is_none()));
        Ok(spec)
    }

    pub(super) fn read_group(&mut self, tasks: Vec<TaskInfo>, given: ExecutorInfo) -> Result<Vec<TaskSpec>, Invalid> {
        if tasks.len() > MAX_GROUP_TASKS {
            return refuse("task_group", format!("it has more than {MAX_GROUP_TASKS} tasks"));
        }
        if given.encoded_len() * tasks.len() > MAX_BYTES_FOR_AGENT {
            return refuse("executor", "it is too large to go with each of so many tasks");
        }
        let mut info = given.clone();
        let executor = self.read_group_executor(&mut info).map_err(|error| error.at("executor"))?;
        let ids: Vec<_> = tasks.iter().map(|task| task.task_id.value.clone()).collect();
        let read = |task: TaskInfo| {
            let place = format!("task {:?}", printable(&task.task_id.value, 60));
            let spec = if task.executor.as_ref().is_some_and(|own| *own != given) {
                refuse("executor", "it differs from the group's")
            } else if info.r#type() == Type::Default && task.command.is_none() {
                refuse("command", "the default executor needs one")
            } else {
                self.spec_of(TaskInfo { executor: Some(info.clone()), ..task }, Some(executor.clone()), &ids)
            };
            spec.map_err(|error| error.at(place))
        };
        let specs = tasks.into_iter().map(read).collect::<Result<_, _>>()?;
        self.executors.extend(Some(info).filter(|info| self.executor(&info.executor_id).is_none()));
        Ok(specs)
    }

    fn spec_of(
        &self,
        mut task: TaskInfo,
        executor: Option<ExecutorSpec>,
        group: &[String],
    ) -> Result<TaskSpec, Invalid> {
        check_id(&task.task_id.value).map_err(|error| error.at("task_id"))?;
        if task.agent_id.value != *self.agent {
            return refuse("agent_id", format!("the offer is for the agent {}", self.agent));
        }
        let claim = self.claim(&mut task.resources)?;
        check_task(&task, &claim.resources.quantities())?;
        let mut command = Command::default();
        command.volumes = volume_paths(&claim);
        // So that the core refuses an agent which cannot run it.
        let executors_image = task.executor.as_ref().and_then(|executor| image_of(&executor.container));
        command.image = image_of(&task.container).or(executors_image).map(str::to_owned);
        let (id, name, executor_info) = (task.task_id.value.clone(), label(&task.name), task.executor.clone());
        let payload = self.payload(Some(task), executor_info, group);
        if payload.as_ref().is_some_and(|bytes| bytes.len() > MAX_BYTES_FOR_AGENT) {
            return Err(Invalid::new("the task and its executor are larger than 12 MiB"));
        }
        Ok(TaskSpec { id, name, resources: claim.resources, command, executor, payload })
    }

    fn read_group_executor(&self, info: &mut ExecutorInfo) -> Result<ExecutorSpec, Invalid> {
        if info.r#type() == Type::Unknown {
            return refuse("type", "a task group's executor needs one");
        }
        let spec = self.read_executor(info)?;
        let has = spec.resources.quantities();
        let least = [
            ("cpus", Quantity::from_thousandths(10)),
            ("mem", Quantity::whole(32)),
            (DISK, Quantity::from_thousandths(1)),
        ];
        if least.into_iter().any(|(name, least)| has.get(name).is_none_or(|amount| amount < least)) {
            return refuse("resources", "a task group's executor needs 0.01 cpus, 32 mem and some disk");
        }
        Ok(spec)
    }

    /// Fills in what a framework may leave out.
    fn read_executor(&self, info: &mut ExecutorInfo) -> Result<ExecutorSpec, Invalid> {
        check_id(&info.executor_id.value).map_err(|error| error.at("executor_id"))?;
        if info.framework_id.is_some() && info.framework_id != self.framework.id {
            return refuse("framework_id", "it is another framework's");
        }
        info.framework_id.clone_from(&self.framework.id);
        check_executor(info)?;
        let claim = self.claim(&mut info.resources)?;
        if self.executor(&info.executor_id).is_some_and(|running| !is_same_executor(running, info)) {
            return Err(Invalid::new("it differs from the running executor with the same id"));
        }
        let payload = self.payload(None, Some(info.clone()), &[]);
        let (id, volumes) = (info.executor_id.value.clone(), volume_paths(&claim));
        Ok(ExecutorSpec {
            id,
            resources: claim.resources,
            volumes,
            hosts_tasks: info.r#type() != Type::Default,
            payload,
        })
    }

    fn executor(&self, id: &v1::ExecutorId) -> Option<&ExecutorInfo> {
        self.executors.iter().find(|known| known.executor_id == *id)
    }

    /// Also marks each entry as allocated to the offer's role.
    fn claim(&self, list: &mut [v1::Resource]) -> Result<Claim, Invalid> {
        let claim = read_claim("resources", list, &self.offered)?;
        if claim.role.as_ref().is_some_and(|role| *role != self.role) {
            return refuse("resources", format!("allocation_info.role must be the offer's, which is {}", self.role));
        }
        if claim.mounts.values().any(|mount| mount.read_only) {
            return refuse("resources", "disk.volume.mode: read-only volumes are not supported");
        }
        for mount in claim.mounts.values() {
            check_sandbox_path("resources: disk.volume.container_path", &mount.path)?;
        }
        for entry in list {
            entry.allocation_info = Some(AllocationInfo { role: Some(self.role.to_string()) });
        }
        Ok(claim)
    }

    fn payload(&self, task_info: Option<TaskInfo>, executor_info: Option<ExecutorInfo>, group: &[String]) -> Payload {
        let (framework_info, group) = (self.framework.clone(), group.to_vec());
        Some(internal::Launch { framework_info, task_info, executor_info, group }.encode_to_vec().into())
    }
}

fn volume_paths(claim: &Claim) -> BTreeMap<String, String> {
    claim.mounts.iter().map(|(id, mount)| (id.clone(), mount.path.clone())).collect()
}

/// The same resources can be written in many ways.
fn is_same_executor(one: &ExecutorInfo, other: &ExecutorInfo) -> bool {
    let essence = |info: &ExecutorInfo| {
        let rest = ExecutorInfo { resources: Vec::new(), r#type: None, ..info.clone() };
        (rest, read_resources("resources", &info.resources))
    };
    essence(one) == essence(other)
}
