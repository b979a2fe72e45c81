//! Running every combination of policies at every load, with every seed and resample, on all cores.

use anyhow::{Context, Result};
use apportion_runtime::{Policies, STACK_BYTES};
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;

use super::arrivals::{Arrivals, Blocks};
use super::input::Input;
use super::lineup::{Lineup, labels};
use super::measure::Measured;
use super::replay::Watch;
use super::schedule::Schedule;
use super::{fill, replay};

const STEPS_PER_RUN: u64 = 100;

pub(super) struct Runs<'a> {
    pub(super) input: &'a Input<'a>,
    pub(super) fill: Option<f64>,
    pub(super) seeds: &'a [u64],
    /// How the trace is cut up, and how many resamples to make of it.
    pub(super) resamples: Option<(Blocks, u16)>,
    pub(super) rack: &'a str,
    pub(super) wants_schedule: bool,
}

/// What one row of the report is about.
#[derive(Clone, Copy)]
pub(super) struct Entrant<'a> {
    pub(super) lineup: Lineup<'a>,
    pub(super) load: f64,
}

/// All the runs of one entrant.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) seeds: Vec<Measured>,
    pub(crate) resamples: Vec<Measured>,
    /// That of the first seed.
    pub(crate) schedule: Option<Schedule>,
}

#[derive(Clone, Copy)]
struct Draw {
    seed: u64,
    blocks: Option<Blocks>,
}

impl Runs<'_> {
    /// For each entrant, the results of all its runs, or the failure of the first that failed.
    pub(super) fn run_all(&self, entrants: &[Entrant<'_>]) -> Result<Vec<Result<Outcome>>> {
        let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build().context("cannot start threads")?;
        let draws = self.draws();
        // It draws on stderr, and only if that is a terminal.
        let bar = ProgressBar::new((entrants.len() * draws.len()) as u64 * STEPS_PER_RUN)
            .with_style(ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left")?);
        let run_draws = |&entrant: &Entrant<'_>| {
            let runs = draws.par_iter().with_max_len(1).map(|&draw| self.run_with_bar(entrant, draw, &bar));
            let runs: Result<Vec<_>> = runs.collect::<Vec<_>>().into_iter().collect();
            let (mut seeds, schedules): (Vec<_>, Vec<_>) = runs?.into_iter().unzip();
            let resamples = seeds.split_off(self.seeds.len());
            Ok(Outcome { seeds, resamples, schedule: schedules.into_iter().flatten().next() })
        };
        let results = pool.install(|| entrants.par_iter().with_max_len(1).map(run_draws).collect());
        bar.finish_and_clear();
        Ok(results)
    }

    /// Every entrant gets the same, which is what lets their results be paired.
    fn draws(&self) -> Vec<Draw> {
        let resamples = self.resamples.into_iter().flat_map(|(blocks, count)| {
            (self.seeds[0]..).take(count.into()).map(move |seed| Draw { seed, blocks: Some(blocks) })
        });
        self.seeds.iter().map(|&seed| Draw { seed, blocks: None }).chain(resamples).collect()
    }

    fn run_with_bar(
        &self,
        entrant: Entrant<'_>,
        draw: Draw,
        bar: &ProgressBar,
    ) -> Result<(Measured, Option<Schedule>)> {
        let is_first = draw.blocks.is_none() && draw.seed == self.seeds[0];
        let schedule = (self.wants_schedule && is_first).then(|| Schedule::new(labels(entrant.lineup), entrant.load));
        let (mut schedule, mut shown) = (schedule.transpose()?, 0);
        let mut progress = |share: f64| {
            let steps = (share * STEPS_PER_RUN as f64) as u64;
            if steps > shown {
                bar.inc(steps - std::mem::replace(&mut shown, steps));
            }
        };
        let watch = Watch { rack: self.rack, schedule: schedule.as_mut(), progress: &mut progress };
        let result =
            self.run(entrant, draw, watch).map(|measured| if is_first { measured } else { measured.without_curves() });
        progress(1.0);
        let measured = match draw {
            Draw { seed, blocks: Some(_) } => result.with_context(|| format!("resample {seed}")),
            Draw { seed, .. } if self.seeds.len() > 1 => result.with_context(|| format!("seed {seed}")),
            _ => result,
        };
        Ok((measured?, schedule))
    }

    fn run(
        &self,
        Entrant { lineup, load }: Entrant<'_>,
        Draw { seed, blocks }: Draw,
        watch: Watch<'_>,
    ) -> Result<Measured> {
        let [allocator, placer, reclaimer] = lineup.map(|candidate| candidate.plugin());
        let (allocator, placer, reclaimer, trace) = (allocator?, placer?, reclaimer?, self.input.trace_for(seed)?);
        if let Some(percent) = self.fill {
            let mut policies = Policies::without_reclaimer(allocator, placer, seed);
            return fill::run(&trace, percent, seed, &mut policies, watch.progress);
        }
        let arrivals = blocks.into_iter().fold(Arrivals::of(&trace), |all, blocks| all.resampled(blocks, seed));
        replay::run(&arrivals.at_load(load), &mut Policies::new(allocator, placer, reclaimer, seed), watch)
    }
}
