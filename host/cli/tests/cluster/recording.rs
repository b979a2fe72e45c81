//! `master --record`, and replaying what it wrote.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use apportion_client::{Filter, Subscription};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{Cluster, address_of, next_ending, next_offers, task};
use crate::process::{Process, apportion, run_in, wait_until};

/// A cluster whose master records to the file `log`.
fn recording_cluster(config: &str, agents: &[&str]) -> Cluster {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("config.toml"), config).unwrap();
    let line = "master --listen 127.0.0.1:0 --log-format json --work-dir master --config config.toml --record log";
    let mut master = Process::spawn(apportion(line).current_dir(&dir));
    let address = address_of(&mut master);
    let mut cluster = Cluster { agents: Vec::new(), master, address, dir };
    cluster.agents =
        agents.iter().enumerate().map(|(index, resources)| cluster.start_agent(index, resources)).collect();
    wait_until("the agents to register", || cluster.list("agents").len() == agents.len());
    cluster
}

/// Stops the master, and gives the events that it has recorded and what `compare` makes of them.
fn stop_and_compare(cluster: &mut Cluster) -> (Vec<Value>, Value) {
    cluster.master.stop(Signal::TERM).success();
    let recording = fs::read_to_string(cluster.dir.path().join("log")).unwrap();
    let report = run_in(&cluster.dir, "compare --trace log --json").success();
    (
        recording.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
        serde_json::from_str(&report).unwrap(),
    )
}

fn of_type<'a>(events: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == kind)
}

#[test]
fn a_recording_of_a_real_cluster_is_replayed_with_its_agents_and_quota() {
    let mut cluster = recording_cluster("[roles.web]\nweight = 2", &["cpus:4;mem:1024"]);
    cluster.run("quota set batch --limit cpus:1").success();
    cluster.run("run --role batch --cpus 2 --detach -- true").success();
    cluster.run("run --role batch --cpus 1 --count 2 -- sleep 0.2").success();
    cluster.run("run --role web --cpus 4 -- echo secret").success();

    let (events, report) = stop_and_compare(&mut cluster);
    assert!(of_type(&events, "role").any(|rules| rules["role"] == "web" && rules["weight"] == 2.0), "{events:?}");
    assert!(!json!(events).to_string().contains("secret"), "{events:?}");
    let result = &report["results"][0];
    assert_eq!((&report["nodes"], &result["metrics"]["jobs_completed"]), (&json!(1), &json!(2)), "{report}");
    assert_eq!(report["skipped"][0]["cause"], "never_started", "{report}");
    // Only the limit keeps the two tasks from running side by side.
    assert!(result["roles"]["batch"]["mean_wait_s"].as_f64().unwrap() > 0.0, "{report}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_recording_has_the_policies_the_rules_of_gangs_the_hosts_and_the_tasks_of_frameworks() {
    let mut cluster = recording_cluster("[roles.idle]\nguarantee = \"cpus:2\"", &["cpus:1"; 2]);
    cluster.run("policy set allocator lend=true").success();
    cluster.run("run --cpus 1 --count 2 --gang --apart hostname -- true").success();
    let mut framework = cluster.subscribe(Subscription::new("f")).await;
    let offer = next_offers(&mut framework).await.remove(0);
    framework.accept([offer], [task("own", "true")], Filter::NONE).await.unwrap();
    next_ending(&mut framework).await;

    let (events, report) = stop_and_compare(&mut cluster);
    let jobs = Vec::from_iter(of_type(&events, "job"));
    assert!(jobs[0]["apart"] == "hostname" && jobs[1]["name"] == "own" && jobs[1]["framework"].is_string(), "{jobs:?}");
    let mut hosts = Vec::from_iter(of_type(&events, "task_started").take(2).map(|it| it["hostname"].as_str().unwrap()));
    hosts.sort_unstable();
    assert_eq!(hosts, ["agent-0", "agent-1"]);
    assert_eq!(of_type(&events, "task_ended").count(), 3, "{events:?}");
    // Without the setting, all that is free would be kept for the guarantee.
    let result = &report["results"][0];
    assert_eq!((&result["allocator"], &result["metrics"]["jobs_completed"]), (&json!("drf:lend=true"), &json!(2)));
}

#[test]
#[ignore = "takes two minutes"]
fn in_the_long_run_a_replay_gives_the_mean_wait_of_the_live_cluster() {
    const JOBS: usize = 300;
    let allocator = std::env::var("APPORTION_ALLOCATOR").unwrap_or_else(|_| "drf".to_owned());
    let mut cluster = recording_cluster(&format!("[allocator]\npolicy = {allocator:?}"), &["cpus:4;mem:1024"; 5]);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..JOBS {
        let (role, seconds) = (["a", "a", "b", "c"][rng.usize(..4)], 0.5 + 3.5 * rng.f64());
        let size = ["1", "1", "2", "2", "3", "4", "2 --count 3 --gang"][rng.usize(..7)];
        let line =
            format!("run --role {role} --cpus {size} --estimate {:.1} --detach -- sleep {seconds:.2}", seconds + 1.0);
        cluster.run(&line).success();
        std::thread::sleep(Duration::from_millis(rng.u64(..250)));
    }
    // One wait would give up too soon.
    for left in (0..JOBS).rev().step_by(10).chain([0]) {
        let is_live = |job: &&Value| job["state"] == "waiting" || job["state"] == "running";
        wait_until("jobs to end", || {
            std::thread::sleep(Duration::from_millis(500));
            cluster.list("jobs").iter().filter(is_live).count() <= left
        });
    }

    let (events, report) = stop_and_compare(&mut cluster);
    let times = |kind, key: &str| -> HashMap<_, _> {
        of_type(&events, kind).map(|event| (event[key].as_str().unwrap(), event["at"].as_f64().unwrap())).collect()
    };
    let (submitted, started) = (times("job", "id"), times("task_started", "job"));
    let live = submitted.iter().map(|(job, at)| started[job] - at).sum::<f64>() / 1000.0 / JOBS as f64;
    let [actual, replayed] = [&report["actual"], &report["results"][0]].map(|row| {
        assert_eq!(row["metrics"]["jobs_completed"], JOBS, "{report}");
        row["metrics"]["mean_wait_s"].as_f64().unwrap()
    });
    println!("the mean wait under {allocator} was {live:.3} s, and is {replayed:.3} s in the replay");
    assert!(live > 2.0, "with hardly a queue, the waits are only the master's latency");
    assert!((actual / live - 1.0).abs() < 0.001 && (replayed / live - 1.0).abs() < 0.05, "{actual} {replayed} {live}");
}
