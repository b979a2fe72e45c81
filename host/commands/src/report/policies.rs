use std::time::Duration;

use apportion_views::{Change, Changes, Policies, Policy, Swapped, Tuned, non_empty};
use serde_json::{Map, Value};

use super::cells::timestamp;
use super::shadow;
use crate::output::{Table, escape};

pub(crate) fn list_text(list: &Policies) -> String {
    let headings =
        ["KIND", "NAME", "VERSION", "DIGEST", "ROUNDS", "MEDIAN", "P99", "MAX", "MEMORY", "FAULTS", "SETTINGS"];
    let live = list.policies.iter().map(|policy| row(policy, &policy.kind));
    let shadows = list.shadows.iter().map(|it| row(&it.candidate, &format!("{} (shadow)", it.candidate.kind)));
    let table = Table::new(headings).align_right(4..10).with_rows(live.chain(shadows));
    let faults =
        list.policies.iter().filter_map(|policy| Some(remark(policy, "Last fault", policy.last_fault.as_ref()?)));
    let remarks = faults.chain(list.policies.iter().flat_map(warnings));
    with_remarks(table.to_string(), remarks.chain(list.shadows.iter().map(shadow::summary)))
}

/// `text`, and then a line for each remark.
pub(super) fn with_remarks(text: String, remarks: impl Iterator<Item = String>) -> String {
    let remarks = Vec::from_iter(remarks).join("\n");
    if remarks.is_empty() { text } else { format!("{text}\n\n{remarks}") }
}

fn row(policy: &Policy, kind: &str) -> [String; 11] {
    [
        kind.to_owned(),
        policy.name.clone(),
        policy.version.clone(),
        short(&policy.digest),
        policy.rounds.to_string(),
        call_time(policy.median_call_ms),
        call_time(policy.p99_call_ms),
        call_time(policy.max_call_ms),
        format!("{:.1} MiB", policy.memory_bytes as f64 / f64::from(1 << 20)),
        policy.faults.to_string(),
        settings_text(&policy.settings),
    ]
}

pub(super) fn warnings(policy: &Policy) -> impl Iterator<Item = String> {
    policy.warnings.iter().map(|warning| remark(policy, "Warning", warning))
}

fn remark(policy: &Policy, label: &str, text: &str) -> String {
    escape(&format!("{label} ({} {}): {text}", policy.kind, policy.name)).into_owned()
}

/// Such as `spread 0.1.0 (4f0c1d2e3a5b) with attribute="rack"`.
pub(super) fn title(policy: &Policy) -> String {
    let settings = non_empty(settings_text(&policy.settings)).map(|text| format!(" with {text}")).unwrap_or_default();
    let title = [policy.name.as_str(), &policy.version, &format!("({})", short(&policy.digest))];
    let title = title.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
    escape(&(title + &settings)).into_owned()
}

pub(crate) fn swap_text(swapped: &Swapped) -> String {
    with_remarks(change_text(&swapped.policy, &swapped.former), warnings(&swapped.policy))
}

pub(crate) fn set_text(Tuned { policy, former, restarted }: &Tuned) -> String {
    let text = if policy.settings == former.settings {
        format!("The {} is {} already.", escape(&policy.kind), title(policy))
    } else {
        change_text(policy, former)
    };
    let restart = "It cannot take these settings as it runs, so the policies were started again from the ledger.";
    with_remarks(text, restarted.then(|| restart.to_owned()).into_iter().chain(warnings(policy)))
}

fn change_text(policy: &Policy, former: &Policy) -> String {
    format!("The {} is now {}.\nIt was {}.", escape(&policy.kind), title(policy), title(former))
}

pub(crate) fn history_text(history: &Changes) -> String {
    let row = |change: &Change| {
        let Change { at, kind, action, by, name, digest, settings, detail } = change;
        let detail = detail.clone().unwrap_or_default();
        [
            timestamp(*at),
            kind.clone(),
            action.clone(),
            by.clone(),
            name.clone(),
            short(digest),
            settings_text(settings),
            detail,
        ]
    };
    let table = Table::new(["TIME", "KIND", "ACTION", "BY", "NAME", "DIGEST", "SETTINGS", "DETAIL"]);
    table.with_rows(history.changes.iter().map(row)).or_if_empty("No policy has been changed yet.")
}

fn short(digest: &str) -> String {
    digest.chars().take(12).collect()
}

fn call_time(milliseconds: f64) -> String {
    format!("{:.1?}", Duration::try_from_secs_f64(milliseconds / 1000.0).unwrap_or_default())
}

fn settings_text(settings: &Map<String, Value>) -> String {
    settings.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}
