//! `/metrics/snapshot` and `/monitor/statistics`.

use std::collections::BTreeSet;

use apportion_mesos::convert::summarize_resources;
use apportion_mesos::v1::TaskState;
use rustix::param::clock_ticks_per_second;
use serde_json::{Value, json};

use super::state::{Run, runs};
use crate::catalog::{Catalog, now};
use crate::host::Host;
use crate::processes::{Process, ProcessTable};
use crate::usage::resident_bytes;

const GAUGES: [(&str, TaskState); 4] = [
    ("staging", TaskState::TaskStaging),
    ("starting", TaskState::TaskStarting),
    ("running", TaskState::TaskRunning),
    ("killing", TaskState::TaskKilling),
];

const COUNTERS: [(&str, TaskState); 5] = [
    ("finished", TaskState::TaskFinished),
    ("failed", TaskState::TaskFailed),
    ("killed", TaskState::TaskKilled),
    ("lost", TaskState::TaskLost),
    ("gone", TaskState::TaskGone),
];

pub(super) fn snapshot(host: &Host, catalog: &Catalog) -> Value {
    let mut live = catalog.entries();
    live.retain(|entry| !entry.has_ended);
    let frameworks: BTreeSet<_> = live.iter().map(|entry| &entry.key.framework_id).collect();
    let mut metrics = vec![
        ("uptime_secs".to_owned(), now() - host.start_time),
        ("registered".into(), f64::from(catalog.is_registered())),
        ("frameworks_active".into(), frameworks.len() as f64),
        ("executors_running".into(), live.iter().filter(|entry| entry.executor.is_some()).count() as f64),
    ];
    let in_state = |state| live.iter().filter(|entry| entry.task.is_some() && entry.state() == state).count();
    metrics.extend(GAUGES.map(|(name, state)| (format!("tasks_{name}"), in_state(state) as f64)));
    let endings = catalog.counts().endings;
    let ended_in = |state| endings.get(&state).copied().unwrap_or(0);
    metrics.extend(COUNTERS.map(|(name, state)| (format!("tasks_{name}"), ended_in(state) as f64)));

    let total = summarize_resources(&catalog.total());
    let used = summarize_resources(live.iter().flat_map(|entry| &entry.resources));
    for name in ["cpus", "mem", "disk", "gpus"] {
        let (total, used) = (amount(&total, name), amount(&used, name));
        let share = if total > 0.0 { used / total } else { 0.0 };
        let figures = [("total", total), ("used", used), ("percent", share)];
        metrics.extend(figures.map(|(figure, value)| (format!("{name}_{figure}"), value)));
    }
    metrics.into_iter().map(|(name, value)| (format!("slave/{name}"), value)).collect()
}

pub(super) async fn statistics(host: &Host, catalog: &Catalog) -> Value {
    let (table, entries) = (host.sampler.table().await, catalog.entries());
    runs(&entries).iter().filter(|run| !run.entry.has_ended).map(|run| usage(run, &table)).collect()
}

fn usage(run: &Run, table: &ProcessTable) -> Value {
    let supervisors = run.members.iter().filter_map(|entry| entry.supervisor);
    let processes: Vec<_> = supervisors.flat_map(|pid| table.descendants(pid)).collect();
    let sum = |of: fn(&Process) -> u64| processes.iter().map(|process| of(process)).sum::<u64>();
    let seconds = |ticks: u64| ticks as f64 / clock_ticks_per_second() as f64;
    let resources = run.resources();
    json!({
        "executor_id": run.executor.id,
        "executor_name": run.executor.name,
        "framework_id": run.entry.key.framework_id,
        "source": run.executor.source,
        "statistics": {
            "timestamp": now(),
            "processes": processes.len(),
            "cpus_limit": amount(&resources, "cpus"),
            "cpus_user_time_secs": seconds(sum(|it| it.cpu_ticks.saturating_sub(it.system_ticks))),
            "cpus_system_time_secs": seconds(sum(|it| it.system_ticks)),
            "mem_limit_bytes": (amount(&resources, "mem") * f64::from(1 << 20)) as u64,
            "mem_rss_bytes": sum(resident_bytes),
        },
    })
}

fn amount(summary: &Value, name: &str) -> f64 {
    summary[name].as_f64().unwrap_or(0.0)
}
