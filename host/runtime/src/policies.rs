//! An allocator, a placer and a reclaimer working through rounds, and recovering from faults.

use std::mem::take;
use std::time::Duration;

use apportion_abi::wire::{Change, Topics};
use apportion_core::{Fault, Policy, PolicyKind, Proposal, RoundInput, Time, Wanted};

use crate::bindings::types;
use crate::imports::{Gangs, Granting};
use crate::instance::{Allocator, Export, Instance, Placer, Reclaimer};
use crate::{Choice, Error, Plugin, Runtime, convert};

/// A policy that fails is started again at once. If it keeps failing, the wait doubles from this.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// The policies in force. Rounds need 2 MiB of stack, since the placer runs on top of the allocator.
pub struct Policies {
    allocator: Seat<Allocator>,
    placer: Seat<Placer>,
    reclaimer: Option<Seat<Reclaimer>>,
    gangs: Gangs,
}

/// A plugin and its instance, if it has one.
struct Seat<E> {
    plugin: Plugin,
    seed: u64,
    instance: Option<Instance<E>>,
    /// Whether the instance has yet to be told everything.
    is_new: bool,
    faults_in_a_row: u32,
    retry_at: Option<Time>,
}

impl Policies {
    pub fn new(allocator: Plugin, placer: Plugin, reclaimer: Plugin, seed: u64) -> Self {
        Self { reclaimer: Some(Seat::new(reclaimer, seed)), ..Self::without_reclaimer(allocator, placer, seed) }
    }

    /// The shipped default of each kind.
    pub fn defaults(runtime: &Runtime, seed: u64) -> Result<Self, Error> {
        let load = |kind| runtime.load(kind, &Choice::default_for(kind));
        Ok(Self::new(load(PolicyKind::Allocator)?, load(PolicyKind::Placer)?, load(PolicyKind::Reclaimer)?, seed))
    }

    /// Policies that never take anything back.
    pub fn without_reclaimer(allocator: Plugin, placer: Plugin, seed: u64) -> Self {
        Self {
            allocator: Seat::new(allocator, seed),
            placer: Seat::new(placer, seed),
            reclaimer: None,
            gangs: Gangs::default(),
        }
    }

    fn may_start_granting(&self, now: Time) -> bool {
        self.allocator.may_start(now) && self.placer.may_start(now)
    }

    fn update(&mut self, changes: Vec<Change>, is_snapshot: bool, round: &mut Round) {
        for change in changes {
            self.gangs.note(&change);
            let allocator = self.allocator.wants(&change, is_snapshot);
            let placer = self.placer.wants(&change, is_snapshot);
            let reclaimer = self.reclaimer.as_mut().filter(|seat| seat.wants(&change, is_snapshot));
            let change = convert::change(change);
            if allocator {
                self.allocator.update(&change, round);
            }
            if placer {
                self.placer.update(&change, round);
            }
            reclaimer.into_iter().for_each(|seat| seat.update(&change, round));
        }
    }

    fn allocate(&mut self, round: &mut Round) {
        // What each has assumed of the other's answers is lost with it, so they stop and start together.
        let (Some(mut allocator), Some(placer)) = (self.allocator.instance.take(), self.placer.instance.take()) else {
            return;
        };
        let limits = &self.allocator.plugin.runtime.limits;
        let granting = Granting::new(take(&mut round.proposal), placer, take(&mut self.gangs), round.now, limits);
        allocator.state().granting = Some(Box::new(granting));
        let result = allocator.call(|allocator, store| allocator.call_allocate(store, round.now.as_millis()));
        let Granting { proposal, placer, placer_fault, gangs, .. } =
            *allocator.state().granting.take().expect("it was just set");
        (round.proposal, self.gangs) = (proposal, gangs);

        match (result, placer_fault) {
            (Ok(()), _) => {
                // The placer speaks last, since its reason for declining is the more precise.
                self.allocator.finish(allocator, round);
                self.placer.finish(placer, round);
                return;
            }
            (Err(_), Some(cause)) => self.placer.fail(cause, round),
            (Err(cause), None) => self.allocator.fail(cause, round),
        }
        round.proposal.abandon_grants();
    }
}

impl Plugin {
    /// What this reclaimer would do about `snapshot`, in an instance that is then thrown away.
    pub fn preview(&self, snapshot: Vec<Change>, now: Time) -> Result<Proposal, Fault> {
        let (mut seat, mut round) =
            (Seat::<Reclaimer>::new(self.clone(), 0), Round { now, proposal: Proposal::default() });
        seat.start(&mut round);
        for change in snapshot.into_iter().filter(|change| change.concerns(self.topics)) {
            seat.update(&convert::change(change), &mut round);
        }
        seat.reclaim(&mut round);
        round.proposal.faults().first().cloned().map_or(Ok(round.proposal), Err)
    }
}

