//! Taking back what `drf` has lent.

use apportion_core::{Config, Demand, JobSpec};
use apportion_core_kit::{Audited, Rig, accept, demand, eager_config, gang, named_job, task};

use crate::amounts::amount;
use crate::timeline::{Timeline, lasting};

/// The role `owner` is guaranteed 4 CPUs.
fn rig() -> Rig {
    let mut rig = Rig::reclaiming(r#"drf {"lend": true}"#, "preempt");
    rig.quota("owner", "cpus:4", "");
    rig
}

fn with_priority(priority: i32, size: &str) -> Demand {
    Demand { priority, ..demand("other", size, 1) }
}

fn cpus_being_preempted(rig: &Rig, role: &str) -> i64 {
    amount(&rig.cluster.view().role(&role.parse().unwrap()).preempting, "cpus") / 1000
}

#[test]
fn a_guarantee_is_taken_back_after_the_grace_period_and_no_more() {
    let mut rig = rig();
    rig.agent("n", "cpus:10").job("borrower", "other", "cpus:1", 10).settle().job("j", "owner", "cpus:1", 6).wait(29);
    assert_eq!((cpus_being_preempted(&rig, "other"), rig.killed.len()), (4, 0));
    assert_eq!(rig.wait(1).placed("j").len(), 4);
    assert_eq!((rig.wait(3600).killed.len(), rig.cluster.next_deadline()), (4, None));
}

#[test]
fn the_victim_is_the_one_that_loses_the_least_work() {
    let mut rig = rig();
    rig.agent("n", "cpus:9").job("small", "other", "cpus:1", 1).wait(60).job("large", "other", "cpus:8", 1).wait(60);
    assert_eq!(&*rig.job("j", "owner", "cpus:1", 1).wait(31).killed[0].name, "small");
}

#[test]
fn a_task_that_would_not_be_run_again_is_spared() {
    let mut rig = rig();
    let once = JobSpec { no_requeue: true, ..named_job("once", demand("other", "cpus:1", 1)) };
    rig.agent("n", "cpus:2").job("old", "other", "cpus:1", 1).wait(60).submit_job(once).wait(1);
    assert_eq!(&*rig.job("j", "owner", "cpus:1", 1).wait(31).killed[0].name, "old");
}

#[test]
fn the_grace_period_is_a_setting() {
    let mut rig = Rig::reclaiming("drf", r#"preempt {"grace": "2s"}"#);
    rig.agent("n", "cpus:1").job("other", "other", "cpus:1", 1).settle().job("j", "owner", "cpus:1", 1).settle();
    assert_eq!(rig.quota("owner", "cpus:1", "").wait(2).placed("j").len(), 1);
}

#[test]
fn revocable_tasks_go_first_then_the_lowest_priority_then_the_newest() {
    let mut rig = rig();
    rig.quota("owner", "mem:4", "").agent("n", "mem:4;cpus[revocable]:1");
    rig.submit("revocable", Demand { revocable: ["cpus".into()].into(), ..with_priority(9, "cpus:1;mem:1") });
    rig.submit("low", with_priority(0, "mem:1")).submit("old", with_priority(1, "mem:1")).wait(1);
    rig.submit("new", with_priority(1, "mem:1")).wait(1);
    (0..4).for_each(|n| _ = rig.job(&format!("j{n}"), "owner", "mem:1", 1).wait(40));
    assert_eq!(rig.killed.iter().map(|it| &*it.name).collect::<Vec<_>>(), ["revocable", "low", "new", "old"]);
}

#[test]
fn one_large_victim_is_preferred_to_several_small_ones() {
    let mut rig = rig();
    rig.agent("a", "cpus:4").job("crowd", "other", "cpus:1", 4).wait(1);
    rig.agent("b", "cpus:8").job("large", "other", "cpus:4", 1).wait(1).job("small", "other", "cpus:1", 4).wait(1);
    assert_eq!(rig.job("j", "owner", "cpus:4", 1).wait(30).victims(), ["large"]);
}

#[test]
fn an_offer_is_rescinded_rather_than_a_task_killed() {
    let mut rig = rig();
    rig.agent("n", "cpus:4").job("task", "other", "cpus:1", 2).settle().framework("f", "other").settle();
    rig.job("j", "owner", "cpus:2", 1).wait(1);
    assert_eq!(rig.rescinded, ["n: role owner is short of its guarantee of cpus"]);
    assert_eq!((rig.placed("j").len(), rig.wait(100).killed.len()), (1, 0));
}

#[test]
fn no_role_on_a_victims_path_goes_below_its_guarantee() {
    let mut rig = rig();
    rig.agent("n", "cpus:4").quota("org", "cpus:3", "").job("kept", "org/team", "cpus:1", 4).settle();
    rig.job("j", "owner", "cpus:1", 4).wait(3600);
    assert_eq!((rig.placed("j").len(), rig.killed.len()), (1, 1));
}

#[test]
fn outsiders_die_before_relatives_do() {
    let mut rig = rig();
    rig.agent("n", "cpus:3").quota("owner/a", "cpus:2", "");
    rig.job("relative", "owner/b", "cpus:1", 2).settle().submit("outsider", with_priority(9, "cpus:1")).settle();
    assert_eq!(rig.job("j", "owner/a", "cpus:1", 1).wait(40).victims(), ["outsider"]);
    assert_eq!(rig.job("k", "owner/a", "cpus:1", 1).wait(3600).victims(), ["outsider", "relative"]);
}

#[test]
fn nothing_dies_for_work_that_is_not_covered_or_would_not_fit() {
    let mut rig = rig();
    rig.agent_with("n", "cpus:8;mem:4;disk(other):9", "rack:1").job("borrower", "other", "cpus:1", 7);
    rig.job("own", "owner", "cpus:1;mem:3", 1).settle();
    rig.job("beyond its guarantee", "owner", "cpus:4", 1).submit("a gang beyond it", gang("owner", "cpus:2", 2));
    rig.job("short of mem", "owner", "cpus:1;mem:2", 1).job("short of disk", "owner", "cpus:1;disk:1", 1);
    rig.submit("picky", Demand { constraints: vec!["rack=2".parse().unwrap()], ..demand("owner", "cpus:1", 1) });
    rig.quota("owner/capped", "", "cpus:1").job("capped", "owner/capped", "cpus:2", 1);
    assert_eq!(rig.wait(3600).victims(), [""; 0]);
}

#[test]
fn a_whole_gpu_takes_every_share_on_one_device() {
    let mut rig = rig();
    rig.quota("owner", "gpus:1", "").agent("n", "gpus:2").submit("whole", with_priority(9, "gpus:1")).settle();
    rig.job("half", "other", "gpus:0.5", 2).settle().job("j", "owner", "gpus:1", 1).wait(30);
    assert_eq!((rig.victims(), rig.placed("j").len()), (vec!["half", "half"], 1));
}

#[test]
fn shares_that_may_be_on_different_devices_are_not_taken_for_a_whole_one() {
    let mut rig = rig();
    rig.quota("owner", "gpus:1", "")
        .quota("kept", "gpus:1.2", "")
        .agent("n", "gpus:2")
        .job("kept", "kept", "gpus:0.6", 2);
    rig.settle().job("rest", "other", "gpus:0.4", 2).settle();
    assert_eq!(rig.job("j", "owner", "gpus:0.8", 1).wait(100).victims(), [""; 0]);
}

#[test]
fn victims_are_spared_when_room_turns_up() {
    let mut rig = rig();
    rig.agent("n", "cpus:2").job("borrower", "other", "cpus:2", 1).settle().job("j", "owner", "cpus:2", 1).wait(10);
    assert_eq!(cpus_being_preempted(&rig, "other"), 2);
    rig.agent("new", "cpus:2").wait(100);
    assert_eq!((rig.placed("j"), rig.killed.len()), (vec!["new".to_owned()], 0));
}

#[test]
fn a_victim_is_spared_when_its_role_comes_to_need_it() {
    let mut rig = rig();
    rig.agent("a", "cpus:2").quota("other", "cpus:2", "").job("marked", "other", "cpus:2", 1).settle();
    rig.agent("b", "cpus:1").agent("c", "cpus:1").job("ends", "other", "cpus:1", 2).settle();
    assert_eq!(cpus_being_preempted(rig.job("j", "owner", "cpus:2", 1).wait(29), "other"), 2);
    assert_eq!(cpus_being_preempted(rig.finish("ends", 1).settle(), "other"), 0);
    assert_eq!(rig.wait(100).victims(), [""; 0]);
}

#[test]
fn a_gang_gets_room_for_all_of_its_tasks_or_kills_nothing() {
    let mut rig = rig();
    rig.agent("a", "cpus:2").agent("b", "cpus:2").quota("other", "cpus:1", "").job("borrower", "other", "cpus:1", 4);
    assert_eq!(rig.settle().submit("gang", gang("owner", "cpus:2", 2)).wait(100).killed.len(), 0);
    rig.quota("other", "", "").wait(31);
    assert_eq!((rig.killed.len(), rig.placed("gang").len()), (4, 2));
}

#[test]
fn a_gang_that_is_gathering_preempts_once_a_guarantee_covers_it() {
    let mut rig = rig();
    rig.agent("a", "cpus:2").agent("b", "cpus:2").job("stream", "other", "cpus:1", 100).settle();
    rig.submit("gang", gang("late", "cpus:2", 2)).settle().finish("stream", 1).settle().finish("stream", 1).settle();
    assert_eq!(rig.held().len(), 1);
    rig.quota("late", "cpus:4", "").wait(31);
    assert_eq!((rig.killed.len(), rig.placed("gang").len()), (3, 2));
}

#[test]
fn the_hosts_rate_only_slows_it_down() {
    let mut rig = Rig {
        cluster: Audited::new(Config { preemptions_per_minute: 2, ..eager_config() }),
        rejected: Some(Vec::new()),
        ..rig()
    };
    rig.agent("n", "cpus:4").quota("owner", "cpus:4", "").job("borrower", "other", "cpus:1", 4).settle();
    assert_eq!(rig.job("j", "owner", "cpus:1", 4).wait(60).placed("j").len(), 2);
    assert_eq!((rig.wait(60).placed("j").len(), rig.killed.len()), (4, 4));
}

#[test]
fn without_consent_it_asks_ever_less_often() {
    let mut rig = Rig {
        cluster: Audited::new(Config { preemptions_per_minute: 0, ..eager_config() }),
        rejected: Some(Vec::new()),
        ..rig()
    };
    rig.agent("n", "cpus:1").quota("owner", "cpus:1", "").job("borrower", "other", "cpus:1", 1).settle();
    rig.job("j", "owner", "cpus:1", 1).wait(60);
    assert_eq!((rig.killed.len(), rig.rejected.unwrap().len()), (0, 7));
}

#[test]
fn a_role_that_is_over_one_guarantee_and_under_another_gives_back_what_it_borrowed() {
    let mut rig = rig();
    rig.agent("n", "cpus:8;mem:64").quota("owner", "cpus:4;mem:32", "").quota("other", "cpus:4;mem:32", "");
    rig.job("borrower", "other", "cpus:1;mem:1", 8).settle().job("j", "owner", "cpus:1;mem:1", 8).wait(3600);
    assert_eq!((rig.placed("j").len(), rig.killed.len()), (4, 4));
}

#[test]
fn a_guarantee_of_one_resource_is_no_claim_on_another() {
    let mut rig = rig();
    rig.agent("n", "cpus:8;mem:64").job("kept", "other", "cpus:1;mem:64", 1).settle();
    rig.job("j", "owner", "cpus:1;mem:64", 1).wait(3600);
    assert_eq!((rig.placed("kept").len(), rig.killed.len()), (1, 0));
}

fn lending(reclaimer: &str) -> Rig {
    Rig::reclaiming(r#"drf {"lend": true}"#, reclaimer)
}

#[test]
fn borrowed_gpus_come_back_though_their_role_then_has_fewer_cpus_than_its_guarantee() {
    let mut rig = lending("preempt");
    rig.agent("n", "cpus:16;gpus:8").quota("ml", "cpus:8;gpus:4", "").quota("bio", "cpus:8;gpus:4", "");
    rig.job("borrower", "ml", "cpus:1;gpus:1", 8).settle().job("j", "bio", "cpus:1;gpus:1", 6).wait(3600);
    assert_eq!((rig.placed("j").len(), rig.killed.len()), (4, 4));
}

#[test]
fn tasks_that_strand_a_guaranteed_resource_give_way() {
    for resource in ["gpus", "fpgas"] {
        let mut rig = lending("preempt");
        rig.agent("n", &format!("cpus:8;{resource}:4")).quota("owner", &format!("{resource}:4"), "");
        rig.job("filler", "other", "cpus:1", 8)
            .settle()
            .job("j", "owner", &format!("cpus:3;{resource}:4"), 1)
            .wait(3600);
        assert_eq!((rig.placed("j").len(), rig.killed.len()), (1, 3), "{resource}");
    }
}

#[test]
fn one_gpu_costs_only_the_shares_on_the_device_that_has_done_least() {
    let mut rig = lending("preempt");
    rig.agent("n", "gpus:8").quota("owner", "gpus:1", "").job("old", "other", "gpus:0.25", 12).wait(100);
    rig.job("young", "other", "gpus:0.25", 4).wait(100).job("mixed", "other", "gpus:0.25", 16).wait(1);
    rig.job("j", "owner", "gpus:1", 1).wait(3600);
    assert_eq!((rig.victims(), rig.placed("j").len()), (vec!["mixed"; 4], 1));
}

#[test]
fn a_gang_is_one_victim_at_the_cost_of_all_its_members() {
    let mut rig = rig();
    rig.agent("a", "cpus:2").job("pair", "other", "cpus:1", 2).wait(100);
    (0..3).for_each(|index| _ = rig.agent(&format!("n{index}"), "cpus:2"));
    rig.submit("gang", gang("other", "cpus:2", 3)).wait(1);
    assert_eq!(rig.job("j", "owner", "cpus:2", 1).wait(40).victims(), ["pair", "pair"]);

    rig.quota("other", "cpus:6", "").job("k", "owner", "cpus:2", 1).wait(100);
    assert_eq!(rig.killed.len(), 2, "its role's guarantee covers the whole gang");
    assert_eq!(rig.quota("other", "", "").wait(40).victims(), ["gang", "gang", "gang", "pair", "pair"]);
}

#[test]
fn a_frameworks_gang_is_preempted_whole_too() {
    let mut rig = rig();
    rig.agent("a", "cpus:2").agent("b", "cpus:2").request("f", gang("other", "cpus:2", 2)).settle();
    for offer in rig.cluster.view().offers() {
        rig.cluster.accept("f", accept(&offer.id, [task(&offer.id, "cpus:2")])).unwrap();
    }
    assert_eq!(rig.job("j", "owner", "cpus:2", 1).wait(40).killed.len(), 2);
}

#[test]
fn among_equal_sets_of_victims_the_least_work_is_lost() {
    let mut rig = rig();
    rig.agent("a", "cpus:2")
        .job("oldest", "other", "cpus:1", 1)
        .wait(1)
        .job("placeholder", "other", "cpus:1", 1)
        .wait(9);
    rig.agent("b", "cpus:2").job("old", "other", "cpus:1", 2).wait(90);
    rig.finish("placeholder", 1).job("new", "other", "cpus:1", 1).wait(1);
    assert_eq!(rig.job("j", "owner", "cpus:2", 1).wait(30).victims(), ["new", "oldest"]);
}

#[test]
fn room_that_the_allocator_gathers_does_not_keep_a_task_from_preempting() {
    let mut rig = rig();
    rig.agent("n", "cpus:4").job("stream", "other", "cpus:1", 99).settle().job("j", "late", "cpus:4", 1).wait(1);
    assert_eq!(rig.finish("stream", 1).wait(1).finish("stream", 1).wait(1).held(), ["n cpus:1"]);
    assert_eq!((rig.quota("late", "cpus:4", "").wait(31).placed("j").len(), rig.killed.len()), (1, 3));
}

#[test]
fn urgent_work_displaces_lower_priority_in_its_own_role_if_that_is_turned_on() {
    for (reclaimer, limit, victims) in
        [("preempt", "", 0), (r#"preempt {"priority": true}"#, "", 2), (r#"preempt {"priority": true}"#, "cpus:3", 2)]
    {
        let mut rig = Rig::reclaiming("drf", reclaimer);
        rig.agent("n", if limit.is_empty() { "cpus:4" } else { "cpus:64" }).quota("other", "", limit);
        rig.job("stranger", "third", "cpus:1", 1)
            .submit("equal", with_priority(5, "cpus:1"))
            .job("low", "other", "cpus:1", 2)
            .settle();
        rig.submit("urgent", Demand { count: 3, ..with_priority(5, "cpus:1") }).wait(3600);
        assert_eq!((rig.victims(), rig.placed("urgent").len()), (vec!["low"; victims], victims), "{reclaimer} {limit}");
    }
}

#[test]
fn a_role_far_below_its_weighted_share_takes_from_one_far_above_if_that_is_turned_on() {
    for (reclaimer, had, weight, gets) in
        [("preempt", 0, 1.0, 0), ("share", 0, 1.0, 6), ("share", 0, 2.0, 8), ("share", 5, 1.0, 5)]
    {
        let mut rig = Rig::reclaiming("drf", &reclaimer.replace("share", r#"preempt {"share": true}"#));
        rig.agent("n", "cpus:12").weigh("poor", weight).job("rich", "rich", "cpus:1", 12 - had).settle();
        rig.job("poor", "poor", "cpus:1", 12).wait(3600);
        assert_eq!(
            (rig.placed("poor").len(), rig.killed.len()),
            (gets, gets - had as usize),
            "{reclaimer} {had} {weight}"
        );
    }
}

#[test]
fn a_task_that_passed_on_an_estimate_and_outran_it_gives_way_if_that_is_turned_on() {
    for (reclaimer, victims) in [("preempt", vec![]), (r#"preempt {"overrun": true}"#, vec!["liar"])] {
        let mut rig = Rig::reclaiming("backfill", reclaimer);
        rig.agent("n", "cpus:4").submit("old", lasting(100, demand("r", "cpus:2", 1))).wait(1);
        rig.job("first", "r", "cpus:4", 1).submit("liar", lasting(10, demand("r", "cpus:1", 1))).wait(150);
        assert_eq!(rig.killed.len(), 0, "nothing is gained while the old task runs, which passed nobody");
        rig.finish("old", 1).wait(3600);
        assert_eq!((rig.placed("first").len(), rig.victims()), (victims.len(), victims));
    }
}

#[test]
fn guaranteed_gpus_are_had_though_the_guarantee_of_cpus_is_used_up() {
    for (agent, other, count, victims) in
        [("cpus:32", "cpus:1;gpus:1", 8, 4), ("cpus:16", "cpus:1;gpus:1", 8, 4), ("cpus:32", "cpus:1", 24, 1)]
    {
        let mut rig = lending("preempt");
        rig.agent("n", &format!("{agent};gpus:8"));
        rig.quota("ml", "cpus:8;gpus:4", "").quota("bio", "cpus:8;gpus:4", "");
        rig.job("own", "bio", "cpus:1", 8).settle().job("ml", "ml", other, count).settle();
        rig.job("j", "bio", "cpus:1;gpus:4", 1).wait(3600);
        assert_eq!((rig.victims(), rig.placed("j").len()), (vec!["ml"; victims], 1), "{agent} {other}");
    }
}

#[test]
fn grounds_that_form_a_circle_do_not_loop() {
    let mut rig = lending(r#"preempt {"priority": true, "share": true}"#);
    rig.agent("m", "cpus:4;gpus:2").agent("n", "cpus:8;gpus:4").quota("a", "gpus:2", "");
    rig.submit("big", Demand { priority: 5, ..demand("a", "cpus:4", 2) }).wait(100);
    rig.submit("poor", gang("b", "cpus:1", 3)).wait(900);
    rig.submit("owed", Demand { priority: 1, ..gang("a", "cpus:2;gpus:1", 2) }).wait(3600);
    let killed = rig.killed.len();
    assert!((1..40).contains(&killed), "{killed}");
    assert_eq!(rig.wait(36_000).killed.len(), killed);
}

#[test]
fn a_task_or_gang_that_straddles_its_guarantee_gives_way_and_does_not_come_back() {
    for allocator in [r#"drf {"lend": true}"#, r#"fairshare {"lend": true}"#] {
        for (borrower, victims) in [(demand("other", "cpus:8", 1), 1), (gang("other", "cpus:4", 2), 2)] {
            let mut rig = Rig::reclaiming(allocator, "preempt");
            rig.agent("n", "cpus:8").quota("owner", "cpus:4", "").quota("other", "cpus:4", "");
            rig.submit("borrower", borrower).wait(1).job("j", "owner", "cpus:4", 1).wait(31);
            assert_eq!((rig.placed("j").len(), rig.killed.len()), (1, victims), "{allocator}");
            rig.job("covered", "other", "cpus:4", 1).wait(36_000);
            assert_eq!((rig.placed("covered").len(), rig.killed.len()), (1, victims), "{allocator}");
        }
    }
}

#[test]
fn a_straddler_is_the_last_resort_and_is_never_work_that_started_within_its_guarantee() {
    let mut rig = rig();
    rig.agent("n", "cpus:8").quota("kept", "cpus:4", "").job("crowd", "other", "cpus:1", 2).wait(100);
    rig.job("straddler", "kept", "cpus:6", 1).wait(1);
    assert_eq!(rig.job("j", "owner", "cpus:2", 1).wait(40).victims(), ["crowd"; 2]);

    let mut rig = self::rig();
    rig.agent("a", "cpus:4").agent("b", "cpus:3").agent("c", "cpus:1").quota("other", "cpus:4", "");
    rig.job("covered", "other", "cpus:4", 1).wait(1).job("borrower", "other", "cpus:1", 1).wait(1);
    assert_eq!(rig.job("j", "owner", "cpus:4", 1).wait(3600).victims(), [""; 0]);
}

#[test]
fn room_that_comes_free_does_not_go_to_a_rich_role_only_to_be_taken_for_a_share() {
    for allocator in ["drf", "fifo", "backfill", "fairshare"] {
        let (mut rig, mut timeline) = (Rig::reclaiming(allocator, r#"preempt {"share": true}"#), Timeline::default());
        timeline.job("rich", 0, 10_000, demand("a", "cpus:1", 16)).job("poor", 100, 10_000, demand("b", "cpus:1", 8));
        timeline.play(rig.agent("n", "cpus:8"), 40_000);
        assert_eq!(timeline.starts["poor"], [[130; 4], [10_130; 4]].concat(), "{allocator}");
        assert_eq!(rig.killed.len(), 4, "{allocator}");
    }
}

#[test]
fn a_share_is_not_taken_out_of_room_that_is_kept_for_a_guarantee() {
    for allocator in ["drf", "fairshare"] {
        let mut rig = Rig::reclaiming(allocator, r#"preempt {"share": true}"#);
        rig.agent("n", "cpus:8;gpus:4").quota("owner", "gpus:2", "").job("rich", "y", "gpus:2", 1).wait(1);
        rig.job("more", "y", "gpus:1", 1).wait(1).job("poor", "z", "gpus:1", 1).wait(1000);
        assert_eq!((rig.job("j", "owner", "gpus:2", 1).wait(1).placed("j").len(), rig.killed.len()), (1, 0));
    }
}

#[test]
fn one_large_victim_is_preferred_for_many_small_tasks_too() {
    for waiting in [gang("owner", "cpus:1", 4), demand("owner", "cpus:1", 4)] {
        let mut rig = rig();
        rig.agent("a", "cpus:4").job("crowd", "other", "cpus:1", 4).wait(1);
        rig.agent("b", "cpus:4").job("large", "other", "cpus:4", 1).wait(60);
        assert_eq!(rig.submit("j", waiting).wait(31).victims(), ["large"]);
        assert_eq!(rig.placed("j").len(), 4);
    }
}
