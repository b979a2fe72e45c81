//! The results of a comparison. The JSON is these types as they are.

mod chart;
mod csv;
mod html;
mod output;
mod row;
mod table;

use std::collections::BTreeSet;

use apportion_core::PolicyKind;
use serde::Serialize;

pub(super) use self::output::OutputOptions;
pub(super) use self::row::Row;
use super::measure::Metric;
use super::trace::Trace;
use super::workload::{SkipCause, Skipped};
use crate::text::counted;

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    workload: String,
    jobs: usize,
    nodes: usize,
    fill_pct: Option<f64>,
    main_resource: &'static str,
    seeds: Vec<u64>,
    skipped: Vec<Skipped>,
    pub(super) notes: Vec<String>,
    pub(super) results: Vec<Row>,
}

impl Report {
    pub(super) fn new(workload: &str, trace: &Trace, fill_pct: Option<f64>, seeds: &[u64]) -> Self {
        Self {
            workload: workload.to_owned(),
            jobs: trace.workload.jobs.len(),
            nodes: trace.machine.nodes(),
            fill_pct,
            main_resource: trace.main_resource(),
            seeds: seeds.to_vec(),
            skipped: trace.workload.skipped().collect(),
            notes: fill_pct.and_then(|_| note_on_misfits(trace)).into_iter().collect(),
            results: Vec::new(),
        }
    }

    pub(super) fn has_failures(&self) -> bool {
        self.results.iter().any(|row| row.error.is_some())
    }

    /// What was run, in a sentence.
    fn summary(&self) -> String {
        let (jobs, nodes) = (counted(self.jobs, "job"), counted(self.nodes, "node"));
        let run = match self.fill_pct {
            Some(percent) => format!("{nodes} filled to {percent}% of their {} from {jobs}", self.main_resource),
            None => format!("{jobs} on {nodes}"),
        };
        match self.seeds.len() {
            1 => format!("{run} ({}).", self.workload),
            seeds => format!("{run} ({}). Means of {seeds} seeds, ± their standard deviation.", self.workload),
        }
    }

    /// All that the reader should know before believing the figures.
    fn remarks(&self) -> impl Iterator<Item = String> {
        let skipped = self.skipped.iter().map(|Skipped { cause, rows, first_line }| {
            format!("Skipped {}, first on line {first_line}: {cause}.", counted(*rows, "row"))
        });
        skipped.chain(self.notes.iter().cloned())
    }

    fn metrics(&self) -> BTreeSet<&Metric> {
        self.results.iter().flat_map(Row::spreads).map(|(metric, _)| metric).collect()
    }

    /// The metrics that a report for people shows.
    fn shown_metrics(&self) -> Vec<&Metric> {
        let is_shown = |metric: &&Metric| match metric {
            Metric::JobsCompleted => true,
            Metric::MeanWait => self.fill_pct.is_none(),
            Metric::Rounds | Metric::P99Decision => false,
            _ => self.results.iter().filter_map(|row| row.spread(metric)).any(|spread| spread.max > 0.0),
        };
        self.metrics().into_iter().filter(is_shown).collect()
    }

    /// The kinds of policy that tell the rows apart, as indexes into [`PolicyKind::ALL`]. With one row, all.
    fn varied_kinds(&self) -> Vec<usize> {
        let kinds = 0..PolicyKind::ALL.len();
        let varies =
            |&kind: &usize| self.results.windows(2).any(|two| two[0].policies()[kind] != two[1].policies()[kind]);
        let varied: Vec<_> = kinds.clone().filter(varies).collect();
        if varied.is_empty() { kinds.collect() } else { varied }
    }

    /// Names the policies that all rows have in common.
    fn common_policies(&self) -> Option<String> {
        let (varied, policies) = (self.varied_kinds(), self.results.first()?.policies());
        let common = (0..policies.len()).filter(|kind| !varied.contains(kind));
        let common: Vec<_> = common.map(|kind| format!("the {} {}", PolicyKind::ALL[kind], policies[kind])).collect();
        (!common.is_empty()).then(|| format!("All with {}.", common.join(" and ")))
    }
}

/// A fill does not skip them, since they count towards the load.
fn note_on_misfits(trace: &Trace) -> Option<String> {
    let jobs = trace.workload.jobs.iter().zip(trace.obstacles());
    let lines: Vec<_> = jobs.filter(|(_, it)| *it == Some(SkipCause::FitsNoNode)).map(|(job, _)| job.line).collect();
    let (jobs, first) = (counted(lines.len(), "job"), lines.first()?);
    Some(format!("Always dropped: {jobs}, first on line {first}: {}.", SkipCause::FitsNoNode))
}
