//! A supervisor's connection to one agent after another.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use super::{Order, Report, Startup, StateDir, to_line};
use crate::isolation::Recovery;
use crate::kill::{Cause, KillOrder};
use crate::os::log::Log;

/// How often a supervisor with no agent checks that one could still come.
const REACH_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A task that ends sooner than this, and keeps its agent, is spared the making of a socket for the next agent.
const LISTEN_DELAY: Duration = Duration::from_millis(100);

pub(super) struct AgentLink {
    agent: Option<UnixStream>,
    /// When the last agent left, until another comes or the task is given up.
    waiting_since: Option<Instant>,
    /// What has come of orders and has not been taken.
    unread: VecDeque<u8>,
    /// Every report so far, for the next agent, and how much of that the present one has been sent.
    reports: Vec<u8>,
    sent: usize,
    record: Option<Record>,
}

/// How the supervisor is found again.
struct Record {
    state_dir: StateDir,
    timeout: Duration,
    log: Log,
    listener: Option<UnixListener>,
    listen_at: Instant,
}

impl AgentLink {
    /// Reads what the first agent has to say first.
    pub(super) fn new(agent: UnixStream) -> io::Result<(Self, Startup)> {
        let (mut reader, mut line) = (BufReader::new(agent), Vec::new());
        reader.read_until(b'\n', &mut line)?;
        let (unread, agent) = (reader.buffer().to_vec().into(), Some(reader.into_inner()));
        let link = Self { agent, waiting_since: None, unread, reports: Vec::new(), sent: 0, record: None };
        Ok((link, serde_json::from_slice(&line)?))
    }

    /// Records `first`, or fails. Without `recovery`, the loss of the agent is an order to kill.
    pub(super) fn open(&mut self, first: &Report, recovery: Option<Recovery>) -> io::Result<()> {
        if let Some(Recovery { state_dir, timeout }) = recovery {
            let state_dir = StateDir::new(&state_dir);
            self.record = Some(Record {
                log: state_dir.log()?,
                listener: None,
                listen_at: Instant::now() + LISTEN_DELAY,
                state_dir,
                timeout,
            });
        }
        self.add(first)
    }

    pub(super) fn has_agent(&self) -> bool {
        self.agent.is_some()
    }

    /// The task must be seen to its end even if the disk is full and no agent is there to hear of it.
    pub(super) fn report(&mut self, report: &Report) {
        let _ = self.add(report);
        self.flush();
    }

    /// Has the reports outlast a power cut, unless an agent has heard them and will see to that.
    pub(super) fn close(self) -> Option<UnixStream> {
        if let (None, Some(record)) = (&self.agent, self.record) {
            let _ = record.state_dir.sync();
        }
        self.agent
    }

    /// Has anything else that the agent sends fail. Call it before the last report, after which it may send a task.
    pub(super) fn refuse_requests(&self) {
        self.agent.iter().for_each(|agent| drop(agent.shutdown(Shutdown::Read)));
    }

    /// Until this succeeds, the next agent waits.
    pub(super) fn listen_if_due(&mut self) {
        if let Some(record) = self.record.as_mut().filter(|record| record.listener.is_none())
            && (self.agent.is_none() || record.listen_at <= Instant::now())
        {
            (record.listener, record.listen_at) =
                (record.state_dir.listen().ok(), Instant::now() + REACH_CHECK_INTERVAL);
        }
    }

    /// Sends what the agent has yet to hear.
    pub(super) fn flush(&mut self) {
        if let Some(agent) = self.agent.as_mut().filter(|_| self.sent < self.reports.len()) {
            // An agent that has left may have sent an order first, so its socket is still read.
            let _ = agent.write_all(&self.reports[self.sent..]);
            self.sent = self.reports.len();
        }
    }

    /// What to wait for: the agent's orders, or else the next agent.
    pub(super) fn source(&self) -> Option<BorrowedFd<'_>> {
        self.agent.as_ref().map(AsFd::as_fd).or_else(|| self.listener().map(AsFd::as_fd))
    }

    fn listener(&self) -> Option<&UnixListener> {
        self.record.as_ref()?.listener.as_ref()
    }

    /// Call this when the [`source`](Self::source) is ready.
    pub(super) fn attend(&mut self) {
        let mut buffer = [0; 512];
        match self.agent.as_mut().map(|agent| agent.read(&mut buffer)) {
            Some(Ok(length @ 1..)) => self.unread.extend(&buffer[..length]),
            Some(_) => {
                // A line that the agent has left unfinished must not spoil the next one's first.
                self.unread.push_back(b'\n');
                (self.agent, self.waiting_since) = (None, Some(Instant::now()));
            }
            None => {
                if let Some((agent, _)) = self.listener().and_then(|listener| listener.accept().ok()) {
                    (self.agent, self.waiting_since, self.sent) = (Some(agent), None, 0);
                }
            }
        }
    }

    /// How soon [`take_order`](Self::take_order) should be called again, even if nothing has come.
    pub(super) fn patience(&self) -> Duration {
        let timeout = self.record.as_ref().map_or(Duration::ZERO, |record| record.timeout);
        let left = |since: Instant| timeout.saturating_sub(since.elapsed()).min(REACH_CHECK_INTERVAL);
        let unheard = self.record.as_ref().filter(|record| record.listener.is_none());
        let until_listening = unheard.map(|record| record.listen_at.saturating_duration_since(Instant::now()));
        self.waiting_since.map(left).into_iter().chain(until_listening).min().unwrap_or(Duration::MAX)
    }

    pub(super) fn take_order(&mut self) -> Option<Order> {
        while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
            if let Ok(order) = serde_json::from_slice(&Vec::from_iter(self.unread.drain(..=end))) {
                return Some(order);
            }
        }
        let record = self.record.as_ref();
        let is_hopeless = |since: &mut Instant| {
            record.is_none_or(|it| since.elapsed() >= it.timeout || it.state_dir.is_out_of_reach(it.listener.is_some()))
        };
        // An agent may still come during the grace period.
        self.waiting_since.take_if(is_hopeless).map(|_| Order::Kill(KillOrder::new(Cause::Abandoned)))
    }

    fn add(&mut self, report: &Report) -> io::Result<()> {
        let line = to_line(report)?;
        self.reports.extend(&line);
        match &mut self.record {
            // If the supervisor dies before it has sent this, the agent reads it there.
            Some(record) => record.log.append(line.trim_ascii_end()),
            None => {
                self.flush();
                Ok(())
            }
        }
    }
}
