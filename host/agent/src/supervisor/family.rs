//! A task's processes, as their subreaper sees them.
//!
//! Signals go to children that have not been reaped yet, and to their groups, so that a process id
//! cannot have passed to a stranger. They are sent without checking for errors: a process may have
//! just ended, and there is nothing to do about one that is out of reach but wait.

use std::fs;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group, test_kill_process_group, wait,
};

pub(super) struct Family {
    /// The main process, which gave its id to the task's process group.
    leader: Pid,
    leader_status: Option<WaitStatus>,
}

impl Family {
    pub(super) fn new(leader: Pid) -> Self {
        Self { leader, leader_status: None }
    }

    pub(super) fn leader_status(&self) -> Option<WaitStatus> {
        self.leader_status
    }

    /// Collects the children that have ended, and returns whether any descendant is left.
    pub(super) fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.leader => _ = self.leader_status.get_or_insert(status),
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Asks the task's group to stop. The leader must not have been reaped.
    pub(super) fn terminate(&self) {
        let _ = kill_process_group(self.leader, Signal::TERM);
        // A stopped process could not act on it.
        let _ = kill_process_group(self.leader, Signal::CONT);
    }

    pub(super) fn has_group_ended(&self) -> bool {
        self.leader_status.is_some() && test_kill_process_group(self.leader) == Err(Errno::SRCH)
    }

    /// Kills one generation, whose own children are then adopted and die in the next call.
    pub(super) fn kill_children(&self) {
        let supervisor = getpid();
        for child in processes().filter(|process| process.parent == supervisor) {
            // Killing the group also catches a process that forks and exits faster than it is found.
            if child.group != supervisor {
                let _ = kill_process_group(child.group, Signal::KILL);
            }
            let _ = kill_process(child.pid, Signal::KILL);
        }
    }
}

#[derive(Debug, PartialEq)]
struct Process {
    pid: Pid,
    parent: Pid,
    group: Pid,
}

/// Not every kernel lists a process's children, so this reads them all. It runs only for tasks that
/// leave something behind.
fn processes() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = parse_pid(entry.file_name().to_str()?)?;
        parse_stat(pid, &fs::read(entry.path().join("stat")).ok()?)
    })
}

/// Reads `PID (NAME) STATE PARENT GROUP ...`, where the name can hold any bytes.
fn parse_stat(pid: Pid, stat: &[u8]) -> Option<Process> {
    let stat = String::from_utf8_lossy(stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(1);
    Some(Process { pid, parent: parse_pid(fields.next()?)?, group: parse_pid(fields.next()?)? })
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
        assert_eq!(parse_stat(pid, b"30 (a\xff) S 1 1) S 10 20 10 0"), Some(Process { pid, parent, group }));
    }
}
