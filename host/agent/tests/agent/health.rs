//! An agent whose machine keeps it from starting tasks.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use apportion_proto::v1::agent_call::Call;
use apportion_proto::v1::{Launch, TaskState};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::time::timeout;

use crate::fixture::{Cluster, WorkDir, succeeds, wait_until_dead};
use crate::master::{FRAMEWORK, shell, with_command};
use crate::mesos::script;

trials![
    a_launch_is_dropped_after_the_problem_is_told_and_runs_once_that_is_mended,
    a_problem_stands_for_as_long_as_its_cause,
    a_problem_is_found_at_the_start,
    a_full_disk_is_noticed_without_a_launch,
    a_read_only_disk_or_one_without_inodes_drops_launches,
    what_is_wrong_with_one_task_is_its_own_failure,
    the_limit_on_open_files_is_raised_for_the_agent_alone,
    launches_beyond_the_hard_limit_are_dropped_and_the_rest_works,
    a_supervisor_that_cannot_be_spawned_drops_the_launch,
];

impl<A> Cluster<A> {
    /// Launches a task that the agent cannot start, and returns the problem that it reports first.
    async fn problem_with(&mut self, launch: Launch) -> String {
        self.session.launch(launch.clone());
        let problem = self.session.report().await.problem;
        let end = self.session.ending().await;
        assert_eq!((end.state(), end.task_id, end.sequence), (TaskState::Dropped, launch.task_id, 1));
        problem
    }

    async fn runs(&mut self, launch: Launch) {
        self.session.launch(launch);
        let end = self.session.ending().await;
        assert_eq!(end.state(), TaskState::Finished, "{end:?}");
    }
}

async fn a_launch_is_dropped_after_the_problem_is_told_and_runs_once_that_is_mended() {
    for (blocked, launch) in [("sandboxes", shell("t", "true")), ("slaves", script("t", "true"))] {
        let mut cluster = Cluster::start().await;
        fs::write(cluster.dir.path().join(blocked), "").unwrap();
        let problem = cluster.problem_with(launch.clone()).await;
        assert!(problem.contains("Not a directory"), "{problem}");
        fs::remove_file(cluster.dir.path().join(blocked)).unwrap();
        cluster.session.recovery().await;
        cluster.runs(launch).await;
    }
}

async fn a_problem_stands_for_as_long_as_its_cause() {
    let mut cluster = Cluster::start().await;
    let framework = cluster.dir.path().join("sandboxes").join(FRAMEWORK);
    fs::create_dir(framework.parent().unwrap()).unwrap();
    symlink("nowhere", &framework).unwrap();
    cluster.problem_with(shell("t", "true")).await;
    assert!(timeout(Duration::from_secs(3), cluster.session.recovery()).await.is_err());
    assert_ne!(cluster.reconnect().await.report.unwrap().problem, "");
    fs::remove_file(framework).unwrap();
    cluster.session.recovery().await;
}

async fn a_problem_is_found_at_the_start() {
    let dir = WorkDir::new();
    fs::write(dir.path().join("sandboxes"), "").unwrap();
    let cluster = Cluster::start_in(dir, |_| {}).await;
    assert!(cluster.report().problem.contains("sandboxes"), "{:?}", cluster.report());
}

async fn a_full_disk_is_noticed_without_a_launch() {
    let Some(dir) = WorkDir::small("size=16m") else { return };
    let mut cluster = Cluster::start_in(dir, |_| {}).await;
    let ballast = cluster.dir.fill();
    assert!(cluster.session.report().await.problem.contains("full"));
    for launch in [shell("native", "true"), script("mesos", "true")] {
        assert_eq!(cluster.session.run(launch).await.state(), TaskState::Dropped);
    }
    fs::remove_file(ballast).unwrap();
    cluster.session.recovery().await;
    cluster.runs(shell("t", "true")).await;
}

async fn a_read_only_disk_or_one_without_inodes_drops_launches() {
    for (broken, mended) in [("remount,ro", "remount,rw"), ("remount,nr_inodes=2", "remount,nr_inodes=1000")] {
        let (mut cluster, Some(disk)) = (Cluster::start().await, WorkDir::small("size=16m,nr_inodes=1000")) else {
            return;
        };
        symlink(disk.path(), cluster.dir.path().join("sandboxes")).unwrap();
        assert!(succeeds("mount", &["-o", broken], disk.path()));
        assert_ne!(cluster.problem_with(shell("t", "true")).await, "");
        assert!(succeeds("mount", &["-o", mended], disk.path()));
        cluster.session.recovery().await;
        cluster.runs(shell("t", "true")).await;
    }
}

async fn what_is_wrong_with_one_task_is_its_own_failure() {
    let mut cluster = Cluster::start().await;
    let framework = cluster.dir.path().join("sandboxes").join(FRAMEWORK);
    fs::create_dir_all(&framework).unwrap();
    fs::write(framework.join("blocked"), "").unwrap();
    let stranger = with_command(shell("t", "true"), |command| command.user = "no-such-user".into());
    for launch in [shell("blocked", "true"), stranger] {
        assert_eq!(cluster.session.run(launch).await.state(), TaskState::Failed);
    }
}

async fn the_limit_on_open_files_is_raised_for_the_agent_alone() {
    let mut cluster = Cluster::spawn_under(&["prlimit", "--nofile=64:1024"], WorkDir::new(), |agent| agent).await;
    for index in 0..40 {
        cluster.session.start(shell(&index.to_string(), "exec sleep 100")).await;
    }
    assert_eq!(cluster.output(shell("t", "ulimit -Sn; ulimit -Hn")).await, "64\n1024\n");
}

async fn launches_beyond_the_hard_limit_are_dropped_and_the_rest_works() {
    const LAUNCHES: usize = 100;
    let mut cluster = Cluster::spawn_under(&["prlimit", "--nofile=128:128"], WorkDir::new(), |agent| agent).await;
    (0..LAUNCHES).for_each(|index| cluster.session.launch(shell(&index.to_string(), "exec sleep 100")));
    let (mut running, mut dropped, mut problem) = (Vec::new(), 0, String::new());
    while running.len() + dropped < LAUNCHES {
        match cluster.session.call().await.unwrap() {
            Call::Report(report) => problem = report.problem,
            Call::Update(update) if update.state() == TaskState::Running => running.push(update.task_id),
            Call::Update(update) if update.state() == TaskState::Dropped && !problem.is_empty() => dropped += 1,
            other => panic!("unexpected {other:?}"),
        }
    }
    assert!(!running.is_empty() && problem.contains("open files"), "{problem}");
    cluster.session.kill(&running[0]);
    assert_eq!(cluster.session.ending().await.state(), TaskState::Killed);
    cluster.session.recovery().await;
}

async fn a_supervisor_that_cannot_be_spawned_drops_the_launch() {
    let mut cluster = Cluster::spawn(|agent| agent).await;
    cluster.runs(shell("before", "echo $PPID > supervisor")).await;
    wait_until_dead(cluster.dir.pid("before", "supervisor").await).await;
    // The agent has its stack already, and a new zygote cannot have one.
    let agent = Pid::from_raw(cluster.agent.id().unwrap().try_into().unwrap());
    cluster.kill_zygote().await;
    let hard = rustix::process::getrlimit(Resource::Stack).maximum;
    let before = prlimit(agent, Resource::Stack, Rlimit { current: Some(4096), maximum: hard }).unwrap();
    assert!(cluster.problem_with(shell("t", "true")).await.contains("supervisor"));
    prlimit(agent, Resource::Stack, before).unwrap();
    cluster.session.recovery().await;
    cluster.runs(shell("t", "true")).await;
}
