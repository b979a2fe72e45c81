//! Turning the files and options that the user names into a trace.

mod dates;
mod job_list;
mod node_list;
mod recording;
mod sheet;
mod slurm;
mod swf;
mod synthetic;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use self::dates::DateOrder;
pub(super) use self::slurm::hostlist;
use self::synthetic::Synthetic;
use super::machine::Machine;
use super::roles::RoleOptions;
use super::trace::Trace;
use crate::text;

const CPU_HEADINGS: &[&str] = &["cpus", "cpu", "cores", "cpu_milli"];
const MEM_HEADINGS: &[&str] = &["mem", "memory", "mem_mib", "memory_mib"];
/// Headings that name the unit of their bare numbers.
const MEM_UNIT_HEADINGS: &[&str] = &[
    "mem_kb",
    "memory_kb",
    "mem_kib",
    "memory_kib",
    "mem_mb",
    "memory_mb",
    "mem_gb",
    "memory_gb",
    "mem_gib",
    "memory_gib",
    "mem_tb",
    "memory_tb",
    "mem_tib",
    "memory_tib",
];
const GPU_HEADINGS: &[&str] = &["gpus", "gpu", "num_gpu"];
/// The attribute that holds a node's kind of GPU.
const MODEL: &str = "model";

/// Over three centuries, which leaves room for Unix times but not for milliseconds.
const MAX_SECONDS: f64 = 1e10;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Workload")]
pub(super) struct InputOptions {
    /// The jobs: the output of `sacct -P`, CSV, Standard Workload Format or a master's recording, perhaps gzipped
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// The nodes: the output of `sinfo -N`, slurm.conf or CSV [default: those that the trace describes]
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,

    /// A made-up workload, in place of a trace [default: teams, or gpu in a fill]
    #[arg(long, value_name = "NAME", conflicts_with = "trace")]
    workload: Option<Synthetic>,

    /// How many jobs the made-up workload has
    #[arg(long, value_name = "N", default_value_t = 3000, conflicts_with = "trace")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    jobs: u32,

    /// How to read a date such as 01/03/2026 [default: as other dates in the file prove]
    #[arg(long, value_name = "ORDER")]
    dates: Option<DateOrder>,

    #[command(flatten)]
    roles: RoleOptions,
}

/// Whether a run depends on when jobs arrive and how long they run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Times {
    #[default]
    Needed,
    Ignored,
}

/// How files are to be read, and what the user should know about how they were.
#[derive(Debug, Default)]
pub(super) struct Reading {
    pub(super) times: Times,
    pub(super) dates: Option<DateOrder>,
    /// Reasons to doubt the whole comparison.
    pub(super) warnings: Vec<String>,
    pub(super) notes: Vec<String>,
}

/// The workload of every seed.
pub(super) struct Input<'a> {
    pub(super) title: String,
    pub(super) reading: Reading,
    /// The trace for the first seed.
    pub(super) trace: Arc<Trace>,
    /// How to make another for each seed, unless one serves all.
    generator: Option<(Synthetic, &'a InputOptions)>,
}

impl InputOptions {
    pub(super) fn has_trace(&self) -> bool {
        self.trace.is_some()
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.trace.iter().chain(&self.nodes)
    }

    pub(super) fn read(&self, times: Times, first_seed: u64) -> Result<Input<'_>> {
        let mut reading = Reading { times, dates: self.dates, ..Reading::default() };
        let read_nodes = |path| text::read_file(path, |text| parse_nodes(text, &mut reading));
        let machine = self.nodes.as_deref().map(read_nodes).transpose()?;
        let (title, mut trace, generator) = match &self.trace {
            Some(path) => {
                let title = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                (title, read_trace(path, machine, &mut reading)?, None)
            }
            None => {
                let kind =
                    self.workload.unwrap_or(if times == Times::Needed { Synthetic::Teams } else { Synthetic::Gpu });
                let trace = kind.generate(sized(machine)?, self.jobs, first_seed)?;
                (format!("the made-up workload {kind}"), trace, (times == Times::Needed).then_some((kind, self)))
            }
        };
        let notes = &mut reading.notes;
        for role in self.roles.roles() {
            if !trace.workload.jobs.iter().any(|job| job.role.is_within(role)) {
                notes.push(format!("No job is in the role {role}."));
            }
        }
        let unknown = self.roles.resources().into_iter().filter(|name| trace.machine.total(name) == 0.0);
        notes.extend(unknown.map(|name| format!("No node has the resource {name}, so quota on it does nothing.")));
        if times == Times::Needed {
            self.prepare_for_replay(&mut trace)?;
        }
        Ok(Input { title, reading, trace: Arc::new(trace), generator })
    }

    fn prepare_for_replay(&self, trace: &mut Trace) -> Result<()> {
        trace.roles.overrule(&self.roles)?;
        trace.skip_impossible_jobs();
        Ok(())
    }
}

