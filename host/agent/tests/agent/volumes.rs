use std::fs;

use apportion_agent::Agent;
use apportion_proto::v1::{Launch, TaskState};
use apportion_types::Operation::{CreateVolume, DestroyVolume, GrowVolume, ShrinkVolume};
use apportion_types::Quantity;

use crate::fixture::{Cluster, UNTIL_RELEASED, listing, one, text, wait_until_empty};
use crate::master::{holding, shell, with_command};

trials![
    data_outlives_tasks_resizing_and_restarts,
    destroying_deletes_the_data_and_follows_no_link,
    a_volume_in_use_is_not_changed_or_lent,
    a_shared_volume_serves_many_tasks,
    each_role_has_its_own_ids,
    bad_mounts_end_in_error,
    a_directory_that_cannot_be_made_fails_the_operation,
    a_start_clears_the_trash_and_nothing_else,
    a_missing_volume_stops_the_start,
];

const VOLUME: &str = "disk(db)[volume=v]:10";

async fn with_volume() -> Cluster {
    let mut cluster = Cluster::with(listing("disk(db):100;disk(db/v):100")).await;
    cluster.finish(CreateVolume(one(VOLUME))).await;
    cluster
}

fn mounting(paths: &[(&str, &str)], launch: Launch) -> Launch {
    with_command(launch, |command| command.volumes = paths.iter().map(|&(id, path)| (id.into(), path.into())).collect())
}

async fn data_outlives_tasks_resizing_and_restarts() {
    let mut cluster = with_volume().await;
    cluster.output(holding(VOLUME, shell("write", "echo kept > v/file"))).await;
    cluster.finish(GrowVolume(one(VOLUME), Quantity::whole(20))).await;
    cluster.finish(ShrinkVolume(one("disk(db)[volume=v]:30"), Quantity::whole(5))).await;

    let mut cluster = cluster.restart().await;
    assert_eq!(text(&cluster.report().total), "disk(db):75;disk(db)[volume=v]:25;disk(db/v):100");
    let read = holding("disk(db)[volume=v]:25", shell("read", "cat var/db/file"));
    assert_eq!(cluster.output(mounting(&[("v", "var/db")], read)).await, "kept\n");
}

async fn destroying_deletes_the_data_and_follows_no_link() {
    let mut cluster = with_volume().await;
    let script =
        r#"mkdir mine v/locked; touch mine/file v/locked/file; ln -s "$PWD/mine" v/link; chmod 500 v/locked v/"#;
    cluster.output(holding(VOLUME, shell("write", script))).await;
    assert_eq!(text(&cluster.finish(DestroyVolume(one(VOLUME))).await.total), "disk(db):100;disk(db/v):100");
    cluster.finish(CreateVolume(one(VOLUME))).await;
    assert_eq!(cluster.output(holding(VOLUME, shell("list", "ls -A v/"))).await, "");

    wait_until_empty(&cluster.dir.path().join("volumes/-trash")).await;
    assert!(cluster.dir.sandbox("write").join("mine/file").exists());
}

async fn a_volume_in_use_is_not_changed_or_lent() {
    let mut cluster = with_volume().await;
    cluster.session.start(holding(VOLUME, shell("t", UNTIL_RELEASED))).await;
    let in_use = format!(r#"{VOLUME} is in use by task "t" of framework "framework""#);
    assert_eq!(cluster.fail(DestroyVolume(one(VOLUME))).await, in_use);
    assert_eq!(cluster.fail(GrowVolume(one(VOLUME), Quantity::ONE)).await, in_use);
    let second = cluster.session.run(holding(VOLUME, shell("second", "true"))).await;
    assert_eq!((second.state(), second.message), (TaskState::Dropped, in_use));

    cluster.dir.release("t");
    cluster.session.expect("t", TaskState::Finished).await;
    cluster.finish(DestroyVolume(one(VOLUME))).await;
}

async fn a_shared_volume_serves_many_tasks() {
    let (mut cluster, shared) = (with_volume().await, "disk(db)[volume=s shared]:1");
    cluster.finish(CreateVolume(one(shared))).await;
    cluster.session.start(holding(shared, shell("first", UNTIL_RELEASED))).await;
    cluster.output(holding(shared, shell("second", "echo hello > s/file"))).await;
    assert_eq!(cluster.dir.read("first", "s/file"), "hello\n");
    assert!(cluster.fail(DestroyVolume(one(shared))).await.contains(r#"in use by task "first""#));
}

async fn each_role_has_its_own_ids() {
    let (mut cluster, namesake) = (with_volume().await, "disk(db/v)[volume=v]:1");
    assert!(cluster.fail(CreateVolume(one("disk(db)[volume=v shared]:1"))).await.contains("id is taken"));
    cluster.finish(CreateVolume(one(namesake))).await;
    cluster.output(holding(namesake, shell("write", "touch v/file"))).await;
    assert_eq!(cluster.output(holding(VOLUME, shell("list", "ls -A v/"))).await, "");
}

async fn bad_mounts_end_in_error() {
    let mut cluster = with_volume().await;
    let both = format!("{VOLUME};disk(db)[volume=w]:1");
    for (held, paths, message) in [
        (VOLUME, [("w", "w")], r#"the volume "w" is not among the task's resources"#),
        (&format!("{VOLUME};disk(db/v)[volume=v]:1"), [("v", "v")], r#"two of the task's volumes have the id "v""#),
        (VOLUME, [("v", "stdout")], r#""stdout" collides with "stdout" in the sandbox"#),
        (VOLUME, [("v", "stderr/v")], r#""stderr/v" collides with "stderr" in the sandbox"#),
        (&both, [("v", "w/v")], r#""w" collides with "w/v" in the sandbox"#),
        (&both, [("w", "v/w")], r#""v/w" collides with "v" in the sandbox"#),
        (VOLUME, [("v", "../v")], r#""../v" is not a plain path inside the sandbox"#),
    ] {
        let end = cluster.session.run(mounting(&paths, holding(held, shell("t", "true")))).await;
        assert_eq!((end.state(), end.message.as_str()), (TaskState::Error, message));
    }
}

async fn a_directory_that_cannot_be_made_fails_the_operation() {
    let mut cluster = with_volume().await;
    fs::write(cluster.dir.path().join("volumes/db v"), "").unwrap();
    let message = cluster.fail(CreateVolume(one("disk(db/v)[volume=v]:1"))).await;
    assert!(message.starts_with("cannot make"), "{message}");
    assert_eq!(fs::read_dir(cluster.dir.path().join("volumes/-trash")).unwrap().count(), 0);
}

async fn a_start_clears_the_trash_and_nothing_else() {
    let mut cluster = with_volume().await;
    cluster.output(holding(VOLUME, shell("write", "touch v/file"))).await;
    let (dir, _) = cluster.stop().await;
    let volumes = dir.path().join("volumes");
    fs::create_dir_all(volumes.join("-trash/half/deleted")).unwrap();
    fs::remove_file(dir.path().join("resources.state")).unwrap();

    let mut cluster = Cluster::start_in(dir, listing("disk(db):100")).await;
    wait_until_empty(&volumes.join("-trash")).await;
    assert!(cluster.fail(CreateVolume(one(VOLUME))).await.ends_with("is in the way; move or remove it"));
    assert!(volumes.join("db/v/file").exists());
}

async fn a_missing_volume_stops_the_start() {
    let (dir, options) = with_volume().await.stop().await;
    fs::remove_dir(dir.path().join("volumes/db/v")).unwrap();
    let error = Agent::start(options).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("the data of {VOLUME} is not at")), "{error}");
}
