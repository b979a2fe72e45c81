use std::sync::Arc;

use apportion_core::{Cause, Config, Demand, Effect, Launch};
use apportion_core_kit::*;
use apportion_types::TaskState;

/// Agents `a` and `b` of 4 CPUs, with a task of `f` on `a` that takes 3.
fn busy(config: Config) -> (World, Arc<Launch>) {
    let mut world = World::configured(config, "cpus:4");
    world.register_agent(agent("b", "cpus:4")).unwrap();
    let launch = world.start("old", "cpus:3");
    (world, launch)
}

fn gang(role: &str) -> Demand {
    Demand { gang: true, ..demand(role, "cpus:4", 2) }
}

fn gathering() -> (World, Arc<Launch>) {
    let (mut world, launch) = busy(Config::default());
    world.submit_job(job(gang("batch"))).unwrap();
    world.granted(|round| round.hold(&["a", "b"]));
    (world, launch)
}

fn preempting() -> (World, Arc<Launch>) {
    let (mut world, launch) = busy(Config { preemptions_per_minute: 1, ..Config::default() });
    world.submit_job(job(demand("batch", "cpus:4", 1))).unwrap();
    assert_eq!(world.round(|round| round.preempt("a", &round.picture.tasks(), 30)).preempted, 1);
    assert_eq!(
        world.events(),
        ["old staging: it will be killed in 30 s, preempted by the reclaimer limits: room is needed"]
    );
    (world, launch)
}

fn held(world: &World) -> String {
    world.view().role(&role("batch")).held.to_string()
}

fn being_preempted(world: &World) -> String {
    world.view().role(&role("eng")).preempting.to_string()
}

#[test]
fn placeholders_take_what_is_freed_before_any_policy_sees_it_and_then_start_the_whole_gang() {
    let (mut world, launch) = gathering();
    assert_eq!((held(&world), world.job("job").unwrap().held), ("cpus:5".to_owned(), 1));
    world.report(&launch, 1, TaskState::Finished);
    let round = world.begin();
    assert_eq!(round.picture.free(round.agent("a")), []);
    assert_eq!(world.launches().len(), 0, "the placer has yet to agree");
    world.commit(round.proposal);
    assert_eq!((world.launches().len(), held(&world)), (2, String::new()));
}

#[test]
fn the_rest_of_a_gang_may_be_placed_elsewhere() {
    let (mut world, _) = gathering();
    world.register_agent(agent("c", "cpus:4")).unwrap();
    world.round(|round| round.place(&["c"]));
    world.round(|_| {});
    assert_eq!((world.launches().len(), world.free()), (2, "cpus:1".to_owned()));
    assert!(world.wants_round());
}

#[test]
fn placeholders_time_out_pause_and_get_twice_as_long_the_next_time() {
    let (mut world, _) = gathering();
    for timeout in [60, 120, 240] {
        world.wait(secs(timeout - 1));
        assert_eq!(held(&world), "cpus:5");
        world.wait(secs(1));
        assert_eq!((held(&world), world.job("job").unwrap().waiting), (String::new(), 2));
        assert!(world.rejected(|round| round.hold(&["a"])).ends_with("have just timed out"));
        world.wait(secs(60));
        world.granted(|round| round.hold(&["a", "b"]));
    }
}

#[test]
fn a_placeholder_needs_a_waiting_task_and_an_agent_that_could_fill_it() {
    let (mut world, _) = gathering();
    world.register_agent(agent("c", "cpus:4")).unwrap();
    assert!(world.rejected(|round| round.hold(&["c"])).ends_with("not waiting"));
    world.deactivate_agent("b").unwrap();
    assert_eq!(held(&world), "");
    assert!(world.rejected(|round| round.hold(&["b"])).ends_with("deactivated"));
    world.granted(|round| round.hold(&["a"]));
    assert!(world.rejected(|round| round.hold(&["a"])).ends_with("could never fill it"));
}

#[test]
fn placeholders_stay_within_limits_and_give_way_to_a_lower_one() {
    let (mut world, launch) = gathering();
    world.set_quota(&role("batch"), &quota("", "cpus:6"), false).unwrap();
    world.report(&launch, 1, TaskState::Finished);
    world.round(|_| {});
    assert_eq!(held(&world), "cpus:6");
    world.set_quota(&role("batch"), &quota("", "cpus:7"), false).unwrap();
    world.round(|_| {});
    assert_eq!(held(&world), "cpus:7");
    world.set_quota(&role("batch"), &quota("", "cpus:5"), false).unwrap();
    assert_eq!(held(&world), "");
}

