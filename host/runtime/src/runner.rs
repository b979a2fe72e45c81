//! Runs one policy through the rounds, and starts it again after a fault.

use std::mem::take;
use std::time::{Duration, Instant};

use apportion_abi::facts::News;
use apportion_abi::{Topics, Update};
use apportion_core::{Cost, Fault, Proposal, Time};
use apportion_types::printable;

use crate::bindings::types;
use crate::instance::{Export, Failure, Instance, Reclaimer};
use crate::{Plugin, convert};

/// A policy that fails is started again at once. If it keeps failing, the wait doubles from this.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub(crate) struct Round {
    pub(crate) now: Time,
    pub(crate) proposal: Proposal,
}

impl Round {
    pub(crate) fn at(now: Time) -> Self {
        Self { now, proposal: Proposal::default() }
    }
}

/// An update that is ready to cross the sandbox's wall.
pub(crate) enum Addressed {
    /// With the topics that a policy must have asked for to be sent it.
    Change(Topics, types::Change),
    Facts(Box<News>),
}

impl Addressed {
    /// `None` for an update that is not for policies.
    pub(crate) fn new(update: Update) -> Option<Self> {
        match update {
            Update::Change(change) => Some(Self::Change(change.topics(), convert::change(change))),
            Update::Facts(news) => Some(Self::Facts(news)),
            Update::Rule(_) | Update::Entangled(_) => None,
        }
    }
}

pub(crate) struct Runner<E> {
    pub(crate) plugin: Plugin,
    pub(crate) instance: Option<Instance<E>>,
    pub(crate) retry_at: Option<Time>,
    seed: u64,
    is_first_round: bool,
    faults_in_a_row: u32,
    /// What this round's update has taken.
    updating: Duration,
}

impl<E: Export> Runner<E> {
    pub(crate) fn new(plugin: Plugin, seed: u64) -> Self {
        let updating = Duration::ZERO;
        Self { plugin, instance: None, retry_at: None, seed, is_first_round: true, faults_in_a_row: 0, updating }
    }

    /// The policy's topics, and whether it is running.
    pub(crate) fn topics(&self) -> (Topics, bool) {
        (self.plugin.topics(), self.instance.is_some())
    }

    pub(crate) fn may_start(&self, now: Time) -> bool {
        self.instance.is_none() && self.retry_at.is_none_or(|retry_at| retry_at <= now)
    }

    pub(crate) fn start(&mut self, snapshot: &[Addressed], round: &mut Round) {
        match Instance::start(&self.plugin, self.seed, round.now) {
            Ok(instance) => (self.instance, self.is_first_round) = (Some(instance), true),
            Err(cause) => self.fail(cause, round),
        }
        self.update(snapshot, round);
    }

    pub(crate) fn update(&mut self, changes: &[Addressed], round: &mut Round) {
        let (Some(instance), topics) = (&mut self.instance, self.plugin.topics()) else { return };
        instance.state().wasi.now = round.now;
        let started = Instant::now();
        // Facts are about the ids as they are at that point, so each lot of them ends a call.
        let result = changes.split_inclusive(|it| matches!(it, Addressed::Facts(_))).try_for_each(|part| {
            let (mut wanted, mut facts) = (Vec::with_capacity(part.len()), None);
            for update in part {
                match update {
                    Addressed::Change(needs, change) => wanted.extend(topics.contains(*needs).then_some(change)),
                    Addressed::Facts(news) => facts = Some(news.select(topics)).filter(|news| !news.is_empty()),
                }
            }
            if wanted.is_empty() && facts.is_none() {
                return Ok(());
            }
            instance.state().news = facts;
            instance.update(&wanted)
        });
        self.updating = started.elapsed();
        result.unwrap_or_else(|cause| self.fail(cause, round));
    }

    /// Takes the settings of `plugin`. An instance that fails to is started again with them.
    pub(crate) fn tune(&mut self, plugin: Plugin, round: &mut Round) {
        let outcome = self.instance.as_mut().map_or(Ok(()), |it| it.tune(&plugin.info().settings, self.seed));
        self.plugin = plugin;
        outcome.unwrap_or_else(|cause| self.fail(cause, round));
    }

    pub(crate) fn reconsider(&mut self, round: &mut Round) {
        let outcome = self.instance.as_mut().map_or(Ok(()), Instance::reconsider);
        outcome.unwrap_or_else(|cause| self.fail(cause, round));
    }

    /// Takes back an instance that has come through a round, and spent `deciding` on it.
    pub(crate) fn finish(&mut self, mut instance: Instance<E>, deciding: Duration, round: &mut Round) {
        instance.state().drain_notes(&mut round.proposal);
        let cost = Cost { time: take(&mut self.updating) + deciding, memory_bytes: instance.state().memory.used };
        round.proposal.note_cost(self.plugin.info().kind, cost);
        // A first round may pass only because it has little to do, so it does not end a run of faults.
        if !take(&mut self.is_first_round) {
            self.faults_in_a_row = 0;
        }
        self.instance = Some(instance);
    }

    pub(crate) fn fail(&mut self, Failure { cause, timed_out }: Failure, round: &mut Round) {
        let info = self.plugin.info();
        round.proposal.report(Fault {
            kind: info.kind,
            policy: info.name.clone(),
            cause: printable(&cause, 1000),
            timed_out,
        });
        let wait =
            self.faults_in_a_row.checked_sub(1).map_or(Duration::ZERO, |repeats| FIRST_RETRY * (1 << repeats.min(16)));
        self.retry_at = Some(round.now + wait.min(LONGEST_RETRY));
        self.faults_in_a_row = self.faults_in_a_row.saturating_add(1);
        self.instance = None;
    }
}

impl Runner<Reclaimer> {
    pub(crate) fn reclaim(&mut self, round: &mut Round) {
        let Some(mut instance) = self.instance.take() else { return };
        let started = Instant::now();
        match instance.call(|reclaimer, store| reclaimer.call_reclaim(store, round.now.as_millis())) {
            Ok(actions) => {
                actions.into_iter().for_each(|action| round.proposal.reclaim(convert::action(action)));
                self.finish(instance, started.elapsed(), round);
            }
            Err(cause) => self.fail(cause, round),
        }
    }
}
