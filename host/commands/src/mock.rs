//! For tests: a master on loopback whose every move is made by the test, and a console to read back.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use apportion_proto::v1::operator_service_server::{OperatorService, OperatorServiceServer};
use apportion_proto::v1::{self, output::Channel};
use tokio::sync::{mpsc, watch};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::Master;
use crate::command::parse;
use crate::follow::Console;

/// Fails the test instead of hanging.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out")
}

pub(crate) fn task(id: &str, state: v1::TaskState) -> v1::Task {
    v1::Task { id: id.into(), agent_id: "agent".into(), state: state.into(), ..Default::default() }
}

pub(crate) fn stdout(text: &str) -> v1::Output {
    v1::Output { channel: Channel::Stdout.into(), data: text.into(), offset: 0 }
}

pub(crate) fn stderr(text: &str) -> v1::Output {
    v1::Output { channel: Channel::Stderr.into(), data: text.into(), offset: 0 }
}

#[derive(Clone, Default)]
pub(crate) struct Capture(Arc<watch::Sender<String>>);

impl Capture {
    /// A console, and what it writes to stdout and to stderr.
    pub(crate) fn console() -> (Console, Self, Self) {
        let (out, err) = (Self::default(), Self::default());
        (Console::new(out.clone(), err.clone()), out, err)
    }

    pub(crate) fn text(&self) -> String {
        self.0.borrow().clone()
    }

    pub(crate) async fn wait_for(&self, part: &str) {
        soon(self.0.subscribe().wait_for(|text| text.contains(part))).await.unwrap();
    }
}

impl Write for Capture {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.send_modify(|text| text.push_str(str::from_utf8(data).unwrap()));
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A call that the test has yet to answer. Dropping it ends a stream.
pub(crate) struct Call<Q, A> {
    pub(crate) request: Q,
    answers: mpsc::UnboundedSender<tonic::Result<A>>,
}

impl<Q, A> Call<Q, A> {
    pub(crate) fn reply(&self, answer: A) {
        assert!(self.answers.send(Ok(answer)).is_ok(), "the client hung up");
    }

    pub(crate) async fn hung_up(&self) {
        soon(self.answers.closed()).await;
    }

    pub(crate) fn fail(self, status: Status) {
        assert!(self.answers.send(Err(status)).is_ok(), "the client hung up");
    }
}

/// The calls of one method, in order of arrival.
pub(crate) struct Calls<Q, A>(mpsc::UnboundedReceiver<Call<Q, A>>);

impl<Q, A> Calls<Q, A> {
    pub(crate) async fn next(&mut self) -> Call<Q, A> {
        soon(self.0.recv()).await.unwrap()
    }
}

struct Method<Q, A>(mpsc::UnboundedSender<Call<Q, A>>);

type Answers<A> = UnboundedReceiverStream<tonic::Result<A>>;

impl<Q, A> Method<Q, A> {
    fn new() -> (Self, Calls<Q, A>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), Calls(receiver))
    }

    async fn stream(&self, request: Request<Q>) -> tonic::Result<Response<Answers<A>>> {
        let (answers, stream) = mpsc::unbounded_channel();
        self.0.send(Call { request: request.into_inner(), answers }).map_err(|_| Status::aborted("test over"))?;
        Ok(Response::new(stream.into()))
    }

    async fn unary(&self, request: Request<Q>) -> tonic::Result<Response<A>> {
        let mut answers = self.stream(request).await?.into_inner();
        answers.next().await.ok_or_else(|| Status::aborted("no answer"))?.map(Response::new)
    }
}

type Reply<T> = tonic::Result<Response<T>>;

