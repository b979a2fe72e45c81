//! `plugin replay`: one round of a policy on a captured cluster.

mod log;
mod report;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use apportion_core::{Policy, PolicyKind, Proposal, RoundInput};
use apportion_runtime::{Capture, Choice, Limits, Plugin, Policies, Runtime};
use apportion_terminal::output;
use apportion_types::parse_duration;
use clap::Args;

use self::report::Report;
use crate::inspect::Subject;

const SAMPLE_INTERVAL: Duration = Duration::from_micros(250);
/// Most rounds are too short to be sampled, so a profile repeats its round for this long.
const PROFILE_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    subject: Subject,

    /// A file from `apportion policy capture`
    capture: PathBuf,

    /// Run it beside the shipped defaults of the other kinds, and not the policies that were in force
    #[arg(long)]
    defaults: bool,

    /// The seed of the policies' random numbers
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,

    /// The longest that one call may take [default: that of sandbox.call_timeout]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    /// Write a profile of the policy, for the Firefox Profiler
    #[arg(long, value_name = "OUT")]
    profile: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let capture = Capture::read(&self.capture)?;
        let runtime = Runtime::new(self.limits())?;
        let subject = self.subject.load(&runtime)?;
        let kind = subject.info().kind;
        let [allocator, placer, reclaimer] = PolicyKind::ALL.map(|each| match each {
            _ if each == kind => Ok(subject.clone()),
            _ if self.defaults => Ok(runtime.load(each, &Choice::default_for(each))?),
            _ => capture.in_force(&runtime, each).context("cannot run the policies that were in force; try --defaults"),
        });
        let plugins = [allocator?, placer?, reclaimer?];

        let (proposal, log) = log::collect(|| self.round(&plugins, &capture));
        let report = Report::new(&capture, &plugins, &proposal, log);
        if self.json { output::print_json(&report) } else { output::print(&report) }?;
        if let Some(path) = &self.profile {
            self.profile(kind, plugins, &capture, path)?;
        }
        Ok(if proposal.faults().is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn limits(&self) -> Limits {
        let limits = crate::check::limits();
        Limits {
            call_timeout: self.timeout.unwrap_or(limits.call_timeout),
            tick: if self.profile.is_some() { SAMPLE_INTERVAL } else { limits.tick },
            ..limits
        }
    }

    /// The first round of new instances.
    fn round(&self, plugins: &[Plugin; 3], capture: &Capture) -> Proposal {
        let [allocator, placer, reclaimer] = plugins.clone();
        let input = RoundInput::first(capture.now(), capture.snapshot().to_vec());
        Policies::new(allocator, placer, reclaimer, self.seed).propose(input)
    }

    fn profile(&self, kind: PolicyKind, mut plugins: [Plugin; 3], capture: &Capture, path: &Path) -> Result<()> {
        let (profile, started) = (plugins[kind as usize].start_profile()?, Instant::now());
        while started.elapsed() < PROFILE_TIME {
            self.round(&plugins, capture);
        }
        fs::write(path, profile.finish()?).with_context(|| format!("cannot write {path:?}"))
    }
}
