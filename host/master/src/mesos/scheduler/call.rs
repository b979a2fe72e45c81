//! Checking a call's shape and its caller, and handing it to what carries it out.

use std::sync::Arc;
use std::time::Duration;

use apportion_access::Caller;
use apportion_core::Error as Refusal;
use apportion_mesos::http::Error;
use apportion_mesos::v1::allocator::inverse_offer_status::Status as Answer;
use apportion_mesos::v1::scheduler::call::{self as wire, Type};
use apportion_mesos::v1::{self, scheduler};
use apportion_types::{Invalid, Role, printable};
use axum::http::{HeaderValue, StatusCode};
use tracing::debug;

use super::launch::MAX_BYTES_FOR_AGENT;
use super::profile::Profile;
use crate::driver::{Driver, ExecutorMessage, MAX_CAUSE_CHARS};
use crate::mesos::operator::bad_request_or_forbidden;

const UUID_BYTES: usize = 16;

pub(super) enum Request {
    /// An invalid profile is refused on the stream, not with a status.
    Subscribe(Result<Box<Profile>, Invalid>),
    Call {
        framework: Arc<str>,
        call: Call,
    },
}

pub(super) enum Call {
    Unknown,
    Teardown,
    Accept(wire::Accept),
    Decline(wire::Decline),
    AcceptInverseOffers(wire::AcceptInverseOffers),
    DeclineInverseOffers(wire::DeclineInverseOffers),
    Revive(Vec<String>),
    Suppress(Vec<String>),
    Kill(wire::Kill),
    Shutdown(wire::Shutdown),
    Acknowledge(wire::Acknowledge),
    AcknowledgeOperation(wire::AcknowledgeOperationStatus),
    Reconcile(wire::Reconcile),
    ReconcileOperations(wire::ReconcileOperations),
    Message(wire::Message),
    Request,
    UpdateFramework(Result<Box<Profile>, Invalid>),
}

impl Request {
    pub(super) fn read(call: scheduler::Call) -> Result<Self, Invalid> {
        macro_rules! member {
            ($name:ident) => {
                call.$name.ok_or_else(|| Invalid::new("this field is required").at(stringify!($name)))?
            };
        }
        let kind =
            call.r#type.map(|_| call.r#type()).ok_or_else(|| Invalid::new("it is missing or unknown").at("type"))?;
        let read = match kind {
            Type::Subscribe => {
                let wire::Subscribe { framework_info: info, suppressed_roles, offer_constraints } = member!(subscribe);
                if call.framework_id.unwrap_or_default() != info.id.clone().unwrap_or_default() {
                    return Err(Invalid::new("it differs from subscribe.framework_info.id").at("framework_id"));
                }
                return Ok(Self::Subscribe(Profile::read(info, &suppressed_roles, offer_constraints).map(Box::new)));
            }
            Type::UpdateFramework => {
                let wire::UpdateFramework { framework_info, suppressed_roles, offer_constraints } =
                    member!(update_framework);
                Call::UpdateFramework(Profile::read(framework_info, &suppressed_roles, offer_constraints).map(Box::new))
            }
            Type::Acknowledge => {
                let acknowledge = member!(acknowledge);
                check_uuid("acknowledge.uuid", &acknowledge.uuid)?;
                Call::Acknowledge(acknowledge)
            }
            Type::AcknowledgeOperationStatus => {
                let acknowledge = member!(acknowledge_operation_status);
                check_uuid("acknowledge_operation_status.uuid", &acknowledge.uuid)?;
                Call::AcknowledgeOperation(acknowledge)
            }
            Type::Unknown => Call::Unknown,
            Type::Teardown => Call::Teardown,
            Type::Accept => Call::Accept(member!(accept)),
            Type::Decline => Call::Decline(member!(decline)),
            Type::AcceptInverseOffers => Call::AcceptInverseOffers(member!(accept_inverse_offers)),
            Type::DeclineInverseOffers => Call::DeclineInverseOffers(member!(decline_inverse_offers)),
            Type::Revive => Call::Revive(call.revive.unwrap_or_default().roles),
            Type::Suppress => Call::Suppress(call.suppress.unwrap_or_default().roles),
            Type::Kill => Call::Kill(member!(kill)),
            Type::Shutdown => Call::Shutdown(member!(shutdown)),
            Type::Reconcile => Call::Reconcile(member!(reconcile)),
            Type::ReconcileOperations => Call::ReconcileOperations(member!(reconcile_operations)),
            Type::Message => match member!(message) {
                message if message.data.len() <= MAX_BYTES_FOR_AGENT => Call::Message(message),
                _ => return Err(Invalid::new("it is larger than 12 MiB").at("message.data")),
            },
            Type::Request => {
                member!(request);
                Call::Request
            }
        };
        Ok(Self::Call { framework: member!(framework_id).value.into(), call: read })
    }
}

fn check_uuid(field: &str, uuid: &[u8]) -> Result<(), Invalid> {
    if uuid.len() == UUID_BYTES { Ok(()) } else { Err(Invalid::new("it must be 16 bytes long").at(field)) }
}

