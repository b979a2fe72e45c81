//! The table `[kubernetes]` of the config file.

use std::collections::BTreeMap;

use apportion_kubernetes::Pod;
use apportion_types::{Role, printable};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Which pods are ours, and whom they are charged to.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    /// What our pods have in `schedulerName`. The Lease has this name too.
    #[serde(deserialize_with = "object_name")]
    pub(crate) scheduler_name: String,
    #[serde(deserialize_with = "object_name")]
    pub(crate) lease_namespace: String,
    /// The extended resource that policies and quota know as `gpus`.
    #[serde(deserialize_with = "extended_resource")]
    pub(crate) gpu_resource: String,
    /// By namespace, the roles that its pods may choose with a label.
    queues: BTreeMap<String, Vec<Role>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            scheduler_name: "apportion".to_owned(),
            lease_namespace: "kube-system".to_owned(),
            gpu_resource: "nvidia.com/gpu".to_owned(),
            queues: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// The role of the pod's queue, or else of its namespace. The error is for the pod's owner.
    pub(crate) fn role_of(&self, pod: &Pod) -> Result<Role, String> {
        // `queue` is a common label, and may well mean something else where the operator has given it no meaning.
        let Some((queue, allowed)) = pod.queue.as_deref().zip(self.queues.get(&*pod.namespace)) else {
            return Ok(role_of_namespace(pod));
        };
        let own = role_of_namespace(pod);
        let names = [queue, queue.strip_prefix("root.").unwrap_or(queue)];
        let is_named = |role: &&Role| names.contains(&queue_name(role).as_str());
        allowed.iter().chain([&own]).find(is_named).cloned().ok_or_else(|| {
            let choices = Vec::from_iter(allowed.iter().chain([&own]).map(queue_name)).join(", ");
            let (namespace, queue) = (&pod.namespace, printable(queue, 100));
            format!("The namespace {namespace} may not use the queue \"{queue}\". It may use: {choices}.")
        })
    }

    /// The role that a pod is charged to once it runs, which cannot be refused.
    pub(crate) fn charged_role(&self, pod: &Pod) -> Role {
        self.role_of(pod).unwrap_or_else(|_| role_of_namespace(pod))
    }
}

fn object_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    let is_label = |label: &str| {
        let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
        !label.is_empty() && label.trim_matches('-') == label && label.chars().all(is_allowed)
    };
    let is_valid = name.len() <= 253 && name.split('.').all(is_label);
    is_valid.then_some(name).ok_or_else(|| D::Error::custom("Kubernetes takes only a name like \"my-name.example\""))
}

fn extended_resource<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = Some(String::deserialize(deserializer)?).filter(|name| name.contains('/'));
    name.ok_or_else(|| D::Error::custom("it must be an extended resource, such as \"amd.com/gpu\""))
}

fn role_of_namespace(pod: &Pod) -> Role {
    pod.namespace.parse().unwrap_or_default()
}

/// A label's value cannot have a slash.
fn queue_name(role: &Role) -> String {
    role.as_str().replace('/', ".")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Settings;

    #[test]
    fn names_that_kubernetes_would_refuse_are_refused_at_once() {
        let read =
            |key: &str, name| serde_json::from_value::<Settings>(json!({key: name})).map_err(|it| it.to_string());
        for name in ["Bad Name", "", "-a", "a..b"] {
            assert!(read("scheduler_name", name).unwrap_err().contains("a name like"), "{name}");
        }
        assert!(read("gpu_resource", "cpu").unwrap_err().contains("extended resource"));
        assert_eq!(read("scheduler_name", "batch-2.example").unwrap().scheduler_name, "batch-2.example");
    }
}
