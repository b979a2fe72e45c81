//! The ordered queue of events from the driver to one peer.
//!
//! It differs from a channel in that the sender never waits, and frees the whole backlog of a peer
//! that has stopped reading. Nothing leaves it before the durability gate allows.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::error::Unavailable;
use crate::gate::{Blocked, Gate, Turn};

/// A peer with more than this waiting for it is cut off. It is room for some 250,000 offers, or
/// the launches of the largest job.
pub const MAX_BACKLOG_BYTES: usize = 128 << 20;

/// The capacity that a queue keeps once a burst has been read.
const IDLE_CAPACITY: usize = 64;

/// Something that can wait in an outbox.
pub trait Queued {
    /// Roughly the memory that it owns, beyond its own size.
    fn heap_bytes(&self) -> usize;
}

fn bytes<E: Queued>(event: &E) -> usize {
    size_of::<(Turn, E)>() + event.heap_bytes()
}

/// An event that many outboxes share counts in full for each.
impl<E: Queued> Queued for Arc<E> {
    fn heap_bytes(&self) -> usize {
        size_of::<E>() + E::heap_bytes(self)
    }
}

/// Why no more events will come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    /// The peer asked for it, or there is nothing more to tell.
    Done,
    Refused(apportion_core::Error),
    /// A call of an agent's could not be read. It is no refusal, which agents of 0.1.0 answer by killing their tasks.
    Unreadable(String),
    /// A newer connection has the same id.
    Superseded,
    /// Another agent is connected with the same id. Unlike a refusal, this can pass.
    IdInUse(String),
    Overflowed,
    Unavailable(Unavailable),
}

impl Ending {
    pub const MASTER_STOPPED: Self = Self::Unavailable(Unavailable::Stopped);
}

struct Queue<E> {
    events: VecDeque<(Turn, E)>,
    bytes: usize,
    ending: Option<(Turn, Ending)>,
    reader: Option<Waker>,
}

impl<E> Queue<E> {
    fn discard_backlog(&mut self) {
        (self.events, self.bytes) = (VecDeque::new(), 0);
    }
}

type Shared<E> = Arc<Mutex<Queue<E>>>;

fn wake_reader<E>(mut queue: MutexGuard<'_, Queue<E>>) {
    let reader = queue.reader.take();
    drop(queue);
    if let Some(reader) = reader {
        reader.wake();
    }
}

/// A peer waits for a failing store to recover.
fn is_final(blocked: &Blocked) -> bool {
    *blocked == Blocked::Closed
}

/// The driver's end. Dropping it tells the peer that the master has stopped, or cannot save.
pub struct Outbox<E> {
    queue: Shared<E>,
    gate: Gate,
    closed: CancellationToken,
}

/// The connection's end.
pub struct Events<E> {
    queue: Shared<E>,
    gate: Gate,
}

pub(crate) fn channel<E>(gate: &Gate) -> (Outbox<E>, Events<E>) {
    let queue = Arc::new(Mutex::new(Queue { events: VecDeque::new(), bytes: 0, ending: None, reader: None }));
    let outbox = Outbox { queue: queue.clone(), gate: gate.clone(), closed: CancellationToken::new() };
    (outbox, Events { queue, gate: gate.clone() })
}

impl<E: Queued> Outbox<E> {
    pub fn send(&self, event: E) {
        let mut queue = self.queue.lock();
        if queue.ending.is_some() {
            return;
        }
        queue.bytes += bytes(&event);
        if queue.bytes > MAX_BACKLOG_BYTES {
            queue.discard_backlog();
            drop(queue);
            return self.close_in(Turn::default(), Ending::Overflowed);
        }
        let turn = self.gate.turn();
        queue.events.push_back((turn, event));
        // Left to the gate, so that the reader does not wake only to find the event held back.
        let reader = queue.reader.take();
        drop(queue);
        if let Some(reader) = reader.filter(|reader| self.gate.poll(turn, reader, is_final).is_ready()) {
            reader.wake();
        }
    }
}

impl<E> Outbox<E> {
    /// Ends the stream after the events that are waiting. The first ending stands.
    pub fn close(&self, ending: Ending) {
        self.close_in(self.gate.turn(), ending);
    }

