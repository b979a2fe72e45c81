use std::fs;

use apportion_proto::v1::{GpuShare, Launch, Resource, TaskState};
use serde_json::json;

use crate::fixture::{Cluster, WorkDir};
use crate::master::{holding, program, shell, with_command};
use crate::mesos;

trials![
    updates_are_numbered_and_name_their_launch,
    the_end_has_a_shells_exit_code,
    output_goes_to_the_sandbox,
    the_environment_is_clean,
    gpus_are_named_as_cuda_knows_them,
    gpus_are_numbered_in_the_agents_order,
    a_bad_launch_ends_in_error,
    a_supervisors_next_task_has_nothing_of_its_last,
    a_task_cannot_change_the_next_through_its_supervisor,
    files_that_the_agent_inherited_are_closed_to_tasks,
    tasks_start_after_the_executable_is_replaced,
];

async fn updates_are_numbered_and_name_their_launch() {
    let mut cluster = Cluster::start().await;
    let running = cluster.session.start(shell("t", "true")).await;
    let finished = cluster.session.expect("t", TaskState::Finished).await;
    assert_eq!((running.sequence, running.exit_code), (1, None));
    assert_eq!((finished.sequence, finished.exit_code), (2, Some(0)));
    assert_eq!((finished.launch_id, finished.agent_id), (7, cluster.registration.agent_id));
}

