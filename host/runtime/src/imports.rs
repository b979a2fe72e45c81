//! What any policy can ask of the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use apportion_abi::facts::News;
use apportion_abi::moves::Relocation;
use apportion_abi::{Topics, wire};
use apportion_core::{Proposal, Time};
use apportion_types::printable;
use wasmtime::Result;

use crate::bindings::{facts, host, moves, types};
use crate::granting::Granting;
use crate::instance::deadline_ticks;
use crate::limits::{MIB, MemoryLimiter};
use crate::scorer::Scorer;
use crate::wasi::Wasi;
use crate::{Limits, Plugin, PluginInfo, convert};

pub(crate) const MAX_LOG_CHARS: usize = 1000;
/// Any more reasons in one round are dropped.
const MAX_REASONS: usize = 200_000;
const MAX_MOVES: usize = 10_000;

/// The host's side of one instance.
pub(crate) struct State {
    pub(crate) memory: MemoryLimiter,
    pub(crate) limits: Arc<Limits>,
    pub(crate) deadline_ticks: u64,
    /// When a profile first sampled the present call.
    pub(crate) first_sample: Option<Instant>,
    /// The last error that the present call has logged, which is how a panic leaves its message.
    pub(crate) last_error: Option<String>,
    /// Present while an allocator runs a round.
    pub(crate) granting: Option<Box<Granting>>,
    /// What the policy has asked for by name.
    pub(crate) subscribed: Topics,
    /// What goes with the update that is under way, until the policy takes it.
    pub(crate) news: Option<News>,
    /// Present if the instance is the adapter for a scorer.
    pub(crate) scorer: Option<Box<Scorer>>,
    pub(crate) wasi: Wasi,
    plugin: Arc<PluginInfo>,
    /// When the present second of logging began, and how many lines it has had.
    logged: (Instant, u32),
    reasons: Vec<wire::Reason>,
    moves: Vec<Relocation>,
    wake_at: Option<Time>,
}

impl State {
    pub(crate) fn new(plugin: &Plugin, seed: u64, now: Time) -> Self {
        let limits = plugin.runtime.limits.clone();
        Self {
            memory: MemoryLimiter { cap: limits.memory_mib as usize * MIB, used: 0 },
            deadline_ticks: deadline_ticks(&limits),
            first_sample: None,
            limits,
            last_error: None,
            granting: None,
            subscribed: Topics::empty(),
            news: None,
            scorer: None,
            wasi: Wasi::new(seed, now),
            plugin: plugin.info.clone(),
            logged: (Instant::now(), 0),
            reasons: Vec::new(),
            moves: Vec::new(),
            wake_at: None,
        }
    }

    /// Passes the reasons, moves and alarm that this round has left to `proposal`.
    pub(crate) fn drain_notes(&mut self, proposal: &mut Proposal) {
        proposal.explain(self.plugin.kind, std::mem::take(&mut self.reasons));
        proposal.relocate(std::mem::take(&mut self.moves));
        self.wake_at.take().into_iter().for_each(|time| proposal.wake_at(time));
    }

    /// Logs a line unless there have been too many, and returns it made safe to print.
    pub(crate) fn write_log(&mut self, level: host::Level, message: &str) -> String {
        let message = printable(message, MAX_LOG_CHARS);
        if self.logged.0.elapsed() >= Duration::from_secs(1) {
            self.logged = (Instant::now(), 0);
        }
        self.logged.1 = self.logged.1.saturating_add(1);
        let (kind, policy) = (self.plugin.kind.as_str(), self.plugin.name.as_str());
        match ((self.logged.1 - 1).cmp(&self.limits.log_lines_per_second), level) {
            (std::cmp::Ordering::Greater, _) => {}
            (std::cmp::Ordering::Equal, _) => {
                tracing::warn!(kind, policy, "the policy logs too much; dropping lines (sandbox.log_lines_per_second)")
            }
            (_, host::Level::Debug) => tracing::debug!(kind, policy, "{message}"),
            (_, host::Level::Info) => tracing::info!(kind, policy, "{message}"),
            (_, host::Level::Warn) => tracing::warn!(kind, policy, "{message}"),
            (_, host::Level::Error) => tracing::error!(kind, policy, "{message}"),
        }
        message
    }
}

impl types::Host for State {}

impl facts::Host for State {
    fn subscribe(&mut self, topics: Vec<String>) -> Result<()> {
        self.subscribed.extend(topics.iter().filter_map(|name| Topics::from_name(&name.to_ascii_uppercase())));
        Ok(())
    }

    fn take(&mut self) -> Result<facts::News> {
        let nothing = News { jobs: Vec::new(), users: Vec::new(), endings: Vec::new() };
        Ok(convert::news(self.news.take().unwrap_or(nothing)))
    }
}

impl moves::Host for State {
    fn relocate(&mut self, moves: Vec<moves::Relocation>) -> Result<()> {
        if self.moves.len() + moves.len() > MAX_MOVES {
            wasmtime::bail!("it proposed more than {MAX_MOVES} moves in one round");
        }
        self.moves.extend(moves.into_iter().map(convert::relocation));
        Ok(())
    }
}

impl host::Host for State {
    fn log(&mut self, level: host::Level, message: String) -> Result<()> {
        let message = self.write_log(level, &message);
        if level == host::Level::Error {
            self.last_error = Some(message);
        }
        Ok(())
    }

    fn explain(&mut self, reasons: Vec<types::Reason>) -> Result<()> {
        let room = MAX_REASONS - self.reasons.len();
        self.reasons.extend(reasons.into_iter().take(room).map(convert::reason));
        Ok(())
    }

    fn wake_at(&mut self, time: i64) -> Result<()> {
        self.wake_at = self.wake_at.into_iter().chain([Time::from_millis(time)]).min();
        Ok(())
    }
}
