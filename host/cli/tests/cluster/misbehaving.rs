//! Whatever a policy does, the master stays up, the books stay right, work goes on and the operator is told why.

use std::thread::sleep;
use std::time::{Duration, Instant};

use apportion_client::Subscription;
use apportion_core::PolicyKind::{Allocator, Placer, Reclaimer};
use apportion_core_kit::rogue::{OFFER, PLACE, Rogue, rogue, wasm_file};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::fixture::{Cluster, LINGER, next_offers};
use crate::process::{Exit, wait_for, wait_until};

const AGENT: &str = "cpus:4;disk(other):100;mem:1024";
const STRICT: &str =
    "[sandbox]\nmemory_mib = 8\nreply_mib = 1\nfile_mib = 1\ncall_timeout = '2s'\n[watchdog]\nfaults = 2\n";
const AGAIN_SOON: &str = "(call $wake-at (i64.add (local.get 0) (i64.const 20)))";

/// Instructions that behave in each instance's first round, so that they pass the trial before a swap.
fn from_the_second_round(decide: &str) -> String {
    format!("{AGAIN_SOON} (if (global.get $count) (then {decide})) (global.set $count (i32.const 1))")
}

fn offering([account, agent, pool, amount]: [i64; 4]) -> String {
    let store = |(index, cell)| format!("(i64.store (i32.const {}) (i64.const {cell}))", 1024 + 8 * index);
    let row: String = [account, agent, 1, pool, amount].into_iter().enumerate().map(store).collect();
    format!("{AGAIN_SOON} {row} (call $offer (i32.const 2) (i32.const 1024) (i32.const 5))")
}

fn swap_file(cluster: &Cluster, kind: &str, file: &NamedTempFile) -> Exit {
    cluster.run(&format!("policy swap {kind} {}", file.path().display()))
}

#[track_caller]
pub(crate) fn swap_in(cluster: &Cluster, rogue: Rogue<'_>) {
    swap_file(cluster, rogue.kind.as_str(), &rogue.file()).success();
}

#[track_caller]
fn assert_sound(cluster: &Cluster) {
    assert_eq!(cluster.run("run --cpus 1 -- echo served").success(), "served\n");
    cluster.audit();
}

#[track_caller]
fn wait_for_warning(cluster: &Cluster, kind: &str, part: &str) -> String {
    let warnings = || serde_json::from_value::<Vec<String>>(cluster.policy(kind)["warnings"].clone()).unwrap();
    wait_for(part, || warnings().into_iter().find(|warning| warning.contains(part)))
}

#[track_caller]
fn assert_quarantined(cluster: &Cluster, rogue: Rogue<'_>, cause: &str) {
    let (kind, good) = (rogue.kind.as_str(), cluster.policy(rogue.kind.as_str())["digest"].clone());
    swap_in(cluster, rogue);
    assert_sound(cluster);
    let warning = wait_for_warning(cluster, kind, "is in quarantine");
    assert!(warning.contains(cause) && cluster.run("status").success().contains(&warning), "{warning}");
    assert_eq!(cluster.policy(kind)["digest"], good);
    assert_sound(cluster);
}

#[test]
fn a_policy_that_keeps_failing_gives_way_to_the_last_good_one() {
    let cluster = Cluster::with_config(STRICT, &[AGENT]);
    cluster.run("policy swap allocator fifo").success();
    let huge_reply = "(drop (memory.grow (i32.const 100))) (i32.store (i32.const 68) (i32.const 100000))";
    let unknown_request = format!("(call $place (i32.const 999) {} (i32.const 1024))", "(i32.const 0)".repeat(5));
    for (kind, imports, decide, cause) in [
        (Allocator, "", "(loop br 0)", "it ran for longer than 2s (sandbox.call_timeout)"),
        (Allocator, "", "(loop (drop (memory.grow (i32.const 16))) br 0)", "8 MiB of memory (sandbox.memory_mib)"),
        (Allocator, "", "(call $recurse)", "it overflowed its stack"),
        (Allocator, "", "unreachable", "`unreachable` instruction"),
        (
            Allocator,
            "",
            "(call $log (i32.const 3) (i32.const 400) (i32.const 14)) unreachable",
            r"last\nwords\u{1b}[2J",
        ),
        (Allocator, PLACE, &unknown_request, "a task of request 999, which does not exist"),
        (Reclaimer, "", huge_reply, "(sandbox.reply_mib)"),
    ] {
        assert_quarantined(&cluster, Rogue { imports, ..rogue(kind, &from_the_second_round(decide)) }, cause);
    }
    assert_quarantined(&cluster, rogue(Placer, "unreachable"), "`unreachable` instruction");
    assert_quarantined(&cluster, rogue(Placer, "(i32.store (i32.const 72) (i32.const 999))"), "an unknown agent");
    assert_eq!(cluster.logged("policy quarantined").len(), 9);
    assert!(!cluster.master.stderr().contains('\u{1b}'));
}

