//! The open stream of each scheduler, and the events that the cluster's effects become.

mod operations;
mod updates;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{Cluster, Effect, OfferInfo, TaskInfo, Time};
use apportion_driver::outbox::{Ending, Outbox, Queued};
use apportion_driver::{ExecutorMessage, wait_status};
use apportion_mesos::convert::Capabilities;
use apportion_mesos::v1;
use apportion_mesos::v1::scheduler::Event;
use apportion_mesos::v1::scheduler::event::{Error, Failure, Message, Offers, Rescind, Type};
use apportion_types::{Quantities, Role, TaskReason};
use rustc_hash::FxHashMap;

use crate::describe::{self, agent_id};
use crate::history::Histories;

/// Well under the 4 MiB that some clients allow a record.
const MAX_OFFERS_EVENT_BYTES: usize = 512 << 10;

const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
const RETRY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

// Clients look for these very words.
const FAILED_OVER: &str = "Framework failed over";

/// By role, sizes of which an offer must cover at least one.
pub(crate) type Minimums = BTreeMap<Role, Vec<Quantities>>;

/// An event of this type with no member yet.
pub(crate) fn event(kind: Type) -> Event {
    Event { r#type: Some(kind.into()), ..Event::default() }
}

pub(crate) fn end_with_error(outbox: &Outbox<QueuedEvent>, message: String) {
    outbox.send(QueuedEvent(Event { error: Some(Error { message }), ..event(Type::Error) }.into()));
    outbox.close(Ending::Done);
}

pub(crate) struct QueuedEvent(pub(crate) Box<Event>);

impl Queued for QueuedEvent {
    fn heap_bytes(&self) -> usize {
        size_of::<Event>() + prost::Message::encoded_len(&self.0)
    }
}

/// When to send again something that has not been acknowledged.
struct Retry {
    due: Time,
    interval: Duration,
}

impl Retry {
    fn starting(now: Time) -> Self {
        Self { due: now + FIRST_RETRY, interval: FIRST_RETRY }
    }

    /// Whether it is time. If so, the next wait is twice as long.
    fn fire(&mut self, now: Time) -> bool {
        let is_due = self.due <= now;
        if is_due {
            self.interval = (self.interval * 2).min(LONGEST_RETRY);
            self.due = now + self.interval;
        }
        is_due
    }
}

pub(crate) struct Session {
    pub(crate) framework: Arc<str>,
    pub(crate) stream_id: String,
    pub(crate) outbox: Outbox<QueuedEvent>,
    pub(crate) capabilities: Capabilities,
    pub(crate) minimums: Minimums,
    /// The offers that the scheduler holds, by id.
    pub(crate) offers: FxHashMap<String, OfferInfo>,
    /// The tasks with an update that is sent and not acknowledged.
    updates: FxHashMap<Arc<str>, Retry>,
    /// The statuses that are sent and not acknowledged, by operation id.
    operations: FxHashMap<Arc<str>, (v1::OperationStatus, Retry)>,
}

impl Session {
    pub(crate) fn new(
        framework: Arc<str>,
        stream_id: String,
        outbox: Outbox<QueuedEvent>,
        capabilities: Capabilities,
        minimums: Minimums,
    ) -> Self {
        let (offers, updates, operations) = Default::default();
        Self { framework, stream_id, outbox, capabilities, minimums, offers, updates, operations }
    }

    pub(crate) fn send(&self, event: Event) {
        self.outbox.send(QueuedEvent(event.into()));
    }

    fn wants(&self, offer: &OfferInfo) -> bool {
        let Some(sizes) = self.minimums.get(&offer.role).filter(|sizes| !sizes.is_empty()) else { return true };
        let offered = offer.resources.quantities();
        sizes.iter().any(|size| offered.covers(size))
    }

    fn send_offers(&self, offers: Vec<v1::Offer>) {
        let send = |offers| self.send(Event { offers: Some(Offers { offers }), ..event(Type::Offers) });
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for offer in offers {
            if bytes >= MAX_OFFERS_EVENT_BYTES {
                send(mem::take(&mut batch));
                bytes = 0;
            }
            bytes += prost::Message::encoded_len(&offer);
            batch.push(offer);
        }
        send(batch);
    }
}

/// By framework id.
#[derive(Default)]
pub(crate) struct Sessions {
    pub(crate) open: FxHashMap<Arc<str>, Session>,
    next_retry_check: Time,
}

impl Sessions {
    pub(crate) fn get(&self, framework: &str) -> Option<&Session> {
        self.open.get(framework)
    }

    /// A framework that is away misses the event.
    pub(crate) fn send(&self, framework: &str, event: Event) {
        if let Some(session) = self.get(framework) {
            session.send(event);
        }
    }

    pub(crate) fn close(&mut self, framework: &str) {
        self.open.remove(framework).inspect(|session| session.outbox.close(Ending::Done));
    }

    /// Ends the framework's stream, because another has taken over.
    pub(crate) fn supersede(&mut self, framework: &str) {
        self.open.remove(framework).inspect(|session| end_with_error(&session.outbox, FAILED_OVER.to_owned()));
    }

    /// When [`repeat_unacknowledged`](Self::repeat_unacknowledged) next has something to do.
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let awaits = |session: &Session| !session.updates.is_empty() || !session.operations.is_empty();
        self.open.values().any(awaits).then_some(self.next_retry_check)
    }

    pub(crate) fn repeat_unacknowledged(&mut self, cluster: &Cluster) {
        if self.next_retry_check <= cluster.now() {
            self.next_retry_check = cluster.now() + RETRY_CHECK_INTERVAL;
            for session in self.open.values_mut() {
                session.repeat_updates(cluster);
                session.repeat_operation_statuses(cluster.now());
            }
        }
    }

    /// Passes a rescind or a status on to the scheduler that it is for.
    pub(crate) fn pass_on(&mut self, cluster: &Cluster, histories: &Histories, effect: &Effect) {
        match effect {
            Effect::Rescinded { offer, .. }
                if let Some(session) = self.open.get_mut(&offer.framework)
                    && let Some(OfferInfo { id: value, .. }) = session.offers.remove(&offer.id) =>
            {
                let rescind = Some(Rescind { offer_id: v1::OfferId { value } });
                session.send(Event { rescind, ..event(Type::Rescind) });
            }
            Effect::Status(status) if let Some(session) = self.open.get_mut(&status.framework) => {
                session.pass_on_update(cluster, histories, status);
            }
            Effect::OperationStatus(status)
                if let Some(session) = status.framework.as_ref().and_then(|id| self.open.get_mut(id)) =>
            {
                session.pass_on_operation_status(status, cluster.now());
            }
            _ => {}
        }
    }

    /// Sends the offers that are for schedulers, or declines those below the scheduler's minimum, as from an allocator
    /// that does not know of it.
    pub(crate) fn take_offers(
        &mut self,
        cluster: &mut Cluster,
        offers: &mut Vec<OfferInfo>,
        unavailability: impl Fn(&str) -> Option<v1::Unavailability>,
    ) {
        let mut batches = FxHashMap::<Arc<str>, Vec<v1::Offer>>::default();
        for offer in mem::take(offers) {
            match self.open.get_mut(&offer.framework) {
                None => offers.push(offer),
                // The filter lets through any offer with more in it. An error means that the framework has left.
                Some(session) if !session.wants(&offer) => _ = cluster.decline(&offer.framework, &[offer.id], None),
                Some(session) => {
                    let executors = cluster.executors(&offer.framework, &offer.agent.id);
                    let executor_ids = executors.iter().filter_map(|launch| launch.executor_id());
                    batches.entry(offer.framework.clone()).or_default().push(v1::Offer {
                        executor_ids: executor_ids.map(|id| v1::ExecutorId { value: id.to_owned() }).collect(),
                        unavailability: unavailability(&offer.agent.id),
                        ..describe::offer(&offer, session.capabilities)
                    });
                    session.offers.insert(offer.id.clone(), offer);
                }
            }
        }
        batches.into_iter().for_each(|(framework, offers)| self.open[&framework].send_offers(offers));
    }

    pub(crate) fn agent_lost(&self, agent: &str) {
        let failure = Some(Failure { agent_id: Some(agent_id(agent)), ..Failure::default() });
        self.open.values().for_each(|it| it.send(Event { failure: failure.clone(), ..event(Type::Failure) }));
    }

    pub(crate) fn executor_changed(&self, executor: &TaskInfo, id: &str) {
        // The loss of an agent is one event, however many executors it had.
        if executor.state.is_terminal() && executor.reason != Some(TaskReason::AgentRemoved) {
            let failure = Failure {
                agent_id: Some(agent_id(&executor.launch.agent.id)),
                executor_id: Some(v1::ExecutorId { value: id.to_owned() }),
                status: Some(wait_status(executor)),
            };
            self.send(&executor.launch.framework, Event { failure: Some(failure), ..event(Type::Failure) });
        }
    }

    pub(crate) fn pass_on_message(&self, agent: &str, ExecutorMessage { framework, executor, data }: &ExecutorMessage) {
        let executor_id = v1::ExecutorId { value: executor.clone() };
        let message = Message { agent_id: agent_id(agent), executor_id, data: data.clone() };
        self.send(framework, Event { message: Some(message), ..event(Type::Message) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_double_up_to_ten_minutes() {
        let mut retry = Retry::starting(Time::default());
        let fired: Vec<_> = (0..2000).filter(|second| retry.fire(Time::from_millis(second * 1000))).collect();
        assert_eq!(fired, [10, 30, 70, 150, 310, 630, 1230, 1830]);
    }
}
