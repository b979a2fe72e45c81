//! Finding the master that leads.
//!
//! A leader's health is `SERVING`. A follower's is not, and it answers any call with `UNAVAILABLE` and, if
//! it knows one, the leader's address.

use std::error::Error as _;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use apportion_proto::v1::GetStatusRequest;
use apportion_proto::v1::operator_service_client::OperatorServiceClient;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::{Code, Status, transport};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::address::Address;
use crate::connector::unreachable;
use crate::error::root_cause;
use crate::{Channel, Connector, Error};

const LEADER_KEY: &str = "apportion-leader";

const ELECTION_WAIT: Duration = Duration::from_secs(8);
/// A master that is starting has its port open before it answers.
const SILENCE_WAIT: Duration = Duration::from_secs(20);
/// The longest pause between two questions to one master.
const ASKING_INTERVAL: Duration = Duration::from_millis(300);
/// How many masters that were not listed are asked on the word of followers.
const MAX_POINTED_TO: usize = 8;

/// How often a leader is asked whether it still is one, and how long it has before the others are asked too.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const WATCH_PATIENCE: Duration = Duration::from_secs(1);

/// A connection to the master that was leading when it was made. No call on it is ever repeated.
#[derive(Debug, Clone)]
pub struct Leader {
    connector: Connector,
    address: Address,
    channel: transport::Channel,
}

impl Leader {
    /// As `HOST:PORT`.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// For making calls.
    pub fn channel(&self) -> Channel {
        self.connector.authorized(self.channel.clone())
    }

    /// Returns once another of the listed masters leads. A stream to a leader that is frozen or cut off would
    /// otherwise stay open until its pings time out. A leader that is merely slow is never given up.
    pub async fn replaced(&self) {
        let others = self.others();
        if others.is_empty() {
            return pending().await;
        }
        loop {
            sleep(jittered(WATCH_INTERVAL)).await;
            let successor = async {
                sleep(WATCH_PATIENCE).await;
                while !find(&self.connector, others.clone()).await.is_ok_and(|found| found.address != self.address) {
                    sleep(ASKING_INTERVAL).await;
                }
            };
            let still_leads = async {
                while !matches!(self.ask().await, Answer::Leads(_)) {
                    sleep(ASKING_INTERVAL).await;
                }
            };
            let mut still_leads = pin!(still_leads);
            tokio::select! {
                () = &mut still_leads => {}
                // It may be this same master under another name, in which case it answers here too.
                () = successor => if timeout(ASKING_INTERVAL, still_leads).await.is_err() { return },
            }
        }
    }

    /// Finds the leader again, after this one has let the caller down. The others are asked first, in case
    /// this one has been deposed and does not know it.
    pub async fn reconnect(&self) -> Result<Self, Error> {
        let others = self.others();
        if others.is_empty() {
            return self.connector.connect().await;
        }
        let any = async {
            sleep(ASKING_INTERVAL).await;
            self.connector.connect().await
        };
        tokio::select! {
            Ok(other) = find(&self.connector, others) => Ok(other),
            outcome = any => outcome,
        }
    }

    fn others(&self) -> Vec<Address> {
        self.connector.addresses.iter().filter(|&other| *other != self.address).cloned().collect()
    }

    async fn ask(&self) -> Answer {
        let failed = |status: Status| {
            let cause = status.source().map_or_else(|| status.message().to_owned(), root_cause);
            Answer::Fails(match status.code() {
                Code::Unauthenticated | Code::PermissionDenied | Code::FailedPrecondition => Error::Credentials(cause),
                _ => unreachable(&self.address, cause),
            })
        };
        let leads = || Answer::Leads(Box::new(self.clone()));
        match HealthClient::new(self.channel.clone()).check(HealthCheckRequest::default()).await {
            Ok(health) if health.get_ref().status() == ServingStatus::Serving => return leads(),
            // A proxy may not pass the question on.
            Err(status) if status.code() == Code::Unimplemented => return leads(),
            Err(status) if status.code() != Code::Unavailable || status.source().is_some() => return failed(status),
            _ => {}
        }
        match OperatorServiceClient::new(self.channel()).get_status(GetStatusRequest {}).await {
            Ok(_) => leads(),
            Err(status) if status.code() == Code::Unavailable && status.source().is_none() => {
                let mut leader = status.metadata().get(LEADER_KEY).and_then(|it| Address::parse(it.to_str().ok()?));
                leader.iter_mut().for_each(|leader| leader.is_https = self.address.is_https);
                Answer::Follows { leader, says: status.message().to_owned() }
            }
            Err(status) => failed(status),
        }
    }
}

