//! The thread that owns the cluster. It knows nothing of gRPC.
//!
//! Users' text is logged as string fields, never with `%`, so that either log format escapes it.

mod agents;
mod effects;
mod explain;
mod frameworks;
mod handle;
mod jobs;
mod journal;
mod maintenance;
mod offer_log;
mod operations;
mod operator;
mod peers;
mod policies;
mod quota;
mod recording;
mod rounds;
mod saving;
#[cfg(test)]
mod saving_tests;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use apportion_access::Callback;
use apportion_core::{Cluster, Time};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(crate) use self::agents::{AgentCall, AgentEvent, ExecutorMessage};
pub(crate) use self::frameworks::{FrameworkCall, FrameworkEvent, MalformedStep, Refusal};
use self::handle::Message;
pub(crate) use self::handle::Unavailable::Stopped;
pub(crate) use self::handle::{Handle, Unavailable};
pub(crate) use self::jobs::JobEvent;
use self::jobs::Watchers;
use self::journal::{Journal, Progress};
use self::maintenance::Drains;
pub(crate) use self::maintenance::Maintenance;
pub(crate) use self::operations::Started;
pub(crate) use self::operator::{Killed, TaskList};
pub(crate) use self::peers::Connection;
use self::peers::Peers;
pub(crate) use self::quota::QuotaChange;
pub(crate) use self::rounds::{Reclaimed, Rounds};
pub(crate) use self::saving::records_under;
use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::{Error, mesos};

/// Connections stop reading from their sockets while this many messages are waiting.
const MAX_QUEUED_MESSAGES: usize = 1024;
/// The most messages that are handled before timers and rounds get a turn.
const MAX_BATCH: usize = 256;

/// A refusal can quote the call, which may be huge.
pub(crate) const MAX_CAUSE_CHARS: usize = 1000;

const CORE_PANICKED: Error = Error::Panicked { thread: "core" };

pub(crate) struct Driver {
    pub(crate) cluster: Cluster,
    pub(crate) mesos: mesos::State,
    pub(crate) metrics: Arc<Metrics>,
    clock: Clock,
    journal: Journal,
    rounds: Rounds,
    frameworks: Peers<FrameworkEvent>,
    agents: Peers<AgentEvent>,
    callbacks: FxHashMap<Arc<str>, Callback>,
    watchers: Watchers,
    operation_waiters: operations::Waiters,
    drains: Drains,
    recording: Option<apportion_recording::Writer>,
}

impl Driver {
    fn new(mut cluster: Cluster, clock: Clock, rounds: Rounds, journal: Journal, metrics: Arc<Metrics>) -> Self {
        cluster.name_policies(rounds.supervisor.names());
        Self {
            cluster,
            mesos: mesos::State::new(clock.started_at()),
            metrics,
            clock,
            journal,
            rounds,
            frameworks: Peers::new(),
            agents: Peers::new(),
            callbacks: FxHashMap::default(),
            watchers: Watchers::default(),
            operation_waiters: operations::Waiters::default(),
            drains: Drains::default(),
            recording: None,
        }
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(crate) fn started_at(&self) -> Time {
        self.clock.started_at()
    }

    /// Moves to a thread of its own. The future says how that thread ended, which is with
    /// [`apportion_store::Error::Deposed`] if another master has taken over.
    pub(crate) fn spawn(
        self,
        stop: CancellationToken,
    ) -> Result<(Handle, impl Future<Output = Result<(), Error>>), Error> {
        // This runtime's only blocking thread is the policy thread.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .max_blocking_threads(1)
            .thread_name("policy")
            .thread_stack_size(apportion_runtime::STACK_BYTES)
            .thread_keep_alive(Duration::from_hours(24))
            .build()
            .map_err(Error::Spawn)?;
        let (sender, inbox) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let handle = Handle::new(sender, self.journal.gate().clone());
        let (report, outcome) = oneshot::channel();
        let drive = move || {
            // Caught here, because dropping the runtime would wait for a round that may be stuck.
            let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(self.run(inbox, stop))));
            let _ = report.send(outcome.unwrap_or(Err(CORE_PANICKED)));
            runtime.shutdown_background();
        };
        thread::Builder::new().name("core".to_owned()).spawn(drive).map_err(Error::Spawn)?;
        Ok((handle, async { outcome.await.unwrap_or(Err(CORE_PANICKED)) }))
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<Message>, stop: CancellationToken) -> Result<(), Error> {
        let mut stop = pin!(stop.cancelled());
        let mut batch = Vec::with_capacity(MAX_BATCH);
        loop {
            self.end_turn()?;
            // While nothing can be saved the cluster stands still, so that what is held back cannot pile up,
            // and nobody is given up for staying away when there was no way back.
            let is_running = self.journal.failure().is_none();
            if is_running && self.cluster.wants_round() {
                self.journal.gate().begin_turn();
                self.begin_round_if_due();
                self.end_turn()?;
            }
            let deadlines = [self.cluster.next_deadline(), self.mesos_deadline(), self.save_deadline()];
            let deadline = deadlines.into_iter().flatten().min().filter(|_| is_running);
            let (mut event, mut progress) = (None, Progress::Other);
            tokio::select! {
                () = &mut stop => return self.save_last_writes().await,
                made = self.journal.progress() => progress = made?,
                next = self.rounds.event(), if is_running => event = Some(next?),
                1.. = inbox.recv_many(&mut batch, MAX_BATCH) => {}
                () = self.clock.sleep_towards(deadline) => {}
            }
            self.journal.gate().begin_turn();
            if progress == Progress::Recovered {
                self.cluster.resume(self.clock.now());
            } else if is_running {
                self.cluster.advance(self.clock.now());
            }
            self.carry_out_effects();
            if let Some(event) = event {
                self.handle_round_event(event);
            }
            for message in batch.drain(..) {
                // What has really changed must not wait for a policy that spins.
                self.rounds.end_rest();
                message(&mut self);
                self.carry_out_effects();
            }
            self.mesos_catch_up();
            self.log_ended_drains();
        }
    }
}
