//! Components that were built against each released version of the WIT still work.
//!
//! The files in `tests/released/components` stand for what users have built. Never rebuild them.

use apportion_core::PolicyKind::{self, Allocator, Placer, Reclaimer};
use apportion_core::{AttributeChange, Demand};
use apportion_core_kit::{RUNTIME, Rig, choice, demand, gang};
use apportion_runtime::{Plugin, Policies};

/// The first digits of each file's SHA-256, which show that it has not been rebuilt.
const FILES: [(PolicyKind, &str, &str, &str); 3] = [
    (Allocator, "1.0.0-allocator", r#"{"lend": true}"#, "ea4c401c4915298a"),
    (Placer, "1.0.0-placer", "{}", "a6c1044b76fe4f02"),
    (Reclaimer, "1.0.0-reclaimer", r#"{"grace": "5s"}"#, "d05d8977e621e6f6"),
];

fn rig() -> Rig {
    let [allocator, placer, reclaimer]: [Plugin; 3] = FILES.map(|(kind, name, settings, digest)| {
        let path = format!("{}/../../tests/released/components/{name}.wasm", env!("CARGO_MANIFEST_DIR"));
        let plugin = RUNTIME.load(kind, &choice(&path, settings)).unwrap();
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
