//! Copies one of a task's output streams to its file.
//!
//! The task gets a pipe and not the file itself, because `echo oops > /dev/stderr` opens the stream
//! again, and would empty a file.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use crate::user::{User, act_as};

/// With the task's processes gone, only an outsider that was handed the pipe can keep it open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Capture(Receiver<io::Result<()>>);

impl Capture {
    pub(super) fn start(path: &Path, user: Option<&User>) -> io::Result<(Self, PipeWriter)> {
        // The user may have put anything at the path, and can reopen only a pipe of their own.
        let (mut file, (mut reader, writer)) = act_as(user, || {
            let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            Ok((File::from(rustix::fs::open(path, flags, Mode::empty())?), io::pipe()?))
        })?;
        let (done, outcome) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let copied = io::copy(&mut reader, &mut file);
            if copied.is_err() {
                // A full disk should cost the task its output, not its life.
                let _ = io::copy(&mut reader, &mut io::sink());
            }
            done.send(copied.map(drop))
        })?;
        Ok((Self(outcome), writer))
    }

    /// Waits until what is still in the pipe has reached the file.
    pub(super) fn finish(self) -> io::Result<()> {
        self.0.recv_timeout(DRAIN_TIMEOUT).map_err(|_| io::Error::other("the stream was still open"))?
    }
}
