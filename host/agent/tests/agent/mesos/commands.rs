use std::os::unix::fs::MetadataExt;

use apportion_proto::v1::agent_event::{Event, Kill};
use apportion_proto::v1::sandbox_service_client::SandboxServiceClient;
use apportion_proto::v1::{Launch, ReadOutputRequest, TaskState};
use serde_json::json;

use super::{framework, launch, script, task, task_info};
use crate::fixture::{Cluster, UNTIL_RELEASED, WorkDir, listing};
use crate::master::{FRAMEWORK, holding, program, shell};

trials![
    the_message_tells_how_a_command_ended,
    a_command_gets_its_argv_and_environment,
    every_kind_of_launch_inherits_the_same_environment,
    a_command_runs_as_its_user_or_not_at_all,
    what_cannot_be_honoured_is_refused,
    a_kill_reaches_the_whole_tree_and_is_announced_to_those_who_ask,
    a_kills_grace_replaces_the_tasks_own,
    an_overdue_task_fails,
    a_task_that_stays_over_its_memory_fails,
    output_is_read_as_a_native_tasks_is,
    a_launch_is_reported_again_with_its_bytes,
];

async fn the_message_tells_how_a_command_ended() {
    let mut cluster = Cluster::start().await;
    for (command, state, message) in [
        ("true", "FINISHED", "Command exited with status 0"),
        ("exit 137", "FAILED", "Command exited with status 137"),
        ("kill -9 $$", "FAILED", "Command terminated with signal Killed"),
    ] {
        let end = cluster.session.complete(script("t", command), state).await;
        assert_eq!([&end["message"], &end["source"], &end["executor_id"]["value"]], [message, "SOURCE_EXECUTOR", "t"]);
        let sandbox = cluster.latest("t").canonicalize().unwrap();
        assert!(sandbox.ends_with(end["container_status"]["container_id"]["value"].as_str().unwrap()));
    }
}

async fn a_command_gets_its_argv_and_environment() {
    let mut cluster = Cluster::start().await;
    let body = r#"head -c 5 /proc/$$/cmdline; echo " $1 $A $MESOS_ALLOCATION_ROLE $MESOS_CHECKPOINT $MESOS_SANDBOX""#;
    let command = json!({
        "shell": false,
        "value": "sh",
        "arguments": ["alias", "-c", body, "zero", "a;b"],
        "environment": {"variables": [{"name": "A", "value": "$x"}]},
    });
    cluster.session.complete(task("t", json!({"command": command})), "FINISHED").await;
    let sandbox = cluster.latest("t").canonicalize().unwrap();
    assert_eq!(cluster.file("t", "stdout"), format!("alias a;b $x web 0 {}\n", sandbox.display()));
}

async fn every_kind_of_launch_inherits_the_same_environment() {
    let tools = WorkDir::new();
    std::os::unix::fs::symlink("/usr/bin/env", tools.path().join("only-on-the-agents-path")).unwrap();
    let path = format!("{}:/usr/bin:/bin", tools.path().display());
    let variables = [("PATH", path.as_str()), ("HOME", "/home/agent"), ("SECRET", "x")];
    let mut cluster = Cluster::spawn(|agent| agent.envs(variables)).await;
    let command = json!({"shell": false, "value": "only-on-the-agents-path", "arguments": ["env"]});
    let native = cluster.output(program("native", &["only-on-the-agents-path"])).await;
    cluster.session.complete(task("t", json!({"command": command})), "FINISHED").await;
    let executor = json!({"executor_id": {"value": "e"}, "command": command});
    cluster.session.launch(launch("executor/e", json!({"executor_info": executor})));
    cluster.session.launch(launch("own", json!({"task_info": task_info("own", json!({})), "executor_info": executor})));
    assert_eq!(
        cluster.session.status("own", "FAILED").await["message"],
        "Executor terminated: it exited with status 0"
    );

    for output in [native, cluster.file("t", "stdout"), cluster.file("e", "stdout")] {
        let is_inherited = variables.map(|(name, value)| output.lines().any(|line| line == format!("{name}={value}")));
        assert_eq!(is_inherited, [true, true, false], "{output}");
    }
}

async fn a_command_runs_as_its_user_or_not_at_all() {
    let mut cluster = Cluster::start().await;
    let by = |user| task("t", json!({"command": {"value": "id -un > mine; id -G > /dev/stderr", "user": user}}));
    let message = cluster.session.refused(by("no-such-user"), "FAILED", "CONTAINER_LAUNCH_FAILED").await;
    assert!(message.ends_with("has no such user"), "{message}");
    if rustix::process::geteuid().is_root() {
        cluster.session.complete(by("nobody"), "FINISHED").await;
        assert_eq!(cluster.file("t", "mine"), "nobody\n");
        assert!(!cluster.file("t", "stderr").split_whitespace().any(|group| group == "0"));
        assert_ne!(cluster.latest("t").metadata().unwrap().uid(), 0);
    } else {
        let message = cluster.session.refused(by("root"), "FAILED", "CONTAINER_LAUNCH_FAILED").await;
        assert!(message.ends_with("only root can switch"), "{message}");
    }
}

