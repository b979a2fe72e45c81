//! The agent's side of a supervisor.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use rustix::process::Pid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::time::sleep;

use super::memory::MemoryPoller;
use super::orphans::Orphans;
use super::usage::{Sampler, TreeGauge};
use super::zygote::Zygote;
use super::{Order, Report, Startup, StateDir, to_line};
use crate::isolation::{Ending, Gauge, Instance, Isolation, Recovery, Transition};
use crate::kill::{KillOrder, KillOrders};
use crate::limits::{Limits, TimeLimit};
use crate::os::open_files;
use crate::os::trouble::trouble;
use crate::os::user::User;
use crate::spec::ProcessSpec;

const DEATH: &str = "the task's supervisor ended unexpectedly";
/// Most reports are shorter, and an agent has a buffer for each task.
const BUFFER_BYTES: usize = 512;

/// No isolation but a supervisor, a process group and the task's Unix user.
#[derive(Default)]
pub struct PlainProcesses {
    zygote: Zygote,
    sampler: Arc<Sampler>,
    memory: MemoryPoller,
}

#[async_trait]
impl Isolation for PlainProcesses {
    async fn start(
        &self,
        spec: &ProcessSpec,
        limits: &Limits,
        recovery: Option<Recovery>,
    ) -> io::Result<Box<dyn Instance>> {
        let startup =
            Startup { spec: spec.clone(), time_limit: limits.time, recovery, open_files: open_files::original_limit() };
        let spawned = self.spawn(startup, limits).await;
        Ok(Box::new(spawned.map_err(|error| trouble(format!("cannot start a task's supervisor: {error}")))?))
    }

    async fn recover(&self, state_dir: &Path, limits: &Limits, has_run: bool) -> Option<Box<dyn Instance>> {
        let state_dir = StateDir::new(state_dir);
        let mut found = Handle { state_dir: Some(state_dir.clone()), time_limit: limits.time, ..Handle::default() };
        if let Err(error) = self.reconnect(&mut found, &state_dir, limits).await {
            state_dir.evict().await;
            found.accept(Report::Ended(Ending::lost(format!("cannot find its supervisor again: {error}"))));
        }
        (found.socket.is_some() || found.stage > 0 || has_run).then(|| Box::new(found) as _)
    }
}

impl PlainProcesses {
    async fn spawn(&self, startup: Startup, limits: &Limits) -> io::Result<Handle> {
        let state_dir = startup.recovery.as_ref().map(|recovery| StateDir::new(&recovery.state_dir));
        let mut socket = self.zygote.fork(state_dir.as_ref()).await?;
        socket.write_all(&to_line(&startup)?).await?;
        let mut handle = Handle { state_dir, ..Handle::default() };
        self.attach(&mut handle, socket, limits);
        Ok(handle)
    }

    async fn reconnect(&self, handle: &mut Handle, state_dir: &StateDir, limits: &Limits) -> io::Result<()> {
        let socket = state_dir.connect().await?;
        state_dir.reports().map_err(io::Error::other)?.into_iter().for_each(|report| handle.accept(report));
        if let Some(socket) = socket {
            let supervisor = socket.peer_cred().ok().and_then(|peer| peer.pid());
            self.attach(handle, socket, limits);
            handle.note_supervisor(supervisor);
        }
        Ok(())
    }

    fn attach(&self, handle: &mut Handle, socket: UnixStream, limits: &Limits) {
        handle.socket = Some(BufReader::with_capacity(BUFFER_BYTES, socket).lines());
        let gauge = handle.gauge.insert(Arc::new(TreeGauge::new(self.sampler.clone())));
        handle.overuse = limits.memory.as_ref().map(|share| self.memory.watch(&share.limit, gauge));
    }
}

#[derive(Default)]
struct Handle {
    gauge: Option<Arc<TreeGauge>>,
    /// The orders to kill it for its memory, if that is limited.
    overuse: Option<KillOrders>,
    /// For a supervisor that does not keep the time itself, when its task started.
    untimed_since: Option<SystemTime>,
    time_limit: Option<TimeLimit>,
    socket: Option<Lines<BufReader<UnixStream>>>,
    state_dir: Option<StateDir>,
    unread: VecDeque<Transition>,
    /// How far the reports have come. The file and the socket both give all of them.
    stage: u8,
    user: Option<User>,
    orphans: Orphans,
    /// Whether the supervisor has died in this agent's time.
    has_died: bool,
}

