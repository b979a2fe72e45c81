//! A task's processes, as their subreaper sees them.
//!
//! A process group never spans sessions, and the supervisor leads a session of its own, so the group of any of the
//! task's processes holds no stranger. Signals are sent without checking for errors: a process may have just
//! ended, and there is nothing to do about one that is out of reach but wait.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group, wait};

use crate::cgroup::Cgroup;
use crate::os::processes::{Process, ProcessId, descendants};

/// A stopped process could not act on SIGTERM alone.
const STOP_REQUEST: [Signal; 2] = [Signal::TERM, Signal::CONT];

const MIN_SWEEP_INTERVAL: Duration = Duration::from_millis(2);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct ProcessTree {
    /// The main process, which gave its id to the task's process group.
    leader: Pid,
    leader_status: Option<WaitStatus>,
    cgroup: Option<Cgroup>,
    is_leaders_group_terminated: bool,
    /// The processes that [`terminate_each`](Self::terminate_each) has asked to stop.
    terminated: HashSet<ProcessId>,
}

impl ProcessTree {
    pub(super) fn new(leader: Pid, cgroup: Option<Cgroup>) -> Self {
        Self { leader, cgroup, leader_status: None, is_leaders_group_terminated: false, terminated: HashSet::new() }
    }

    /// The live processes, each after its parent.
    pub(super) fn members() -> Vec<Process> {
        descendants(getpid()).into_iter().filter(|process| !process.is_dead).collect()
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

    /// Asks the main process's group to stop, unless that process has been reaped and its id may be a stranger's.
    pub(super) fn terminate_leaders_group(&mut self) {
        if self.leader_status.is_none() {
            self.is_leaders_group_terminated = true;
            terminate_group(self.leader);
        }
    }

    /// Tells the main process's group that its terminal has gone. An interactive shell ignores SIGTERM.
    pub(super) fn hang_up(&self) {
        if self.leader_status.is_none() {
            let _ = kill_process_group(self.leader, Signal::HUP);
        }
    }

    /// Asks all that have not been asked to stop. What has been started since the kill `began` is a handler's way
    /// of tidying up, and is left to it.
    pub(super) fn terminate_rest(&mut self, began: Option<ProcessId>) {
        let mut members = Self::members();
        members.retain(|process| began.is_none_or(|began| process.id < began));
        if !self.is_leaders_group_terminated {
            return self.terminate_each(&members);
        }
        // A signal to a whole group also reaches a child that is being forked just then.
        let mut groups = HashSet::from([self.leader]);
        for process in members.iter().rev() {
            if process.group == getpid() {
                self.terminate_each([process]);
            } else if groups.insert(process.group) {
                terminate_group(process.group);
            }
        }
    }

    /// Asks these to stop, unless they have been asked. Children come first, because the kernel hangs up on a
    /// stopped group that loses its parent.
    pub(super) fn terminate_each<'a>(
        &mut self,
        members: impl IntoIterator<Item = &'a Process, IntoIter: DoubleEndedIterator>,
    ) {
        for process in members.into_iter().rev().filter(|process| self.terminated.insert(process.id)) {
            STOP_REQUEST.into_iter().for_each(|signal| _ = kill_process(process.pid, signal));
        }
    }

    /// Returns once no process is left.
    pub(super) fn kill_all(&mut self) {
        self.cgroup.iter().for_each(Cgroup::kill);
        if self.leader_status.is_none() {
            let _ = kill_process_group(self.leader, Signal::KILL);
        }
        let mut interval = MIN_SWEEP_INTERVAL;
        while self.reap() {
            sleep(interval);
            interval = MAX_SWEEP_INTERVAL.min(interval * 2);
            for process in if self.reap() { descendants(getpid()) } else { Vec::new() } {
                // Killing the group also catches a process that forks and exits faster than it is found.
                if process.group != getpid() {
                    let _ = kill_process_group(process.group, Signal::KILL);
                }
                let _ = kill_process(process.pid, Signal::KILL);
            }
        }
    }
}

fn terminate_group(group: Pid) {
    STOP_REQUEST.into_iter().for_each(|signal| _ = kill_process_group(group, signal));
}
