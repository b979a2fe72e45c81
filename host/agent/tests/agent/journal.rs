//! What an agent makes of stored state: an earlier version's, a damaged one, and one on a full disk.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use apportion_agent::Agent;
use apportion_execution::os::boot_id;
use apportion_execution::os::log::Format;
use apportion_proto::v1::TaskState;
use apportion_proto::v1::agent_call::{Call, Register};

use crate::fixture::{Cluster, WorkDir, exists, listing, text, wait_until_dead};
use crate::master::{known, shell};
use crate::recovery::{gather, lingering};

trials![
    a_work_directory_of_version_1_is_taken_over,
    a_work_directory_of_version_2_is_taken_over,
    a_damaged_record_is_set_aside_and_the_journal_renamed,
    a_log_that_cannot_be_read_costs_its_tasks_and_no_more,
    a_launch_is_lost_and_not_repeated_if_a_power_cut_took_its_supervisors_files,
    a_new_identity_gives_up_the_old_ones_tasks,
    newer_or_damaged_files_are_refused_and_left_alone,
    a_launch_that_cannot_be_recorded_does_not_start,
    an_update_waits_until_it_can_be_recorded,
];

/// The directory of the only launch.
pub(crate) fn record(dir: &WorkDir) -> PathBuf {
    let mut records = fs::read_dir(dir.path().join("journal/launches")).unwrap().map(|entry| entry.unwrap().path());
    let only = records.next().unwrap();
    assert_eq!(records.next(), None);
    only
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &target)
        } else {
            _ = fs::copy(entry.path(), target).unwrap()
        }
    }
}

/// `data/README.md` says what is in it.
async fn a_work_directory_of_version_1_is_taken_over() {
    let dir = WorkDir::new();
    copy_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/agent/data/work-dir-1"), dir.path());
    let mut cluster = Cluster::start_in(dir, listing("cpus:4;disk(db):8")).await;
    assert_eq!(text(&cluster.report().total), "cpus:4;disk(db)[volume=v]:8");
    let Register { cluster_id, store_generation, highest_epoch, tasks, .. } = &cluster.registration;
    assert_eq!(
        (cluster_id.as_str(), *store_generation, *highest_epoch),
        ("kept", 1_798_521_594_735, 1_798_521_594_735)
    );
    assert_eq!(tasks.len(), 4, "the launch that never started is for the master to send again");
    assert!(!cluster.dir.path().join("journal/set-aside").exists());

    let updates = gather(&mut cluster.session, 7).await;
    let told: Vec<_> =
        updates.iter().map(|((id, number), it)| (id.as_str(), *number, it.state(), it.exit_code)).collect();
    let expected = [
        ("ended", 1, TaskState::Running, None),
        ("ended", 2, TaskState::Failed, Some(7)),
        ("killed", 3, TaskState::Killed, Some(0)),
        ("mesos", 1, TaskState::Starting, None),
        ("mesos", 2, TaskState::Running, None),
        ("mesos", 3, TaskState::Failed, Some(3)),
        ("rebooted", 2, TaskState::Lost, None),
    ];
    assert_eq!(told, expected);
    assert_eq!(updates[&("rebooted".into(), 2)].message, "the machine restarted while it was running");
    assert!(!cluster.dir.sandbox("unstarted").exists());

    let journal_id = cluster.registration.journal_id.clone();
    let cluster = cluster.detach().await.resume().await;
    assert_eq!(cluster.registration.journal_id, journal_id);
}

async fn a_work_directory_of_version_2_is_taken_over() {
    let dir = WorkDir::new();
    copy_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/agent/data/work-dir-2"), dir.path());
    let mut cluster = Cluster::start_in(dir, listing("cpus:4")).await;
    assert_eq!((cluster.registration.cluster_id.as_str(), cluster.registration.tasks.len()), ("kept", 2));
    assert!(!cluster.dir.path().join("journal/set-aside").exists());

    let mut ends = BTreeMap::new();
    while ends.len() < 2 {
        let update = cluster.session.update().await;
        ends.extend(update.exit_code.map(|code| (update.task_id, code)));
    }
    assert_eq!(ends, [("job-3569f1-2.0".into(), 7), ("job-3569f1-3.0".into(), 3)].into());
}

async fn a_damaged_record_is_set_aside_and_the_journal_renamed() {
    for is_in_log in [true, false] {
        let mut cluster = Cluster::start().await;
        cluster.session.start(lingering("damaged", "true")).await;
        let (damaged, journal_id) = (record(&cluster.dir), cluster.registration.journal_id.clone());
        assert_eq!(damaged.metadata().unwrap().permissions().mode() & 0o777, 0o700, "commands may hold secrets");
        cluster.session.start(lingering("sound", "true")).await;
        let task = cluster.dir.pid("damaged", "main").await;
        let away = cluster.detach().await;
        let file = if is_in_log { away.dir.path().join("journal/log") } else { damaged.join("reports") };
        let mut bytes = fs::read(&file).unwrap();
        let place = if is_in_log { memchr::memmem::find(&bytes, b"damaged").unwrap() } else { 50 };
        bytes[place] ^= 1;
        fs::write(file, &bytes).unwrap();
        let reports = fs::read(damaged.join("reports")).unwrap();

        let cluster = away.resume().await;
        assert_eq!(known(&cluster.registration), [("sound", TaskState::Running)]);
        assert_ne!(cluster.registration.journal_id, journal_id);
        assert!(!exists(task));
        let kept = cluster.dir.path().join("journal/set-aside").join(damaged.file_name().unwrap());
        assert!(fs::read(kept.join("reports")).unwrap().starts_with(&reports));
    }
}

