//! The table `[kubernetes]` of the config file.

use std::collections::BTreeMap;

use apportion_kubernetes::Pod;
use apportion_types::{Role, printable};
use serde::Deserialize;

/// Which pods are ours, and whom they are charged to.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    /// What our pods have in `schedulerName`. The Lease has this name too.
    pub(crate) scheduler_name: String,
    pub(crate) lease_namespace: String,
    /// The extended resource that policies and quota know as `gpus`.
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

fn role_of_namespace(pod: &Pod) -> Role {
    pod.namespace.parse().unwrap_or_default()
}

/// A label's value cannot have a slash.
fn queue_name(role: &Role) -> String {
    role.as_str().replace('/', ".")
}
