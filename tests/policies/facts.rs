//! What policies are told of jobs, users and ended tasks.

use apportion_abi::facts::{News, Outcome};
use apportion_abi::{Topics, Update};
use apportion_core::{Cluster, Config, JobSpec, Subscription, Wanted};
use apportion_core_kit::{NOTHING, Rig, World, agent, demand, gang, named_job, role, secs, subscription};
use apportion_types::TaskState;

fn news(updates: Vec<Update>) -> News {
    let facts = updates.into_iter().find_map(|it| if let Update::Facts(news) = it { Some(*news) } else { None });
    facts.expect("there are no facts")
}

fn changes(cluster: &mut Cluster, topics: Topics) -> Vec<Update> {
    cluster.begin_round(Wanted { changes: Some(topics), snapshot: None }).changes
}

fn world() -> World {
    let mut world = World::saved(Config::default());
    world.register_agent(agent("a", "cpus:4")).unwrap();
    let labels = [("team".into(), "ml".into())].into();
    world.submit_job(JobSpec { owner: "ann".into(), labels, ..named_job("train", gang("r", "cpus:1", 2)) }).unwrap();
    world
}

#[test]
fn a_job_is_described_once_for_its_request_and_once_for_all_of_its_tasks() {
    let mut world = world();
    let [job] = &news(world.snapshot(Topics::all())).jobs[..] else { panic!() };
    assert_eq!((&*job.user, &*job.name, &*job.labels[0].value, job.gang, job.count), ("ann", "train", "ml", true, 2));
    world.place_all("a");
    let [running] = &news(changes(&mut world, Topics::all())).jobs[..] else { panic!() };
    assert_eq!((&running.id, job.requests.len(), running.requests.len(), running.tasks.len()), (&job.id, 1, 0, 2));
}

#[test]
fn a_users_past_and_the_tasks_that_ended_outlast_the_master() {
    let mut world = world();
    let launches = world.place_all("a");
    world.round(|_| {});
    world.wait(secs(30));
    launches.iter().for_each(|launch| world.report(launch, 1, TaskState::Finished));
    let told = news(changes(&mut world, Topics::USERS | Topics::ENDINGS));
    let endings = Vec::from_iter(told.endings.iter().map(|it| (&*it.name, it.run_time, it.outcome)));
    assert_eq!(endings, [("train", 30_000, Outcome::Finished); 2]);
    let over_a_minute = told.users[0].averages[0];
    assert_eq!((over_a_minute.amount.round(), over_a_minute.in_use), (586.0, 0));

    world.wait(secs(60));
    let after = news(world.restart().snapshot(Topics::all()));
    assert_eq!((after.endings, &*after.users[0].user), (told.endings, "ann"));
    assert!(after.users[0].averages[0].amount > 0.0);
}

#[test]
fn nothing_of_it_is_described_unless_it_is_asked_for() {
    let mut world = world();
    world.submit_job(named_job("other", demand("r", "cpus:1", 1))).unwrap();
    assert!(changes(&mut world, Topics::all() - Topics::FACTS).iter().all(|update| update.change().is_some()));
}

#[test]
fn an_accounts_own_minimum_offer_replaces_the_masters_both_ways() {
    let with_minimum = |id, sizes: &[&str]| Subscription {
        minimums: [(role("r"), sizes.iter().map(|size| size.parse().unwrap()).collect())].into(),
        ..subscription(id, "r")
    };
    for allocator in ["drf", "fifo", "backfill", "fairshare"] {
        let mut rig = Rig::new(allocator, "pack");
        rig.agent("crumbs", "disk:5").agent("small", "cpus:1");
        assert_eq!(rig.subscribe(with_minimum("greedy", &["cpus:2", "disk:9"])).settle().offers(), NOTHING);
        assert_eq!(rig.framework("plain", "r").settle().offers(), ["plain small cpus:1"]);
        rig.subscribe(with_minimum("modest", &[])).settle();
        assert_eq!(rig.offers().len(), 2, "{allocator}");
        assert!(rig.offers().contains(&"modest crumbs disk:5".to_owned()));

        rig.cluster.teardown("modest").unwrap();
        rig.cluster.teardown("plain").unwrap();
        rig.settle().cluster.update_subscription(subscription("greedy", "r")).unwrap();
        assert_eq!(rig.settle().offers(), ["greedy small cpus:1"], "{allocator}");
    }
}