impl Input<'_> {
    pub(super) fn trace_for(&self, seed: u64) -> Result<Arc<Trace>> {
        let Some((kind, options)) = self.generator else { return Ok(self.trace.clone()) };
        let mut trace = kind.generate(Some(self.trace.machine.clone()), options.jobs, seed)?;
        options.prepare_for_replay(&mut trace)?;
        Ok(Arc::new(trace))
    }
}

impl Times {
    /// A time that is ignored need not be known.
    fn fill_in(self, time: Option<Duration>) -> Option<Duration> {
        time.or((self == Self::Ignored).then_some(Duration::ZERO))
    }
}

fn read_trace(path: &Path, machine: Option<Machine>, reading: &mut Reading) -> Result<Trace> {
    let bytes = text::read_bytes(path)?;
    // A recording is UTF-8 even if it is cut off within a character.
    let lossy = |error: std::string::FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
    let text =
        if bytes.starts_with(b"{") { Ok(String::from_utf8(bytes).unwrap_or_else(lossy)) } else { text::decode(bytes) };
    text.and_then(|text| parse_trace(&text, machine, reading)).with_context(|| format!("in {}", path.display()))
}

/// Tells the format from the content.
pub(super) fn parse_nodes(text: &str, reading: &mut Reading) -> Result<Machine> {
    ensure!(!text.trim().is_empty(), "the file is empty");
    slurm::parse_nodes(text, reading)?.map_or_else(|| node_list::parse(text, reading), Ok)
}

/// Tells the format from the content. `machine` replaces any that the text describes.
pub(super) fn parse_trace(text: &str, machine: Option<Machine>, reading: &mut Reading) -> Result<Trace> {
    ensure!(!text.trim().is_empty(), "the file is empty");
    let (mut workload, machine) = if text.trim_start().starts_with('{') {
        let trace = recording::parse(text, reading)?;
        return Ok(Trace { machine: sized(machine)?.unwrap_or(trace.machine), ..trace });
    } else if let Some(mut workload) = slurm::parse_jobs(text, reading)? {
        let machine = slurm::match_up(&mut workload, machine, reading)?;
        (workload, machine)
    } else if let Some(mut workload) = job_list::parse(text, reading)? {
        let machine =
            sized(machine)?.context("a list of jobs does not describe the nodes; give them with --nodes FILE")?;
        slurm::admit_mixed_nodes(&mut workload, &machine, reading);
        (workload, machine)
    } else if swf::resembles(text) {
        let swf::Log { header, workload } = swf::parse(text, reading.times)?;
        (workload, sized(machine)?.map_or_else(|| header.machine(), Ok)?)
    } else {
        bail!(
            "the file is neither Standard Workload Format, nor a recording, nor the output of `sacct -P` with its \
             header, nor CSV with a header such as submit,run_time,cpus"
        );
    };
    workload.reshape(|shape| machine.split(shape));
    Ok(Trace { machine, workload, ..Trace::default() })
}

/// Plain `sinfo -N` names the nodes without saying what they have, and only `sacct` can make up for that.
fn sized(machine: Option<Machine>) -> Result<Option<Machine>> {
    let is_unsized = machine.as_ref().is_some_and(slurm::lacks_sizes);
    ensure!(!is_unsized, "the node list does not give the nodes' CPUs; make it with {}", slurm::SINFO_COMMAND);
    Ok(machine)
}

/// Rounds to the milliseconds of the cluster's clock.
fn seconds(value: f64) -> Result<Duration> {
    ensure!(value >= 0.0, "{value} is negative");
    ensure!(value <= MAX_SECONDS, "{value:e} is more than 300 years; times are in seconds");
    Ok(Duration::from_millis((value * 1000.0).round() as u64))
}