/// `None` stands for the default, which is also what a negative time means.
pub(crate) fn refusal_time(filters: Option<v1::Filters>) -> Option<Duration> {
    let seconds = filters?.refuse_seconds.filter(|&seconds| seconds >= 0.0)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub(super) fn offer_ids(ids: Vec<v1::OfferId>) -> Vec<String> {
    ids.into_iter().map(|id| id.value).collect()
}

fn roles(names: &[String]) -> Result<Vec<Role>, Invalid> {
    names.iter().map(|name| name.parse()).collect()
}

impl Driver {
    pub(super) fn scheduler_called(
        &mut self,
        caller: &Caller,
        framework: &Arc<str>,
        stream_id: Option<HeaderValue>,
        call: Call,
    ) -> Result<StatusCode, Error> {
        self.check_caller(caller, framework, stream_id)?;
        let outcome = match call {
            Call::Unknown => return Err(Error::new(StatusCode::NOT_IMPLEMENTED, "type: UNKNOWN is not a call")),
            Call::UpdateFramework(profile) => {
                let updated = self.update_scheduler(caller, framework, *profile?);
                return updated.map(|()| StatusCode::OK).map_err(bad_request_or_forbidden);
            }
            Call::Teardown => self.cluster.teardown(framework),
            Call::Accept(accept) => self.accept_mesos_offers(caller, framework, accept),
            Call::Decline(decline) => {
                let offers = offer_ids(decline.offer_ids);
                self.forget_offers(framework, &offers);
                self.cluster.decline(framework, &offers, refusal_time(decline.filters))
            }
            Call::AcceptInverseOffers(it) => {
                self.answer_inverse_offers(framework, &it.inverse_offer_ids, Answer::Accept, it.filters);
                Ok(())
            }
            Call::DeclineInverseOffers(it) => {
                self.answer_inverse_offers(framework, &it.inverse_offer_ids, Answer::Decline, it.filters);
                Ok(())
            }
            Call::Revive(names) => self.revive_scheduler(framework, &names),
            Call::Suppress(names) => {
                roles(&names).map_err(Refusal::from).and_then(|roles| self.cluster.suppress(framework, &roles))
            }
            Call::Kill(kill) => self.kill_mesos_task(framework, kill),
            Call::Shutdown(shutdown) => self.shut_down_mesos_executor(framework, &shutdown),
            Call::Acknowledge(acknowledge) => self.acknowledge_update(framework, &acknowledge),
            Call::AcknowledgeOperation(acknowledge) => self.acknowledge_operation_status(framework, &acknowledge),
            Call::Reconcile(reconcile) => self.reconcile_mesos_tasks(framework, &reconcile.tasks),
            Call::ReconcileOperations(reconcile) => self.reconcile_mesos_operations(framework, reconcile),
            Call::Message(wire::Message { agent_id, executor_id, data }) => {
                let message = ExecutorMessage { framework: framework.clone(), executor: executor_id.value, data };
                self.message_executor(&agent_id.value, message);
                Ok(())
            }
            // Mesos's allocator does nothing with it either.
            Call::Request => Ok(()),
        };
        // A call that turns out to be stale or meaningless has still been accepted.
        if let Err(error) = outcome {
            debug!(
                framework = framework.as_ref(),
                cause = printable(&error.to_string(), MAX_CAUSE_CHARS),
                "call ignored"
            );
        }
        Ok(StatusCode::ACCEPTED)
    }

    fn check_caller(&self, caller: &Caller, framework: &str, stream_id: Option<HeaderValue>) -> Result<(), Error> {
        if self.mesos.frameworks.get(framework).is_none() {
            return Err(Error::bad_request("framework_id: there is no such framework"));
        }
        if caller.principal().zip(self.mesos_principal_of(framework)).is_some_and(|(caller, owner)| caller != owner) {
            return Err(Error::bad_request("framework_id: the framework is another principal's"));
        }
        let Some(session) = self.mesos.sessions.get(framework) else {
            return Err(Error::new(StatusCode::FORBIDDEN, "the framework is not subscribed"));
        };
        match stream_id {
            Some(id) if id == session.stream_id => Ok(()),
            Some(_) => Err(Error::bad_request("the Mesos-Stream-Id header is not that of the framework's stream")),
            None => Err(Error::bad_request("the Mesos-Stream-Id header is missing")),
        }
    }

    fn revive_scheduler(&mut self, framework: &str, names: &[String]) -> Result<(), Refusal> {
        self.cluster.revive(framework, &roles(names)?)?;
        self.mesos.maintenance.clear_filters(framework);
        Ok(())
    }

    fn shut_down_mesos_executor(&mut self, framework: &str, shutdown: &wire::Shutdown) -> Result<(), Refusal> {
        let (agent, id) = (&shutdown.agent_id.value, &shutdown.executor_id.value);
        // A command task's executor has the task's id, and no place of its own in the books.
        let is_command_task = self.cluster.task(framework, id).is_some_and(|task| {
            let history = self.mesos.histories.get(task.launch.id);
            *task.launch.agent.id == *agent && history.is_some_and(|history| history.executor.is_none())
        });
        match self.cluster.shut_down_executor(framework, agent, id) {
            Err(_) if is_command_task => self.cluster.kill_task(framework, id),
            outcome => outcome,
        }
    }

    fn kill_mesos_task(&mut self, framework: &Arc<str>, kill: wire::Kill) -> Result<(), Refusal> {
        let wire::Kill { task_id, agent_id, kill_policy } = kill;
        if let Some(agent) = &agent_id
            && let Some(task) = self.cluster.task(framework, &task_id.value)
            && task.ended_at.is_none()
            && *task.launch.agent.id != agent.value
        {
            return Err(Refusal::Invalid(format!("the task {:?} is on another agent", task_id.value)));
        }
        let grace = kill_policy.and_then(|policy| policy.grace_period);
        let grace = grace.map(|grace| Duration::from_nanos(grace.nanoseconds.try_into().unwrap_or(0)));
        match self.cluster.kill_task_with_grace(framework, &task_id.value, grace) {
            // The framework thinks that the task is alive, so it needs to hear otherwise.
            Err(Refusal::NotFound(_)) => {
                self.reconcile_mesos_tasks(framework, &[wire::reconcile::Task { task_id, agent_id }])
            }
            killed => killed,
        }
    }
}
