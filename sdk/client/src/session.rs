//! One connection to the master: a stream of calls and a stream of events.

use std::error::Error as _;

use apportion_proto::v1::framework_call::{Call, Subscribe};
use apportion_proto::v1::framework_event::Event;
use apportion_proto::v1::framework_service_client::FrameworkServiceClient;
use apportion_proto::v1::{FrameworkCall, FrameworkEvent};
use apportion_types::Invalid;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::error::root_cause;
use crate::{Connector, Error};

/// A call waits for room once this many are queued.
const MAX_QUEUED_CALLS: usize = 1024;
/// One event can carry an offer for every agent of a large cluster.
const MAX_EVENT_BYTES: usize = 1 << 30;

#[derive(Debug)]
pub(crate) struct Session {
    calls: mpsc::Sender<FrameworkCall>,
    events: Streaming<FrameworkEvent>,
    /// Its one task ends when another master has become the leader.
    replaced: JoinSet<()>,
    /// Why the session ended, once it has.
    ended: Option<Error>,
}

impl Session {
    /// Subscribes, and returns the session with the framework's id.
    pub(crate) async fn open(masters: &Connector, subscribe: Subscribe) -> Result<(Self, String), Error> {
        let leader = masters.connect().await?;
        let mut client = FrameworkServiceClient::new(leader.channel()).max_decoding_message_size(MAX_EVENT_BYTES);
        let mut replaced = JoinSet::new();
        replaced.spawn(async move { leader.replaced().await });
        let (calls, queue) = mpsc::channel(MAX_QUEUED_CALLS);
        let first = tokio_stream::once(FrameworkCall { call: Some(Call::Subscribe(subscribe)) });
        let subscribing = async {
            let mut events = client.session(first.chain(ReceiverStream::new(queue))).await?.into_inner();
            Ok((events.message().await?, events))
        };
        let (answer, events) = unless_replaced(&mut replaced, subscribing).await.map_err(not_subscribed)?;
        match answer.ok_or_else(closed)?.event {
            Some(Event::Subscribed(subscribed)) => {
                Ok((Self { calls, events, replaced, ended: None }, subscribed.framework_id))
            }
            _ => Err(Error::Protocol(Invalid::new("the first event is not `subscribed`"))),
        }
    }

    /// Queues a call. If this is cancelled, nothing is sent.
    pub(crate) async fn send(&self, call: Call) -> Result<(), Error> {
        self.check_open()?;
        self.calls.send(FrameworkCall { call: Some(call) }).await.map_err(|_| closed())
    }

    /// The next event, skipping kinds that are newer than this client. Cancel-safe.
    pub(crate) async fn receive(&mut self) -> Result<Event, Error> {
        loop {
            self.check_open()?;
            match unless_replaced(&mut self.replaced, self.events.message()).await {
                Ok(Some(FrameworkEvent { event: Some(event) })) => return Ok(event),
                Ok(Some(FrameworkEvent { event: None })) => {}
                Ok(None) => self.ended = Some(closed()),
                Err(status) => self.ended = Some(disconnected(status)),
            }
        }
    }

    /// Ends the stream of calls and waits for the master to end its own, which shows that it has
    /// read them all.
    pub(crate) async fn finish(mut self) -> Result<(), Error> {
        self.check_open()?;
        drop(self.calls);
        while unless_replaced(&mut self.replaced, self.events.message()).await.map_err(disconnected)?.is_some() {}
        Ok(())
    }

    fn check_open(&self) -> Result<(), Error> {
        self.ended.clone().map_or(Ok(()), Err)
    }
}

async fn unless_replaced<T>(
    replaced: &mut JoinSet<()>,
    answer: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    tokio::select! {
        biased;
        answer = answer => answer,
        _ = replaced.join_next() => Err(Status::unavailable("another master has become the leader")),
    }
}

fn closed() -> Error {
    Error::Disconnected("the stream was closed".into())
}

fn disconnected(status: Status) -> Error {
    Error::Disconnected(status.source().map_or_else(|| status.message().to_owned(), root_cause))
}

fn not_subscribed(status: Status) -> Error {
    match status.code() {
        Code::InvalidArgument
        | Code::NotFound
        | Code::FailedPrecondition
        | Code::PermissionDenied
        | Code::Unauthenticated => Error::Rejected(status.message().to_owned()),
        _ => disconnected(status),
    }
}
