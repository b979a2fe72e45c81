use std::time::Duration;

use apportion_kubernetes::{Group, LabelSelector, Labels, Phase, Rule};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde_json::{Value, from_value, json};

use crate::kit::*;

#[test]
fn only_a_pod_that_is_unbound_ungated_and_alive_waits() {
    let waits = |patch| pod("p", patch).is_waiting();
    assert!(waits(json!({})));
    assert!(waits(spec(json!({"nodeName": "", "schedulingGates": []}))));
    assert!(!waits(spec(json!({"nodeName": "n"}))));
    assert!(!waits(spec(json!({"schedulingGates": [{"name": "kueue"}]}))));
    assert!(!waits(terminating()));
    assert!(!waits(json!({"status": {"phase": "Failed"}})));
}

#[test]
fn times_and_status_are_read() {
    let scheduled = |status| {
        let condition = json!({
            "type": "PodScheduled", "status": status, "reason": "Unschedulable", "message": "No room.",
            "lastTransitionTime": "1970-01-01T00:00:09Z",
        });
        let object = json!({
            "metadata": {"creationTimestamp": "1970-01-01T00:00:02Z"},
            "spec": {"activeDeadlineSeconds": 60, "priority": -5, "preemptionPolicy": "Never"},
            "status": {"phase": "Unknown", "nominatedNodeName": "n", "conditions": [condition]},
        });
        pod("p", object)
    };
    let bound = scheduled("True");
    assert_eq!((bound.created_ms, bound.bound_ms, &bound.unscheduled), (2000, Some(9000), &None));
    assert_eq!(bound.deadline, Some(Duration::from_secs(60)));
    assert_eq!((bound.phase, bound.priority, bound.may_preempt), (Phase::Running, -5, false));
    let unbound = scheduled("False");
    assert_eq!((unbound.bound_ms, unbound.nominated.as_deref()), (None, Some("n")));
    assert_eq!(unbound.unscheduled, Some(("Unschedulable".into(), "No room.".into())));
}

#[test]
fn daemons_mirrors_and_system_pods_are_critical() {
    let owned_by = |kind| json!({"metadata": {"ownerReferences": [{"kind": kind, "name": "o", "uid": "o"}]}});
    assert!(pod("p", owned_by("DaemonSet")).is_critical);
    assert!(pod("p", json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}})).is_critical);
    assert!(pod("p", spec(json!({"priorityClassName": "system-node-critical"}))).is_critical);
    assert!(!pod("p", owned_by("Job")).is_critical);
}

#[test]
fn only_hard_rules_that_involve_other_pods_entangle() {
    let spread = |when| {
        spec(json!({"topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": when}]}))
    };
    let port = |port| spec(json!({"containers": [{"name": "c", "ports": [{"containerPort": 80, "hostPort": port}]}]}));
    let terms = json!([term("web", "host")]);
    for patch in [attracted(terms.clone()), repelling(terms), spread("DoNotSchedule"), port(80)] {
        assert!(pod("p", patch.clone()).is_entangled(), "{patch}");
    }
    let scratch = spec(json!({"volumes": [{"name": "v", "emptyDir": {}}], "nodeSelector": {"zone": "a"}}));
    for patch in [attracted(json!([])), spread("ScheduleAnyway"), port(0), scratch, claiming(&["c"])] {
        assert!(!pod("p", patch.clone()).is_entangled(), "{patch}");
    }
}

#[test]
fn the_queue_is_the_first_that_is_named() {
    const QUEUE: &str = "yunikorn.apache.org/queue";
    let queue = |labels, notes| pod("p", json!({"metadata": {"labels": labels, "annotations": notes}})).queue.clone();
    assert_eq!(queue(json!({QUEUE: "a", "queue": "c"}), json!({QUEUE: "b"})).unwrap(), "a");
    assert_eq!(queue(json!({QUEUE: "", "queue": "c"}), json!({QUEUE: "b"})).unwrap(), "b");
    assert_eq!(queue(json!({"queue": "c"}), json!({})).unwrap(), "c");
    assert_eq!(queue(json!({}), json!({"queue": "c"})), None);
}

