//! The executor's process only waits, and the test makes its calls for it.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use apportion_mesos::v1::executor::{Call as ExecutorCall, Event as ExecutorEvent};
use apportion_mesos::{Encoding, json};
use apportion_proto::v1::agent_call::Call;
use apportion_proto::v1::agent_event::Event;
use apportion_proto::v1::{ExecutorMessage, Launch, TaskReason, TaskState};
use apportion_types::Operation;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use ureq::http::{Request, Response};

use super::{launch, merged, script, task_info, web};
use crate::fixture::{Cluster, UNTIL_RELEASED, eventually, listing, one, soon, wait_until_dead};
use crate::master::{FRAMEWORK, holding, known};

trials![
    an_executor_runs_tasks_and_trades_messages,
    bad_calls_get_mesoss_codes,
    a_volume_is_in_the_sandbox_while_any_task_holds_it,
    a_new_stream_replaces_the_old_and_replays_once,
    an_executors_end_fails_its_tasks_first,
    an_executor_must_subscribe_in_time,
    a_shutdown_has_its_grace,
    a_task_that_its_executor_kills_for_a_stopping_agent_says_so,
    a_task_is_killed_before_delivery,
    an_executor_that_cannot_start_says_why,
    updates_are_refused_while_too_many_are_unacknowledged,
    a_command_task_and_an_executor_cannot_share_an_id,
    an_executor_subscribes_to_the_next_agent,
    a_task_that_was_not_yet_delivered_waits_for_the_masters_word,
    an_executor_must_subscribe_again_in_time,
    an_executor_that_ends_meanwhile_fails_its_tasks,
    a_shutdown_of_the_machine_fails_no_task,
];

fn executor(command: Value) -> Value {
    json!({"executor_id": {"value": "e"}, "command": command, "shutdown_grace_period": {"nanoseconds": 2e8}})
}

fn task(id: &str) -> Launch {
    launch(id, json!({"task_info": task_info(id, json!({"data": "aGk="})), "executor_info": executor(json!({}))}))
}

/// Its uuid is sixteen bytes that start with `letter`.
fn update(id: &str, state: &str, letter: char) -> Value {
    let uuid = format!("{letter}AAAAAAAAAAAAAAAAAAAAA==");
    json!({"status": {"task_id": {"value": id}, "state": state, "source": "SOURCE_EXECUTOR", "uuid": uuid, "data": "aGk="}})
}

struct Events(mpsc::UnboundedReceiver<Value>);

impl Events {
    async fn expect(&mut self, kind: &str) -> Value {
        let mut event = soon(kind, self.0.recv()).await.unwrap();
        assert_eq!(event["type"], kind, "{event}");
        event[kind.to_lowercase()].take()
    }
}

impl Cluster {
    /// Launches the executor `e` and its task `t`.
    async fn start_executor(&mut self) {
        let command = json!({"value": format!("env > env; touch ready; {UNTIL_RELEASED}; touch ended; exit 3")});
        self.session.launch(launch("executor/e", json!({"executor_info": executor(command)})));
        self.session.launch(task("t"));
        self.until_exists("e", "ready").await;
    }

    async fn call_in(&self, encoding: Encoding, call: Value) -> Response<ureq::Body> {
        let call = merged(json!({"framework_id": {"value": FRAMEWORK}, "executor_id": {"value": "e"}}), call);
        let request = Request::post(format!("http://{}/api/v1/executor", self.registration.address))
            .header("Content-Type", encoding.media_type())
            .header("Accept", encoding.media_type());
        web::send(request.body(encoding.encode(&json::from_value::<ExecutorCall>(&call).unwrap())).unwrap()).await
    }

    async fn call(&self, kind: &str, member: Value) -> u16 {
        self.call_in(Encoding::Json, json!({"type": kind, (kind.to_lowercase()): member})).await.status().as_u16()
    }

