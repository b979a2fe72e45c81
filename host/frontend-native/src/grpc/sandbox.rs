//! Relaying a task's output, input and files between its agent and an operator. None of it is stored.

use std::error::Error;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use apportion_access::{Callback, Caller};
use apportion_core::AgentSpec;
use apportion_driver::{Driver, Handle, Stopped};
use apportion_proto::v1::input::{Abandon, Part, Target};
use apportion_proto::v1::sandbox_service_client::SandboxServiceClient;
use apportion_proto::v1::{FetchRequest, FileChunk, Input, InputReceipt, Output, ReadOutputRequest};
use apportion_types::Invalid;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Response, Status, Streaming};

use super::read;
use super::status::refusal;
use crate::state::Native;

/// A slow reader slows the agent down, and piles up no more than this.
const MAX_QUEUED_MESSAGES: usize = 4;
/// How long after the start of a term the agents that are running have all registered.
const AGENTS_RETURN_TIME: Duration = Duration::from_secs(5);
const REGISTRATION_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What an agent sends, on its way to the caller.
pub(crate) type Relayed<T> = ReceiverStream<Result<T, Status>>;
type Relay<T> = mpsc::Sender<Result<T, Status>>;

/// Starts to fetch a task's output.
pub(crate) async fn read_output(
    driver: &Handle,
    caller: Caller,
    request: ReadOutputRequest,
) -> Result<Relayed<Output>, Status> {
    let ReadOutputRequest { framework_id, task_id, agent_id, .. } = request.clone();
    let (framework_id, agent) = locate(driver, caller, Target { framework_id, task_id, agent_id }).await?;
    let request = agent.callback.request(ReadOutputRequest { framework_id, ..request });
    Ok(spawn_relay(driver, |relay| async move {
        while_wanted(&relay, async { agent.pass_on(agent.connect().await?.read_output(request).await, &relay).await })
            .await
    }))
}

/// Starts to fetch files from a task's sandbox.
pub(super) async fn fetch_files(
    driver: &Handle,
    caller: Caller,
    request: FetchRequest,
) -> Result<Relayed<FileChunk>, Status> {
    let target = request.task.unwrap_or_default();
    let (framework_id, agent) = locate(driver, caller, target.clone()).await?;
    let request = agent.callback.request(FetchRequest { task: Some(Target { framework_id, ..target }), ..request });
    Ok(spawn_relay(driver, |relay| async move {
        while_wanted(&relay, async { agent.pass_on(agent.connect().await?.fetch_files(request).await, &relay).await })
            .await
    }))
}

/// Gives a copy up once the caller has left.
async fn while_wanted<T>(relay: &Relay<T>, copy: impl Future<Output = Result<(), Status>>) -> Result<(), Status> {
    tokio::select! {
        outcome = copy => outcome,
        () = relay.closed() => Ok(()),
    }
}

/// Starts to pass input on to a task.
pub(super) async fn write_input(
    driver: &Handle,
    caller: Caller,
    mut input: Streaming<Input>,
) -> Result<Relayed<InputReceipt>, Status> {
    let Some(Input { part: Some(Part::Target(target)) }) = input.message().await? else {
        return Err(Status::invalid_argument("the first message must name the task"));
    };
    let (framework_id, agent) = locate(driver, caller, target.clone()).await?;
    let just = |part| tokio_stream::once(Input { part: Some(part) });
    // However the caller leaves, the agent hears of it. After the end of the input, that means nothing.
    let input = just(Part::Target(Target { framework_id, ..target }))
        .chain(input.map_while(Result::ok))
        .chain(just(Part::Abandon(Abandon {})));
    let request = agent.callback.request(input);
    Ok(spawn_relay(driver, |relay| async move {
        agent.pass_on(agent.connect().await?.write_input(request).await, &relay).await
    }))
}

/// Finds a task's framework and agent, and checks that the task is the caller's.
async fn locate(driver: &Handle, caller: Caller, target: Target) -> Result<(String, Agent), Status> {
    let framework = read::non_empty(target.framework_id);
    let locate = move |driver: &Driver| {
        let found = driver.locate_task(&caller, framework.as_deref(), &target.task_id, &target.agent_id);
        let (callbacks, is_early) =
            (&driver.front_end::<Native>().callbacks, driver.cluster.now() < driver.started_at() + AGENTS_RETURN_TIME);
        // Anybody may have taken the port of an agent that is down.
        let callback = |agent: &str| callbacks.get(agent).filter(|_| driver.is_agent_connected(agent)).cloned();
        found.map(|(framework, agent)| (framework, callback(&agent.id), is_early, agent))
    };
    // Only a registration says whether the agent has TLS, and which certificate and token go with it.
    loop {
        match driver.look(locate.clone()).await.map_err(refusal)?.map_err(refusal)? {
            (framework, Some(callback), _, spec) => {
                return Ok((framework.as_ref().into(), Agent { spec, callback }));
            }
            (_, None, true, _) => sleep(REGISTRATION_POLL_INTERVAL).await,
            (_, None, false, spec) => {
                return Err(unreachable(&spec, &Invalid::new("it is not connected to this master")));
            }
        }
    }
}

/// Runs a call to an agent in the background, for as long as this master leads.
fn spawn_relay<T: Send + 'static, F>(driver: &Handle, call: impl FnOnce(Relay<T>) -> F) -> Relayed<T>
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (relay, relayed) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let (call, driver) = (call(relay.clone()), driver.clone());
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = call => outcome,
            () = driver.stopped() => Err(refusal(Stopped)),
        };
        if let Err(status) = outcome {
            let _ = relay.send(Err(status)).await;
        }
    });
    ReceiverStream::new(relayed)
}

struct Agent {
    spec: Arc<AgentSpec>,
    callback: Callback,
}

impl Agent {
    /// Each call gets a connection of its own, so that one that stalls holds up no other.
    async fn connect(&self) -> Result<SandboxServiceClient<Channel>, Status> {
        let channel = self.callback.connect(&self.spec.address).await;
        channel.map(SandboxServiceClient::new).map_err(|error| unreachable(&self.spec, &error))
    }

    /// Reads the agent's answer to its end, even if the caller has left.
    async fn pass_on<T>(&self, answer: tonic::Result<Response<Streaming<T>>>, relay: &Relay<T>) -> Result<(), Status> {
        let mut messages = answer.map_err(|status| self.explain(&status))?.into_inner();
        while let Some(message) = messages.message().await.map_err(|status| self.explain(&status))? {
            let _ = relay.send(Ok(message)).await;
        }
        Ok(())
    }

    /// Only a failure of the connection has a source. The agent's own errors are passed on.
    fn explain(&self, status: &Status) -> Status {
        match status.source() {
            Some(cause) => unreachable(&self.spec, cause),
            // This code is about the master's credentials, and not the caller's.
            None if status.code() == Code::Unauthenticated => {
                unreachable(&self.spec, &Invalid::new("it has not registered since it started"))
            }
            None => Status::new(status.code(), status.message()),
        }
    }
}

fn unreachable(agent: &AgentSpec, error: &(dyn Error + 'static)) -> Status {
    let cause = successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    Status::unavailable(format!("the master cannot reach the agent {} at {}: {cause}", agent.hostname, agent.address))
}
