use std::collections::HashMap;

/// At least this many of the latest departures are remembered, and at most twice as many.
const GENERATION: usize = 16_384;

/// How an offer left the pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Departure {
    HandedOut,
    /// It was rescinded, or its agent was lost.
    Voided,
    SessionEnded,
}

/// The offers that have lately left a pool, so that late news of one can be told from news of a stranger.
#[derive(Debug, Clone, Default)]
pub(crate) struct Departed {
    newer: HashMap<String, Departure>,
    older: HashMap<String, Departure>,
}

impl Departed {
    pub(crate) fn record(&mut self, offer_id: &str, departure: Departure) {
        if self.newer.len() == GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(offer_id.to_owned(), departure);
    }

    pub(crate) fn get(&self, offer_id: &str) -> Option<Departure> {
        self.newer.get(offer_id).or_else(|| self.older.get(offer_id)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_are_forgotten() {
        let mut departed = Departed::default();
        (0..=2 * GENERATION).for_each(|n| departed.record(&n.to_string(), Departure::Voided));
        assert_eq!([0, GENERATION].map(|n| departed.get(&n.to_string())), [None, Some(Departure::Voided)]);
    }
}
