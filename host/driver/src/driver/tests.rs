//! Orders of events that are hard to force from outside the process.

use std::sync::mpsc as blocking;

use apportion_access::Caller;
use apportion_core::{
    AgentSpec, Effect, Fault, JOBS_FRAMEWORK, KnownTask, Policy, PolicyKind, Proposal, Registration, RoundInput,
    Subscription, Wanted,
};
use apportion_store::Memory;
use apportion_types::{Operation, OperationState, TaskState};
use tokio::sync::oneshot::error::TryRecvError;

use super::*;
use crate::outbox::Ending;
use crate::policy::{PolicyManager, default_policies};
use crate::testing::outbox;

/// A policy that announces each round, and then waits to be told what to propose.
struct ScriptedPolicy {
    began: mpsc::UnboundedSender<()>,
    proposals: blocking::Receiver<Proposal>,
}

impl Policy for ScriptedPolicy {
    fn wanted(&self, _: Time) -> Wanted {
        Wanted::default()
    }

    fn propose(&mut self, _: RoundInput) -> Proposal {
        let _ = self.began.send(());
        self.proposals.recv().expect("the script has ended")
    }
}

impl super::rounds::Tunable for ScriptedPolicy {
    fn tune(&mut self, _: apportion_runtime::Plugin) {}
}

pub(super) struct Script {
    began: mpsc::UnboundedReceiver<()>,
    proposals: blocking::Sender<Proposal>,
}

fn driver() -> (Driver, Script) {
    driver_on(&Memory::default())
}

pub(super) fn driver_on(memory: &Memory) -> (Driver, Script) {
    let ((announce, began), (proposals, orders)) = (mpsc::unbounded_channel(), blocking::channel());
    let (store, contents) = memory.open();
    let clock = Clock::start();
    let records = contents.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
    let cluster = Cluster::restore(Default::default(), Default::default(), clock.now(), records).unwrap();
    let policies = PolicyManager::restore(default_policies(), Arc::default(), &contents, clock.now()).unwrap();
    let front_ends = vec![Box::<Recorder>::default() as _];
    let mut driver = Driver::restore(cluster, clock, store, &contents, policies, front_ends, Arc::default()).unwrap();
    driver.rounds.idle = Some(Box::new(ScriptedPolicy { began: announce, proposals: orders }));
    (driver, Script { began, proposals })
}

/// A front end that notes what it hears of frameworks, and tears down each one that disconnects.
#[derive(Default)]
struct Recorder(Vec<String>);

impl FrontEnd for Recorder {
    fn observe(&mut self, driver: &mut Driver, event: &Event) {
        match event {
            Event::Subscribed { framework, api, .. } => self.0.push(format!("{framework} on {api}")),
            Event::Disconnected { framework } => driver.cluster.teardown(framework).unwrap(),
            Event::Effect(Effect::FrameworkRemoved { framework }) => self.0.push(format!("{framework} removed")),
            _ => {}
        }
    }
}

fn limit(text: &str) -> QuotaChange {
    QuotaChange { role: "r".parse().unwrap(), guarantee: None, limit: Some(text.parse().unwrap()), force: false }
}

#[tokio::test]
async fn a_front_end_hears_what_it_has_caused_once_its_turn_is_over() {
    let (mut driver, _) = driver();
    let subscription = Subscription { id: Some("f".into()), failover: Duration::from_secs(60), ..Default::default() };
    driver.with(|recorder: &mut Recorder, driver| {
        let id = driver.subscribe("test", "", subscription).unwrap();
        driver.disconnect_framework(&id, None);
        assert!(recorder.0.is_empty());
    });
    assert_eq!(driver.front_end::<Recorder>().0, ["f on test", "f removed"]);
}

