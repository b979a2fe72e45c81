//! A snapshot as the operator API's messages.

use std::hash::BuildHasher;

use apportion_core::{AgentState, Launch, OperationInfo};
use apportion_mesos::convert::{
    Form, write_attributes, write_duration, write_operation, write_operation_state, write_resources,
};
use apportion_mesos::secrets::Secrets;
use apportion_mesos::v1::agent_info::capability::Type;
use apportion_mesos::v1::master::response::{
    GetAgents, GetExecutors, GetFrameworks, GetOperations, GetState, GetTasks, get_agents, get_executors,
    get_frameworks,
};
use apportion_mesos::{MESOS_VERSION, v1};
use rustc_hash::FxBuildHasher;

use crate::describe::{self, agent_id, framework_id, time};
use crate::frameworks::Origin;
use crate::snapshot::{Agent, FrameworkState, Snapshot, Task};

pub(crate) const AGENT_CAPABILITIES: [Type; 6] = [
    Type::MultiRole,
    Type::HierarchicalRole,
    Type::ReservationRefinement,
    Type::ResizeVolume,
    Type::AgentOperationFeedback,
    Type::AgentDraining,
];

pub(super) fn state(snapshot: &Snapshot) -> GetState {
    GetState {
        get_tasks: Some(tasks(snapshot)),
        get_executors: Some(executors(snapshot)),
        get_frameworks: Some(frameworks(snapshot)),
        get_agents: Some(agents(&snapshot.agents)),
    }
}

pub(super) fn tasks(snapshot: &Snapshot) -> GetTasks {
    let list = |part: fn(&FrameworkState) -> &Vec<Task>| {
        let frameworks = snapshot.all_frameworks();
        frameworks.flat_map(|framework| part(framework).iter().map(|it| task(it, framework.secrets))).collect()
    };
    GetTasks {
        tasks: list(|framework| &framework.tasks),
        unreachable_tasks: list(|framework| &framework.unreachable_tasks),
        completed_tasks: list(|framework| &framework.completed_tasks),
        ..GetTasks::default()
    }
}

pub(crate) fn task(task: &Task, secrets: Secrets) -> v1::Task {
    secrets.apply(describe::task(&task.info, task.statuses.clone(), Form::Endpoint))
}

pub(super) fn executors(snapshot: &Snapshot) -> GetExecutors {
    let launches =
        snapshot.all_frameworks().flat_map(|framework| framework.executors.iter().map(|it| (it, framework.secrets)));
    let executors = launches.map(|(launch, secrets)| get_executors::Executor {
        executor_info: executor(launch, secrets),
        agent_id: agent_id(&launch.agent.id),
    });
    GetExecutors { executors: executors.collect(), ..GetExecutors::default() }
}

pub(crate) fn executor(launch: &Launch, secrets: Secrets) -> v1::ExecutorInfo {
    secrets.apply(v1::ExecutorInfo {
        executor_id: v1::ExecutorId { value: launch.executor_id().unwrap_or_default().to_owned() },
        framework_id: Some(framework_id(&launch.framework)),
        resources: write_resources(&launch.resources, Form::Endpoint, Some(&launch.role)),
        ..describe::payload(launch).and_then(|launch| launch.executor_info).unwrap_or_default()
    })
}

pub(super) fn frameworks(snapshot: &Snapshot) -> GetFrameworks {
    GetFrameworks {
        frameworks: snapshot.frameworks().map(framework).collect(),
        completed_frameworks: snapshot.completed_frameworks().map(framework).collect(),
        ..GetFrameworks::default()
    }
}

