//! Serving shaped demand.

use apportion_abi::{AgentId, RequestId, ResourceId, wire};
use rustc_hash::FxHashMap;

use crate::cluster::Taken;
use crate::{Agent, Budget, Cause, Cluster, Round, Waiter};

/// A gang that has used up a whole round holds everybody up, so it is not tried again for this long.
const RETRY_SLOW_GANG_MS: i64 = 60_000;
/// For a gang of this size, counting the room on every agent is cheaper than finding out by trial.
const LARGE_GANG: u32 = 64;

/// When each gang that was too slow to place may be tried again, by serial.
pub(super) type SlowGangs = FxHashMap<u64, i64>;

type Check<'a> = &'a mut dyn FnMut(&Cluster, AgentId) -> bool;

/// Why a request was not served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// It needs more of this resource than the budget allows, and the role has no reservations.
    OverBudget(ResourceId),
    /// The budget is short of this resource, and reservations did not make up for it.
    NoReservedRoom(ResourceId),
    /// No agent has room. Nothing but freed resources can change that.
    NoRoom,
    /// There may be room, but this request cannot have it now. Try again in a later round.
    Declined,
    /// There is room, but it is kept in one piece for another role's guarantee of this resource.
    Kept(ResourceId),
    /// None of its tasks is waiting.
    NothingWaits,
    /// The round has used up its time. Return, and another will follow at once.
    RoundOver,
}

