//! What the allocators that honour guarantees keep for them can be used.

use apportion_core::PolicyKind;
use apportion_core_kit::{Rig, demand, gang, shipped};

use crate::timeline::lasting;

fn rigs() -> impl Iterator<Item = Rig> {
    [("drf", "pack"), ("drf", "spread"), ("fairshare", "pack"), ("fairshare", "random")]
        .into_iter()
        .map(|it| Rig::new(it.0, it.1))
}

#[test]
fn guaranteed_gpus_are_kept_whole() {
    for mut rig in rigs() {
        rig.agent("n", "gpus:4").quota("owner", "gpus:1", "").job("shares", "other", "gpus:0.6", 4).wait(2000);
        assert_eq!(
            (rig.placed("shares").len(), &*rig.reason("shares")),
            (3, "what is free of gpus is kept for other roles' guarantees")
        );
        assert_eq!(rig.framework("f", "other").settle().offers(), [""; 0]);
        assert_eq!(rig.job("j", "owner", "gpus:1", 1).settle().placed("j"), ["n"]);
    }
}

#[test]
fn so_are_more_than_one_agent_has() {
    for mut rig in rigs() {
        (0..6).for_each(|index| _ = rig.agent(&format!("n{index}"), "gpus:1"));
        rig.quota("owner", "gpus:2", "").job("shares", "other", "gpus:0.6", 6).wait(2000);
        assert_eq!(rig.job("j", "owner", "gpus:1", 2).settle().placed("j").len(), 2);
    }
}

#[test]
fn a_guarantee_is_kept_in_one_piece() {
    for mut rig in rigs() {
        (0..4).for_each(|index| _ = rig.agent(&format!("n{index}"), "cpus:4"));
        rig.quota("owner", "cpus:4", "").job("crumbs", "other", "cpus:3", 4).wait(2000);
        assert_eq!(rig.job("j", "owner", "cpus:4", 1).settle().placed("j").len(), 1);
        assert_eq!(rig.placed("crumbs").len(), 3);
    }
}

#[test]
fn guaranteed_cpus_are_kept_beside_guaranteed_gpus() {
    for mut rig in rigs() {
        rig.agent("gpu", "cpus:8;gpus:4").agent("plain", "cpus:16").quota("owner", "cpus:8;gpus:4", "");
        assert_eq!(rig.job("cpus", "other", "cpus:1", 99).wait(5).placed("cpus"), ["plain"; 16]);
        assert_eq!(rig.job("j", "owner", "cpus:8;gpus:4", 1).settle().placed("j"), ["gpu"]);
    }
}

#[test]
fn a_piece_gives_way_to_work_that_could_never_run_beside_it() {
    for mut rig in rigs() {
        rig.agent("large", "cpus:8").agent("a", "cpus:3").agent("b", "cpus:3").quota("owner", "cpus:4", "");
        assert_eq!(
            rig.job("busy", "other", "cpus:1", 1).settle().job("j", "other", "cpus:7", 1).settle().placed("j"),
            ["large"]
        );
    }
}

#[test]
fn fairshare_backfills_beside_a_guarantee_and_serves_its_role_first() {
    let mut rig = Rig::new("fairshare", "pack");
    rig.agent("n", "cpus:10")
        .quota("owner", "cpus:4", "")
        .submit("old", lasting(100, demand("a", "cpus:3", 1)))
        .wait(1);
    rig.submit("large", lasting(100, demand("b", "cpus:6", 1))).wait(1);
    rig.submit("long", lasting(500, demand("a", "cpus:1", 1)))
        .submit("short", lasting(50, demand("a", "cpus:1", 1)))
        .wait(1);
    assert_eq!(rig.job("owed", "owner", "cpus:4", 1).wait(1).placed("owed").len(), 1);
    assert_eq!(["large", "long", "short"].map(|job| rig.placed(job).len()), [0, 0, 1]);
}

#[test]
fn a_probe_tells_which_allocators_ignore_guarantees() {
    let allocators = ["drf", r#"drf {"lend": true}"#, "fairshare", "fifo", "backfill"];
    let ignores = allocators.map(|name| shipped(PolicyKind::Allocator, name).probed().info().ignores_guarantees);
    assert_eq!(ignores, [false, false, false, true, true]);
}

#[test]
fn one_that_is_larger_than_an_agent_is_kept_in_several() {
    for mut rig in rigs() {
        (0..6).for_each(|index| _ = rig.agent(&format!("n{index}"), "cpus:4"));
        rig.quota("owner", "cpus:8", "").job("crumbs", "other", "cpus:3", 6).wait(2000);
        assert_eq!(rig.submit("j", gang("owner", "cpus:4", 2)).settle().placed("j").len(), 2);
        assert_eq!(rig.placed("crumbs").len(), 4);
    }
    for mut rig in rigs() {
        rig.agent("a", "cpus:16;gpus:4").agent("b", "cpus:16;gpus:4").agent("plain", "cpus:16");
        rig.quota("owner", "cpus:8;gpus:8", "").job("cpus", "other", "cpus:1", 99).wait(5);
        assert_eq!(rig.submit("j", gang("owner", "cpus:4;gpus:4", 2)).settle().placed("j").len(), 2);
        assert_eq!(rig.placed("cpus").len(), 40);
    }
}

#[test]
fn a_guarantee_that_is_never_reached_gives_no_lead_beyond_one_that_is() {
    for allocator in ["drf", "fairshare"] {
        let mut rig = Rig::new(allocator, "pack");
        rig.agent("n", "cpus:8;mem:2000").quota("a", "cpus:2;mem:1000", "");
        rig.job("a", "a", "cpus:1;mem:1", 100).job("b", "b", "cpus:1;mem:1", 100).settle();
        assert_eq!([rig.placed("a").len(), rig.placed("b").len()], [4, 4], "{allocator}");
    }
}
