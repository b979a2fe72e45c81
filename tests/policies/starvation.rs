//! Under every allocator, work that fits gets its turn, and nothing is kept idle for work that is not coming.

use std::time::Duration;

use apportion_core::Demand;
use apportion_core_kit::{Rig, demand, gang};

use crate::timeline::{Timeline, lasting};

const PASSING: [&str; 3] = ["drf", "backfill", "fairshare"];

/// Each demand as it is, and with an estimate.
fn estimated(has_estimate: bool, seconds: u64, demand: Demand) -> Demand {
    if has_estimate { lasting(seconds, demand) } else { demand }
}

/// The wait of a job of 4 GPUs in `role`, while one of 1 GPU that runs for `runs` arrives four times as often.
fn wait_beside_a_stream(rig: &mut Rig, role: &str, runs: u64, has_estimates: bool) -> Option<u64> {
    let mut timeline = Timeline::default();
    for index in 0..60 {
        let small = estimated(has_estimates, runs, demand("stream", "gpus:1", 1));
        timeline.job(&format!("s{index}"), index * runs / 4, runs, small);
    }
    timeline.job("large", runs + 1, runs, estimated(has_estimates, runs, demand(role, "gpus:4", 1)));
    timeline.play(rig, 12 * runs).wait_of("large")
}

#[test]
fn a_stream_of_small_tasks_cannot_starve_a_large_one() {
    for (allocator, has_estimates) in PASSING.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for (role, runs) in [("other", 100), ("stream", 100), ("other", 20_000)] {
            let wait =
                wait_beside_a_stream(Rig::new(allocator, "pack").agent("n", "gpus:4"), role, runs, has_estimates);
            assert!(wait.is_some_and(|wait| wait < 7 * runs), "{allocator} {has_estimates} {role} {runs}: {wait:?}");
        }
    }
}

#[test]
fn nor_can_it_by_using_up_a_limit_or_what_guarantees_leave_over() {
    for (allocator, has_estimates) in PASSING.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut limited = Rig::new(allocator, "pack");
        limited.agent("n", "gpus:16").quota("stream", "", "gpus:4");
        let wait = wait_beside_a_stream(&mut limited, "stream", 100, has_estimates);
        assert!(wait.is_some_and(|wait| wait < 700), "{allocator} {has_estimates} under a limit: {wait:?}");

        let mut kept = Rig::new(allocator, "pack");
        kept.agent("n", "gpus:8").quota("idle", "gpus:4", "");
        let wait = wait_beside_a_stream(&mut kept, "other", 100, has_estimates);
        assert!(wait.is_some_and(|wait| wait < 700), "{allocator} {has_estimates} beside a guarantee: {wait:?}");
    }
}

#[test]
fn nor_can_it_by_coming_first_again_whenever_it_has_been_held_back() {
    for (allocator, has_estimates) in PASSING.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut rig, mut timeline) = (Rig::new(allocator, "pack"), Timeline::default());
        let cpus = if has_estimates { "cpus:4" } else { "cpus:8" };
        timeline.job("share", 0, 9000, estimated(has_estimates, 9000, demand("other", cpus, 1)));
        for index in 0..200 {
            let small = estimated(has_estimates, 100, demand("stream", "gpus:1", 1));
            timeline.job(&format!("s{index}"), 25 * index, 100, small);
        }
        timeline.job("large", 110, 100, estimated(has_estimates, 100, demand("other", "gpus:4", 1)));
        let wait = timeline.play(rig.agent("n", "cpus:16;gpus:4"), 5000).wait_of("large");
        assert!(wait.is_some_and(|wait| wait < 1800), "{allocator} {has_estimates}: {wait:?}");
    }
}

#[test]
fn urgent_work_that_is_passed_gathers_room() {
    let mut rig = Rig::new("drf", "pack");
    rig.agent("n", "cpus:4").job("stream", "r", "cpus:1", 99).settle();
    rig.submit("urgent", Demand { priority: 1, ..demand("r", "cpus:4", 1) }).job("later", "r", "cpus:3", 1).wait(1);
    rig.finish("stream", 1).wait(1).finish("stream", 1).wait(1);
    assert_eq!(
        (rig.held(), rig.reason("urgent")),
        (vec!["n cpus:1".into()], "it has been passed, and is gathering room for its next task".into())
    );
    assert_eq!(rig.finish("stream", 3).wait(1).placed("urgent"), ["n"]);
}

