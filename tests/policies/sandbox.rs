//! What the runtime makes of components that misbehave.

use std::time::Duration;

use apportion_core::PolicyKind::{self, Allocator, Placer, Reclaimer};
use apportion_core::{Demand, Outcome, Time};
use apportion_core_kit::rogue::{OFFER, Rogue, rogue, wasm_file};
use apportion_core_kit::{RUNTIME, Rig, choice, defaults_with, demand};
use apportion_runtime::{Choice, Error, Limits, Plugin, Policies, Runtime};

/// Runs a misbehaving component under tight limits.
trait Confined {
    fn load(self) -> Result<Plugin, Error>;
    /// A cluster with a job and a framework, under this policy and two sound ones.
    fn rig(self) -> Rig;
    fn first_round(self) -> Outcome;
}

impl Confined for Rogue<'_> {
    fn load(self) -> Result<Plugin, Error> {
        load(self.kind, &self.component())
    }

    fn rig(self) -> Rig {
        let mut rig = Rig::under(defaults_with(self.load().unwrap()));
        rig.agent("n", "cpus:4").job("j", "a", "cpus:1", 1).framework("f", "b");
        rig
    }

    fn first_round(self) -> Outcome {
        round(&mut self.rig())
    }
}

fn load(kind: PolicyKind, bytes: &[u8]) -> Result<Plugin, Error> {
    let file = wasm_file(bytes);
    let limits =
        Limits { call_timeout: Duration::from_secs(1), memory_mib: 8, reply_mib: 1, file_mib: 1, ..Limits::default() };
    Runtime::new(limits)?.load(kind, &Choice::named(file.path().to_str().unwrap()))
}

fn round(rig: &mut Rig) -> Outcome {
    let outcome = rig.cluster.run_round(&mut rig.policies);
    assert_eq!(rig.cluster.audit().discrepancies, [""; 0]);
    outcome
}

