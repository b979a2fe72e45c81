//! Enforces memory limits by polling, where there are no cgroups.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::usage::{TreeGauge, charged_bytes, resident_bytes};
use crate::kill::{Cause, KillOrder, KillOrders, KillSwitch};
use crate::limits::{Allowance, BYTES_PER_MIB};
use crate::os::processes::{Descendants, Process};

const INTERVAL: Duration = Duration::from_secs(1);
/// How many readings in a row must be over the limit.
const STRIKES: u32 = 3;
/// One reading is enough if it is this many times the limit. A process that is starting another counts twice for a moment.
const FAR_OVER: f64 = 4.0;

/// One loop polls every limit. It starts with the first, and ends when this is dropped.
pub(super) struct MemoryPoller {
    default_mib: Option<f64>,
    arrivals: OnceLock<UnboundedSender<(Allowance, Member)>>,
}

impl MemoryPoller {
    /// `default_mib` is the limit of an allowance that names no memory.
    pub(super) fn new(default_mib: Option<f64>) -> Self {
        Self { default_mib, arrivals: OnceLock::new() }
    }

    /// An order comes when all the instances with this allowance have stayed over it together.
    pub(super) fn watch(&self, allowance: &Allowance, gauge: &Arc<TreeGauge>) -> KillOrders {
        let arrivals = self.arrivals.get_or_init(|| {
            let (sender, arrivals) = mpsc::unbounded_channel();
            tokio::spawn(poll(arrivals, self.default_mib));
            sender
        });
        let member = Member { gauge: Arc::downgrade(gauge), ..Member::default() };
        let orders = member.switch.orders();
        let _ = arrivals.send((allowance.clone(), member));
        orders
    }
}

#[derive(Default)]
struct Member {
    /// It goes when its instance has ended.
    gauge: Weak<TreeGauge>,
    switch: KillSwitch,
    tree: Descendants,
    processes: Vec<Process>,
}

/// The instances with one allowance.
struct Group {
    allowance: Allowance,
    members: Vec<Member>,
    used_mib: f64,
    peak_mib: f64,
    strikes: u32,
}

async fn poll(mut arrivals: UnboundedReceiver<(Allowance, Member)>, default_mib: Option<f64>) {
    let mut groups = HashMap::new();
    while !arrivals.is_closed() {
        sleep(INTERVAL).await;
        while let Ok((allowance, member)) = arrivals.try_recv() {
            let group = groups.entry(allowance.id().to_owned()).or_insert(Group {
                allowance,
                members: Vec::new(),
                used_mib: 0.0,
                peak_mib: 0.0,
                strikes: 0,
            });
            group.members.push(member);
        }
        let check_all = move || {
            groups.retain(|_, group| group.check(default_mib));
            groups
        };
        groups = spawn_blocking(check_all).await.unwrap_or_default();
    }
}

impl Group {
    /// Returns whether any member is left.
    fn check(&mut self, default_mib: Option<f64>) -> bool {
        let count = self.members.len();
        self.members.retain(|member| member.gauge.strong_count() > 0);
        if let Some(limit_mib) = self.allowance.terms().limit_mib(default_mib) {
            let changed = self.members.iter_mut().map(Member::refresh).filter(|&has_run| has_run).count();
            if changed > 0 || self.members.len() < count {
                self.used_mib = self.measure(limit_mib);
            }
            self.strikes = if self.used_mib > limit_mib { self.strikes + 1 } else { 0 };
            self.peak_mib = self.peak_mib.max(self.used_mib);
            if self.strikes == STRIKES || self.used_mib > FAR_OVER * limit_mib {
                let order = KillOrder::at_once(Cause::Memory { limit_mib, used_mib: self.peak_mib.ceil() });
                self.members.iter().for_each(|member| member.switch.pull(order));
                self.strikes = 0;
            }
        }
        !self.members.is_empty()
    }

    /// Resident memory is cheaper to read and never less, so it stands in while it is within the limit.
    fn measure(&self, limit_mib: f64) -> f64 {
        let total = |bytes: fn(&Process) -> u64| {
            self.members.iter().flat_map(|member| &member.processes).map(bytes).sum::<u64>() as f64 / BYTES_PER_MIB
        };
        Some(total(resident_bytes)).filter(|&resident| resident <= limit_mib).unwrap_or_else(|| total(charged_bytes))
    }
}

impl Member {
    /// Returns whether any of the processes has run since the last call.
    fn refresh(&mut self) -> bool {
        let supervisor = self.gauge.upgrade().and_then(|gauge| gauge.supervisor.get().copied());
        supervisor.and_then(|(pid, _)| self.tree.if_changed(pid)).map(|found| self.processes = found).is_some()
    }
}