    async fn subscribe(&self, encoding: Encoding, subscribe: Value) -> Events {
        let response = self.call_in(encoding, json!({"type": "SUBSCRIBE", "subscribe": subscribe})).await;
        assert_eq!(response.headers()["content-type"], encoding.media_type());
        let (sender, events) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            let mut stream = BufReader::new(response.into_body().into_reader());
            while let Some(Ok(length)) = stream.by_ref().lines().next() {
                let mut record = vec![0; length.parse().unwrap()];
                stream.read_exact(&mut record).unwrap();
                let _ = sender.send(json::to_value(&encoding.decode::<ExecutorEvent>(&record).unwrap()));
            }
        });
        let mut events = Events(events);
        let subscribed = events.expect("SUBSCRIBED").await;
        assert_eq!(subscribed["agent_info"]["id"]["value"], self.registration.agent_id);
        assert_eq!(subscribed["framework_info"]["id"]["value"], FRAMEWORK);
        events
    }

    /// An executor that has been given `t`.
    async fn with_executor() -> (Self, Events) {
        let mut cluster = Self::start().await;
        cluster.start_executor().await;
        let mut events = cluster.subscribe(Encoding::Json, json!({})).await;
        assert_eq!(events.expect("LAUNCH").await["task"]["data"], "aGk=");
        cluster.session.expect("executor/e", TaskState::Running).await;
        (cluster, events)
    }
}

async fn an_executor_runs_tasks_and_trades_messages() {
    let (mut cluster, mut events) = Cluster::with_executor().await;
    let endpoint = format!("MESOS_AGENT_ENDPOINT={}", cluster.registration.address);
    for variable in [&endpoint, "MESOS_EXECUTOR_ID=e", "MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD=200ms"] {
        assert!(cluster.file("e", "env").lines().any(|line| line == variable), "{variable}");
    }
    assert_eq!(cluster.call("UPDATE", update("t", "TASK_RUNNING", 'A')).await, 202);
    let acknowledged = events.expect("ACKNOWLEDGED").await;
    let status = cluster.session.status("t", "RUNNING").await;
    assert_eq!((&status["uuid"], &status["data"]), (&acknowledged["uuid"], &json!("aGk=")));

    let message = ExecutorMessage { framework_id: FRAMEWORK.into(), executor_id: "e".into(), data: b"hi".into() };
    cluster.session.send(Event::Message(message.clone()));
    assert_eq!(cluster.call("MESSAGE", events.expect("MESSAGE").await).await, 202);
    assert_eq!(cluster.session.call().await, Some(Call::Message(message)));

    cluster.session.kill_within("t", Some(1.0));
    assert_eq!(events.expect("KILL").await["kill_policy"]["grace_period"]["nanoseconds"], 1_000_000_000);
    for (state, letter) in [("TASK_KILLED", 'B'), ("TASK_FINISHED", 'C')] {
        assert_eq!(cluster.call("UPDATE", update("t", state, letter)).await, 202);
    }
    cluster.session.status("t", "KILLED").await;
    cluster.touch("e", "released");
    cluster.session.expect("executor/e", TaskState::Failed).await;
}

async fn bad_calls_get_mesoss_codes() {
    let mut cluster = Cluster::start().await;
    assert_eq!(cluster.call("SUBSCRIBE", json!({})).await, 400);
    cluster.start_executor().await;
    assert_eq!(cluster.call("UPDATE", update("t", "TASK_RUNNING", 'A')).await, 403);
    assert_eq!(cluster.call("SUBSCRIBE", Value::Null).await, 400);
    assert_eq!(cluster.get("/api/v1/executor").await.status(), 405);
    for flaw in [
        json!({"uuid": "AAAA"}),
        json!({"source": "SOURCE_AGENT"}),
        json!({"state": "TASK_STAGING"}),
        json!({"executor_id": {"value": "other"}}),
    ] {
        let status = merged(update("t", "TASK_RUNNING", 'A')["status"].take(), flaw);
        assert_eq!(cluster.call("UPDATE", json!({"status": status})).await, 400);
    }
}

