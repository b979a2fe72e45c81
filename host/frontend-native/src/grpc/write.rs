//! The core's descriptions as messages.

use std::time::Instant;

use apportion_core::{
    AgentInfo, AgentProblem, AgentState, Audit, FrameworkInfo, GpuShare, OfferHistory, OfferInfo, OperationInfo,
    OperationStatus, RoleInfo, TaskStatus, Time,
};
use apportion_driver::Status;
use apportion_driver::policy::{Costs, PolicyChange, PolicyStatus, ShadowStatus};
use apportion_proto::convert::{
    write_attributes, write_operation, write_operation_state, write_quantities, write_resources, write_task_reason,
    write_task_state,
};
use apportion_proto::v1;
use apportion_types::Quantity;

use super::jobs::write_usage;
use crate::leader::LeaderInfo;

const MAX_PROBLEMS_LISTED: usize = 10;

pub(crate) fn cluster_status(status: Status, leader: &LeaderInfo) -> v1::ClusterStatus {
    let Status { summary, connected_agents, started_at, policies, store_failure, warnings } = status;
    v1::ClusterStatus {
        cluster_id: leader.identity.cluster_id.clone(),
        leader: leader.address.clone(),
        epoch: leader.store.epoch(),
        store_kind: leader.store.kind().to_owned(),
        store: leader.store.to_string(),
        warnings: warnings.into_iter().chain(leader.principals.warning()).collect(),
        store_warnings: leader.store.warnings(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        started_at: started_at.as_secs_f64(),
        agents: summary.agents as u64,
        disconnected_agents: summary.agents.saturating_sub(connected_agents) as u64,
        unreachable_agents: summary.unreachable_agents as u64,
        unhealthy_agents: summary.problems.len() as u64,
        agent_problems: summary.problems.iter().take(MAX_PROBLEMS_LISTED).map(agent_problem).collect(),
        refused_agents: leader.refused.count(Instant::now()) as u64,
        frameworks: summary.frameworks as u64,
        offers: summary.offers as u64,
        unknown_offers: summary.unknown_offers,
        live_jobs: summary.live_jobs as u64,
        live_tasks: summary.live_tasks as u64,
        waiting_tasks: summary.waiting_tasks,
        total: write_quantities(&summary.total),
        used: write_quantities(&summary.used),
        offered: write_quantities(&summary.offered),
        held: write_quantities(&summary.held),
        policies: policies.into_iter().map(policy).collect(),
        rounds: summary.rounds,
        store_failure: store_failure.unwrap_or_default(),
    }
}

fn agent_problem(AgentProblem { agent, cause }: &AgentProblem) -> v1::AgentProblem {
    v1::AgentProblem { agent_id: agent.id.as_ref().into(), hostname: agent.hostname.clone(), problem: cause.clone() }
}

pub(crate) fn agent(agent: AgentInfo) -> v1::Agent {
    v1::Agent {
        id: agent.spec.id.as_ref().into(),
        hostname: agent.spec.hostname.clone(),
        address: agent.spec.address.clone(),
        version: agent.spec.version.clone(),
        isolation: agent.spec.isolation.clone(),
        enforces: agent.spec.enforces.clone(),
        container_runtime: agent.spec.container_runtime.clone().unwrap_or_default(),
        state: agent_state(agent.state).into(),
        connected: agent.connected,
        problem: agent.problem.unwrap_or_default(),
        gone_when_drained: agent.state == AgentState::Draining
            && agent.drain.as_ref().is_some_and(|drain| drain.mark_gone),
        drain_reason: agent.drain.map(|drain| drain.reason).unwrap_or_default(),
        attributes: write_attributes(&agent.spec.attributes),
        attribute_overrides: agent.spec.overrides.iter().map(attribute_override).collect(),
        load: agent.load.map(|it| v1::Load { cpu: f64::from(it.cpu) / 1000.0, memory: f64::from(it.memory) / 1000.0 }),
        total: write_resources(&agent.total),
        used: write_resources(&agent.used),
        offered: write_resources(&agent.offered),
        held: write_resources(&agent.held),
        free: write_resources(&agent.free),
        live_tasks: agent.live_tasks as u64,
    }
}

fn attribute_override((name, value): (&str, Option<&str>)) -> v1::AttributeOverride {
    v1::AttributeOverride { name: name.into(), value: value.map(Into::into) }
}

fn agent_state(state: AgentState) -> v1::AgentState {
    match state {
        AgentState::Active => v1::AgentState::Active,
        AgentState::Unhealthy => v1::AgentState::Unhealthy,
        AgentState::Deactivated => v1::AgentState::Deactivated,
        AgentState::Draining => v1::AgentState::Draining,
        AgentState::Drained => v1::AgentState::Drained,
        AgentState::Unreachable => v1::AgentState::Unreachable,
        AgentState::Gone => v1::AgentState::Gone,
    }
}

pub(crate) fn role(role: RoleInfo) -> v1::Role {
    v1::Role {
        name: role.name.to_string(),
        weight: role.weight,
        guarantee: write_quantities(&role.quota.guarantee),
        limit: write_quantities(&role.quota.limit),
        used: write_quantities(&role.used),
        offered: write_quantities(&role.offered),
        held: write_quantities(&role.held),
        preempting: write_quantities(&role.preempting),
        reserved: write_quantities(&role.reserved),
        share: role.share,
        waiting_tasks: role.waiting_tasks,
    }
}

pub(crate) fn framework(framework: FrameworkInfo) -> v1::Framework {
    v1::Framework {
        id: framework.id.as_ref().into(),
        name: framework.name,
        connected: framework.connected,
        roles: texts(&framework.roles),
        suppressed_roles: texts(&framework.suppressed),
        used: write_quantities(&framework.used),
        offered: write_quantities(&framework.offered),
        live_tasks: framework.live_tasks as u64,
    }
}

pub(crate) fn offer(offer: OfferInfo) -> v1::Offer {
    v1::Offer {
        id: offer.id,
        framework_id: offer.framework.as_ref().into(),
        role: offer.role.as_str().into(),
        agent_id: offer.agent.id.as_ref().into(),
        hostname: offer.agent.hostname.clone(),
        attributes: write_attributes(&offer.agent.attributes),
        resources: write_resources(&offer.resources),
        request_id: offer.request.as_deref().unwrap_or_default().into(),
        made_at: offer.made_at.as_secs_f64(),
    }
}

pub(crate) fn offers(offers: Vec<OfferInfo>) -> Vec<v1::Offer> {
    offers.into_iter().map(offer).collect()
}

pub(crate) fn offer_history(history: OfferHistory) -> v1::OfferHistory {
    let events = history.events.iter().map(|(at, event)| v1::offer_history::Event {
        at: at.as_secs_f64(),
        kind: event.kind().into(),
        detail: event.to_string(),
    });
    v1::OfferHistory { events: events.collect(), offer: Some(offer(history.offer)) }
}

pub(crate) fn operation(info: OperationInfo) -> v1::list_operations_response::Entry {
    v1::list_operations_response::Entry {
        status: Some(operation_status(info.status)),
        operation: Some(write_operation(&info.apply.operation)),
        hostname: info.agent.hostname.clone(),
        role: info.charged_to.map(|role| role.to_string()).unwrap_or_default(),
        orphaned: info.is_orphan,
    }
}

pub(crate) fn operation_status(status: OperationStatus) -> v1::OperationStatus {
    v1::OperationStatus {
        framework_id: status.framework.as_deref().unwrap_or_default().into(),
        operation_id: status.id.as_ref().into(),
        agent_id: status.agent.as_deref().unwrap_or_default().into(),
        state: write_operation_state(status.state),
        message: status.message,
        converted: write_resources(&status.converted),
        needs_acknowledgement: status.needs_acknowledgement,
    }
}

pub(crate) fn task_status(status: TaskStatus) -> v1::TaskStatus {
    v1::TaskStatus {
        mesos: None,
        framework_id: status.framework.as_ref().into(),
        task_id: status.task.as_ref().into(),
        agent_id: status.agent.as_deref().unwrap_or_default().into(),
        state: write_task_state(status.state),
        reason: status.reason.map(write_task_reason).unwrap_or_default(),
        message: status.message,
        exit_code: status.exit_code,
        sequence: status.sequence,
        launch_id: status.launch_id,
        healthy: status.healthy,
        usage: status.usage.as_deref().map(write_usage),
        ended_at: status.ended_at.map(Time::as_secs_f64),
    }
}

pub(crate) fn gpus(shares: &[GpuShare]) -> Vec<v1::GpuShare> {
    shares.iter().map(|share| v1::GpuShare { device: share.device, thousandths: share.thousandths }).collect()
}

pub(crate) fn audit(audit: Audit) -> v1::AuditResponse {
    v1::AuditResponse {
        discrepancies: audit.discrepancies,
        agents: audit.agents as u64,
        roles: audit.roles as u64,
        offers: audit.offers as u64,
        tasks: audit.tasks as u64,
    }
}

pub(super) fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

pub(crate) fn policies(in_force: Vec<PolicyStatus>, shadows: Vec<ShadowStatus>) -> v1::ListPoliciesResponse {
    let (policies, shadows) = (in_force.into_iter().map(policy).collect(), shadows.into_iter().map(shadow).collect());
    v1::ListPoliciesResponse { policies, shadows }
}

pub(crate) fn policy_changes(changes: Vec<PolicyChange>) -> v1::ListPolicyChangesResponse {
    v1::ListPolicyChangesResponse { changes: changes.into_iter().map(change).collect() }
}

pub(crate) fn policy(PolicyStatus { plugin, faults, last_fault, costs, warnings }: PolicyStatus) -> v1::Policy {
    let info = plugin.info().clone();
    v1::Policy {
        kind: info.kind.to_string(),
        name: info.name,
        version: info.version,
        digest: info.digest,
        settings: info.settings,
        faults,
        last_fault: last_fault.unwrap_or_default(),
        shipped: plugin.code().is_shipped(),
        cost: Some(cost(&costs)),
        warnings,
    }
}

fn cost(costs: &Costs) -> v1::PolicyCost {
    v1::PolicyCost {
        rounds: costs.rounds,
        median_seconds: costs.percentile(50).as_secs_f64(),
        p99_seconds: costs.percentile(99).as_secs_f64(),
        max_seconds: costs.longest.as_secs_f64(),
        memory_bytes: costs.memory_bytes as u64,
    }
}

fn change(PolicyChange { at_ms, kind, action, by, name, digest, settings, detail }: PolicyChange) -> v1::PolicyChange {
    v1::PolicyChange { at: at_ms as f64 / 1000.0, kind, action: action.to_string(), by, name, digest, settings, detail }
}

pub(crate) fn shadow(ShadowStatus { candidate, started_at, missed_rounds, report }: ShadowStatus) -> v1::Shadow {
    let units =
        |(resource, thousandths): (String, i64)| (resource, thousandths as f64 / Quantity::ONE.thousandths() as f64);
    let roles = report.roles.into_iter().filter(|(_, effect)| !effect.gain.is_empty() || effect.tasks_moved > 0);
    let roles = roles.map(|(role, it)| v1::shadow::RoleEffect {
        role,
        gain: it.gain.into_iter().map(units).collect(),
        tasks_moved: it.tasks_moved,
    });
    let differences = report.differences.into_iter().map(|it| v1::shadow::Difference {
        at: it.at.as_secs_f64(),
        only_live: it.only_live,
        only_candidate: it.only_candidate,
    });
    v1::Shadow {
        candidate: Some(policy(candidate)),
        started_at: started_at.as_secs_f64(),
        rounds: report.rounds,
        differing_rounds: report.differing_rounds,
        missed_rounds,
        roles: roles.collect(),
        differences: differences.collect(),
    }
}
