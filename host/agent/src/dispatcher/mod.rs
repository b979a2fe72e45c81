//! The agent's event loop: orders come from the master, and updates go back from tasks.

mod health;
mod launching;
mod recovery;

use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use apportion_execution::{Cause, KillOrder};
use apportion_proto::convert::read_task_state;
use apportion_proto::v1::Apply;
use apportion_proto::v1::agent_call::{Call, Register, Unregister};
use apportion_proto::v1::agent_event::{Acknowledge, AcknowledgeOperation, Event, Registered};
use apportion_types::{Resources, TaskState};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, warn};

use self::health::Health;
pub(crate) use self::recovery::prepare_recovery;
use crate::Error;
use crate::http::Endpoints;
use crate::journal::{Journal, Outbox, Outgoing};
use crate::link::{BEAT_INTERVAL, Calls, Link, LinkEvent, Permit, StallDetector};
use crate::load::{self, LoadReporter};
use crate::mesos::{Groups, Runner, message_executor, summary};
use crate::resources::ledger::Ledger;
use crate::resources::revocable::{self, Metered};
use crate::sandboxes::Sweeper;
use crate::task_key::{TaskKey, TaskKind};
use crate::tasks::{Launcher, Task, TaskTable};

/// How long a stopping agent waits for its last updates to be acknowledged, and its operations to end.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long it then waits for the master to end the session.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_QUEUED_EVENTS: usize = 64;

struct Session {
    calls: Calls,
    is_registered: bool,
    permit: Permit,
    load: LoadReporter,
}

/// What a dispatcher is made of. Nothing of it is at work until [`Dispatcher::start`].
pub(crate) struct Parts {
    pub(crate) registration: Register,
    pub(crate) launcher: Launcher,
    pub(crate) ledger: Ledger,
    pub(crate) journal: Journal,
    pub(crate) link: Link,
    pub(crate) meter_interval: Option<Duration>,
}

pub(crate) struct Dispatcher {
    registration: Register,
    launcher: Arc<Launcher>,
    mesos: Runner,
    groups: Groups,
    tasks: TaskTable,
    journal: Journal,
    outbox: Outbox,
    ledger: Ledger,
    health: Health,
    stalls: StallDetector,
    session: Option<Session>,
    /// The epoch of the master that was last turned down, so that each is warned of once.
    refused_epoch: Option<u64>,
    is_stopping: bool,
    link_events: mpsc::Receiver<LinkEvent>,
    from_tasks: mpsc::UnboundedReceiver<Outgoing>,
    task_sender: mpsc::UnboundedSender<Outgoing>,
    estimates: mpsc::Receiver<Resources>,
    /// The operations that take time, each with its number.
    effects: JoinSet<(u64, io::Result<()>)>,
    /// The link, the meter and the tasks' runs, which end when the dispatcher is dropped.
    background: JoinSet<()>,
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.tasks.detach();
    }
}

