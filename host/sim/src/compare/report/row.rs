//! One combination of policies at one load, summed up over its runs.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Number;

use super::statistics::{Difference, Spread};
use crate::compare::measure::{Curve, GroupedWaits, Measured, Metric, Unit, Waits, ratio};
use crate::compare::runs::Outcome;

/// Stands for each policy in the row of what really happened.
pub(crate) const ACTUAL: &str = "(actual)";

/// Each metric's value in each of some runs.
type Values = BTreeMap<Metric, Vec<f64>>;

/// It has either metrics or an error.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Row {
    allocator: String,
    placer: String,
    reclaimer: String,
    pub(crate) load: f64,
    #[serde(serialize_with = "means")]
    metrics: Option<BTreeMap<Metric, Spread>>,
    spread: Option<BTreeMap<Metric, Spread>>,
    resampled: Option<BTreeMap<Metric, Spread>>,
    /// From the baseline at the same load.
    pub(super) difference: Option<BTreeMap<Metric, Difference>>,
    roles: Groups,
    users: Groups,
    sizes: Groups,
    pub(super) error: Option<String>,
    #[serde(skip)]
    pub(crate) is_baseline: bool,
    /// The settings that a sweep has given its policies, with their values as the labels have them.
    #[serde(skip)]
    pub(crate) swept: Vec<(String, String)>,
    /// The curves of the first seed's run.
    #[serde(skip)]
    pub(super) curves: BTreeMap<Curve, Vec<(f64, f64)>>,
    #[serde(skip)]
    by_seed: Values,
    #[serde(skip)]
    by_resample: Values,
}

/// A way to divide the jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Grouping {
    Size,
    User,
    Role,
}

/// Each group's name and waits. In JSON it is an object, in this order.
#[derive(Debug, Default)]
pub(super) struct Groups(pub(super) Vec<(String, GroupWait)>);

#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct GroupWait {
    pub(super) jobs: f64,
    pub(super) mean_wait_s: f64,
    pub(super) max_wait_s: f64,
}

impl Row {
    pub(crate) fn new(policies: [&str; 3], outcome: Result<Outcome>) -> Self {
        let [allocator, placer, reclaimer] = policies.map(str::to_owned);
        let row = Self { allocator, placer, reclaimer, load: 1.0, ..Self::default() };
        let Outcome { seeds, resamples, .. } = match outcome {
            Ok(outcome) => outcome,
            Err(error) => return Self { error: Some(format!("{error:#}")), ..row },
        };
        let (by_seed, by_resample) = (values(&seeds), values(&resamples));
        Self {
            metrics: Some(spreads(&by_seed)),
            spread: Some(spreads(&by_seed)),
            resampled: (!resamples.is_empty()).then(|| spreads(&by_resample)),
            roles: Groups::pool(&seeds, |waits| &waits.roles),
            users: Groups::pool(&seeds, |waits| &waits.users),
            sizes: Groups::pool(&seeds, |waits| &waits.sizes),
            curves: seeds.into_iter().next().unwrap_or_default().curves,
            by_seed,
            by_resample,
            ..row
        }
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

    pub(super) fn mean(&self, metric: &Metric) -> Option<f64> {
        self.spread(metric).map(|spread| spread.mean)
    }

    /// The mean over the seeds, with the standard deviation over the resamples if there are any, and else over the seeds.
    pub(super) fn estimate(&self, metric: &Metric) -> Option<(f64, f64)> {
        // Resamples differ in their number of jobs by design, and that must not read as jobs that were lost.
        let resampled = self.resampled.as_ref().filter(|_| *metric != Metric::JobsCompleted);
        let deviation = resampled.or(self.spread.as_ref())?.get(metric).map_or(0.0, |it| it.std_dev);
        Some((self.mean(metric)?, deviation))
    }

    /// Run by run, since both rows had the same seeds and resamples. Seeds are samples only if each has its own workload.
    pub(super) fn difference_from(&self, other: &Self, metric: &Metric, are_seeds_samples: bool) -> Option<Difference> {
        let paired = |own: &Values, others: &Values| {
            let (own, others) = own.get(metric).zip(others.get(metric)).filter(|(a, b)| a.len() == b.len())?;
            Some(Vec::from_iter(own.iter().copied().zip(others.iter().copied())))
        };
        if are_seeds_samples {
            let pairs = paired(&self.by_seed, &other.by_seed)?;
            return Some(Difference::of_samples(&Vec::from_iter(pairs.iter().map(|(own, other)| own - other))));
        }
        let resamples = paired(&self.by_resample, &other.by_resample).unwrap_or_default();
        Some(Difference::of_resamples((self.mean(metric)?, other.mean(metric)?), &resamples))
    }

    pub(super) fn difference_in(&self, metric: &Metric) -> Option<Difference> {
        self.difference.as_ref()?.get(metric).copied()
    }

    pub(super) fn groups(&self, grouping: Grouping) -> &Groups {
        match grouping {
            Grouping::Size => &self.sizes,
            Grouping::User => &self.users,
            Grouping::Role => &self.roles,
        }
    }
}

fn values(runs: &[Measured]) -> Values {
    let mut values = Values::new();
    for (metric, &value) in runs.iter().flat_map(|run| &run.metrics) {
        values.entry(metric.clone()).or_default().push(value);
    }
    values
}

fn spreads(values: &Values) -> BTreeMap<Metric, Spread> {
    values.iter().map(|(metric, values)| (metric.clone(), Spread::of(values))).collect()
}

impl Grouping {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Size => "size",
            Self::User => "user",
            Self::Role => "role",
        }
    }
}

impl Groups {
    fn pool<K: Ord + Display>(runs: &[Measured], part: fn(&GroupedWaits) -> &BTreeMap<K, Waits>) -> Self {
        let mut pooled = BTreeMap::<&K, Waits>::new();
        runs.iter()
            .flat_map(|run| part(&run.waits))
            .for_each(|(key, &waits)| pooled.entry(key).or_default().merge(waits));
        let summary = |Waits { jobs, sum_s, max_s }| GroupWait {
            jobs: ratio(jobs as f64, runs.len() as f64),
            mean_wait_s: ratio(sum_s, jobs as f64),
            max_wait_s: max_s,
        };
        Self(pooled.into_iter().map(|(key, waits)| (key.to_string(), summary(waits))).collect())
    }

    pub(super) fn get(&self, name: &str) -> Option<GroupWait> {
        self.0.iter().find(|(own, _)| own == name).map(|&(_, wait)| wait)
    }
}

impl Serialize for Groups {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, wait)| (name, wait)))
    }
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
