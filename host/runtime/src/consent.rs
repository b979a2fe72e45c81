//! Asking the placer about agents that it did not choose: those of placeholders, new or full.
//!
//! A placer knows only how to place, and components that are already built must be asked too. So it is told that the
//! room is free, and is then kept to those agents. The core describes them truly again in the next round.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use apportion_abi::reclaiming::Action;
use apportion_abi::wire::Change;
use apportion_abi::{AgentId, RequestId};
use apportion_core::{Grant, Proposal, Ready, Veto};

use crate::bindings::types::{Bounds, Refusal};
use crate::convert;
use crate::instance::{Failure, Instance, Placer};
use crate::roster::Roster;
use crate::seating::{Objection, Seating};

pub(crate) struct Consent<'a> {
    pub(crate) placer: &'a mut Instance<Placer>,
    pub(crate) roster: &'a Roster,
    pub(crate) proposal: &'a mut Proposal,
    pub(crate) now: i64,
    /// How long the placer may take over one gang.
    pub(crate) patience: Duration,
}

/// The agents that a proposal has for the tasks of one request.
#[derive(Default)]
struct Asked {
    preempting: Vec<u32>,
    holding: Vec<u32>,
    /// Placements that complete a gang whose other members have full placeholders.
    joining: Vec<u32>,
    is_released: bool,
}

fn agent_ids(agents: impl IntoIterator<Item = u32>) -> Vec<AgentId> {
    agents.into_iter().map(AgentId).collect()
}

