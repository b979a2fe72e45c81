//! No task starts where the placer would refuse it, even if the placer was built for version 1.0.0 of the WIT.

use apportion_core::{Affinity, Demand, JobSpec, PolicyKind};
use apportion_core_kit::{RUNTIME, Rig, choice, demand, gang, named_job, shipped};
use apportion_runtime::{Plugin, Policies};

use crate::released::component;

/// It keeps a gang in one `rack`, pays no `price` above `max_price`, leaves `spare_cpus` free, and places nothing before `not_before`.
fn picky(settings: &str) -> Plugin {
    RUNTIME.load(PolicyKind::Placer, &choice(&component("1.0.0-picky-placer"), settings)).unwrap()
}

/// Under these settings a gang gathers after a minute, though nothing has passed it.
const IMPATIENT: &str = r#"{"patience": "1m"}"#;

fn allocators() -> [Plugin; 2] {
    let released = RUNTIME.load(PolicyKind::Allocator, &choice(&component("1.0.0-allocator"), IMPATIENT)).unwrap();
    [shipped(PolicyKind::Allocator, &format!("drf {IMPATIENT}")), released]
}

fn under(allocator: Plugin, settings: &str, reclaimer: &str) -> Rig {
    Rig::under(Policies::new(allocator, picky(settings), shipped(PolicyKind::Reclaimer, reclaimer), 0))
}

/// An agent of one CPU for each name, with a task on it of the same name.
fn fill(rig: &mut Rig, role: &str, agents: &[(&str, &str)]) {
    for (name, attributes) in agents {
        let constraints = vec![format!("hostname={name}").parse().unwrap()];
        rig.agent_with(name, "cpus:1", attributes).submit(name, Demand { constraints, ..demand(role, "cpus:1", 1) });
    }
    rig.settle();
}

#[test]
fn a_gang_gathers_in_one_rack_though_room_comes_sooner_in_two() {
    for allocator in allocators() {
        let mut rig = under(allocator, "{}", "limits");
        fill(&mut rig, "r", &[("a1", "rack:a"), ("b1", "rack:b"), ("a2", "rack:a"), ("b2", "rack:b")]);
        rig.submit("gang", gang("r", "cpus:1", 2)).wait(90).finish("a1", 1).finish("b1", 1).wait(10);
        assert!(rig.placed("gang").is_empty());
        assert_eq!(rig.held(), ["a1 cpus:1"]);
        assert_eq!(rig.finish("a2", 1).settle().placed("gang"), ["a1", "a2"]);
    }
}

