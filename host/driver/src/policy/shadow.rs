//! A candidate that follows the rounds on a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::Topics;
use apportion_core::{Cluster, PolicyKind, RoundInput, Time};
use apportion_runtime::{Plugin, Shadow, ShadowReport};
use parking_lot::Mutex;
use tracing::{info_span, warn};

use super::feed::{Feed, Follower, PastRound};
use super::{Costs, PolicyStatus};

/// A candidate that has fallen too far behind starts again after this, since a snapshot costs the driver time.
const PAUSE: Duration = Duration::from_secs(10);
/// Its thread gets a processor only when the live rounds can spare it.
const NICENESS: i32 = 10;

pub struct ShadowStatus {
    pub candidate: PolicyStatus,
    pub started_at: Time,
    pub missed_rounds: u64,
    pub report: ShadowReport,
}

pub(super) struct ShadowRun {
    pub(super) plugin: Plugin,
    pub(super) feed: Option<Feed>,
    findings: Arc<Mutex<Findings>>,
    started_at: Time,
    resumes_at: Time,
    rounds_sent: u64,
    missed_rounds: u64,
}

#[derive(Default)]
struct Findings {
    report: ShadowReport,
    costs: Costs,
    fault: Option<String>,
}

impl ShadowRun {
    pub(super) fn new(plugin: Plugin, now: Time) -> Self {
        let findings = Arc::default();
        Self { plugin, feed: None, findings, started_at: now, resumes_at: now, rounds_sent: 0, missed_rounds: 0 }
    }

    /// Drops the findings so far. A shadow that has failed keeps its report.
    pub(super) fn start_over(&mut self, now: Time) {
        if self.findings.lock().fault.is_none() {
            *self = Self::new(self.plugin.clone(), now);
        }
    }

    /// Starts the candidate if it is due to start. A round must have just begun.
    pub(super) fn join(&mut self, cluster: &Cluster, in_force: impl FnOnce() -> [Plugin; 3]) {
        if self.feed.is_some() || cluster.now() < self.resumes_at || self.findings.lock().fault.is_some() {
            return;
        }
        let (mut plugins, kind, findings) = (in_force(), self.plugin.info().kind, self.findings.clone());
        // The live policy's decisions need names too.
        let topics = plugins.iter().fold(self.plugin.topics() | Topics::REQUESTS, |all, it| all | it.topics());
        plugins[kind as usize] = self.plugin.clone();
        let first = RoundInput::first(cluster.now(), cluster.snapshot(topics));
        match Feed::start("shadow", topics, move |follower| follow(kind, plugins, first, &follower, &findings)) {
            Ok(feed) => self.feed = Some(feed),
            Err(error) => self.findings.lock().fault = Some(format!("its thread cannot start: {error}")),
        }
    }

    pub(super) fn send(&mut self, round: Option<&Arc<PastRound>>, now: Time) {
        if self.feed.as_ref().zip(round).is_some_and(|(feed, round)| feed.send(round)) {
            self.rounds_sent += 1;
            return;
        }
        if self.feed.take().is_some() {
            self.resumes_at = now + PAUSE;
        }
        let findings = self.findings.lock();
        if findings.fault.is_none() && self.resumes_at > self.started_at {
            // The rounds that were still on their way are lost too.
            self.missed_rounds += 1 + self.rounds_sent.saturating_sub(findings.report.rounds);
            self.rounds_sent = findings.report.rounds;
        }
    }

    pub(super) fn status(&self) -> ShadowStatus {
        let Findings { report, costs, fault } = &*self.findings.lock();
        let (faults, last_fault, costs) = (fault.is_some().into(), fault.clone(), costs.clone());
        let candidate = PolicyStatus { plugin: self.plugin.clone(), faults, last_fault, costs, warnings: Vec::new() };
        ShadowStatus {
            candidate,
            started_at: self.started_at,
            missed_rounds: self.missed_rounds,
            report: report.clone(),
        }
    }
}

/// `first` takes the place of the first round's changes.
fn follow(kind: PolicyKind, plugins: [Plugin; 3], first: RoundInput, follower: &Follower, findings: &Mutex<Findings>) {
    // On Linux this is for the one thread.
    let _ = rustix::process::nice(NICENESS);
    let _span = info_span!("shadow").entered();
    let (mut shadow, mut first) = (Shadow::new(kind, plugins, fastrand::u64(..)), Some(first));
    while let Some(round) = follower.next() {
        match shadow.compare(first.take().unwrap_or_else(|| round.input.clone()), &round.proposal) {
            Ok(comparison) => {
                let mut findings = findings.lock();
                comparison.cost.into_iter().for_each(|cost| findings.costs.add(cost));
                findings.report.add(&comparison);
            }
            Err(fault) => {
                warn!(kind = %kind, cause = fault.to_string(), "the shadow has ended");
                return findings.lock().fault = Some(fault.to_string());
            }
        }
    }
}
