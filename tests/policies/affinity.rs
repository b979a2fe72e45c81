//! Jobs whose tasks must be together or apart, whatever the policies.

use std::collections::BTreeSet;
use std::time::Duration;

use apportion_abi::Topics;
use apportion_core::{Affinity, Demand, JobSpec};
use apportion_core_kit::{Rig, demand, gang, named_job, policies};

fn ruled(demand: Demand, together: Option<&str>, apart: Option<&str>) -> JobSpec {
    let affinity = Affinity { together: together.map(Into::into), apart: apart.map(Into::into) };
    JobSpec { affinity, ..named_job("ruled", demand) }
}

/// Rack `a` has one agent, and `b` and `c` have three. One agent is in no rack.
fn racks(allocator: &str, placer: &str) -> Rig {
    let mut rig = Rig::new(allocator, placer);
    rig.agent("nowhere", "cpus:2");
    for name in ["a1", "b1", "c1", "b2", "c2", "b3", "c3"] {
        rig.agent_with(name, "cpus:2", &format!("rack:{}", &name[..1]));
    }
    rig
}

/// How many of its tasks run, on how many agents, in how many racks.
fn spread_of(rig: &Rig) -> [usize; 3] {
    let placed = rig.placed("ruled");
    assert!(!placed.contains(&"nowhere".to_owned()));
    [placed.len(), BTreeSet::from_iter(&placed).len(), BTreeSet::from_iter(placed.iter().map(|it| &it[..1])).len()]
}

#[test]
fn every_allocator_and_placer_keeps_to_the_rules() {
    let (rack, host) = (Some("rack"), Some("hostname"));
    for allocator in ["drf", "fifo", "backfill", "fairshare"] {
        for placer in ["pack", "spread", "random"] {
            let run = |spec| spread_of(racks(allocator, placer).submit_job(spec).wait(1).wait(1).wait(1).wait(1));
            assert_eq!(run(ruled(gang("r", "cpus:1", 6), rack, None)), [6, 3, 1], "{allocator} {placer}");
            assert_eq!(run(ruled(gang("r", "cpus:1", 3), rack, host)), [3, 3, 1], "{allocator} {placer}");
            assert_eq!(run(ruled(gang("r", "cpus:1", 3), None, rack)), [3, 3, 3], "{allocator} {placer}");
            assert_eq!(run(ruled(gang("r", "cpus:1", 7), rack, None)), [0; 3], "{allocator} {placer}");
            assert_eq!(run(ruled(gang("r", "cpus:1", 4), None, rack)), [0; 3], "{allocator} {placer}");
            assert_eq!(run(ruled(demand("r", "cpus:1", 5), None, rack)), [3, 3, 3], "{allocator} {placer}");
            assert_eq!(run(ruled(demand("r", "cpus:1", 6), rack, None)), [6, 3, 1], "{allocator} {placer}");
            assert_eq!(run(ruled(demand("r", "cpus:1", 9), rack, None))[2], 1, "{allocator} {placer}");
        }
    }
}

#[test]
fn a_task_takes_the_place_that_another_has_left() {
    let mut rig = racks("drf", "pack");
    rig.submit_job(ruled(demand("r", "cpus:1", 4), None, Some("rack"))).wait(1).wait(1).wait(1);
    assert_eq!(spread_of(rig.finish("ruled", 1).wait(1)), [3, 3, 3]);
    assert_eq!(rig.cluster.job("ruled").unwrap().waiting, 0);
}

#[test]
fn a_gang_gathers_within_its_rule() {
    let mut rig = racks("drf", "pack");
    rig.job("stream", "s", "cpus:1", 1000).settle().submit_job(ruled(gang("g", "cpus:2", 3), Some("rack"), None));
    (0..100).find(|_| !rig.finish("stream", 1).wait(1).placed("ruled").is_empty()).expect("it starves");
    assert_eq!(spread_of(&rig), [3, 3, 1]);
}

