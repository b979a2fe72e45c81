//! A store with every kind of record, written now and by earlier versions. See `tests/stores/README.md`.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use apportion_core::PolicyKind::Reclaimer;
use apportion_core_kit::rogue::rogue;
use apportion_store::Store;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::Cluster;
use crate::operator::{expect, get, items};
use crate::process::{Process, apportion};
use crate::scheduler::{Scheduler, task};

const ROLES: &str = "roles.eng = { weight = 3, limit = \"cpus:8\" }";
const CLUSTER_ID: &str = "kept";
const STORE: &str = "master/state.redb";

fn framework(id: &str, principal: &str) -> Value {
    json!({"id": {"value": id}, "name": id, "principal": principal, "role": "eng", "failover_timeout": 3600})
}

/// Its tasks end with the cluster's directory.
fn set_the_scene() -> Cluster {
    let dir = TempDir::new().unwrap();
    let mut first = apportion(&format!("master --listen 127.0.0.1:0 --cluster-id {CLUSTER_ID} --work-dir"));
    let mut first = Process::spawn(first.arg(dir.path().join("master")));
    first.wait_for("the store to be named", |master| master.stderr().contains("leading").then_some(()));
    first.stop(Signal::TERM).success();
    let mut cluster = Cluster::in_dir(dir, &format!("agents.timeout = \"1s\"\n{ROLES}"), &["cpus:4;mem:1024"]);
    let linger = format!("while [ -d {} ]; do sleep 0.2; done", cluster.dir.path().display());
    cluster.run("quota set eng --limit cpus:6").success();
    cluster.run("reserve agent-0 cpus(db):1").success();

    let mut scheduler = Scheduler::subscribe(&cluster, framework("kept", "alice"));
    let offer = scheduler.offer();
    scheduler.call("SUPPRESS", json!({}));
    scheduler.launch(&offer, &[task(&offer, "unconfirmed", "true")]);
    scheduler.reach("TASK_RUNNING");
    assert_eq!(scheduler.update()["state"], "TASK_FINISHED");
    Scheduler::subscribe(&cluster, framework("removed", "bob")).call("TEARDOWN", json!({}));

    assert_eq!(cluster.run("run --name failed --role eng -- sh -c exit 3").code, Some(3));
    cluster.run(&format!("run --detach --name halfway --role eng --cpus 2 --count 2 -- sh -c {linger}")).success();
    cluster.wait_for("tasks", "halfway", "state", "running");

    for (index, resources) in [(1, "cpus:1;mem:256;rare:1"), (2, "cpus:0.1"), (3, "cpus:0.1")] {
        let agent = cluster.start_agent(index, resources);
        cluster.agents.push(agent);
        cluster.wait_for("agents", &format!("agent-{index}"), "state", "active");
    }
    cluster.run(&format!("run --detach --name evicted --constraint hostname=agent-1 -- sh -c {linger}")).success();
    cluster.wait_for("tasks", "evicted", "state", "running");
    cluster.run("drain agent-1").success();
    cluster.wait_for("agents", "agent-1", "state", "drained");
    cluster.run("mark-gone agent-2").success();
    cluster.agents[3].stop(Signal::KILL);
    cluster.wait_for("agents", "agent-3", "state", "unreachable");

    let component = rogue(Reclaimer, "").file();
    cluster.run(&format!("policy swap reclaimer {}", component.path().display())).success();
    cluster.run("policy swap placer spread --set attribute=rack").success();

    let machines = json!([{"hostname": "down"}, {"hostname": "soon"}]);
    let window = json!({"machine_ids": machines, "unavailability": {"start": {"nanoseconds": 1}}});
    expect(&cluster, 200, "UPDATE_MAINTENANCE_SCHEDULE", json!({"schedule": {"windows": [window]}}));
    // Past usage, and that a task has got going, are saved a second late.
    std::thread::sleep(Duration::from_millis(1500));
    expect(&cluster, 200, "START_MAINTENANCE", json!({"machines": [{"hostname": "down"}]}));
    cluster
}

