//! `AgentService`.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use apportion_access::Callback;
use apportion_core::{
    AgentSpec, Apply, GpuShare, KnownOperation, KnownTask, Launch, Load, Registration, Report, TaskStatus, Time,
    check_task_id,
};
use apportion_driver::outbox::{Ending, Outbox};
use apportion_driver::{AgentCall, AgentEvent, Driver, ExecutorMessage, Handle, ImageDigest};
use apportion_proto::convert::{
    read_attributes, read_operation, read_operation_state, read_resources, read_role, read_task_state, write_command,
    write_operation, write_resources,
};
use apportion_proto::v1::agent_call::{self as call, Call};
use apportion_proto::v1::agent_event::{self as event, Event};
use apportion_proto::v1::{self, agent_service_server::AgentService};
use apportion_types::{Invalid, TaskReason, check_id};
use tonic::{Request, Response, Status, Streaming};
use tracing::warn;

use super::jobs::read_usage;
use super::session::{self, EventStream};
use super::status::refusal;
use super::{read, write};
use crate::leader::LeaderInfo;
use crate::state::Native;

#[derive(Clone)]
pub(super) struct Service {
    pub(super) driver: Handle,
    pub(super) leader: LeaderInfo,
}

#[tonic::async_trait]
impl AgentService for Service {
    type SessionStream = EventStream<AgentEvent, v1::AgentEvent>;

    async fn session(
        &self,
        request: Request<Streaming<v1::AgentCall>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let callback = Callback::offered_in(request.metadata()).map_err(refusal)?;
        let (outbox, events) = self.driver.outbox();
        // A task of its own cannot be cancelled between registering and reporting the disconnection.
        tokio::spawn(serve(request.remote_addr(), callback, request.into_inner(), outbox, self.clone()));
        let LeaderInfo { store, identity, .. } = &self.leader;
        let registered = event::Registered {
            epoch: store.epoch(),
            cluster_id: identity.cluster_id.clone(),
            store_generation: identity.generation,
        };
        Ok(Response::new(EventStream::new(events, move |event, messages| write_event(event, &registered, messages))))
    }
}

async fn serve(
    origin: Option<SocketAddr>,
    callback: Callback,
    mut calls: Streaming<v1::AgentCall>,
    outbox: Outbox<AgentEvent>,
    service: Service,
) {
    let driver = &service.driver;
    let registration = gather(&mut calls, driver).await.map_err(worth_a_retry).and_then(|call| {
        if let Some(Call::Register(register)) = &call.call {
            service.leader.check_agent(register)?;
        }
        read_registration(call, origin, callback.has_tls()).map_err(|error| {
            warn!(cause = error.to_string(), "registration refused");
            Ending::Refused(error.into())
        })
    });
    let registration = match registration {
        Ok(registration) => registration,
        Err(ending) => return outbox.close(ending),
    };
    let closed = outbox.closed();
    let register = |driver: &mut Driver| {
        let connection = driver.register(registration, outbox)?;
        driver.with(|native: &mut Native, driver| {
            native.note_callback(connection.peer.clone(), callback, &driver.cluster)
        });
        Some(connection)
    };
    let Ok(Some(connection)) = driver.admit(register).await else { return };
    let ending = session::relay(calls, closed, driver, |call| {
        let (connection, call) = (connection.clone(), read_call(call, &connection.peer));
        move |driver: &mut Driver| driver.agent_called(&connection, call)
    })
    .await;
    let _ = driver.tell(move |driver| driver.agent_disconnected(&connection, worth_a_retry(ending))).await;
}

/// The first call that is no inventory. If it is a registration, it gets the lists of those before it.
async fn gather(calls: &mut Streaming<v1::AgentCall>, driver: &Handle) -> Result<v1::AgentCall, Ending> {
    let (mut tasks, mut operations) = (Vec::new(), Vec::new());
    loop {
        let mut call = session::first_call(calls, driver).await?;
        match &mut call.call {
            Some(Call::Inventory(part)) => {
                tasks.append(&mut part.tasks);
                operations.append(&mut part.operations);
                continue;
            }
            Some(Call::Register(call::Register { tasks: last_tasks, report: Some(report), .. })) => {
                last_tasks.splice(..0, tasks);
                report.operations.splice(..0, operations);
            }
            _ => {}
        }
        return Ok(call);
    }
}

/// A stream that has broken, or a call that is too large, is no verdict on the agent.
fn worth_a_retry(ending: Ending) -> Ending {
    match ending {
        Ending::Refused(error) => Ending::Unreadable(error.to_string()),
        other => other,
    }
}

