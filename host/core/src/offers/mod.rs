//! The life of an offer.

mod answer;
mod executor_gpus;
mod history;
mod launch;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::{AccountId, AgentId, OfferId, RequestId};
use apportion_types::{Resources, Role};

pub use self::answer::{Accept, Refusal, Step};
pub use self::executor_gpus::GpuView;
pub(crate) use self::history::EndedOffers;
pub use self::history::{OfferEvent, OfferHistory};
pub use self::launch::TaskSpec;
use crate::arena::sorted;
use crate::cluster::Timer;
use crate::filters::Refused;
use crate::ledger::{Bundle, Held};
use crate::requests::Owner;
use crate::{AgentSpec, Cause, Cluster, Effect, Time};

#[derive(Debug)]
pub(crate) struct Offer {
    pub(crate) bundle: Bundle,
    pub(crate) account: AccountId,
    pub(crate) agent: AgentId,
    /// The request that it answers, unless it is for open demand.
    pub(crate) request: Option<RequestId>,
    pub(crate) serial: u64,
    pub(crate) made_at: Time,
    decided_by: Arc<str>,
    /// Its index in the account's list and in the agent's, so that it can leave them at once.
    positions: [u32; 2],
}

/// A cheap handle on an offer, which never comes to mean another one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OfferKey {
    slot: OfferId,
    serial: u64,
}

#[derive(Debug, Clone)]
pub struct OfferInfo {
    pub id: String,
    pub framework: Arc<str>,
    pub role: Role,
    pub agent: Arc<AgentSpec>,
    pub resources: Resources,
    /// The id of the request that it answers, unless it is for open demand.
    pub request: Option<Arc<str>>,
    pub made_at: Time,
    /// The policies that made it, in words.
    pub decided_by: Arc<str>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RescindCause {
    TimedOut,
    AgentGone,
    AgentDeactivated,
    FrameworkGone,
    /// Its agent no longer has all that is in it.
    ResourcesChanged,
    /// An operator has changed its agent's attributes.
    AttributesChanged,
    /// An operator's operation needs what is in it.
    Operation,
    /// The maintenance that is planned for its agent has changed.
    Maintenance,
    /// Its framework no longer has its role.
    RoleDropped,
    /// Another offer to its gang has ended unused.
    GangBroken,
    /// The framework withdrew the request.
    Withdrawn,
    /// The reclaimer with this name took it back.
    Reclaimed {
        by: Arc<str>,
        cause: Cause,
    },
}

impl fmt::Display for RescindCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut => f.write_str("it was not answered in time"),
            Self::AgentGone => f.write_str("its agent lost contact with the master"),
            Self::FrameworkGone => f.write_str("its framework disconnected"),
            Self::Withdrawn => f.write_str("its request was withdrawn"),
            Self::AgentDeactivated => f.write_str("its agent was deactivated"),
            Self::ResourcesChanged => f.write_str("its agent no longer has all that was offered"),
            Self::AttributesChanged => f.write_str("its agent's attributes have changed"),
            Self::Operation => f.write_str("an operator's operation needed its resources"),
            Self::Maintenance => f.write_str("the maintenance planned for its agent has changed"),
            Self::RoleDropped => f.write_str("its framework has left its role"),
            Self::GangBroken => f.write_str("another offer to its gang ended unused"),
            Self::Reclaimed { by, cause } => write!(f, "the reclaimer {by} took it back: {cause}"),
        }
    }
}

impl Cluster {
    /// Describes an offer, if it is still outstanding.
    pub fn offer(&self, key: OfferKey) -> Option<OfferInfo> {
        self.offers.get(key.slot).filter(|offer| offer.serial == key.serial).map(|_| self.offer_info(key.slot))
    }

    /// An offer's id ends in its slot, which spares every round the upkeep of a table of ids.
    fn offer_name(&self, id: OfferId) -> String {
        format!("offer-{}-{}.{}", self.config.instance, self.offers[id].serial, id.0)
    }

    pub(crate) fn find_offer(&self, name: &str) -> Option<OfferId> {
        let id = OfferId(name.rsplit_once('.')?.1.parse().ok()?);
        (self.offers.get(id).is_some() && self.offer_name(id) == name).then_some(id)
    }

    pub(crate) fn offer_info(&self, id: OfferId) -> OfferInfo {
        let offer = &self.offers[id];
        let account = &self.accounts[offer.account];
        let mut bundle = Cow::Borrowed(&offer.bundle);
        self.shared_in(id).for_each(|volume| bundle.to_mut().add(volume.clone()));
        OfferInfo {
            id: self.offer_name(id),
            framework: self.frameworks[account.framework].id.clone(),
            role: self.roles[account.role].name.clone(),
            agent: self.agents[offer.agent].spec.clone(),
            resources: self.catalog.resources_of(&bundle),
            request: offer.request.and_then(|request| match &self.requests[request].owner {
                Owner::Framework(name) => Some(name.clone()),
                Owner::Job(_) | Owner::Trial(_) => None,
            }),
            made_at: offer.made_at,
            decided_by: offer.decided_by.clone(),
        }
    }

