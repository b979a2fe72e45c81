//! Jobs whose tasks must be together or apart, under policies that know nothing of that.

use std::collections::BTreeSet;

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
