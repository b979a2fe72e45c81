//! The agent's event loop: orders come from the master, changes come from tasks, updates go back.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::time::Duration;

use apportion_proto::convert::read_seconds;
use apportion_proto::v1::agent_call::{Call, Register, Unregister};
use apportion_proto::v1::agent_event::{Acknowledge, AcknowledgeOperation, Event, Kill};
use apportion_proto::v1::{AgentCall, Apply, Launch};
use apportion_types::{Invalid, Resources, TaskState};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info, warn};

use crate::Error;
use crate::launcher::{Launcher, PreparedTask};
use crate::ledger::Ledger;
use crate::link::{Link, LinkEvent};
use crate::live::{KillOrder, LiveTasks};
use crate::revocable::Meter;
use crate::tasks::{Change, TaskKey, Tasks};

/// How long a stopping agent waits for its last updates to be acknowledged, and its operations to end.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long it then waits for the master to end the session.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_QUEUED_EVENTS: usize = 64;

const STOPPING: &str = "the agent is stopping";

struct Session {
    calls: mpsc::UnboundedSender<AgentCall>,
    is_registered: bool,
}

impl Session {
    fn send(&self, call: Call) {
        // If the session has just broken, the next one makes up for it.
        let _ = self.calls.send(AgentCall { call: Some(call) });
    }
}

pub(crate) struct Dispatcher {
    registration: Register,
    launcher: Launcher,
    tasks: Tasks,
    live: LiveTasks,
    ledger: Ledger,
    session: Option<Session>,
    is_stopping: bool,
    link_events: mpsc::Receiver<LinkEvent>,
    /// Each task sends at most three.
    changes: mpsc::UnboundedReceiver<(TaskKey, Change)>,
    change_sender: mpsc::UnboundedSender<(TaskKey, Change)>,
    estimates: mpsc::Receiver<Resources>,
    /// The operations that take time, each with its number.
    effects: JoinSet<(u64, io::Result<()>)>,
    /// The link, the meter and the tasks' runs, which end when the dispatcher is dropped.
    background: JoinSet<()>,
}

