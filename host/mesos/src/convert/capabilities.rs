use super::Form;
use crate::v1::framework_info::capability::Type;
use crate::v1::{FrameworkInfo, TaskState};

/// What a framework has said that it understands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Capabilities(u32);

impl Capabilities {
    /// The capabilities that a framework lists.
    pub fn of(framework: &FrameworkInfo) -> Self {
        framework.capabilities.iter().map(|capability| capability.r#type()).collect()
    }

    /// Whether `capability` is among them.
    pub fn has(self, capability: Type) -> bool {
        self.0 & bit(capability) != 0
    }

    /// The form of the resources in its offers.
    pub fn form(self) -> Form {
        if self.has(Type::ReservationRefinement) { Form::Stack } else { Form::Legacy }
    }

    /// The state to tell it for a task that is in `state`.
    ///
    /// Without TASK_KILLING_STATE a task runs until it is dead. That suits reconciliation; the update
    /// that announces the kill is not sent to such a framework at all.
    pub fn task_state(self, state: TaskState) -> TaskState {
        use TaskState::*;
        match state {
            TaskKilling if !self.has(Type::TaskKillingState) => TaskRunning,
            TaskDropped | TaskUnreachable | TaskGone | TaskGoneByOperator | TaskUnknown
                if !self.has(Type::PartitionAware) =>
            {
                TaskLost
            }
            _ => state,
        }
    }
}

impl FromIterator<Type> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Type>>(capabilities: I) -> Self {
        Self(capabilities.into_iter().fold(0, |bits, capability| bits | bit(capability)))
    }
}

fn bit(capability: Type) -> u32 {
    1 << capability as u32
}
