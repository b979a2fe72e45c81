//! Runs a framework's own executor, and holds it to the Executor API's deadlines.

mod session;

use std::io;
use std::pin::pin;
use std::time::Duration;

use apportion_execution::{Cause, Event, Execution, KillOrder, KillSwitch, Outcome};
use apportion_mesos::v1::task_status::Reason;
use apportion_mesos::v1::{TaskState, TaskStatus};
use apportion_types::Invalid;
use tokio::time::{Instant, interval_at, sleep};

use self::session::Session;
use super::assignment::MesosTask;
use super::executor::{Executor, Inbox};
use super::status;
use crate::resources::gpus::CUDA_VISIBLE_DEVICES;
use crate::tasks::Plan;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);

/// An invalid plan is reported through the executor's first tasks, which the framework is watching.
pub(super) async fn run(executor: Executor, plan: Result<Plan, Invalid>, mut inbox: Inbox) {
    let Executor { task, launcher, .. } = &executor;
    executor.recovered.cancelled().await;
    let found = if let Ok(plan) = &plan { launcher.recover(task, plan).await } else { None };
    let first = if found.is_some() { Vec::new() } else { executor.first_tasks(&mut inbox).await };
    // The task's own switch asks the executor to shut down. This one kills its processes.
    let killer = KillSwitch::default();
    let started = match plan {
        _ if found.is_none() && first.is_empty() => Err(io::Error::other("the executor has no task").into()),
        Ok(plan) => launcher.execute(task, complete(plan, &executor, &first), found, &killer).await,
        Err(error) => Err(io::Error::other(error).into()),
    };
    let outcome = match started {
        Ok(execution) => {
            let mut session = Session::new(&executor, execution.user().cloned());
            session.add(first).await;
            // It must have its tasks back before anything can end it.
            while let Ok(input) = inbox.try_recv() {
                session.handle(input).await;
            }
            let outcome = serve(&executor, execution, &killer, &mut session, &mut inbox).await;
            session.end_tasks(&status_for_tasks(&executor, &outcome));
            outcome
        }
        Err(outcome) => {
            first.iter().for_each(|task| task.updates.send(status_for_tasks(&executor, &outcome)));
            outcome
        }
    };
    // A program that could not be started has only an exit code.
    let wait_status = outcome.ending.wait_status.or(outcome.ending.exit_code.map(|code| code << 8));
    executor.end(inbox, wait_status, status_for_tasks(&executor, &outcome).message.unwrap_or_default()).await;
}

/// Gives an executor its token, and the GPUs of its first tasks besides its own.
fn complete(mut plan: Plan, Executor { container, .. }: &Executor, first: &[MesosTask]) -> Plan {
    let plans = [&plan].into_iter().chain(first.iter().map(|task| &task.plan));
    let lists = plans.filter_map(|plan| plan.workload.process.program.env.get(CUDA_VISIBLE_DEVICES));
    let mut gpus = Vec::new();
    for gpu in lists.flat_map(|list| list.split_terminator(',')) {
        if !gpus.contains(&gpu) {
            gpus.push(gpu);
        }
    }
    let (gpus, env) = (gpus.join(","), &mut plan.workload.process.program.env);
    env.insert(CUDA_VISIBLE_DEVICES.into(), gpus);
    let token = container.agent.signer.as_ref().map(|signer| signer.issue(&container.id.value));
    env.extend(token.map(|token| ("MESOS_EXECUTOR_AUTHENTICATION_TOKEN".into(), token)));
    plan
}

/// Serves the executor's session until its processes have ended.
async fn serve(
    Executor { task, container, .. }: &Executor,
    mut execution: Execution,
    killer: &KillSwitch,
    session: &mut Session<'_>,
    inbox: &mut Inbox,
) -> Outcome {
    let mut registration = pin!(sleep(container.agent.registration_timeout));
    let mut shutdown = pin!(sleep(Duration::MAX));
    let mut heartbeats = interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
    let mut orders = task.switch.orders();
    loop {
        // An executor whose first task the master may yet send again has until its time to subscribe is over.
        if session.is_unwanted() && !task.record.awaits_tasks() && !task.switch.is_pulled() {
            task.switch.pull(KillOrder::new(Cause::Unwanted));
        }
        let is_idle = execution.has_started() && (!session.has_subscribed() || session.is_unwanted());
        tokio::select! {
            // Events come first, since after a restart they say whether there is a process to give time to.
            biased;
            event = execution.next() => match event {
                Event::Started => registration.set(sleep(container.agent.registration_timeout)),
                Event::Killing(cause) if killer.is_pulled() || cause.is_limit() => session.shut_down(),
                Event::Killing(_) | Event::Found(_) => {}
                Event::Ended(outcome) => return outcome,
            },
            order = orders.next() => {
                session.shut_down();
                let grace = order.grace.unwrap_or(container.shutdown_grace).min(order.max_grace);
                let timer = sleep(if execution.has_started() { grace } else { Duration::ZERO });
                if timer.deadline() < shutdown.deadline() {
                    shutdown.set(timer);
                }
            }
            () = &mut shutdown, if !killer.is_pulled() => killer.pull(KillOrder::at_once(Cause::Request)),
            () = &mut registration, if !killer.is_pulled() && is_idle => {
                killer.pull(KillOrder::at_once(if session.has_subscribed() { Cause::Unwanted } else { Cause::Unsubscribed }));
                session.shut_down();
            }
            _ = heartbeats.tick() => session.heartbeat(),
            Some(input) = inbox.recv() => session.handle(input).await,
        }
    }
}

/// The status for the tasks that an executor leaves unfinished.
fn status_for_tasks(executor: &Executor, outcome: &Outcome) -> TaskStatus {
    let failed = |reason, message| status::from_agent(TaskState::TaskFailed, reason, message);
    let terminated = |how| failed(Reason::ExecutorTerminated, format!("Executor terminated: {how}"));
    status::of_container(outcome).unwrap_or_else(|| match outcome.killed_for {
        Some(Cause::Unsubscribed) => {
            let (verb, reason) = match executor.had_subscribed() {
                true => ("reregister", Reason::ExecutorReregistrationTimeout),
                false => ("register", Reason::ExecutorRegistrationTimeout),
            };
            failed(
                reason,
                format!("Executor did not {verb} within {:?}", executor.container.agent.registration_timeout),
            )
        }
        Some(cause @ Cause::Signal) => status::lost(format!("Executor terminated: {cause}")),
        Some(cause @ Cause::Abandoned) => terminated(cause.to_string()),
        _ if outcome.has_started => terminated(format!("it {}", status::describe(&outcome.ending))),
        _ => status::launch_failed(&outcome.ending.message),
    })
}
