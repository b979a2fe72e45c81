//! The agent's side of a supervisor.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use rustix::process::Pid;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::time::sleep;

use super::orphans::Orphans;
use super::usage::{Ticks, TreeGauge};
use super::zygote::Spares;
use super::{Order, Report, StateDir, to_line};
use crate::cgroup::Cgroup;
use crate::isolation::{Ending, Gauge, Instance, Transition};
use crate::kill::{KillOrder, KillOrders};
use crate::limits::TimeLimit;
use crate::os::trouble::trouble;
use crate::os::user::User;

const DEATH: &str = "the task's supervisor ended unexpectedly";
/// Most reports are shorter, and an agent has a buffer for each task.
const BUFFER_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Handle {
    gauge: Option<Arc<TreeGauge>>,
    /// The orders to kill it for its memory, if that is polled.
    pub(super) overuse: Option<KillOrders>,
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
    /// Where the socket goes after the last report, if this agent has started the supervisor.
    pub(super) spares: Option<Spares>,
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
                self.orphans.kill_all().await;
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
                let report = serde_json::from_str(&line);
                if let (Ok(Report::Ended(_)), Some(spares)) = (&report, &self.spares) {
                    self.socket.take().into_iter().for_each(|lines| spares.add(lines.into_inner().into_inner()));
                }
                self.accept(report.unwrap_or_else(garbled));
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

    fn cgroup(&self) -> Option<PathBuf> {
        self.orphans.cgroup.clone().map(|cgroup| cgroup.0)
    }
}

impl Handle {
    /// `time_limit` is needed only if the supervisor may be of the first release.
    pub(super) fn new(state_dir: Option<StateDir>, cgroup: Option<Cgroup>, time_limit: Option<TimeLimit>) -> Self {
        let mut this = Self { state_dir, time_limit, ..Self::default() };
        this.orphans.cgroup = cgroup;
        this
    }

    pub(super) fn attach(&mut self, socket: UnixStream, gauge: Arc<TreeGauge>) {
        (self.socket, self.gauge) = (Some(BufReader::with_capacity(BUFFER_BYTES, socket).lines()), Some(gauge));
    }

    /// Whether there is a supervisor, or any report of one.
    pub(super) fn has_found_any(&self) -> bool {
        self.socket.is_some() || self.stage > 0
    }

    fn send(&mut self, order: &Order) {
        if let (Some(socket), Ok(line)) = (&mut self.socket, to_line(order)) {
            // This fails only if the supervisor has gone, which the next report will show, or has hundreds of orders unread.
            let _ = rustix::io::write(socket.get_ref().get_ref(), &line);
        }
    }

    pub(super) fn accept(&mut self, report: Report) {
        if report.stage() <= self.stage {
            return;
        }
        self.stage = report.stage();
        self.orphans.learn(&report);
        self.unread.push_back(match report {
            Report::Begun { user, supervisor, spent, .. } => {
                self.note_supervisor(supervisor, spent);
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

    fn note_supervisor(&mut self, pid: Option<i32>, spent: Ticks) {
        let pid = pid.or_else(|| self.socket.as_mut()?.get_ref().get_ref().peer_cred().ok()?.pid());
        if let Some((gauge, pid)) = self.gauge.as_ref().zip(pid.and_then(Pid::from_raw)) {
            let _ = gauge.supervisor.set((pid, spent));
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
