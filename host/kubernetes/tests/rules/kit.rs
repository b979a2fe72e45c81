//! Builds objects from JSON, and asks a placement about them by name.

use std::sync::Arc;

use apportion_kubernetes::{ClassId, Fact, Node, Placement, Pod};
use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::storage::v1 as storage;
use serde_json::{Value, from_value, json};

pub(crate) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Returns `base` with the fields of `patch` laid over it.
pub(crate) fn merged(mut base: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    for (key, value) in fields {
        base[&key] = merged(base[&key].take(), value);
    }
    if base.is_null() { json!({}) } else { base }
}

/// Returns a pod in the namespace `default`, whose UID is its name.
pub(crate) fn pod_json(name: &str, patch: Value) -> Value {
    let metadata = json!({"name": name, "uid": name, "namespace": "default"});
    merged(json!({"metadata": metadata, "spec": {"containers": [{"name": "main"}]}}), patch)
}

pub(crate) fn node_json(name: &str, patch: Value) -> Value {
    let metadata = json!({"name": name, "uid": name, "labels": {"host": name}});
    merged(json!({"metadata": metadata, "status": {"allocatable": {"cpu": "4", "pods": "110"}}}), patch)
}

pub(crate) fn to_pod(object: Value) -> Arc<Pod> {
    Arc::new(from_value::<api::Pod>(object).unwrap().into())
}

pub(crate) fn to_node(object: Value) -> Node {
    from_value::<api::Node>(object).unwrap().into()
}

pub(crate) fn to_fact(object: Value) -> Fact {
    match object["kind"].as_str().unwrap() {
        "Namespace" => from_value::<api::Namespace>(object).unwrap().into(),
        "PersistentVolumeClaim" => from_value::<api::PersistentVolumeClaim>(object).unwrap().into(),
        "PersistentVolume" => from_value::<api::PersistentVolume>(object).unwrap().into(),
        "StorageClass" => from_value::<storage::StorageClass>(object).unwrap().into(),
        "CSINode" => from_value::<storage::CSINode>(object).unwrap().into(),
        "VolumeAttachment" => from_value::<storage::VolumeAttachment>(object).unwrap().into(),
        kind => panic!("{kind} is not a fact"),
    }
}

pub(crate) fn pod(name: &str, patch: Value) -> Arc<Pod> {
    to_pod(pod_json(name, patch))
}

pub(crate) fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

pub(crate) fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

pub(crate) fn app(name: &str) -> Value {
    labelled(json!({"app": name}))
}

pub(crate) fn terminating() -> Value {
    json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
}

pub(crate) fn requesting(requests: Value) -> Value {
    spec(json!({"containers": [{"name": "main", "resources": {"requests": requests}}]}))
}

/// Returns a term, or the start of a spread constraint, that selects the pods of an app.
pub(crate) fn term(app: &str, topology_key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key})
}

pub(crate) fn attracted(terms: Value) -> Value {
    spec(json!({"affinity": {"podAffinity": {REQUIRED: terms}}}))
}

pub(crate) fn repelling(terms: Value) -> Value {
    spec(json!({"affinity": {"podAntiAffinity": {REQUIRED: terms}}}))
}

pub(crate) fn choosing(terms: Value) -> Value {
    spec(json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}))
}

pub(crate) fn claiming(claims: &[&str]) -> Value {
    let volume = |claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
    spec(json!({"volumes": claims.iter().map(volume).collect::<Value>()}))
}

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) placement: Placement,
}

impl Cluster {
    /// Returns the nodes `a1` and `a2` in the zone `a`, `b1` in `b`, and `x` in none.
    pub(crate) fn zoned() -> Self {
        let mut cluster = Self::default();
        for (name, zone) in [("a1", "a"), ("a2", "a"), ("b1", "b")] {
            cluster.node(name, labelled(json!({"zone": zone})));
        }
        cluster.node("x", json!({}));
        cluster
    }

    pub(crate) fn node(&mut self, name: &str, patch: Value) {
        self.placement.set_node(to_node(node_json(name, patch)));
    }

    pub(crate) fn fact(&mut self, object: Value) {
        self.placement.set_fact(to_fact(object));
    }

    pub(crate) fn place(&mut self, name: &str, node: &str, patch: Value) {
        self.placement.place(pod(name, patch), &node.into());
    }

    pub(crate) fn wait(&mut self, name: &str, patch: Value) -> ClassId {
        self.placement.wait(pod(name, patch));
        self.placement.take_changes();
        self.placement.class_of(&name.into()).unwrap()
    }

    /// Returns the names of the nodes that a new pod is allowed on, or its refusal.
    pub(crate) fn allowed(&mut self, patch: Value) -> String {
        self.placement.wait(pod("new", patch));
        self.placement.take_changes();
        match self.placement.class_of(&"new".into()) {
            Ok(class) => {
                let names: Vec<_> = self.placement.allowed(class).map(|id| &*self.placement.node(id).name).collect();
                names.join(" ")
            }
            Err(refusal) => format!("{}: {refusal}", refusal.reason()),
        }
    }

    /// Returns the objection to a new pod on a node, which is empty if there is none.
    pub(crate) fn objection(&mut self, node: &str, patch: Value) -> String {
        self.placement.wait(pod("new", patch));
        let objection = self.placement.objection(&"new".into(), self.placement.find_node(node).unwrap());
        objection.map(|objection| objection.to_string()).unwrap_or_default()
    }
}
