//! Calls, replies, tasks and operations that are unusually large.

use apportion_process_kit::http::{Connection, JSON, PROTOBUF};
use rustix::process::Signal;
use serde_json::json;

use crate::fixture::Cluster;
use crate::process::wait_until;
use crate::scheduler::{Scheduler, capabilities, scalar, task, with};

#[test]
fn tasks_with_much_data_outlast_a_restart_of_the_master() {
    const TASKS: usize = 8;
    let mut cluster = Cluster::start(&["cpus:16;mem:4096"]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({"name": "large", "failover_timeout": 3600}));
    let linger = format!("while [ -d {} ]; do sleep 0.2; done", cluster.dir.path().display());
    let nine_mib = "AAAA".repeat(3 << 20);
    for index in 0..TASKS {
        let offer = scheduler.offer();
        scheduler.launch(&offer, &[with(task(&offer, &index.to_string(), &linger), json!({"data": nine_mib}))]);
        scheduler.reach("TASK_RUNNING");
    }

    cluster.master.stop(Signal::KILL);
    cluster.restart_master();
    wait_until("the agent to be back", || !cluster.logged("agent registered").is_empty());
    assert_eq!(cluster.logged("agent registered")[0]["tasks"], TASKS);
    cluster.wait_for_tasks(TASKS, "running");
}

#[test]
fn unacknowledged_operations_of_any_size_outlast_a_restart_of_the_master() {
    const OPERATIONS: usize = 8;
    let mut cluster = Cluster::start(&["cpus:1;mem:4096"]);
    let info =
        json!({"role": "db", "failover_timeout": 3600, "capabilities": capabilities(&["RESERVATION_REFINEMENT"])});
    let mut scheduler = Scheduler::subscribe(&cluster, info.clone());
    // Each operation has 9 MiB of labels. The agent fails it, and keeps it until that is acknowledged.
    let reserved = |entry: usize| {
        let label = |key| json!({"key": format!("{key:0250}"), "value": format!("{entry:0250}")});
        let labels = json!({"labels": Vec::from_iter((0..64).map(label))});
        with(scalar("mem", 1.0), json!({"reservations": [{"type": "DYNAMIC", "role": "db", "labels": labels}]}))
    };
    let reserve = json!({"resources": Vec::from_iter((0..290).map(reserved))});
    for index in 0..OPERATIONS {
        let offer = scheduler.offer();
        scheduler.call("SUPPRESS", json!(null));
        scheduler.accept(&offer, json!([{"type": "RESERVE", "id": {"value": index.to_string()}, "reserve": reserve}]));
        let mut statuses = std::iter::repeat_with(|| scheduler.next("UPDATE_OPERATION_STATUS")["status"].take());
        let id = index.to_string();
        let status = statuses.find(|status| status["operation_id"]["value"] == id).unwrap();
        assert_eq!(status["state"], "OPERATION_FAILED");
        scheduler.call("REVIVE", json!(null));
    }

    cluster.master.stop(Signal::KILL);
    cluster.restart_master();
    wait_until("the agent to be back", || !cluster.logged("agent registered").is_empty());
    let mut scheduler = Scheduler::subscribe(&cluster, with(info, json!({"id": scheduler.id})));
    scheduler.call("RECONCILE_OPERATIONS", json!({}));
    let mut failed = std::collections::BTreeSet::new();
    while failed.len() < OPERATIONS {
        let status = scheduler.next("UPDATE_OPERATION_STATUS")["status"].take();
        assert_eq!(status["state"], "OPERATION_FAILED");
        failed.insert(status["operation_id"].to_string());
    }
}

#[test]
fn a_call_takes_memory_in_proportion_to_its_size() {
    let cluster = Cluster::start(&[]);
    let before = cluster.master.peak_mib();
    let padding = r#"{"a":0},"#.repeat(500_000);
    for (path, encoding, body) in [
        // An ACCEPT of 130,000 empty operations.
        ("/api/v1/scheduler", PROTOBUF, [&b"\x22\xa0\xef\x0f"[..], &b"\x12\x00".repeat(130_000)].concat()),
        ("/api/v1/scheduler", PROTOBUF, b"\x10\x63".repeat(6_000_000)),
        ("/api/v1/scheduler", JSON, format!(r#"{{"unknown":[{padding}0]}}"#).into()),
        ("/api/v1/scheduler", JSON, format!(r#"{{"revive":{{"roles":[{}""]}}}}"#, r#""","#.repeat(3_000_000)).into()),
        ("/machine/down", JSON, format!(r#"[{{"unknown":[{padding}0]}}]"#).into()),
        ("/reserve", JSON, (0..1_500_000).flat_map(|key| format!("{key}&").into_bytes()).collect()),
    ] {
        let reply = Connection::open(&cluster.address).request(&format!("POST {path}"), &[encoding], &body);
        let grown = cluster.master.peak_mib() - before;
        assert!(reply.status == 400 && grown < 128, "{} bytes to {path} took {grown} MiB: {reply:?}", body.len());
    }
}
