//! Schedulers arriving, taking over, changing their terms and going away.

use std::sync::Arc;

use apportion_access::Caller;
use apportion_core::Error;
use apportion_mesos::convert::Capabilities;
use apportion_mesos::v1::scheduler::Event;
use apportion_mesos::v1::scheduler::event::{self as wire, Subscribed, Type};
use apportion_types::{Invalid, printable};
use tracing::{info, warn};

use super::profile::Profile;
use super::session::{Session, event};
use super::stream::HEARTBEAT_INTERVAL;
use crate::driver::{Driver, MAX_CAUSE_CHARS};
use crate::mesos::Location;
use crate::mesos::describe::framework_id;
use crate::mesos::frameworks::Origin;
use crate::outbox::{Ending, Outbox};
use crate::permissions::check_roles;

// Clients look for these very words.
const REMOVED: &str = "Framework has been removed";
const FAILED_OVER: &str = "Framework failed over";

fn end_with_error(outbox: &Outbox<Box<Event>>, message: String) {
    outbox.send(Box::new(Event { error: Some(wire::Error { message }), ..event(Type::Error) }));
    outbox.close(Ending::Done);
}

impl Driver {
    /// Returns the framework's id. If the subscription is refused, `outbox` says why.
    pub(super) fn subscribe_scheduler(
        &mut self,
        caller: &Caller,
        profile: Result<Box<Profile>, Invalid>,
        stream_id: String,
        outbox: Outbox<Box<Event>>,
        location: &Location,
    ) -> Option<Arc<str>> {
        let (id, profile) =
            match profile.map_err(Error::from).and_then(|profile| self.admit_scheduler(caller, *profile)) {
                Ok(admitted) => admitted,
                Err(error) => {
                    let cause = printable(&error.to_string(), MAX_CAUSE_CHARS);
                    info!(cause, "subscription refused");
                    end_with_error(&outbox, cause);
                    return None;
                }
            };
        let takeover = self.supersede_scheduler(&id) | self.supersede_native(&id);
        info!(
            framework = id.as_ref(),
            name = profile.subscription.name,
            takeover,
            api = "mesos",
            by = caller.name(),
            "framework subscribed"
        );
        // The rescinds of a takeover are about offers that only the old stream has heard of.
        self.carry_out_effects();

        let session = Session::new(stream_id, outbox, Capabilities::of(&profile.info), profile.minimums);
        let subscribed = Subscribed {
            framework_id: framework_id(&id),
            heartbeat_interval_seconds: Some(HEARTBEAT_INTERVAL.as_secs_f64()),
            master_info: Some(self.mesos_master_info(location)),
        };
        session.send(Event { subscribed: Some(subscribed), ..event(Type::Subscribed) });
        session.send(event(Type::Heartbeat));
        self.mesos.sessions.open.insert(id.clone(), session);
        let is_inherited = profile.subscription.id.is_some() && self.mesos.frameworks.get(&id).is_none();
        self.mesos.frameworks.subscribed(&id, profile.info, Origin::Mesos, self.cluster.now());
        if let Some(known) = self.mesos.frameworks.get_mut(&id) {
            known.is_inherited |= is_inherited;
        }
        self.save_framework(&id);
        self.mesos.maintenance.forget_offers_to(&id);
        self.publish_framework(&id);

        let tasks: Vec<_> = self.cluster.unacknowledged(&id).map(|status| status.task.clone()).collect();
        tasks.iter().for_each(|task| self.send_next_update(&id, task));
        self.cluster.unacknowledged_operations(&id).iter().for_each(|status| self.pass_on_operation_status(status));
        Some(id)
    }

    /// Returns the framework's id, and its profile as it now stands.
    fn admit_scheduler(&mut self, caller: &Caller, mut profile: Profile) -> Result<(Arc<str>, Profile), Error> {
        check_roles(caller, &profile.subscription.roles)?;
        profile.subscription.id.iter().try_for_each(|id| self.check_framework(caller, id))?;
        let known = profile.subscription.id.as_ref().and_then(|id| self.mesos.frameworks.get(id));
        if let Some(known) = known.filter(|known| known.origin != Origin::Native).map(|known| &known.info) {
            // One from a time without principals gets that of whoever has been found to have its roles.
            let is_claimed = known.principal().is_empty() && caller.principal().is_some();
            if known.principal() != profile.info.principal() && !is_claimed {
                return Err(Invalid::new("it cannot be changed").at("framework_info.principal").into());
            }
            (profile.info.user, profile.info.checkpoint) = (known.user.clone(), known.checkpoint);
        }
        let id = self.cluster.subscribe(profile.subscription.clone()).map_err(|error| match error {
            Error::Conflict(_) => Error::Conflict(REMOVED.to_owned()),
            error => error,
        })?;
        profile.info.id = Some(framework_id(&id));
        Ok((id, profile))
    }

    /// Ends the framework's stream, because another has taken over. Returns whether it had one.
    pub(crate) fn supersede_scheduler(&mut self, framework: &str) -> bool {
        let session = self.mesos.sessions.open.remove(framework);
        session.inspect(|session| end_with_error(&session.outbox, FAILED_OVER.to_owned())).is_some()
    }

    pub(super) fn update_scheduler(&mut self, caller: &Caller, id: &Arc<str>, profile: Profile) -> Result<(), Error> {
        check_roles(caller, &profile.subscription.roles)?;
        let Profile { info, subscription, minimums } = profile;
        let (Some(known), Some(session)) = (self.mesos.frameworks.get_mut(id), self.mesos.sessions.open.get_mut(id))
        else {
            return Err(Error::NotFound("the framework is not subscribed".to_owned()));
        };
        let fixed = [
            ("id", info.id == known.info.id),
            ("user", info.user == known.info.user),
            ("checkpoint", info.checkpoint() == known.info.checkpoint()),
            ("principal", info.principal() == known.info.principal()),
        ];
        if let Some((field, _)) = fixed.into_iter().find(|&(_, is_same)| !is_same) {
            return Err(Error::Invalid(format!("framework_info.{field}: it must stay as it is")));
        }
        self.cluster.update_subscription(subscription)?;
        info!(framework = id.as_ref(), "framework updated");
        (session.capabilities, session.minimums) = (Capabilities::of(&info), minimums);
        known.info = info;
        self.save_framework(id);
        self.publish_framework(id);
        Ok(())
    }

    /// Does nothing if the stream is no longer the framework's.
    pub(super) fn scheduler_disconnected(&mut self, framework: &Arc<str>, stream_id: &str) {
        let Some(session) = self.mesos.sessions.get(framework).filter(|it| it.stream_id == stream_id) else { return };
        match session.outbox.ending() {
            Some(Ending::Overflowed) => {
                warn!(framework = framework.as_ref(), "framework cut off, because it stopped reading");
            }
            _ => info!(framework = framework.as_ref(), "framework disconnected"),
        }
        self.mesos.sessions.open.remove(framework);
        if let Err(error) = self.cluster.disconnect_framework(framework) {
            warn!(framework = framework.as_ref(), cause = error.to_string(), "a stream outlived its framework");
        }
        self.mesos.maintenance.forget_offers_to(framework);
        self.publish_framework(framework);
    }
}
