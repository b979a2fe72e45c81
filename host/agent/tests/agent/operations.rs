use std::fs;

use apportion_agent::{Agent, AgentOptions};
use apportion_proto::v1::agent_event::Event;
use apportion_proto::v1::{Apply, OperationState, TaskState};
use apportion_types::Operation::{Reserve, Unreserve};
use tonic::Status;

use crate::fixture::{Cluster, listing, resources, text};
use crate::master::{holding, shell};

trials![
    reservations_are_made_refined_and_undone,
    an_operation_that_cannot_be_applied_changes_nothing,
    a_number_counts_once,
    a_launch_needs_its_resources,
    outcomes_are_reported_until_acknowledged,
    an_order_before_the_registration_is_ignored,
    reservations_survive_a_crash,
    the_flags_may_change_while_reservations_fit,
    a_bad_state_file_is_refused_and_left_alone,
    nothing_is_applied_that_cannot_be_saved,
];

const RESERVED: &str = "cpus(web dynamic):1";

async fn reservations_are_made_refined_and_undone() {
    let mut cluster = Cluster::with(listing("cpus:4;mem(eng):64")).await;
    let refined = "mem(eng)(eng/web dynamic principal=bob):16";
    let first = cluster.finish(Reserve(resources(&format!("{RESERVED};{refined}")))).await;
    assert_eq!(text(&first.total), format!("cpus:3;{RESERVED};mem(eng):48;{refined}"));
    assert_eq!(text(&first.operations[0].converted), format!("{RESERVED};{refined}"));

    let second = cluster.finish(Unreserve(resources(refined))).await;
    assert_eq!(text(&second.total), format!("cpus:3;{RESERVED};mem(eng):64"));
    assert_eq!((second.last_operation, second.operations.len()), (2, 1));
    assert!(cluster.report().version < first.version && first.version < second.version);
}

async fn an_operation_that_cannot_be_applied_changes_nothing() {
    let mut cluster = Cluster::with(listing("cpus:1;mem:1")).await;
    let message = cluster.fail(Reserve(resources("cpus(web dynamic):2;mem(web dynamic):1"))).await;
    assert_eq!(message, "the agent does not have cpus:2");

    cluster.session.send(Event::Apply(Apply { number: 9, ..Apply::default() }));
    let report = cluster.session.report().await;
    assert_eq!((report.operations[0].state(), report.last_operation), (OperationState::Error, 9));
    assert_eq!(text(&report.total), "cpus:1;mem:1");
}

async fn a_number_counts_once() {
    let mut cluster = Cluster::with(listing("cpus:4")).await;
    for number in [5, 5, 4, 6] {
        cluster.session.apply(number, &Reserve(resources(RESERVED)));
    }
    assert_eq!(cluster.session.report().await.last_operation, 5);
    let last = cluster.session.report().await;
    assert_eq!((last.last_operation, text(&last.total)), (6, "cpus:2;cpus(web dynamic):2".into()));
}

async fn a_launch_needs_its_resources() {
    let mut cluster = Cluster::start().await;
    let end = cluster.session.run(holding(RESERVED, shell("early", "true"))).await;
    assert_eq!((end.state(), end.message), (TaskState::Dropped, format!("the agent does not have {RESERVED}")));

    cluster.session.apply(1, &Reserve(resources(RESERVED)));
    cluster.session.launch(holding(&format!("{RESERVED};mem[revocable]:8"), shell("t", "true")));
    cluster.session.report().await;
    cluster.session.expect("t", TaskState::Running).await;
}

async fn outcomes_are_reported_until_acknowledged() {
    let mut cluster = Cluster::start().await;
    let finished = cluster.finish(Reserve(resources(RESERVED))).await.operations;
    cluster.fail(Reserve(resources(RESERVED))).await;
    cluster.session.acknowledge_operation(2);
    assert_eq!(cluster.reconnect().await.report.unwrap().operations, finished);

    let mut cluster = cluster.restart().await;
    assert_eq!(cluster.report().operations, finished);
    cluster.session.acknowledge_operation(1);
    assert_eq!(cluster.reconnect().await.report.unwrap().operations, []);
    let cluster = cluster.restart().await;
    assert_eq!((cluster.report().last_operation, cluster.report().operations.len()), (2, 0));
}

async fn an_order_before_the_registration_is_ignored() {
    let mut cluster = Cluster::start().await;
    cluster.session.end(Status::unavailable("restarting"));
    let (mut session, _) = cluster.master.accept().await;
    session.apply(1, &Reserve(resources("cpus(early dynamic):1")));
    session.send(Event::Registered(Default::default()));
    session.apply(1, &Reserve(resources(RESERVED)));
    assert_eq!(text(&session.report().await.total), RESERVED);
}

async fn reservations_survive_a_crash() {
    let mut cluster = Cluster::spawn(|agent| agent.args(["--no-detect", "--resources", "cpus:2"])).await;
    let mut odd = resources(RESERVED).iter().next().unwrap().clone();
    odd.terms.reservations[0].role = "a;b:)(c[]".parse().unwrap();
    let mut reserved = resources("");
    reserved.add(odd).unwrap();
    let before = cluster.finish(Reserve(reserved)).await;
    cluster.agent.kill().await.unwrap();

    let cluster = Cluster::start_in(cluster.dir, listing("cpus:2")).await;
    assert_eq!((&cluster.report().total, &cluster.report().operations), (&before.total, &before.operations));
}

async fn the_flags_may_change_while_reservations_fit() {
    let mut cluster = Cluster::with(listing("cpus:4")).await;
    cluster.finish(Reserve(resources("cpus(web dynamic):2"))).await;
    let (dir, options) = cluster.stop().await;
    let listed = |text| AgentOptions { resources: Some(resources(text)), ..options.clone() };

    let error = Agent::start(listed("cpus:1")).await.unwrap_err().to_string();
    assert!(error.contains("need cpus:2, which the flags no longer give; start with the earlier"), "{error}");
    let cluster = Cluster::start_in(dir, listing("cpus:3;mem:8")).await;
    assert_eq!(text(&cluster.report().total), "cpus:1;cpus(web dynamic):2;mem:8");
}

async fn a_bad_state_file_is_refused_and_left_alone() {
    let mut cluster = Cluster::start().await;
    cluster.finish(Reserve(resources(RESERVED))).await;
    let (dir, options) = cluster.stop().await;
    let path = dir.path().join("resources.state");
    let good = fs::read(&path).unwrap();
    for (bytes, expected) in [
        (&b""[..], "is damaged: its first line is not a header"),
        (&good[..good.len() - 1], "is damaged: its checksum is wrong"),
        (b"apportion-resources 2\n", "has format version 2, which is too new"),
    ] {
        fs::write(&path, bytes).unwrap();
        let error = Agent::start(options.clone()).await.unwrap_err().to_string();
        assert!(error.contains("resources.state") && error.contains(expected), "{error}");
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

async fn nothing_is_applied_that_cannot_be_saved() {
    let mut cluster = Cluster::start().await;
    let obstacle = cluster.dir.path().join("resources.state.new");
    fs::create_dir(&obstacle).unwrap();
    let message = cluster.fail(Reserve(resources(RESERVED))).await;
    assert!(message.starts_with("cannot write"), "{message}");
    fs::remove_dir(obstacle).unwrap();
    assert_eq!(text(&cluster.finish(Reserve(resources(RESERVED))).await.total), RESERVED);
}
