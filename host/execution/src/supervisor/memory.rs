//! Enforces memory limits on plain processes, by polling.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::usage::TreeGauge;
use crate::kill::{Cause, KillOrder, KillOrders, KillSwitch};
use crate::limits::MemoryLimit;

const INTERVAL: Duration = Duration::from_secs(1);
/// How many readings in a row must be over the limit.
const STRIKES: u32 = 3;
const BYTES_PER_MIB: f64 = 1_048_576.0;

/// A gauge goes when its instance has ended.
type Member = (Weak<TreeGauge>, KillSwitch);

/// The instances under each limit, by the limit's id.
#[derive(Clone, Default)]
pub(super) struct MemoryPoller(Arc<Mutex<HashMap<usize, Vec<Member>>>>);

impl MemoryPoller {
    /// An order comes when all the instances under this limit have stayed over it together.
    pub(super) fn watch(&self, limit: &MemoryLimit, gauge: &Arc<TreeGauge>) -> KillOrders {
        let (switch, mut groups) = (KillSwitch::default(), self.0.lock());
        let members = groups.entry(limit.id()).or_insert_with(|| {
            tokio::spawn(self.clone().poll(limit.clone()));
            Vec::new()
        });
        members.push((Arc::downgrade(gauge), switch.clone()));
        switch.orders()
    }

    async fn poll(self, limit: MemoryLimit) {
        let mut strikes = 0;
        loop {
            sleep(INTERVAL).await;
            let Some(members) = self.live_members(&limit) else { return };
            let Some(limit_mib) = limit.mib() else { continue };
            let gauges: Vec<_> = members.iter().filter_map(|(gauge, _)| gauge.upgrade()).collect();
            let used_mib = TreeGauge::memory(&gauges, (limit_mib * BYTES_PER_MIB) as u64).await as f64 / BYTES_PER_MIB;
            strikes = if used_mib > limit_mib { strikes + 1 } else { 0 };
            if strikes == STRIKES {
                strikes = 0;
                let order = KillOrder::at_once(Cause::Memory { limit_mib, used_mib: used_mib.ceil() });
                members.iter().for_each(|(_, switch)| switch.pull(order));
            }
        }
    }

    /// Forgets a limit that has no instance left.
    fn live_members(&self, limit: &MemoryLimit) -> Option<Vec<Member>> {
        let mut groups = self.0.lock();
        let mut members = groups.remove(&limit.id())?;
        members.retain(|(gauge, _)| gauge.strong_count() > 0);
        (!members.is_empty()).then(|| groups.entry(limit.id()).or_insert(members).clone())
    }
}
