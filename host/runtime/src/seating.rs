//! Having the placer find agents for several tasks of a request at once, within a gang's rule.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use apportion_abi::GangRule;

use crate::bindings::types::{Bounds, Refusal};
use crate::instance::{Failure, Instance, Placer};
use crate::roster::Roster;

pub(crate) struct Seating<'a> {
    pub(crate) placer: &'a mut Instance<Placer>,
    pub(crate) roster: &'a Roster,
    pub(crate) request: u32,
    pub(crate) now: i64,
    /// From then on the placer counts as declining, so that a slow one cannot hold up the round.
    pub(crate) deadline: Instant,
}

/// How far the placer got with the seats that it was kept to.
pub(crate) struct Objection {
    pub(crate) refusal: Refusal,
    /// The agent of the first task, if it placed one.
    pub(crate) first: Option<u32>,
    /// The agents that still had a seat.
    pub(crate) left: Vec<u32>,
}

/// The agents that a rule closes to a gang's next member, when the others are on `members`.
pub(crate) fn ruled_out(rule: &GangRule, members: &[u32]) -> Vec<u32> {
    let mut closed = Vec::new();
    for (domains, is_together) in [(&rule.together, true), (&rule.apart, false)] {
        let Some(domains) = domains else { continue };
        let used = BTreeSet::from_iter(members.iter().filter_map(|&agent| domains.get(agent as usize)));
        let is_closed = |domain: &u32| !used.is_empty() && used.contains(domain) != is_together;
        closed.extend((0..).zip(domains).filter(|(_, domain)| is_closed(domain)).map(|(agent, _)| agent));
    }
    closed
}

impl Seating<'_> {
    /// Places one task beside `members`. An agent outside the bounds counts as a refusal.
    fn place(&mut self, bounds: &Bounds, members: &[u32]) -> Result<Result<u32, Refusal>, Failure> {
        if Instant::now() >= self.deadline {
            return Ok(Err(Refusal::Declined));
        }
        let (now, request, mut bounds) = (self.now, self.request, bounds.clone());
        bounds.avoid.extend(self.roster.rule(request).into_iter().flat_map(|rule| ruled_out(rule, members)));
        match self.placer.call(|placer, store| placer.call_place(store, now, request, Some(&bounds)))? {
            Ok(placement) if bounds.avoid.contains(&placement.agent) || !self.roster.is_active(placement.agent) => {
                self.withdraw(1).map(|()| Err(Refusal::Declined))
            }
            answer => Ok(answer.map(|placement| placement.agent)),
        }
    }

    pub(crate) fn withdraw(&mut self, count: usize) -> Result<(), Failure> {
        if count == 0 { Ok(()) } else { self.placer.call(|placer, store| placer.call_withdraw(store, count as u32)) }
    }

    /// Has the placer put a task on each of `seats`, in the order that it likes, and leaves them there. If it refuses
    /// one, all are taken back.
    pub(crate) fn pin(&mut self, seats: &[u32]) -> Result<Option<Objection>, Failure> {
        let mut left = BTreeMap::<u32, u32>::new();
        seats.iter().for_each(|&agent| *left.entry(agent).or_default() += 1);
        let avoid = self.roster.active_agents().filter(|agent| !left.contains_key(agent)).collect();
        let (mut bounds, mut members) = (Bounds { unreserved: Vec::new(), avoid }, Vec::new());
        while !left.is_empty() {
            let agent = match self.place(&bounds, &members)? {
                Ok(agent) => agent,
                Err(refusal) => {
                    self.withdraw(members.len())?;
                    return Ok(Some(Objection {
                        refusal,
                        first: members.first().copied(),
                        left: left.into_keys().collect(),
                    }));
                }
            };
            members.push(agent);
            if *left.entry(agent).and_modify(|seats| *seats -= 1).or_default() == 0 {
                left.remove(&agent);
                bounds.avoid.insert(0, agent);
            }
        }
        Ok(None)
    }

    /// Places tasks until there are `count` members, and takes back its own. Returns the refusal that stopped it.
    pub(crate) fn fill(
        &mut self,
        members: &mut Vec<u32>,
        count: usize,
        bounds: &Bounds,
    ) -> Result<Option<Refusal>, Failure> {
        let (before, mut refusal) = (members.len(), None);
        while members.len() < count && refusal.is_none() {
            refusal = self.place(bounds, members)?.map(|agent| members.push(agent)).err();
        }
        self.withdraw(members.len() - before).map(|()| refusal)
    }

    /// Where the placer would put `count` tasks. If they have to be together and do not fit where it starts, it gets
    /// another try without that value of the attribute.
    pub(crate) fn search(&mut self, count: usize, mut bounds: Bounds) -> Result<Result<Vec<u32>, Refusal>, Failure> {
        let domains = self.roster.rule(self.request).and_then(|rule| rule.together.as_ref());
        let mut has_begun = false;
        loop {
            let mut members = Vec::new();
            let Some(refusal) = self.fill(&mut members, count, &bounds)? else { return Ok(Ok(members)) };
            has_begun |= !members.is_empty();
            let tried = domains
                .zip(members.first())
                .and_then(|(domains, &first)| Some((domains, domains.get(first as usize)?)));
            let Some((domains, tried)) = tried else {
                return Ok(Err(if has_begun { Refusal::Declined } else { refusal }));
            };
            bounds.avoid.extend((0..).zip(domains).filter(|(_, domain)| *domain == tried).map(|(agent, _)| agent));
        }
    }
}
