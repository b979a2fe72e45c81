//! The master's metrics, under Mesos's names.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_driver::Driver;
use apportion_mesos::http::Error;
use apportion_mesos::v1;
use apportion_mesos::v1::master::response::GetMetrics;
use apportion_types::{Resources, TaskState};

use crate::api::Api;
use crate::snapshot::{Snapshot, Statuses};
use crate::state::take_snapshot;

const GAUGED: [(&str, TaskState); 5] = [
    ("staging", TaskState::Staging),
    ("starting", TaskState::Starting),
    ("running", TaskState::Running),
    ("killing", TaskState::Killing),
    ("unreachable", TaskState::Unreachable),
];

const COUNTED: [(&str, TaskState); 7] = [
    ("finished", TaskState::Finished),
    ("failed", TaskState::Failed),
    ("killed", TaskState::Killed),
    ("lost", TaskState::Lost),
    ("error", TaskState::Error),
    ("dropped", TaskState::Dropped),
    ("gone_by_operator", TaskState::Gone),
];

/// How many tasks have ended in each of the [`COUNTED`] states.
type Endings = [usize; COUNTED.len()];

pub(crate) async fn read(api: &Api) -> Result<GetMetrics, Error> {
    let take = |driver: &Driver| {
        let uptime = driver.cluster.now().since(driver.started_at());
        let ended = |state| driver.metrics.tasks_ended.get(state) as usize;
        let timed_out = |state| if state == TaskState::Failed { ended(TaskState::TimedOut) } else { 0 };
        let endings = COUNTED.map(|(_, state)| ended(state) + timed_out(state));
        (take_snapshot(driver, Statuses::Omitted), endings, uptime)
    };
    api.view(take, |(taken, endings, uptime)| write(&taken.sort(), endings, uptime)).await
}

fn write(snapshot: &Snapshot, endings: Endings, uptime: Duration) -> GetMetrics {
    let mut values = BTreeMap::from([("uptime_secs".to_owned(), uptime.as_secs_f64())]);
    values.extend(counts(snapshot).map(|(name, count)| (name.to_owned(), count as f64)));
    values.extend(task_counts(snapshot, endings).map(|(name, count)| (format!("tasks_{name}"), count as f64)));
    for name in ["cpus", "mem", "disk", "gpus"] {
        for (kind, revocable) in [("", false), ("_revocable", true)] {
            let amount = |resources: &Resources| {
                let entries = resources.iter().filter(|it| it.name == name && it.terms.revocable == revocable);
                entries.map(|it| i128::from(it.value.quantity().thousandths())).sum::<i128>()
            };
            let total = snapshot.agents.iter().map(|agent| amount(&agent.info.total)).sum::<i128>() as f64 / 1000.0;
            let used = snapshot.agents.iter().map(|agent| amount(&agent.info.used)).sum::<i128>() as f64 / 1000.0;
            let parts = [("total", total), ("used", used), ("percent", if total > 0.0 { used / total } else { 0.0 })];
            values.extend(parts.map(|(part, value)| (format!("{name}{kind}_{part}"), value)));
        }
    }
    let metric = |(name, value)| v1::Metric { name: format!("master/{name}"), value: Some(value) };
    GetMetrics { metrics: values.into_iter().map(metric).collect() }
}

fn counts(snapshot: &Snapshot) -> [(&'static str, usize); 12] {
    let agents = snapshot.agents.len();
    let active_agents = snapshot.agents.iter().filter(|agent| agent.is_active()).count();
    let connected_agents = snapshot.agents.iter().filter(|agent| agent.info.connected).count();
    let connected = snapshot.frameworks().filter(|framework| framework.connected).count();
    let away = snapshot.frameworks().count() - connected;
    [
        ("elected", 1),
        ("outstanding_offers", snapshot.frameworks().map(|framework| framework.offers.len()).sum()),
        ("slaves_active", active_agents),
        ("slaves_inactive", agents - active_agents),
        ("slaves_connected", connected_agents),
        ("slaves_disconnected", agents - connected_agents),
        ("slaves_unreachable", snapshot.unreachable_agents),
        ("frameworks_active", connected),
        ("frameworks_inactive", away),
        ("frameworks_connected", connected),
        ("frameworks_disconnected", away),
        // Such a task is counted as lost.
        ("tasks_gone", 0),
    ]
}

fn task_counts(snapshot: &Snapshot, endings: Endings) -> impl Iterator<Item = (&'static str, usize)> {
    let tasks =
        || snapshot.all_frameworks().flat_map(|framework| framework.tasks.iter().chain(&framework.unreachable_tasks));
    let gauges = GAUGED.map(|(name, state)| (name, tasks().filter(|task| task.info.state == state).count()));
    gauges.into_iter().chain(COUNTED.map(|(name, _)| name).into_iter().zip(endings))
}
