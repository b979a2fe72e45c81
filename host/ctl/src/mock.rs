//! For tests: a master on loopback whose every move is made by the test, and a console to read back.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use apportion_proto::v1::operator_service_server::{OperatorService, OperatorServiceServer};
use apportion_proto::v1::{self, output::Channel};
use tokio::sync::{mpsc, watch};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::Master;
use crate::follow::Console;

/// Fails the test instead of hanging.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out")
}

pub(crate) fn task(id: &str, state: v1::TaskState) -> v1::Task {
    v1::Task { id: id.into(), agent_id: "agent".into(), state: state.into(), ..Default::default() }
}

pub(crate) fn stdout(text: &str) -> v1::Output {
    v1::Output { channel: Channel::Stdout.into(), data: text.into() }
}

pub(crate) fn stderr(text: &str) -> v1::Output {
    v1::Output { channel: Channel::Stderr.into(), data: text.into() }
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

    fn stream(&self, request: Request<Q>) -> tonic::Result<Response<Answers<A>>> {
        let (answers, stream) = mpsc::unbounded_channel();
        self.0.send(Call { request: request.into_inner(), answers }).map_err(|_| Status::aborted("test over"))?;
        Ok(Response::new(stream.into()))
    }

    async fn unary(&self, request: Request<Q>) -> tonic::Result<Response<A>> {
        let mut answers = self.stream(request)?.into_inner();
        answers.next().await.ok_or_else(|| Status::aborted("no answer"))?.map(Response::new)
    }
}

pub(crate) struct Mock {
    pub(crate) submits: Calls<v1::SubmitJobRequest, v1::Job>,
    pub(crate) watches: Calls<v1::WatchJobRequest, v1::JobEvent>,
    pub(crate) kills: Calls<v1::KillRequest, v1::KillResponse>,
    pub(crate) reads: Calls<v1::ReadOutputRequest, v1::Output>,
    pub(crate) lists: Calls<v1::ListTasksRequest, v1::ListTasksResponse>,
}

struct Service {
    submit: Method<v1::SubmitJobRequest, v1::Job>,
    watch: Method<v1::WatchJobRequest, v1::JobEvent>,
    kill: Method<v1::KillRequest, v1::KillResponse>,
    read: Method<v1::ReadOutputRequest, v1::Output>,
    list: Method<v1::ListTasksRequest, v1::ListTasksResponse>,
}

impl Mock {
    pub(crate) async fn start() -> (Self, Master) {
        let ((submit, submits), (watch, watches), (kill, kills)) = (Method::new(), Method::new(), Method::new());
        let ((read, reads), (list, lists)) = (Method::new(), Method::new());
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = incoming.local_addr().unwrap().to_string();
        let service = OperatorServiceServer::new(Service { submit, watch, kill, read, list });
        tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        (Self { submits, watches, kills, reads, lists }, Master::connect(&address).await.unwrap())
    }
}

/// Implements the service, refusing the methods that are listed.
macro_rules! serve_all_but {
    ($($method:ident($request:ident) -> $response:ident,)*) => {
        #[tonic::async_trait]
        impl OperatorService for Service {
            type WatchJobStream = Answers<v1::JobEvent>;
            type ReadTaskOutputStream = Answers<v1::Output>;

            async fn submit_job(&self, request: Request<v1::SubmitJobRequest>) -> Reply<v1::Job> {
                self.submit.unary(request).await
            }

            async fn watch_job(&self, request: Request<v1::WatchJobRequest>) -> Reply<Answers<v1::JobEvent>> {
                self.watch.stream(request)
            }

            async fn kill(&self, request: Request<v1::KillRequest>) -> Reply<v1::KillResponse> {
                self.kill.unary(request).await
            }

            async fn read_task_output(&self, request: Request<v1::ReadOutputRequest>) -> Reply<Answers<v1::Output>> {
                self.read.stream(request)
            }

            async fn list_tasks(&self, request: Request<v1::ListTasksRequest>) -> Reply<v1::ListTasksResponse> {
                self.list.unary(request).await
            }

            $(async fn $method(&self, _: Request<v1::$request>) -> Reply<v1::$response> {
                Err(Status::unimplemented(stringify!($method)))
            })*
        }
    };
}

type Reply<T> = tonic::Result<Response<T>>;

serve_all_but! {
    get_status(GetStatusRequest) -> ClusterStatus,
    list_agents(ListAgentsRequest) -> ListAgentsResponse,
    list_roles(ListRolesRequest) -> ListRolesResponse,
    list_frameworks(ListFrameworksRequest) -> ListFrameworksResponse,
    list_offers(ListOffersRequest) -> ListOffersResponse,
    list_jobs(ListJobsRequest) -> ListJobsResponse,
    set_quota(SetQuotaRequest) -> SetQuotaResponse,
    set_weight(SetWeightRequest) -> SetWeightResponse,
    audit(AuditRequest) -> AuditResponse,
}
