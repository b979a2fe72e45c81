//! What simulated agents tell the master.

use apportion_core::{AgentSpec, Cluster, Error, Launch, Registration, TaskStatus};
use apportion_types::{Attributes, Resources, TaskState};

/// An agent with no tasks.
pub(crate) fn registration(id: &str, hostname: &str, resources: Resources, attributes: Attributes) -> Registration {
    let spec = AgentSpec { id: id.into(), hostname: hostname.to_owned(), attributes, ..AgentSpec::default() };
    Registration::new(spec, resources)
}

/// Reports the end of a task, which is the only update that a simulated agent sends.
pub(crate) fn end_task(cluster: &mut Cluster, launch: &Launch, state: TaskState) -> Result<(), Error> {
    cluster.update_task(TaskStatus { sequence: 1, ..TaskStatus::of(launch, state, String::new()) })
}
