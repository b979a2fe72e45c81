//! What tasks have held and taken, summed by day, role and owner.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apportion_types::{Quantity, Role, Value};

use crate::tracking::Unsaved;
use crate::{Launch, Time, View};

const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;
const DAYS_KEPT: i64 = 400;
/// Past this, a day's new rows lose their role. Anybody can make up roles, but not owners.
const MAX_ROWS_PER_DAY: usize = 1000;

/// What an agent has measured of a task that has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TaskUsage {
    pub run_time: Duration,
    pub cpu_time: Duration,
    pub peak_mem: Quantity,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Usage {
    /// By resource, amounts times the seconds for which they were held.
    pub seconds: BTreeMap<String, f64>,
    pub ended_tasks: u64,
    /// What those tasks really took.
    pub cpu_seconds: f64,
}

/// One day of one role or owner.
#[derive(Debug, Clone)]
pub struct UsageRow {
    /// When the day begins.
    pub day: Time,
    /// Empty for tasks that have no owner, and for roles that the day had no room for.
    pub name: String,
    pub usage: Usage,
}

/// An owner, and a role if the day had room for it.
pub(crate) type Payer = (Arc<str>, Option<Role>);

/// Days are counted from the Unix epoch.
#[derive(Debug, Default)]
pub(crate) struct UsageTotals {
    pub(crate) days: BTreeMap<i64, BTreeMap<Payer, Usage>>,
    pub(crate) unsaved: Unsaved<(i64, Payer)>,
}

fn day_of(time: Time) -> i64 {
    time.as_millis().div_euclid(DAY_MILLIS)
}

/// The days from `first_day` on in which a task was there, each with the seconds for which it was.
fn days_of(launch: &Launch, until: Time, first_day: i64) -> impl Iterator<Item = (i64, f64)> + use<> {
    let (from, until) = (launch.at.min(until), until);
    (day_of(from).max(first_day)..=day_of(until)).map(move |day| {
        let (start, end) = (day * DAY_MILLIS, (day + 1) * DAY_MILLIS);
        (day, (until.as_millis().min(end) - from.as_millis().max(start)) as f64 / 1000.0)
    })
}

impl Usage {
    fn add_seconds(&mut self, resource: &str, seconds: f64) {
        match self.seconds.get_mut(resource) {
            Some(sum) => *sum += seconds,
            None => drop(self.seconds.insert(resource.to_owned(), seconds)),
        }
    }

    fn add_held(&mut self, launch: &Launch, seconds: f64) {
        for entry in launch.resources.iter().filter(|entry| !entry.terms.is_shared()) {
            if let Value::Scalar(amount) = entry.value {
                self.add_seconds(&entry.name, amount.to_f64() * seconds);
            }
        }
    }
}

impl UsageTotals {
    /// Charges a task that has ended for the time from its launch to `until`.
    pub(crate) fn charge(&mut self, launch: &Launch, until: Time, measured: Option<&TaskUsage>) {
        let first_kept = day_of(until) - DAYS_KEPT + 1;
        for (day, seconds) in days_of(launch, until, first_kept) {
            let rows = self.days.entry(day).or_default();
            let mut payer = (launch.owner.clone(), Some(launch.role.clone()));
            if rows.len() >= MAX_ROWS_PER_DAY && !rows.contains_key(&payer) {
                payer.1 = None;
            }
            self.unsaved.note_with(|| ((day, payer.clone()), ()));
            let usage = rows.entry(payer).or_default();
            usage.add_held(launch, seconds);
            if day == day_of(until) {
                usage.ended_tasks += u64::from(launch.executor_id().is_none());
                usage.cpu_seconds += measured.map_or(0.0, |it| it.cpu_time.as_secs_f64());
            }
        }
        while let Some(oldest) = self.days.first_entry().filter(|oldest| *oldest.key() < first_kept) {
            let (day, rows) = oldest.remove_entry();
            rows.into_keys().for_each(|payer| self.unsaved.note_with(|| ((day, payer), ())));
        }
    }
}

impl View<'_> {
    /// The days from the one that was `since` ago, by owner or else by role. Live tasks count so far.
    pub fn usage(&self, since: Duration, by_owner: bool) -> Vec<UsageRow> {
        let first_day = day_of(self.now.before(since)).max(day_of(self.now) - DAYS_KEPT + 1);
        let mut sums = BTreeMap::<(i64, &str), Usage>::new();
        for (&day, rows) in self.usage.days.range(first_day..) {
            for ((owner, role), usage) in rows {
                let name = if by_owner { owner } else { role.as_ref().map_or("", Role::as_str) };
                let sum = sums.entry((day, name)).or_default();
                usage.seconds.iter().for_each(|(resource, &seconds)| sum.add_seconds(resource, seconds));
                sum.ended_tasks += usage.ended_tasks;
                sum.cpu_seconds += usage.cpu_seconds;
            }
        }
        let live = self.tasks.values().filter(|task| !task.stray).map(|task| (&**task.launch, self.now));
        for (launch, until) in live.chain(self.tasks.unreachable().map(|task| (&*task.launch, task.since))) {
            let name = if by_owner { &launch.owner } else { launch.role.as_str() };
            for (day, seconds) in days_of(launch, until, first_day) {
                sums.entry((day, name)).or_default().add_held(launch, seconds);
            }
        }
        let row = |((day, name), usage): ((i64, &str), _)| UsageRow {
            day: Time::from_millis(day * DAY_MILLIS),
            name: name.to_owned(),
            usage,
        };
        sums.into_iter().map(row).collect()
    }
}
