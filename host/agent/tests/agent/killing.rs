use std::fs::File;
use std::process::Command;

use apportion_proto::v1::{Launch, TaskState, TaskStatus};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, kill_process_group, prlimit};

use crate::fixture::{Cluster, UNTIL_RELEASED, WorkDir, eventually, exists, soon, wait_until_dead};
use crate::master::{shell, with_command};

trials![
    a_kill_is_sigterm_and_may_be_repeated,
    a_kill_can_follow_the_launch_at_once,
    sigkill_follows_the_grace_period,
    a_kill_can_shorten_the_grace_period,
    a_second_kill_can_shorten_it_too,
    the_whole_group_has_the_grace_period,
    every_process_has_one_sigterm_and_the_grace_period,
    what_a_handler_starts_is_left_to_tidy_up,
    nothing_outlives_the_main_process,
    leftovers_have_a_moment_and_then_sigterm,
    a_filter_is_waited_for_and_sees_the_end_of_its_input,
    a_kill_that_cuts_a_filter_short_is_no_success,
    an_outsider_that_holds_the_output_open_costs_nothing,
    output_that_cannot_be_stored_is_no_success,
    a_shutdown_kills_whoever_hears_of_it_first,
    sigterm_for_the_task_alone_is_its_failure,
    with_no_recovery_timeout_tasks_die_with_their_agent,
    a_terminated_supervisor_kills_its_task,
    the_zygotes_death_costs_no_task_and_no_launch,
    a_supervisor_names_its_sandbox_and_passes_on_no_blocked_signal_or_file,
    a_killed_supervisors_task_is_lost_once_all_of_it_is_dead,
    giving_up_a_record_kills_orphans_and_spares_a_task_that_is_supervised,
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
    let end = cluster.session.ending().await;
    // It may have been quick enough to start.
    assert_eq!((end.state(), end.exit_code), (TaskState::Killed, (end.sequence > 1).then_some(143)));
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
    let launch = shell("t", &format!("sleep 100 & echo $! > child; {ESCAPE}; {UNTIL_RELEASED}"));
    cluster.session.start(with_command(launch, |command| command.kill_grace_seconds = Some(0.1))).await;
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

async fn the_zygotes_death_costs_no_task_and_no_launch() {
    let mut cluster = Cluster::spawn(|agent| agent).await;
    cluster.session.start(shell("t", UNTIL_RELEASED)).await;
    cluster.kill_zygote().await;
    assert_eq!(cluster.output(shell("next", "echo ran")).await, "ran\n");
    cluster.dir.release("t");
    cluster.session.expect("t", TaskState::Finished).await;
}

async fn a_supervisor_names_its_sandbox_and_passes_on_no_blocked_signal_or_file() {
    let mut cluster = Cluster::start().await;
    let title = cluster.output(shell("title", "tr '\\0' ' ' </proc/$PPID/cmdline")).await;
    assert_eq!(title.trim_end(), format!("apportion __supervise {}", cluster.dir.sandbox("title").display()));
    assert_eq!(cluster.output(shell("files", "ls /proc/$$/fd; true")).await, "0\n1\n2\n");
    let argv = ["grep", "SigBlk", "/proc/self/status"].map(String::from).into();
    let launch = crate::master::with_command(shell("signals", ""), |command| command.argv = argv);
    assert_eq!(cluster.output(launch).await, "SigBlk:\t0000000000000000\n");
}

async fn a_terminated_supervisor_kills_its_task() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", "echo $PPID > supervisor; exec sleep 100")).await;
    kill_process(cluster.dir.pid("t", "supervisor").await, Signal::TERM).unwrap();
    cluster.session.expect("t", TaskState::Killing).await;
    assert_eq!(cluster.session.expect("t", TaskState::Killed).await.exit_code, Some(143));
}

async fn a_killed_supervisors_task_is_lost_once_all_of_it_is_dead() {
    let hide = "(setsid env -i sh -c 'echo $$ > hidden; cd /; exec sleep 100' > /dev/null 2>&1 &)";
    let script = format!("echo $$ > main; echo $PPID > supervisor; {ESCAPE}; {hide}; exec sleep 100");
    for has_agent in [true, false] {
        let mut cluster = Cluster::start().await;
        for task_id in ["t", "bystander"] {
            let launch = with_command(shell(task_id, &script), |command| command.kill_grace_seconds = Some(0.1));
            let running = cluster.session.start(launch).await;
            cluster.session.acknowledge(&running);
        }
        let (mut doomed, mut spared) = (Vec::new(), Vec::new());
        for name in ["main", "escaped", "nested", "hidden"] {
            doomed.push(cluster.dir.pid("t", name).await);
            spared.push(cluster.dir.pid("bystander", name).await);
        }
        let supervisor = cluster.dir.pid("t", "supervisor").await;
        if has_agent {
            kill_process(supervisor, Signal::KILL).unwrap();
        } else {
            let away = cluster.detach().await;
            kill_process(supervisor, Signal::KILL).unwrap();
            wait_until_dead(supervisor).await;
            cluster = away.resume().await;
        }
        let end = cluster.session.expect("t", TaskState::Lost).await;
        assert!(end.message.contains("supervisor"), "{end:?}");
        assert!(!doomed.into_iter().any(is_running) && spared.into_iter().all(is_running));
    }
}

