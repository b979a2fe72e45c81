//! A pseudo-terminal for a task.
//!
//! It is the controlling terminal of the supervisor's own session, in which the task's process group is put in the
//! foreground. So the task needs no session of its own, and its shell has job control.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::thread;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::pty::{posix_openpt, ptsname_r, unlockpt};
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process_group};
use rustix::termios::{SpecialCodeIndex, Winsize, tcgetattr, tcsetpgrp, tcsetwinsize};

use crate::os::user::{User, act_as};
use crate::spec::Terminal;

const END_INTERVAL: Duration = Duration::from_millis(250);

/// Returns our side and the task's.
pub(super) fn open(size: Terminal, user: Option<&User>) -> io::Result<(File, File)> {
    // It belongs to whoever opens it.
    let (ours, theirs) = act_as(user, || {
        let ours = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
        unlockpt(&ours)?;
        let theirs =
            File::options().read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits()).open(ptsname_r(&ours)?)?;
        Ok((File::from(OwnedFd::from(ours)), theirs))
    })?;
    ioctl_tiocsctty(&theirs)?;
    resize(&ours, size)?;
    Ok((ours, theirs))
}

/// The task may have used the terminal already, and been stopped for that. If this fails, it has ended.
pub(super) fn hand_to(ours: &File, group: Pid) {
    let _ = tcsetpgrp(ours, group).and_then(|()| kill_process_group(group, Signal::CONT));
}

pub(super) fn resize(ours: &File, Terminal { rows, columns }: Terminal) -> io::Result<()> {
    Ok(tcsetwinsize(ours, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

/// Keeps pressing Ctrl-D, since a terminal's input cannot be closed apart from its output. One press ends only one
/// read, and is lost if a shell then changes the terminal's mode.
pub(super) fn end_input(ours: &File) -> io::Result<()> {
    let ours = ours.try_clone()?;
    let press = move || (&ours).write_all(&[tcgetattr(&ours)?.special_codes[SpecialCodeIndex::VEOF]]);
    let keep_pressing = move || {
        while press().is_ok() {
            thread::sleep(END_INTERVAL);
        }
    };
    thread::Builder::new().spawn(keep_pressing).map(drop)
}