#[test]
fn the_default_takes_over_from_a_configured_policy() {
    let file = rogue(Allocator, "unreachable").file();
    let cluster = Cluster::with_config(&format!("allocator.policy = '{}'", file.path().display()), &[AGENT]);
    assert_sound(&cluster);
    assert_eq!(cluster.policy("allocator")["name"], "drf");
    cluster.run("policy rollback allocator").assert_error("there is no earlier allocator");
}

#[tokio::test]
async fn grants_that_break_the_rules_are_dropped() {
    let cluster = Cluster::with_config(&format!("roles.web.limit = 'cpus:1;mem:64'\n{STRICT}"), &[AGENT]);
    // The framework is account 0, and the agent's pools are 0, 1 and 2. One valid offer shows that.
    swap_in(&cluster, Rogue { imports: OFFER, ..rogue(Allocator, &offering([0, 0, 2, 64_000])) });
    let mut framework = cluster.subscribe(Subscription::new("f").role("web".parse().unwrap())).await;
    assert_eq!(next_offers(&mut framework).await[0].resources.to_string(), "mem:64");
    cluster.run("policy swap allocator drf").success();
    assert_eq!(next_offers(&mut framework).await[0].resources.to_string(), "cpus:1");

    const NOT_FREE: &str = "an amount that is not free, or not the role's to have";
    for (row, cause) in [
        ([99, 0, 0, 1000], "an account with no open demand"),
        ([0, 99, 0, 1000], "an unknown agent"),
        ([0, 0, 99, 1000], NOT_FREE),
        ([0, 0, 0, -1000], NOT_FREE),
        ([0, 0, 0, i64::MAX], NOT_FREE),
        ([0, 0, 0, 5000], NOT_FREE),
        ([0, 0, 1, 1000], NOT_FREE),
        ([0, 0, 0, 1000], "a grant past a limit"),
    ] {
        assert_quarantined(&cluster, Rogue { imports: OFFER, ..rogue(Allocator, &offering(row)) }, cause);
    }
    assert_eq!(cluster.role("web")["offered"], json!({"cpus": 1, "mem": 64}));
}

