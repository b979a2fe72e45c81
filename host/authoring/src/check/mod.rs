//! `plugin check`: a policy in the production sandbox, on the real core, beside the defaults of the other kinds.

mod report;
mod speed;
mod trial;
mod world;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use apportion_core::PolicyKind;
use apportion_runtime::{Choice, Limits, Plugin, Policies, Runtime};
use apportion_terminal::output;
use clap::{Args, value_parser};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::report::Report;
use crate::inspect::{Description, Subject};

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    subject: Subject,
    /// How many clusters to generate
    #[arg(long, value_name = "N", default_value = "8", value_parser = value_parser!(u32).range(1..=100_000))]
    seeds: u32,

    /// Generate only the cluster of this seed, as a finding names it
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u32>,

    /// The size of the cluster on which speed is measured
    #[arg(long, value_name = "N", default_value = "1000", value_parser = value_parser!(u32).range(1..=100_000))]
    agents: u32,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    /// Show what the policy logs, on stderr
    #[arg(long)]
    log: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The policy that is checked, and its partners.
struct Lineup {
    kind: PolicyKind,
    plugins: [Plugin; 3],
}

impl Lineup {
    fn start(&self, seed: u64) -> Policies {
        let [allocator, placer, reclaimer] = self.plugins.clone();
        Policies::new(allocator, placer, reclaimer, seed)
    }
}

/// Rounds are cut as late as they can be, so that a busy machine does not change the decisions.
pub(crate) fn limits() -> Limits {
    Limits { round_slice: Duration::from_secs(3600), log_lines_per_second: 10_000, ..Limits::default() }
}

impl Options {
    pub(crate) fn run(self) -> Result<ExitCode> {
        if self.log {
            let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false);
            let lines = lines.without_time().with_target(false).log_internal_errors(false);
            let policies = Targets::new().with_target("apportion_runtime", LevelFilter::DEBUG);
            tracing_subscriber::registry().with(policies).with(lines).try_init()?;
        }
        let runtime = Runtime::new(limits())?;
        let plugin = self.subject.load(&runtime)?;
        let kind = plugin.info().kind;
        let [allocator, placer, reclaimer] = PolicyKind::ALL
            .map(|each| if each == kind { Ok(plugin.clone()) } else { runtime.load(each, &Choice::default_for(each)) });
        let lineup = Lineup { kind, plugins: [allocator?, placer?, reclaimer?] };

        let mut report = Report::new(Description::of(&plugin), self.strict);
        for seed in self.seed.map_or(0..=self.seeds - 1, |seed| seed..=seed) {
            trial::run(&lineup, seed, &mut report)?;
            if report.is_too_slow() {
                break;
            }
        }
        if !report.has_errors() {
            speed::measure(&lineup, self.agents, &mut report)?;
        }
        if self.json { output::print_json(&report) } else { output::print(&report) }?;
        Ok(if report.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
