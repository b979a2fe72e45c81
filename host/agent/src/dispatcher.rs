//! The agent's event loop: orders come from the master, changes come from tasks, updates go back.

use std::collections::BTreeMap;
use std::time::Duration;

use apportion_proto::v1::agent_call::{Call, Register, Unregister};
use apportion_proto::v1::agent_event::{Acknowledge, Event, Kill};
use apportion_proto::v1::{AgentCall, Launch};
use apportion_types::TaskState;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info, warn};

use crate::Error;
use crate::launcher::{KillSwitch, Launcher};
use crate::link::{Link, LinkEvent};
use crate::tasks::{Change, TaskKey, Tasks};

/// How long a stopping agent waits for its last updates to be acknowledged.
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
    /// One for each task that has started and not ended.
    kill_switches: BTreeMap<TaskKey, KillSwitch>,
    session: Option<Session>,
    is_stopping: bool,
    link_events: mpsc::Receiver<LinkEvent>,
    /// Each task sends at most three.
    changes: mpsc::UnboundedReceiver<(TaskKey, Change)>,
    change_sender: mpsc::UnboundedSender<(TaskKey, Change)>,
    /// The link and the tasks' runs, which end when the dispatcher is dropped.
    background: JoinSet<()>,
}

impl Dispatcher {
    pub(crate) fn start(registration: Register, launcher: Launcher, link: Link) -> Self {
        let (link_sender, link_events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let (change_sender, changes) = mpsc::unbounded_channel();
        let mut background = JoinSet::new();
        background.spawn(link.maintain(link_sender).in_current_span());
        Self {
            tasks: Tasks::new(registration.agent_id.clone()),
            registration,
            launcher,
            kill_switches: BTreeMap::new(),
            session: None,
            is_stopping: false,
            link_events,
            changes,
            change_sender,
            background,
        }
    }

    pub(crate) async fn run(mut self, shutdown: CancellationToken) -> Result<(), Error> {
        let served = shutdown.run_until_cancelled(self.serve_until(|_| false)).await.unwrap_or(Ok(()));
        self.end_tasks().await;
        served?;
        self.leave().await;
        Ok(())
    }

    async fn end_tasks(&mut self) {
        info!(tasks = self.kill_switches.len(), "stopping");
        self.is_stopping = true;
        self.kill_switches.values_mut().for_each(|switch| switch.kill(STOPPING));
        while let Err(error) = self.serve_until(|this| this.kill_switches.is_empty()).await {
            warn!(%error, "cannot report on the last tasks");
        }
    }

    async fn leave(mut self) {
        let delivery = timeout(DELIVERY_TIMEOUT, self.serve_until(|this| this.tasks.is_empty())).await;
        if !matches!(delivery, Ok(Ok(()))) {
            warn!(updates = self.tasks.unacknowledged().count(), "stopping with unacknowledged updates");
        }
        let Some(session) = self.session.take() else { return };
        session.send(Call::Unregister(Unregister {}));
        drop(session);
        // With nobody listening, the link returns when this session ends instead of opening another.
        drop(self.link_events);
        let _ = timeout(GOODBYE_TIMEOUT, self.background.join_all()).await;
    }

    /// Safe to cancel: each event is handled in one go.
    async fn serve_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), Error> {
        while !is_done(self) {
            tokio::select! {
                Some(event) = self.link_events.recv() => self.on_link_event(event)?,
                Some((key, change)) = self.changes.recv() => self.on_change(&key, change),
                Some(_) = self.background.join_next() => {}
            }
        }
        Ok(())
    }

    fn on_link_event(&mut self, event: LinkEvent) -> Result<(), Error> {
        match event {
            LinkEvent::Opened(calls) => {
                let session = self.session.insert(Session { calls, is_registered: false });
                session.send(Call::Register(Register { tasks: self.tasks.known(), ..self.registration.clone() }));
            }
            LinkEvent::Received(event) => self.on_master_event(event),
            LinkEvent::Closed => self.session = None,
            LinkEvent::Refused(error) => {
                self.session = None;
                return Err(error);
            }
        }
        Ok(())
    }

    fn on_master_event(&mut self, event: Event) {
        match event {
            Event::Registered(_) => {
                let Some(session) = &mut self.session else { return };
                session.is_registered = true;
                self.tasks.unacknowledged().for_each(|update| session.send(Call::Update(update.clone())));
            }
            Event::Launch(launch) => self.launch(launch),
            Event::Kill(Kill { framework_id, task_id }) => {
                if let Some(switch) = self.kill_switches.get_mut(&TaskKey { framework_id, task_id }) {
                    switch.kill("killed on request");
                }
            }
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
        if self.is_stopping {
            return self.on_change(&key, Change::new(TaskState::Dropped, STOPPING));
        }
        match self.launcher.prepare(launch) {
            Ok((task, switch)) => {
                self.kill_switches.insert(key.clone(), switch);
                let changes = self.change_sender.clone();
                self.background.spawn(task.run(move |change| drop(changes.send((key.clone(), change)))));
            }
            Err(error) => self.on_change(&key, Change::new(TaskState::Error, error.to_string())),
        }
    }

    fn on_change(&mut self, key: &TaskKey, change: Change) {
        info!(framework = ?key.framework_id, task = ?key.task_id, detail = ?change.message, "task {}", change.state);
        if change.state.is_terminal() {
            self.kill_switches.remove(key);
        }
        if let Some(update) = self.tasks.record(key, change)
            && let Some(session) = self.session.as_ref().filter(|session| session.is_registered)
        {
            session.send(Call::Update(update));
        }
    }
}
