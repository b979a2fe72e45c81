use std::sync::Arc;

use apportion_core::{
    Apply, Cluster, Config, Effect, KnownOperation, OperationSpec, Registration, Report, Step, Subscription,
};
use apportion_core_kit::*;
use apportion_types::{DiskKind, Operation, OperationState, Quantity, Resource, Resources, TaskState};

fn all(text: &str) -> Resources {
    text.parse().unwrap()
}

fn one(text: &str) -> Resource {
    all(text).iter().next().unwrap().clone()
}

fn apply(id: &str, operation: Operation) -> Step {
    Step::Apply(OperationSpec { id: id.to_owned(), operation })
}

fn reserve(text: &str) -> Operation {
    Operation::Reserve(all(text))
}

fn report(version: u64, total: &str, ended: &[(&Arc<Apply>, OperationState)]) -> Report {
    let known = |&(apply, state): &(&Arc<Apply>, _)| KnownOperation {
        apply: apply.clone(),
        state,
        message: String::new(),
        converted: Resources::default(),
    };
    let last_operation = ended.iter().map(|(apply, _)| apply.number).max().unwrap_or(0);
    Report {
        version,
        total: all(total),
        last_operation,
        operations: ended.iter().map(known).collect(),
        ..Report::default()
    }
}

/// Has `f` take these steps on all that is free, and returns the operations that went to the agent.
fn take_steps(world: &mut World, taken: impl IntoIterator<Item = Step>) -> Vec<Arc<Apply>> {
    let offer = world.offer_all();
    world.accept("f", steps(&offer, taken)).unwrap();
    let sent = |effect| if let Effect::Apply { apply, .. } = effect { Some(apply) } else { None };
    world.take_effects().into_iter().filter_map(sent).collect()
}

fn total_of(world: &World) -> String {
    world.view().agents()[0].total.to_string()
}

fn refusal_of(world: &mut World, operation: Operation) -> String {
    let (offer, before) = (world.offer_all(), total_of(world));
    world.accept("f", steps(&offer, [apply("op", operation)])).unwrap();
    assert_eq!(total_of(world), before);
    world.wait(secs(1));
    world.events().join("\n")
}

fn sharing(resources: &str) -> World {
    let mut world = World::new(resources);
    world
        .subscribe(Subscription { shared_aware: true, revocable_aware: true, ..framework("f", &["eng/web"]) })
        .unwrap();
    world
}

#[test]
fn each_step_sees_what_the_earlier_ones_made_and_a_refused_one_stops_none() {
    let mut world = World::new("cpus:4;disk:100");
    let (offer, volume) = (world.offer_all(), "disk(eng/web dynamic)[volume=v]:10");
    let taken = [
        apply("r", reserve("cpus(eng/web dynamic):1;disk(eng/web dynamic):30")),
        apply("big", reserve("cpus(eng/web dynamic):9")),
        apply("", Operation::CreateVolume(one(volume))),
        Step::Launch(task("t", &format!("cpus:2;{volume}"))),
    ];
    world.accept("f", steps(&offer, taken)).unwrap();
    let events = world.events();
    assert!(
        events[0].starts_with("big error: it needs cpus:9, and what is left of the offer is cpus:3;"),
        "{events:?}"
    );
    assert_eq!(
        events[2..],
        [format!("apply 2: create {volume}"), format!("launch t with cpus:1;cpus(eng/web dynamic):1;{volume}")]
    );
    assert_eq!(world.free(), "cpus:2;disk:70;disk(eng/web dynamic):20");
    assert_eq!(world.view().role(&role("eng")).reserved.to_string(), "cpus:1;disk:30");
}

