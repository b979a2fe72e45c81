//! An agent that is started on a copy of another's work directory.

use std::fs;
use std::path::Path;

use apportion_agent::Agent;
use apportion_proto::v1::TaskState;

use crate::fixture::{Cluster, WorkDir, exists, succeeds, wait_until_dead};
use crate::master::{Master, known};
use crate::recovery::lingering;

trials![
    a_copy_is_refused_until_it_has_an_id_of_its_own,
    a_copy_is_refused_while_the_original_restarts,
    a_copy_of_an_idle_agent_cannot_speak_for_its_later_tasks,
    a_copy_takes_the_place_of_an_agent_that_has_stopped,
    a_clone_on_another_machine_cannot_speak_for_its_tasks,
];

fn copy(original: &WorkDir, flags: &str) -> WorkDir {
    let copy = WorkDir::new();
    assert!(succeeds("cp", &[flags, original.path().join(".").to_str().unwrap()], copy.path()));
    copy
}

async fn assert_refused(copy: &WorkDir) {
    let options = copy.options(&Master::start());
    let error = Agent::start(options).await.expect_err("an agent started on the copy").to_string();
    assert!(error.contains("is a copy of"), "{error}");
}

async fn a_copy_is_refused_until_it_has_an_id_of_its_own() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(lingering("t", "true")).await;
    cluster.dir.pid("t", "main").await;
    let copy = copy(&cluster.dir, "-a");
    assert_refused(&copy).await;

    fs::remove_file(copy.path().join("agent.json")).unwrap();
    let other = Cluster::start_in(copy, |_| {}).await.restart().await;
    assert!(other.registration.tasks.is_empty() && other.registration.agent_id != cluster.registration.agent_id);
    cluster.dir.release("t");
    cluster.session.expect("t", TaskState::Finished).await;
}

async fn a_copy_is_refused_while_the_original_restarts() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(lingering("t", "true")).await;
    let (task, supervisor) = (cluster.dir.pid("t", "main").await, cluster.dir.pid("t", "supervisor").await);
    let away = cluster.detach().await;
    // The first release did not note where its directory was.
    fs::remove_file(away.dir.path().join("agent.home")).ok();
    let (plain, linked) = (copy(&away.dir, "-a"), copy(&away.dir, "-al"));
    assert_refused(&plain).await;
    assert_refused(&linked).await;
    fs::remove_file(linked.path().join("agent.json")).unwrap();
    assert_refused(&linked).await;
    assert!(exists(task));

    away.dir.release("t");
    wait_until_dead(supervisor).await;
    assert_refused(&plain).await;
    assert_eq!(away.resume().await.session.ending().await.state(), TaskState::Finished);
}

async fn a_copy_of_an_idle_agent_cannot_speak_for_its_later_tasks() {
    let mut cluster = Cluster::start().await;
    let copy = copy(&cluster.dir, "-a");
    cluster.session.start(lingering("t", "true")).await;
    let _away = cluster.detach().await;
    assert_refused(&copy).await;
}

async fn a_copy_takes_the_place_of_an_agent_that_has_stopped() {
    let cluster = Cluster::start().await;
    let id = cluster.registration.agent_id.clone();
    let (original, _) = cluster.stop().await;
    let moved = Cluster::start_in(copy(&original, "-a"), |_| {}).await;
    assert_eq!((&moved.registration.agent_id, known(&moved.registration)), (&id, vec![]));
}

async fn a_clone_on_another_machine_cannot_speak_for_its_tasks() {
    let disguise = "for id in /sys/class/dmi/id/product_uuid /etc/machine-id; do \
        [ ! -e $id ] || mount --bind /proc/sys/kernel/random/boot_id $id; done";
    let has_id = fs::read("/etc/machine-id").is_ok_and(|id| !id.is_empty());
    if !has_id || !succeeds("unshare", &["--mount", "sh", "-ec"], Path::new(disguise)) {
        return eprintln!("skipped: this test needs a machine id, and the right to mount over it");
    }
    let elsewhere = ["unshare", "--mount", "sh", "-ec", &format!("{disguise}; exec \"$@\""), "sh"];
    let mut cluster = Cluster::spawn_under(&elsewhere, WorkDir::new(), |agent| agent).await;
    cluster.session.start(lingering("t", "true")).await;
    cluster.agent.kill().await.unwrap();
    assert_refused(&cluster.dir).await;

    let mut cluster = Cluster::spawn_under(&elsewhere, cluster.dir, |agent| agent).await;
    cluster.dir.release("t");
    assert_eq!(cluster.session.ending().await.state(), TaskState::Finished);
    cluster.reconnect().await;
    cluster.agent.kill().await.unwrap();
    let moved = Cluster::start_in(cluster.dir, |_| {}).await;
    assert_eq!(moved.registration.agent_id, cluster.registration.agent_id);
}
