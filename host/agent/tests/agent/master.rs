//! A master that does only what a test tells it to.

use apportion_proto::convert::{read_task_state, write_operation, write_resources};
use apportion_proto::v1::agent_call::{Call, Register, Report};
use apportion_proto::v1::agent_event::{Acknowledge, AcknowledgeOperation, Event, Kill, Registered};
use apportion_proto::v1::agent_service_server::{AgentService, AgentServiceServer};
use apportion_proto::v1::{AgentCall, AgentEvent, Apply, Command, Launch, Resource, TaskState, TaskStatus};
use apportion_types::Operation;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::fixture::{resources, soon};

pub(crate) const FRAMEWORK: &str = "framework";

pub(crate) fn program(task_id: &str, argv: &[&str]) -> Launch {
    let command = Command { argv: argv.iter().map(ToString::to_string).collect(), ..Command::default() };
    let (framework_id, task_id) = (FRAMEWORK.into(), task_id.into());
    Launch { framework_id, task_id, command: Some(command), launch_id: 7, ..Launch::default() }
}

pub(crate) fn shell(task_id: &str, script: &str) -> Launch {
    program(task_id, &["sh", "-c", script])
}

pub(crate) fn holding(held: &str, launch: Launch) -> Launch {
    Launch { resources: write_resources(&resources(held)), ..launch }
}

pub(crate) fn with_command(mut launch: Launch, change: impl FnOnce(&mut Command)) -> Launch {
    change(launch.command.as_mut().unwrap());
    launch
}

pub(crate) fn known(registration: &Register) -> Vec<(&str, TaskState)> {
    registration.tasks.iter().map(|task| (task.launch.as_ref().unwrap().task_id.as_str(), task.state())).collect()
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
            Some(Call::Register(registration)) => {
                Report { last_operation: session.last_operation, total: session.total, .. } =
                    registration.report.clone().unwrap();
                (session, registration)
            }
            other => panic!("expected a registration, got {other:?}"),
        }
    }

    pub(crate) async fn register(&mut self) -> (Session, Register) {
        let (session, registration) = self.accept().await;
        let Register { highest_epoch: epoch, cluster_id, store_generation, .. } = registration.clone();
        session.send(Event::Registered(Registered { epoch, cluster_id, store_generation }));
        (session, registration)
    }
}

struct Service(mpsc::UnboundedSender<Session>);

#[tonic::async_trait]
impl AgentService for Service {
    type SessionStream = UnboundedReceiverStream<Result<AgentEvent, Status>>;

    async fn session(&self, calls: Request<Streaming<AgentCall>>) -> Result<Response<Self::SessionStream>, Status> {
        let (events, stream) = mpsc::unbounded_channel();
        let session = Session { calls: calls.into_inner(), events, last_operation: 0, total: Vec::new() };
        self.0.send(session).map_err(|_| Status::unavailable("gone"))?;
        Ok(Response::new(stream.into()))
    }
}

pub(crate) struct Session {
    calls: Streaming<AgentCall>,
    events: mpsc::UnboundedSender<Result<AgentEvent, Status>>,
    pub(crate) last_operation: u64,
    /// As last reported.
    pub(crate) total: Vec<Resource>,
}

impl Session {
    pub(crate) fn send(&self, event: Event) {
        self.events.send(Ok(AgentEvent { event: Some(event) })).unwrap();
    }

    pub(crate) fn end(&self, status: Status) {
        self.events.send(Err(status)).unwrap();
    }

    pub(crate) fn launch(&self, launch: Launch) {
        self.send(Event::Launch(launch));
    }

    pub(crate) fn kill(&self, task_id: &str) {
        self.kill_within(task_id, None);
    }

    pub(crate) fn kill_within(&self, task_id: &str, max_grace_seconds: Option<f64>) {
        self.send(Event::Kill(Kill {
            framework_id: FRAMEWORK.into(),
            task_id: task_id.into(),
            max_grace_seconds,
            grace_seconds: None,
        }));
    }

    pub(crate) fn apply(&mut self, number: u64, operation: &Operation) {
        self.last_operation = number;
        self.send(Event::Apply(Apply { number, operation: Some(write_operation(operation)), ..Apply::default() }));
    }

    pub(crate) fn acknowledge_operation(&self, number: u64) {
        self.send(Event::AcknowledgeOperation(AcknowledgeOperation { number }));
    }

    pub(crate) fn acknowledge(&self, update: &TaskStatus) {
        let TaskStatus { framework_id, task_id, sequence, .. } = update.clone();
        self.send(Event::Acknowledge(Acknowledge { framework_id, task_id, sequence }));
    }

    /// The next call, or nothing if the agent has ended its stream cleanly. Loads come at any time, and are skipped.
    pub(crate) async fn call(&mut self) -> Option<Call> {
        loop {
            let call = soon("a call", self.calls.message()).await.unwrap().map(|message| message.call.unwrap());
            if !matches!(call, Some(Call::Load(_))) {
                return call;
            }
        }
    }

    pub(crate) async fn update(&mut self) -> TaskStatus {
        match self.call().await {
            Some(Call::Update(update)) => update,
            other => panic!("expected an update, got {other:?}"),
        }
    }

    pub(crate) async fn report(&mut self) -> Report {
        match self.call().await {
            Some(Call::Report(report)) => {
                self.total.clone_from(&report.total);
                report
            }
            other => panic!("expected a report, got {other:?}"),
        }
    }

    /// The next terminal update, whatever comes before it.
    pub(crate) async fn ending(&mut self) -> TaskStatus {
        loop {
            if let Call::Update(update) = self.call().await.unwrap()
                && read_task_state(update.state).unwrap().is_terminal()
            {
                self.acknowledge(&update);
                return update;
            }
        }
    }

    /// Waits for a report with no problem.
    pub(crate) async fn recovery(&mut self) {
        while !self.report().await.problem.is_empty() {}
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