#[test]
fn a_gang_gathers_on_no_agent_that_the_placer_filters_out() {
    for allocator in allocators() {
        let mut rig = under(allocator, r#"{"max_price": 5}"#, "limits");
        rig.agent_with("dear", "cpus:1", "price:9");
        fill(&mut rig, "r", &[("m", "price:1"), ("n", "price:1")]);
        rig.submit("gang", gang("r", "cpus:1", 2)).wait(90).finish("m", 1).wait(60);
        assert!(rig.placed("gang").is_empty());
        assert_eq!(rig.finish("n", 1).wait(1).placed("gang"), ["m", "n"]);
    }
}

#[test]
fn a_full_placeholder_starts_nothing_once_the_placer_has_changed_its_mind() {
    let mut rig = under(shipped(PolicyKind::Allocator, &format!("drf {IMPATIENT}")), r#"{"max_price": 5}"#, "limits");
    fill(&mut rig, "r", &[("m", "price:1"), ("n", "price:1")]);
    rig.submit("gang", gang("r", "cpus:1", 2)).wait(90).finish("m", 1).wait(1);
    assert_eq!(rig.held(), ["m cpus:1"]);
    rig.cluster.replace_attributes("m", "price:9".parse().unwrap()).unwrap();
    rig.finish("n", 1).wait(3600);
    assert_eq!((rig.placed("gang").len(), rig.held().len()), (0, 0));
}

#[test]
fn nothing_is_killed_for_room_that_the_placer_would_not_use() {
    for prices in [["price:9", "price:1"], ["price:1", "price:9"]] {
        let mut rig = under(shipped(PolicyKind::Allocator, r#"drf {"lend": true}"#), r#"{"max_price": 5}"#, "preempt");
        fill(&mut rig, "borrower", &[("m", "price:1"), ("n", "price:1")]);
        for (agent, price) in ["m", "n"].into_iter().zip(prices) {
            rig.cluster.replace_attributes(agent, price.parse().unwrap()).unwrap();
        }
        rig.quota("owner", "cpus:2", "").job("urgent", "owner", "cpus:1", 2).wait(600);
        let cheap = if prices[0] == "price:1" { "m" } else { "n" };
        assert_eq!((rig.victims(), rig.placed("urgent")), (vec![cheap], vec![cheap.to_owned()]));
    }
}

#[test]
fn a_placer_that_declines_is_asked_again_only_if_it_counts_on_that() {
    let mut rig = under(shipped(PolicyKind::Allocator, "drf"), r#"{"not_before": 90000}"#, "limits");
    assert!(rig.agent("a", "cpus:1").job("job", "r", "cpus:1", 1).wait(89).placed("job").is_empty());
    assert_eq!(rig.wait(1).placed("job"), ["a"]);

    for allocator in ["drf", "fifo", "backfill", "fairshare"] {
        let dear =
            RUNTIME.load(PolicyKind::Placer, &choice(&component("1.1.0-placer"), r#"{"max_price": 5}"#)).unwrap();
        let [allocator, reclaimer] =
            [(PolicyKind::Allocator, allocator), (PolicyKind::Reclaimer, "limits")].map(|it| shipped(it.0, it.1));
        let mut rig = Rig::under(Policies::new(allocator, dear, reclaimer, 0));
        rig.agent_with("a", "cpus:1", "price:9").job("job", "r", "cpus:1", 1).wait(10);
        assert!(rig.cluster.next_deadline().is_none_or(|next| next.since(rig.cluster.now()).as_secs() > 10));
        rig.cluster.replace_attributes("a", "price:1".parse().unwrap()).unwrap();
        assert_eq!(rig.settle().placed("job"), ["a"]);
    }
}

#[test]
fn nothing_is_killed_if_the_placer_would_decline_what_the_victims_leave() {
    let mut rig = under(shipped(PolicyKind::Allocator, r#"drf {"lend": true}"#), r#"{"spare_cpus": 1}"#, "preempt");
    rig.agent("a", "cpus:4").job("batch", "borrower", "cpus:1", 3).settle();
    rig.quota("owner", "cpus:2", "").job("urgent", "owner", "cpus:2", 1).wait(600);
    assert_eq!((rig.placed("batch").len(), rig.victims().len()), (3, 0));
}

#[test]
fn a_gang_preempts_in_another_rack_if_the_cheapest_victim_is_in_one_that_is_too_small() {
    for lonely in 0..3 {
        let mut agents = vec![("a1", "rack:a"), ("a2", "rack:a")];
        agents.insert(lonely, ("c1", "rack:c"));
        let mut rig = under(shipped(PolicyKind::Allocator, r#"drf {"lend": true}"#), "{}", "preempt");
        fill(&mut rig, "borrower", &agents);
        rig.quota("owner", "cpus:2", "").submit("gang", gang("owner", "cpus:1", 2)).wait(45);
        assert_eq!(rig.victims(), ["a1", "a2"], "{agents:?}");
    }
}

#[test]
fn no_task_is_killed_for_a_move_that_the_placer_or_its_jobs_rule_forbids() {
    for (attributes, together, moves) in [("rack:a", true, 1), ("rack:b", true, 0), ("rack:a;price:9", false, 0)] {
        let defragment = RUNTIME.load(PolicyKind::Reclaimer, &choice(&component("1.1.0-reclaimer"), "{}")).unwrap();
        let policies =
            Policies::new(shipped(PolicyKind::Allocator, "drf"), picky(r#"{"max_price": 5}"#), defragment, 0);
        let mut rig = Rig { rejected: Some(Vec::new()), ..Rig::under(policies) };
        let affinity = Affinity { together: together.then(|| "rack".into()), apart: None };
        rig.agent_with("a", "cpus:3", "rack:a")
            .submit_job(JobSpec { affinity, ..named_job("small", demand("r", "cpus:1", 2)) });
        rig.wait(1).agent_with("b", "cpus:1", attributes).job("large", "r", "cpus:2", 1).wait(600);
        assert_eq!((rig.victims().len(), rig.placed("large").len(), rig.placed("small").len()), (moves, moves, 2));
    }
}
