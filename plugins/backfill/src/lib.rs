//! EASY backfilling: serves shaped demand in one order, and lets later requests pass the first that has to wait
//! wherever they cannot delay it. Open demand gets what is left on the other agents, in turns.

use std::collections::BTreeSet;

use apportion_plugin::{
    Allocator, Backfilling, Changes, Cluster, Hope, QueueId, Request, RequestId, RoleId, Round, Setting, Span, Step,
    Topics, Turn, Turns, Want,
};
use serde::Deserialize;

const QUEUE: QueueId = QueueId(0);

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    order: Order,
    patience: Span,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Arrival,
    Shortest,
}

impl Default for Settings {
    fn default() -> Self {
        Self { order: Order::Arrival, patience: Span(48 * 3_600_000) }
    }
}

/// Under `shortest`, an estimate counts half as much for each time that its request has waited this long.
const HALVING_MS: f64 = 24.0 * 3_600_000.0;

/// What a request's estimate counts as, and then its serial. The first is the least for one that goes by arrival alone.
type Key = (i64, u64);

impl Settings {
    /// When a request stops going by its estimate, if it ever does.
    fn overdue_at(self, request: &Request) -> Option<i64> {
        (self.order == Order::Shortest).then(|| request.arrived_at.saturating_add(self.patience.0))
    }

    fn place(self, request: &Request, now: i64) -> (QueueId, Key) {
        let rank = match (self.overdue_at(request).is_some_and(|time| now < time), request.estimate) {
            // All estimates halve at the same rate, so this order does not change with time.
            (true, Some(estimate)) => request.arrived_at + ((estimate as f64).log2() * HALVING_MS) as i64,
            (true, None) => i64::MAX,
            (false, _) => i64::MIN,
        };
        (QUEUE, (rank, request.serial))
    }
}

#[derive(Default)]
pub struct Backfill {
    settings: Settings,
    backfilling: Backfilling<Key>,
    /// When each request becomes overdue. Some may have gone.
    deadlines: BTreeSet<(i64, RequestId)>,
    turns: Turns,
}

impl Allocator for Backfill {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[
        Setting {
            name: "order",
            default: "\"arrival\"",
            description: "Which request goes first: by \"arrival\", or the one with the \"shortest\" estimate.",
        },
        Setting {
            name: "patience",
            default: "\"48h\"",
            description: "Under \"shortest\", how long a request waits before it goes first, by arrival.",
        },
    ];

    const EXTRA_TOPICS: Topics = Backfilling::<Key>::TOPICS;

    fn new(settings: Settings, _seed: u64) -> Result<Self, String> {
        Ok(Self { settings, ..Self::default() })
    }

    fn allocate(&mut self, round: &mut Round<'_>, changes: &Changes) {
        let (Self { settings, backfilling, deadlines, turns }, now) = (self, round.now());
        turns.note(round, changes);
        backfilling.begin(round, changes, &mut turns.agenda, |_, request| settings.place(request, now));

        let overdue_at = |id| round.requests().get(id).and_then(|request| settings.overdue_at(request));
        deadlines.extend(changes.requests.iter().filter_map(|&id| Some((overdue_at(id).filter(|&at| now < at)?, id))));
        while let Some(&(time, id)) =
            deadlines.first().filter(|&&(time, id)| time <= now || overdue_at(id) != Some(time))
        {
            deadlines.pop_first();
            if overdue_at(id) == Some(time) {
                backfilling.backlog.requeue(round, id, |request| settings.place(request, now));
            }
        }

        loop {
            let step = match backfilling.has_promised().then(|| backfilling.keep_promises(round, false)) {
                Some(Step::Done) if backfilling.backlog.hope() == Hope::None => break,
                Some(Step::Done) | None => backfilling.step(round, QUEUE),
                Some(step) => step,
            };
            match step {
                Step::Served(request) => {
                    turns.requeue(round, round[request].account);
                    let (role, (_, key)) = (round[round[request].account].role, settings.place(&round[request], now));
                    note_passed(backfilling, round, Some((role, key)));
                }
                Step::Promised => {}
                Step::RoundOver => return,
                _ => break,
            }
        }
        backfilling.finish(round, changes, &mut turns.agenda);
        let has_offered = turns.offer(
            round,
            |agent| backfilling.keeps(agent),
            |cluster, role| backfilling.guarantees.offer_budget(cluster, role, true),
        );
        if has_offered {
            note_passed(backfilling, round, None);
        }
    }
}

/// Notes the requests that a grant has passed: those before the `served` request, or all of them if it was an offer.
fn note_passed(backfilling: &mut Backfilling<Key>, round: &mut Round<'_>, served: Option<(RoleId, Key)>) {
    let is_taken = |cluster: &Cluster, want| match (want, served) {
        (Want::Limit(limited), Some((role, _))) => cluster.is_within(role, limited),
        _ => true,
    };
    while backfilling.has_further_turn(round)
        && let Some((id, _)) = backfilling.backlog.first_blocked(QUEUE, Turn::Further, |want| is_taken(round, want))
        && served.is_none_or(|(_, key)| backfilling.backlog.key_of(id) < Some(key))
    {
        backfilling.note_passed(round, id);
    }
}

#[cfg(feature = "component")]
apportion_plugin::allocator!(Backfill);
