//! The driver on a store that stalls and fails.

use apportion_access::Caller;
use apportion_core::{Demand, JobSpec};
use apportion_store::Memory;
use apportion_types::Command;
use tokio::time::{sleep, timeout};

use super::tests::{Script, agent_on, driver_on};
use super::*;
use crate::error::Unavailable::{self, Stopped};
use crate::outbox::Ending;

/// Long enough for an answer that is not held back to arrive, as a rule.
const MOMENT: Duration = Duration::from_millis(200);

async fn start(memory: &Memory) -> (Handle, Script) {
    let (driver, script) = driver_on(memory);
    let (handle, _ended) = driver.spawn(CancellationToken::new()).unwrap();
    handle.ask(|_| ()).await.unwrap();
    (handle, script)
}

async fn submit(handle: &Handle, name: &str) -> Result<(), Unavailable> {
    let demand = Demand { size: "cpus:1".parse().unwrap(), count: 1, ..Demand::default() };
    let spec = JobSpec { name: name.into(), demand, command: Arc::new(Command::new(["true"])), ..JobSpec::default() };
    handle.ask(|driver| drop(driver.submit_job(&Caller::ANYBODY, spec).unwrap())).await
}

fn saved_jobs(memory: &Memory) -> Vec<String> {
    driver_on(memory).0.cluster.view().jobs().iter().map(|it| it.job.name.to_string()).collect()
}

#[tokio::test]
async fn replies_and_events_wait_for_the_store_and_reads_do_not_for_long() {
    let memory = Memory::default();
    let (handle, _script) = start(&memory).await;
    memory.set_stalled(true);
    let mut submitted = pin!(submit(&handle, "held"));
    assert!(timeout(MOMENT, &mut submitted).await.is_err());
    let (outbox, mut events) = handle.outbox();
    handle.admit(|driver| driver.register(agent_on("host"), outbox)).await.unwrap();
    assert_eq!(handle.look(|driver| driver.cluster.view().summary().live_jobs).await, Ok(1));
    assert!(events.drain().0.is_empty() && saved_jobs(&memory).is_empty());

    memory.set_stalled(false);
    submitted.await.unwrap();
    assert_eq!(saved_jobs(&memory), ["held"]);
    let first = std::future::poll_fn(|context| events.poll_next(context)).await;
    assert!(matches!(first, Ok(AgentEvent::Registered)));
    assert_eq!(driver_on(&memory).0.cluster.view().agents().len(), 1);
}

#[tokio::test]
async fn a_failing_store_has_changes_refused_until_it_recovers() {
    let memory = Memory::default();
    let (handle, _script) = start(&memory).await;
    memory.set_failing(true);
    assert!(matches!(submit(&handle, "in doubt").await, Err(Unavailable::Unsaved(_))));
    assert!(matches!(submit(&handle, "refused").await, Err(Unavailable::ReadOnly(_))));
    let (outbox, mut events) = handle.outbox();
    handle.admit(|driver| driver.register(agent_on("host"), outbox)).await.unwrap_err();
    assert!(matches!(events.drain().1, Some(Ending::Unavailable(Unavailable::ReadOnly(_)))));
    let failure = || handle.look(|driver| driver.store_failure().map(str::to_owned));
    assert!(failure().await.unwrap().unwrap().contains("no space left"));

    memory.set_failing(false);
    while failure().await.unwrap().is_some() {
        sleep(MOMENT / 10).await;
    }
    submit(&handle, "later").await.unwrap();
    assert_eq!(saved_jobs(&memory), ["in doubt", "later"]);
}

#[tokio::test]
async fn what_is_held_back_when_the_driver_ends_is_never_said() {
    let memory = Memory::default();
    let (handle, _script) = start(&memory).await;
    memory.set_stalled(true);
    let mut submitted = pin!(submit(&handle, "lost"));
    assert!(timeout(MOMENT, &mut submitted).await.is_err());
    handle.tell(|_| panic!("a bug")).await.unwrap();
    assert_eq!(submitted.await, Err(Stopped));
}

#[tokio::test]
async fn records_come_back_under_their_own_prefix() {
    let memory = Memory::default();
    let (handle, _script) = start(&memory).await;
    let put = |driver: &mut Driver| ["a/1", "a/2", "ab/3"].map(|key| driver.save_record(key, Some(vec![7])));
    handle.ask(put).await.unwrap();
    handle.ask(|driver| driver.save_record("a/1", None)).await.unwrap();
    assert_eq!(Vec::from_iter(records_under(&memory.snapshot().contents, "a/")), [("2", &[7][..])]);
}
