//! A task's processes, as their subreaper sees them.
//!
//! Signals go to children that have not been reaped yet, and to their groups, so that a process id
//! cannot have passed to a stranger. They are sent without checking for errors: a process may have
//! just ended, and there is nothing to do about one that is out of reach but wait.

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group, test_kill_process_group, wait,
};

use crate::processes::{ProcessTable, processes};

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

    /// Asks the group to stop, and then the processes that have left it. Those are not held by this
    /// process, and an id could pass to a stranger in the moment since it was read.
    pub(super) fn terminate_tree(&self) {
        let table = ProcessTable::read();
        self.terminate();
        for stray in table.descendants(getpid()).iter().filter(|it| it.group != self.leader) {
            let _ = kill_process(stray.pid, Signal::TERM);
            let _ = kill_process(stray.pid, Signal::CONT);
        }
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