fn read_registration(call: v1::AgentCall, origin: Option<SocketAddr>, has_tls: bool) -> Result<Registration, Invalid> {
    let Some(Call::Register(register)) = call.call else {
        return Err(Invalid::new("the first call must be `register`"));
    };
    Ok(Registration {
        spec: AgentSpec {
            id: register.agent_id.into(),
            incarnation: register.incarnation,
            journal: register.journal_id,
            boot: register.boot_id,
            hostname: register.hostname,
            address: reachable_address(register.address, origin),
            has_tls,
            version: register.version,
            isolation: register.isolation,
            enforces: register.enforces,
            container_runtime: read::non_empty(register.container_runtime),
            attributes: read_attributes(&register.attributes)?,
            overrides: Default::default(),
        },
        report: read_report(register.report.ok_or_else(|| Invalid::new("there is no report"))?)?,
        tasks: read::each("tasks", register.tasks, read_known_task)?,
    })
}

/// An agent that listens on every interface can be reached on the one that it called from.
fn reachable_address(address: String, origin: Option<SocketAddr>) -> String {
    match (address.parse::<SocketAddr>(), origin) {
        (Ok(listening), Some(origin)) if listening.ip().is_unspecified() => {
            SocketAddr::new(origin.ip().to_canonical(), listening.port()).to_string()
        }
        _ => address,
    }
}

fn read_known_task(task: call::KnownTask) -> Result<KnownTask, Invalid> {
    let launch = task.launch.ok_or_else(|| Invalid::new("it has no launch"))?;
    let read_share = |share: &v1::GpuShare| GpuShare { device: share.device, thousandths: share.thousandths };
    Ok(KnownTask {
        payload: launch.mesos.map(Into::into),
        user: launch.command.and_then(|command| read::non_empty(command.user)),
        launch_id: launch.launch_id,
        framework: launch.framework_id,
        id: launch.task_id,
        name: launch.name,
        role: read_role(&launch.role)?,
        resources: read_resources(&launch.resources)?,
        gpus: launch.gpus.iter().map(read_share).collect(),
        state: read_task_state(task.state)?,
    })
}

fn read_report(report: call::Report) -> Result<Report, Invalid> {
    Ok(Report {
        version: report.version,
        total: read_resources(&report.total)?,
        last_operation: report.last_operation,
        operations: read::each("operations", report.operations, read_known_operation)?,
        problem: read::non_empty(report.problem),
        is_stopping: report.is_stopping,
    })
}

fn read_load(load: v1::Load) -> Result<Load, Invalid> {
    if !(load.cpu.is_finite() && load.cpu >= 0.0 && (0.0..=1.0).contains(&load.memory)) {
        return Err(Invalid::new("load: cpu must be a number from 0, and memory one from 0 to 1"));
    }
    let thousandths = |figure: f64| (figure * 1000.0).round() as u32;
    Ok(Load { cpu: thousandths(load.cpu), memory: thousandths(load.memory) })
}

fn read_known_operation(known: call::KnownOperation) -> Result<KnownOperation, Invalid> {
    let apply = known.apply.ok_or_else(|| Invalid::new("it has no `apply`"))?;
    Ok(KnownOperation {
        apply: Arc::new(Apply {
            number: apply.number,
            framework: read::non_empty(apply.framework_id).map(Arc::from),
            id: apply.operation_id.into(),
            role: read_role(&apply.role)?,
            operation: read_operation(apply.operation.as_ref())?,
        }),
        state: read_operation_state(known.state)?,
        message: known.message,
        converted: read_resources(&known.converted)?,
    })
}

fn read_call(call: v1::AgentCall, agent: &Arc<str>) -> Result<AgentCall, Invalid> {
    match call.call {
        Some(Call::Update(status)) => read_update(status, agent).map(AgentCall::Update),
        Some(Call::Report(report)) => read_report(report).map(AgentCall::Report),
        Some(Call::Load(load)) => read_load(load).map(AgentCall::Load),
        Some(Call::ImagePulled(v1::ImageDigest { framework_id: framework, task_id: task, launch_id, digest })) => {
            Ok(AgentCall::ImagePulled(ImageDigest { framework, task, launch_id, digest }))
        }
        Some(Call::Unregister(_)) => Ok(AgentCall::Unregister),
        Some(Call::Register(_) | Call::Inventory(_)) => Err(Invalid::new("this stream is registered already")),
        Some(Call::Message(v1::ExecutorMessage { framework_id, executor_id: executor, data })) => {
            Ok(AgentCall::Message(ExecutorMessage { framework: framework_id.into(), executor, data }))
        }
        None => Err(Invalid::new("the call is empty, or of a kind that this master does not know")),
    }
}

