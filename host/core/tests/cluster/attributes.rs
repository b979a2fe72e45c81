//! Attributes that operators change while an agent runs.

use std::collections::BTreeMap;

use apportion_core::AttributeChange::{self, Reset, Set, Unset};
use apportion_core::{Config, Demand, Error};
use apportion_core_kit::*;

fn change(world: &mut World, name: &str, change: AttributeChange) {
    world.change_attributes("a", &[(name.to_owned(), change)].into()).unwrap();
}

fn set(world: &mut World, name: &str, value: &str) {
    change(world, name, Set(value.to_owned()));
}

fn attributes(world: &World) -> String {
    world.view().agent("a").unwrap().spec.attributes.to_string()
}

fn in_rack(rack: &str, size: &str) -> Demand {
    Demand { constraints: vec![format!("rack={rack}").parse().unwrap()], ..demand("batch", size, 1) }
}

#[test]
fn constraints_follow_a_change_even_in_the_middle_of_a_round() {
    let mut world = World::new("cpus:4");
    world.submit_job(job(in_rack("r1", "cpus:1"))).unwrap();
    world.rejected(|round| round.place(&["a"]));
    set(&mut world, "rack", "r1");
    assert!(world.wants_round());

    let mut round = world.begin();
    round.place(&["a"]);
    set(&mut world, "rack", "r2");
    assert_eq!(world.commit(round.proposal).granted, 0);

    set(&mut world, "rack", "r1");
    assert_eq!(world.place_all("a").len(), 1);
    change(&mut world, "rack", Unset);
    assert_eq!((world.events(), world.view().summary().live_tasks), (vec![], 1));
}

#[test]
fn offers_and_placeholders_end_unless_the_value_is_the_same() {
    let mut world = World::new("cpus:4");
    set(&mut world, "rack", "r1");
    world.make_offer("cpus:1");
    world.submit_job(job(in_rack("r1", "cpus:4"))).unwrap();
    world.granted(|round| round.hold(&["a"]));
    set(&mut world, "rack", " r1 ");
    assert_eq!((world.events(), world.view().placeholders().len()), (vec![], 1));

    set(&mut world, "rack", "r2");
    assert_eq!(world.events(), ["rescind cpus:1: its agent's attributes have changed"]);
    assert_eq!((world.view().placeholders().len(), world.free()), (0, "cpus:4".to_owned()));
}

#[test]
fn overrides_outlast_every_kind_of_restart_until_they_are_reset() {
    let mut world = World::saved(Config::default());
    world.register_agent(registration("a", "cpus:1", "rack:r1;rack:r0;ssd:yes;zone:east")).unwrap();
    set(&mut world, "rack", "r2");
    change(&mut world, "ssd", Unset);
    let mut world = world.restart();
    assert_eq!(attributes(&world), "zone:east;rack:r2");

    // It stops in good order, is changed while it is away, and comes back with other flags and a GPU.
    world.remove_agent("a").unwrap();
    set(&mut world, "price", "3");
    let mut world = world.restart();
    world.register_agent(registration("a", "cpus:1", "rack:r3;ssd:yes")).unwrap();
    world.register_agent(registration("a", "cpus:1;gpus:1", "rack:r3;ssd:yes;zone:west")).unwrap();
    assert_eq!(attributes(&world), "zone:west;price:3;rack:r2");

    let mut world = world.restart();
    ["rack", "ssd", "price"].into_iter().for_each(|name| change(&mut world, name, Reset));
    assert_eq!(attributes(&world), "rack:r3;ssd:yes;zone:west");
    world.remove_agent("a").unwrap();
    assert!(world.restart().view().agents().is_empty());
}

#[test]
fn a_change_that_is_refused_in_part_changes_nothing() {
    let mut world = World::new("cpus:1");
    let long = "x".repeat(256);
    for (name, value) in [("z z", "1"), ("z", ""), ("z", "1;y:2"), ("z", "a\nb"), ("z", &long), (&long, "1")] {
        let changes = [("good", "1"), (name, value)].map(|(name, value)| (name.to_owned(), Set(value.to_owned())));
        assert!(matches!(world.change_attributes("a", &changes.into()), Err(Error::Invalid(_))), "{name}={value}");
    }
    let many = |count| BTreeMap::from_iter((0..count).map(|index| (format!("k{index}"), Set("1".to_owned()))));
    assert!(world.change_attributes("a", &many(65)).unwrap_err().to_string().contains("at most 64"));
    assert_eq!(attributes(&world), "");

    world.change_attributes("a", &many(64)).unwrap();
    world.mark_agent_gone("a").unwrap();
    assert!(matches!(world.change_attributes("a", &many(1)), Err(Error::Conflict(_))));
}
