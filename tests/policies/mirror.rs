//! A cluster that only schedules for another system, under every shipped allocator.

use std::sync::Arc;

use apportion_abi::AgentId;
use apportion_core::{Config, Error, Mirrored, MirroredDemand, MirroredTask, OfferInfo, Screen, Time};
use apportion_core_kit::{World, agent, demand, framework, job, policies, quota, resources, role, secs};
use apportion_runtime::Policies;
use apportion_types::TaskState;

const ALLOCATORS: [&str; 4] = ["drf", "fifo", "backfill", "fairshare"];
const SYSTEM: Mirrored = Mirrored { framework: "system", refusal: "it is the system's" };

fn config() -> Config {
    Config { mirrored: Some(SYSTEM), preemptions_per_minute: 100, ..Config::default() }
}

fn set_agent(world: &mut World, name: &str, total: &str) -> AgentId {
    world.mirror_agent(agent(name, total).spec, resources(total)).unwrap()
}

fn wish(world: &mut World, size: &str, screen: u64) -> MirroredDemand {
    let (demand, screen, arrival) = (demand("eng", size, 1), Screen(screen), world.next_arrival());
    MirroredDemand { demand, screen, arrival, arrived_at: world.now(), is_entangled: false, may_hold: true }
}

fn task(world: &mut World, id: &str) -> MirroredTask {
    let (id, arrival) = (id.into(), world.next_arrival());
    MirroredTask { id, arrival, gang: false, priority: 0, estimate: None, started_at: Time::default() }
}

fn adopt(world: &mut World, id: &str, agent: AgentId, size: &str) {
    let task = task(world, id);
    world.adopt_mirrored(agent, &role("eng"), &size.parse().unwrap(), task);
}

/// Runs one round, launches what it offers, and returns each as `REQUEST on AGENT`.
fn round(world: &mut World, policies: &mut Policies) -> Vec<String> {
    let outcome = world.run_round(policies);
    assert_eq!((outcome.faults, outcome.first_rejection), (Vec::new(), None));
    let offers = world.view().offers();
    let launch = |offer: OfferInfo| {
        let id = offer.request.unwrap();
        let task = task(world, &id);
        world.launch_mirrored(&offer.id, task);
        format!("{id} on {}", offer.agent.id)
    };
    offers.into_iter().map(launch).collect()
}

fn victims(world: &World) -> Vec<Arc<str>> {
    world
        .view()
        .tasks(|_| true)
        .into_iter()
        .filter(|task| task.is_victim)
        .map(|task| task.launch.task.clone())
        .collect()
}

#[test]
fn work_goes_only_where_its_screen_allows_and_follows_when_that_changes() {
    for allocator in ALLOCATORS {
        let (mut world, mut policies) = (World::empty(config()), policies(allocator, "pack", "limits"));
        let [_, b] = ["a", "b"].map(|name| set_agent(&mut world, name, "cpus:4"));
        let wish = wish(&mut world, "cpus:1", 1);
        world.mirror_demand("x".into(), wish, [].into_iter()).unwrap();
        for _ in 0..3 {
            assert_eq!(round(&mut world, &mut policies), [""; 0], "{allocator}");
        }

        world.set_screen(Screen(1), [b].into_iter());
        assert!(world.wants_round());
        assert_eq!(round(&mut world, &mut policies), ["x on b"], "{allocator}");
    }
}

#[test]
fn a_round_ends_with_work_whose_place_bears_on_the_rest() {
    for allocator in ALLOCATORS {
        let (mut world, mut policies) = (World::empty(config()), policies(allocator, "pack", "limits"));
        let a = set_agent(&mut world, "a", "cpus:4");
        for (id, is_entangled) in [("w", false), ("x", true), ("y", false), ("z", false)] {
            let wish = MirroredDemand { is_entangled, ..wish(&mut world, "cpus:1", 1) };
            world.mirror_demand(id.into(), wish, [a].into_iter()).unwrap();
        }
        assert_eq!(round(&mut world, &mut policies), ["w on a", "x on a"], "{allocator}");
        assert_eq!(round(&mut world, &mut policies), ["y on a", "z on a"], "{allocator}");
    }
}

