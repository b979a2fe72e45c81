//! `apportion compare`: replays one workload under each combination of policies.

mod fill;
mod lineup;
mod machine;
mod metrics;
mod node_list;
mod pods;
mod replay;
mod report;
mod sheet;
mod swf;
#[cfg(test)]
mod tests;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use apportion_core::PolicyKind;
use apportion_ctl::output;
use apportion_runtime::{Limits, Policies, Runtime};
use rayon::prelude::*;

use self::lineup::Candidate;
use self::machine::Machine;
use self::metrics::Metrics;
use self::report::{Report, Row};
use self::workload::Workload;
use crate::text;

/// Replay a trace in virtual time under each combination of policies
#[derive(Debug, clap::Args)]
pub struct CompareCommand {
    /// The jobs, in Standard Workload Format
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,

    /// The nodes, as CSV [default: one node with as many CPUs as the trace's header gives]
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,

    /// Allocators: shipped names or .wasm files, each with any :KEY=VALUE settings
    #[arg(long, value_name = "A,B", default_value = "drf")]
    allocator: Vec<String>,

    /// Placers: shipped names or .wasm files, each with any :KEY=VALUE settings
    #[arg(long, value_name = "X,Y", default_value = "pack")]
    placer: Vec<String>,

    /// Reclaimers: shipped names or .wasm files, each with any :KEY=VALUE settings
    #[arg(long, value_name = "P,Q", default_value = "limits")]
    reclaimer: Vec<String>,

    /// Pack the nodes with tasks that never leave, until this share of the GPUs has been asked for
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u16).range(1..=1000))]
    fill: Option<u16>,

    /// How many seeds to run each combination with
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: u64,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl CompareCommand {
    /// Prints a row for each combination. The exit code is 0 only if every replay ran to its end.
    pub fn run(self) -> Result<ExitCode> {
        let (machine, workload) = self.read_inputs()?;
        let runtime = Runtime::new(Limits::default())?;
        let mix = self.fill.map(|_| fill::mix(&workload));
        let candidates = [
            Candidate::load_all(&runtime, PolicyKind::Allocator, &self.allocator, None)?,
            Candidate::load_all(&runtime, PolicyKind::Placer, &self.placer, mix.as_ref())?,
            Candidate::load_all(&runtime, PolicyKind::Reclaimer, &self.reclaimer, None)?,
        ];
        for placer in candidates.iter().flatten().filter(|candidate| candidate.knows_mix) {
            output::note(format_args!("note: {} is told the workload's mix in advance", placer.label));
        }

        let mut report = Report::new(&machine, &workload);
        for lineup @ [allocator, placer, reclaimer] in lineup::combinations(&candidates) {
            let runs = (1..=self.seeds).into_par_iter().map(|seed| {
                let (allocator, placer) = (allocator.plugin()?, placer.plugin()?);
                match self.fill {
                    Some(percent) => {
                        let mut policies = Policies::without_reclaimer(allocator, placer, seed);
                        fill::run(&machine, &workload, percent.into(), seed, &mut policies)
                    }
                    None => replay::run(
                        &machine,
                        &workload,
                        &mut Policies::new(allocator, placer, reclaimer.plugin()?, seed),
                    ),
                }
            });
            let pool = rayon::ThreadPoolBuilder::new().stack_size(8 << 20).build()?;
            let result = pool.install(|| runs.collect::<Result<_>>()).map(Metrics::mean);
            report.results.push(Row::new(lineup.map(|candidate| candidate.label.as_str()), result));
        }
        if self.json { output::print_json(&report) } else { output::print(&report) }?;
        Ok(if report.has_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn read_inputs(&self) -> Result<(Machine, Workload)> {
        let swf::Log { header, mut workload } = text::read_file(&self.trace, |text| match pods::parse(text)? {
            Some(workload) => Ok(swf::Log { header: swf::Header::default(), workload }),
            None => swf::parse(text),
        })?;
        let machine = match &self.nodes {
            Some(path) => {
                let list = text::read_file(path, node_list::parse)?;
                for column in &list.ignored_columns {
                    output::note(format_args!("note: ignoring the column {} of the node list", text::quoted(column)));
                }
                list.machine
            }
            None => header.machine().with_context(|| format!("in {}", self.trace.display()))?,
        };
        if self.fill.is_none() {
            workload.skip_misfits(&machine);
        }
        Ok((machine, workload))
    }
}
