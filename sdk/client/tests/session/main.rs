//! What the client sends, and when.

mod mock;

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use apportion_client::types::{Command, Role};
use apportion_client::{Demand, Error, Event, Filter, Framework, OfferPool, Subscription, Task};
use apportion_proto::v1::framework_call::{self as call, Call};
use apportion_proto::v1::{self, framework_event as wire};
use mock::{Master, soon};
use tonic::Status;

fn update(sequence: u64) -> wire::Event {
    let state = v1::TaskState::Running.into();
    wire::Event::Update(v1::TaskStatus { task_id: "t".into(), state, sequence, ..Default::default() })
}

fn offers(ids: &[&str]) -> wire::Event {
    let offers = ids.iter().map(|&id| v1::Offer { id: id.into(), ..Default::default() }).collect();
    wire::Event::Offers(wire::Offers { offers })
}

fn acknowledgement(sequence: u64) -> Option<Call> {
    Some(Call::Acknowledge(call::Acknowledge { task_id: "t".into(), sequence }))
}

fn kill(task_id: &str) -> Option<Call> {
    Some(Call::Kill(call::Kill { task_id: task_id.into() }))
}

fn role(name: &str) -> Role {
    name.parse().unwrap()
}

fn poll_once_and_cancel(future: impl Future) {
    assert!(pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test]
async fn an_update_is_acknowledged_only_when_the_next_event_is_asked_for() {
    let (mut framework, mut session) = Master::start().connect(Subscription::new("test")).await;
    [update(7), update(0), offers(&[])].into_iter().for_each(|event| session.send(event));
    for marker in ["first", "second", "third"] {
        soon(framework.next()).await.unwrap();
        framework.kill(marker).await.unwrap();
    }
    // The master's own update, with sequence 0, gets no acknowledgement.
    for expected in [kill("first"), acknowledgement(7), kill("second"), kill("third")] {
        assert_eq!(session.call().await, expected);
    }
}

#[tokio::test]
async fn a_cancelled_wait_loses_no_event_and_repeats_no_acknowledgement() {
    let (mut framework, mut session) = Master::start().connect(Subscription::new("test")).await;
    session.send(update(1));
    soon(framework.next()).await.unwrap();
    poll_once_and_cancel(framework.next());
    poll_once_and_cancel(framework.next());
    session.send(update(2));
    assert!(matches!(soon(framework.next()).await, Ok(Event::Update(_))));

    let master = async move {
        for expected in [acknowledgement(1), acknowledgement(2), None] {
            assert_eq!(session.call().await, expected);
        }
    };
    assert_eq!(tokio::join!(soon(framework.close()), master).0, Ok(()));
}

#[tokio::test]
async fn teardown_acknowledges_and_waits_for_the_master_to_close() {
    let (mut framework, mut session) = Master::start().connect(Subscription::new("test")).await;
    session.send(update(1));
    soon(framework.next()).await.unwrap();
    let teardown = tokio::spawn(framework.teardown());
    assert_eq!(session.call().await, acknowledgement(1));
    assert_eq!(session.call().await, Some(Call::Teardown(call::Teardown {})));
    assert!(!teardown.is_finished());
    drop(session);
    assert_eq!(soon(teardown).await.unwrap(), Ok(()));
}

#[tokio::test]
async fn an_offer_rescinded_at_once_is_never_launched_on() {
    let (mut framework, mut session) = Master::start().connect(Subscription::new("test")).await;
    session.send(offers(&["o1", "o2"]));
    session.events.send(Ok(v1::FrameworkEvent { event: None })).unwrap();
    session.send(wire::Event::Rescinded(wire::Rescinded { offer_id: "o1".into(), reason: "limit".into() }));
    let mut pool = OfferPool::new();
    for _ in 0..2 {
        pool.apply(&soon(framework.next()).await.unwrap());
    }
    let task = Task::new("t", "cpus:1".parse().unwrap(), Command::new(["true"]));
    framework.accept(pool.take_all(|_| true), [task], Filter::NONE).await.unwrap();

    let Some(Call::Accept(accept)) = session.call().await else { panic!("expected an accept") };
    assert_eq!((accept.offer_ids, accept.refuse_seconds), (vec!["o2".to_owned()], Some(0.0)));
    assert_eq!(accept.tasks[0].task_id, "t");
}

#[tokio::test]
async fn a_request_carries_its_whole_shape() {
    let (mut framework, mut session) = Master::start().connect(Subscription::new("test")).await;
    let demand = Demand::new("gpus:0.5".parse().unwrap()).count(3).role(role("ml")).priority(-1).gang(true);
    let demand = demand.constraint("rack=a".parse().unwrap()).estimate(Duration::from_secs(9));
    framework.request("r", demand).await.unwrap();
    let expected = v1::Demand {
        role: "ml".into(),
        size: [("gpus".into(), 0.5)].into(),
        count: 3,
        priority: -1,
        constraints: vec!["rack=a".into()],
        estimate_seconds: Some(9.0),
        gang: true,
    };
    let request = call::Request { request_id: "r".into(), demand: Some(expected) };
    assert_eq!(session.call().await, Some(Call::Request(request)));
}

#[tokio::test]
async fn reconnecting_keeps_the_id_and_the_suppressed_roles() {
    let mut master = Master::start();
    let subscription = Subscription::new("test").role(role("a")).suppressed_role(role("b"));
    let (mut framework, session) = master.connect(subscription).await;
    framework.suppress(&[]).await.unwrap();
    framework.revive(&[role("b")]).await.unwrap();
    framework.revive(&[role("a"), role("not-ours")]).await.unwrap();
    session.events.send(Err(Status::unavailable("shutting down"))).unwrap();
    let lost = Error::Disconnected("shutting down".into());
    assert_eq!(soon(framework.next()).await, Err(lost.clone()));
    assert_eq!(framework.kill("t").await, Err(lost));

    let (reconnected, (_session, subscribe)) = tokio::join!(soon(framework.reconnect()), master.admit());
    assert_eq!(reconnected, Ok(()));
    assert_eq!((subscribe.framework_id.as_str(), subscribe.suppressed_roles), ("f1", vec!["a".to_owned()]));
    assert!(matches!(soon(framework.next()).await, Ok(Event::Subscribed { .. })));
}

#[tokio::test]
async fn a_rejected_subscription_gives_the_masters_reason() {
    let mut master = Master::start();
    let address = master.address.clone();
    let reject = async { master.session().await.events.send(Err(Status::invalid_argument("bad id"))).unwrap() };
    let (framework, ()) = tokio::join!(soon(Framework::connect(&address, Subscription::new("test"))), reject);
    assert_eq!(framework.unwrap_err(), Error::Rejected("bad id".into()));
}
