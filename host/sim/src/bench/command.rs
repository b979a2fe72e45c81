use std::process::ExitCode;

use anyhow::Result;
use apportion_core::PolicyKind;
use apportion_runtime::{Choice, Limits, Policies, Runtime};
use apportion_terminal::output;
use clap::{ValueEnum, value_parser};
use serde::Serialize;

use super::{Report, Size, Workload};

/// Time whole allocation rounds on a generated cluster
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apportion bench --workload quota --agents 10000 --frameworks 1000
  apportion bench --workload shaped --placer ./my-placer.wasm --json")]
pub struct BenchCommand {
    /// What the cluster is like, and what happens in each cycle
    #[arg(long, value_enum, default_value = "flat")]
    workload: Workload,
    /// How many agents
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    agents: u32,
    /// How many frameworks
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    frameworks: u32,
    /// How many jobs wait in a queue [default: 20000], or in other workloads how many tasks that need over half an agent
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=1_000_000))]
    waiting: u32,
    /// How many cycles to time [default: depends on the workload]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    cycles: Option<u32>,
    /// A shipped allocator, or a .wasm file [default: drf]
    #[arg(long, value_name = "NAME_OR_FILE")]
    allocator: Option<String>,
    /// A shipped placer, or a .wasm file [default: pack]
    #[arg(long, value_name = "NAME_OR_FILE")]
    placer: Option<String>,
    /// A shipped reclaimer, or a .wasm file [default: limits]
    #[arg(long, value_name = "NAME_OR_FILE")]
    reclaimer: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Output {
    allocator: String,
    placer: String,
    reclaimer: String,
    #[serde(flatten)]
    report: Report,
}

impl BenchCommand {
    pub fn run(self) -> Result<ExitCode> {
        if cfg!(debug_assertions) {
            output::note("warning: this is a debug build, so the times mean little");
        }
        let runtime = Runtime::new(Limits::default())?;
        let load = |kind, source: &Option<String>| {
            runtime.load(kind, &source.as_deref().map_or_else(|| Choice::default_for(kind), Choice::named))
        };
        let plugins = [
            load(PolicyKind::Allocator, &self.allocator)?,
            load(PolicyKind::Placer, &self.placer)?,
            load(PolicyKind::Reclaimer, &self.reclaimer)?,
        ];
        let [allocator, placer, reclaimer] = plugins.each_ref().map(|plugin| plugin.info().name.clone());
        let [first, second, third] = plugins;
        let mut policies = Policies::new(first, second, third, 0);

        let size = Size { agents: self.agents, frameworks: self.frameworks, waiting: self.waiting };
        let report = Report::measure(self.workload, size, self.cycles, &mut policies)?;
        if self.json {
            output::print_json(&Output { allocator, placer, reclaimer, report })?;
        } else {
            let workload =
                self.workload.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
            let Size { agents, frameworks, .. } = size;
            output::print(format_args!(
                "{workload}: {agents} agents and {frameworks} frameworks under {allocator}, {placer} and {reclaimer}\n\n{report}"
            ))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
