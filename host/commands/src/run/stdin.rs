//! The command's own standard input.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::thread;
use std::time::Duration;

use rustix::fs::{FileType, Mode, OFlags, fstat, stat};
use rustix::io::ioctl_fionread;
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use tokio::sync::mpsc;

const MAX_CHUNK_BYTES: usize = 64 * 1024;
const TERMINAL_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Whether there may be anything to read. The runtime puts `/dev/null` in the place of a closed stdin.
pub(super) fn may_have_input() -> bool {
    let Ok(stdin) = fstat(io::stdin()) else { return false };
    let is_null = stat("/dev/null").is_ok_and(|null| null.st_rdev == stdin.st_rdev);
    !(is_null && FileType::from_raw_mode(stdin.st_mode) == FileType::CharacterDevice)
}

/// Whether a pipe or a file has bytes ready. It takes none of them.
pub(super) fn has_unread_input() -> bool {
    !io::stdin().is_terminal() && ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes != 0)
}

/// Reads on a thread of its own, one chunk ahead. An empty chunk is the end.
pub(super) fn read() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel(1);
    thread::spawn(move || {
        let (terminal, mut buffer) = (controlling_terminal(), vec![0; MAX_CHUNK_BYTES]);
        loop {
            let outcome = match &terminal {
                // From the background, a read would have the whole command stopped by SIGTTIN.
                Some(terminal) if tcgetpgrp(terminal).is_ok_and(|foreground| foreground != getpgrp()) => {
                    Err(io::ErrorKind::WouldBlock.into())
                }
                Some(terminal) => (&*terminal).read(&mut buffer),
                None => io::stdin().read(&mut buffer),
            };
            match outcome {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => thread::sleep(TERMINAL_POLL_INTERVAL),
                outcome => {
                    let is_last = !matches!(outcome, Ok(1..));
                    if sender.blocking_send(outcome.map(|length| buffer[..length].to_vec())).is_err() || is_last {
                        return;
                    }
                }
            }
        }
    });
    chunks
}

/// Opens stdin anew if it is the controlling terminal, so that reads need not block and the shell's own stay as they
/// are. A blocked read would go on after Ctrl-Z and `bg`, and be stopped then.
fn controlling_terminal() -> Option<File> {
    tcgetpgrp(io::stdin()).ok()?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open("/dev/tty", flags, Mode::empty()).ok().map(File::from)
}
