//! A supervisor's connection to one agent after another.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Order, Report, StateDir, to_line};
use crate::isolation::Recovery;
use crate::kill::{Cause, KillOrder};
use crate::os::log::Log;

/// How often a supervisor with no agent checks that one could still come.
const REACH_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct AgentLink {
    connection: Arc<Mutex<Connection>>,
    log: Option<Log>,
}

struct Connection {
    agent: UnixStream,
    is_agent_there: bool,
    /// Every report so far, for the next agent.
    sent: Vec<u8>,
}

impl AgentLink {
    pub(super) fn new(agent: UnixStream) -> Self {
        Self {
            connection: Arc::new(Mutex::new(Connection { agent, is_agent_there: true, sent: Vec::new() })),
            log: None,
        }
    }

    /// Records `first` durably, and from then on passes each order to `obey`. Without `recovery`, the
    /// loss of the agent is an order to kill.
    pub(super) fn open(
        &mut self,
        first: &Report,
        recovery: Option<Recovery>,
        obey: impl Fn(Order) + Send + 'static,
    ) -> io::Result<()> {
        self.log = recovery.as_ref().map(|recovery| StateDir::new(&recovery.state_dir).log()).transpose()?;
        self.record(first)?;
        self.send(first);

        let (arrivals, successors) = mpsc::channel();
        if let Some(recovery) = &recovery {
            let listener = StateDir::new(&recovery.state_dir).listen()?;
            thread::Builder::new().spawn(move || listener.incoming().flatten().try_for_each(|it| arrivals.send(it)))?;
        }
        let connection = self.connection.clone();
        thread::Builder::new().spawn(move || {
            // The first agent's socket is standard input, whose buffer may hold an order already.
            read_orders(io::stdin().lock(), &obey);
            loop {
                connection.lock().is_agent_there = false;
                let successor = recovery.as_ref().and_then(|recovery| await_successor(recovery, &successors));
                let Some(agent) = successor.or_else(|| {
                    obey(Order::Kill(KillOrder::new(Cause::Abandoned)));
                    // One may still come during the grace period.
                    successors.recv().ok()
                }) else {
                    return;
                };
                if connection.lock().hand_to(&agent).is_ok() {
                    read_orders(BufReader::new(agent), &obey);
                }
            }
        })?;
        Ok(())
    }

    pub(super) fn has_agent(&self) -> bool {
        self.connection.lock().is_agent_there
    }

    /// The task must be seen to its end even if the disk is full and no agent is there to hear of it.
    pub(super) fn report(&mut self, report: &Report) {
        let _ = self.record(report);
        self.send(report);
    }

    fn record(&mut self, report: &Report) -> io::Result<()> {
        let Some(log) = &mut self.log else { return Ok(()) };
        log.append(&serde_json::to_vec(report)?)?;
        match report {
            Report::Begun { .. } | Report::Ended(_) => log.sync(),
            // These matter only while the task lives, which it would not after a power cut.
            Report::Started(_) | Report::Killing(_) => Ok(()),
        }
    }

    fn send(&self, report: &Report) {
        let (text, mut line) = (to_line(report).unwrap_or_default(), self.connection.lock());
        let _ = line.agent.write_all(&text);
        line.sent.extend(text);
    }
}

impl Connection {
    fn hand_to(&mut self, agent: &UnixStream) -> io::Result<()> {
        (self.agent, self.is_agent_there) = (agent.try_clone()?, true);
        // An agent that has left already may have sent an order first.
        let _ = self.agent.write_all(&self.sent);
        Ok(())
    }
}

/// Returns when the agent has gone.
fn read_orders(agent: impl BufRead, obey: &impl Fn(Order)) {
    agent.lines().map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok()).for_each(obey);
}

fn await_successor(
    Recovery { state_dir, timeout }: &Recovery,
    successors: &Receiver<UnixStream>,
) -> Option<UnixStream> {
    let since = Instant::now();
    while let Some(left) = timeout.checked_sub(since.elapsed())
        && !StateDir::new(state_dir).is_out_of_reach()
    {
        if let Ok(agent) = successors.recv_timeout(left.min(REACH_CHECK_INTERVAL)) {
            return Some(agent);
        }
    }
    None
}