fn faults(outcome: &Outcome) -> Vec<String> {
    outcome.faults.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_refused(loaded: Result<Plugin, Error>, expected: &str) {
    let Err(Error::Refused { cause, .. }) = loaded else { panic!("it was not refused: {loaded:?}") };
    assert!(cause.starts_with(expected), "{cause}");
}

#[test]
fn each_way_to_fail_is_stopped_and_named() {
    for (decide, cause) in [
        ("(loop br 0)", "it ran for longer than 1s (sandbox.call_timeout)"),
        (
            "(loop (drop (memory.grow (i32.const 16))) br 0)",
            "it needed more than its 8 MiB of memory (sandbox.memory_mib)",
        ),
        ("(call $recurse)", "it overflowed its stack"),
        ("unreachable", "wasm trap: wasm `unreachable` instruction executed"),
        ("(call $log (i32.const 3) (i32.const 400) (i32.const 10)) unreachable", "last\\nwords"),
    ] {
        let outcome = rogue(Allocator, decide).first_round();
        assert_eq!((faults(&outcome), outcome.granted), (vec![format!("the allocator rogue failed: {cause}")], 0));
        assert_eq!(outcome.faults[0].timed_out, cause.contains("call_timeout"), "{cause}");
    }
}

#[test]
fn a_placers_fault_is_not_blamed_on_the_allocator() {
    let outcome = rogue(Placer, "(call $recurse)").first_round();
    assert_eq!(faults(&outcome), ["the placer rogue failed: it overflowed its stack"]);
}

#[test]
fn allocation_goes_on_without_a_reclaimer_that_fails() {
    let huge_reply = "(drop (memory.grow (i32.const 100))) (i32.store (i32.const 68) (i32.const 400000))";
    for failing in [rogue(Reclaimer, huge_reply), Rogue { update: "unreachable", ..rogue(Reclaimer, "") }] {
        let outcome = failing.first_round();
        assert_eq!((outcome.faults.len(), outcome.granted), (1, 2), "{:?}", outcome.faults);
    }
}

#[test]
fn a_failed_policy_is_started_again_from_the_ledger_after_a_growing_wait() {
    // It fails until the clock has passed 250 ms, and then picks agent 0.
    let mut rig = rogue(Placer, "(if (i64.lt_s (local.get 0) (i64.const 250)) (then unreachable))").rig();
    let mut failed_at = Vec::new();
    while rig.placed("j").is_empty() && failed_at.len() < 10 {
        if !rig.cluster.wants_round() {
            rig.cluster.pass_to_next_deadline();
        }
        failed_at.extend(round(&mut rig).faults.first().map(|_| rig.cluster.now().as_millis()));
    }
    assert_eq!((failed_at, rig.cluster.now()), (vec![0, 0, 100], Time::from_millis(300)));
    assert_eq!(rig.offers(), ["f n cpus:3"]);
}

#[test]
fn an_invalid_placement_is_dropped_and_the_rest_of_the_round_stands() {
    let mut rig = rogue(Placer, "(i32.store (i32.const 72) (i32.const 999))").rig();
    let outcome = round(&mut rig);
    assert_eq!(outcome.first_rejection.unwrap().to_string(), "the placer proposed an unknown agent");
    assert_eq!((outcome.faults.len(), rig.placed("j").len(), rig.offers().len()), (0, 0, 1));
    assert!(!rig.cluster.wants_round(), "a policy that repeats its mistake must not spin");
}

#[test]
fn a_request_that_the_placer_declines_holds_up_no_other_and_is_tried_again() {
    // It declines request 0 until the clock has passed 500 ms, and asks for a round after that.
    let decide =
        "(i32.store8 (i32.const 64) (i32.and (i32.eqz (local.get 1)) (i64.lt_s (local.get 0) (i64.const 500))))
        (i32.store8 (i32.const 72) (i32.load8_u (i32.const 64)))
        (if (i32.load8_u (i32.const 64)) (then (call $wake-at (i64.const 1000))))";
    let mut rig = rogue(Placer, decide).rig();
    rig.cluster.suppress("f", &[]).unwrap();
    rig.job("later", "a", "cpus:1", 1).settle();
    assert_eq!((rig.placed("j").len(), rig.placed("later").len()), (0, 1));
    rig.cluster.pass_to_next_deadline();
    assert_eq!((rig.settle().placed("j").len(), rig.cluster.now()), (1, Time::from_millis(1000)));
}

#[test]
fn a_gang_that_cannot_fit_is_never_put_to_the_placer() {
    let mut rig = rogue(Placer, "unreachable").rig();
    rig.cluster.kill_job("j").unwrap();
    rig.submit("gang", Demand { gang: true, ..demand("a", "cpus:0.001", 4001) }).suppress("f").settle();
    assert_eq!(rig.reason("gang"), "the gang needs more than the cluster's cpus:4");
}

#[test]
fn a_gang_that_outlasts_a_round_steps_aside_for_other_work() {
    // Each placement takes a million turns of a loop, so that no machine places this many in time.
    let slow = "(local.set 2 (i32.const 1000000)) (loop (br_if 0 (local.tee 2 (i32.sub (local.get 2) (i32.const 1)))))";
    let runtime = Runtime::new(Limits { call_timeout: Duration::from_secs(4), ..Limits::default() }).unwrap();
    let allocator = runtime.load(Allocator, &Choice::named("drf")).unwrap();
    let mut rig = Rig::under(Policies::without_reclaimer(allocator, rogue(Placer, slow).load().unwrap(), 0));
    rig.agent("n", "cpus:4").job("j", "a", "cpus:1", 1);
    rig.agent("large", "cpus:1000")
        .submit("gang", Demand { gang: true, priority: 1, ..demand("a", "cpus:0.001", 999_999) });
    assert_eq!(rig.settle().placed("j"), ["n"]);
    assert!(rig.reason("gang").starts_with("the gang takes longer to place than a round may"));
}

#[test]
fn a_placer_that_turns_slow_ends_the_round_rather_than_the_allocator() {
    // After 20 placements, each takes ten million turns of a loop.
    let slow = "(global.set $count (i32.add (global.get $count) (i32.const 1)))
        (local.set 2 (select (i32.const 10000000) (i32.const 1) (i32.gt_u (global.get $count) (i32.const 20))))
        (loop (br_if 0 (local.tee 2 (i32.sub (local.get 2) (i32.const 1)))))";
    let limits = Limits { round_slice: Duration::from_millis(1), ..Limits::default() };
    let allocator = Runtime::new(limits).unwrap().load(Allocator, &Choice::named("drf")).unwrap();
    let mut rig = Rig::under(Policies::without_reclaimer(allocator, rogue(Placer, slow).load().unwrap(), 0));
    rig.agent("n", "cpus:100").job("j", "a", "cpus:1", 100);
    let outcome = round(&mut rig);
    assert!(outcome.faults.is_empty() && (1..=21).contains(&outcome.granted), "{outcome:?}");
}

#[test]
fn malformed_or_endless_offers_are_a_fault() {
    for (decide, cause) in [
        ("(call $offer (i32.const 2) (i32.const 0) (i32.const 4))", "it proposed offers that are not rows"),
        ("(loop (call $offer (i32.const 2) (i32.const 65536) (i32.const 30000)) br 0)", "it proposed more than 1 MiB"),
    ] {
        let outcome = Rogue { imports: OFFER, ..rogue(Allocator, decide) }.first_round();
        assert!(outcome.faults[0].cause.starts_with(cause), "{:?}", outcome.faults);
        assert_eq!(outcome.granted + outcome.rejected, 0);
    }
    let update = "(call $offer (i32.const 2) (i32.const 0) (i32.const 3))";
    let outcome = Rogue { imports: OFFER, update, ..rogue(Allocator, "") }.first_round();
    assert_eq!(faults(&outcome), ["the allocator rogue failed: it proposed a grant outside `allocate`"]);
}

#[test]
fn a_component_that_hangs_as_it_starts_is_refused() {
    assert_refused(Rogue { start: "(loop br 0)", ..rogue(Placer, "") }.load(), "it ran for longer than 1s");
}

#[test]
fn a_component_gets_the_imports_of_its_own_world_and_no_others() {
    let rewrite = ("world placer {", "world placer { import grants;");
    let granting_placer = Rogue { imports: OFFER, rewrite, ..rogue(Placer, "") };
    assert_refused(granting_placer.load(), "it imports apportion:policy/grants@1.1.0, which no placer may use");

    let rewrite = ("world placer {", "world placer { import clock: func();");
    let clock_reader = Rogue { imports: r#"(import "$root" "clock" (func))"#, rewrite, ..rogue(Placer, "") };
    assert_refused(clock_reader.load(), "it imports clock, which no placer may use");
}

#[test]
fn a_compatible_version_of_the_wit_loads_and_another_is_refused() {
    assert_eq!(Rogue { rewrite: ("@1.1.0", "@1.3.7"), ..rogue(Placer, "") }.first_round().granted, 2);
    let newer = Rogue { rewrite: ("@1.1.0", "@2.0.0"), ..rogue(Placer, "") };
    assert_refused(newer.load(), "it is built for version 2.0.0 of the WIT and this host has 1.1.0; rebuild it");
}

#[test]
fn a_file_that_is_no_such_policy_is_refused_with_the_cause() {
    let placer = rogue(Placer, "").component();
    assert_refused(load(Allocator, &placer), "its kind is placer");
    assert_refused(load(Placer, &placer[..placer.len() / 2]), "it is not a valid component");
    assert_refused(load(Placer, b"(component)"), "it is not a WebAssembly file");
    assert_refused(load(Placer, &wat::parse_str("(module)").unwrap()), "it is a core WebAssembly module");
    assert_refused(load(Placer, &wat::parse_str("(component)").unwrap()), "it is not a policy");
    assert_refused(load(Placer, &vec![0; (1 << 20) + 1]), "it is larger than 1 MiB (sandbox.file_mib)");
    assert_refused(RUNTIME.load(Placer, &Choice::named("/")), "it is not a regular file");
    assert_refused(
        RUNTIME.load(Placer, &Choice::named("pak")),
        "no shipped policy has that name; choose from pack, spread",
    );
}

#[test]
fn a_policy_refuses_settings_that_it_does_not_understand() {
    let refused = |settings| RUNTIME.load(Placer, &choice("spread", settings));
    assert_refused(refused(r#"{"atribute": "rack"}"#), "it refused its settings: atribute: unknown field `atribute`");
    assert_refused(refused(r#"{"attribute": 7}"#), "it refused its settings: attribute: invalid type: integer `7`");
}
