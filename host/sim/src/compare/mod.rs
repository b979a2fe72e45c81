//! `apportion compare`: replays one workload under each combination of policies.

mod machine;
mod metrics;
mod node_list;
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
use apportion_runtime::{Choice, Limits, Plugin, Policies, Runtime};

use self::machine::Machine;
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

    /// Allocators: shipped names or .wasm files
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "drf")]
    allocator: Vec<String>,

    /// Placers: shipped names or .wasm files
    #[arg(long, value_name = "X,Y", value_delimiter = ',', default_value = "pack")]
    placer: Vec<String>,

    /// Reclaimers: shipped names or .wasm files
    #[arg(long, value_name = "P,Q", value_delimiter = ',', default_value = "limits")]
    reclaimer: Vec<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl CompareCommand {
    /// Prints a row for each combination. The exit code is 0 only if every replay ran to its end.
    pub fn run(self) -> Result<ExitCode> {
        let (machine, workload) = self.read_inputs()?;
        let runtime = Runtime::new(Limits::default())?;
        let allocators = load(&runtime, PolicyKind::Allocator, &self.allocator)?;
        let placers = load(&runtime, PolicyKind::Placer, &self.placer)?;
        let reclaimers = load(&runtime, PolicyKind::Reclaimer, &self.reclaimer)?;

        let mut report = Report::new(&machine, &workload);
        for allocator in &allocators {
            for placer in &placers {
                for reclaimer in &reclaimers {
                    let lineup = [allocator, placer, reclaimer];
                    let [allocator, placer, reclaimer] = lineup.map(|candidate| candidate.plugin.clone());
                    let result = replay::run(&machine, &workload, &mut Policies::new(allocator, placer, reclaimer, 0));
                    report.results.push(Row::new(lineup.map(|candidate| candidate.source), result));
                }
            }
        }
        if self.json { output::print_json(&report) } else { output::print(&report) }?;
        Ok(if report.has_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn read_inputs(&self) -> Result<(Machine, Workload)> {
        let swf::Log { header, mut workload } = text::read_file(&self.trace, swf::parse)?;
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
        workload.skip_misfits(&machine);
        Ok((machine, workload))
    }
}

/// A plugin, known by what the user typed, since two files may hold plugins with one name.
struct Candidate<'a> {
    source: &'a str,
    plugin: Plugin,
}

fn load<'a>(runtime: &Runtime, kind: PolicyKind, sources: &'a [String]) -> Result<Vec<Candidate<'a>>> {
    let load = |source| Ok(Candidate { source, plugin: runtime.load(kind, &Choice::named(source))? });
    sources.iter().map(|source| source.trim()).map(load).collect()
}