async fn giving_up_a_record_kills_orphans_and_spares_a_task_that_is_supervised() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", "echo $$ > main; echo $PPID > supervisor; exec sleep 100")).await;
    let (main, supervisor) = (cluster.dir.pid("t", "main").await, cluster.dir.pid("t", "supervisor").await);
    let away = cluster.detach().await;

    let copy = WorkDir::new();
    let copied = Command::new("cp").arg("-a").arg(away.dir.path().join("journal")).arg(copy.path()).status();
    assert!(copied.unwrap().success());
    Cluster::start_in(copy, |_| {}).await;
    assert!(is_running(main) && is_running(supervisor));

    kill_process(supervisor, Signal::KILL).unwrap();
    wait_until_dead(supervisor).await;
    std::fs::remove_file(away.dir.path().join("agent.json")).unwrap();
    away.resume().await;
    assert!(!is_running(main));
}

fn is_running(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Runs `script`, in which `sh -c "$WORKER" NAME` is a process that notes each SIGTERM and stays until it is released.
fn with_workers(script: &str) -> Launch {
    let worker = format!("trap 'echo >> $0.terms' TERM; echo $$ > $0; {UNTIL_RELEASED}; echo saved > $0.saved");
    with_command(shell("t", script), |command| command.env = [("WORKER".into(), worker)].into())
}

async fn last_update(cluster: &mut Cluster) -> TaskStatus {
    loop {
        let update = cluster.session.update().await;
        if !matches!(update.state(), TaskState::Running | TaskState::Killing) {
            return update;
        }
    }
}

async fn every_process_has_one_sigterm_and_the_grace_period() {
    let mut cluster = Cluster::start().await;
    let script = r#"sh -c "$WORKER" plain & setsid sh -c "$WORKER" session & (setsid sh -c "$WORKER" daemon &)
        setsid sh -c "$WORKER" stopped & bash -c 'set -m; sh -c "$WORKER" group & wait' & wait"#;
    cluster.session.start(with_workers(script)).await;
    let names = ["plain", "session", "daemon", "stopped", "group"];
    for name in names {
        cluster.dir.pid("t", name).await;
    }
    kill_process(cluster.dir.pid("t", "stopped").await, Signal::STOP).unwrap();
    cluster.session.kill("t");
    cluster.session.kill("t");
    for name in names {
        let terms = cluster.dir.sandbox("t").join(format!("{name}.terms"));
        eventually(name, || terms.exists().then_some(())).await;
    }
    cluster.dir.release("t");
    assert_eq!(last_update(&mut cluster).await.state(), TaskState::Killed);
    for name in names {
        let read = |kind| cluster.dir.read("t", &format!("{name}.{kind}"));
        assert_eq!([read("terms"), read("saved")], ["\n", "saved\n"], "{name}");
    }
}

async fn what_a_handler_starts_is_left_to_tidy_up() {
    let mut cluster = Cluster::start().await;
    let script = format!("trap 'timeout 20 sleep 1 && echo saved; exit' TERM; echo $$ > main; {UNTIL_RELEASED}");
    cluster.session.start(shell("t", &script)).await;
    cluster.dir.pid("t", "main").await;
    cluster.session.kill("t");
    last_update(&mut cluster).await;
    assert_eq!(cluster.dir.read("t", "stdout"), "saved\n");
}

async fn leftovers_have_a_moment_and_then_sigterm() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(with_workers(r#"(sleep 0.2; echo late) & setsid sh -c "$WORKER" daemon &"#)).await;
    let terms = cluster.dir.sandbox("t").join("daemon.terms");
    eventually("SIGTERM", || terms.exists().then_some(())).await;
    cluster.dir.release("t");
    assert_eq!(cluster.session.expect("t", TaskState::Finished).await.exit_code, Some(0));
    assert_eq!(["stdout", "daemon.saved"].map(|file| cluster.dir.read("t", file)), ["late\n", "saved\n"]);
}

async fn a_filter_is_waited_for_and_sees_the_end_of_its_input() {
    let mut cluster = Cluster::start().await;
    // Two are slower than other leftovers may be. The input of the third is held open by one of those.
    for script in [
        "exec > >(sleep 5; tac); seq 3",
        "exec > >(x=$(tac); sleep 8; echo \"$x\"); seq 3",
        "exec > >(tac); seq 3; sleep 100 &",
    ] {
        let task_id = format!("t{}", script.len());
        assert_eq!(cluster.output(shell(&task_id, &format!("exec bash -c '{script}'"))).await, "3\n2\n1\n");
    }
}

async fn a_kill_that_cuts_a_filter_short_is_no_success() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", "exec bash -c 'exec > >(sleep 100; cat); seq 3; echo $$ > main'")).await;
    wait_until_dead(cluster.dir.pid("t", "main").await).await;
    cluster.session.kill("t");
    assert_eq!(last_update(&mut cluster).await.state(), TaskState::Killed);
}

async fn an_outsider_that_holds_the_output_open_costs_nothing() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", &format!("echo $$ > main; {UNTIL_RELEASED}; echo all"))).await;
    let main = cluster.dir.pid("t", "main").await;
    let _held = File::options().write(true).open(format!("/proc/{main}/fd/2")).unwrap();
    cluster.dir.release("t");
    assert_eq!(cluster.session.expect("t", TaskState::Finished).await.message, "exited with code 0");
    assert_eq!(cluster.dir.read("t", "stdout"), "all\n");
}

