//! `/metrics`. `docs/metrics.md` lists the names, which never change.

use apportion_execution::os::space::free_space;
use apportion_metrics::{ResourceLabels, Scrape};
use apportion_types::TaskState::{Dropped, Error, Failed, Finished, Killed, Killing, Lost, Running, Staging, Starting};
use apportion_types::{Quantities, Resource, Resources};
use tokio::task::spawn_blocking;

use crate::mesos::AgentConfig;
use crate::task_key::TaskKind;
use crate::tasks::TaskTable;
use crate::work_dir::SANDBOXES;

pub(super) const PATH: &str = "/metrics";

pub(super) async fn scrape(agent: &AgentConfig, tasks: &TaskTable) -> Scrape {
    let (mut scrape, status) = (Scrape::new(agent.start_time), agent.status.lock().clone());
    write_tasks(&mut scrape, tasks, &status.total);

    let counts = tasks.counts();
    scrape.gauge("agent_connected", "1 while registered with a master.").set(&[], status.is_registered.into());
    scrape
        .gauge("agent_unacknowledged_updates", "Task updates that the master has yet to acknowledge.")
        .set(&[], counts.unacknowledged as f64);
    scrape
        .counter("agent_launch_failures", "Tasks and executors that failed or were refused before they ran.")
        .set(&[], counts.launch_failures as f64);

    let (sandboxes, work_dir) = (agent.work_dir.join(SANDBOXES), agent.work_dir.clone());
    if let Ok(Ok([bytes, _])) = spawn_blocking(move || free_space(&sandboxes).or_else(|_| free_space(&work_dir))).await
    {
        let help = "The size of the file system that holds the sandboxes.";
        scrape.gauge("agent_sandbox_disk_size_bytes", help).set(&[], bytes.size as f64);
        let help = "What is free on that file system.";
        scrape.gauge("agent_sandbox_disk_available_bytes", help).set(&[], bytes.free as f64);
    }
    scrape
}

fn write_tasks(scrape: &mut Scrape, tasks: &TaskTable, total: &Resources) {
    let (live, endings) = (tasks.all_live(), tasks.counts().endings);
    let tasks = || live.iter().filter(|task| task.key().kind == TaskKind::Task);
    let are_in = |state| (state, tasks().filter(|task| task.progress.borrow().state() == state).count() as f64);
    scrape
        .gauge("agent_tasks", "Tasks that have not ended.")
        .set_each("state", [Staging, Starting, Running, Killing].map(are_in));
    let ended_in = |state| (state, endings.get(&state).copied().unwrap_or(0) as f64);
    scrape
        .counter("agent_tasks_ended", "Tasks that have ended.")
        .set_each("state", [Finished, Failed, Killed, Error, Dropped, Lost].map(ended_in));

    // Revocable resources are beyond the total, and a shared volume is never used up.
    let is_counted = |entry: &&Resource| !entry.terms.revocable && !entry.terms.is_shared();
    let used = live.iter().flat_map(|task| task.resources.iter()).filter(is_counted);
    let used: Quantities = used.map(|entry| (entry.name.clone(), entry.value.quantity())).collect();
    let total = total.quantities();
    let resources = ResourceLabels::pick(scrape, &total, &used);
    scrape.gauge("agent_resource_capacity", "What the agent has.").set_each("resource", resources.all(&total));
    scrape.gauge("agent_resource_used", "What tasks and executors hold.").set_each("resource", resources.all(&used));
}
