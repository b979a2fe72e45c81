//! Changing the policies of a running master.

use std::fs;

use apportion_client::Subscription;
use apportion_core::PolicyKind::Placer;
use apportion_core_kit::rogue::rogue;
use apportion_runtime::Code;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{Cluster, LINGER, next_offers};
use crate::misbehaving::swap_in;
use crate::process::{wait_for, wait_until};

const SPREAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/built/spread.wasm");

pub(crate) fn history(cluster: &Cluster) -> Vec<String> {
    let changes = cluster.json("policy history")["changes"].as_array().unwrap().clone();
    changes.iter().map(|it| format!("{} {}", it["action"], it["name"]).replace('"', "")).collect()
}

/// On how many agents the two tasks of a new job land.
fn agents_used_by_a_pair(cluster: &Cluster) -> usize {
    let printed = cluster.run("run --cpus 0.1 --count 2 --gang -- sh -c pwd").success();
    ["agent-0", "agent-1"].into_iter().filter(|agent| printed.contains(agent)).count()
}

#[tokio::test]
async fn a_swap_changes_decisions_and_leaves_offers_and_tasks_alone() {
    let cluster = Cluster::with_config("roles.web.limit = 'cpus:0.1;mem:0'", &["cpus:4;mem:1024"; 2]);
    let mut framework = cluster.subscribe(Subscription::new("f").role("web".parse().unwrap())).await;
    next_offers(&mut framework).await;
    cluster.run(&format!("run --cpus 0.1 --detach -- sh -c {LINGER}")).success();
    let (task, offers) = (cluster.wait_for_tasks(1, "running").remove(0), cluster.list("offers"));
    assert_eq!(agents_used_by_a_pair(&cluster), 1);

    let said = cluster.run(&format!("policy swap placer {SPREAD} --set attribute=rack")).success();
    assert!(
        said.starts_with("The placer is now spread") && said.contains("attribute=\"rack\".\nIt was pack"),
        "{said}"
    );
    cluster.run("policy swap placer spread").success();
    assert_eq!(agents_used_by_a_pair(&cluster), 2);
    assert_eq!((&cluster.list("tasks")[0], cluster.list("offers")), (&task, offers));

    let placer = cluster.policy("placer");
    assert_eq!(placer["digest"], Code::shipped("spread").unwrap().digest());
    assert!(["rounds", "max_call_ms", "memory_bytes"].iter().all(|key| placer[key].as_f64() > Some(0.0)), "{placer}");
    assert!(cluster.logged("policy changed")[0]["by"].as_str().unwrap().contains("127.0.0.1"));

    assert_eq!(cluster.json("policy rollback placer")["policy"]["settings"], json!({"attribute": "rack"}));
    cluster.run("policy rollback placer").success();
    assert_eq!(agents_used_by_a_pair(&cluster), 1);
    cluster.run("policy rollback placer").assert_error("there is no earlier placer to go back to");
    assert_eq!(history(&cluster), ["swap spread", "swap spread", "rollback spread", "rollback pack"]);
    cluster.audit();
}

#[test]
fn a_refusal_says_why_and_changes_nothing() {
    let cluster = Cluster::start(&[]);
    for (line, cause) in [
        ("swap placer sprad", "no shipped policy has that name; choose from pack, spread"),
        ("swap placer drf", "its kind is allocator"),
        ("swap placer spread --set atribute=rack", "it refused its settings: atribute: unknown field"),
        ("swap placer spread --set attribute=a --set attribute=b", "\"attribute\" is set twice"),
        ("swap placer missing.wasm", "cannot read \"missing.wasm\""),
        ("swap placer sha256:0123456789", "the master has no placer with the digest"),
        ("swap placer sha256:0", "at least 8 digits"),
        ("shadow placer", "no placer is in shadow"),
        ("shadow placer --stop", "no placer is in shadow"),
    ] {
        cluster.run(&format!("policy {line}")).assert_error(cause);
    }
    assert_eq!((cluster.policy("placer")["name"].as_str(), history(&cluster).len()), (Some("pack"), 0));
}

#[test]
fn only_pinned_components_and_shipped_ones_may_run() {
    let (pinned, other) = (rogue(Placer, "").file(), rogue(Placer, "nop").file());
    let digest = Code::new("", fs::read(&pinned).unwrap()).digest().to_owned();
    let cluster = Cluster::with_config(&format!("placer.digests = ['{}']", digest.to_uppercase()), &[]);
    for action in ["swap", "shadow"] {
        let refused = cluster.run(&format!("policy {action} placer {}", other.path().display()));
        refused.assert_error("which the config does not list in placer.digests");
    }
    cluster.run(&format!("policy swap placer {}", pinned.path().display())).success();
    cluster.run("policy swap placer spread").success();
    assert_eq!(cluster.json(&format!("policy swap placer sha256:{}", &digest[..12]))["policy"]["name"], "rogue");
}

