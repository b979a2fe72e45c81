use std::io::ErrorKind;
use std::net::TcpListener;

use apportion_client::{Error, Subscription};
use apportion_types::TaskState;
use rustix::process::Signal;

use crate::fixture::{Cluster, LINGER, launch, next_update, soon, task};
use crate::process::{Process, apportion, is_alive};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn sigterm_ends_streams_and_spares_even_tasks_with_no_failover_time() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    let mut framework = cluster.subscribe(Subscription::new("f")).await;
    launch(&mut framework, task("t", LINGER)).await;
    let pid = cluster.first_line("t");

    cluster.master.stop(Signal::TERM).success();
    let cause = "the master is shutting down or has stopped leading";
    assert_eq!(soon(framework.next()).await, Err(Error::Disconnected(cause.into())));

    cluster.restart_master();
    cluster.wait_for_agent("connected", true);
    assert!(is_alive(&pid));
    soon(framework.reconnect()).await.unwrap();
    framework.kill("t").await.unwrap();
    while next_update(&mut framework).await.state != TaskState::Killed {}
    cluster.audit();
}

#[test]
fn a_restart_keeps_jobs_output_and_settings_and_applies_edits_to_the_config() {
    let mut cluster = Cluster::with_config("roles.eng = { weight = 2, limit = 'cpus:1' }", &["cpus:2"]);
    cluster.run("run --name done -- echo kept").success();
    cluster.run("quota set eng --limit cpus:0.5").success();
    cluster.run("run --detach --name waiting --role eng -- echo late").success();
    cluster.master.stop(Signal::KILL);
    let config = cluster.dir.path().join("config.toml");
    std::fs::write(&config, "\nroles.eng = { limit = 'cpus:1', guarantee = 'cpus:1' }").unwrap();
    let mut refused = apportion("master --listen 127.0.0.1:0 --config");
    let refused = Process::spawn(refused.arg(&config).arg("--work-dir").arg(cluster.dir.path().join("master"))).wait();
    refused.assert_error("config.toml:2: with the quota that operators have set, eng would be limited to cpus:0.5");

    std::fs::write(&config, "roles.eng = { weight = 3, limit = 'cpus:1' }").unwrap();
    cluster.restart_master();
    let eng = cluster.role("eng");
    assert_eq!([&eng["weight"], &eng["limit"]["cpus"]], [3.0, 0.5]);
    cluster.wait_for_agent("connected", true);
    assert_eq!(cluster.run("logs done").success(), "kept\n");
    cluster.run("quota set eng --limit cpus:1").success();
    assert_eq!(cluster.run("logs --follow waiting").success(), "late\n");
}

#[test]
fn following_a_task_outlasts_a_restart() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    let go = cluster.dir.path().join("go");
    let script = format!("echo before; until [ -e {} ]; do sleep 0.1; done; echo after", go.display());
    Process::spawn(apportion("run --detach --master").args([
        &cluster.address,
        "--",
        "timeout",
        "600",
        "sh",
        "-c",
        &script,
    ]))
    .wait()
    .success();
    let tasks = cluster.wait_for_tasks(1, "running");
    let mut logs = cluster.spawn(&format!("logs --follow {}", tasks[0]["id"].as_str().unwrap()));
    logs.wait_to_print("before");

    cluster.master.stop(Signal::KILL);
    // The agent's first eight calls take some seconds, during which the command finds no master either.
    TcpListener::bind(&cluster.address).map(|port| (0..8).for_each(|_| drop(port.accept()))).unwrap();
    cluster.restart_master();
    std::fs::write(go, "").unwrap();
    assert_eq!(logs.wait().success(), "before\nafter\n");
}

#[test]
fn the_port_of_an_agent_that_is_down_is_not_called() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    cluster.run("run --name done -- echo kept").success();
    let address = cluster.list("agents")[0]["address"].as_str().unwrap().to_owned();
    cluster.agents[0].stop(Signal::KILL);
    cluster.wait_for_agent("connected", false);

    let squatter = TcpListener::bind(address).unwrap();
    squatter.set_nonblocking(true).unwrap();
    let logs = cluster.run("logs done");
    assert_eq!(squatter.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(logs.code == Some(1) && logs.stderr.contains("cannot reach the agent"), "{logs:?}");
}

#[test]
fn two_masters_share_neither_a_work_dir_nor_a_port() {
    let cluster = Cluster::start(&[]);
    let second = |listen: &str, work_dir| {
        let mut command = apportion(&format!("master --listen {listen} --work-dir"));
        Process::spawn(command.arg(cluster.dir.path().join(work_dir))).wait()
    };
    second("127.0.0.1:0", "master").assert_error("another master is using");
    second(&cluster.address, "other").assert_error(&format!("cannot listen on {}", cluster.address));
}