#[async_trait]
impl Instance for Handle {
    /// If the supervisor dies first, the end is reported as lost once the task's processes are dead.
    async fn next(&mut self) -> Transition {
        loop {
            if let Some(transition) = self.unread.pop_front() {
                return transition;
            }
            // A supervisor says that it has begun before it starts the task.
            if self.has_died && self.stage == 0 {
                return Transition::Ended(Ending::of_error(&trouble(DEATH)));
            }
            let overdue = async |(since, limit): (SystemTime, TimeLimit)| {
                sleep(limit.time_limit.saturating_sub(since.elapsed().unwrap_or_default())).await;
                limit.order()
            };
            let Some(socket) = &mut self.socket else { return Transition::Ended(self.give_up().await) };
            let line = tokio::select! {
                line = socket.next_line() => line,
                Some(order) = async { Some(self.overuse.as_mut()?.next().await) } => {
                    self.kill(order);
                    continue;
                }
                Some(order) = async { Some(overdue(self.untimed_since.zip(self.time_limit)?).await) } => {
                    self.untimed_since = None;
                    self.kill(order);
                    continue;
                }
            };
            if let Ok(Some(line)) = line {
                let garbled = |error: serde_json::Error| Report::Ended(Ending::of_error(&error.into()));
                self.accept(serde_json::from_str(&line).unwrap_or_else(garbled));
                continue;
            }
            // It may have ended in the moment that this agent connected.
            let recorded = self.state_dir.take().and_then(|state_dir| state_dir.reports().ok());
            recorded.into_iter().flatten().for_each(|report| self.accept(report));
            if self.unread.is_empty() {
                (self.has_died, self.socket) = (true, None);
            }
        }
    }

    fn kill(&mut self, order: KillOrder) {
        self.send(&Order::Kill(order));
    }

    fn set_time_limit(&mut self, limit: TimeLimit) {
        self.time_limit = Some(limit);
        self.send(&Order::SetTimeLimit(limit));
    }

    fn gauge(&self) -> Option<Arc<dyn Gauge>> {
        self.gauge.clone().map(|gauge| gauge as _)
    }

    fn user(&self) -> Option<User> {
        self.user.clone()
    }
}

impl Handle {
    fn send(&mut self, order: &Order) {
        if let (Some(socket), Ok(line)) = (&mut self.socket, to_line(order)) {
            // This fails only if the supervisor has gone, which the next report will show, or has hundreds of orders unread.
            let _ = rustix::io::write(socket.get_ref().get_ref(), &line);
        }
    }

    fn accept(&mut self, report: Report) {
        if report.stage() <= self.stage {
            return;
        }
        self.stage = report.stage();
        self.orphans.learn(&report);
        self.unread.push_back(match report {
            Report::Begun { user, supervisor, .. } => {
                self.note_supervisor(supervisor);
                return self.user = user;
            }
            Report::Started(start) => {
                self.untimed_since = (!start.keeps_time).then_some(start.time);
                Transition::Started(start.time.elapsed().unwrap_or_default())
            }
            Report::Killing(cause) => Transition::Killing(cause),
            Report::Ended(ending) => Transition::Ended(ending),
        });
    }

    fn note_supervisor(&self, pid: Option<i32>) {
        if let Some((gauge, pid)) = self.gauge.as_ref().zip(pid.and_then(Pid::from_raw)) {
            let _ = gauge.supervisor.set(pid);
        }
    }

    /// A lost task runs again, so nothing of it may be left.
    async fn give_up(&mut self) -> Ending {
        self.orphans.kill_all().await;
        let cause = match self.has_died {
            true => DEATH,
            false if self.orphans.is_from_another_boot() => "the machine restarted while it was running",
            false => "its supervisor died while the agent was away",
        };
        Ending::lost(cause.into())
    }
}
