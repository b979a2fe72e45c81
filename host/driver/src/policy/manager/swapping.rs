//! Changes of policy, one at a time.

use std::future::pending;
use std::sync::Arc;

use apportion_abi::{Topics, Update};
use apportion_core::{Cluster, Error, PolicyKind, Time};
use apportion_runtime::{Choice, Code, Plugin, Policies};
use tokio::sync::oneshot;
use tracing::{error, info, warn};

use super::{PolicyManager, Stall, plugins};
use crate::policy::feed::{Feed, PastRound};
use crate::policy::health::Health;
use crate::policy::swap::{Candidate, Preparation, Standby};
use crate::policy::versions::Version;
use crate::policy::{Action, PolicyChange, SwapGoal, SwapRequest, Swapped};

const CHANGES_KEPT: usize = 100;
const MAX_WAITING_REQUESTS: usize = 16;

pub(super) struct PendingSwap {
    request: SwapRequest,
    /// Gone if the new policies fell too far behind.
    pub(super) feed: Option<Feed>,
    /// The snapshot covers the round in which it was taken.
    has_snapshot_of_round: bool,
    stage: Stage,
}

/// How the running policies come to be those in force.
pub(crate) enum Switch {
    /// New instances, and the changes that they have yet to hear.
    Replace(Box<Policies>, Vec<Update>),
    Tune(Plugin),
}

enum Stage {
    Preparing(oneshot::Receiver<Result<Standby, String>>),
    Ready(Box<Standby>),
}

impl PendingSwap {
    pub(super) fn send(&mut self, round: &Arc<PastRound>) {
        if !std::mem::take(&mut self.has_snapshot_of_round) {
            self.feed.take_if(|feed| !feed.send(round));
        }
    }

    pub(super) async fn prepared(&mut self) -> Result<Standby, String> {
        let Stage::Preparing(outcome) = &mut self.stage else { return pending().await };
        outcome.await.unwrap_or_else(|_| Err("the thread that was to prepare it has failed".to_owned()))
    }
}

impl PolicyManager {
    pub fn request(&mut self, request: SwapRequest, cluster: &mut Cluster) {
        if matches!(request.goal, SwapGoal::Quarantine(_)) {
            self.requests.push_front(request);
        } else if self.requests.len() < MAX_WAITING_REQUESTS {
            self.requests.push_back(request);
        } else {
            return request
                .answer(Err(Error::Conflict("too many changes of policy are waiting; try again later".into())));
        }
        cluster.call_for_round();
    }

    /// Whether this kind is in quarantine, and its successor has yet to take over.
    pub(super) fn awaits_successor(&self, kind: PolicyKind) -> bool {
        let mut requests = self.requests.iter().chain(self.swap.iter().map(|swap| &swap.request));
        requests.any(|request| request.is_quarantine_of(kind))
    }

    /// What could take over from a failing policy, best first. Nothing is more to be trusted than the default.
    pub(super) fn fallbacks(&self, kind: PolicyKind) -> Vec<Version> {
        let Choice { source, settings } = Choice::default_for(kind);
        let default = Code::shipped(&source).map(|code| Version { code, settings });
        let (earlier, failing) = (&self.versions[kind as usize].earlier, Version::of(self.in_force(kind)));
        if default.as_ref() == Some(&failing) {
            return Vec::new();
        }
        earlier.iter().rev().cloned().chain(default).filter(|version| *version != failing).collect()
    }

    /// Starts on the next request, if there is none under way. A round must have just begun.
    pub(super) fn prepare_next(&mut self, cluster: &Cluster) {
        while self.swap.is_none()
            && let Some(request) = self.requests.pop_front()
        {
            let (kind, in_force) = (request.kind, plugins(&self.versions));
            let candidates: Vec<_> = match &request.goal {
                SwapGoal::Swap(plugin) => vec![Candidate::Loaded(plugin.clone())],
                SwapGoal::Set(change) => match change.apply_to(self.in_force(kind)) {
                    Ok(settings) if settings != *self.in_force(kind).settings() => vec![Candidate::Tuned(settings)],
                    unchanged => {
                        let status = || self.status(kind, cluster);
                        request.answer(unchanged.map(|_| Swapped {
                            former: status(),
                            new: status(),
                            restarted: false,
                        }));
                        continue;
                    }
                },
                SwapGoal::Quarantine(_) => self.fallbacks(kind).into_iter().map(Candidate::Unloaded).collect(),
                SwapGoal::Rollback => {
                    self.versions[kind as usize].earlier.iter().rev().cloned().map(Candidate::Unloaded).collect()
                }
            };
            if candidates.is_empty() {
                request.answer(Err(Error::Conflict(format!("there is no earlier {kind} to go back to"))));
                continue;
            }
            // The topics of a policy that has yet to be loaded are not known.
            let wanted = if let SwapGoal::Swap(plugin) = &request.goal { plugin.topics() } else { Topics::all() };
            let topics = in_force.iter().fold(wanted, |all, plugin| all | plugin.topics());
            let (loader, snapshot, now) = (self.loader().clone(), cluster.snapshot(topics), cluster.now());
            let preparation = Preparation { kind, candidates, in_force, loader, snapshot, now };
            let (report, outcome) = oneshot::channel();
            let feed = Feed::start("swap", topics, move |follower| drop(report.send(preparation.run(follower)))).ok();
            self.swap =
                Some(PendingSwap { request, feed, has_snapshot_of_round: true, stage: Stage::Preparing(outcome) });
        }
    }

