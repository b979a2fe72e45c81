use apportion_proto::v1::TaskState;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::fixture::{Cluster, UNTIL_RELEASED, exists, soon, wait_until_dead};
use crate::master::{shell, with_command};

trials![
    a_kill_is_sigterm_and_may_be_repeated,
    a_kill_can_follow_the_launch_at_once,
    sigkill_follows_the_grace_period,
    a_kill_can_shorten_the_grace_period,
    a_second_kill_can_shorten_it_too,
    the_whole_group_has_the_grace_period,
    nothing_outlives_the_main_process,
    with_no_recovery_timeout_tasks_die_with_their_agent,
    a_terminated_supervisor_kills_its_task,
    a_killed_supervisor_fails_its_task,
    ctrl_c_reaches_only_the_agent,
];

/// Leaves an orphan in a session of its own, with a child, both deaf to SIGTERM.
const ESCAPE: &str = r#"(setsid sh -c 'trap "" TERM; sleep 100 & echo $! > nested; echo $$ > escaped; wait' &)"#;

async fn a_kill_is_sigterm_and_may_be_repeated() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", &format!("trap 'exit 0' TERM; echo $$ > main; {UNTIL_RELEASED}"))).await;
    cluster.dir.pid("t", "main").await;
    for task_id in ["t", "t", "unknown"] {
        cluster.session.kill(task_id);
    }
    cluster.session.expect("t", TaskState::Killing).await;
    let end = cluster.session.expect("t", TaskState::Killed).await;
    assert_eq!((end.sequence, end.exit_code), (3, Some(0)));
    assert_eq!(end.message, "killed on request; exited with code 0");

    cluster.session.kill("t");
    cluster.session.start(shell("next", "true")).await;
}

async fn a_kill_can_follow_the_launch_at_once() {
    let mut cluster = Cluster::start().await;
    cluster.session.launch(shell("t", "exec sleep 100"));
    cluster.session.kill("t");
    cluster.session.expect("t", TaskState::Running).await;
    cluster.session.expect("t", TaskState::Killing).await;
    assert_eq!(cluster.session.expect("t", TaskState::Killed).await.exit_code, Some(143));
}

async fn sigkill_follows_the_grace_period() {
    let mut cluster = Cluster::start().await;
    let launch = shell("t", &format!("trap '' TERM; {ESCAPE}; sleep 100"));
    cluster.session.start(with_command(launch, |command| command.kill_grace_seconds = Some(0.1))).await;
    let strays = [cluster.dir.pid("t", "escaped").await, cluster.dir.pid("t", "nested").await];
    cluster.session.kill("t");
    cluster.session.expect("t", TaskState::Killing).await;
    assert_eq!(cluster.session.expect("t", TaskState::Killed).await.exit_code, Some(137));
    assert_eq!(strays.map(exists), [false; 2]);
}

async fn with_deaf_task() -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", "trap '' TERM; echo $$ > main; sleep 100")).await;
    cluster.dir.pid("t", "main").await;
    cluster
}

async fn a_kill_can_shorten_the_grace_period() {
    let mut cluster = with_deaf_task().await;
    cluster.session.kill_within("t", Some(0.0));
    cluster.session.expect("t", TaskState::Killing).await;
    assert_eq!(cluster.session.expect("t", TaskState::Killed).await.exit_code, Some(137));
}

async fn a_second_kill_can_shorten_it_too() {
    let mut cluster = with_deaf_task().await;
    cluster.session.kill_within("t", Some(f64::NAN));
    cluster.session.expect("t", TaskState::Killing).await;
    cluster.session.kill_within("t", Some(0.1));
    cluster.session.kill_within("t", Some(1000.0));
    assert_eq!(cluster.session.expect("t", TaskState::Killed).await.exit_code, Some(137));
}

async fn the_whole_group_has_the_grace_period() {
    let mut cluster = Cluster::start().await;
    let worker = format!("trap '' TERM; echo $$ > worker; {UNTIL_RELEASED}; echo saved");
    let launch = shell("t", r#"echo $$ > main; sh -c "$WORKER" & wait"#);
    cluster.session.start(with_command(launch, |command| command.env = [("WORKER".into(), worker)].into())).await;
    cluster.dir.pid("t", "worker").await;
    cluster.session.kill("t");
    cluster.session.expect("t", TaskState::Killing).await;
    wait_until_dead(cluster.dir.pid("t", "main").await).await;
    cluster.dir.release("t");
    cluster.session.expect("t", TaskState::Killed).await;
    assert_eq!(cluster.dir.read("t", "stdout"), "saved\n");
}

async fn nothing_outlives_the_main_process() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", &format!("sleep 100 & echo $! > child; {ESCAPE}; {UNTIL_RELEASED}"))).await;
    let dir = &cluster.dir;
    let strays = [dir.pid("t", "child").await, dir.pid("t", "escaped").await, dir.pid("t", "nested").await];
    assert_eq!(strays.map(exists), [true; 3]);
    dir.release("t");
    cluster.session.expect("t", TaskState::Finished).await;
    assert_eq!(strays.map(exists), [false; 3]);
}

async fn with_no_recovery_timeout_tasks_die_with_their_agent() {
    let mut cluster = Cluster::spawn(|agent| agent.args(["--kill-grace", "100ms", "--recovery-timeout", "0s"])).await;
    let script = format!("trap '' TERM; echo $PPID > supervisor; echo $$ > main; {ESCAPE}; sleep 100");
    cluster.session.start(shell("t", &script)).await;
    let dir = &cluster.dir;
    let processes = [dir.pid("t", "main").await, dir.pid("t", "escaped").await, dir.pid("t", "nested").await];
    cluster.agent.kill().await.unwrap();
    wait_until_dead(dir.pid("t", "supervisor").await).await;
    assert_eq!(processes.map(exists), [false; 3]);
}

async fn a_terminated_supervisor_kills_its_task() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", "echo $PPID > supervisor; exec sleep 100")).await;
    kill_process(cluster.dir.pid("t", "supervisor").await, Signal::TERM).unwrap();
    cluster.session.expect("t", TaskState::Killing).await;
    assert_eq!(cluster.session.expect("t", TaskState::Killed).await.exit_code, Some(143));
}

async fn a_killed_supervisor_fails_its_task() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", "echo $$ > main; echo $PPID > supervisor; exec sleep 100")).await;
    kill_process(cluster.dir.pid("t", "supervisor").await, Signal::KILL).unwrap();
    let end = cluster.session.expect("t", TaskState::Failed).await;
    assert!(end.message.contains("supervisor ended unexpectedly"), "{end:?}");
    wait_until_dead(cluster.dir.pid("t", "main").await).await;
}

async fn ctrl_c_reaches_only_the_agent() {
    let mut cluster = Cluster::spawn(|agent| agent).await;
    cluster.session.start(shell("t", "echo $PPID > supervisor; exec sleep 100")).await;
    let agent = Pid::from_raw(cluster.agent.id().unwrap().try_into().unwrap()).unwrap();
    let supervisor = cluster.dir.pid("t", "supervisor").await;
    assert_eq!(rustix::process::getsid(Some(supervisor)), Ok(supervisor));

    kill_process_group(agent, Signal::INT).unwrap();
    cluster.session.expect("t", TaskState::Killing).await;
    let end = cluster.session.expect("t", TaskState::Killed).await;
    assert_eq!(end.message, "the agent is stopping; died of SIGTERM");
    cluster.session.acknowledge(&end);
    assert!(soon("the agent to exit", cluster.agent.wait()).await.unwrap().success());
}
