//! `/metrics`. `docs/metrics.md` lists the names, which never change.

use apportion_mesos::convert::read_task_state;
use apportion_metrics::{ResourceLabels, Scrape};
use apportion_types::TaskState::{Dropped, Error, Failed, Finished, Killed, Killing, Lost, Running, Staging, Starting};
use apportion_types::{Quantities, Resource};
use rustix::fs::statvfs;
use tokio::task::spawn_blocking;

use crate::catalog::Catalog;
use crate::host::Host;
use crate::sandbox::SANDBOXES;

pub(super) async fn scrape(host: &Host, catalog: &Catalog) -> Scrape {
    let mut scrape = Scrape::new(host.start_time);
    write_tasks(&mut scrape, catalog);

    let counts = catalog.counts();
    scrape.gauge("agent_connected", "1 while registered with a master.").set(&[], catalog.is_registered().into());
    scrape
        .gauge("agent_unacknowledged_updates", "Task updates that the master has yet to acknowledge.")
        .set(&[], counts.unacknowledged as f64);
    scrape
        .counter("agent_launch_failures", "Tasks and executors that failed or were refused before they ran.")
        .set(&[], counts.launch_failures as f64);

    let (sandboxes, work_dir) = (host.work_dir.join(SANDBOXES), host.work_dir.clone());
    if let Ok(Ok(disk)) = spawn_blocking(move || statvfs(sandboxes).or_else(|_| statvfs(work_dir))).await {
        // As in `df`, blocks that are kept for root are neither used nor free.
        let size = disk.f_blocks.saturating_sub(disk.f_bfree) + disk.f_bavail;
        for (name, help, blocks) in [
            ("agent_sandbox_disk_size_bytes", "The size of the file system that holds the sandboxes.", size),
            ("agent_sandbox_disk_available_bytes", "What is free on that file system.", disk.f_bavail),
        ] {
            scrape.gauge(name, help).set(&[], blocks as f64 * disk.f_frsize as f64);
        }
    }
    scrape
}

fn write_tasks(scrape: &mut Scrape, catalog: &Catalog) {
    let (mut live, endings) = (catalog.entries(), catalog.counts().endings);
    live.retain(|entry| !entry.has_ended);
    let tasks = || live.iter().filter(|entry| entry.task.is_some());
    let are_in = |state| (state, tasks().filter(|entry| read_task_state(entry.state()) == Some(state)).count() as f64);
    scrape
        .gauge("agent_tasks", "Tasks that have not ended.")
        .set_each("state", [Staging, Starting, Running, Killing].map(are_in));
    let ended_in = |state| {
        let counts = endings.iter().filter(|(own, _)| read_task_state(**own) == Some(state));
        (state, counts.map(|(_, count)| count).sum::<u64>() as f64)
    };
    scrape
        .counter("agent_tasks_ended", "Tasks that have ended.")
        .set_each("state", [Finished, Failed, Killed, Error, Dropped, Lost].map(ended_in));

    // Revocable resources are beyond the total, and a shared volume is never used up.
    let is_counted = |entry: &&Resource| !entry.terms.revocable && !entry.terms.is_shared();
    let used = live.iter().flat_map(|entry| entry.resources.iter()).filter(is_counted);
    let used: Quantities = used.map(|entry| (entry.name.clone(), entry.value.quantity())).collect();
    let total = catalog.total().quantities();
    let resources = ResourceLabels::pick(scrape, &total, &used);
    scrape.gauge("agent_resource_capacity", "What the agent has.").set_each("resource", resources.all(&total));
    scrape.gauge("agent_resource_used", "What tasks and executors hold.").set_each("resource", resources.all(&used));
}