async fn the_end_has_a_shells_exit_code() {
    let mut cluster = Cluster::start().await;
    for (launch, exit_code, message) in [
        (shell("t", "exit 3"), 3, "exited with code 3"),
        (shell("t", "kill -USR1 $$"), 138, "died of SIGUSR1"),
        (program("t", &["no-such-program"]), 127, r#"cannot start "no-such-program": No such file"#),
        (program("t", &["./stdout"]), 126, r#"cannot start "./stdout": Permission denied"#),
    ] {
        let end = cluster.session.run(launch).await;
        assert_eq!((end.state(), end.exit_code), (TaskState::Failed, Some(exit_code)), "{end:?}");
        assert!(end.message.starts_with(message), "{end:?}");
    }
}

async fn output_goes_to_the_sandbox() {
    let mut cluster = Cluster::start().await;
    let script = "cat; pwd; readlink /proc/self/fd/0; echo one >&2; echo two > /dev/stderr";
    cluster.session.run(shell("t", script)).await;
    assert_eq!(cluster.dir.read("t", "stdout"), format!("{}\n/dev/null\n", cluster.dir.sandbox("t").display()));
    assert_eq!(cluster.dir.read("t", "stderr"), "one\ntwo\n");
}

async fn a_supervisors_next_task_has_nothing_of_its_last() {
    let mut cluster = Cluster::start().await;
    let busy = "echo $PPID > supervisor; i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done";
    // A spare does not wait for long, so on a busy machine this may take several tries.
    for round in 0..20 {
        let (first, next) = (format!("first{round}"), format!("next{round}"));
        let spent = cluster.session.run(shell(&first, busy)).await.usage.unwrap().cpu_seconds;
        let end = cluster.session.run(shell(&next, "echo $PPID > supervisor; echo own; exit 3")).await;
        if cluster.dir.read(&first, "supervisor") == cluster.dir.read(&next, "supervisor") {
            assert_eq!([&first, &next].map(|task_id| cluster.dir.read(task_id, "stdout")), ["", "own\n"]);
            assert!(end.exit_code == Some(3) && end.usage.unwrap().cpu_seconds < spent / 2.0, "{end:?}");
            return;
        }
    }
    panic!("no supervisor has had a second task");
}

async fn a_task_cannot_change_the_next_through_its_supervisor() {
    let mut cluster = Cluster::start().await;
    let usual = cluster.output(shell("usual", "nice")).await;
    for round in 0..5 {
        let reniced = cluster.session.run(shell(&format!("first{round}"), "renice -n 19 -p $PPID")).await;
        assert_eq!(reniced.exit_code, Some(0));
        assert_eq!(cluster.output(shell(&format!("next{round}"), "nice")).await, usual);
    }
}

async fn files_that_the_agent_inherited_are_closed_to_tasks() {
    let wrapper = ["/bin/sh", "-c", r#"exec "$@" 9</dev/null"#, "sh"];
    let mut cluster = Cluster::spawn_under(&wrapper, WorkDir::new(), |agent| agent).await;
    assert_eq!(cluster.output(shell("t", "[ -e /proc/$$/fd/9 ] && echo open || echo closed")).await, "closed\n");
}

async fn the_environment_is_clean() {
    let held = "ports:[80-81];ports(web):[22-22];slots:[1-2]";
    let variables = [("SECRET", "x"), ("TZ", "UTC"), ("HOME", "/agent")];
    let mut cluster = Cluster::spawn(|agent| agent.args(["--no-detect", "--resources", held]).envs(variables)).await;
    let launch = with_command(holding(held, program("t", &["env"])), |command| {
        let requested = [("HOME", "/task"), ("CUDA_VISIBLE_DEVICES", "0"), ("APPORTION_TASK_ID", "other")];
        command.env = requested.map(|(name, value)| (name.into(), value.into())).into();
    });
    cluster.session.run(launch).await;
    let expected = [
        &format!("APPORTION_AGENT_ID={}", cluster.registration.agent_id),
        "APPORTION_FRAMEWORK_ID=framework",
        "APPORTION_PORTS=22,80,81",
        &format!("APPORTION_SANDBOX={}", cluster.dir.sandbox("t").display()),
        "APPORTION_TASK_ID=t",
        "CUDA_VISIBLE_DEVICES=",
        "HOME=/task",
        "PATH=/usr/local/bin:/usr/bin:/bin",
        "TZ=UTC",
    ];
    assert_eq!(cluster.dir.read("t", "stdout").lines().collect::<Vec<_>>(), expected);
}

async fn gpus_are_named_as_cuda_knows_them() {
    for (agents_own, expected) in [(None, "0,2\n"), (Some("5,6,GPU-7"), "5,GPU-7\n")] {
        let variable = agents_own.map(|devices| ("CUDA_VISIBLE_DEVICES", devices));
        let mut cluster = Cluster::spawn(|agent| agent.args(["--resources", "gpus:3"]).envs(variable)).await;
        let gpus = [2, 0].map(|device| GpuShare { device, thousandths: 1000 }).into();
        cluster.session.run(Launch { gpus, ..shell("t", "echo $CUDA_VISIBLE_DEVICES") }).await;
        assert_eq!(cluster.dir.read("t", "stdout"), expected);
    }
}

async fn gpus_are_numbered_in_the_agents_order() {
    for (agents_own, tasks_own) in [(Some("PCI_BUS_ID"), "FASTEST_FIRST"), (None, "PCI_BUS_ID")] {
        let variable = agents_own.map(|order| ("CUDA_DEVICE_ORDER", order));
        let mut cluster = Cluster::spawn(|agent| agent.args(["--resources", "gpus:1"]).envs(variable)).await;
        let script = "printf %s $CUDA_DEVICE_ORDER";
        let native =
            with_command(shell("t", script), |it| it.env = [("CUDA_DEVICE_ORDER".into(), tasks_own.into())].into());
        let environment = json!({"variables": [{"name": "CUDA_DEVICE_ORDER", "value": tasks_own}]});
        for launch in [native, mesos::task("m", json!({"command": {"value": script, "environment": environment}}))] {
            cluster.session.launch(launch);
            let end = cluster.session.ending().await;
            assert_eq!(cluster.dir.read(&end.task_id, "stdout"), agents_own.unwrap_or_default());
        }
    }
}

async fn a_bad_launch_ends_in_error() {
    let mut cluster = Cluster::start().await;
    let good = || shell("t", "true");
    for (launch, message) in [
        (shell("../t", "true"), r#"task_id: "../t" contains a slash"#),
        (Launch { framework_id: "..".into(), ..good() }, r#"framework_id: an id cannot be "..""#),
        (Launch { command: None, ..good() }, "the command names no program"),
        (shell("t", "a\0b"), "contains a NUL byte"),
        (with_command(good(), |command| command.kill_grace_seconds = Some(f64::NAN)), "NaN is not a duration"),
        (Launch { resources: vec![Resource::default()], ..good() }, "resources[0]"),
        (Launch { gpus: vec![GpuShare { device: 0, thousandths: 1 }], ..good() }, "there is no GPU 0"),
    ] {
        let end = cluster.session.run(launch).await;
        assert_eq!((end.state(), end.sequence), (TaskState::Error, 1), "{end:?}");
        assert!(end.message.contains(message), "{end:?}");
    }
    assert!(!cluster.dir.path().join("sandboxes").exists());
}

async fn tasks_start_after_the_executable_is_replaced() {
    let mut cluster = Cluster::spawn(|agent| agent).await;
    let executable = cluster.dir.path().join("apportion");
    fs::remove_file(&executable).unwrap();
    fs::write(&executable, "something else").unwrap();
    assert_eq!(cluster.session.run(shell("t", "true")).await.state(), TaskState::Finished);
}
