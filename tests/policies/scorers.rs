//! Components of the `scorer` world, which the host makes placers of.

use apportion_core::PolicyKind::Placer;
use apportion_core::{Demand, Outcome};
use apportion_core_kit::rogue::component_of;
use apportion_core_kit::{RUNTIME, Rig, defaults_with, demand};
use apportion_runtime::{Code, Error, Plugin};

// The task and the agent arrive as one block of memory, in which each field is an address and a length.
const HAS_NO_ATTRIBUTES: &str = "(i32.eqz (i32.load offset=52 (local.get 0)))";
const FIRST_FREE_AMOUNT: &str = "(f64.load offset=8 (i32.load offset=56 (local.get 0)))";

/// A scorer with no `setup`. Its instructions may use the global `$count`.
fn scorer(filter: &str, score: &str, settings: &str) -> Result<Plugin, Error> {
    load("scorer", "", filter, score, settings)
}

/// A scorer with no name and no settings, whose `depends-on` is the case of this number.
fn depending_on(case: u8, filter: &str) -> Plugin {
    let setup = format!(
        r#"(func (export "apportion:policy/setup@1.1.0#describe") (result i32)
            (i32.store8 offset=32 (i32.const 8192) (i32.const {case})) i32.const 8192)
        (func (export "apportion:policy/setup@1.1.0#configure") (param i32 i32) (result i32) i32.const 8192)"#
    );
    load("scorer-with-setup", &setup, filter, FIRST_FREE_AMOUNT, "{}").unwrap()
}

fn load(world: &str, setup: &str, filter: &str, score: &str, settings: &str) -> Result<Plugin, Error> {
    let module = format!(
        r#"(module
            (memory (export "memory") 1)
            (global $next (mut i32) (i32.const 0))
            (global $count (mut i32) (i32.const 0))
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
                (global.get $next)
                (global.set $next (i32.and (i32.add (global.get $next) (i32.add (local.get 3) (i32.const 7))) (i32.const -8))))
            (func (export "apportion:policy/scoring@1.1.0#filter") (param i32) (result i32)
                (global.set $next (i32.const 0)) {filter})
            (func (export "apportion:policy/scoring@1.1.0#score") (param i32) (result f64)
                (global.set $next (i32.const 0)) {score})
            {setup})"#
    );
    let code =
        Code::new("some/where/roomiest.wasm", component_of(&module, include_str!("../../wit/scoring.wit"), world));
    RUNTIME.load_code(Placer, &code, &serde_json::from_str(settings).unwrap())
}

fn rig(filter: &str, score: &str) -> Rig {
    Rig::under(defaults_with(scorer(filter, score, "{}").unwrap()))
}

fn round(rig: &mut Rig) -> Outcome {
    rig.cluster.run_round(&mut rig.policies)
}

#[test]
fn tasks_go_to_the_best_agent_that_passes_and_wait_with_a_reason_if_none_does() {
    let mut rig = rig(HAS_NO_ATTRIBUTES, FIRST_FREE_AMOUNT);
    rig.agent("small", "cpus:2").agent("large", "cpus:4.5").agent_with("huge", "cpus:64", "cordoned:yes");
    rig.job("j", "a", "cpus:2", 4).settle();
    assert_eq!(rig.placed("j"), ["large", "large", "small"]);
    assert!(rig.reason("j").contains("filter"), "{}", rig.reason("j"));
}

#[test]
fn amounts_are_in_whole_units() {
    let size_is_one_and_a_half = "(f64.eq (f64.load offset=8 (i32.load offset=8 (local.get 0))) (f64.const 1.5))";
    let mut rig = rig(size_is_one_and_a_half, "f64.const nan");
    rig.agent("n", "cpus:8").job("yes", "a", "cpus:1.5", 1).job("no", "a", "cpus:1", 1).settle();
    assert_eq!((rig.placed("yes").len(), rig.placed("no").len()), (1, 0));
}

#[test]
fn a_gang_that_does_not_pass_whole_is_withdrawn_and_gpus_are_shared() {
    let mut rig = rig(HAS_NO_ATTRIBUTES, FIRST_FREE_AMOUNT);
    rig.agent("open", "cpus:4;gpus:1").agent_with("shut", "cpus:4;gpus:1", "cordoned:yes");
    rig.submit("gang", Demand { gang: true, ..demand("a", "cpus:1;gpus:1", 2) });
    rig.job("shares", "a", "cpus:1;gpus:0.5", 2).settle();
    assert_eq!((rig.placed("gang").len(), rig.placed("shares")), (0, vec!["open".to_owned(); 2]));
}

#[test]
fn only_agents_that_have_changed_are_scored_again() {
    // Each of 100 agents once, and then one for each of 100 tasks.
    let score = format!(
        "(global.set $count (i32.add (global.get $count) (i32.const 1)))
        (if (i32.gt_u (global.get $count) (i32.const 200)) (then unreachable)) {FIRST_FREE_AMOUNT}"
    );
    let mut rig = rig("i32.const 1", &score);
    for agent in 0..100 {
        rig.agent(&format!("n{agent}"), "cpus:4");
    }
    let outcome = round(rig.job("j", "a", "cpus:1", 100));
    assert_eq!((outcome.faults.len(), outcome.granted), (0, 100));
}

#[test]
fn a_scorer_sees_the_jobs_name() {
    let name_has_three_bytes = "(i32.eq (i32.load offset=28 (local.get 0)) (i32.const 3))";
    let mut rig = rig(name_has_three_bytes, FIRST_FREE_AMOUNT);
    rig.agent("n", "cpus:8").job("no", "a", "cpus:1", 1).job("yes", "a", "cpus:1", 1).settle();
    assert_eq!((rig.placed("yes").len(), rig.placed("no").len()), (1, 0));
}

#[test]
fn a_scorer_that_depends_on_less_is_shown_less_and_asked_less() {
    // Three jobs of two sizes on 100 agents. Only an agent that a task has changed is judged twice for one kind.
    for (case, resources_shown, most_calls) in [(0, 0, 102), (1, 1, 202)] {
        let filter = format!(
            "(global.set $count (i32.add (global.get $count) (i32.const 1)))
            (if (i32.gt_u (global.get $count) (i32.const {most_calls})) (then unreachable))
            (i32.and (i32.eqz (i32.load offset=28 (local.get 0)))
                (i32.eq (i32.load offset=12 (local.get 0)) (i32.const {resources_shown})))"
        );
        let mut rig = Rig::under(defaults_with(depending_on(case, &filter)));
        for agent in 0..100 {
            rig.agent(&format!("n{agent}"), "cpus:4");
        }
        let outcome = round(rig.job("a", "a", "cpus:1", 1).job("b", "a", "cpus:1", 1).job("c", "a", "cpus:2", 1));
        assert_eq!((outcome.faults.len(), outcome.granted), (0, 3), "case {case}: {:?}", outcome.faults);
    }
}

#[test]
fn a_scorers_fault_is_a_placers() {
    let outcome = round(rig("unreachable", "unreachable").agent("n", "cpus:1").job("j", "a", "cpus:1", 1));
    let fault = "the placer roomiest failed: wasm trap: wasm `unreachable` instruction executed";
    assert_eq!(outcome.faults[0].to_string(), fault);
}

#[test]
fn a_scorer_with_no_setup_takes_no_settings() {
    let error = scorer("i32.const 1", "f64.const 0", r#"{"price": 1}"#).unwrap_err().to_string();
    assert!(error.ends_with("it refused its settings: price: there is no such setting"), "{error}");
}
