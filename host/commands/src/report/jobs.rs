use anyhow::Result;
use apportion_views::{Job, each};
use clap::Args;

use super::cells::{elapsed, labelled, optional};
use crate::filter::Filter;
use crate::master::Options;
use crate::output::Table;

#[derive(Debug, Args)]
pub struct Query {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    options: Options,
}

pub(crate) async fn show(Query { filter, options }: Query) -> Result<()> {
    let (filter, master) = (filter.into_message()?, options.connect().await?);
    let is_filtered = filter != Default::default();
    let if_none = if is_filtered { "No job matches." } else { "No jobs. Submit one with `apportion run`." };
    let jobs = master.jobs(filter).await?;
    options.print_list("jobs", each(jobs), |jobs| table(jobs).or_if_empty(if_none))
}

fn table(jobs: &[Job]) -> Table {
    Table::new([
        "ID", "NAME", "ROLE", "STATE", "HELD", "LIVE", "FINISHED", "FAILED", "KILLED", "EXIT", "AGE", "USER", "SIZE",
        "REASON",
    ])
    .align_right(4..11)
    .with_rows(jobs.iter().map(row))
}

pub(super) fn details(job: &Job) -> String {
    let Job { count, waiting_tasks, live_tasks, finished_tasks, .. } = job;
    let remark = |count: u32, what: &str| if count > 0 { format!(" ({count} {what})") } else { String::new() };
    let (held, away) = (remark(job.held_tasks, "with room held"), remark(job.unreachable_tasks, "unreachable"));
    let killed = if job.killed_tasks > 0 { format!(", {} killed", job.killed_tasks) } else { String::new() };
    let ended = format!("{finished_tasks} finished, {} failed{killed}", failed_unkilled(job));
    let kind = if job.gang {
        ", as a gang"
    } else if job.service {
        ", as a service"
    } else {
        ""
    };
    labelled([
        ("Job", job.id.clone()),
        ("Name", job.name.clone()),
        ("User", optional(job.owner.as_ref())),
        ("Role", job.role.clone()),
        ("Labels", Vec::from_iter(job.labels.iter().map(|(key, value)| format!("{key}={value}"))).join(", ")),
        ("Size", format!("{count} x {}{}", job.size, kind)),
        ("Indices", optional(job.array.as_ref())),
        ("Time limit", optional(job.time_limit_seconds.map(|limit| elapsed(0.0, Some(limit))))),
        ("State", format!("{}{}", job.state, if job.on_hold { ", on hold" } else { "" })),
        ("Tasks", format!("{waiting_tasks} waiting{held}, {live_tasks} live{away}, {ended}")),
        ("Requeued", optional(Some(job.requeued_tasks).filter(|&requeued| requeued > 0))),
        ("Retried", optional(Some(job.retried_tasks).filter(|&retried| retried > 0))),
        ("Exit code", optional(real_exit_code(job))),
    ])
}

/// `failed_tasks` counts killed tasks too, which is not what people mean by the word.
fn failed_unkilled(job: &Job) -> u32 {
    job.failed_tasks.saturating_sub(job.killed_tasks)
}

/// Leaves out the 1 that stands in where no process gave a code.
fn real_exit_code(job: &Job) -> Option<i32> {
    let of_failure = job.first_failure.as_ref().and_then(|failure| failure.exit_code);
    job.exit_code.filter(|&code| code == 0 || Some(code) == of_failure)
}

pub(crate) fn reason(job: &Job) -> Option<String> {
    let away = (job.unreachable_tasks > 0).then(|| format!("{} unreachable", job.unreachable_tasks));
    let failure = job.first_failure.as_ref().filter(|it| job.state != "killed" && !it.task_id.is_empty());
    job.waiting_reason
        .clone()
        .or(job.end_reason.clone())
        .or(away)
        .or(failure.map(|it| format!("task {}: {}", it.task_id, it.message)))
}

fn row(job: &Job) -> [String; 14] {
    [
        job.id.clone(),
        job.name.clone(),
        job.role.clone(),
        job.state.clone(),
        job.held_tasks.to_string(),
        job.live_tasks.to_string(),
        format!("{}/{}", job.finished_tasks, job.count),
        failed_unkilled(job).to_string(),
        job.killed_tasks.to_string(),
        optional(real_exit_code(job)),
        elapsed(job.submitted_at, None),
        optional(job.owner.as_ref()),
        job.size.to_string(),
        optional(reason(job)),
    ]
}

#[cfg(test)]
mod tests {
    use apportion_proto::v1;
    use serde_json::json;

    use super::*;

    #[test]
    fn json_names_states_in_words_and_absence_as_null() {
        let job = |state| json!(Job::from(v1::Job { state, ..Default::default() }));
        let waiting = job(v1::JobState::Waiting.into());
        assert_eq!((&waiting["state"], &waiting["role"]), (&json!("waiting"), &json!("*")));
        assert_eq!(waiting.get("waiting_reason"), Some(&json!(null)));
        assert_eq!(job(99)["state"], "unknown");
    }

    #[test]
    fn the_table_counts_failed_tasks() {
        let job =
            v1::Job { id: "j".into(), name: "n".into(), finished_tasks: 1, failed_tasks: 7, ..Default::default() };
        let table = table(&[job.into()]).to_string();
        let column: Vec<_> = table.lines().filter_map(|line| line.split_whitespace().nth(7)).collect();
        assert_eq!(column, ["FAILED", "7"]);
    }
}
