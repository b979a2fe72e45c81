//! What frameworks say, and what they are told.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use apportion_access::Caller;
use apportion_core::{Accept, Demand, Error, OfferInfo, OperationStatus, RescindCause, Subscription, TaskStatus};
use apportion_types::{Invalid, Resource, Role, TaskState, printable};
use tracing::{debug, info, warn};

use super::{Connection, Driver, MAX_CAUSE_CHARS};
use crate::mesos;
use crate::outbox::{Ending, Event, Outbox};
use crate::permissions::check_roles;

#[derive(Debug)]
pub(crate) enum FrameworkCall {
    Accept {
        accept: Accept,
        malformed: Vec<MalformedStep>,
    },
    Decline {
        offers: Vec<String>,
        refuse_for: Option<Duration>,
    },
    Suppress(Vec<Role>),
    Revive(Vec<Role>),
    Request {
        id: String,
        demand: Demand,
    },
    Withdraw {
        request: String,
    },
    Kill {
        task: String,
    },
    Acknowledge {
        task: String,
        sequence: u64,
    },
    Reconcile {
        tasks: Vec<String>,
    },
    AcknowledgeOperation {
        operation: String,
    },
    /// Each is an operation's id, and perhaps its agent's.
    ReconcileOperations(Vec<(String, Option<String>)>),
    Teardown,
}

/// A step of an accept that could not even be read.
#[derive(Debug)]
pub(crate) enum MalformedStep {
    Launch { task: String, error: Invalid },
    Apply { operation: String, error: Invalid },
}

/// Why a call changed nothing.
#[derive(Debug)]
pub(crate) struct Refusal {
    /// That of the request, task or operation that the call named, or empty.
    id: String,
    error: Error,
}

impl Refusal {
    pub(crate) fn new(id: String, error: impl Into<Error>) -> Self {
        Self { id, error: error.into() }
    }
}

impl From<Invalid> for Refusal {
    fn from(error: Invalid) -> Self {
        Self::new(String::new(), error)
    }
}

#[derive(Debug)]
pub(crate) enum FrameworkEvent {
    Subscribed { framework: Arc<str> },
    Offers(Vec<OfferInfo>),
    Rescinded { offer: String, cause: RescindCause },
    Update(TaskStatus),
    OperationUpdate(Box<OperationStatus>),
    AgentLost { agent: Arc<str> },
    Refused { call: &'static str, id: String, message: String },
}

impl Event for FrameworkEvent {
    fn heap_bytes(&self) -> usize {
        let offer_bytes = |offer: &OfferInfo| {
            size_of::<OfferInfo>() + offer.id.len() + offer.resources.iter().len() * size_of::<Resource>()
        };
        match self {
            Self::Offers(offers) => offers.iter().map(offer_bytes).sum(),
            Self::Rescinded { offer, .. } => offer.len(),
            Self::Update(status) => status.task.len() + status.message.len(),
            Self::OperationUpdate(status) => {
                let converted = status.converted.iter().len() * size_of::<Resource>();
                size_of::<OperationStatus>() + status.id.len() + status.message.len() + converted
            }
            Self::Refused { id, message, .. } => id.len() + message.len(),
            Self::Subscribed { .. } | Self::AgentLost { .. } => 0,
        }
    }
}

impl Driver {
    /// If the subscription is refused, `outbox` says why.
    pub(crate) fn subscribe(
        &mut self,
        caller: &Caller,
        subscription: Subscription,
        outbox: Outbox<FrameworkEvent>,
    ) -> Option<Connection> {
        let (name, described) = (subscription.name.clone(), mesos::native_info(&subscription, caller.principal()));
        let default = [Role::default()];
        let allowed = check_roles(caller, if subscription.roles.is_empty() { &default } else { &subscription.roles })
            .and_then(|()| subscription.id.iter().try_for_each(|id| self.check_framework(caller, id)));
        let framework = match allowed.and_then(|()| self.cluster.subscribe(subscription)) {
            Ok(framework) => framework,
            Err(error) => {
                info!(cause = error.to_string(), "subscription refused");
                outbox.close(Ending::Refused(error));
                return None;
            }
        };
        info!(
            framework = framework.as_ref(),
            name,
            takeover = self.frameworks.contains(&framework),
            by = caller.name(),
            "framework subscribed"
        );
        self.mesos_note_native(&framework, described);
        // The rescinds of a takeover are about offers that only the old stream has heard of.
        self.carry_out_effects();
        outbox.send(FrameworkEvent::Subscribed { framework: framework.clone() });
        self.cluster.unacknowledged(&framework).for_each(|status| outbox.send(FrameworkEvent::Update(status.clone())));
        for status in self.cluster.unacknowledged_operations(&framework) {
            outbox.send(FrameworkEvent::OperationUpdate(status.into()));
        }
        Some(self.frameworks.admit(framework, outbox))
    }

