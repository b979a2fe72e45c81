//! The machine's processes, as `/proc` shows them.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::OnceLock;
use std::thread;

use nix::sys::time::TimeSpec;
use nix::time::{clock_getcpuclockid, clock_gettime};
use procfs::FromRead;
use procfs::process::{self, Stat};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

const PROC: &str = "/proc";
/// A process tree that never stops forking would otherwise be walked for ever.
const MAX_WALKS: usize = 4;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Process {
    pub(crate) pid: Pid,
    pub(crate) parent: Pid,
    pub(crate) group: Pid,
    /// The CPU time of the process and of the children that it has reaped.
    pub(crate) cpu_ticks: u64,
    /// The part of `cpu_ticks` that was spent in the kernel.
    pub(crate) system_ticks: u64,
    pub(crate) resident_pages: u64,
    pub(crate) id: ProcessId,
    /// Whether all of its threads have ended, and it only waits to be reaped.
    pub(crate) is_dead: bool,
}

/// Tells a process from any other of the same boot, and orders them by age.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ProcessId {
    /// Since the boot.
    pub(crate) ticks: u64,
    /// Ids count up, which orders the processes born within one tick.
    pub(crate) pid: i32,
}

impl ProcessId {
    /// An id that is later than every process's so far, and earlier than any to come. It is a new thread's.
    pub(crate) fn now() -> Option<Self> {
        let thread = thread::Builder::new().spawn(|| Stat::from_file("/proc/thread-self/stat").ok()).ok()?;
        thread.join().ok()?.as_ref().map(Self::of)
    }

    /// Whether the process still runs, and has not passed its id on.
    pub(crate) fn is_alive(self) -> bool {
        Pid::from_raw(self.pid.max(0)).and_then(Process::find).is_some_and(|now| now.id == self && !now.is_dead)
    }

    fn of(stat: &Stat) -> Self {
        Self { ticks: stat.starttime, pid: stat.pid }
    }
}

impl Process {
    pub(crate) fn find(pid: Pid) -> Option<Self> {
        Self::read(&process::Process::new(pid.as_raw_pid()).ok()?)
    }

    /// Returns nothing for a process that has gone, or is the kernel's.
    fn read(entry: &process::Process) -> Option<Self> {
        let stat = entry.stat().ok()?;
        let pid = |raw: i32| Pid::from_raw(raw.max(0));
        let system_ticks = stat.stime.saturating_add_signed(stat.cstime);
        Some(Self {
            pid: pid(stat.pid)?,
            parent: pid(stat.ppid)?,
            group: pid(stat.pgrp)?,
            cpu_ticks: stat.utime.saturating_add_signed(stat.cutime).saturating_add(system_ticks),
            system_ticks,
            resident_pages: stat.rss,
            id: ProcessId::of(&stat),
            is_dead: matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
        })
    }
}

/// New each time the machine starts.
pub fn boot_id() -> String {
    static ID: OnceLock<String> = OnceLock::new();
    ID.get_or_init(|| procfs::sys::kernel::random::boot_id().unwrap_or_default().trim().into()).clone()
}

/// The processes below `root`, each after its parent. Only a kernel that does not list a process's children
/// (`CONFIG_PROC_CHILDREN`) makes this read every process of the machine.
pub(crate) fn descendants(root: Pid) -> Vec<Process> {
    walk(Path::new(PROC), root).unwrap_or_else(|| ProcessTable::read().descendants(root).into_iter().cloned().collect())
}

/// Follows the processes below one. While none of them runs, none can fork or take memory, and a look at their CPU
/// clocks is all that it costs to know that.
#[derive(Default)]
pub(crate) struct Descendants {
    known: Vec<Pid>,
    /// The clocks as they stood just before the last walk.
    clocks: Vec<(Pid, Option<TimeSpec>)>,
}

impl Descendants {
    /// The live processes, unless all is as it was at the last call.
    pub(crate) fn if_changed(&mut self, root: Pid) -> Option<Vec<Process>> {
        let clock =
            |pid: Pid| clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.as_raw_pid())).and_then(clock_gettime);
        let clocks: Vec<_> = self.known.iter().map(|&pid| (pid, clock(pid).ok())).collect();
        if clocks == self.clocks && !clocks.is_empty() && clocks.iter().all(|(_, clock)| clock.is_some()) {
            return None;
        }
        let found: Vec<_> = descendants(root).into_iter().filter(|process| !process.is_dead).collect();
        (self.known, self.clocks) = (found.iter().map(|process| process.pid).collect(), clocks);
        Some(found)
    }
}

