//! Agents going away, coming back, and bringing tasks that the master does not know.

use apportion_abi::wire::Change;
use apportion_abi::{Topics, Update};
use apportion_core::{Config, KnownTask, Launch, Load, Registration, Wanted};
use apportion_core_kit::*;
use apportion_types::TaskState::{Killed, Running};

fn back_with(resources: &str, launches: &[&Launch]) -> Registration {
    Registration { tasks: launches.iter().map(|launch| running(launch)).collect(), ..agent("a", resources) }
}

/// A new master, and an agent that ran a task of `f` for the one before.
fn after_a_restart(resources: &str, task: &str) -> World {
    let launch = World::new(resources).start("t", task);
    let mut world = World::empty(Config::default());
    world.set_quota(&role("eng"), &quota("", "cpus:0"), false).unwrap();
    world.register_agent(back_with(resources, &[&launch])).unwrap();
    world
}

#[test]
fn policies_that_ask_hear_of_each_load_once_and_of_its_end() {
    let loads = |updates: Vec<Update>| {
        let properties = updates.into_iter().filter_map(|update| match update {
            Update::Change(Change::Properties(it)) => Some(format!("{} {}", it.name, it.values.cells[1])),
            _ => None,
        });
        Vec::from_iter(properties)
    };
    let hear =
        |world: &mut World, topics| loads(world.begin_round(Wanted { changes: Some(topics), snapshot: None }).changes);
    let mut world = World::new("cpus:1");
    world.report_load("a", Load { cpu: 1, memory: 2 }).unwrap();
    assert!(hear(&mut world, Topics::all() - Topics::LOAD).is_empty());
    world.report_load("a", Load { cpu: 1500, memory: 250 }).unwrap();
    assert_eq!(hear(&mut world, Topics::LOAD), ["load.cpu 1500", "load.memory 250"]);
    assert!(hear(&mut world, Topics::LOAD).is_empty());
    assert_eq!(loads(world.snapshot(Topics::LOAD)), ["load.cpu 1500", "load.memory 250"]);
    world.disconnect_agent("a").unwrap();
    assert_eq!(hear(&mut world, Topics::LOAD), ["load.cpu -1", "load.memory -1"]);
}

#[test]
fn a_load_is_listed_while_its_agent_is_connected_and_is_neither_saved_nor_worth_a_round() {
    let (mut world, load) = (World::saved(Config::default()), Load { cpu: 1500, memory: 250 });
    world.register_agent(agent("a", "cpus:1")).unwrap();
    world.round(|_| {});
    world.save();
    world.report_load("a", load).unwrap();
    assert_eq!((world.view().agent("a").unwrap().load, world.wants_round()), (Some(load), false));
    assert_eq!(world.take_writes(), []);
    world.disconnect_agent("a").unwrap();
    assert_eq!(world.view().agent("a").unwrap().load, None);
}

#[test]
fn an_agent_that_stays_away_loses_its_offers_at_once_and_its_tasks_later() {
    let mut world = World::new("cpus:4;cpus(db):1");
    world.start("t", "cpus:1");
    world.make_offer("cpus:2");
    world.disconnect_agent("a").unwrap();
    assert_eq!(world.events(), ["rescind cpus:2: its agent lost contact with the master"]);
    world.round(|round| assert_eq!(round.picture.free(round.agent("a")), []));

    world.wait(secs(74));
    assert_eq!(world.events(), NOTHING);
    world.wait(secs(1));
    assert_eq!(world.events(), ["t unreachable: its agent stayed away for too long", "lost a"]);
    assert_eq!(world.role_names(), ["eng", "eng/web"]);
    assert!(world.view().summary().total.is_empty());
}

#[test]
fn an_agent_that_returns_in_time_carries_on() {
    let mut world = World::new("cpus:4");
    let launch = world.start("t", "cpus:1");
    world.disconnect_agent("a").unwrap();
    world.register_agent(back_with("cpus:4", &[&launch])).unwrap();
    world.wait(secs(3600));
    assert_eq!(world.events(), NOTHING);
    assert_eq!(world.free(), "cpus:3");
    world.make_offer("cpus:3");
}

#[test]
fn a_returning_agent_is_told_again_what_it_missed() {
    let mut world = World::new("cpus:4");
    let [doomed, _, forgotten] = ["doomed", "unheard", "forgotten"].map(|id| world.start(id, "cpus:1"));
    world.report(&forgotten, 1, Running);
    world.disconnect_agent("a").unwrap();
    world.kill_task("f", "doomed").unwrap();
    world.take_effects();
    world.register_agent(back_with("cpus:4", &[&doomed])).unwrap();
    let lost = "forgotten lost: its agent no longer knows it";
    assert_eq!(world.events(), [lost, "kill doomed", "launch unheard with cpus:1"]);
}