#[test]
fn room_that_is_gathered_by_a_known_date_is_used_meanwhile() {
    let mut rig = Rig::new("drf", "pack");
    rig.agent("n", "cpus:4").submit("old", lasting(1000, demand("a", "cpus:1", 1))).wait(1);
    rig.job("large", "b", "cpus:4", 1).submit("passer", lasting(500, demand("a", "cpus:1", 1))).wait(1);
    rig.submit("long", lasting(2000, demand("a", "cpus:1", 1)))
        .submit("short", lasting(900, demand("a", "cpus:1", 1)))
        .wait(1);
    assert_eq!(["passer", "long", "short"].map(|job| rig.placed(job).len()), [1, 0, 1]);
    assert_eq!(rig.reason("large"), "it is next, and should start within 999 s of its arrival");
}

#[test]
fn a_promise_that_has_no_date_does_not_idle_the_cluster() {
    for (allocator, has_estimates) in PASSING.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for (cpus, limit, count) in [("cpus:4", "", 1), ("cpus:64", "cpus:4", 1), ("cpus:4", "", 2)] {
            let (mut rig, mut timeline) = (Rig::new(allocator, "pack"), Timeline::default());
            rig.agent("n", cpus).quota("r", "", limit);
            let large = Demand { gang: count > 1, ..demand("r", &format!("cpus:{}", 4 / count), count) };
            timeline.job("service", 0, 20_000, demand("r", "cpus:1", 1)).job("large", 1, 60, large);
            let names = Vec::from_iter((0..60).map(|index| format!("s{index}")));
            for (index, name) in (0..).zip(&names) {
                timeline.job(name, 2 + 300 * index, 60, estimated(has_estimates, 60, demand("r", "cpus:1", 1)));
            }
            timeline.play(&mut rig, 30_000);
            let worst = names.iter().map(|name| timeline.wait_of(name).unwrap()).max();
            assert!(worst < Some(600), "{allocator} {has_estimates} {limit} {count}: {worst:?}");
            assert_eq!(timeline.wait_of("large"), Some(19_999));
        }
    }
}

#[test]
fn work_that_can_never_fit_holds_back_nothing() {
    for allocator in PASSING.into_iter().chain(["fifo"]) {
        let mut rig = Rig::new(allocator, "pack");
        rig.agent("a", "cpus:4;mem:1").agent("b", "cpus:1;mem:4").quota("r", "", "cpus:4");
        rig.job("both", "r", "cpus:2;mem:2", 1)
            .submit("gang", gang("s", "cpus:2.5", 2))
            .submit("over", gang("r", "cpus:1", 5));
        rig.submit("picky", Demand { constraints: vec!["rack=x".parse().unwrap()], ..demand("r", "cpus:1", 1) });
        assert_eq!(rig.job("j", "r", "cpus:1", 4).settle().placed("j").len(), 4, "{allocator}");
        assert_eq!(rig.agent("c", "cpus:5").settle().placed("gang").len(), 2, "{allocator}");
    }
}

#[test]
fn idle_frameworks_cannot_pass_an_agent_among_themselves_for_ever() {
    for allocator in ["drf", "fairshare"] {
        let mut rig = Rig::new(allocator, "pack");
        rig.agent("small", "cpus:1").job("share", "busy", "cpus:1", 1).settle().framework("ninth", "busy");
        (0..8).for_each(|index| _ = rig.framework(&format!("f{index}"), &format!("idle{index}")));
        rig.agent("n", "cpus:4").settle();
        let mut seconds_until_offered = || {
            (1..40).find(|_| {
                let offer = rig.wait(1).cluster.view().offers().remove(0);
                rig.cluster.decline(&offer.framework, &[offer.id], Some(Duration::from_secs(5))).unwrap();
                rig.settle().offers() == ["ninth n cpus:4"]
            })
        };
        assert_eq!(seconds_until_offered(), Some(8), "{allocator}");
        let again = seconds_until_offered();
        assert!(again.is_some_and(|again| (8..20).contains(&again)), "{allocator} is to go in turns: {again:?}");
    }
}

#[test]
fn nor_can_they_keep_it_from_a_job() {
    for allocator in PASSING {
        let mut rig = Rig::new(allocator, "pack");
        rig.agent("n", "cpus:4").job("share", "busy", "cpus:1", 1).settle();
        (0..8).for_each(|index| _ = rig.framework(&format!("f{index}"), &format!("idle{index}")));
        rig.settle().job("next", "busy", "cpus:1", 1);
        let seconds = (1..40).find(|_| {
            let offer = rig.wait(1).cluster.view().offers().remove(0);
            rig.cluster.decline(&offer.framework, &[offer.id], Some(Duration::from_secs(5))).unwrap();
            rig.settle().placed("next") == ["n"]
        });
        assert!(seconds.is_some_and(|seconds| seconds <= 8), "{allocator}: {seconds:?}");
    }
}

