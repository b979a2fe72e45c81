//! How far results differ, and whether that is more than chance.

use serde::Serialize;

use crate::compare::measure::{mean, ratio};

/// This share of the mean value is added to both sides of a ratio, so that either may be zero.
const FLOOR_SHARE: f64 = 0.01;

/// One metric over several runs.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Spread {
    #[serde(skip)]
    pub(super) mean: f64,
    pub(super) std_dev: f64,
    pub(super) min: f64,
    pub(super) max: f64,
}

/// By how much one row's metric exceeds another's.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(super) struct Difference {
    pub(super) mean: f64,
    /// The 95% confidence interval, if there were enough runs for one.
    pub(super) interval: Option<(f64, f64)>,
}

impl Spread {
    pub(super) fn of(values: &[f64]) -> Self {
        let min = values.iter().copied().fold(f64::INFINITY, f64::min);
        let max = values.iter().copied().fold(min, f64::max);
        // Measuring from the least keeps equal values free of rounding errors.
        let mean = min + mean(values.iter().map(|value| value - min));
        let squares = values.iter().map(|value| (value - mean).powi(2)).sum();
        Self { mean, std_dev: ratio(squares, values.len() as f64 - 1.0).sqrt(), min, max }
    }
}

impl Difference {
    /// From the differences on workloads that were drawn independently. More of them narrow the interval.
    pub(super) fn of_samples(differences: &[f64]) -> Self {
        let (Spread { mean, std_dev, .. }, count) = (Spread::of(differences), differences.len());
        let margin = student_t(count).map(|t| t * std_dev / (count as f64).sqrt());
        Self { mean, interval: margin.map(|margin| (mean - margin, mean + margin)) }
    }

    /// From two rows' values on a trace, and on each of its resamples. No value may be negative.
    ///
    /// A busy resample multiplies the waits of both rows, so their differences are skewed, and the interval is worked out
    /// for the logarithm of their ratio. More resamples tell no more about the site than its one trace does, so their
    /// deviation is not divided by the root of their number. They also break up long queues, which shifts them, so the
    /// interval reaches around both their mean and the trace's own ratio.
    pub(super) fn of_resamples((own, other): (f64, f64), resamples: &[(f64, f64)]) -> Self {
        let values = resamples.iter().flat_map(|&(own, other)| [own, other]).chain([own, other]);
        let floor = (FLOOR_SHARE * mean(values)).max(f64::MIN_POSITIVE);
        let log_ratio = |&(own, other): &(f64, f64)| ((own + floor) / (other + floor)).ln();
        let (on_trace, resampled) =
            (log_ratio(&(own, other)), Spread::of(&Vec::from_iter(resamples.iter().map(log_ratio))));
        let as_difference = |log_ratio: f64| ((other + floor) * log_ratio.exp_m1()).max(-other);
        let interval = student_t(resamples.len()).map(|t| t * resampled.std_dev).map(|margin| {
            (as_difference(on_trace.min(resampled.mean) - margin), as_difference(on_trace.max(resampled.mean) + margin))
        });
        Self { mean: own - other, interval }
    }

    /// Whether the interval leaves out zero, if there is one.
    pub(super) fn is_clear(self) -> Option<bool> {
        self.interval.map(|(low, high)| low > 0.0 || high < 0.0)
    }
}

/// The 97.5th percentile of Student's t for a sample of this size.
fn student_t(samples: usize) -> Option<f64> {
    const FEW: [f64; 5] = [12.706, 4.303, 3.182, 2.776, 2.571];
    // The Cornish-Fisher series in 1/freedom, which is right to three decimals from 6 on.
    const SERIES: [f64; 5] = [1.959_964, 2.372_272, 2.822_500, 2.555_852, 1.589_537];
    let freedom = samples.checked_sub(1).filter(|&freedom| freedom > 0)?;
    let by_series = || SERIES.iter().rev().fold(0.0, |sum, term| sum / freedom as f64 + term);
    Some(FEW.get(freedom - 1).copied().unwrap_or_else(by_series))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentiles_are_those_of_the_tables() {
        for (samples, expected) in [(2, 12.706), (7, 2.447), (10, 2.262), (20, 2.093), (1001, 1.962)] {
            assert!((student_t(samples).unwrap() - expected).abs() < 0.001, "{samples}");
        }
        assert_eq!([0, 1].map(student_t), [None; 2]);
    }

    #[test]
    fn more_samples_narrow_the_interval_and_more_resamples_do_not() {
        let many = [0.0, 2.0].repeat(500);
        assert_eq!(Difference::of_samples(&[2.0, 3.0, 4.0]).interval.map(|it| (it.0 * 100.0).round()), Some(52.0));
        assert_eq!(Difference::of_samples(&many).is_clear(), Some(true));
        assert_eq!(
            Difference::of_resamples((11.0, 10.0), &[(10.0, 10.0), (12.0, 10.0)].repeat(500)).is_clear(),
            Some(false)
        );
        assert_eq!(Difference::of_resamples((6.0, 1.0), &[]), Difference { mean: 5.0, interval: None });
    }

    #[test]
    fn a_lead_that_the_resamples_do_not_share_is_not_clear() {
        let (low, high) = Difference::of_resamples((200.0, 100.0), &[(99.0, 100.0); 3]).interval.unwrap();
        assert!((low + 1.0).abs() < 1e-9 && (high - 100.0).abs() < 1e-9, "{low} to {high}");
    }

    #[test]
    fn a_large_lead_is_clear_however_much_the_loser_varies() {
        let resamples = [(5.0, 55.0), (8.0, 240.0), (4.0, 90.0), (7.0, 200.0), (6.0, 70.0)].repeat(2);
        let lead = Difference::of_resamples((6.0, 390.0), &resamples);
        let (low, high) = lead.interval.unwrap();
        assert!(-390.0 <= low && low < lead.mean && lead.mean < high && high < 0.0, "{lead:?}");
        let swapped = Vec::from_iter(resamples.iter().map(|&(own, other)| (other, own)));
        assert_eq!(Difference::of_resamples((390.0, 6.0), &swapped).is_clear(), Some(true));
    }

    #[test]
    fn values_of_zero_have_an_interval_too() {
        assert_eq!(Difference::of_resamples((0.0, 0.0), &[(0.0, 0.0); 3]).interval, Some((0.0, 0.0)));
        assert_eq!(Difference::of_resamples((0.0, 9.0), &[(0.0, 8.0), (0.0, 9.0), (0.0, 11.0)]).is_clear(), Some(true));
    }
}
