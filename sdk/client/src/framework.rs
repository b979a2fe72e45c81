use apportion_proto::v1::framework_call::{self as call, Call};
use apportion_proto::v1::framework_event as wire;
use apportion_types::Role;

use crate::session::Session;
use crate::subscription::OpenDemand;
use crate::{Connector, Demand, Error, Event, Filter, Offer, OperationQuery, Step, Subscription};

/// A framework's connection to the master.
///
/// A call returns once it is queued, and calls reach the master in order. Their outcome arrives as
/// events, so keep asking for the [`next`](Self::next) one: the master disconnects a framework that
/// stops reading.
///
/// Dropping this is like a crash. To leave in good order, use [`close`](Self::close) or
/// [`teardown`](Self::teardown).
#[derive(Debug)]
pub struct Framework {
    masters: Connector,
    id: String,
    subscription: Subscription,
    session: Session,
    /// Whether the caller has seen this session's [`Event::Subscribed`].
    announced: bool,
    /// Confirms the update that the caller is handling.
    owed: Option<Call>,
}

impl Framework {
    /// Subscribes, without credentials, to the leader among the masters at `ADDR[,ADDR]`.
    pub async fn connect(addresses: &str, subscription: Subscription) -> Result<Self, Error> {
        Self::connect_with(Connector::new(addresses)?, subscription).await
    }

    /// Subscribes to the leader among these masters.
    pub async fn connect_with(masters: Connector, subscription: Subscription) -> Result<Self, Error> {
        let (session, id) = Session::open(&masters, subscription.to_wire()).await?;
        let subscription = subscription.id(&id);
        Ok(Self { masters, id, subscription, session, announced: false, owed: None })
    }

    /// Makes one attempt to start a new session under the same id, with whichever master leads by now.
    ///
    /// Tasks carry on and suppressed roles stay suppressed, while offers, filters and requests
    /// start afresh. The next event is [`Event::Subscribed`].
    pub async fn reconnect(&mut self) -> Result<(), Error> {
        (self.session, self.id) = Session::open(&self.masters, self.subscription.to_wire()).await?;
        self.announced = false;
        Ok(())
    }

    /// The id under which another process can take over, with [`Subscription::id`].
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Acknowledges the previous event if it was a task's or an operation's update, and waits for the next.
    ///
    /// This is cancel-safe: no event is lost if it loses a `select!` or times out.
    pub async fn next(&mut self) -> Result<Event, Error> {
        // If the session has ended, the event stream says why, after any events that it still holds.
        let _ = self.acknowledge().await;
        if !std::mem::replace(&mut self.announced, true) {
            return Ok(Event::Subscribed { framework_id: self.id.clone() });
        }
        let event = self.session.receive().await?;
        let owed = acknowledgement(&event);
        let event = Event::from_wire(event).map_err(Error::Protocol)?;
        self.owed = owed;
        Ok(event)
    }

    /// Acknowledges the update in hand without waiting for [`next`](Self::next) to do it.
    ///
    /// This is needed only to use a task's or an operation's id again while handling its terminal update.
    pub async fn acknowledge(&mut self) -> Result<(), Error> {
        if let Some(owed) = self.owed.clone() {
            self.session.send(owed).await?;
            self.owed = None;
        }
        Ok(())
    }

    /// Takes steps on offers, which must be for one agent and one role. What the steps leave over is
    /// declined with `filter`.
    ///
    /// `steps` are [`Task`](crate::Task)s, [`Operation`](apportion_types::Operation)s or, to mix
    /// the two, [`Step`]s. Each sees what the earlier ones made. One that is refused gets an update,
    /// and does not stop the others.
    pub async fn accept(
        &mut self,
        offers: impl IntoIterator<Item = Offer>,
        steps: impl IntoIterator<Item = impl Into<Step>>,
        filter: Filter,
    ) -> Result<(), Error> {
        let steps = steps.into_iter().map(|step| step.into().into_wire()).collect();
        let accept = call::Accept { offer_ids: ids(offers), steps, refuse_seconds: filter.refuse_seconds() };
        self.session.send(Call::Accept(accept)).await
    }

