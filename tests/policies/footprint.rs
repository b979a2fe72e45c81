//! Whatever the cluster admits, the shipped allocators can carry.

use std::sync::LazyLock;

use apportion_core::{Config, Demand, Error, JobSpec, PolicyKind};
use apportion_core_kit::{RUNTIME, World, agent, demand, framework, job};
use apportion_runtime::{Choice, Limits, Plugin, Policies, Runtime};

const MEMORY_MIB: u32 = 24;

fn load(kind: PolicyKind, name: &str) -> Plugin {
    static SMALL: LazyLock<Runtime> =
        LazyLock::new(|| Runtime::new(Limits { memory_mib: MEMORY_MIB, ..RUNTIME.limits().clone() }).unwrap());
    SMALL.load(kind, &Choice::named(name)).unwrap()
}

fn world() -> World {
    let mut world = World::empty(Config { policy_memory: (MEMORY_MIB as usize) << 20, ..Config::default() });
    world.register_agent(agent("a", "cpus:1;mem:1000000")).unwrap();
    world
}

fn deep_role(index: usize) -> String {
    format!("r{index}{}", "/level".repeat(31))
}

fn assert_is_for_memory(refusal: Option<Error>) {
    assert!(refusal.unwrap().to_string().contains("the policies have no memory for more"));
}

#[test]
fn jobs_are_refused_before_a_policy_runs_out_of_memory() {
    let floods: [fn(usize) -> Demand; 5] = [
        |index| demand(&deep_role(index), "cpus:1", 1),
        |index| demand(&format!("r{index}"), "cpus:1", 1),
        |_| demand("r", "cpus:1", 1),
        |index| demand("r", &format!("cpus:1;mem:{}", index + 1), 1),
        |index| Demand { constraints: vec![format!("!key{index}").parse().unwrap()], ..demand("r", "cpus:1", 1) },
    ];
    let (placer, reclaimer) = (load(PolicyKind::Placer, "pack"), load(PolicyKind::Reclaimer, "limits"));
    for name in ["drf", "fairshare"] {
        let allocator = load(PolicyKind::Allocator, name);
        for (kind, flood) in floods.into_iter().enumerate() {
            let mut world = world();
            assert_is_for_memory((0..100_000).find_map(|index| world.submit_job(job(flood(index))).err()));
            let outcome = world.run_round(&mut Policies::new(allocator.clone(), placer.clone(), reclaimer.clone(), 0));
            assert_eq!((outcome.faults, world.launches().len()), (Vec::new(), 1), "{name}, flood {kind}");
        }
    }
}

#[test]
fn one_user_cannot_shut_the_others_out() {
    let mut world = world();
    assert_is_for_memory((0..100_000).find_map(|_| world.submit_job(job(demand("r", "cpus:1", 1))).err()));
    world.submit_job(JobSpec { owner: "newcomer".into(), ..job(demand(&deep_role(0), "cpus:1", 1)) }).unwrap();
}

#[test]
fn frameworks_are_held_to_it_too_but_can_always_come_back() {
    let mut world = world();
    let many = Vec::from_iter((0..1000).map(deep_role));
    assert_is_for_memory(world.subscribe(framework("f", &Vec::from_iter(many.iter().map(String::as_str)))).err());
    assert_eq!(world.role_names(), [""; 0]);

    let roles = Vec::from_iter((0..200).map(|index| format!("r{index}")));
    let subscription = framework("f", &Vec::from_iter(roles.iter().map(String::as_str)));
    world.subscribe(subscription.clone()).unwrap();
    let one = demand("r0", "cpus:1", 1);
    assert_is_for_memory((0..100_000).find_map(|index| world.request("f", &index.to_string(), &one).err()));
    world.subscribe(subscription).unwrap();
}
