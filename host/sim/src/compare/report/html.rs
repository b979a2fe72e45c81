//! The report as one page, with no scripts and no requests. The templates escape all that is put into them.

use std::collections::BTreeMap;

use apportion_terminal::output::escape;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{self, Series};
use super::row::Spread;
use super::{Report, Row};
use crate::compare::measure::{About, Better, Curve, Metric, Unit};

const STYLE: &str = include_str!("style.css");
const MAX_ROLES_SHOWN: usize = 10;

struct Page<'a> {
    report: &'a Report,
    /// The rows whose runs did not fail.
    rows: Vec<(Series, &'a Row)>,
}

impl Report {
    pub(crate) fn to_html(&self) -> String {
        let kinds = self.varied_kinds();
        let label = |row: &Row| kinds.iter().map(|&kind| row.policies()[kind]).collect::<Vec<_>>().join(" + ");
        let rows = self.results.iter().filter(|row| row.error.is_none()).enumerate();
        let rows = rows.map(|(index, row)| (Series { index, label: escape(&label(row)).into_owned() }, row));
        Page { report: self, rows: rows.collect() }.render().into_string()
    }
}

impl Page<'_> {
    fn render(&self) -> Markup {
        let report = self.report;
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "Policies compared on " (escape(&report.workload)) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    h1 { "Policies compared" }
                    p { (escape(&report.summary())) " " (escape(&report.common_policies().unwrap_or_default())) }
                    @for remark in report.remarks() { p.remark { (escape(&remark)) } }
                    @for row in &report.results {
                        @if let Some(error) = &row.error {
                            p.failure { strong { (escape(&row.policies().join(", "))) " failed: " } (escape(error)) }
                        }
                    }
                    @if !self.rows.is_empty() {
                        (self.results())
                        (self.bar_charts())
                        (self.line_charts())
                        (self.roles())
                    }
                    footer { "Made by apportion compare " (env!("CARGO_PKG_VERSION")) "." }
                }
            }
        }
    }

    fn spreads(&self, metric: &Metric) -> Vec<(&Series, Spread)> {
        self.rows.iter().filter_map(|(series, row)| Some((series, row.spread(metric)?))).collect()
    }

    fn results(&self) -> Markup {
        html! {
            h2 { "Results" }
            @if self.rows.len() > 1 { p.hint { "The best of each line is in bold." } }
            (self.table("Metric", html! {
                @for metric in self.report.shown_metrics() {
                    @let About { title, unit, better, .. } = metric.about();
                    @let values: Vec<_> = self.rows.iter().map(|(_, row)| row.spread(metric).map(|it| (it.mean, it.std_dev))).collect();
                    (line(&title, &values, unit, better))
                }
            }))
        }
    }

    fn table(&self, heading: &str, lines: Markup) -> Markup {
        html! {
            .scroll { table {
                thead { tr {
                    th scope="col" { (heading) }
                    @for (series, _) in &self.rows { th scope="col" { (series.key()) } }
                } }
                tbody { (lines) }
            } }
        }
    }

    fn bar_charts(&self) -> Markup {
        let differs = |metric: &&Metric| self.spreads(metric).windows(2).any(|two| two[0].1.mean != two[1].1.mean);
        let metrics: Vec<_> = self.report.shown_metrics().into_iter().filter(differs).collect();
        html! {
            @if !metrics.is_empty() {
                h2 { "Side by side" }
                @if self.report.seeds.len() > 1 { p.hint { "Whiskers run from the least of the seeds to the greatest." } }
                .cards {
                    @for metric in metrics {
                        @let About { title, unit, better, .. } = metric.about();
                        figure {
                            figcaption {
                                (escape(&title)) " "
                                small { @if better == Better::Higher { "higher" } @else { "lower" } " is better" }
                            }
                            (chart::bars(&self.spreads(metric), unit))
                        }
                    }
                }
            }
        }
    }

    fn line_charts(&self) -> Markup {
        let Report { fill_pct, main_resource, seeds, .. } = self.report;
        let longest = self.spreads(&Metric::Makespan).iter().map(|(_, spread)| spread.mean).fold(0.0, f64::max);
        let (heading, x_unit, x_title) = match (fill_pct, chart::time_unit(longest)) {
            (Some(_), _) => ("As the nodes fill", 1.0, format!("{main_resource} asked for (% of capacity)")),
            (None, (size, symbol)) => ("Over time", size, format!("time since the first job ({symbol})")),
        };
        let charts = [
            (Curve::Utilisation, format!("{} (%)", Metric::Utilisation((*main_resource).to_owned()).about().title)),
            (Curve::WaitingTasks, "Waiting tasks".to_owned()),
            (Curve::Fairness, "Fairness (%)".to_owned()),
            (Curve::Fragmentation, format!("Fragmentation (% of {main_resource})")),
        ];
        let curves = |curve| {
            let curves = self.rows.iter().filter_map(|(series, row)| Some((series, &row.curves.get(&curve)?[..])));
            curves.collect::<Vec<_>>()
        };
        html! {
            h2 { (heading) }
            @if let [first, _, ..] = seeds[..] { p.hint { "These show seed " (first) "." } }
            p.legend { @for (series, _) in &self.rows { (series.key()) } }
            .cards.wide {
                @for (curve, title) in charts {
                    @let curves = curves(curve);
                    @if !curves.is_empty() {
                        figure { figcaption { (title) } (chart::lines(&title, &curves, x_unit, &x_title)) }
                    }
                }
            }
        }
    }

    fn roles(&self) -> Markup {
        let jobs: BTreeMap<_, _> =
            self.rows.iter().flat_map(|(_, row)| &row.roles).map(|(role, it)| (role, it.jobs)).collect();
        let mut roles: Vec<_> = jobs.into_iter().collect();
        roles.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        html! {
            @if roles.len() > 1 {
                h2 { "Mean wait by role" }
                @if roles.len() > MAX_ROLES_SHOWN {
                    p.hint { "These are the " (MAX_ROLES_SHOWN) " roles with the most jobs, of " (roles.len()) "." }
                }
                (self.table("Role (jobs)", html! {
                    @for (role, jobs) in roles.iter().take(MAX_ROLES_SHOWN) {
                        @let waits: Vec<_> = self.rows.iter().map(|(_, row)| row.roles.get(role).map(|it| (it.mean_wait_s, 0.0))).collect();
                        (line(&format!("{role} ({jobs:.0})"), &waits, Unit::Seconds, Better::Lower))
                    }
                }))
            }
        }
    }
}

/// A line of a table, from means and their standard deviations.
fn line(title: &str, values: &[Option<(f64, f64)>], unit: Unit, better: Better) -> Markup {
    let means = || values.iter().flatten().map(|&(mean, _)| mean);
    let best = means().reduce(if better == Better::Higher { f64::max } else { f64::min });
    // Values that read the same are equally good.
    let text_of = |mean| chart::quantity(mean, unit).0;
    let best = best.map(text_of).filter(|best| means().any(|mean| text_of(mean) != *best));
    html! {
        tr {
            th scope="row" { (escape(title)) }
            @for value in values {
                td { @if let Some((mean, std_dev)) = *value {
                    @let (text, in_same_unit) = chart::quantity(mean, unit);
                    @if best.as_ref() == Some(&text) { strong { (text) } } @else { (text) }
                    @if std_dev > 0.0 { " " small { "±" (in_same_unit(std_dev)) } }
                } }
            }
        }
    }
}
