//! Unit tests for policies, with plain `cargo test` and no WebAssembly.
//!
//! Describe a [`TestCluster`], run one round of a policy on it, and look at the [`Decisions`]. Everything has a
//! name of your choice, amounts are resource text such as `cpus:4;mem:4096;cpus(web):2`, and times are in
//! milliseconds. A mistake in the description panics. The decisions are not checked against the master's
//! rules: `apportion plugin check` does that.

mod decisions;
mod describe;
mod run;

use std::fmt::Display;
use std::str::FromStr;

use apportion_types::{Attributes, Constraint, Quantities, Resources, Role};

pub use self::decisions::Decisions;

/// A cluster at one moment. Roles exist as soon as they are mentioned, and the clock starts at 0.
#[derive(Debug, Clone, Default)]
pub struct TestCluster {
    now: i64,
    seed: u64,
    agents: Vec<TestAgent>,
    roles: Vec<TestRole>,
    /// Each one's name and role.
    frameworks: Vec<(String, Role)>,
    requests: Vec<TestRequest>,
    tasks: Vec<TestTask>,
    offers: Vec<Held>,
}

/// An agent of a [`TestCluster`].
#[derive(Debug, Clone)]
pub struct TestAgent {
    name: String,
    total: Resources,
    attributes: Attributes,
    load: Option<[f64; 2]>,
}

/// A role of a [`TestCluster`].
#[derive(Debug, Clone)]
pub struct TestRole {
    name: Role,
    weight: f64,
    guarantee: Quantities,
    limit: Quantities,
}

/// Tasks that wait in a [`TestCluster`].
#[derive(Debug, Clone)]
pub struct TestRequest {
    name: String,
    role: Role,
    size: Quantities,
    arrived_at: i64,
    count: u32,
    gang: bool,
    priority: i32,
    estimate: i64,
    constraints: Vec<Constraint>,
    job: TestJob,
}

/// A task that runs in a [`TestCluster`].
#[derive(Debug, Clone)]
pub struct TestTask {
    held: Held,
    priority: i32,
    estimate: i64,
    job: TestJob,
}

/// Each request and each task is a job of its own, which has its name.
#[derive(Debug, Clone, Default)]
struct TestJob {
    user: String,
    labels: Vec<(String, String)>,
}

/// What tasks and offers have in common.
#[derive(Debug, Clone)]
struct Held {
    name: String,
    role: Role,
    agent: usize,
    resources: Resources,
    since: i64,
}

impl TestCluster {
    /// Moves the clock on. Requests, tasks and offers date from when they are added.
    pub fn advance(&mut self, millis: i64) {
        self.now += millis;
    }

    /// Sets the seed that the policy is started with, which is otherwise 0.
    pub fn seed(&mut self, seed: u64) {
        self.seed = seed;
    }

    /// Adds an agent. `name` is its host name.
    #[track_caller]
    pub fn agent(&mut self, name: &str, resources: &str) -> &mut TestAgent {
        self.agents.push_mut(TestAgent {
            name: name.into(),
            total: read(resources),
            attributes: Attributes::default(),
            load: None,
        })
    }

    /// A role, to give it a weight or a quota.
    #[track_caller]
    pub fn role(&mut self, name: &str) -> &mut TestRole {
        let name: Role = read(name);
        match self.roles.iter().position(|role| role.name == name) {
            Some(index) => &mut self.roles[index],
            None => self.roles.push_mut(TestRole::new(name)),
        }
    }

    /// Adds a framework with open demand, which takes whatever it is offered.
    #[track_caller]
    pub fn framework(&mut self, name: &str, role: &str) {
        self.frameworks.push((name.into(), read(role)));
    }

    /// Adds shaped demand for one task of this size.
    #[track_caller]
    pub fn request(&mut self, name: &str, role: &str, size: &str) -> &mut TestRequest {
        self.requests.push_mut(TestRequest {
            name: name.into(),
            role: read(role),
            size: read(size),
            arrived_at: self.now,
            count: 1,
            gang: false,
            priority: 0,
            estimate: 0,
            constraints: Vec::new(),
            job: TestJob::default(),
        })
    }

