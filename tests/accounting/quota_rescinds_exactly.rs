//! A change of quota rescinds enough offers, and none that could have been spared.
//!
//! Mesos (review 71068) rescinds for a lower limit as best it can: too much when it counts an offered
//! reservation twice, and too little when its master and its allocator race.

use apportion_core::PolicyKind;
use apportion_runtime::{Choice, Plugin};

use crate::rogue::rogue;
use crate::world::*;

const ONE: &str = "cpus:1;mem:1024";

/// Has `f`, in the role `r`, offered one agent of each of these sizes. They are named `a`, `b` and so on.
fn offering(totals: &[&str]) -> World {
    let mut world = World::new();
    world.join("f", "r");
    for (agent, total) in ('a'..).zip(totals) {
        assert_eq!(world.add_agent(&agent.to_string(), total).offered(), [format!("f {agent} {total}")]);
    }
    world
}

fn parent_and_child() -> World {
    let mut world = World::new();
    assert_eq!(world.add_agent("a", ONE).join("parent", "r").offered(), [format!("parent a {ONE}")]);
    assert_eq!(world.add_agent("b", ONE).join("child", "r/child").offered(), [format!("child b {ONE}")]);
    world
}

/// The whole CPUs in each of these offers.
fn cpus(offers: &[String]) -> Vec<u32> {
    offers.iter().map(|offer| offer.rsplit_once("cpus:").unwrap().1.parse().unwrap()).collect()
}

/// A reclaimer whose decision is these WebAssembly instructions, and then to take nothing back.
fn reclaimer(instructions: &str) -> Plugin {
    let file = rogue(PolicyKind::Reclaimer, instructions).file();
    RUNTIME.load(PolicyKind::Reclaimer, &Choice::named(file.path().to_str().unwrap())).unwrap()
}

#[test]
fn a_limit_on_a_parent_rescinds_none_one_or_both_of_the_offers_in_its_subtree() {
    for (limit, rescinds, left) in
        [("cpus:2;mem:2048", 0, "cpus:2;mem:2048"), (ONE, 1, ONE), ("cpus:0.5;mem:512", 2, "")]
    {
        let mut world = parent_and_child();
        assert_eq!(world.call_set_quota("r", "", limit).len(), rescinds, "{limit}");
        assert_eq!(world.role(&role("r")).offered.to_string(), left);
        // What is offered afresh fills the limit, and is not taken back in its turn.
        assert_eq!(world.settle().role(&role("r")).offered.to_string(), limit);
        assert_eq!(world.rescinded(), NOTHING);
    }
}

#[test]
fn whatever_the_limit_or_guarantee_enough_is_rescinded_and_nothing_that_could_be_spared() {
    for room in 0..=10 {
        let (limit, guarantee) = (format!("cpus:{room}"), format!("cpus:{}", 10 - room));
        for (name, guarantee, limit) in [("r", "", &*limit), ("other", &*guarantee, "")] {
            let mut world = offering(&["cpus:3", "cpus:1", "cpus:4", "cpus:2"]);
            let rescinded = cpus(&world.call_set_quota(name, guarantee, limit));
            let kept: u32 = cpus(&world.outstanding()).iter().sum();
            let context = format!("quota on {name} leaves r {room}, and {rescinded:?} went");
            assert!(kept <= room, "too little: {context}");
            assert!(rescinded.iter().all(|offer| kept + offer > room), "too much: {context}");
        }
    }
}

#[test]
fn an_offered_reservation_counts_once_and_rescinding_it_would_gain_nothing() {
    let mut world = offering(&["cpus(r):2", "cpus:1"]);
    assert_eq!(world.call_set_quota("r", "", "cpus:3"), NOTHING);
    assert_eq!(world.call_set_quota("r", "", "cpus:2"), ["f b cpus:1"]);
    assert_eq!(world.force_quota("r", "", "cpus:1").settle().outstanding(), ["f a cpus(r):2"]);
    assert_eq!(world.rescinded(), NOTHING);
}

#[test]
fn tasks_count_towards_the_limit_and_only_they_may_stay_above_it() {
    let mut world = offering(&["cpus:2", "cpus:1", "mem:64"]);
    world.launch_on("a", "cpus:2").unwrap();
    assert_eq!(world.call_set_quota("r", "", "cpus:3"), NOTHING);
    assert_eq!(world.force_quota("r", "", "cpus:1").settle().rescinded(), ["f b cpus:1"]);
    assert_eq!(world.outstanding(), ["f c mem:64"]);
    assert_eq!(world.role(&role("r")).used.to_string(), "cpus:2");
}

#[test]
fn a_guarantee_rescinds_only_for_what_is_not_free_already() {
    for (guarantee, rescinds) in [(ONE, 0), ("cpus:2;mem:2048", 1), ("cpus:1;mem:2049", 2)] {
        let mut world = offering(&[ONE, ONE, ONE]);
        world.decline_on("c", A_DAY);
        assert_eq!(world.call_set_quota("owed", guarantee, "").len(), rescinds, "{guarantee}");
    }
}

#[test]
fn a_round_that_began_before_a_limit_fell_cannot_commit_an_offer_past_it() {
    let mut world = offering(&[ONE]);
    let proposal = world.add_agent("b", ONE).propose();
    let outcome = world.force_quota("r", "", ONE).commit(proposal);
    assert_eq!(outcome.first_rejection.unwrap().to_string(), "the allocator proposed a grant past a limit");
    assert_eq!(world.settle().outstanding(), [format!("f a {ONE}")]);
    assert_eq!(world.rescinded(), NOTHING);
}

#[test]
fn an_offer_from_a_round_that_began_before_a_guarantee_rose_is_rescinded_by_the_next() {
    let mut world = offering(&[]);
    let proposal = world.add_agent("a", ONE).propose();
    assert_eq!(world.force_quota("owed", ONE, "").commit(proposal).granted, 1);

    let proposal = world.propose();
    world.commit(proposal);
    assert_eq!(world.rescinded(), [format!("f a {ONE}")]);
    assert_eq!(world.offered(), NOTHING);
}

#[test]
fn an_accept_cannot_pass_the_limit_even_if_the_reclaimer_does_nothing_or_traps() {
    for (instructions, faults) in [("nop", 0), ("unreachable", 1)] {
        let mut world = World::with(config(), policies(Some(reclaimer(instructions))));
        let round = |world: &mut World| {
            let proposal = world.propose();
            world.commit(proposal)
        };
        round(world.add_agent("a", ONE).join("parent", "r"));
        round(world.add_agent("b", ONE).join("child", "r/child"));
        let outcome = round(world.wait(secs(1)).force_quota("r", "", "cpus:1.5"));
        assert_eq!((outcome.rescinded, outcome.faults.len()), (0, faults));

        let [first, second] = world.offers().try_into().unwrap();
        assert_eq!(world.launch_by("parent", accept(&first, [task("t", ONE)])).unwrap(), ONE);
        let refusal = world.launch_by("child", accept(&second, [task("t", ONE)])).unwrap_err();
        assert_eq!(refusal, "dropped: role r would be over its limit on cpus");
        assert_eq!(world.role(&role("r")).used.to_string(), ONE);
        assert_eq!(world.agent("b").unwrap().free, resources(ONE));
    }
}
