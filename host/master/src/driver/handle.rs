use tokio::sync::{mpsc, oneshot};

use super::Driver;

pub(super) type Message = Box<dyn FnOnce(&mut Driver) + Send>;

/// The way to the driver from other threads. One sender's messages are handled in order.
#[derive(Clone)]
pub(crate) struct Handle(mpsc::Sender<Message>);

#[derive(Debug, thiserror::Error)]
#[error("the master is shutting down")]
pub(crate) struct Stopped;

impl Handle {
    pub(super) fn new(inbox: mpsc::Sender<Message>) -> Self {
        Self(inbox)
    }

    /// Queues work for the driver, waiting while its inbox is full.
    pub(crate) async fn tell(&self, work: impl FnOnce(&mut Driver) + Send + 'static) -> Result<(), Stopped> {
        self.0.send(Box::new(work)).await.map_err(|_| Stopped)
    }

    /// Like [`tell`](Self::tell), and waits for the result.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.tell(move |driver| drop(reply.send(work(driver)))).await?;
        answer.await.map_err(|_| Stopped)
    }

    /// Returns once the driver has ended, for whatever reason.
    pub(crate) async fn stopped(&self) {
        self.0.closed().await;
    }
}