/// `file` is a store or a backup.
fn check_the_scene(file: &Path) {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("master")).unwrap();
    if file.extension().is_some_and(|it| it == "backup") {
        Process::spawn(apportion("restore").arg(file).arg("--work-dir").arg(dir.path().join("master")))
            .wait()
            .success();
    } else {
        fs::write(dir.path().join(STORE), fs::read(file).unwrap()).unwrap();
    }
    let cluster = Cluster::master_in(dir, ROLES);
    cluster.audit();

    assert_eq!(cluster.json("status")["cluster_id"], CLUSTER_ID);
    let eng = cluster.role("eng");
    assert_eq!([&eng["weight"], &eng["limit"]["cpus"], &eng["used"]["cpus"]], [3.0, 6.0, 2.0]);
    assert_eq!(cluster.role("db")["reserved"]["cpus"], 1.0);
    let states = [0, 1, 2, 3].map(|index| cluster.find("agents", &format!("agent-{index}")).unwrap()["state"].take());
    assert_eq!(states, ["active", "drained", "gone", "unreachable"]);

    let counts = |name| {
        let job = cluster.find("jobs", name).unwrap();
        ["waiting_tasks", "live_tasks", "failed_tasks", "requeued_tasks"].map(|count| job[count].as_u64().unwrap())
    };
    assert_eq!(["failed", "halfway", "evicted"].map(counts), [[0, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 1]]);
    assert_eq!(cluster.find("tasks", "failed").unwrap()["exit_code"], 3);
    assert_eq!(cluster.find("tasks", "halfway").unwrap()["state"], "running");

    let policies = &cluster.json("policy list")["policies"];
    assert_eq!([&policies[1]["settings"]["attribute"], &policies[2]["name"]], ["rack", "rogue"]);
    assert_eq!(cluster.json("policy history")["changes"][1]["name"], "spread");
    assert_eq!(cluster.json("policy rollback placer")["policy"]["name"], "pack");

    let status = &get(&cluster, "GET_MAINTENANCE_STATUS")["status"];
    assert_eq!(
        (&status["down_machines"], items(&status["draining_machines"]).len()),
        (&json!([{"hostname": "down"}]), 1)
    );
    for (id, principal) in [("removed", "bob"), ("kept", "mallory")] {
        assert_eq!(Scheduler::attempt(&cluster, framework(id, principal), json!({})).read().unwrap()["type"], "ERROR");
    }
    let update = Scheduler::subscribe(&cluster, framework("kept", "alice")).update();
    assert_eq!([&update["task_id"]["value"], &update["state"]], ["unconfirmed", "TASK_FINISHED"]);
}

#[tokio::test]
async fn everything_that_is_saved_comes_back() {
    let mut cluster = set_the_scene();
    let backup = cluster.dir.path().join("scene.backup");
    cluster.run(&format!("backup {}", backup.display())).success();
    cluster.master.stop(Signal::KILL);
    let store = cluster.dir.path().join(STORE);
    check_the_scene(&store);
    if let Some(kept) = env::var_os("APPORTION_WRITE_STORE") {
        fs::copy(&store, &kept).unwrap();
        fs::copy(&backup, Path::new(&kept).with_extension("backup")).unwrap();
    }

    let (_, contents) = Store::open(store.parent().unwrap()).await.unwrap();
    let of_core =
        ["header", "role/", "usage/", "agent/", "framework/", "job/", "progress/", "reruns/", "task/", "total/"];
    let others =
        ["identity", "mesos/framework/", "mesos/maintenance", "policy/state", "policy/code/"].map(str::to_owned);
    for prefix in of_core.map(|kind| format!("cluster/{kind}")).into_iter().chain(others) {
        assert!(contents.keys().any(|key| key.starts_with(&prefix)), "the scene has no {prefix}");
    }
}

#[test]
fn the_stores_and_backups_of_earlier_versions_open() {
    for extension in ["redb", "backup"] {
        let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stores")).unwrap();
        let kept =
            files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == extension));
        assert_ne!(kept.inspect(|file| check_the_scene(file)).count(), 0, "no .{extension} file is kept");
    }
}
