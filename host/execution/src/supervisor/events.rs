//! The one place where a supervisor waits.
//!
//! A task that prints nothing needs no second thread. Whatever can block, such as writing output or walking a sandbox,
//! gets a thread when there is something for it to do.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};

use super::Order;
use super::agent_link::AgentLink;
use super::capture::Capture;
use super::disk_guard::DiskGuard;
use super::signals::{self, Signals};
use crate::kill::{Cause, KillOrder};
use crate::limits::TimeLimit;

pub(super) enum Event {
    ChildChanged,
    Fetched(io::Result<()>),
    Kill(KillOrder),
    SetTimeLimit(TimeLimit),
    /// The task is blocked on input that nobody is going to send.
    Starved,
}

/// How other threads tell the first.
#[derive(Clone)]
pub(super) struct Notifier(Sender<Event>);

impl Notifier {
    pub(super) fn send(&self, event: Event) {
        let _ = self.0.send(event);
        signals::wake();
    }
}

pub(super) struct Events {
    pub(super) link: AgentLink,
    pub(super) guard: DiskGuard,
    pub(super) captures: Vec<Capture>,
    pub(super) signals: Signals,
    notices: Option<(Notifier, Receiver<Event>)>,
}

impl Events {
    pub(super) fn new(link: AgentLink, signals: Signals) -> Self {
        Self { link, guard: DiskGuard::default(), captures: Vec::new(), signals, notices: None }
    }

    pub(super) fn notifier(&mut self) -> Notifier {
        let open = || {
            let (sender, receiver) = mpsc::channel();
            (Notifier(sender), receiver)
        };
        self.notices.get_or_insert_with(open).0.clone()
    }

    /// Returns nothing only if `limit` has passed and no event is left.
    pub(super) fn next(&mut self, limit: Duration) -> Option<Event> {
        let (since, mut is_over) = (Instant::now(), false);
        loop {
            if let Some(event) = self.take() {
                return Some(event);
            }
            if is_over {
                return None;
            }
            let left = limit.saturating_sub(since.elapsed());
            is_over = !self.wait(left) && left.is_zero();
        }
    }

    /// Whether such an event has come, or comes within `limit`. All before it are dropped.
    pub(super) fn any(&mut self, limit: Duration, is_it: impl Fn(&Event) -> bool) -> bool {
        let since = Instant::now();
        std::iter::from_fn(|| self.next(limit.saturating_sub(since.elapsed()))).any(|event| is_it(&event))
    }

    fn take(&mut self) -> Option<Event> {
        if self.signals.take_stop() {
            return Some(Event::Kill(KillOrder::new(Cause::Signal)));
        }
        if self.guard.take_blame() {
            return Some(Event::Kill(KillOrder::at_once(Cause::Disk)));
        }
        let order = self.link.take_order().map(|order| match order {
            Order::Kill(order) => Event::Kill(order),
            Order::SetTimeLimit(limit) => Event::SetTimeLimit(limit),
        });
        let noticed = order.or_else(|| self.notices.as_ref()?.1.try_recv().ok());
        noticed.or_else(|| self.signals.take_child_change().then_some(Event::ChildChanged))
    }

    /// Returns whether there was a file to attend to.
    fn wait(&mut self, limit: Duration) -> bool {
        self.link.flush();
        self.link.listen_if_due();
        let timeout = limit.min(self.link.patience()).min(self.guard.tick());
        let silent: Vec<_> = self.captures.iter_mut().filter(|capture| capture.is_silent()).collect();
        let files = silent.iter().map(|capture| capture.source()).chain(self.link.source());
        let mut files: Vec<_> = files.map(|file| PollFd::new(file, PollFlags::POLLIN)).collect();
        // It fails only for lack of memory, and the next try may not.
        if !self.signals.poll(&mut files, timeout).unwrap_or(false) {
            return false;
        }
        let ready: Vec<_> = files.iter().map(|file| file.revents().unwrap_or(PollFlags::empty())).collect();
        if ready.get(silent.len()).is_some_and(|flags| !flags.is_empty()) {
            self.link.attend();
        }
        for (capture, flags) in silent.into_iter().zip(ready).filter(|(_, flags)| !flags.is_empty()) {
            capture.attend(flags.contains(PollFlags::POLLIN));
        }
        true
    }
}
