//! The cluster, its agents and roles, and what frameworks hold.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use apportion_proto::v1::operation::Kind;
use apportion_proto::{convert, v1};
use apportion_types::Resources;

use crate::amounts::Amounts;
use crate::listing::Listing;
use crate::policies::Policy;
use crate::view::{each, non_empty, state_name, view, wire_word};

view!(Status from status: v1::ClusterStatus {
    version: String,
    started_at: f64,
    cluster_id: String,
    leader: String,
    epoch: u64,
    store_kind: String,
    store: String,
    store_failure: Option<String> = non_empty(status.store_failure),
    store_warnings: Vec<String>,
    warnings: Vec<String>,
    agents: u64,
    disconnected_agents: u64,
    unreachable_agents: u64,
    unhealthy_agents: u64,
    agent_problems: Vec<AgentProblem> = each(status.agent_problems),
    refused_agents: u64,
    frameworks: u64,
    offers: u64,
    unknown_offers: u64,
    live_jobs: u64,
    live_tasks: u64,
    waiting_tasks: u64,
    rounds: u64,
    total: Amounts = Amounts(status.total),
    used: Amounts = Amounts(status.used),
    offered: Amounts = Amounts(status.offered),
    held: Amounts = Amounts(status.held),
    policies: Vec<Policy> = each(status.policies),
});

view!(AgentProblem from problem: v1::AgentProblem {
    agent_id: String,
    hostname: String,
    problem: String,
});

view!(Agent read from agent: v1::Agent {
    id: String,
    hostname: String,
    address: String,
    version: Option<String> = non_empty(agent.version),
    isolation: Option<String> = non_empty(agent.isolation),
    enforces: Vec<String>,
    container_runtime: Option<String> = non_empty(agent.container_runtime),
    state: String = agent_state(agent.state),
    connected: bool,
    problem: Option<String> = non_empty(agent.problem),
    drain_reason: Option<String> = non_empty(agent.drain_reason),
    gone_when_drained: bool,
    attributes: BTreeMap<String, String> = attribute_map(agent.attributes),
    attribute_overrides: BTreeMap<String, Option<String>> =
        agent.attribute_overrides.into_iter().map(|it| (it.name, it.value)).collect(),
    load: Option<Load> = agent.load.map(Load::from),
    live_tasks: u64,
    #[serde(flatten)] total: Listing = Listing::read("total", &agent.total)?,
    #[serde(flatten)] used: Listing = Listing::read("used", &agent.used)?,
    #[serde(flatten)] offered: Listing = Listing::read("offered", &agent.offered)?,
    #[serde(flatten)] held: Listing = Listing::read("held", &agent.held)?,
    #[serde(flatten)] free: Listing = Listing::read("free", &agent.free)?,
});

view!(Load from load: v1::Load {
    cpu: f64,
    memory: f64,
});

/// The word for an agent's state on the wire.
pub fn agent_state(state: i32) -> String {
    wire_word(v1::AgentState::try_from(state).unwrap_or_default().as_str_name(), "AGENT_STATE_")
}

/// Where a name repeats, its first value counts.
fn attribute_map(attributes: Vec<v1::Attribute>) -> BTreeMap<String, String> {
    attributes.into_iter().rev().map(|attribute| (attribute.name, attribute.value)).collect()
}

view!(Role from role: v1::Role {
    name: String,
    weight: f64,
    share: f64,
    guarantee: Amounts = Amounts(role.guarantee),
    limit: Amounts = Amounts(role.limit),
    used: Amounts = Amounts(role.used),
    offered: Amounts = Amounts(role.offered),
    held: Amounts = Amounts(role.held),
    preempting: Amounts = Amounts(role.preempting),
    reserved: Amounts = Amounts(role.reserved),
    waiting_tasks: u64,
});

view!(Framework from framework: v1::Framework {
    id: String,
    name: String,
    connected: bool,
    roles: Vec<String>,
    suppressed_roles: Vec<String>,
    live_tasks: u64,
    used: Amounts = Amounts(framework.used),
    offered: Amounts = Amounts(framework.offered),
});

view!(Offer read from offer: v1::Offer {
    id: String,
    framework_id: String,
    role: String,
    agent_id: String,
    hostname: String,
    attributes: BTreeMap<String, String> = attribute_map(offer.attributes),
    #[serde(flatten)] resources: Listing = Listing::read("resources", &offer.resources)?,
    request_id: Option<String> = non_empty(offer.request_id),
    made_at: f64,
});

view!(OfferEvent from event: v1::offer_history::Event {
    at: f64,
    kind: String,
    detail: Option<String> = non_empty(event.detail),
});

view!(Operation read from entry: v1::list_operations_response::Entry {
    id: Option<String> = non_empty(status(&entry.status).operation_id.clone()),
    kind: &'static str = kind_name(&entry.operation),
    description: Option<String> = convert::read_operation(entry.operation.as_ref()).ok().map(|it| it.to_string()),
    state: String = state_name(convert::read_operation_state(status(&entry.status).state)),
    framework_id: Option<String> = non_empty(status(&entry.status).framework_id.clone()),
    orphaned: bool,
    role: Option<String> = non_empty(entry.role),
    agent_id: Option<String> = non_empty(status(&entry.status).agent_id.clone()),
    hostname: Option<String> = non_empty(entry.hostname),
    #[serde(flatten)] consumed: Listing = Listing::new("consumed", consumed(&entry.operation).unwrap_or_default()),
    #[serde(flatten)] converted: Listing = Listing::read("converted", &status(&entry.status).converted)?,
    message: Option<String> = non_empty(status(&entry.status).message.clone()),
});

fn status(status: &Option<v1::OperationStatus>) -> &v1::OperationStatus {
    static NONE: LazyLock<v1::OperationStatus> = LazyLock::new(Default::default);
    status.as_ref().unwrap_or(&NONE)
}

/// `None` for a kind of operation that only a newer master knows.
fn consumed(operation: &Option<v1::Operation>) -> Option<Resources> {
    Some(convert::read_operation(operation.as_ref()).ok()?.conversion().ok()?.consumed)
}

fn kind_name(operation: &Option<v1::Operation>) -> &'static str {
    match operation.as_ref().and_then(|operation| operation.kind.as_ref()) {
        Some(Kind::Reserve(_)) => "reserve",
        Some(Kind::Unreserve(_)) => "unreserve",
        Some(Kind::CreateVolume(_)) => "create_volume",
        Some(Kind::DestroyVolume(_)) => "destroy_volume",
        Some(Kind::GrowVolume(_)) => "grow_volume",
        Some(Kind::ShrinkVolume(_)) => "shrink_volume",
        Some(Kind::CreateDisk(_)) => "create_disk",
        Some(Kind::DestroyDisk(_)) => "destroy_disk",
        None => "unknown",
    }
}
