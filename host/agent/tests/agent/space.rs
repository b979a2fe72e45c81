//! Tasks on a disk that is filling up.

use std::fs;

use apportion_proto::v1::{TaskState, TaskStatus};
use apportion_types::Operation;

use crate::fixture::{Cluster, UNTIL_RELEASED, WorkDir, eventually, listing, one, wait_until_dead};
use crate::master::{holding, shell};
use crate::mesos::script;
use crate::recovery::lingering;

trials![
    the_task_that_fills_the_disk_fails_and_gives_the_space_back,
    many_tasks_that_print_without_end_all_fail,
    a_task_that_takes_every_inode_fails,
    the_disk_is_guarded_while_there_is_no_agent,
    a_task_keeps_its_life_and_output_when_something_else_fills_the_disk,
    a_modest_writer_is_spared_when_something_else_has_taken_most_of_the_disk,
    a_task_that_fills_its_volume_fails_and_nothing_is_deleted,
    only_the_file_that_fills_the_disk_is_deleted,
];

const VOLUME: &str = "disk(db)[volume=v]:10";

async fn on_small_disk() -> Option<Cluster> {
    Some(Cluster::start_in(WorkDir::small("size=32m,nr_inodes=2000")?, listing("disk(db):10")).await)
}

#[track_caller]
fn assert_filled_the_disk(end: &TaskStatus) {
    assert!(end.state() == TaskState::Failed && end.message.contains("filling the agent's disk"), "{end:?}");
}

/// Runs a task that needs half of the disk, as soon as the agent takes it.
async fn assert_has_room(cluster: &mut Cluster) {
    if !cluster.reconnect().await.report.unwrap().problem.is_empty() {
        cluster.session.recovery().await;
    }
    cluster.session.launch(shell("large", "head -c 16000000 /dev/zero && rm stdout"));
    assert_eq!(cluster.session.ending().await.state(), TaskState::Finished);
}

async fn the_task_that_fills_the_disk_fails_and_gives_the_space_back() {
    let Some(mut cluster) = on_small_disk().await else { return };
    let bystander = "i=0; while [ ! -e released ]; do echo $((i += 1)); sleep 0.01; done; echo $i > count";
    let running = cluster.session.start(shell("bystander", bystander)).await;
    cluster.session.acknowledge(&running);
    for launch in [
        shell("prints", "echo first; exec yes"),
        shell("writes", "echo result > earlier; sleep 0.1; exec yes > file"),
        shell("insists", "mkdir deep; while [ -e stdout ]; do yes >> deep/file; done 2> /dev/null"),
        script("mesos", "exec yes >&2"),
    ] {
        cluster.session.launch(launch);
        assert_filled_the_disk(&cluster.session.ending().await);
        assert_has_room(&mut cluster).await;
    }
    assert_eq!(cluster.dir.read("writes", "earlier"), "result\n");
    let kept = cluster.dir.read("prints", "stdout");
    assert!(kept.starts_with("first\ny\n") && kept.contains("bytes were removed") && kept.ends_with("y\n"));

    cluster.dir.release("bystander");
    assert_eq!(cluster.session.ending().await.state(), TaskState::Finished);
    let count = cluster.dir.read("bystander", "count").trim().parse().unwrap();
    assert_eq!(cluster.dir.read("bystander", "stdout"), String::from_iter((1..=count).map(|i: u32| format!("{i}\n"))));
}

async fn many_tasks_that_print_without_end_all_fail() {
    let Some(mut cluster) = on_small_disk().await else { return };
    let ids = Vec::from_iter((0..20).map(|index| index.to_string()));
    for id in &ids {
        cluster.session.start(lingering(id, "exec yes")).await;
    }
    ids.iter().for_each(|id| cluster.dir.release(id));
    for _ in &ids {
        assert_filled_the_disk(&cluster.session.ending().await);
    }
    assert_has_room(&mut cluster).await;
}

