use serde_json::{Value, json};

use crate::kit::*;

#[test]
fn a_heartbeat_leaves_a_node_equal() {
    let at = |time| {
        let status = json!({"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": time}]});
        to_node(node_json("n", json!({"metadata": {"resourceVersion": time}, "status": status})))
    };
    assert_eq!(at("2026-01-01T00:00:00Z"), at("2026-01-01T00:00:10Z"));
}

#[test]
fn room_is_exact_and_checked_only_for_what_the_pod_asks() {
    let mut cluster = Cluster::default();
    cluster.place("early", "n", merged(requesting(json!({"cpu": "3", "memory": "1Gi"})), terminating()));
    cluster.node("n", json!({"status": {"capacity": {"cpu": "64"}, "allocatable": {"pods": "2"}}}));
    assert_eq!(cluster.objection("n", requesting(json!({"cpu": "1"}))), "");
    assert_eq!(cluster.objection("n", requesting(json!({"cpu": "1001m"}))), "too little cpu is free");
    assert_eq!(cluster.objection("n", requesting(json!({"nvidia.com/gpu": "1"}))), "too little nvidia.com/gpu is free");
    assert_eq!(cluster.allowed(requesting(json!({"cpu": "99"}))), "n");
    cluster.place("other", "n", json!({}));
    assert_eq!(cluster.objection("n", json!({})), "the limit on pods is reached");
}

#[test]
fn every_barring_taint_needs_a_toleration() {
    let mut cluster = Cluster::default();
    let taint = |effect| json!({"key": "gpu", "value": "true", "effect": effect});
    cluster.node("soft", spec(json!({"taints": [taint("PreferNoSchedule")]})));
    cluster.node("one", spec(json!({"taints": [taint("NoSchedule")]})));
    cluster.node("both", spec(json!({"taints": [taint("NoSchedule"), taint("NoExecute")]})));
    cluster.node("cordoned", spec(json!({"unschedulable": true})));
    let cases = [
        (json!({"key": "gpu", "value": "false"}), "soft"),
        (json!({"key": "gpu", "operator": "Gt", "value": "true"}), "soft"),
        (json!({"key": "gpu", "operator": "Exists", "effect": "PreferNoSchedule"}), "soft"),
        (json!({"key": "gpu", "value": "true", "effect": "NoSchedule"}), "soft one"),
        (json!({"key": "gpu", "operator": "Exists"}), "soft one both"),
        (json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}), "soft cordoned"),
        (json!({"operator": "Exists"}), "soft one both cordoned"),
    ];
    for (toleration, expected) in cases {
        assert_eq!(cluster.allowed(spec(json!({"tolerations": [toleration]}))), expected, "{toleration}");
    }
    assert_eq!(cluster.objection("one", json!({})), "the taint gpu=true:NoSchedule is not tolerated");
    assert_eq!(cluster.objection("cordoned", json!({})), "a cordon keeps new pods out");

    let keys: Vec<Vec<_>> = cluster.placement.nodes().map(|(_, node)| node.taint_keys().collect()).collect();
    assert_eq!(keys, [vec![], vec!["gpu"], vec!["gpu"], vec!["node.kubernetes.io/unschedulable"]]);
    let tolerant = pod("p", spec(json!({"tolerations": [{"key": "gpu", "value": "true"}]})));
    assert!(tolerant.tolerates_key("gpu") && !tolerant.tolerates_key("spot"));
}

#[test]
fn one_term_of_node_affinity_must_hold_and_the_selector_too() {
    let mut cluster = Cluster::default();
    for (name, age) in [("two", "2"), ("ten", "10"), ("old", "old")] {
        cluster.node(name, labelled(json!({"age": age})));
    }
    cluster.node("none", json!({}));
    let age = |operator, values: &[&str]| json!({"matchExpressions": [{"key": "age", "operator": operator, "values": values}]});
    let name =
        |operator, name| json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]});
    let cases = [
        (json!([age("In", &["2", "old"])]), "two old"),
        (json!([age("NotIn", &["2"])]), "ten old none"),
        (json!([age("Exists", &[])]), "two ten old"),
        (json!([age("DoesNotExist", &[])]), "none"),
        (json!([age("Gt", &["2"])]), "ten"),
        (json!([age("Lt", &["10"])]), "two"),
        (json!([age("Gt", &["two"])]), ""),
        (json!([age("Gt", &["-1"])]), ""),
        (json!([age("Near", &["2"]), {}, name("In", "none")]), "none"),
        (json!([merged(age("Exists", &[]), name("NotIn", "ten"))]), "two old"),
        (json!([]), ""),
    ];
    for (terms, expected) in cases {
        assert_eq!(cluster.allowed(choosing(terms.clone())), expected, "{terms}");
    }
    let both = |selector| merged(choosing(json!([age("Exists", &[])])), spec(json!({"nodeSelector": selector})));
    assert_eq!(cluster.allowed(both(json!({"host": "ten"}))), "ten");
    assert_eq!(cluster.allowed(both(json!({"host": "none"}))), "");
}

#[test]
fn host_ports_clash_by_number_protocol_and_address() {
    let container =
        |port: Value| json!({"name": "c", "ports": [merged(json!({"containerPort": 1, "hostPort": 80}), port)]});
    let listening = |port| spec(json!({"containers": [container(port)]}));
    let init =
        |policy| spec(json!({"initContainers": [merged(container(json!({})), json!({"restartPolicy": policy}))]}));
    let mut cluster = Cluster::default();
    let holders = [
        ("all", listening(json!({}))),
        ("one", listening(json!({"hostIP": "10.0.0.1"}))),
        ("udp", listening(json!({"protocol": "UDP"}))),
        ("sidecar", init(Some("Always"))),
        ("init", init(None)),
    ];
    for (name, holder) in holders {
        cluster.node(name, json!({}));
        cluster.place(name, name, holder);
    }
    assert_eq!(cluster.allowed(listening(json!({"protocol": "TCP", "hostIP": "0.0.0.0"}))), "udp init");
    assert_eq!(cluster.allowed(listening(json!({"hostIP": "10.0.0.1"}))), "udp init");
    assert_eq!(cluster.allowed(listening(json!({"hostIP": "10.0.0.2"}))), "one udp init");
    assert_eq!(cluster.allowed(listening(json!({"hostPort": 81}))), "all one udp sidecar init");
    assert_eq!(cluster.objection("udp", listening(json!({"protocol": "UDP"}))), "the host port 80/UDP is in use");
}