#[test]
fn shares_of_gpus_cannot_keep_a_device_from_coming_free() {
    for (allocator, large) in PASSING.into_iter().flat_map(|it| [(it, "gpus:4"), (it, "gpus:0.9")]) {
        let (mut rig, mut timeline) = (Rig::new(allocator, "pack"), Timeline::default());
        let (gpus, share) = if large == "gpus:4" { ("gpus:4", "gpus:0.5") } else { ("gpus:1", "gpus:0.2") };
        (0..100).for_each(|index| _ = timeline.job(&format!("s{index}"), 25 * index, 100, demand("stream", share, 1)));
        timeline.job("large", 101, 100, demand("other", large, 1)).play(rig.agent("n", gpus), 2000);
        assert!(timeline.wait_of("large").is_some_and(|wait| wait < 700), "{allocator} {large}");
    }
}

/// While a job waits long for the agent with GPUs, small tasks stream through the other, all of which `large` needs.
fn beside_a_long_wait(has_estimates: bool, role: &str) -> Timeline {
    let mut timeline = Timeline::default();
    timeline.job("long", 0, 40_000, lasting(40_000, demand("a", "cpus:1;gpus:1", 1)));
    timeline.job("first", 10, 100, estimated(has_estimates, 100, demand("b", "cpus:4;gpus:4", 1)));
    for index in 0..80 {
        timeline.job(
            &format!("s{index}"),
            25 * index,
            110,
            estimated(has_estimates, 110, demand("stream", "cpus:2", 1)),
        );
    }
    timeline.job("large", 400, 100, estimated(has_estimates, 100, demand(role, "cpus:16", 1)));
    timeline
}

#[test]
fn a_long_wait_for_some_agents_starves_nobody_on_others() {
    let cases =
        [("other", "cpus:16", "", ""), ("other", "cpus:16", "cpus:2", ""), ("stream", "cpus:64", "", "cpus:16")];
    for (allocator, has_estimates) in PASSING.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for (role, agent, guarantee, limit) in cases {
            let mut rig = Rig::new(allocator, "pack");
            rig.agent("gpu", "cpus:8;gpus:4")
                .agent("cpu", agent)
                .quota("idle", guarantee, "")
                .quota("stream", "", limit);
            let mut timeline = beside_a_long_wait(has_estimates, role);
            let (wait, case) =
                (timeline.play(&mut rig, 2000).wait_of("large"), (allocator, has_estimates, guarantee, limit));
            assert!(wait.is_some_and(|wait| wait < 700), "{case:?}: {wait:?}");
            assert_eq!(timeline.play(&mut rig, 50_000).wait_of("first"), Some(39_990), "{case:?}");
        }
    }
}

#[test]
fn nor_does_a_long_queue_for_them() {
    for allocator in PASSING {
        let (mut rig, mut timeline) = (Rig::new(allocator, "pack"), beside_a_long_wait(true, "other"));
        for index in 0..100 {
            let size = format!("cpus:4.{index:03};gpus:4");
            timeline.job(&format!("q{index}"), 20, 100, lasting(100, demand("b", &size, 1)));
        }
        timeline.play(rig.agent("gpu", "cpus:8;gpus:4").agent("cpu", "cpus:16"), 600);
        assert_eq!(rig.reason("large"), "it is next on other agents, and should start within 235 s of its arrival");
        assert_eq!(timeline.play(&mut rig, 700).wait_of("large"), Some(235), "{allocator}");
    }
}

#[test]
fn jobs_that_could_use_the_same_agents_do_not_idle_one_each() {
    for allocator in ["backfill", "fairshare"] {
        let mut rig = Rig::new(allocator, "spread");
        rig.agent("a", "cpus:4").agent("b", "cpus:4").submit("old", lasting(9000, demand("r", "cpus:2", 2))).wait(1);
        rig.job("first", "r", "cpus:4", 1).job("second", "r", "cpus:3.5", 1).wait(600);
        let long = lasting(20_000, demand("r", "cpus:1", 1));
        rig.submit("passer", long.clone()).wait(1).submit("next", long).wait(1);
        assert_eq!(["passer", "next"].map(|job| rig.placed(job).len()), [1, 1], "{allocator}");
    }
}
