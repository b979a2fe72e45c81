//! `FrameworkService`.

use std::collections::VecDeque;
use std::time::Duration;

use apportion_access::Caller;
use apportion_core::{Accept, DrawOrder, OfferInfo, OperationSpec, Step, Subscription, TaskSpec};
use apportion_proto::convert::{
    read_command, read_constraints, read_operation, read_resources, read_role, read_seconds,
};
use apportion_proto::v1::framework_call::{self as call, Call};
use apportion_proto::v1::framework_event::{self as event, Event};
use apportion_proto::v1::{self, framework_service_server::FrameworkService};
use apportion_types::{Invalid, Role};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::session::{self, EventStream};
use super::{read, write};
use crate::driver::{Driver, FrameworkCall, FrameworkEvent, Handle, MalformedStep, Refusal};
use crate::outbox::{Ending, Outbox};
use crate::permissions::settle_user;

/// Well under the 4 MiB that gRPC clients take by default.
const MAX_OFFERS_MESSAGE_BYTES: usize = 1 << 20;

pub(super) struct Service(pub(super) Handle);

#[tonic::async_trait]
impl FrameworkService for Service {
    type SessionStream = EventStream<FrameworkEvent, v1::FrameworkEvent>;

    async fn session(
        &self,
        request: Request<Streaming<v1::FrameworkCall>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let (outbox, events) = self.0.outbox();
        // A task of its own cannot be cancelled between subscribing and reporting the disconnection.
        tokio::spawn(serve(Caller::of(request.extensions()), request.into_inner(), outbox, self.0.clone()));
        Ok(Response::new(EventStream::new(events, write_event)))
    }
}

async fn serve(
    caller: Caller,
    mut calls: Streaming<v1::FrameworkCall>,
    outbox: Outbox<FrameworkEvent>,
    driver: Handle,
) {
    let first = session::first_call(&mut calls, &driver).await;
    let subscription = match first.and_then(|call| read_subscription(call).map_err(|e| Ending::Refused(e.into()))) {
        Ok(subscription) => subscription,
        Err(ending) => return outbox.close(ending),
    };
    let closed = outbox.closed();
    let subscriber = caller.clone();
    let subscribe = move |driver: &mut Driver| driver.subscribe(&subscriber, subscription, outbox);
    let Ok(Some(connection)) = driver.admit(subscribe).await else { return };
    let ending = session::relay(calls, closed, &driver, |call| {
        let (connection, (name, call)) = (connection.clone(), read_call(&caller, call));
        move |driver: &mut Driver| driver.framework_called(&connection, name, call)
    })
    .await;
    let _ = driver.tell(move |driver| driver.framework_disconnected(&connection, ending)).await;
}

fn read_subscription(call: v1::FrameworkCall) -> Result<Subscription, Invalid> {
    let Some(Call::Subscribe(subscribe)) = call.call else {
        return Err(Invalid::new("the first call must be `subscribe`"));
    };
    Ok(Subscription {
        id: read::non_empty(subscribe.framework_id),
        name: subscribe.name,
        roles: read_roles(&subscribe.roles)?,
        suppressed: read_roles(&subscribe.suppressed_roles)?,
        failover: read_seconds("failover_seconds", subscribe.failover_seconds)?,
        gpu_aware: subscribe.gpu_aware,
        revocable_aware: subscribe.revocable_aware,
        shared_aware: subscribe.shared_aware,

        constraints: read_constraints(&subscribe.constraints)?,
        ..Subscription::default()
    })
}

/// The call's name, and the call if it is well-formed.
fn read_call(caller: &Caller, call: v1::FrameworkCall) -> (&'static str, Result<FrameworkCall, Refusal>) {
    let Some(call) = call.call else {
        return ("unknown", Err(Invalid::new("the call is empty, or of a kind that this master does not know").into()));
    };
    let (name, call) = match call {
        Call::Subscribe(_) => ("subscribe", Err(Invalid::new("this stream is subscribed already"))),
        Call::Accept(accept) => ("accept", read_accept(caller, accept)),
        Call::Decline(call::Decline { offer_ids: offers, refuse_seconds }) => {
            ("decline", read_filter(refuse_seconds).map(|refuse_for| FrameworkCall::Decline { offers, refuse_for }))
        }
        Call::Suppress(call::Suppress { roles }) => ("suppress", read_roles(&roles).map(FrameworkCall::Suppress)),
        Call::Revive(call::Revive { roles }) => ("revive", read_roles(&roles).map(FrameworkCall::Revive)),
        Call::Request(request) => return ("request", read_request(request)),
        Call::Withdraw(call::Withdraw { request_id: request }) => ("withdraw", Ok(FrameworkCall::Withdraw { request })),
        Call::Kill(call::Kill { task_id: task }) => ("kill", Ok(FrameworkCall::Kill { task })),
        Call::Acknowledge(call::Acknowledge { task_id: task, sequence }) => {
            ("acknowledge", Ok(FrameworkCall::Acknowledge { task, sequence }))
        }
        Call::Reconcile(call::Reconcile { task_ids: tasks }) => ("reconcile", Ok(FrameworkCall::Reconcile { tasks })),
        Call::AcknowledgeOperation(call::AcknowledgeOperation { operation_id: operation }) => {
            ("acknowledge_operation", Ok(FrameworkCall::AcknowledgeOperation { operation }))
        }
        Call::ReconcileOperations(call::ReconcileOperations { operations }) => {
            let asked = operations.into_iter().map(|query| (query.operation_id, read::non_empty(query.agent_id)));
            ("reconcile_operations", Ok(FrameworkCall::ReconcileOperations(asked.collect())))
        }
        Call::Teardown(_) => ("teardown", Ok(FrameworkCall::Teardown)),
    };
    (name, call.map_err(Refusal::from))
}

