//! The agent's side of a supervisor.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use rustix::process::Pid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::memory::MemoryPoller;
use super::orphans::Orphans;
use super::usage::{Sampler, TreeGauge};
use super::{HIDDEN_ARGUMENT, Order, Report, Startup, StateDir, to_line};
use crate::isolation::{Ending, Gauge, Instance, Isolation, Recovery, Transition};
use crate::kill::{KillOrder, KillOrders};
use crate::limits::{Limits, TimeLimit};
use crate::os::open_files;
use crate::os::trouble::trouble;
use crate::os::user::User;
use crate::spec::ProcessSpec;

/// No isolation but a supervisor, a process group and the task's Unix user.
#[derive(Default)]
pub struct PlainProcesses {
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
        let lock = state_dir.as_ref().map(StateDir::lock).transpose()?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(ours)?;
        // This link leads to the running executable even after its file has been replaced.
        let child = Command::new("/proc/self/exe")
            .arg0("apportion")
            .arg(HIDDEN_ARGUMENT)
            // Only so that `ps` shows whose supervisor it is.
            .arg(&startup.spec.sandbox)
            .stdin(OwnedFd::from(theirs))
            .stdout(lock.map_or_else(Stdio::null, Stdio::from))
            .stderr(Stdio::null())
            .spawn()?;
        socket.write_all(&to_line(&startup)?).await?;
        let (pid, socket) = (child.id().map(u32::cast_signed), Some(BufReader::new(socket).lines()));
        let mut handle = Handle { child: Some(child), socket, state_dir, ..Handle::default() };
        self.measure(&mut handle, pid, limits);
        Ok(handle)
    }

    async fn reconnect(&self, handle: &mut Handle, state_dir: &StateDir, limits: &Limits) -> io::Result<()> {
        let socket = state_dir.connect().await?;
        state_dir.reports().map_err(io::Error::other)?.into_iter().for_each(|report| handle.accept(report));
        self.measure(handle, socket.as_ref().and_then(|socket| socket.peer_cred().ok()?.pid()), limits);
        handle.socket = socket.map(|socket| BufReader::new(socket).lines());
        Ok(())
    }

    fn measure(&self, handle: &mut Handle, supervisor: Option<i32>, limits: &Limits) {
        let Some(supervisor) = supervisor.and_then(Pid::from_raw) else { return };
        let gauge = handle.gauge.insert(Arc::new(TreeGauge { supervisor, sampler: self.sampler.clone() }));
        handle.overuse = limits.memory.as_ref().map(|share| self.memory.watch(&share.limit, gauge));
    }
}

#[derive(Default)]
struct Handle {
    /// The supervisor's process, unless an earlier agent spawned it.
    child: Option<Child>,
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
    /// How the supervisor died, if it did so in this agent's time.
    death: Option<String>,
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
            if let Some(death) = self.death.as_ref().filter(|_| self.stage == 0) {
                return Transition::Ended(Ending::of_error(&trouble(death)));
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
                self.note_death().await;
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
            Report::Begun { user, .. } => return self.user = user,
            Report::Started(start) => {
                self.untimed_since = (!start.keeps_time).then_some(start.time);
                Transition::Started(start.time.elapsed().unwrap_or_default())
            }
            Report::Killing(cause) => Transition::Killing(cause),
            Report::Ended(ending) => Transition::Ended(ending),
        });
    }

    /// Puts the cause of the supervisor's death into words.
    async fn note_death(&mut self) {
        let status = match &mut self.child {
            Some(child) => child.wait().await.map(|status| format!(" ({status})")).unwrap_or_default(),
            None => String::new(),
        };
        (self.death, self.socket) = (Some(format!("the task's supervisor ended unexpectedly{status}")), None);
    }

    /// A lost task runs again, so nothing of it may be left.
    async fn give_up(&mut self) -> Ending {
        self.orphans.kill_all().await;
        Ending::lost(match &self.death {
            Some(death) => death.clone(),
            None if self.orphans.is_from_another_boot() => "the machine restarted while it was running".into(),
            None => "its supervisor died while the agent was away".into(),
        })
    }
}
