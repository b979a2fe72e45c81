//! Turns a launch of any kind into an execution: finds its processes again, or makes its sandbox and starts them.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use apportion_execution::os::trouble::failed_to;
use apportion_execution::os::user::User;
use apportion_execution::{Ending, Execution, Instance, Isolation, KillSwitch, Outcome, Recovery, Workload};
use apportion_types::TaskState;
use tokio::task::spawn_blocking;

use super::{Environment, Task};
use crate::images::{ImagePlan, Images};
use crate::resources::storage::Storage;
use crate::sandboxes::{Layout, Mounts, Sandboxes};

/// A launch that has been checked and translated. Nothing of it is on the disk yet.
pub(crate) struct Plan {
    /// The launcher adds its sandbox, its user and the base environment.
    pub(crate) workload: Workload,
    /// The name of the user to run as, or empty for the agent's.
    pub(crate) user: String,
    pub(crate) layout: Layout,
    pub(crate) mounts: Mounts,
    pub(crate) image: Option<ImagePlan>,
}

pub(crate) struct Launcher {
    pub(crate) isolation: Arc<dyn Isolation>,
    pub(crate) images: Images,
    pub(crate) environment: Environment,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) storage: Storage,
    pub(crate) default_kill_grace: Duration,
    pub(crate) recovery_timeout: Duration,
}

impl Launcher {
    /// Finds what an earlier agent started. Returns nothing only if the task has certainly never run.
    pub(crate) async fn recover(&self, Task { record, .. }: &Task, plan: &Plan) -> Option<Box<dyn Instance>> {
        let (limits, has_run) = (&plan.workload.limits, record.past().state() != TaskState::Staging);
        if record.was_under_way() { self.isolation.recover(record.dir(), limits, has_run).await } else { None }
    }

    /// Takes over the instance that [`Launcher::recover`] has `found`, or else starts one. `switch` kills it.
    pub(crate) async fn execute(
        &self,
        task: &Task,
        plan: Plan,
        found: Option<Box<dyn Instance>>,
        switch: &KillSwitch,
    ) -> Result<Execution, Outcome> {
        let (sandbox, user) = match &found {
            Some(instance) => (self.resume_sandbox(task, &plan).unwrap_or_default(), instance.user()),
            None => {
                // Launches that come together ask for the sync before any has more to record, so one serves them all.
                let (synced, made) = tokio::join!(biased; task.record.sync(), self.make_sandbox(task, &plan));
                synced.and(made)?
            }
        };
        let mut workload = plan.workload;
        let process = &mut workload.process;
        workload.limits.denied_devices = self.environment.denied_devices(process);
        (process.sandbox, process.user) = (sandbox, user);
        process.volumes = plan.mounts.unshared_volumes().map(Into::into).collect();
        match plan.image {
            None => self.environment.add_base(process),
            Some(_) if found.is_some() => self.images.resume(task, process),
            Some(image) => {
                self.images.contain(task, image, (&plan.mounts, workload.limits.memory_mib()), process, switch).await?
            }
        }
        let instance = match (found, switch.standing()) {
            (Some(instance), _) => instance,
            (None, Some(order)) => {
                let ending = Ending { message: "it had not started".into(), ..Ending::default() };
                return Err(Outcome { ending, has_started: false, killed_for: Some(order.cause) });
            }
            (None, None) => {
                task.check_permit()?;
                let recovery = Recovery { state_dir: task.record.dir().into(), timeout: self.recovery_timeout };
                self.isolation.start(process, &workload.limits, Some(recovery)).await?
            }
        };
        let streams = (process.takes_input, process.terminal.is_some());
        task.progress.send_modify(|it| (it.gauge, (it.takes_input, it.has_terminal)) = (instance.gauge(), streams));
        Ok(Execution::new(workload, self.isolation.clone(), instance, switch.clone()))
    }

    /// Returns the sandbox, and its user if that is not the agent's.
    pub(crate) async fn make_sandbox(&self, task: &Task, plan: &Plan) -> io::Result<(PathBuf, Option<User>)> {
        let (sandboxes, key) = (self.sandboxes.clone(), task.key().clone());
        let (user, layout, mounts) = (plan.user.clone(), plan.layout.clone(), plan.mounts.clone());
        let make = move || {
            let user = User::find(&user)?;
            let made = sandboxes.create(&key, &layout, &mounts, user.as_ref());
            made.map(|sandbox| (sandbox, user)).map_err(failed_to("make the sandbox"))
        };
        spawn_blocking(make).await?.inspect(|(sandbox, _)| task.set_sandbox(sandbox, &plan.mounts))
    }

    /// Takes over the sandbox that an earlier agent made.
    pub(crate) fn resume_sandbox(&self, task: &Task, plan: &Plan) -> Option<PathBuf> {
        let sandbox = match &plan.layout {
            Layout::Native => task.record.past().sandbox.as_ref()?.into(),
            Layout::Mesos { sandbox, .. } => sandbox.clone(),
        };
        task.set_sandbox(&sandbox, &plan.mounts);
        Some(sandbox)
    }
}
