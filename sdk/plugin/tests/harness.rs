//! The harness for unit tests, and placers that are a filter and a score.

use apportion_plugin::testing::TestCluster;
use apportion_plugin::{
    AgentId, Allocator, Cause, Changes, Cluster, NoSettings, Placer, Placing, Reclaimer, Reclaiming, Rng, Round,
    Topics, Turns,
};

/// Scores an agent by its attribute `score`, and keeps off those that are `broken`.
struct ByAttribute;

impl Placer for ByAttribute {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn filter(&mut self, task: &Placing<'_>, agent: AgentId) -> bool {
        task.cluster[agent].attribute("broken").is_none()
    }

    fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
        task.cluster[agent].attribute("score").map_or(f64::NAN, |score| score.parse().unwrap())
    }
}

/// Prefers the agent with the least load, and any that has reported one.
struct Idlest<const ASKS: bool>;

impl<const ASKS: bool> Placer for Idlest<ASKS> {
    type Settings = NoSettings;

    const EXTRA_TOPICS: Topics = if ASKS { Topics::LOAD } else { Topics::empty() };

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
        task.cluster.load_of(agent).map_or(f64::NAN, |load| -load.cpu)
    }
}

#[test]
fn only_a_placer_that_asks_for_load_sees_it() {
    let mut cluster = TestCluster::default();
    cluster.agent("silent", "cpus:1");
    cluster.agent("busy", "cpus:1").load(1.5, 0.1);
    cluster.agent("idle", "cpus:1").load(0.2, 0.9);
    cluster.request("job", "web", "cpus:1");
    assert_eq!(cluster.run_placer::<Idlest<true>>("{}").unwrap().placed("job"), ["idle"]);
    assert_eq!(cluster.run_placer::<Idlest<false>>("{}").unwrap().placed("job"), ["silent"]);
}

struct Lottery(Rng);

impl Placer for Lottery {
    type Settings = NoSettings;

    fn new(_: NoSettings, seed: u64) -> Result<Self, String> {
        Ok(Self(Rng::with_seed(seed)))
    }

    fn score(&mut self, _: &Placing<'_>, _: AgentId) -> f64 {
        self.0.f64()
    }
}

struct OnlyOffers(Turns);

impl Allocator for OnlyOffers {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self(Turns::default()))
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        self.0.note(round, changes);
        self.0.offer(round, |_| false, Cluster::budget);
    }
}

/// Rescinds for quota, and gives the first request the place of every task with a negative priority.
struct Evictor;

impl Reclaimer for Evictor {
    type Settings = NoSettings;

    const EXTRA_TOPICS: Topics = Topics::TASKS;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn reclaim(&mut self, round: &mut Reclaiming<'_>) {
        round.rescind_for_quota();
        let (request, _) = round.cluster.requests().iter().next().unwrap();
        for (id, task) in round.cluster.tasks().iter().filter(|(_, task)| task.priority < 0) {
            round.preempt(request, task.agent, [id], round.now, Cause::Idle(round.now - task.launched_at));
        }
    }
}

#[test]
fn the_highest_score_wins_among_the_agents_that_pass_the_filter() {
    let mut cluster = TestCluster::default();
    for (name, attributes) in [("nan", ""), ("low", "score:1"), ("a", "score:5"), ("b", "score:5"), ("x", "broken:yes")]
    {
        cluster.agent(name, "cpus:1").attributes(attributes);
    }
    cluster.request("job", "web", "cpus:1").count(5);
    cluster.request("huge", "web", "cpus:2");
    let decisions = cluster.run_placer::<ByAttribute>("{}").unwrap();
    assert_eq!(decisions.placed("job"), ["a", "b", "low", "nan"]);
    assert_eq!(decisions.reason("job").unwrap(), "the placer's filter rules out every agent that has room");
    assert_eq!((decisions.reason("huge").unwrap(), decisions.wake_at()), ("no room".to_owned(), None));
}

#[test]
fn tasks_reservations_limits_constraints_and_gangs_all_count() {
    let mut cluster = TestCluster::default();
    cluster.agent("a", "cpus:2;cpus(eng):1").attributes("rack:r1");
    cluster.agent("b", "cpus:4;gpus:2");
    cluster.role("eng").limit("cpus:3");
    cluster.task("old", "eng/ml", "b", "cpus:1;gpus:0.7");
    cluster.request("gang", "ops", "cpus:2").count(3).gang();
    cluster.request("share", "ops", "gpus:0.3").count(2);
    cluster.request("pinned", "eng/web", "cpus:1").count(3).constraint("rack=r1");
    let decisions = cluster.run_placer::<ByAttribute>("{}").unwrap();
    assert_eq!((decisions.placed("gang"), decisions.devices("share")), (vec![], vec![0b01, 0b10]));
    assert_eq!((decisions.placed("pinned"), decisions.reason("share")), (vec!["a", "a"], None));
    assert_eq!(decisions.reason("pinned").unwrap(), "limit of eng on cpus");
}

#[test]
fn the_seed_decides_what_is_random() {
    let mut cluster = TestCluster::default();
    (0..20).for_each(|index| _ = cluster.agent(&index.to_string(), "cpus:1"));
    cluster.request("job", "web", "cpus:1").count(10);
    let [first, again, other] = [1, 1, 2].map(|seed| {
        cluster.seed(seed);
        cluster.run_placer::<Lottery>("{}").unwrap().placed("job").join(" ")
    });
    assert!(first == again && first != other, "{first}, {again}, {other}");
}

#[test]
fn offers_are_shown_as_resource_text() {
    let mut cluster = TestCluster::default();
    cluster.agent("a", "cpus:4;mem(web):512");
    cluster.role("web").limit("cpus:1.5");
    cluster.framework("first", "web");
    cluster.framework("second", "batch");
    let decisions = cluster.run_allocator::<OnlyOffers>("{}").unwrap();
    assert_eq!(decisions.offered("first"), ["a cpus:1.5;mem(web):512"]);
    assert_eq!(decisions.offered("second"), ["a cpus:2.5"]);
    assert!(cluster.run_allocator::<OnlyOffers>(r#"{"x": 1}"#).unwrap_err().contains("unknown field `x`"));
}

#[test]
fn a_reclaimers_actions_come_with_their_causes() {
    let mut cluster = TestCluster::default();
    cluster.agent("a", "cpus:8");
    cluster.role("web").limit("cpus:1");
    cluster.offer("over", "web", "a", "cpus:2");
    cluster.offer("fine", "ops", "a", "cpus:2");
    cluster.task("cheap", "ops", "a", "cpus:2").priority(-1);
    cluster.task("dear", "ops", "a", "cpus:2");
    cluster.advance(500);
    cluster.request("urgent", "ops", "cpus:2");
    let decisions = cluster.run_reclaimer::<Evictor>("{}").unwrap();
    assert_eq!([decisions.rescinded(), decisions.victims(), decisions.held("urgent")], [["over"], ["cheap"], ["a"]]);
    let reasons = ["over", "cheap", "dear"].map(|name| decisions.reason(name).unwrap_or_default());
    assert_eq!(reasons, ["limit of web on cpus", "idle for 500 ms", ""]);
}

#[test]
#[should_panic(expected = "the cluster has no request \"jbo\"")]
fn a_misspelt_name_fails_the_test() {
    TestCluster::default().run_placer::<ByAttribute>("{}").unwrap().placed("jbo");
}
