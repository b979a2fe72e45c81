//! What frameworks say, and what they are told.

use std::sync::Arc;
use std::time::Duration;

use apportion_core::{Accept, Demand, Error, OfferInfo, RescindCause, Subscription, TaskStatus};
use apportion_types::{Invalid, Resource, Role, TaskState, printable};
use tracing::{debug, info, warn};

use super::{Connection, Driver};
use crate::outbox::{Ending, Event, Outbox};

/// A refusal can quote the call, which may be huge.
const MAX_REFUSAL_CHARS: usize = 1000;

#[derive(Debug)]
pub(crate) enum FrameworkCall {
    /// `malformed` has the ids of the tasks that could not even be read, and why.
    Accept {
        accept: Accept,
        malformed: Vec<(String, Invalid)>,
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
    Teardown,
}

#[derive(Debug)]
pub(crate) enum FrameworkEvent {
    Subscribed { framework: Arc<str> },
    Offers(Vec<OfferInfo>),
    Rescinded { offer: String, cause: RescindCause },
    Update(TaskStatus),
    AgentLost { agent: Arc<str> },
    Refused { call: &'static str, message: String },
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
            Self::Refused { message, .. } => message.len(),
            Self::Subscribed { .. } | Self::AgentLost { .. } => 0,
        }
    }
}

impl Driver {
    /// If the subscription is refused, `outbox` says why.
    pub(crate) fn subscribe(
        &mut self,
        subscription: Subscription,
        outbox: Outbox<FrameworkEvent>,
    ) -> Option<Connection> {
        let name = subscription.name.clone();
        let framework = match self.cluster.subscribe(subscription) {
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
            "framework subscribed"
        );
        // The rescinds of a takeover are about offers that only the old stream has heard of.
        self.carry_out_effects();
        outbox.send(FrameworkEvent::Subscribed { framework: framework.clone() });
        self.cluster.unacknowledged(&framework).for_each(|status| outbox.send(FrameworkEvent::Update(status.clone())));
        Some(self.frameworks.admit(framework, outbox))
    }

    /// Carries out a call, or tells the framework what is wrong with the call named `name`.
    pub(crate) fn framework_called(
        &mut self,
        connection: &Connection,
        name: &'static str,
        call: Result<FrameworkCall, Invalid>,
    ) {
        let framework = &connection.peer;
        if self.frameworks.is_current(connection)
            && let Err(error) = call.map_err(Error::from).and_then(|call| self.carry_out_call(framework, call))
        {
            let message = printable(&error.to_string(), MAX_REFUSAL_CHARS);
            debug!(framework = framework.as_ref(), call = name, cause = message, "call refused");
            self.frameworks.send(framework, FrameworkEvent::Refused { call: name, message });
        }
    }

    fn carry_out_call(&mut self, framework: &Arc<str>, call: FrameworkCall) -> Result<(), Error> {
        match call {
            FrameworkCall::Accept { accept, malformed } => {
                accept.offers.iter().for_each(|offer| debug!(offer, framework = framework.as_ref(), "offer accepted"));
                for (task, error) in malformed {
                    let (framework, message) = (framework.clone(), error.to_string());
                    self.report(TaskStatus::from_master(framework, task.into(), TaskState::Error, message));
                }
                self.cluster.accept(framework, accept)
            }
            FrameworkCall::Decline { offers, refuse_for } => {
                offers.iter().for_each(|offer| debug!(offer, framework = framework.as_ref(), "offer declined"));
                self.cluster.decline(framework, &offers, refuse_for)
            }
            FrameworkCall::Suppress(roles) => self.cluster.suppress(framework, &roles),
            FrameworkCall::Revive(roles) => self.cluster.revive(framework, &roles),
            FrameworkCall::Request { id, demand } => self.cluster.request(framework, &id, &demand),
            FrameworkCall::Withdraw { request } => self.cluster.withdraw(framework, &request),
            FrameworkCall::Kill { task } => match self.cluster.kill_task(framework, &task) {
                // The framework thinks that the task is alive, so it needs to hear otherwise.
                Err(Error::NotFound(_)) => self.cluster.reconcile(framework, &[task]),
                killed => killed,
            },
            FrameworkCall::Acknowledge { task, sequence } => self.cluster.acknowledge(framework, &task, sequence),
            FrameworkCall::Reconcile { tasks } => self.cluster.reconcile(framework, &tasks),
            FrameworkCall::Teardown => self.cluster.teardown(framework),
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
    }
}
