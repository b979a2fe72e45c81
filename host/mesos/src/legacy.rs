//! The JSON that the legacy endpoints of a master and an agent have in common.

use std::collections::BTreeMap;

use apportion_types::{Resource, Resources};
use serde_json::{Map, Value, json};

use crate::convert::summarize_resources;
use crate::json::to_value;
use crate::{Message, v1};

/// `object` with more members. One that is `null` is left out.
pub fn with<'a>(mut object: Value, members: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    for (name, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
        object[name] = value;
    }
    object
}

/// A message, or `null`.
pub fn optional(message: &Option<impl Message>) -> Value {
    message.as_ref().map(to_value).into()
}

/// Labels as a plain array, or `null`.
pub fn labels(labels: &Option<v1::Labels>) -> Value {
    labels.as_ref().map(|labels| labels.labels.iter().map(to_value).collect::<Value>()).into()
}

/// The entries of a total that are reserved for nobody, and the others by role.
pub fn by_reservation(total: &Resources) -> (Vec<&Resource>, BTreeMap<&str, Vec<&Resource>>) {
    let (mut unreserved, mut by_role) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for entry in total {
        entry.reserved_for().map_or(&mut unreserved, |role| by_role.entry(role.as_str()).or_default()).push(entry);
    }
    (unreserved, by_role)
}

/// The members that sum up an agent's total.
pub fn total(total: &Resources) -> [(&'static str, Value); 3] {
    let (unreserved, reserved) = by_reservation(total);
    [
        ("resources", summarize_resources(total)),
        ("unreserved_resources", summarize_resources(unreserved)),
        ("reserved_resources", reserved.into_iter().map(|(role, held)| (role, summarize_resources(held))).collect()),
    ]
}

/// A task, whose own `resources` are not read.
pub fn task(task: &v1::Task, resources: &Resources, role: &str) -> Value {
    let always = json!({
        "id": task.task_id.value,
        "name": task.name,
        "framework_id": task.framework_id.value,
        "executor_id": task.executor_id.as_ref().map_or("", |id| &id.value),
        "slave_id": task.agent_id.value,
        "state": task.state().as_str_name(),
        "resources": summarize_resources(resources),
        "role": role,
        "statuses": task.statuses.iter().map(status).collect::<Value>(),
    });
    let limit = |(name, scalar): (&String, &v1::value::Scalar)| (name.clone(), to_value(scalar)["value"].take());
    let limits: Map<_, _> = task.limits.iter().map(limit).collect();
    let members = [
        ("user", json!(task.user)),
        ("labels", labels(&task.labels)),
        ("limits", (!limits.is_empty()).then_some(limits).into()),
        ("discovery", optional(&task.discovery)),
        ("container", optional(&task.container)),
        ("health_check", optional(&task.health_check)),
    ];
    with(always, members)
}

fn status(status: &v1::TaskStatus) -> Value {
    let members = [
        ("healthy", json!(status.healthy)),
        ("labels", labels(&status.labels)),
        ("container_status", optional(&status.container_status)),
    ];
    with(json!({ "state": status.state().as_str_name(), "timestamp": status.timestamp() }), members)
}
