//! Serving shaped demand.

use apportion_abi::{AgentId, RequestId, ResourceId, wire};

use crate::cluster::Taken;
use crate::{Budget, Cause, Round, Waiter};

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
    /// There may be room, but the placer will not use it for this request.
    Declined,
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
        let request = &self[id];
        let (account, shape) = (request.account, request.shape);
        let count = if request.gang { request.waiting } else { request.waiting.min(1) };
        let result = match (count, self.shortage(id, count, budget)) {
            (0, _) => Err(Refusal::NothingWaits),
            (_, Some(resource)) if !self.has_reservations(self[account].role) => Err(Refusal::OverBudget(resource)),
            (_, Some(resource)) => self.place(id, count, Some(budget.clone())).map_err(|refusal| match refusal {
                Refusal::NoRoom => Refusal::NoReservedRoom(resource),
                other => other,
            }),
            (_, None) => self.place(id, count, None),
        };
        match result {
            Ok(()) => {
                self.cluster.count_placed(id, count);
                [Waiter::Request(id), Waiter::Shape(shape)].into_iter().for_each(|served| self.notes.retract(served));
            }
            Err(Refusal::OverBudget(resource) | Refusal::NoReservedRoom(resource)) => {
                let amount = self[shape].amount_of(resource).saturating_mul(count.into());
                let cause = self.limit_against(self[account].role, resource, amount);
                self.explain(Waiter::Request(id), cause.unwrap_or(Cause::Headroom(resource)));
            }
            Err(Refusal::NoRoom) => self.explain(Waiter::Request(id), Cause::NoRoom),
            // The placer gives its own reason for declining.
            Err(Refusal::Declined | Refusal::NothingWaits | Refusal::RoundOver) => {}
        }
        result
    }

    /// A resource of which `count` tasks need more than the budget allows.
    #[inline]
    fn shortage(&self, id: RequestId, count: u32, budget: &Budget) -> Option<ResourceId> {
        let needed = |resource| self[self[id].shape].amount_of(resource).saturating_mul(count.into());
        budget.iter().find(|&(resource, bound)| needed(resource) > bound).map(|(resource, _)| resource)
    }

    /// Places `count` tasks or none.
    #[inline]
    fn place(&mut self, id: RequestId, count: u32, mut budget: Option<Budget>) -> Result<(), Refusal> {
        self.send_offers();
        let account = self[id].account;
        let mut placed: Vec<(AgentId, Taken)> = Vec::new();
        for done in 0..count {
            let placement = match self.host.place(id, self.bounds(id, budget.as_ref())) {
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
                    budget.restrict(resource, bound - taken.lots.unreserved(resource));
                }
            }
            if done + 1 < count {
                placed.push((agent, taken));
            }
        }
        Ok(())
    }

    #[inline]
    fn bounds(&self, id: RequestId, budget: Option<&Budget>) -> Option<wire::Bounds> {
        let avoided = &self[id].avoided;
        let amount = |(resource, amount): (ResourceId, i64)| wire::Amount { resource: resource.0, amount };
        (budget.is_some() || !avoided.is_empty()).then(|| wire::Bounds {
            unreserved: budget.into_iter().flat_map(Budget::iter).map(amount).collect(),
            avoid: avoided.iter().map(|agent| agent.0).collect(),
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
            wire::Refusal::RoundOver => Refusal::RoundOver,
        }
    }
}
