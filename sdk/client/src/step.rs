use apportion_proto::{convert, v1};
use apportion_types::Operation;

use crate::Task;

/// One thing to do with accepted offers. A [`Task`] or an [`Operation`] converts into one.
#[derive(Debug, Clone)]
#[must_use]
pub struct Step(v1::step::Step);

impl Step {
    /// An operation whose outcome arrives as an [`Event::OperationUpdate`](crate::Event::OperationUpdate).
    ///
    /// The id stays in use until the terminal update is acknowledged.
    pub fn operation(id: impl Into<String>, operation: Operation) -> Self {
        let operation = Some(convert::write_operation(&operation));
        Self(v1::step::Step::Apply(v1::OperationSpec { operation_id: id.into(), operation }))
    }

    pub(crate) fn into_wire(self) -> v1::Step {
        v1::Step { step: Some(self.0) }
    }
}

impl From<Task> for Step {
    fn from(task: Task) -> Self {
        Self(v1::step::Step::Launch(task.into_wire()))
    }
}

/// The operation has no id, so the framework hears of it only if it is refused.
impl From<Operation> for Step {
    fn from(operation: Operation) -> Self {
        Self::operation("", operation)
    }
}
