//! One round of a policy, with the plainest partner that it needs.

use apportion_abi::wire::{self, Change, Rows};

use super::{Decisions, TestCluster};
use crate::allocator::{AllocatorDriver, Grants};
use crate::export::Driver;
use crate::placer::PlacerDriver;
use crate::reclaimer::ReclaimerDriver;
use crate::{AgentId, Allocator, Changes, NoSettings, Placer, Reclaimer, RequestId, Round};

/// In each of these, `settings` is a JSON object, and an error is the policy's refusal of them.
impl TestCluster {
    /// Runs an allocator. Each task that it serves goes on the first agent that it fits.
    pub fn run_allocator<A: Allocator>(&self, settings: &str) -> Result<Decisions, String> {
        self.grant::<A, FirstFit>(settings, "{}")
    }

    /// Runs a placer. It is asked about the tasks of each request in turn, as far as limits allow.
    pub fn run_placer<P: Placer>(&self, settings: &str) -> Result<Decisions, String> {
        self.grant::<InOrder, P>("{}", settings)
    }

    /// Runs a reclaimer.
    pub fn run_reclaimer<R: Reclaimer>(&self, settings: &str) -> Result<Decisions, String> {
        let (catalog, changes) = self.describe();
        let mut reclaimer: ReclaimerDriver<R> = self.start(settings, &changes)?;
        let mut decisions = Decisions::new(self, catalog);
        (decisions.actions, decisions.moves) = reclaimer.reclaim(self.now);
        decisions.take_notes(reclaimer.notes());
        Ok(decisions)
    }

    fn grant<A: Allocator, P: Placer>(&self, allocator: &str, placer: &str) -> Result<Decisions, String> {
        let (catalog, changes) = self.describe();
        let mut allocator: AllocatorDriver<A> = self.start(allocator, &changes)?;
        let mut host = Host::<P> {
            placer: self.start(placer, &changes)?,
            decisions: Decisions::new(self, catalog),
            now: self.now,
        };
        allocator.allocate(self.now, &mut host);
        host.decisions.take_notes(allocator.notes());
        host.decisions.take_notes(host.placer.notes());
        Ok(host.decisions)
    }

    fn start<D: Driver>(&self, settings: &str, changes: &[Change]) -> Result<D, String> {
        let mut driver = D::new(settings, self.seed)?;
        changes.iter().filter(|change| D::TOPICS.contains(change.topics())).for_each(|change| driver.update(change));
        driver.learn(self.news().select(D::TOPICS));
        Ok(driver)
    }
}

struct Host<P> {
    placer: PlacerDriver<P>,
    decisions: Decisions,
    now: i64,
}

impl<P: Placer> Grants for Host<P> {
    fn offer(&mut self, offers: &Rows) {
        self.decisions.offers.cells.extend(&offers.cells);
        self.placer.update(&Change::Taken(offers.clone()));
    }

    fn place(&mut self, request: RequestId, bounds: Option<wire::Bounds>) -> Result<wire::Placement, wire::Refusal> {
        let placement = self.placer.place(self.now, request, bounds.as_ref())?;
        self.decisions.placements.push((request, placement));
        Ok(placement)
    }

    fn withdraw(&mut self, count: u32) {
        self.decisions.placements.truncate(self.decisions.placements.len() - count as usize);
        self.placer.withdraw(count);
    }

    fn hold(&mut self, request: RequestId, agent: AgentId) {
        self.decisions.holds.push((request, agent));
    }

    fn release(&mut self, request: RequestId) {
        self.decisions.holds.retain(|hold| hold.0 != request);
    }
}

struct FirstFit;

impl Placer for FirstFit {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }
}

struct InOrder;

impl Allocator for InOrder {
    type Settings = NoSettings;

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        for &request in changes.requests.iter() {
            let role = round[round[request].account].role;
            while round.serve(request, &round.budget(role)).is_ok() {}
        }
    }
}
