//! An allocator's round: the grants that it proposes, and its questions to the placer.

use std::time::{Duration, Instant};

use apportion_abi::{GangRule, RequestId, Topics, headers, wire};
use apportion_core::{PolicyKind, Proposal, Time};
use wasmtime::{Result, bail, format_err};

use crate::bindings::{grants, types};
use crate::imports::State;
use crate::instance::{Failure, Instance, Placer};
use crate::limits::MIB;
use crate::roster::Roster;
use crate::seating::{Seating, ruled_out};
use crate::{Limits, convert};

/// About what a grant or one of its lots takes up.
const BYTES_PER_ENTRY: usize = 24;

/// What an allocator's round works on.
pub(crate) struct Granting {
    pub(crate) proposal: Proposal,
    pub(crate) placer: Instance<Placer>,
    /// Set if it was the placer that made the round fail.
    pub(crate) placer_fault: Option<Failure>,
    /// How much of the round has been the placer's.
    pub(crate) placing: Duration,
    pub(crate) roster: Roster,
    pub(crate) has_holds: bool,
    pub(crate) has_declined: bool,
    /// The gang with a rule that is being placed.
    ruled: Option<RuledGang>,
    now: Time,
    /// Offers that the placer has not heard of. With no shaped demand it never needs to.
    untold: Vec<types::Rows>,
    clock: RoundClock,
}

impl Granting {
    pub(crate) fn new(
        proposal: Proposal,
        placer: Instance<Placer>,
        roster: Roster,
        now: Time,
        started: Instant,
        limits: &Limits,
    ) -> Self {
        let latest = limits.call_timeout / 2;
        let clock = RoundClock {
            soft_end: started + limits.round_slice.min(latest / 2),
            hard_end: started + latest,
            last_request: None,
            is_outdated: false,
        };
        Self {
            proposal,
            placer,
            placer_fault: None,
            placing: Duration::ZERO,
            roster,
            has_holds: false,
            has_declined: false,
            ruled: None,
            now,
            untold: Vec::new(),
            clock,
        }
    }

    #[inline]
    fn ask_placer<T>(&mut self, ask: impl FnOnce(&mut Instance<Placer>) -> Result<T, Failure>) -> Result<T> {
        ask(&mut self.placer).map_err(|cause| {
            self.placer_fault = Some(cause);
            format_err!("its placer failed")
        })
    }

    /// Keeps an allocator's mistake from being passed on for the placer to stumble over. Says whether it is a gang.
    #[inline]
    fn check(&self, request: u32, bounds: Option<&types::Bounds>) -> Result<bool> {
        if let Some(bound) =
            bounds.iter().flat_map(|it| &it.unreserved).find(|it| !self.roster.has_resource(it.resource))
        {
            bail!("it set a bound on resource {}, which does not exist", bound.resource);
        }
        let is_gang = self.roster.is_gang(request);
        is_gang.ok_or_else(|| format_err!("it asked to place a task of request {request}, which does not exist"))
    }

    /// Narrows the bounds of a gang's next member to what its rule leaves.
    #[inline]
    fn follow_rule(&mut self, request: u32, bounds: &mut Option<types::Bounds>) -> Result<Option<types::Refusal>> {
        let Some(rule) = self.roster.rule(request) else { return Ok(None) };
        let bounds = bounds.get_or_insert(types::Bounds { unreserved: Vec::new(), avoid: Vec::new() });
        let full = self.roster.placeholders(request).filter(|it| it.1).map(|it| it.0);
        let fresh = || RuledGang { request, members: full.collect() };
        let gang = self.ruled.take().filter(|gang| gang.request == request).unwrap_or_else(fresh);
        if gang.members.is_empty() {
            // A first member that starts where the rest cannot follow would fail the gang, though it fits elsewhere.
            let (roster, now) = (&self.roster, self.now.as_millis());
            let mut seating = Seating { placer: &mut self.placer, roster, request, now, deadline: self.clock.hard_end };
            let found = match seating.search(rule.members as usize, bounds.clone()) {
                Ok(Ok(agents)) => agents,
                // Any other job goes on with as many tasks as fit.
                Ok(Err(_)) if roster.is_gang(request) == Some(false) => Vec::new(),
                Ok(Err(refusal)) => return Ok(Some(self.explain_rule(request, refusal))),
                Err(failure) => return self.ask_placer(|_| Err(failure)),
            };
            bounds.avoid.extend(ruled_out(&GangRule { apart: None, ..rule.clone() }, &found));
        }
        bounds.avoid.extend(ruled_out(rule, &gang.members));
        self.ruled = Some(gang);
        Ok(None)
    }