#[test]
fn a_swap_outlasts_a_crash_until_the_config_says_otherwise() {
    let mut cluster = Cluster::start(&[]);
    let restart = |cluster: &mut Cluster, config: &str| {
        cluster.master.stop(Signal::KILL);
        fs::write(cluster.dir.path().join("config.toml"), config).unwrap();
        cluster.restart_master();
        cluster.policy("placer")
    };
    cluster.run("policy swap placer spread --set attribute=rack").success();
    swap_in(&cluster, rogue(Placer, ""));
    assert_eq!(restart(&mut cluster, "")["name"], "rogue");
    assert_eq!(restart(&mut cluster, "placer.policy = 'best-fit'")["name"], "best-fit");
    assert_eq!(cluster.json("policy rollback placer")["policy"]["name"], "rogue");

    let placer = restart(&mut cluster, "placer.policy = 'best-fit'\nplacer.digests = []");
    assert_eq!((&placer["name"], &placer["settings"]), (&json!("spread"), &json!({"attribute": "rack"})));
    assert!(placer["warnings"][0].as_str().unwrap().contains("placer.digests"), "{placer}");
    assert_eq!(
        history(&cluster),
        ["swap spread", "swap rogue", "config best-fit", "rollback rogue", "quarantine spread"]
    );

    assert_eq!(restart(&mut cluster, "placer.policy = 'best-fit'")["name"], "spread");
    assert_eq!(cluster.json("policy rollback placer")["policy"]["name"], "rogue");
    cluster.run("policy swap placer random").success();
    restart(&mut cluster, "placer.policy = 'best-fit'\nplacer.digests = []");
    assert_eq!(cluster.json("policy rollback placer")["policy"]["name"], "pack");
}

#[test]
fn a_shadow_reports_what_it_would_have_done_and_does_none_of_it() {
    let cluster = Cluster::start(&["cpus:4;mem:1024"; 2]);
    assert_eq!(cluster.run("policy shadow placer random").stderr, "");
    let second = cluster.run("policy shadow placer spread");
    assert!(second.stderr.contains("ends an earlier shadow") && second.stderr.contains("placer random"), "{second:?}");
    second.success();
    assert_eq!(agents_used_by_a_pair(&cluster), 1);
    wait_until("a difference", || cluster.json("policy shadow placer")["differing_rounds"] == 1);
    assert!(cluster.run("policy list").success().contains("placer (shadow)"));
    let report = cluster.json("policy shadow placer --stop");
    assert_eq!(report["roles"], json!([{"role": "*", "gains": {}, "losses": {}, "tasks_moved": 1}]));
    assert_eq!(cluster.json("policy list")["shadows"], json!([]));
}

#[test]
fn a_shadow_that_hangs_holds_up_nothing_and_one_that_fails_ends() {
    let cluster = Cluster::with_config("sandbox.call_timeout = '1h'", &["cpus:4;mem:1024"]);
    for decide in ["(loop br 0)", "unreachable"] {
        let file = rogue(Placer, decide).file();
        cluster.run(&format!("policy shadow placer {}", file.path().display())).success();
        (0..2).for_each(|_| _ = cluster.run("run -- true").success());
    }
    let fault = wait_for("the fault", || {
        cluster.json("policy shadow placer")["candidate"]["last_fault"].as_str().map(str::to_owned)
    });
    assert!(fault.contains("unreachable"), "{fault}");
    assert_eq!(cluster.policy("placer")["faults"], 0);
    cluster.run("policy swap allocator fifo").success();
    assert_eq!(cluster.json("policy shadow placer")["candidate"]["last_fault"], fault);
}

/// The load benchmark does this a thousand times, and watches the memory.
#[test]
fn swaps_under_load_lose_and_repeat_no_task() {
    const TASKS: usize = 120;
    let cluster = Cluster::start(&["cpus:1;mem:1024"; 2]);
    let script = format!("echo $APPORTION_TASK_INDEX >> {}/ran; sleep 0.1", cluster.dir.path().display());
    let mut job = cluster.spawn(&format!("run --cpus 0.5 --mem 32 --count {TASKS} -- sh -c {script}"));
    let ran = || fs::read_to_string(cluster.dir.path().join("ran")).unwrap_or_default();
    wait_until("the first task", || !ran().is_empty());
    let swaps =
        ["allocator fifo", "placer spread", "reclaimer preempt", "allocator drf", "placer pack", "reclaimer limits"];
    let mut swaps = swaps.iter().cycle();
    wait_until("the last task", || {
        cluster.run(&format!("policy swap {}", swaps.next().unwrap())).success();
        ran().lines().count() >= TASKS
    });
    job.wait().success();
    let mut indexes: Vec<usize> = ran().lines().map(|line| line.parse().unwrap()).collect();
    indexes.sort_unstable();
    assert_eq!(indexes, Vec::from_iter(0..TASKS));
    assert_eq!(cluster.logged("policy failed"), [Value::Null; 0]);
    cluster.audit();
}

#[test]
fn a_swap_to_an_allocator_that_ignores_a_guarantee_warns() {
    let cluster = Cluster::with_config("", &["cpus:4"]);
    let warns = |name| cluster.run(&format!("policy swap allocator {name}")).success().contains("ignores guarantees");
    assert!(!warns("fifo"));
    cluster.run("quota set web --guarantee cpus:1").success();
    assert_eq!(["backfill", "fairshare", "fifo", "drf"].map(warns), [true, false, true, false]);
}
