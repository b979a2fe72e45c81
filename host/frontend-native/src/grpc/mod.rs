//! The gRPC services. Wire types stop here.

mod agent;
mod backup;
pub(crate) mod explain;
mod framework;
mod health;
pub(crate) mod jobs;
mod operator;
mod paging;
mod policy;
mod read;
pub(crate) mod sandbox;
mod session;
pub(crate) mod status;
pub(crate) mod write;

use apportion_access::{Right, Rule, standard_grpc_rule};
use apportion_driver::Handle;
use apportion_proto::v1::agent_service_server::{self, AgentServiceServer};
use apportion_proto::v1::framework_service_server::{self, FrameworkServiceServer};
use apportion_proto::v1::operator_service_server::{self, OperatorServiceServer};
use apportion_proto::v1::policy_service_server::{self, PolicyServiceServer};
use axum::Router;
use tonic::service::Routes;

pub use self::health::Health;
pub use self::status::MAX_MESSAGE_CHARS;
use crate::leader::LeaderInfo;

/// A job's command and its input files.
const MAX_OPERATOR_REQUEST_BYTES: usize = 8 << 20;
/// An accept can carry many commands.
const MAX_FRAMEWORK_CALL_BYTES: usize = 16 << 20;
/// A registration lists all of the agent's tasks.
const MAX_AGENT_CALL_BYTES: usize = 64 << 20;

const SERVICES: [&str; 4] = [
    agent_service_server::SERVICE_NAME,
    framework_service_server::SERVICE_NAME,
    operator_service_server::SERVICE_NAME,
    policy_service_server::SERVICE_NAME,
];

/// Goes by the path alone, as the router does, so that the two cannot disagree.
pub(crate) fn rule(path: &str) -> Option<Rule> {
    match path.strip_prefix("/apportion.v1.").and_then(|rest| rest.split_once('/')) {
        Some((service, method)) => Some(Rule::Needs(right_to_call(service, method))),
        None => standard_grpc_rule(path),
    }
}

/// A method that is not named here is for operators alone.
fn right_to_call(service: &str, method: &str) -> Right {
    match (service, method) {
        ("AgentService", "Session") => Right::Join,
        // It is how an agent, too, learns the leader from a follower.
        ("OperatorService", "GetStatus") => Right::Connect,
        (
            "OperatorService",
            "ListAgents" | "ListRoles" | "ListFrameworks" | "ListOffers" | "ListJobs" | "ListTasks" | "ListOperations"
            | "WatchJob" | "Explain" | "GetUsage" | "Audit",
        )
        | ("PolicyService", "ListPolicies" | "ListPolicyChanges") => Right::Read,
        (
            "OperatorService",
            "SubmitJob" | "DryRunJob" | "UpdateJob" | "RetryJob" | "Kill" | "KillMany" | "ReadTaskOutput"
            | "WriteTaskInput" | "FetchTaskFiles",
        )
        | ("FrameworkService", "Session") => Right::Run,
        _ => Right::Operate,
    }
}

/// The services of one term.
pub(crate) async fn routes(driver: &Handle, leader: LeaderInfo) -> Router {
    let agents = AgentServiceServer::new(agent::Service { driver: driver.clone(), leader: leader.clone() });
    let frameworks = FrameworkServiceServer::new(framework::Service(driver.clone()));
    let operators = OperatorServiceServer::new(operator::Service::new(driver, leader));
    let file_mib = driver.look(|driver| driver.policy_manager().loader().runtime.limits().file_mib).await.unwrap_or(0);
    let policies = PolicyServiceServer::new(policy::Service::new(driver.clone()));
    let routes = Routes::new(agents.max_decoding_message_size(MAX_AGENT_CALL_BYTES))
        .add_service(frameworks.max_decoding_message_size(MAX_FRAMEWORK_CALL_BYTES))
        .add_service(operators.max_decoding_message_size(MAX_OPERATOR_REQUEST_BYTES))
        .add_service(policies.max_decoding_message_size(((file_mib as usize) << 20) + MAX_OPERATOR_REQUEST_BYTES));
    routes.into_axum_router()
}

/// The services that a follower has too, and what reports the master's health.
pub fn follower_routes() -> (Router, Health) {
    let (reporter, health) = tonic_health::server::health_reporter();
    let routes = Routes::new(health)
        .add_service(reflection().build_v1().expect("the descriptors are built in"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are built in"));
    (routes.into_axum_router(), Health(reporter))
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    let builder = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(apportion_proto::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .with_service_name(tonic_health::pb::health_server::SERVICE_NAME);
    // The descriptors also hold the agent's service, which must not be listed here.
    SERVICES.into_iter().fold(builder, |builder, service| builder.with_service_name(service))
}
