//! `/version` and `/state`.

use std::collections::BTreeMap;

use apportion_access::Caller;
use apportion_mesos::MESOS_VERSION;
use apportion_mesos::convert::summarize_attributes;
use apportion_mesos::legacy::{self, with};
use apportion_mesos::secrets::Secrets;
use apportion_mesos::v1::{ExecutorId, FrameworkId, Task, TaskId, TaskInfo, TaskState};
use serde_json::{Value, json};

use super::listing::{Entry, Run, mesos_status, runs};
use crate::mesos::AgentConfig;
use crate::tasks::TaskTable;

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
    let entries = Entry::all(tasks);
    let mut frameworks = BTreeMap::<_, Vec<_>>::new();
    runs(&entries)
        .into_iter()
        .for_each(|run| frameworks.entry(&run.entry.task.key().framework_id).or_default().push(run));
    let list = |has_ended: bool| -> Value {
        let chosen = frameworks.values().filter(|runs| runs.iter().all(|run| run.entry.has_ended()) == has_ended);
        chosen.filter_map(|runs| framework(agent, runs, caller)).collect()
    };
    let master_hostname = agent.master.rsplit_once(':').map_or(agent.master.as_str(), |(name, _)| name);
    let total = agent.status.lock().total.clone();
    with(
        with(version(), legacy::total(&total)),
        [
            ("id", json!(agent.id)),
            ("pid", json!(agent.pid())),
            ("hostname", json!(agent.hostname)),
            ("start_time", json!(agent.start_time)),
            ("master_hostname", json!(master_hostname)),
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
    let (info, summary) = (info.clone(), &entry.task.summary);
    let task = Task {
        task_id: TaskId { value: entry.task.key().id.clone() },
        name: if info.name.is_empty() { summary.name.clone() } else { info.name },
        framework_id: FrameworkId { value: summary.framework_id.clone() },
        executor_id: Some(ExecutorId { value: executor_id.into() }),
        agent_id: agent.agent_id(),
        state: entry.mesos_state().into(),
        statuses: entry.progress.statuses.iter().map(mesos_status).collect(),
        user: info.command.and_then(|command| command.user),
        labels: info.labels,
        limits: info.limits,
        discovery: info.discovery,
        container: info.container,
        health_check: info.health_check.map(|check| secrets.apply(check)),
        ..Task::default()
    };
    legacy::task(&task, &entry.task.resources, &summary.role)
}
