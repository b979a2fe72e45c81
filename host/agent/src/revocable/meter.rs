//! Measures what tasks use, and keeps an estimate of what they leave spare.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use apportion_types::{Quantity, Resource, Resources, Value};
use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::Pid;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::as_revocable;
use super::estimate::{next_estimate, smooth};
use crate::processes::ProcessTable;

/// The resources that are measured, each with the step of its estimate.
const MEASURED: [(&str, Quantity); 2] = [("cpus", Quantity::from_thousandths(100)), ("mem", Quantity::whole(32))];

/// Thousandths of each of [`MEASURED`].
type Amounts = [i64; 2];

/// The running tasks whose unused resources may be lent, by the process id of their supervisor.
#[derive(Debug, Clone, Default)]
pub(crate) struct Lenders(Arc<Mutex<HashMap<Pid, Lender>>>);

impl Lenders {
    /// Counts a task until the result is dropped, unless it is itself a borrower.
    pub(crate) fn enrol(&self, supervisor: Pid, resources: &Resources) -> Option<Enrolment> {
        if resources.iter().any(|entry| entry.terms.revocable) {
            return None;
        }
        let allocated = MEASURED.map(|(name, _)| {
            let amounts = resources.iter().filter(|it| it.name == name && matches!(it.value, Value::Scalar(_)));
            amounts.map(|entry| entry.value.quantity().thousandths()).fold(0, i64::saturating_add)
        });
        // Until it has been measured, it is taken to need all that it asked for.
        self.lock().insert(supervisor, Lender { allocated, used: allocated, last_reading: None });
        Some(Enrolment { lenders: self.clone(), supervisor })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Pid, Lender>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a reading of every task, and returns the estimate that follows `current`.
    fn measure(&self, current: Amounts) -> Amounts {
        if self.lock().is_empty() {
            return Amounts::default();
        }
        let (table, now) = (ProcessTable::read(), Instant::now());
        let mut lenders = self.lock();
        for (&supervisor, lender) in lenders.iter_mut() {
            lender.observe(Reading::of(supervisor, &table, now));
        }
        std::array::from_fn(|index| {
            let sum =
                |of: fn(&Lender) -> Amounts| lenders.values().map(|it| of(it)[index]).fold(0, i64::saturating_add);
            next_estimate(current[index], sum(|it| it.allocated), sum(|it| it.used), MEASURED[index].1.thousandths())
        })
    }
}

pub(crate) struct Enrolment {
    lenders: Lenders,
    supervisor: Pid,
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.lenders.lock().remove(&self.supervisor);
    }
}

#[derive(Debug)]
struct Lender {
    allocated: Amounts,
    used: Amounts,
    last_reading: Option<Reading>,
}

impl Lender {
    fn observe(&mut self, reading: Option<Reading>) {
        let measured = self.last_reading.zip(reading).map_or(self.allocated, |(before, now)| {
            let cpus = (now.cpu_seconds - before.cpu_seconds) / (now.at - before.at).as_secs_f64();
            [cpus, now.mem_mib].map(|amount| (amount.max(0.0) * 1000.0) as i64)
        });
        self.used = std::array::from_fn(|index| smooth(self.used[index], measured[index]));
        self.last_reading = reading;
    }
}

#[derive(Debug, Clone, Copy)]
struct Reading {
    at: Instant,
    cpu_seconds: f64,
    mem_mib: f64,
}

impl Reading {
    /// Counts the supervisor too, which has the CPU time of the processes that it has reaped.
    fn of(supervisor: Pid, table: &ProcessTable, at: Instant) -> Option<Self> {
        let (mut ticks, mut pages) = (0.0, 0.0);
        for process in table.descendants(supervisor).into_iter().chain([table.get(supervisor)?]) {
            ticks += process.cpu_ticks as f64;
            pages += process.resident_pages as f64;
        }
        let mem_mib = pages * page_size() as f64 / f64::from(1 << 20);
        Some(Self { at, cpu_seconds: ticks / clock_ticks_per_second() as f64, mem_mib })
    }
}

#[derive(Debug)]
pub(crate) struct Meter {
    pub(crate) lenders: Lenders,
    pub(crate) interval: Duration,
}

impl Meter {
    /// Sends an estimate after each interval, until nobody listens.
    pub(crate) async fn run(self, estimates: mpsc::Sender<Resources>) {
        let mut estimate = Amounts::default();
        while timeout(self.interval, estimates.closed()).await.is_err() {
            let lenders = self.lenders.clone();
            estimate = spawn_blocking(move || lenders.measure(estimate)).await.unwrap_or_default();
            let _ = estimates.send(to_resources(estimate)).await;
        }
    }
}

fn to_resources(amounts: Amounts) -> Resources {
    let mut resources = Resources::default();
    for ((name, _), amount) in MEASURED.into_iter().zip(amounts) {
        // An amount that is too large to add is better not lent.
        let _ = resources.add(as_revocable(Resource::new(name, Value::Scalar(Quantity::from_thousandths(amount)))));
    }
    resources
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_is_cpu_time_over_the_time_between_readings() {
        let start = Instant::now();
        let after =
            |seconds, cpu_seconds| Reading { at: start + Duration::from_secs(seconds), cpu_seconds, mem_mib: 20.0 };
        let mut lender = Lender { allocated: [1000, 100_000], used: [1000, 100_000], last_reading: None };
        lender.observe(Some(after(0, 5.0)));
        assert_eq!(lender.used, lender.allocated);
        lender.observe(Some(after(10, 25.0)));
        assert_eq!(lender.used, [2000, 60_000]);
        lender.observe(None);
        assert_eq!(lender.used, [1500, 100_000]);
    }
}