async fn a_task_that_takes_every_inode_fails() {
    let Some(mut cluster) = on_small_disk().await else { return };
    cluster.session.launch(shell("t", "while [ -e stdout ]; do true > $((i += 1)); done 2> /dev/null"));
    assert_filled_the_disk(&cluster.session.ending().await);
    assert_has_room(&mut cluster).await;
}

async fn the_disk_is_guarded_while_there_is_no_agent() {
    let Some(mut cluster) = on_small_disk().await else { return };
    cluster.session.start(lingering("t", "exec yes")).await;
    let supervisor = cluster.dir.pid("t", "supervisor").await;
    let away = cluster.detach().await;
    away.dir.release("t");
    wait_until_dead(supervisor).await;
    assert_filled_the_disk(&away.resume().await.session.ending().await);
}

async fn a_task_keeps_its_life_and_output_when_something_else_fills_the_disk() {
    let Some(mut cluster) = on_small_disk().await else { return };
    let task =
        format!("head -c 12000000 /dev/zero > data; sleep 1; touch ready; {UNTIL_RELEASED}; seq 999; touch said");
    cluster.session.start(shell("t", &format!("{task}; seq 1000 99999"))).await;
    let has = |name| cluster.dir.sandbox("t").join(name).exists().then_some(());
    eventually("the task's own data", || has("ready")).await;
    let ballast = cluster.dir.fill();
    cluster.dir.release("t");
    eventually("the task to print", || has("said")).await;
    assert_ne!(cluster.session.report().await.problem, "");

    fs::remove_file(ballast).unwrap();
    assert_eq!(cluster.session.ending().await.state(), TaskState::Finished);
    assert!(cluster.dir.read("t", "stdout") == String::from_iter((1..=99999).map(|i| format!("{i}\n"))));
}

async fn a_modest_writer_is_spared_when_something_else_has_taken_most_of_the_disk() {
    let Some(mut cluster) = on_small_disk().await else { return };
    let write = "for i in $(seq 20); do head -c 100000 /dev/zero > part$i; echo $i; sleep 0.02; done";
    cluster.session.start(lingering("t", write)).await;
    fs::write(cluster.dir.path().join("ballast"), vec![0; 29 << 20]).unwrap();
    cluster.dir.release("t");
    let end = cluster.session.ending().await;
    assert_eq!(end.state(), TaskState::Finished, "{end:?}");
    (1..=20).for_each(|part| assert_eq!(cluster.dir.read("t", &format!("part{part}")).len(), 100_000));
    cluster.session.launch(shell("next", "true"));
    assert_eq!(cluster.session.ending().await.state(), TaskState::Dropped);
}

async fn a_task_that_fills_its_volume_fails_and_nothing_is_deleted() {
    let Some(mut cluster) = on_small_disk().await else { return };
    cluster.finish(Operation::CreateVolume(one(VOLUME))).await;
    let write = "while [ -e stdout ]; do head -c 200000 /dev/zero >> v/data; seq 999 >> notes; sleep 0.01; done";
    cluster.session.launch(holding(VOLUME, shell("t", &format!("seq 99999; {write}"))));
    assert_filled_the_disk(&cluster.session.ending().await);
    assert!(cluster.dir.read("t", "v/data").len() > 24 << 20);
    assert!(cluster.dir.read("t", "notes").starts_with("1\n2\n"));
    assert_eq!(cluster.dir.read("t", "stdout").lines().count(), 99999);
}

async fn only_the_file_that_fills_the_disk_is_deleted() {
    let Some(mut cluster) = on_small_disk().await else { return };
    // The results' times make them the newest files, whenever the task is stopped.
    let results = "for i in 1 2 3; do echo $i > result$i; done; touch -d tomorrow result*";
    cluster.session.launch(shell("t", &format!("{results}; exec yes > junk")));
    let end = cluster.session.ending().await;
    assert_filled_the_disk(&end);
    assert_eq!(["result1", "result2", "result3"].map(|name| cluster.dir.read("t", name)), ["1\n", "2\n", "3\n"]);
    assert!(!cluster.dir.sandbox("t").join("junk").exists() && end.message.contains("\"junk\""), "{end:?}");
}
