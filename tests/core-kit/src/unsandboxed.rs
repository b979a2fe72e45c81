//! Runs policies compiled into the program, with no sandbox: the baseline that shows what WebAssembly
//! costs, and a way to run reference policies in tests.

use apportion_abi::Update;
use apportion_core::{Policy, PolicyKind, Proposal, RoundInput, Time, Wanted};
use apportion_plugin::internal::{AllocatorDriver, Driver, Grants, PlacerDriver, ReclaimerDriver, wire};
use apportion_plugin::{AgentId, Allocator, Placer, Reclaimer, RequestId};

/// Three policies with their default settings.
pub struct Unsandboxed<A, P, R> {
    allocator: AllocatorDriver<A>,
    placer: PlacerDriver<P>,
    reclaimer: ReclaimerDriver<R>,
    is_new: bool,
}

impl<A: Allocator, P: Placer, R: Reclaimer> Unsandboxed<A, P, R> {
    /// Fails if one of them has a setting with no default.
    pub fn new() -> Result<Self, String> {
        Ok(Self {
            allocator: Driver::new("{}", 0)?,
            placer: Driver::new("{}", 0)?,
            reclaimer: Driver::new("{}", 0)?,
            is_new: true,
        })
    }
}

impl<A: Allocator, P: Placer, R: Reclaimer> Policy for Unsandboxed<A, P, R> {
    fn wanted(&self, _now: Time) -> Wanted {
        let topics = AllocatorDriver::<A>::TOPICS | PlacerDriver::<P>::TOPICS | ReclaimerDriver::<R>::TOPICS;
        Wanted { changes: (!self.is_new).then_some(topics), snapshot: self.is_new.then_some(topics) }
    }

    fn propose(&mut self, input: RoundInput) -> Proposal {
        self.is_new = false;
        for change in input.snapshot.unwrap_or(input.changes) {
            tell(&mut self.allocator, &change);
            tell(&mut self.placer, &change);
            tell(&mut self.reclaimer, &change);
        }
        let now = input.now.as_millis();
        let mut round = Round { proposal: Proposal::default(), placer: &mut self.placer, untold: Vec::new(), now };
        let (actions, moves) = self.reclaimer.reclaim(now);
        actions.into_iter().for_each(|action| round.proposal.reclaim(action));
        round.proposal.relocate(moves);
        match input.ready {
            // These placers take any agent that has room.
            Some(ready) => ready.starts.into_iter().for_each(|start| round.proposal.start(start)),
            None => self.allocator.allocate(now, &mut round),
        }

        let mut proposal = round.proposal;
        for (kind, notes) in [
            (PolicyKind::Reclaimer, self.reclaimer.notes()),
            (PolicyKind::Allocator, self.allocator.notes()),
            (PolicyKind::Placer, self.placer.notes()),
        ] {
            proposal.explain(kind, notes.take_reasons());
            notes.wake_at.take().into_iter().for_each(|time| proposal.wake_at(Time::from_millis(time)));
        }
        proposal
    }
}

fn tell<D: Driver>(driver: &mut D, update: &Update) {
    match update {
        Update::Change(change) if D::TOPICS.contains(change.topics()) => driver.update(change),
        Update::Change(_) | Update::Rule(_) | Update::Entangled(_) => {}
        Update::Facts(news) => driver.learn(news.select(D::TOPICS)),
    }
}

struct Round<'a, P> {
    proposal: Proposal,
    placer: &'a mut PlacerDriver<P>,
    /// Offers that the placer has not heard of.
    untold: Vec<wire::Rows>,
    now: i64,
}

impl<P: Placer> Grants for Round<'_, P> {
    fn offer(&mut self, offers: &wire::Rows) {
        self.proposal.offer(offers);
        self.untold.push(offers.clone());
    }

    fn place(&mut self, request: RequestId, bounds: Option<wire::Bounds>) -> Result<wire::Placement, wire::Refusal> {
        self.untold.drain(..).for_each(|offers| self.placer.update(&wire::Change::Taken(offers)));
        self.placer
            .place(self.now, request, bounds.as_ref())
            .inspect(|&placement| self.proposal.place(request, placement))
    }

    fn withdraw(&mut self, count: u32) {
        assert!(self.proposal.withdraw(count as usize), "the allocator withdrew more than it had placed");
        self.placer.withdraw(count);
    }

    fn hold(&mut self, request: RequestId, agent: AgentId) {
        self.proposal.hold(request, agent);
    }

    fn release(&mut self, request: RequestId) {
        self.proposal.release(request);
    }
}