#[test]
fn a_status_is_kept_until_it_is_acknowledged_and_its_id_is_in_use_until_then() {
    let mut world = World::new("cpus:4");
    let sent = take_steps(&mut world, [apply("op", reserve("cpus(eng/web dynamic):1"))]);
    let done = report(1, "cpus:3;cpus(eng/web dynamic):1", &[(&sent[0], OperationState::Finished)]);
    for expected in [&["op finished"][..], &NOTHING] {
        Cluster::report(&mut world, "a", done.clone()).unwrap();
        assert_eq!(world.events(), expected);
    }
    assert!(refusal_of(&mut world, reserve("cpus(eng/web dynamic):1")).contains("id is in use"));
    assert_eq!(world.unacknowledged_operations("f").len(), 1);

    world.acknowledge_operation("f", "op").unwrap();
    world.reconcile_operations("f", &[("op".to_owned(), None)]).unwrap();
    assert_eq!(world.events(), ["acknowledge operation 1", "op unknown: the master knows no such operation"]);
}

#[test]
fn a_reservation_is_offered_again_at_once_despite_the_filter() {
    let mut world = World::new("cpus:4");
    let offer = world.offer_all();
    let accept = steps(&offer, [apply("", reserve("cpus(eng/web dynamic):1"))]);
    world.accept("f", apportion_core::Accept { refuse_for: Some(secs(60)), ..accept }).unwrap();
    assert!(world.rejected(|round| round.offer("f", "a", "cpus:3")).ends_with("has declined"));
    world.offer_all();
}

#[test]
fn a_framework_cannot_reserve_for_another_role_past_its_limit_or_part_of_a_gpu() {
    let mut world = World::new("cpus:4;cpus(eng):2;gpus:2");
    assert!(refusal_of(&mut world, reserve("cpus(eng dynamic):1")).contains("is not reserved for the offer's role"));
    assert!(refusal_of(&mut world, reserve("gpus(eng/web dynamic):0.5")).contains("whole devices"));
    assert!(refusal_of(&mut world, Operation::Unreserve(all("cpus(eng):1"))).contains("no dynamic reservation"));

    let offer = world.offer_all();
    world.set_quota(&role("eng"), &quota("", "cpus:2"), false).unwrap();
    let taken = [apply("new", reserve("cpus(eng/web dynamic):1")), apply("", reserve("cpus(eng)(eng/web dynamic):2"))];
    world.accept("f", steps(&offer, taken)).unwrap();
    let refused = "new error: role eng would have cpus:3, and its limit is 2";
    assert_eq!(world.events(), [refused, "apply 1: reserve cpus(eng)(eng/web dynamic):2"]);
}

#[test]
fn a_failed_operation_is_undone_with_all_that_was_built_on_it_but_not_what_is_still_on_its_way() {
    let mut world = World::new("cpus:4;mem:64");
    let sent = take_steps(
        &mut world,
        [
            apply("first", reserve("cpus(eng/web dynamic):2")),
            Step::Launch(task("t", "cpus:1")),
            apply("second", reserve("mem(eng/web dynamic):32")),
        ],
    );
    world.offer_all();
    Cluster::report(&mut world, "a", report(1, "cpus:4;mem:64", &[(&sent[0], OperationState::Failed)])).unwrap();
    let events = world.events();
    assert_eq!(
        events[..3],
        ["first failed", "kill t", "t lost: its agent does not have the resources that it was given"]
    );
    assert!(events[3].ends_with("its agent no longer has all that was offered"), "{events:?}");
    assert_eq!(world.free(), "cpus:4;mem:32;mem(eng/web dynamic):32");
}

#[test]
fn an_operation_that_never_arrived_is_dropped_when_its_agent_is_back() {
    let mut world = World::new("cpus:4");
    take_steps(&mut world, [apply("op", reserve("cpus(eng/web dynamic):2"))]);
    world.disconnect_agent("a").unwrap();
    world.register_agent(agent("a", "cpus:4")).unwrap();
    assert_eq!(world.events(), ["op dropped: it did not reach its agent"]);
    assert_eq!(world.free(), "cpus:4");
}

