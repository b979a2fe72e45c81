//! Finding and killing a task's processes after its supervisor has died, when they all belong to init.

use std::collections::HashSet;
use std::time::Duration;

use procfs::process::LimitValue;
use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use uuid::Uuid;

use super::{Report, Start};
use crate::cgroup::Cgroup;
use crate::os::processes::{Process, ProcessId, ProcessTable, boot_id};

/// Marks are drawn from so many numbers that no two tasks have the same, and no administrator sets one by chance.
const MARKS: std::ops::Range<u64> = 1 << 61..1 << 62;

const MIN_SWEEP_INTERVAL: Duration = Duration::from_millis(5);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A random number that all of a task's processes carry as their soft `RLIMIT_LOCKS`.
///
/// Linux has not enforced that limit since 2.4.25. Unlike a group, a session, a variable or an open file, it is
/// kept by a daemon that sheds all it can, and anybody can read it in `/proc`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    limit: u64,
    supervisor: ProcessId,
}

impl Mark {
    /// Marks this process and all that it will start. It fails only if the hard limit has been lowered.
    pub(super) fn apply(supervisor: ProcessId) -> Option<Self> {
        // The system's randomness, because supervisors that start together might draw alike from a clock.
        let limit = MARKS.start + Uuid::new_v4().as_u64_pair().1 % (MARKS.end - MARKS.start);
        setrlimit(Resource::Locks, Rlimit { current: Some(limit), ..getrlimit(Resource::Locks) }).ok()?;
        Some(Self { limit, supervisor })
    }

    fn is_on(self, pid: Pid) -> bool {
        let limits = procfs::process::Process::new(pid.as_raw_pid()).and_then(|process| process.limits());
        limits.is_ok_and(|it| matches!(it.max_file_locks.soft_limit, LimitValue::Value(value) if value == self.limit))
    }
}

/// What a task's processes are known by.
#[derive(Clone, Default)]
pub(super) struct Orphans {
    is_from_another_boot: bool,
    mark: Option<Mark>,
    start: Option<Start>,
    pub(super) cgroup: Option<Cgroup>,
    /// The processes found so far. One that has shed the mark is known only by its parent or group, which may die first.
    found: HashSet<ProcessId>,
}

impl Orphans {
    /// Takes note of what a report says about the task's processes.
    pub(super) fn learn(&mut self, report: &Report) {
        match report {
            Report::Begun { boot_id: then, mark, cgroup, .. } => {
                self.is_from_another_boot = *then != boot_id();
                (self.mark, self.cgroup) = (*mark, cgroup.clone());
            }
            Report::Started(start) => self.start = Some(*start),
            Report::Killing(_) => {}
            Report::Ended(_) => *self = Self::default(),
        }
    }

    pub(super) fn is_from_another_boot(&self) -> bool {
        self.is_from_another_boot
    }

    /// Whether the supervisor is known to be dead from the process itself, and not just from its record.
    pub(super) fn has_supervisor_died(&self) -> bool {
        self.mark.is_some_and(|mark| !mark.supervisor.is_alive())
    }

    /// Returns once all are dead. Safe to cancel.
    pub(super) async fn kill_all(&mut self) {
        if let Some(cgroup) = self.cgroup.clone() {
            let _ = spawn_blocking(move || cgroup.destroy()).await;
        }
        let mut interval = MIN_SWEEP_INTERVAL;
        while !self.is_from_another_boot && (self.mark.is_some() || self.start.is_some()) {
            let known = self.clone();
            let alive = spawn_blocking(move || known.find()).await;
            if alive.as_ref().is_ok_and(Vec::is_empty) {
                return;
            }
            for process in alive.into_iter().flatten() {
                self.found.insert(process.id);
                if process.id.is_alive() {
                    let _ = kill_process(process.pid, Signal::KILL);
                }
            }
            sleep(interval).await;
            interval = MAX_SWEEP_INTERVAL.min(interval * 2);
        }
    }

    fn find(&self) -> Vec<Process> {
        let table = ProcessTable::read();
        // Without its leader, the group's id may be a stranger's by now.
        let leader = self.start.and_then(|start| table.iter().find(|process| process.id == start.leader()));
        let is_the_tasks = |process: &&Process| {
            self.found.contains(&process.id)
                || leader.is_some_and(|leader| leader.pid == process.group)
                || self.mark.is_some_and(|mark| mark.is_on(process.pid))
        };
        let mut found: HashSet<Pid> = HashSet::new();
        for process in table.iter().filter(is_the_tasks) {
            if found.insert(process.pid) {
                found.extend(table.descendants(process.pid).iter().map(|descendant| descendant.pid));
            }
        }
        // A task may have started this very agent.
        found.remove(&getpid());
        found.into_iter().filter_map(|pid| table.get(pid)).filter(|process| !process.is_dead).cloned().collect()
    }
}
