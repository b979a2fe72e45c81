//! All that a component can ask of the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use apportion_abi::{RequestId, wire};
use apportion_core::{Proposal, Time};
use apportion_types::printable;
use wasmtime::{Result, bail, format_err};

use crate::bindings::{grants, host, types};
use crate::instance::{Instance, Placer, deadline_ticks};
use crate::limits::{MIB, MemoryLimiter};
use crate::{Limits, Plugin, PluginInfo, convert};

const LOG_LINES_PER_SECOND: u32 = 50;
const MAX_LOG_CHARS: usize = 1000;
/// Any more reasons in one round are dropped.
const MAX_REASONS: usize = 200_000;
/// About what a grant or one of its lots takes up.
const BYTES_PER_ENTRY: usize = 24;
/// Reading the clock for every placement would show in a profile.
const PLACEMENTS_PER_CLOCK_READING: u32 = 16;

/// The host's side of one instance.
pub(crate) struct State {
    pub(crate) memory: MemoryLimiter,
    pub(crate) limits: Arc<Limits>,
    pub(crate) deadline_ticks: u64,
    /// The last error that the present call has logged, which is how a panic leaves its message.
    pub(crate) last_error: Option<String>,
    /// Present while an allocator runs a round.
    pub(crate) granting: Option<Box<Granting>>,
    plugin: Arc<PluginInfo>,
    /// When the present second of logging began, and how many lines it has had.
    logged: (Instant, u32),
    reasons: Vec<wire::Reason>,
    wake_at: Option<Time>,
}

impl State {
    pub(crate) fn new(plugin: &Plugin) -> Self {
        let limits = plugin.runtime.limits.clone();
        Self {
            memory: MemoryLimiter { cap: limits.memory_mib as usize * MIB, used: 0 },
            deadline_ticks: deadline_ticks(limits.call_timeout),
            limits,
            last_error: None,
            granting: None,
            plugin: plugin.info.clone(),
            logged: (Instant::now(), 0),
            reasons: Vec::new(),
            wake_at: None,
        }
    }

    /// Moves the reasons and the alarm that this round has left into `proposal`.
    pub(crate) fn drain_notes(&mut self, proposal: &mut Proposal) {
        proposal.explain(std::mem::take(&mut self.reasons));
        self.wake_at.take().into_iter().for_each(|time| proposal.wake_at(time));
    }

    fn granting(&mut self) -> Result<&mut Granting> {
        let most = self.limits.reply_mib;
        let granting =
            self.granting.as_deref_mut().ok_or_else(|| format_err!("it proposed a grant outside `allocate`"))?;
        if granting.proposal.size() > most as usize * MIB / BYTES_PER_ENTRY {
            bail!("it proposed more than {most} MiB of grants in one round (sandbox.reply_mib)");
        }
        Ok(granting)
    }
}

impl types::Host for State {}

