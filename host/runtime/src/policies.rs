//! An allocator, a placer and a reclaimer working through rounds together.

use std::mem::take;
use std::time::{Duration, Instant};

use apportion_abi::{Topics, Update};
use apportion_core::{Fault, Policy, PolicyKind, Proposal, Ready, RoundInput, Time, Wanted};

use crate::consent::Consent;
use crate::granting::Granting;
use crate::instance::{Allocator, Failure, Instance, Placer, Reclaimer};
use crate::roster::Roster;
use crate::runner::{Addressed, Round, Runner};
use crate::{Choice, Error, Plugin, Runtime};

/// The stack that a thread needs to run rounds, with room to spare. The placer runs on top of the allocator.
pub const STACK_BYTES: usize = 8 << 20;

/// A placer for version 1.0 of the WIT may count on being asked again this soon after it has declined.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A set of policies, each with an instance that is started again from a snapshot if it fails.
pub struct Policies {
    granters: Option<Granters>,
    reclaimer: Option<Runner<Reclaimer>>,
    /// Plugins whose settings are to be taken in the next round.
    tunings: Vec<Plugin>,
}

/// The allocator and the placer. Each relies on the other's earlier answers, so they stop and start together.
struct Granters {
    allocator: Runner<Allocator>,
    placer: Runner<Placer>,
    roster: Roster,
}

impl Policies {
    pub fn new(allocator: Plugin, placer: Plugin, reclaimer: Plugin, seed: u64) -> Self {
        let mut policies = Self::without_reclaimer(allocator, placer, seed);
        if reclaimer.topics().contains(Topics::TASKS) {
            policies.granters.iter_mut().for_each(|granters| granters.roster.track_tasks());
        }
        Self { reclaimer: Some(Runner::new(reclaimer, seed)), ..policies }
    }

    /// The shipped default of each kind.
    pub fn defaults(runtime: &Runtime, seed: u64) -> Result<Self, Error> {
        let load = |kind| runtime.load(kind, &Choice::default_for(kind));
        Ok(Self::new(load(PolicyKind::Allocator)?, load(PolicyKind::Placer)?, load(PolicyKind::Reclaimer)?, seed))
    }

    /// Policies that never take anything back.
    pub fn without_reclaimer(allocator: Plugin, placer: Plugin, seed: u64) -> Self {
        let (allocator, placer) = (Runner::new(allocator, seed), Runner::new(placer, seed));
        Self {
            granters: Some(Granters { allocator, placer, roster: Roster::default() }),
            reclaimer: None,
            tunings: Vec::new(),
        }
    }

    fn only_reclaimer(reclaimer: Plugin, seed: u64) -> Self {
        Self { granters: None, reclaimer: Some(Runner::new(reclaimer, seed)), tunings: Vec::new() }
    }

    /// The policy of this kind, and no more of the others than it needs to make its decisions.
    pub fn around(kind: PolicyKind, [allocator, placer, reclaimer]: [Plugin; 3], seed: u64) -> Self {
        match kind {
            PolicyKind::Allocator | PolicyKind::Placer => Self::without_reclaimer(allocator, placer, seed),
            PolicyKind::Reclaimer => Self::only_reclaimer(reclaimer, seed),
        }
    }

    /// What the policies would do about `snapshot`, in instances that are then thrown away.
    pub fn preview(mut self, snapshot: Vec<Update>, now: Time) -> Result<Proposal, Fault> {
        let proposal = self.propose(RoundInput::first(now, snapshot));
        proposal.faults().first().cloned().map_or(Ok(proposal), Err)
    }

    /// Brings the policies up to date without a round, so that their first one is quick. A policy that fails
    /// here is started again in that round.
    pub fn warm(&mut self, input: RoundInput) {
        self.hear(input);
    }

    /// Gives the running policy of `plugin`'s kind its settings from the next round on. That policy must
    /// [be able to take them](Plugin::can_be_tuned_to). This runs no plugin code.
    pub fn tune(&mut self, plugin: Plugin) {
        self.tunings.push(plugin);
    }

    fn apply_tuning(&mut self, plugin: Plugin, round: &mut Round) {
        match (plugin.info().kind, &mut self.granters, &mut self.reclaimer) {
            (PolicyKind::Allocator, Some(granters), _) => granters.allocator.tune(plugin, round),
            (PolicyKind::Placer, Some(granters), _) => {
                granters.placer.tune(plugin, round);
                granters.allocator.reconsider(round);
            }
            (PolicyKind::Reclaimer, _, Some(reclaimer)) => reclaimer.tune(plugin, round),
            _ => {}
        }
    }

    fn hear(&mut self, input: RoundInput) -> Round {
        let mut round = Round::at(input.now);
        if let Some(granters) = &mut self.granters {
            input.changes.iter().chain(input.snapshot.iter().flatten()).for_each(|it| granters.roster.note(it));
        }
        let changes = addressed(input.changes);
        if let Some(Granters { allocator, placer, .. }) = &mut self.granters {
            allocator.update(&changes, &mut round);
            placer.update(&changes, &mut round);
        }
        self.reclaimer.iter_mut().for_each(|runner| runner.update(&changes, &mut round));
        take(&mut self.tunings).into_iter().for_each(|plugin| self.apply_tuning(plugin, &mut round));

        let Some(snapshot) = input.snapshot.map(addressed) else { return round };
        if let Some(granters) = self.granters.as_mut().filter(|it| it.may_start(round.now)) {
            granters.allocator.start(&snapshot, &mut round);
            granters.placer.start(&snapshot, &mut round);
        }
        if let Some(runner) = self.reclaimer.as_mut().filter(|runner| runner.may_start(round.now)) {
            runner.start(&snapshot, &mut round);
        }
        round
    }
}

