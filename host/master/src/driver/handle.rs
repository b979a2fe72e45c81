use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use self::Unavailable::Stopped;
use super::Driver;
use crate::gate::{Gate, Hitch, Turn};
use crate::outbox::{self, Events, Outbox};

/// How long an answer that changes nothing waits for a slow store.
const READ_PATIENCE: Duration = Duration::from_secs(1);

pub(super) type Message = Box<dyn FnOnce(&mut Driver) + Send>;

/// The way to the driver from other threads. One sender's messages are handled in order.
#[derive(Clone)]
pub(crate) struct Handle {
    inbox: mpsc::Sender<Message>,
    gate: Gate,
}

/// Why there is no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("the master is shutting down or has stopped leading")]
    Stopped,
    #[error("nothing has changed, because the master cannot save its state: {0}")]
    ReadOnly(Arc<str>),
    #[error("the change is not saved, and takes effect only if the master's store recovers: {0}")]
    Unsaved(Arc<str>),
    #[error("this master's epoch is {own}, and the agent has obeyed a leader whose epoch was {seen}")]
    Outranked { own: u64, seen: u64 },
}

impl Unavailable {
    /// Why work is not taken on.
    pub(crate) fn refusal(hitch: Hitch) -> Self {
        match hitch {
            Hitch::Store(cause) => Self::ReadOnly(cause),
            Hitch::Shut => Stopped,
        }
    }
}

impl Handle {
    pub(super) fn new(inbox: mpsc::Sender<Message>, gate: Gate) -> Self {
        Self { inbox, gate }
    }

    /// A stream of events, each of which is held back until the writes before it are durable.
    pub(crate) fn outbox<E>(&self) -> (Outbox<E>, Events<E>) {
        outbox::channel(&self.gate)
    }

    /// Queues work for the driver, waiting while its inbox is full.
    pub(crate) async fn tell(&self, work: impl FnOnce(&mut Driver) + Send + 'static) -> Result<(), Unavailable> {
        self.inbox.send(Box::new(work)).await.map_err(|_| Stopped)
    }

    /// Has the driver do work that may change something, and returns once all that it has changed so far
    /// is durable. While the store is failing, the work is refused.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (answer, turn) = self.exchange(unless_failing(work)).await?;
        let answer = answer?;
        self.pass(turn).await.map(|()| answer)
    }

    /// Returns once all that has changed so far is durable, for a caller who has heard of it in another way.
    pub(crate) async fn saved(&self) -> Result<(), Unavailable> {
        self.pass(self.gate.turn()).await
    }

    async fn pass(&self, turn: Turn) -> Result<(), Unavailable> {
        self.gate.pass(turn).await.map_err(|hitch| match hitch {
            Hitch::Store(cause) => Unavailable::Unsaved(cause),
            Hitch::Shut => Stopped,
        })
    }

    /// Like [`ask`](Self::ask) for work that changes nothing, so it is answered even if the store is failing.
    pub(crate) async fn look<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Driver) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (answer, turn) = self.exchange(|driver| work(driver)).await?;
        match timeout(READ_PATIENCE, self.gate.pass(turn)).await {
            Ok(Err(Hitch::Shut)) => Err(Stopped),
            _ => Ok(answer),
        }
    }

    /// Like [`ask`](Self::ask) for work that takes a peer in and answers it through an outbox. The result
    /// comes at once, since the caller must report the peer's leaving whether or not its arrival is saved.
    pub(crate) async fn admit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.exchange(unless_failing(work)).await?.0
    }

    async fn exchange<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<(T, Turn), Unavailable> {
        let (reply, answer) = oneshot::channel();
        self.tell(move |driver| drop(reply.send((work(driver), driver.journal.gate().turn())))).await?;
        answer.await.map_err(|_| Stopped)
    }

    /// Returns once the driver has ended, for whatever reason.
    pub(crate) async fn stopped(&self) {
        self.inbox.closed().await;
    }
}

fn unless_failing<T>(work: impl FnOnce(&mut Driver) -> T) -> impl FnOnce(&mut Driver) -> Result<T, Unavailable> {
    |driver| match driver.journal.failure() {
        Some(cause) => Err(Unavailable::ReadOnly(cause.clone())),
        None => Ok(work(driver)),
    }
}
