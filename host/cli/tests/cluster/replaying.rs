//! `policy capture` and `plugin replay`

use std::fs;
use std::os::unix::fs::PermissionsExt;

use apportion_core::PolicyKind::{Allocator, Placer};
use apportion_core_kit::rogue::{Rogue, rogue};
use apportion_runtime::Code;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::Cluster;
use crate::misbehaving::swap_in;

/// Leaves `busy.capture` at home, and stops the master. Two agents are idle, because the allocator does nothing,
/// while the jobs `pair` and `huge` wait.
fn captured() -> Cluster {
    let mut cluster = Cluster::start(&["cpus:4;mem:1024"; 2]);
    swap_in(&cluster, rogue(Allocator, ""));
    cluster.run("policy swap placer spread").success();
    cluster.run("run --name pair --cpus 1 --count 2 --label team=secret --detach -- true").success();
    cluster.run("run --name huge --cpus 64 --detach -- true").success();
    cluster.run_at_home("policy capture busy.capture").success();
    cluster.master.stop(Signal::KILL);
    cluster
}

fn replay(cluster: &Cluster, arguments: &str) -> Value {
    let exit = cluster.run_at_home(&format!("plugin replay {arguments} --json"));
    let report: Value = serde_json::from_str(&exit.stdout).unwrap_or_else(|_| panic!("{exit:?}"));
    assert_eq!(exit.code, Some(i32::from(report["faults"] != json!([]))), "{exit:?}");
    report
}

fn column(report: &Value, list: &str, field: &str) -> Vec<String> {
    report[list].as_array().unwrap().iter().map(|it| it[field].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_policy_is_replayed_beside_those_in_force_or_the_defaults() {
    let cluster = captured();
    assert_eq!(cluster.home().join("busy.capture").metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(cluster.read("busy.capture").contains("secret"), "it has topics that no policy in force asks for");

    let spread = replay(&cluster, "drf busy.capture");
    assert_eq!(column(&spread, "policies", "name"), ["drf", "spread", "limits"]);
    assert_eq!(
        [column(&spread, "decisions", "action"), column(&spread, "decisions", "job")],
        [["place"; 2], ["pair"; 2]]
    );
    let mut agents = column(&spread, "decisions", "agent");
    agents.sort();
    assert_eq!(agents, ["agent-0", "agent-1"]);

    let packed = cluster.run_at_home("plugin replay drf busy.capture --defaults").success();
    assert!(
        packed.lines().any(|line| line.contains("of job pair on agent-") && line.ends_with(", 2 times")),
        "{packed}"
    );
    assert!(packed.lines().any(|line| line.contains("cpus:64") && line.contains("no suitable agent")), "{packed}");

    let idle = replay(&cluster, "pack busy.capture");
    assert_eq!((column(&idle, "policies", "name")[0].as_str(), &idle["decisions"]), ("rogue", &json!([])));
}

#[test]
fn a_replay_shows_the_log_the_fault_and_where_the_time_went() {
    let cluster = captured();
    let spin = "(func $_ZN4mine4spin17h0123456789abcdefE (loop $again (br $again)))";
    let decide = "(call $log (i32.const 2) (i32.const 400) (i32.const 14)) (call $_ZN4mine4spin17h0123456789abcdefE)";
    cluster.write("slow.wasm", Rogue { imports: spin, ..rogue(Placer, decide) }.component());

    let report = replay(&cluster, "slow.wasm busy.capture --defaults --timeout 2s --profile profile.json");
    assert_eq!(report["log"], json!([{"by": "placer", "level": "warn", "message": r"last\nwords\u{1b}[2J"}]));
    assert!(report["faults"][0].as_str().unwrap().contains("ran for longer than 2s"), "{report}");
    let profile: Value = serde_json::from_str(&cluster.read("profile.json")).unwrap();
    // A function is named only if a sample has found it on the stack.
    let names = &profile["threads"][0]["stringArray"];
    assert!(names.as_array().unwrap().contains(&json!("mine::spin")), "{names}");
}

#[test]
fn a_bad_capture_is_refused_with_the_cause() {
    let cluster = captured();
    let whole = cluster.read("busy.capture");
    let body = whole.split_once('\n').unwrap().1;
    let sealed = |version, body: &str| {
        format!("apportion-capture {version} {}\n{body}", Code::new("", body.as_bytes()).digest())
    };
    let edited = |from: &str, to: &str| sealed(1, &body.replacen(from, to, 1));
    for (text, cause) in [
        (String::new(), "not a file that `apportion policy capture` has written"),
        (whole[..whole.len() / 2].to_owned(), "damaged or cut short"),
        (whole.replace("agent-0", "agent-9"), "damaged or cut short"),
        (sealed(2, body), "a format other than 1"),
        (sealed(1, &"[".repeat(100_000)), "malformed"),
        (edited(r#""now":"#, r#""now":-"#), "out of range"),
        (edited(r#""Requests":[{"id":0"#, r#""Requests":[{"id":4294967295"#), "out of range"),
        (edited(r#""origin":"spread""#, r#""origin":"./spread.wasm""#), "no shipped policy has that name"),
    ] {
        cluster.write("bad.capture", text);
        cluster.run_at_home("plugin replay drf bad.capture").assert_error(cause);
    }
    fs::File::create(cluster.home().join("bad.capture")).unwrap().set_len(2 << 30).unwrap();
    for file in ["bad.capture", "."] {
        cluster.run_at_home(&format!("plugin replay drf {file}")).assert_error("a regular file of at most 1024 MiB");
    }
}

#[test]
fn a_capture_replaces_only_an_earlier_capture() {
    let cluster = Cluster::start(&[]);
    cluster.write("mine.wasm", "my work");
    cluster.run_at_home("policy capture mine.wasm").assert_error("exists and is not a capture");
    assert_eq!(cluster.read("mine.wasm"), "my work");
    for _ in 0..2 {
        cluster.run_at_home("policy capture idle.capture").success();
    }
}
