//! What somebody who runs jobs all day needs: limits, retries, stages, gangs that meet, services and accounts.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::Cluster;
use crate::process::{Process, apportion, is_alive, wait_for, wait_until};

/// Each agent has ports of its own, since they share a machine.
const AGENTS: [&str; 3] = ["cpus:4;ports:[24100-24199]", "cpus:4;ports:[24200-24299]", "cpus:4;ports:[24300-24399]"];

fn restart_agent(cluster: &mut Cluster, index: usize, resources: &str) {
    cluster.agents[index].stop(Signal::KILL);
    cluster.agents[index] = cluster.start_agent(index, resources);
}

fn tasks_of(cluster: &Cluster, query: &str) -> Vec<Value> {
    cluster.json(&format!("tasks {query}"))["tasks"].as_array().unwrap().clone()
}

/// Returns what the user is left with. `meanwhile` is called when the sweep is under way.
fn a_days_work(meanwhile: impl FnOnce(&mut Cluster)) -> Value {
    let mut cluster = Cluster::start(&AGENTS);
    cluster.write("numbers.txt", "3\n4\n5\n");
    cluster.write("sum.sh", "#!/bin/sh\nawk '{ sum += $1 } END { print sum }' numbers.txt > sum.txt\n");
    // Each run leaves a line in the shared directory. Three indices fail the first time, and the later ones wait.
    cluster.write(
        "step.sh",
        "#!/bin/sh\ni=$APPORTION_TASK_INDEX\n[ $i -le 100 ] || until [ -e ../go ]; do sleep 0.1; done\necho $i >> runs\n\
         case $i in 7|99|200) mkdir failed-$i && exit 3;; esac\necho $((i * i)) > square-$i\n",
    );
    cluster.write("shared/runs", "");
    for line in [
        "--name sum --input numbers.txt -- ./sum.sh",
        "--name hung --time 3s --kill-grace 1s -- sleep 600",
        "--name sweep --array 1-200%10 --retries 1 --time 10m --chdir shared -- ./step.sh",
        "--name total --after sweep --chdir shared -- sh -c cat square-* | awk '{ sum += $1 } END { print sum }'",
    ] {
        cluster.run_at_home(&format!("run --detach {line}")).success();
    }
    wait_until("half of the sweep", || cluster.read("shared/runs").lines().count() >= 50);
    meanwhile(&mut cluster);
    cluster.write("go", "");

    cluster.run("wait sum sweep total").success();
    let hung = cluster.run("wait sum hung");
    cluster.run_at_home("fetch sum sum.txt").success();
    cluster.audit();
    let sweep = cluster.find("jobs", "sweep").unwrap();
    json!({
        "sum": cluster.read("sum.txt"),
        "total": cluster.run("logs total").success(),
        "runs": cluster.read("shared/runs").lines().count(),
        "sweep": [&sweep["finished_tasks"], &sweep["failed_tasks"], &sweep["retried_tasks"]],
        "hung": [json!(hung.code), tasks_of(&cluster, "hung")[0]["state"].clone()],
        "charged": cluster.list("usage").iter().map(|day| day["ended_tasks"].as_u64().unwrap()).sum::<u64>() - sweep["requeued_tasks"].as_u64().unwrap(),
    })
}

#[test]
fn a_days_work_comes_out_the_same_if_the_master_and_an_agent_are_killed() {
    let expected = json!({
        "sum": "12\n", "total": "2686700\n", "runs": 203, "sweep": [200, 0, 3], "hung": [143, "timed_out"], "charged": 206,
    });
    assert_eq!(a_days_work(|_| {}), expected);
    let crash = |cluster: &mut Cluster| {
        cluster.master.stop(Signal::KILL);
        cluster.restart_master();
        cluster.write("go", "");
        wait_until("more of the sweep", || cluster.read("shared/runs").lines().count() >= 120);
        restart_agent(cluster, 0, AGENTS[0]);
    };
    assert_eq!(a_days_work(crash), expected);
}