async fn a_volume_is_in_the_sandbox_while_any_task_holds_it() {
    let (mut cluster, volume) = (Cluster::with(listing("disk(db):8")).await, "disk(db)[volume=v shared]:8");
    cluster.finish(Operation::CreateVolume(one(volume))).await;
    cluster.start_executor().await;
    for id in ["a", "b"] {
        cluster.session.launch(holding(volume, task(id)));
    }
    for (id, is_left) in [("a", true), ("b", false)] {
        cluster.until_exists("e", "v").await;
        cluster.session.kill(id);
        cluster.session.status(id, "KILLED").await;
        assert_eq!(cluster.latest("e").join("v").exists(), is_left);
    }
}

async fn a_new_stream_replaces_the_old_and_replays_once() {
    let (mut cluster, mut old) = Cluster::with_executor().await;
    cluster.call("UPDATE", update("t", "TASK_STARTING", 'A')).await;
    old.expect("ACKNOWLEDGED").await;
    cluster.session.launch(task("missed"));
    old.expect("LAUNCH").await;
    let replayed = [update("t", "TASK_STARTING", 'A'), update("t", "TASK_RUNNING", 'B')];
    let mut new = cluster.subscribe(Encoding::Protobuf, json!({"unacknowledged_updates": replayed})).await;
    assert_eq!(soon("the old stream to end", old.0.recv()).await, None);
    for state in ["STARTING", "RUNNING"] {
        new.expect("ACKNOWLEDGED").await;
        cluster.session.status("t", state).await;
    }
    cluster.session.status("missed", "DROPPED").await;
}

async fn an_executors_end_fails_its_tasks_first() {
    let (mut cluster, _events) = Cluster::with_executor().await;
    cluster.touch("e", "released");
    assert_eq!(cluster.session.status("t", "FAILED").await["reason"], "REASON_EXECUTOR_TERMINATED");
    assert_eq!(cluster.session.expect("executor/e", TaskState::Failed).await.exit_code, Some(3 << 8));
    cluster.session.refused(task("late"), "DROPPED", "EXECUTOR_TERMINATED").await;
}

async fn an_executor_must_subscribe_in_time() {
    let mut cluster = Cluster::with(|options| options.executor_registration_timeout = Duration::from_secs(1)).await;
    cluster.session.launch(launch("executor/e", json!({"executor_info": executor(json!({"value": UNTIL_RELEASED}))})));
    cluster.session.refused(task("t"), "FAILED", "EXECUTOR_REGISTRATION_TIMEOUT").await;
    assert_eq!(cluster.session.expect("executor/e", TaskState::Failed).await.exit_code, Some(9));
}

async fn a_shutdown_has_its_grace() {
    let (mut cluster, mut events) = Cluster::with_executor().await;
    let since = std::time::Instant::now();
    cluster.session.kill("executor/e");
    events.expect("SHUTDOWN").await;
    cluster.session.status("t", "FAILED").await;
    assert_eq!(cluster.session.expect("executor/e", TaskState::Killed).await.exit_code, Some(9));
    assert!(since.elapsed() >= Duration::from_millis(200));
}

async fn a_task_that_its_executor_kills_for_a_stopping_agent_says_so() {
    let mut cluster = Cluster::start().await;
    let patient = json!({"shutdown_grace_period": {"nanoseconds": 6e10}});
    let info = merged(executor(json!({"value": format!("touch ready; {UNTIL_RELEASED}")})), patient);
    cluster.session.launch(launch("executor/e", json!({"executor_info": info})));
    cluster.session.launch(task("t"));
    cluster.until_exists("e", "ready").await;
    let mut events = cluster.subscribe(Encoding::Json, json!({})).await;
    events.expect("LAUNCH").await;

    cluster.agent.shutdown.cancel();
    events.expect("SHUTDOWN").await;
    cluster.call("UPDATE", update("t", "TASK_KILLED", 'A')).await;
    let end = cluster.session.ending().await;
    assert_eq!((end.state(), end.reason()), (TaskState::Killed, TaskReason::AgentStopped));
    cluster.touch("e", "released");
}

