use apportion_core::{Demand, JobSpec, PolicyKind};
use apportion_core_kit::{RUNTIME, Rig, choice, demand, named_job, policies, seeds};
use fastrand::Rng;

use crate::timeline::{Timeline, lasting};

const HOURLY: &str = r#"fairshare {"half_life": "1h"}"#;
const HOUR: u64 = 3600;

fn rig(allocator: &str) -> Rig {
    let mut rig = Rig::new(allocator, "pack");
    rig.agent("n", "cpus:12");
    rig
}

/// Has `role` use the whole cluster for a while, and then leave.
fn run(rig: &mut Rig, role: &str, seconds: u64) {
    let job = format!("past{}", rig.cluster.now().as_millis());
    rig.job(&job, role, "cpus:12", 1).wait(seconds).finish(&job, 1).settle();
}

/// Which of the roles gets the cluster when all ask for it at once.
fn winner<'a>(rig: &mut Rig, roles: &[&'a str]) -> &'a str {
    roles.iter().enumerate().for_each(|(index, role)| _ = rig.job(&format!("j{index}"), role, "cpus:12", 1));
    rig.settle();
    roles[(0..roles.len()).position(|index| !rig.placed(&format!("j{index}")).is_empty()).unwrap()]
}

#[test]
fn past_usage_counts_even_after_its_role_has_emptied() {
    let mut rig = rig(HOURLY);
    run(&mut rig, "heavy", HOUR);
    run(&mut rig, "light", 60);
    assert_eq!(winner(&mut rig, &["heavy", "light"]), "light");
    assert_eq!(rig.reason("j0"), "it is next, and waits for work that has no estimate or has overrun it");
}