    fn explain_rule(&mut self, request: u32, refusal: types::Refusal) -> types::Refusal {
        let cause =
            wire::Cause::Other("the agents that have room would break the gang's rule to be together or apart".into());
        let reason = wire::Reason { about: wire::Waiter::Request(request), cause };
        self.proposal.explain(PolicyKind::Placer, (refusal != types::Refusal::NoRoom).then_some(reason));
        refusal
    }
}

struct RuledGang {
    request: u32,
    /// The agents of the members that have a place.
    members: Vec<u32>,
}

/// Ends a long round in good time, so that a large backlog is no fault.
struct RoundClock {
    soft_end: Instant,
    hard_end: Instant,
    last_request: Option<u32>,
    /// Whether a placement has changed where other tasks may go, which policies hear only in the next round.
    is_outdated: bool,
}

impl RoundClock {
    #[inline]
    fn is_over(&mut self, at: Instant, request: u32, is_gang: bool) -> bool {
        // Ending in the middle of a gang undoes it, so one that has begun gets all the time there is.
        let is_over = self.last_request.is_some_and(|last| match is_gang && last == request {
            true => at >= self.hard_end,
            false => at >= self.soft_end || self.is_outdated,
        });
        if !is_over {
            self.last_request = Some(request);
        }
        is_over
    }
}

impl State {
    fn granting(&mut self) -> Result<&mut Granting> {
        let most = self.limits.reply_mib;
        let granting =
            self.granting.as_deref_mut().ok_or_else(|| format_err!("it proposed a grant outside `allocate`"))?;
        if granting.proposal.size() > most as usize * MIB / BYTES_PER_ENTRY {
            bail!("it proposed more than {most} MiB of grants in one round (sandbox.reply_mib)");
        }
        Ok(granting)
    }
}

impl grants::Host for State {
    fn offer(&mut self, offers: types::Rows) -> Result<()> {
        let granting = self.granting()?;
        let offers = wire::Rows { width: offers.width, cells: offers.cells };
        if !offers.is_well_formed::<headers::Grant>() {
            bail!("it proposed offers that are not rows of `[account, agent] (pool, amount)`");
        }
        granting.proposal.offer(&offers);
        if granting.placer.topics().contains(Topics::FREE) && !offers.cells.is_empty() {
            granting.untold.push(convert::rows(offers));
        }
        Ok(())
    }

    fn place(
        &mut self,
        request: u32,
        mut bounds: Option<types::Bounds>,
    ) -> Result<Result<types::Placement, types::Refusal>> {
        let (granting, asked_at) = (self.granting()?, Instant::now());
        let is_gang = granting.check(request, bounds.as_ref())?;
        if granting.clock.is_over(asked_at, request, is_gang) {
            granting.proposal.wake_at(granting.now);
            return Ok(Err(types::Refusal::RoundOver));
        }
        for offers in std::mem::take(&mut granting.untold) {
            granting.ask_placer(|placer| placer.update(&[&types::Change::Taken(offers)]))?;
        }
        let now = granting.now.as_millis();
        let answer = match granting.follow_rule(request, &mut bounds)? {
            Some(refusal) => Err(refusal),
            None => granting
                .ask_placer(|it| it.call(|placer, store| placer.call_place(store, now, request, bounds.as_ref())))?,
        };
        granting.placing += asked_at.elapsed();
        if let Ok(types::Placement { agent, devices }) = answer {
            granting.proposal.place(RequestId(request), wire::Placement { agent, devices });
            granting.clock.is_outdated = granting.roster.is_entangled(request);
            granting.ruled.iter_mut().filter(|gang| gang.request == request).for_each(|gang| gang.members.push(agent));
        }
        granting.has_declined |= matches!(answer, Err(types::Refusal::Declined));
        // Only the host ends a round.
        Ok(answer.map_err(|refusal| if refusal == types::Refusal::NoRoom { refusal } else { types::Refusal::Declined }))
    }

    fn hold(&mut self, request: u32, agent: u32) -> Result<()> {
        let granting = self.granting()?;
        granting.proposal.hold(request.into(), agent.into());
        granting.has_holds = true;
        Ok(())
    }

    fn release(&mut self, request: u32) -> Result<()> {
        self.granting()?.proposal.release(request.into());
        Ok(())
    }

    fn withdraw(&mut self, count: u32) -> Result<()> {
        let granting = self.granting()?;
        if !granting.proposal.withdraw(count as usize) {
            bail!("it withdrew {count} placements, which is more than it has made since its last other proposal");
        }
        granting.ruled = None;
        granting.clock.is_outdated &= count == 0;
        granting.ask_placer(|it| it.call(|placer, store| placer.call_withdraw(store, count)))
    }
}
