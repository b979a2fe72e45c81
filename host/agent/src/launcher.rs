//! Takes one task from its launch to its end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use apportion_proto::convert::{read_command, read_resources};
use apportion_proto::v1::Launch;
use apportion_types::{Invalid, Resources, TaskState};

use crate::environment::{Environment, SANDBOX, Variables};
use crate::live::KillOrders;
use crate::mounts::Mounts;
use crate::reporter::Reporter;
use crate::revocable::Lenders;
use crate::sandbox::{Lease, Sandboxes};
use crate::storage::Storage;
use crate::supervisor::{Ending, Report, Spec, Supervisor};
use crate::tasks::{Change, TaskKey};

#[derive(Debug)]
pub(crate) struct Launcher {
    pub(crate) environment: Environment,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) storage: Storage,
    pub(crate) lenders: Lenders,
    pub(crate) default_kill_grace: Duration,
}

impl Launcher {
    /// Checks a launch in itself. Nothing touches the disk until the task is run.
    pub(crate) fn prepare(&self, mut launch: Launch) -> Result<PreparedTask, Invalid> {
        let key = TaskKey::of(&launch);
        key.check()?;
        let command = read_command(launch.command.take())?;
        let resources = read_resources(&launch.resources)?;
        Ok(PreparedTask {
            argv: command.argv,
            env: self.environment.for_task(&launch, &resources, command.env)?,
            mounts: Mounts::plan(&resources, &command.volumes, &self.storage)?,
            resources,
            kill_grace: command.kill_grace.unwrap_or(self.default_kill_grace),
            lenders: self.lenders.clone(),
            lease: self.sandboxes.lease(key),
        })
    }
}

pub(crate) struct PreparedTask {
    pub(crate) resources: Resources,
    argv: Vec<String>,
    env: Variables,
    mounts: Mounts,
    kill_grace: Duration,
    lenders: Lenders,
    lease: Lease,
}

impl PreparedTask {
    /// Reports each change, of which the last and only the last is terminal.
    pub(crate) async fn run(self, orders: KillOrders, reporter: Reporter) {
        let end = self.supervise(orders, &reporter).await;
        reporter.change(end.unwrap_or_else(|error| Change::new(TaskState::Failed, error.to_string())));
    }

    async fn supervise(self, mut orders: KillOrders, reporter: &Reporter) -> io::Result<Change> {
        let Self { resources, argv, mut env, mounts, kill_grace, lenders, lease } = self;
        let sandbox = lease.create(mounts.clone()).await.map_err(failed_to("make the sandbox"))?;
        reporter.sandbox(&sandbox, &mounts);
        env.insert(SANDBOX.into(), sandbox.display().to_string());
        let spec = Spec::new(argv, env, sandbox, kill_grace);
        let mut supervisor = Supervisor::spawn(spec).await.map_err(failed_to("start the task's supervisor"))?;
        reporter.supervisor(supervisor.pid());
        let _enrolment = supervisor.pid().and_then(|pid| lenders.enrol(pid, &resources));

        let mut reason = "its supervisor was told to stop";
        let mut killed_because = None;
        loop {
            tokio::select! {
                order = orders.next() => {
                    reason = order.reason;
                    supervisor.kill_task(order).await;
                }
                next = supervisor.next_report() => match next? {
                    Report::Started { .. } => reporter.change(Change::new(TaskState::Running, "")),
                    Report::Killing => {
                        killed_because = Some(reason);
                        reporter.change(Change::new(TaskState::Killing, reason));
                    }
                    Report::Ended(ending) => return Ok(terminal_change(ending, killed_because)),
                },
            }
        }
    }
}

fn terminal_change(Ending { exit_code, message, .. }: Ending, killed_because: Option<&str>) -> Change {
    let (state, message) = match killed_because {
        Some(reason) => (TaskState::Killed, format!("{reason}; {message}")),
        None if exit_code == Some(0) => (TaskState::Finished, message),
        None => (TaskState::Failed, message),
    };
    Change { exit_code, ..Change::new(state, message) }
}

fn failed_to(action: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {action}: {error}"))
}
