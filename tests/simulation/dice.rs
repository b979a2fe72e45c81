//! The one source of randomness.

use std::ops::RangeInclusive;
use std::time::Duration;

pub(crate) struct Dice(fastrand::Rng);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub(crate) fn percent(&mut self, chance: u32) -> bool {
        self.0.u32(..100) < chance
    }

    pub(crate) fn roll(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.u32(range)
    }

    /// Through `u32`, so that the width of `usize` cannot change a run.
    pub(crate) fn index(&mut self, len: usize) -> usize {
        self.0.u32(..len as u32) as usize
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())].clone()
    }

    pub(crate) fn any<'a, T>(&mut self, choices: &'a [T]) -> Option<&'a T> {
        (!choices.is_empty()).then(|| &choices[self.index(choices.len())])
    }

    pub(crate) fn weighted<T: Copy>(&mut self, choices: &[(T, u32)]) -> T {
        let mut left = self.0.u32(..choices.iter().map(|choice| choice.1).sum::<u32>());
        let is_chosen = |&&(_, weight): &&(T, u32)| left.checked_sub(weight).map(|rest| left = rest).is_none();
        choices.iter().find(is_chosen).expect("the roll is less than the sum").0
    }

    pub(crate) fn millis(&mut self, range: RangeInclusive<u32>) -> Duration {
        Duration::from_millis(self.roll(range).into())
    }

    pub(crate) fn seconds(&mut self, choices: &[u64]) -> Duration {
        Duration::from_secs(self.pick(choices))
    }
}
