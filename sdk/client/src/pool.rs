use std::collections::{BTreeMap, HashMap};

use crate::departed::{Departed, Departure};
use crate::{Event, Offer};

/// The offers that a framework holds, oldest first.
///
/// [`apply`](Self::apply) every event as it arrives, and the pool never hands out an offer that was
/// rescinded. A rescind can still be on its way when an offer is accepted; the tasks are then
/// reported as dropped.
#[derive(Debug, Clone, Default)]
pub struct OfferPool {
    by_arrival: BTreeMap<u64, Offer>,
    arrival_of: HashMap<String, u64>,
    arrivals: u64,
    departed: Departed,
    unknown_offers: u64,
}

impl OfferPool {
    /// An empty pool.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the offers that `event` makes, and removes those that it voids.
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Subscribed { .. } => {
                // Another master may use the same ids, so nothing that is remembered may bar an offer.
                self.departed = Departed::default();
                self.remove_all(|_| true, Departure::SessionEnded);
            }
            Event::Offers(offers) => offers.iter().for_each(|offer| self.insert(offer)),
            Event::Rescinded { offer_id, .. } => {
                if self.remove(offer_id, Departure::Voided).is_none() {
                    self.note_absence("rescind", offer_id);
                    self.departed.record(offer_id, Departure::Voided);
                }
            }
            Event::AgentLost { agent_id } => {
                _ = self.remove_all(|offer| offer.agent_id == *agent_id, Departure::Voided)
            }
            Event::Update(_) | Event::OperationUpdate(_) | Event::Refused { .. } => {}
        }
    }

    /// Removes the offer with this id, if it is still good.
    pub fn take(&mut self, offer_id: &str) -> Option<Offer> {
        let offer = self.remove(offer_id, Departure::HandedOut);
        if offer.is_none() {
            self.note_absence("removal", offer_id);
        }
        offer
    }

    /// Removes the oldest offer that is `wanted`.
    pub fn take_first(&mut self, mut wanted: impl FnMut(&Offer) -> bool) -> Option<Offer> {
        let id = self.iter().find(|offer| wanted(offer))?.id.clone();
        self.take(&id)
    }

    /// Removes every offer that is `wanted`.
    pub fn take_all(&mut self, wanted: impl FnMut(&Offer) -> bool) -> Vec<Offer> {
        self.remove_all(wanted, Departure::HandedOut)
    }

    /// The offers, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Offer> {
        self.by_arrival.values()
    }

    /// The number of offers.
    pub fn len(&self) -> usize {
        self.by_arrival.len()
    }

    /// Whether there is no offer.
    pub fn is_empty(&self) -> bool {
        self.by_arrival.is_empty()
    }

    /// How many rescinds and [`take`](Self::take)s have named an offer that the pool knows nothing of.
    /// Each is also logged as a warning, and suggests that events are applied out of order or not at all.
    ///
    /// An offer that has lately left the pool does not count, since a rescind can cross an answer.
    pub fn unknown_offers(&self) -> u64 {
        self.unknown_offers
    }

    fn insert(&mut self, offer: &Offer) {
        if self.departed.get(&offer.id) == Some(Departure::Voided) {
            tracing::warn!(offer_id = offer.id, "ignoring an offer that is already void");
            return;
        }
        self.arrivals += 1;
        let arrival = *self.arrival_of.entry(offer.id.clone()).or_insert(self.arrivals);
        self.by_arrival.insert(arrival, offer.clone());
    }

    fn remove(&mut self, offer_id: &str, departure: Departure) -> Option<Offer> {
        let offer = self.by_arrival.remove(&self.arrival_of.remove(offer_id)?);
        self.departed.record(offer_id, departure);
        offer
    }

    fn remove_all(&mut self, mut wanted: impl FnMut(&Offer) -> bool, departure: Departure) -> Vec<Offer> {
        let ids: Vec<_> = self.iter().filter(|offer| wanted(offer)).map(|offer| offer.id.clone()).collect();
        ids.iter().filter_map(|id| self.remove(id, departure)).collect()
    }

    fn note_absence(&mut self, action: &str, offer_id: &str) {
        if let Some(departure) = self.departed.get(offer_id) {
            tracing::debug!(offer_id, ?departure, "{action} of an offer that has left the pool");
        } else {
            self.unknown_offers += 1;
            tracing::warn!(offer_id, "{action} of an unknown offer");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pool of offers, each given as its id and its agent.
    fn pool(offers: &[(&str, &str)]) -> OfferPool {
        let offer = |&(id, agent): &(&str, &str)| Offer { id: id.into(), agent_id: agent.into(), ..Offer::default() };
        let mut pool = OfferPool::new();
        pool.apply(&Event::Offers(offers.iter().map(offer).collect()));
        pool
    }

    fn rescind(offer_id: &str) -> Event {
        Event::Rescinded { offer_id: offer_id.into(), reason: String::new() }
    }

    fn ids(pool: &OfferPool) -> Vec<&str> {
        pool.iter().map(|offer| offer.id.as_str()).collect()
    }

    #[test]
    fn offers_are_handed_out_once_and_oldest_first() {
        let mut pool = pool(&[("o9", "a"), ("o8", "b"), ("o10", "b"), ("o8", "b")]);
        let mut take = || pool.take_first(|offer| offer.agent_id == "b").map(|offer| offer.id);
        assert_eq!([take(), take(), take()], [Some("o8".into()), Some("o10".into()), None]);
        assert_eq!(ids(&pool), ["o9"]);
    }

    #[test]
    fn a_rescind_removes_only_its_offer() {
        let mut pool = pool(&[("o1", "a"), ("o2", "a")]);
        for offer_id in ["o1", "unknown"] {
            pool.apply(&rescind(offer_id));
        }
        assert_eq!(pool.take("o1"), None);
        assert_eq!(ids(&pool), ["o2"]);
    }

    #[test]
    fn only_offers_that_were_never_here_count_as_unknown() {
        let mut pool = pool(&[("answered", "a"), ("rescinded", "a"), ("lost", "b"), ("old", "a")]);
        pool.take("answered");
        pool.apply(&Event::AgentLost { agent_id: "b".into() });
        for id in ["answered", "rescinded", "lost"] {
            pool.apply(&rescind(id));
            assert_eq!((pool.take(id), pool.unknown_offers()), (None, 0), "{id}");
        }
        pool.apply(&rescind("stranger"));
        pool.take("another");
        pool.apply(&Event::Subscribed { framework_id: "f".into() });
        assert_eq!((pool.take("old"), pool.unknown_offers()), (None, 2));
    }

    #[test]
    fn an_offer_whose_rescind_was_applied_first_is_never_handed_out() {
        let mut pool = OfferPool::new();
        pool.apply(&rescind("o1"));
        pool.apply(&Event::Offers(vec![Offer { id: "o1".into(), ..Offer::default() }]));
        assert_eq!((pool.take_first(|_| true), pool.unknown_offers()), (None, 1));
    }

    #[test]
    fn offers_go_with_their_agent_and_with_their_session() {
        let mut pool = pool(&[("o1", "a"), ("o2", "b"), ("o3", "a")]);
        pool.apply(&Event::AgentLost { agent_id: "a".into() });
        assert_eq!(ids(&pool), ["o2"]);
        pool.apply(&Event::Subscribed { framework_id: "f".into() });
        assert!(pool.is_empty());
    }
}