struct Round {
    now: Time,
    proposal: Proposal,
}

impl Policy for Policies {
    fn wanted(&self, now: Time) -> Wanted {
        let may_start = self.may_start_granting(now) || self.reclaimer.as_ref().is_some_and(|seat| seat.may_start(now));
        let seats =
            [Some(self.allocator.topics()), Some(self.placer.topics()), self.reclaimer.as_ref().map(Seat::topics)];
        let seats = seats.into_iter().flatten();
        Wanted {
            changes: seats.clone().filter(|seat| seat.1).map(|seat| seat.0).reduce(Topics::union),
            // It covers every seat, since another may fall due or fail before it arrives.
            snapshot: seats.map(|seat| seat.0).reduce(Topics::union).filter(|_| may_start),
        }
    }

    fn propose(&mut self, input: RoundInput) -> Proposal {
        let mut round = Round { now: input.now, proposal: Proposal::default() };
        self.update(input.changes, false, &mut round);
        if let Some(snapshot) = input.snapshot {
            if self.may_start_granting(round.now) {
                self.allocator.start(&mut round);
                self.placer.start(&mut round);
            }
            if let Some(seat) = self.reclaimer.as_mut().filter(|seat| seat.may_start(round.now)) {
                seat.start(&mut round);
            }
            self.update(snapshot, true, &mut round);
        }

        self.reclaimer.iter_mut().for_each(|seat| seat.reclaim(&mut round));
        self.allocate(&mut round);

        let granting = self.allocator.instance.is_none().then(|| self.allocator.retry_at.max(self.placer.retry_at));
        let reclaiming = self.reclaimer.as_ref().filter(|seat| seat.instance.is_none()).map(|seat| seat.retry_at);
        for retry_at in granting.into_iter().chain(reclaiming) {
            round.proposal.wake_at(retry_at.unwrap_or(round.now));
        }
        round.proposal
    }
}

impl<E: Export> Seat<E> {
    fn new(plugin: Plugin, seed: u64) -> Self {
        Self { plugin, seed, instance: None, is_new: false, faults_in_a_row: 0, retry_at: None }
    }

    /// Its topics, and whether it is running.
    fn topics(&self) -> (Topics, bool) {
        (self.plugin.topics, self.instance.is_some())
    }

    fn may_start(&self, now: Time) -> bool {
        self.instance.is_none() && self.retry_at.is_none_or(|retry_at| retry_at <= now)
    }

    fn start(&mut self, round: &mut Round) {
        match Instance::start(&self.plugin, self.seed) {
            Ok(instance) => (self.instance, self.is_new) = (Some(instance), true),
            Err(cause) => self.fail(cause, round),
        }
    }

    fn wants(&self, change: &Change, is_snapshot: bool) -> bool {
        self.is_new == is_snapshot && self.instance.is_some() && change.concerns(self.plugin.topics)
    }

    fn update(&mut self, change: &types::Change, round: &mut Round) {
        if let Some(Err(cause)) = self.instance.as_mut().map(|instance| instance.update(change)) {
            self.fail(cause, round);
        }
    }

    /// Takes back an instance that has come through a round.
    fn finish(&mut self, mut instance: Instance<E>, round: &mut Round) {
        instance.state().drain_notes(&mut round.proposal);
        // A first round may pass only because it has little to do, so it does not end a run of faults.
        if !take(&mut self.is_new) {
            self.faults_in_a_row = 0;
        }
        self.instance = Some(instance);
    }

    fn fail(&mut self, cause: String, round: &mut Round) {
        let info = self.plugin.info();
        let cause = apportion_types::printable(&cause, 1000);
        round.proposal.report(Fault { kind: info.kind, policy: info.name.clone(), cause });
        let wait =
            self.faults_in_a_row.checked_sub(1).map_or(Duration::ZERO, |repeats| FIRST_RETRY * (1 << repeats.min(16)));
        self.retry_at = Some(round.now + wait.min(LONGEST_RETRY));
        self.faults_in_a_row = self.faults_in_a_row.saturating_add(1);
        self.instance = None;
    }
}

impl Seat<Reclaimer> {
    fn reclaim(&mut self, round: &mut Round) {
        let Some(mut instance) = self.instance.take() else { return };
        match instance.call(|reclaimer, store| reclaimer.call_reclaim(store, round.now.as_millis())) {
            Ok(actions) => {
                actions.into_iter().for_each(|action| round.proposal.reclaim(convert::action(action)));
                self.finish(instance, round);
            }
            Err(cause) => self.fail(cause, round),
        }
    }
}