#[test]
fn a_time_limit_holds_with_its_grace_while_the_master_and_the_agent_are_down() {
    let mut cluster = Cluster::start(&["cpus:2"]);
    let script = "trap 'echo saved; exit 0' TERM; echo $$; sleep 600 & wait";
    cluster.run(&format!("run --name hung --detach --time 1h -- sh -c {script}")).success();
    let pid = cluster.first_line("hung");
    cluster.run("update hung --time 8s").success();
    // Orders reach an agent in turn, so it has heard of the new limit once it has run another job.
    cluster.run("run -- true").success();
    cluster.master.stop(Signal::KILL);
    cluster.agents[0].stop(Signal::KILL);
    wait_until("the limit to end it", || !is_alive(&pid));

    cluster.restart_master();
    cluster.agents[0] = cluster.start_agent(0, "cpus:2");
    assert_eq!(cluster.run("wait hung").code, Some(1));
    assert_eq!(tasks_of(&cluster, "hung --state timed_out").len(), 1);
    assert!(cluster.run("logs hung").success().ends_with("saved\n"));
}

/// Sums the ranks at the first, over plain sockets. Rank 2 crashes in the first attempt.
const ALL_REDUCE: &str = r#"
import os, socket, sys, time
rank, size, address = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == 2 and os.environ["APPORTION_TASK_ID"].endswith(".2"):
    sys.exit(9)
if rank == 0:
    assert os.environ["APPORTION_PORTS"] == os.environ["MASTER_PORT"]
    server = socket.create_server(address)
    peers = [server.accept()[0] for _ in range(size - 1)]
    total = sum(peer.recv(1)[0] for peer in peers)
    [peer.sendall(bytes([total])) for peer in peers]
else:
    peer = socket.socket()
    while peer.connect_ex(address):
        time.sleep(0.05)
        peer = socket.socket()
    peer.sendall(bytes([rank]))
    total = peer.recv(1)[0]
print(total, os.environ["LOCAL_RANK"])
"#;

#[test]
fn a_gang_meets_and_meets_again_after_a_rank_crashes() {
    let cluster = Cluster::start(&["cpus:2;ports:[24400-24499]", "cpus:2;ports:[24500-24599]"]);
    cluster.write("reduce.py", ALL_REDUCE);
    let output = cluster.run_at_home("run --gang --count 4 --retries 1 --prefix -- python3 reduce.py").success();
    let mut lines = Vec::from_iter(output.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["0: 6 0", "1: 6 1", "2: 6 0", "3: 6 1"]);
    cluster.audit();
}

/// The same with PyTorch, which `tests/torch/run` installs.
#[test]
#[ignore = "needs PyTorch"]
fn pytorch_does_an_all_reduce_after_a_rank_crashes() {
    let python = std::env::var("APPORTION_TORCH_PYTHON").expect("tests/torch/run sets this");
    let cluster = Cluster::start(&["cpus:2;ports:[24600-24699]", "cpus:2;ports:[24700-24799]"]);
    cluster.write("all_reduce.py", include_str!("../../../../tests/torch/all_reduce.py"));
    let line = format!("run --gang --count 4 --retries 1 --env GLOO_SOCKET_IFNAME=lo -- {python} all_reduce.py");
    let output = cluster.run_at_home(&line).success();
    assert_eq!(["attempt 1: 10", "attempt 2: 10"].map(|line| output.matches(line).count()), [4, 4], "{output}");
}

