//! Sees a task that has started to the end of its last process.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Signal, WaitStatus, kill_process};

use super::Report;
use super::confinement::Confinement;
use super::events::{Event, Events};
use super::leftovers::Leftovers;
use super::meter::Meter;
use super::tree::ProcessTree;
use crate::isolation::Measured;
use crate::kill::{Cause, KillOrder};
use crate::limits::TimeLimit;
use crate::os::processes::{Process, ProcessId};
use crate::spec::{ProcessSpec, STDERR, STDOUT};

/// How long leftovers may run after the main process's exit, or after their last output.
const LINGER: Duration = Duration::from_secs(3);
/// A monitor that prints a line now and then would otherwise linger for ever.
const MAX_LINGER: Duration = Duration::from_secs(15);
/// Leftovers that print more than this in [`LINGER`] are no monitor, and are in the middle of delivering something.
const BULK_BYTES: u64 = 1 << 20;
/// How much longer filters may take. One that is idle may be waiting for the network, with output still in hand.
const MAX_FILTER_TIME: Duration = Duration::from_secs(120);

/// Most tasks are gone this soon after SIGTERM to their group, which saves the search for other groups.
const SEARCH_DELAY: Duration = Duration::from_millis(50);
/// Only a child's death raises a signal. Anything else is looked for this often.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How far apart a shutdown may signal a task and its supervisor. It stops the agent first, so this wait delays
/// no report.
const SHUTDOWN_SKEW: Duration = Duration::from_secs(2);
/// The skew while the agent is still there, for a task that has died of one of a shutdown's signals.
const BROADCAST_SKEW: Duration = Duration::from_millis(250);

/// What became of a task's processes, apart from the main one's status.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    /// All ended by themselves.
    Exited,
    /// The main process ended, and left behind others that had to be stopped.
    LeftBehind,
    /// Leftovers had to be stopped while they were still delivering output.
    CutShort,
    /// The task waited for input that will never come.
    Starved,
    /// The cause has been reported.
    Killed,
}

enum Interruption {
    Kill(KillOrder),
    Starved,
}

pub(super) struct Watch<'a> {
    pub(super) spec: &'a ProcessSpec,
    pub(super) confinement: &'a Confinement,
    pub(super) events: &'a mut Events,
    pub(super) tree: ProcessTree,
    /// The inode of the task's standard input, if that is a pipe.
    pub(super) input: Option<u64>,
    pub(super) time_limit: Option<TimeLimit>,
    pub(super) meter: Meter,
}

