//! What a check has found.

use std::fmt;

use apportion_core::Fault;
use apportion_terminal::output::{Table, escape};
use serde::Serialize;

use crate::inspect::Description;

#[derive(Debug, Serialize)]
pub(super) struct Report {
    plugin: Description,
    pub(super) passed: bool,
    pub(super) clusters: u32,
    pub(super) rounds: u64,
    pub(super) restarts: u64,
    pub(super) grants: u64,
    findings: Vec<Finding>,
    /// Absent if there were errors before it could be measured.
    pub(super) speed: Option<Speed>,
    #[serde(skip)]
    is_strict: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    kind: Kind,
    severity: Severity,
    message: String,
    /// Details of the first time that it happened.
    pub(super) details: Vec<String>,
    /// The clusters on which it happened.
    pub(super) seeds: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    InvalidProposal,
    Fault,
    Nondeterminism,
    RefusedPlaceholder,
    Starvation,
    Speed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Serialize)]
pub(super) struct Speed {
    pub(super) agents: u32,
    pub(super) memory_bytes: usize,
    pub(super) events: Vec<Timing>,
}

#[derive(Debug, Serialize)]
pub(super) struct Timing {
    pub(super) name: &'static str,
    #[serde(skip)]
    pub(super) label: String,
    pub(super) time_ms: f64,
    pub(super) grants: usize,
}

impl Finding {
    pub(super) fn error(kind: Kind, message: impl Into<String>, details: Vec<String>) -> Self {
        Self { kind, severity: Severity::Error, message: message.into(), details, seeds: Vec::new() }
    }

    pub(super) fn warning(kind: Kind, message: impl Into<String>, details: Vec<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(kind, message, details) }
    }

    pub(super) fn of_fault(fault: &Fault) -> Self {
        let kind = if fault.timed_out { Kind::Speed } else { Kind::Fault };
        Self::error(kind, fault.to_string(), Vec::new())
    }
}

impl Report {
    pub(super) fn new(plugin: Description, is_strict: bool) -> Self {
        let (clusters, rounds, restarts, grants, findings, speed) = Default::default();
        Self { plugin, passed: true, clusters, rounds, restarts, grants, findings, speed, is_strict }
    }

    pub(super) fn add(&mut self, finding: Finding) {
        self.passed &= finding.severity == Severity::Warning && !self.is_strict;
        match self.findings.iter_mut().find(|known| known.message == finding.message) {
            Some(known) => {
                known.seeds.extend(finding.seeds);
                known.seeds.dedup();
            }
            None => self.findings.push(finding),
        }
    }

    pub(super) fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    /// Whether more clusters would only mean more waiting.
    pub(super) fn is_too_slow(&self) -> bool {
        self.findings.iter().any(|finding| (finding.kind, finding.severity) == (Kind::Speed, Severity::Error))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plugin: Description { name, kind, version, .. }, clusters, rounds, restarts, grants, .. } = self;
        writeln!(f, "Checked the {kind} {name} {version}")?;
        writeln!(f, "Clusters: {clusters}. Rounds: {rounds}. Restarts: {restarts}. Grants: {grants}.\n")?;
        if let Some(Speed { agents, memory_bytes, events }) = &self.speed {
            let rows =
                events.iter().map(|it| [it.label.clone(), format!("{:.2} ms", it.time_ms), it.grants.to_string()]);
            let table = Table::new([&format!("EVENT ON {agents} AGENTS"), "ITS TIME", "GRANTS"]).align_right([1, 2]);
            writeln!(f, "{}\nMemory: {} MiB\n", table.with_rows(rows), memory_bytes.div_ceil(1 << 20))?;
        }
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        let errors = self.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
        let verdict = if self.passed { "Passed" } else { "Failed" };
        write!(f, "{verdict}. Errors: {errors}. Warnings: {}.", self.findings.len() - errors)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        let kind = match self.kind {
            Kind::InvalidProposal => "invalid proposal",
            Kind::Fault => "fault",
            Kind::Nondeterminism => "non-determinism",
            Kind::RefusedPlaceholder => "refused placeholder",
            Kind::Starvation => "starvation",
            Kind::Speed => "speed",
        };
        writeln!(f, "{severity} ({kind}): {}", escape(&self.message))?;
        self.details.iter().try_for_each(|line| writeln!(f, "  {}", escape(line)))?;
        self.seeds.first().map_or(Ok(()), |seed| writeln!(f, "  See it again with --seed {seed} --log"))
    }
}
