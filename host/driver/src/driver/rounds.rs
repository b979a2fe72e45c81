//! Lending the policies to their own thread, one round at a time.

use std::future::pending;
use std::time::{Duration, Instant};
use std::{mem, thread};

use apportion_abi::{Topics, Update};
use apportion_core::{Fault, OfferInfo, Policy, PolicyKind, Proposal};
use apportion_runtime::Plugin;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep_until;
use tracing::trace;

use super::Driver;
use crate::error::Error;
use crate::policy::{self, PolicyManager, Switch};

/// A policy that keeps asking for rounds in which nothing has changed gets about one in this time.
const IDLE_PACE: Duration = Duration::from_millis(10);

type Policies = Box<dyn Tunable>;

/// The policies as the driver runs them.
pub(super) trait Tunable: Policy + Send {
    fn tune(&mut self, plugin: Plugin);
}

impl Tunable for apportion_runtime::Policies {
    fn tune(&mut self, plugin: Plugin) {
        Self::tune(self, plugin);
    }
}

/// The offers that the reclaimer took back for quota in a round, or how it failed.
pub type Reclaimed = Result<Vec<OfferInfo>, Fault>;

pub(super) struct Rounds {
    /// The policies are either here, or away on the round that is `in_flight`.
    pub(super) idle: Option<Policies>,
    in_flight: Option<JoinHandle<(Policies, Proposal, Instant)>>,
    pub(super) manager: PolicyManager,
    awaiting_next: Vec<oneshot::Sender<Reclaimed>>,
    awaiting_this: Vec<oneshot::Sender<Reclaimed>>,
    /// How the reclaimer failed, until it comes through a round again. Rounds go on without it meanwhile.
    reclaimer_fault: Option<Fault>,
    /// When the last round began, if nothing had changed for it.
    idle_since: Option<Instant>,
    /// No round begins before this.
    rests_until: Option<Instant>,
}

pub(super) enum RoundEvent {
    /// A proposal, and when its round began.
    Proposed(Box<Proposal>, Instant),
    PolicyManager(policy::Event),
    Rested,
}

impl Rounds {
    pub(super) fn new(manager: PolicyManager) -> Self {
        Self {
            idle: Some(Box::new(manager.policies())),
            in_flight: None,
            manager,
            awaiting_next: Vec::new(),
            awaiting_this: Vec::new(),
            reclaimer_fault: None,
            idle_since: None,
            rests_until: None,
        }
    }

    /// Safe to cancel.
    pub(super) async fn event(&mut self) -> Result<RoundEvent, Error> {
        let round = async {
            let Some(round) = &mut self.in_flight else { return pending().await };
            round.await.map_err(|_| Error::Panicked { thread: "policy" })
        };
        let rest = async {
            let Some(until) = self.rests_until else { return pending().await };
            sleep_until(until.into()).await;
        };
        let (policies, proposal, began) = tokio::select! {
            round = round => round?,
            event = self.manager.event() => return Ok(RoundEvent::PolicyManager(event)),
            () = rest => return Ok(RoundEvent::Rested),
        };
        (self.idle, self.in_flight) = (Some(policies), None);
        Ok(RoundEvent::Proposed(proposal.into(), began))
    }

    /// Lets the next round begin as soon as it is called for.
    pub(super) fn end_rest(&mut self) {
        self.rests_until = None;
    }

    /// The second round in quick succession for which nothing has changed is followed by a rest.
    fn pace(&mut self, began: Instant, is_idle: bool) {
        let last_idle = mem::replace(&mut self.idle_since, is_idle.then_some(began));
        let is_spinning = is_idle && last_idle.is_some_and(|last| began < last + 2 * IDLE_PACE);
        self.rests_until = is_spinning.then(|| began + IDLE_PACE);
    }

    /// Asks what the reclaimer does in the first round that has not begun yet.
    pub(super) fn await_next(&mut self) -> oneshot::Receiver<Reclaimed> {
        let (reply, answer) = oneshot::channel();
        self.awaiting_next.push(reply);
        answer
    }

    fn answer_waiters(&mut self, offers: &[OfferInfo]) {
        for waiter in self.awaiting_this.drain(..) {
            let _ = waiter.send(self.reclaimer_fault.clone().map_or_else(|| Ok(offers.to_vec()), Err));
        }
    }
}

impl Driver {
    pub(super) fn begin_round_if_due(&mut self) {
        let is_due = self.rounds.rests_until.is_none() && self.cluster.wants_round();
        let Some(mut policies) = self.rounds.idle.take_if(|_| is_due) else { return };
        let began = Instant::now();
        let unheard = self.switch_if_ready(&mut policies);
        // `wanted` runs no plugin code, so asking here saves every round a trip between threads.
        let mut wanted = policies.wanted(self.cluster.now());
        wanted.changes = wanted.changes.into_iter().chain(self.rounds.manager.followed_topics()).reduce(Topics::union);
        let mut input = self.cluster.begin_round(wanted);
        self.rounds.manager.round_began(&input, &self.cluster);
        input.changes.splice(0..0, unheard);
        self.rounds.awaiting_this = mem::take(&mut self.rounds.awaiting_next);
        self.rounds.pace(began, input.changes.is_empty() && input.snapshot.is_none());
        self.rounds.in_flight = Some(spawn_blocking(move || {
            let proposal = policies.propose(input);
            (policies, proposal, began)
        }));
        self.carry_out_effects();
    }

    /// Returns the changes that new policies have yet to hear.
    fn switch_if_ready(&mut self, policies: &mut Policies) -> Vec<Update> {
        let Some(switch) = self.rounds.manager.switch(&self.cluster) else { return Vec::new() };
        self.record_policies();
        let (new, unheard) = match switch {
            Switch::Replace(new, unheard) => (new, unheard),
            Switch::Tune(plugin) => {
                policies.tune(plugin);
                return Vec::new();
            }
        };
        let former = mem::replace(policies, new);
        // Giving their memory back takes milliseconds.
        let _ = thread::Builder::new().spawn(move || drop(former));
        self.cluster.name_policies(self.rounds.manager.names());
        unheard
    }

    pub(super) fn handle_round_event(&mut self, event: RoundEvent) {
        match event {
            RoundEvent::Proposed(proposal, began) => {
                self.commit(*proposal);
                self.metrics.rounds.record(began.elapsed());
            }
            RoundEvent::PolicyManager(event) => self.rounds.manager.handle(event, &mut self.cluster),
            RoundEvent::Rested => self.rounds.end_rest(),
        }
    }

    fn commit(&mut self, proposal: Proposal) {
        self.rounds.manager.round_ended(&proposal, self.cluster.now());
        if let Some(fault) = proposal.faults().iter().rfind(|fault| fault.kind == PolicyKind::Reclaimer) {
            self.rounds.reclaimer_fault = Some(fault.clone());
        }
        self.rounds.reclaimer_fault.take_if(|_| proposal.cost(PolicyKind::Reclaimer).is_some());

        let outcome = self.cluster.commit(proposal);
        self.carry_out_effects();
        trace!(
            outcome.granted,
            outcome.rescinded, outcome.preempted, outcome.rejected, outcome.stale, "round committed"
        );
        self.rounds.manager.judge(&outcome, &mut self.cluster);
        self.rounds.answer_waiters(&outcome.rescinded_for_quota);
    }
}
