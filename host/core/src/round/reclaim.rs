//! Checking what the reclaimer proposes, and applying what passes.

use std::time::Duration;

use apportion_abi::moves::Relocation;
use apportion_abi::reclaiming::{Action, Preemption, Rescind};
use apportion_abi::{AgentId, OfferId, RequestId, TaskId, wire};

use super::PolicyKind::Reclaimer;
use crate::{Breach, Cause, Cluster, Outcome, RescindCause, Time};

const LONGEST_GRACE: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_REFUSAL: Duration = Duration::from_secs(60 * 60);

impl Cluster {
    pub(super) fn reclaim(&mut self, mut actions: Vec<Action>, outcome: &mut Outcome) {
        // These are weeded out first, because rescinding one of a gang's offers rescinds the others.
        let proposed = actions.len();
        actions.retain(|it| !matches!(it, Action::Rescind(it) if self.offers.get(OfferId(it.offer)).is_none()));
        if actions.len() < proposed {
            self.unknown_offers += (proposed - actions.len()) as u64;
            outcome.reject(proposed - actions.len(), Breach::UnknownOffer.by(Reclaimer));
        }

        let mut actions = actions.into_iter().peekable();
        while let Some(action) = actions.next() {
            match action {
                Action::Rescind(rescind) => self.take_offer_back(rescind, outcome),
                Action::Release(request) => self.release_proposed(RequestId(request)),
                Action::Preempt(first) => {
                    let is_gang =
                        self.requests.get(RequestId(first.request)).is_some_and(|request| request.origin.gang);
                    let request = first.request;
                    let mut together = vec![first];
                    while let Some(Action::Preempt(next)) =
                        actions.next_if(|it| is_gang && matches!(it, Action::Preempt(it) if it.request == request))
                    {
                        together.push(next);
                    }
                    let result = self.preempt(RequestId(request), &together);
                    let why = result.err().map(|what| format!("the master refused what it proposed: {what}"));
                    let cause = wire::Cause::Other(why.unwrap_or_default());
                    self.record_reason((Reclaimer, wire::Reason { about: wire::Waiter::Request(request), cause }));
                    match result {
                        Ok(victims) => outcome.preempted += victims,
                        Err(what) => outcome.reject(together.len(), what.by(Reclaimer)),
                    }
                }
            }
        }
    }

    fn reclaimers_cause(&self, cause: wire::Cause) -> Cause {
        self.look_up(cause).unwrap_or_else(|| Cause::Other("it gave no valid cause".into()))
    }

    fn take_offer_back(&mut self, Rescind { offer, cause, refuse_for }: Rescind, outcome: &mut Outcome) {
        let cause = self.reclaimers_cause(cause);
        let refuse_for = Duration::from_millis(refuse_for.try_into().unwrap_or(0)).min(LONGEST_REFUSAL);
        let (offer, before) = (OfferId(offer), self.offers.len());
        if cause.is_for_quota() && self.offers.get(offer).is_some() {
            outcome.rescinded_for_quota.push(self.offer_info(offer));
        }
        let cause = RescindCause::Reclaimed { by: self.deciders.reclaimer.clone(), cause };
        self.rescind_and_filter(offer, cause, refuse_for);
        outcome.rescinded += before - self.offers.len();
    }

    pub(super) fn relocate(&mut self, Relocation { task, to, kill_at, cause }: Relocation, outcome: &mut Outcome) {
        let kill_at = Time::from_millis(kill_at).clamp(self.now, self.now + LONGEST_GRACE);
        if let Err(what) = self.propose_move(TaskId(task), AgentId(to), kill_at, self.reclaimers_cause(cause)) {
            outcome.reject(1, what.by(Reclaimer));
        }
    }

    pub(super) fn release_proposed(&mut self, request: RequestId) {
        if self.requests.get(request).is_some() {
            self.release_placeholders(request);
        }
    }

    /// Takes all of these or none, and returns the number of victims.
    fn preempt(&mut self, request: RequestId, preemptions: &[Preemption]) -> Result<usize, Breach> {
        let is_there = |it: &Preemption, task| {
            self.tasks.get(TaskId(task)).is_some_and(|task| task.agent.0 == it.agent && task.is_exposed())
        };
        if !preemptions.iter().all(|it| it.victims.iter().all(|&task| is_there(it, task))) {
            return Err(Breach::UnknownVictim);
        }
        let victims = preemptions.iter().map(|preemption| preemption.victims.len()).sum();
        self.check_preemption_rate(victims)?;

        let (now, mut held) = (self.now, Vec::new());
        let kill_at = |it: &Preemption| Time::from_millis(it.kill_at).clamp(now, now + LONGEST_GRACE);
        for preemption in preemptions {
            match self.hold(request, AgentId(preemption.agent), true, kill_at(preemption)) {
                Ok(placeholder) => held.push(placeholder),
                Err(what) => {
                    held.into_iter().for_each(|placeholder| self.drop_placeholder(placeholder));
                    return Err(what);
                }
            }
        }
        for preemption in preemptions {
            let cause = self.reclaimers_cause(preemption.cause.clone());
            preemption
                .victims
                .iter()
                .for_each(|&task| self.mark_victim(TaskId(task), kill_at(preemption), &cause, None));
        }
        Ok(victims)
    }
}
