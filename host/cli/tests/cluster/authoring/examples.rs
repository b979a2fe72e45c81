//! The policies in `sdk/examples`, each built as a user would, and what they do to a cluster.

use std::fs;
use std::path::Path;

use apportion_core::{Config, JobSpec, PolicyKind};
use apportion_core_kit::{RUNTIME, Rig, choice, defaults_with, demand, eager_config, gang, named_job};

use super::{assert_passes, build_rust};
use crate::fixture::Cluster;
use crate::process::wait_until;

/// Builds an example and checks it. Returns the path of the component.
fn build(example: &str) -> String {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../sdk/examples/{example}.rs"));
    let component = build_rust(example, &fs::read_to_string(source).unwrap());
    assert_passes(&component);
    component
}

fn rig(example: &str, kind: PolicyKind, settings: &str) -> Rig {
    let component = build(example);
    let policies = defaults_with(RUNTIME.load(kind, &choice(&component, settings)).unwrap());
    Rig::configured(Config { preemptions_per_minute: 10, ..eager_config() }, policies)
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn multifactor_puts_the_user_first_who_has_had_less() {
    let mut rig = rig("multifactor", PolicyKind::Allocator, "{}");
    let of =
        |user: &str, name, count| JobSpec { owner: user.into(), ..named_job(name, demand("lab", "cpus:1", count)) };
    rig.agent("a", "cpus:1").submit_job(of("ann", "sweep", 30)).wait(3600).submit_job(of("bob", "one", 1)).settle();
    assert_eq!(rig.finish("sweep", 1).settle().placed("one"), ["a"]);
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn one_rack_has_a_gang_gather_in_a_rack_while_small_tasks_keep_coming() {
    let mut rig = rig("one_rack", PolicyKind::Placer, "{}");
    for (name, rack) in [("a1", "rack:a"), ("b1", "rack:b"), ("a2", "rack:a"), ("b2", "rack:b")] {
        rig.agent_with(name, "cpus:1", rack);
    }
    rig.job("stream", "s", "cpus:1", 100).settle().submit("gang", gang("g", "cpus:1", 2)).settle();
    (0..20).find(|_| !rig.finish("stream", 1).wait(2).placed("gang").is_empty()).expect("it starves");
    let racks = Vec::from_iter(rig.placed("gang").iter().map(|agent| agent[..1].to_owned()));
    assert!(racks == ["a", "a"] || racks == ["b", "b"], "{racks:?}");
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn keep_apart_gives_labelled_jobs_an_agent_each_even_in_one_round() {
    let mut rig = rig("keep_apart", PolicyKind::Placer, "{}");
    rig.agent("a", "cpus:8").agent("b", "cpus:8");
    for name in ["primary", "standby", "third"] {
        rig.submit_job(JobSpec {
            labels: [("apart".into(), "db".into())].into(),
            ..named_job(name, demand("db", "cpus:1", 2))
        });
    }
    rig.job("other", "db", "cpus:1", 1).settle();
    let placed = ["primary", "standby", "third", "other"].map(|job| rig.placed(job).concat());
    assert_eq!(placed, ["aa", "bb", "", "a"]);
    assert_eq!(rig.finish("standby", 2).wait(2).placed("third"), ["b", "b"]);
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn cheapest_power_follows_a_price_that_changes_while_the_master_runs() {
    let component = build("cheapest_power");
    let cluster = Cluster::start(&["cpus:1", "cpus:1"]);
    let agents = Vec::from_iter(cluster.list("agents").iter().map(|it| it["id"].as_str().unwrap().to_owned()));
    let set_price =
        |agent: usize, price: u32| cluster.run(&format!("attribute set {} price={price}", agents[agent])).success();
    let last_agent = || cluster.list("tasks").pop().unwrap()["agent_id"].clone();
    cluster.run(&format!("policy swap placer {component} --set max_price=5")).success();
    for cheap in [1, 0] {
        set_price(cheap, 1);
        set_price(1 - cheap, 2);
        cluster.run("run -- true").success();
        assert_eq!(last_agent(), agents[cheap]);
    }
    set_price(0, 9);
    set_price(1, 9);
    cluster.run("run --name patient --detach -- true").success();
    wait_until("the placer declines", || cluster.run("explain patient").success().contains("filter"));
    set_price(1, 3);
    cluster.run("wait patient").success();
    assert_eq!(last_agent(), agents[1]);
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn defragment_moves_a_small_task_out_of_the_way_of_a_large_one() {
    let mut rig = rig("defragment", PolicyKind::Reclaimer, "{}");
    let pinned = JobSpec { no_requeue: true, ..named_job("pinned", demand("r", "cpus:2", 1)) };
    rig.agent("a", "cpus:4").submit_job(pinned).job("filler", "r", "cpus:2", 1).settle();
    rig.agent("b", "cpus:4").job("small", "r", "cpus:2", 1).settle().finish("filler", 1);
    assert!(rig.job("large", "r", "cpus:4", 1).wait(89).placed("large").is_empty());
    rig.wait(2);
    assert_eq!(["pinned", "small", "large"].map(|job| rig.placed(job).concat()), ["a", "a", "b"]);
    assert_eq!((rig.victims(), rig.cluster.job("small").unwrap().requeued), (vec!["small"], 1));
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn spread_then_pack_takes_the_tightest_agent_of_each_rack() {
    let mut rig = rig("spread_then_pack", PolicyKind::Placer, r#"{"attribute": "rack"}"#);
    rig.agent_with("a-large", "cpus:8", "rack:a").agent_with("a-small", "cpus:2", "rack:a");
    rig.agent_with("b-large", "cpus:8", "rack:b").agent_with("b-small", "cpus:2", "rack:b");
    assert_eq!(rig.job("web", "web", "cpus:1", 2).settle().placed("web"), ["a-small", "b-small"]);
}
