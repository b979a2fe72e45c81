//! Policies, their shadows and their history.

use std::collections::BTreeMap;

use apportion_proto::v1;
use serde_json::{Map, Value};

use crate::amounts::Amounts;
use crate::view::{each, non_empty, view};

view!(Policies from list: v1::ListPoliciesResponse {
    policies: Vec<Policy> = each(list.policies),
    shadows: Vec<Shadow> = each(list.shadows),
});

view!(Policy from policy: v1::Policy {
    kind: String,
    name: String,
    version: String,
    digest: String,
    shipped: bool,
    settings: Map<String, Value> = serde_json::from_str(&policy.settings).unwrap_or_default(),
    rounds: u64 = policy.cost.unwrap_or_default().rounds,
    median_call_ms: f64 = policy.cost.unwrap_or_default().median_seconds * 1000.0,
    p99_call_ms: f64 = policy.cost.unwrap_or_default().p99_seconds * 1000.0,
    max_call_ms: f64 = policy.cost.unwrap_or_default().max_seconds * 1000.0,
    memory_bytes: u64 = policy.cost.unwrap_or_default().memory_bytes,
    faults: u64,
    last_fault: Option<String> = non_empty(policy.last_fault),
    warnings: Vec<String>,
});

view!(Swapped from swapped: v1::SwapPolicyResponse {
    policy: Policy = swapped.policy.unwrap_or_default().into(),
    former: Policy = swapped.former.unwrap_or_default().into(),
});

view!(Tuned from tuned: v1::SetPolicySettingsResponse {
    policy: Policy = tuned.policy.unwrap_or_default().into(),
    former: Policy = tuned.former.unwrap_or_default().into(),
    restarted: bool,
});

view!(Changes from list: v1::ListPolicyChangesResponse {
    changes: Vec<Change> = each(list.changes),
});

view!(Change from change: v1::PolicyChange {
    at: f64,
    kind: String,
    action: String,
    by: String,
    name: String,
    digest: String,
    settings: Map<String, Value> = serde_json::from_str(&change.settings).unwrap_or_default(),
    detail: Option<String> = non_empty(change.detail),
});

view!(Shadow from shadow: v1::Shadow {
    candidate: Policy = shadow.candidate.unwrap_or_default().into(),
    started_at: f64,
    rounds: u64,
    differing_rounds: u64,
    missed_rounds: u64,
    roles: Vec<RoleEffect> = each(shadow.roles),
    differences: Vec<Difference> = each(shadow.differences),
});

view!(RoleEffect from effect: v1::shadow::RoleEffect {
    role: String,
    gains: Amounts = with_sign(&effect.gain, 1.0),
    losses: Amounts = with_sign(&effect.gain, -1.0),
    tasks_moved: u64,
});

/// The sizes of the amounts that have this sign.
fn with_sign(amounts: &BTreeMap<String, f64>, sign: f64) -> Amounts {
    Amounts(amounts.iter().map(|(name, amount)| (name.clone(), amount * sign)).filter(|it| it.1 > 0.0).collect())
}

view!(Difference from round: v1::shadow::Difference {
    at: f64,
    only_live: Vec<String>,
    only_candidate: Vec<String>,
});
