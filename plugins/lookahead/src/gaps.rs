//! How much of a GPU will stay empty in the end, given how much of it is free now.

use std::collections::BTreeMap;

use apportion_plugin::UNIT;

/// A gap is supposed to get its pick of this many tasks.
const CHOICE: f64 = 60.0;

/// By free thousandths.
pub(crate) struct Gaps(Vec<f64>);

impl Gaps {
    /// Takes the sizes of GPU tasks, with chances that add up to 1.
    pub(crate) fn new(tasks: impl Iterator<Item = (i64, f64)>) -> Self {
        let mut chances = BTreeMap::<_, f64>::new();
        for (size, chance) in tasks {
            *chances.entry(size.min(UNIT) as usize).or_default() += chance;
        }
        let on_offer: Vec<_> = chances.into_iter().map(|(size, it)| (size, 1.0 - (-CHOICE * it).exp())).collect();

        // Of the sizes that turn up, a gap takes the one that leaves it the best prospects.
        let mut wasted: Vec<f64> = Vec::new();
        for free in 0..=UNIT as usize {
            let fitting = on_offer.iter().take_while(|&&(size, _)| size <= free);
            let mut outcomes: Vec<_> = fitting.map(|&(size, turns_up)| (wasted[free - size], turns_up)).collect();
            outcomes.sort_by(|a, b| b.0.total_cmp(&a.0));
            let or_better = |worse: f64, (waste, turns_up): (f64, f64)| turns_up * waste + (1.0 - turns_up) * worse;
            wasted.push(outcomes.into_iter().fold(free as f64, or_better));
        }
        Self(wasted)
    }

    pub(crate) fn waste(&self, free: i64) -> f64 {
        self.0[free as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_wastes_what_no_sum_of_common_sizes_fills() {
        let gaps = Gaps::new([(300, 0.5), (450, 0.5)].into_iter());
        assert_eq!([0, 299, 300, 500, 750, 1000].map(|free| gaps.waste(free).round()), [0., 299., 0., 50., 0., 100.]);
    }

    #[test]
    fn a_rare_size_is_not_counted_on() {
        let gaps = Gaps::new([(100, 0.001), (1000, 0.999)].into_iter());
        assert!((90.0..100.0).contains(&gaps.waste(100)));
    }
}