impl Consent<'_> {
    fn seating(&mut self, request: u32) -> Seating<'_> {
        Seating {
            placer: self.placer,
            roster: self.roster,
            request,
            now: self.now,
            deadline: Instant::now() + self.patience,
        }
    }

    fn tell(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<(), Failure> {
        let topics = self.placer.topics();
        let changes =
            Vec::from_iter(changes.into_iter().filter(|it| topics.contains(it.topics())).map(convert::change));
        self.placer.update(&Vec::from_iter(&changes))
    }

    fn suppose_empty(&mut self, agents: &[u32]) -> Result<(), Failure> {
        self.proposal.suppose(agents.iter().copied().map(AgentId));
        self.tell(self.roster.emptied(agents))
    }

    /// Puts tasks whose placeholders are full to the placer.
    pub(crate) fn answer(&mut self, Ready { starts, room }: Ready) -> Result<(), Failure> {
        self.tell(room)?;
        self.proposal.suppose(starts.iter().flat_map(|start| &start.placeholders).map(|&(_, agent)| agent));
        // Any that there is no time for are asked about in the next round.
        let deadline = Instant::now() + self.patience;
        for start in starts.into_iter().take_while(|_| Instant::now() < deadline) {
            let seats = Vec::from_iter(start.placeholders.iter().map(|(_, agent)| agent.0));
            if self.seating(start.request.0).pin(&seats)?.is_none() {
                self.proposal.start(start);
            } else {
                self.proposal.veto(Veto::Start(start.request));
            }
        }
        Ok(())
    }

    /// Takes the new placeholders that the placer would not use out of the proposal, or has it choose others.
    #[inline]
    pub(crate) fn vet(&mut self, has_holds: bool) -> Result<(), Failure> {
        if !has_holds && self.proposal.actions().is_empty() && !self.roster.has_placeholders() {
            return Ok(());
        }
        for (request, Asked { preempting, holding, joining, is_released }) in self.asked() {
            let is_gang = self.roster.is_gang(request) == Some(true);
            let held = self.roster.placeholders(request).filter(|_| is_gang && !is_released);
            let held = Vec::from_iter(held.filter(|&(_, is_full)| is_full || joining.is_empty()).map(|it| it.0));
            if !self.refused(request, &held, &joining)?.is_empty() {
                self.drop_placements(request, joining);
            }
            let mut refused = self.refused(request, &held, &preempting)?;
            if refused.is_empty() {
                refused = self.refused_beside_survivors(request, &held, &preempting)?;
            }
            if !refused.is_empty() {
                self.drop_preemptions(request, refused, is_gang);
            }
            let refused = self.refused(request, &held, &holding)?;
            if !refused.is_empty() {
                let substitutes = match (is_gang, held.is_empty()) {
                    (true, true) => self.other_agents_for_gang(request, &holding)?,
                    (true, false) => None,
                    (false, _) => self.other_agents(request, holding, &refused)?,
                };
                self.replace_holds(request, substitutes);
            }
        }
        Ok(())
    }

    /// Ids that mean nothing are left for the core to reject.
    fn asked(&self) -> BTreeMap<u32, Asked> {
        let mut asked = BTreeMap::<u32, Asked>::new();
        let is_known = |request, agent| self.roster.is_gang(request).is_some() && self.roster.is_active(agent);
        let is_joining =
            |request| self.roster.is_gang(request) == Some(true) && self.roster.placeholders(request).any(|it| it.1);
        for action in self.proposal.actions() {
            match action {
                Action::Preempt(it) if is_known(it.request, it.agent) => {
                    asked.entry(it.request).or_default().preempting.push(it.agent);
                }
                Action::Release(request) => asked.entry(*request).or_default().is_released = true,
                _ => {}
            }
        }
        for grant in self.proposal.grants() {
            match *grant {
                Grant::Hold { request, agent } if is_known(request.0, agent.0) => {
                    asked.entry(request.0).or_default().holding.push(agent.0);
                }
                Grant::Shaped { request, agent, .. } if is_known(request.0, agent.0) && is_joining(request.0) => {
                    asked.entry(request.0).or_default().joining.push(agent.0);
                }
                Grant::Release { request } => asked.entry(request.0).or_default().is_released = true,
                _ => {}
            }
        }
        asked
    }

    /// What the placer has against these seats. It is asked about a gang's together, and about others one by one.
    fn objections(&mut self, request: u32, seats: &[u32]) -> Result<Vec<Objection>, Failure> {
        let at_once = if self.roster.is_gang(request) == Some(true) { seats.len() } else { 1 };
        let mut objections = Vec::new();
        for seats in seats.chunks(at_once) {
            let mut seating = self.seating(request);
            match seating.pin(seats)? {
                Some(objection) => objections.push(objection),
                None => seating.withdraw(seats.len())?,
            }
        }
        Ok(objections)
    }

    /// The agents in `new` that the placer would not use even if they were empty, beside a gang's `held` ones.
    fn refused(&mut self, request: u32, held: &[u32], new: &[u32]) -> Result<BTreeSet<u32>, Failure> {
        let mut refused = BTreeSet::new();
        if new.is_empty() {
            return Ok(refused);
        }
        let seats = [held, new].concat();
        self.suppose_empty(&seats)?;
        for Objection { first, left, .. } in self.objections(request, &seats)? {
            match first {
                // No gang could be completed from there, so it is not the other agents that are wrong.
                Some(first) if self.gang_from(request, first, seats.len())?.is_none() => refused.extend([first]),
                _ => refused.extend(left),
            }
            refused.retain(|agent| new.contains(agent));
            // If only held agents are to blame, it is the new ones that cannot go with them.
            refused.extend(if refused.is_empty() { new } else { &[] });
        }
        Ok(refused)
    }

    /// The agents in `new` that the placer would decline once the victims have gone. Mere lack of room is no
    /// objection, since a reclaimer may count on tasks that end by themselves.
    fn refused_beside_survivors(&mut self, request: u32, held: &[u32], new: &[u32]) -> Result<BTreeSet<u32>, Failure> {
        if new.is_empty() {
            return Ok(BTreeSet::new());
        }
        let victims = self
            .proposal
            .actions()
            .iter()
            .filter_map(|it| if let Action::Preempt(it) = it { Some(&it.victims) } else { None });
        self.tell([self.roster.vacated(new, &victims.flatten().copied().collect())])?;
        let objections = self.objections(request, &[held, new].concat())?.into_iter();
        let declined = objections.filter(|it| it.refusal != Refusal::NoRoom).flat_map(|it| it.left);
        Ok(declined.filter(|agent| new.contains(agent)).collect())
    }

    /// Where the placer would put a gang on an empty cluster, if its first member were on this agent.
    fn gang_from(&mut self, request: u32, first: u32, count: usize) -> Result<Option<Vec<u32>>, Failure> {
        let bounds = self.open_everything(request)?;
        let (mut seating, mut members) = (self.seating(request), vec![first]);
        if seating.pin(&members)?.is_some() {
            return Ok(None);
        }
        let refusal = seating.fill(&mut members, count, &bounds)?;
        seating.withdraw(1).map(|()| refusal.is_none().then_some(members))
    }

    /// The placer's own choice on an empty cluster, from the first of the allocator's agents if that will do.
    fn other_agents_for_gang(&mut self, request: u32, wanted: &[u32]) -> Result<Option<Vec<u32>>, Failure> {
        if let Some(members) = self.gang_from(request, wanted[0], wanted.len())? {
            return Ok(Some(members));
        }
        let bounds = self.open_everything(request)?;
        Ok(self.seating(request).search(wanted.len(), bounds)?.ok())
    }

    fn other_agents(
        &mut self,
        request: u32,
        mut agents: Vec<u32>,
        refused: &BTreeSet<u32>,
    ) -> Result<Option<Vec<u32>>, Failure> {
        let (mut bounds, count) = (self.open_everything(request)?, agents.len());
        agents.retain(|agent| !refused.contains(agent));
        // These may have all the placeholders that they could fill.
        bounds.avoid.extend(agents.iter().copied().chain(self.roster.placeholders(request).map(|it| it.0)));
        self.seating(request).fill(&mut agents, count, &bounds)?;
        Ok(Some(agents).filter(|agents| !agents.is_empty()))
    }

    fn open_everything(&mut self, request: u32) -> Result<Bounds, Failure> {
        self.suppose_empty(&Vec::from_iter(self.roster.active_agents()))?;
        Ok(Bounds { unreserved: Vec::new(), avoid: self.roster.avoided(request).to_vec() })
    }

    fn drop_placements(&mut self, id: u32, agents: Vec<u32>) {
        self.proposal.parts_mut().1.retain(|it| !matches!(it, Grant::Shaped { request, .. } if request.0 == id));
        self.proposal.veto(Veto::Agents(RequestId(id), agent_ids(agents)));
    }

    fn drop_preemptions(&mut self, id: u32, refused: BTreeSet<u32>, is_gang: bool) {
        let falls = |action: &Action| matches!(action, Action::Preempt(it) if it.request == id && (is_gang || refused.contains(&it.agent)));
        self.proposal.parts_mut().0.retain(|action| !falls(action));
        self.proposal.veto(Veto::Agents(RequestId(id), agent_ids(refused)));
    }

    fn replace_holds(&mut self, id: u32, agents: Option<Vec<u32>>) {
        self.proposal.parts_mut().1.retain(|it| !matches!(it, Grant::Hold { request, .. } if request.0 == id));
        match agents {
            Some(agents) => agents.into_iter().for_each(|agent| self.proposal.hold(RequestId(id), AgentId(agent))),
            None => self.proposal.veto(Veto::Gathering(RequestId(id))),
        }
    }
}
