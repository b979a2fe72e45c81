//! Evenly spaced samples of a replay whose length is not known beforehand.
//!
//! Their number is bounded, so what they cost does not grow with the trace.

use std::time::Duration;

use apportion_core::Time;

const MAX_SAMPLES: usize = 2000;

pub(super) struct Timeline<T> {
    start: Time,
    step: Duration,
    samples: Vec<T>,
}

impl<T: Copy> Timeline<T> {
    /// For a replay that lasts at least `least`.
    pub(super) fn new(start: Time, least: Duration) -> Self {
        let step = Duration::from_millis(((least.as_millis() / (MAX_SAMPLES as u128 / 2)) as u64).max(1));
        Self { start, step, samples: Vec::new() }
    }

    pub(super) fn has_sample_before(&self, time: Time) -> bool {
        self.start + self.step.saturating_mul(self.samples.len() as u32) < time
    }

    /// Says how things have stood since the last call.
    pub(super) fn extend_to(&mut self, time: Time, sample: T) {
        while self.has_sample_before(time) {
            self.samples.push(sample);
            if self.samples.len() == MAX_SAMPLES {
                self.samples = self.samples.iter().step_by(2).copied().collect();
                self.step = self.step.saturating_mul(2);
            }
        }
    }

    pub(super) fn values(&self, part: fn(&T) -> f64) -> impl Iterator<Item = f64> {
        self.samples.iter().map(part)
    }

    /// Over seconds from the start.
    pub(super) fn curve(&self, part: fn(&T) -> f64) -> Vec<(f64, f64)> {
        (0..).map(|index| f64::from(index) * self.step.as_secs_f64()).zip(self.values(part)).collect()
    }
}
