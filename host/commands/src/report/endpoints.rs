use anyhow::Result;
use apportion_proto::v1;
use apportion_views::Task;
use serde::Serialize;

use super::cells::{optional, yes_or_no};
use crate::control::OneJob;
use crate::output::Table;

/// As many as a task is told of.
const MAX_PORTS: usize = 4096;

#[derive(Serialize)]
struct Endpoint {
    task_id: String,
    index: Option<u32>,
    hostname: Option<String>,
    address: Option<String>,
    ports: Vec<u64>,
    healthy: Option<bool>,
}

pub(crate) async fn show(OneJob { job, options }: OneJob) -> Result<()> {
    let master = options.connect().await?;
    let filter = Some(v1::Filter { states: vec!["running".to_owned()], ..Default::default() });
    let tasks = master.answer(master.list_tasks(&job, filter)).await?.tasks;
    let endpoint = |Task { id, index, hostname, address, resources, healthy, .. }| Endpoint {
        task_id: id,
        index,
        hostname,
        address,
        ports: resources.ports().take(MAX_PORTS).collect(),
        healthy,
    };
    let mut endpoints = tasks.into_iter().map(|task| Task::read(task).map(endpoint)).collect::<Result<Vec<_>, _>>()?;
    endpoints.sort_by_key(|endpoint| endpoint.index);
    options.print_list("endpoints", endpoints, |endpoints| {
        Table::new(["TASK", "HOST", "ADDRESS", "PORTS", "HEALTHY"])
            .with_rows(endpoints.iter().map(row))
            .or_if_empty("None of its tasks is running.")
    })
}

fn row(endpoint: &Endpoint) -> [String; 5] {
    [
        endpoint.task_id.clone(),
        optional(endpoint.hostname.as_ref()),
        optional(endpoint.address.as_ref()),
        Vec::from_iter(endpoint.ports.iter().map(u64::to_string)).join(","),
        optional(endpoint.healthy.map(yes_or_no)),
    ]
}