impl Plugin {
    /// What this reclaimer would do about `snapshot`, in an instance that is then thrown away.
    pub fn preview(&self, snapshot: Vec<Update>, now: Time) -> Result<Proposal, Fault> {
        Policies::only_reclaimer(self.clone(), 0).preview(snapshot, now)
    }
}

fn addressed(changes: Vec<Update>) -> Vec<Addressed> {
    changes.into_iter().filter_map(Addressed::new).collect()
}

impl Policy for Policies {
    fn wanted(&self, now: Time) -> Wanted {
        let may_start = self.granters.as_ref().is_some_and(|it| it.may_start(now))
            || self.reclaimer.as_ref().is_some_and(|runner| runner.may_start(now));
        let granters = self.granters.iter().flat_map(|it| [it.allocator.topics(), it.placer.topics()]);
        let granters = granters.map(|(topics, is_running)| (topics | Roster::TOPICS, is_running));
        let runners = granters.chain(self.reclaimer.iter().map(Runner::topics));
        Wanted {
            changes: runners.clone().filter(|runner| runner.1).map(|runner| runner.0).reduce(Topics::union),
            // It covers every runner, since another may fall due or fail before it arrives.
            snapshot: runners.map(|runner| runner.0).reduce(Topics::union).filter(|_| may_start),
        }
    }

    fn propose(&mut self, mut input: RoundInput) -> Proposal {
        let ready = input.ready.take();
        let mut round = self.hear(input);
        self.reclaimer.iter_mut().for_each(|runner| runner.reclaim(&mut round));
        self.granters.iter_mut().for_each(|granters| granters.decide(ready.as_deref(), &mut round));

        let granters = self.granters.as_ref().filter(|it| it.allocator.instance.is_none());
        let granting = granters.map(|it| it.allocator.retry_at.max(it.placer.retry_at));
        let reclaiming =
            self.reclaimer.as_ref().filter(|runner| runner.instance.is_none()).map(|runner| runner.retry_at);
        for retry_at in granting.into_iter().chain(reclaiming) {
            round.proposal.wake_at(retry_at.unwrap_or(round.now));
        }
        round.proposal
    }
}

impl Granters {
    fn may_start(&self, now: Time) -> bool {
        self.allocator.may_start(now) && self.placer.may_start(now)
    }

    /// Without both of them nothing can be placed, and so nothing is to be killed to make room.
    fn decide(&mut self, ready: Option<&Ready>, round: &mut Round) {
        let instances = self.allocator.instance.take().zip(self.placer.instance.take());
        if instances.and_then(|(allocator, placer)| self.run(allocator, placer, ready, round)).is_none() {
            round.proposal.abandon_grants();
        }
    }

    fn run(
        &mut self,
        mut allocator: Instance<Allocator>,
        mut placer: Instance<Placer>,
        ready: Option<&Ready>,
        round: &mut Round,
    ) -> Option<()> {
        let (started, mut placing, mut has_holds) = (Instant::now(), Duration::ZERO, false);
        if ready.is_none() {
            (placer, placing, has_holds) = self.allocate(&mut allocator, placer, started, round)?;
        } else {
            round.proposal.wake_at(round.now);
        }
        let (allocated, timeout) = (Instant::now(), self.placer.plugin.limits().call_timeout);
        let (roster, proposal, now) = (&self.roster, &mut round.proposal, round.now.as_millis());
        let mut consent = Consent { placer: &mut placer, roster, proposal, now, patience: timeout / 2 };
        let answered = ready.map_or(Ok(()), |ready| consent.answer(ready.clone()));
        answered.and_then(|()| consent.vet(has_holds)).map_err(|cause| self.placer.fail(cause, round)).ok()?;

        // The placer speaks last, since its reason for declining is the more precise.
        self.allocator.finish(allocator, (allocated - started).saturating_sub(placing), round);
        self.placer.finish(placer, placing + allocated.elapsed(), round);
        Some(())
    }

    /// Gives back the placer, with the time that it took and whether any placeholder was proposed.
    fn allocate(
        &mut self,
        allocator: &mut Instance<Allocator>,
        placer: Instance<Placer>,
        started: Instant,
        round: &mut Round,
    ) -> Option<(Instance<Placer>, Duration, bool)> {
        let limits = self.allocator.plugin.limits();
        let (proposal, roster, timeout) = (take(&mut round.proposal), take(&mut self.roster), limits.call_timeout);
        allocator.state().granting =
            Some(Box::new(Granting::new(proposal, placer, roster, round.now, started, limits)));
        let result = allocator.call(|allocator, store| allocator.call_allocate(store, round.now.as_millis()));
        let Granting { proposal, placer, placer_fault, placing, roster, has_holds, has_declined, .. } =
            *allocator.state().granting.take().expect("it was just set");
        (round.proposal, self.roster) = (proposal, roster);
        if has_declined && self.placer.plugin.info().wit_version.starts_with("1.0.") {
            round.proposal.wake_at(round.now + POLL_INTERVAL);
        }

        match (result, placer_fault) {
            (Ok(()), _) => return Some((placer, placing, has_holds)),
            (Err(_), Some(cause)) => self.placer.fail(cause, round),
            // The allocator's deadline covers the placer's time too.
            (Err(_), None) if started.elapsed() >= timeout && placing > timeout / 2 => {
                let cause = format!("it made a round run for longer than {timeout:?} (sandbox.call_timeout)");
                self.placer.fail(Failure { cause, timed_out: true }, round);
            }
            (Err(cause), None) => self.allocator.fail(cause, round),
        }
        None
    }
}
