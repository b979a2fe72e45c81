//! Orders to kill a workload, and why they were given.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// Why a task is killed. Its supervisor keeps this for whichever agent sees the end, so names must not change.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Request,
    AgentStopping,
    Signal,
    Abandoned,
    Unhealthy,
    Group,
    Deadline,
    Memory { limit_mib: f64, used_mib: f64 },
    Unsubscribed,
    Unwanted,
    Disk,
}

impl Cause {
    /// Whether the task has overstepped a limit, which makes its end a failure of its own.
    pub fn is_limit(self) -> bool {
        matches!(self, Self::Deadline | Self::Disk | Self::Memory { .. })
    }

    /// Whether the task ends because its agent or its machine has stopped.
    pub fn is_shutdown(self) -> bool {
        matches!(self, Self::AgentStopping | Self::Signal | Self::Abandoned)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Request => "killed on request",
            Self::AgentStopping => "the agent is stopping",
            Self::Signal => "its supervisor was told to stop, as when the machine shuts down",
            Self::Abandoned => "its agent did not come back within --recovery-timeout",
            Self::Unhealthy => "its health check failed",
            Self::Group => "another task of its group failed or was killed",
            Self::Deadline => "it ran out of time",
            Self::Memory { limit_mib, used_mib } => {
                return write!(
                    f,
                    "it used too much memory: {used_mib} MiB at its peak, with a limit of {limit_mib} MiB"
                );
            }
            Self::Unsubscribed => "it did not subscribe in time",
            Self::Unwanted => "it has no task",
            Self::Disk => "it was filling the agent's disk",
        })
    }
}

/// Starts the task's grace period unless it has started, and cuts its whole length to `max_grace`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KillOrder {
    pub cause: Cause,
    /// A grace period that replaces the task's own.
    pub grace: Option<Duration>,
    pub max_grace: Duration,
}

impl KillOrder {
    /// An order that leaves the task its whole grace period.
    pub fn new(cause: Cause) -> Self {
        Self { cause, grace: None, max_grace: Duration::MAX }
    }

    pub fn at_once(cause: Cause) -> Self {
        Self { max_grace: Duration::ZERO, ..Self::new(cause) }
    }

    /// The first cause counts, and a later order can only shorten the grace period.
    fn followed_by(self, later: Self) -> Self {
        Self { max_grace: self.max_grace.min(later.max_grace).min(later.grace.unwrap_or(Duration::MAX)), ..self }
    }
}

/// Holds the standing order to kill one task.
#[derive(Clone, Default)]
pub struct KillSwitch(watch::Sender<Option<KillOrder>>);

impl KillSwitch {
    pub fn pull(&self, order: KillOrder) {
        self.0.send_modify(|standing| *standing = Some(standing.map_or(order, |first| first.followed_by(order))));
    }

    pub fn is_pulled(&self) -> bool {
        self.standing().is_some()
    }

    pub fn standing(&self) -> Option<KillOrder> {
        *self.0.borrow()
    }

    /// Follows the orders, starting with the one that stands already.
    pub fn orders(&self) -> KillOrders {
        let mut orders = self.0.subscribe();
        orders.mark_changed();
        KillOrders(orders)
    }
}

pub struct KillOrders(watch::Receiver<Option<KillOrder>>);

impl KillOrders {
    /// Safe to cancel.
    pub async fn next(&mut self) -> KillOrder {
        while self.0.changed().await.is_ok() {
            if let Some(order) = *self.0.borrow_and_update() {
                return order;
            }
        }
        std::future::pending().await
    }
}
