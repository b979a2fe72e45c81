//! What became of offers, for users and for the error that a late answer gets.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::{Cluster, OfferInfo, OfferKey, RescindCause, Time};

/// A framework can go on answering an offer for ever, so the rest are not recorded.
const MAX_EVENTS: usize = 8;

#[derive(Debug, Clone)]
pub struct OfferHistory {
    pub offer: OfferInfo,
    /// Oldest first.
    pub events: Vec<(Time, OfferEvent)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OfferEvent {
    /// With the policies that decided it.
    Made(Arc<str>),
    /// With the number of steps in the call.
    Accepted(usize),
    /// With the time for which it is filtered.
    Declined(Duration),
    Rescinded(RescindCause),
    /// Its framework answered it after it had ended.
    AnsweredLate,
}

impl OfferEvent {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Made(_) => "made",
            Self::Accepted(_) => "accepted",
            Self::Declined(_) => "declined",
            Self::Rescinded(RescindCause::TimedOut) => "expired",
            Self::Rescinded(_) => "rescinded",
            Self::AnsweredLate => "answered_late",
        }
    }
}

/// What there is to say besides its kind.
impl fmt::Display for OfferEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Made(by) => write!(f, "decided by {by}"),
            Self::Accepted(1) => f.write_str("with 1 step"),
            Self::Accepted(steps) => write!(f, "with {steps} steps"),
            Self::Declined(duration) => write!(f, "for {} s", duration.as_secs_f64()),
            Self::Rescinded(cause) => cause.fmt(f),
            Self::AnsweredLate => f.write_str("the answer changed nothing"),
        }
    }
}

/// The offers that have ended most recently, by serial.
#[derive(Debug, Default)]
pub(crate) struct EndedOffers {
    by_serial: FxHashMap<u64, OfferHistory>,
    /// Oldest first.
    order: VecDeque<u64>,
}

impl OfferHistory {
    fn of(offer: OfferInfo) -> Self {
        let mut events = Vec::with_capacity(2);
        events.push((offer.made_at, OfferEvent::Made(offer.decided_by.clone())));
        Self { offer, events }
    }
}

fn serial_of(name: &str) -> Option<u64> {
    name.rsplit_once('.')?.0.rsplit_once('-')?.1.parse().ok()
}

impl Cluster {
    /// The life of an offer that is outstanding or has recently ended.
    pub fn offer_history(&self, name: &str) -> Option<OfferHistory> {
        match self.find_offer(name) {
            Some(id) => Some(OfferHistory::of(self.offer_info(id))),
            None => self.ended_offers.by_serial.get(&serial_of(name)?).filter(|it| it.offer.id == name).cloned(),
        }
    }

    /// Describes an offer that may have ended already, as when two deadlines come in one [`Cluster::advance`].
    pub fn offer_as_made(&self, key: OfferKey) -> Option<OfferInfo> {
        self.offer(key).or_else(|| Some(self.ended_offers.by_serial.get(&key.serial)?.offer.clone()))
    }

    pub(super) fn record_end(&mut self, serial: u64, offer: OfferInfo, event: OfferEvent) {
        let mut history = OfferHistory::of(offer);
        history.events.push((self.now, event));
        let EndedOffers { by_serial, order } = &mut self.ended_offers;
        by_serial.insert(serial, history);
        order.push_back(serial);
        while order.len() > self.config.ended_offers_kept {
            order.pop_front().map(|oldest| by_serial.remove(&oldest));
        }
    }

    /// Notes an answer to an offer that the framework does not hold, and says what became of the offer.
    pub(super) fn record_late_answer(&mut self, framework: &str, name: &str) -> String {
        let history = serial_of(name).and_then(|serial| self.ended_offers.by_serial.get_mut(&serial));
        let Some(history) = history.filter(|it| it.offer.id == name && *it.offer.framework == *framework) else {
            return "is not outstanding: it ended too long ago to say how, or was never this framework's".to_owned();
        };
        if history.events.len() < MAX_EVENTS {
            history.events.push((self.now, OfferEvent::AnsweredLate));
        }
        let (at, end) = &history.events[1];
        let (ago, at) = (self.now.since(*at).as_secs_f64(), at.as_secs_f64());
        match end {
            OfferEvent::Rescinded(cause) => format!("was rescinded {ago} s ago, at {at}: {cause}"),
            _ => format!("was already {} {ago} s ago, at {at}", end.kind()),
        }
    }
}
