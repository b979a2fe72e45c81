//! Tasks, groups and executors, and what keeps frameworks apart.

use serde_json::{Value, json};

use crate::fixture::{Cluster, LINGER};
use crate::process::wait_until;
use crate::scheduler::{Scheduler, capabilities, scalar, task, with};

#[test]
fn tasks_are_launched_or_refused() {
    let cluster = Cluster::start(&["cpus:4;mem:1024;disk:100"]);
    for check in [
        an_invalid_task_is_refused_by_field_and_its_sibling_runs,
        a_framework_cannot_touch_what_is_anothers,
        a_group_starts_whole_or_not_at_all,
        an_executor_finds_its_new_volume_and_its_end_is_reported,
        a_framework_and_a_job_share_a_quota,
    ] {
        check(&cluster);
        let is_idle = || cluster.list("tasks").iter().all(|task| !task["ended_at"].is_null());
        wait_until("the cluster to be idle", || cluster.list("frameworks").is_empty() && is_idle());
    }
    cluster.audit();
}

#[track_caller]
fn assert_refused(status: &Value, state: &str, reason: &str, cause: &str) {
    assert!(status["state"] == state && status["reason"] == reason && status["source"] == "SOURCE_MASTER", "{status}");
    assert!(status["message"].as_str().unwrap().contains(cause) && status.get("uuid").is_none(), "{cause}: {status}");
}

fn an_invalid_task_is_refused_by_field_and_its_sibling_runs(cluster: &Cluster) {
    let mut scheduler = Scheduler::subscribe(cluster, json!({}));
    let offer = scheduler.offer();
    let container = |more| json!({"container": with(json!({"type": "MESOS"}), more)});
    let executor = |more| json!({"command": null, "executor": with(json!({"executor_id": {"value": "e"}}), more)});
    let variable = |variable| json!({"command": {"value": "true", "environment": {"variables": [variable]}}});
    let shared = |mode, link, path| {
        let source = json!({"type": "SANDBOX_PATH", "sandbox_path": {"type": "SELF", "path": path}});
        let volume = json!({"mode": mode, "container_path": link, "source": source});
        container(json!({"volumes": [volume], "linux_info": {"share_cgroups": false}}))
    };
    let absolute = json!({"persistence": {"id": "v"}, "volume": {"container_path": "/data", "mode": "RW"}});
    let absolute = with(scalar("disk", 1.0), json!({"role": "db", "disk": absolute}));
    let cases = [
        (shared("RO", "x", "y"), "volumes[0]: mode"),
        (shared("RW", "/x", "y"), "volumes[0]: container_path"),
        (shared("RW", "x", "../y"), "sandbox_path: path"),
        (json!({"resources": [absolute]}), "disk.volume.container_path"),
        (container(json!({"linux_info": {"share_cgroups": true, "shm_size": 1}})), "linux_info"),
        (json!({"container": {"type": "DOCKER", "docker": {"image": "x", "privileged": true}}}), "docker: privileged"),
        (json!({"container": {"type": "DOCKER", "docker": {"image": "x", "network": "BRIDGE"}}}), "docker: network"),
        (container(json!({"mesos": {"image": {"type": "APPC", "appc": {"name": "x"}}}})), "mesos.image"),
        (container(json!({"volumes": [{"mode": "RW", "container_path": "x", "host_path": "y"}]})), "volumes"),
        (container(json!({"network_infos": [{"name": "overlay"}]})), "network_infos"),
        (variable(json!({"name": "A"})), "no value"),
        (variable(json!({"name": "A", "type": "SECRET", "secret": {}})), "secret"),
        (json!({"task_id": {"value": "executor/e"}}), "task_id"),
        (json!({"agent_id": {"value": "elsewhere"}}), "agent_id"),
        (json!({"command": null}), "either command or executor"),
        (executor(json!({})), "executor: command"),
        (executor(json!({"type": "DEFAULT"})), "CUSTOM"),
        (executor(json!({"command": {"value": "true"}, "framework_id": {"value": "other"}})), "framework_id"),
        (json!({"max_completion_time": {"nanoseconds": -1}}), "max_completion_time"),
        (json!({"health_check": {"type": "HTTP"}}), "health_check: http"),
        (json!({"limits": {"cpus": {"value": 0.5}}}), "limits"),
        (json!({"resources": [scalar("cpus", -1.0)]}), "resources[0]"),
        // The core refuses these, after the others.
        (json!({"resources": []}), "at least one resource"),
        (json!({"resources": [scalar("cpus", 5.0)]}), "cpus"),
    ];
    let numbered =
        cases.iter().enumerate().map(|(n, (flaw, _))| with(task(&offer, &n.to_string(), "true"), flaw.clone()));
    let good = with(
        task(&offer, "good", "touch x/f && test -e y/f"),
        with(shared("RW", "x", "y"), json!({"name": "a\nb".repeat(200)})),
    );
    scheduler.launch(&offer, &numbered.chain([good]).collect::<Vec<_>>());
    for (_, cause) in cases {
        assert_refused(&scheduler.update(), "TASK_ERROR", "REASON_TASK_INVALID", cause);
    }
    assert_eq!(scheduler.reach("TASK_FINISHED")["task_id"]["value"], "good");

    scheduler.launch(&offer, &[task(&offer, "late", "true")]);
    assert_refused(&scheduler.update(), "TASK_LOST", "REASON_INVALID_OFFERS", "accepted");
}

