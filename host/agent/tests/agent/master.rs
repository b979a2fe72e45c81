//! A master that does only what a test tells it to.

use apportion_proto::v1::agent_call::{Call, Register};
use apportion_proto::v1::agent_event::{Acknowledge, Event, Kill, Registered};
use apportion_proto::v1::agent_service_server::{AgentService, AgentServiceServer};
use apportion_proto::v1::{AgentCall, AgentEvent, Command, Launch, TaskState, TaskStatus};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::fixture::soon;

pub(crate) const FRAMEWORK: &str = "framework";

pub(crate) fn program(task_id: &str, argv: &[&str]) -> Launch {
    let command = Command { argv: argv.iter().map(ToString::to_string).collect(), ..Command::default() };
    let (framework_id, task_id) = (FRAMEWORK.into(), task_id.into());
    Launch { framework_id, task_id, command: Some(command), launch_id: 7, ..Launch::default() }
}

pub(crate) fn shell(task_id: &str, script: &str) -> Launch {
    program(task_id, &["sh", "-c", script])
}

pub(crate) fn with_command(mut launch: Launch, change: impl FnOnce(&mut Command)) -> Launch {
    change(launch.command.as_mut().unwrap());
    launch
}

pub(crate) struct Master {
    pub(crate) address: String,
    sessions: mpsc::UnboundedReceiver<Session>,
}

impl Master {
    pub(crate) fn start() -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
        let address = incoming.local_addr().unwrap().to_string();
        let (sender, sessions) = mpsc::unbounded_channel();
        tokio::spawn(Server::builder().serve_with_incoming(AgentServiceServer::new(Service(sender)), incoming));
        Self { address, sessions }
    }

    /// Waits for a registration, and does not answer it.
    pub(crate) async fn accept(&mut self) -> (Session, Register) {
        let mut session = soon("a session", self.sessions.recv()).await.unwrap();
        match session.call().await {
            Some(Call::Register(registration)) => (session, registration),
            other => panic!("expected a registration, got {other:?}"),
        }
    }

    pub(crate) async fn register(&mut self) -> (Session, Register) {
        let (session, registration) = self.accept().await;
        session.send(Event::Registered(Registered {}));
        (session, registration)
    }
}

struct Service(mpsc::UnboundedSender<Session>);

#[tonic::async_trait]
impl AgentService for Service {
    type SessionStream = UnboundedReceiverStream<Result<AgentEvent, Status>>;

    async fn session(&self, calls: Request<Streaming<AgentCall>>) -> Result<Response<Self::SessionStream>, Status> {
        let (events, stream) = mpsc::unbounded_channel();
        self.0.send(Session { calls: calls.into_inner(), events }).map_err(|_| Status::unavailable("gone"))?;
        Ok(Response::new(stream.into()))
    }
}

pub(crate) struct Session {
    calls: Streaming<AgentCall>,
    events: mpsc::UnboundedSender<Result<AgentEvent, Status>>,
}

impl Session {
    fn send(&self, event: Event) {
        self.events.send(Ok(AgentEvent { event: Some(event) })).unwrap();
    }

    pub(crate) fn end(&self, status: Status) {
        self.events.send(Err(status)).unwrap();
    }

    pub(crate) fn launch(&self, launch: Launch) {
        self.send(Event::Launch(launch));
    }

    pub(crate) fn kill(&self, task_id: &str) {
        self.send(Event::Kill(Kill { framework_id: FRAMEWORK.into(), task_id: task_id.into() }));
    }

    pub(crate) fn acknowledge(&self, update: &TaskStatus) {
        let TaskStatus { framework_id, task_id, sequence, .. } = update.clone();
        self.send(Event::Acknowledge(Acknowledge { framework_id, task_id, sequence }));
    }

    /// The next call, or nothing if the agent has ended its stream cleanly.
    pub(crate) async fn call(&mut self) -> Option<Call> {
        soon("a call", self.calls.message()).await.unwrap().map(|message| message.call.unwrap())
    }

    pub(crate) async fn update(&mut self) -> TaskStatus {
        match self.call().await {
            Some(Call::Update(update)) => update,
            other => panic!("expected an update, got {other:?}"),
        }
    }

    /// Checks the very next update.
    pub(crate) async fn expect(&mut self, task_id: &str, state: TaskState) -> TaskStatus {
        let update = self.update().await;
        assert_eq!((update.task_id.as_str(), update.state()), (task_id, state), "{update:?}");
        update
    }

    pub(crate) async fn start(&mut self, launch: Launch) -> TaskStatus {
        self.launch(launch.clone());
        self.expect(&launch.task_id, TaskState::Running).await
    }

    /// Runs a task to its end, which it acknowledges and returns.
    pub(crate) async fn run(&mut self, launch: Launch) -> TaskStatus {
        self.launch(launch);
        let mut update = self.update().await;
        if update.state() == TaskState::Running {
            update = self.update().await;
        }
        self.acknowledge(&update);
        update
    }
}
