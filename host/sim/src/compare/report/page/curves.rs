//! The page's curves: over what was swept, and over time.

use apportion_terminal::output::escape;
use maud::{Markup, html};

use super::chart::{self, Line, MAX_SERIES, Series};
use crate::compare::measure::{Curve, Metric};
use crate::compare::report::units::time_unit;
use crate::compare::report::{Report, Row};

/// Curves over time cross each other so often that few can be followed.
const MAX_TIMELINES: usize = 4;

/// The rows that differ only in what is swept, each with its place on the axis.
type Family<'a> = (String, Vec<(f64, &'a Row)>);

impl Report {
    pub(super) fn sweeps(&self) -> Markup {
        let mut keys = Vec::from_iter(self.results.iter().flat_map(|row| &row.swept).map(|(key, _)| key.as_str()));
        keys.sort_unstable();
        keys.dedup();
        html! {
            (self.load_sweep())
            @for key in keys { (self.setting_sweep(key)) }
        }
    }

    fn load_sweep(&self) -> Markup {
        let mut loads = self.loads();
        loads.sort_by(f64::total_cmp);
        // Policies differ most where the load is highest.
        let rows = loads.iter().rev().flat_map(|&load| self.ranking(load));
        let families = families(rows.map(|row| (self.label(row), row.load, row)));
        self.sweep("load", &Vec::from_iter(loads.iter().map(|&load| (load, load.to_string()))), families)
    }

    fn setting_sweep(&self, key: &str) -> Markup {
        let value_in = |row: &Row| row.swept.iter().find(|(own, _)| own == key).map(|(_, value)| value.clone());
        let mut ticks = Vec::<(f64, String)>::new();
        for value in self.results.iter().filter_map(value_in) {
            if ticks.iter().all(|(_, known)| *known != value) {
                ticks.push((ticks.len() as f64, value));
            }
        }
        // A combination that lacks the setting is a level line, to compare with.
        let points = self.loads().into_iter().flat_map(|load| self.ranking(load)).flat_map(|row| {
            let value = value_in(row);
            let label =
                self.label_with_load(row).replacen(&format!(":{key}={}", value.as_deref().unwrap_or("")), "", 1);
            let own = ticks.iter().filter(move |(_, tick)| value.as_ref().is_none_or(|value| value == tick));
            own.map(move |&(x, _)| (label.clone(), x, row))
        });
        let mut families = families(points);
        families.sort_by_key(|(_, rows)| rows.iter().all(|(_, row)| value_in(row).is_none()));
        self.sweep(key, &ticks, families)
    }

    fn sweep(&self, what: &str, ticks: &[(f64, String)], families: Vec<Family<'_>>) -> Markup {
        let ticks = Vec::from_iter(ticks.iter().map(|(x, label)| (*x, escape(label).into_owned())));
        let shown = families.iter().take(MAX_SERIES).enumerate();
        let shown = Vec::from_iter(shown.map(|(colour, (label, rows))| (series(Some(colour), label), rows)));
        let companion = if self.fill_pct.is_some() { Metric::Fragmentation } else { Metric::MaxWait };
        let mut metrics = vec![&self.deciding_metric, &companion];
        metrics.dedup();
        let lines = |metric| -> Vec<Line<'_>> {
            let points =
                |rows: &[(f64, &Row)]| rows.iter().filter_map(|&(x, row)| Some((x, row.mean(metric)?))).collect();
            shown.iter().map(|(series, rows)| (series, points(rows))).collect()
        };
        html! {
            @if ticks.len() > 1 {
                h2 { "By " (escape(what)) }
                @if families.len() > shown.len() { p.hint { "These are the best " (shown.len()) " of " (families.len()) "." } }
                (chart::legend(shown.iter().map(|(series, _)| series)))
                .cards { @for metric in metrics {
                    @let about = metric.about();
                    figure {
                        figcaption { (escape(&about.title)) }
                        (chart::sweep(&about.title, &lines(metric), &ticks, &escape(what), about.unit))
                    }
                } }
            }
        }
    }

    pub(super) fn timelines(&self) -> Markup {
        let (load, main) = (self.plainest_load(), self.main_resource);
        let ranking = self.ranking(load);
        let most = if self.fill_pct.is_some() { MAX_SERIES } else { MAX_TIMELINES };
        let rows = ranking
            .iter()
            .enumerate()
            .filter(|(rank, row)| rank + 1 < most || ranking.len() <= most || row.is_baseline);
        let mut shown =
            Vec::from_iter(rows.zip(0..).map(|((_, &row), colour)| (series(Some(colour), &self.label(row)), row)));
        let is_selection = shown.len() < ranking.len();
        shown.extend(self.actual.iter().filter(|_| load == 1.0).map(|row| (series(None, "what really happened"), row)));

        let longest = shown.iter().filter_map(|(_, row)| row.mean(&Metric::Makespan)).fold(0.0, f64::max);
        let (heading, x_unit, x_title) = match (self.fill_pct, time_unit(longest)) {
            (Some(_), _) => ("As the nodes fill", 1.0, format!("{main} asked for (% of capacity)")),
            (None, (size, symbol)) => ("Over time", size, format!("time since the first job ({symbol})")),
        };
        let charts = [
            (Curve::Utilisation, format!("{} (%)", Metric::Utilisation(main.to_owned()).about().title)),
            (Curve::WaitingTasks, "Waiting tasks".to_owned()),
            (Curve::Fairness, "Fairness (%)".to_owned()),
            (Curve::Fragmentation, format!("Fragmentation (% of {main})")),
        ];
        let lines =
            |curve| Vec::from_iter(shown.iter().filter_map(|(it, row)| Some((it, row.curves.get(&curve)?.clone()))));
        html! {
            h2 { (heading) }
            p.hint {
                @if is_selection { "These are the best few and the baseline. " }
                @if self.loads().len() > 1 { "The load is " (load) ". " }
                @if let [first, _, ..] = self.seeds[..] { "The seed is " (first) "." }
            }
            (chart::legend(shown.iter().map(|(series, _)| series)))
            .cards { @for (curve, title) in charts {
                @let lines = lines(curve);
                @if !lines.is_empty() {
                    figure { figcaption { (title) } (chart::timeline(&title, &lines, x_unit, &x_title)) }
                }
            } }
        }
    }
}

fn series(colour: Option<usize>, label: &str) -> Series {
    Series { colour, label: escape(label).into_owned() }
}

/// Joins the points that have the same label, in the order in which the labels first come.
fn families<'a>(points: impl Iterator<Item = (String, f64, &'a Row)>) -> Vec<Family<'a>> {
    let mut families = Vec::<Family<'a>>::new();
    for (label, x, row) in points {
        match families.iter_mut().find(|(known, _)| *known == label) {
            Some((_, rows)) => rows.push((x, row)),
            None => families.push((label, vec![(x, row)])),
        }
    }
    families.iter_mut().for_each(|(_, rows)| rows.sort_by(|a, b| a.0.total_cmp(&b.0)));
    families
}
