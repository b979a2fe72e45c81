//! Lending the policies to their own thread, one round at a time.

use std::future::pending;
use std::mem;
use std::time::Duration;

use apportion_core::{Cause, Fault, OfferInfo, Outcome, Policy, PolicyKind, Proposal, Rejection, RescindCause, Time};
use apportion_runtime::PluginInfo;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};
use tracing::{error, trace, warn};

use super::Driver;
use crate::Error;

/// The least time between two warnings about rejected proposals.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

type Policies = Box<dyn Policy + Send>;

/// The offers that the reclaimer took back for quota in a round, or how it failed.
pub(crate) type Reclaimed = Result<Vec<OfferInfo>, Fault>;

#[derive(Debug, Clone)]
pub(crate) struct PolicyStatus {
    pub(crate) plugin: PluginInfo,
    pub(crate) faults: u64,
    pub(crate) last_fault: Option<String>,
}

pub(crate) struct Rounds {
    /// The policies are either here, or away on the round that is `in_flight`.
    idle: Option<Policies>,
    in_flight: Option<JoinHandle<(Policies, Proposal)>>,
    statuses: Vec<PolicyStatus>,
    awaiting_next: Vec<oneshot::Sender<Reclaimed>>,
    awaiting_this: Vec<oneshot::Sender<Reclaimed>>,
    /// How the reclaimer failed, until it is started again. Rounds go on without it meanwhile.
    reclaimer_fault: Option<Fault>,
    /// Rejections since the last warning, and when the next one may be given.
    unreported_rejections: usize,
    quiet_until: Time,
}

impl Rounds {
    pub(crate) fn new(policies: Policies, plugins: impl IntoIterator<Item = PluginInfo>) -> Self {
        Self {
            idle: Some(policies),
            in_flight: None,
            statuses: plugins.into_iter().map(|plugin| PolicyStatus { plugin, faults: 0, last_fault: None }).collect(),
            awaiting_next: Vec::new(),
            awaiting_this: Vec::new(),
            reclaimer_fault: None,
            unreported_rejections: 0,
            quiet_until: Time::default(),
        }
    }

    /// Waits for the round that is in flight, or for ever if there is none. Safe to cancel.
    pub(super) async fn proposal(&mut self) -> Result<Proposal, Error> {
        let Some(round) = &mut self.in_flight else { return pending().await };
        let (policies, proposal) = round.await.map_err(|_| Error::Panicked { thread: "policy" })?;
        (self.idle, self.in_flight) = (Some(policies), None);
        Ok(proposal)
    }

    /// Asks what the reclaimer does in the first round that has not begun yet.
    pub(super) fn await_next(&mut self) -> oneshot::Receiver<Reclaimed> {
        let (reply, answer) = oneshot::channel();
        self.awaiting_next.push(reply);
        answer
    }

    fn answer_waiters(&mut self, offers: Vec<OfferInfo>) {
        for waiter in self.awaiting_this.drain(..) {
            let _ = waiter.send(self.reclaimer_fault.clone().map_or_else(|| Ok(offers.clone()), Err));
        }
    }

    fn record_fault(&mut self, fault: Fault) {
        error!(kind = %fault.kind, policy = fault.policy, cause = fault.cause, "policy failed");
        if fault.kind == PolicyKind::Reclaimer {
            self.reclaimer_fault = Some(fault.clone());
        }
        if let Some(status) = self.statuses.iter_mut().find(|status| status.plugin.kind == fault.kind) {
            status.faults += 1;
            status.last_fault = Some(fault.cause);
        }
    }

    fn warn_of_rejections(&mut self, outcome: &Outcome, now: Time) {
        let is_no_accident = |rejection: &Rejection| !outcome.stale || rejection.is_against_config();
        let Some(rejection) = outcome.first_rejection.filter(is_no_accident) else { return };
        self.unreported_rejections += outcome.rejected;
        if now >= self.quiet_until {
            self.quiet_until = now + WARNING_INTERVAL;
            warn!(count = mem::take(&mut self.unreported_rejections), example = %rejection, "proposals rejected");
        }
    }
}

impl Driver {
    pub(crate) fn policies(&self) -> &[PolicyStatus] {
        &self.rounds.statuses
    }

    pub(super) fn begin_round_if_due(&mut self) {
        let Some(mut policies) = self.rounds.idle.take_if(|_| self.cluster.wants_round()) else { return };
        // `wanted` runs no plugin code, so asking here saves every round a trip between threads.
        let input = self.cluster.begin_round(policies.wanted(self.cluster.now()));
        // A policy is started again from a snapshot.
        self.rounds.reclaimer_fault.take_if(|_| input.snapshot.is_some());
        self.rounds.awaiting_this = mem::take(&mut self.rounds.awaiting_next);
        self.rounds.in_flight = Some(spawn_blocking(move || {
            let proposal = policies.propose(input);
            (policies, proposal)
        }));
        self.carry_out_effects();
    }

    pub(super) fn commit(&mut self, proposal: Proposal) {
        let outcome = self.cluster.commit(proposal);
        let is_awaited = !self.rounds.awaiting_this.is_empty();
        let reclaimed = self.carry_out_listing_rescinds(|cause| is_awaited && is_for_quota(cause));
        trace!(
            outcome.granted,
            outcome.rescinded, outcome.preempted, outcome.rejected, outcome.stale, "round committed"
        );
        self.rounds.warn_of_rejections(&outcome, self.cluster.now());
        outcome.faults.into_iter().for_each(|fault| self.rounds.record_fault(fault));
        self.rounds.answer_waiters(reclaimed);
    }
}

fn is_for_quota(cause: &RescindCause) -> bool {
    matches!(cause, RescindCause::Reclaimed { cause, .. } if !matches!(cause, Cause::Idle(_)))
}