    /// Adds a running task.
    #[track_caller]
    pub fn task(&mut self, name: &str, role: &str, agent: &str, resources: &str) -> &mut TestTask {
        let held = self.held(name, role, agent, resources);
        self.tasks.push_mut(TestTask { held, priority: 0, estimate: 0, job: TestJob::default() })
    }

    /// Adds an offer that has not been answered.
    #[track_caller]
    pub fn offer(&mut self, name: &str, role: &str, agent: &str, resources: &str) {
        let held = self.held(name, role, agent, resources);
        self.offers.push(held);
    }

    #[track_caller]
    fn held(&self, name: &str, role: &str, agent: &str, resources: &str) -> Held {
        let agent = position("agent", agent, self.agents.iter().map(|agent| &agent.name));
        Held { name: name.into(), role: read(role), agent, resources: read(resources), since: self.now }
    }
}

impl TestAgent {
    /// Sets its attributes, as in `rack:r1;model:T4`.
    #[track_caller]
    pub fn attributes(&mut self, attributes: &str) -> &mut Self {
        self.attributes = read(attributes);
        self
    }

    /// Sets its measured [`Load`](crate::Load).
    pub fn load(&mut self, cpu: f64, memory: f64) -> &mut Self {
        self.load = Some([cpu, memory]);
        self
    }
}

impl TestRole {
    fn new(name: Role) -> Self {
        Self { name, weight: 1.0, guarantee: Quantities::default(), limit: Quantities::default() }
    }

    /// Sets its weight, which is otherwise 1.
    pub fn weight(&mut self, weight: f64) -> &mut Self {
        self.weight = weight;
        self
    }

    /// Sets what its subtree should be able to get.
    #[track_caller]
    pub fn guarantee(&mut self, amounts: &str) -> &mut Self {
        self.guarantee = read(amounts);
        self
    }

    /// Sets what its subtree may consume.
    #[track_caller]
    pub fn limit(&mut self, amounts: &str) -> &mut Self {
        self.limit = read(amounts);
        self
    }
}

impl TestRequest {
    /// Sets how many tasks wait.
    pub fn count(&mut self, count: u32) -> &mut Self {
        self.count = count;
        self
    }

    /// Has all of its tasks start together or not at all.
    pub fn gang(&mut self) -> &mut Self {
        self.gang = true;
        self
    }

    /// Sets its priority, which is otherwise 0.
    pub fn priority(&mut self, priority: i32) -> &mut Self {
        self.priority = priority;
        self
    }

    /// Says how long each task is expected to run.
    pub fn estimate(&mut self, millis: i64) -> &mut Self {
        self.estimate = millis;
        self
    }

    /// Adds a constraint on its agents, as in `rack=r1,r2` or `!spot`.
    #[track_caller]
    pub fn constraint(&mut self, constraint: &str) -> &mut Self {
        self.constraints.push(read(constraint));
        self
    }
}

impl TestTask {
    /// Sets its priority, which is otherwise 0.
    pub fn priority(&mut self, priority: i32) -> &mut Self {
        self.priority = priority;
        self
    }

    /// Says how long it is expected to run.
    pub fn estimate(&mut self, millis: i64) -> &mut Self {
        self.estimate = millis;
        self
    }
}

macro_rules! job_setters {
    ($($thing:ty),+) => {$(
        impl $thing {
            /// Sets who owns its job.
            pub fn user(&mut self, user: &str) -> &mut Self {
                self.job.user = user.into();
                self
            }

            /// Adds a label to its job.
            pub fn label(&mut self, key: &str, value: &str) -> &mut Self {
                self.job.labels.push((key.into(), value.into()));
                self
            }
        }
    )+};
}

job_setters!(TestRequest, TestTask);

#[track_caller]
fn read<T: FromStr<Err: Display>>(text: &str) -> T {
    match text.parse() {
        Ok(value) => value,
        Err(error) => panic!("cannot read {text:?}: {error}"),
    }
}

/// Panics on an unknown name, or a misspelt one would make a test pass by finding nothing.
#[track_caller]
fn position<'a>(what: &str, name: &str, mut names: impl Iterator<Item = &'a String>) -> usize {
    let Some(index) = names.position(|known| known == name) else { panic!("the cluster has no {what} {name:?}") };
    index
}