async fn a_task_is_killed_before_delivery() {
    let mut cluster = Cluster::start().await;
    cluster.start_executor().await;
    cluster.session.kill("t");
    assert_eq!(cluster.session.status("t", "KILLED").await["reason"], "REASON_TASK_KILLED_DURING_LAUNCH");
    cluster.subscribe(Encoding::Json, json!({})).await.expect("SHUTDOWN").await;
}

async fn an_executor_that_cannot_start_says_why() {
    let mut cluster = Cluster::start().await;
    let command = json!({"value": "true", "user": "no-such-user"});
    cluster.session.launch(launch("executor/e", json!({"executor_info": executor(command)})));
    assert!(cluster.session.refused(task("t"), "FAILED", "CONTAINER_LAUNCH_FAILED").await.contains("no-such-user"));
    cluster.session.expect("executor/e", TaskState::Failed).await;
}

async fn updates_are_refused_while_too_many_are_unacknowledged() {
    let (mut cluster, _events) = Cluster::with_executor().await;
    let numbered = |number: usize| {
        let mut update = update("t", "TASK_RUNNING", 'A');
        update["status"]["uuid"] = format!("{number:021}A==").into();
        update
    };
    let replayed: Vec<_> = (0..300).map(numbered).collect();
    let _events = cluster.subscribe(Encoding::Json, json!({"unacknowledged_updates": replayed})).await;
    assert_eq!(cluster.call("UPDATE", numbered(256)).await, 503);

    cluster.session.status("t", "RUNNING").await;
    let retry = async { while cluster.call("UPDATE", numbered(256)).await != 202 {} };
    soon("room for one more update", retry).await;
    assert_eq!(cluster.call("UPDATE", numbered(257)).await, 503);
    assert_eq!(cluster.call("UPDATE", update("t", "TASK_FINISHED", 'B')).await, 202);
    for _ in 0..256 {
        cluster.session.expect("t", TaskState::Running).await;
    }
    cluster.session.expect("t", TaskState::Finished).await;
}

async fn a_command_task_and_an_executor_cannot_share_an_id() {
    let (mut cluster, _events) = Cluster::with_executor().await;
    let message = cluster.session.refused(script("e", "true"), "ERROR", "TASK_INVALID").await;
    assert!(message.starts_with("task_id: an executor"), "{message}");

    let mut cluster = Cluster::start().await;
    cluster.session.begin(script("e", UNTIL_RELEASED)).await;
    cluster.session.launch(launch("executor/e", json!({"executor_info": executor(json!({"value": "true"}))})));
    let message = cluster.session.refused(task("t"), "ERROR", "TASK_INVALID").await;
    assert!(message.starts_with("executor_id: a command task"), "{message}");
    let end = cluster.session.expect("executor/e", TaskState::Failed).await;
    cluster.session.acknowledge(&end);
    cluster.touch("e", "released");
    cluster.session.status("e", "FINISHED").await;
    cluster.start_executor().await;
}

