//! One combination of policies, summed up over the seeds.

use std::collections::BTreeMap;

use anyhow::Result;
use apportion_types::Role;
use serde::{Serialize, Serializer};
use serde_json::Number;

use crate::compare::measure::{Curve, Measured, Metric, Unit, mean, ratio};

/// It has either metrics or an error.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Row {
    allocator: String,
    placer: String,
    reclaimer: String,
    #[serde(serialize_with = "means")]
    metrics: Option<BTreeMap<Metric, Spread>>,
    spread: Option<BTreeMap<Metric, Spread>>,
    pub(super) roles: BTreeMap<Role, RoleWait>,
    pub(super) error: Option<String>,
    /// The curves of the first seed's run.
    #[serde(skip)]
    pub(super) curves: BTreeMap<Curve, Vec<(f64, f64)>>,
}

/// One metric over the seeds.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Spread {
    #[serde(skip)]
    pub(super) mean: f64,
    pub(super) std_dev: f64,
    pub(super) min: f64,
    pub(super) max: f64,
}

#[derive(Debug, Serialize)]
pub(super) struct RoleWait {
    pub(super) jobs: f64,
    pub(super) mean_wait_s: f64,
}

impl Row {
    pub(crate) fn new(policies: [&str; 3], runs: Result<Vec<Measured>>) -> Self {
        let [allocator, placer, reclaimer] = policies.map(str::to_owned);
        let row = Self { allocator, placer, reclaimer, ..Self::default() };
        let runs = match runs {
            Ok(runs) => runs,
            Err(error) => return Self { error: Some(format!("{error:#}")), ..row },
        };
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for (metric, &value) in runs.iter().flat_map(|run| &run.metrics) {
            values.entry(metric.clone()).or_default().push(value);
        }
        let spread = Some(values.into_iter().map(|(metric, values)| (metric, Spread::of(&values))).collect());
        let roles = role_waits(&runs);
        let curves = runs.into_iter().next().unwrap_or_default().curves;
        Self { metrics: Option::clone(&spread), spread, roles, curves, ..row }
    }

    pub(super) fn policies(&self) -> [&str; 3] {
        [&self.allocator, &self.placer, &self.reclaimer]
    }

    pub(super) fn spread(&self, metric: &Metric) -> Option<Spread> {
        self.spread.as_ref()?.get(metric).copied()
    }

    pub(super) fn spreads(&self) -> impl Iterator<Item = (&Metric, &Spread)> {
        self.spread.iter().flatten()
    }
}

impl Spread {
    fn of(values: &[f64]) -> Self {
        let min = values.iter().copied().fold(f64::INFINITY, f64::min);
        let max = values.iter().copied().fold(min, f64::max);
        // Measuring from the least keeps equal values free of rounding errors.
        let mean = min + mean(values.iter().map(|value| value - min));
        let squares = values.iter().map(|value| (value - mean).powi(2)).sum();
        Self { mean, std_dev: ratio(squares, values.len() as f64 - 1.0).sqrt(), min, max }
    }
}

fn role_waits(runs: &[Measured]) -> BTreeMap<Role, RoleWait> {
    let mut sums = BTreeMap::<&Role, (f64, f64)>::new();
    for (role, &(jobs, waits)) in runs.iter().flat_map(|run| &run.waits_by_role) {
        let sum = sums.entry(role).or_default();
        *sum = (sum.0 + jobs as f64, sum.1 + waits);
    }
    let wait = |(jobs, waits)| RoleWait { jobs: ratio(jobs, runs.len() as f64), mean_wait_s: ratio(waits, jobs) };
    sums.into_iter().map(|(role, sums)| (role.clone(), wait(sums))).collect()
}

/// A count that is whole is written without a fraction.
fn means<S: Serializer>(metrics: &Option<BTreeMap<Metric, Spread>>, serializer: S) -> Result<S::Ok, S::Error> {
    let Some(metrics) = metrics else { return serializer.serialize_none() };
    serializer.collect_map(metrics.iter().map(|(metric, &Spread { mean, .. })| {
        let is_whole = metric.about().unit == Unit::Count && mean.fract() == 0.0;
        (metric, if is_whole { Some(Number::from(mean as u64)) } else { Number::from_f64(mean) })
    }))
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.about().key)
    }
}
