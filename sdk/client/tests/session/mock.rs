//! A master on loopback whose every move is made by the test.

use std::time::Duration;

use apportion_client::{Event, Framework, Subscription};
use apportion_proto::v1::framework_call::{Call, Subscribe};
use apportion_proto::v1::framework_service_server::{FrameworkService, FrameworkServiceServer};
use apportion_proto::v1::{FrameworkCall, FrameworkEvent, framework_event as wire};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

/// Fails the test instead of hanging.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out")
}

pub(crate) struct Master {
    pub(crate) address: String,
    sessions: mpsc::UnboundedReceiver<Session>,
}

/// The master's end of a session. Dropping it closes the stream.
pub(crate) struct Session {
    calls: Streaming<FrameworkCall>,
    pub(crate) events: mpsc::UnboundedSender<Result<FrameworkEvent, Status>>,
}

impl Master {
    pub(crate) fn start() -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = incoming.local_addr().unwrap().to_string();
        let (sender, sessions) = mpsc::unbounded_channel();
        tokio::spawn(Server::builder().serve_with_incoming(FrameworkServiceServer::new(Service(sender)), incoming));
        Self { address, sessions }
    }

    pub(crate) async fn session(&mut self) -> Session {
        soon(self.sessions.recv()).await.unwrap()
    }

    /// Admits the next framework as `f1`.
    pub(crate) async fn admit(&mut self) -> (Session, Subscribe) {
        let mut session = self.session().await;
        let Some(Call::Subscribe(subscribe)) = session.call().await else { panic!("expected a subscribe") };
        session.send(wire::Event::Subscribed(wire::Subscribed { framework_id: "f1".into() }));
        (session, subscribe)
    }

    /// Both ends of a session whose first event has been read.
    pub(crate) async fn connect(&mut self, subscription: Subscription) -> (Framework, Session) {
        let address = self.address.clone();
        let (framework, (session, _)) = tokio::join!(soon(Framework::connect(&address, subscription)), self.admit());
        let mut framework = framework.unwrap();
        assert!(matches!(soon(framework.next()).await, Ok(Event::Subscribed { .. })));
        (framework, session)
    }
}

impl Session {
    /// The next call, or `None` once the framework has ended its stream.
    pub(crate) async fn call(&mut self) -> Option<Call> {
        soon(self.calls.message()).await.unwrap()?.call
    }

    pub(crate) fn send(&self, event: wire::Event) {
        self.events.send(Ok(FrameworkEvent { event: Some(event) })).unwrap();
    }
}

struct Service(mpsc::UnboundedSender<Session>);

#[tonic::async_trait]
impl FrameworkService for Service {
    type SessionStream = UnboundedReceiverStream<Result<FrameworkEvent, Status>>;

    async fn session(&self, calls: Request<Streaming<FrameworkCall>>) -> tonic::Result<Response<Self::SessionStream>> {
        let (events, stream) = mpsc::unbounded_channel();
        self.0.send(Session { calls: calls.into_inner(), events }).unwrap();
        Ok(Response::new(stream.into()))
    }
}
