mod answers;
mod damage;
mod exports;
mod fills;
mod recordings;
mod replays;
mod reports;

use anyhow::Result;
use apportion_core::Policy;
use apportion_runtime::Policies;
use clap::Parser;
use serde_json::{Value, json};

use super::arrivals::Arrivals;
use super::input::{self, Reading, Times};
use super::measure::Measured;
use super::replay::Watch;
use super::report::{Report, Row};
use super::roles::RoleOptions;
use super::runs::Outcome;
use super::trace::Trace;
use super::{CompareCommand, replay};

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    command: CompareCommand,
}

#[derive(Parser)]
struct RoleCli {
    #[arg(long)]
    fill: bool,
    #[command(flatten)]
    roles: RoleOptions,
}

fn command(line: &str) -> CompareCommand {
    Cli::parse_from(["compare"].into_iter().chain(line.split_whitespace())).command
}

/// An empty `nodes` leaves the trace its own.
fn read(nodes: &str, jobs: &str, times: Times) -> Trace {
    let reading = &mut Reading { times, ..Reading::default() };
    let machine = (!nodes.is_empty()).then(|| input::parse_nodes(nodes, reading).unwrap());
    input::parse_trace(jobs, machine, reading).unwrap()
}

/// Ready for a replay. `options` are those for roles.
fn trace(nodes: &str, jobs: &str, options: &str) -> Trace {
    let mut trace = read(nodes, jobs, Times::Needed);
    let options = RoleCli::parse_from(["compare"].into_iter().chain(options.split_whitespace())).roles;
    trace.roles.overrule(&options).unwrap();
    trace.skip_impossible_jobs();
    trace
}

fn policies(allocator: &str) -> Policies {
    apportion_core_kit::policies(allocator, "pack", "limits")
}

fn replay(trace: &Trace, policy: impl Policy) -> Result<Measured> {
    replay_arrivals(&Arrivals::of(trace), policy)
}

fn replay_arrivals(arrivals: &Arrivals<'_>, mut policy: impl Policy) -> Result<Measured> {
    replay::run(arrivals, &mut policy, Watch { rack: "rack", schedule: None, progress: &mut |_| () })
}

fn row(policies: [&str; 3], seeds: Result<Vec<Measured>>) -> Row {
    Row::new(policies, seeds.map(|seeds| Outcome { seeds, ..Outcome::default() }))
}

/// Runs the command on a trace and, unless `nodes` is empty, a node list. Also gives the schedule.
fn compare(nodes: &str, jobs: &str, options: &str) -> Result<(Report, String)> {
    let dir = tempfile::tempdir()?;
    let mut line = format!("{options} --schedule {}", dir.path().join("schedule").display());
    for (option, text) in [("nodes", nodes), ("trace", jobs)].into_iter().filter(|(_, text)| !text.is_empty()) {
        std::fs::write(dir.path().join(option), text)?;
        line += &format!(" --{option} {}", dir.path().join(option).display());
    }
    let (report, schedules) = command(&line).compare()?;
    super::schedule::write(&dir.path().join("schedule"), schedules)?;
    Ok((report, std::fs::read_to_string(dir.path().join("schedule"))?))
}

/// As the JSON has them.
fn metrics(run: Result<Measured>) -> Value {
    json!(row(["a", "x", "p"], Ok(vec![run.unwrap()])))["metrics"].take()
}

#[track_caller]
fn assert_metrics(run: Result<Measured>, expected: &[(&str, f64)]) {
    let metrics = metrics(run);
    for (key, value) in expected {
        assert!((metrics[key].as_f64().unwrap() - value).abs() < 0.01, "{key} should be {value} in {metrics:#}");
    }
}

fn skipped(trace: &Trace) -> Vec<String> {
    trace.workload.skipped().map(|it| format!("{} {:?} from {}", it.rows, it.cause, it.first_line)).collect()
}
