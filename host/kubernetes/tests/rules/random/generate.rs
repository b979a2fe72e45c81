//! Makes objects from so few names and values that they often bear on each other.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::kit::*;

const NAMESPACES: [&str; 2] = ["default", "other"];
const VOLUMES: [&str; 4] = ["v1", "v2", "v3", "v4"];
const TOPOLOGY_KEYS: [&str; 3] = ["host", "zone", "rack"];
const VALUES: [&str; 2] = ["1", "2"];

/// Makes the part of a pod that one rule reads.
type Feature = fn(&mut Generator) -> Value;

pub(super) struct Generator {
    pub(super) rng: Rng,
    /// The few rules that this run's pods use. With all of them at once, most pods would be allowed nowhere.
    features: Vec<Feature>,
}

impl Generator {
    pub(super) fn new(mut rng: Rng) -> Self {
        let all: [Feature; 6] = [
            |it| merged(choosing(it.some(Self::node_term)), spec(json!({"nodeSelector": it.labels(&["zone"], 4)}))),
            |it| attracted(it.some(Self::pod_term)),
            |it| repelling(it.some(Self::pod_term)),
            |it| spec(json!({"topologySpreadConstraints": it.some(Self::constraint)})),
            |it| {
                spec(
                    json!({"initContainers": [{"name": "s", "restartPolicy": "Always", "ports": it.some(Self::port)}]}),
                )
            },
            |it| spec(json!({"volumes": it.some(Self::mount)})),
        ];
        let count = rng.usize(1..=3);
        Self { features: rng.choose_multiple(all, count), rng }
    }

    pub(super) fn pod_name(&mut self) -> String {
        format!("p{}", self.rng.u32(..12))
    }

