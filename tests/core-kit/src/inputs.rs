//! Short ways to write what is given to a cluster.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use apportion_core::{
    Accept, AgentSpec, Config, Demand, JobSpec, KnownTask, Launch, Quota, Registration, Step, Subscription, TaskSpec,
    TaskStatus,
};
use apportion_types::{Command, Resources, Role, TaskState};

pub const NOTHING: [&str; 0] = [];

/// `APPORTION_SEEDS` multiplies the number of seeds, for a long run.
pub fn seeds(usual: u64) -> Range<u64> {
    0..usual * std::env::var("APPORTION_SEEDS").map_or(1, |times| times.parse().unwrap())
}

/// A config under which an offer that is given back with no filter can be made again at once.
pub fn eager_config() -> Config {
    Config { max_decline_pause: Duration::ZERO, ..Config::default() }
}

pub fn role(name: &str) -> Role {
    name.parse().unwrap()
}

pub fn resources(text: &str) -> Resources {
    text.parse().unwrap()
}

pub fn quota(guarantee: &str, limit: &str) -> Quota {
    Quota { guarantee: guarantee.parse().unwrap(), limit: limit.parse().unwrap() }
}

pub fn agent(id: &str, total: &str) -> Registration {
    registration(id, total, "")
}

pub fn registration(id: &str, total: &str, attributes: &str) -> Registration {
    let attributes = attributes.parse().unwrap();
    let spec = AgentSpec { id: id.into(), hostname: id.into(), attributes, ..AgentSpec::default() };
    Registration::new(spec, resources(total))
}

/// A framework with one role, and the defaults for the rest.
pub fn subscription(id: &str, role_name: &str) -> Subscription {
    Subscription { id: Some(id.into()), roles: vec![role(role_name)], ..Subscription::default() }
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A framework that takes GPUs, and has a minute to fail over.
pub fn framework(id: &str, roles: &[&str]) -> Subscription {
    let roles = roles.iter().map(|name| role(name)).collect();
    Subscription { id: Some(id.to_owned()), roles, failover: secs(60), gpu_aware: true, ..Subscription::default() }
}

pub fn demand(role_name: &str, size: &str, count: u32) -> Demand {
    Demand { role: role(role_name), size: size.parse().unwrap(), count, ..Demand::default() }
}

pub fn gang(role: &str, size: &str, count: u32) -> Demand {
    Demand { gang: true, ..demand(role, size, count) }
}

pub fn named_job(name: &str, demand: Demand) -> JobSpec {
    JobSpec { name: name.into(), ..job(demand) }
}

pub fn job(demand: Demand) -> JobSpec {
    JobSpec { name: "job".into(), demand, command: Arc::new(Command::new(["true"])), ..JobSpec::default() }
}

pub fn task(id: &str, resources: &str) -> TaskSpec {
    let (id, resources) = (id.to_owned(), resources.parse().unwrap());
    TaskSpec { id, resources, command: Command::new(["true"]), ..TaskSpec::default() }
}

/// An answer that leaves no filter.
pub fn accept(offer: &str, tasks: impl Into<Vec<TaskSpec>>) -> Accept {
    steps(offer, tasks.into().into_iter().map(Step::Launch))
}

pub fn steps(offer: &str, steps: impl IntoIterator<Item = Step>) -> Accept {
    let (offers, steps) = (vec![offer.to_owned()], steps.into_iter().collect());
    Accept { offers, steps, refuse_for: Some(secs(0)), ..Accept::default() }
}

/// A task as its agent reports it on registering.
pub fn running(launch: &Launch) -> KnownTask {
    KnownTask {
        payload: None,
        user: launch.command.user.clone(),
        launch_id: launch.id,
        framework: launch.framework.to_string(),
        id: launch.task.to_string(),
        name: launch.name.to_string(),
        role: launch.role.clone(),
        resources: launch.resources.clone(),
        gpus: launch.gpus.clone(),
        state: TaskState::Running,
    }
}

pub fn status(launch: &Launch, sequence: u64, state: TaskState) -> TaskStatus {
    TaskStatus { sequence, ..TaskStatus::of(launch, state, String::new()) }
}

pub fn finished(launch: &Launch) -> TaskStatus {
    status(launch, 1, TaskState::Finished)
}

/// The ids of a job's tasks without the job's, such as `3` or `3-2`.
pub fn attempts(launches: &[Arc<Launch>]) -> Vec<&str> {
    launches.iter().filter_map(|launch| Some(launch.task.rsplit_once('.')?.1)).collect()
}
