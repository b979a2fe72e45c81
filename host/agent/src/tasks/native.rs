//! Translates a native launch into a workload, and its events into updates.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use apportion_execution::{
    Allowance, Cause, Check, Ending, Event, Execution, Finding, HealthCheck, Input, Limits, Outcome, Probe,
    ProcessSpec, Program, Terminal, TimeLimit, Workload,
};
use apportion_proto::convert::{read_command, read_resources};
use apportion_proto::v1::Launch;
use apportion_types::{self as asked, InputFile, Invalid, Resources, TaskState, TerminalSize};

use super::{Launcher, Plan, Task, Update};
use crate::images::ImagePlan;
use crate::isolation::claim;
use crate::sandboxes::{Layout, Mounts};

/// A program that has only just been started is seldom listening yet.
const MAX_FIRST_PROBE_DELAY: Duration = Duration::from_secs(1);

pub(crate) fn plan(launcher: &Launcher, mut launch: Launch, task: &Task) -> Result<Plan, Invalid> {
    task.key().check()?;
    let command = read_command(launch.command.take())?;
    let resources = read_resources(&launch.resources)?;
    let env = launcher.environment.for_task(&launch, &resources, command.env)?;
    let input = |InputFile { path, data, executable }| Input { path: path.into(), data, is_executable: executable };
    let process = ProcessSpec {
        program: Program { argv: command.argv, arg0: None, env },
        directory: command.directory.map(Into::into),
        inputs: command.inputs.into_iter().map(input).collect(),
        output_copy: command.output.map(Into::into),
        takes_input: command.stdin,
        terminal: command.terminal.map(|TerminalSize { rows, columns }| Terminal { rows, columns }),
        kill_grace: command.kill_grace.unwrap_or(launcher.default_kill_grace),
        ..ProcessSpec::default()
    };
    let was_healthy = task.record.past().updates.last().and_then(|update| update.healthy);
    let health_check = command.health_check.map(|check| health_check(check, &resources, was_healthy)).transpose()?;
    // The first release did not limit native tasks, and an upgrade must not cost one its life.
    let is_limited = !task.record.past().is_from_first_release();
    let share = is_limited.then(|| Allowance::sole(task.record.id(), 0.0).share(claim(&resources)));
    let limits = Limits { time: command.time_limit.map(time_limit), share, ..Limits::default() };
    Ok(Plan {
        workload: Workload { process, limits, health_check, check: None },
        user: command.user.unwrap_or_default(),
        layout: Layout::Native,
        mounts: Mounts::plan(&resources, &command.volumes, &launcher.storage)?,
        image: command.image.map(|name| ImagePlan::native(name, launch.image_digest)),
    })
}

fn time_limit(time_limit: Duration) -> TimeLimit {
    TimeLimit { time_limit, has_grace: true }
}

fn health_check(
    check: asked::HealthCheck,
    held: &Resources,
    was_healthy: Option<bool>,
) -> Result<HealthCheck, Invalid> {
    let address = |port: Option<u16>| {
        let port = port.or_else(|| held.ports().intervals().first()?.0.try_into().ok());
        let port = port.ok_or_else(|| Invalid::new("its health check names no port, and it holds none"))?;
        Ok::<_, Invalid>(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
    };
    let asked::HealthCheck { probe, interval, timeout, grace, max_failures } = check;
    let probe = match probe {
        asked::Probe::Shell(script) => {
            Probe::Command(Program { argv: vec!["/bin/sh".into(), "-c".into(), script], ..Program::default() })
        }
        asked::Probe::Http { port, path } => {
            let uri = format!("http://{}{path}", address(port)?).parse();
            Probe::Http(uri.map_err(|error| Invalid::new(format!("its health check has a bad path: {error}")))?)
        }
        asked::Probe::Tcp { port } => Probe::Tcp(address(port)?),
    };
    let check = Check { probe, delay: interval.min(MAX_FIRST_PROBE_DELAY), interval, timeout: Some(timeout) };
    Ok(HealthCheck { check, grace, max_failures, was_healthy })
}

/// Reports each step of a task, of which the last and only the last is terminal.
pub(crate) async fn run(launcher: Arc<Launcher>, task: Arc<Task>, plan: Plan) {
    let found = launcher.recover(&task, &plan).await;
    let outcome = match launcher.execute(&task, plan, found, &task.switch).await {
        Err(outcome) => outcome,
        Ok(execution) => follow(execution, &task).await,
    };
    task.report(last_update(outcome));
}

async fn follow(mut execution: Execution, task: &Task) -> Outcome {
    let mut time_limits = task.new_time_limit.subscribe();
    time_limits.mark_changed();
    let mut healthy = task.record.past().updates.last().and_then(|update| update.healthy);
    loop {
        let event = tokio::select! {
            event = execution.next() => event,
            Ok(()) = time_limits.changed() => {
                time_limits.borrow_and_update().iter().for_each(|&limit| execution.set_time_limit(time_limit(limit)));
                continue;
            }
        };
        match event {
            Event::Started => task.advance(Update::new(TaskState::Running, "")),
            Event::Found(finding) => {
                let cause = if let Finding::Unhealthy { cause, .. } = finding { Some(cause) } else { None };
                if healthy.replace(cause.is_none()) != healthy {
                    let message =
                        cause.map(|cause| format!("its health check is failing: {cause}")).unwrap_or_default();
                    task.report(Update { healthy, ..Update::new(TaskState::Running, message) });
                }
            }
            Event::Killing(cause) => {
                task.advance(Update { killed_for: Some(cause), ..Update::new(TaskState::Killing, cause.to_string()) });
            }
            Event::Ended(outcome) => return outcome,
        }
    }
}

pub(crate) fn last_update(Outcome { ending, killed_for, .. }: Outcome) -> Update {
    let Ending { exit_code, message, is_lost, is_trouble, lacks_image, measured, .. } = ending;
    let state = match killed_for {
        _ if is_trouble => TaskState::Dropped,
        _ if is_lost => TaskState::Lost,
        Some(Cause::Deadline) => TaskState::TimedOut,
        Some(cause) if cause.is_limit() || cause == Cause::Unhealthy => TaskState::Failed,
        Some(_) => TaskState::Killed,
        None if exit_code == Some(0) => TaskState::Finished,
        None => TaskState::Failed,
    };
    let cause = killed_for.filter(|_| !is_trouble && !is_lost);
    let message = cause.map(|cause| format!("{cause}; ")).unwrap_or_default() + &message;
    // An image that is out of reach keeps no other task from starting.
    let is_trouble = is_trouble && !lacks_image;
    Update { exit_code, is_trouble, lacks_image, killed_for, measured, ..Update::new(state, message) }
}
