//! The machine's processes, as `/proc` shows them.

use std::collections::HashMap;
use std::fs;

use rustix::process::Pid;

#[derive(Debug, PartialEq)]
pub(crate) struct Process {
    pub(crate) pid: Pid,
    pub(crate) parent: Pid,
    pub(crate) group: Pid,
    /// Its own, and those of the children that it has reaped.
    pub(crate) cpu_ticks: u64,
    /// The part of those that was spent in the kernel.
    pub(crate) system_ticks: u64,
    pub(crate) resident_pages: u64,
    /// Since the boot. With the id, it tells a process from any other of that boot.
    pub(crate) start_ticks: u64,
}

/// Not every kernel lists a process's children, so finding them takes reading them all.
pub(crate) fn processes() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = parse_pid(entry.file_name().to_str()?)?;
        parse_stat(pid, &fs::read(entry.path().join("stat")).ok()?)
    })
}

pub(crate) fn start_ticks(pid: Pid) -> Option<u64> {
    Some(parse_stat(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)?.start_ticks)
}

/// New each time the machine starts.
pub(crate) fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

#[derive(Debug, Default)]
pub(crate) struct ProcessTable {
    by_pid: HashMap<Pid, Process>,
    children: HashMap<Pid, Vec<Pid>>,
}

impl ProcessTable {
    pub(crate) fn read() -> Self {
        let by_pid: HashMap<_, _> = processes().map(|process| (process.pid, process)).collect();
        let mut children = HashMap::<_, Vec<_>>::new();
        by_pid.values().for_each(|process| children.entry(process.parent).or_default().push(process.pid));
        Self { by_pid, children }
    }

    pub(crate) fn get(&self, pid: Pid) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    /// A supervisor's are all of its task's processes, because it adopts orphans.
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

/// Reads `PID (NAME) STATE PARENT GROUP ...`, where the name can hold any bytes.
fn parse_stat(pid: Pid, stat: &[u8]) -> Option<Process> {
    let stat = String::from_utf8_lossy(stat);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3).copied();
    let count = |number| -> u64 { field(number).and_then(|text| text.parse().ok()).unwrap_or(0) };
    Some(Process {
        pid,
        parent: parse_pid(field(4)?)?,
        group: parse_pid(field(5)?)?,
        cpu_ticks: (14..=17).map(count).fold(0, u64::saturating_add),
        system_ticks: count(15).saturating_add(count(17)),
        resident_pages: count(24),
        start_ticks: count(22),
    })
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().filter(|&pid| pid > 0).and_then(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        let [pid, parent, group] = [30, 10, 20].map(|pid| Pid::from_raw(pid).unwrap());
        let stat = b"30 (a\xff) S 1 1) S 10 20 10 0 -1 0 99 99 99 99 1 2 3 4 20 0 1 0 77 99 55 99";
        assert_eq!(
            parse_stat(pid, stat),
            Some(Process { pid, parent, group, cpu_ticks: 10, system_ticks: 6, resident_pages: 55, start_ticks: 77 })
        );
    }
}
