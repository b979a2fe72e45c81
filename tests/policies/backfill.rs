use std::collections::HashMap;

use apportion_core::Demand;
use apportion_core_kit::{Rig, demand, finished, gang, seeds};
use fastrand::Rng;

use crate::timeline::{Timeline, lasting};

fn rig() -> Rig {
    Rig::new("backfill", "pack")
}

fn task(size: &str, seconds: u64) -> Demand {
    lasting(seconds, demand("r", size, 1))
}

fn running<const N: usize>(rig: &Rig, jobs: [&str; N]) -> [usize; N] {
    jobs.map(|job| rig.placed(job).len())
}

#[test]
fn a_job_passes_if_it_ends_in_time_or_takes_what_the_first_will_leave() {
    let mut rig = rig();
    rig.agent("n", "cpus:10").submit("old", task("cpus:5", 100)).submit("first", task("cpus:8", 10));
    rig.submit("long", task("cpus:3", 101)).submit("spare", task("cpus:2", 999)).submit("more", task("cpus:1", 999));
    rig.job("unknown", "r", "cpus:1", 1).submit("short", task("cpus:3", 100)).settle();
    assert_eq!(running(&rig, ["first", "long", "spare", "more", "unknown", "short"]), [0, 0, 1, 0, 0, 1]);
    assert_eq!(rig.reason("first"), "it is next, and should start within 100 s of its arrival");
    assert_eq!(["long", "unknown"].map(|job| rig.reason(job)), ["job-0-2 must be served first"; 2]);
    assert_eq!(running(rig.wait(100).finish("old", 1).finish("short", 1).settle(), ["first"]), [1]);
}

#[test]
fn nothing_is_counted_on_to_end_before_work_with_no_estimate_or_past_it() {
    for old in [demand("r", "cpus:2", 1), task("cpus:2", 10)] {
        let mut rig = rig();
        rig.agent("n", "cpus:5").submit("old", old).submit("first", task("cpus:4", 10)).wait(10);
        assert_eq!(rig.reason("first"), "it is next, and waits for work that has no estimate or has overrun it");
        rig.submit("brief", task("cpus:2", 1)).submit("spare", task("cpus:1", 999)).settle();
        assert_eq!(running(&rig, ["brief", "spare"]), [0, 1]);
    }
}

#[test]
fn long_work_and_open_demand_go_to_agents_that_are_not_promised() {
    let mut rig = rig();
    rig.agent("soon", "cpus:4").submit("a", task("cpus:3", 10)).settle();
    rig.agent("late", "cpus:5").submit("b", task("cpus:2", 50)).submit("first", task("cpus:4", 10));
    rig.submit("long", task("cpus:1", 999)).framework("f", "x").settle();
    assert_eq!((rig.placed("long"), rig.offers()), (vec!["late".to_owned()], vec!["f late cpus:2".to_owned()]));
    rig.cluster.kill_job("first").unwrap();
    assert_eq!(rig.settle().offers(), ["f late cpus:2", "f soon cpus:1"]);
}

#[test]
fn a_gang_is_promised_room_on_several_agents() {
    let mut rig = rig();
    rig.agent("a", "cpus:2").submit("old", task("cpus:2", 60)).settle().agent("b", "cpus:2");
    rig.submit("gang", gang("r", "cpus:2", 2)).submit("long", task("cpus:1", 61)).submit("short", task("cpus:1", 60));
    assert_eq!(running(rig.settle(), ["gang", "long", "short"]), [0, 0, 1]);
    assert_eq!(running(rig.finish("old", 1).finish("short", 1).settle(), ["gang", "long"]), [2, 0]);
}

#[test]
fn a_long_share_may_not_touch_a_promised_gpu() {
    let mut rig = rig();
    rig.agent("n", "gpus:2").submit("old", task("gpus:0.5", 60)).submit("first", task("gpus:2", 10));
    rig.submit("long", task("gpus:0.1", 99)).submit("short", task("gpus:0.1", 9)).settle();
    assert_eq!(running(&rig, ["long", "short"]), [0, 1]);
}

#[test]
fn a_job_that_can_never_run_blocks_nothing() {
    let mut rig = rig();
    rig.agent("n", "cpus:4").quota("a", "", "cpus:2").job("huge", "r", "cpus:5", 1).job("over", "a", "cpus:3", 1);
    assert_eq!(running(rig.job("j", "a", "cpus:1", 2).job("k", "r", "cpus:2", 1).settle(), ["j", "k"]), [2, 1]);
    assert_eq!(rig.reason("over"), "role a would be over its limit on cpus");
}

