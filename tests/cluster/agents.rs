use std::fs;

use rustix::process::Signal;

use crate::fixture::{Cluster, LINGER, log_of};
use crate::process::{Process, apportion, is_alive, wait_until};

#[test]
fn an_agent_that_crashed_comes_back_as_itself_with_its_output_but_not_its_tasks() {
    let mut cluster = Cluster::with_config("agents.timeout = '1h'", &["cpus:1"]);
    cluster.run(&format!("run --detach --name victim -- sh -c {LINGER}")).success();
    let pid = cluster.first_line("victim");
    cluster.agents[0].stop(Signal::KILL);
    wait_until("the agent to be missed", || cluster.list("agents")[0]["connected"] == false);
    assert!(cluster.run("status").success().contains("Agents      1 (1 disconnected)\n"));

    cluster.agents[0] = cluster.start_agent(0, "cpus:1");
    cluster.wait_for_tasks(1, "lost");
    assert_eq!(cluster.list("agents").len(), 1);
    assert_eq!(cluster.json("status")["disconnected_agents"], 0);
    assert_eq!(cluster.first_line("victim"), pid);
    assert_eq!(cluster.run("run -- echo again").success(), "again\n");
    cluster.audit();
}

#[test]
fn sigterm_makes_an_agent_kill_its_tasks_and_leave() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    cluster.run(&format!("run --detach --name victim -- sh -c {LINGER}")).success();
    let pid = cluster.first_line("victim");
    cluster.agents[0].stop(Signal::TERM).success();
    assert!(!is_alive(&pid));
    wait_until("the agent to be removed", || cluster.list("agents").is_empty());
    assert_eq!(cluster.list("tasks")[0]["state"], "killed");
    cluster.audit();
}

#[test]
fn a_cloned_agent_waits_for_its_id_and_each_side_says_so_once() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    let work_dir = cluster.dir.path().join("clone");
    fs::create_dir(&work_dir).unwrap();
    fs::copy(cluster.dir.path().join("agent-0/agent.json"), work_dir.join("agent.json")).unwrap();
    let mut command = apportion("agent --listen 127.0.0.1:0 --hostname clone --log-format json --log-level debug");
    let mut clone = Process::spawn(command.args(["--master", &cluster.address, "--work-dir"]).arg(work_dir));

    let levels_of_refusals = |daemon: &Process| {
        let names_all = |cause: &str| ["clone at", "agent-0 at", "agent.json"].iter().all(|part| cause.contains(part));
        let refusals = log_of(daemon).into_iter().filter(|line| line["cause"].as_str().is_some_and(names_all));
        Vec::from_iter(refusals.map(|line| line["level"].clone()))
    };
    let levels = clone.wait_for("three attempts", |clone| Some(levels_of_refusals(clone)).filter(|all| all.len() >= 3));
    assert_eq!(levels[..3], ["WARN", "DEBUG", "DEBUG"]);
    assert_eq!(levels_of_refusals(&cluster.master), ["WARN"]);
    assert_eq!(cluster.list("agents")[0]["hostname"], "agent-0");

    cluster.agents[0].stop(Signal::KILL);
    wait_until("the clone to get in", || cluster.list("agents")[0]["hostname"] == "clone");
    cluster.audit();
}