impl Dispatcher {
    pub(crate) fn start(
        registration: Register,
        launcher: Launcher,
        ledger: Ledger,
        link: Link,
        meter: Option<Meter>,
    ) -> Self {
        let (link_sender, link_events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let (change_sender, changes) = mpsc::unbounded_channel();
        let mut background = JoinSet::new();
        background.spawn(link.maintain(link_sender).in_current_span());
        let (estimate_sender, estimates) = mpsc::channel(1);
        if let Some(meter) = meter {
            background.spawn(meter.run(estimate_sender));
        }
        Self {
            tasks: Tasks::new(registration.agent_id.clone()),
            registration,
            launcher,
            live: LiveTasks::default(),
            ledger,
            session: None,
            is_stopping: false,
            link_events,
            changes,
            change_sender,
            estimates,
            effects: JoinSet::new(),
            background,
        }
    }

    pub(crate) async fn run(mut self, shutdown: CancellationToken) -> Result<(), Error> {
        let served = self.serve_until(|_| false, shutdown.cancelled()).await;
        self.end_tasks().await;
        served?;
        self.leave().await;
        Ok(())
    }

    async fn end_tasks(&mut self) {
        info!(tasks = self.live.count(), "stopping");
        self.is_stopping = true;
        self.live.kill_all(KillOrder::new(STOPPING));
        while let Err(error) = self.serve_until(|this| this.live.count() == 0, pending()).await {
            warn!(%error, "cannot report on the last tasks");
        }
    }

    async fn leave(mut self) {
        let is_settled = |this: &Self| this.tasks.is_empty() && !this.ledger.has_pending();
        let _ = self.serve_until(is_settled, sleep(DELIVERY_TIMEOUT)).await;
        if !self.tasks.is_empty() {
            warn!(updates = self.tasks.unacknowledged().count(), "stopping with unacknowledged updates");
        }
        let Some(session) = self.session.take() else { return };
        session.send(Call::Unregister(Unregister {}));
        drop(session);
        // With nobody listening, the link returns when this session ends instead of opening another.
        drop(self.link_events);
        drop(self.estimates);
        let _ = timeout(GOODBYE_TIMEOUT, self.background.join_all()).await;
    }

    /// Each event is handled to its end before the next, or `interruption`, is looked at. That is what
    /// lets a launch count on the operations before it.
    async fn serve_until(
        &mut self,
        is_done: impl Fn(&Self) -> bool,
        interruption: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let mut interruption = pin!(interruption);
        while !is_done(self) {
            tokio::select! {
                () = &mut interruption => break,
                Some(event) = self.link_events.recv() => self.on_link_event(event).await?,
                Some((key, change)) = self.changes.recv() => self.on_change(&key, change),
                Some(Ok((number, outcome))) = self.effects.join_next() => self.ledger.conclude(number, outcome).await,
                Some(estimate) = self.estimates.recv() => self.ledger.set_revocable(estimate),
                Some(_) = self.background.join_next() => {}
            }
            if let Some(session) = self.session.as_ref().filter(|session| session.is_registered)
                && let Some(report) = self.ledger.report_if_changed()
            {
                session.send(Call::Report(report));
            }
        }
        Ok(())
    }

    async fn on_link_event(&mut self, event: LinkEvent) -> Result<(), Error> {
        match event {
            LinkEvent::Opened(calls) => {
                let session = self.session.insert(Session { calls, is_registered: false });
                let (tasks, report) = (self.tasks.known(), Some(self.ledger.full_report()));
                session.send(Call::Register(Register { tasks, report, ..self.registration.clone() }));
            }
            LinkEvent::Received(event) => self.on_master_event(*event).await,
            LinkEvent::Closed => self.session = None,
            LinkEvent::Refused(error) => {
                self.session = None;
                return Err(error);
            }
        }
        Ok(())
    }

    async fn on_master_event(&mut self, event: Event) {
        match event {
            Event::Registered(_) => {
                let Some(session) = &mut self.session else { return };
                session.is_registered = true;
                self.tasks.unacknowledged().for_each(|update| session.send(Call::Update(update.clone())));
            }
            Event::Launch(launch) => self.launch(launch),
            Event::Kill(kill) => self.kill(kill),
            Event::Message(_) => {}
            Event::Apply(apply) => self.apply(apply).await,
            Event::AcknowledgeOperation(AcknowledgeOperation { number }) => self.ledger.acknowledge(number).await,
            Event::Acknowledge(Acknowledge { framework_id, task_id, sequence }) => {
                self.tasks.acknowledge(&TaskKey { framework_id, task_id }, sequence);
            }
        }
    }

    fn launch(&mut self, launch: Launch) {
        let key = TaskKey::of(&launch);
        if !self.tasks.admit(&launch) {
            return debug!(framework = ?key.framework_id, task = ?key.task_id, "ignoring the launch of a known task");
        }
        match self.prepare(launch) {
            Ok(task) => {
                let orders = self.live.insert(key.clone(), &task.resources);
                let changes = self.change_sender.clone();
                self.background.spawn(task.run(orders, move |change| drop(changes.send((key.clone(), change)))));
            }
            Err(refusal) => self.on_change(&key, refusal),
        }
    }

    fn prepare(&self, launch: Launch) -> Result<PreparedTask, Change> {
        let ends_as = |state| move |error: Invalid| Change::new(state, error.to_string());
        if self.is_stopping {
            return Err(Change::new(TaskState::Dropped, STOPPING));
        }
        let task = self.launcher.prepare(launch).map_err(ends_as(TaskState::Error))?;
        self.ledger.check_launch(&task.resources).map_err(ends_as(TaskState::Dropped))?;
        let exclusive = task.resources.iter().filter(|entry| !entry.terms.is_shared());
        self.live.check_unused(exclusive).map_err(ends_as(TaskState::Dropped))?;
        Ok(task)
    }

    fn kill(&self, Kill { framework_id, task_id, max_grace_seconds, .. }: Kill) {
        let mut order = KillOrder::new("killed on request");
        match max_grace_seconds.map(|seconds| read_seconds("max_grace_seconds", seconds)) {
            Some(Ok(max_grace)) => order.max_grace = max_grace,
            Some(Err(error)) => warn!(%error, "killing with the task's own grace period"),
            None => {}
        }
        self.live.kill(&TaskKey { framework_id, task_id }, order);
    }

    async fn apply(&mut self, apply: Apply) {
        let number = apply.number;
        if let Some(effect) = self.ledger.apply(apply, &self.live).await {
            self.effects.spawn(async move { (number, effect.perform().await) });
        }
    }

    fn on_change(&mut self, key: &TaskKey, change: Change) {
        info!(framework = ?key.framework_id, task = ?key.task_id, detail = ?change.message, "task {}", change.state);
        if change.state.is_terminal() {
            self.live.remove(key);
        }
        if let Some(update) = self.tasks.record(key, change)
            && let Some(session) = self.session.as_ref().filter(|session| session.is_registered)
        {
            session.send(Call::Update(update));
        }
    }
}