impl Round<'_> {
    /// Has the placer place one task of `request`, or all of them if it is a gang. A refusal is
    /// recorded as the request's reason.
    #[inline]
    pub fn serve(&mut self, id: RequestId, budget: &Budget) -> Result<(), Refusal> {
        self.serve_avoiding(id, budget, &[])
    }

    /// As [`Round::serve`], on any agents but these.
    #[inline]
    pub fn serve_avoiding(&mut self, id: RequestId, budget: &Budget, avoid: &[AgentId]) -> Result<(), Refusal> {
        self.serve_if(id, budget, avoid, None)
    }

    /// As [`Round::serve_avoiding`]. Once the tasks are placed, `check` is asked about each one's agent. If it objects,
    /// they are taken back and the request counts as declined.
    pub(super) fn serve_checked(
        &mut self,
        id: RequestId,
        budget: &Budget,
        avoid: &[AgentId],
        check: Check<'_>,
    ) -> Result<(), Refusal> {
        self.serve_if(id, budget, avoid, Some(check))
    }

    #[inline]
    fn serve_if(
        &mut self,
        id: RequestId,
        budget: &Budget,
        avoid: &[AgentId],
        check: Option<Check<'_>>,
    ) -> Result<(), Refusal> {
        let request = &self[id];
        let (account, shape) = (request.account, request.shape);
        let count = request.tasks_at_once();
        let result = match (count, self.shortage(id, count, budget)) {
            (0, _) => Err(Refusal::NothingWaits),
            (_, Some(resource)) if !self.has_reservations(self[account].role) => Err(Refusal::OverBudget(resource)),
            (_, Some(resource)) => {
                self.place(id, count, Some(budget.clone()), avoid, check).map_err(|refusal| match refusal {
                    Refusal::NoRoom => Refusal::NoReservedRoom(resource),
                    other => other,
                })
            }
            (_, None) => self.place(id, count, None, avoid, check),
        };
        match result {
            Ok(()) => {
                self.cluster.count_placed(id, count);
                let served = [Waiter::Request(id), Waiter::Line(account, shape), Waiter::Shape(shape)];
                served.into_iter().for_each(|served| self.notes.retract(served));
            }
            Err(Refusal::OverBudget(resource) | Refusal::NoReservedRoom(resource)) => {
                let amount = self[shape].size[resource].saturating_mul(count.into());
                let cause = self.limit_against(self[account].role, resource, amount);
                self.explain(Waiter::Request(id), cause.unwrap_or(Cause::Headroom(resource)));
            }
            Err(Refusal::NoRoom) => self.explain(Waiter::Request(id), Cause::NoRoom),
            // The placer gives its own reason for declining, and asks for a round if time alone may change its mind.
            Err(Refusal::Declined | Refusal::Kept(_) | Refusal::NothingWaits | Refusal::RoundOver) => {}
        }
        result
    }

    /// Whether `request` is a gang that is declined for now because placing it took a whole round.
    pub fn is_too_slow(&self, request: RequestId) -> bool {
        self.slow_gangs.contains_key(&self[request].serial)
    }

    /// Has the host gather room on `agent` for one waiting task of `request`. That starts after this
    /// round's grants, and the placeholder is in the picture from the next round on.
    pub fn hold(&mut self, request: RequestId, agent: AgentId) {
        self.send_offers();
        self.host.hold(request, agent);
    }

    /// Gives up the placeholders of `request`. What they held is free in the next round.
    pub fn release(&mut self, request: RequestId) {
        self.send_offers();
        self.host.release(request);
    }

    /// A resource of which `count` tasks need more than the budget allows.
    #[inline]
    pub(super) fn shortage(&self, id: RequestId, count: u32, budget: &Budget) -> Option<ResourceId> {
        let needed = |resource| self[self[id].shape].size[resource].saturating_mul(count.into());
        budget.iter().find(|&(resource, bound)| needed(resource) > bound).map(|(resource, _)| resource)
    }

    /// Rules out a gang without asking the placer, which would place and withdraw most of it each time.
    fn check_gang(&mut self, id: RequestId, count: u32) -> Result<(), Refusal> {
        if let Some(&retry_at) = self.slow_gangs.get(&self[id].serial) {
            self.wake_at(retry_at);
            let why = "the gang takes longer to place than a round may (half of sandbox.call_timeout)";
            self.explain(Waiter::Request(id), Cause::Other(why.to_owned()));
            return Err(Refusal::Declined);
        }
        if !self.has_any_reservations() && !self.unreserved_free().covers(&self.need_of(id)) {
            return Err(Refusal::NoRoom);
        }
        let shape = self[id].shape;
        let room = |agent: &Agent| {
            let free = agent.free().amounts();
            self[shape].size.iter().map(|(resource, each)| free[resource] / each).min().unwrap_or(0)
        };
        let agents = self.agents().iter().filter(|&(id, _)| self.admits(shape, id));
        let mut sums = agents.scan(0, |sum, (_, agent)| {
            *sum += room(agent).min(count.into());
            Some(*sum)
        });
        (count < LARGE_GANG || sums.any(|sum| sum >= count.into())).then_some(()).ok_or(Refusal::NoRoom)
    }

    /// Places `count` tasks or none.
    #[inline]
    fn place(
        &mut self,
        id: RequestId,
        count: u32,
        mut budget: Option<Budget>,
        avoid: &[AgentId],
        check: Option<Check<'_>>,
    ) -> Result<(), Refusal> {
        if count > 1 {
            self.check_gang(id, count)?;
        }
        self.send_offers();
        let account = self[id].account;
        let mut placed: Vec<(AgentId, Taken)> = Vec::new();
        for done in 0..count {
            let placement = match self.host.place(id, self.bounds(id, budget.as_ref(), avoid)) {
                Ok(placement) => placement,
                Err(refusal) => return Err(self.abandon(id, done, &placed, refusal)),
            };
            // A placement that does not fit is the placer's mistake, which the host will report.
            let agent = AgentId(placement.agent);
            let Some(taken) = self.plan(id, agent, placement.devices) else { continue };
            self.cluster.take_task(agent, &taken, 1);
            self.cluster.charge(account, &taken.lots, 1);
            if let Some(budget) = &mut budget {
                for (resource, bound) in budget.clone().iter() {
                    budget.restrict(resource, bound - taken.lots.plain[resource]);
                }
            }
            if done + 1 < count || check.is_some() {
                placed.push((agent, taken));
            }
        }
        if check.is_some_and(|check| !placed.iter().all(|&(agent, _)| check(self.cluster, agent))) {
            return Err(self.abandon(id, count, &placed, wire::Refusal::Declined));
        }
        Ok(())
    }

    #[inline]
    fn bounds(&self, id: RequestId, budget: Option<&Budget>, avoid: &[AgentId]) -> Option<wire::Bounds> {
        let avoided = &self[id].avoided;
        let amount = |(resource, amount): (ResourceId, i64)| wire::Amount { resource: resource.0, amount };
        (budget.is_some() || !avoided.is_empty() || !avoid.is_empty()).then(|| wire::Bounds {
            unreserved: budget.into_iter().flat_map(Budget::iter).map(amount).collect(),
            avoid: avoided.iter().chain(avoid).map(|agent| agent.0).collect(),
        })
    }

    /// Takes back the `done` placements of a gang that cannot be completed.
    fn abandon(&mut self, id: RequestId, done: u32, placed: &[(AgentId, Taken)], refusal: wire::Refusal) -> Refusal {
        for (agent, taken) in placed {
            self.cluster.take_task(*agent, taken, -1);
            self.cluster.charge(self[id].account, &taken.lots, -1);
        }
        if done > 0 {
            self.host.withdraw(done);
        }
        match refusal {
            wire::Refusal::NoRoom => Refusal::NoRoom,
            wire::Refusal::Declined => Refusal::Declined,
            wire::Refusal::RoundOver => {
                if done > 0 {
                    self.slow_gangs.insert(self.cluster[id].serial, self.now + RETRY_SLOW_GANG_MS);
                }
                Refusal::RoundOver
            }
        }
    }
}
