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
    assert_eq!(soon(framework.next()).await, Err(Error::Disconnected("the master is shutting down".into())));

    cluster.restart_master();
    cluster.wait_for_tasks(1, "running");
    assert!(is_alive(&pid));
    soon(framework.reconnect()).await.unwrap();
    framework.kill("t").await.unwrap();
    while next_update(&mut framework).await.state != TaskState::Killed {}
    cluster.audit();
}

#[test]
fn after_a_crash_the_master_adopts_running_tasks_and_forgets_jobs() {
    let mut cluster = Cluster::start(&["cpus:2"]);
    let job = cluster.run(&format!("run --detach --role eng -- sh -c {LINGER}")).success();
    let pid = cluster.first_line(&job);
    cluster.master.stop(Signal::KILL);
    cluster.restart_master();

    let task = format!("{}.0", job.trim());
    assert_eq!(cluster.wait_for_tasks(1, "running")[0]["id"], task);
    assert_eq!(cluster.list("roles")[0]["used"]["cpus"], 1.0);
    assert!(cluster.list("jobs").is_empty());
    assert_eq!(cluster.first_line(&task), pid);
    assert_eq!(cluster.first_line(&job), pid);

    assert_eq!(cluster.json(&format!("kill {job}"))["already_ended"], false);
    cluster.wait_for_tasks(1, "killed");
    for id in [&job, &task] {
        assert_eq!(cluster.json(&format!("kill {id}"))["already_ended"], true);
    }
    assert_eq!(cluster.run("run --cpus 2 -- echo again").success(), "again\n");
    cluster.audit();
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
