//! `apportion compare`: runs one workload under each combination of policies.

mod actual;
mod arrivals;
mod field;
mod fill;
mod input;
mod lineup;
mod machine;
mod measure;
mod replay;
mod report;
mod roles;
mod runs;
mod schedule;
#[cfg(test)]
mod tests;
mod trace;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use apportion_core::PolicyKind;

use self::arrivals::Blocks;
use self::field::{PolicyOptions, Setting};
use self::input::{Input, InputOptions, Times};
use self::measure::Metric;
use self::report::{ACTUAL, OutputOptions, Report, Resamples, Row};
use self::runs::{Entrant, Outcome, Runs};
use self::schedule::Schedule;

/// The attribute that says which rack a node is in, unless the user names another.
const RACK: &str = "rack";
/// A made-up workload differs from seed to seed, so one seed would say little.
const SEEDS_WITHOUT_TRACE: u16 = 3;

/// Run a workload in virtual time under each combination of policies
#[derive(Debug, clap::Args)]
#[command(after_help = "A policy is a shipped name, a .wasm file or `all`. Settings follow it, as in \
                        spread:attribute=rack.\nWith no trace and no policy, every shipped allocator takes part, or \
                        every placer in a fill.\n
Examples:
  apportion compare
  apportion compare --trace sacct.psv --nodes slurm.conf --allocator all --resample 20
  apportion compare --allocator fairshare --sweep half_life=1h,1d,7d --load 0.9,1,1.1
  apportion compare --trace jobs.swf --allocator drf,backfill,mine.wasm --html report.html
  apportion compare --fill 130 --placer all --json")]
pub struct CompareCommand {
    #[command(flatten)]
    policies: PolicyOptions,

    /// Pack the nodes with tasks that never leave, until this share of the GPUs has been asked for
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fill: Option<f64>,

    /// How many seeds to run each combination with [default: 1 with a trace, else 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    seeds: Option<u16>,

    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u32,

    /// Also replay this many resamples of the trace, for confidence intervals [default: as many as --seeds, if several]
    #[arg(long, value_name = "N", value_parser = resample_count, requires = "trace", conflicts_with = "fill")]
    resample: Option<u16>,

    /// Make jobs arrive this many times as fast. Each of several factors is tried
    #[arg(long, value_name = "FACTOR", value_parser = load_factor, value_delimiter = ',', conflicts_with = "fill")]
    load: Vec<f64>,

    /// The metric that says who wins [default: mean_wait_s, or in a fill the share of GPUs that is allocated]
    #[arg(long, value_name = "METRIC", value_parser = Metric::named)]
    decide_by: Option<Metric>,

    /// The attribute that says which rack a node is in
    #[arg(long, value_name = "ATTRIBUTE", default_value = RACK)]
    rack: String,

    #[command(flatten)]
    input: InputOptions,

    #[command(flatten)]
    output: OutputOptions,
}

