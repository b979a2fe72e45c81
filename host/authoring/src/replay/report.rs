//! What came of a replayed round.

use std::fmt;

use apportion_abi::reclaiming::Action;
use apportion_core::{Grant, Proposal};
use apportion_runtime::{Capture, Plugin};
use apportion_terminal::output::{Table, escape};
use serde::Serialize;

use super::log::Line;
use crate::picture::Picture;

#[derive(Serialize)]
pub(super) struct Report {
    captured_at: f64,
    policies: [Policy; 3],
    decisions: Vec<Decision>,
    reasons: Vec<Reason>,
    log: Vec<Line>,
    faults: Vec<String>,
    /// When the policies asked for another round, if they did. It is 0 after a round that ran out of time.
    next_round_in_s: Option<f64>,
}

#[derive(Serialize)]
struct Policy {
    kind: &'static str,
    name: String,
    digest: String,
    /// These two are `None` unless the policy came through the round.
    time_ms: Option<f64>,
    memory_bytes: Option<usize>,
}

#[derive(Serialize)]
struct Decision {
    action: &'static str,
    /// The host name.
    agent: Option<String>,
    /// The name of the job that is served.
    job: Option<String>,
    text: String,
}

#[derive(Serialize)]
struct Reason {
    by: &'static str,
    about: String,
    cause: String,
}

impl Report {
    pub(super) fn new(capture: &Capture, plugins: &[Plugin; 3], proposal: &Proposal, log: Vec<Line>) -> Self {
        let picture = Picture::of(capture.snapshot());
        let policies = plugins.each_ref().map(Plugin::info).map(|info| Policy {
            kind: info.kind.as_str(),
            name: info.name.clone(),
            digest: info.digest.clone(),
            time_ms: proposal.cost(info.kind).map(|cost| cost.time.as_secs_f64() * 1000.0),
            memory_bytes: proposal.cost(info.kind).map(|cost| cost.memory_bytes),
        });
        let reasons = proposal.reasons().iter().map(|(by, reason)| Reason {
            by: by.as_str(),
            about: picture.waiter(&reason.about),
            cause: picture.cause(&reason.cause),
        });
        Self {
            captured_at: capture.now().as_secs_f64(),
            policies,
            decisions: decisions(&picture, proposal),
            reasons: reasons.collect(),
            log,
            faults: proposal.faults().iter().map(ToString::to_string).collect(),
            next_round_in_s: proposal.next_round().map(|at| at.since(capture.now()).as_secs_f64()),
        }
    }
}

/// In the order in which a master would commit them.
fn decisions(picture: &Picture, proposal: &Proposal) -> Vec<Decision> {
    let decision = |(action, agent, request): (_, Option<u32>, Option<u32>), text| Decision {
        action,
        agent: agent.map(|agent| picture.hostname(agent)),
        job: request.and_then(|request| picture.job_of(request)),
        text,
    };
    let actions = proposal.actions().iter().map(|action| {
        let (subject, cause) = match action {
            Action::Rescind(it) => (("rescind", None, None), Some(&it.cause)),
            Action::Preempt(it) => (("preempt", Some(it.agent), Some(it.request)), Some(&it.cause)),
            Action::Release(request) => (("release", None, Some(*request)), None),
        };
        let why = cause.map(|cause| format!(", because {}", picture.cause(cause))).unwrap_or_default();
        decision(subject, picture.action(action) + &why)
    });
    let grants = proposal.grants().iter().map(|grant| {
        let subject = match *grant {
            Grant::Open { agent, .. } => ("offer", Some(agent.0), None),
            Grant::Shaped { request, agent, .. } => ("place", Some(agent.0), Some(request.0)),
            Grant::Hold { request, agent } => ("hold", Some(agent.0), Some(request.0)),
            Grant::Release { request } => ("release", None, Some(request.0)),
        };
        decision(subject, picture.grant(proposal, grant))
    });
    actions.chain(grants).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.policies.iter().map(|it| {
            let time = it.time_ms.map_or("-".to_owned(), |ms| format!("{ms:.2} ms"));
            let memory = it.memory_bytes.map_or("-".to_owned(), |bytes| format!("{} KiB", bytes >> 10));
            [it.kind.to_owned(), it.name.clone(), time, memory]
        });
        write!(f, "{}", Table::new(["KIND", "POLICY", "TIME", "MEMORY"]).with_rows(rows))?;

        let decisions = self.decisions.chunk_by(|a, b| a.text == b.text).map(|same| match same {
            [one] => one.text.clone(),
            _ => format!("{}, {} times", same[0].text, same.len()),
        });
        section(f, "Decisions", decisions)?;
        section(f, "Reasons", self.reasons.iter().map(|it| format!("{}: {}: {}", it.by, it.about, it.cause)))?;
        section(f, "Log", self.log.iter().map(|it| format!("{} {}: {}", it.by, it.level, it.message)))?;
        if !self.faults.is_empty() {
            return section(f, "Faults", self.faults.iter().cloned());
        }
        self.next_round_in_s.map_or(Ok(()), |seconds| write!(f, "\n\nAnother round is wanted in {seconds} s."))
    }
}

fn section(f: &mut fmt::Formatter<'_>, title: &str, lines: impl Iterator<Item = String>) -> fmt::Result {
    let mut lines = lines.peekable();
    write!(f, "\n\n{title}:{}", if lines.peek().is_none() { " none" } else { "" })?;
    lines.try_for_each(|line| write!(f, "\n  {}", escape(&line)))
}
