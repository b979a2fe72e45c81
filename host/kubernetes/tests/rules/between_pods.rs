use serde_json::{Value, json};

use crate::kit::*;

fn in_namespace(namespace: &str, patch: Value) -> Value {
    merged(patch, json!({"metadata": {"namespace": namespace}}))
}

/// Returns a pod of the app `web` that spreads over zones with a skew of one, unless `patch` says otherwise.
fn spreading(patch: Value) -> Value {
    let constraint = merged(term("web", "zone"), json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
    merged(app("web"), spec(json!({"topologySpreadConstraints": [merged(constraint, patch)]})))
}

#[test]
fn anti_affinity_bars_the_domain_of_a_match_but_no_node_without_the_label() {
    let mut cluster = Cluster::zoned();
    cluster.place("leaving", "a1", merged(app("web"), terminating()));
    cluster.place("unzoned", "x", app("web"));
    let by_zone = repelling(json!([term("web", "zone")]));
    assert_eq!(cluster.allowed(by_zone.clone()), "b1 x");
    assert_eq!(cluster.allowed(repelling(json!([term("web", "host")]))), "a2 b1");
    assert_eq!(cluster.objection("a2", by_zone), "the pod's anti-affinity matches a pod in the same zone");
}

#[test]
fn the_anti_affinity_of_a_placed_pod_bars_pods_that_have_none() {
    let mut cluster = Cluster::zoned();
    cluster.place("db", "a1", repelling(json!([term("web", "zone")])));
    assert_eq!(cluster.allowed(app("web")), "b1 x");
    assert_eq!(cluster.allowed(app("cache")), "a1 a2 b1 x");
    assert_eq!(cluster.objection("a2", app("web")), "a pod in the same zone has anti-affinity to this one");
}

#[test]
fn a_term_looks_in_the_namespaces_that_it_lists_or_selects_or_else_in_its_own() {
    let mut cluster = Cluster::zoned();
    cluster.place("own", "a1", app("web"));
    cluster.place("red", "a2", in_namespace("red", app("web")));
    cluster.place("blue", "b1", in_namespace("blue", app("web")));
    cluster.fact(json!({"kind": "Namespace", "metadata": {"name": "blue", "labels": {"tone": "cold"}}}));
    let cold = json!({"matchLabels": {"tone": "cold"}});
    let cases = [
        (json!({}), "a2 b1 x"),
        (json!({"namespaces": ["red"]}), "a1 b1 x"),
        (json!({"namespaceSelector": cold}), "a1 a2 x"),
        (json!({"namespaces": ["red"], "namespaceSelector": cold}), "a1 x"),
        (json!({"namespaceSelector": {}}), "x"),
        (json!({"namespaceSelector": {}, "labelSelector": null}), "a1 a2 b1 x"),
    ];
    for (patch, expected) in cases {
        assert_eq!(
            cluster.allowed(repelling(json!([merged(term("web", "host"), patch.clone())]))),
            expected,
            "{patch}"
        );
    }
}

#[test]
fn affinity_needs_one_pod_that_matches_all_the_terms() {
    let mut cluster = Cluster::zoned();
    let fast = json!({"labelSelector": {"matchLabels": {"fast": "yes"}}, "topologyKey": "host"});
    let near_both = attracted(json!([term("db", "zone"), fast]));
    cluster.place("db", "b1", app("db"));
    cluster.place("fast", "b1", labelled(json!({"fast": "yes"})));
    assert_eq!(cluster.allowed(near_both.clone()), "");
    cluster.place("fast-db", "a2", labelled(json!({"app": "db", "fast": "yes"})));
    assert_eq!(cluster.allowed(near_both.clone()), "a2");
    assert_eq!(cluster.objection("a1", near_both.clone()), "the pod's affinity finds no matching pod in the same host");
    assert_eq!(cluster.objection("x", near_both), "the topology label zone is missing");
}

#[test]
fn the_first_of_pods_with_affinity_to_each_other_may_go_to_any_domain() {
    let mut cluster = Cluster::zoned();
    let together = merged(app("web"), attracted(json!([term("web", "zone")])));
    cluster.place("in-no-domain", "x", app("web"));
    assert_eq!(cluster.allowed(together.clone()), "a1 a2 b1");
    cluster.place("first", "a1", together.clone());
    assert_eq!(cluster.allowed(together), "a1 a2");
}

#[test]
fn spread_limits_the_lead_over_the_emptiest_domain() {
    let mut cluster = Cluster::zoned();
    assert_eq!(cluster.allowed(spreading(json!({}))), "a1 a2 b1");
    cluster.place("first", "a1", app("web"));
    assert_eq!(cluster.allowed(spreading(json!({}))), "b1");
    assert_eq!(cluster.objection("a2", spreading(json!({}))), "the spread over zone would exceed its maxSkew");
    assert_eq!(cluster.objection("x", spreading(json!({}))), "the topology label zone is missing");
    assert_eq!(cluster.allowed(spreading(json!({"maxSkew": 2}))), "a1 a2 b1");
    assert_eq!(cluster.allowed(spreading(json!({"whenUnsatisfiable": "ScheduleAnyway"}))), "a1 a2 b1 x");
    assert_eq!(cluster.allowed(merged(spreading(json!({})), app("not-counted"))), "a1 a2 b1");
    cluster.place("second", "b1", app("web"));
    assert_eq!(cluster.allowed(spreading(json!({"minDomains": 2}))), "a1 a2 b1");
    assert_eq!(cluster.allowed(spreading(json!({"minDomains": 3}))), "");
}

#[test]
fn spread_counts_only_live_pods_of_the_namespace_that_a_selector_names() {
    let mut cluster = Cluster::zoned();
    cluster.place("leaving", "a1", merged(app("web"), terminating()));
    cluster.place("foreign", "a1", in_namespace("red", app("web")));
    assert_eq!(cluster.allowed(spreading(json!({}))), "a1 a2 b1");
    cluster.place("old", "a1", labelled(json!({"app": "web", "version": "1"})));
    assert_eq!(cluster.allowed(spreading(json!({"labelSelector": {"matchLabels": null}}))), "a1 a2 b1");
    let of_version = |it| merged(spreading(json!({"matchLabelKeys": ["version"]})), labelled(json!({"version": it})));
    assert_eq!(cluster.allowed(of_version("1")), "b1");
    assert_eq!(cluster.allowed(of_version("2")), "a1 a2 b1");
}

#[test]
fn policies_say_which_nodes_set_the_minimum() {
    let mut cluster = Cluster::zoned();
    cluster.place("first", "a1", app("web"));
    let in_zone_a = |patch| merged(spreading(patch), spec(json!({"nodeSelector": {"zone": "a"}})));
    assert_eq!(cluster.allowed(in_zone_a(json!({}))), "a1 a2");
    assert_eq!(cluster.allowed(in_zone_a(json!({"nodeAffinityPolicy": "Ignore"}))), "");

    let zone_b = |patch| merged(labelled(json!({"zone": "b"})), spec(patch));
    cluster.node("b1", zone_b(json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]})));
    assert_eq!(cluster.allowed(spreading(json!({}))), "");
    assert_eq!(cluster.allowed(spreading(json!({"nodeTaintsPolicy": "Honor"}))), "a1 a2");
    cluster.node("b1", zone_b(json!({"unschedulable": true})));
    assert_eq!(cluster.allowed(spreading(json!({"nodeTaintsPolicy": "Honor"}))), "");
}

#[test]
fn a_node_that_lacks_the_label_of_one_constraint_counts_for_none() {
    let mut cluster = Cluster::zoned();
    for node in ["a1", "a2", "b1"] {
        cluster.place(node, node, app("web"));
    }
    let constraint =
        |key, skew| merged(term("web", key), json!({"maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule"}));
    let spread = |constraints| merged(app("web"), spec(json!({"topologySpreadConstraints": constraints})));
    assert_eq!(cluster.allowed(spread(json!([constraint("host", 1)]))), "x");
    assert_eq!(cluster.allowed(spread(json!([constraint("host", 1), constraint("zone", 9)]))), "a1 a2 b1");
}
