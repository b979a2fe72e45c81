//! The policies in force, their health, their shadows and the swaps that are waiting.

mod restoring;
mod swapping;
mod watching;

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;

use apportion_abi::Topics;
use apportion_core::{Cluster, Error, PolicyKind, Proposal, RoundInput, Time};
use apportion_runtime::{Code, Plugin, Policies};
use tokio::time::sleep_until;
use tracing::info;

use self::swapping::PendingSwap;
pub(crate) use self::swapping::Switch;
use self::watching::Stall;
use super::feed::PastRound;
use super::health::Health;
use super::records::Saver;
use super::shadow::ShadowRun;
use super::swap::Standby;
use super::versions::Versions;
use super::{Action, Loader, PolicyChange, PolicyConfig, PolicyStatus, ShadowStatus, SwapRequest, Watchdog};
use crate::metrics::Metrics;

pub struct PolicyManager {
    configured: PolicyConfig,
    /// These three are in the order of [`PolicyKind::ALL`].
    versions: [Versions; 3],
    healths: [Health; 3],
    shadows: [Option<ShadowRun>; 3],
    changes: VecDeque<PolicyChange>,
    saver: Saver,
    is_saved: bool,
    requests: VecDeque<SwapRequest>,
    swap: Option<PendingSwap>,
    /// The round in flight, if anybody follows it.
    followed: Option<RoundInput>,
    stall: Stall,
    metrics: Arc<Metrics>,
}

/// Something for [`PolicyManager::handle`].
pub(crate) enum Event {
    Prepared(Box<Result<Standby, String>>),
    StallCheck,
}

impl PolicyManager {
    pub fn loader(&self) -> &Loader {
        &self.configured.loader
    }

    pub(crate) fn reconfigure(&mut self, watchdog: Watchdog, allows_preemption: bool) {
        (self.configured.watchdog, self.configured.allows_preemption) = (watchdog, allows_preemption);
    }

    pub(crate) fn in_force(&self, kind: PolicyKind) -> &Plugin {
        &self.versions[kind as usize].in_force
    }

    /// New instances of the policies in force.
    pub fn policies(&self) -> Policies {
        let [allocator, placer, reclaimer] = plugins(&self.versions);
        Policies::new(allocator, placer, reclaimer, fastrand::u64(..))
    }

    pub(crate) fn names(&self) -> [&str; 3] {
        PolicyKind::ALL.map(|kind| self.in_force(kind).info().name.as_str())
    }

    pub fn status(&self, kind: PolicyKind, cluster: &Cluster) -> PolicyStatus {
        let plugin = self.in_force(kind);
        let mut status = self.healths[kind as usize].status(plugin, cluster.now(), &self.configured.watchdog);
        let quarantine = self.quarantine(kind);
        status.warnings.extend(quarantine.map(|change| format!("it has taken over, because {}", change.detail)));
        status.warnings.extend(self.stall.warning().filter(|_| kind == PolicyKind::Allocator));
        status.warnings.extend(self.lack_of_consent(plugin).map(str::to_owned));
        status.warnings.extend(ignored_guarantee(plugin, cluster));
        status
    }

    /// What is wrong with the policy of this kind, if that may be why work waits.
    pub(crate) fn trouble(&self, kind: PolicyKind, now: Time) -> Option<String> {
        let (name, health) = (&self.in_force(kind).info().name, &self.healths[kind as usize]);
        let fault = health.recent_fault(now, &self.configured.watchdog);
        let fault = fault.map(|(ago, cause)| format!("The {kind} {name} failed {} s ago: {cause}.", ago.as_secs()));
        fault.or_else(|| {
            self.quarantine(kind).map(|it| format!("The {kind} {name} has taken over, because {}.", it.detail))
        })
    }

    /// The change that put this kind's policy in force, if that was for a quarantine.
    pub(crate) fn quarantine(&self, kind: PolicyKind) -> Option<&PolicyChange> {
        let last_change =
            self.changes.iter().rfind(|change| change.kind == kind.as_str() && change.action != Action::Set);
        last_change.filter(|change| change.action == Action::Quarantine)
    }

    /// Whether work that fits has waited for long, with nobody served.
    pub(crate) fn is_stalled(&self) -> bool {
        self.stall.warning().is_some()
    }