    fn close_in(&self, turn: Turn, ending: Ending) {
        let mut queue = self.queue.lock();
        queue.ending.get_or_insert((turn, ending));
        wake_reader(queue);
        self.closed.cancel();
    }

    /// `None` for as long as events are being delivered.
    pub fn ending(&self) -> Option<Ending> {
        self.queue.lock().ending.clone().map(|(_, ending)| ending)
    }

    /// Cancelled once this end has closed, by choice or by overflowing.
    pub fn closed(&self) -> CancellationToken {
        self.closed.clone()
    }
}

impl<E> Drop for Outbox<E> {
    fn drop(&mut self) {
        let cause = match self.gate.blocked() {
            Some(Blocked::StoreFailing(cause)) => Unavailable::ReadOnly(cause),
            Some(Blocked::Closed) | None => Unavailable::Stopped,
        };
        self.close_in(Turn::default(), Ending::Unavailable(cause));
    }
}

impl<E: Queued> Events<E> {
    pub fn poll_next(&mut self, context: &Context<'_>) -> Poll<Result<E, Ending>> {
        let mut queue = self.queue.lock();
        let next = queue.events.front().map(|(turn, _)| turn).or(queue.ending.as_ref().map(|(turn, _)| turn));
        if let Some(&turn) = next
            && ready!(self.gate.poll(turn, context.waker(), is_final)).is_err()
        {
            return Poll::Ready(Err(Ending::MASTER_STOPPED));
        }
        if let Some((_, event)) = queue.events.pop_front() {
            queue.bytes -= bytes(&event);
            return Poll::Ready(Ok(event));
        }
        if let Some((_, ending)) = &queue.ending {
            return Poll::Ready(Err(ending.clone()));
        }
        queue.events.shrink_to(IDLE_CAPACITY);
        queue.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

impl<E> Drop for Events<E> {
    fn drop(&mut self) {
        let mut queue = self.queue.lock();
        queue.ending.get_or_insert((Turn::default(), Ending::Done));
        let unread = mem::take(&mut queue.events);
        // Freeing a long backlog must not keep the driver waiting for the lock.
        drop(queue);
        drop(unread);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THIRD: usize = MAX_BACKLOG_BYTES / 3;

    /// An event that claims to be this large.
    impl Queued for usize {
        fn heap_bytes(&self) -> usize {
            *self
        }
    }

    #[test]
    fn the_ending_comes_after_the_events_and_the_first_one_stands() {
        let (outbox, mut events) = channel(&Gate::default());
        outbox.send(1);
        outbox.send(2);
        outbox.close(Ending::Superseded);
        outbox.send(3);
        drop(outbox);
        assert_eq!(events.drain(), (vec![1, 2], Some(Ending::Superseded)));
    }

    #[test]
    fn events_and_the_ending_wait_for_the_gate_and_are_lost_if_it_shuts() {
        let gate = Gate::default();
        let (outbox, mut events) = channel(&gate);
        gate.begin_turn();
        outbox.send(1);
        let first = gate.turn();
        gate.begin_turn();
        outbox.send(2);
        outbox.close(Ending::Done);
        gate.set_blocked(Some(Blocked::StoreFailing("the disk is full".into())));
        assert_eq!(events.drain(), (vec![], None));
        gate.open_through(first);
        assert_eq!(events.drain(), (vec![1], None));
        gate.set_blocked(Some(Blocked::Closed));
        assert_eq!(events.drain(), (vec![], Some(Ending::MASTER_STOPPED)));
    }

    #[test]
    fn only_what_is_unread_counts_towards_the_limit() {
        let (outbox, mut events) = channel(&Gate::default());
        for _ in 0..3 {
            outbox.send(THIRD);
            outbox.send(THIRD);
            assert_eq!(events.drain(), (vec![THIRD; 2], None));
        }
        (0..4).for_each(|_| outbox.send(THIRD));
        assert!(outbox.closed().is_cancelled());
        assert_eq!(events.drain(), (vec![], Some(Ending::Overflowed)));
    }
}