async fn a_log_that_cannot_be_read_costs_its_tasks_and_no_more() {
    for contents in [Some("rubbish"), None] {
        let mut cluster = Cluster::start().await;
        cluster.session.start(lingering("t", "true")).await;
        let (task, journal_id) = (cluster.dir.pid("t", "main").await, cluster.registration.journal_id.clone());
        let away = cluster.detach().await;
        let log = away.dir.path().join("journal/log");
        contents.map_or_else(|| fs::remove_file(&log), |contents| fs::write(&log, contents)).unwrap();

        let mut cluster = away.resume().await;
        assert!(cluster.registration.tasks.is_empty() && !exists(task));
        assert_ne!(cluster.registration.journal_id, journal_id);
        assert_eq!(cluster.output(shell("next", "echo ran")).await, "ran\n");
    }
}

/// Only the log is synced, so it alone must keep a task from running twice.
async fn a_launch_is_lost_and_not_repeated_if_a_power_cut_took_its_supervisors_files() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(lingering("t", "true")).await;
    let (supervisor, journal_id) = (cluster.dir.pid("t", "supervisor").await, cluster.registration.journal_id.clone());
    let away = cluster.detach().await;
    away.dir.release("t");
    wait_until_dead(supervisor).await;

    // This leaves the launch without its updates, as of another boot.
    fs::remove_dir_all(record(&away.dir)).unwrap();
    let (format, path) = (Format { magic: "apportion-launches", version: 1 }, away.dir.path().join("journal/log"));
    let mut launch = format.read(&path).unwrap().0.remove(0);
    let boot = memchr::memmem::find(&launch, boot_id().as_bytes()).unwrap();
    launch[boot] = b'x';
    format.create(&path, &[&launch]).unwrap();

    let mut cluster = away.resume().await;
    assert_eq!((&cluster.registration.journal_id, cluster.registration.tasks.len()), (&journal_id, 1));
    let end = cluster.session.expect("t", TaskState::Lost).await;
    assert_eq!(end.message, "the machine restarted while it was running");
}

async fn a_new_identity_gives_up_the_old_ones_tasks() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(lingering("t", "true")).await;
    let task = cluster.dir.pid("t", "main").await;
    let away = cluster.detach().await;
    fs::remove_file(away.dir.path().join("agent.json")).unwrap();
    let cluster = away.resume().await;
    assert!(cluster.registration.tasks.is_empty() && !exists(task));
}

async fn newer_or_damaged_files_are_refused_and_left_alone() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(lingering("t", "true")).await;
    let journal_id = cluster.registration.journal_id.clone();
    let away = cluster.detach().await;
    let (head, record) = (away.dir.path().join("journal/head"), record(&away.dir));
    for (path, contents, expected) in [
        (&head, "apportion-journal 3\n", "has format version 3, which is too new"),
        (&head, "apportion-journal 1\n", "is damaged: it is empty; restore it"),
        (&away.dir.path().join("journal/log"), "apportion-launches 2\n", "has format version 2, which is too new"),
        (&record.join("reports"), "apportion-reports 2\n", "has format version 2, which is too new"),
    ] {
        let sound = fs::read(path).unwrap();
        fs::write(path, contents).unwrap();
        let error = Agent::start(away.options.clone()).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(fs::read_to_string(path).unwrap(), contents);
        fs::write(path, sound).unwrap();
    }
    let cluster = away.resume().await;
    assert_eq!(cluster.registration.journal_id, journal_id);
    assert!(exists(cluster.dir.pid("t", "main").await));
}

async fn a_launch_that_cannot_be_recorded_does_not_start() {
    let mut cluster = Cluster::start().await;
    fs::remove_dir(cluster.dir.path().join("journal/launches")).unwrap();
    cluster.session.launch(shell("t", "true"));
    assert_ne!(cluster.session.report().await.problem, "");
    let end = cluster.session.ending().await;
    assert_eq!(end.state(), TaskState::Dropped);
    assert!(end.message.starts_with("cannot record the launch in the agent's work directory"), "{end:?}");
    assert!(!cluster.dir.sandbox("t").exists());
}

async fn an_update_waits_until_it_can_be_recorded() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(lingering("t", "exit 7")).await;
    let (log, kept) = (cluster.dir.path().join("journal/log"), cluster.dir.path().join("kept"));
    fs::rename(&log, &kept).unwrap();
    symlink("/dev/full", &log).unwrap();
    cluster.dir.release("t");
    wait_until_dead(cluster.dir.pid("t", "supervisor").await).await;
    cluster.session.launch(shell("other", "true"));
    assert_ne!(cluster.session.report().await.problem, "");
    assert_eq!(cluster.session.ending().await.task_id, "other");

    let size = kept.metadata().unwrap().len();
    fs::rename(&kept, &log).unwrap();
    let end = loop {
        if let Some(Call::Update(update)) = cluster.session.call().await {
            break update;
        }
    };
    assert_eq!((end.task_id.as_str(), end.exit_code), ("t", Some(7)));
    assert!(log.metadata().unwrap().len() > size);
}