    /// Makes an offer of a bundle that is already booked as offered.
    #[inline]
    pub(crate) fn open_offer(
        &mut self,
        account: AccountId,
        agent: AgentId,
        request: Option<RequestId>,
        bundle: Bundle,
    ) -> OfferKey {
        self.serials.offer += 1;
        let (serial, made_at) = (self.serials.offer, self.now);
        let listed = &mut self.accounts[account].offers;
        let positions = [listed.len() as u32, self.agents[agent].offers.len() as u32];
        let decided_by = if request.is_some() { &self.deciders.of_shaped } else { &self.deciders.of_open }.clone();
        let slot =
            self.offers.insert(Offer { bundle, account, agent, request, serial, made_at, decided_by, positions });
        listed.push(slot);
        self.agents[agent].offers.push(slot);
        if let Some(timeout) = self.config.offer_timeout {
            self.timers.insert((made_at + timeout, Timer::Offer(slot)));
        }
        OfferKey { slot, serial }
    }

    /// Ends an offer. Its bundle is then charged to nobody, and its task, if it has a request, waits again.
    pub(crate) fn close_offer(&mut self, id: OfferId, event: OfferEvent) -> Offer {
        let info = self.offer_info(id);
        self.effects.push(match event.clone() {
            OfferEvent::Rescinded(cause) => Effect::Rescinded { offer: Box::new(info.clone()), cause },
            event => Effect::Answered { offer: info.id.clone(), event },
        });
        self.record_end(self.offers[id].serial, info, event);
        let offer = self.offers.remove(id);
        let (of_account, on_agent) = (&mut self.accounts[offer.account].offers, &mut self.agents[offer.agent].offers);
        of_account.swap_remove(offer.positions[0] as usize);
        on_agent.swap_remove(offer.positions[1] as usize);
        for (list, listed) in [of_account.as_slice(), on_agent].into_iter().enumerate() {
            if let Some(&moved) = listed.get(offer.positions[list] as usize) {
                self.offers[moved].positions[list] = offer.positions[list];
            }
        }
        self.cancel(self.config.offer_timeout.map(|timeout| offer.made_at + timeout), Timer::Offer(id));
        self.unbook(offer.account, &offer.bundle, Held::Offered);
        if let Some(request) = offer.request {
            self.requests[request].offered -= 1;
            *self.requests.waiting_mut(request) += 1;
        }
        offer
    }

    /// Frees what an offer had, and keeps it from its framework for `refuse_for`.
    fn give_back(&mut self, offer: Offer, refuse_for: Duration) {
        if !refuse_for.is_zero() {
            let refused = offer.request.map_or_else(|| Refused::Resources(offer.bundle.clone()), Refused::Request);
            self.add_filter(offer.account, offer.agent, refused, refuse_for);
        }
        self.free(offer.agent, offer.bundle);
    }

    /// It may have gone already, with another of its gang's.
    pub(crate) fn rescind(&mut self, id: OfferId, cause: RescindCause) {
        self.rescind_and_filter(id, cause, Duration::ZERO);
    }

    pub(crate) fn rescind_and_filter(&mut self, id: OfferId, cause: RescindCause, refuse_for: Duration) {
        if self.offers.get(id).is_some() {
            let offer = self.close_offer(id, OfferEvent::Rescinded(cause));
            let request = offer.request;
            self.give_back(offer, refuse_for);
            request.into_iter().for_each(|request| self.keep_gang_whole(request));
        }
    }

    /// One of a request's offers has ended unused. If that leaves a gang short before any of it has
    /// started, none of it may.
    fn keep_gang_whole(&mut self, id: RequestId) {
        if self.is_unstarted_gang(id) {
            self.rescind_offers_to(id, &RescindCause::GangBroken);
        }
    }

    fn is_unstarted_gang(&self, id: RequestId) -> bool {
        self.requests.get(id).is_some_and(|request| request.origin.gang && !request.has_launched)
    }

    /// The offers that rescinding this one would end: itself, and the rest of a gang that has not started.
    pub(crate) fn offers_rescinded_with(&self, id: OfferId) -> Vec<OfferId> {
        let Some(offer) = self.offers.get(id) else { return Vec::new() };
        let Some(gang) = offer.request.filter(|&request| self.is_unstarted_gang(request)) else { return vec![id] };
        sorted(self.accounts[offer.account].offers.iter().filter(|&&it| self.offers[it].request == Some(gang)))
    }

    pub(crate) fn rescind_offers_to(&mut self, id: RequestId, cause: &RescindCause) {
        if self.requests[id].offered > 0 {
            let offers = self.accounts[self.requests[id].account].offers.iter();
            for offer in sorted(offers.filter(|&&offer| self.offers[offer].request == Some(id))) {
                let offer = self.close_offer(offer, OfferEvent::Rescinded(cause.clone()));
                self.give_back(offer, Duration::ZERO);
            }
        }
    }
}