    /// Gives offers back. One that answered a request is made again elsewhere.
    pub async fn decline(&mut self, offers: impl IntoIterator<Item = Offer>, filter: Filter) -> Result<(), Error> {
        let offer_ids = ids(offers);
        if offer_ids.is_empty() {
            return Ok(());
        }
        self.session.send(Call::Decline(call::Decline { offer_ids, refuse_seconds: filter.refuse_seconds() })).await
    }

    /// Stops open demand in these roles, or in all if none is listed.
    pub async fn suppress(&mut self, roles: &[Role]) -> Result<(), Error> {
        self.subscription.set_open_demand(roles, OpenDemand::Suppressed);
        self.session.send(Call::Suppress(call::Suppress { roles: names(roles) })).await
    }

    /// Resumes open demand and drops filters in these roles, or in all if none is listed.
    pub async fn revive(&mut self, roles: &[Role]) -> Result<(), Error> {
        self.subscription.set_open_demand(roles, OpenDemand::Active);
        self.session.send(Call::Revive(call::Revive { roles: names(roles) })).await
    }

    /// Asks for one offer of exactly the right size for each task of `demand`. The offers carry
    /// `request_id`, which must be unique among the framework's unserved requests.
    pub async fn request(&mut self, request_id: impl Into<String>, demand: Demand) -> Result<(), Error> {
        let request = call::Request { request_id: request_id.into(), demand: Some(demand.to_wire()) };
        self.session.send(Call::Request(request)).await
    }

    /// Cancels what is left of a request. Its offers are rescinded.
    pub async fn withdraw(&mut self, request_id: impl Into<String>) -> Result<(), Error> {
        self.session.send(Call::Withdraw(call::Withdraw { request_id: request_id.into() })).await
    }

    /// Starts to stop a task. An update says when it has ended.
    pub async fn kill(&mut self, task_id: impl Into<String>) -> Result<(), Error> {
        self.session.send(Call::Kill(call::Kill { task_id: task_id.into() })).await
    }

    /// Asks for an update on each of these tasks, or on all the framework's tasks if none is listed.
    pub async fn reconcile(&mut self, task_ids: &[&str]) -> Result<(), Error> {
        self.session.send(Call::Reconcile(call::Reconcile { task_ids: names(task_ids) })).await
    }

    /// Asks for an update on each of these operations, or on all the framework's if none is listed.
    pub async fn reconcile_operations(&mut self, operations: &[OperationQuery]) -> Result<(), Error> {
        let operations = operations.iter().map(OperationQuery::to_wire).collect();
        self.session.send(Call::ReconcileOperations(call::ReconcileOperations { operations })).await
    }

    /// Kills the framework's tasks and retires its id. Its reservations and volumes remain. Returns
    /// once the master has closed the stream.
    pub async fn teardown(mut self) -> Result<(), Error> {
        self.acknowledge().await?;
        self.session.send(Call::Teardown(call::Teardown {})).await?;
        self.session.finish().await
    }

    /// Disconnects once the master has read every call. Tasks carry on for the failover timeout.
    pub async fn close(mut self) -> Result<(), Error> {
        self.acknowledge().await?;
        self.session.finish().await
    }
}

/// The call that confirms `event`, if the master would otherwise deliver it again.
fn acknowledgement(event: &wire::Event) -> Option<Call> {
    match event {
        wire::Event::Update(status) if status.sequence > 0 => {
            Some(Call::Acknowledge(call::Acknowledge { task_id: status.task_id.clone(), sequence: status.sequence }))
        }
        wire::Event::OperationUpdate(status) if status.needs_acknowledgement => {
            Some(Call::AcknowledgeOperation(call::AcknowledgeOperation { operation_id: status.operation_id.clone() }))
        }
        _ => None,
    }
}

fn ids(offers: impl IntoIterator<Item = Offer>) -> Vec<String> {
    offers.into_iter().map(|offer| offer.id).collect()
}

fn names(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}