async fn output_that_cannot_be_stored_is_no_success() {
    let mut cluster = Cluster::start().await;
    cluster.session.start(shell("t", &format!("echo $PPID > supervisor; {UNTIL_RELEASED}; seq 100000"))).await;
    let limit = Rlimit { current: Some(100_000), maximum: Some(100_000) };
    prlimit(Some(cluster.dir.pid("t", "supervisor").await), Resource::Fsize, limit).unwrap();
    cluster.dir.release("t");
    let end = cluster.session.expect("t", TaskState::Lost).await;
    assert!(end.exit_code.is_none() && end.message.contains("some output was lost"), "{end:?}");
}

async fn a_shutdown_kills_whoever_hears_of_it_first() {
    for (trap, signal) in [("", Signal::TERM), ("trap 'exit 0' TERM;", Signal::TERM), ("", Signal::KILL)] {
        let mut cluster = Cluster::start().await;
        let script = format!("{trap} echo $$ > main; echo $PPID > supervisor; {UNTIL_RELEASED}");
        cluster.session.start(shell("t", &script)).await;
        let away = cluster.detach().await;
        for name in ["main", "supervisor"] {
            let pid = away.dir.pid("t", name).await;
            let _ = kill_process(pid, signal);
            wait_until_dead(pid).await;
        }
        let end = last_update(&mut away.resume().await).await;
        assert_eq!(end.state(), if signal == Signal::KILL { TaskState::Lost } else { TaskState::Killed }, "{end:?}");
    }
}

async fn sigterm_for_the_task_alone_is_its_failure() {
    for has_agent in [true, false] {
        let mut cluster = Cluster::start().await;
        cluster.session.start(shell("t", "echo $$ > main; echo $PPID > supervisor; exec sleep 100")).await;
        let (main, supervisor) = (cluster.dir.pid("t", "main").await, cluster.dir.pid("t", "supervisor").await);
        if has_agent {
            kill_process(main, Signal::TERM).unwrap();
        } else {
            let away = cluster.detach().await;
            kill_process(main, Signal::TERM).unwrap();
            wait_until_dead(supervisor).await;
            cluster = away.resume().await;
        }
        let end = last_update(&mut cluster).await;
        assert_eq!((end.state(), end.exit_code), (TaskState::Failed, Some(143)));
    }
}

async fn ctrl_c_reaches_only_the_agent() {
    let mut cluster = Cluster::spawn(|agent| agent).await;
    cluster.session.start(shell("t", "echo $PPID > supervisor; exec sleep 100")).await;
    let agent = Pid::from_raw(cluster.agent.id().unwrap().try_into().unwrap()).unwrap();
    let supervisor = cluster.dir.pid("t", "supervisor").await;
    assert_eq!(rustix::process::getsid(Some(supervisor)), Ok(supervisor));

    kill_process_group(agent, Signal::INT).unwrap();
    cluster.session.report().await;
    cluster.session.expect("t", TaskState::Killing).await;
    let end = cluster.session.expect("t", TaskState::Killed).await;
    assert_eq!(end.message, "the agent is stopping; died of SIGTERM");
    cluster.session.acknowledge(&end);
    assert!(soon("the agent to exit", cluster.agent.wait()).await.unwrap().success());
}
