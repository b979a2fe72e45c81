//! The counters of `/metrics`. They outlast terms, so that none goes down. `docs/metrics.md` lists the names.

use apportion_core::{Cause, Effect, OfferEvent, PolicyKind, RescindCause, TaskInfo};
use apportion_metrics::{Counter, Counters, Scrape, Timings};
use apportion_types::TaskReason;
use apportion_types::TaskState::{self, Dropped, Error, Failed, Finished, Gone, Killed, Lost, TimedOut};

use crate::clock::Clock;
use crate::policy_change::Action;

const OUTCOMES: [&str; 4] = ["accepted", "declined", "expired", "rescinded"];

/// All that [`cause_label`] gives.
const CAUSES: [&str; 14] = [
    "agent_lost",
    "agent_deactivated",
    "framework_lost",
    "resources_changed",
    "attributes_changed",
    "operation",
    "maintenance",
    "role_dropped",
    "gang_broken",
    "withdrawn",
    "limit",
    "guarantee",
    "idle",
    "reclaimed",
];

pub struct Metrics {
    started_at: f64,
    pub terms: Counter,
    pub(crate) rounds: Timings,
    /// In the order of [`PolicyKind::ALL`].
    pub(crate) policy_times: [Timings; 3],
    pub(crate) policy_faults: Counters<PolicyKind>,
    pub(crate) policy_changes: Counters<(PolicyKind, Action)>,
    pub(crate) rejected_proposals: Counter,
    pub(crate) store_writes: Timings,
    pub(crate) store_failures: Counter,
    pub(crate) tasks_launched: Counter,
    pub tasks_ended: Counters<TaskState>,
    tasks_preempted: Counter,
    offers_made: Counter,
    offers_ended: Counters<&'static str>,
    offers_rescinded: Counters<&'static str>,
    unknown_offers: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let changes = PolicyKind::ALL.into_iter().flat_map(|kind| Action::ALL.map(|action| (kind, action)));
        Self {
            started_at: Clock::start().now().as_secs_f64(),
            terms: Counter::default(),
            rounds: Timings::default(),
            policy_times: Default::default(),
            policy_faults: Counters::of(PolicyKind::ALL),
            policy_changes: Counters::of(changes),
            rejected_proposals: Counter::default(),
            store_writes: Timings::default(),
            store_failures: Counter::default(),
            tasks_launched: Counter::default(),
            tasks_ended: Counters::of([Finished, Failed, Killed, Error, Dropped, Lost, Gone, TimedOut]),
            tasks_preempted: Counter::default(),
            offers_made: Counter::default(),
            offers_ended: Counters::of(OUTCOMES),
            offers_rescinded: Counters::of(CAUSES),
            unknown_offers: Counter::default(),
        }
    }
}

impl Metrics {
    pub(crate) fn observe(&self, effect: &Effect) {
        match effect {
            Effect::Offered(offers) => _ = self.offers_made.inc_by(offers.len() as u64),
            Effect::Answered { event: OfferEvent::Accepted(_), .. } => self.offers_ended.count("accepted"),
            Effect::Answered { event: OfferEvent::Declined(_), .. } => self.offers_ended.count("declined"),
            Effect::Rescinded { cause, .. } => match cause_label(cause) {
                Some(cause) => {
                    self.offers_ended.count("rescinded");
                    self.offers_rescinded.count(cause);
                }
                None => self.offers_ended.count("expired"),
            },
            Effect::UnknownOffers { offers, .. } => _ = self.unknown_offers.inc_by(offers.len() as u64),
            Effect::TaskChanged(TaskInfo { launch, state, reason, .. })
                if state.is_terminal() && launch.executor_id().is_none() =>
            {
                self.tasks_ended.count(*state);
                if *reason == Some(TaskReason::Preempted) {
                    self.tasks_preempted.inc();
                }
            }
            _ => {}
        }
    }

    pub(crate) fn scrape(&self) -> Scrape {
        let mut scrape = Scrape::new(self.started_at);
        for (name, help, counter) in [
            ("master_terms", "Times that this master has begun to lead.", &self.terms),
            ("proposals_rejected", "Grants and actions of policies that were dropped.", &self.rejected_proposals),
            ("store_write_failures", "Writes to the store that failed.", &self.store_failures),
            ("tasks_launched", "Tasks sent to agents.", &self.tasks_launched),
            ("tasks_preempted", "Tasks that were killed to make room for others.", &self.tasks_preempted),
            ("offers_made", "Offers made to frameworks.", &self.offers_made),
            ("unknown_offers", "Answers to offers that the framework did not hold.", &self.unknown_offers),
        ] {
            scrape.counter(name, help).set(&[], counter.get() as f64);
        }
        scrape.counter("tasks_ended", "Tasks that have ended.").set_each("state", counts(&self.tasks_ended));
        scrape.counter("offers_ended", "Offers that have ended.").set_each("outcome", counts(&self.offers_ended));
        scrape.counter("offers_rescinded", "Offers taken back.").set_each("cause", counts(&self.offers_rescinded));
        scrape.counter("policy_faults", "Failures of policies.").set_each("kind", counts(&self.policy_faults));
        let changes = scrape.counter("policy_changes", "Policies that were put in force.");
        for ((kind, action), count) in counts(&self.policy_changes) {
            changes.set(&[("kind", &kind), ("action", &action)], count);
        }

        scrape.timings("round_duration_seconds", "From a round's start to the end of its commit.", &[], &self.rounds);
        for (kind, times) in PolicyKind::ALL.iter().zip(&self.policy_times) {
            scrape.timings("policy_duration_seconds", "A policy's part in a round.", &[("kind", kind)], times);
        }
        scrape.timings("store_write_duration_seconds", "Writing one batch to the store.", &[], &self.store_writes);
        scrape
    }
}

fn counts<K: Copy + PartialEq>(counters: &Counters<K>) -> impl Iterator<Item = (K, f64)> {
    counters.iter().map(|(key, count)| (key, count as f64))
}

/// `None` for an offer that has expired. A reclaimer's own words never become a label.
fn cause_label(cause: &RescindCause) -> Option<&'static str> {
    let label = match cause {
        RescindCause::TimedOut => return None,
        RescindCause::AgentGone => "agent_lost",
        RescindCause::AgentDeactivated => "agent_deactivated",
        RescindCause::FrameworkGone => "framework_lost",
        RescindCause::ResourcesChanged => "resources_changed",
        RescindCause::AttributesChanged => "attributes_changed",
        RescindCause::Operation => "operation",
        RescindCause::Maintenance => "maintenance",
        RescindCause::RoleDropped => "role_dropped",
        RescindCause::GangBroken => "gang_broken",
        RescindCause::Withdrawn => "withdrawn",
        RescindCause::Reclaimed { cause: Cause::Limit { .. }, .. } => "limit",
        RescindCause::Reclaimed { cause: Cause::Guarantee { .. } | Cause::Headroom { .. }, .. } => "guarantee",
        RescindCause::Reclaimed { cause: Cause::Idle(_), .. } => "idle",
        RescindCause::Reclaimed { .. } => "reclaimed",
    };
    debug_assert!(CAUSES.contains(&label));
    Some(label)
}