#[test]
fn a_service_is_listed_once_healthy_and_replaced_when_it_stops_answering() {
    let mut cluster = Cluster::start(&["cpus:4;ports:[24800-24899]"]);
    let serve =
        "touch alive; echo $APPORTION_SANDBOX; exec python3 -m http.server --bind 127.0.0.1 $APPORTION_PORTS 2> log";
    let check = "--health-http /alive --health-interval 100ms --health-failures 2";
    cluster.run(&format!("run --name web --service --count 2 --ports 1 {check} --detach -- sh -c {serve}")).success();
    let healthy = |cluster: &Cluster, count: usize, without: &Value| {
        wait_for("healthy endpoints", || {
            let endpoints = cluster.json("endpoints web")["endpoints"].as_array().unwrap().clone();
            let is_sound = |it: &Value| it["healthy"] == true && it["task_id"] != *without;
            (endpoints.len() == count && endpoints.iter().all(is_sound)).then_some(endpoints)
        })
    };
    let first = healthy(&cluster, 2, &Value::Null).remove(0);
    let address = format!("{}:{}", first["address"].as_str().unwrap(), first["ports"][0]);
    assert!(crate::fixture::http(&address, "GET /alive").contains("200 OK"));

    cluster.master.stop(Signal::KILL);
    cluster.restart_master();
    restart_agent(&mut cluster, 0, "cpus:4;ports:[24800-24899]");
    assert_eq!(healthy(&cluster, 2, &Value::Null)[0], first);
    fs::remove_file(format!("{}/alive", cluster.first_line(first["task_id"].as_str().unwrap()))).unwrap();
    healthy(&cluster, 2, &first["task_id"]);
    assert!(
        tasks_of(&cluster, "--state failed")[0]["message"].as_str().unwrap().starts_with("its health check failed")
    );

    cluster.run("update web --count 1").success();
    healthy(&cluster, 1, &Value::Null);
    cluster.run("kill web").success();
    cluster.wait_for("jobs", "web", "state", "killed");
}

#[test]
fn filters_choose_on_the_master_and_kill_asks_before_it_takes_many() {
    let cluster = Cluster::start(&[]);
    for index in 0..12 {
        cluster
            .run(&format!("run --detach --name j{index} --role ml/t{} --label n={} -- true", index % 2, index % 3))
            .success();
    }
    let count = |flags: &str| cluster.json(&format!("jobs {flags}"))["jobs"].as_array().unwrap().len();
    assert_eq!(
        ["--mine", "--user x", "--role ml", "--role ml/t0 --label n=0", "--state running"].map(count),
        [12, 0, 12, 2, 0]
    );
    cluster.run("jobs --state pending").assert_error("those are waiting, running");
    assert!(
        cluster
            .run("run --detach --name odd --role lm -- true")
            .stderr
            .contains("the role lm is new; did you mean ml?")
    );

    cluster.run("kill --role ml").assert_error("nothing was killed; --yes");
    let some = cluster.run("kill j0 nothing j1");
    assert_eq!((some.code, count("--state killed")), (Some(1), 2), "{some:?}");
    cluster.write("answer", "y\n");
    let answer = fs::File::open(cluster.home().join("answer")).unwrap();
    Process::spawn_reading(apportion("kill --mine").env("APPORTION_MASTER", &cluster.address), answer).wait().success();
    assert_eq!(count("--state waiting"), 0);
}

#[test]
fn a_tasks_end_records_what_its_processes_took_together() {
    let cluster = Cluster::start(&["cpus:1;mem:1024"]);
    let hog = "python3 -c 'import time; held = b\"x\" * (60 << 20)\nwhile time.process_time() < 1.5: pass'";
    cluster.run(&format!("run --role =sum --mem 512 -- sh -c {hog} & {hog}; wait")).success();
    let task = &cluster.list("tasks")[0];
    assert!((3.0..30.0).contains(&task["cpu_seconds"].as_f64().unwrap()), "{task}");
    assert!((120.0..240.0).contains(&task["peak_mem"].as_f64().unwrap()), "{task}");

    let held =
        |resource: &str| cluster.list("usage").iter().map(|day| day["hours"][resource].as_f64().unwrap()).sum::<f64>();
    let hours = (task["ended_at"].as_f64().unwrap() - task["launched_at"].as_f64().unwrap()) / 3600.0;
    assert!((held("mem") / 512.0 - hours).abs() < 1e-6, "{} for {hours}", held("mem"));
    let csv = cluster.run("usage --csv").success();
    assert!(
        csv.starts_with("day,role,ended_tasks,cpu_time_hours,cpus_hours,mem_hours\n") && csv.contains(",'=sum,"),
        "{csv}"
    );
}
