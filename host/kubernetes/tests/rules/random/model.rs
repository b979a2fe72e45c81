//! The rules for the generator's objects, stated plainly. It reads JSON, keeps no counts and shares no code with the crate.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::kit::REQUIRED;

#[derive(Default)]
pub(super) struct Model {
    pub(super) nodes: BTreeMap<String, Value>,
    pub(super) facts: BTreeMap<String, Value>,
    pub(super) waiting: BTreeMap<String, Value>,
    /// Each placed pod, with the name of its node.
    pub(super) placed: BTreeMap<String, (Value, String)>,
}

pub(super) fn key(fact: &Value) -> String {
    format!("{}/{}", text(&fact["kind"]), name(fact))
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn label<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    object["metadata"]["labels"].get(key)
}

fn has_labels(object: &Value, labels: &Value) -> bool {
    labels.as_object().into_iter().flatten().all(|(key, value)| label(object, key) == Some(value))
}

fn selects(selector: &Value, object: &Value) -> bool {
    let holds = |expression: &Value| {
        let value = label(object, text(&expression["key"]));
        match text(&expression["operator"]) {
            "In" => list(&expression["values"]).any(|it| Some(it) == value),
            "NotIn" => list(&expression["values"]).all(|it| Some(it) != value),
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    !selector.is_null()
        && has_labels(object, &selector["matchLabels"])
        && list(&selector["matchExpressions"]).all(holds)
}

fn passes_affinity(required: &Value, node: &Value) -> bool {
    required.is_null() || list(&required["nodeSelectorTerms"]).any(|term| selects(term, node))
}

fn chooses(pod: &Value, node: &Value) -> bool {
    has_labels(node, &pod["spec"]["nodeSelector"])
        && passes_affinity(&pod["spec"]["affinity"]["nodeAffinity"][REQUIRED], node)
}

fn tolerates(pod: &Value, key: &str) -> bool {
    list(&pod["spec"]["tolerations"]).any(|toleration| toleration["key"] == key || toleration["key"] == "")
}

fn tolerates_taints(pod: &Value, node: &Value) -> bool {
    list(&node["spec"]["taints"])
        .all(|taint| taint["effect"] == "PreferNoSchedule" || tolerates(pod, text(&taint["key"])))
}

fn terms<'a>(pod: &'a Value, kind: &str) -> impl Iterator<Item = &'a Value> + Clone {
    list(&pod["spec"]["affinity"][kind][REQUIRED])
}

fn domain<'a>(term: &Value, node: &'a Value) -> Option<&'a Value> {
    label(node, text(&term["topologyKey"]))
}

fn share_domain(term: &Value, a: &Value, b: &Value) -> bool {
    domain(term, a).is_some() && domain(term, a) == domain(term, b)
}

fn volumes<'a>(pod: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    list(&pod["spec"]["volumes"]).filter_map(move |volume| volume.get(kind))
}

fn clash(a: &Value, b: &Value) -> bool {
    let ports = |pod| list(pod).flat_map(|container| list(&container["ports"]));
    let ports_clash = ports(&a["spec"]["initContainers"]).any(|a| {
        ports(&b["spec"]["initContainers"]).any(|b| {
            (a["hostPort"] == b["hostPort"] && a["protocol"] == b["protocol"])
                && (a["hostIP"] == b["hostIP"] || a["hostIP"] == "0.0.0.0" || b["hostIP"] == "0.0.0.0")
        })
    });
    let disks_clash = volumes(a, "iscsi").any(|a| {
        volumes(b, "iscsi").any(|b| a["iqn"] == b["iqn"] && (a["readOnly"] == false || b["readOnly"] == false))
    });
    ports_clash || disks_clash
}