#[test]
fn a_gang_that_its_rule_makes_impossible_holds_back_nothing() {
    for allocator in ["drf", "fifo", "backfill", "fairshare"] {
        for (count, together, apart) in
            [(7, Some("rack"), None), (4, None, Some("rack")), (4, Some("rack"), Some("hostname"))]
        {
            let mut rig = racks(allocator, "pack");
            rig.job("old", "s", "cpus:1", 16).settle().submit_job(ruled(gang("g", "cpus:1", count), together, apart));
            rig.job("new", "s", "cpus:1", 15);
            for started in 1..=15 {
                assert_eq!(
                    rig.finish("old", 1).wait(200).placed("new").len(),
                    started,
                    "{allocator} {together:?} {apart:?}"
                );
            }
        }
    }
}

#[test]
fn a_gang_is_promised_room_that_keeps_to_its_rule() {
    let estimated =
        |size, minutes: u64| Demand { estimate: Some(Duration::from_secs(60 * minutes)), ..demand("s", size, 1) };
    for allocator in ["backfill", "fairshare"] {
        let mut rig = Rig::new(allocator, "pack");
        for (name, minutes) in [("a1", 10), ("b1", 20), ("b2", 30), ("a2", 600)] {
            rig.agent_with(name, "cpus:2", &format!("rack:{}", &name[..1]))
                .submit(name, estimated("cpus:2", minutes))
                .settle();
        }
        rig.submit_job(ruled(gang("g", "cpus:2", 2), Some("rack"), None)).wait(1);
        let reason = rig.reason("ruled");
        assert!(reason.contains("within 1800 s"), "{allocator}: {reason}");
    }
}

#[test]
fn preemption_makes_room_that_keeps_to_the_rule() {
    let (rack, host) = (Some("rack"), Some("hostname"));
    for (together, apart, spread) in [(rack, None, [3, 3, 1]), (None, rack, [3, 3, 3]), (rack, host, [3, 3, 1])] {
        let mut rig = Rig::reclaiming(r#"drf {"lend": true}"#, "preempt");
        for name in ["b1", "b2", "b3", "c1", "c2", "a1"] {
            rig.agent_with(name, "cpus:2", &format!("rack:{}", &name[..1])).job(name, "other", "cpus:2", 1).wait(10);
        }
        rig.quota("owner", "cpus:6", "")
            .submit_job(ruled(gang("owner", "cpus:2", 3), together, apart))
            .wait(1)
            .wait(30);
        assert_eq!((spread_of(&rig), rig.killed.len()), (spread, 3), "{together:?} {apart:?}");
    }
}

#[test]
fn what_a_role_can_lose_is_spent_where_nothing_else_would_do() {
    let mut rig = Rig::reclaiming(r#"drf {"lend": true}"#, "preempt");
    rig.quota("x", "cpus:1", "").quota("owner", "cpus:2", "");
    rig.agent("b", "cpus:1").job("only", "x", "cpus:1", 1).wait(100);
    rig.agent("a", "cpus:2").job("other", "y", "cpus:1", 1).wait(100).job("cheapest", "x", "cpus:1", 1).wait(1);
    rig.submit_job(ruled(gang("owner", "cpus:1", 2), None, Some("hostname"))).wait(1).wait(30);
    let mut victims = rig.victims();
    victims.sort_unstable();
    assert_eq!(victims, ["only", "other"]);
    assert_eq!(rig.placed("ruled").len(), 2);
}

#[test]
fn a_dry_run_keeps_to_the_rules() {
    let mut rig = racks("drf", "pack");
    let preview = rig.cluster.preview_job(ruled(demand("r", "cpus:1", 5), None, Some("rack")), Topics::all()).unwrap();
    let proposal = policies("drf", "pack", "limits").preview(preview.snapshot, preview.now).unwrap();
    assert_eq!(proposal.grants().len(), 3);
}

#[test]
fn a_rule_that_makes_no_sense_is_refused() {
    for (together, apart, cause) in [
        (Some("rack"), Some("rack"), "both together and apart"),
        (Some("rack=a"), None, "together: \"rack=a\" is no attribute's name"),
        (None, Some("!rack"), "apart: "),
    ] {
        let refusal = Rig::default().cluster.submit_job(ruled(demand("r", "cpus:1", 2), together, apart)).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}
