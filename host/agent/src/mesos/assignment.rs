//! A Mesos launch as it comes from the master, and its translation into a workload.

use std::sync::Arc;
use std::time::Duration;

use apportion_execution::{Allowance, Claim, Limits, TimeLimit, Workload};
use apportion_mesos::convert::{Capabilities, read_duration, read_image};
use apportion_mesos::v1::framework_info::capability;
use apportion_mesos::v1::{ContainerInfo, DurationInfo, ExecutorInfo, FrameworkInfo, LinuxInfo, TaskInfo, volume};
use apportion_mesos::{Encoding, internal};
use apportion_proto::convert::read_resources;
use apportion_proto::v1::Launch;
use apportion_types::{Command, Invalid, check_id};

use super::checks::{read_check, read_health_check};
use super::container::{COMMAND_OVERHEAD_MIB, Container, ExecutorKind};
use super::program::read_command;
use super::status::{Updates, decode};
use super::{image, volumes};
use crate::isolation;
use crate::sandboxes::Mounts;
use crate::task_key::{TaskKey, TaskKind};
use crate::tasks::{Launcher, Plan, Task};

const DEFAULT_KILL_GRACE: Duration = Duration::from_secs(3);

/// A task, with its executor unless it is a command task; or an executor alone.
pub(crate) struct Assignment {
    pub(crate) launch: Launch,
    pub(crate) task: Arc<Task>,
    pub(super) framework: FrameworkInfo,
    pub(super) info: Option<TaskInfo>,
    pub(super) executor: Option<ExecutorInfo>,
    pub(super) group: Vec<String>,
}

/// A task that has been accepted, whichever executor is to run it.
pub(super) struct MesosTask {
    pub(super) updates: Updates,
    pub(super) info: TaskInfo,
    /// Under a custom executor it has no program, and only its mounts, its GPUs and its share of the allowance count.
    pub(super) plan: Plan,
    pub(super) is_in_group: bool,
    pub(super) announces_kill: bool,
}

impl MesosTask {
    pub(super) fn were_under_way(group: &[Self]) -> bool {
        group.iter().any(|member| member.updates.task.record.was_under_way())
    }
}

impl Assignment {
    /// Returns nothing for a native launch.
    pub(crate) fn read(launch: &Launch, task: &Arc<Task>) -> Option<Result<Self, Invalid>> {
        launch.mesos.is_some().then(|| {
            let internal::Launch { framework_info: framework, task_info: info, executor_info: executor, group } =
                Encoding::Protobuf.decode(launch.mesos())?;
            check_id(&launch.framework_id).map_err(|error| error.at("framework_id"))?;
            if let Some(executor) = &executor {
                check_id(&executor.executor_id.value).map_err(|error| error.at("executor_id"))?;
            }
            let name = match (&info, &executor) {
                (Some(info), _) => check_id(&info.task_id.value).map(|()| (TaskKind::Task, &info.task_id.value)),
                (None, Some(executor)) => Ok((TaskKind::Executor, &executor.executor_id.value)),
                (None, None) => Err(Invalid::new("the launch has neither a task nor an executor")),
            };
            if name.map_err(|error| error.at("task_id"))? != (task.key().kind, &task.key().id) {
                return Err(Invalid::new("it is not that of the task or executor").at("task_id"));
            }
            read_resources(&launch.resources)?;
            Ok(Self { launch: launch.clone(), task: task.clone(), framework, info, executor, group })
        })
    }

    /// A command task's executor has the task's id.
    pub(super) fn executor_id(&self) -> &str {
        self.executor.as_ref().map_or(&self.launch.task_id, |executor| &executor.executor_id.value)
    }

    /// What the launch may take. Its memory may be infinite.
    pub(super) fn claim(&self) -> Claim {
        let held = isolation::claim(&self.task.resources);
        let limit = self.info.as_ref().and_then(|info| info.limits.get("mem")).map(|limit| limit.value);
        Claim { memory_mib: limit.unwrap_or(held.memory_mib), ..held }
    }