#[test]
fn a_job_at_a_limit_holds_back_only_what_is_under_that_limit() {
    let mut rig = rig();
    rig.agent("n", "cpus:9").quota("a", "", "cpus:3").job("old", "a", "cpus:2", 1).job("first", "a/x", "cpus:3", 1);
    rig.job("same", "a/y", "cpus:1", 1).job("other", "b", "cpus:1", 1).framework("f", "a").settle();
    assert_eq!((running(&rig, ["first", "same", "other"]), rig.offers().len()), ([0, 0, 1], 0));
    assert_eq!(rig.reason("same"), "job-0-2 must be served first");
    ["first", "same"].into_iter().for_each(|job| rig.cluster.kill_job(job).unwrap());
    assert_eq!(rig.settle().offers(), ["f n cpus:1"]);
}

#[test]
fn a_limit_is_given_as_the_reason_only_while_it_is_in_the_way() {
    for allocator in ["backfill", "fairshare"] {
        let mut rig = Rig::new(allocator, "pack");
        rig.agent("n", "cpus:4").quota("a", "", "cpus:1").job("old", "a", "cpus:1", 1).settle();
        rig.job("first", "b", "cpus:4", 1).settle().job("small", "a", "cpus:2", 1).job("large", "a", "cpus:4", 1);
        let reasons = |rig: &Rig| ["small", "large"].map(|job| rig.reason(job));
        assert_eq!(reasons(rig.settle()), ["role a would be over its limit on cpus"; 2], "{allocator}");
        assert_eq!(reasons(rig.quota("a", "", "").settle()), ["job-0-2 must be served first"; 2], "{allocator}");
    }
}

/// The number of seconds in the job's reason, if it has been promised a start.
fn promised_wait(rig: &Rig, job: &str) -> Option<u64> {
    rig.reason(job).strip_prefix("it is next, and should start within ")?.split(' ').next()?.parse().ok()
}

#[test]
fn the_first_waiting_job_never_starts_later_than_it_was_promised() {
    let (mut promises, mut passes) = (0, 0);
    for seed in seeds(12) {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new("backfill", ["pack", "spread", "random"][seed as usize % 3]);
        (0..rng.u32(2..5)).for_each(|agent| _ = rig.agent(&format!("n{agent}"), "cpus:8;mem:8;gpus:2"));
        // In order of arrival: the name, when it arrived, and how long it will really run.
        let mut waiting: Vec<(String, u64, u64)> = Vec::new();
        let (mut ends, mut deadlines) = (Vec::<(u64, String)>::new(), HashMap::new());
        for now in 0.. {
            for (_, job) in ends.extract_if(.., |(end, _)| *end == now) {
                rig.launches(&job).iter().for_each(|launch| rig.cluster.update_task(finished(launch)).unwrap());
            }
            if now < 60 && rng.bool() {
                let gpus = ["", "", "", ";gpus:0.3", ";gpus:1", ";gpus:2"][rng.usize(..6)];
                let (size, estimate) = (format!("cpus:{};mem:{}{gpus}", rng.u32(1..9), rng.u32(1..5)), rng.u64(1..30));
                rig.submit(&format!("j{now}"), lasting(estimate, gang("r", &size, rng.u32(1..3))));
                waiting.push((format!("j{now}"), now, if rng.bool() { estimate } else { rng.u64(1..=estimate) }));
            }
            rig.settle();
            let started: Vec<_> = waiting.extract_if(.., |(job, ..)| !rig.placed(job).is_empty()).collect();
            if let Some((first, arrived, _)) = waiting.first() {
                let wait = promised_wait(&rig, first).unwrap_or_else(|| panic!("seed {seed}: {}", rig.reason(first)));
                let deadline = deadlines.entry(first.clone()).or_insert(u64::MAX);
                assert!(now < *deadline && arrived + wait <= *deadline, "seed {seed}: {first} is late at {now} s");
                *deadline = arrived + wait;
                passes += started.iter().filter(|(_, later, _)| later > arrived).count();
            } else if now >= 60 {
                break;
            }
            ends.extend(started.into_iter().map(|(job, _, runs)| (now + runs, job)));
            rig.wait(1);
        }
        promises += deadlines.len();
    }
    assert!(promises > 50 && passes > 50, "only {promises} promises and {passes} passes were put to the test");
}

#[test]
fn the_shortest_can_go_first_until_another_has_waited_too_long() {
    for (settings, order) in [
        ("{}", "unknown long short"),
        (r#"{"order": "shortest"}"#, "short long unknown"),
        (r#"{"order": "shortest", "patience": "99s"}"#, "unknown short long"),
    ] {
        let (mut rig, mut timeline) = (Rig::new(&format!("backfill {settings}"), "pack"), Timeline::default());
        timeline.job("old", 0, 100, task("cpus:1", 100)).job("unknown", 1, 1, demand("r", "cpus:1", 1));
        timeline
            .job("long", 50, 1, task("cpus:1", 20))
            .job("short", 90, 1, task("cpus:1", 10))
            .play(rig.agent("n", "cpus:1"), 999);
        let mut jobs = ["unknown", "long", "short"];
        jobs.sort_by_key(|&job| timeline.starts[job][0]);
        assert_eq!(jobs.join(" "), order, "{settings}");
    }
}