/// An agent speaks only for itself, whichever one the update names. Most reasons are not for it to give.
fn read_update(status: v1::TaskStatus, agent: &Arc<str>) -> Result<TaskStatus, Invalid> {
    check_id(&status.framework_id).map_err(|error| error.at("framework id"))?;
    check_task_id(&status.task_id)?;
    let reason = match status.reason() {
        v1::TaskReason::AgentStopped => Some(TaskReason::AgentStopped),
        v1::TaskReason::ImageUnavailable => Some(TaskReason::ImageUnavailable),
        _ => None,
    };
    Ok(TaskStatus {
        payload: status.mesos.map(Into::into),
        framework: status.framework_id.into(),
        task: status.task_id.into(),
        agent: Some(agent.clone()),
        launch_id: status.launch_id,
        sequence: status.sequence,
        state: read_task_state(status.state)?,
        reason,
        message: status.message,
        exit_code: status.exit_code,
        healthy: status.healthy,
        usage: status.usage.and_then(read_usage).map(Arc::new),
        ended_at: status.ended_at.map(|seconds| Time::from_millis((seconds * 1000.0) as i64)),
    })
}

fn write_event(event: AgentEvent, registered: &event::Registered, messages: &mut VecDeque<v1::AgentEvent>) {
    let event = match event {
        AgentEvent::Registered => Event::Registered(registered.clone()),
        AgentEvent::Dismiss { cause } => Event::Dismiss(event::Dismiss { cause }),
        AgentEvent::Launch(launch) => Event::Launch(write_launch(&launch)),
        AgentEvent::Kill { launch, grace, max_grace } => Event::Kill(event::Kill {
            framework_id: launch.framework.as_ref().into(),
            task_id: launch.task.as_ref().into(),
            grace_seconds: grace.map(|grace| grace.as_secs_f64()),
            max_grace_seconds: max_grace.map(|grace| grace.as_secs_f64()),
        }),
        AgentEvent::TimeLimit { launch, limit } => Event::SetTimeLimit(event::SetTimeLimit {
            framework_id: launch.framework.as_ref().into(),
            task_id: launch.task.as_ref().into(),
            seconds: limit.as_secs_f64(),
        }),
        AgentEvent::ImagePinned(ImageDigest { framework: framework_id, task: task_id, launch_id, digest }) => {
            Event::ImagePinned(v1::ImageDigest { framework_id, task_id, launch_id, digest })
        }
        AgentEvent::Acknowledge { framework, task, sequence } => Event::Acknowledge(event::Acknowledge {
            framework_id: framework.as_ref().into(),
            task_id: task.as_ref().into(),
            sequence,
        }),
        AgentEvent::Message(ExecutorMessage { framework, executor: executor_id, data }) => {
            Event::Message(v1::ExecutorMessage { framework_id: framework.as_ref().into(), executor_id, data })
        }
        AgentEvent::Apply(apply) => Event::Apply(write_apply(&apply)),
        AgentEvent::AcknowledgeOperation { number } => {
            Event::AcknowledgeOperation(event::AcknowledgeOperation { number })
        }
    };
    messages.push_back(v1::AgentEvent { event: Some(event) });
}

fn write_apply(apply: &Apply) -> v1::Apply {
    v1::Apply {
        number: apply.number,
        framework_id: apply.framework.as_deref().unwrap_or_default().into(),
        operation_id: apply.id.as_ref().into(),
        role: apply.role.as_str().into(),
        operation: Some(write_operation(&apply.operation)),
    }
}

fn write_launch(launch: &Launch) -> v1::Launch {
    let mut command = write_command(&launch.command);
    command.env.extend(launch.job_variables().into_iter().map(|(name, value)| (name.to_owned(), value)));
    command.output = launch.output_path().unwrap_or_default();
    v1::Launch {
        mesos: launch.payload.as_deref().map(Vec::from),
        framework_id: launch.framework.as_ref().into(),
        task_id: launch.task.as_ref().into(),
        name: launch.name.as_ref().into(),
        role: launch.role.as_str().into(),
        resources: write_resources(&launch.resources),
        gpus: write::gpus(&launch.gpus),
        command: Some(command),
        launch_id: launch.id,
        image_digest: launch.job().and_then(|(job, _)| job.image_digest.clone()).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unspecified_host_is_replaced() {
        for (listening, origin, expected) in [
            ("0.0.0.0:5051", "127.0.0.2:9", "127.0.0.2:5051"),
            ("[::]:5051", "[::ffff:127.0.0.2]:9", "127.0.0.2:5051"),
            ("[::]:5051", "[::1]:9", "[::1]:5051"),
            ("127.0.0.3:5051", "127.0.0.2:9", "127.0.0.3:5051"),
            ("localhost:5051", "127.0.0.2:9", "localhost:5051"),
        ] {
            assert_eq!(reachable_address(listening.into(), origin.parse().ok()), expected);
        }
    }
}
