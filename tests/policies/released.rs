//! Components that were built against each released version of the WIT still work.
//!
//! The files in `tests/released/components` stand for what users have built. Never rebuild them.

use apportion_core::PolicyKind::{self, Allocator, Placer, Reclaimer};
use apportion_core::{AttributeChange, Demand, JobSpec};
use apportion_core_kit::{RUNTIME, Rig, choice, demand, gang, named_job};
use apportion_runtime::{Plugin, Policies};

/// A kind, a name, settings, and the first digits of the file's SHA-256, which show that it has not been rebuilt.
type File = (PolicyKind, &'static str, &'static str, &'static str);

const FILES: [File; 3] = [
    (Allocator, "1.0.0-allocator", r#"{"lend": true}"#, "ea4c401c4915298a"),
    (Placer, "1.0.0-placer", "{}", "a6c1044b76fe4f02"),
    (Reclaimer, "1.0.0-reclaimer", r#"{"grace": "5s"}"#, "d05d8977e621e6f6"),
];

/// Built from `multifactor`, `cheapest_power` and `defragment` in `sdk/examples`.
const FILES_1_1: [File; 3] = [
    (Allocator, "1.1.0-allocator", "{}", "037f797dc427f4ab"),
    (Placer, "1.1.0-placer", "{}", "7d42cd1e1f4424a6"),
    (Reclaimer, "1.1.0-reclaimer", "{}", "4afb1e62643b2b5f"),
];

pub(crate) fn component(name: &str) -> String {
    format!("{}/../../tests/released/components/{name}.wasm", env!("CARGO_MANIFEST_DIR"))
}

fn rig() -> Rig {
    rig_of(FILES)
}

fn rig_of(files: [File; 3]) -> Rig {
    let [allocator, placer, reclaimer]: [Plugin; 3] = files.map(|(kind, name, settings, digest)| {
        let plugin = RUNTIME.load(kind, &choice(&component(name), settings)).unwrap();
        assert!(plugin.info().digest.starts_with(digest), "{name} has been changed");
        plugin
    });
    Rig::under(Policies::new(allocator, placer, reclaimer, 0))
}

#[test]
fn they_offer_place_and_explain() {
    let mut rig = rig();
    rig.agent("small", "cpus:2").agent("gpu", "cpus:4;gpus:2").quota("a", "", "cpus:3");
    rig.job("train", "a", "cpus:1;gpus:0.5", 1).settle().job("batch", "a", "cpus:1", 3).settle();
    assert_eq!((rig.placed("train"), rig.placed("batch")), (vec!["gpu".to_owned()], vec!["small".to_owned(); 2]));
    assert_eq!(rig.reason("batch"), "role a would be over its limit on cpus");
    assert_eq!(rig.framework("f", "b").settle().offers(), ["f gpu cpus:3;gpus:1"]);
}

#[test]
fn they_see_an_attribute_that_an_operator_sets() {
    let (mut rig, picky) = (rig(), Demand { constraints: vec!["ssd".parse().unwrap()], ..demand("a", "cpus:1", 1) });
    assert!(rig.agent("m", "cpus:1").agent("n", "cpus:1").submit("picky", picky).settle().placed("picky").is_empty());
    rig.cluster.change_attributes("n", &[("ssd".to_owned(), AttributeChange::Set("yes".to_owned()))].into()).unwrap();
    assert_eq!(rig.settle().placed("picky"), ["n"]);
}

#[test]
fn they_rescind_and_preempt() {
    let mut rig = rig();
    rig.agent("n", "cpus:4").job("borrower", "a", "cpus:1", 3).framework("f", "b").settle();
    assert_eq!(rig.quota("b", "", "cpus:0").settle().rescinded, ["n: role b would be over its limit on cpus"]);
    rig.quota("c", "cpus:2", "").job("owner", "c", "cpus:2", 1).settle().wait(6);
    assert_eq!((rig.victims(), rig.placed("owner").len()), (vec!["borrower"], 1));
}

#[test]
fn they_gather_room_for_a_gang() {
    let mut rig = rig();
    rig.agent("n", "cpus:4").job("stream", "a", "cpus:1", 100).settle();
    rig.submit("gang", gang("b", "cpus:2", 2)).settle();
    (0..5).for_each(|_| _ = rig.placed("gang").is_empty().then(|| rig.finish("stream", 1).settle()));
    assert_eq!(rig.placed("gang"), ["n", "n"]);
}

#[test]
fn those_for_1_1_know_users_and_move_tasks() {
    let of = |user: &str, name, size| JobSpec { owner: user.into(), ..named_job(name, demand("r", size, 1)) };
    let mut rig = rig_of(FILES_1_1);
    rig.agent_with("a", "cpus:2", "price:1").submit_job(of("ann", "small", "cpus:1")).wait(600);
    rig.agent_with("b", "cpus:1", "price:2");
    rig.submit_job(of("ann", "first", "cpus:2")).submit_job(of("bob", "second", "cpus:2")).wait(100);
    assert_eq!(["small", "first", "second"].map(|job| rig.placed(job).concat()), ["b", "", "a"]);
}
