//! Tasks and executors in container images, from a real registry and with a real runc.

use std::fs;
use std::os::unix::fs::symlink;

use apportion_process_kit::images::{agent_with_runc, busybox, can_contain, cluster_with_runc};
use apportion_process_kit::registry::Registry;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::Cluster;
use crate::process::wait_until;
use crate::scheduler::{Scheduler, scalar, task, with};

fn docker(image: &str) -> Value {
    json!({"type": "DOCKER", "docker": {"image": image}})
}

fn mesos(image: &str) -> Value {
    json!({"type": "MESOS", "mesos": {"image": {"type": "DOCKER", "docker": {"name": image}}}})
}

/// Runs a task with these members as a framework of its own, and returns its last status and its output.
#[track_caller]
fn run(cluster: &Cluster, id: &str, members: Value, state: &str) -> (Value, String) {
    let mut scheduler = Scheduler::subscribe(cluster, json!({}));
    let offer = scheduler.offer();
    scheduler.launch(&offer, &[with(task(&offer, id, "true"), members)]);
    (scheduler.reach(state), cluster.run(&format!("logs {id}")).stdout)
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_task_in_an_image_outlives_its_agent_and_stops_within_its_grace() {
    if !can_contain() {
        return;
    }
    let (registry, mut cluster) = (Registry::open(), cluster_with_runc(""));
    let image = registry.push_busybox("busybox:1", "one");
    let mut scheduler = Scheduler::subscribe(&cluster, json!({"checkpoint": true}));
    let offer = scheduler.offer();
    let script = "trap 'echo term; exit' TERM; echo $(cat /version) $MESOS_SANDBOX; sleep 600 & wait";
    let more =
        json!({"container": docker(&image), "kill_policy": {"grace_period": {"nanoseconds": 600_000_000_000_u64}}});
    scheduler.launch(&offer, &[with(task(&offer, "long", script), more)]);
    scheduler.reach("TASK_RUNNING");
    assert_eq!(cluster.first_line("long"), "one /mnt/mesos/sandbox");

    cluster.agents[0].stop(Signal::KILL);
    cluster.agents[0] = cluster.start_agent(0, &agent_with_runc());
    wait_until("the agent to be back", || cluster.agents[0].stderr().contains("registered"));
    scheduler.call("KILL", json!({"task_id": {"value": "long"}}));
    scheduler.reach("TASK_KILLED");
    assert_eq!(cluster.run("logs long").stdout, "one /mnt/mesos/sandbox\nterm\n");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn the_command_and_the_entrypoint_combine_as_in_mesos() {
    if !can_contain() {
        return;
    }
    let (registry, cluster) = (Registry::open(), cluster_with_runc(""));
    let config = json!({"Entrypoint": ["echo", "entry"], "Cmd": ["cmd"], "WorkingDir": "/app"});
    let image = registry.push_image("app:1", &[busybox()], config);
    let cases = [
        (docker(&image), json!({"value": "pwd"}), "/app\n"),
        (docker(&image), json!({"shell": false}), "entry cmd\n"),
        (docker(&image), json!({"shell": false, "value": "a", "arguments": ["b"]}), "entry a b\n"),
        (mesos(&image), json!({"shell": false, "arguments": ["b"]}), "entry b\n"),
        (mesos(&image), json!({"shell": false, "value": "echo", "arguments": ["echo", "b"]}), "b\n"),
    ];
    for (index, (container, command, expected)) in cases.into_iter().enumerate() {
        let members = json!({"container": container, "command": command});
        assert_eq!(run(&cluster, &format!("t{index}"), members, "TASK_FINISHED").1, expected);
    }
    let (status, _) = run(&cluster, "missing", json!({"container": mesos(&format!("{image}x"))}), "TASK_FAILED");
    assert_eq!(status["reason"], "REASON_CONTAINER_LAUNCH_FAILED");
    assert!(status["message"].as_str().unwrap().contains("cannot pull the image"), "{status}");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn an_image_that_the_agent_has_needs_no_registry_unless_the_task_asks_for_a_pull() {
    if !can_contain() {
        return;
    }
    let (mut registry, cluster) = (Registry::open(), cluster_with_runc(""));
    let image = registry.push_busybox("busybox:1", "one");
    let version = |id, container| {
        run(&cluster, id, json!({"container": container, "command": {"value": "cat /version"}}), "TASK_FINISHED").1
    };
    let (mut forced, mut uncached) = (docker(&image), mesos(&image));
    forced["docker"]["force_pull_image"] = true.into();
    uncached["mesos"]["image"]["cached"] = false.into();

    assert_eq!(version("first", docker(&image)), "one\n");
    registry.push_busybox("busybox:1", "two");
    assert_eq!([version("cached", mesos(&image)), version("forced", forced)], ["one\n", "two\n"]);
    registry.push_busybox("busybox:1", "one");
    assert_eq!(version("uncached", uncached), "one\n");
    registry.stop();
    assert_eq!(version("alone", docker(&image)), "one\n");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn host_paths_are_mounted_only_where_the_operator_allows() {
    if !can_contain() {
        return;
    }
    let (registry, host) = (Registry::open(), tempfile::tempdir().unwrap());
    ["data/in", "fixed", "other"].iter().try_for_each(|name| fs::create_dir_all(host.path().join(name))).unwrap();
    fs::write(host.path().join("fixed/file"), "fixed\n").unwrap();
    symlink("../other", host.path().join("data/out")).unwrap();
    let (image, dir) = (registry.push_busybox("busybox:1", "one"), host.path().display());
    let cluster = cluster_with_runc(&format!("--container-mount {dir}/data --container-mount {dir}/fixed:ro"));
    let volume = |from: &str, to: &str, mode: &str| json!({"host_path": from, "container_path": to, "mode": mode});
    let of_host = |from: &str, to, mode| volume(&format!("{dir}/{from}"), to, mode);
    let members = |volumes: Value, script: &str| json!({"container": with(docker(&image), json!({"volumes": volumes})), "command": {"value": script}});

    let volumes = json!([of_host("data/in", "/a", "RW"), of_host("fixed/file", "/b", "RO"), volume("own", "/c", "RW")]);
    let script = format!("touch /a/made /c/made && ! touch /b && ! ls {dir}/data && cat /b && ls $MESOS_SANDBOX/own");
    assert_eq!(run(&cluster, "good", members(volumes, &script), "TASK_FINISHED").1, "fixed\nmade\n");
    assert!(host.path().join("data/in/made").exists());

    let cases = [
        (json!([of_host("other", "/a", "RO")]), "TASK_FAILED", "under no --container-mount path"),
        (json!([of_host("fixed", "/a", "RW")]), "TASK_FAILED", "only read-only"),
        (json!([of_host("data/out", "/a", "RW")]), "TASK_FAILED", "a link in it leads out"),
        (json!([of_host("data/../other", "/a", "RW")]), "TASK_ERROR", "not a plain path"),
        (json!([of_host("data", "/proc/sys", "RW")]), "TASK_FAILED", "nothing can be mounted"),
        (json!([of_host("data", "/a", "RW"), of_host("data", "/a/new", "RW")]), "TASK_FAILED", "in another mount"),
    ];
    for (index, (volumes, state, cause)) in cases.into_iter().enumerate() {
        let (status, _) = run(&cluster, &format!("t{index}"), members(volumes, "true"), state);
        assert!(status["message"].as_str().unwrap().contains(cause), "{status}");
    }
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_groups_tasks_share_a_directory_and_an_executor_runs_in_its_image() {
    if !can_contain() {
        return;
    }
    let (registry, cluster) =
        (Registry::open(), Cluster::start(&[&agent_with_runc().replacen("cpus", "disk:9;cpus", 1)]));
    let image = registry.push_busybox("busybox:1", "one");
    let mut scheduler = Scheduler::subscribe(&cluster, json!({}));
    let offer = scheduler.offer();
    let source = json!({"type": "SANDBOX_PATH", "sandbox_path": {"type": "PARENT", "path": "common"}});
    let container = with(mesos(&image), json!({"volumes": [{"mode": "RW", "container_path": "d", "source": source}]}));
    let writer = with(task(&offer, "writer", "cat /version >d/a"), json!({"container": container}));
    let reader =
        with(task(&offer, "reader", "until grep -s one d/a; do sleep 0.1; done"), json!({"container": container}));
    let resources = [scalar("cpus", 0.1), scalar("mem", 32.0), scalar("disk", 1.0)];
    let executor =
        json!({"type": "DEFAULT", "executor_id": {"value": "e"}, "framework_id": scheduler.id, "resources": resources});
    let launch = json!({"executor": executor, "task_group": {"tasks": [writer, reader]}});
    scheduler.accept(&offer, json!([{"type": "LAUNCH_GROUP", "launch_group": launch}]));
    (0..2).for_each(|_| _ = scheduler.reach("TASK_FINISHED"));
    drop(scheduler);

    let command = json!({"value": "grep -q one /version && exit 42"});
    let executor = json!({"executor_id": {"value": "own"}, "command": command, "container": docker(&image)});
    let (status, _) = run(&cluster, "custom", json!({"command": null, "executor": executor}), "TASK_FAILED");
    assert!(status["message"].as_str().unwrap().contains("42"), "{status}");
}

#[test]
fn an_agent_without_a_runtime_is_sent_no_image() {
    let cluster = Cluster::start(&["cpus:1;mem:64 --container-runtime none"]);
    let (status, _) = run(&cluster, "t", json!({"container": docker("127.0.0.1:1/a")}), "TASK_ERROR");
    assert_eq!(status["source"], "SOURCE_MASTER");
    assert!(status["message"].as_str().unwrap().contains("cannot run container images"), "{status}");
}