#[tokio::test]
async fn a_superseded_agent_connection_changes_nothing() {
    let (mut driver, _) = driver();
    let spec = AgentSpec { id: "a".into(), ..AgentSpec::default() };
    let registration = Registration::new(spec, "cpus:1".parse().unwrap());
    let ((first, mut old_events), (second, mut new_events)) = (outbox(), outbox());
    let old = driver.register(registration.clone(), first).unwrap();
    driver.register(registration, second).unwrap();

    driver.agent_called(&old, Ok(AgentCall::Unregister));
    driver.agent_disconnected(&old, Ending::Done);
    driver.carry_out_effects();

    assert_eq!((old_events.drain().1, new_events.drain().1), (Some(Ending::Superseded), None));
    assert!(driver.cluster.view().agents()[0].connected);
}

/// The agent `a`, as it registers from this host.
pub(super) fn agent_on(host: &str) -> Registration {
    let spec = AgentSpec { id: "a".into(), incarnation: host.into(), hostname: host.into(), ..AgentSpec::default() };
    Registration::new(spec, "cpus:4".parse().unwrap())
}

#[tokio::test]
async fn an_agents_id_is_its_own_until_its_stream_closes() {
    let (mut driver, _) = driver();
    let ((first, mut events), (second, mut refused)) = (outbox(), outbox());
    let old = driver.register(agent_on("original"), first).unwrap();
    assert!(driver.register(agent_on("clone"), second).is_none());
    assert!(matches!(refused.drain().1, Some(Ending::IdInUse(_))));
    assert_eq!((events.drain().1, driver.cluster.view().agents()[0].spec.hostname.as_str()), (None, "original"));

    // The driver hears of the disconnection only after the restarted agent has called.
    drop(events);
    let (third, _events) = outbox();
    driver.register(agent_on("restarted"), third).unwrap();
    driver.agent_disconnected(&old, Ending::Done);
    assert!(driver.cluster.view().agents()[0].connected);
}

#[tokio::test]
async fn a_forgotten_jobs_id_means_its_adopted_tasks_and_no_others() {
    let (mut driver, _) = driver();
    let ids = ["job-x-1.0", "job-x-1.1", "job-x-10.0"].map(|id| (JOBS_FRAMEWORK, id));
    let tasks = ids.into_iter().chain([("f", "job-x-1.2")]).zip(1..).map(|((framework, id), launch_id)| KnownTask {
        payload: None,
        user: None,
        launch_id,
        framework: framework.into(),
        id: id.into(),
        name: "old".into(),
        role: "r".parse().unwrap(),
        resources: "cpus:1".parse().unwrap(),
        gpus: Vec::new(),
        state: TaskState::Running,
    });
    let (outbox, mut events) = outbox();
    driver.register(Registration { tasks: tasks.collect(), ..agent_on("host") }, outbox).unwrap();

    let listed = driver
        .list_tasks("", Some("job-x-1"), &Default::default(), &apportion_core::Paging::ALL)
        .unwrap()
        .tasks
        .into_items();
    assert_eq!(Vec::from_iter(listed.iter().map(|task| &*task.launch.task)), ["job-x-1.0", "job-x-1.1"]);
    assert!(matches!(driver.kill(&Caller::ANYBODY, None, "job-x-1"), Ok(Killed::Job { already_ended: false, .. })));
    driver.kill(&Caller::ANYBODY, None, "job-x").unwrap_err();
    driver.carry_out_effects();
    let events = events.drain().0;
    let killed = events
        .iter()
        .filter_map(|event| if let AgentEvent::Kill { launch, .. } = event { Some(launch.id) } else { None });
    assert_eq!(Vec::from_iter(killed), [1, 2]);
}

#[tokio::test]
async fn a_task_that_is_not_remembered_is_found_through_its_agent() {
    let (mut driver, _) = driver();
    driver.register(agent_on("host"), outbox().0).unwrap();
    assert_eq!(driver.locate_task(&Caller::ANYBODY, Some("f"), "t", "a").unwrap().1.hostname, "host");
    assert!(matches!(
        driver.locate_task(&Caller::ANYBODY, Some("f"), "t", "b"),
        Err(apportion_core::Error::NotFound(_))
    ));
    assert!(matches!(
        driver.locate_task(&Caller::ANYBODY, Some("f"), "..", "a"),
        Err(apportion_core::Error::Invalid(_))
    ));
}