impl host::Host for State {
    fn log(&mut self, level: host::Level, message: String) -> Result<()> {
        let message = printable(&message, MAX_LOG_CHARS);
        if self.logged.0.elapsed() >= Duration::from_secs(1) {
            self.logged = (Instant::now(), 0);
        }
        self.logged.1 = self.logged.1.saturating_add(1);
        let (kind, policy) = (self.plugin.kind.as_str(), self.plugin.name.as_str());
        match (self.logged.1.cmp(&LOG_LINES_PER_SECOND), level) {
            (std::cmp::Ordering::Greater, _) => {}
            (std::cmp::Ordering::Equal, _) => tracing::warn!(kind, policy, "the policy logs too much; dropping lines"),
            (_, host::Level::Debug) => tracing::debug!(kind, policy, "{message}"),
            (_, host::Level::Info) => tracing::info!(kind, policy, "{message}"),
            (_, host::Level::Warn) => tracing::warn!(kind, policy, "{message}"),
            (_, host::Level::Error) => tracing::error!(kind, policy, "{message}"),
        }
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

/// What an allocator's round works on.
pub(crate) struct Granting {
    pub(crate) proposal: Proposal,
    pub(crate) placer: Instance<Placer>,
    /// Set if it was the placer that made the round fail.
    pub(crate) placer_fault: Option<String>,
    pub(crate) gangs: Gangs,
    now: Time,
    /// Offers that the placer has not heard of. With no shaped demand it never needs to.
    untold: Vec<types::Rows>,
    clock: RoundClock,
}

impl Granting {
    pub(crate) fn new(proposal: Proposal, placer: Instance<Placer>, gangs: Gangs, now: Time, limits: &Limits) -> Self {
        let (started, latest) = (Instant::now(), limits.call_timeout / 2);
        let clock = RoundClock {
            soft_end: started + limits.round_slice.min(latest / 2),
            hard_end: started + latest,
            read: started,
            placements: 0,
            last_request: None,
        };
        Self { proposal, placer, placer_fault: None, gangs, now, untold: Vec::new(), clock }
    }

    #[inline]
    fn ask_placer<T>(&mut self, ask: impl FnOnce(&mut Instance<Placer>) -> Result<T, String>) -> Result<T> {
        ask(&mut self.placer).map_err(|cause| {
            self.placer_fault = Some(cause);
            format_err!("its placer failed")
        })
    }
}

/// Which requests are gangs.
#[derive(Default)]
pub(crate) struct Gangs(Vec<bool>);

impl Gangs {
    pub(crate) fn note(&mut self, change: &wire::Change) {
        let wire::Change::Requests(requests) = change else { return };
        for request in requests {
            self.0.resize(self.0.len().max(request.id as usize + 1), false);
            self.0[request.id as usize] = request.gang;
        }
    }

    #[inline]
    fn contains(&self, request: u32) -> bool {
        self.0.get(request as usize) == Some(&true)
    }
}

/// Ends a long round in good time, so that a large backlog is no fault.
struct RoundClock {
    soft_end: Instant,
    hard_end: Instant,
    read: Instant,
    placements: u32,
    last_request: Option<u32>,
}

impl RoundClock {
    #[inline]
    fn is_over(&mut self, request: u32, is_gang: bool) -> bool {
        self.placements = self.placements.wrapping_add(1);
        // The first few are timed singly, in case the placer is very slow.
        if self.placements < PLACEMENTS_PER_CLOCK_READING
            || self.placements.is_multiple_of(PLACEMENTS_PER_CLOCK_READING)
        {
            self.read = Instant::now();
        }
        // Ending in the middle of a gang undoes it, so one that has begun gets all the time there is.
        let end = |last| if is_gang && last == request { self.hard_end } else { self.soft_end };
        let is_over = self.last_request.is_some_and(|last| self.read >= end(last));
        if !is_over {
            self.last_request = Some(request);
        }
        is_over
    }
}

impl grants::Host for State {
    fn offer(&mut self, offers: types::Rows) -> Result<()> {
        let granting = self.granting()?;
        let offers = wire::Rows { width: offers.width, cells: offers.cells };
        if !offers.is_well_formed::<2>() {
            bail!("it proposed offers that are not rows of `[account, agent] (pool, amount)`");
        }
        granting.proposal.offer(&offers);
        if granting.placer.topics().contains(wire::Topics::FREE) && !offers.cells.is_empty() {
            granting.untold.push(convert::rows(offers));
        }
        Ok(())
    }

    fn place(
        &mut self,
        request: u32,
        bounds: Option<types::Bounds>,
    ) -> Result<Result<types::Placement, types::Refusal>> {
        let granting = self.granting()?;
        if granting.clock.is_over(request, granting.gangs.contains(request)) {
            granting.proposal.wake_at(granting.now);
            return Ok(Err(types::Refusal::RoundOver));
        }
        for offers in std::mem::take(&mut granting.untold) {
            granting.ask_placer(|placer| placer.update(&types::Change::Taken(offers)))?;
        }
        let now = granting.now.as_millis();
        let answer = granting
            .ask_placer(|it| it.call(|placer, store| placer.call_place(store, now, request, bounds.as_ref())))?;
        if let Ok(types::Placement { agent, devices }) = answer {
            granting.proposal.place(RequestId(request), wire::Placement { agent, devices });
        }
        // Only the host ends a round.
        Ok(answer.map_err(|refusal| if refusal == types::Refusal::NoRoom { refusal } else { types::Refusal::Declined }))
    }

    fn hold(&mut self, request: u32, agent: u32) -> Result<()> {
        self.granting()?.proposal.hold(request.into(), agent.into());
        Ok(())
    }

    fn release(&mut self, request: u32) -> Result<()> {
        self.granting()?.proposal.release(request.into());
        Ok(())
    }

    fn withdraw(&mut self, count: u32) -> Result<()> {
        let granting = self.granting()?;
        if !granting.proposal.withdraw(count as usize) {
            bail!("it withdrew {count} placements, which is more than it has made since its last other proposal");
        }
        granting.ask_placer(|it| it.call(|placer, store| placer.call_withdraw(store, count)))
    }
}
