use std::time::Duration;

use apportion_agent::AgentOptions;
use apportion_mesos::internal;
use apportion_proto::v1::agent_call::{Call, Unregister};
use apportion_proto::v1::agent_event::{Dismiss, Event};
use apportion_proto::v1::{Launch, TaskReason, TaskState};
use prost::Message;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::net::TcpSocket;
use tonic::Status;

use crate::fixture::{Cluster, Running, UNTIL_RELEASED, WorkDir, exists, wait_until_dead};
use crate::master::{Master, known, shell};
use crate::mesos;
use crate::recovery::lingering;

trials![
    updates_are_sent_again_until_acknowledged,
    tasks_carry_on_without_a_master,
    a_repeated_launch_is_ignored,
    a_new_launch_stands_for_a_lost_acknowledgement,
    a_master_that_only_claims_to_lead_is_passed_over,
    a_refusal_ends_the_agent_only_once_it_has_no_tasks,
    an_agent_that_is_dismissed_ends_with_its_tasks,
    a_registration_is_small_whatever_tasks_carry,
    launches_that_came_during_a_stall_never_start,
    shutdown_kills_reports_and_unregisters,
    shutdown_does_not_depend_on_the_master,
];

async fn updates_are_sent_again_until_acknowledged() {
    let mut cluster = Cluster::start().await;
    let running = cluster.session.start(shell("t", "true")).await;
    let finished = cluster.session.expect("t", TaskState::Finished).await;

    let registration = cluster.reconnect().await;
    assert_eq!(known(&registration), [("t", TaskState::Finished)]);
    assert_eq!(registration.incarnation, cluster.registration.incarnation);
    assert_eq!(cluster.session.update().await, running);
    assert_eq!(cluster.session.update().await, finished);

    cluster.session.acknowledge(&running);
    cluster.reconnect().await;
    assert_eq!(cluster.session.update().await, finished);

    cluster.session.acknowledge(&finished);
    assert_eq!(known(&cluster.reconnect().await), []);
}

async fn tasks_carry_on_without_a_master() {
    let mut cluster = Cluster::start().await;
    let running = cluster.session.start(shell("t", &format!("echo $PPID > supervisor; {UNTIL_RELEASED}"))).await;
    cluster.session.acknowledge(&running);
    cluster.session.end(Status::unavailable("restarting"));
    let (unanswered, registration) = cluster.master.accept().await;
    assert_eq!(known(&registration), [("t", TaskState::Running)]);

    cluster.dir.release("t");
    wait_until_dead(cluster.dir.pid("t", "supervisor").await).await;
    cluster.session = unanswered;
    cluster.reconnect().await;
    assert_eq!(cluster.session.expect("t", TaskState::Finished).await.sequence, 2);
}

async fn a_repeated_launch_is_ignored() {
    let mut cluster = Cluster::start().await;
    let launch = shell("t", UNTIL_RELEASED);
    cluster.session.launch(launch.clone());
    cluster.session.start(launch.clone()).await;
    cluster.dir.release("t");
    cluster.session.expect("t", TaskState::Finished).await;
    cluster.session.launch(launch);
    assert_eq!(cluster.session.run(shell("next", "true")).await.task_id, "next");
    assert!(!cluster.dir.sandbox("t").with_file_name("2").exists());
}

async fn a_new_launch_stands_for_a_lost_acknowledgement() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", "true")).await;
    cluster.session.expect("t", TaskState::Finished).await;
    let running = cluster.session.start(Launch { launch_id: 8, ..shell("t", "true") }).await;
    assert_eq!((running.launch_id, running.sequence), (8, 1));
}

async fn a_master_that_only_claims_to_lead_is_passed_over() {
    // Bound but not listening, so that it refuses connections and nobody else can take the port.
    let down = TcpSocket::new_v4().unwrap();
    down.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (dir, mut first, mut second) = (WorkDir::new(), Master::start(), Master::start());
    let masters = vec![down.local_addr().unwrap().to_string(), first.address.clone(), second.address.clone()];
    let _agent = Running::start(AgentOptions { masters, ..dir.options(&first) }).await;

    async fn turn_away(deposed: &mut Master) {
        for _ in 0..20 {
            deposed.accept().await.0.end(Status::unavailable("not the leader"));
        }
        panic!("the agent keeps coming back");
    }
    tokio::select! {
        () = turn_away(&mut first) => {}
        (session, _) = second.register() => session.end(Status::internal("something broke")),
    }
    tokio::select! {
        () = turn_away(&mut second) => {}
        _ = first.register() => {}
    }
}

