//! Agents, frameworks and tasks as the legacy endpoints write them: ids are plain strings, and agents are slaves.

use apportion_core::{Launch, OfferInfo, Time};
use apportion_mesos::convert::{Form, summarize_attributes, summarize_resources, write_resource};
use apportion_mesos::json::to_value;
pub(super) use apportion_mesos::legacy::with;
use apportion_mesos::legacy::{self, labels, optional};
use apportion_mesos::secrets::Secrets;
use apportion_mesos::v1::framework_info::capability::Type;
use apportion_mesos::{MESOS_VERSION, v1};
use apportion_types::Resource;
use serde_json::{Value, json};

use crate::describe::agent_address;
use crate::frameworks::Origin;
use crate::operator::listing::{self, AGENT_CAPABILITIES};
use crate::snapshot::{Agent, FrameworkState, Task};

pub(super) fn agent(agent: &Agent) -> Value {
    let Agent { info, record } = agent;
    let always = json!({
        "id": info.spec.id,
        "hostname": info.spec.hostname,
        "port": agent_address(&info.spec).port,
        "pid": agent.pid(),
        "attributes": summarize_attributes(&info.spec.attributes),
        "registered_time": record.registered_at.as_secs_f64(),
        "active": agent.is_active(),
        "deactivated": agent.is_deactivated(),
        "version": MESOS_VERSION,
        "capabilities": AGENT_CAPABILITIES.map(|kind| kind.as_str_name()),
        "used_resources": summarize_resources(&info.used),
        "offered_resources": summarize_resources(&info.offered),
    });
    let always = with(always, legacy::total(&info.total));
    let reregistered = record.reregistered_at.map(Time::as_secs_f64);
    with(always, [("reregistered_time", reregistered.into()), ("drain_info", optional(&listing::drain_info(agent)))])
}

/// With each resource in full, as operators need it to undo a reservation.
pub(super) fn agent_in_full(it: &Agent) -> Value {
    let (unreserved, reserved) = legacy::by_reservation(&it.info.total);
    let members = [
        ("used_resources_full", in_full(&it.info.used)),
        ("offered_resources_full", in_full(&it.info.offered)),
        ("unreserved_resources_full", in_full(unreserved)),
        ("reserved_resources_full", reserved.into_iter().map(|(role, entries)| (role, in_full(entries))).collect()),
    ];
    with(agent(it), members)
}

fn in_full<'a>(entries: impl IntoIterator<Item = &'a Resource>) -> Value {
    entries.into_iter().map(|entry| to_value(&write_resource(entry, Form::Endpoint, None))).collect()
}

pub(super) fn framework_summary(framework: &FrameworkState) -> Value {
    let info = &framework.known.info;
    json!({
        "id": framework.id(),
        "name": info.name,
        "hostname": info.hostname(),
        "webui_url": info.webui_url(),
        "active": framework.connected,
        "connected": framework.connected,
        "recovered": framework.known.origin == Origin::Recovered,
        "capabilities": info.capabilities.iter().map(|it| it.r#type().as_str_name()).collect::<Value>(),
        "used_resources": summarize_resources(framework.used()),
        "offered_resources": summarize_resources(framework.offered()),
    })
}

pub(super) fn framework(framework: &FrameworkState) -> Value {
    let (known, info) = (&framework.known, &framework.known.info);
    let tasks = |tasks: &[Task]| tasks.iter().map(|it| task(it, framework.secrets)).collect();
    let is_multi_role = known.capabilities().has(Type::MultiRole);
    let members = [
        ("user", json!(info.user)),
        ("failover_timeout", json!(info.failover_timeout())),
        ("checkpoint", json!(info.checkpoint())),
        if is_multi_role { ("roles", json!(info.roles)) } else { ("role", json!(info.role())) },
        ("principal", json!(info.principal)),
        ("labels", labels(&info.labels)),
        ("registered_time", json!(known.registered_at.as_secs_f64())),
        ("unregistered_time", json!(known.removed_at.unwrap_or_default().as_secs_f64())),
        ("reregistered_time", json!(known.reregistered_at.map(Time::as_secs_f64))),
        ("resources", summarize_resources(framework.used().chain(framework.offered()))),
        ("tasks", tasks(&framework.tasks)),
        ("unreachable_tasks", tasks(&framework.unreachable_tasks)),
        ("completed_tasks", tasks(&framework.completed_tasks)),
        ("offers", framework.offers.iter().map(offer).collect()),
        ("executors", framework.executors.iter().map(|launch| executor(launch, framework.secrets)).collect()),
    ];
    with(framework_summary(framework), members)
}

fn offer(offer: &OfferInfo) -> Value {
    json!({
        "id": offer.id,
        "framework_id": offer.framework,
        "slave_id": offer.agent.id,
        "resources": summarize_resources(&offer.resources),
        "allocation_info": { "role": offer.role.as_str() },
    })
}

fn executor(launch: &Launch, secrets: Secrets) -> Value {
    let info = listing::executor(launch, secrets);
    let always = json!({
        "executor_id": info.executor_id.value,
        "name": info.name(),
        "framework_id": launch.framework,
        "slave_id": launch.agent.id,
        "role": launch.role.as_str(),
        "command": command(&info.command.clone().unwrap_or_default()),
        "resources": summarize_resources(&launch.resources),
    });
    with(always, [("labels", labels(&info.labels))])
}

fn command(command: &v1::CommandInfo) -> Value {
    let uris = command.uris.iter().map(|uri| json!({ "value": uri.value, "executable": uri.executable() }));
    let always = json!({ "argv": command.arguments, "uris": uris.collect::<Value>() });
    let environment = optional(&command.environment);
    with(always, [("shell", json!(command.shell)), ("value", json!(command.value)), ("environment", environment)])
}

pub(super) fn task(task: &Task, secrets: Secrets) -> Value {
    legacy::task(&listing::task(task, secrets), &task.info.launch.resources, task.info.launch.role.as_str())
}
