//! Moving averages of what somebody has had in use.
//!
//! The host does not know which half-life a policy wants, so it keeps an average for each of a few. They
//! change only when the usage does, and whoever reads them works out the decay since then.

use apportion_abi::{Amounts, ResourceId, wire};

use crate::Time;

/// These are part of the stored format.
const HALF_LIVES: [i64; 9] = {
    let (minute, hour, day) = (60_000, 3_600_000, 86_400_000);
    [minute, 5 * minute, 15 * minute, hour, 4 * hour, day, 3 * day, 7 * day, 30 * day]
};

#[derive(Debug, Default)]
pub(crate) struct PastUsage {
    pub(crate) as_of: Time,
    pub(crate) in_use: Amounts,
    pub(crate) averages: Vec<(ResourceId, [f64; HALF_LIVES.len()])>,
}

impl PastUsage {
    pub(crate) fn new(as_of: Time) -> Self {
        Self { as_of, ..Self::default() }
    }

    pub(super) fn change_to(&mut self, in_use: Amounts, now: Time) {
        let elapsed = now.since(self.as_of).as_millis() as f64;
        let kept = HALF_LIVES.map(|half_life| (-elapsed / half_life as f64).exp2());
        for (resource, averages) in &mut self.averages {
            let level = self.in_use[*resource] as f64;
            averages.iter_mut().zip(kept).for_each(|(average, kept)| *average = level + (*average - level) * kept);
        }
        for (resource, _) in in_use.iter() {
            if self.averages.iter().all(|entry| entry.0 != resource) {
                self.averages.push((resource, Default::default()));
            }
        }
        (self.in_use, self.as_of) = (in_use, now);
    }

    pub(super) fn describe(&self) -> Vec<wire::Average> {
        let averages = self.averages.iter().flat_map(|&(resource, amounts)| {
            let (resource, in_use) = (resource.0, self.in_use[resource]);
            let average = move |(half_life, amount)| wire::Average { resource, half_life, amount, in_use };
            HALF_LIVES.into_iter().zip(amounts).map(average)
        });
        averages.collect()
    }
}
