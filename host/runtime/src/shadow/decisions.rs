//! A proposal as a bag of decisions, so that their order makes no difference.

use std::collections::BTreeMap;

use apportion_abi::reclaiming::Action;
use apportion_core::{Grant, PolicyKind, Proposal};

/// The ids in it are unchecked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Decision {
    Offer { account: u32, agent: u32, lots: BTreeMap<u32, i64> },
    Place { request: u32, agent: u32, devices: u64 },
    Hold { request: u32, agent: u32 },
    Release { request: u32 },
    Rescind { offer: u32 },
    Kill { task: u32 },
}

pub(super) type Counts = BTreeMap<Decision, i64>;

/// The decisions in which a policy of this kind has a say.
pub(super) fn count(kind: PolicyKind, proposal: &Proposal) -> Counts {
    let decisions = if kind == PolicyKind::Reclaimer { of_actions(proposal) } else { of_grants(proposal) };
    let mut counts = Counts::new();
    decisions.into_iter().for_each(|decision| *counts.entry(decision).or_default() += 1);
    counts
}

fn of_grants(proposal: &Proposal) -> Vec<Decision> {
    let (mut decisions, mut offers) = (Vec::new(), BTreeMap::<_, BTreeMap<u32, i64>>::new());
    for grant in proposal.grants() {
        match *grant {
            Grant::Open { account, agent, ref lots } => {
                let offer = offers.entry((account.0, agent.0)).or_default();
                for &(pool, amount) in proposal.lots(lots) {
                    let sum = offer.entry(pool.0).or_default();
                    *sum = sum.saturating_add(amount);
                }
            }
            Grant::Shaped { request, agent, devices } => {
                decisions.push(Decision::Place { request: request.0, agent: agent.0, devices });
            }
            Grant::Hold { request, agent } => decisions.push(Decision::Hold { request: request.0, agent: agent.0 }),
            Grant::Release { request } => decisions.push(Decision::Release { request: request.0 }),
        }
    }
    decisions.extend(offers.into_iter().map(|((account, agent), lots)| Decision::Offer { account, agent, lots }));
    decisions
}

fn of_actions(proposal: &Proposal) -> Vec<Decision> {
    let mut decisions = Vec::from_iter(proposal.moves().iter().map(|it| Decision::Kill { task: it.task }));
    for action in proposal.actions() {
        match action {
            Action::Rescind(rescind) => decisions.push(Decision::Rescind { offer: rescind.offer }),
            Action::Release(request) => decisions.push(Decision::Release { request: *request }),
            Action::Preempt(preemption) => {
                decisions.push(Decision::Hold { request: preemption.request, agent: preemption.agent });
                decisions.extend(preemption.victims.iter().map(|&task| Decision::Kill { task }));
            }
        }
    }
    decisions
}