    pub(super) fn node_name(&mut self) -> &'static str {
        self.pick(["n1", "n2", "n3", "n4", "n5"])
    }

    pub(super) fn node(&mut self, name: &str) -> Value {
        let taints =
            self.one_in(4).then(|| [json!({"key": "t", "effect": self.pick(["NoSchedule", "PreferNoSchedule"])})]);
        let object = json!({
            "metadata": {"labels": self.labels(&["zone", "rack", "topology.kubernetes.io/zone"], 1)},
            "spec": {"taints": taints, "unschedulable": self.one_in(8)},
            "status": {"allocatable": {"cpu": self.pick(["2", "4"])}},
        });
        node_json(name, object)
    }

    /// Returns a new pod, or a known one with a change that the API allows.
    pub(super) fn version_of(&mut self, name: &str, known: Option<&Value>) -> Value {
        let size = requesting(json!({"cpu": self.pick(["0", "1", "2"])}));
        let labels = self.labels(&["app", "tier"], 1);
        if let Some(mut pod) = known.cloned() {
            match self.rng.u32(..6) {
                0 => pod["metadata"]["labels"] = labels,
                1 => pod = merged(pod, size),
                2 => pod["metadata"]["deletionTimestamp"] = json!(self.one_in(2).then_some("2026-01-01T00:00:00Z")),
                _ => {}
            }
            return pod;
        }
        let tolerations = self.one_in(3).then(|| [json!({"key": self.pick(["t", ""]), "operator": "Exists"})]);
        // A pod keeps its namespace for life, and here a UID comes back.
        let namespace = NAMESPACES[usize::from(name.ends_with(['0', '5']))];
        let base =
            json!({"metadata": {"namespace": namespace, "labels": labels}, "spec": {"tolerations": tolerations}});
        let mut pod = pod_json(name, merged(base, size));
        for feature in self.features.clone() {
            if !self.one_in(3) {
                pod = merged(pod, feature(self));
            }
        }
        pod
    }

    pub(super) fn fact(&mut self) -> Value {
        let (volume, driver) = (self.pick(VOLUMES), self.pick(["d1", "d1", "d2"]));
        let (kind, name, body) = match self.rng.u32(..12) {
            0..2 => ("Namespace", self.pick(NAMESPACES), labelled(self.labels(&["team"], 1))),
            2..5 => ("PersistentVolumeClaim", volume, self.claim()),
            5..7 => {
                let affinity = self.one_in(4).then(|| json!({"required": {"nodeSelectorTerms": [self.node_term()]}}));
                let spec = json!({"csi": {"driver": driver, "volumeHandle": volume}, "nodeAffinity": affinity});
                let labels = self.labels(&["topology.kubernetes.io/zone"], 4);
                ("PersistentVolume", volume, json!({"metadata": {"labels": labels}, "spec": spec}))
            }
            7 => {
                let mode = self.pick(["Immediate", "WaitForFirstConsumer"]);
                ("StorageClass", "class", json!({"provisioner": driver, "volumeBindingMode": mode}))
            }
            8..11 => {
                let driver = json!({"name": driver, "nodeID": "id", "allocatable": {"count": self.rng.u32(..4)}});
                ("CSINode", self.node_name(), spec(json!({"drivers": [driver]})))
            }
            _ => {
                let source = json!({"persistentVolumeName": volume});
                let body = spec(json!({"attacher": driver, "nodeName": self.node_name(), "source": source}));
                ("VolumeAttachment", self.pick(["a1", "a2", "a3"]), body)
            }
        };
        merged(json!({"kind": kind, "metadata": {"name": name}}), body)
    }

    fn claim(&mut self) -> Value {
        let volume = (!self.one_in(8)).then(|| self.pick(VOLUMES));
        let mode = if self.one_in(6) { "ReadWriteOncePod" } else { "ReadWriteOnce" };
        json!({
            "metadata": {"namespace": "default", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": volume, "storageClassName": "class", "accessModes": [mode]},
        })
    }

    fn mount(&mut self) -> Value {
        match self.one_in(5) {
            true => json!({"name": "v", "iscsi": {"iqn": self.pick(VALUES), "readOnly": self.one_in(2)}}),
            false => json!({"name": "v", "persistentVolumeClaim": {"claimName": self.pick(VOLUMES)}}),
        }
    }

    fn port(&mut self) -> Value {
        let (address, protocol) = (self.pick(["0.0.0.0", "10.0.0.1", "10.0.0.2"]), self.pick(["TCP", "UDP"]));
        json!({"containerPort": 1, "hostPort": self.pick([80, 81]), "hostIP": address, "protocol": protocol})
    }

    fn node_term(&mut self) -> Value {
        json!({"matchExpressions": [self.expression(["zone", "rack"])]})
    }

    fn pod_term(&mut self) -> Value {
        let any_or_team = |it: &mut Self| json!({"matchLabels": it.labels(&["team"], 1)});
        json!({
            "topologyKey": self.pick(TOPOLOGY_KEYS),
            "labelSelector": self.selector(),
            "namespaces": self.one_in(4).then(|| [self.pick(NAMESPACES)]),
            "namespaceSelector": self.one_in(3).then(|| any_or_team(self)),
        })
    }

    fn constraint(&mut self) -> Value {
        json!({
            "topologyKey": self.pick(TOPOLOGY_KEYS),
            "labelSelector": self.selector(),
            "whenUnsatisfiable": "DoNotSchedule",
            "maxSkew": self.pick([1, 1, 2]),
            "minDomains": self.pick([1, 1, 2, 3]),
            "nodeAffinityPolicy": self.pick(["Honor", "Ignore"]),
            "nodeTaintsPolicy": self.pick(["Honor", "Ignore"]),
        })
    }

    fn selector(&mut self) -> Value {
        match self.rng.u32(..10) {
            0 => Value::Null,
            1..5 => json!({"matchLabels": self.labels(&["app"], 1)}),
            _ => json!({"matchExpressions": self.some(|it| it.expression(["app", "tier"]))}),
        }
    }

    fn expression(&mut self, keys: [&str; 2]) -> Value {
        let operator = self.pick(["In", "In", "NotIn", "Exists", "DoesNotExist"]);
        let values = operator.ends_with("In").then(|| self.some(|it| it.pick(VALUES).into()));
        json!({"key": self.pick(keys), "operator": operator, "values": values})
    }

    /// Returns labels with some of the keys. The greater `rarity` is, the fewer.
    fn labels(&mut self, keys: &[&str], rarity: u32) -> Value {
        let label = |key: &&str| (self.rng.u32(..5 * rarity) < 4).then(|| (key.to_string(), self.pick(VALUES)));
        keys.iter().filter_map(label).collect()
    }

    /// Returns a list of one or two.
    fn some(&mut self, make: impl Fn(&mut Self) -> Value) -> Value {
        (0..self.pick([1, 1, 2])).map(|_| make(self)).collect()
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }
}
