//! Which combination won, by how much, and at what price.

use serde::Serialize;

use super::statistics::Difference;
use super::units::{quantity, signed};
use super::{Report, Row};
use crate::compare::measure::{Better, Metric};

/// A winner's worst wait is pointed out if it is this many times that of another combination.
const STARVATION_RATIO: f64 = 2.0;

/// The result at one load.
#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub(super) load: f64,
    /// These two are indexes into the results.
    winner: usize,
    baseline: Option<usize>,
    /// Whether the winner's lead is more than chance: over the baseline, or over the next best if it is the baseline.
    is_clear: Option<bool>,
    pub(super) headline: String,
    pub(super) details: Vec<String>,
}

impl Report {
    /// Works out the differences and the findings, once all results are there.
    pub(crate) fn conclude(&mut self) {
        let differences = Vec::from_iter(self.results.iter().map(|row| {
            let baseline = self.baseline_at(row.load).filter(|_| !row.is_baseline && row.error.is_none())?;
            Some(row.spreads().filter_map(|(it, _)| Some((it.clone(), self.difference(row, baseline, it)?))).collect())
        }));
        self.results.iter_mut().zip(differences).for_each(|(row, difference)| row.difference = difference);
        self.findings = self.loads().into_iter().filter_map(|load| self.finding(load)).collect();
        if !self.metrics().is_empty() && !self.metrics().contains(&self.deciding_metric) {
            self.notes.push(format!("These runs have no {}, so none wins.", self.deciding_metric.about().key));
        }
    }

    /// The rows at this load that did not fail, best first. Of equals, the baseline is first.
    pub(super) fn ranking(&self, load: f64) -> Vec<&Row> {
        let sign = if self.deciding_metric.about().better == Better::Lower { 1.0 } else { -1.0 };
        let cost = |row: &Row| row.mean(&self.deciding_metric).map_or(f64::INFINITY, |mean| sign * mean);
        let mut rows = Vec::from_iter(self.results.iter().filter(|row| row.load == load && row.error.is_none()));
        rows.sort_by(|a, b| cost(a).total_cmp(&cost(b)).then(b.is_baseline.cmp(&a.is_baseline)));
        rows
    }

    /// In a word or two, how a row did against the baseline.
    pub(super) fn verdict(&self, row: &Row) -> &'static str {
        let Some(difference) = row.difference_in(&self.deciding_metric) else {
            return if row.is_baseline { "baseline" } else { "" };
        };
        let is_better = (difference.mean < 0.0) == (self.deciding_metric.about().better == Better::Lower);
        match difference.is_clear() {
            _ if difference.mean == 0.0 => "the same",
            Some(true) if is_better => "better",
            Some(true) => "worse",
            Some(false) => "may be chance",
            None => "",
        }
    }

    fn baseline_at(&self, load: f64) -> Option<&Row> {
        self.results.iter().find(|row| row.load == load && row.is_baseline && row.error.is_none())
    }

    fn difference(&self, row: &Row, from: &Row, metric: &Metric) -> Option<Difference> {
        row.difference_from(from, metric, self.are_seeds_samples)
    }

    fn finding(&self, load: f64) -> Option<Finding> {
        let (ranking, baseline, metric) = (self.ranking(load), self.baseline_at(load), &self.deciding_metric);
        let value = |row: &Row| row.mean(metric).map(|mean| quantity(mean, metric.about().unit));
        let (&winner, others) = ranking.split_first().filter(|_| !self.is_all_skipped())?;
        let (title, name, best) = (metric.about().title, self.label(winner), value(winner)?);
        let actual = self.actual.as_ref().filter(|_| load == 1.0).and_then(value);
        let is_equal = |row: &Row| row.mean(metric) == winner.mean(metric);
        let rival = baseline.filter(|_| !winner.is_baseline).or(others.first().copied());

        let headline = match rival {
            None if actual.is_none() => return None,
            None => format!("{title} is {best} under {name}."),
            Some(_) if others.iter().all(|row| is_equal(row)) => format!("{title} is {best} under every combination."),
            Some(_) if winner.is_baseline => format!("{title} is best under the baseline, {name}: {best}."),
            Some(rival) if rival.is_baseline => {
                let (base, label) = (value(rival)?, self.label(rival));
                format!("{title} is best under {name}: {best}, against {base} under the baseline, {label}.")
            }
            Some(_) => format!("{title} is best under {name}: {best}."),
        };
        let lead = rival.and_then(|rival| self.difference(winner, rival, metric));
        let mut details = Vec::new();
        if others.iter().any(|row| !is_equal(row)) {
            details.extend(
                lead.filter(|_| rival.is_some_and(|it| it.is_baseline)).and_then(|lead| self.on_interval(lead)),
            );
            details.extend(others.first().filter(|next| !next.is_baseline).and_then(|next| self.on_next(winner, next)));
            let remedy = if self.are_seeds_samples { "--seeds 10" } else { "--resample 20" };
            let is_untested = lead.is_some_and(|lead| lead.interval.is_none());
            let can_be_tested = self.are_seeds_samples || self.can_resample;
            details.extend((is_untested && can_be_tested).then(|| format!("To tell that from chance, add {remedy}.")));
        }
        details.extend(actual.map(|actual| format!("In reality it was {actual}.")));
        details.extend(self.on_price(winner, others));

        let index = |row: &Row| self.results.iter().position(|other| std::ptr::eq(other, row));
        let is_clear = lead.and_then(Difference::is_clear);
        Some(Finding { load, winner: index(winner)?, baseline: baseline.and_then(index), is_clear, headline, details })
    }

    fn on_interval(&self, lead: Difference) -> Option<String> {
        let (low, high) = lead.interval?;
        let [mean, low, high] = [lead.mean, low, high].map(|value| signed(value, self.deciding_metric.about().unit));
        let verdict = if lead.is_clear()? { "is more than chance" } else { "may be chance" };
        Some(format!("The difference of {mean} {verdict}: its 95% interval is {low} to {high}."))
    }

    fn on_next(&self, winner: &Row, next: &Row) -> Option<String> {
        let (metric, name) = (&self.deciding_metric, self.label(next));
        let (lead, value) = (self.difference(winner, next, metric)?, quantity(next.mean(metric)?, metric.about().unit));
        Some(match lead.is_clear() {
            _ if lead.mean == 0.0 => format!("It is just as good under {name}."),
            Some(true) => format!("Next is {name} with {value}, clearly behind."),
            Some(false) => format!("Next is {name} with {value}, and that gap may be chance."),
            None => format!("Next is {name} with {value}."),
        })
    }

    /// A mean can be won by starving a few jobs, or by never running them.
    fn on_price(&self, winner: &Row, others: &[&Row]) -> Vec<String> {
        let price = |metric: Metric, what: &str, factor: f64| {
            let values = others.iter().filter_map(|&row| Some((row, row.mean(&metric)?)));
            let (other, least) = values.min_by(|a, b| a.1.total_cmp(&b.1))?;
            let own = winner.mean(&metric).filter(|&own| own > factor * least && self.fill_pct.is_none())?;
            let [own, least] = [own, least].map(|value| quantity(value, metric.about().unit));
            let (winner, other) = (self.label(winner), self.label(other));
            Some(format!("But {what} is {own} under {winner}, against {least} under {other}."))
        };
        let dropped = price(Metric::JobsDropped, "the number of jobs that never ran", 1.0);
        price(Metric::MaxWait, "the worst wait", STARVATION_RATIO).into_iter().chain(dropped).collect()
    }
}
