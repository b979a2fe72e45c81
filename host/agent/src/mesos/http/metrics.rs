//! `/metrics/snapshot` and `/monitor/statistics`.

use std::collections::BTreeSet;

use apportion_execution::Usage;
use apportion_mesos::convert::{read_task_state, summarize_resources};
use apportion_mesos::v1::TaskState::{
    self, TaskFailed, TaskFinished, TaskGone, TaskKilled, TaskKilling, TaskLost, TaskRunning, TaskStaging, TaskStarting,
};
use serde_json::{Value, json};

use super::listing::{Entry, Run, runs};
use crate::mesos::AgentConfig;
use crate::tasks::{TaskTable, now};

pub(super) fn snapshot(agent: &AgentConfig, tasks: &TaskTable) -> Value {
    let (live, status) = (Entry::live(tasks), agent.status.lock().clone());
    let frameworks: BTreeSet<_> = live.iter().map(|entry| &entry.task.key().framework_id).collect();
    let mut metrics = vec![
        ("uptime_secs".to_owned(), now() - agent.start_time),
        ("registered".into(), f64::from(status.is_registered)),
        ("frameworks_active".into(), frameworks.len() as f64),
        ("executors_running".into(), live.iter().filter(|entry| entry.description.executor.is_some()).count() as f64),
    ];
    let in_state =
        |state| live.iter().filter(|entry| entry.description.task.is_some() && entry.mesos_state() == state).count();
    let name = |state: TaskState| state.as_str_name().replace("TASK", "tasks").to_lowercase();
    metrics.extend([TaskStaging, TaskStarting, TaskRunning, TaskKilling].map(|it| (name(it), in_state(it) as f64)));
    let endings = tasks.counts().endings;
    let ended_in = |state| match (state, read_task_state(state).and_then(|it| endings.get(&it).copied()).unwrap_or(0)) {
        (TaskGone, _) => status.gone_tasks,
        (TaskLost, count) => count.saturating_sub(status.gone_tasks),
        (_, count) => count,
    };
    metrics
        .extend([TaskFinished, TaskFailed, TaskKilled, TaskLost, TaskGone].map(|it| (name(it), ended_in(it) as f64)));

    let total = summarize_resources(&status.total);
    let used = summarize_resources(live.iter().flat_map(|entry| &entry.task.resources));
    for name in ["cpus", "mem", "disk", "gpus"] {
        let (total, used) = (amount(&total, name), amount(&used, name));
        let share = if total > 0.0 { used / total } else { 0.0 };
        let figures = [("total", total), ("used", used), ("percent", share)];
        metrics.extend(figures.map(|(figure, value)| (format!("{name}_{figure}"), value)));
    }
    metrics.into_iter().map(|(name, value)| (format!("slave/{name}"), value)).collect()
}

pub(super) async fn statistics(tasks: &TaskTable) -> Value {
    let (entries, mut statistics) = (Entry::live(tasks), Vec::new());
    for run in runs(&entries) {
        let gauges: Vec<_> = run.members.iter().filter_map(|entry| entry.progress.gauge.clone()).collect();
        statistics.push(describe(&run, Usage::total(&gauges).await));
    }
    statistics.into()
}

fn describe(run: &Run, usage: Usage) -> Value {
    let resources = run.resources();
    json!({
        "executor_id": run.entry.task.key().id,
        "executor_name": run.executor.name,
        "framework_id": run.entry.task.key().framework_id,
        "source": run.executor.source,
        "statistics": {
            "timestamp": now(),
            "processes": usage.processes,
            "cpus_limit": amount(&resources, "cpus"),
            "cpus_user_time_secs": usage.user_time.as_secs_f64(),
            "cpus_system_time_secs": usage.system_time.as_secs_f64(),
            "mem_limit_bytes": (amount(&resources, "mem") * f64::from(1 << 20)) as u64,
            "mem_rss_bytes": usage.resident_bytes,
        },
    })
}

fn amount(summary: &Value, name: &str) -> f64 {
    summary[name].as_f64().unwrap_or(0.0)
}