#[test]
fn an_agent_can_gain_gpus_and_have_them_reserved_around_those_in_use() {
    for placer in ["pack", "spread", "best-fit", "fgd", "lookahead"] {
        let (mut world, mut policies) = (World::empty(config()), policies("drf", placer, "limits"));
        let a = set_agent(&mut world, "a", "cpus:8");
        for id in ["x", "y", "z"] {
            let wish = wish(&mut world, "cpus:1;gpus:1", 1);
            world.mirror_demand(id.into(), wish, [a].into_iter()).unwrap();
        }
        let mut served = Vec::new();
        for total in ["cpus:8", "cpus:8;gpus:1", "cpus:8;gpus:2;gpus(others):2", "cpus:8;gpus:3;gpus(others):1"] {
            assert_eq!(set_agent(&mut world, "a", total), a);
            served.push((0..3).flat_map(|_| round(&mut world, &mut policies)).count());
        }
        assert_eq!(served, [0, 1, 1, 1], "{placer}");
        assert_eq!(world.view().summary().live_tasks, 3, "{placer}");
    }
}

#[test]
fn a_running_task_is_taken_in_past_its_limit_and_ahead_of_an_offer() {
    let mut world = World::empty(config());
    let a = set_agent(&mut world, "a", "cpus:4");
    let wish = wish(&mut world, "cpus:2", 1);
    world.mirror_demand("x".into(), wish, [a].into_iter()).unwrap();
    world.run_round(&mut policies("drf", "pack", "limits"));
    assert_eq!(world.view().offers().len(), 1);

    world.set_quota(&role("eng"), &quota("", "cpus:2"), true).unwrap();
    adopt(&mut world, "found", a, "cpus:3");
    assert_eq!((world.view().offers().len(), world.free()), (0, "cpus:1".to_owned()));
}

#[test]
fn the_reclaimer_looks_elsewhere_once_its_victim_is_shielded() {
    let (mut world, mut policies) = (World::empty(config()), policies("drf", "pack", r#"preempt {"priority":true}"#));
    let agents = ["a", "b"].map(|name| set_agent(&mut world, name, "cpus:2"));
    ["x", "y"].into_iter().zip(agents).for_each(|(id, agent)| adopt(&mut world, id, agent, "cpus:2"));
    let mut urgent = wish(&mut world, "cpus:2", 1);
    urgent.demand.priority = 10;
    let mut marked = |world: &mut World| {
        (0..3).for_each(|_| drop(round(world.wait(secs(2)), &mut policies)));
        victims(world)
    };

    world
        .mirror_demand("meek".into(), MirroredDemand { may_hold: false, ..urgent.clone() }, agents.into_iter())
        .unwrap();
    assert_eq!(marked(&mut world), []);
    world.withdraw_mirrored("meek");

    world.mirror_demand("urgent".into(), urgent, agents.into_iter()).unwrap();
    let [first] = <[_; 1]>::try_from(marked(&mut world)).unwrap();
    world.shield_mirrored(&first, true);
    assert_eq!(victims(&world), []);
    let [second] = <[_; 1]>::try_from(marked(&mut world)).unwrap();
    assert_ne!(first, second);

    world.shield_mirrored(&second, true);
    assert_eq!(marked(&mut world), []);
    world.shield_mirrored(&first, false);
    assert_eq!(marked(&mut world), [first]);
}

#[test]
fn only_quota_and_usage_are_saved() {
    let mut world = World::saved(config());
    let a = set_agent(&mut world, "a", "cpus:4");
    world.set_quota(&role("eng"), &quota("", "cpus:2"), true).unwrap();
    ["x", "y"].into_iter().for_each(|id| adopt(&mut world, id, a, "cpus:1"));
    world.wait(secs(5)).mirror_state("x", TaskState::Finished, "");
    let kinds = Vec::from_iter(world.save().keys().map(|key| key.split('/').nth(1).unwrap().to_owned()));
    assert_eq!(kinds, ["header", "role", "total"]);
}

#[test]
fn nobody_else_adds_or_ends_anything() {
    let mut world = World::empty(config());
    let a = set_agent(&mut world, "a", "cpus:4");
    adopt(&mut world, "x", a, "cpus:1");
    let outcomes = [
        world.register_agent(agent("b", "cpus:1")),
        world.submit_job(job(demand("eng", "cpus:1", 1))).map(drop),
        world.subscribe(framework("system", &["eng"])).map(drop),
        world.teardown("system"),
        world.kill_task("system", "x"),
    ];
    outcomes.into_iter().for_each(|outcome| assert_eq!(outcome, Err(Error::Conflict(SYSTEM.refusal.to_owned()))));
}
