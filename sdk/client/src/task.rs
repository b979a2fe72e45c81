use apportion_proto::{convert, v1};
use apportion_types::{Command, Resources};

/// A task to launch on an offer.
#[derive(Debug, Clone)]
#[must_use]
pub struct Task {
    id: String,
    name: String,
    resources: Resources,
    command: Command,
}

impl Task {
    /// A task with an id that none of the framework's live tasks has.
    ///
    /// A resource that names no reservation is drawn from the role's reservations first, and from
    /// unreserved resources for the rest. A number for a range or set resource takes that many items.
    /// [`Offer::draw`](crate::Offer::draw) shows that split beforehand.
    pub fn new(id: impl Into<String>, resources: Resources, command: Command) -> Self {
        let id = id.into();
        Self { name: id.clone(), id, resources, command }
    }

    /// The name that people see. The default is the id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    pub(crate) fn into_wire(self) -> v1::TaskSpec {
        v1::TaskSpec {
            task_id: self.id,
            name: self.name,
            resources: convert::write_resources(&self.resources),
            command: Some(convert::write_command(&self.command)),
        }
    }
}
