//! Runs a framework's own executor: its process, and the deadlines and limits that it is held to.

mod session;
mod stream;

use std::io;
use std::pin::pin;
use std::time::Duration;

use apportion_mesos::v1::executor::Call;
use apportion_mesos::v1::task_status::Reason;
use apportion_mesos::v1::{TaskState, TaskStatus};
use apportion_mesos::{Encoding, http};
use axum::response::Response;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{Instant, interval_at, sleep};

use self::session::Session;
use super::executor::Executor;
use super::memory::{Allowance, MemoryWatch};
use super::program::Program;
use super::status;
use super::task::Task;
use crate::environment::Variables;
use crate::gpus::CUDA_VISIBLE_DEVICES;
use crate::live::KillOrder;
use crate::supervisor::{Report, Spec, Supervisor};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);

pub(super) enum Input {
    /// One task, a group, or none if they were refused.
    Tasks(Vec<Task>),
    Kill(String, KillOrder),
    Message(Vec<u8>),
    Call {
        call: Box<Call>,
        encoding: Encoding,
        reply: oneshot::Sender<Result<Response, http::Error>>,
    },
}

impl Input {
    pub(super) fn turn_away(self) {
        if let Self::Tasks(tasks) = self {
            tasks.into_iter().for_each(|task| task.end(status::executor_gone(), None));
        }
    }
}

struct Outcome {
    wait_status: Option<i32>,
    /// For the tasks that it leaves unfinished.
    status: TaskStatus,
}

pub(super) async fn run(executor: Executor, mut inbox: UnboundedReceiver<Input>) {
    let first = loop {
        match executor.first(&mut inbox).await {
            Some(Input::Tasks(tasks)) => break tasks,
            Some(_) => {}
            None => break Vec::new(),
        }
    };
    let Outcome { wait_status, status } = match prepare(&executor, &first).await {
        Ok(spec) => {
            let mut session = Session::new(&executor, spec.user.clone());
            session.add(first).await;
            let outcome = supervise(&executor, spec, &mut session, &mut inbox).await;
            let outcome = outcome.unwrap_or_else(|error| Outcome { wait_status: None, status: terminated(&error) });
            session.end_tasks(&outcome.status);
            outcome
        }
        Err(error) => {
            let status = status::launch_failed(error);
            first.into_iter().for_each(|task| task.end(status.clone(), None));
            Outcome { wait_status: None, status }
        }
    };
    inbox.close();
    while let Some(late) = inbox.recv().await {
        late.turn_away();
    }
    executor.end(wait_status, status.message.unwrap_or_default());
}

async fn prepare(executor: &Executor, first: &[Task]) -> io::Result<Spec> {
    if first.is_empty() {
        return Err(io::Error::other("the executor has no task"));
    }
    let equipment = executor.equipment.as_ref().map_err(|error| io::Error::other(error.clone()))?;
    let program = Program::read(executor.info.command.as_ref(), &executor.framework.user).map_err(io::Error::other)?;
    let container = &executor.container;
    let user = container.create(&equipment.mounts, &program.user).await?;
    executor.reporter.sandbox(&container.sandbox, &equipment.mounts);

    let mut assigned = equipment.variables.clone();
    let holders = [&equipment.variables].into_iter().chain(first.iter().map(|task| &task.equipment.variables));
    assigned.insert(CUDA_VISIBLE_DEVICES.into(), all_gpus(holders));
    Ok(program.spec(container, assigned, user, container.shutdown_grace))
}

fn all_gpus<'a>(holders: impl Iterator<Item = &'a Variables>) -> String {
    let mut gpus = Vec::new();
    for gpu in holders.filter_map(|it| it.get(CUDA_VISIBLE_DEVICES)).flat_map(|list| list.split_terminator(',')) {
        if !gpus.contains(&gpu) {
            gpus.push(gpu);
        }
    }
    gpus.join(",")
}

async fn supervise(
    executor: &Executor,
    spec: Spec,
    session: &mut Session<'_>,
    inbox: &mut UnboundedReceiver<Input>,
) -> io::Result<Outcome> {
    let Executor { container, reporter, .. } = executor;
    let mut supervisor = Supervisor::spawn(spec).await?;
    reporter.supervisor(supervisor.pid());

    let own_memory = Allowance::of(&executor.resources, None);
    let mut memory = MemoryWatch::new(container.host.clone(), supervisor.pid());
    let mut registration = pin!(sleep(container.host.registration_timeout));
    let mut shutdown = pin!(sleep(Duration::MAX));
    let mut heartbeats = interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
    let mut orders = executor.switch.orders();
    let (mut has_started, mut is_killed, mut verdict) = (false, false, None);
    loop {
        memory.allow(own_memory.plus(session.memory()));
        let must_die = tokio::select! {
            Some(input) = inbox.recv() => {
                session.handle(input).await;
                // A session asks for a shutdown when all of its tasks were killed before it began.
                if session.is_unwanted() {
                    executor.switch.pull(KillOrder::new("it has no task"));
                }
                false
            }
            order = orders.next() => {
                session.shut_down();
                let grace = order.grace.unwrap_or(container.shutdown_grace).min(order.max_grace);
                let timer = sleep(if has_started { grace } else { Duration::ZERO });
                if timer.deadline() < shutdown.deadline() {
                    shutdown.set(timer);
                }
                false
            }
            () = &mut shutdown, if !is_killed => true,
            () = &mut registration, if !is_killed && has_started && !session.has_subscribed() => {
                let message = format!("Executor did not register within {:?}", container.host.registration_timeout);
                verdict = Some(status::from_agent(TaskState::TaskFailed, Reason::ExecutorRegistrationTimeout, message));
                true
            }
            status = memory.exceeded(), if !is_killed => {
                verdict = Some(status);
                true
            }
            _ = heartbeats.tick() => {
                session.heartbeat();
                false
            }
            report = supervisor.next_report() => match report? {
                Report::Started { .. } => {
                    has_started = true;
                    registration.set(sleep(container.host.registration_timeout));
                    false
                }
                Report::Killing => false,
                Report::Ended(ending) => {
                    let status = verdict.unwrap_or_else(|| match has_started {
                        true => terminated(&format!("it {}", status::describe(&ending))),
                        false => status::launch_failed(&ending.message),
                    });
                    return Ok(Outcome { wait_status: ending.wait_status, status });
                }
            },
        };
        if must_die {
            is_killed = true;
            session.shut_down();
            supervisor.kill_task(KillOrder::at_once()).await;
        }
    }
}

fn terminated(how: &impl std::fmt::Display) -> TaskStatus {
    status::from_agent(TaskState::TaskFailed, Reason::ExecutorTerminated, format!("Executor terminated: {how}"))
}
