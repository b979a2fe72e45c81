//! The thread that owns the cluster. It knows nothing of gRPC.
//!
//! Users' text is logged as string fields, never with `%`, so that either log format escapes it.

mod agents;
mod effects;
mod frameworks;
mod handle;
mod jobs;
mod maintenance;
mod offer_log;
mod operations;
mod operator;
mod peers;
mod policies;
mod quota;
mod recording;
mod rounds;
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
pub(crate) use self::handle::{Handle, Stopped};
pub(crate) use self::jobs::JobEvent;
use self::jobs::Watchers;
use self::maintenance::Drains;
pub(crate) use self::maintenance::Maintenance;
pub(crate) use self::operations::Started;
pub(crate) use self::operator::{Killed, TaskList};
pub(crate) use self::peers::Connection;
use self::peers::Peers;
pub(crate) use self::quota::QuotaChange;
pub(crate) use self::rounds::{Reclaimed, Rounds};
use crate::clock::Clock;
use crate::{Error, mesos};

/// Connections stop reading from their sockets while this many messages are waiting.
const MAX_QUEUED_MESSAGES: usize = 1024;
/// The most messages that are handled before timers and rounds get a turn.
const MAX_BATCH: usize = 256;

const CORE_PANICKED: Error = Error::Panicked { thread: "core" };

pub(crate) struct Driver {
    pub(crate) cluster: Cluster,
    pub(crate) mesos: mesos::State,
    clock: Clock,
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
    pub(crate) fn new(mut cluster: Cluster, clock: Clock, rounds: Rounds) -> Self {
        cluster.name_policies(rounds.supervisor.names());
        Self {
            cluster,
            mesos: mesos::State::new(clock.started_at()),
            clock,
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

    /// Moves to a thread of its own. The future says how that thread ended.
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
        let (report, outcome) = oneshot::channel();
        let drive = move || {
            // Caught here, because dropping the runtime would wait for a round that may be stuck.
            let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(self.run(inbox, stop))));
            let _ = report.send(outcome.unwrap_or(Err(CORE_PANICKED)));
            runtime.shutdown_background();
        };
        thread::Builder::new().name("core".to_owned()).spawn(drive).map_err(Error::Spawn)?;
        Ok((Handle::new(sender), async { outcome.await.unwrap_or(Err(CORE_PANICKED)) }))
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<Message>, stop: CancellationToken) -> Result<(), Error> {
        let mut stop = pin!(stop.cancelled());
        let mut batch = Vec::with_capacity(MAX_BATCH);
        loop {
            self.begin_round_if_due();
            let deadline = self.cluster.next_deadline().into_iter().chain(self.mesos_deadline()).min();
            let event = tokio::select! {
                () = &mut stop => return Ok(()),
                event = self.rounds.event() => Some(event?),
                1.. = inbox.recv_many(&mut batch, MAX_BATCH) => None,
                () = self.clock.sleep_towards(deadline) => None,
            };
            self.cluster.advance(self.clock.now());
            self.carry_out_effects();
            if let Some(event) = event {
                self.handle_round_event(event);
            }
            for message in batch.drain(..) {
                message(&mut self);
                self.carry_out_effects();
            }
            self.mesos_catch_up();
            self.log_ended_drains();
        }
    }
}
