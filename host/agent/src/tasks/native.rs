//! Translates a native launch into a workload, and its events into updates.

use std::sync::Arc;

use apportion_execution::{Ending, Event, Outcome, ProcessSpec, Program, Workload};
use apportion_proto::convert::{read_command, read_resources};
use apportion_proto::v1::Launch;
use apportion_types::{Invalid, TaskState};

use super::{Launcher, Plan, Task, Update};
use crate::sandboxes::{Layout, Mounts};
use crate::task_key::TaskKey;

pub(crate) fn plan(launcher: &Launcher, mut launch: Launch) -> Result<Plan, Invalid> {
    TaskKey::of(&launch).check()?;
    let command = read_command(launch.command.take())?;
    let resources = read_resources(&launch.resources)?;
    let env = launcher.environment.for_task(&launch, &resources, command.env)?;
    let process = ProcessSpec {
        program: Program { argv: command.argv, arg0: None, env },
        takes_input: command.stdin,
        kill_grace: command.kill_grace.unwrap_or(launcher.default_kill_grace),
        ..ProcessSpec::default()
    };
    Ok(Plan {
        workload: Workload { process, ..Workload::default() },
        user: command.user.unwrap_or_default(),
        layout: Layout::Native,
        mounts: Mounts::plan(&resources, &command.volumes, &launcher.storage)?,
    })
}

/// Reports each step of a task, of which the last and only the last is terminal.
pub(crate) async fn run(launcher: Arc<Launcher>, task: Arc<Task>, plan: Plan) {
    let found = launcher.recover(&task, &plan).await;
    let outcome = match launcher.execute(&task, plan, found, &task.switch).await {
        Err(outcome) => outcome,
        Ok(mut execution) => loop {
            match execution.next().await {
                Event::Started => task.advance(Update::new(TaskState::Running, "")),
                Event::Found(_) => {}
                Event::Killing(cause) => {
                    task.advance(Update {
                        killed_for: Some(cause),
                        ..Update::new(TaskState::Killing, cause.to_string())
                    });
                }
                Event::Ended(outcome) => break outcome,
            }
        },
    };
    task.report(last_update(outcome));
}

pub(crate) fn last_update(Outcome { ending, killed_for, .. }: Outcome) -> Update {
    let Ending { exit_code, message, is_lost, is_trouble, .. } = ending;
    let (state, message) = match killed_for {
        _ if is_trouble => (TaskState::Dropped, message),
        _ if is_lost => (TaskState::Lost, message),
        Some(cause) if cause.is_limit() => (TaskState::Failed, format!("{cause}; {message}")),
        Some(cause) => (TaskState::Killed, format!("{cause}; {message}")),
        None if exit_code == Some(0) => (TaskState::Finished, message),
        None => (TaskState::Failed, message),
    };
    Update { exit_code, is_trouble, killed_for, ..Update::new(state, message) }
}
