//! The supervisor's part in a task's limits: it starts the task within them, and tells what they have done to it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::cgroup::{Cgroup, Placement};
use crate::isolation::{Ending, Measured};
use crate::kill::Cause;
use crate::limits::{BYTES_PER_MIB, Terms};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Confinement {
    pub(super) placement: Option<Placement>,
    pub(super) standing: Standing,
}

/// Who goes first when the machine runs out of memory.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Standing {
    #[default]
    Ordinary,
    Revocable,
    NamesNoMemory,
}

impl Standing {
    pub(super) fn of(terms: &Terms) -> Self {
        match terms.memory_mib {
            None => Self::NamesNoMemory,
            Some(_) if terms.is_revocable => Self::Revocable,
            Some(_) => Self::Ordinary,
        }
    }

    /// A process that `start` starts inherits the standing, and the supervisor keeps its own.
    pub(super) fn pass_on<T>(self, start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        // The kernel kills the largest process, after adding this many thousandths of all memory to its size.
        let adjustment = match self {
            Self::Ordinary => return start(),
            Self::Revocable => "900",
            Self::NamesNoMemory => "1000",
        };
        // Some sandboxes have no such file, and the task can run all the same.
        let Ok(mut file) = File::options().read(true).write(true).open("/proc/self/oom_score_adj") else {
            return start();
        };
        let mut own = [0; 8];
        let length = file.read(&mut own)?;
        let _ = file.write_at(adjustment.as_bytes(), 0);
        let started = start();
        let _ = file.write_at(&own[..length], 0);
        started
    }
}

/// Has the command join a cgroup before its program runs.
pub(super) fn start_in(cgroup: &Cgroup, command: &mut Command) -> io::Result<()> {
    let entrance = cgroup.entrance()?;
    #[allow(unsafe_code, reason = "there is no safe way to act between fork and exec")]
    // SAFETY: This makes one system call, and allocates nothing.
    unsafe {
        // Only the error's number gets out, and this one is not taken for a fault of the program's.
        command.pre_exec(move || (&entrance).write_all(b"0").map_err(|_| Errno::IO.into()));
    }
    Ok(())
}

impl Confinement {
    pub(super) fn cgroup(&self) -> Option<&Cgroup> {
        self.placement.as_ref().map(|placement| &placement.own)
    }

    /// Says so if the kernel has killed the task at its memory limit.
    pub(super) fn overuse(&self) -> Option<Cause> {
        let limited = &self.placement.as_ref().filter(|_| self.was_killed_for_memory())?.limited;
        let limit = limited.number("memory.max").filter(|_| limited.counter("memory.events", "oom") > 0)?;
        let mib = |bytes| (bytes as f64 / BYTES_PER_MIB).ceil();
        Some(Cause::Memory { limit_mib: mib(limit), used_mib: mib(limited.number("memory.peak").unwrap_or(limit)) })
    }

    fn was_killed_for_memory(&self) -> bool {
        self.cgroup().is_some_and(|cgroup| cgroup.counter("memory.events", "oom_kill") > 0)
    }

    /// Adds what the cgroup knows to the ending of a task whose processes are gone.
    pub(super) fn amend(&self, ending: &mut Ending, was_ordered_to_end: bool) {
        let Some(Placement { own, limited }) = &self.placement else { return };
        if let Some(Measured { cpu_time, peak_bytes, .. }) = &mut ending.measured {
            *cpu_time = Duration::from_micros(own.counter("cpu.stat", "usage_usec")).max(*cpu_time);
            // The peak includes cached files, which a task does not need memory for.
            let cached = own.counter("memory.stat", "file").saturating_sub(own.counter("memory.stat", "shmem"));
            *peak_bytes = own.number("memory.peak").unwrap_or(0).saturating_sub(cached).max(*peak_bytes);
        }
        if self.was_killed_for_memory() {
            // A shell may have outlived its child just long enough to exit.
            ending.exit_code.take_if(|code| *code == 0);
            if !was_ordered_to_end {
                ending.is_lost = self.standing != Standing::NamesNoMemory;
                ending.message += "; the machine ran out of memory";
                ending.message += if ending.is_lost { "" } else { ", and tasks that name none go first" };
            }
        } else if ending.exit_code != Some(0)
            && limited.counter("pids.events", "max") > 0
            && let Some(limit) = limited.number("pids.max")
        {
            ending.message += &format!("; it had reached its limit of {limit} processes and threads");
        }
    }
}
