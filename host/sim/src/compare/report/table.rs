//! The report in a terminal.

use std::fmt;

use apportion_core::PolicyKind;
use apportion_terminal::output::{Table, escape};

use super::units::signed;
use super::{ACTUAL, Grouping, Report, Row};
use crate::compare::measure::{Metric, Unit};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = |lines: &mut dyn Iterator<Item = String>| {
            Vec::from_iter(lines.map(|line| escape(&line).into_owned())).join("\n")
        };
        let mut parts = vec![lines(&mut self.warning_lines())];
        for finding in &self.findings {
            let headline = format!("{}{}", self.load_prefix(finding.load), finding.headline);
            parts.push(lines(&mut [headline].into_iter().chain(finding.details.iter().cloned())));
        }
        parts.push(lines(&mut [self.summary()].into_iter().chain(self.common_policies()).chain(self.remarks())));
        parts.extend(self.shown_metrics().iter().map(|metrics| self.metric_table(metrics).to_string()));
        parts.extend(self.difference_table());
        parts.extend(self.waits_by.iter().map(|&grouping| self.wait_table(grouping)));
        for row in &self.results {
            parts.extend(
                row.error.iter().map(|error| escape(&format!("FAILED {}: {error}", self.full_label(row))).into()),
            );
        }
        parts.retain(|part| !part.is_empty());
        f.write_str(&parts.join("\n\n"))
    }
}

impl Report {
    pub(super) fn warning_lines(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().map(|warning| format!("WARNING: {warning}"))
    }

    fn metric_table(&self, metrics: &[&Metric]) -> Table {
        let cells = |row: &Row| {
            let cell = |metric: &&Metric| row.estimate(metric).map(|value| cell(value, metric.about().unit));
            metrics.iter().map(cell).map(Option::unwrap_or_default).collect()
        };
        self.table(self.all_rows(), metrics.iter().map(|metric| metric.about().heading).collect(), cells)
    }

    fn difference_table(&self) -> Option<String> {
        let (metric, about) = (&self.deciding_metric, self.deciding_metric.about());
        self.results.iter().find_map(|row| row.difference_in(metric)?.interval)?;
        let cells = |row: &Row| {
            let difference = row.difference_in(metric);
            let interval = difference.and_then(|it| it.interval);
            let interval =
                interval.map(|(low, high)| format!("{} to {}", signed(low, about.unit), signed(high, about.unit)));
            let mean = difference.map(|it| signed(it.mean, about.unit));
            vec![mean.unwrap_or_default(), interval.unwrap_or_default(), self.verdict(row).to_owned()]
        };
        let headings = ["DIFFERENCE", "95% INTERVAL", "VERDICT"].map(str::to_owned).into();
        Some(format!("{} against the baseline:\n{}", escape(&about.title), self.table(&self.results, headings, cells)))
    }

    fn wait_table(&self, grouping: Grouping) -> String {
        let (groups, title) = self.shown_groups(grouping);
        if groups.is_empty() {
            return format!("No job has a known {}.", grouping.name());
        }
        let cells = |row: &Row| {
            let wait = |(name, _): &(&str, f64)| row.groups(grouping).get(name).map(|it| (it.mean_wait_s, 0.0));
            groups.iter().map(|group| wait(group).map(|it| cell(it, Unit::Seconds)).unwrap_or_default()).collect()
        };
        let headings = groups.iter().map(|(name, _)| escape(name).into_owned()).collect();
        format!("{title}:\n{}", self.table(self.all_rows(), headings, cells))
    }

    /// Each line starts with what tells its row from the others.
    fn table<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a Row>,
        headings: Vec<String>,
        cells: impl Fn(&Row) -> Vec<String>,
    ) -> Table {
        let (kinds, has_loads) = (self.varied_kinds(), self.loads() != [1.0]);
        let line = |row: &Row| {
            let policy = |(column, &kind): (usize, &usize)| match row.policies()[kind] {
                ACTUAL if column > 0 => String::new(),
                label => label.to_owned(),
            };
            let policies = kinds.iter().enumerate().map(policy);
            Vec::from_iter(policies.chain(has_loads.then(|| row.load.to_string())).chain(cells(row)))
        };
        let names = kinds.iter().map(|&kind| PolicyKind::ALL[kind].as_str().to_uppercase());
        let names = Vec::from_iter(names.chain(has_loads.then(|| "LOAD".to_owned())).chain(headings));
        Table::new(&names).align_right(kinds.len()..names.len()).with_rows(rows.into_iter().map(line))
    }
}

fn cell((mean, std_dev): (f64, f64), unit: Unit) -> String {
    let (decimals, suffix) = match unit {
        Unit::Count => (0, ""),
        Unit::Ratio => (2, ""),
        Unit::Percent => (2, "%"),
        Unit::Seconds => (usize::from(mean < 100.0), " s"),
        Unit::Microseconds => (0, " µs"),
    };
    let spread = if std_dev > 0.0 { format!(" ±{std_dev:.decimals$}") } else { String::new() };
    format!("{mean:.decimals$}{spread}{suffix}")
}