enum Answer {
    Leads(Box<Leader>),
    Follows { leader: Option<Address>, says: String },
    Fails(Error),
}

/// Asks each master on a task of its own, so that one that never answers holds up nothing.
pub(crate) async fn find(connector: &Connector, mut addresses: Vec<Address>) -> Result<Leader, Error> {
    let (started, most) = (Instant::now(), addresses.len() + MAX_POINTED_TO);
    let (sender, mut answers) = mpsc::channel(most);
    let (mut askers, mut latest) = (JoinSet::new(), Vec::<Option<Answer>>::new());
    loop {
        for (index, address) in addresses.iter().enumerate().skip(latest.len()) {
            askers.spawn(keep_asking(connector.clone(), address.clone(), index, sender.clone()));
        }
        latest.resize_with(addresses.len(), || None);
        let is_election = latest.iter().any(|answer| matches!(answer, Some(Answer::Follows { .. })));
        let deadline = started + if is_election { ELECTION_WAIT } else { SILENCE_WAIT };
        let Ok(Some((index, answer))) = timeout_at(deadline, answers.recv()).await else { break };
        match answer {
            Answer::Leads(leader) => return Ok(*leader),
            Answer::Follows { leader: Some(ref leader), .. }
                if !addresses.contains(leader) && addresses.len() < most =>
            {
                addresses.push(leader.clone());
            }
            _ => {}
        }
        latest[index] = Some(answer);
        if latest.iter().all(|answer| matches!(answer, Some(Answer::Fails(_)))) {
            break;
        }
    }
    Err(explain(&addresses, latest))
}

async fn keep_asking(connector: Connector, address: Address, index: usize, answers: mpsc::Sender<(usize, Answer)>) {
    let mut connected = None;
    loop {
        let candidate = match connected.take() {
            Some(candidate) => Ok(candidate),
            None => connector.dial(&address).await.map(|channel| Leader {
                connector: connector.clone(),
                address: address.clone(),
                channel,
            }),
        };
        let answer = match &candidate {
            Ok(candidate) => candidate.ask().await,
            Err(error) => Answer::Fails(error.clone()),
        };
        connected = candidate.ok().filter(|_| matches!(answer, Answer::Follows { .. }));
        if answers.send((index, answer)).await.is_err() {
            return;
        }
        sleep(jittered(ASKING_INTERVAL)).await;
    }
}

fn explain(addresses: &[Address], latest: Vec<Option<Answer>>) -> Error {
    let (mut is_election, mut causes) = (false, Vec::new());
    for answer in latest {
        causes.push(match answer {
            Some(Answer::Fails(Error::Unreachable { cause, .. })) => cause,
            // Waiting will not mend it, so it matters more than what the others say.
            Some(Answer::Fails(error)) => return error,
            Some(Answer::Follows { says, .. }) => {
                is_election = true;
                says
            }
            Some(Answer::Leads(_)) | None => "it says nothing".to_owned(),
        });
    }
    let each: Vec<_> = addresses.iter().zip(&causes).map(|(address, cause)| format!("{address}: {cause}")).collect();
    if is_election {
        return Error::NoLeader(each.join("; "));
    }
    causes.dedup();
    let cause = if causes.len() == 1 { causes.concat() } else { each.join("; ") };
    Error::Unreachable { address: addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(","), cause }
}

/// Keeps a cluster's agents from all asking at the same moment.
fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(1.0 - fastrand::f64() / 2.0)
}
