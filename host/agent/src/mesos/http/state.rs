//! `/version` and `/state`.

use std::collections::BTreeMap;

use apportion_access::Caller;
use apportion_mesos::MESOS_VERSION;
use apportion_mesos::convert::{summarize_attributes, summarize_resources};
use apportion_mesos::json::to_value;
use apportion_mesos::secrets::Secrets;
use apportion_mesos::v1::{Labels, TaskInfo, TaskState};
use serde_json::{Value, json};

use super::listing::{Entry, Run, mesos_state, runs};
use crate::mesos::AgentConfig;
use crate::mesos::status::decode;
use crate::tasks::{Status, TaskTable};

pub(super) fn version() -> Value {
    json!({
        "version": MESOS_VERSION,
        "apportion_version": env!("CARGO_PKG_VERSION"),
        "build_date": "",
        "build_time": 0.0,
        "build_user": "",
    })
}

pub(super) fn state(agent: &AgentConfig, tasks: &TaskTable, caller: &Caller) -> Value {
    let (entries, total) = (Entry::all(tasks), &agent.status.lock().total.clone());
    let mut frameworks = BTreeMap::<_, Vec<_>>::new();
    runs(&entries)
        .into_iter()
        .for_each(|run| frameworks.entry(&run.entry.task.key().framework_id).or_default().push(run));
    let list = |has_ended: bool| -> Value {
        let chosen = frameworks.values().filter(|runs| runs.iter().all(|run| run.entry.has_ended()) == has_ended);
        chosen.filter_map(|runs| framework(agent, runs, caller)).collect()
    };
    let mut reserved = BTreeMap::<_, Vec<_>>::new();
    for (role, entry) in total.iter().filter_map(|entry| Some((entry.reserved_for()?, entry))) {
        reserved.entry(role.as_str()).or_default().push(entry);
    }
    let reserved: Value = reserved.into_iter().map(|(role, held)| (role, summarize_resources(held))).collect();
    let master_hostname = agent.master.rsplit_once(':').map_or(agent.master.as_str(), |(name, _)| name);
    with(
        version(),
        [
            ("id", json!(agent.id)),
            ("pid", json!(agent.pid())),
            ("hostname", json!(agent.hostname)),
            ("start_time", json!(agent.start_time)),
            ("master_hostname", json!(master_hostname)),
            ("resources", summarize_resources(total)),
            ("reserved_resources", reserved),
            ("unreserved_resources", summarize_resources(total.iter().filter(|it| it.reserved_for().is_none()))),
            ("attributes", summarize_attributes(&agent.attributes)),
            ("flags", json!(agent.flags())),
            ("frameworks", list(false)),
            ("completed_frameworks", list(true)),
        ],
    )
}

fn framework(agent: &AgentConfig, runs: &[Run], caller: &Caller) -> Option<Value> {
    let newest = runs.last()?.entry;
    let info = &newest.description.framework;
    let list = |has_ended: bool| -> Value {
        runs.iter().filter(|run| run.entry.has_ended() == has_ended).map(|run| executor(agent, run, caller)).collect()
    };
    let fields = json!({
        "id": newest.task.key().framework_id,
        "name": info.name,
        "user": info.user,
        "hostname": info.hostname(),
        "checkpoint": info.checkpoint(),
        "failover_timeout": info.failover_timeout(),
        "executors": list(false),
        "completed_executors": list(true),
    });
    let roles =
        if info.roles.is_empty() { ("role", json!(newest.task.summary.role)) } else { ("roles", json!(info.roles)) };
    Some(with(fields, [roles, ("principal", json!(info.principal))]))
}

fn executor(agent: &AgentConfig, run: &Run, caller: &Caller) -> Value {
    let Run { entry, executor, members } = run;
    // A command task names no executor.
    let executor_id = if entry.description.task.is_some() { "" } else { &entry.task.key().id };
    let list = |is_chosen: fn(&Entry) -> bool| -> Value {
        let chosen = members.iter().filter(|it| is_chosen(it));
        chosen.filter_map(|it| Some(task(agent, executor_id, it, it.description.task.as_ref()?, caller))).collect()
    };
    json!({
        "id": entry.task.key().id,
        "name": executor.name,
        "source": executor.source,
        "container": entry.description.run_id,
        "directory": entry.progress.sandbox.clone().unwrap_or_default(),
        "role": entry.task.summary.role,
        "resources": run.resources(),
        "queued_tasks": list(|it| it.mesos_state() == TaskState::TaskStaging),
        "tasks": list(|it| it.mesos_state() != TaskState::TaskStaging && !it.has_ended()),
        "completed_tasks": list(|it| it.has_ended()),
    })
}

fn task(agent: &AgentConfig, executor_id: &str, entry: &Entry, info: &TaskInfo, caller: &Caller) -> Value {
    let secrets = Secrets::shown_if(caller.speaks_for(entry.description.framework.principal()));
    let fields = json!({
        "id": entry.task.key().id,
        "name": if info.name.is_empty() { &entry.task.summary.name } else { &info.name },
        "framework_id": entry.task.key().framework_id,
        "executor_id": executor_id,
        "slave_id": agent.id,
        "state": entry.mesos_state().as_str_name(),
        "resources": summarize_resources(&entry.task.resources),
        "role": entry.task.summary.role,
        "statuses": entry.progress.statuses.iter().map(status).collect::<Value>(),
    });
    let limits = info.limits.iter().map(|(name, limit)| (name, to_value(limit)["value"].take()));
    with(
        fields,
        [
            ("user", json!(info.command.as_ref().and_then(|command| command.user.as_ref()))),
            ("labels", labels(info.labels.as_ref())),
            ("limits", if info.limits.is_empty() { Value::Null } else { limits.collect() }),
            ("discovery", json!(info.discovery.as_ref().map(to_value))),
            ("container", json!(info.container.as_ref().map(to_value))),
            ("health_check", json!(info.health_check.clone().map(|check| to_value(&secrets.apply(check))))),
        ],
    )
}

fn status(status: &Status) -> Value {
    let state = mesos_state(status).as_str_name();
    let Some(status) = decode(status.mesos.as_deref()) else {
        return json!({ "state": state, "timestamp": status.time });
    };
    with(
        json!({ "state": state, "timestamp": status.timestamp() }),
        [
            ("healthy", json!(status.healthy)),
            ("labels", labels(status.labels.as_ref())),
            ("container_status", json!(status.container_status.as_ref().map(to_value))),
        ],
    )
}

fn labels(labels: Option<&Labels>) -> Value {
    labels.map_or(Value::Null, |labels| labels.labels.iter().map(to_value).collect())
}

/// Adds to an object the members that are not null.
fn with<const N: usize>(mut object: Value, members: [(&str, Value); N]) -> Value {
    members.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(name, value)| object[name] = value);
    object
}
