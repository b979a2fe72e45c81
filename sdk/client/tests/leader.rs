//! Finding the leader among masters that only say who leads.

use std::net::TcpListener;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use apportion_client::{Connector, Error};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

/// A follower at first. It has a thread of its own, so that it can be frozen.
struct Master {
    address: String,
    health: HealthReporter,
    leader: Arc<Mutex<Option<String>>>,
    thread: Handle,
    _stops_when_dropped: oneshot::Sender<()>,
}

impl Master {
    async fn start() -> Self {
        let (health, service) = tonic_health::server::health_reporter();
        health.set_service_status("", ServingStatus::NotServing).await;
        let leader = Arc::new(Mutex::new(None::<String>));
        let known = leader.clone();
        let router = Routes::new(service).into_axum_router().fallback(move || {
            let mut status = Status::unavailable("it follows");
            if let Some(leader) = &*known.lock().unwrap() {
                status.metadata_mut().insert("apportion-leader", leader.parse().unwrap());
            }
            async { status.into_http::<tonic::body::Body>() }
        });

        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (thread, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let incoming = (thread.enter(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap()).1;
        let address = incoming.local_addr().unwrap().to_string();
        thread.spawn(Server::builder().add_routes(router.into()).serve_with_incoming(incoming));
        thread::spawn(move || runtime.block_on(stopped));
        Self { address, health, leader, thread, _stops_when_dropped: stop }
    }

    async fn lead(&self) {
        self.health.set_service_status("", ServingStatus::Serving).await;
    }

    fn follow(&self, leader: &str) {
        *self.leader.lock().unwrap() = Some(leader.to_owned());
    }

    /// Until the result is dropped.
    fn freeze(&self) -> mpsc::Sender<()> {
        let (thaw, thawed) = mpsc::channel();
        self.thread.spawn(async move { thawed.recv() });
        thaw
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out")
}

fn connector(addresses: &[&str]) -> Connector {
    Connector::new(&addresses.join(",")).unwrap()
}

#[tokio::test]
async fn a_follower_points_to_a_leader_that_is_not_listed() {
    let (follower, leader) = (Master::start().await, Master::start().await);
    leader.lead().await;
    follower.follow(&leader.address);
    assert_eq!(connector(&[&follower.address]).connect().await.unwrap().address(), leader.address);
}

#[tokio::test]
async fn an_election_is_waited_for_although_the_old_leader_says_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (old, next) = (silent.local_addr().unwrap().to_string(), Master::start().await);
    next.follow(&old);
    let masters = connector(&[&old, &next.address]);
    let election = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        next.lead().await;
    };
    assert_eq!(tokio::join!(masters.connect(), election).0.unwrap().address(), next.address);
}

#[tokio::test]
async fn followers_that_point_at_each_other_are_given_up() {
    let (one, other) = (Master::start().await, Master::start().await);
    one.follow(&other.address);
    other.follow(&one.address);
    let error = soon(connector(&[&one.address]).connect()).await.unwrap_err();
    assert_eq!(error, Error::NoLeader(format!("{}: it follows; {}: it follows", one.address, other.address)));
}

#[tokio::test]
async fn a_frozen_leader_is_given_up_only_once_another_leads() {
    let (old, next) = (Master::start().await, Master::start().await);
    old.lead().await;
    next.follow(&old.address);
    let leader = connector(&[&old.address, &next.address]).connect().await.unwrap();
    let _frozen = old.freeze();
    let mut replaced = std::pin::pin!(leader.replaced());
    tokio::time::timeout(Duration::from_secs(4), &mut replaced).await.unwrap_err();
    next.lead().await;
    soon(replaced).await;
}
