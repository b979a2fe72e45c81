//! Runs a task that has a command, and reports on it as Mesos's built-in executors do.

use std::sync::Arc;

use apportion_execution::{Cause, Event, Execution, Finding, Outcome, Probe};
use apportion_mesos::v1::task_status::Reason;
use apportion_mesos::v1::{CheckStatusInfo, TaskState, TaskStatus};

use super::assignment::MesosTask;
use super::checks::check_status;
use super::status::{self, Updates};
use crate::tasks::{Launcher, Update};

/// With this many updates unacknowledged, only the latest finding of a task's checks is kept.
const MAX_BACKLOG: usize = 16;

/// Runs a task to its end, which it reports and returns.
pub(super) async fn run(launcher: Arc<Launcher>, task: MesosTask) -> TaskState {
    let MesosTask { updates, plan, announces_kill, .. } = task;
    let task = &updates.task;
    let last = status::decode(task.record.past().last_mesos_status()).unwrap_or_default();
    let probe = plan.workload.check.as_ref().map(|check| check.probe.clone());
    let check = probe.map(|probe| (last.check_status.unwrap_or_else(|| check_status(&probe, None)), probe));
    let mut translator = Translator { updates: &updates, announces_kill, healthy: last.healthy, check, held: None };

    let found = launcher.recover(task, &plan).await;
    let outcome = match launcher.execute(task, plan, found, &task.switch).await {
        Ok(execution) => translator.follow(execution).await,
        Err(outcome) => outcome,
    };
    let status = translator.last_status(&outcome);
    let state = status.state();
    task.report(Update {
        exit_code: outcome.ending.exit_code,
        killed_for: outcome.killed_for,
        measured: outcome.ending.measured,
        ..updates.complete(status)
    });
    state
}

/// Turns a task's events into its statuses.
struct Translator<'a> {
    updates: &'a Updates,
    announces_kill: bool,
    healthy: Option<bool>,
    /// The latest result of the task's plain check, if it has one.
    check: Option<(CheckStatusInfo, Probe)>,
    /// The status for the latest finding, until there is room for it. It sums up the earlier ones.
    held: Option<TaskStatus>,
}

impl Translator<'_> {
    async fn follow(&mut self, mut execution: Execution) -> Outcome {
        let (updates, task) = (self.updates, &self.updates.task);
        loop {
            let event = tokio::select! {
                biased;
                () = task.wait_until(|progress| progress.backlog < MAX_BACKLOG), if self.held.is_some() => {
                    self.held.take().into_iter().for_each(|status| updates.send(status));
                    continue;
                }
                event = execution.next() => event,
            };
            match event {
                Event::Started => {
                    task.advance(updates.complete(self.status(TaskState::TaskStarting)));
                    task.advance(updates.complete(self.status(TaskState::TaskRunning)));
                }
                Event::Found(finding) => self.on_finding(finding),
                Event::Killing(cause) => {
                    self.held = None;
                    if self.announces_kill && execution.has_started() && !cause.is_limit() {
                        let killing = updates.complete(self.status(TaskState::TaskKilling));
                        task.advance(Update { killed_for: Some(cause), ..killing });
                    }
                }
                Event::Ended(outcome) => return outcome,
            }
        }
    }

    fn on_finding(&mut self, finding: Finding) {
        let is_fatal = matches!(finding, Finding::Unhealthy { is_fatal: true, .. });
        let (reason, message) = match finding {
            Finding::Healthy => {
                self.healthy = Some(true);
                (Reason::TaskHealthCheckStatusUpdated, None)
            }
            Finding::Unhealthy { cause, .. } => {
                self.healthy = Some(false);
                (Reason::TaskHealthCheckStatusUpdated, Some(format!("Health check failed: {cause}")))
            }
            Finding::Checked(answer) => {
                let Some((last, probe)) = &mut self.check else { return };
                if std::mem::replace(last, check_status(probe, answer)) == *last {
                    return;
                }
                (Reason::TaskCheckStatusUpdated, None)
            }
        };
        let running = self.status(TaskState::TaskRunning);
        self.held = Some(TaskStatus { reason: Some(reason.into()), message, healthy: self.healthy, ..running });
        // A fatal finding is the last and says why the task is killed, so it never waits.
        self.held.take_if(|_| is_fatal).into_iter().for_each(|status| self.updates.send(status));
    }

    fn last_status(&self, outcome @ Outcome { ending, has_started, killed_for }: &Outcome) -> TaskStatus {
        let ended =
            |state| TaskStatus { message: Some(format!("Command {}", status::describe(ending))), ..self.status(state) };
        status::of_container(outcome).unwrap_or_else(|| match killed_for {
            Some(_) if !has_started => status::killed_during_launch(),
            None if !has_started => status::launch_failed(&ending.message),
            Some(Cause::Unhealthy) => TaskStatus { healthy: Some(false), ..ended(TaskState::TaskKilled) },
            Some(Cause::Deadline) => {
                TaskStatus { reason: Some(Reason::MaxCompletionTimeReached.into()), ..ended(TaskState::TaskFailed) }
            }
            Some(cause @ Cause::Abandoned) => {
                status::from_agent(TaskState::TaskKilled, Reason::AgentRestarted, cause.to_string())
            }
            Some(_) => ended(TaskState::TaskKilled),
            None if ending.exit_code == Some(0) => ended(TaskState::TaskFinished),
            None => ended(TaskState::TaskFailed),
        })
    }

    fn status(&self, state: TaskState) -> TaskStatus {
        TaskStatus { check_status: self.check.as_ref().map(|(status, _)| *status), ..status::from_executor(state) }
    }
}