async fn a_refusal_ends_the_agent_only_once_it_has_no_tasks() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(lingering("t", "true")).await;
    let task = cluster.dir.pid("t", "main").await;
    cluster.session.end(Status::invalid_argument("cannot read a call"));
    for _ in 0..3 {
        cluster.master.accept().await.0.end(Status::invalid_argument("too many resources"));
    }
    assert!(exists(task));

    cluster.dir.release("t");
    let address = cluster.master.address.clone();
    let refuse = async {
        loop {
            cluster.master.accept().await.0.end(Status::invalid_argument("too many resources"));
        }
    };
    let error = tokio::select! {
        outcome = cluster.agent.outcome() => outcome.unwrap_err().to_string(),
        never = refuse => never,
    };
    assert_eq!(error, format!("the master at {address} refused this agent: too many resources"));
}

async fn an_agent_that_is_dismissed_ends_with_its_tasks() {
    for is_registered in [true, false] {
        let mut cluster = Cluster::start().await;
        cluster.session.start(shell("t", "echo $$ > main; exec sleep 100")).await;
        let task = cluster.dir.pid("t", "main").await;
        if !is_registered {
            cluster.session.end(Status::unavailable("restarting"));
            cluster.session = cluster.master.accept().await.0;
        }
        cluster.session.send(Event::Dismiss(Dismiss { cause: "it was marked gone".into() }));

        let error = cluster.agent.outcome().await.unwrap_err().to_string();
        assert!(error.ends_with("refused this agent: it was marked gone"), "{error}");
        assert!(!exists(task));
    }
}

async fn a_registration_is_small_whatever_tasks_carry() {
    let mut cluster = Cluster::start().await;
    let (large, command) = ("AAAA".repeat(200_000), json!({"value": "exec sleep 100"}));
    let labels = |value: &str| json!({"labels": [{"key": "k", "value": value}]});
    for (id, info) in [
        ("data", json!({"command": command, "data": large, "labels": labels("kept")})),
        ("labels", json!({"command": command, "labels": labels(&large)})),
    ] {
        cluster.session.launch(mesos::task(id, info));
        cluster.session.expect(id, TaskState::Starting).await;
        cluster.session.expect(id, TaskState::Running).await;
    }
    let registration = cluster.reconnect().await;
    assert!(registration.encoded_len() < 2000, "it has {} bytes", registration.encoded_len());
    let described = |index: usize| {
        let launch = internal::Launch::decode(registration.tasks[index].launch.as_ref().unwrap().mesos()).unwrap();
        let task = launch.task_info.unwrap();
        (launch.framework_info.name, task.name, task.labels.is_some())
    };
    assert_eq!(described(0), ("tester".into(), "data".into(), true));
    assert_eq!(described(1), ("tester".into(), "labels".into(), false));
}

async fn launches_that_came_during_a_stall_never_start() {
    let mut cluster = Cluster::spawn(|agent| agent).await;
    let running = cluster.session.start(lingering("before", "true")).await;
    let agent = Pid::from_raw(cluster.agent.id().unwrap().try_into().unwrap()).unwrap();
    kill_process(agent, Signal::STOP).unwrap();
    cluster.session.launch(shell("stale", "true"));
    tokio::time::sleep(Duration::from_secs(3)).await;
    kill_process(agent, Signal::CONT).unwrap();

    assert_eq!(cluster.session.call().await, None);
    assert_eq!(known(&cluster.reconnect().await), [("before", TaskState::Running)]);
    assert_eq!(cluster.session.update().await, running);
    assert_eq!(cluster.output(shell("fresh", "echo ran")).await, "ran\n");
    assert!(!cluster.dir.sandbox("stale").exists());
}

async fn shutdown_kills_reports_and_unregisters() {
    let Cluster { agent, mut session, dir, master: _master, .. } = Cluster::start().await;
    session.start(shell("t", &format!("trap '' TERM; echo $$ > main; {UNTIL_RELEASED}"))).await;
    dir.pid("t", "main").await;
    agent.shutdown.cancel();
    let report = session.report().await;
    assert!(report.is_stopping && !report.problem.is_empty(), "{report:?}");
    assert_eq!(session.expect("t", TaskState::Killing).await.reason(), TaskReason::AgentStopped);
    session.kill("t");
    assert_eq!(session.run(shell("late", "true")).await.state(), TaskState::Dropped);

    dir.release("t");
    let end = session.expect("t", TaskState::Killed).await;
    assert_eq!(end.reason(), TaskReason::AgentStopped);
    session.acknowledge(&end);
    assert_eq!(session.call().await, Some(Call::Unregister(Unregister {})));
    assert_eq!(session.call().await, None);
    drop(session);
    agent.outcome().await.unwrap();
}

async fn shutdown_does_not_depend_on_the_master() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", "echo $$ > main; exec sleep 100")).await;
    let task = cluster.dir.pid("t", "main").await;
    cluster.agent.shutdown.cancel();
    cluster.agent.outcome().await.unwrap();
    assert!(!exists(task));
}