#[test]
fn a_disk_operation_holds_its_input_for_its_role_until_it_ends() {
    let mut world = World::new("cpus:1;disk[raw]:100");
    let sent = take_steps(&mut world, [apply("op", Operation::CreateDisk(one("disk[raw]:60"), DiskKind::Mount))]);
    assert_eq!(
        (world.free(), world.view().role(&role("eng")).held.to_string()),
        ("cpus:1;disk[raw]:40".into(), "disk:60".into())
    );

    let total = "cpus:1;disk[raw]:40;disk[mount=m]:60";
    Cluster::report(&mut world, "a", report(1, total, &[(&sent[0], OperationState::Finished)])).unwrap();
    assert_eq!((world.free(), world.view().role(&role("eng")).held.to_string()), (total.into(), String::new()));
}

#[test]
fn an_operator_is_told_of_the_whole_gang_that_loses_its_offers() {
    let mut world = World::new("cpus:4");
    world.register_agent(agent("b", "cpus:4")).unwrap();
    world.request("f", "gang", &gang("eng/web", "cpus:4", 2)).unwrap();
    world.granted(|round| round.place(&["a", "b"]));
    let (_, rescinded) = world.operate("a", reserve("cpus(db dynamic):1"), false).unwrap();
    assert_eq!(Vec::from_iter(rescinded.iter().map(|offer| &*offer.agent.id)), ["a", "b"]);
    assert!(world.view().offers().is_empty());
}

#[test]
fn an_operator_rescinds_only_the_offers_that_are_in_the_way() {
    let mut world = World::new("cpus:8;mem:64");
    for size in ["cpus:1", "cpus:4", "mem:64"] {
        world.make_offer(size);
    }
    let refusal = world.operate("a", reserve("cpus(db dynamic):9"), false).unwrap_err().to_string();
    assert_eq!(refusal, "it needs cpus:9, and of that the agent has cpus:8 free or on offer");
    world.operate("a", reserve("cpus(db dynamic):2"), false).unwrap();
    world.operate("a", reserve("cpus(db dynamic):3"), false).unwrap();
    assert_eq!(
        world.events(),
        [
            "apply 1: reserve cpus(db dynamic):2",
            "rescind cpus:4: an operator's operation needed its resources",
            "apply 2: reserve cpus(db dynamic):3",
        ]
    );
}

#[test]
fn a_volume_is_never_drawn_on_by_accident_nor_in_part() {
    let mut world = World::new("cpus:1;disk(eng):5;disk(eng)[volume=v]:10");
    for asked in ["disk:6", "disk(eng):6", "disk(eng)[volume=v]:4"] {
        let offer = world.offer_all();
        world.accept("f", accept(&offer, [task("t", asked)])).unwrap();
        assert!(world.events()[0].starts_with(&format!("t error: it asked for {asked};")));
        world.wait(secs(1));
    }
    take_steps(&mut world, [apply("", Operation::GrowVolume(one("disk(eng)[volume=v]:10"), Quantity::whole(5)))]);
    assert_eq!(world.free(), "cpus:1;disk(eng)[volume=v]:15");
}

#[test]
fn a_shared_volume_serves_many_tasks_and_can_go_only_when_none_is_left() {
    let volume = "disk(eng)[volume=v shared]:10";
    let mut world = sharing(&format!("cpus:4;{volume}"));
    let offer = world.offer_all();
    let size = format!("cpus:1;{volume}");
    world.accept("f", accept(&offer, [task("t", &size), task("u", &size)])).unwrap();
    let launches = world.launches();
    assert_eq!(Vec::from_iter(launches.iter().map(|it| it.resources.to_string())), [size.clone(), size]);

    let destroy = || Operation::DestroyVolume(one(volume));
    world.offer_all();
    for launch in &launches {
        assert!(world.operate("a", destroy(), false).unwrap_err().to_string().ends_with(&format!("{:?}", launch.task)));
        world.report(launch, 1, TaskState::Finished);
    }
    world.take_effects();
    world.operate("a", destroy(), false).unwrap();
    assert!(world.events()[0].starts_with(&format!("rescind cpus:2;{volume}")));
    assert_eq!(world.free(), "cpus:4;disk(eng):10");
}