/// Returns nothing if the kernel has no lists of children.
fn walk(proc: &Path, root: Pid) -> Option<Vec<Process>> {
    let open = |pid: i32| process::Process::new_with_root(proc.join(pid.to_string())).ok();
    open(root.as_raw_pid())?.task_main_thread().ok()?.children().ok()?;
    let (mut found, mut seen) = (Vec::new(), HashSet::from([root.as_raw_pid()]));
    // A list can miss a child while another exits or is adopted, so the walk is repeated until it finds no more.
    for _ in 0..MAX_WALKS {
        let (known, mut visited, mut unvisited) = (found.len(), HashSet::new(), vec![root.as_raw_pid()]);
        while let Some(pid) = unvisited.pop() {
            let Some(entry) = open(pid).filter(|_| visited.insert(pid)) else { continue };
            if seen.insert(pid) {
                found.extend(Process::read(&entry));
            }
            let threads = entry.tasks().into_iter().flatten().flatten();
            unvisited.extend(threads.flat_map(|thread| thread.children().unwrap_or_default()).map(u32::cast_signed));
        }
        if found.len() == known {
            break;
        }
    }
    Some(found)
}

#[derive(Debug, Default)]
pub(crate) struct ProcessTable {
    by_pid: HashMap<Pid, Process>,
    children: HashMap<Pid, Vec<Pid>>,
}

impl ProcessTable {
    pub(crate) fn read() -> Self {
        let processes = process::all_processes().into_iter().flatten().flatten().filter_map(|it| Process::read(&it));
        let by_pid: HashMap<_, _> = processes.map(|process| (process.pid, process)).collect();
        let mut children = HashMap::<_, Vec<_>>::new();
        by_pid.values().for_each(|process| children.entry(process.parent).or_default().push(process.pid));
        Self { by_pid, children }
    }

    pub(crate) fn get(&self, pid: Pid) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Process> {
        self.by_pid.values()
    }

    /// A supervisor's descendants are all of its task's processes, because it adopts orphans.
    pub(crate) fn descendants(&self, root: Pid) -> Vec<&Process> {
        let (mut found, mut unvisited) = (Vec::new(), vec![root]);
        while let Some(pid) = unvisited.pop() {
            // The table is not a snapshot, so a reused id could close a loop through the root.
            for &child in self.children.get(&pid).into_iter().flatten().filter(|&&child| child != root) {
                found.extend(self.get(child));
                unvisited.push(child);
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Adds a process with a misleading name, and a thread for each list of children.
    fn add(proc: &Path, pid: i32, lists: &[&str]) {
        for (thread, list) in (pid..).zip(lists) {
            let dir = proc.join(format!("{pid}/task/{thread}"));
            fs::create_dir_all(&dir).unwrap();
            fs::write(dir.join("children"), list).unwrap();
        }
        let fields = format!(") S 1 1) S 10 20 10 0 -1 0 9 9 9 9 1 2 3 4 20 0 1 0 77 9 55{}", " 0".repeat(28));
        fs::write(
            proc.join(format!("{pid}/stat")),
            [format!("{pid} (").as_bytes(), b"\xff", fields.as_bytes()].concat(),
        )
        .unwrap();
    }

    #[test]
    fn a_walk_follows_every_threads_children_and_is_not_misled_by_a_name() {
        let proc = tempfile::tempdir().unwrap();
        for (pid, lists) in [(10, &["", "30 99 "][..]), (30, &["40 "]), (40, &["10 "]), (50, &[""])] {
            add(proc.path(), pid, lists);
        }
        let [root, group, pid] = [10, 20, 30].map(|pid| Pid::from_raw(pid).unwrap());
        let found = walk(proc.path(), root).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|process| process.id.pid)), [30, 40]);
        let (parent, id) = (root, ProcessId { ticks: 77, pid: 30 });
        assert_eq!(
            found[0],
            Process { pid, parent, group, cpu_ticks: 10, system_ticks: 6, resident_pages: 55, id, is_dead: false }
        );

        fs::remove_file(proc.path().join("10/task/10/children")).unwrap();
        assert_eq!(walk(proc.path(), root), None);
    }
}
