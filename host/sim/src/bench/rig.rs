//! A cluster with played agents and frameworks, and a stopwatch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use apportion_core::{Accept, Cluster, Config, Effect, Launch, OfferInfo, OfferKey, Policy, Subscription, Time};
use apportion_types::{Resources, Role, TaskState};

use crate::play;

/// A policy that always asks for another round would otherwise keep a cycle going for ever.
const MAX_ROUNDS_PER_CYCLE: u32 = 100_000;

/// The rounds from one change until nothing more is due. That is one, unless a long one is cut short.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cycle {
    /// Describing the changes.
    pub describe: Duration,
    /// Passing them to the policies, and the policies' work.
    pub policies: Duration,
    /// Checking and applying the proposal.
    pub commit: Duration,
    pub grants: usize,
    pub offers: usize,
}

impl Cycle {
    pub fn total(&self) -> Duration {
        self.describe + self.policies + self.commit
    }
}

pub(crate) struct Rig<'a> {
    pub(crate) cluster: Cluster,
    policy: &'a mut dyn Policy,
    /// Made and not yet answered.
    pub(crate) offers: Vec<OfferKey>,
    /// Launched and not yet ended, oldest first.
    pub(crate) running: std::collections::VecDeque<Arc<Launch>>,
    tasks_named: u64,
}

pub(crate) fn framework_id(index: u32) -> String {
    format!("framework{index}")
}

impl<'a> Rig<'a> {
    pub(crate) fn new(policy: &'a mut dyn Policy) -> Result<Self> {
        let config = Config { max_decline_pause: Duration::ZERO, ..play::config() };
        let cluster = Cluster::new(config, Time::default())?;
        Ok(Self { cluster, policy, offers: Vec::new(), running: Default::default(), tasks_named: 0 })
    }

    pub(crate) fn add_agent(&mut self, index: u32, resources: &Resources) -> Result<()> {
        let name = format!("agent{index}");
        Ok(self.cluster.register_agent(play::registration(&name, &name, resources.clone(), Default::default()))?)
    }

    pub(crate) fn add_framework(&mut self, index: u32, role: &Role, is_open: bool) -> Result<()> {
        let (roles, id) = (vec![role.clone()], Some(framework_id(index)));
        let suppressed = if is_open { Vec::new() } else { roles.clone() };
        self.cluster.subscribe(Subscription { id, roles, suppressed, ..Subscription::default() })?;
        Ok(())
    }

    pub(crate) fn cycle(&mut self) -> Result<Cycle> {
        let mut cycle = Cycle::default();
        for _ in 0..MAX_ROUNDS_PER_CYCLE {
            let started = Instant::now();
            let input = self.cluster.begin_round(self.policy.wanted(self.cluster.now()));
            let described = Instant::now();
            let proposal = self.policy.propose(input);
            let proposed = Instant::now();
            let outcome = self.cluster.commit(proposal);
            cycle.commit += proposed.elapsed();
            cycle.policies += proposed - described;
            cycle.describe += described - started;

            if let Some(fault) = outcome.faults.into_iter().next() {
                bail!(fault);
            }
            if let Some(rejection) = outcome.first_rejection {
                bail!("{rejection}, which the host refused ({} such proposals in one round)", outcome.rejected);
            }
            cycle.grants += outcome.granted;
            cycle.offers += self.take_effects();
            if !self.cluster.wants_round() {
                return Ok(cycle);
            }
        }
        bail!("the policies still wanted another round after {MAX_ROUNDS_PER_CYCLE}")
    }

    /// Returns the number of new offers.
    fn take_effects(&mut self) -> usize {
        let before = self.offers.len();
        for effect in self.cluster.take_effects() {
            match effect {
                Effect::Offered(offers) => self.offers.extend(offers),
                Effect::Launch(launch) => self.running.push_back(launch),
                _ => {}
            }
        }
        self.offers.len() - before
    }

    /// Answers each outstanding offer with `answer`.
    pub(crate) fn answer_offers(&mut self, mut answer: impl FnMut(&mut Self, OfferInfo) -> Result<()>) -> Result<()> {
        for key in std::mem::take(&mut self.offers) {
            self.cluster.offer(key).map_or(Ok(()), |offer| answer(self, offer))?;
        }
        Ok(())
    }

    pub(crate) fn decline(&mut self, offer: OfferInfo, refuse_for: Duration) -> Result<()> {
        Ok(play::decline(&mut self.cluster, offer, refuse_for)?)
    }

    /// Launches a task on an offer, and gives back the rest with no filter.
    pub(crate) fn launch(&mut self, offer: OfferInfo, resources: Resources) -> Result<()> {
        self.tasks_named += 1;
        let accept = play::launch(vec![offer.id], self.tasks_named.to_string(), resources);
        self.cluster.accept(&offer.framework, Accept { refuse_for: Some(Duration::ZERO), ..accept })?;
        self.take_effects();
        Ok(())
    }

    /// Ends the oldest task, if there is one.
    pub(crate) fn end_task(&mut self) -> Result<bool> {
        let Some(launch) = self.running.pop_front() else { return Ok(false) };
        play::end_task(&mut self.cluster, &launch, TaskState::Finished)?;
        if launch.job().is_none() {
            self.cluster.acknowledge(&launch.framework, &launch.task, 1)?;
        }
        self.take_effects();
        Ok(true)
    }
}
