//! Measures all that a task has taken.
//!
//! The kernel knows the CPU time of every process that has been reaped, but only the peak memory of the largest. So
//! the memory of several together is sampled, and a peak that falls between two samples may be missed.

use std::time::{Duration, Instant, SystemTime};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rustix::process::getpid;

use super::usage::{charged_bytes, resident_bytes};
use crate::isolation::Measured;
use crate::os::processes::Descendants;

/// Samples get rarer as the task gets older, so that a short one is seen and a long one costs nothing.
const MIN_INTERVAL: Duration = Duration::from_millis(200);
const MAX_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Meter {
    started: Instant,
    next_sample: Duration,
    peak_bytes: u64,
    members: Descendants,
    /// That of the supervisor's earlier tasks.
    cpu_time_before: Duration,
}

impl Meter {
    pub(super) fn start() -> Self {
        Self {
            started: Instant::now(),
            next_sample: MIN_INTERVAL,
            peak_bytes: 0,
            members: Descendants::default(),
            cpu_time_before: reaped_cpu_time().unwrap_or_default(),
        }
    }

    /// The kernel's peak cannot be reset, and would hide that of a later task which stayed below it.
    pub(super) fn can_start_afresh() -> bool {
        largest_reaped_bytes() == Some(0)
    }

    pub(super) fn run_time(&self) -> Duration {
        self.started.elapsed()
    }

    /// Takes a sample if one is due, and returns the time until the next.
    pub(super) fn sample(&mut self) -> Duration {
        if self.run_time() >= self.next_sample {
            let members = self.members.if_changed(getpid()).unwrap_or_default();
            // Resident memory is cheaper to read and never less, but counts the pages that forks share many times.
            if members.iter().map(resident_bytes).sum::<u64>() > self.peak_bytes {
                self.peak_bytes = self.peak_bytes.max(members.iter().map(charged_bytes).sum());
            }
            self.next_sample = self.run_time() + (self.run_time() / 10).clamp(MIN_INTERVAL, MAX_INTERVAL);
        }
        self.next_sample.saturating_sub(self.run_time())
    }

    /// Every process must have been reaped.
    pub(super) fn finish(&self) -> Option<Measured> {
        Some(Measured {
            ended_at: SystemTime::now(),
            run_time: self.run_time(),
            cpu_time: reaped_cpu_time()?.saturating_sub(self.cpu_time_before),
            peak_bytes: self.peak_bytes.max(largest_reaped_bytes()?),
        })
    }
}

fn reaped_cpu_time() -> Option<Duration> {
    let reaped = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
    Some(Duration::from_micros((reaped.user_time() + reaped.system_time()).num_microseconds().unsigned_abs()))
}

/// A child's peak starts from that of the supervisor, whose copy it was at first. One that stays there counts as 0.
fn largest_reaped_bytes() -> Option<u64> {
    let (reaped, own) = (getrusage(UsageWho::RUSAGE_CHILDREN).ok()?, getrusage(UsageWho::RUSAGE_SELF).ok()?);
    Some(if reaped.max_rss() > own.max_rss() { reaped.max_rss().unsigned_abs() << 10 } else { 0 })
}
