use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::fixture::{Cluster, LINGER, log_of};
use crate::process::{Process, apportion, is_alive, wait_for, wait_until};

#[test]
fn an_agent_reports_its_load_to_each_master() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    for _ in 0..2 {
        let load = wait_for("a load", || Some(cluster.list("agents")[0]["load"].clone()).filter(|it| !it.is_null()));
        let [cpu, memory] = ["cpu", "memory"].map(|figure| load[figure].as_f64().unwrap());
        assert!(cpu >= 0.0 && memory > 0.0 && memory < 1.0, "{load}");
        assert!(cluster.run("agents").success().contains(";mem:"));
        cluster.master.stop(Signal::KILL);
        cluster.restart_master();
    }
}

#[test]
fn agents_say_what_they_enforce_and_their_version() {
    let cluster = Cluster::start(&["cpus:1 --isolation none", "cpus:1 --cgroup /missing"]);
    let agents = cluster.list("agents");
    let mut shown: Vec<_> = agents.iter().map(|it| format!("{} {}", it["isolation"], it["enforces"])).collect();
    shown.sort();
    assert_eq!(shown, [r#""none" []"#, r#""polling" ["mem"]"#]);
    assert_eq!(agents[0]["version"], env!("CARGO_PKG_VERSION"));
    let table = cluster.run("agents").success();
    assert!(table.contains(&format!(" polling:mem  {} ", env!("CARGO_PKG_VERSION"))), "{table}");
}

#[test]
fn an_attached_job_sees_nothing_of_a_crash_or_of_a_restart_by_sigterm() {
    let mut cluster = Cluster::with_config("agents.timeout = '1h'", &["cpus:1"]);
    let gate = cluster.dir.path().join("gate");
    fs::write(&gate, "").unwrap();
    let mut run = cluster
        .spawn(&format!("run -- sh -c echo before; while [ -e {gate:?} ]; do sleep 0.02; done; echo after; exit 9"));
    run.wait_to_print("before");
    for (signal, code) in [(Signal::KILL, None), (Signal::TERM, Some(0))] {
        assert_eq!(cluster.agents[0].stop(signal).code, code);
        cluster.wait_for_agent("connected", false);
        assert!(cluster.run("status").success().contains("Agents      1 (1 disconnected)\n"));
        cluster.agents[0] = cluster.start_agent(0, "cpus:1");
        cluster.wait_for_agent("connected", true);
        cluster.wait_for_tasks(1, "running");
        cluster.audit();
    }
    fs::remove_file(gate).unwrap();
    let exit = run.wait();
    assert_eq!((exit.code, exit.stdout.as_str()), (Some(9), "before\nafter\n"));
    cluster.audit();
}

#[test]
fn new_attributes_leave_running_tasks_alone_and_decide_about_waiting_ones() {
    let mut cluster = Cluster::with_config("agents.timeout = '1h'", &["cpus:3 --attributes rack:old"]);
    let submit = |cluster: &Cluster, name: &str, rack: &str| {
        cluster.run(&format!("run --detach --name {name} --constraint rack={rack} -- sh -c {LINGER}")).success()
    };
    submit(&cluster, "early", "old");
    submit(&cluster, "waiting", "new");
    let pid = cluster.first_line("early");
    cluster.agents[0].stop(Signal::TERM).success();
    cluster.agents[0] = cluster.start_agent(0, "cpus:3 --attributes rack:new");
    cluster.wait_for_tasks(2, "running");
    assert!(is_alive(&pid));

    submit(&cluster, "late", "old");
    wait_until("the late job to be ruled out", || {
        cluster.list("jobs")[2]["waiting_reason"].as_str().is_some_and(|reason| reason.contains("rack=old"))
    });
    cluster.audit();
}

/// `APPORTION_AGENT_CRASHES` sets how many, and `APPORTION_SEED` the pauses before them.
#[test]
fn every_task_runs_exactly_once_however_often_its_agent_is_killed() {
    const TASKS_PER_JOB: usize = 12;
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let (crashes, seed) = (setting("APPORTION_AGENT_CRASHES", 5), setting("APPORTION_SEED", 1));
    let mut dice = fastrand::Rng::with_seed(seed as u64);
    let mut cluster = Cluster::with_config("agents.timeout = '1h'", &["cpus:8"]);
    let runs = cluster.dir.path().join("runs");
    let script =
        format!("echo $APPORTION_TASK_ID | tee -a {runs:?}; i=$APPORTION_TASK_INDEX; sleep 0.$((i % 3)); exit $i");

    for _ in 0..crashes {
        cluster.run(&format!("run --detach --count {TASKS_PER_JOB} -- sh -c {script}")).success();
        // Every scale from 2 ms to half a second is as likely. The second kill may come during the recovery.
        for _ in 0..dice.usize(1..=2) {
            let longest = 2000 << dice.u32(..9);
            sleep(Duration::from_micros(dice.u64(..longest)));
            cluster.agents[0].stop(Signal::KILL);
            cluster.agents[0] = cluster.start_agent(0, "cpus:8");
        }
        cluster.agents[0]
            .wait_for("the agent to register", |agent| agent.stderr().contains("registered").then_some(()));
        cluster.audit();
    }

    wait_until("the jobs to end", || cluster.list("jobs").iter().all(|job| !job["ended_at"].is_null()));
    let mut ran: Vec<_> = fs::read_to_string(runs).unwrap().lines().map(String::from).collect();
    ran.sort();
    assert_eq!(ran.len(), crashes * TASKS_PER_JOB, "{ran:?}");
    assert!(ran.is_sorted_by(|one, next| one < next), "a task ran twice: {ran:?}");
    let tasks = cluster.list("tasks");
    assert!(!tasks.is_empty());
    for task in &tasks {
        let id = task["id"].as_str().unwrap();
        assert_eq!(task["exit_code"].to_string(), id.rsplit_once('.').unwrap().1, "{task}");
    }
    for id in dice.choose_multiple(&ran, 5) {
        assert_eq!(cluster.run(&format!("logs {id}")).success(), format!("{id}\n"));
    }
    let records = cluster.dir.path().join("agent-0/journal/launches");
    wait_until("the agent to forget its tasks", || records.read_dir().unwrap().next().is_none());
    cluster.audit();
}

#[test]
fn sigint_makes_an_agent_kill_its_tasks_and_leave() {
    let mut cluster = Cluster::start(&["cpus:1"]);
    cluster.run(&format!("run --detach --name victim -- sh -c {LINGER}")).success();
    let pid = cluster.first_line("victim");
    cluster.agents[0].stop(Signal::INT).success();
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
