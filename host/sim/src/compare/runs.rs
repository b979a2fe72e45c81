//! Running every combination of policies with every seed, on all cores.

use anyhow::{Context, Result};
use apportion_runtime::{Policies, STACK_BYTES};
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;

use super::input::Input;
use super::lineup::Lineup;
use super::measure::Measured;
use super::{fill, replay};

const STEPS_PER_RUN: u64 = 100;

pub(super) struct Runs<'a> {
    pub(super) input: &'a Input<'a>,
    pub(super) fill: Option<f64>,
    pub(super) seeds: &'a [u64],
}

impl Runs<'_> {
    /// For each lineup, the results of every seed, or the failure of the first that failed.
    pub(super) fn run_all(&self, lineups: &[Lineup<'_>]) -> Result<Vec<Result<Vec<Measured>>>> {
        let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build().context("cannot start threads")?;
        // It draws on stderr, and only if that is a terminal.
        let bar = ProgressBar::new((lineups.len() * self.seeds.len()) as u64 * STEPS_PER_RUN)
            .with_style(ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left")?);
        let run_seeds = |&lineup: &Lineup<'_>| {
            let runs = self.seeds.par_iter().with_max_len(1).map(|&seed| self.run_with_bar(lineup, seed, &bar));
            runs.collect::<Vec<_>>().into_iter().collect()
        };
        let results = pool.install(|| lineups.par_iter().with_max_len(1).map(run_seeds).collect());
        bar.finish_and_clear();
        Ok(results)
    }

    fn run_with_bar(&self, lineup: Lineup<'_>, seed: u64, bar: &ProgressBar) -> Result<Measured> {
        let mut shown = 0;
        let mut progress = |share: f64| {
            let steps = (share * STEPS_PER_RUN as f64) as u64;
            if steps > shown {
                bar.inc(steps - std::mem::replace(&mut shown, steps));
            }
        };
        let result = self.run(lineup, seed, &mut progress);
        progress(1.0);
        if self.seeds.len() > 1 { result.with_context(|| format!("seed {seed}")) } else { result }
    }

    fn run(&self, lineup: Lineup<'_>, seed: u64, progress: &mut dyn FnMut(f64)) -> Result<Measured> {
        let [allocator, placer, reclaimer] = lineup.map(|candidate| candidate.plugin());
        let (allocator, placer, reclaimer, trace) = (allocator?, placer?, reclaimer?, self.input.trace_for(seed)?);
        match self.fill {
            Some(percent) => {
                fill::run(&trace, percent, seed, &mut Policies::without_reclaimer(allocator, placer, seed), progress)
            }
            None => replay::run(&trace, &mut Policies::new(allocator, placer, reclaimer, seed), progress),
        }
    }
}
