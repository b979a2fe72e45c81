//! The results of a comparison. The JSON is these types as they are.

mod csv;
mod finding;
mod output;
mod page;
mod row;
mod statistics;
mod table;
mod units;

use std::collections::BTreeSet;

use apportion_core::PolicyKind;
use apportion_types::Role;
use serde::Serialize;

use self::finding::Finding;
pub(super) use self::output::OutputOptions;
pub(super) use self::row::{ACTUAL, Grouping, Row};
use super::measure::Metric;
use super::trace::Trace;
use super::workload::{SkipCause, Skipped};
use crate::text::counted;

/// If this share of the jobs or of their CPU time is skipped, the rest may be a much lighter load than the site had.
const MAX_QUIETLY_SKIPPED: f64 = 0.1;
/// Anything above this shows as more than 100%.
const MAX_UTILISATION_PCT: f64 = 100.005;
const MAX_GROUPS_SHOWN: usize = 10;

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub(super) warnings: Vec<String>,
    findings: Vec<Finding>,
    pub(super) deciding_metric: Metric,
    /// The command line that made the report.
    pub(super) command: String,
    workload: String,
    jobs: usize,
    nodes: usize,
    fill_pct: Option<f64>,
    main_resource: &'static str,
    seeds: Vec<u64>,
    pub(super) resamples: Option<Resamples>,
    skipped: Vec<Skipped>,
    pub(super) notes: Vec<String>,
    actual: Option<Row>,
    pub(super) results: Vec<Row>,
    /// Whether each seed has a workload of its own, as with a made-up one or in a fill.
    #[serde(skip)]
    pub(super) are_seeds_samples: bool,
    /// Whether seeds are no samples, and the trace can be cut up to make some.
    #[serde(skip)]
    pub(super) can_resample: bool,
    /// The waits that a terminal is to show. A page shows all.
    #[serde(skip)]
    pub(super) waits_by: Vec<Grouping>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Resamples {
    pub(super) count: u16,
    /// What the trace was cut into.
    pub(super) by: &'static str,
}

impl Report {
    pub(super) fn new(workload: &str, trace: &Trace, fill_pct: Option<f64>, seeds: &[u64]) -> Self {
        let main_resource = trace.main_resource();
        Self {
            warnings: warning_on_skips(trace).into_iter().collect(),
            findings: Vec::new(),
            deciding_metric: fill_pct.map_or(Metric::MeanWait, |_| Metric::Utilisation(main_resource.to_owned())),
            command: String::new(),
            workload: workload.to_owned(),
            jobs: trace.workload.jobs.len(),
            nodes: trace.machine.nodes(),
            fill_pct,
            main_resource,
            seeds: seeds.to_vec(),
            resamples: None,
            skipped: trace.workload.skipped().collect(),
            notes: fill_pct.and_then(|_| note_on_misfits(trace)).into_iter().collect(),
            actual: None,
            results: Vec::new(),
            are_seeds_samples: true,
            can_resample: false,
            waits_by: Vec::new(),
        }
    }

    /// Adds what really happened, with a warning ahead of all others if the nodes could not have done that.
    pub(super) fn set_actual(&mut self, actual: Row) {
        let excesses = actual
            .spreads()
            .filter(|(metric, it)| matches!(metric, Metric::Utilisation(_)) && it.mean > MAX_UTILISATION_PCT);
        let excesses =
            Vec::from_iter(excesses.map(|(metric, it)| format!("{} was {:.2}%", metric.about().title, it.mean)));
        if !excesses.is_empty() {
            let cause = "Nodes are missing from the list, or jobs shared what a replay gives to one at a time, so replayed waits are too long";
            self.warnings.insert(
                0,
                format!("The jobs really held more than these nodes have: {}. {cause}.", excesses.join(", ")),
            );
        }
        self.actual = Some(actual);
    }

    pub(super) fn has_failures(&self) -> bool {
        self.results.iter().any(|row| row.error.is_some())
    }

    fn is_all_skipped(&self) -> bool {
        self.jobs == 0 && !self.skipped.is_empty()
    }

    /// What was run, in a sentence.
    fn summary(&self) -> String {
        let (jobs, nodes) = (counted(self.jobs, "job"), counted(self.nodes, "node"));
        let run = match self.fill_pct {
            Some(percent) => format!("{nodes} filled to {percent}% of their {} from {jobs}", self.main_resource),
            None => format!("{jobs} on {nodes}"),
        };
        let spread = match (self.resamples, self.seeds.len()) {
            (Some(Resamples { count, by }), _) => format!(" ± is the standard deviation of {count} resamples by {by}."),
            (None, 1) => String::new(),
            (None, seeds) => format!(" Means of {seeds} seeds, ± their standard deviation."),
        };
        format!("{run} ({}).{spread}", self.workload)
    }

    /// All that the reader should know before believing the figures.
    fn remarks(&self) -> impl Iterator<Item = String> {
        let skipped = self.skipped.iter().map(|Skipped { cause, rows, jobs, first_line }| {
            let jobs = if jobs > rows { format!(" with {}", counted(*jobs, "job")) } else { String::new() };
            format!("Skipped {}{jobs}, first on line {first_line}: {cause}.", counted(*rows, "row"))
        });
        skipped.chain(self.notes.iter().cloned())
    }