    pub(super) fn prepared(&mut self, outcome: Result<Standby, String>, cluster: &mut Cluster) {
        cluster.call_for_round();
        match (outcome, &mut self.swap) {
            (Ok(standby), Some(swap)) => swap.stage = Stage::Ready(standby.into()),
            (Err(cause), swap) => swap.take().into_iter().for_each(|it| refuse(it.request, cause.clone())),
            (Ok(_), None) => {}
        }
    }

    /// Puts the policies that are ready in force. No round may be in flight.
    pub(crate) fn switch(&mut self, cluster: &Cluster) -> Option<Switch> {
        let swap = self.swap.take_if(|swap| matches!(swap.stage, Stage::Ready(_)))?;
        let PendingSwap { request, feed: Some(_), stage: Stage::Ready(standby), .. } = swap else {
            refuse(swap.request, "the cluster changed faster than it could follow".to_owned());
            return None;
        };
        let (Standby { plugin, policies, follower }, kind, now) = (*standby, request.kind, cluster.now());
        let former = self.status(kind, cluster);
        self.lack_of_consent(&plugin).inspect(|warning| warn!(reclaimer = plugin.info().name, "{warning}"));
        self.shadows[kind as usize].take_if(|shadow| Version::of(&shadow.plugin) == Version::of(&plugin));
        // What the other shadows have found is about policies that are no longer in force.
        self.shadows.iter_mut().flatten().for_each(|shadow| shadow.start_over(now));
        // Faults count across a change of settings, or a script that keeps making one would fend off a quarantine.
        if !request.is_set_of(kind) {
            self.forget_replaced(kind);
        }

        self.versions[kind as usize].replace(plugin.clone(), &request.goal);
        let detail = if let SwapGoal::Quarantine(detail) = &request.goal { detail.clone() } else { String::new() };
        self.log_change(kind, request.goal.action(), &request.by, detail, now);
        request.answer(Ok(Swapped { former, new: self.status(kind, cluster), restarted: policies.is_some() }));
        Some(policies.map_or(Switch::Tune(plugin), |policies| Switch::Replace(policies.into(), follower.drain())))
    }

    /// Drops what is known of a policy that makes way, and the requests that were meant for it.
    fn forget_replaced(&mut self, kind: PolicyKind) {
        (self.healths[kind as usize], self.stall) = (Health::default(), Stall::default());
        for waiting in std::mem::take(&mut self.requests) {
            if waiting.is_set_of(kind) {
                waiting.answer(Err(Error::Conflict(format!("the {kind} has just been replaced by another"))));
            } else if !waiting.is_quarantine_of(kind) {
                self.requests.push_back(waiting);
            }
        }
    }

    pub(super) fn log_change(&mut self, kind: PolicyKind, action: Action, by: &str, detail: String, now: Time) {
        let info = self.in_force(kind).info();
        let (name, digest, settings) = (info.name.clone(), info.digest.clone(), info.settings.clone());
        if action == Action::Quarantine {
            error!(kind = %kind, cause = detail, successor = name, digest, settings, "policy quarantined");
        } else {
            info!(kind = %kind, action = %action, name, digest, settings, by, "policy changed");
        }
        self.metrics.policy_changes.count((kind, action));
        let (at_ms, kind, by) = (now.as_millis(), kind.to_string(), by.to_owned());
        self.changes.push_back(PolicyChange { at_ms, kind, action, by, name, digest, settings, detail });
        self.changes.drain(..self.changes.len().saturating_sub(CHANGES_KEPT));
        self.is_saved = false;
    }
}

fn refuse(request: SwapRequest, cause: String) {
    warn!(kind = %request.kind, action = %request.goal.action(), by = request.by, cause, "policy refused");
    request.answer(Err(Error::Invalid(cause)));
}

#[cfg(test)]
mod tests {
    use apportion_core::PolicyKind::Allocator;

    use super::*;
    use crate::policy::default_policies;

    #[test]
    fn the_latest_earlier_policy_takes_over_from_any_but_the_default() {
        let configured = default_policies();
        let mut manager =
            PolicyManager::restore(configured, Default::default(), &Default::default(), Time::default()).unwrap();
        let mut fallbacks_of = |name| {
            let plugin = manager.loader().runtime.load(Allocator, &Choice::named(name)).unwrap();
            manager.versions[Allocator as usize].replace(plugin.clone(), &SwapGoal::Swap(plugin));
            manager.fallbacks(Allocator).iter().map(|it| it.code.origin().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(fallbacks_of("fifo")[0], "drf");
        assert_eq!(fallbacks_of("backfill")[..2], ["fifo", "drf"]);
        assert_eq!(fallbacks_of("drf"), [""; 0]);
    }
}