impl Dispatcher {
    pub(crate) fn start(parts: Parts, Endpoints { agent, tasks, .. }: Endpoints) -> Self {
        let Parts { registration, launcher, ledger, journal, link, meter_interval } = parts;
        let (link_sender, link_events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let (task_sender, from_tasks) = mpsc::unbounded_channel();
        let launcher = Arc::new(launcher);
        let mut background = JoinSet::new();
        background.spawn(link.maintain(link_sender).in_current_span());
        let (estimate_sender, estimates) = mpsc::channel(1);
        if let Some(interval) = meter_interval {
            let tasks = tasks.clone();
            let list = move || tasks.all_live().iter().filter_map(|task| metered(task)).collect();
            background.spawn(revocable::measure(interval, list, estimate_sender));
        }
        Self {
            health: Health::new(journal.records_dir().into(), launcher.clone()),
            stalls: StallDetector::new(),
            journal,
            outbox: Outbox::default(),
            registration,
            mesos: Runner {
                agent,
                launcher: launcher.clone(),
                tasks: tasks.clone(),
                recovered: CancellationToken::new(),
            },
            groups: Groups::default(),
            launcher,
            tasks,
            ledger,
            session: None,
            refused_epoch: None,
            is_stopping: false,
            link_events,
            from_tasks,
            task_sender,
            estimates,
            effects: JoinSet::new(),
            background,
        }
    }

    /// Cancelling `detach` ends this at any point, just as a crash would.
    pub(crate) async fn run(
        mut self,
        sweeper: Sweeper,
        shutdown: CancellationToken,
        detach: CancellationToken,
    ) -> Result<(), Error> {
        let (mut sweeping, tasks) = (JoinSet::new(), self.tasks.clone());
        sweeping.spawn(sweeper.run(move || tasks.claims()).in_current_span());
        let outcome = detach.run_until_cancelled(self.serve(shutdown)).await;
        if outcome.is_none() {
            info!(tasks = self.tasks.live_count(), "stopping, and leaving tasks for the next agent");
        }
        self.tasks.detach();
        sweeping.shutdown().await;
        self.background.shutdown().await;
        outcome.unwrap_or(Ok(()))
    }

    async fn serve(&mut self, shutdown: CancellationToken) -> Result<(), Error> {
        // The first registration says whether the agent is sound.
        self.health.review(self.tasks.live_count()).await;
        let served = self.serve_until(|_| false, shutdown.cancelled()).await;
        self.end_tasks().await;
        served?;
        self.leave().await;
        Ok(())
    }

    async fn end_tasks(&mut self) {
        info!(tasks = self.tasks.live_count(), "stopping");
        self.is_stopping = true;
        // The master must know before it hears of a kill, or it would send the task straight back.
        self.report_changes();
        self.tasks.all_live().iter().for_each(|task| task.switch.pull(KillOrder::new(Cause::AgentStopping)));
        let have_ended = |this: &Self| this.tasks.live_count() == 0 && !this.outbox.is_busy();
        while let Err(error) = self.serve_until(have_ended, pending()).await {
            warn!(%error, "cannot report on the last tasks");
        }
    }

    async fn leave(&mut self) {
        let is_settled = |this: &Self| this.tasks.is_empty() && !this.ledger.state.has_pending();
        let _ = self.serve_until(is_settled, sleep(DELIVERY_TIMEOUT)).await;
        if !self.tasks.is_empty() {
            warn!(updates = self.tasks.counts().unacknowledged, "stopping with unacknowledged updates");
        }
        let Some(session) = self.session.take() else { return };
        session.calls.send(Call::Unregister(Unregister {}));
        drop(session);
        // With nobody listening, the link returns when this session ends instead of opening another.
        self.link_events.close();
        self.estimates.close();
        let goodbye = async { while self.background.join_next().await.is_some() {} };
        let _ = timeout(GOODBYE_TIMEOUT, goodbye).await;
    }

    /// Each event is handled to its end before the next, or `interruption`, is looked at. That is what
    /// lets a launch count on the operations before it.
    async fn serve_until(
        &mut self,
        is_done: impl Fn(&Self) -> bool,
        interruption: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let mut interruption = pin!(interruption);
        let mut beats = interval(BEAT_INTERVAL);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut measurements = interval(load::INTERVAL);
        measurements.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !is_done(self) {
            tokio::select! {
                () = &mut interruption => break,
                Some(event) = self.link_events.recv() => self.on_link_event(event).await?,
                Some(outgoing) = self.from_tasks.recv() => self.on_outgoing(outgoing),
                ready = self.outbox.next(self.tasks.live_count() > 0) => self.send_out(ready),
                Some(Ok((number, outcome))) = self.effects.join_next() => self.ledger.conclude(number, outcome).await,
                Some(estimate) = self.estimates.recv() => self.ledger.state.set_revocable(estimate),
                Some(_) = self.background.join_next() => {}
                () = self.health.review(self.tasks.live_count()) => {}
                _ = beats.tick() => self.journal.clear_spares(),
                _ = measurements.tick() => self.report_load(),
            }
            self.stalls.beat();
            self.end_session_if_stalled();
            self.report_changes();
        }
        Ok(())
    }

    fn note_problem(&mut self) {
        let problem = if self.is_stopping { "it is stopping" } else { self.health.problem() };
        self.ledger.state.set_problem(problem, self.is_stopping);
    }

    fn report_changes(&mut self) {
        self.note_problem();
        let session = self.session.as_ref().filter(|session| session.is_registered);
        let mut status = self.mesos.agent.status.lock();
        status.is_registered = session.is_some();
        if status.total != *self.ledger.total() {
            status.total = self.ledger.total().clone();
        }
        if let Some(session) = session
            && let Some(report) = self.ledger.state.report_if_changed()
        {
            session.calls.send(Call::Report(report));
        }
    }

    fn report_load(&mut self) {
        if let Some(session) = self.session.as_mut().filter(|session| session.is_registered)
            && let Some(load) = session.load.news()
        {
            session.calls.send(Call::Load(load));
        }
    }

    /// What is still to be read of the session may have been given up. The master ends its stream in turn, and in
    /// the next session sends again what it still wants.
    fn end_session_if_stalled(&mut self) {
        if self.session.take_if(|session| session.permit.has_lapsed()).is_some() {
            warn!("the agent was stalled; registering afresh");
        }
    }

    async fn on_link_event(&mut self, event: LinkEvent) -> Result<(), Error> {
        self.end_session_if_stalled();
        match event {
            LinkEvent::Opened(calls) => {
                self.note_problem();
                let (permit, load) = (self.stalls.permit(), LoadReporter::default());
                let session = self.session.insert(Session { calls, is_registered: false, permit, load });
                let (mut tasks, report) = (self.tasks.known(), Some(self.ledger.state.full_report()));
                summary::fit(tasks.iter_mut().filter_map(|task| task.launch.as_mut()));
                let Registered { epoch: highest_epoch, cluster_id, store_generation } = self.journal.last_master();
                session.calls.register(Register {
                    tasks,
                    report,
                    highest_epoch,
                    cluster_id,
                    store_generation,
                    ..self.registration.clone()
                });
            }
            LinkEvent::Received(event) => self.on_master_event(*event).await,
            LinkEvent::Closed => (self.session, self.groups) = (None, Groups::default()),
            // The link warns of the refusal, and keeps trying.
            LinkEvent::Refused(_) if self.tasks.live_count() > 0 => {}
            // A master that is to be obeyed gives the order again in the next session.
            LinkEvent::Dismissed(_) if self.session.is_none() => {}
            LinkEvent::Refused(error) | LinkEvent::Dismissed(error) => {
                self.session = None;
                self.link_events.close();
                return Err(error);
            }
        }
        Ok(())
    }

    async fn on_master_event(&mut self, event: Event) {
        let Some(session) = &self.session else { return };
        match event {
            Event::Registered(master) => self.on_registered(master).await,
            _ if !session.is_registered => {}
            // The link makes an event of its own of this.
            Event::Dismiss(_) => {}
            Event::Launch(launch) => self.launch(launch, session.permit.clone()),
            Event::Kill(kill) => self.kill(&kill),
            Event::SetTimeLimit(limit) => self.set_time_limit(&limit),
            Event::ImagePinned(image) => self.pin_image(image),
            Event::Message(message) => message_executor(&self.tasks, message),
            Event::Apply(apply) => self.apply(apply).await,
            Event::AcknowledgeOperation(AcknowledgeOperation { number }) => self.ledger.acknowledge(number).await,
            Event::Acknowledge(Acknowledge { framework_id, task_id, sequence }) => {
                self.tasks.acknowledge(&TaskKey::from_wire(&framework_id, &task_id), sequence);
            }
        }
    }

    async fn on_registered(&mut self, master: Registered) {
        let epoch = master.epoch;
        let Some(session) = &mut self.session else { return };
        if let Err(cause) = self.journal.accept_master(master).await {
            if self.refused_epoch.replace(epoch) != Some(epoch) {
                warn!(%cause, "taking no orders from this master");
            }
            // The master ends its stream in turn, and the link then tries the next.
            self.session = None;
            return;
        }
        session.is_registered = true;
        // A problem that has come up since the registration goes before the updates of the launches that it has cost.
        self.ledger.state.report_if_changed().into_iter().for_each(|report| session.calls.send(Call::Report(report)));
        self.tasks.unacknowledged().into_iter().for_each(|update| session.calls.send(Call::Update(update)));
        self.report_load();
    }

    async fn apply(&mut self, apply: Apply) {
        let number = apply.number;
        if let Some(effect) = self.ledger.apply(apply, |input| self.tasks.check_unused(input)).await {
            self.effects.spawn(async move { (number, effect.perform().await) });
        }
    }

    /// Takes note of what a task has reported, and holds it back until it is on the disk.
    fn on_outgoing(&mut self, outgoing: Outgoing) {
        if let Outgoing::Update { record, status, is_trouble } = &outgoing
            && let Ok(state) = read_task_state(status.state)
        {
            info!(framework = ?status.framework_id, task = ?status.task_id, detail = ?status.message, "task {state}");
            if *is_trouble {
                // The report of this goes out now, while the update has yet to pass the outbox.
                self.health.note_trouble(&status.message);
            } else if state == TaskState::Running {
                self.health.note_progress();
                self.stalls.note_progress();
            }
            if state.is_terminal() {
                self.tasks.mark_ended(record.key());
            }
        }
        self.outbox.push(outgoing);
    }

    fn send_out(&mut self, ready: Vec<Outgoing>) {
        for outgoing in ready {
            let call = match outgoing {
                Outgoing::Update { record, status: update, .. } => {
                    self.tasks.publish(record.key(), &update);
                    Call::Update(update)
                }
                Outgoing::Message(message) => Call::Message(message),
                Outgoing::ImagePulled(image) => Call::ImagePulled(image),
            };
            if let Some(session) = self.session.as_ref().filter(|session| session.is_registered) {
                session.calls.send(call);
            }
        }
    }
}

/// An executor's processes are its tasks' too, so what they leave unused cannot be told.
fn metered(task: &Task) -> Option<Metered> {
    let gauge = task.progress.borrow().gauge.clone().filter(|_| task.key().kind == TaskKind::Task)?;
    Some((task.record.id().into(), task.resources.clone(), gauge))
}
