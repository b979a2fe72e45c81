//! The signals of the zygote and its supervisors, which are let in only during a poll, and so cannot be missed.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, ppoll};
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

const STOPS: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// The kernel takes no longer timeout on every platform.
const MAX_TIMEOUT: Duration = Duration::from_hours(24);

#[derive(Clone, Default)]
pub(super) struct Signals {
    /// Whether this copy has taken an order to stop.
    pub(super) has_stopped: bool,
    is_told_to_stop: Arc<AtomicBool>,
    has_child_changed: Arc<AtomicBool>,
}

impl Signals {
    /// Dying of a signal would abandon the task. Handling them also undoes, for the task, any "ignore" that the agent
    /// inherited from a shell or from nohup.
    pub(super) fn take_over() -> io::Result<Self> {
        held().thread_block()?;
        let this = Self::default();
        for signal in STOPS {
            flag::register(signal as i32, this.is_told_to_stop.clone())?;
        }
        flag::register(SIGCHLD as i32, this.has_child_changed.clone())?;
        // The write of output that raises it fails too.
        flag::register(SIGXFSZ as i32, Arc::default())?;
        Ok(this)
    }

    pub(super) fn take_stop(&mut self) -> bool {
        let is_told = self.is_told_to_stop.swap(false, Ordering::SeqCst);
        // With `|=`, an optimised build by Rust 1.95 always stores true.
        if is_told {
            self.has_stopped = true;
        }
        is_told
    }

    pub(super) fn take_child_change(&self) -> bool {
        self.has_child_changed.swap(false, Ordering::SeqCst)
    }

    /// Waits for one of the files, any signal or the timeout. Returns whether a file is ready, in which case
    /// signals are left for the next call.
    pub(super) fn poll(&self, files: &mut [PollFd], timeout: Duration) -> io::Result<bool> {
        poll(files, timeout, SigSet::empty())
    }

    /// Lets in no order to stop, which every later supervisor would inherit from the zygote.
    pub(super) fn poll_or_child(&self, files: &mut [PollFd]) -> io::Result<bool> {
        poll(files, MAX_TIMEOUT, STOPS.into_iter().collect())
    }
}

/// A process that `start` starts has no signal blocked.
pub(super) fn unblocked<T>(start: impl FnOnce() -> T) -> io::Result<T> {
    held().thread_unblock()?;
    let started = start();
    // This cannot fail where unblocking has not, and must not lose a process that is running.
    let _ = held().thread_block();
    Ok(started)
}

/// Ends a poll from another thread.
pub(super) fn wake() {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::CHILD);
}

fn held() -> SigSet {
    STOPS.into_iter().chain([SIGCHLD]).collect()
}

fn poll(files: &mut [PollFd], timeout: Duration, blocked: SigSet) -> io::Result<bool> {
    match ppoll(files, Some(timeout.min(MAX_TIMEOUT).into()), Some(blocked)) {
        Ok(ready) => Ok(ready > 0),
        Err(Errno::EINTR) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}
