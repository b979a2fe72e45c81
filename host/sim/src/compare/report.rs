//! The results of a comparison, as JSON and as text.

use std::fmt;

use anyhow::Result;
use apportion_ctl::output::{Table, escape};
use serde::Serialize;

use super::machine::Machine;
use super::metrics::Metrics;
use super::workload::{Skipped, Workload};

type Column = (&'static str, fn(&Metrics) -> String);

const POLICY_HEADINGS: [&str; 3] = ["ALLOCATOR", "PLACER", "RECLAIMER"];
const METRIC_COLUMNS: [Column; 9] = [
    ("JOBS", |metrics| metrics.jobs_completed.to_string()),
    ("MEAN WAIT", |metrics| seconds(metrics.mean_wait_s)),
    ("MEDIAN", |metrics| seconds(metrics.median_wait_s)),
    ("P99", |metrics| seconds(metrics.p99_wait_s)),
    ("SLOWDOWN", |metrics| format!("{:.2}", metrics.mean_bounded_slowdown)),
    ("CPU", |metrics| format!("{:.1}%", metrics.cpu_utilisation_pct)),
    ("GPU", |metrics| format!("{:.2}%", metrics.gpu_allocation_pct)),
    ("MAKESPAN", |metrics| seconds(metrics.makespan_s)),
    ("DECISION", |metrics| format!("{:.0} µs", metrics.mean_decision_us)),
];

fn seconds(seconds: f64) -> String {
    let decimals = usize::from(seconds < 100.0);
    format!("{seconds:.decimals$} s")
}

#[derive(Debug, Serialize)]
pub(super) struct Report {
    jobs: usize,
    nodes: u32,
    skipped: Vec<Skipped>,
    pub(super) results: Vec<Row>,
}

/// One combination of policies. It has either metrics or an error.
#[derive(Debug, Serialize)]
pub(super) struct Row {
    allocator: String,
    placer: String,
    reclaimer: String,
    metrics: Option<Metrics>,
    error: Option<String>,
}

impl Row {
    pub(super) fn new(policies: [&str; 3], result: Result<Metrics>) -> Self {
        let [allocator, placer, reclaimer] = policies.map(str::to_owned);
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        Self { allocator, placer, reclaimer, metrics: result.ok(), error }
    }

    fn cells(&self) -> impl Iterator<Item = String> {
        let metrics = METRIC_COLUMNS.map(|(_, cell)| self.metrics.as_ref().map(cell).unwrap_or_default());
        [&self.allocator, &self.placer, &self.reclaimer].into_iter().cloned().chain(metrics)
    }
}

impl Report {
    pub(super) fn new(machine: &Machine, workload: &Workload) -> Self {
        let skipped = workload.skipped().collect();
        Self { jobs: workload.jobs.len(), nodes: machine.nodes(), skipped, results: Vec::new() }
    }

    pub(super) fn has_failures(&self) -> bool {
        self.results.iter().any(|row| row.error.is_some())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} on {}.", counted(self.jobs, "job"), counted(self.nodes as usize, "node"))?;
        for Skipped { cause, rows, first_line } in &self.skipped {
            writeln!(f, "Skipped {}, first on line {first_line}: {cause}.", counted(*rows, "row"))?;
        }
        let table = Table::new(POLICY_HEADINGS.into_iter().chain(METRIC_COLUMNS.map(|(heading, _)| heading)))
            .align_right((POLICY_HEADINGS.len()..).take(METRIC_COLUMNS.len()))
            .with_rows(self.results.iter().map(Row::cells));
        write!(f, "\n{table}")?;
        for Row { allocator, placer, reclaimer, error, .. } in &self.results {
            if let Some(error) = error {
                write!(f, "\n\nFAILED {}", escape(&format!("{allocator}, {placer}, {reclaimer}: {error}")))?;
            }
        }
        Ok(())
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
