//! One generated cluster: a busy spell, and then a calm one in which everybody must be served.

use std::time::Duration;

use anyhow::Result;
use apportion_abi::reclaiming::Action;
use apportion_abi::{Topics, Update};
use apportion_core::{Breach, Grant, Outcome, Policy, PolicyKind, Proposal, RoundInput};
use apportion_runtime::Policies;

use super::Lineup;
use super::report::{Finding, Kind, Report};
use super::world::World;
use crate::picture::Picture;

const BUSY_STEPS: u32 = 120;
const STEPS_PER_RESTART: u32 = 20;
/// In the calm, this long without serving anybody who waits is starvation. No task runs nearly as long.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
/// Policies that still want a round after this many, with the clock standing still, will never rest.
const MOST_ROUNDS_AT_ONCE: u32 = 100;
pub(super) const MOST_EXAMPLES: usize = 5;

struct Trial<'a> {
    lineup: &'a Lineup,
    report: &'a mut Report,
    seed: u32,
    world: World,
    policies: Policies,
}

/// A trial ends at its first error, since what follows may be only its consequence.
pub(super) fn run(lineup: &Lineup, seed: u32, report: &mut Report) -> Result<()> {
    report.clusters += 1;
    let mut trial = Trial { lineup, report, seed, world: World::new(seed)?, policies: lineup.start(seed.into()) };
    if let Some(finding) = trial.play()? {
        trial.note(finding);
    }
    Ok(())
}

impl Trial<'_> {
    fn play(&mut self) -> Result<Option<Finding>> {
        for step in 1..=BUSY_STEPS {
            self.world.busy_step()?;
            if let Err(finding) = self.settle(step % STEPS_PER_RESTART == 0) {
                return Ok(Some(finding));
            }
        }
        self.world.calm_down()?;
        let (mut fewest, mut since) = (u64::MAX, self.world.cluster.now());
        while fewest > 0 {
            self.world.calm_step()?;
            if let Err(finding) = self.settle(false) {
                return Ok(Some(finding));
            }
            let (waiting, now) = (self.world.count_waiting(), self.world.cluster.now());
            if waiting < fewest {
                (fewest, since) = (waiting, now);
            } else if now.since(since) > PATIENCE {
                let message = "work that fits was left waiting for half an hour, with no quota and no new arrivals";
                let examples = self.world.describe_waiting().into_iter().take(MOST_EXAMPLES);
                return Ok(Some(Finding::error(Kind::Starvation, message, examples.collect())));
            }
        }
        Ok(None)
    }

    fn note(&mut self, mut finding: Finding) {
        finding.seeds.push(self.seed);
        finding.details.insert(0, format!("At {} ms on the master's clock", self.world.cluster.now().as_millis()));
        self.report.add(finding);
    }

    fn settle(&mut self, mut restarts: bool) -> Result<(), Finding> {
        for _ in 0..MOST_ROUNDS_AT_ONCE {
            if !restarts && !self.world.cluster.wants_round() {
                return Ok(());
            }
            self.round(std::mem::take(&mut restarts))?;
        }
        let message = format!("it kept the master busy for {MOST_ROUNDS_AT_ONCE} rounds in which no time passed");
        let hint = "It may ask to be woken at a time that has passed, or undo in each round what the last one did";
        Err(Finding::error(Kind::Speed, message, vec![hint.to_owned()]))
    }

    fn round(&mut self, restarts: bool) -> Result<(), Finding> {
        let cluster = &mut self.world.cluster;
        let input = cluster.begin_round(self.policies.wanted(cluster.now()));
        let snapshot = cluster.snapshot(Topics::all());
        let mut proposal = faultless(self.policies.propose(input))?;
        if restarts {
            proposal = self.restart(&snapshot, &proposal)?;
        }
        let outcome = self.world.cluster.commit(proposal.clone());
        self.report.rounds += 1;
        self.report.grants += outcome.granted as u64;
        if outcome.refused_starts > 0 && self.lineup.kind == PolicyKind::Placer {
            let message = "it refused to start tasks on placeholders that it had agreed to when they were made";
            let hint = "The room was gathered in vain, and any victims died for nothing. It may go by what is free";
            self.note(Finding::warning(Kind::RefusedPlaceholder, message, vec![hint.to_owned()]));
        }
        rejection(&outcome, &proposal, &snapshot).map_or(Ok(()), Err)
    }

    /// Has new instances decide the round that the old ones have answered with `before`, and goes on with those.
    ///
    /// The same calls always get the same answers in the sandbox. So only a policy's memory of earlier rounds and
    /// its seed can make it decide in two ways about one cluster.
    fn restart(&mut self, snapshot: &[Update], before: &Proposal) -> Result<Proposal, Finding> {
        let (now, picture, seed) = (self.world.cluster.now(), Picture::of(snapshot), u64::from(self.seed));
        let input = RoundInput::first(now, snapshot.to_vec());
        self.policies = self.lineup.start(seed);
        self.report.restarts += 1;
        let after = faultless(self.policies.propose(input.clone()))?;
        let reseeded = faultless(self.lineup.start(!seed).propose(input))?;

        for (other, label, message) in [
            (&reseeded, "With another seed", "its decisions depend on its seed"),
            (before, "Without the restart", "its decisions depend on earlier rounds, so a restart changes them"),
        ] {
            if let Some([ours, theirs]) = first_difference(self.lineup.kind, &picture, [&after, other]) {
                let details = vec![format!("After a restart: {ours}"), format!("{label}: {theirs}")];
                self.note(Finding::warning(Kind::Nondeterminism, message, details));
            }
        }
        Ok(after)
    }
}