async fn an_executor_subscribes_to_the_next_agent() {
    let (mut cluster, mut old) = Cluster::with_executor().await;
    let replayed = [update("t", "TASK_STARTING", 'A'), update("t", "TASK_RUNNING", 'B')];
    cluster.call("UPDATE", replayed[0].clone()).await;
    old.expect("ACKNOWLEDGED").await;
    let starting = cluster.session.status("t", "STARTING").await;
    for id in ["silent", "missed"] {
        cluster.session.launch(task(id));
        old.expect("LAUNCH").await;
    }
    cluster.session.kill("t");
    old.expect("KILL").await;

    let mut cluster = cluster.detach().await.resume().await;
    cluster.session.expect("executor/e", TaskState::Running).await;
    cluster.session.launch(task("new"));
    let unacknowledged =
        json!({"unacknowledged_updates": replayed, "unacknowledged_tasks": [task_info("silent", json!({}))]});
    let mut events = cluster.subscribe(Encoding::Json, unacknowledged).await;
    for kind in ["ACKNOWLEDGED", "ACKNOWLEDGED", "KILL"] {
        events.expect(kind).await;
    }
    assert_eq!(events.expect("LAUNCH").await["task"]["task_id"]["value"], "new");
    assert_eq!(cluster.session.status("t", "RUNNING").await["container_status"], starting["container_status"]);
    assert_eq!(cluster.session.status("missed", "DROPPED").await["reason"], "REASON_AGENT_RESTARTED");
    cluster.call("UPDATE", update("silent", "TASK_FINISHED", 'C')).await;
    cluster.session.status("silent", "FINISHED").await;
}

async fn a_task_that_was_not_yet_delivered_waits_for_the_masters_word() {
    let mut cluster = Cluster::start().await;
    cluster.start_executor().await;
    let cluster = cluster.detach().await.resume().await;
    assert_eq!(known(&cluster.registration), [("executor/e", TaskState::Staging)]);

    let mut events = cluster.subscribe(Encoding::Json, json!({})).await;
    cluster.session.launch(task("t"));
    assert_eq!(events.expect("LAUNCH").await["task"]["task_id"]["value"], "t");
}

async fn an_executor_must_subscribe_again_in_time() {
    let mut away = Cluster::with_executor().await.0.detach().await;
    away.options.executor_registration_timeout = Duration::from_millis(100);
    let mut cluster = away.resume().await;
    cluster.session.expect("executor/e", TaskState::Running).await;
    assert_eq!(cluster.session.status("t", "FAILED").await["reason"], "REASON_EXECUTOR_REREGISTRATION_TIMEOUT");
    cluster.session.expect("executor/e", TaskState::Failed).await;
}

async fn an_executor_that_ends_meanwhile_fails_its_tasks() {
    let (cluster, _events) = Cluster::with_executor().await;
    let sandbox = cluster.latest("e");
    let away = cluster.detach().await;
    std::fs::write(sandbox.join("released"), "").unwrap();
    eventually("the executor to end", || sandbox.join("ended").exists().then_some(())).await;

    let updates = crate::recovery::gather(&mut away.resume().await.session, 3).await;
    assert_eq!(updates[&("t".into(), 1)].message, "Executor terminated: it exited with status 3");
    assert_eq!(updates[&("executor/e".into(), 2)].exit_code, Some(3 << 8));
}

async fn a_shutdown_of_the_machine_fails_no_task() {
    let cluster = Cluster::start().await;
    let command = json!({"value": format!("echo $$ $PPID > pids; touch ready; {UNTIL_RELEASED}")});
    cluster.session.launch(launch("executor/e", json!({"executor_info": executor(command.clone())})));
    cluster.session.launch(task("t"));
    cluster.session.launch(super::task("command", json!({"command": command})));
    let mut pids = String::new();
    for id in ["e", "command"] {
        cluster.until_exists(id, "ready").await;
        pids += &cluster.file(id, "pids");
    }
    cluster.subscribe(Encoding::Json, json!({})).await.expect("LAUNCH").await;
    let away = cluster.detach().await;
    for pid in pids.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()) {
        kill_process(pid, Signal::TERM).unwrap();
        wait_until_dead(pid).await;
    }

    let (mut cluster, mut ends) = (away.resume().await, Vec::new());
    while ends.len() < 2 {
        let update = cluster.session.update().await;
        let is_live = matches!(update.state(), TaskState::Starting | TaskState::Running);
        ends.extend((!is_live && update.task_id != "executor/e").then(|| (update.task_id.clone(), update.state())));
    }
    ends.sort();
    assert_eq!(ends, [("command".into(), TaskState::Killed), ("t".into(), TaskState::Lost)]);
}
