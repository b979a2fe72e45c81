//! Holds back what the driver says until the writes before it are durable.
//!
//! The driver works in turns. Each reply and event is stamped with the turn that made it, and whoever
//! is to pass it on waits until the gate is open through that turn.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

/// The default turn is one that the gate is always open for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn(u64);

/// Why the gate is not about to open.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Blocked {
    /// The store is failing, for this cause. That may pass.
    StoreFailing(Arc<str>),
    /// The driver has ended, so what is held back now is held back for good.
    Closed,
}

#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<Shared>);

#[derive(Default)]
struct Shared {
    turn: AtomicU64,
    /// It changes only under the lock on `waiting`.
    open_through: AtomicU64,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    blocked: Option<Blocked>,
    wakers: Vec<(Turn, Waker)>,
}

impl Gate {
    /// The turn that is under way, or else the last one.
    pub(crate) fn turn(&self) -> Turn {
        Turn(self.0.turn.load(Ordering::Acquire))
    }

    pub(crate) fn begin_turn(&self) {
        self.0.turn.fetch_add(1, Ordering::AcqRel);
    }

    pub(crate) fn is_open(&self, turn: Turn) -> bool {
        turn.0 <= self.0.open_through.load(Ordering::Acquire)
    }

    pub(crate) fn open_through(&self, turn: Turn) {
        let mut waiting = self.0.waiting.lock();
        self.0.open_through.store(turn.0, Ordering::Release);
        let due: Vec<_> = waiting.wakers.extract_if(.., |(awaited, _)| *awaited <= turn).collect();
        drop(waiting);
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub(crate) fn blocked(&self) -> Option<Blocked> {
        self.0.waiting.lock().blocked.clone()
    }

    /// Wakes all who wait, since some will not want to wait it out.
    pub(crate) fn set_blocked(&self, blocked: Option<Blocked>) {
        let mut waiting = self.0.waiting.lock();
        waiting.blocked = blocked;
        let all = std::mem::take(&mut waiting.wakers);
        drop(waiting);
        all.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Ready once the gate is open for `turn`, or is blocked in a way that `gives_up`.
    pub(crate) fn poll(&self, turn: Turn, waker: &Waker, gives_up: fn(&Blocked) -> bool) -> Poll<Result<(), Blocked>> {
        if self.is_open(turn) {
            return Poll::Ready(Ok(()));
        }
        let mut waiting = self.0.waiting.lock();
        if self.is_open(turn) {
            return Poll::Ready(Ok(()));
        }
        if let Some(blocked) = waiting.blocked.clone().filter(gives_up) {
            return Poll::Ready(Err(blocked));
        }
        waiting.wakers.push((turn, waker.clone()));
        Poll::Pending
    }

    /// Waits until the gate is open for `turn`, or is blocked in any way.
    pub(crate) async fn pass(&self, turn: Turn) -> Result<(), Blocked> {
        poll_fn(|context: &mut Context<'_>| self.poll(turn, context.waker(), |_| true)).await
    }
}
