//! What is measured in a run. `docs/simulation.md` defines each metric.

mod fragmentation;
mod meter;
mod metric;
mod occupancy;
mod rounds;
mod shares;
mod timeline;
mod waits;

use std::collections::BTreeMap;

pub(super) use self::meter::{Completion, Meter, Metered};
pub(super) use self::metric::{About, Better, Metric, Unit};
pub(super) use self::occupancy::Occupancy;
pub(super) use self::rounds::Rounds;
pub(super) use self::waits::{GroupedWaits, Waits};

/// The results of one combination of policies with one seed.
#[derive(Debug, Default)]
pub(crate) struct Measured {
    pub(super) metrics: BTreeMap<Metric, f64>,
    /// Over seconds in a replay, and over the load that has arrived in a fill.
    pub(super) curves: BTreeMap<Curve, Vec<(f64, f64)>>,
    pub(super) waits: GroupedWaits,
}

impl Measured {
    pub(super) fn without_curves(self) -> Self {
        Self { curves: BTreeMap::new(), ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Curve {
    /// How much of the main resource was in use.
    Utilisation,
    WaitingTasks,
    Fairness,
    Fragmentation,
}

/// What would be an average over nothing is 0.
pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    // Adding 0 turns the -0 that an empty sum gives into 0.
    if whole > 0.0 { part / whole + 0.0 } else { 0.0 }
}

pub(super) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    ratio(sum, count)
}

/// Interpolates between the two nearest values.
fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return 0.0 };
    let rank = fraction * last as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

/// Adds `amounts`, `times` over, to `sums`.
fn add(sums: &mut [f64], amounts: &[f64], times: f64) {
    sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount * times);
}
