//! Running rounds, and timing them.

use std::time::Instant;

use anyhow::Result;
use apportion_core::{Cluster, Policy};

use super::{Metric, mean, quantile};
use crate::round;

#[derive(Debug, Default)]
pub(crate) struct Rounds {
    micros: Vec<f64>,
    rescinds: usize,
}

impl Rounds {
    pub(crate) fn run(&mut self, cluster: &mut Cluster, policy: &mut dyn Policy) -> Result<()> {
        let began = Instant::now();
        self.rescinds += round::run_faultless(cluster, policy)?.rescinded;
        self.micros.push(began.elapsed().as_secs_f64() * 1e6);
        Ok(())
    }

    pub(crate) fn have_begun(&self) -> bool {
        !self.micros.is_empty()
    }

    pub(crate) fn into_metrics(mut self) -> [(Metric, f64); 4] {
        self.micros.sort_unstable_by(f64::total_cmp);
        [
            (Metric::Rescinds, self.rescinds as f64),
            (Metric::Rounds, self.micros.len() as f64),
            (Metric::P99Decision, quantile(&self.micros, 0.99)),
            (Metric::MeanDecision, mean(self.micros)),
        ]
    }
}