    fn lack_of_consent(&self, plugin: &Plugin) -> Option<&'static str> {
        // A reclaimer has no use for tasks other than to choose victims among them.
        let preempts = plugin.info().kind == PolicyKind::Reclaimer && plugin.topics().contains(Topics::TASKS);
        (preempts && !self.configured.allows_preemption)
            .then_some("the reclaimer may kill no task until preemption.allow is set")
    }

    pub fn changes(&self) -> Vec<PolicyChange> {
        self.changes.iter().cloned().collect()
    }

    /// The component of this kind whose digest starts with these digits.
    pub fn find(&self, kind: PolicyKind, digits: &str) -> Result<Code, Error> {
        let shadow = self.shadows[kind as usize].iter().map(|shadow| shadow.plugin.code());
        let mut codes = self.versions[kind as usize].codes().chain(shadow).filter(|it| it.digest().starts_with(digits));
        let code = codes
            .next()
            .ok_or_else(|| Error::NotFound(format!("the master has no {kind} with the digest {digits:?}")))?;
        if codes.any(|other| other.digest() != code.digest()) {
            return Err(Error::Conflict(format!(
                "the digests of several {kind}s start with {digits}; give more digits"
            )));
        }
        Ok(code.clone())
    }

    /// The records to put or delete, if there has been a change since the last call.
    pub(crate) fn take_writes(&mut self) -> Vec<(String, Option<Vec<u8>>)> {
        if std::mem::replace(&mut self.is_saved, true) {
            return Vec::new();
        }
        self.saver.writes(&self.configured.plugins, &self.versions, &self.changes)
    }

    pub fn shadows(&self) -> Vec<ShadowStatus> {
        self.shadows.iter().flatten().map(ShadowRun::status).collect()
    }

    pub fn start_shadow(&mut self, plugin: Plugin, by: &str, cluster: &mut Cluster) -> ShadowStatus {
        let info = plugin.info();
        info!(kind = %info.kind, name = info.name, digest = info.digest, settings = info.settings, by, "shadow started");
        cluster.call_for_round();
        self.shadows[info.kind as usize].insert(ShadowRun::new(plugin.clone(), cluster.now())).status()
    }

    pub fn stop_shadow(&mut self, kind: PolicyKind, by: &str) -> Result<ShadowStatus, Error> {
        let shadow =
            self.shadows[kind as usize].take().ok_or_else(|| Error::NotFound(format!("no {kind} is in shadow")))?;
        info!(kind = %kind, name = shadow.plugin.info().name, by, "shadow stopped");
        Ok(shadow.status())
    }

    /// What those who follow the rounds need to hear, if there are any.
    pub(crate) fn followed_topics(&self) -> Option<Topics> {
        let shadows = self.shadows.iter().flatten().map(|shadow| &shadow.feed);
        let feeds = shadows.chain(self.swap.iter().map(|swap| &swap.feed)).flatten();
        feeds.map(|feed| feed.topics).reduce(Topics::union)
    }

    /// Lets newcomers start from the cluster as it is. `input` must cover the [topics](Self::followed_topics).
    pub(crate) fn round_began(&mut self, input: &RoundInput, cluster: &Cluster) {
        self.shadows.iter_mut().flatten().for_each(|shadow| shadow.join(cluster, || plugins(&self.versions)));
        self.prepare_next(cluster);
        let copy = || RoundInput {
            now: input.now,
            changes: input.changes.clone(),
            snapshot: None,
            ready: input.ready.clone(),
        };
        self.followed = self.followed_topics().map(|_| copy());
    }

    /// Passes the round on to its followers.
    pub(crate) fn round_ended(&mut self, proposal: &Proposal, now: Time) {
        for kind in PolicyKind::ALL {
            if let Some(cost) = proposal.cost(kind) {
                self.healths[kind as usize].costs.add(cost);
                self.metrics.policy_times[kind as usize].record(cost.time);
            }
        }
        let round = self.followed.take().map(|input| Arc::new(PastRound::new(input, proposal.clone())));
        self.shadows.iter_mut().flatten().for_each(|shadow| shadow.send(round.as_ref(), now));
        if let Some((swap, round)) = self.swap.as_mut().zip(round) {
            swap.send(&round);
        }
    }

    /// Safe to cancel.
    pub(crate) async fn event(&mut self) -> Event {
        let prepared = async {
            let Some(swap) = &mut self.swap else { return pending().await };
            swap.prepared().await
        };
        let check = async {
            let Some(check_at) = self.stall.check_at else { return pending().await };
            sleep_until(check_at).await;
        };
        tokio::select! {
            prepared = prepared => Event::Prepared(prepared.into()),
            () = check => Event::StallCheck,
        }
    }

    pub(crate) fn handle(&mut self, event: Event, cluster: &mut Cluster) {
        match event {
            Event::Prepared(prepared) => self.prepared(*prepared, cluster),
            Event::StallCheck => self.check_for_stall(cluster),
        }
    }
}

fn ignored_guarantee(plugin: &Plugin, cluster: &Cluster) -> Option<String> {
    let role = plugin.info().ignores_guarantees.then(|| cluster.view().a_guaranteed_role())??;
    Some(format!("it ignores guarantees, such as that of role {role}"))
}

fn plugins(versions: &[Versions; 3]) -> [Plugin; 3] {
    versions.each_ref().map(|history| history.in_force.clone())
}