#[test]
fn what_cannot_work_is_refused_before_it_is_in_force() {
    let cluster = Cluster::with_config(STRICT, &[AGENT]);
    let (sound, rewrite) = (rogue(Allocator, ""), ("world allocator {", "world allocator { import clock: func();"));
    for (component, cause) in [
        (Rogue { start: "(loop br 0)", ..sound }.component(), "it ran for longer than 2s"),
        (rogue(Allocator, "unreachable").component(), "in a trial round, the allocator rogue failed"),
        (Rogue { imports: r#"(import "$root" "clock" (func))"#, rewrite, ..sound }.component(), "it imports clock"),
        (rogue(Placer, "").component(), "its kind is placer"),
        (Rogue { rewrite: ("@1.1.0", "@2.0.0"), ..sound }.component(), "it is built for version 2.0.0 of the WIT"),
        (sound.component()[..1000].to_vec(), "it is not a valid component"),
        (vec![0; 2 << 20], "sandbox.file_mib"),
        (vec![0; 20 << 20], "sandbox.file_mib"),
    ] {
        swap_file(&cluster, "allocator", &wasm_file(&component)).assert_error(cause);
    }
    assert_eq!(cluster.policy("allocator")["name"], "drf");
    assert_sound(&cluster);
}

#[test]
fn compiling_has_limits() {
    // Every local is carried round every loop, which takes the compiler minutes and gigabytes.
    let (locals, loops) = (2000, 4000);
    let sum: String =
        (1..=locals).map(|n| format!("(local.set {n} (i32.add (local.get {n}) (global.get $count)))")).collect();
    let nest = ["loop ", "(br_if 0 (global.get $count)) end "].map(|half| half.repeat(loops));
    let slow = rogue(Allocator, &format!("(local {}) {} {sum} {}", "i32 ".repeat(locals), nest[0], nest[1])).file();
    for (limit, cause) in [
        ("compile_timeout = '1s'", "compiling it took longer than 1s (sandbox.compile_timeout)"),
        ("compile_memory_mib = 64", "compiling it took more than 64 MiB (sandbox.compile_memory_mib)"),
    ] {
        let cluster = Cluster::with_config(&format!("sandbox.{limit}"), &[AGENT]);
        let mut swap = cluster.spawn(&format!("policy swap allocator {}", slow.path().display()));
        assert_sound(&cluster);
        swap.wait().assert_error(cause);
    }
}

#[test]
fn the_api_answers_while_a_policy_hangs() {
    let cluster = Cluster::with_config("sandbox.call_timeout = '1h'", &[AGENT]);
    let hang = "(call $log (i32.const 2) (i32.const 384) (i32.const 5)) (loop br 0)";
    swap_in(&cluster, rogue(Allocator, &from_the_second_round(hang)));
    wait_until("the policy to hang", || !cluster.logged("rogue").is_empty());
    cluster.run("run --detach -- true").success();
    assert_eq!(cluster.json("status")["waiting_tasks"], 1);
    cluster.audit();
}

#[test]
fn a_policy_that_asks_for_round_after_round_gets_about_a_hundred_a_second() {
    let cluster = Cluster::start(&[]);
    swap_in(&cluster, rogue(Allocator, "(call $wake-at (local.get 0))"));
    let rounds = || cluster.json("status")["rounds"].as_u64().unwrap();
    let (began, before) = (Instant::now(), rounds());
    sleep(Duration::from_millis(300));
    let count = wait_for("the rounds to go on", || Some(rounds() - before).filter(|&count| count > 20));
    // A slow machine only makes for fewer. Each request allows one more.
    assert!(u128::from(count) < 20 + began.elapsed().as_millis() / 4, "{count} rounds in {:?}", began.elapsed());
}

#[test]
fn a_flood_of_log_lines_is_cut_short() {
    let cluster = Cluster::with_config("sandbox.log_lines_per_second = 5", &[AGENT]);
    let flood = "(loop (call $log (i32.const 1) (i32.const 384) (i32.const 5))
        (br_if 0 (i32.lt_u (global.get $count) (i32.const 5000)) (global.set $count (i32.add (global.get $count) (i32.const 1)))))";
    swap_in(&cluster, rogue(Reclaimer, flood));
    assert_sound(&cluster);
    assert!((5..1000).contains(&cluster.logged("rogue").len()));
    assert!(cluster.master.stderr().contains("dropping lines (sandbox.log_lines_per_second)"));
}

#[test]
fn a_reclaimer_that_names_every_task_kills_none_without_consent_or_past_the_rate() {
    // One preemption, for request 0 on agent 0, whose victims are tasks 0 to 3.
    let words = [(64, 1024), (68, 1), (1024, 1), (1040, 2048), (1044, 4), (1056, 2), (2052, 1), (2056, 2), (2060, 3)];
    let decide: String = words.map(|(at, word)| format!("(i32.store (i32.const {at}) (i32.const {word}))")).concat();
    for (config, key) in
        [("", "preemption.allow"), ("preemption = { allow = true, per_minute = 3 }", "preemption.per_minute")]
    {
        let cluster = Cluster::with_config(config, &["cpus:5;mem:1024"]);
        cluster.run(&format!("run --cpus 1 --mem 32 --count 4 --detach -- sh -c {LINGER}")).success();
        cluster.wait_for_tasks(4, "running");
        swap_in(&cluster, rogue(Reclaimer, &decide));
        wait_for_warning(&cluster, "reclaimer", key);
        cluster.wait_for_tasks(4, "running");
        assert_sound(&cluster);
    }
}

#[test]
fn serving_nobody_while_work_fits_raises_a_warning() {
    let config = "watchdog.stall_time = '200ms'\nroles.idle.guarantee = 'cpus:3'";
    let cluster = Cluster::with_config(config, &[AGENT]);
    // It asks for round after round, and releases placeholders that are not there.
    let imports = r#"(import "apportion:policy/grants@1.1.0" "release" (func $release (param i32)))"#;
    swap_in(
        &cluster,
        Rogue { imports, ..rogue(Allocator, "(call $release (i32.const 0)) (call $wake-at (local.get 0))") },
    );
    let mut job = cluster.spawn("run --cpus 1 -- true");
    let warning = wait_for_warning(&cluster, "allocator", "serve nobody");
    assert!(warning.ends_with("would fit on agent-0"), "{warning}");
    cluster.run("policy rollback allocator").success();
    job.wait().success();
    assert_eq!(cluster.policy("allocator")["warnings"], json!([]));
}

#[test]
fn an_explanation_mentions_a_policy_that_has_failed() {
    let cluster = Cluster::with_config(STRICT, &[AGENT]);
    cluster.run("quota set web --limit cpus:0").success();
    let mentions = || cluster.json("explain web")["findings"].to_string().contains("policy_faulting");
    assert!(!mentions());
    assert_quarantined(&cluster, rogue(Placer, "unreachable"), "`unreachable` instruction");
    assert!(mentions());
}
