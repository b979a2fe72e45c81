//! The agent's event loop: orders come from the master, changes come from tasks, updates go back.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;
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
use crate::catalog::Entry;
use crate::http::Endpoints;
use crate::launcher::{Launcher, PreparedTask};
use crate::ledger::Ledger;
use crate::link::{Link, LinkEvent};
use crate::live::{KillOrder, LiveTasks};
use crate::mesos::{Assignment, Groups, Runner};
use crate::reporter::{Desk, News};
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
    launcher: Arc<Launcher>,
    mesos: Runner,
    groups: Groups,
    tasks: Tasks,
    live: LiveTasks,
    ledger: Ledger,
    session: Option<Session>,
    is_stopping: bool,
    link_events: mpsc::Receiver<LinkEvent>,
    news: mpsc::UnboundedReceiver<News>,
    desk: Desk,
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
        Endpoints { host, catalog, executors }: Endpoints,
    ) -> Self {
        let (link_sender, link_events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let (news_sender, news) = mpsc::unbounded_channel();
        let (launcher, desk) = (Arc::new(launcher), Desk { news: news_sender, catalog });
        let mut background = JoinSet::new();
        background.spawn(link.maintain(link_sender).in_current_span());
        let (estimate_sender, estimates) = mpsc::channel(1);
        if let Some(meter) = meter {
            background.spawn(meter.run(estimate_sender));
        }
        Self {
            tasks: Tasks::new(registration.agent_id.clone()),
            registration,
            mesos: Runner::new(host, launcher.clone(), desk.clone(), executors),
            groups: Groups::default(),
            launcher,
            live: LiveTasks::default(),
            ledger,
            session: None,
            is_stopping: false,
            link_events,
            news,
            desk,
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
                Some(news) = self.news.recv() => self.on_news(news),
                Some(Ok((number, outcome))) = self.effects.join_next() => self.ledger.conclude(number, outcome).await,
                Some(estimate) = self.estimates.recv() => self.ledger.set_revocable(estimate),
                Some(_) = self.background.join_next() => {}
            }
            let session = self.session.as_ref().filter(|session| session.is_registered);
            self.desk.catalog.set_standing(self.ledger.total(), session.is_some());
            if let Some(session) = session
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
            LinkEvent::Closed => (self.session, self.groups) = (None, Groups::default()),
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
            Event::Launch(launch) if launch.mesos.is_some() => self.launch_mesos(&launch),
            Event::Launch(launch) => self.launch(launch),
            Event::Kill(kill) => self.kill(kill),
            Event::Message(message) => self.mesos.message(message),
            Event::Apply(apply) => self.apply(apply).await,
            Event::AcknowledgeOperation(AcknowledgeOperation { number }) => self.ledger.acknowledge(number).await,
            Event::Acknowledge(Acknowledge { framework_id, task_id, sequence }) => {
                let key = TaskKey { framework_id, task_id };
                let count = self.tasks.acknowledge(&key, sequence);
                self.desk.catalog.amend(&key, |entry| entry.backlog = entry.backlog.saturating_sub(count));
            }
        }
    }

    fn launch(&mut self, launch: Launch) {
        let key = TaskKey::of(&launch);
        if !self.tasks.admit(&launch) {
            return debug!(framework = ?key.framework_id, task = ?key.task_id, "ignoring the launch of a known task");
        }
        let entry = Entry::new(&launch, &Resources::default());
        match self.prepare(launch) {
            Ok(task) => {
                self.desk.catalog.add(Entry { resources: task.resources.clone(), ..entry });
                let orders = self.live.insert(key.clone(), &task.resources).orders();
                self.background.spawn(task.run(orders, self.desk.reporter(key)));
            }
            Err(refusal) => self.on_change(&key, refusal),
        }
    }

    fn prepare(&self, launch: Launch) -> Result<PreparedTask, Change> {
        let ends_as = |state| move |error: Invalid| Change::new(state, error.to_string());
        let task = self.launcher.prepare(launch).map_err(ends_as(TaskState::Error))?;
        self.check_room(&task.resources).map_err(ends_as(TaskState::Dropped))?;
        Ok(task)
    }

    fn launch_mesos(&mut self, launch: &Launch) {
        let mut batch = match Assignment::read(launch) {
            Ok(assignment) => self.groups.gather(assignment),
            Err(error) => {
                let key = TaskKey::of(launch);
                if self.tasks.admit(launch) {
                    self.on_change(&key, self.mesos.unreadable(&key, &error));
                }
                return;
            }
        };
        batch.retain(|assignment| self.tasks.admit(&assignment.launch));
        match batch.iter().try_for_each(|assignment| self.check_room(&assignment.resources)) {
            Ok(()) => self.mesos.start(batch, &mut self.live, &mut self.background),
            Err(cause) => self.mesos.drop_all(&batch, &cause),
        }
    }

    fn check_room(&self, resources: &Resources) -> Result<(), Invalid> {
        if self.is_stopping {
            return Err(Invalid::new(STOPPING));
        }
        self.ledger.check_launch(resources)?;
        self.live.check_unused(resources.iter().filter(|entry| !entry.terms.is_shared()))
    }

    fn kill(&mut self, Kill { framework_id, task_id, max_grace_seconds, grace_seconds }: Kill) {
        let read = |field, seconds: Option<f64>| {
            read_seconds(field, seconds?).inspect_err(|error| warn!(%error, "ignoring a kill's grace period")).ok()
        };
        let order = KillOrder {
            grace: read("grace_seconds", grace_seconds),
            max_grace: read("max_grace_seconds", max_grace_seconds).unwrap_or(Duration::MAX),
            ..KillOrder::new("killed on request")
        };
        let key = TaskKey { framework_id, task_id };
        self.live.kill(&key, order);
        self.mesos.kill(&key, order);
        let mut unstarted = self.groups.abandon(&key);
        unstarted.retain(|assignment| self.tasks.admit(&assignment.launch));
        self.mesos.kill_unstarted(&unstarted);
    }

    async fn apply(&mut self, apply: Apply) {
        let number = apply.number;
        if let Some(effect) = self.ledger.apply(apply, &self.live).await {
            self.effects.spawn(async move { (number, effect.perform().await) });
        }
    }

    fn on_news(&mut self, news: News) {
        match news {
            News::Change(key, change) => self.on_change(&key, change),
            News::Message(message) => self.send_if_registered(Call::Message(message)),
        }
    }

    fn on_change(&mut self, key: &TaskKey, change: Change) {
        info!(framework = ?key.framework_id, task = ?key.task_id, detail = ?change.message, "task {}", change.state);
        self.desk.catalog.record(key, &change);
        if change.state.is_terminal() {
            self.live.remove(key);
            self.mesos.forget(key);
        }
        if let Some(update) = self.tasks.record(key, change) {
            self.send_if_registered(Call::Update(update));
        }
    }

    fn send_if_registered(&self, call: Call) {
        if let Some(session) = self.session.as_ref().filter(|session| session.is_registered) {
            session.send(call);
        }
    }
}
