//! The tasks that have been started and have not ended: what they hold, and how to kill them.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_types::{Invalid, Resource, Resources};
use tokio::sync::watch;

use crate::tasks::TaskKey;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct KillOrder {
    pub(crate) reason: &'static str,
    pub(crate) max_grace: Duration,
}

impl KillOrder {
    /// An order that leaves the task its whole grace period.
    pub(crate) fn new(reason: &'static str) -> Self {
        Self { reason, max_grace: Duration::MAX }
    }
}

pub(crate) type KillOrders = watch::Receiver<Option<KillOrder>>;

struct LiveTask {
    /// Its volumes and disks.
    held: Resources,
    orders: watch::Sender<Option<KillOrder>>,
}

impl LiveTask {
    /// The first reason counts, and the shortest grace period.
    fn kill(&self, order: KillOrder) {
        self.orders.send_if_modified(|standing| {
            let merged = standing.map_or(order, |it| KillOrder { max_grace: it.max_grace.min(order.max_grace), ..it });
            standing.replace(merged) != Some(merged)
        });
    }
}

#[derive(Default)]
pub(crate) struct LiveTasks(BTreeMap<TaskKey, LiveTask>);

impl LiveTasks {
    pub(crate) fn insert(&mut self, key: TaskKey, resources: &Resources) -> KillOrders {
        let (orders, receiver) = watch::channel(None);
        self.0.insert(key, LiveTask { held: resources.filtered(|entry| entry.terms.is_indivisible()), orders });
        receiver
    }

    pub(crate) fn remove(&mut self, key: &TaskKey) {
        self.0.remove(key);
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn kill(&self, key: &TaskKey, order: KillOrder) {
        if let Some(task) = self.0.get(key) {
            task.kill(order);
        }
    }

    pub(crate) fn kill_all(&self, order: KillOrder) {
        self.0.values().for_each(|task| task.kill(order));
    }

    /// Checks that no task holds any volume or disk among these entries.
    pub(crate) fn check_unused<'a>(&self, entries: impl Iterator<Item = &'a Resource>) -> Result<(), Invalid> {
        for entry in entries.filter(|entry| entry.terms.is_indivisible()) {
            if let Some((key, _)) = self.0.iter().find(|(_, task)| task.held.iter().any(|held| held == entry)) {
                return Err(Invalid::new(format!("{entry} is in use by {key}")));
            }
        }
        Ok(())
    }
}