impl CompareCommand {
    /// Reports a row for each combination. The exit code is 0 only if every run came to its end.
    pub fn run(self) -> Result<ExitCode> {
        let (mut report, schedules) = self.compare()?;
        report.command = command_line();
        self.output.write(&report, schedules)?;
        Ok(if report.has_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn compare(&self) -> Result<(Report, Vec<Schedule>)> {
        let (has_trace, is_replay) = (self.input.has_trace(), self.fill.is_none());
        let count = self.seeds.unwrap_or(if has_trace { 1 } else { SEEDS_WITHOUT_TRACE });
        let seeds: Vec<_> = (u64::from(self.seed)..).take(count.into()).collect();
        let input = self.input.read(if is_replay { Times::Needed } else { Times::Ignored }, self.seed.into())?;
        let mix =
            self.fill.map(|_| fill::check(&input.trace).map(|()| fill::mix(&input.trace.workload))).transpose()?;
        let field = self.policies.load(Setting {
            toured: (!has_trace).then_some(if is_replay { PolicyKind::Allocator } else { PolicyKind::Placer }),
            recorded: input.trace.policies.as_ref().filter(|_| is_replay),
            mix: mix.as_ref(),
        })?;
        let (lineups, baseline) = self.policies.lineups(&field)?;
        self.output.check(self.input.files())?;

        let mut report = self.empty_report(&input, &seeds);
        report.warnings.extend(field.warnings.iter().cloned());
        let told = field.candidates().filter(|candidate| candidate.knows_mix);
        report.notes.extend(told.map(|placer| format!("{} is told the workload's mix in advance.", placer.label)));
        let resamples = self.resamples(&input, &mut report);

        let wants_schedule = self.output.schedule.is_some();
        let mut actual = wants_schedule.then(|| Schedule::new([ACTUAL; 3], 1.0)).transpose()?;
        if is_replay && let Some(measured) = actual::measure(&input.trace, &self.rack, actual.as_mut())? {
            report.set_actual(Row::new([ACTUAL; 3], Ok(Outcome { seeds: vec![measured], ..Outcome::default() })));
        }
        let mut schedules = Vec::from_iter(actual);

        let entrants =
            self.loads().into_iter().flat_map(|load| lineups.iter().map(move |&lineup| Entrant { lineup, load }));
        let entrants = Vec::from_iter(entrants);
        let runs = Runs { input: &input, fill: self.fill, seeds: &seeds, resamples, rack: &self.rack, wants_schedule };
        for (index, (entrant, mut outcome)) in entrants.iter().zip(runs.run_all(&entrants)?).enumerate() {
            schedules.extend(outcome.iter_mut().filter_map(|outcome| outcome.schedule.take()));
            let mut row = Row::new(lineup::labels(entrant.lineup), outcome);
            (row.load, row.is_baseline) = (entrant.load, index % lineups.len() == baseline);
            row.swept = entrant.lineup.iter().flat_map(|candidate| candidate.swept.clone()).collect();
            report.results.push(row);
        }
        report.conclude();
        Ok((report, schedules))
    }

    fn empty_report(&self, input: &Input<'_>, seeds: &[u64]) -> Report {
        let mut report = Report::new(&input.title, &input.trace, self.fill, seeds);
        report.warnings.extend(input.reading.warnings.iter().cloned());
        report.notes.extend(input.reading.notes.iter().cloned());
        if let [factor] = self.load[..] {
            report.notes.push(format!("Jobs arrive {factor} times as fast as in the workload."));
        }
        report.deciding_metric = self.decide_by.clone().unwrap_or(report.deciding_metric);
        report.are_seeds_samples = !self.input.has_trace() || self.fill.is_some();
        report.waits_by.clone_from(&self.output.waits_by);
        report
    }

    /// Each once, in the order given.
    fn loads(&self) -> Vec<f64> {
        let is_first = |&(index, load): &(usize, &f64)| !self.load[..index].contains(load);
        if self.load.is_empty() {
            vec![1.0]
        } else {
            self.load.iter().enumerate().filter(is_first).map(|it| *it.1).collect()
        }
    }

    /// How to cut up the trace and how many resamples to make, if any. The report says so.
    fn resamples(&self, input: &Input<'_>, report: &mut Report) -> Option<(Blocks, u16)> {
        if report.are_seeds_samples {
            return None;
        }
        let blocks = Blocks::of(&input.trace);
        report.can_resample = blocks.is_some();
        let count = self.resample.or(self.seeds).filter(|&count| count > 1)?;
        report
            .notes
            .extend(blocks.is_none().then(|| "The jobs arrive at once, so they cannot be resampled.".to_owned()));
        report.resamples = blocks.map(|blocks| Resamples { count, by: blocks.name });
        Some((blocks?, count))
    }
}

/// Does all that `compare` does with a node list and a trace short of running policies. It is public only for
/// `tests/fuzz`. An empty `nodes` leaves the trace its own.
pub fn check_trace(nodes: &str, jobs: &str) -> Result<()> {
    let reading = &mut input::Reading::default();
    let machine = (!nodes.is_empty()).then(|| input::parse_nodes(nodes, reading)).transpose()?;
    let mut trace = input::parse_trace(jobs, machine, reading)?;
    trace.skip_impossible_jobs();
    actual::measure(&trace, RACK, None).map(drop)
}

/// As it would be typed into a shell.
fn command_line() -> String {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_.,:/=+%@".contains(c));
    let words = std::env::args_os().skip(1).map(|word| match word.to_string_lossy() {
        word if is_plain(&word) => word.into_owned(),
        word => format!("'{}'", word.replace('\'', r"'\''")),
    });
    words.fold("apportion".to_owned(), |line, word| format!("{line} {word}"))
}

fn resample_count(text: &str) -> Result<u16, &'static str> {
    text.parse().ok().filter(|&count| count != 1 && count <= 1000).ok_or("it must be from 2 to 1000, or 0 for none")
}

fn load_factor(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|factor| (0.001..=1e6).contains(factor)).ok_or("it must be from 0.001 to 1000000")
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (2.0..=1000.0).contains(percent));
    percent.ok_or("it must be a percentage from 2 to 1000, such as 130")
}