impl Watch<'_> {
    /// Returns once no process is left, with the main one's status.
    pub(super) fn run(mut self) -> (Option<WaitStatus>, Exit, Option<Measured>) {
        let mut exit = self.let_run().unwrap_or_else(|interruption| self.stop(interruption));
        self.tree.kill_all();
        let measured = self.meter.finish();
        if exit != Exit::Killed
            && let Some(cause) =
                self.confinement.overuse().or_else(|| self.is_machine_shutting_down().then_some(Cause::Signal))
        {
            self.events.link.report(&Report::Killing(cause));
            exit = Exit::Killed;
        }
        (self.tree.leader_status(), exit, measured)
    }

    fn let_run(&mut self) -> Result<Exit, Interruption> {
        while self.tree.reap() && self.tree.leader_status().is_none() {
            let time_left = self.time_limit.map(|it| (it.time_limit.saturating_sub(self.meter.run_time()), it.order()));
            if let Some((Duration::ZERO, order)) = time_left {
                return Err(Interruption::Kill(order));
            }
            let pause = self.meter.sample().min(time_left.map_or(Duration::MAX, |(left, _)| left));
            self.next_event(pause)?;
        }
        // A check's leftovers have no output to deliver, and its answer is wanted at once.
        if !self.tree.reap() || self.spec.discards_output {
            return Ok(Exit::Exited);
        }
        let is_printing_in_bulk = self.linger()?;
        if !self.tree.reap() {
            return Ok(Exit::Exited);
        }
        // The others go first, since they may be what keeps the filters' input open.
        let Leftovers { filters, others } = Leftovers::survey(self.input);
        self.terminate(&others)?;
        let is_filtering = || filters.iter().any(|filter| filter.id.is_alive());
        self.wait(MAX_FILTER_TIME, || !is_filtering())?;
        let is_cut_short = if filters.is_empty() { is_printing_in_bulk } else { self.tree.reap() && is_filtering() };
        let rest = if self.tree.reap() { ProcessTree::members() } else { Vec::new() };
        self.terminate(&rest)?;
        Ok(match is_cut_short {
            true => Exit::CutShort,
            false if others.is_empty() && rest.is_empty() => Exit::Exited,
            false => Exit::LeftBehind,
        })
    }

    /// Gives leftovers their moment. Returns whether they were still printing in bulk at its end.
    fn linger(&mut self) -> Result<bool, Interruption> {
        let sandbox = &self.spec.sandbox;
        let size = |name| fs::metadata(sandbox.join(name)).map_or(0, |file| file.len());
        let since = Instant::now();
        // What the main process wrote last may still be on its way to the files.
        self.wait(POLL_INTERVAL, || false)?;
        loop {
            let before = size(STDOUT) + size(STDERR);
            self.wait(LINGER, || false)?;
            let printed = (size(STDOUT) + size(STDERR)).saturating_sub(before);
            if printed == 0 || since.elapsed() >= MAX_LINGER || !self.tree.reap() {
                return Ok(printed > BULK_BYTES);
            }
        }
    }

    /// Gives these leftovers SIGTERM, the task's grace period and SIGKILL.
    fn terminate(&mut self, leftovers: &[Process]) -> Result<(), Interruption> {
        let survivors = || leftovers.iter().filter(|process| process.id.is_alive());
        self.tree.terminate_each(leftovers);
        self.wait(self.spec.kill_grace, || survivors().next().is_none())?;
        survivors().for_each(|process| _ = kill_process(process.pid, Signal::KILL));
        Ok(())
    }

    /// Gives every process SIGTERM and the grace period, if there is one.
    fn stop(&mut self, interruption: Interruption) -> Exit {
        let (cause, mut grace) = match interruption {
            Interruption::Kill(it) => (Some(it.cause), it.grace.unwrap_or(self.spec.kill_grace).min(it.max_grace)),
            Interruption::Starved => (None, self.spec.kill_grace),
        };
        let began = ProcessId::now();
        if !grace.is_zero() {
            self.tree.terminate_leaders_group();
            if self.spec.terminal.is_some() {
                self.tree.hang_up();
            }
        }
        cause.into_iter().for_each(|cause| self.events.link.report(&Report::Killing(cause)));
        if !grace.is_zero() {
            self.wait_out(&mut grace, SEARCH_DELAY);
            if self.tree.reap() {
                self.tree.terminate_rest(began);
            }
            self.wait_out(&mut grace, Duration::MAX);
        }
        if cause.is_some() { Exit::Killed } else { Exit::Starved }
    }

    /// Waits for the last process to end, within `limit` and a grace period that further kills may shorten.
    fn wait_out(&mut self, grace: &mut Duration, limit: Duration) {
        let since = Instant::now();
        while self.tree.reap()
            && let Some(left) = limit.min(*grace).checked_sub(since.elapsed())
        {
            if let Err(Interruption::Kill(order)) = self.next_event(left) {
                *grace = order.max_grace.min(*grace);
            }
        }
    }

    /// Waits until no process is left, `is_done` holds or `limit` has passed.
    fn wait(&mut self, limit: Duration, is_done: impl Fn() -> bool) -> Result<(), Interruption> {
        let since = Instant::now();
        while self.tree.reap()
            && !is_done()
            && let Some(left) = limit.checked_sub(since.elapsed())
        {
            self.next_event(left.min(POLL_INTERVAL))?;
        }
        Ok(())
    }

    fn next_event(&mut self, limit: Duration) -> Result<(), Interruption> {
        match self.events.next(limit) {
            Some(Event::Kill(order)) => Err(Interruption::Kill(order)),
            Some(Event::SetTimeLimit(limit)) => {
                self.time_limit = Some(limit);
                Ok(())
            }
            // Leftovers are on their way out in any case.
            Some(Event::Starved) if self.tree.leader_status().is_none() => Err(Interruption::Starved),
            _ => Ok(()),
        }
    }

    /// A shutdown signals every process, in any order. So a task that seems to have ended by itself has not, if
    /// its supervisor gets a signal at about the same time. SIGKILL leaves no report, and the task is then lost.
    fn is_machine_shutting_down(&mut self) -> bool {
        let is_signal = |event: &Event| matches!(event, Event::Kill(KillOrder { cause: Cause::Signal, .. }));
        // This also finds out whether the agent is still there.
        if self.events.any(Duration::ZERO, is_signal) {
            return true;
        }
        let status = self.tree.leader_status();
        // A shell passes on its child's death as an exit code.
        let signal = status.and_then(|it| it.terminating_signal().or(it.exit_status().map(|code| code - 128)));
        let skew = match signal.and_then(Signal::from_named_raw) {
            _ if !self.events.link.has_agent() => SHUTDOWN_SKEW,
            Some(Signal::TERM | Signal::HUP | Signal::KILL) => BROADCAST_SKEW,
            _ => return false,
        };
        self.events.any(skew, is_signal)
    }
}
