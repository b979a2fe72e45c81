//! What all actors share: the clock, the events to come, the dice and the fault rates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use apportion_core::Time;

use crate::counts::Counts;
use crate::dice::Dice;
use crate::{framework, network};

#[derive(Debug)]
pub(crate) enum Event {
    Whim,
    BeginRound,
    Commit,
    RestartMaster,
    Machine(usize, network::Event),
    Framework(usize, framework::Event),
}

/// Each is a chance in percent. The default is a calm.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Faults {
    pub(crate) slow_message: u32,
    pub(crate) repeated_message: u32,
    pub(crate) reordered_message: u32,
    pub(crate) delayed_commit: u32,
    pub(crate) failed_operation: u32,
    pub(crate) failed_task: u32,
    pub(crate) long_task: u32,
    pub(crate) invalid_call: u32,
    pub(crate) reused_name: u32,
    pub(crate) hoarded_offer: u32,
    pub(crate) missed_acknowledgement: u32,
}

impl Faults {
    pub(crate) fn new(dice: &mut Dice) -> Self {
        let mut rate = |most: u32| dice.pick(&[0, most / 5, most / 5, most]);
        Self {
            slow_message: rate(30),
            repeated_message: rate(30),
            reordered_message: rate(50),
            delayed_commit: rate(60),
            failed_operation: rate(40),
            failed_task: rate(20),
            long_task: 10 + rate(50),
            invalid_call: rate(25),
            reused_name: rate(50),
            hoarded_offer: rate(50),
            missed_acknowledgement: rate(50),
        }
    }
}

pub(crate) struct Stage {
    pub(crate) now: Time,
    pub(crate) dice: Dice,
    pub(crate) faults: Faults,
    pub(crate) is_calm: bool,
    pub(crate) counts: Counts,
    /// What tells apart each task that any agent has started.
    pub(crate) started: BTreeSet<String>,
    /// The ids of the jobs of which a task has been given up, and may be running. To retry one is to take that risk.
    pub(crate) doubtful_jobs: BTreeSet<String>,
    /// Those that are due at the same time come in the order in which they were scheduled.
    agenda: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
}

impl Stage {
    pub(crate) fn new(dice: Dice, faults: Faults) -> Self {
        let (now, counts, started, doubtful_jobs, agenda) = Default::default();
        Self { now, dice, faults, is_calm: false, counts, started, doubtful_jobs, agenda, scheduled: 0 }
    }

    pub(crate) fn at(&mut self, time: Time, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), event);
    }

    pub(crate) fn after(&mut self, delay: Duration, event: Event) {
        self.at(self.now + delay, event);
    }

    /// How long a message takes.
    pub(crate) fn latency(&mut self) -> Duration {
        let most = if self.dice.percent(self.faults.slow_message) { 4000 } else { 20 };
        self.dice.millis(1..=most)
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        self.agenda.first_key_value().map(|(&(time, _), _)| time)
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.agenda.pop_first().map(|(_, event)| event)
    }

    pub(crate) fn upcoming(&self) -> impl Iterator<Item = &Event> {
        self.agenda.values()
    }
}
