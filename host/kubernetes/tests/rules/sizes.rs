use apportion_kubernetes::Size;
use serde_json::{Value, json};

use crate::kit::*;

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

fn sidecar(name: &str, cpu: &str) -> Value {
    merged(container(name, cpu), json!({"restartPolicy": "Always"}))
}

#[test]
fn quantities_are_exact_and_round_up() {
    let cases = [
        ("cpu", "250m", 250),
        ("cpu", "1.5", 1500),
        ("cpu", ".1", 100),
        ("cpu", "+2.", 2000),
        ("cpu", "100u", 1),
        ("cpu", "1000001n", 2),
        ("cpu", "1e-3", 1),
        ("cpu", "1e-2147483648", 1),
        ("cpu", "1.00000000000000000000000000000000000000000000001", 1001),
        ("cpu", "1.00000000000000000000000000000000000000000000000", 1000),
        ("memory", "1500m", 2),
        ("memory", "1k", 1000),
        ("memory", "129M", 129_000_000),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", "7Ei", 7 << 60),
        ("memory", "1E", 1_000_000_000_000_000_000),
        ("memory", "1E3", 1000),
        ("memory", "12e+2", 1200),
        ("memory", "9007199254740993", 9_007_199_254_740_993),
        ("memory", "0e2147483647", 0),
        ("memory", "8Ei", i64::MAX),
        ("memory", "1e2147483647", i64::MAX),
        ("memory", "99999999999999999999999999999999999999999999Ei", i64::MAX),
        ("cpu", "1E", i64::MAX),
        ("cpu", "lots", 0),
        ("cpu", "1.2.3", 0),
    ];
    for (name, quantity, expected) in cases {
        assert_eq!(pod("p", requesting(json!({name: quantity}))).size.get(name), expected, "{quantity}");
    }
}

#[test]
fn a_pod_takes_one_of_pods_and_lists_no_zeros() {
    let pod = pod("p", requesting(json!({"cpu": "0", "example.com/fpga": "2"})));
    assert_eq!(pod.size.iter().collect::<Vec<_>>(), [("example.com/fpga", 2), ("pods", 1)]);
}

#[test]
fn the_total_is_rounded_rather_than_each_container() {
    let half = json!({"name": "c", "resources": {"requests": {"memory": "500m"}}});
    assert_eq!(pod("p", spec(json!({"containers": [half, half]}))).size.get("memory"), 1);
}

#[test]
fn an_init_container_runs_beside_only_the_sidecars_before_it() {
    let cpu = |init: Value| {
        let containers = [container("a", "1"), container("b", "1")];
        pod("p", spec(json!({"initContainers": init, "containers": containers}))).size.get("cpu")
    };
    assert_eq!(cpu(json!([container("i", "1")])), 2000);
    assert_eq!(cpu(json!([container("i", "3"), container("j", "5")])), 5000);
    assert_eq!(cpu(json!([sidecar("s", "2"), container("i", "1")])), 4000);
    assert_eq!(cpu(json!([sidecar("s", "2"), container("i", "5")])), 7000);
    assert_eq!(cpu(json!([container("i", "5"), sidecar("s", "2")])), 5000);
}

#[test]
fn requests_of_the_pod_replace_some_and_overhead_is_added_last() {
    let containers = requesting(json!({"cpu": "1", "memory": "10", "hugepages-2Mi": "2Mi", "ephemeral-storage": "5"}));
    let own = json!({"cpu": "3", "hugepages-2Mi": "4Mi", "ephemeral-storage": "50"});
    let pod = pod("p", merged(containers, spec(json!({"resources": {"requests": own}, "overhead": {"cpu": "100m"}}))));
    let expected = [("cpu", 3100), ("memory", 10), ("hugepages-2Mi", 4 << 20), ("ephemeral-storage", 5), ("pods", 1)];
    assert_eq!(pod.size, Size::from_iter(expected));
}

#[test]
fn a_resize_counts_the_largest_unless_it_is_infeasible() {
    let cpu = |wanted, running: Option<&str>, allocated, reason| {
        let resources = running.map(|cpu| json!({"requests": {"cpu": cpu}}));
        let status = |name| json!([{"name": name, "resources": resources, "allocatedResources": {"cpu": allocated}}]);
        let object = json!({
            "spec": {"initContainers": [sidecar("s", wanted)], "containers": [container("c", wanted)]},
            "status": {
                "initContainerStatuses": status("s"),
                "containerStatuses": status("c"),
                "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
            },
        });
        pod("p", object).size.get("cpu")
    };
    assert_eq!(cpu("3", Some("1"), "2", "Deferred"), 6000);
    assert_eq!(cpu("1", Some("3"), "2", "Deferred"), 6000);
    assert_eq!(cpu("1", Some("2"), "3", "Deferred"), 6000);
    assert_eq!(cpu("9", Some("1"), "2", "Infeasible"), 4000);
    assert_eq!(cpu("1", None, "2", "Infeasible"), 2000);
}

#[test]
fn what_a_node_uses_is_exact_again_once_huge_pods_have_left() {
    let mut cluster = Cluster::default();
    cluster.place("small", "n", requesting(json!({"memory": "7"})));
    cluster.place("huge", "n", requesting(json!({"memory": "100E"})));
    cluster.place("vast", "n", requesting(json!({"memory": "100E"})));
    assert_eq!(cluster.placement.used("n").get("memory"), i64::MAX);
    cluster.placement.unplace(&"huge".into());
    cluster.placement.unplace(&"vast".into());
    assert_eq!(*cluster.placement.used("n"), Size::from_iter([("memory", 7), ("pods", 1)]));
}