#[test]
fn a_launch_is_not_repeated_to_an_agent_that_has_restarted() {
    let mut world = World::new("cpus:4");
    world.start("t", "cpus:1");
    let mut restarted = agent("a", "cpus:4");
    restarted.spec.incarnation = "second".to_owned();
    world.register_agent(restarted).unwrap();
    assert_eq!(world.events(), ["t lost: its agent no longer knows it"]);
}

#[test]
fn an_agent_with_other_devices_is_a_new_agent() {
    let mut world = World::new("cpus:4");
    world.start("t", "cpus:1");
    world.register_agent(agent("a", "cpus:2;gpus:1")).unwrap();
    assert_eq!(
        world.events(),
        ["t lost: its agent came back with other GPUs, or a resource of another type", "lost a"]
    );
    assert_eq!(world.view().summary().total.to_string(), "cpus:2;gpus:1");
}

#[test]
fn an_adopted_task_is_charged_whatever_the_limit_and_waits_for_its_framework() {
    let mut world = after_a_restart("cpus:4;ports:[80-81]", "cpus:1;ports:[80-80]");
    assert_eq!(world.free(), "cpus:3;ports:[81-81]");
    assert_eq!(world.view().role(&role("eng")).used.to_string(), "cpus:1;ports:1");
    world.wait(secs(599));
    world.subscribe(framework("f", &["eng/web"])).unwrap();
    world.wait(secs(3600));
    world.reconcile("f", &[]).unwrap();
    assert_eq!(world.events(), ["t running"]);
}

#[test]
fn an_adopted_task_that_nobody_claims_is_killed() {
    let mut world = after_a_restart("cpus:4", "cpus:1");
    world.wait(secs(600));
    assert_eq!(world.events(), ["kill t", "removed f"]);
}

#[test]
fn an_adopted_task_keeps_its_gpu() {
    let mut launch = running(&World::new("cpus:1;gpus:2").start("t", "cpus:1;gpus:1"));
    launch.gpus[0].device = 1;
    let mut world = World::empty(Config::default());
    world.register_agent(Registration { tasks: vec![launch], ..agent("a", "cpus:1;gpus:2") }).unwrap();
    assert_eq!(world.task("f", "t").unwrap().launch.gpus[0].device, 1);
}

#[test]
fn a_lost_task_that_was_replaced_is_killed_on_its_return_without_a_word_to_the_framework() {
    let mut world = World::new("cpus:4");
    let old = world.start("t", "cpus:1");
    world.remove_agent("a").unwrap();
    world.register_agent(agent("b", "cpus:4")).unwrap();
    let offers = world.granted(|round| round.offer("f", "b", "cpus:1"));
    world.accept("f", accept(&offers[0], [task("t", "cpus:1")])).unwrap();
    world.take_effects();

    world.register_agent(back_with("cpus:4", &[&old])).unwrap();
    assert_eq!(world.free(), "cpus:3");
    world.report(&old, 1, Killed);
    assert_eq!(world.events(), ["kill t", "acknowledge t 1"]);
    assert_eq!(&*world.task("f", "t").unwrap().launch.agent.id, "b");
}

#[test]
fn an_invalid_registration_changes_nothing() {
    let mut world = World::new("cpus:4;ports:[80-81]");
    let launch = world.start("t", "cpus:3");
    let trespasser = KnownTask { resources: "cpus(ops):1".parse().unwrap(), ..running(&launch) };
    let before = world.books();
    for (invalid, cause) in [
        (agent("", "cpus:1"), "agent id"),
        (agent("b", "gpus:0.5"), "a whole number of devices"),
        (agent("b", "gpus:65"), "at most 64 GPUs"),
        (agent("b", "ports:2"), "ports is a number here but ranges on other agents"),
        (agent("b", "ports:[1-2];ports(ops):[2-3]"), "listed under two reservations"),
        (back_with("cpus:2", &[&launch]), "does not fit"),
        (back_with("cpus:8", &[&launch, &launch]), "the launch id of another"),
        (Registration { tasks: vec![trespasser], ..agent("b", "cpus(ops):1") }, "another role's reservation"),
    ] {
        let error = world.register_agent(invalid).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(world.books(), before);
}

#[test]
fn the_resource_names_of_departed_agents_make_way_for_new_ones() {
    let mut world = World::new("cpus:4;kept:1");
    world.set_quota(&role("eng"), &quota("", "own-0:1"), true).unwrap();
    for index in 0..3000 {
        world.register_agent(agent("brief", &format!("own-{index}:1"))).unwrap();
        assert_eq!(world.view().agent("brief").unwrap().total, resources(&format!("own-{index}:1")));
        world.remove_agent("brief").unwrap();
    }
    assert_eq!((world.free().as_str(), world.quota(&role("eng"))), ("cpus:4;kept:1", quota("", "own-0:1")));

    let mut stay = |index| world.register_agent(agent(&format!("a{index}"), &format!("own-{index}:1"))).is_ok();
    assert_eq!((0..1100).filter(|&index| stay(index)).count(), 1021, "`cpus`, `mem` and `kept` are the other three");
}