#[tokio::test]
async fn an_operator_hears_of_an_operation_whose_agent_leaves_first() {
    let (mut driver, _) = driver();
    let (outbox, mut events) = outbox();
    driver.register(agent_on("host"), outbox).unwrap();
    let reserve = Operation::Reserve("cpus(r dynamic):1".parse().unwrap());
    let mut ended = driver.operate("host", reserve, false).unwrap().ended;
    assert_eq!(ended.try_recv().unwrap_err(), TryRecvError::Empty);

    driver.maintain("a", Maintenance::MarkGone).unwrap();
    driver.carry_out_effects();
    assert_eq!(ended.try_recv().unwrap().state, OperationState::Gone);
    assert!(driver.operation_waiters.is_empty());
    assert!(
        matches!(events.drain(), (sent, Some(Ending::Refused(_))) if matches!(sent[..], [_, AgentEvent::Apply(_), AgentEvent::Dismiss { .. }]))
    );
}

#[tokio::test]
async fn a_quota_change_is_answered_by_a_round_that_began_after_it() {
    let (driver, mut script) = driver();
    let (handle, _ended) = driver.spawn(CancellationToken::new()).unwrap();
    let first = handle.ask(|driver| driver.set_quota(limit("cpus:2"))).await.unwrap().unwrap();
    script.began.recv().await.unwrap();

    // The policy is stuck in its round, and the driver still answers.
    let mut second = handle.ask(|driver| driver.set_quota(limit("cpus:1"))).await.unwrap().unwrap();
    script.proposals.send(Proposal::default()).unwrap();
    assert!(first.await.unwrap().is_ok());
    script.began.recv().await.unwrap();
    assert_eq!(second.try_recv().unwrap_err(), TryRecvError::Empty);

    let fault =
        Fault { kind: PolicyKind::Reclaimer, policy: "scripted".into(), cause: "it trapped".into(), timed_out: false };
    let mut proposal = Proposal::default();
    proposal.report(fault.clone());
    script.proposals.send(proposal).unwrap();
    assert_eq!(second.await.unwrap().unwrap_err(), fault);

    // A round that goes by while the reclaimer waits to be started again is no success either.
    let third = handle.ask(|driver| driver.set_quota(limit("cpus:0"))).await.unwrap().unwrap();
    // One may be taken by a round that was due already.
    (0..2).for_each(|_| script.proposals.send(Proposal::default()).unwrap());
    assert_eq!(third.await.unwrap().unwrap_err(), fault);
}

#[tokio::test]
async fn a_panic_on_the_policy_thread_ends_the_driver() {
    let (driver, script) = driver();
    drop(script);
    let (handle, ended) = driver.spawn(CancellationToken::new()).unwrap();
    handle.tell(|driver| drop(driver.set_quota(limit("cpus:1")))).await.unwrap();
    assert!(matches!(ended.await, Err(Error::Panicked { thread: "policy" })));
}

#[tokio::test]
async fn a_panic_on_the_core_thread_ends_the_driver_and_its_streams() {
    let (mut driver, _script) = driver();
    let (outbox, mut events) = outbox();
    driver.register(agent_on("host"), outbox).unwrap();
    let (handle, ended) = driver.spawn(CancellationToken::new()).unwrap();
    assert!(handle.ask::<()>(|_| panic!("a bug")).await.is_err());
    handle.stopped().await;
    assert!(matches!(ended.await, Err(Error::Panicked { thread: "core" })));
    assert_eq!(events.drain().1, Some(Ending::MASTER_STOPPED));
}
