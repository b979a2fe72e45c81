//! The placer's say over placeholders, whose agents the allocator or the reclaimer has chosen.
//!
//! No task starts on a placeholder until the placer in force has agreed to it, in the round after it has filled. The
//! placer is also asked before a placeholder is made, so that no room gathers and nothing is killed in vain.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_abi::wire::{Change, Rows};
use apportion_abi::{AgentId, PlaceholderId, RequestId};

use crate::filters::Refused;
use crate::tracking::AMOUNTS;
use crate::{Cluster, OfferKey, Outcome};

/// How long a request keeps off an agent where the placer would not have it. The placer may change its mind.
const AVOIDANCE: Duration = Duration::from_secs(60);

/// The tasks whose placeholders are full.
#[derive(Debug, Clone)]
pub struct Ready {
    pub starts: Vec<Start>,
    /// What would be free on their agents without those placeholders.
    pub room: Vec<Change>,
}

/// One task, or a whole gang.
#[derive(Debug, Clone)]
pub struct Start {
    pub request: RequestId,
    pub placeholders: Vec<(PlaceholderId, AgentId)>,
}

/// What the placer would not have. Nothing of it is among the proposal's grants and actions.
#[derive(Debug, Clone)]
pub enum Veto {
    /// The request is to keep off these agents.
    Agents(RequestId, Vec<AgentId>),
    /// The request can gather room nowhere for now.
    Gathering(RequestId),
    /// The request's placeholders are full, and the placer no longer agrees to them.
    Start(RequestId),
}

impl Cluster {
    #[inline]
    pub(super) fn ready(&mut self) -> Option<Box<Ready>> {
        if self.feed.filled.is_empty() {
            return None;
        }
        let requests = &self.requests;
        self.feed.filled.retain(|&id| requests.get(id).is_some_and(|request| request.full_placeholders() > 0));
        let starts = Vec::from_iter(self.feed.filled.iter().flat_map(|&request| self.starts_of(request)));
        (!starts.is_empty()).then(|| Box::new(Ready { room: self.room_without(&starts), starts }))
    }

    fn starts_of(&self, id: RequestId) -> Vec<Start> {
        let request = &self.requests[id];
        let full =
            request.holding.iter().flat_map(|holding| &holding.full).map(|&it| (it, self.placeholders[it].agent));
        match (request.origin.gang, *request.waiting) {
            (false, _) => full.map(|placeholder| Start { request: id, placeholders: vec![placeholder] }).collect(),
            (true, 0) => vec![Start { request: id, placeholders: full.collect() }],
            (true, _) => Vec::new(),
        }
    }

    fn room_without(&self, starts: &[Start]) -> Vec<Change> {
        let mut rooms = BTreeMap::new();
        for &(placeholder, agent) in starts.iter().flat_map(|start| &start.placeholders) {
            let room = rooms.entry(agent).or_insert_with(|| self.agents[agent].free.clone());
            room.merge((*self.placeholders[placeholder].bundle).clone());
        }
        let (mut free, mut devices) = (Rows::new(1), Rows::new(1));
        for (id, room) in rooms {
            free.push([id.into()], room.amounts());
            devices.push([id.into()], self.devices(&self.agents[id], Some(&room)));
        }
        vec![Change::Free(free), Change::Devices(devices)]
    }

    /// Starts tasks that the placer has agreed to, unless their placeholders have changed during the round.
    pub(super) fn start(&mut self, Start { request, placeholders }: Start, offers: &mut Vec<OfferKey>) -> usize {
        let is_unchanged = placeholders.iter().all(|&(id, _)| self.placeholders.get(id).is_some());
        let Some(asked) = self.requests.get(request).filter(|_| is_unchanged) else { return 0 };
        if asked.origin.gang && asked.unserved() != placeholders.len() as u64 {
            return 0;
        }
        // An agent's attributes may have changed since the placeholders were made.
        if !self.keeps_rules(request, placeholders.iter().map(|&(_, agent)| agent)) {
            self.release_placeholders(request);
            return 0;
        }
        let claimed = self.claim_placeholders(request, placeholders.iter().map(|&(id, _)| id));
        self.start_tasks(request, claimed, offers);
        placeholders.len()
    }

    pub(super) fn veto(&mut self, veto: Veto, outcome: &mut Outcome) {
        let (Veto::Agents(request, _) | Veto::Gathering(request) | Veto::Start(request)) = veto;
        self.decide_move(request, false);
        let Some(account) = self.requests.get(request).map(|request| request.account) else { return };
        match veto {
            Veto::Agents(_, agents) => {
                for agent in agents {
                    if self.check_place(request, agent).is_ok() {
                        self.add_filter(account, agent, Refused::Request(request), AVOIDANCE);
                    }
                }
                // The allocator may have counted placements that were dropped.
                self.requests.mark(request, AMOUNTS);
                self.restate_usage(account);
            }
            Veto::Gathering(_) => self.time_out_placeholders(request),
            Veto::Start(_) => {
                outcome.refused_starts += 1;
                self.time_out_placeholders(request);
            }
        }
        self.feed.has_moved_placeholders = true;
    }
}
