//! Copies one of a task's output streams to its file.
//!
//! The task gets a pipe and not the file itself, because `echo oops > /dev/stderr` opens the stream
//! again, and would empty a file.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, ioctl_fionread};

use super::disk_guard::DiskGuard;
use crate::os::user::{User, act_as};

/// How long a file may take over what was left in its pipe.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long output waits for room on a disk that something else has filled. The task waits too, once its pipe is full.
const ROOM_TIMEOUT: Duration = Duration::from_mins(15);
const ROOM_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Capture {
    pipe: Arc<Pipe>,
    state: State,
}

enum State {
    /// Nothing has come so far.
    Silent,
    /// A thread copies. Its outcome comes when the pipe has ended, or as soon as a write has failed.
    Copying(Receiver<io::Result<()>>),
    /// The pipe has ended, and nothing came.
    Empty,
}

struct Pipe {
    reader: File,
    /// Whether all that has been read has been dealt with, and more is awaited.
    is_awaited: AtomicBool,
    /// It gets all that is read, until a write fails.
    copy: Option<File>,
    copy_failure: OnceLock<io::Error>,
    file: GuardedFile,
}

impl Read for &Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.is_awaited.store(true, Ordering::SeqCst);
        let length = (&self.reader).read(buffer);
        self.is_awaited.store(false, Ordering::SeqCst);
        // That is how a terminal says that nobody has it open any more.
        let length =
            length.or_else(|error| if Errno::from_io_error(&error) == Some(Errno::IO) { Ok(0) } else { Err(error) })?;
        if let Some(mut copy) = self.copy.as_ref().filter(|_| self.copy_failure.get().is_none()) {
            let _ = copy.write_all(&buffer[..length]).map_err(|error| self.copy_failure.set(error));
        }
        Ok(length)
    }
}

impl Capture {
    /// Reads from a pipe or a terminal.
    pub(super) fn open(
        reader: File,
        path: &Path,
        copy: Option<File>,
        user: Option<&User>,
        guard: DiskGuard,
    ) -> io::Result<Self> {
        // The user may have put anything at the path.
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = act_as(user, || Ok(File::from(rustix::fs::open(path, flags, Mode::empty())?)))?;
        let file = GuardedFile { file, guard, lacks_room: AtomicBool::new(false) };
        let pipe = Pipe { reader, is_awaited: AtomicBool::new(false), copy, copy_failure: OnceLock::new(), file };
        let mut capture = Self { pipe: Arc::new(pipe), state: State::Silent };
        // A terminal does not tell of all that is still on its way.
        if capture.pipe.reader.is_terminal() {
            capture.start_copying()?;
        }
        Ok(capture)
    }

    /// Whether somebody has to wait for the [`source`](Self::source), and then call [`attend`](Self::attend).
    pub(super) fn is_silent(&self) -> bool {
        matches!(self.state, State::Silent)
    }

    pub(super) fn source(&self) -> BorrowedFd<'_> {
        self.pipe.reader.as_fd()
    }

    /// The source has output, or else has ended.
    pub(super) fn attend(&mut self, has_output: bool) {
        if !has_output {
            self.state = State::Empty;
        } else if self.start_copying().is_err() {
            // The output keeps until there is a thread to be had.
            thread::sleep(ROOM_POLL_INTERVAL);
        }
    }

    fn start_copying(&mut self) -> io::Result<()> {
        let (pipe, (done, outcome)) = (self.pipe.clone(), mpsc::channel());
        thread::Builder::new().spawn(move || {
            let _ = done.send(io::copy(&mut io::BufReader::with_capacity(64 << 10, &*pipe), &mut &pipe.file).map(drop));
            // A bad disk should cost the task its output, not its life.
            io::copy(&mut &*pipe, &mut io::sink())
        })?;
        self.state = State::Copying(outcome);
        Ok(())
    }

    /// Why the copy lacks some of the output, if it does.
    pub(super) fn copy_failure(&self) -> Option<&io::Error> {
        self.pipe.copy_failure.get()
    }

    /// Waits until what is still in the pipe has reached the file. The task's processes must be gone. Only a
    /// kill cuts the wait for room short.
    pub(super) fn finish(&mut self, mut is_killed: impl FnMut() -> bool) -> io::Result<()> {
        if self.is_silent() && ioctl_fionread(&self.pipe.reader)? > 0 {
            self.start_copying()?;
        }
        let State::Copying(outcome) = &self.state else { return Ok(()) };
        let mut since = Instant::now();
        while since.elapsed() < DRAIN_TIMEOUT {
            match outcome.recv_timeout(DRAIN_POLL_INTERVAL) {
                // An outsider that was handed the pipe, such as ssh's control master, keeps it from ending.
                Err(RecvTimeoutError::Timeout) if self.is_drained()? => {
                    return outcome.try_recv().unwrap_or(Ok(()));
                }
                Err(RecvTimeoutError::Timeout) if self.pipe.file.lacks_room.load(Ordering::SeqCst) => {
                    if is_killed() {
                        return Err(io::Error::other("the disk was full"));
                    }
                    since = Instant::now();
                }
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome.map_err(io::Error::other)?,
            }
        }
        Err(io::Error::other("the file did not take it in time"))
    }

    fn is_drained(&self) -> io::Result<bool> {
        Ok(ioctl_fionread(&self.pipe.reader)? == 0 && self.pipe.is_awaited.load(Ordering::SeqCst))
    }
}

/// Takes nothing from a task that is filling the disk, and waits for room for any other.
struct GuardedFile {
    file: File,
    guard: DiskGuard,
    lacks_room: AtomicBool,
}

impl Write for &GuardedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let since = Instant::now();
        while !self.guard.forbids_writing() {
            let written = (&self.file).write(bytes);
            let lacks_room = written
                .as_ref()
                .is_err_and(|it| matches!(it.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded));
            self.lacks_room.store(lacks_room, Ordering::SeqCst);
            if !lacks_room || since.elapsed() >= ROOM_TIMEOUT {
                return written;
            }
            thread::sleep(ROOM_POLL_INTERVAL);
        }
        Err(io::Error::other("there was no room for it"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