fn a_framework_cannot_touch_what_is_anothers(cluster: &Cluster) {
    let mut owner = Scheduler::subscribe(cluster, json!({"capabilities": capabilities(&["TASK_KILLING_STATE"])}));
    let offer = owner.offer();
    let mut other = Scheduler::subscribe(cluster, json!({"capabilities": capabilities(&["PARTITION_AWARE"])}));
    other.call("DECLINE", json!({"offer_ids": [offer["id"]]}));
    other.launch(&offer, &[task(&offer, "stolen", "true")]);
    assert_refused(&other.update(), "TASK_DROPPED", "REASON_INVALID_OFFERS", "offer");

    owner.launch(&offer, &[task(&offer, "t", LINGER)]);
    owner.reach("TASK_RUNNING");
    other.call("KILL", json!({"task_id": {"value": "t"}}));
    assert_eq!(other.update()["state"], "TASK_UNKNOWN");
    assert_eq!(other.reconcile("t", &offer["agent_id"])["state"], "TASK_GONE");
    owner.call("KILL", json!({"task_id": {"value": "t"}, "agent_id": {"value": "elsewhere"}}));
    assert_eq!(owner.reconcile("t", &Value::Null)["state"], "TASK_RUNNING");

    owner.call("KILL", json!({"task_id": {"value": "t"}, "agent_id": offer["agent_id"]}));
    owner.reach("TASK_KILLING");
    owner.reach("TASK_KILLED");
}

fn a_group_starts_whole_or_not_at_all(cluster: &Cluster) {
    let mut scheduler = Scheduler::subscribe(cluster, json!({}));
    let offer = scheduler.offer();
    let group = |executor: &str, disk: f64, ids: [&str; 2]| {
        let resources = [scalar("cpus", 0.1), scalar("mem", 32.0), scalar("disk", disk)];
        let executor = json!({"type": "DEFAULT", "executor_id": {"value": executor}, "resources": resources});
        let tasks = ids.map(|id| task(&offer, id, "true"));
        json!({"type": "LAUNCH_GROUP", "launch_group": {"executor": executor, "task_group": {"tasks": tasks}}})
    };
    let groups = [
        group("diskless", 0.0, ["a", "b"]),
        group("pod", 1.0, ["c", "d"]),
        group("pod", 2.0, ["e", "f"]),
        group("large", 1.0, ["g", "h"]),
    ];
    scheduler.accept(&offer, json!(groups));
    for cause in ["some disk", "some disk", "differs", "differs", "cpus", "cpus"] {
        assert_refused(&scheduler.update(), "TASK_ERROR", "REASON_TASK_GROUP_INVALID", cause);
    }
    let finished = [(); 2].map(|()| scheduler.reach("TASK_FINISHED"));
    assert!(finished.iter().all(|status| status["executor_id"]["value"] == "pod"), "{finished:?}");
    assert_ne!(finished[0]["task_id"], finished[1]["task_id"]);
}

fn an_executor_finds_its_new_volume_and_its_end_is_reported(cluster: &Cluster) {
    let mut scheduler = Scheduler::subscribe(cluster, json!({"role": "db"}));
    let offer = scheduler.offer();
    let disk = with(scalar("disk", 1.0), json!({"role": "db", "reservation": {}}));
    let as_volume = json!({"disk": {"persistence": {"id": "v"}, "volume": {"container_path": "data", "mode": "RW"}}});
    let volume = with(disk.clone(), as_volume);
    let command = json!({"value": "test -d data && exit 3"});
    let executor = json!({"executor_id": {"value": "e"}, "command": command, "resources": [volume]});
    let task = with(task(&offer, "t", ""), json!({"command": null, "executor": executor}));
    let operations = json!([
        {"type": "RESERVE", "reserve": {"resources": [disk]}},
        {"type": "CREATE", "create": {"volumes": [volume]}},
        {"type": "LAUNCH", "launch": {"task_infos": [task]}},
    ]);
    scheduler.accept(&offer, operations);
    assert_eq!(scheduler.reach("TASK_FAILED")["reason"], "REASON_EXECUTOR_TERMINATED");
    let expected = json!({"agent_id": offer["agent_id"], "executor_id": {"value": "e"}, "status": 3 << 8});
    assert_eq!(scheduler.next("FAILURE"), expected);
}

fn a_framework_and_a_job_share_a_quota(cluster: &Cluster) {
    cluster.run("quota set team --limit cpus:2").success();
    cluster.run(&format!("run --role team --cpus 1 --detach --name first -- sh -c {LINGER}")).success();
    cluster.first_line("first");

    let mut scheduler = Scheduler::subscribe(cluster, json!({"role": "team"}));
    let offer = scheduler.offer();
    assert!(
        offer["resources"].as_array().unwrap().contains(&with(scalar("cpus", 1.0), json!({"role": "*"}))),
        "{offer}"
    );
    scheduler.call("SUPPRESS", Value::Null);
    scheduler.launch(&offer, &[task(&offer, "t", LINGER)]);
    scheduler.reach("TASK_RUNNING");

    let mut second = cluster.spawn("run --role team --cpus 1 --name second -- sh -c echo my turn");
    wait_until("the job to wait for the limit", || cluster.run("explain second").stdout.contains("limit"));
    scheduler.call("SHUTDOWN", json!({"executor_id": {"value": "t"}, "agent_id": offer["agent_id"]}));
    scheduler.reach("TASK_KILLED");
    assert_eq!(second.wait().success(), "my turn\n");
    cluster.run("kill first").success();
}
