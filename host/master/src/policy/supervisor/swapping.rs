//! Changes of policy, one at a time.

use std::future::pending;
use std::sync::Arc;

use apportion_abi::wire::{Change, Topics};
use apportion_core::{Cluster, Error, PolicyKind, Time};
use apportion_runtime::{Choice, Code, Policies};
use tokio::sync::oneshot;
use tracing::{error, info, warn};

use super::{Stall, Supervisor, plugins};
use crate::policy::feed::{Feed, PastRound};
use crate::policy::health::Health;
use crate::policy::lineage::Version;
use crate::policy::swap::{Candidate, Preparation, Standby};
use crate::policy::{Action, Aim, Order, PolicyChange, Swapped};

const CHANGES_KEPT: usize = 100;
const MAX_WAITING_ORDERS: usize = 16;

pub(super) struct Underway {
    order: Order,
    /// Gone if the new policies fell too far behind.
    pub(super) feed: Option<Feed>,
    /// The snapshot covers the round in which it was taken.
    has_snapshot_of_round: bool,
    stage: Stage,
}

enum Stage {
    Preparing(oneshot::Receiver<Result<Standby, String>>),
    Ready(Box<Standby>),
}

impl Underway {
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

impl Supervisor {
    pub(crate) fn order(&mut self, order: Order, cluster: &mut Cluster) {
        if matches!(order.aim, Aim::Quarantine(_)) {
            self.orders.push_front(order);
        } else if self.orders.len() < MAX_WAITING_ORDERS {
            self.orders.push_back(order);
        } else {
            return order
                .answer(Err(Error::Conflict("too many changes of policy are waiting; try again later".into())));
        }
        cluster.call_for_round();
    }

    /// Whether this kind is in quarantine, and its successor has yet to take over.
    pub(super) fn awaits_successor(&self, kind: PolicyKind) -> bool {
        let mut orders = self.orders.iter().chain(self.underway.iter().map(|underway| &underway.order));
        orders.any(|order| order.is_quarantine_of(kind))
    }

    /// What could take over from a failing policy, best first. Nothing is more to be trusted than the default.
    pub(super) fn fallbacks(&self, kind: PolicyKind) -> Vec<Version> {
        let Choice { source, settings } = Choice::default_for(kind);
        let default = Code::shipped(&source).map(|code| Version { code, settings });
        let (earlier, failing) = (&self.lineages[kind as usize].earlier, Version::of(self.in_force(kind)));
        if default.as_ref() == Some(&failing) {
            return Vec::new();
        }
        earlier.iter().rev().cloned().chain(default).filter(|version| *version != failing).collect()
    }

    /// Starts on the next order, if there is none under way. A round must have just begun.
    pub(super) fn prepare_next(&mut self, cluster: &Cluster) {
        while self.underway.is_none()
            && let Some(order) = self.orders.pop_front()
        {
            let (kind, in_force) = (order.kind, plugins(&self.lineages));
            let candidates: Vec<_> = match &order.aim {
                Aim::Swap(plugin) => vec![Candidate::Loaded(plugin.clone())],
                Aim::Quarantine(_) => self.fallbacks(kind).into_iter().map(Candidate::Unloaded).collect(),
                Aim::Rollback => {
                    self.lineages[kind as usize].earlier.iter().rev().cloned().map(Candidate::Unloaded).collect()
                }
            };
            if candidates.is_empty() {
                order.answer(Err(Error::Conflict(format!("there is no earlier {kind} to go back to"))));
                continue;
            }
            // What one that has yet to be loaded will ask for is not known.
            let wanted = if let Aim::Swap(plugin) = &order.aim { plugin.topics() } else { Topics::all() };
            let topics = in_force.iter().fold(wanted, |all, plugin| all | plugin.topics());
            let (loader, snapshot, now) = (self.loader().clone(), cluster.snapshot(topics), cluster.now());
            let preparation = Preparation { kind, candidates, in_force, loader, snapshot, now };
            let (report, outcome) = oneshot::channel();
            let feed = Feed::start("swap", topics, move |follower| drop(report.send(preparation.run(follower)))).ok();
            self.underway =
                Some(Underway { order, feed, has_snapshot_of_round: true, stage: Stage::Preparing(outcome) });
        }
    }

    pub(super) fn prepared(&mut self, outcome: Result<Standby, String>, cluster: &mut Cluster) {
        cluster.call_for_round();
        match (outcome, &mut self.underway) {
            (Ok(standby), Some(underway)) => underway.stage = Stage::Ready(standby.into()),
            (Err(cause), underway) => underway.take().into_iter().for_each(|it| refuse(it.order, cause.clone())),
            (Ok(_), None) => {}
        }
    }

    /// Puts the policies that are ready in force, and returns them with the changes that they have yet to hear.
    /// No round may be in flight.
    pub(crate) fn switch(&mut self, now: Time) -> Option<(Policies, Vec<Change>)> {
        let underway = self.underway.take_if(|underway| matches!(underway.stage, Stage::Ready(_)))?;
        let Underway { order, feed: Some(_), stage: Stage::Ready(standby), .. } = underway else {
            refuse(underway.order, "the cluster changed faster than it could follow".to_owned());
            return None;
        };
        let (Standby { plugin, policies, follower }, kind) = (*standby, order.kind);
        let former = self.status(kind, now);
        self.lack_of_consent(&plugin).inspect(|warning| warn!(reclaimer = plugin.info().name, "{warning}"));
        self.shadows[kind as usize].take_if(|shadow| Version::of(&shadow.plugin) == Version::of(&plugin));
        // What the other shadows have found is about policies that are no longer in force.
        self.shadows.iter_mut().flatten().for_each(|shadow| shadow.start_over(now));
        self.orders.retain(|waiting| !waiting.is_quarantine_of(kind));

        self.lineages[kind as usize].replace(plugin, &order.aim);
        (self.healths[kind as usize], self.stall) = (Health::default(), Stall::default());
        let detail = if let Aim::Quarantine(detail) = &order.aim { detail.clone() } else { String::new() };
        self.log_change(kind, order.aim.action(), &order.by, detail, now);
        order.answer(Ok(Swapped { former, new: self.status(kind, now) }));
        Some((policies, follower.drain()))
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

fn refuse(order: Order, cause: String) {
    warn!(kind = %order.kind, action = %order.aim.action(), by = order.by, cause, "policy refused");
    order.answer(Err(Error::Invalid(cause)));
}

#[cfg(test)]
mod tests {
    use apportion_core::PolicyKind::Allocator;

    use super::*;
    use crate::Config;

    #[test]
    fn the_latest_earlier_policy_takes_over_from_any_but_the_default() {
        let configured = Config::default().policies().unwrap();
        let mut supervisor =
            Supervisor::restore(configured, Default::default(), &Default::default(), Time::default()).unwrap();
        let mut fallbacks_of = |name| {
            let plugin = supervisor.loader().runtime.load(Allocator, &Choice::named(name)).unwrap();
            supervisor.lineages[Allocator as usize].replace(plugin.clone(), &Aim::Swap(plugin));
            supervisor.fallbacks(Allocator).iter().map(|it| it.code.origin().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(fallbacks_of("fifo")[0], "drf");
        assert_eq!(fallbacks_of("backfill")[..2], ["fifo", "drf"]);
        assert_eq!(fallbacks_of("drf"), [""; 0]);
    }
}