/// Defines the [`Mock`], with a queue of calls for each scripted method, and the service behind it.
macro_rules! mock {
    (
        scripted { $($queue:ident: $method:ident($request:ident) -> $answer:ident, as $how:ident $response:ty;)* }
        refused { $($refused:ident($refused_request:ident) -> $refused_response:ty;)* }
    ) => {
        pub(crate) struct Mock {
            address: String,
            $(pub(crate) $queue: Calls<v1::$request, v1::$answer>,)*
        }

        struct Service {
            $($queue: Method<v1::$request, v1::$answer>,)*
        }

        fn pair(address: String) -> (Mock, Service) {
            $(let $queue = Method::new();)*
            (Mock { address, $($queue: $queue.1,)* }, Service { $($queue: $queue.0,)* })
        }

        #[tonic::async_trait]
        impl OperatorService for Service {
            type WatchJobStream = Answers<v1::JobEvent>;
            type ReadTaskOutputStream = Answers<v1::Output>;
            type WriteTaskInputStream = Answers<v1::InputReceipt>;
            type FetchTaskFilesStream = Answers<v1::FileChunk>;
            type BackupStream = Answers<v1::BackupChunk>;

            $(async fn $method(&self, request: Request<v1::$request>) -> Reply<$response> {
                self.$queue.$how(request).await
            })*

            async fn write_task_input(&self, _: Request<Streaming<v1::Input>>) -> Reply<Self::WriteTaskInputStream> {
                Err(Status::unimplemented("write_task_input"))
            }

            $(async fn $refused(&self, _: Request<v1::$refused_request>) -> Reply<$refused_response> {
                Err(Status::unimplemented(stringify!($refused)))
            })*
        }
    };
}

mock! {
    scripted {
        submits: submit_job(SubmitJobRequest) -> Job, as unary v1::Job;
        watches: watch_job(WatchJobRequest) -> JobEvent, as stream Answers<v1::JobEvent>;
        kills: kill(KillRequest) -> KillResponse, as unary v1::KillResponse;
        reads: read_task_output(ReadOutputRequest) -> Output, as stream Answers<v1::Output>;
        fetches: fetch_task_files(FetchRequest) -> FileChunk, as stream Answers<v1::FileChunk>;
        lists: list_tasks(ListTasksRequest) -> ListTasksResponse, as unary v1::ListTasksResponse;
        agents: list_agents(ListAgentsRequest) -> ListAgentsResponse, as unary v1::ListAgentsResponse;
        operations: operate(OperateRequest) -> OperateResponse, as unary v1::OperateResponse;
        drains: drain_agents(DrainAgentsRequest) -> DrainAgentsResponse, as unary v1::DrainAgentsResponse;
    }
    refused {
        get_status(GetStatusRequest) -> v1::ClusterStatus;
        explain(ExplainRequest) -> v1::Explanation;
        dry_run_job(SubmitJobRequest) -> v1::DryRun;
        list_roles(ListRolesRequest) -> v1::ListRolesResponse;
        list_frameworks(ListFrameworksRequest) -> v1::ListFrameworksResponse;
        list_offers(ListOffersRequest) -> v1::ListOffersResponse;
        list_jobs(ListJobsRequest) -> v1::ListJobsResponse;
        kill_many(KillManyRequest) -> v1::KillManyResponse;
        update_job(UpdateJobRequest) -> v1::Job;
        retry_job(RetryJobRequest) -> v1::Job;
        get_usage(GetUsageRequest) -> v1::GetUsageResponse;
        list_operations(ListOperationsRequest) -> v1::ListOperationsResponse;
        deactivate_agent(AgentRequest) -> v1::Agent;
        drain_agent(DrainAgentRequest) -> v1::Agent;
        reactivate_agent(AgentRequest) -> v1::Agent;
        mark_agent_gone(AgentRequest) -> v1::Agent;
        change_attributes(ChangeAttributesRequest) -> v1::Agent;
        set_quota(SetQuotaRequest) -> v1::SetQuotaResponse;
        set_weight(SetWeightRequest) -> v1::SetWeightResponse;
        audit(AuditRequest) -> v1::AuditResponse;
        backup(BackupRequest) -> Answers<v1::BackupChunk>;
    }
}

impl Mock {
    pub(crate) async fn start() -> (Self, Master) {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (mock, service) = pair(incoming.local_addr().unwrap().to_string());
        tokio::spawn(Server::builder().serve_with_incoming(OperatorServiceServer::new(service), incoming));
        let master = Master::connect(&mock.address).await.unwrap();
        (mock, master)
    }

    /// A command line, run against this master.
    pub(crate) fn command(&self, line: &str) -> impl Future<Output = anyhow::Result<ExitCode>> + use<> {
        soon(parse(&format!("{line} --master {}", self.address)).unwrap().run())
    }
}