#[test]
fn the_half_life_decides_how_soon_usage_is_forgiven() {
    for (half_life, expected) in [("10m", "long-ago"), ("1h", "long-ago"), ("12h", "lately"), ("7d", "lately")] {
        let mut rig = rig(&format!(r#"fairshare {{"half_life": "{half_life}"}}"#));
        run(&mut rig, "long-ago", 4 * HOUR);
        run(rig.wait(4 * HOUR), "lately", HOUR);
        assert_eq!(winner(&mut rig, &["long-ago", "lately"]), expected, "{half_life}");
    }
}

#[test]
fn a_role_answers_for_its_whole_subtree_and_its_own_work_competes_with_its_children() {
    for (roles, expected) in [(["eng/new", "ops"], "ops"), (["eng/old", "eng"], "eng")] {
        let mut rig = rig(HOURLY);
        run(&mut rig, "eng/old", HOUR);
        run(&mut rig, "ops", 60);
        assert_eq!(winner(&mut rig, &roles), expected);
    }
}

#[test]
fn weights_divide_both_an_idle_cluster_and_time_on_a_busy_one() {
    let weighted = || {
        let mut rig = rig(HOURLY);
        rig.cluster.set_weight(&"a".parse().unwrap(), 2.0).unwrap();
        rig
    };
    let mut rig = weighted();
    rig.job("a", "a", "cpus:1", 99).job("b", "b", "cpus:1", 99).settle();
    assert_eq!(["a", "b"].map(|job| rig.placed(job).len()), [8, 4]);

    let (mut rig, mut turns_of_a) = (weighted(), 0);
    rig.job("a", "a", "cpus:12", 99).job("b", "b", "cpus:12", 99);
    for _ in 0..30 {
        let is_a = rig.wait(300).placed("b").is_empty();
        turns_of_a += u32::from(is_a);
        rig.finish(if is_a { "a" } else { "b" }, 1);
    }
    assert_eq!(turns_of_a, 20);
}

#[test]
fn a_light_users_large_job_is_not_starved_by_small_ones() {
    let mut rig = rig(HOURLY);
    rig.job("small", "heavy", "cpus:4", 99).wait(HOUR).job("large", "light", "cpus:12", 1);
    (0..3).for_each(|_| _ = rig.finish("small", 1).wait(1));
    assert_eq!((rig.placed("large").len(), rig.placed("small").len()), (1, 0));
}

#[test]
fn within_an_account_priority_comes_before_arrival() {
    let mut rig = rig(HOURLY);
    rig.job("early", "r", "cpus:12", 1).submit("urgent", Demand { priority: 1, ..demand("r", "cpus:12", 1) }).settle();
    assert_eq!(["early", "urgent"].map(|job| rig.placed(job).len()), [0, 1]);
}

#[test]
fn open_demand_takes_its_turn_in_the_same_order_and_within_its_limit() {
    let mut rig = rig(HOURLY);
    run(&mut rig, "heavy", HOUR);
    run(&mut rig, "middle", 600);
    rig.quota("light", "", "cpus:5").framework("h", "heavy").framework("l", "light").job("j", "middle", "cpus:8", 1);
    assert_eq!((rig.settle().offers(), rig.placed("j").len()), (vec!["l n cpus:5".to_owned()], 0));
    rig.cluster.kill_job("j").unwrap();
    assert_eq!(rig.settle().offers(), ["l n cpus:5", "h n cpus:7"]);
}

#[test]
fn a_half_life_that_the_host_has_no_history_for_is_refused() {
    for half_life in ["59s", "31d"] {
        let settings = format!(r#"{{"half_life": "{half_life}"}}"#);
        let error = RUNTIME.load(PolicyKind::Allocator, &choice("fairshare", &settings)).err().unwrap().to_string();
        assert!(error.contains(r#"half_life: it must be from "1m" to "30d""#), "{error}");
    }
}

#[test]
fn it_decides_the_same_however_often_it_is_restarted() {
    let play = |seed, allocator, restarts: bool| {
        let (mut rng, mut rig) = (Rng::with_seed(seed), rig(allocator));
        let (mut live, mut log) = (Vec::new(), Vec::new());
        for step in 0..60 {
            let role = ["a", "a/x", "a/y", "b", "c/z"][rng.usize(..5)];
            rig.submit(&format!("j{step}"), lasting(99 * HOUR, demand(role, &format!("cpus:{}", rng.u32(3..9)), 1)));
            live.push(format!("j{step}"));
            if restarts {
                rig.policies = policies(allocator, "pack", "limits");
            }
            rig.wait(rng.u64(1..HOUR));
            let running: Vec<_> = live.iter().filter(|job| !rig.placed(job).is_empty()).cloned().collect();
            let ending = &running[rng.usize(..running.len())];
            if step % 5 > 0 {
                rig.finish(ending, 1);
                live.retain(|job| job != ending);
            }
            log.push(running);
        }
        log
    };
    for seed in seeds(2) {
        let undisturbed = play(seed, HOURLY, false);
        assert_eq!(play(seed, HOURLY, true), undisturbed, "seed {seed}");
        assert_ne!(play(seed, r#"fairshare {"half_life": "7d"}"#, false), undisturbed, "history made no difference");
    }
}

#[test]
fn the_users_of_a_role_take_turns_by_their_past_usage() {
    for (cpus, latest) in [("cpus:1", 600), ("cpus:4", 200)] {
        let (mut rig, mut timeline) = (Rig::new("fairshare", "pack"), Timeline::default());
        timeline.job_of("first", "many", 0, 100, demand("r", "cpus:1", 30)).job_of(
            "second",
            "few",
            1,
            100,
            demand("r", "cpus:1", 3),
        );
        let starts = &timeline.play(rig.agent("n", cpus), 9999).starts["few"];
        assert!(starts[0] == 100 && starts[2] <= latest, "{cpus}: {starts:?}");
    }
    let mut rig = rig("fairshare");
    ["first", "second"].into_iter().for_each(|user| {
        _ = rig.submit_job(JobSpec { owner: user.into(), ..named_job(user, demand("r", "cpus:1", 30)) })
    });
    assert_eq!(rig.settle().placed("second").len(), 6, "an idle cluster is divided between them");
}

/// Which of two jobs, that each take the whole cluster, starts first once `hours` have passed since the first arrived.
fn first_to_start(allocator: &str, hours: u64, [(early, a), (late, b)]: [(&str, Demand); 2]) -> &'static str {
    let (mut rig, mut timeline) = (rig(allocator), Timeline::default());
    timeline.job("old", 0, hours * HOUR + 9, demand("old", "cpus:12", 1));
    timeline.job_of(early, "early", 1, 1, a).job_of(late, "late", hours * HOUR + 2, 1, b).play(&mut rig, 999 * HOUR);
    if timeline.starts["early"] < timeline.starts["late"] { "early" } else { "late" }
}

#[test]
fn size_age_and_priority_count_by_their_weights() {
    let job = |role, hours, priority| Demand { priority, ..lasting(hours * HOUR, demand(role, "cpus:12", 1)) };
    let sizes = || [("u", job("a", 24, 0)), ("v", job("b", 1, 0))];
    assert_eq!(first_to_start("fairshare", 0, sizes()), "late");
    assert_eq!(first_to_start(r#"fairshare {"size": 0}"#, 0, sizes()), "early");
    assert_eq!(first_to_start("fairshare", 48, sizes()), "early");
    assert_eq!(first_to_start(r#"fairshare {"age": 0}"#, 48, sizes()), "late");

    let urgent_in = |role| [("u", job("a", 1, 0)), ("v", job(role, 2, 1))];
    assert_eq!(first_to_start("fairshare", 0, urgent_in("a")), "late");
    assert_eq!(first_to_start(r#"fairshare {"priority": 0}"#, 0, urgent_in("a")), "early");
    assert_eq!(first_to_start("fairshare", 0, urgent_in("b")), "early", "priority is no way ahead of another role");
}

#[test]
fn an_old_queue_does_not_hold_back_a_newcomer() {
    let (mut rig, mut timeline) = (rig("fairshare"), Timeline::default());
    timeline.job("backlog", 0, 12 * HOUR, lasting(12 * HOUR, demand("heavy", "cpus:1", 9999)));
    timeline.job("new", 95 * HOUR, HOUR, lasting(40 * HOUR, demand("light", "cpus:1", 1)));
    assert_eq!(timeline.play(&mut rig, 99 * HOUR).wait_of("new"), Some(HOUR));
}

#[test]
fn short_jobs_win_their_role_only_a_bounded_part_of_the_cluster() {
    let (mut rig, mut timeline) = (rig("fairshare"), Timeline::default());
    timeline.job("short", 0, HOUR, lasting(60, demand("a", "cpus:1", 9999)));
    timeline.job("long", 0, HOUR, lasting(99 * HOUR, demand("b", "cpus:1", 9999)));
    let [short, long] = ["short", "long"].map(|job| timeline.play(&mut rig, 40 * HOUR).starts[job].len());
    assert!(long < short && short < 5 * long, "{short} short tasks and {long} long ones");
}
