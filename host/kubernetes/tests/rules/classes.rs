use std::sync::{Arc, Weak};

use apportion_kubernetes::{Changes, Placement};
use serde_json::{Value, json};

use crate::kit::*;

fn one_to_a_node(name: &str) -> Value {
    merged(app(name), repelling(json!([term(name, "host")])))
}

#[test]
fn a_placement_can_move_to_another_thread() {
    std::thread::spawn(Placement::default).join().unwrap();
}

#[test]
fn sizes_and_labels_that_no_rule_reads_do_not_split_a_class() {
    let mut cluster = Cluster::zoned();
    let replica = |index| merged(labelled(json!({"index": index})), requesting(json!({"cpu": index})));
    let plain = cluster.wait("plain-1", replica("1"));
    assert_eq!(cluster.wait("plain-2", merged(replica("2"), json!({"metadata": {"namespace": "other"}}))), plain);
    let web = cluster.wait("web-1", merged(one_to_a_node("web"), replica("1")));
    assert_eq!(cluster.wait("web-2", merged(one_to_a_node("web"), replica("2"))), web);
    assert_ne!(web, plain);
}

#[test]
fn placing_a_replica_changes_the_nodes_of_its_own_class_and_moves_nobody() {
    let mut cluster = Cluster::zoned();
    let web = cluster.wait("web-1", one_to_a_node("web"));
    cluster.wait("web-2", one_to_a_node("web"));
    cluster.wait("db", one_to_a_node("db"));
    cluster.place("web-1", "a1", one_to_a_node("web"));
    assert_eq!(cluster.placement.take_changes(), Changes { reclassified: vec![], classes: vec![web] });
    assert_eq!(cluster.placement.class_of(&"web-1".into()), Ok(web));

    cluster.place("web-1", "a1", merged(one_to_a_node("web"), json!({"status": {"phase": "Running"}})));
    cluster.placement.stop_waiting(&"web-1".into());
    assert_eq!(cluster.placement.take_changes(), Changes::default());
}

#[test]
fn a_foreign_pod_is_objected_to_at_once_and_reclassifies_those_that_it_repels() {
    let mut cluster = Cluster::zoned();
    cluster.wait("web", app("web"));
    cluster.wait("cache", app("cache"));
    cluster.place("db", "a1", repelling(json!([term("web", "host")])));
    let objection = cluster.placement.objection(&"web".into(), cluster.placement.find_node("a1").unwrap());
    assert!(!objection.unwrap().is_room());
    assert_eq!(cluster.placement.take_changes().reclassified, ["web".into()]);
}

#[test]
fn a_class_has_changed_if_a_new_node_has_the_number_of_a_removed_one() {
    let mut cluster = Cluster::zoned();
    let class = cluster.wait("p", json!({}));
    let id = cluster.placement.find_node("x").unwrap();
    cluster.placement.remove_node("x");
    assert_eq!(cluster.placement.objection(&"p".into(), id).unwrap().to_string(), "the node has been removed");
    cluster.node("y", json!({}));
    assert_eq!(cluster.placement.find_node("y"), Some(id));
    assert_eq!(cluster.placement.take_changes().classes, [class]);
}

#[test]
fn the_id_of_a_class_is_not_used_again() {
    let mut cluster = Cluster::zoned();
    let first = cluster.wait("p", json!({}));
    cluster.placement.stop_waiting(&"p".into());
    assert_eq!(cluster.placement.allowed(first).count(), 0);
    assert_ne!(cluster.wait("p", json!({})), first);
}

#[test]
fn nothing_is_kept_of_pods_that_have_gone_but_the_newest_rules() {
    let mut cluster = Cluster::zoned();
    // A pod's terms and claims share its copy of the namespace's name, which thus lives as long as any of them.
    let mut run = |index: u32| -> (Weak<str>, Weak<str>) {
        let name = format!("app-{index}");
        let claims = claiming(if index.is_multiple_of(2) { &["missing"] } else { &[] });
        let pod = pod(&name, merged(merged(one_to_a_node(&name), attracted(json!([term(&name, "zone")]))), claims));
        cluster.placement.wait(pod.clone());
        cluster.placement.place(pod.clone(), &"a1".into());
        cluster.placement.stop_waiting(&pod.uid);
        cluster.placement.unplace(&pod.uid);
        cluster.placement.take_changes();
        (Arc::downgrade(&pod.uid), Arc::downgrade(&pod.namespace))
    };
    let remains: Vec<_> = (0..400).map(&mut run).collect();
    assert!(remains.iter().all(|(uid, _)| uid.strong_count() == 0));
    assert!(remains[..200].iter().all(|(_, namespace)| namespace.strong_count() == 0));
}
