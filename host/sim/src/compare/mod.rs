//! `apportion compare`: runs one workload under each combination of policies.

mod fill;
mod input;
mod lineup;
mod machine;
mod measure;
mod replay;
mod report;
mod roles;
mod runs;
#[cfg(test)]
mod tests;
mod trace;
mod workload;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use apportion_core::PolicyKind;
use apportion_runtime::{Choice, Limits, Runtime};
use serde_json::Value;

use self::input::{InputOptions, Times};
use self::lineup::Candidate;
use self::report::{OutputOptions, Report, Row};
use self::runs::Runs;

/// A made-up workload differs from seed to seed, so one seed would say little.
const SEEDS_WITHOUT_TRACE: u16 = 3;

/// Run a workload in virtual time under each combination of policies
#[derive(Debug, clap::Args)]
#[command(after_help = "A policy is a shipped name, a .wasm file or `all`. Settings follow it, as in \
                        spread:attribute=rack.\nWith no trace and no policy, every shipped allocator takes part, or \
                        every placer in a fill.\n
Examples:
  apportion compare
  apportion compare --trace jobs.swf --allocator drf,backfill,mine.wasm --html report.html
  apportion compare --fill 130 --placer all --json")]
pub struct CompareCommand {
    /// The allocators [default: drf]
    #[arg(long, value_name = "A,B")]
    allocator: Vec<String>,

    /// The placers [default: pack]
    #[arg(long, value_name = "X,Y")]
    placer: Vec<String>,

    /// The reclaimers [default: limits]
    #[arg(long, value_name = "P,Q")]
    reclaimer: Vec<String>,

    /// Pack the nodes with tasks that never leave, until this share of the GPUs has been asked for
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fill: Option<f64>,

    /// How many seeds to run each combination with [default: 1 with a trace, else 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    seeds: Option<u16>,

    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u32,

    #[command(flatten)]
    input: InputOptions,

    #[command(flatten)]
    output: OutputOptions,
}

impl CompareCommand {
    /// Reports a row for each combination. The exit code is 0 only if every run came to its end.
    pub fn run(self) -> Result<ExitCode> {
        let report = self.compare()?;
        self.output.write(&report)?;
        Ok(if report.has_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn compare(&self) -> Result<Report> {
        let count = self.seeds.unwrap_or(if self.input.has_trace() { 1 } else { SEEDS_WITHOUT_TRACE });
        let seeds: Vec<_> = (u64::from(self.seed)..).take(count.into()).collect();
        let times = if self.fill.is_some() { Times::Ignored } else { Times::Needed };
        let input = self.input.read(times, self.seed.into())?;
        let mix =
            self.fill.map(|_| fill::check(&input.trace).map(|()| fill::mix(&input.trace.workload))).transpose()?;
        let candidates = self.load_policies(mix.as_ref())?;
        self.output.check(self.input.files())?;

        let mut report = Report::new(&input.title, &input.trace, self.fill, &seeds);
        report.notes.extend(input.notes.iter().cloned());
        let told = candidates.iter().flatten().filter(|candidate| candidate.knows_mix);
        report.notes.extend(told.map(|placer| format!("{} is told the workload's mix in advance.", placer.label)));

        let lineups = lineup::combinations(&candidates);
        let results = Runs { input: &input, fill: self.fill, seeds: &seeds }.run_all(&lineups)?;
        let labels = lineups.iter().map(|lineup| lineup.map(|candidate| candidate.label.as_str()));
        report.results.extend(labels.zip(results).map(|(labels, runs)| Row::new(labels, runs)));
        Ok(report)
    }

    fn load_policies(&self, mix: Option<&Value>) -> Result<[Vec<Candidate>; 3]> {
        // Where a round is split depends on the machine's speed, and results must not.
        let call_timeout = Duration::from_secs(10);
        let runtime = Runtime::new(Limits { call_timeout, round_slice: call_timeout, ..Limits::default() })?;

        let is_tour =
            !self.input.has_trace() && [&self.allocator, &self.placer, &self.reclaimer].map(Vec::len) == [0; 3];
        let toured = if self.fill.is_some() { PolicyKind::Placer } else { PolicyKind::Allocator };
        let load = |kind, lists: &[String], mix| {
            let default =
                [if is_tour && kind == toured { lineup::ALL.into() } else { Choice::default_for(kind).source }];
            Candidate::load_all(&runtime, kind, if lists.is_empty() { &default } else { lists }, mix)
        };
        // Only part of compiling a component uses all cores.
        let (allocators, (placers, reclaimers)) = rayon::join(
            || load(PolicyKind::Allocator, &self.allocator, None),
            || {
                rayon::join(
                    || load(PolicyKind::Placer, &self.placer, mix),
                    || load(PolicyKind::Reclaimer, &self.reclaimer, None),
                )
            },
        );
        Ok([allocators?, placers?, reclaimers?])
    }
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (2.0..=1000.0).contains(percent));
    percent.ok_or("it must be a percentage from 2 to 1000, such as 130")
}
