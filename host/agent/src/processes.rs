//! The machine's processes, as `/proc` shows them.

use std::fs;

use rustix::process::Pid;

#[derive(Debug, PartialEq)]
pub(crate) struct Process {
    pub(crate) pid: Pid,
    pub(crate) parent: Pid,
    pub(crate) group: Pid,
    /// Its own, and those of the children that it has reaped.
    pub(crate) cpu_ticks: u64,
    pub(crate) resident_pages: u64,
}

/// Not every kernel lists a process's children, so finding them takes reading them all.
pub(crate) fn processes() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = parse_pid(entry.file_name().to_str()?)?;
        parse_stat(pid, &fs::read(entry.path().join("stat")).ok()?)
    })
}

/// Reads `PID (NAME) STATE PARENT GROUP ...`, where the name can hold any bytes.
fn parse_stat(pid: Pid, stat: &[u8]) -> Option<Process> {
    let stat = String::from_utf8_lossy(stat);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3).copied();
    let count = |number| field(number).and_then(|text| text.parse().ok()).unwrap_or(0);
    Some(Process {
        pid,
        parent: parse_pid(field(4)?)?,
        group: parse_pid(field(5)?)?,
        cpu_ticks: (14..=17).map(count).fold(0, u64::saturating_add),
        resident_pages: count(24),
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
        let stat = b"30 (a\xff) S 1 1) S 10 20 10 0 -1 0 99 99 99 99 1 2 3 4 20 0 1 0 99 99 55 99";
        assert_eq!(parse_stat(pid, stat), Some(Process { pid, parent, group, cpu_ticks: 10, resident_pages: 55 }));
    }
}