fn group(labels: Value, yunikorn: &[(&str, &str)]) -> Option<Group> {
    let annotations: Value =
        yunikorn.iter().map(|(key, value)| (format!("yunikorn.apache.org/{key}"), *value)).collect();
    pod("p", json!({"metadata": {"labels": labels, "annotations": annotations}})).group.clone()
}

const TASK_GROUPS: (&str, &str) = (
    "task-groups",
    r#"[{"name": "driver", "minMember": 1, "minResource": {"cpu": 1}}, {"name": "worker", "minMember": 4}]"#,
);

#[test]
fn gangs_are_read_in_both_conventions() {
    assert_eq!(group(json!({"applicationId": "spark"}), &[]), None);
    assert_eq!(group(json!({"scheduling.x-k8s.io/pod-group": "g"}), &[]), Some(Group::PodGroup("g".into())));

    let parameters = ("schedulingPolicyParameters", "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=45");
    let driver = Group::Application {
        id: "spark".into(),
        minimums: [("driver".into(), 1), ("worker".into(), 4)].into(),
        task_group: "driver".into(),
        timeout: Some(Duration::from_secs(45)),
    };
    let labels = json!({"applicationId": "spark", "spark-app-selector": "other"});
    assert_eq!(group(labels, &[("task-group-name", "driver"), TASK_GROUPS, parameters]), Some(driver));

    let id = "yunikorn-default-autogen".into();
    let worker = Group::Application { id, minimums: [].into(), task_group: "worker".into(), timeout: None };
    assert_eq!(group(json!({}), &[("task-group-name", "worker")]), Some(worker));
}

#[test]
fn annotations_that_cannot_be_read_say_why() {
    let cases = [
        (("task-groups", "{"), "is not a list of task groups"),
        (("task-groups", r#"[{"name": "a", "minMember": -1}]"#), "is not a list of task groups"),
        (("task-groups", r#"[{"name": "a", "minMember": 1}, {"name": "a", "minMember": 2}]"#), "\"a\" twice"),
        (TASK_GROUPS, "does not list the pod's task group \"a\""),
        (("schedulingPolicyParameters", "placeholderTimeoutInSeconds=1m"), "=1m, which is not a number of seconds"),
    ];
    for (annotation, expected) in cases {
        let group = group(json!({}), &[("task-group-name", "a"), annotation]);
        assert!(matches!(&group, Some(Group::Invalid(why)) if why.contains(expected)), "{group:?}");
    }
}

#[test]
fn an_empty_selector_matches_all_and_an_absent_or_unparsable_one_nothing() {
    let labels = Labels::from([("size".into(), "5".into())]);
    let matches = |it| LabelSelector::from(from_value::<Option<meta::LabelSelector>>(it).unwrap()).matches(&labels);
    let size =
        |operator, values| json!({"matchExpressions": [{"key": "size", "operator": operator, "values": values}]});
    assert!(matches(json!({})));
    assert!(matches(size("NotIn", json!(["6"]))));
    assert!(!matches(merged(size("Exists", json!([])), json!({"matchLabels": {"app": "web"}}))));
    assert!(!matches(Value::Null));
    assert!(!matches(size("NotIn", json!([]))));
    assert!(!matches(size("Gt", json!(["1"]))));
    assert!(!matches(size("Resembles", json!(["5"]))));
}

#[test]
fn simple_rules_leave_out_what_they_cannot_state() {
    let term = json!({
        "matchExpressions": [{"key": "gpu", "operator": "Exists"}, {"key": "age", "operator": "Gt", "values": ["1"]}],
        "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n"]}],
    });
    let rules =
        |terms| pod("p", merged(choosing(terms), spec(json!({"nodeSelector": {"zone": "a"}})))).simple_node_rules();
    let zone = ("zone".to_owned(), Rule::In(vec!["a".into()]));
    let name = ("metadata.name".into(), Rule::NotIn(vec!["n".into()]));
    assert_eq!(rules(json!([term])), [zone.clone(), ("gpu".into(), Rule::Exists), name]);
    assert_eq!(rules(json!([term, {"matchExpressions": [{"key": "tpu", "operator": "Exists"}]}])), [zone]);
    assert_eq!(rules(json!([{}])), [("metadata.name".into(), Rule::In(Vec::new()))]);
}
