//! Keeps a session open with one of the masters, until one refuses the agent for good.

use std::mem;
use std::time::Duration;

use apportion_proto::v1::agent_event::Event;
use apportion_proto::v1::agent_service_client::AgentServiceClient;
use apportion_proto::v1::{AgentCall, AgentEvent};
use apportion_types::Invalid;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Endpoint, Uri};
use tonic::{Code, Status, Streaming};
use tracing::{debug, info, warn};

use crate::Error;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REGISTER_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
pub(crate) const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Well above the largest valid launch, since a message that is too large ends the session.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub(crate) enum LinkEvent {
    /// A new session, which waits for a registration. Dropping the sender ends its stream of calls.
    /// The queue needs no bound of its own: it holds at most a copy of each update, and a report
    /// for each operation or change of estimate.
    Opened(mpsc::UnboundedSender<AgentCall>),
    Received(Box<Event>),
    Closed,
    /// The last event of all.
    Refused(Error),
}

#[derive(Debug)]
struct Master {
    address: String,
    endpoint: Endpoint,
}

#[derive(Debug)]
pub(crate) struct Link {
    masters: Vec<Master>,
}

impl Link {
    pub(crate) fn new(addresses: &[String]) -> Result<Self, Invalid> {
        if addresses.is_empty() {
            return Err(Invalid::new("no address is given"));
        }
        Ok(Self { masters: addresses.iter().map(|address| Master::new(address.trim())).collect::<Result<_, _>>()? })
    }

    pub(crate) fn first_master(&self) -> &str {
        self.masters.first().map_or("", |master| &master.address)
    }

    pub(crate) async fn maintain(self, events: mpsc::Sender<LinkEvent>) {
        let mut retry = Retry::new();
        loop {
            for master in &self.masters {
                let ending = match master.register(&events).await {
                    Ok(session) => {
                        info!(master = master.address, "registered");
                        let since = Instant::now();
                        let ending = relay(session, &events).await;
                        // A master that drops each session at once must not be hammered.
                        if since.elapsed() >= MAX_RETRY_DELAY {
                            retry = Retry::new();
                        }
                        ending
                    }
                    Err(status) => status,
                };
                if ending.code() == Code::InvalidArgument {
                    let error = Error::Refused { master: master.address.clone(), message: ending.message().into() };
                    let _ = events.send(LinkEvent::Refused(error)).await;
                    return;
                }
                if events.send(LinkEvent::Closed).await.is_err() {
                    return;
                }
                retry.log(master, &ending);
            }
            sleep(retry.next_delay()).await;
        }
    }
}

impl Master {
    fn new(address: &str) -> Result<Self, Invalid> {
        let authority = address.strip_prefix("http://").unwrap_or(address);
        let uri = Uri::builder().scheme("http").authority(authority).path_and_query("/").build().ok();
        let uri = uri.filter(|uri| uri.port().is_some() && uri.host().is_some_and(|host| !host.is_empty()));
        let endpoint = Endpoint::from(uri.ok_or_else(|| Invalid::new(format!("{address:?} is not HOST:PORT")))?)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_nodelay(true)
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT);
        Ok(Self { address: authority.into(), endpoint })
    }

    /// Opens a session and relays its events up to and including `Registered`.
    async fn register(&self, events: &mpsc::Sender<LinkEvent>) -> Result<Streaming<AgentEvent>, Status> {
        let attempt = async {
            let channel = self.endpoint.connect().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
            let mut client = AgentServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
            let (calls, queued) = mpsc::unbounded_channel();
            let _ = events.send(LinkEvent::Opened(calls)).await;
            let mut session = client.session(UnboundedReceiverStream::new(queued)).await?.into_inner();
            loop {
                let event = next_event(&mut session).await?;
                let is_registered = matches!(event, Event::Registered(_));
                let _ = events.send(LinkEvent::Received(event.into())).await;
                if is_registered {
                    return Ok(session);
                }
            }
        };
        timeout(REGISTER_TIMEOUT, attempt).await.map_err(|_| Status::deadline_exceeded("the master did not answer"))?
    }
}

/// Passes on a session's events, and returns why it ended.
async fn relay(mut session: Streaming<AgentEvent>, events: &mpsc::Sender<LinkEvent>) -> Status {
    loop {
        match next_event(&mut session).await {
            Ok(event) => drop(events.send(LinkEvent::Received(event.into())).await),
            Err(ending) => return ending,
        }
    }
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

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Paces the attempts and the warnings during one outage.
struct Retry {
    delay: Duration,
    last_warning: Option<Instant>,
    warned_of_id: bool,
}

impl Retry {
    fn new() -> Self {
        Self { delay: MIN_RETRY_DELAY, last_warning: None, warned_of_id: false }
    }

    /// Jitter keeps a cluster's agents from all coming back at the same moment.
    fn next_delay(&mut self) -> Duration {
        let jittered = self.delay.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.delay = MAX_RETRY_DELAY.min(self.delay * 2);
        jittered
    }

    fn log(&mut self, master: &Master, ending: &Status) {
        let (master, cause) = (&master.address, ending.message());
        // This one needs a person, so an earlier warning about something else must not hide it.
        let is_due = if ending.code() == Code::AlreadyExists {
            !mem::replace(&mut self.warned_of_id, true)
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
        assert!(millis[6..].iter().all(|delay| (1000..=2000).contains(delay)), "{millis:?}");
        assert!(millis[6..].iter().any(|&delay| delay != millis[6]), "there is no jitter");
    }
}