fn read_request(call::Request { request_id: id, demand }: call::Request) -> Result<FrameworkCall, Refusal> {
    match read::demand(demand) {
        Ok(demand) => Ok(FrameworkCall::Request { id, demand }),
        Err(error) => Err(Refusal::new(id, error)),
    }
}

fn read_accept(caller: &Caller, accept: call::Accept) -> Result<FrameworkCall, Invalid> {
    let refuse_for = read_filter(accept.refuse_seconds)?;
    let (mut steps, mut malformed) = (Vec::with_capacity(accept.steps.len()), Vec::new());
    for step in accept.steps {
        // With no id to give a status to, the whole call is refused.
        let unknown = || Invalid::new("a step is empty, or of a kind that this master does not know");
        match read_step(caller, step.step.ok_or_else(unknown)?) {
            Ok(step) => steps.push(step),
            Err(step) => malformed.push(step),
        }
    }
    let accept = Accept { offers: accept.offer_ids, steps, refuse_for, order: DrawOrder::ReservedFirst };
    Ok(FrameworkCall::Accept { accept, malformed })
}

fn read_step(caller: &Caller, step: v1::step::Step) -> Result<Step, MalformedStep> {
    match step {
        v1::step::Step::Launch(v1::TaskSpec { task_id: id, name, resources, command }) => {
            let command = read_command(command).and_then(|mut it| Ok(settle_user(caller, &mut it).map(|()| it)?));
            match (read_resources(&resources), command) {
                (Ok(resources), Ok(command)) => {
                    Ok(Step::Launch(TaskSpec { id, name, resources, command, ..TaskSpec::default() }))
                }
                (Err(error), _) | (_, Err(error)) => Err(MalformedStep::Launch { task: id, error }),
            }
        }
        v1::step::Step::Apply(v1::OperationSpec { operation_id: id, operation }) => {
            match read_operation(operation.as_ref()).and_then(|it| Ok(caller.require_operation(&it).map(|()| it)?)) {
                Ok(operation) => Ok(Step::Apply(OperationSpec { id, operation })),
                Err(error) => Err(MalformedStep::Apply { operation: id, error }),
            }
        }
    }
}

fn read_filter(seconds: Option<f64>) -> Result<Option<Duration>, Invalid> {
    seconds.map(|seconds| read_seconds("refuse_seconds", seconds)).transpose()
}

fn read_roles(names: &[String]) -> Result<Vec<Role>, Invalid> {
    names.iter().map(|name| read_role(name)).collect()
}

fn write_event(event: FrameworkEvent, messages: &mut VecDeque<v1::FrameworkEvent>) {
    let mut send = |event| messages.push_back(v1::FrameworkEvent { event: Some(event) });
    match event {
        FrameworkEvent::Subscribed { framework } => {
            send(Event::Subscribed(event::Subscribed { framework_id: framework.as_ref().into() }));
        }
        FrameworkEvent::Offers(offers) => write_offers(offers, |offers| send(Event::Offers(event::Offers { offers }))),
        FrameworkEvent::Rescinded { offer, cause } => {
            send(Event::Rescinded(event::Rescinded { offer_id: offer, reason: cause.to_string() }));
        }
        FrameworkEvent::Update(status) => send(Event::Update(write::task_status(status))),
        FrameworkEvent::OperationUpdate(status) => send(Event::OperationUpdate(write::operation_status(*status))),
        FrameworkEvent::AgentLost { agent } => {
            send(Event::AgentLost(event::AgentLost { agent_id: agent.as_ref().into() }));
        }
        FrameworkEvent::Refused { call, id, message } => {
            send(Event::Refused(event::Refused { call: call.into(), id, message }));
        }
    }
}

fn write_offers(offers: Vec<OfferInfo>, mut send: impl FnMut(Vec<v1::Offer>)) {
    let (mut batch, mut batch_bytes) = (Vec::with_capacity(offers.len()), 0);
    for offer in offers.into_iter().map(write::offer) {
        let bytes = offer.encoded_len();
        if !batch.is_empty() && batch_bytes + bytes > MAX_OFFERS_MESSAGE_BYTES {
            send(std::mem::take(&mut batch));
            batch_bytes = 0;
        }
        batch.push(offer);
        batch_bytes += bytes;
    }
    send(batch);
}

#[cfg(test)]
mod tests {
    use apportion_core::{AgentSpec, Time};

    use super::*;

    #[test]
    fn large_offers_are_split_over_messages_in_order() {
        let agent = std::sync::Arc::new(AgentSpec { hostname: "h".repeat(400_000), ..AgentSpec::default() });
        let offer = |number: u32| OfferInfo {
            id: number.to_string(),
            framework: "f".into(),
            role: Role::default(),
            agent: agent.clone(),
            resources: Default::default(),
            request: None,
            made_at: Time::default(),
            decided_by: "a test".into(),
        };
        let mut batches = Vec::<String>::new();
        write_offers((0..5).map(offer).collect(), |batch| batches.push(batch.into_iter().map(|o| o.id).collect()));
        assert_eq!(batches, ["01", "23", "4"]);
    }
}