impl Model {
    /// Returns the names of the nodes that a pod is allowed on, or the reason of its refusal.
    pub(super) fn allowed(&self, pod: &Value) -> Result<BTreeSet<String>, &'static str> {
        let volumes: Vec<_> = self.claims(pod).map(|claim| self.usable_volume(pod, claim)).collect::<Result<_, _>>()?;
        let is_allowed = |node: &&Value| {
            (node["spec"]["unschedulable"] == false || tolerates(pod, "node.kubernetes.io/unschedulable"))
                && tolerates_taints(pod, node)
                && chooses(pod, node)
                && !self.pods_on(node).any(|other| clash(pod, other))
                && self.passes_anti_affinity(pod, node)
                && self.passes_pod_affinity(pod, node)
                && self.passes_spread(pod, node)
                && volumes.iter().all(|volume| reaches(node, volume))
                && self.is_within_limits(pod, node)
        };
        Ok(self.nodes.values().filter(is_allowed).map(|node| name(node).to_owned()).collect())
    }

    pub(super) fn has_room(&self, pod: &Value, node: &Value) -> bool {
        let number = |value: &Value| text(value).parse::<i32>().unwrap();
        let cpu = |pod: &Value| number(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]);
        cpu(pod) == 0
            || cpu(pod) + self.pods_on(node).map(cpu).sum::<i32>() <= number(&node["status"]["allocatable"]["cpu"])
    }

    /// Returns each pod that is on a node which exists, with that node.
    fn located(&self) -> impl Iterator<Item = (&Value, &Value)> + Clone {
        self.placed.values().filter_map(|(pod, node)| Some((pod, self.nodes.get(node)?)))
    }

    fn pods_on(&self, node: &Value) -> impl Iterator<Item = &Value> {
        self.placed.values().filter(move |(_, place)| place == name(node)).map(|(pod, _)| pod)
    }

    fn fact(&self, kind: &str, name: &Value) -> Option<&Value> {
        self.facts.get(&format!("{kind}/{}", text(name)))
    }

    fn term_matches(&self, term: &Value, owner: &Value, pod: &Value) -> bool {
        let namespace = &pod["metadata"]["namespace"];
        let is_in_scope = if term["namespaces"].is_null() && term["namespaceSelector"].is_null() {
            *namespace == owner["metadata"]["namespace"]
        } else {
            list(&term["namespaces"]).any(|listed| listed == namespace)
                || selects(&term["namespaceSelector"], self.fact("Namespace", namespace).unwrap_or(&Value::Null))
        };
        is_in_scope && selects(&term["labelSelector"], pod)
    }

    fn passes_anti_affinity(&self, pod: &Value, node: &Value) -> bool {
        !self.located().any(|(other, there)| {
            let repels = |owner, target| {
                terms(owner, "podAntiAffinity")
                    .any(|it| share_domain(it, node, there) && self.term_matches(it, owner, target))
            };
            repels(pod, other) || repels(other, pod)
        })
    }

    fn passes_pod_affinity(&self, pod: &Value, node: &Value) -> bool {
        let terms = || terms(pod, "podAffinity");
        let matches_all = |other: &Value| terms().all(|term| self.term_matches(term, pod, other));
        let partners = || self.located().filter(|(other, _)| matches_all(other)).map(|(_, there)| there);
        let is_first = matches_all(pod) && !partners().any(|there| terms().any(|term| domain(term, there).is_some()));
        terms()
            .all(|term| domain(term, node).is_some() && (is_first || partners().any(|it| share_domain(term, node, it))))
    }

    fn passes_spread(&self, pod: &Value, node: &Value) -> bool {
        let constraints = || list(&pod["spec"]["topologySpreadConstraints"]);
        constraints().all(|constraint| {
            let selector = &constraint["labelSelector"];
            let is_empty = selector["matchLabels"].as_object().is_some_and(|labels| labels.is_empty());
            let is_counted = |other: &&Value| {
                !is_empty
                    && other["metadata"]["namespace"] == pod["metadata"]["namespace"]
                    && other["metadata"]["deletionTimestamp"].is_null()
                    && selects(selector, other)
            };
            let mut counts = BTreeMap::new();
            for there in self.nodes.values() {
                if constraints().all(|any| domain(any, there).is_some())
                    && (constraint["nodeAffinityPolicy"] == "Ignore" || chooses(pod, there))
                    && (constraint["nodeTaintsPolicy"] == "Ignore" || tolerates_taints(pod, there))
                {
                    let pods = self.pods_on(there).filter(is_counted).count() as u64;
                    *counts.entry(domain(constraint, there).map(text)).or_default() += pods;
                }
            }
            let has_enough = counts.len() as u64 >= constraint["minDomains"].as_u64().unwrap();
            let fewest = if has_enough { *counts.values().min().unwrap() } else { 0 };
            let here = counts.get(&domain(constraint, node).map(text)).copied().unwrap_or(0);
            let own = u64::from(selects(selector, pod) && pod["metadata"]["deletionTimestamp"].is_null());
            domain(constraint, node).is_some() && here + own <= fewest + constraint["maxSkew"].as_u64().unwrap()
        })
    }

    fn claims(&self, pod: &Value) -> impl Iterator<Item = Option<&Value>> {
        volumes(pod, "persistentVolumeClaim").map(|source| {
            let claim = self.fact("PersistentVolumeClaim", &source["claimName"]);
            claim.filter(|claim| claim["metadata"]["namespace"] == pod["metadata"]["namespace"])
        })
    }

    fn usable_volume(&self, pod: &Value, claim: Option<&Value>) -> Result<&Value, &'static str> {
        let claim = claim.ok_or("WaitingForVolume")?;
        let mut others = self.placed.values().filter(|(other, _)| name(other) != name(pod));
        if claim["spec"]["accessModes"][0] == "ReadWriteOncePod"
            && others.any(|(other, _)| self.claims(other).any(|it| it == Some(claim)))
        {
            return Err("WaitingForVolume");
        }
        let class = self.fact("StorageClass", &claim["spec"]["storageClassName"]);
        if claim["spec"]["volumeName"].is_null() && class.is_some_and(|it| it["volumeBindingMode"] != "Immediate") {
            return Err("Unsupported");
        }
        self.fact("PersistentVolume", &claim["spec"]["volumeName"]).ok_or("WaitingForVolume")
    }

    /// Returns the handles of a pod's volumes of one driver. A claim without a volume stands for the one to come.
    fn handles(&self, pod: &Value, driver: &Value) -> BTreeSet<String> {
        let handle = |claim: &Value| match self.fact("PersistentVolume", &claim["spec"]["volumeName"]) {
            Some(volume) => (volume["spec"]["csi"]["driver"] == *driver).then(|| name(volume).to_owned()),
            None => {
                let class = self.fact("StorageClass", &claim["spec"]["storageClassName"])?;
                (class["provisioner"] == *driver).then(|| key(claim))
            }
        };
        self.claims(pod).flatten().filter_map(handle).collect()
    }

    fn is_within_limits(&self, pod: &Value, node: &Value) -> bool {
        let Some(limits) = self.fact("CSINode", &node["metadata"]["name"]) else { return true };
        list(&limits["spec"]["drivers"]).all(|driver| {
            let mut attached: BTreeSet<_> =
                self.pods_on(node).flat_map(|it| self.handles(it, &driver["name"])).collect();
            let new = self.handles(pod, &driver["name"]).difference(&attached).count();
            let attachments = self.facts.values().map(|fact| &fact["spec"]);
            let attachments = attachments.filter(|it| it["nodeName"] == name(node) && it["attacher"] == driver["name"]);
            let kept =
                attachments.filter_map(|it| self.fact("PersistentVolume", &it["source"]["persistentVolumeName"]));
            attached.extend(kept.map(|volume| name(volume).to_owned()));
            new == 0 || (attached.len() + new) as u64 <= driver["allocatable"]["count"].as_u64().unwrap()
        })
    }
}

fn reaches(node: &Value, volume: &Value) -> bool {
    let zones = [node, volume].map(|it| label(it, "topology.kubernetes.io/zone"));
    passes_affinity(&volume["spec"]["nodeAffinity"]["required"], node)
        && (zones.contains(&None) || zones[0] == zones[1])
}