/// What each proposal says where they first differ, if that is up to a policy of this kind.
fn first_difference(kind: PolicyKind, picture: &Picture, proposals: [&Proposal; 2]) -> Option<[String; 2]> {
    let [ours, theirs] = proposals.map(|proposal| match kind {
        PolicyKind::Reclaimer => proposal.actions().iter().map(|action| picture.action(action)).collect(),
        _ => proposal.grants().iter().map(|grant| picture.grant(proposal, grant)).collect::<Vec<_>>(),
    });
    let at = (0..ours.len().max(theirs.len())).find(|&at| ours.get(at) != theirs.get(at))?;
    let is_same_question = match proposals.map(|proposal| proposal.grants().get(at)) {
        [Some(Grant::Shaped { request: one, .. }), Some(Grant::Shaped { request: other, .. })] => one == other,
        _ => false,
    };
    let said = |decisions: Vec<String>| decisions.get(at).map_or("nothing more", String::as_str).to_owned();
    (kind != PolicyKind::Placer || is_same_question).then(|| [said(ours), said(theirs)])
}

pub(super) fn faultless(proposal: Proposal) -> Result<Proposal, Finding> {
    proposal.faults().first().map(Finding::of_fault).map_or(Ok(proposal), Err)
}

/// The partners are sound, so a rejection is the checked policy's doing, unless a reclaimer's action got in the way.
pub(super) fn rejection(outcome: &Outcome, proposal: &Proposal, snapshot: &[Update]) -> Option<Finding> {
    let rejection = outcome.first_rejection.filter(|_| !outcome.stale)?;
    // A reclaimer is not told a running task's constraints, nor what the placer thinks of a move.
    let is_for_a_move = outcome.first_rejected_grant.is_none()
        && !proposal.actions().iter().any(|action| matches!(action, Action::Preempt(_)));
    if is_for_a_move && matches!(rejection.what, Breach::UnmatchedAgent | Breach::RefusedMove) {
        return None;
    }
    let (picture, mut details) = (Picture::of(snapshot), Vec::new());
    if let Some(index) = outcome.first_rejected_grant {
        details.push(format!("Refused: {}", picture.grant(proposal, &proposal.grants()[index])));
        details.extend(picture.context(proposal, index, MOST_EXAMPLES));
    } else {
        let actions = proposal.actions().iter().take(MOST_EXAMPLES);
        details.extend(actions.map(|action| format!("Proposed: {}", picture.action(action))));
    }
    Some(Finding::error(Kind::InvalidProposal, rejection.to_string(), details))
}
