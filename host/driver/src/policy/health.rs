//! How a policy has been doing since it was put in force.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::Duration;

use apportion_core::{Cost, Rejection, Time};
use apportion_runtime::Plugin;

const ROUNDS_TIMED: usize = 1000;

/// When to step in.
#[derive(Debug, Clone)]
pub struct Watchdog {
    /// This many faults within `fault_window` put a policy in quarantine.
    pub faults: NonZeroUsize,
    pub fault_window: Duration,
    /// How long work that fits may wait, with nobody served, before that raises a warning.
    pub stall_time: Duration,
}

impl Default for Watchdog {
    fn default() -> Self {
        let faults = NonZeroUsize::new(3).expect("it is not zero");
        Self { faults, fault_window: Duration::from_mins(10), stall_time: Duration::from_secs(30) }
    }
}

#[derive(Debug, Clone)]
pub struct PolicyStatus {
    pub plugin: Plugin,
    pub faults: u64,
    pub last_fault: Option<String>,
    pub costs: Costs,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Costs {
    pub rounds: u64,
    pub longest: Duration,
    pub memory_bytes: usize,
    latest: VecDeque<Duration>,
}

impl Costs {
    pub(super) fn add(&mut self, cost: Cost) {
        if self.latest.len() == ROUNDS_TIMED {
            self.latest.pop_front();
        }
        self.latest.push_back(cost.time);
        (self.rounds, self.longest, self.memory_bytes) =
            (self.rounds + 1, self.longest.max(cost.time), cost.memory_bytes);
    }

    /// A percentile of the times of the latest rounds.
    pub fn percentile(&self, percent: usize) -> Duration {
        let mut times = Vec::from(self.latest.clone());
        times.sort_unstable();
        times.get((times.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(super) struct Health {
    pub(super) costs: Costs,
    faults: u64,
    last_fault: Option<String>,
    recent_faults: VecDeque<Time>,
    /// In how many rounds it has made an invalid proposal, and the last of those.
    invalid_rounds: u64,
    last_rejection: Option<(Time, Rejection)>,
}

impl Health {
    /// Returns whether the policy has now failed too often.
    pub(super) fn add_fault(&mut self, cause: String, now: Time, watchdog: &Watchdog) -> bool {
        (self.faults, self.last_fault) = (self.faults + 1, Some(cause));
        self.recent_faults.push_back(now);
        while self.recent_faults.pop_front_if(|at| *at + watchdog.fault_window <= now).is_some() {}
        self.recent_faults.drain(..self.recent_faults.len().saturating_sub(watchdog.faults.get()));
        self.recent_faults.len() == watchdog.faults.get()
    }

    /// How long ago the last fault was and its cause, while it still counts towards a quarantine.
    pub(super) fn recent_fault(&self, now: Time, watchdog: &Watchdog) -> Option<(Duration, &str)> {
        let ago = now.since(*self.recent_faults.back()?);
        self.last_fault.as_deref().filter(|_| ago < watchdog.fault_window).map(|cause| (ago, cause))
    }

    pub(super) fn add_rejection(&mut self, rejection: Rejection, now: Time) {
        (self.invalid_rounds, self.last_rejection) = (self.invalid_rounds + 1, Some((now, rejection)));
    }

    pub(super) fn status(&self, plugin: &Plugin, now: Time, watchdog: &Watchdog) -> PolicyStatus {
        let rejection = self.last_rejection.filter(|&(at, _)| now < at + watchdog.fault_window);
        let warning = rejection.map(|(_, rejection)| match self.invalid_rounds {
            1 => format!("{rejection}, which was dropped"),
            rounds => format!("{rejection}; proposals were dropped in {rounds} rounds"),
        });
        let (faults, last_fault, costs) = (self.faults, self.last_fault.clone(), self.costs.clone());
        PolicyStatus { plugin: plugin.clone(), faults, last_fault, costs, warnings: warning.into_iter().collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_faults_that_come_close_together_are_too_many() {
        let (mut health, watchdog) = (Health::default(), Watchdog::default());
        let mut fail = |minute: i64| health.add_fault(String::new(), Time::from_millis(minute * 60_000), &watchdog);
        assert_eq!([0, 5, 10, 15, 19, 40].map(&mut fail), [false, false, false, false, true, false]);
    }

    #[test]
    fn percentiles_are_of_the_latest_rounds_and_the_longest_is_of_all() {
        let mut costs = Costs::default();
        assert_eq!(costs.percentile(99), Duration::ZERO);
        let times = [9999].into_iter().chain(1..=1000).map(Duration::from_millis);
        times.for_each(|time| costs.add(Cost { time, memory_bytes: 0 }));
        assert_eq!(
            [costs.percentile(50), costs.percentile(99), costs.longest].map(|it| it.as_millis()),
            [500, 990, 9999]
        );
    }
}