async fn what_cannot_be_honoured_is_refused() {
    let mut cluster = Cluster::start().await;
    let volume = json!({"persistence": {"id": "v"}, "volume": {"mode": "RO", "container_path": "data"}});
    let secret = json!({"name": "S", "type": "SECRET", "secret": {"reference": {"name": "s"}}});
    for (info, cause) in [
        (json!({"resources": [{"name": "disk", "type": "SCALAR", "disk": volume}]}), "read-only"),
        (json!({"container": {"type": "DOCKER"}}), "docker: this field is required"),
        (json!({"command": {"value": "true", "environment": {"variables": [secret]}}}), "no store of secrets"),
        (json!({"command": {"value": "a\0b"}}), "NUL"),
        (json!({"health_check": {"type": "HTTP", "http": {"port": 1, "path": "x"}}}), "must start with /"),
        (json!({"check": {"type": "TCP", "tcp": {"port": 70000}}}), "not a port"),
    ] {
        let launch = task("t", super::merged(json!({"command": {"value": "true"}}), info));
        let message = cluster.session.refused(launch, "ERROR", "TASK_INVALID").await;
        assert!(message.contains(cause), "{message}");
    }
    let missing = task("t", json!({"command": {"shell": false, "value": "/missing"}}));
    assert!(cluster.session.refused(missing, "FAILED", "CONTAINER_LAUNCH_FAILED").await.contains("/missing"));
    let garbled = cluster.session.run(Launch { mesos: Some(vec![0xff]), ..script("u", "") }).await;
    assert_eq!(garbled.state(), TaskState::Error);
}

async fn a_kill_reaches_the_whole_tree_and_is_announced_to_those_who_ask() {
    let mut cluster = Cluster::start().await;
    let body = format!("setsid sh -c 'trap \"touch told; exit\" TERM; touch ready; {UNTIL_RELEASED}' & wait");
    for capabilities in [json!([]), json!([{"type": "TASK_KILLING_STATE"}])] {
        let info =
            task_info("t", json!({"command": {"value": body}, "kill_policy": {"grace_period": {"nanoseconds": 6e10}}}));
        let asked = framework(json!({"capabilities": capabilities}));
        cluster.session.begin(launch("t", json!({"framework_info": asked, "task_info": info}))).await;
        cluster.until_exists("t", "ready").await;
        cluster.session.kill("t");
        if capabilities != json!([]) {
            cluster.session.status("t", "KILLING").await;
        }
        assert_eq!(cluster.session.status("t", "KILLED").await["message"], "Command terminated with signal Terminated");
        assert!(cluster.latest("t").join("told").exists());
    }
}

async fn a_kills_grace_replaces_the_tasks_own() {
    let mut cluster = Cluster::with(|options| options.kill_grace = std::time::Duration::ZERO).await;
    let kill = |id: &str, seconds| {
        let (framework_id, task_id) = (FRAMEWORK.into(), id.into());
        Event::Kill(Kill { framework_id, task_id, grace_seconds: Some(seconds), max_grace_seconds: None })
    };
    let body = format!("trap 'sleep 0.2; echo $$ > tidied' TERM; echo $$ > ready; {UNTIL_RELEASED}");
    cluster.session.start(shell("native", &body)).await;
    cluster.dir.pid("native", "ready").await;
    cluster.session.send(kill("native", 60.0));
    cluster.session.expect("native", TaskState::Killing).await;
    cluster.dir.pid("native", "tidied").await;
    cluster.session.send(kill("native", 0.0));
    assert_eq!(cluster.session.expect("native", TaskState::Killed).await.exit_code, Some(137));
}

async fn an_overdue_task_fails() {
    let mut cluster = Cluster::start().await;
    let info = json!({"command": {"value": UNTIL_RELEASED}, "max_completion_time": {"nanoseconds": 5e7}});
    let end = cluster.session.complete(task("t", info), "FAILED").await;
    assert_eq!(end["reason"], "REASON_MAX_COMPLETION_TIME_REACHED");
}

async fn a_task_that_stays_over_its_memory_fails() {
    let mut cluster = Cluster::with(listing("mem:64")).await;
    // The pipe is never read, so `dd` keeps its buffer.
    let body = format!("dd if=/dev/zero bs=80M count=1 | {{ {UNTIL_RELEASED}; }}");
    let allowed = task("allowed", json!({"command": {"value": body}, "limits": {"mem": {"value": 200}}}));
    cluster.session.begin(holding("mem:8", allowed)).await;
    let end = cluster.session.complete(holding("mem:8", script("greedy", &body)), "FAILED").await;
    assert_eq!([&end["reason"], &end["source"]], ["REASON_CONTAINER_LIMITATION_MEMORY", "SOURCE_AGENT"]);
    assert!(end["limitation"]["resources"][0]["scalar"]["value"].as_f64().unwrap() >= 40.0);
    cluster.touch("allowed", "released");
    cluster.session.status("allowed", "FINISHED").await;
}

async fn output_is_read_as_a_native_tasks_is() {
    let mut cluster = Cluster::start().await;
    cluster.session.complete(script("t", "echo hello"), "FINISHED").await;
    let mut client = SandboxServiceClient::connect(format!("http://{}", cluster.registration.address)).await.unwrap();
    let request = ReadOutputRequest { framework_id: FRAMEWORK.into(), task_id: "t".into(), ..Default::default() };
    let mut output = client.read_output(request).await.unwrap().into_inner();
    assert_eq!(output.message().await.unwrap().unwrap().data, b"hello\n");
}

async fn a_launch_is_reported_again_with_its_bytes() {
    let mut cluster = Cluster::start().await;
    let launch = script("t", UNTIL_RELEASED);
    cluster.session.begin(launch.clone()).await;
    let known = cluster.reconnect().await.tasks.remove(0);
    assert_eq!((known.state(), known.launch.unwrap().mesos), (TaskState::Running, launch.mesos));
}
