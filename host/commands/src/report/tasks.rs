use anyhow::Result;
use apportion_proto::v1;
use apportion_views::Task;
use clap::Args;

use super::cells::{elapsed, labelled, optional, yes_or_no};
use crate::filter::Filter;
use crate::master::Options;
use crate::output::{Table, note};

#[derive(Debug, Args)]
pub struct Query {
    /// A job's id or name, or a task's id [default: all tasks]
    id: Option<String>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    options: Options,
}

pub(crate) async fn show(Query { id, filter, options }: Query) -> Result<()> {
    let (id, filter) = (id.unwrap_or_default(), Some(filter.into_message()?));
    let master = options.connect().await?;
    let v1::ListTasksResponse { tasks, forgotten_tasks, .. } = master.answer(master.list_tasks(&id, filter)).await?;
    if forgotten_tasks > 0 {
        let way_out = "`explain` lists the indices that did not finish";
        note(format_args!("apportion: the master has forgotten {forgotten_tasks} of the job's tasks; {way_out}"));
    }
    let tasks = tasks.into_iter().map(Task::read).collect::<Result<_, _>>()?;
    options.print_list("tasks", tasks, |tasks| {
        Table::new([
            "ID",
            "NAME",
            "ROLE",
            "STATE",
            "EXIT",
            "TIME",
            "HOST",
            "RESOURCES",
            "CPU TIME",
            "PEAK MEM",
            "MESSAGE",
        ])
        .align_right([4, 5, 8, 9])
        .with_rows(tasks.iter().map(row))
        .or_if_empty("No tasks.")
    })
}

pub(super) fn details(task: &Task) -> String {
    labelled([
        ("Task", task.id.clone()),
        ("Job", optional(task.job_id.as_ref())),
        ("Framework", task.framework_id.clone()),
        ("Role", task.role.clone()),
        ("Host", optional(task.hostname.as_ref())),
        ("Resources", task.resources.text()),
        ("CPU time", cpu_time(task)),
        ("Peak mem", peak_mem(task)),
        ("State", task.state.clone()),
        ("Healthy", optional(task.healthy.map(yes_or_no))),
        ("Reason", optional(task.reason.as_ref())),
        ("Exit code", optional(task.exit_code)),
        ("Message", optional(task.message.as_ref())),
    ])
}

fn cpu_time(task: &Task) -> String {
    optional(
        task.cpu_seconds
            .map(|seconds| if seconds < 60.0 { format!("{seconds:.1}s") } else { elapsed(0.0, Some(seconds)) }),
    )
}

fn peak_mem(task: &Task) -> String {
    optional(task.peak_mem.map(|mebibytes| format!("{mebibytes:.0}MiB")))
}

fn row(task: &Task) -> [String; 11] {
    [
        task.id.clone(),
        task.name.clone(),
        task.role.clone(),
        task.state.clone(),
        optional(task.exit_code),
        elapsed(task.launched_at, task.ended_at),
        optional(task.hostname.as_ref()),
        task.resources.text(),
        cpu_time(task),
        peak_mem(task),
        optional(task.message.as_ref()),
    ]
}
