//! Takes one task from its launch to its end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use apportion_proto::convert::read_command;
use apportion_proto::v1::Launch;
use apportion_types::{Invalid, TaskState};
use tokio::sync::oneshot;

use crate::environment::{Environment, SANDBOX, Variables};
use crate::sandbox::{Lease, Sandboxes};
use crate::supervisor::{Ending, Report, Spec, Supervisor};
use crate::tasks::{Change, TaskKey};

#[derive(Debug)]
pub(crate) struct Launcher {
    pub(crate) environment: Environment,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) default_kill_grace: Duration,
}

impl Launcher {
    /// Checks a launch. Nothing touches the disk until the task is run.
    pub(crate) fn prepare(&self, mut launch: Launch) -> Result<(PreparedTask, KillSwitch), Invalid> {
        let key = TaskKey::of(&launch);
        key.check()?;
        let command = read_command(launch.command.take())?;
        let (switch, kill_reason) = oneshot::channel();
        let task = PreparedTask {
            argv: command.argv,
            env: self.environment.for_task(&launch, command.env)?,
            kill_grace: command.kill_grace.unwrap_or(self.default_kill_grace),
            kill_reason,
            lease: self.sandboxes.lease(key),
        };
        Ok((task, KillSwitch(Some(switch))))
    }
}

pub(crate) struct KillSwitch(Option<oneshot::Sender<&'static str>>);

impl KillSwitch {
    /// Only the first call counts.
    pub(crate) fn kill(&mut self, reason: &'static str) {
        if let Some(switch) = self.0.take() {
            let _ = switch.send(reason);
        }
    }
}

pub(crate) struct PreparedTask {
    argv: Vec<String>,
    env: Variables,
    kill_grace: Duration,
    kill_reason: oneshot::Receiver<&'static str>,
    lease: Lease,
}

impl PreparedTask {
    /// Reports each change, of which the last and only the last is terminal.
    pub(crate) async fn run(self, report: impl Fn(Change)) {
        let end = self.supervise(&report).await;
        report(end.unwrap_or_else(|error| Change::new(TaskState::Failed, error.to_string())));
    }

    async fn supervise(self, report: &impl Fn(Change)) -> io::Result<Change> {
        let Self { argv, mut env, kill_grace, mut kill_reason, lease } = self;
        let sandbox = lease.create().await.map_err(failed_to("make the sandbox"))?;
        env.insert(SANDBOX.into(), sandbox.display().to_string());
        let spec = Spec { argv, env, sandbox, kill_grace };
        let mut supervisor = Supervisor::spawn(spec).await.map_err(failed_to("start the task's supervisor"))?;

        let mut reason = "its supervisor was told to stop";
        let mut killed_because = None;
        loop {
            tokio::select! {
                Ok(given) = &mut kill_reason, if !kill_reason.is_terminated() => {
                    reason = given;
                    supervisor.kill_task().await;
                }
                next = supervisor.next_report() => match next? {
                    Report::Started { .. } => report(Change::new(TaskState::Running, "")),
                    Report::Killing => {
                        killed_because = Some(reason);
                        report(Change::new(TaskState::Killing, reason));
                    }
                    Report::Ended(ending) => return Ok(terminal_change(ending, killed_because)),
                },
            }
        }
    }
}

fn terminal_change(Ending { exit_code, message }: Ending, killed_because: Option<&str>) -> Change {
    let (state, message) = match killed_because {
        Some(reason) => (TaskState::Killed, format!("{reason}; {message}")),
        None if exit_code == Some(0) => (TaskState::Finished, message),
        None => (TaskState::Failed, message),
    };
    Change { state, message, exit_code }
}

fn failed_to(action: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {action}: {error}"))
}
