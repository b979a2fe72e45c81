//! The page's tables. Each has a line for each combination, so that it stays readable however many there are.

use apportion_terminal::output::escape;
use maud::{Markup, html};

use super::chart;
use crate::compare::measure::{About, Better, Metric, Unit};
use crate::compare::report::units::{number_like, quantity, signed};
use crate::compare::report::{Grouping, Report, Row};

impl Report {
    pub(super) fn ranking_table(&self) -> Markup {
        let metric = &self.deciding_metric;
        let About { title, unit, better, .. } = metric.about();
        let has_differences = self.results.iter().any(|row| row.difference.is_some());
        let headings = html! {
            th.left colspan="2" scope="col" { (escape(&title)) }
            @if has_differences { th.left colspan="4" scope="col" { "Difference from the baseline" } }
        };
        let cells = |row: &Row, rivals: &[&Row]| {
            let longest =
                rivals.iter().copied().chain(&self.actual).filter_map(|it| it.mean(metric)).fold(0.0, f64::max);
            let difference = row.difference_in(metric);
            html! {
                (self.metric_cell(row, rivals, metric))
                td.plot { (chart::bar(row.mean(metric).unwrap_or(0.0), longest)) }
                @if has_differences {
                    td { @if let Some(difference) = difference { (signed(difference.mean, unit)) } }
                    td.plot { (chart::interval(difference, range_of_differences(rivals, metric))) }
                    td { @if let Some((low, high)) = difference.and_then(|it| it.interval) {
                        small { (signed(low, unit)) " to " (signed(high, unit)) }
                    } }
                    td.left.(self.verdict(row).replace(' ', "-")) { (self.verdict(row)) }
                }
            }
        };
        let has_intervals =
            self.results.iter().any(|row| row.difference_in(metric).is_some_and(|it| it.interval.is_some()));
        html! {
            h2 { "Ranking" }
            p.hint {
                (escape(&title)) " decides, and " @if better == Better::Higher { "higher" } @else { "lower" } " is better."
                @if has_intervals { " The lines are 95% confidence intervals of the paired differences." }
            }
            (self.table_of(headings, cells))
        }
    }

    pub(super) fn metric_tables(&self) -> Markup {
        html! {
            h2 { "All figures" }
            @if self.results.len() > 1 && self.fill_pct.is_none() { p.hint { "The best of each column is in bold." } }
            @for metrics in self.shown_metrics() {
                (self.table_of(
                    html! { @for metric in &metrics { th scope="col" { (escape(&metric.about().title)) } } },
                    |row, rivals| html! { @for metric in &metrics { (self.metric_cell(row, rivals, metric)) } },
                ))
            }
        }
    }

    pub(super) fn group_table(&self, grouping: Grouping) -> Markup {
        let (groups, title) = self.shown_groups(grouping);
        // In many logs each user is a role.
        let is_repeat = grouping == Grouping::Role && groups == self.shown_groups(Grouping::User).0;
        let headings = html! {
            @for (name, jobs) in &groups { th scope="col" { (escape(name)) br; small { (format!("{jobs:.0}")) " jobs" } } }
        };
        let cells = |row: &Row, rivals: &[&Row]| {
            html! {
                @for (name, _) in &groups {
                    @let wait = |row: &Row| row.groups(grouping).get(name).map(|it| it.mean_wait_s);
                    @let best = best(rivals.iter().filter_map(|row| wait(row)), Unit::Seconds, Better::Lower);
                    (cell(wait(row).map(|wait| (wait, 0.0)), Unit::Seconds, best.filter(|_| !self.is_actual(row))))
                }
            }
        };
        html! { @if groups.len() > 1 && !is_repeat { h2 { (title) } (self.table_of(headings, cells)) } }
    }

    /// What really happened, and then for each load its rows, best first. `cells` also gets all the rows at that load.
    fn table_of(&self, headings: Markup, cells: impl Fn(&Row, &[&Row]) -> Markup) -> Markup {
        let loads = self.loads();
        html! {
            .scroll { table {
                thead { tr { th scope="col" { (self.varied_kind_names()) } (headings) } }
                @for &load in &loads {
                    @let rows = self.ranking(load);
                    tbody {
                        @if loads.len() > 1 { tr.load { th colspan="99" scope="rowgroup" { "Load " (load) } } }
                        @if let Some(actual) = self.actual.as_ref().filter(|_| load == self.plainest_load()) {
                            tr.actual {
                                th scope="row" { "What really happened" @if load != 1.0 { ", at load 1" } }
                                (cells(actual, &rows))
                            }
                        }
                        @for row in &rows {
                            tr.baseline[row.is_baseline && rows.len() > 1] {
                                th scope="row" { (escape(&self.label(row))) }
                                (cells(row, &rows))
                            }
                        }
                    }
                }
            } }
        }
    }

    fn metric_cell(&self, row: &Row, rivals: &[&Row], metric: &Metric) -> Markup {
        let About { unit, better, .. } = metric.about();
        // A poor packer places more of the small tasks, and sooner, so in a fill only one figure says who is best.
        let counts = !self.is_actual(row) && (self.fill_pct.is_none() || *metric == self.deciding_metric);
        let best = best(rivals.iter().filter_map(|row| row.mean(metric)), unit, better);
        cell(row.estimate(metric), unit, best.filter(|_| counts))
    }
}

/// From the least end of any interval to the greatest, and zero.
fn range_of_differences(rows: &[&Row], metric: &Metric) -> (f64, f64) {
    let ranges =
        rows.iter().filter_map(|row| row.difference_in(metric)).map(|it| it.interval.unwrap_or((it.mean, it.mean)));
    ranges.fold((0.0, 0.0), |(least, most), (low, high)| (low.min(least), high.max(most)))
}

/// The best value as it is written, unless all read the same.
fn best(mut values: impl Iterator<Item = f64> + Clone, unit: Unit, better: Better) -> Option<String> {
    let best = quantity(values.clone().reduce(if better == Better::Higher { f64::max } else { f64::min })?, unit);
    values.any(|value| quantity(value, unit) != best).then_some(best)
}

/// From a mean and its standard deviation.
fn cell(value: Option<(f64, f64)>, unit: Unit, best: Option<String>) -> Markup {
    html! {
        td { @if let Some((mean, std_dev)) = value {
            @let text = quantity(mean, unit);
            @if best.as_ref() == Some(&text) { strong { (text) } } @else { (text) }
            @if std_dev > 0.0 { " " small { "±" (number_like(std_dev, mean, unit)) } }
        } }
    }
}
