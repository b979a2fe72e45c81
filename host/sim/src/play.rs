//! What played agents, frameworks and users tell a cluster.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use apportion_core::{
    Accept, AgentSpec, Cluster, Config, Demand, Error, JobRules, JobSpec, Launch, OfferInfo, Registration, Step,
    TaskSpec, TaskStatus,
};
use apportion_types::{Attributes, Command, Resources, TaskState};

/// No played task is ever run, so all have the same command.
static COMMAND: LazyLock<Arc<Command>> = LazyLock::new(|| Arc::new(Command::new(["true"])));

/// An agent with no tasks.
pub fn registration(id: &str, hostname: &str, resources: Resources, attributes: Attributes) -> Registration {
    let spec = AgentSpec { id: id.into(), hostname: hostname.to_owned(), attributes, ..AgentSpec::default() };
    Registration::new(spec, resources)
}

/// Reports the end of a task, which is the only update that a played agent sends.
pub fn end_task(cluster: &mut Cluster, launch: &Launch, state: TaskState) -> Result<(), Error> {
    cluster.update_task(TaskStatus { sequence: 1, ..TaskStatus::of(launch, state, String::new()) })
}

/// The master's defaults, but with no cap on jobs: what is played has been admitted already.
pub(crate) fn config() -> Config {
    Config { job_rules: JobRules::NONE, ..Config::default() }
}

/// A job that asks for `demand`.
pub fn job(name: String, demand: Demand) -> JobSpec {
    JobSpec { name: name.into(), demand, command: COMMAND.clone(), ..JobSpec::default() }
}

/// An answer that launches one task on these offers.
pub fn launch(offers: Vec<String>, task: String, resources: Resources) -> Accept {
    let task = TaskSpec { id: task, resources, command: Command::clone(&COMMAND), ..TaskSpec::default() };
    Accept { offers, steps: vec![Step::Launch(task)], ..Accept::default() }
}

/// Gives an offer back, and refuses its like for a time.
pub fn decline(cluster: &mut Cluster, offer: OfferInfo, refuse_for: Duration) -> Result<(), Error> {
    cluster.decline(&offer.framework, &[offer.id], Some(refuse_for))
}