#[test]
fn a_job_runs_only_where_its_shared_volume_is() {
    let volume = "disk(eng)[volume=v shared]:10";
    let mut world = World::new("cpus:4;disk(eng)[volume=v]:10");
    let mut spec = job(demand("eng/db", "cpus:1", 1));
    Arc::make_mut(&mut spec.command).volumes.insert("v".into(), "data".into());
    assert!(world.submit_job(spec.clone()).unwrap_err().to_string().contains("only shared volumes"));

    world.register_agent(agent("b", &format!("cpus:4;{volume}"))).unwrap();
    world.submit_job(spec).unwrap();
    assert!(world.rejected(|round| round.place(&["a"])).ends_with("constraints rule out"));
    assert!(world.operate("b", Operation::DestroyVolume(one(volume)), false).is_err());
    world.operate("a", Operation::DestroyVolume(one("disk(eng)[volume=v]:10")), false).unwrap();
    world.operate("a", Operation::CreateVolume(one(volume)), false).unwrap();
    world.round(|round| round.place(&["a"]));
    assert_eq!(world.launches()[0].resources.to_string(), format!("cpus:1;{volume}"));
}

#[test]
fn reserved_gpus_keep_their_devices_through_reports_and_a_new_master() {
    let mut world = World::new("cpus:4;gpus:4");
    let offer = world.offer_all();
    let taken = [apply("", reserve("gpus(eng/web dynamic):1")), Step::Launch(task("t", "gpus:1"))];
    world.accept("f", steps(&offer, taken)).unwrap();
    let launch = world.launches().remove(0);
    assert_eq!(launch.gpus[0].device, 0);

    let total = "cpus:5;gpus:3;gpus(eng/web dynamic):1";
    Cluster::report(&mut world, "a", Report { last_operation: 1, ..report(1, total, &[]) }).unwrap();
    let mut restarted = World::empty(Config::default());
    restarted.register_agent(Registration { tasks: vec![running(&launch)], ..agent("a", total) }).unwrap();
    for mut world in [world, restarted] {
        assert_eq!((world.events(), world.free()), (vec![], "cpus:5;gpus:3".to_owned()));
        assert_eq!(world.task("f", "t").unwrap().launch.gpus, launch.gpus);
    }
}

#[test]
fn a_lower_estimate_rescinds_the_offers_that_no_longer_fit_and_kills_nothing() {
    let mut world = sharing("mem:64;cpus[revocable]:6");
    let offer = world.offer_all();
    world.accept("f", accept(&offer, [task("t", "cpus[revocable]:3")])).unwrap();
    let launch = world.launches().remove(0);
    world.make_offer("mem:64");
    world.offer_all();

    Cluster::report(&mut world, "a", report(1, "mem:64;cpus[revocable]:7", &[])).unwrap();
    assert_eq!((world.events(), world.free()), (vec![], "cpus[revocable]:1".to_owned()));
    Cluster::report(&mut world, "a", report(2, "mem:64;cpus[revocable]:2", &[])).unwrap();
    assert_eq!(world.events(), ["rescind cpus[revocable]:3: its agent no longer has all that was offered"]);
    assert_eq!(world.free(), "");

    world.report(&launch, 1, TaskState::Finished);
    world.round(|_| {});
    assert_eq!(world.free(), "cpus[revocable]:2");
}

#[test]
fn revocable_resources_need_the_capability_and_count_against_no_limit() {
    let mut world = World::new("cpus[revocable]:6");
    world.set_quota(&role("eng"), &quota("", "cpus:0"), false).unwrap();
    assert!(world.rejected(|round| round.offer_all("f", "a")).ends_with("not the role's to have"));
    world.subscribe(Subscription { revocable_aware: true, ..framework("f", &["eng/web"]) }).unwrap();
    world.offer_all();
}
