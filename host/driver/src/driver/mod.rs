//! The thread that owns the cluster.

mod agents;
mod attributes;
mod effects;
mod explain;
mod frameworks;
mod front_end;
mod handle;
mod jobs;
mod maintenance;
mod offer_log;
mod operations;
mod operator;
mod permissions;
mod policies;
mod quota;
mod reconfiguring;
mod recording;
mod rounds;
mod saving;
#[cfg(test)]
mod saving_tests;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use apportion_core::{Cluster, Summary, Time};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub use self::agents::{AgentCall, AgentEvent, ImageDigest};
pub use self::front_end::{Event, FrontEnd};
pub use self::handle::Handle;
use self::handle::Message;
use self::jobs::Watchers;
pub use self::jobs::{Accepted, JobEvent};
use self::maintenance::Drains;
pub use self::maintenance::Maintenance;
pub use self::operations::Started;
pub use self::operator::{Killed, TaskList};
pub use self::permissions::{check_roles, denied, settle_user};
pub use self::quota::{QuotaChange, QuotaOutcome};
pub use self::rounds::Reclaimed;
use self::rounds::Rounds;
pub use self::saving::records_under;
use crate::clock::Clock;
use crate::error::Error;
use crate::journal::{Journal, Progress};
use crate::metrics::Metrics;
use crate::peers::Peers;
use crate::policy::PolicyStatus;

/// Connections stop reading from their sockets while this many messages are waiting.
const MAX_QUEUED_MESSAGES: usize = 1024;
/// The most messages that are handled before timers and rounds get a turn.
const MAX_BATCH: usize = 256;

/// A refusal can quote the call, which may be huge.
pub const MAX_CAUSE_CHARS: usize = 1000;

const CORE_PANICKED: Error = Error::Panicked { thread: "core" };

pub struct Driver {
    /// Front ends may call it directly. Its effects are carried out once their work returns.
    pub cluster: Cluster,
    pub metrics: Arc<Metrics>,
    /// `None` while they are lent out, during which events wait.
    front_ends: Option<Vec<Box<dyn FrontEnd>>>,
    events: VecDeque<Event>,
    clock: Clock,
    journal: Journal,
    rounds: Rounds,
    agents: Peers<AgentEvent>,
    watchers: Watchers,
    operation_waiters: operations::Waiters,
    drains: Drains,
    recording: Option<apportion_recording::Writer>,
}

/// The cluster and its driver at a glance.
pub struct Status {
    pub summary: Summary,
    pub connected_agents: usize,
    pub started_at: Time,
    pub policies: Vec<PolicyStatus>,
    pub store_failure: Option<String>,
    /// Those of the front ends.
    pub warnings: Vec<String>,
}

impl Driver {
    pub fn status(&self) -> Status {
        let summary = self.cluster.view().summary();
        Status {
            // A mirror's agents have no connection to lose.
            connected_agents: self.cluster.check_not_mirror().map_or(summary.agents, |()| self.agents.len()),
            summary,
            warnings: self.front_ends.iter().flatten().filter_map(|it| it.warning()).collect(),
            started_at: self.started_at(),
            policies: self.policies(),
            store_failure: self.store_failure().map(str::to_owned),
        }
    }

    pub fn started_at(&self) -> Time {
        self.clock.started_at()
    }

    /// Moves to a thread of its own. The future says how that thread ended, which is with
    /// [`apportion_store::Error::Deposed`] if another master has taken over.
    pub fn spawn(self, stop: CancellationToken) -> Result<(Handle, impl Future<Output = Result<(), Error>>), Error> {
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
            let deadlines = self.front_ends.iter().flatten().map(|it| it.deadline());
            let deadline = deadlines
                .chain([self.cluster.next_deadline(), self.save_deadline()])
                .flatten()
                .min()
                .filter(|_| is_running);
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
                self.relieve_store();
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
            self.lend_front_ends(|all, driver| all.iter_mut().for_each(|it| it.tick(driver)));
            self.carry_out_effects();
            self.log_ended_drains();
        }
    }
}