    /// Checks the launch, and translates it for the container that it is to run in.
    pub(super) fn plan(&self, launcher: &Launcher, container: &Container) -> Result<Plan, Invalid> {
        let (command, claimed, container_info) = match (&self.info, &self.executor) {
            (Some(info), _) => (info.command.as_ref(), info.resources.as_slice(), info.container.as_ref()),
            (None, Some(info)) => (info.command.as_ref(), info.resources.as_slice(), info.container.as_ref()),
            (None, None) => Default::default(),
        };
        let mut user = command.and_then(|command| command.user.as_deref()).unwrap_or(&self.framework.user);
        let image = container_info.map(read_image).transpose().map_err(|error| error.at("container"))?.flatten();
        let mut workload = Workload::default();
        match (&self.info, container.kind) {
            (Some(info), ExecutorKind::Command | ExecutorKind::Default) => {
                workload = self.command_workload(info, user, image.is_some())?
            }
            (None, ExecutorKind::Custom) => {
                workload.process = read_command(command, image.is_some())?;
                workload.process.kill_grace = container.shutdown_grace;
            }
            // The agent starts no program for the default executor, nor for a custom executor's task.
            _ if image.is_some() => return Err(Invalid::new("it has no command to run in an image").at("container")),
            _ => user = "",
        }

        container_info.map_or(Ok(()), check_container)?;
        let mut volumes = claimed.iter().filter_map(|entry| entry.disk.as_ref()?.volume.as_ref());
        if let Some(volume) = volumes.find(|volume| volume.mode() == volume::Mode::Ro) {
            return Err(Invalid::new(format!("the volume at {:?} cannot be mounted read-only", volume.container_path)));
        }
        let paths = self.launch.command.as_ref().map(|command| command.volumes.clone()).unwrap_or_default();
        // The paths are held to the same rules as a native command's.
        let mut native = Command::new([&self.launch.task_id]);
        native.volumes = paths;
        native.check()?;
        let mut mounts = Mounts::plan(&self.task.resources, &native.volumes, &launcher.storage)?;
        if let Some(info) = container_info {
            volumes::mount(&info.volumes, container, image.is_some(), &mut mounts)
                .map_err(|error| error.at("container"))?;
        }
        if self.info.is_some() && container.executor_has_image && mounts.volumes().next().is_some() {
            return Err(Invalid::new("its executor runs in an image, and has to hold the volumes itself"));
        }
        let image = image.zip(container_info).zip(command);
        let image = image.map(|((name, info), command)| image::plan(name, info, command, &container.sandbox, &mounts));
        let image = image.transpose().map_err(|error| error.at("container"))?;

        let env = &mut workload.process.program.env;
        let mut requested = container.variables();
        requested.extend(image.as_ref().map(|_| ("MESOS_SANDBOX".into(), image::SANDBOX.into())));
        requested.append(env);
        requested.extend(self.info.as_ref().map(|_| ("MESOS_ALLOCATION_ROLE".into(), self.launch.role.clone())));
        *env = launcher.environment.for_task(&self.launch, &self.task.resources, requested)?;

        let shares_cgroups = container_info.and_then(|info| info.linux_info.as_ref()?.share_cgroups).unwrap_or(true);
        workload.limits.share = match container.kind {
            // The default executor's own memory is its limit's overhead, so that alone it enforces nothing.
            ExecutorKind::Default if self.info.is_none() => None,
            ExecutorKind::Default if !shares_cgroups => {
                Some(Allowance::sole(self.task.record.id(), COMMAND_OVERHEAD_MIB).share(self.claim()))
            }
            _ => Some(container.allowance.share(self.claim())),
        };
        Ok(Plan { workload, user: user.into(), layout: container.layout(), mounts, image })
    }

    fn command_workload(&self, info: &TaskInfo, user: &str, has_image: bool) -> Result<Workload, Invalid> {
        let duration = |field, given: Option<&DurationInfo>| given.map(|it| read_duration(field, it)).transpose();
        let time_limit = duration("max_completion_time", info.max_completion_time.as_ref())?;
        let mut process = read_command(info.command.as_ref(), has_image)?;
        let grace = info.kill_policy.as_ref().and_then(|policy| policy.grace_period.as_ref());
        process.kill_grace = duration("kill_policy.grace_period", grace)?.unwrap_or(DEFAULT_KILL_GRACE);
        let was_healthy = decode(self.task.record.past().last_mesos_status()).and_then(|status| status.healthy);
        let health_check = info.health_check.as_ref().map(|it| read_health_check(it, user, was_healthy)).transpose();
        let check = info.check.as_ref().map(|it| read_check(it, user)).transpose();
        Ok(Workload {
            process,
            limits: Limits {
                time: time_limit.map(|time_limit| TimeLimit { time_limit, has_grace: false }),
                ..Limits::default()
            },
            health_check: health_check.map_err(|error| error.at("health_check"))?,
            check: check.map_err(|error| error.at("check"))?,
        })
    }

    /// `container` is the one that the task's executor runs in.
    pub(super) fn into_task(self, plan: Plan, container: &Container) -> MesosTask {
        MesosTask {
            is_in_group: !self.group.is_empty(),
            announces_kill: Capabilities::of(&self.framework).has(capability::Type::TaskKillingState),
            updates: Updates { container: container.for_task(&self.task), task: self.task },
            info: self.info.unwrap_or_default(),
            plan,
        }
    }
}

/// How many tasks start together with this one, itself included. It is 0 for one that is in no group.
pub(crate) fn group_size(launch: &Launch) -> usize {
    Encoding::Protobuf.decode::<internal::Launch>(launch.mesos()).map_or(0, |inner| inner.group.len())
}

/// The executor that is to run a task, unless that is a command task.
pub(crate) fn executor_of(launch: &Launch) -> Option<TaskKey> {
    let inner = Encoding::Protobuf.decode::<internal::Launch>(launch.mesos()).ok()?;
    Some(TaskKey::new(&launch.framework_id, TaskKind::Executor, &inner.executor_info?.executor_id.value))
}

/// Refuses the kinds of isolation that cannot be had.
fn check_container(container: &ContainerInfo) -> Result<(), Invalid> {
    let is_confined = |info: &LinuxInfo| LinuxInfo { share_cgroups: None, ..info.clone() } != LinuxInfo::default();
    let asked = [
        ("a hostname", container.hostname.is_some()),
        ("a network", container.network_infos.iter().any(|network| network.name.is_some())),
        ("linux_info", container.linux_info.as_ref().is_some_and(is_confined)),
        ("rlimit_info", container.rlimit_info.as_ref().is_some_and(|info| *info != Default::default())),
        ("tty_info", container.tty_info.is_some()),
    ];
    match asked.into_iter().find(|&(_, is_asked)| is_asked) {
        Some((what, _)) => Err(Invalid::new(format!("a container with {what} is not supported")).at("container")),
        None => Ok(()),
    }
}