pub(super) fn framework(framework: &FrameworkState) -> get_frameworks::Framework {
    let known = &framework.known;
    let write = |resources, role| write_resources(resources, Form::Endpoint, Some(role));
    get_frameworks::Framework {
        framework_info: known.info.clone(),
        active: framework.connected,
        connected: framework.connected,
        recovered: known.origin == Origin::Recovered,
        registered_time: Some(time(known.registered_at)),
        reregistered_time: known.reregistered_at.map(time),
        unregistered_time: known.removed_at.map(time),
        offers: framework.offers.iter().map(|offer| describe::offer(offer, known.capabilities())).collect(),
        inverse_offers: framework.inverse_offers.clone(),
        allocated_resources: framework.launches().flat_map(|launch| write(&launch.resources, &launch.role)).collect(),
        offered_resources: framework.offers.iter().flat_map(|offer| write(&offer.resources, &offer.role)).collect(),
        offer_constraints: None,
    }
}

pub(super) fn agents(agents: &[Agent]) -> GetAgents {
    GetAgents { agents: agents.iter().map(agent).collect(), ..GetAgents::default() }
}

pub(super) fn agent(agent: &Agent) -> get_agents::Agent {
    let Agent { info, record } = agent;
    let write = |resources| write_resources(resources, Form::Endpoint, None);
    let drain_info = drain_info(agent);
    get_agents::Agent {
        agent_info: v1::AgentInfo {
            hostname: info.spec.hostname.clone(),
            port: Some(describe::agent_address(&info.spec).port),
            resources: write(&info.total),
            attributes: write_attributes(&info.spec.attributes),
            id: Some(agent_id(&info.spec.id)),
            domain: None,
        },
        active: agent.is_active(),
        deactivated: Some(agent.is_deactivated()),
        version: MESOS_VERSION.to_owned(),
        pid: Some(agent.pid()),
        registered_time: Some(time(record.registered_at)),
        reregistered_time: record.reregistered_at.map(time),
        total_resources: write(&info.total),
        allocated_resources: write(&info.used),
        offered_resources: write(&info.offered),
        capabilities: AGENT_CAPABILITIES.map(|kind| v1::agent_info::Capability { r#type: Some(kind.into()) }).into(),
        estimated_drain_start_time: record.drain_began.filter(|_| drain_info.is_some()).map(time),
        drain_info,
    }
}

pub(crate) fn drain_info(agent: &Agent) -> Option<v1::DrainInfo> {
    let state = match agent.info.state {
        AgentState::Draining => v1::DrainState::Draining,
        AgentState::Drained => v1::DrainState::Drained,
        _ => return None,
    };
    let drain = agent.info.drain.as_ref()?;
    let max_grace_period = drain.max_grace.map(write_duration);
    Some(v1::DrainInfo {
        state: state.into(),
        config: v1::DrainConfig { max_grace_period, mark_gone: Some(drain.mark_gone) },
    })
}

pub(super) fn operations(operations: &[OperationInfo]) -> GetOperations {
    GetOperations { operations: operations.iter().map(operation).collect() }
}

fn operation(OperationInfo { apply, agent, status, .. }: &OperationInfo) -> v1::Operation {
    let id = (!apply.id.is_empty()).then(|| v1::OperationId { value: apply.id.to_string() });
    let role = apply.framework.is_some().then_some(&apply.role);
    let latest_status = v1::OperationStatus {
        operation_id: id.clone(),
        state: write_operation_state(status.state).into(),
        message: Some(status.message.clone()).filter(|message| !message.is_empty()),
        converted_resources: write_resources(&status.converted, Form::Endpoint, role),
        agent_id: Some(agent_id(&agent.id)),
        ..Default::default()
    };
    v1::Operation {
        framework_id: apply.framework.as_deref().map(framework_id),
        agent_id: Some(agent_id(&agent.id)),
        info: v1::offer::Operation { id, ..write_operation(&apply.operation, Form::Endpoint, role) },
        statuses: vec![latest_status.clone()],
        latest_status,
        // The same in every listing.
        uuid: v1::Uuid { value: [FxBuildHasher.hash_one(&agent.id), apply.number].map(u64::to_be_bytes).concat() },
    }
}
