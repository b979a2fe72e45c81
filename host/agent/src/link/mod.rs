//! Keeps a session open with the leading master, for as long as the dispatcher listens.

mod calls;
mod queue;
mod stalls;

use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use apportion_access::Callback;
use apportion_client::{Connector, Error as ClientError, Leader};
use apportion_proto::v1::AgentEvent;
use apportion_proto::v1::agent_event::Event;
use apportion_proto::v1::agent_service_client::AgentServiceClient;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Request, Status, Streaming};
use tracing::{debug, info, warn};

pub(crate) use self::calls::Calls;
pub(crate) use self::queue::Queue;
pub(crate) use self::stalls::{BEAT_INTERVAL, Permit, StallDetector};
use crate::Error;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);
const REGISTER_TIMEOUT: Duration = Duration::from_secs(15);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// How many different causes that need an operator are warned of in one outage.
const MAX_OPERATOR_WARNINGS: usize = 16;

pub(crate) enum LinkEvent {
    /// A new session, which waits for a registration.
    Opened(Calls),
    Received(Box<Event>),
    Closed,
    /// The master has found the registration invalid.
    Refused(Error),
    /// The master has ordered the agent to kill its tasks and exit.
    Dismissed(Error),
}

#[derive(Debug)]
pub(crate) struct Link {
    masters: Connector,
    callback: Callback,
}

impl Link {
    pub(crate) fn new(masters: Connector, callback: Callback) -> Self {
        Self { masters, callback }
    }

    pub(crate) async fn maintain(self, events: mpsc::Sender<LinkEvent>) {
        let (mut retry, mut last) = (Retry::new(), None::<Leader>);
        loop {
            let found = match last.take() {
                Some(last) => last.reconnect().await,
                None => self.masters.connect().await,
            };
            match found {
                Ok(leader) => {
                    let ending = tokio::select! {
                        ending = self.run_session(&leader, &events, &mut retry) => ending,
                        () = leader.replaced() => Status::unavailable("another master has become the leader"),
                    };
                    // An agent that is stopping has ended the session itself, which is nothing to warn of.
                    if events.send(LinkEvent::Closed).await.is_err() {
                        return;
                    }
                    let needs_operator = [
                        Code::AlreadyExists,
                        Code::InvalidArgument,
                        Code::FailedPrecondition,
                        Code::Unauthenticated,
                        Code::PermissionDenied,
                    ];
                    retry.log(&leader.address(), ending.message(), needs_operator.contains(&ending.code()));
                    last = Some(leader);
                }
                Err(error) => {
                    let listed: Vec<_> = self.masters.addresses().collect();
                    retry.log(&listed.join(","), &error.to_string(), matches!(error, ClientError::Credentials(_)));
                    // An election may end at any moment, and waiting for one is paced already.
                    if matches!(error, ClientError::NoLeader(_)) {
                        retry.delay = MIN_RETRY_DELAY;
                    }
                }
            }
            sleep(retry.next_delay()).await;
        }
    }

    /// One session, and why it ended.
    async fn run_session(&self, leader: &Leader, events: &mpsc::Sender<LinkEvent>, retry: &mut Retry) -> Status {
        let session = match timeout(REGISTER_TIMEOUT, self.register(leader, events)).await {
            Ok(Ok(session)) => session,
            Ok(Err(status)) => {
                if status.code() == Code::InvalidArgument {
                    let _ = events.send(LinkEvent::Refused(refusal(leader, status.message()))).await;
                }
                return status;
            }
            Err(_) => return Status::deadline_exceeded("the master did not answer"),
        };
        info!(master = leader.address(), "registered");
        // A master that drops each session at once must not be hammered.
        let lasts = async {
            sleep(MAX_RETRY_DELAY).await;
            *retry = Retry::new();
            pending().await
        };
        tokio::select! {
            ending = relay(session, leader, events) => ending,
            never = lasts => never,
        }
    }

    /// Opens a session and relays its events up to and including `Registered`.
    async fn register(
        &self,
        leader: &Leader,
        events: &mpsc::Sender<LinkEvent>,
    ) -> Result<Streaming<AgentEvent>, Status> {
        // The master bounds what it sends, and would send an event that was refused here again in every session.
        let mut client = AgentServiceClient::new(leader.channel()).max_decoding_message_size(usize::MAX);
        let (calls, queued) = Calls::open();
        let _ = events.send(LinkEvent::Opened(calls)).await;
        let mut request = Request::new(queued);
        self.callback.offer(request.metadata_mut());
        let mut session = client.session(request).await?.into_inner();
        loop {
            let event = next_event(&mut session).await?;
            let is_registered = matches!(event, Event::Registered(_));
            let _ = events.send(received(event, leader)).await;
            if is_registered {
                return Ok(session);
            }
        }
    }
}

/// Passes on a session's events, and returns why it ended.
async fn relay(mut session: Streaming<AgentEvent>, leader: &Leader, events: &mpsc::Sender<LinkEvent>) -> Status {
    loop {
        match next_event(&mut session).await {
            Ok(event) => drop(events.send(received(event, leader)).await),
            Err(ending) => return ending,
        }
    }
}

fn received(event: Event, leader: &Leader) -> LinkEvent {
    match event {
        Event::Dismiss(order) => LinkEvent::Dismissed(refusal(leader, &order.cause)),
        event => LinkEvent::Received(event.into()),
    }
}

fn refusal(leader: &Leader, message: &str) -> Error {
    Error::Refused { master: leader.address(), message: message.into() }
}

async fn next_event(session: &mut Streaming<AgentEvent>) -> Result<Event, Status> {
    while let Some(message) = session.message().await? {
        // A newer master may send kinds of event that are unknown here.
        if let Some(event) = message.event {
            return Ok(event);
        }
    }
    Err(Status::unavailable("the master ended the session"))
}

/// Paces the attempts and the warnings during one outage.
struct Retry {
    delay: Duration,
    last_warning: Option<Instant>,
    /// The causes that only a person can remove, and that have been warned of.
    warned_of: BTreeSet<String>,
}

impl Retry {
    fn new() -> Self {
        Self { delay: MIN_RETRY_DELAY, last_warning: None, warned_of: BTreeSet::new() }
    }

    /// Jitter keeps a cluster's agents from all coming back at the same moment.
    fn next_delay(&mut self) -> Duration {
        let jittered = self.delay.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.delay = MAX_RETRY_DELAY.min(self.delay * 2);
        jittered
    }

    fn log(&mut self, master: &str, cause: &str, needs_operator: bool) {
        // An earlier warning about something else must not hide such a one.
        let is_due = if needs_operator {
            self.warned_of.len() < MAX_OPERATOR_WARNINGS && self.warned_of.insert(cause.to_owned())
        } else {
            self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL)
        };
        if is_due {
            self.last_warning = Some(Instant::now());
            warn!(master, ?cause, "no session with the master; will keep trying");
        } else {
            debug!(master, ?cause, "still no session with the master");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_start_quick_and_level_off() {
        let mut retry = Retry::new();
        let millis: Vec<_> = (0..100).map(|_| retry.next_delay().as_millis()).collect();
        assert!((25..=50).contains(&millis[0]), "{millis:?}");
        assert!(millis[6..].iter().all(|delay| (500..=1000).contains(delay)), "{millis:?}");
        assert!(millis[6..].iter().any(|&delay| delay != millis[6]), "there is no jitter");
    }
}