    fn metrics(&self) -> BTreeSet<&Metric> {
        self.results.iter().flat_map(Row::spreads).map(|(metric, _)| metric).collect()
    }

    /// The metrics that a report for people shows, in as many tables as it takes for none to be too wide.
    fn shown_metrics(&self) -> Vec<Vec<&Metric>> {
        let is_shown = |metric: &&Metric| match metric {
            Metric::JobsCompleted => true,
            // With no job, a wait of zero would read as a perfect result.
            _ if self.is_all_skipped() => false,
            _ if **metric == self.deciding_metric => true,
            Metric::MeanWait => self.fill_pct.is_none(),
            Metric::Rounds | Metric::P99Decision => false,
            _ => self.all_rows().filter_map(|row| row.spread(metric)).any(|spread| spread.max > 0.0),
        };
        let is_about_jobs = |&metric: &&Metric| self.fill_pct.is_some() || *metric <= Metric::UnmetGuarantees;
        let (of_jobs, of_cluster) = self.metrics().into_iter().filter(is_shown).partition(is_about_jobs);
        [of_jobs, of_cluster].into_iter().filter(|metrics: &Vec<_>| !metrics.is_empty()).collect()
    }

    /// The groups that a report for people shows, each with its number of jobs, and a title for their table.
    fn shown_groups(&self, grouping: Grouping) -> (Vec<(&str, f64)>, String) {
        let groups = self.results.iter().find(|row| row.error.is_none()).map(|row| &row.groups(grouping).0);
        let mut groups = Vec::from_iter(groups.into_iter().flatten().map(|(name, wait)| (name.as_str(), wait.jobs)));
        let mut title = format!("Mean wait by {}", grouping.name());
        if grouping != Grouping::Size {
            groups.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            if groups.len() > MAX_GROUPS_SHOWN {
                title += &format!(", for the {MAX_GROUPS_SHOWN} of {} with the most jobs", groups.len());
                groups.truncate(MAX_GROUPS_SHOWN);
            }
        }
        (groups, title)
    }

    /// What really happened, and then the results.
    fn all_rows(&self) -> impl Iterator<Item = &Row> {
        self.actual.iter().chain(&self.results)
    }

    fn is_actual(&self, row: &Row) -> bool {
        self.actual.as_ref().is_some_and(|actual| std::ptr::eq(actual, row))
    }

    /// In the order of the results.
    fn loads(&self) -> Vec<f64> {
        let mut loads = Vec::from_iter(self.results.iter().map(|row| row.load));
        loads.dedup();
        loads
    }

    /// The load that is nearest to the workload's own.
    fn plainest_load(&self) -> f64 {
        self.loads().into_iter().min_by(|a, b| a.ln().abs().total_cmp(&b.ln().abs())).unwrap_or(1.0)
    }

    /// What a sentence about one load starts with, if there are several.
    fn load_prefix(&self, load: f64) -> String {
        if self.loads().len() > 1 { format!("Load {load}: ") } else { String::new() }
    }

    /// The policies that tell a row from the others.
    fn label(&self, row: &Row) -> String {
        Vec::from_iter(self.varied_kinds().into_iter().map(|kind| row.policies()[kind])).join(" + ")
    }

    fn label_with_load(&self, row: &Row) -> String {
        self.label(row) + &self.load_suffix(row)
    }

    fn full_label(&self, row: &Row) -> String {
        row.policies().join(", ") + &self.load_suffix(row)
    }

    fn load_suffix(&self, row: &Row) -> String {
        if self.loads().len() > 1 { format!(" at load {}", row.load) } else { String::new() }
    }

    /// As in `allocator + placer`.
    fn varied_kind_names(&self) -> String {
        Vec::from_iter(self.varied_kinds().into_iter().map(|kind| PolicyKind::ALL[kind].as_str())).join(" + ")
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

fn warning_on_skips(trace: &Trace) -> Option<String> {
    let (jobs, cpu_time) = trace.workload.skipped_shares();
    let skipped = trace.workload.skipped().filter(|it| it.cause != SkipCause::Repeated);
    let commonest = skipped.max_by_key(|it| it.jobs).filter(|_| jobs.max(cpu_time) >= MAX_QUIETLY_SKIPPED)?;
    let work = if cpu_time > 0.0 { format!(", with {:.0}% of the CPU time,", 100.0 * cpu_time) } else { String::new() };
    Some(format!(
        "{:.0}% of the jobs{work} were skipped, so these results are for part of the trace only. The commonest cause: {}.",
        100.0 * jobs,
        commonest.cause
    ))
}

/// A fill does not skip them, since they count towards the load.
fn note_on_misfits(trace: &Trace) -> Option<String> {
    let mut misfits = trace.workload.shapes();
    misfits.retain(|shape, _| trace.machine.obstacle(shape, &Role::default()) == Some(SkipCause::FitsNoNode));
    let first = trace.workload.jobs.iter().find(|job| misfits.contains_key(&*job.shape))?.line;
    let jobs = counted(misfits.values().sum::<u64>() as usize, "job");
    Some(format!("Always dropped: {jobs}, first on line {first}: {}.", SkipCause::FitsNoNode))
}
