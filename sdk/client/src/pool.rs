use std::collections::{BTreeMap, HashMap};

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
}

impl OfferPool {
    /// An empty pool.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the offers that `event` makes, and removes those that it voids.
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Subscribed { .. } => *self = Self::new(),
            Event::Offers(offers) => offers.iter().for_each(|offer| self.insert(offer.clone())),
            Event::Rescinded { offer_id, .. } => drop(self.take(offer_id)),
            Event::AgentLost { agent_id } => drop(self.take_all(|offer| offer.agent_id == *agent_id)),
            Event::Update(_) | Event::Refused { .. } => {}
        }
    }

    fn insert(&mut self, offer: Offer) {
        self.arrivals += 1;
        let arrival = *self.arrival_of.entry(offer.id.clone()).or_insert(self.arrivals);
        self.by_arrival.insert(arrival, offer);
    }

    /// Removes the offer with this id, if it is still good.
    pub fn take(&mut self, offer_id: &str) -> Option<Offer> {
        self.by_arrival.remove(&self.arrival_of.remove(offer_id)?)
    }

    /// Removes the oldest offer that is `wanted`.
    pub fn take_first(&mut self, mut wanted: impl FnMut(&Offer) -> bool) -> Option<Offer> {
        let id = self.iter().find(|offer| wanted(offer))?.id.clone();
        self.take(&id)
    }

    /// Removes every offer that is `wanted`.
    pub fn take_all(&mut self, mut wanted: impl FnMut(&Offer) -> bool) -> Vec<Offer> {
        let ids: Vec<_> = self.iter().filter(|offer| wanted(offer)).map(|offer| offer.id.clone()).collect();
        ids.iter().filter_map(|id| self.take(id)).collect()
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
            pool.apply(&Event::Rescinded { offer_id: offer_id.into(), reason: String::new() });
        }
        assert_eq!(pool.take("o1"), None);
        assert_eq!(ids(&pool), ["o2"]);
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
