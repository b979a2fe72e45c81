//! Getting a new set of policies ready in the background.
//!
//! All three get new instances, because each may have assumed things of the one that goes. Only
//! a change of settings can do without, if the running instance is able to take it.

use std::time::{Duration, Instant};

use apportion_abi::Update;
use apportion_core::{Error, Policy, PolicyKind, RoundInput, Time};
use apportion_runtime::{Plugin, Policies, Settings};
use tokio::sync::oneshot;

use super::feed::Follower;
use super::versions::Version;
use super::{Action, Loader, PolicyStatus, SettingsChange};

/// The policies have caught up once an update takes no longer than this.
const CAUGHT_UP: Duration = Duration::from_millis(2);
/// If they never quite do, they take over anyway, and the rounds then go at their pace.
const MAX_CATCH_UPS: usize = 20;

/// A change of policy that is waiting its turn, or under way.
pub struct SwapRequest {
    pub kind: PolicyKind,
    pub goal: SwapGoal,
    pub by: String,
    pub reply: Option<oneshot::Sender<Result<Swapped, Error>>>,
}

pub enum SwapGoal {
    Swap(Plugin),
    Set(SettingsChange),
    Rollback,
    /// Replaces a policy that keeps failing. The text says which, and how it failed.
    Quarantine(String),
}

impl SwapGoal {
    pub(super) fn action(&self) -> Action {
        match self {
            Self::Swap(_) => Action::Swap,
            Self::Set(_) => Action::Set,
            Self::Rollback => Action::Rollback,
            Self::Quarantine(_) => Action::Quarantine,
        }
    }
}

pub struct Swapped {
    pub former: PolicyStatus,
    pub new: PolicyStatus,
    /// Whether new instances have taken over.
    pub restarted: bool,
}

impl SwapRequest {
    pub(super) fn is_quarantine_of(&self, kind: PolicyKind) -> bool {
        self.kind == kind && matches!(self.goal, SwapGoal::Quarantine(_))
    }

    pub(super) fn is_set_of(&self, kind: PolicyKind) -> bool {
        self.kind == kind && matches!(self.goal, SwapGoal::Set(_))
    }

    pub(super) fn answer(self, outcome: Result<Swapped, Error>) {
        if let Some(reply) = self.reply {
            let _ = reply.send(outcome);
        }
    }
}

pub(super) enum Candidate {
    Loaded(Plugin),
    Unloaded(Version),
    /// The policy in force, with these settings.
    Tuned(Settings),
}

/// A plugin that is ready to be put in force.
pub(crate) struct Standby {
    pub(super) plugin: Plugin,
    /// They know all but what `follower` has yet to read. `None` if the running instance is to take the settings.
    pub(super) policies: Option<Policies>,
    pub(super) follower: Follower,
}

pub(super) struct Preparation {
    pub(super) kind: PolicyKind,
    /// The first that passes is taken.
    pub(super) candidates: Vec<Candidate>,
    pub(super) in_force: [Plugin; 3],
    pub(super) loader: Loader,
    pub(super) snapshot: Vec<Update>,
    pub(super) now: Time,
}

impl Preparation {
    /// An error is why the first candidate was refused.
    pub(super) fn run(mut self, follower: Follower) -> Result<Standby, String> {
        let candidates = std::mem::take(&mut self.candidates);
        let is_tuning = matches!(candidates[..], [Candidate::Tuned(_)]);
        let mut outcomes = candidates.into_iter().map(|candidate| self.try_out(candidate));
        let first = outcomes.next().unwrap_or_else(|| Err("there is no candidate".to_owned()));
        let plugin = first.or_else(|refusal| outcomes.find_map(Result::ok).ok_or(refusal))?;
        if is_tuning && self.in_force[self.kind as usize].can_be_tuned_to(&plugin) {
            return self.try_tuning(plugin.clone()).map(|()| Standby { plugin, policies: None, follower });
        }
        let [allocator, placer, reclaimer] = self.lineup(&plugin);
        let (mut policies, now) = (Policies::new(allocator, placer, reclaimer, fastrand::u64(..)), self.now);
        policies.warm(RoundInput::first(now, self.snapshot));
        for _ in 0..MAX_CATCH_UPS {
            let began = Instant::now();
            policies.warm(RoundInput { now, changes: follower.drain(), ..RoundInput::default() });
            if began.elapsed() <= CAUGHT_UP {
                break;
            }
        }
        Ok(Standby { plugin, policies: Some(policies), follower })
    }

    /// Has the candidate decide a round on the cluster as it is, with nothing applied.
    fn try_out(&self, candidate: Candidate) -> Result<Plugin, String> {
        let plugin = match candidate {
            Candidate::Loaded(plugin) => plugin,
            Candidate::Tuned(settings) => {
                self.in_force[self.kind as usize].with_settings(&settings).map_err(|error| error.to_string())?
            }
            Candidate::Unloaded(Version { code, settings }) => {
                self.loader.load(self.kind, &code, &settings).map_err(|error| error.to_string())?
            }
        };
        match Policies::around(self.kind, self.lineup(&plugin), 0).preview(self.snapshot.clone(), self.now) {
            Err(fault) if fault.kind == self.kind => Err(format!("in a trial round, {fault}")),
            _ => Ok(plugin),
        }
    }

    /// Has a copy of the policy in force take the new settings, so that the live one is not the first to try.
    fn try_tuning(self, plugin: Plugin) -> Result<(), String> {
        let (mut policies, now) = (Policies::around(self.kind, self.in_force, 0), self.now);
        policies.warm(RoundInput::first(now, self.snapshot));
        policies.tune(plugin);
        let proposal = policies.propose(RoundInput { now, ..RoundInput::default() });
        let fault = proposal.faults().iter().find(|fault| fault.kind == self.kind);
        fault.map_or(Ok(()), |fault| Err(format!("in a trial round, {fault}")))
    }

    fn lineup(&self, plugin: &Plugin) -> [Plugin; 3] {
        let mut plugins = self.in_force.clone();
        plugins[self.kind as usize] = plugin.clone();
        plugins
    }
}