#[test]
fn a_frameworks_gang_keeps_its_offers_all_or_none_until_one_is_used() {
    let mut world = World::new("cpus:8");
    world.request("f", "r", &gang("eng/web")).unwrap();
    world.granted(|round| round.hold(&["a", "a"]));
    let offers = world.granted(|_| {});
    world.decline("f", &offers[..1], Some(secs(0))).unwrap();
    assert_eq!(world.events(), ["rescind cpus:4: another offer to its gang ended unused"]);

    world.wait(secs(1));
    world.granted(|round| round.hold(&["a", "a"]));
    let offers = world.granted(|_| {});
    world.accept("f", accept(&offers[0], [task("smaller", "cpus:1")])).unwrap();
    assert_eq!((world.free(), world.view().offers().len()), ("cpus:3".to_owned(), 1));
}

#[test]
fn a_victim_is_killed_after_its_grace_and_its_room_goes_to_the_waiting_task() {
    let (mut world, launch) = preempting();
    world.wait(secs(29));
    assert_eq!((world.events(), being_preempted(&world)), (vec![], "cpus:3".to_owned()));
    world.wait(secs(1));
    world.report(&launch, 1, TaskState::Killed);
    world.round(|_| {});
    let killed = "old killed: preempted by the reclaimer limits: room is needed";
    assert_eq!(world.events(), ["kill old", killed, "launch job-0-1.0 with cpus:4"]);
    assert_eq!(being_preempted(&world), "");
}

#[test]
fn a_victim_is_spared_if_the_waiting_task_goes_elsewhere_or_away() {
    for resolve in
        [|it: &mut World| drop(it.round(|round| round.place(&["b"]))), |it: &mut World| it.kill_job("job").unwrap()]
    {
        let (mut world, _) = preempting();
        resolve(&mut world);
        world.wait(secs(60));
        assert_eq!(world.events().last().unwrap(), "old staging: it is no longer to be preempted");
        assert_eq!((being_preempted(&world), world.free()), (String::new(), "cpus:1".to_owned()));
    }
}

#[test]
fn the_host_kills_no_more_victims_than_the_placeholder_needs() {
    let mut world = World::configured(Config { preemptions_per_minute: 9, ..Config::default() }, "cpus:4");
    for id in ["t", "u", "v", "w"] {
        world.start(id, "cpus:1");
    }
    world.submit_job(job(demand("batch", "cpus:2", 1))).unwrap();
    world.round(|round| round.preempt("a", &round.picture.tasks(), 0));
    world.wait(secs(0));
    assert_eq!(world.events().iter().filter(|event| event.starts_with("kill ")).count(), 2);
    assert_eq!(being_preempted(&world), "cpus:2");
}

#[test]
fn killing_needs_consent_and_is_limited_in_rate() {
    for (per_minute, refusal) in [(0, "(preemption.allow)"), (1, "(preemption.per_minute)")] {
        let (mut world, _) = busy(Config { preemptions_per_minute: per_minute, ..Config::default() });
        world.start("other", "cpus:1");
        world.submit_job(job(demand("batch", "cpus:4", 1))).unwrap();
        assert!(world.rejected(|round| round.preempt("a", &round.picture.tasks(), 0)).ends_with(refusal));
        assert!(world.rejected(|round| round.preempt("b", &round.picture.tasks(), 0)).ends_with("not on that agent"));
    }
}

#[test]
fn a_victim_is_spared_if_another_has_become_enough() {
    let mut world = World::configured(Config { preemptions_per_minute: 9, ..Config::default() }, "cpus:4");
    let [.., other] =
        [("small", "cpus:1"), ("large", "cpus:2"), ("other", "cpus:1")].map(|(id, size)| world.start(id, size));
    world.submit_job(job(demand("batch", "cpus:3", 1))).unwrap();
    world.round(|round| round.preempt("a", &round.picture.tasks()[..2], 30));
    assert_eq!(world.job("job").unwrap().waiting_for, Some(Cause::Preempting));
    world.report(&other, 1, TaskState::Finished);
    world.wait(secs(30));
    let kill = |effect| {
        if let Effect::Kill { launch, max_grace, .. } = effect { Some((launch.task.clone(), max_grace)) } else { None }
    };
    assert_eq!(Vec::from_iter(world.take_effects().into_iter().filter_map(kill)), [("large".into(), Some(secs(30)))]);
}

#[test]
fn a_gang_that_is_larger_than_the_cluster_is_told_so_at_once() {
    let reason = World::new("cpus:4").submit_job(job(gang("batch"))).unwrap().waiting_for.unwrap();
    assert_eq!(reason.to_string(), "the gang needs more than the cluster's cpus:4");
}
