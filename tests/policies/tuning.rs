//! Shipped policies that take other settings as they run.

use apportion_core::PolicyKind::{self, Allocator, Placer, Reclaimer};
use apportion_core_kit::{Rig, demand, gang, shipped};

use crate::packing::{devices, teach};

fn tune<'a>(rig: &'a mut Rig, kind: PolicyKind, policy: &str) -> &'a mut Rig {
    rig.policies.tune(shipped(kind, policy));
    rig.cluster.call_for_round();
    rig.settle()
}

#[test]
fn a_placer_keeps_what_it_has_learnt() {
    let mut rig = Rig::new("fifo", "lookahead");
    teach(rig.agent("n", "gpus:2"), demand("r", "gpus:0.2", 1));
    tune(&mut rig, Placer, r#"lookahead {"resource": "gpus"}"#);
    let mut untaught = Rig::new("fifo", "lookahead");
    untaught.agent("n", "gpus:2");
    for (rig, device) in [(&mut rig, 0), (&mut untaught, 1)] {
        rig.job("half", "r", "gpus:0.5", 1).job("j", "r", "gpus:0.3", 1).settle();
        assert_eq!(devices(rig, "j"), [device]);
    }
}

#[test]
fn a_placer_goes_by_its_new_settings() {
    let mut rig = Rig::new("drf", "spread");
    rig.agent_with("a", "cpus:4", "rack:1").agent_with("b", "cpus:4", "rack:1").agent_with("c", "cpus:4", "rack:2");
    assert_eq!(rig.job("before", "r", "cpus:1", 2).settle().placed("before"), ["a", "b"]);
    rig.finish("before", 2).settle();
    tune(&mut rig, Placer, r#"spread {"attribute": "rack"}"#);
    assert_eq!(rig.job("after", "r", "cpus:1", 2).settle().placed("after"), ["a", "c"]);
}

#[test]
fn a_gang_keeps_the_turn_that_it_has_earned() {
    let mut rig = Rig::new("drf", "pack");
    rig.agent("a", "cpus:4").agent("b", "cpus:4").job("stream", "s", "cpus:1", 1000).settle();
    rig.submit("first", gang("g", "cpus:4", 2)).submit("second", gang("h", "cpus:4", 2)).settle();
    rig.finish("stream", 1).settle();
    tune(&mut rig, Allocator, r#"drf {"patience": "1d"}"#);
    let job = rig.cluster.view().jobs()[1].job.id.clone();
    rig.cluster.kill_job(&job).unwrap();
    assert!(rig.wait(2).reason("second").starts_with("the gang is gathering room"), "{}", rig.reason("second"));
}

#[test]
fn a_reclaimer_looks_again_at_what_is_there() {
    let mut rig = Rig::reclaiming("drf", r#"limits {"idle": "off"}"#);
    rig.agent("n", "cpus:1").framework("f", "a").settle().job("j", "b", "cpus:1", 1).wait(60);
    assert!(rig.placed("j").is_empty());
    assert_eq!(tune(&mut rig, Reclaimer, r#"limits {"idle": "10s"}"#).wait(1).placed("j"), ["n"]);
}

#[test]
fn an_allocator_is_tuned_in_a_round_in_which_things_go() {
    for (before, after) in [("drf", r#"drf {"ignore": ["mem"]}"#), ("fairshare", r#"fairshare {"half_life": "1h"}"#)] {
        let mut rig = Rig::new(before, "pack");
        rig.agent("m", "cpus:1").quota("a/b", "", "cpus:9").framework("f", "x/y").settle();
        rig.agent("n", "cpus:1").job("gone", "c/d", "cpus:8", 1).job("j", "a/b", "cpus:2", 1).settle();
        let job = rig.cluster.view().jobs()[0].job.id.clone();
        rig.cluster.kill_job(&job).unwrap();
        rig.cluster.teardown("f").unwrap();
        rig.cluster.remove_agent("m").unwrap();
        assert_eq!(tune(&mut rig, Allocator, after).agent("o", "cpus:2").settle().placed("j"), ["o"], "{after}");
    }
}