    /// Ends the framework's gRPC stream, because it has subscribed over HTTP. Returns whether it had one.
    pub(crate) fn supersede_native(&mut self, framework: &str) -> bool {
        self.frameworks.close(framework, Ending::Superseded).is_some()
    }

    /// Carries out a call, or tells the framework what is wrong with the call named `name`.
    pub(crate) fn framework_called(
        &mut self,
        connection: &Connection,
        name: &'static str,
        call: Result<FrameworkCall, Refusal>,
    ) {
        let framework = &connection.peer;
        if self.frameworks.is_current(connection)
            && let Err(Refusal { id, error }) = call.and_then(|call| self.carry_out_call(framework, call))
        {
            let [id, message] = [id, error.to_string()].map(|text| printable(&text, MAX_CAUSE_CHARS));
            debug!(framework = framework.as_ref(), call = name, id, cause = message, "call refused");
            self.frameworks.send(framework, FrameworkEvent::Refused { call: name, id, message });
        }
    }

    fn carry_out_call(&mut self, framework: &Arc<str>, call: FrameworkCall) -> Result<(), Refusal> {
        let cluster = &mut self.cluster;
        let (outcome, id) = match call {
            FrameworkCall::Accept { accept, malformed } => {
                malformed.into_iter().for_each(|step| self.refuse_step(framework.clone(), step));
                (self.cluster.accept(framework, accept), None)
            }
            FrameworkCall::Decline { offers, refuse_for } => (cluster.decline(framework, &offers, refuse_for), None),
            FrameworkCall::Suppress(roles) => (cluster.suppress(framework, &roles), None),
            FrameworkCall::Revive(roles) => (cluster.revive(framework, &roles), None),
            FrameworkCall::Request { id, demand } => (cluster.request(framework, &id, &demand), Some(id)),
            FrameworkCall::Withdraw { request } => (cluster.withdraw(framework, &request), Some(request)),
            FrameworkCall::Kill { task } => match cluster.kill_task(framework, &task) {
                // The framework thinks that the task is alive, so it needs to hear otherwise.
                Err(Error::NotFound(_)) => (cluster.reconcile(framework, slice::from_ref(&task)), Some(task)),
                killed => (killed, Some(task)),
            },
            FrameworkCall::Acknowledge { task, sequence } => {
                (cluster.acknowledge(framework, &task, sequence), Some(task))
            }
            FrameworkCall::Reconcile { tasks } => (cluster.reconcile(framework, &tasks), None),
            FrameworkCall::AcknowledgeOperation { operation } => {
                (cluster.acknowledge_operation(framework, &operation), Some(operation))
            }
            FrameworkCall::ReconcileOperations(asked) => (cluster.reconcile_operations(framework, &asked), None),
            FrameworkCall::Teardown => (cluster.teardown(framework), None),
        };
        outcome.map_err(|error| Refusal::new(id.unwrap_or_default(), error))
    }

    fn refuse_step(&self, framework: Arc<str>, step: MalformedStep) {
        match step {
            MalformedStep::Launch { task, error } => {
                self.report(TaskStatus::from_master(framework, task.into(), TaskState::Error, error.to_string()));
            }
            MalformedStep::Apply { operation, error } => {
                self.refuse_operation(framework, &operation, error.to_string())
            }
        }
    }

    pub(crate) fn framework_disconnected(&mut self, connection: &Connection, ending: Ending) {
        if !self.frameworks.is_current(connection) {
            return;
        }
        let framework = &connection.peer;
        match self.frameworks.close(framework, ending) {
            Some(Ending::Overflowed) => {
                warn!(framework = framework.as_ref(), "framework cut off, because it stopped reading")
            }
            _ => info!(framework = framework.as_ref(), "framework disconnected"),
        }
        self.cluster.disconnect_framework(framework).expect("a framework with a connection is subscribed");
        self.publish_framework(framework);
    }
}
