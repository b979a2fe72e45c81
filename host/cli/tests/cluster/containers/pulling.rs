//! Getting images, and keeping them.

use std::fs;
use std::net::TcpListener;

use apportion_process_kit::images::{agent_with_runc, busybox, can_contain, digest, layer};
use apportion_process_kit::registry::Registry;
use serde_json::json;

use super::{count_on_disk, start};
use crate::process::wait_until;

#[test]
#[ignore = "needs tests/registry/install"]
fn a_job_keeps_its_digest_when_the_tag_moves_and_an_agent_pulls_it_once() {
    if !can_contain() {
        return;
    }
    let (registry, mut cluster, image) = start("");
    let gang = cluster.run(&format!("run --gang --count 4 --image {image} -- cat /version"));
    assert_eq!(gang.success().matches("one").count(), 4);
    assert_eq!(registry.downloads_of(&digest(&busybox())), 1);

    let flags = format!("--detach --name kept --service --count 4 --image {image}");
    cluster.run(&format!("run {flags} -- sh -c cat /version; exec sleep 600")).success();
    cluster.wait_for("jobs", "kept", "live_tasks", 4);
    registry.push_busybox("busybox:1", "two");
    cluster.agents.push(cluster.start_agent(1, &agent_with_runc()));
    cluster.run("update kept --count 5").success();
    let job = cluster.wait_for("jobs", "kept", "live_tasks", 5);
    assert_eq!(cluster.first_line(&format!("{}.4", job["id"].as_str().unwrap())), "one");
    cluster.run("kill kept").success();
    cluster.wait_for("jobs", "kept", "state", "killed");

    assert_eq!(cluster.run(&format!("run --image {image} -- cat /version")).success(), "two\n");
    let by_digest = format!("{}/busybox@{}", registry.address, job["image_digest"].as_str().unwrap());
    assert_eq!(cluster.run(&format!("run --image {by_digest} -- cat /version")).success(), "one\n");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn an_image_that_is_not_to_be_had_fails_its_job_once() {
    if !can_contain() {
        return;
    }
    let (registry, cluster, image) = start("--image-cache-size 8");
    let push = |name, layer| registry.push_image(name, &[layer], json!({}));
    let damaged = layer(&[("a", b"right")]);
    let damaged_image = push("damaged:1", damaged.clone());
    fs::write(registry.file_of(&digest(&damaged)[7..]), layer(&[("a", b"wrong")])).unwrap();
    let locked = Registry::with_password();
    let cases = [
        ("--count 6 --retries 3", format!("{}/missing:1", registry.address), "manifest unknown"),
        ("--service --count 3", format!("{}/busybox@sha256:{}", registry.address, "0".repeat(64)), "manifest unknown"),
        ("", format!("{image}-mips64le"), "it is for linux/mips64le"),
        ("", damaged_image, "the download is damaged"),
        ("", push("text:1", vec![b'x'; 2000]), "cannot unpack the layer"),
        ("", push("large:1", layer(&[("a", &vec![0; 9 << 20])])), "larger than the agent's --image-cache-size"),
        ("", format!("{}/private:1", locked.address), "run `docker login"),
    ];
    for (index, (flags, image, cause)) in cases.into_iter().enumerate() {
        cluster.run(&format!("run --detach --name {index} {flags} --image {image} -- echo")).success();
        let job = cluster.wait_for("jobs", &index.to_string(), "state", "failed");
        let reason = job["end_reason"].as_str().unwrap();
        assert!(job["launched_tasks"] == 1 && reason.contains(&image) && reason.contains(cause), "{job}");
    }
    assert_eq!(count_on_disk(&cluster, "images"), 0);
    assert_eq!(cluster.run("run --image Busybox -- true").code, Some(2));

    registry.push_busybox("missing:1", "found");
    cluster.run("retry 0").success();
    cluster.wait_for("jobs", "0", "finished_tasks", 6);
    cluster.audit();
}

#[test]
#[ignore = "needs tests/registry/install"]
fn the_least_recently_used_image_makes_room() {
    if !can_contain() {
        return;
    }
    // There is room for two.
    let (registry, cluster, _) = start(&format!("--image-cache-size {}KiB", busybox().len() * 5 / 2 / 1024));
    let downloads_after = |version| {
        let image = registry.push_busybox(&format!("busybox:{version}"), version);
        assert_eq!(cluster.run(&format!("run --image {image} -- cat /version")).success().trim(), version);
        wait_until("the container to be removed", || count_on_disk(&cluster, "containers") == 0);
        registry.downloads_of(&digest(&busybox()))
    };
    assert_eq!(["a", "b", "a", "c", "a", "b"].map(downloads_after), [1, 2, 2, 3, 3, 4]);
    assert_eq!(count_on_disk(&cluster, "images"), 2);

    let large = registry.push_image("large:1", &[busybox(), busybox(), busybox(), busybox()], json!({}));
    assert!(cluster.run(&format!("run --image {large} -- true")).stderr.contains("--image-cache-size"));
    assert_eq!(count_on_disk(&cluster, "images"), 2);
}

#[test]
#[ignore = "needs tests/registry/install"]
fn a_kill_ends_a_pull_that_hangs() {
    if !can_contain() {
        return;
    }
    let (_registry, cluster, _) = start("");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    cluster
        .run(&format!("run --detach --name stuck --count 2 --image {}/a -- true", silent.local_addr().unwrap()))
        .success();
    let _connection = silent.accept().unwrap();
    assert_eq!(cluster.find("jobs", "stuck").unwrap()["waiting_reason"], "its first task is pulling the image");
    cluster.run("kill stuck").success();
    assert!(
        cluster.wait_for("tasks", "stuck", "state", "killed")["message"].as_str().unwrap().contains("being pulled")
    );
}

#[test]
#[ignore = "needs tests/registry/install"]
fn the_user_is_told_of_a_slow_pull_and_of_its_failure_once() {
    if !can_contain() {
        return;
    }
    let (mut registry, cluster, _) = start("");
    registry.stop();
    let silent = TcpListener::bind(&registry.address).unwrap();
    let mut run = cluster.spawn(&format!("run --name slow --image {}/missing -- true", registry.address));
    run.wait_for("a word of the pull", |run| run.stderr().contains("is pulling the image").then_some(()));
    assert!(cluster.run("explain slow").success().contains("is pulling the image"));
    drop(silent);
    registry.resume();
    let ended = run.wait();
    assert!(ended.code == Some(1) && ended.stderr.matches("manifest unknown").count() == 1, "{ended:?}");
}

#[test]
#[ignore = "needs tests/registry/install"]
fn an_agent_that_cannot_get_the_image_costs_no_task() {
    if !can_contain() {
        return;
    }
    let (_registry, mut cluster, image) = start("");
    let script = "while [ $APPORTION_TASK_INDEX = 0 -a ! -e go ]; do sleep 0.1; done";
    let flags = format!("--detach --name wide --cpus 4 --count 3 --image {image}");
    cluster.run(&format!("run {flags} -- sh -c echo $PWD; {script}")).success();
    let sandbox = cluster.first_line(&format!("{}.0", cluster.find("jobs", "wide").unwrap()["id"].as_str().unwrap()));
    cluster.agents.push(cluster.start_agent(1, &format!("{} --image-cache-size 1", agent_with_runc())));
    wait_until("a pull to fail", || cluster.list("tasks").iter().any(|task| task["state"] == "failed"));
    fs::write(format!("{sandbox}/go"), "").unwrap();
    assert_eq!(cluster.run("wait wide").code, Some(0));
}
