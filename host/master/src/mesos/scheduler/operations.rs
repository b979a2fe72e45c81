//! The statuses of operations that a scheduler has given an id.

use apportion_core::{Effect, Error, OperationStatus, Time};
use apportion_mesos::convert::{write_operation_state, write_resources};
use apportion_mesos::v1;
use apportion_mesos::v1::scheduler::event::{Type, UpdateOperationStatus};
use apportion_mesos::v1::scheduler::{Event, call};
use uuid::Uuid;

use super::session::{Retry, Session, event};
use crate::driver::Driver;
use crate::mesos::describe::agent_id;

impl Session {
    fn describe_operation(&self, status: &OperationStatus) -> v1::OperationStatus {
        v1::OperationStatus {
            operation_id: Some(v1::OperationId { value: status.id.to_string() }),
            state: write_operation_state(status.state).into(),
            message: Some(status.message.clone()).filter(|message| !message.is_empty()),
            converted_resources: write_resources(&status.converted, self.capabilities.form(), None),
            agent_id: status.agent.as_deref().map(agent_id),
            ..Default::default()
        }
    }

    pub(super) fn send_operation_status(&self, status: v1::OperationStatus) {
        let update_operation_status = Some(UpdateOperationStatus { status });
        self.send(Event { update_operation_status, ..event(Type::UpdateOperationStatus) });
    }

    pub(super) fn repeat_operation_statuses(&mut self, now: Time) {
        let due = self.operations.values_mut().filter_map(|(status, retry)| retry.fire(now).then(|| status.clone()));
        for status in due.collect::<Vec<_>>() {
            self.send_operation_status(status);
        }
    }
}

impl Driver {
    pub(super) fn pass_on_operation_status(&mut self, status: &OperationStatus) {
        let framework = status.framework.as_ref().filter(|_| !status.id.is_empty());
        let Some(session) = framework.and_then(|id| self.mesos.sessions.open.get_mut(id)) else { return };
        let mut described = session.describe_operation(status);
        if status.needs_acknowledgement {
            described.uuid = Some(v1::Uuid { value: Uuid::new_v4().into() });
            session.operations.insert(status.id.clone(), (described.clone(), Retry::starting(self.cluster.now())));
        }
        session.send_operation_status(described);
    }

    pub(super) fn acknowledge_operation_status(
        &mut self,
        framework: &str,
        call: &call::AcknowledgeOperationStatus,
    ) -> Result<(), Error> {
        let id = call.operation_id.value.as_str();
        if let Some(session) = self.mesos.sessions.open.get_mut(framework)
            && let Some((sent, _)) = session.operations.get(id)
            && sent.uuid.as_ref().is_some_and(|uuid| uuid.value == call.uuid)
        {
            session.operations.remove(id);
            self.cluster.acknowledge_operation(framework, id)?;
        }
        Ok(())
    }

    /// The answers have no uuid, even if the status is still to be acknowledged.
    pub(super) fn reconcile_mesos_operations(
        &mut self,
        framework: &str,
        call: call::ReconcileOperations,
    ) -> Result<(), Error> {
        let asked = call.operations.into_iter().map(|it| (it.operation_id.value, it.agent_id.map(|id| id.value)));
        self.cluster.reconcile_operations(framework, &asked.collect::<Vec<_>>())?;
        for effect in self.cluster.take_effects() {
            match (effect, self.mesos.sessions.get(framework)) {
                (Effect::OperationStatus(status), Some(session)) => {
                    session.send_operation_status(session.describe_operation(&status));
                }
                (effect, _) => self.carry_out(effect),
            }
        }
        Ok(())
    }
}
