use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use apportion_proto::v1::{self, get_usage_response::Row};
use apportion_types::parse_duration;
use apportion_views::non_empty;
use clap::{Args, ValueEnum};
use serde_json::json;

use super::cells::timestamp;
use crate::master::Options;
use crate::output::{Table, csv_text, print, print_json};

/// The table has these in gibibytes, which keeps the figures short.
const SIZES: [&str; 2] = ["mem", "disk"];

#[derive(Debug, Args)]
pub struct Query {
    /// What to sum by
    #[arg(long, value_enum, default_value_t = By::Role)]
    by: By,
    /// How far back to go. Days are whole, and in UTC
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration, allow_hyphen_values = true)]
    since: Duration,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum By {
    Role,
    User,
}

pub(crate) async fn show(Query { by, since, csv, options }: Query) -> Result<()> {
    let master = options.connect().await?;
    let request = v1::GetUsageRequest { since_seconds: since.as_secs_f64(), by_owner: by == By::User };
    let rows = master.answer(master.client().get_usage(request)).await?.rows;
    let by = if by == By::User { "user" } else { "role" };
    let resources = BTreeSet::from_iter(rows.iter().flat_map(|row| row.hours.keys()).map(String::as_str));
    if options.json {
        let object = |row: &Row| {
            let Row { hours, ended_tasks, cpu_time_hours, .. } = row;
            let name = non_empty(row.name.clone());
            json!({ "day": day(row), by: name, "hours": hours, "ended_tasks": ended_tasks, "cpu_time_hours": cpu_time_hours })
        };
        print_json(&json!({ "usage": Vec::from_iter(rows.iter().map(object)) }))
    } else if csv {
        print(spreadsheet(by, &resources, &rows)?.trim_end())
    } else {
        print(table(by, &resources, &rows))
    }
}

fn day(row: &Row) -> String {
    timestamp(row.day).split('T').next().unwrap_or_default().to_owned()
}

fn hours(row: &Row, resource: &str) -> f64 {
    row.hours.get(resource).copied().unwrap_or(0.0)
}

fn spreadsheet(by: &str, resources: &BTreeSet<&str>, rows: &[Row]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let headings = resources.iter().map(|resource| csv_text(&format!("{resource}_hours")));
    writer.write_record(["day", by, "ended_tasks", "cpu_time_hours"].map(str::to_owned).into_iter().chain(headings))?;
    for row in rows {
        let cells = [day(row), csv_text(&row.name), row.ended_tasks.to_string(), row.cpu_time_hours.to_string()];
        writer.write_record(cells.into_iter().chain(resources.iter().map(|it| hours(row, it).to_string())))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// With a total for each name, if there are several days.
fn table(by: &str, resources: &BTreeSet<&str>, rows: &[Row]) -> String {
    let mut totals = BTreeMap::<&str, Row>::new();
    for row in rows.iter().filter(|_| rows.first().map(day) != rows.last().map(day)) {
        let total = totals.entry(&row.name).or_insert_with(|| Row { name: row.name.clone(), ..Row::default() });
        row.hours.iter().for_each(|(resource, hours)| *total.hours.entry(resource.clone()).or_default() += hours);
        total.ended_tasks += row.ended_tasks;
        total.cpu_time_hours += row.cpu_time_hours;
    }
    let unit = |resource: &str| if SIZES.contains(&resource) { ("GiB h", 1024.0) } else { ("h", 1.0) };
    let cells = |(day, row): (String, &Row)| {
        let amounts =
            resources.iter().map(|resource| hours(row, resource) / unit(resource).1).chain([row.cpu_time_hours]);
        let opening = [day, row.name.clone(), row.ended_tasks.to_string()];
        Vec::from_iter(opening.into_iter().chain(amounts.map(|hours| format!("{hours:.3}"))))
    };
    let headings = resources.iter().map(|resource| format!("{} ({})", resource.to_uppercase(), unit(resource).0));
    let headings = ["DAY".to_owned(), by.to_uppercase(), "TASKS".to_owned()].into_iter().chain(headings);
    let rows = rows.iter().map(|row| (day(row), row)).chain(totals.values().map(|row| ("total".to_owned(), row)));
    Table::new(headings.chain(["CPU TIME (h)".to_owned()]))
        .align_right(2..resources.len() + 4)
        .with_rows(rows.map(cells))
        .or_if_empty("No task has run in that time.")
}
